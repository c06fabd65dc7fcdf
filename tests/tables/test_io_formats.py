"""Reading GPX, NMEA and Parquet, on small simulated files."""

import contextlib
import pickle
from datetime import UTC, datetime, timedelta
from functools import reduce
from operator import xor

import polars as pl
import pytest

import kalmanac as km
from kalmanac.tables import formats
from kalmanac.tables.formats import gpx, parquet


@pytest.fixture
def read(tmp_path):
    def read(text, name, encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return formats.read_table(tmp_path / name)

    return read


def sentence(body):
    return f"${body}*{reduce(xor, body.encode()):02X}"


def gga(clock, quality=1, place="4830.0000,N,01115.0000,W"):
    return sentence(f"GNGGA,{clock},{place},{quality},08,0.9,545.4,M,46.9,M,,")


def rmc(clock, date="311224", status="A"):
    return sentence(f"GPRMC,{clock},{status},4830.0000,N,01115.0000,W,10.0,84.4,{date},,,A")


def test_the_sentences_of_one_moment_make_one_row(read):
    lines = [gga("120000.379"), rmc("120000.379"), sentence("GPGST,120000.379,1,1,1,0,3.0,4.0,9"), rmc("120001")]
    first, second = read("\r\n".join(lines), "a.nmea").frame.to_dicts()
    assert first == {
        **{"time": "2024-12-31T12:00:00.379Z", "lat": 48.5, "lon": -11.25, "altitude": 545.4, "hdop": 0.9},
        **{"accuracy": 5.0, "satellites": 8, "quality": 1, "speed": 5.144, "course": 84.4},
    }
    assert second["time"] == "2024-12-31T12:00:01Z" and second["altitude"] is None


@pytest.mark.parametrize(
    ("lines", "times"),
    [
        ([gga(235959), gga("000000"), rmc("000001", "010125")], ["24-12-31T23:59:59", "25-01-01T00:00:00", ":01"]),
        ([rmc(235959), gga("000000")], ["24-12-31T23:59:59", "25-01-01T00:00:00"]),
        ([gga(235959), sentence("GPZDA,235959,31,12,2024,,"), gga("000000")], ["24-12-31T23:59:59", "25-01-01T00"]),
        ([rmc(120000), gga("090000"), rmc("090000", "050125")], ["24-12-31T12", "25-01-05T09"]),
        ([rmc(120000), rmc(120000, "010125")], ["24-12-31T12", "25-01-01T12"]),
        ([rmc(235947, "050180", "V"), gga(120000), rmc(120001)], ["24-12-31T12:00:00", "24-12-31T12:00:01"]),
        ([gga(235959), gga("000000.5")], ["23:59:59", "00:00:00.5"]),
    ],
)
def test_nmea_dates_survive_midnight_and_breaks(read, lines, times):
    found = read("\n".join(lines), "a.nmea").frame["time"]
    assert all(part in time for part, time in zip(times, found, strict=True))


def test_garbled_sentences_are_counted_and_their_neighbours_kept(read):
    lines = [
        "\xb5b\x01\xff" + gga(120000),
        gga(120001).replace("4830", "4930"),
        gga(120002)[:30] + gga(120003),
        f"NMEA,{gga(120004)},1735646404000",
        gga(120005, quality=0, place=",,,"),
        gga(120006, place="4830.0,X,01115.0,W"),
        gga(120007)[:-3],
        gga(120008) + gga(120009),
    ]
    source = read("\n".join(lines), "serial.log", "latin-1")
    assert [time[-1] for time in source.frame["time"]] == list("03489") and list(source.lines) == [1, 3, 4, 8, 8]
    assert source.notes == ["Skipped 1 sentence with no fix and 4 garbled sentences, the first on line 2."]


def test_an_rtk_fix_has_the_usual_accuracy_unless_it_states_one(read):
    lines = [gga(120000 + k, quality) for k, quality in enumerate([1, 5, 4, 4])]
    source = read("\n".join([*lines, sentence("GPGST,120003,1,1,1,0,0.006,0.008,9")]), "a.nmea")
    assert source.frame["accuracy"].to_list() == [None, 0.75, 0.03, 0.01] and "RTK to 2 rows" in source.notes[0]


def test_a_receiver_may_send_no_checksums(read):
    assert read("\n".join([gga(120000)[:-3], gga(120001)[:-3], gga(120002)[:46]]), "a.txt").frame.height == 2


POINT = '<trkpt lat="1.5" lon="2.5"><ele> 3 </ele><time>2024-05-04T10:00:00</time>{}</trkpt>'
TRACK = "<trk><trkseg>\n{}\n</trkseg></trk>"


@pytest.mark.parametrize(
    ("opening", "encoding"),
    [
        ("<gpx>", "utf-8"),
        ('\ufeff<gpx xmlns="http://www.topografix.com/GPX/1/0">', "utf-8"),
        ('\n  <?xml version="1.0"?><gpx xmlns="http://www.topografix.com/GPX/1/1">', "utf-8"),
        ('<?xml version="1.0" encoding="ISO-8859-1"?><gpx>', "latin-1"),
        ('<?xml version="1.0" encoding="UTF-16"?><gpx>', "utf-16"),
    ],
)
def test_every_value_of_a_gpx_point_is_a_column(read, opening, encoding):
    extra = (
        '<!-- note --><name>Köln</name><extensions><x:a xmlns:x="x"><x:hr>90</x:hr><x:ele>7</x:ele></x:a></extensions>'
    )
    source = read(opening + TRACK.format(POINT.format(extra)) + "</gpx>", "a.GPX", encoding)
    assert source.frame.drop("track").to_dicts() == [
        {
            "time": "2024-05-04T10:00:00Z",
            "lat": "1.5",
            "lon": "2.5",
            "ele": "3",
            "name": "Köln",
            "hr": "90",
            "ele_2": "7",
        }
    ]


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("\n<gpx>\n<trk>\n</gpx>", "a.gpx", "a.gpx, line 4: is not well-formed XML"),
        ('<!DOCTYPE gpx [<!ENTITY a "1.5">]><gpx>&a;</gpx>', "a.gpx", "entities, which are not expanded"),
        ('<?xml version="1.0"?><kml/>', "a.xml", "'kml', not GPX"),
        ("<gpx>" + TRACK.format('<trkpt lat="1"/>') + "</gpx>", "a.gpx", "line 2: this point lacks its lat or lon"),
        ("hello", "a.nmea", "no GGA or RMC"),
        (gga(120000, quality=0), "a.nmea", "only 1 sentence with no fix"),
        ("time,v\n1,2\n3,4\n5,6\n", "a.parquet", "not a whole Parquet file"),
        ("", "a.gpx", "is empty"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(read, text, name, message):
    with pytest.raises(formats.FileError, match=message) as caught:
        read(text, name)
    assert "\n" not in str(caught.value) == str(pickle.loads(pickle.dumps(caught.value)))


def test_the_limits_of_gpx_and_parquet(read, tmp_path, monkeypatch):
    monkeypatch.setattr(gpx, "MAX_GPX_BYTES", 5)
    monkeypatch.setattr(parquet, "MAX_CELLS", 5)
    pl.DataFrame({"a": range(6)}).write_parquet(tmp_path / "a.parquet")
    with pytest.raises(formats.FileError, match="limit of 5 cells"):
        formats.read_table(tmp_path / "a.parquet")
    with pytest.raises(formats.FileError, match="limit"):
        read("<gpx></gpx>", "a.gpx")


def test_every_type_of_parquet_survives_in_parquet_and_in_csv(tmp_path):
    cells = {"at": datetime(2024, 5, 4, tzinfo=UTC), "code": "12", "list": [1, 2], "raw": b"\xff", "lag": timedelta(1)}
    frame = pl.DataFrame([cells]).with_columns(kind=pl.lit("=A1", pl.Categorical))
    for name in ("a.parquet", "a.csv"):
        formats.write_result(formats.Result(frame), formats.WRITERS[name[1:]], tmp_path / name)
    assert formats.read_table(tmp_path / "a.parquet").frame.equals(frame)
    assert (tmp_path / "a.csv").read_text().endswith(""",12,"[1, 2]",ff,86400.0,'=A1\n""")


def test_a_kind_of_row_is_a_topic(tmp_path):
    path = tmp_path / "gnss_log.txt"
    rows = [f"Fix,GPS,{48 + k / 1e4},11.5,{k}\nMag,{k},20.5,1.5,-40.5" for k in range(5)]
    path.write_text("\n".join(["# Fix,Provider,Latitude,Longitude,Time", "# Mag,Time,MagX,MagY,MagZ", *rows]))
    assert formats.read_table(path, topic="Mag").frame["MagZ"].to_list() == ["-40.5"] * 5
    with pytest.raises(formats.FileError, match="'Fix', 'Mag'"):
        formats.read_table(path, topic="Gyro")


def test_public_gpx_files_are_smoothed_or_refused_with_no_stray_warning(recordings):
    smoothed = 0
    for path in sorted((recordings / "gps" / "gpx").glob("*.gpx")):
        with contextlib.suppress(km.DataError):
            smoothed += len(km.smooth_table(km.read(path))) > 0
    assert smoothed >= 5
