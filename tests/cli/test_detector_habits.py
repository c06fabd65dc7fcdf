"""Habits of people's own detection scripts, on invented rows."""

import io

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from kalmanac.cli import main


def track(tmp_path, header, row, *options, objects=2):
    """Objects that move right by 3 pixels a frame, at 10 frames a second."""
    rng = np.random.default_rng(0)
    lines = [header] if header else []
    for f in range(50):
        for k in range(objects):
            x, y = np.round(np.array([100 + 300 * k + 3 * f, 200]) + rng.normal(0, 0.3, 2), 2)
            lines.append(row(f, x, y))
    (path := tmp_path / "found.csv").write_text("\n".join(lines))
    return CliRunner().invoke(main, ["track", str(path), *options])


def box(x, y):
    return f"{x},{y},{x + 60},{y + 120}"


def second(f):
    return f"2024-01-01 10:00:{f // 10:02}"


@pytest.mark.parametrize("clock", [second, lambda f: f // 2.5 / 4])
def test_frame_numbers_go_before_a_coarse_clock_and_take_its_rate(clock, tmp_path):
    done = track(tmp_path, "frame,time (s),x1,y1,x2,y2", lambda f, x, y: f"{f},{clock(f)},{box(x, y)}")
    tracks = pd.read_csv(io.StringIO(done.stdout))
    assert tracks.id.nunique() == 2 and tracks.x1_rate.median() == pytest.approx(30, rel=0.1)


@pytest.mark.parametrize("code", [0, -1])
def test_a_point_that_stands_for_nothing_found_starts_no_track(code, tmp_path):
    def row(f, x, y):
        return f"{f},{x},{y}" if f % 9 < 6 else f"{f},{code},{code}"

    tracks = pd.read_csv(io.StringIO(track(tmp_path, "frame,x,y", row, "--fps", "10", objects=1).stdout))
    assert tracks.id.nunique() == 1 and tracks.x.min() > 90


@pytest.mark.parametrize(
    ("header", "row", "remedy"),
    [
        ("timestamp,x1,y1,x2,y2", lambda f, x, y: f"{second(f)},{box(x, y)}", "a finer time"),
        ("timestamp,x1,y1,x2,y2", lambda f, x, y: f"{33.3 * f},{box(x, y)}", "--time-format, such as ms"),
        ("frame,width,height,x,y", lambda f, x, y: f"{f},1920,1080,{x},{y}", "--columns x,y"),
        ("", lambda f, x, y: f"{f},{box(round(x), round(y))},0.9,0", "add a row of column names"),
        ("", lambda f, x, y: f"{f},0,0.9,{box(x, y)}", "add a row of column names"),
    ],
)
def test_what_would_be_misread_is_refused(header, row, remedy, tmp_path):
    done = track(tmp_path, header, row)
    assert done.exit_code == 1 and remedy in done.output
