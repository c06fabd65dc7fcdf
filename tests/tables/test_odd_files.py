"""Old and sparse workbooks, gzip files that end early, and lengths with their unit in the cell."""

import gzip
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import kalmanac as km

TIMES = pd.date_range("2024-05-14 23:59:58", periods=4, freq="s")
LAT = 48 + np.arange(4) / 1000


def write_ods(path, after=""):
    def number(value):
        return f'<table:table-cell office:value-type="float" office:value="{value}"/>'

    names = ("Time", "Latitude", "Longitude")
    rows = [
        "".join(f'<table:table-cell office:value-type="string"><text:p>{x}</text:p></table:table-cell>' for x in names)
    ]
    for time, lat in zip(TIMES, LAT, strict=True):
        date = f'<table:table-cell office:value-type="date" office:date-value="{time.isoformat()}"/>'
        rows.append(date + number(lat) + number(11.5) + '<table:table-cell table:number-columns-repeated="16381"/>')
    sheet = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    sheet += '<table:table-row table:number-rows-repeated="1048000"><table:table-cell/></table:table-row>' + after
    spaces = " ".join(f'xmlns:{x}="urn:oasis:names:tc:opendocument:xmlns:{x}:1.0"' for x in ("office", "table", "text"))
    body = f'<office:spreadsheet><table:table table:name="GPS">{sheet}</table:table></office:spreadsheet>'
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body>{body}</office:body></office:document-content>",
        )
    return path


def test_xls_and_ods_are_read(tmp_path):
    for path in (Path(__file__).with_name("data") / "fixes.xls.gz", write_ods(tmp_path / "fixes.ods")):
        table = km.read(path)
        assert (table.time == TIMES).all()
        assert_allclose(table.lat, LAT)


def test_a_sparse_sheet_is_refused_before_it_is_loaded(tmp_path, monkeypatch):
    monkeypatch.setattr("kalmanac.tables.formats.workbook.CalamineWorkbook", None)
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["ALL1000000"] = 1
    book.save(tmp_path / "far.xlsx")
    far = '<table:table-cell table:number-columns-repeated="999"/><table:table-cell office:value-type="float"/>'
    for path in (tmp_path / "far.xlsx", write_ods(tmp_path / "far.ods", f"<table:table-row>{far}</table:table-row>")):
        with pytest.raises(km.DataError, match=r"reaches row 1,0.* and column 1,000"):
            km.read(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_gzip_that_was_cut_gives_its_whole_rows(tmp_path, encoding):
    whole = pd.DataFrame({"t": range(2000), "x": np.random.default_rng(0).integers(10**8, 10**9, 2000)})
    packed, path = gzip.compress(whole.to_csv(index=False).encode(encoding)), tmp_path / "log.csv.gz"
    for end in range(len(packed) // 2, len(packed) // 2 + 5):
        path.write_bytes(packed[:end])
        table = km.read(path, encoding=encoding)
        assert len(table) > 900 and table.x.equals(whole.x[: len(table)]) and "cut short" in table.attrs["summary"]
    path.write_bytes(packed[:12])
    with pytest.raises(km.DataError, match="cut short"):
        km.read(path)


def flight(**columns):
    return pd.DataFrame({"time": range(12), "lat": 48 + 1e-4 * np.arange(12), "lon": 11.0, **columns})


@pytest.mark.parametrize(
    ("columns", "metres"),
    [
        ({"alt": "150.0 M"}, 150),
        ({"alt": "492 ft"}, 149.96),
        ({"alt_ft": "492'"}, 149.96),
        ({"Altitude": ["492ft", "149.96 m"] * 6}, 149.96),
        ({"GPS Altitude": "12.5 m Below Sea Level"}, -12.5),
        ({"altitude": 492, "altitude_units": "FT"}, 149.96),
    ],
    ids=str,
)
def test_a_height_with_its_unit_in_the_cell(tmp_path, columns, metres):
    flight(**columns).to_csv(path := tmp_path / "log.csv", index=False)
    assert_allclose(km.read(path).altitude, metres, atol=0.01)


def test_a_frame_with_units_in_its_cells_is_smoothed():
    smoothed = km.smooth_table(flight(alt="492 ft", accuracy="±16 ft"))
    assert_allclose(smoothed["alt [ft]"], 492, atol=0.1)
    assert smoothed.position_std.max() < 5


def test_a_track_goes_on_where_its_clock_starts_again():
    k = np.arange(80)
    smoothed = km.smooth_table(pd.DataFrame({"millis": 1000 * (k % 40), "lat": 48 + 1e-5 * k, "lon": 11.0}))
    assert_allclose(smoothed.lat, 48 + 1e-5 * k, atol=1e-5)


def test_zeros_after_the_last_row_are_no_row(tmp_path):
    (path := tmp_path / "log.csv").write_text(flight().to_csv(index=False) + "\0" * 500)
    assert len(km.read(path)) == 12


@pytest.mark.parametrize("count", [2, 3, 4, 5])
def test_unnamed_neighbours_are_not_averaged(count):
    t, who = np.divmod(np.arange(100 * count), count)
    noise = np.random.default_rng(0).normal(0, 1e-5, (2, len(t)))
    herd = pd.DataFrame({"time": t + who / count, "lat": 48 + 9e-5 * t + noise[0], "lon": 11 + 6e-4 * who + noise[1]})
    with pytest.raises(km.DataError, match=f"take turns among {count} paths"):
        km.smooth_table(herd)


def test_a_plane_that_circles_is_one_track():
    angle = 2 * np.pi * np.arange(200) / 12
    circling = pd.DataFrame({"time": 10 * np.arange(200), "lat": np.sin(angle) / 50, "lon": 11 + np.cos(angle) / 50})
    assert km.smooth_table(circling).speed.median() == pytest.approx(116, rel=0.05)


@pytest.mark.parametrize(("stamp", "zero"), [("10:00:{:02}", 36_000), ("10:{:02}.0", 600)])
def test_two_logs_with_no_dates_stay_on_their_one_clock(tmp_path, stamp, zero):
    for start in (0, 7):
        seconds = range(start, start + 12)
        (path := tmp_path / "log.csv").write_text("time,depth\n" + "".join(f"{stamp.format(k)},1\n" for k in seconds))
        assert km.read(path)["time"].tolist() == [zero + k for k in seconds]


def test_a_decimal_mark_that_is_none_is_refused_by_name(tmp_path):
    (path := tmp_path / "log.csv").write_text("time,depth\n0,1\n1,2")
    with pytest.raises(km.DataError, match=r"decimal= is '\.' or ','"):
        km.read(path, decimal=";")
