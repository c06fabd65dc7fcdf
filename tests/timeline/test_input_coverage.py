"""An input must cover the run, unless it is meant to be held. Any warning that a test does not expect fails it."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from specimens import pushed_walk, same_moments, same_path

import kalmanac as km


def cart(drift=km.Positive(1e-2)):
    motion = lambda x, dt, speed: km.Gaussian(x + speed * dt, var=drift * dt)
    return km.Model(km.Gaussian(0.0, std=1), motion, lambda x: km.Gaussian(x, std=1))


MODEL = cart(1e-2)
SECONDS = np.arange(101.0)
TENTHS = np.arange(1001) / 10


def speed(t):
    return {"speed": km.Stream(t, np.ones(len(t)))}


def run(set_at, read_at=SECONDS, **options):
    return km.filter(MODEL, km.Stream(read_at, np.arange(len(read_at))), inputs=speed(set_at), **options)


@pytest.mark.parametrize("set_at", [TENTHS + 1.75e9, TENTHS - 110, TENTHS + 110, [-1.75e9, -1.75e9 + 60], [500, 501]])
def test_an_input_that_misses_the_readings_is_refused(set_at):
    spans = f"from {set_at[0]:.13g} to {set_at[-1]:.13g}, and the readings from 0 to 100"
    with pytest.raises(km.DataError, match=f"'speed'.* does not overlap.*{spans}"):
        run(set_at)


def test_datetimes_do_not_mix_with_numbers():
    with pytest.raises(km.DataError, match=r"'speed'.* must be numbers"):
        run(pd.date_range("2026-01-01", periods=100, freq="s"))


def test_another_unit_is_named():
    with pytest.raises(km.DataError, match="Divide its times by 1,000,"):
        run(1e3 * (TENTHS + 1.75e9), SECONDS + 1.75e9)
    with pytest.warns(km.GapWarning, match="another unit.*Divide its times by 1,000,"):
        run(1e3 * TENTHS)
    with pytest.warns(km.GapWarning, match="another unit.*Multiply its times by 1,000,"):
        run(TENTHS, 1e3 * SECONDS)


@pytest.mark.parametrize(
    "set_at",
    [
        [0.0],
        [-1e4],
        [1e4],
        [0, 1],
        [-300, -290],
        [0, 1, 2, 3, 90],
        [0, 0.1, 0.5, 3, 3.2, 10, 11, 11.1, 14, 20, 20.3],
        np.delete(TENTHS, range(500, 510)),
        TENTHS[5:-5],
        np.repeat(TENTHS, 3),
        np.arange(3000) / 10,
    ],
)
def test_set_points_and_small_dropouts_are_held_in_silence(set_at):
    path = run(set_at)
    assert path.at([path.t[-1] + 1e3]).mean == pytest.approx(path.mean[-1] + 1e3)


def test_one_fix_may_come_just_outside_the_samples():
    assert run(TENTHS[1:], [0.0]).mean[-1] == pytest.approx(100)
    assert run(TENTHS[:-1], [100.0]).t[-1] == 100


@pytest.mark.parametrize(
    ("set_at", "words"),
    [
        (TENTHS[:401], "every 0.1, but stops early.* from 40 to 100,"),
        (TENTHS[300:], "starts late.* from 0 to 30,"),
        (np.delete(TENTHS, np.r_[101:150, 401:600]), "has a gap.* from 40 to 60,.*longest of 2"),
        ((np.arange(400)[:, None] / 10 + np.arange(10) * 1e-5).ravel(), "stops early"),
        (TENTHS[:401] + np.random.default_rng(0).uniform(0, 0.06, 401), "stops early"),
    ],
)
def test_a_stale_input_gets_one_warning_at_the_callers_line(set_at, words):
    with pytest.warns(km.GapWarning, match=f"'speed'.*{words}") as caught:
        run(set_at)
    assert [each.filename for each in caught] == [__file__]


def test_the_prior_counts_as_the_start():
    with pytest.warns(km.GapWarning, match="from -50 to 0"):
        run(TENTHS, t0=-50)


def test_a_gap_is_named_in_the_users_zone():
    t = pd.date_range("2026-06-01 12:00", periods=101, freq="s", tz="Europe/Paris")
    with pytest.warns(km.GapWarning, match=r"every 1 s.* from 2026-06-01 12:00:30\+02:00 to 2026-06-01 12:01:40\+02"):
        run(t[:31], t)


def test_a_sensors_input_is_stale_only_at_its_readings():
    model = km.Model(
        km.Gaussian(0.0, std=1), km.RandomWalk(diffusion=1), lambda x, speed: km.Gaussian(x + speed, std=1)
    )
    paused = np.r_[0:20, 80:100]
    km.filter(model, np.zeros(40), paused, inputs=speed(paused))
    with pytest.warns(km.GapWarning, match="from 19 to 80"):
        km.filter(model, np.zeros(101), SECONDS, inputs=speed(paused))


def test_an_array_beside_streams_of_readings_is_checked_too():
    with pytest.warns(km.GapWarning, match="stops early"):
        km.filter(MODEL, km.Stream(SECONDS, SECONDS), TENTHS[:401], inputs={"speed": np.ones(401)})


def test_every_verb_warns_once():
    short, many = speed(TENTHS[:401]), np.tile(SECONDS, (4, 1))[..., None]
    lazy = da.from_array(many, chunks=(1, -1, -1))
    for call in (
        lambda: km.smooth(MODEL, many, SECONDS, inputs=short).at([200.0]),
        lambda: km.filter(MODEL, lazy, SECONDS, inputs=short).mean.compute(),
        lambda: km.fit(cart, SECONDS + np.sin(SECONDS / 9), SECONDS, inputs=short),
        lambda: km.simulate(MODEL, SECONDS, inputs=short, rng=0),
    ):
        with pytest.warns(km.GapWarning) as caught:
            call()
        assert [each.filename for each in caught] == [__file__]


def test_one_number_is_an_input_that_holds_throughout():
    model, t, y, held = pushed_walk(), [0.0, 1.0], [1.0, 2.0], {"push": 2.0, "accuracy": 0.5}
    rows = {name: [x, x] for name, x in held.items()}
    wanted = km.filter(model, y, t, inputs=rows)
    same_path(km.filter(model, y, t, inputs=held), wanted)
    same_path(km.filter(model, km.Stream(t, y), inputs=held), wanted)
    same_path(km.filter(model, km.Stream(t, y, accuracy=0.5), inputs={"push": 2.0}), wanted)
    same_moments(km.filter(model, [y] * 3, t, inputs=held), wanted, rows=2)
    same_moments(km.filter(model, [y] * 3, t, inputs=held | {"accuracy": [[0.5, 0.5]]}), wanted, rows=2)
    assert (wanted.forecast([2, 3], inputs=held).mean == wanted.forecast([2, 3], inputs=rows).mean).all()
