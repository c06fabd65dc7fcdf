"""`kalmanac track` on simulated detections: files in and out, causality, and bad input."""

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

from kalmanac.cli import main
from kalmanac.jobs.tracking import Tracker
from kalmanac.jobs.tracking.detections import chances
from kalmanac.jobs.tracking.frames import MOST_EMPTY, find_frame_times

FRAMES = [k for k in range(1, 61) if k not in (20, 21, 40)]


def box(k, who):
    """The true (left, top, width, height) of either of two walkers."""
    return [100.0 + 3 * k, 50.0, 40.0, 100.0] if who == 0 else [600.0 - 2 * k, 200.0 + k, 60.0, 150.0]


def boxes():
    """Rows of frame, left, top, width, height and score."""
    rng = np.random.default_rng(0)
    return [[k, *(box(k, who) + rng.integers(-2, 3, 4) / 2), 0.95] for k in FRAMES for who in rng.permutation(2)]


def points():
    """Rows of time, x, y and score: two cars at 10 Hz, and some clutter."""
    rng, rows = np.random.default_rng(1), []
    for k in FRAMES:
        rows += [[k / 10, *(np.array([k / 2, y]) + rng.normal(0, 0.05, 2)).round(3), 0.99] for y in (0, 20)]
        rows += [[k / 10, *rng.uniform(40, 200, 2).round(3), 0.3]] * (k % 3 == 0)
    return rows


def text(rows, header=None):
    return "".join(",".join(map(str, row)) + "\n" for row in ([[header]] if header else []) + list(rows))


def mot(rows):
    return text([k, -1, *rest, -1, -1, -1] for k, *rest in rows)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Tracks a file's text. Returns the output's text or, if it must fail, the message."""
    monkeypatch.chdir(tmp_path)

    def run(content, *flags, name="in.csv", out="out.csv", fails=False):
        (tmp_path / name).write_bytes(content.encode())
        before = set(tmp_path.iterdir())
        done = CliRunner().invoke(main, ["track", name, "-o", out, *flags], catch_exceptions=False)
        assert done.exit_code == fails, done.output
        assert (tmp_path / name).read_bytes() == content.encode()
        if fails:
            assert set(tmp_path.iterdir()) == before and done.output.count("\n") == 1
            return done.output
        run.summary = done.output
        return None if out.endswith("parquet") else (tmp_path / out).read_text()

    return run


def table(output):
    return pl.read_csv(output.encode(), infer_schema_length=None)


def grid(output):
    return np.loadtxt(output.splitlines(), delimiter=",")


def test_offline_boxes_follow_the_truth_through_frames_with_no_row(run):
    found = grid(run(mot(boxes()), "--offline", name="det.txt", out="out.txt"))
    assert found[:, :2].tolist() == [[k, who] for k in range(1, 61) for who in (1, 2)]
    assert (found[:, 7:] == -1).all() and found.shape[1] == 10
    first = int(found[0, 2] > 300)
    np.testing.assert_allclose(found[:, 2:6], [box(k, who) for k in range(1, 61) for who in (first, 1 - first)], atol=3)
    np.testing.assert_array_equal(found[:, 6], np.where(np.isin(found[:, 0], FRAMES), 0.95, 0))


def test_rows_that_are_written_twice_make_no_twins(run):
    once, twice = (table(run(text(rows, "time,x,y,score"))) for rows in (points(), np.repeat(points(), 2, axis=0)))
    assert twice.drop("detection").equals(once.drop("detection"))


def test_the_command_is_the_tracker_stepped_through_every_frame(run):
    rows, tracker, expected = np.array(points()), Tracker.for_points(2), []
    for k in range(1, 61):
        now = rows[rows[:, 0] == k / 10]
        expected += [[k / 10, *place] for place in tracker.step(now[:, 1:3], k / 10, now[:, 3]).position]
    found = table(run(text(points(), "time,x,y,score")))
    assert found.columns[:4] == ["time", "id", "x", "y"] and len(expected) > 100
    np.testing.assert_allclose(sorted(found.select("time", "x", "y").rows()), sorted(expected), atol=2e-6)
    matched = found.filter(pl.col("detection") >= 0)
    np.testing.assert_allclose(matched.select("time", "x", "y"), rows[matched["detection"], :3], atol=0.5)
    assert found["x_rate"][-1] == pytest.approx(5, abs=1)


@pytest.mark.parametrize("kind", ["boxes", "points"])
def test_later_frames_never_change_earlier_rows(run, kind):
    """Not even by changing what the frame rate or the scale of the scores seems to be."""
    if kind == "boxes":
        rows = [[2 * k, *rest] for k, *rest in boxes()]
        rows += [[k, *box(k / 2, 0), 9.0] for k in range(121, 200)]
        track = lambda rows: run(mot(rows), name="det.txt", out="out.txt")
    else:
        rows = points() + [[round(6 + k / 50, 2), 30 + k / 10, 0, 80] for k in range(1, 200)]
        track = lambda rows: run(text(rows, "time,x,y,score"))
    whole = track(rows)
    for cut in (1, 4, 9, 37, 40, 46, 90, 113, 150):
        part = track([row for row in rows if row[0] <= rows[cut][0]])
        assert whole.startswith(part)
        assert float(whole[len(part) :].split(",")[0]) > rows[cut][0]


@pytest.mark.parametrize(
    "respell",
    [
        lambda s: "\ufeff" + s.replace("\n", "\r\n\r\n"),
        lambda s: s.replace(",", " "),
        lambda s: s.replace(",", ", "),
        lambda s: s.replace(",", ";").replace(".", ","),
        lambda s: s.replace(",-1,-1,-1\n", "\n"),
        lambda s: s.replace(",-1,", ",7,"),
        lambda s: "Detections\n,Source:,camera\n" + s,
        lambda s: "frame,id,bb_left,bb_top,bb_width,bb_height,conf,x,y,z\n" + s,
        lambda s: "# frame,id,x,y,w,h,conf,x,y,z\n" + s,
        lambda s: "".join(sorted(s.splitlines(True), key=lambda line: -int(line.split(",")[0]))),
        lambda s: s + "30,-1,500,500,0,80,0.99,-1,-1,-1\n",
    ],
)
def test_other_spellings_of_mot_text_give_the_same_tracks(run, respell):
    clean = mot(boxes())
    assert run(respell(clean), name="det.txt", out="out.txt") == run(clean, name="det.txt", out="out.txt")


@pytest.mark.parametrize(
    ("header", "form"),
    [
        ("left,top,right,bottom", lambda x, y, w, h: (x, y, x + w, y + h)),
        ("x1,y1,x2,y2", lambda x, y, w, h: (x, y, x + w, y + h)),
        ("x0,y0,x1,y1", lambda x, y, w, h: (x, y, x + w, y + h)),
        ("bbox_x,bbox_y,bbox_w,bbox_h", lambda x, y, w, h: (x, y, w, h)),
        ("x_center,y_center,width,height", lambda x, y, w, h: (x + w / 2, y + h / 2, w, h)),
    ],
)
def test_boxes_come_back_in_the_form_they_came_in(run, header, form):
    expected = grid(run(mot(boxes()), name="det.txt", out="out.txt"))
    found = table(run(text([[k, *form(*sides), s] for k, *sides, s in boxes()], f"frame_id,{header},confidence")))
    np.testing.assert_allclose(found.select(header.split(",")), np.transpose(form(*expected[:, 2:6].T)), atol=1e-5)
    np.testing.assert_array_equal(found.select("frame", "id"), expected[:, :2])


def test_a_lidars_boxes_are_points_and_other_columns_are_carried(run):
    rows = [[t, x, y, 1, 4, 2, 1.5, "=car", 7] for t, x, y, score in points() if score > 0.5]
    found = table(run(text(rows, "time,x,y,z,length,width,height,label,id")))
    assert found.columns[:5] == ["time", "id", "x", "y", "z"] and set(found["id"]) == {1, 2}
    assert set(found.filter(pl.col("detection") >= 0).select("label", "id_in").rows()) == {("'=car", 7)}


@pytest.mark.parametrize(
    "spell",
    [
        lambda k: f"{k / 10:g}",
        lambda k: str(1_700_000_000_000 + 100 * k),
        lambda k: f"2024-05-01T12:00:{k / 10:06.3f}Z".replace(".000", ""),
        lambda k: f"12:00:{k / 10:06.3f}".replace(".000", ""),
    ],
)
def test_restored_frames_are_timed_as_the_input_is(run, spell):
    rows = [[spell(k), k / 2, 0] for k in FRAMES]
    lines = run(text(rows, "time,x,y"), "--offline").splitlines()[1:]
    assert [line.split(",")[0] for line in lines] == [spell(k) for k in range(1, 61)]


def frames_of(values, name="time", fps=None):
    return find_frame_times(pl.DataFrame({name: values}), None, None, fps, ".").frames(np.array(values, float))


def test_empty_frames_are_restored_only_at_a_steady_rate():
    rng = np.random.default_rng(2)
    jittered = np.arange(300) / 30 + rng.uniform(-0.002, 0.002, 300)
    np.testing.assert_allclose(frames_of(np.delete(jittered, [50, 99, 100, 101, 200])), jittered, atol=0.005)
    uneven = np.cumsum(rng.exponential(0.1, 1000))
    assert len(frames_of(uneven)) < 1020
    assert frames_of([1, 6, 11, 21], "frame").tolist() == [1, 6, 11, 16, 21]
    assert frames_of([0.0, 1.0], fps=4).tolist() == [0, 0.25, 0.5, 0.75, 1]
    assert len(frames_of([1, 2, 10**12], "frame")) == 3 + MOST_EMPTY


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([0.2, 0.9, 1.0, 0.5, 1.3], [0.2, 0.9, 1.0, 0.5, 1.0]),
        ([-1, -1, np.nan], [1, 1, 1]),
        ([-np.log(3), 0, np.log(9)], [0.25, 0.5, 0.9]),
        ([90, 15, 1], [0.9, 0.15, 0.01]),
    ],
)
def test_scores_become_chances(scores, expected):
    np.testing.assert_allclose(chances(np.array(scores, float), np.zeros(len(scores)), None, True)[0], expected)


@pytest.mark.parametrize("score", [-1, 2.5, 30, 140])
def test_scores_outside_0_to_1_still_give_tracks(run, score):
    found = grid(run(mot([[*row[:5], score] for row in boxes()]), name="det.txt", out="out.txt"))
    assert set(found[:, 1]) == {1, 2} and len(found) > 100


def test_groups_are_tracked_apart(run):
    rows = [[k / 10, k / 2, 0, kind] for k in FRAMES for kind in ("car", "bike")]
    found = table(run(text(rows, "time,x,y,class"), "--by", "class", "--offline"))
    assert set(found.select("id", "class").rows()) == {(1, "car"), (2, "bike")} and found.height == 120


def test_a_class_column_is_found_and_a_flicker_keeps_the_track(run):
    rows = [
        [k / 10, k / 2, 0, "truck" if k % 9 == 8 else "car" if k < 30 else "bike"] for k in FRAMES if not 29 < k < 36
    ]
    ids = lambda *flags: table(run(text(rows, "time,x,y,class"), *flags))["id"].n_unique()
    assert ids() == 2 and "'class'" in run.summary
    assert ids("--classes", "none") == 1


def test_min_score_overrides_the_learnt_threshold(run):
    content = text([[k / 10, k / 2, y, score] for k in FRAMES for y, score in ((0, 0.95), (50, 0.7))], "time,x,y,score")
    assert [table(run(content, *flags))["id"].n_unique() for flags in ([], ["--min-score", "0.8"])] == [2, 1]


def test_the_frame_rate_comes_from_the_flag_or_the_sequence(run, tmp_path):
    speed = lambda *flags: table(run(mot(boxes()), "--offline", *flags, name="det.txt"))["left_rate"].tail(40).max()
    assert speed() == pytest.approx(90, rel=0.2) and "assumed 30" in run.summary
    (tmp_path / "seqinfo.ini").write_text("[Sequence]\nframeRate=10\n")
    assert speed() == pytest.approx(30, rel=0.2)
    assert speed("--fps", "20") == pytest.approx(60, rel=0.2)


def test_nothing_detected_is_no_error(run, tmp_path):
    assert run("", "--plot", "a.png", name="det.txt", out="out.txt") == ""
    assert table(run("time,x,y\n0,,\n0.1,,\n0.2,1,2\n")).height <= 1


def test_pipes_parquet_and_plots(run, tmp_path):
    for content, out in ((mot(boxes()), "out.txt"), (text(points(), "time,x,y,score"), "out.csv")):
        piped = CliRunner().invoke(main, ["track", "-"], input=content)
        assert piped.stdout == run(content, "--plot", "a.png", out=out) and "Found 2 tracks" in piped.stderr
        assert (tmp_path / "a.png").stat().st_size > 10_000
    run(content, out="out.parquet")
    assert pl.read_parquet("out.parquet").equals(table(piped.stdout))
    pl.read_csv("in.csv").write_parquet("in.parquet")
    typed = table(CliRunner().invoke(main, ["track", "in.parquet"]).stdout)
    assert typed.equals(table(piped.stdout))
    piped_parquet = CliRunner().invoke(main, ["track", "-"], input=(tmp_path / "in.parquet").read_bytes())
    assert table(piped_parquet.stdout).equals(typed)
    run(content.replace("x,y", r"$\x$,y"), "--columns", r"$\x$", "--plot", "a.svg")
    assert r"$\x$" in (tmp_path / "a.svg").read_text()


GOOD = "1,-1,5,5,10,20,0.9\n"


@pytest.mark.parametrize(
    ("content", "flags", "words"),
    [
        (GOOD + "2,-1,5,5,-10,20,0.9\n", [], ["line 2", "width", "inverted"]),
        (GOOD + "2,-1,5,nan,10,20,0.9\n", [], ["line 2", "top", "no value"]),
        (GOOD + "2,-1,5,5,1O,20,0.9\n" + GOOD, [], ["line 2", "1O"]),
        (GOOD + "2,-1,5,5\n", [], ["line 2", "width"]),
        (GOOD + "2.5,-1,5,5,10,20,0.9\n", [], ["line 2", "whole frame"]),
        ("1,-1,nan,5,10,20,0.9\n" + GOOD * 3, [], ["line 1", "left"]),
        ("1,-1,5,5\n" + GOOD * 3, [], ["line 1", "width"]),
        (GOOD, ["--min-score", "50"], ["--min-score", "0 to 1"]),
        ("time,x,y\n0,1,2\n", ["--min-score", "0.5"], ["--min-score", "--score"]),
        (GOOD, ["--fps", "0"], ["--fps"]),
        (GOOD, ["--fps", "nan"], ["--fps"]),
        (GOOD, ["--plot", "a.doc"], ["a.doc", ".png"]),
        (GOOD, ["--plot", "absent/a.png"], ["folder"]),
        (GOOD, ["-o", "in.csv"], ["never overwritten"]),
        (GOOD, ["-o", "out.gpx"], [".txt"]),
        ("time,x,y\n0,1,2\n,1,2\n1,1,2\n", [], ["line 3", "not a time"]),
        ("time,x,y\n0,1,2\n1,1e300,2\n", [], ["line 3", "beyond"]),
        ("time,x,y\n0,1,2\n", ["-o", "out.txt"], ["write .csv"]),
        ("time,x,y\n0,1,2\n1e300,1,2\n", ["--time-format", "s"], ["line 3", "not a time"]),
        ("frame,x,y\n0,1,2\n", [], ["--fps"]),
        ("a,x,y\n0,1,2\n", [], ["--time"]),
        ("time,a,b\n0,1,2\n", [], ["--columns"]),
        ("time,lat,lon\n0,1,2\n", [], ["metres"]),
        ("time,x,y,score,conf\n0,1,2,1,1\n", [], ["--score"]),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(run, content, flags, words):
    message = run(content, *flags, fails=True)
    assert all(word in message for word in words), message
