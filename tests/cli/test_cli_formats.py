"""`kalmanac smooth` from each format to each other, and on several files. The drive is simulated."""

import json
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

import kalmanac as km
from kalmanac.cli import main
from kalmanac.cli.smooth_file import smooth_file
from kalmanac.cli.tasks import plan
from kalmanac.tables import formats

DRIVE = pl.read_csv(Path(__file__).parents[2] / "examples" / "drive.csv").drop_nulls().filter(pl.col("lat") != 0)
DRIVE = DRIVE.select("time", "lat", "lon").head(60)
COMMAND = [sys.executable, "-c", "from kalmanac.cli import main; main()", "smooth"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DRIVE.write_csv("in.csv")


def smooth(*arguments, status=0, **options):
    done = CliRunner().invoke(main, ["smooth", *map(str, arguments)], catch_exceptions=False, **options)
    assert done.exit_code == status, done.output
    return done


def segment(rows):
    point = '<trkpt lat="{1}" lon="{2}"><ele>{3}</ele><time>{0}</time><extensions><x:hr>9</x:hr></extensions></trkpt>'
    return "<trkseg>" + "\n".join(point.format(*row, 50 + k % 3) for k, row in enumerate(rows.rows())) + "</trkseg>"


def gpx(*segments):
    return f"""<?xml version='1.0' encoding='UTF-8'?>
<!-- simulated --><gpx xmlns="http://www.topografix.com/GPX/1/1" xmlns:x="urn:x" version="1.1">
<wpt lat="1.0" lon="2.0"><name>Café &amp; bar</name></wpt><rte><rtept lat="3.0" lon="4.0"/></rte>
<trk><name><![CDATA[a <b>]]></name>{"".join(segments)}<trkseg/></trk></gpx>
"""


def points(path):
    return list(ElementTree.parse(path).iterfind(".//{*}trkpt"))


def places(path):
    if path.endswith(".gpx"):
        return [[float(point.get("lat")), float(point.get("lon"))] for point in points(path)]
    if path.endswith(".geojson"):
        return [
            feature["geometry"]["coordinates"][1::-1] for feature in json.loads(Path(path).read_text())["features"][1:]
        ]
    return (pl.read_csv if path.endswith(".csv") else pl.read_parquet)(path).select("lat", "lon").rows()


@pytest.mark.parametrize("source", ["in.parquet", "in.gpx", "in.nmea"])
def test_every_route_gives_the_same_track(source):
    DRIVE.with_columns(pl.col("time").str.to_datetime(time_zone="UTC")).write_parquet("in.parquet")
    Path("in.gpx").write_text(gpx(segment(DRIVE)), "utf-8")
    minutes = lambda degrees: f"{abs(degrees) // 1 * 100 + abs(degrees) % 1 * 60:.9f}"
    Path("in.nmea").write_text(
        "".join(
            f"$GPRMC,{t[11:19].replace(':', '')},A,{minutes(lat)},N,{minutes(lon)},E,,,040524\n"
            for t, lat, lon in DRIVE.rows()
        )
    )
    smooth("in.csv", "-o", "expected.csv")
    for target in ("out.csv", "out.parquet", "out.gpx", "out.geojson"):
        smooth(source, "-o", target)
        np.testing.assert_allclose(places(target), places("expected.csv"), rtol=0, atol=1e-7)
    assert smooth("-", input=Path(source).read_bytes()).stdout == Path("out.csv").read_text()


def test_a_gpx_comes_back_with_only_positions_and_elevations_changed():
    untimed = '<trkpt lat="10.50" lon="20.50"><ele>1.00004</ele></trkpt></trkseg>'
    text = gpx(segment(DRIVE[:30]).replace("</trkseg>", untimed), segment(DRIVE[30:58]), segment(DRIVE[58:]))
    Path("in.gpx").write_text(text, "utf-8")
    assert "1 row with no time" in smooth("in.gpx", "-o", "out.gpx").stdout
    restored = Path("out.gpx").read_text("utf-8")
    for before, after in zip(points("in.gpx"), points("out.gpx"), strict=True):
        start = lambda point: f'lat="{point.get("lat")}" lon="{point.get("lon")}"><ele>{point[0].text}<'
        restored = restored.replace(start(after), start(before), 1)
    assert restored == text != Path("out.gpx").read_text("utf-8") and untimed in Path("out.gpx").read_text("utf-8")
    assert np.std([float(point[0].text) for point in points("out.gpx")[:30]]) < 0.4


@pytest.mark.parametrize(("flags", "count"), [(["--every", 0.5], 39), (["--forecast", 5], 25)])
def test_new_points_go_into_their_own_segment(flags, count):
    rows = DRIVE[:20].with_columns(time=pl.Series([f"2024-05-04T10:00:{k:02}Z" for k in range(20)]))
    Path("in.gpx").write_text(gpx(segment(rows), segment(rows.with_columns(pl.col("lat") + 1))), "utf-8")
    smooth("in.gpx", "-o", "out.gpx", *flags)
    for k, found in enumerate(ElementTree.parse("out.gpx").findall(".//{*}trkseg")[:2]):
        times = pl.Series([point.findtext("{*}time") for point in found]).str.to_datetime(time_zone="UTC")
        assert len(found) == count and times.is_sorted()
        assert all(abs(float(point.get("lat")) - rows["lat"][0] - k) < 0.1 for point in found)


def test_the_elevations_of_a_gpx_can_be_smoothed_alone():
    heights = iter(np.random.default_rng(0).permutation(50 + np.arange(60) % 3))  # in order, they would be a season
    text = re.sub(r"<ele>\d+", lambda _: f"<ele>{next(heights)}", gpx(segment(DRIVE)))
    Path("in.gpx").write_text(text, "utf-8")
    smooth("in.gpx", "-o", "out.gpx", "--columns", "ele")
    assert places("out.gpx") == places("in.gpx")
    assert all(abs(float(point[0].text) - 51) < 0.5 for point in points("out.gpx")[20:40])


def test_a_gpx_with_no_times_asks_for_the_interval():
    body = "".join(f'<rtept lat="{lat}" lon="{lon}"/>' for _, lat, lon in DRIVE.rows())
    Path("in.gpx").write_text(f"<gpx><rte>{body}</rte></gpx>")
    assert "--interval" in smooth("in.gpx", "-o", "out.gpx", status=1).stderr
    smooth("in.gpx", "-o", "out.gpx", "--interval", 1)
    assert Path("out.gpx").read_text().count("<rtept") == 60 and "<time" not in Path("out.gpx").read_text()


def test_a_table_becomes_tracks_in_time_order_and_its_text_stays_text():
    note = '</script>&"\x01'
    table = DRIVE.with_columns(pl.lit(note).alias("a <note>"), car=pl.Series(["<a>", "b"] * 30), zip=pl.lit("007"), n=1)
    table.with_columns(time=1714816800_000 + 1000 * pl.int_range(60)).reverse().write_csv("in.csv")
    for target in ("out.gpx", "out.geojson", "out.parquet"):
        smooth("in.csv", "--by", "CAR", "-o", target)
    assert [name.text for name in ElementTree.parse("out.gpx").iterfind(".//{*}name")] == ["b", "<a>"]
    first = points("out.gpx")[0]
    assert (
        first.findtext("{*}time") == "2024-05-04T10:00:01Z" and first.findtext(".//{*}a_note") == note[:-1] + "\ufffd"
    )
    features = json.loads(text := Path("out.geojson").read_text())["features"]
    assert "<" not in text and [feature["properties"] for feature in features[:2]] == [{"car": "b"}, {"car": "<a>"}]
    assert features[2]["properties"].items() >= {"a <note>": note, "zip": "007", "n": 1}.items()
    assert pl.read_parquet("out.parquet").select("zip", "n").row(0) == ("007", 1)


def test_geojson_cuts_a_line_at_the_antimeridian():
    pl.DataFrame({"t": range(20), "lat": 1e-5, "lon": 179.99905 + 1e-4 * np.arange(20)}).write_csv("in.csv")
    west, east = json.loads(smooth("in.csv", "--format", "geojson").stdout)["features"][0]["geometry"]["coordinates"]
    assert west[-1] == [180, east[0][1]] and east[0][0] == -180 and len(west) + len(east) == 22
    assert 'lat="0.00001' in smooth("in.csv", "--format", "gpx").stdout


def test_one_bad_file_does_not_stop_the_rest():
    Path("bad.csv").write_text("time,v\n1,1\n2,two\n3,3\n4,4\n")
    Path("b").mkdir()
    Path("b/in.gpx").write_text(gpx(segment(DRIVE)), "utf-8")
    done = smooth("in.csv", "bad.csv", "gone.csv", "b/in.gpx", "-o", "out", "--json", status=1)
    good, bad, gone, _ = map(json.loads, done.stdout.splitlines())
    assert good["rows_written"] == 60 and good["error"] is None and 0 < good["median_position_std"] < 10
    assert (
        bad["error"].startswith("bad.csv, line 3") and done.stderr == f"Error: {bad['error']}\nError: {gone['error']}\n"
    )
    assert sorted(Path("out").rglob("*.*")) == [Path("out/b/in.gpx"), Path("out/in.csv")]
    assert "Smoothed 1 of 2 files." in smooth("in.csv", "bad.csv", "-o", "out", "--format", "gpx", status=1).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["other.csv"], "need a folder"),
        (["other.csv", "-o", "out.csv"], "is not a folder"),
        (["other.csv", "-o", "."], "never overwritten"),
        (["-o", "out.csv", "--format", "gpx"], "--format"),
        (["-o", "out.csv", "--plot", "out.txt"], "use one of .png"),
        (["-o", "out.gpx", "--columns", "lat", "--plot", "out.png"], "no latitude and longitude"),
        (["-o", "out.csv", "--by", "car"], "--by names 'car'"),
        (["-o", "out.csv", "--every", "0"], "--every"),
    ],
)
def test_a_request_that_cannot_be_met_gets_one_line_and_writes_nothing(arguments, message):
    done = smooth("in.csv", *arguments, status=1)
    assert message in done.stderr and done.stderr.count("\n") == 1 and os.listdir() == ["in.csv"]


def test_an_unforeseen_failure_costs_only_its_own_file(monkeypatch):
    monkeypatch.setitem(formats.WRITERS, ".tsv", lambda result, file: 1 / 0)
    DRIVE.write_csv("first.tsv", separator="\t")
    assert "first.tsv: kalmanac failed" in smooth("first.tsv", "in.csv", "-o", "out", status=1).stderr
    assert os.listdir("out") == ["in.csv"]


@pytest.mark.parametrize(
    ("times", "first"),
    [
        (pl.int_range(60) + 1714816800, "2024-05-04T10:00:00Z"),
        (pl.format("2024-05-04 12:00:{}+02:00", pl.int_range(60).cast(str).str.zfill(2)), "2024-05-04T10:00:00Z"),
        (pl.format("31.05.2024 12:00:{}", pl.int_range(60).cast(str).str.zfill(2)), "2024-05-31T12:00:00"),
        (pl.duration(seconds=pl.int_range(60)), None),
    ],
)
def test_gpx_gets_calendar_times_only_where_the_log_has_them(times, first):
    DRIVE.with_columns(time=times).write_parquet("in.parquet")
    smooth("in.parquet", "-o", "out.gpx")
    assert points("out.gpx")[0].findtext("{*}time") == first


def test_a_fault_in_parquet_is_named_by_its_row():
    DRIVE.with_columns(lat=DRIVE["lat"].clone().scatter(4, 99.0)).write_parquet("in.parquet")
    assert "in.parquet, row 5: " in smooth("in.parquet", status=1).stderr


def test_a_plot_needs_matplotlib_and_says_so_first(monkeypatch):
    smooth("in.csv", "-o", "out.csv", "--plot", "out.png", "--forecast", 5)
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "kalmanac[plot]" in smooth("gone.csv", "--plot", "out.png", status=1).stderr


def test_the_work_for_one_file_can_be_sent_to_another_process():
    function, task = pickle.loads(pickle.dumps((smooth_file, *plan([Path("in.csv")], "out/", None, None, {}))))
    assert pickle.loads(pickle.dumps(function(task))).rows_written == pl.read_csv("out/in.csv").height == 60


def test_a_file_redirected_to_standard_input_is_not_overwritten():
    with open("in.csv") as file:
        done = subprocess.run([*COMMAND, "-", "-o", "in.csv"], stdin=file, capture_output=True, text=True)
    assert "never overwritten" in done.stderr and pl.read_csv("in.csv").equals(DRIVE)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_progress_bar():
    screen, terminal = os.openpty()
    with subprocess.Popen([*COMMAND, "in.csv", "-o", "out.csv"], stderr=terminal, env=os.environ | {"TERM": "xterm"}):
        os.close(terminal)
        drawn = b""
        while b"100%" not in drawn and (more := os.read(screen, 4096)):
            drawn += more
    os.close(screen)
    assert b"in.csv" in drawn and b"100%" in drawn


@pytest.mark.parametrize("count", [0, 1, 2])
def test_a_gpx_with_too_few_points_comes_back_unchanged(count):
    Path("in.gpx").write_text(
        f'<gpx xmlns:x="urn:x"><wpt lat="1" lon="2"/><trk>{segment(DRIVE.head(count))}</trk></gpx>'
    )
    assert "nothing to smooth" in smooth("in.gpx", "-o", "out.gpx", "--plot", "out.png").output
    before, after = (ElementTree.canonicalize(from_file=name, with_comments=True) for name in ("in.gpx", "out.gpx"))
    assert before == after
    smooth("in.gpx", "-o", "out.csv")
    smooth("in.gpx", "-o", "out.geojson")
    assert pl.read_csv("out.csv")["lat"].to_list() == DRIVE["lat"].head(count).to_list()
    assert (
        sum(f["geometry"]["type"] == "Point" for f in json.loads(Path("out.geojson").read_text())["features"]) == count
    )


def test_a_logged_speed_is_not_drawn_around_the_speed_of_the_track():
    DRIVE.with_columns(speed=np.arange(60.0) % 7).write_csv("in.csv")
    smooth("in.csv", "-o", "out.csv", "--columns", "lat,lon,speed", "--plot", "out.svg")
    picture = Path("out.svg").read_text()
    assert picture.count("<!-- speed") == 1 and "<!-- speed (m/s)" in picture


def test_a_named_time_column_overrules_the_rate_that_a_header_states():
    rows = "".join(f"{3 * k},{k % 7 + k}\n" for k in range(30))
    Path("rated.csv").write_text(f"Sample rate: 100 Hz\nclock,depth\n{rows}")
    assert "one row every 0.01 s" in smooth("rated.csv").stderr
    assert "time from 'clock'" in smooth("rated.csv", "--time", "clock").stderr
    assert km.read("rated.csv", time="clock")["time"].tolist() == list(range(0, 90, 3))


def test_the_unit_of_a_formats_own_clock_is_not_taken_for_another_columns():
    settled = {"time": "time", "time_format": "s", "decimal": "."}
    assert formats.with_settled({"time": "uptime_ms", "interval": None}, settled) == {
        "time": "uptime_ms",
        "decimal": ".",
    }
    assert formats.with_settled({"time": "time"}, settled) == settled
