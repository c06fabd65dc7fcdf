"""Detections as loggers write them."""

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

from kalmanac.cli import main


@pytest.fixture
def track(tmp_path):
    def run(text, *flags, to="csv"):
        (tmp_path / "in.txt").write_text(text)
        out = tmp_path / f"out.{to}"
        out.unlink(missing_ok=True)
        done = CliRunner().invoke(main, ["track", str(tmp_path / "in.txt"), "-o", str(out), *flags])
        assert out.exists() == (done.exit_code == 0), done.output
        return pl.read_csv(out, has_header=to == "csv") if out.exists() else done.output

    return run


def walkers(count, lag, frames=40):
    """Ten frames a second, in which each row is stamped `lag` after the last."""
    frame, who = np.divmod(np.arange(count * frames), count)
    x = 200.0 * who + 2 * frame + np.random.default_rng(0).normal(0, 0.3, len(who))
    columns = {"time": frame / 10 + lag * who, "left": x, "top": 50.0, "right": x + 40, "bottom": 150.0, "who": who}
    return pl.DataFrame(columns).with_columns(bild=frame)


def has_one_id_each(tracks, count):
    matched = tracks.filter(pl.col("detection") >= 0)
    return matched["id"].n_unique() == matched.n_unique(["id", "who"]) == count and matched.height > 35 * count


@pytest.mark.parametrize(("count", "lag"), [(2, 1e-5), (6, 1e-4), (6, 5e-3), (30, 1e-3)])
def test_rows_that_were_stamped_one_by_one_make_a_frame(track, count, lag):
    assert has_one_id_each(track(walkers(count, lag).write_csv()), count)


def test_one_object_seen_in_bursts_stays_one(track):
    t = np.repeat(np.arange(20.0), 5) + np.tile(np.arange(5) * 0.02, 20)
    found = track(pl.DataFrame({"time": t, "x": 2 * t, "y": 1.0}).write_csv())
    assert found["id"].n_unique() == 1 and set(t[5:].round(6)) <= set(found["time"].round(6))


def test_stamps_spread_over_a_whole_scan_need_its_rate(track):
    text = walkers(40, 0.1 / 40).write_csv()
    assert "--fps" in track(text)
    assert has_one_id_each(track(text, "--fps", "10"), 40)


def test_a_rate_makes_a_named_column_of_whole_numbers_frames(track):
    found = track(walkers(2, 0).drop("time").write_csv(), "--time", "bild", "--fps", "10")
    assert has_one_id_each(found, 2) and found["left_rate"].median() == pytest.approx(20, rel=0.1)


@pytest.mark.parametrize(
    "row",
    [
        "{k},2,{left},170,{right},240,12.3,1.5,1.6,3.9,2,1.7,20,-1.5,-1.6",
        "{k} 0 Car 0 0 -1.6 {left} 170 {right} 240 1.5 1.6 3.9 2 1.7 20 -1.5\n"
        "{k} -1 DontCare -1 -1 -10 10 20 30 40 -1000 -1000 -1000 -10 -1 -1 -1",
    ],
)
def test_kitti_has_corners_and_counts_from_zero(track, row):
    found = track("\n".join(row.format(k=k, left=700 + 5 * k, right=800 + 5 * k) for k in range(3, 20)), to="txt")
    frame, id, left, _, width, height, *_ = found.row(-1)
    assert (frame, id, found[:, 1].n_unique()) == (20, 1, 1)
    assert [left, width, height] == pytest.approx([795, 100, 70], abs=1)


def test_corners_in_place_of_sizes_are_noticed(track):
    text = "\n".join(f"{k},-1,{300 + 9 * k},170,{340 + 9 * k},240,0.9,-1,-1,-1" for k in range(1, 30))
    assert "--box corners" in track(text, to="txt")
    assert track(text, "--box", "corners", to="txt").row(-1)[4:6] == pytest.approx((40, 70), abs=1)


def test_mot_text_counts_from_one(track):
    table = walkers(1, 0).drop("time").rename({"bild": "frame"})
    assert track(table.write_csv(), to="txt")[:, 0].max() == 40
    assert track(table.with_columns(pl.col("frame") + 1).write_csv(), to="txt")[:, 0].max() == 40


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("start", [0, 500])
@pytest.mark.parametrize("name", ["frame", "time"])
def test_a_clock_that_starts_again_under_the_same_objects_is_counted_on(track, count, start, name):
    ticks = pl.col("bild") % 20 + start * (pl.col("bild") < 20)
    table = walkers(count, 0).drop("time").with_columns((ticks if name == "frame" else ticks / 10).alias(name))
    found = track(table.write_csv())
    assert has_one_id_each(found, count)
    np.testing.assert_allclose(found[name] * (1 if name == "frame" else 10), found["bild"] + start, atol=1e-6)


def test_a_table_sorted_by_object_is_no_restart(track):
    found = track(walkers(4, 0).sort("who", "time").write_csv())
    assert has_one_id_each(found, 4) and found["time"].max() == 3.9


def test_two_scenes_end_to_end_need_an_option(track):
    first = walkers(3, 0).with_columns(scene=0)
    second = first.with_columns(pl.col("top", "bottom") + 400, pl.col("who") + 3, scene=1)
    both = pl.concat([first, second])
    assert "line 122" in (said := track(both.write_csv())) and "'scene' with --by" in said
    assert has_one_id_each(track(both.write_csv(), "--by", "scene"), 6)
    for choice, end in (("follow", 7.9), ("sort", 3.9)):
        found = track(both.drop("scene").write_csv(), "--restarts", choice)
        assert has_one_id_each(found, 6) and found["time"].max() == pytest.approx(end)


@pytest.mark.parametrize("order", [np.r_[:2, 3:30, 2, 30:40], np.r_[:5, 35, 5:35, 36:40], np.r_[20:40, :20]])
def test_frames_that_are_only_out_of_order_are_sorted(track, order):
    table = walkers(3, 0).with_columns(left=200.0 * pl.col("who"), right=200.0 * pl.col("who") + 40)
    found = track(pl.concat(table.filter(bild=k) for k in order).write_csv())
    assert has_one_id_each(found, 3) and np.allclose(found["time"] * 10, found["bild"])


@pytest.mark.parametrize(
    ("cell", "far"),
    [("[{}, {}, {}, {}]", "right"), ("({}, {}, {}, {})", "width"), ("{} {} {} {}", "width"), ("{},{},{},{}", "right")],
)
def test_a_box_in_one_cell(track, cell, far):
    table = walkers(3, 0).with_columns(width=40, height=100)
    parts = ["left", "top", far, "bottom" if far == "right" else "height"]
    packed = table.select("time", "who", bbox=pl.format(cell, *parts))
    assert track(packed.write_csv()).equals(track(table.select("time", "who", *parts).write_csv()))
    assert "four numbers" in track(packed.write_csv() + '4.0,0,"[1, 2, 3]"\n')


def test_scores_with_a_percent_sign(track):
    table = walkers(2, 0).with_columns(score=pl.format("{}%", 20 - 19 * pl.col("who")))
    assert set(track(table.write_csv(), "--min-score", "0.1")["who"]) == {0}


def test_object_class_and_frame_count(track):
    table = walkers(1, 0).drop("time").with_columns(object_class=(pl.col("bild") > 19).cast(int))
    table = table.filter(~pl.col("bild").is_between(15, 19))
    counted = track(table.rename({"bild": "frame_count"}).write_csv())
    assert counted["id"].n_unique() == 2
    beside_length = track(table.select(pl.lit(40).alias("frame_count"), pl.all()).rename({"bild": "frame"}).write_csv())
    assert beside_length.drop("frame_count").equals(counted)
