"""`kalmanac smooth`, as a user runs it."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

import kalmanac as km
from kalmanac.cli import main

DRIVE = Path(__file__).parents[2] / "examples" / "drive.csv"


@pytest.fixture
def smooth(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def smooth(text, *arguments, encoding="utf-8"):
        Path("in.csv").write_bytes(text.encode(encoding))
        return CliRunner().invoke(main, ["smooth", "in.csv", *arguments], catch_exceptions=False)

    return smooth


@pytest.fixture(scope="module")
def expected():
    return km.smooth_table(pd.read_csv(DRIVE))


def test_the_command_writes_what_the_function_returns_and_says_what_it_did(smooth, expected):
    done = smooth(DRIVE.read_text(), "-o", "out.csv")
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), expected)
    assert done.stdout == expected.attrs["summary"] + "\nWrote out.csv.\n"
    assert "6 outliers" in done.stdout and "10 rows with no fix" in done.stdout


def test_with_no_output_file_only_the_table_goes_to_standard_output(smooth):
    done = smooth(DRIVE.read_text())
    assert len(done.stdout.splitlines()) == 601 and "Read 600 rows" in done.stderr


@pytest.mark.parametrize(
    "resave",
    [
        lambda f: f.to_csv(index=False, sep=";", decimal=","),
        lambda f: "\ufeffMy drive\n\n" + f.set_axis(["Timestamp", "Lat[deg]", " LNG", "x"], axis=1).to_csv(),
        lambda f: f.assign(time=1714813200_000 + 1000 * f.index).to_csv(index=False),
        lambda f: f.assign(date=f.time.str[:10], time=f.time.str[11:19]).to_csv(index=False),
        lambda f: f[::-1].to_csv(index=False, na_rep="#N/A"),
    ],
)
def test_a_resaved_file_gives_the_same_track(smooth, expected, resave):
    smooth(resave(pd.read_csv(DRIVE)), "-o", "out.TSV")
    found = pd.read_csv("out.TSV", sep="\t").sort_values("time", ignore_index=True)
    pd.testing.assert_frame_equal(found.iloc[:, 1:7], expected.iloc[:, 1:7], rtol=0, atol=1e-8)


def test_carried_cells_come_back_as_written(smooth):
    rows = [f"{k};{k},5;007;12345678901234567890123;NA;Köln, Süd;-0,50;=A1" for k in range(4)]
    text = "\n".join(["t;v;zip;serial;country;place;price;note", *rows])
    done = smooth(text, "--columns", "V", "--encoding", "cp1252", encoding="cp1252")
    assert done.stdout.splitlines()[1].endswith(""",007,12345678901234567890123,NA,"Köln, Süd",-0.50,'=A1""")


GOOD = "time,v\n1,1\n2,2\n3,3\n"


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("Title\n\n" + GOOD + "\n4,four\n", [], "in.csv, line 8: 'four' in column 'v'"),
        (GOOD + '4,"\x1b[2J\nx"\n', [], r"'\x1b[2J\nx'"),
        ("date,v\n1/2/2024,1\n1/3/2024,2\n1/4/2024,3\n", [], "--time-format dmy or mdy"),
        ("a,b\n1,1\n2,2\n3,3\n", [], "--interval"),
        (GOOD, ["--time", "when"], "--time names 'when'"),
        (GOOD, ["--time-format", "%Q"], "--time-format"),
        (GOOD, ["-o", "./in.csv"], "never overwritten"),
        (GOOD, ["-o", "out.xlsx"], "use one of .csv, .tsv"),
        (GOOD, ["-o", "nowhere/out.csv"], "folder does not exist"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(smooth, text, arguments, message):
    done = smooth(text, "-o", "out.csv", *arguments)
    assert done.exit_code == 1 and message in done.stderr and done.stderr.count("\n") == 1
    assert list(Path().iterdir()) == [Path("in.csv")] and Path("in.csv").read_text() == text


def test_a_missing_file_is_named(tmp_path):
    done = CliRunner().invoke(main, ["smooth", str(tmp_path / "gone.csv")])
    assert done.exit_code == 1 and "gone.csv: cannot be read: No such file" in done.stderr


def test_the_command_loads_no_slow_library(tmp_path):
    script = "import sys, kalmanac.cli as c; c.main(sys.argv[1:], standalone_mode=False); print(*sys.modules)"
    command = [sys.executable, "-c", script, "smooth", DRIVE, "-o", tmp_path / "out.csv"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert not {"pandas", "scipy", "numba", "pyarrow", "matplotlib", "lxml"} & set(loaded)


def test_the_script_leaves_with_its_status_its_output_and_its_libraries_cleaned_up(tmp_path):
    (script := tmp_path / "kalmanac.py").write_text(
        "import atexit, sys\n"
        "from kalmanac.cli import main\n"
        "@main.command()\n"
        "def job():\n"
        "    atexit.register(print, 'cleaned', end='')\n"
        "    print('buffered')\n"
        "    sys.exit(3)\n"
        "main()"
    )
    done = subprocess.run([sys.executable, "-P", script, "job"], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (3, "buffered\ncleaned", "")
