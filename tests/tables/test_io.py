"""Reading tables as people save them, and writing them safely."""

import csv
import stat
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kalmanac.tables import formats
from kalmanac.tables.formats import delimited, files, reading
from kalmanac.tables.formats import source as limits
from kalmanac.tables.formats.layout import TextLayout

CLEAN = "time,lat,lon\n0,48.1,-11.5\n1,48.2,-11.6\n2,48.3,-11.7\n3,48.4,-11.8\n"
ROWS = [tuple(line.split(",")) for line in CLEAN.splitlines()[1:]]


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "in.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return formats.read_table(tmp_path / "in.csv", **options)

    return read


RESAVED = {
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "byte-order mark": "\ufeff" + CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned with spaces": CLEAN.replace(",", "   "),
    "space after comma": CLEAN.replace(",", ", "),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "title": "Morning drive, 4 May\n\n" + CLEAN,
    "long preamble": "".join(f"# setting {k}: on\n" for k in range(40)) + CLEAN,
    "row count": "4\n" + CLEAN,
    "padded row count": "4,,\n" + CLEAN,
    "metadata": "Device,Pixel 4,\nRate,1,\nStart,2024-05-04,09:00\n,,\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "group names": "Clock,Position,\n" + CLEAN,
    "commented header": "# " + CLEAN,
    "code fence": f"```csv\n{CLEAN}```\n",
    "blank rows": CLEAN.replace("\n1,", "\n\n  \n1,") + ",,\n\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator below the header": CLEAN.replace("\n", ",\n").replace("lon,", "lon"),
    "joined logs": CLEAN.replace("\n2,", "\ntime,lat,lon\n2,"),
}


@pytest.mark.parametrize("text", RESAVED.values(), ids=RESAVED)
def test_a_resaved_table_reads_the_same(read, text):
    frame = read(text).frame
    assert frame.columns == ["time", "lat", "lon"] and frame.rows() == ROWS


def test_decimal_commas_are_not_taken_for_separators(read):
    assert read(CLEAN.replace(",", ";").replace(".", ",")).frame.row(0) == ("0", "48,1", "-11,5")


def test_a_row_of_units_joins_the_names(read):
    frame = read(CLEAN.replace("lon\n", "lon\nms,[deg],-\n")).frame
    assert frame.columns == ["time [ms]", "lat [deg]", "lon"] and frame.rows() == ROWS


def test_repeated_empty_and_odd_names_stay_apart(read):
    frame = read("time,v,v,,^.*$,*\n0,1,2,3,4,5\n1,1,2,3,4,5\n").frame
    assert frame.columns == ["time", "v", "v_2", "unnamed_4", "^.*$", "*"] and frame.row(0) == tuple("012345")


def test_short_rows_have_empty_cells(read):
    assert read(CLEAN + "4,48.5").frame.row(-1) == ("4", "48.5", None)


def test_rows_know_their_lines(read, monkeypatch):
    monkeypatch.setattr(delimited, "_BATCH_CELLS", 6)
    assert read('Title\n\ntime,v,note\n0,1,"two\nlines"\n\n1,2,\n2,3\n').lines.tolist() == [4, 7, 8]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("time,lat,lon\n", "found no table"),
        (CLEAN.split("\n", 1)[1], "row of column names"),
        (CLEAN + "4,48,5,-11,9\n", "line 6: has 5 cells under 3"),
        (CLEAN.replace("1,48.2", '1,"48.2'), "line 3: .*quotation marks"),
        (CLEAN.encode("utf-16"), "not utf-8 text.*--encoding"),
        (b"x" * 200_000, "not a text table"),
    ],
    ids=["empty", "header only", "no header", "long row", "open quote", "utf-16", "one long line"],
)
def test_bad_files_are_refused_with_the_cause(read, content, message):
    with pytest.raises(formats.FileError, match=message):
        read(content)


@pytest.mark.parametrize(("module", "limit"), [(reading, "MAX_BYTES"), (limits, "MAX_ROWS"), (limits, "MAX_COLUMNS")])
def test_limits_are_enforced(read, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(formats.FileError, match="than the limit"):
        read(CLEAN)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.text('01.,;\t" \n\r#tx-:'))
def test_any_text_is_a_table_or_a_clear_error(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(f"t,x\n{text}".encode())
    try:
        source = formats.read_table(path)
    except formats.FileError as error:
        assert str(error).startswith(str(path)) and "\n" not in str(error)
    else:
        assert len(source.lines) == source.frame.height > 0


def write(frame, target):
    formats.write_result(formats.Result(frame), formats.WRITERS[target.suffix], target)


def test_text_cannot_become_a_formula(tmp_path):
    formulas = ["=1+1", "+SUM(A1)", "-2+3", "@cmd", " =1", "\t=1", "-\n=1"]
    plain = ["-1.5", "+3e-2", "-", "a=b", 'say "hi", twice\nover', "Köln"]
    write(pl.DataFrame({"=name": formulas + plain}), tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="", encoding="utf-8") as file:
        assert [cell for (cell,) in csv.reader(file)] == ["'=name", *("'" + text for text in formulas), *plain]


def test_a_failed_write_leaves_the_old_file_and_no_other(tmp_path):
    target = tmp_path / "out.csv"
    target.write_text("old")
    with pytest.raises(KeyboardInterrupt), files.replacing(target) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert target.read_text() == "old" and list(tmp_path.iterdir()) == [target]


def test_a_replaced_file_stays_private_and_linked(tmp_path):
    real, link = tmp_path / "real.csv", tmp_path / "link.csv"
    real.touch(0o600)
    link.symlink_to(real)
    write(pl.DataFrame({"a": [1]}), link)
    assert link.is_symlink() and real.read_text() == "a\n1\n" and stat.S_IMODE(real.stat().st_mode) == 0o600


@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
def test_the_input_is_not_overwritten_under_another_name(tmp_path, link):
    source, alias = tmp_path / "in.csv", tmp_path / "alias.csv"
    source.write_text(CLEAN)
    getattr(alias, link)(source)
    with pytest.raises(formats.FileError, match="never overwritten"):
        formats.require_writable(alias, source)
    assert source.read_text() == CLEAN


@given(
    st.lists(st.text('1a-#` \t,;"\x1c\0', max_size=7), min_size=1, max_size=4),
    st.sampled_from(", \t;"),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
@settings(max_examples=500, deadline=None, derandomize=True)
def test_cutting_lines_agrees_with_the_csv_module_wherever_it_is_tried(rows, separator, end):
    layout = TextLayout(separator, ["a", "a", "1"], ["x", "y", "z"], 0)
    batch = [row + end for row in rows] + [f"1{separator}2"]
    if (cut := delimited._split(batch, layout)) is not None:
        parsed, starts, _ = delimited._parsed(Path("in.csv"), batch, iter([]), layout, 0)
        assert cut.equals(parsed) and starts.tolist() == list(range(1, len(batch) + 1))


def test_lines_are_counted_across_plain_batches_and_a_cell_that_outruns_its_own(read, monkeypatch):
    monkeypatch.setattr(delimited, "_BATCH_CELLS", 4)
    source = read('t,note\n0,a\n1,b\n2,c\n3,"d\n4,e\n5,f"\n6,g\n7,h\n\n8,i')
    assert source.frame["t"].to_list() == list("0123678") and source.frame["note"][3] == "d\n4,e\n5,f"
    assert source.lines.tolist() == [2, 3, 4, 5, 8, 9, 11]
