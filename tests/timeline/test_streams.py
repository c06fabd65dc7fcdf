"""Named sensors on their own clocks, against dense conditioning."""

import numpy as np
import oracle
import pandas as pd
import pytest
from specimens import (
    both_verbs,
    cart,
    close,
    each_route,
    may_be_slow,
    robot,
    same_moments,
    same_path,
    use_tier,
    walk,
)

import kalmanac as km
from kalmanac import Gaussian, Stream

T_FIX, T_SPEED, T_PUSH = np.array([0.5, 1, 1, 1, 2.5, 4]), np.array([0, 1, 1.75, 4.5]), np.array([0.25, 2, 3])
ACCURACY, PUSH = np.array([1, 2, 0.5, 1, 3, 1.0]), np.array([1, -2, 0.5])
FIXES, SPEEDS = np.array([0.3, 1.2, 0.8, np.nan, 3, 2]), np.array([[0.1, 0], [1, 2], [np.nan, 3], [-1, 1]])
TIMES = np.unique(np.r_[T_FIX, T_SPEED, T_PUSH])


def run(verb, model=None, clock=lambda t: t, **options):
    y = {"fix": Stream(clock(T_FIX), FIXES, accuracy=ACCURACY), "speed": Stream(clock(T_SPEED), SPEEDS)}
    return verb(model or cart(), y, inputs={"push": Stream(clock(T_PUSH), PUSH)}, **options)


def system(times=TIMES, prior=4.0):
    """Every fix has a column of its own."""
    y, dt = np.full((len(times), 8), np.nan), np.diff(times)
    y[np.searchsorted(times, T_FIX), np.arange(6)], y[np.searchsorted(times, T_SPEED), 6:] = FIXES, SPEEDS
    held = np.array([PUSH[max(np.count_nonzero(time >= T_PUSH) - 1, 0)] for time in times[:-1]])
    F, Q = np.eye(2) + dt[:, None, None] * np.eye(2, k=1), 0.2 * dt[:, None, None] * np.eye(2)
    H, R = np.array([[1.0, 0]] * 6 + [[0, 1], [1, 1]]), np.diag(np.r_[ACCURACY**2, 0.3, 0.3])
    return oracle.System(np.zeros(2), np.diag([prior] * 2), F, Q, H, R, y, np.c_[0 * dt, dt * held])


@may_be_slow
@each_route
def test_streams_are_dense_conditioning(through, tier, monkeypatch):
    use_tier(monkeypatch, tier)
    path = run(km.filter, cart(through))
    close(path.t, TIMES)
    same_path(path, oracle.filtered(system()), 1e-7)
    same_moments(path.predicted, oracle.filtered(system(), lag=1), 1e-7)
    same_path(run(km.smooth, cart(through)), oracle.smoothed(system()), 1e-7)
    same_moments(run(km.smooth, cart(through, np.inf)), oracle.smoothed(system(prior=np.inf)), 1e-7)


def test_between_and_after_the_rows():
    asked = np.array([6, 0.1, 2.2])
    times, path = np.sort(np.r_[TIMES, asked]), run(km.smooth)
    truth, rows = oracle.smoothed(system(times)), np.searchsorted(times, asked)
    same_moments(path.at(asked), oracle.Moments(truth.mean[rows], truth.cov[rows], 0))
    ahead, truth = path.forecast([6], inputs={"accuracy": [2.0]}), oracle.smoothed(system(np.r_[TIMES, 6]))
    close([ahead["fix"].mean[0], ahead["fix"].var[0]], [truth.mean[-1, 0], truth.cov[-1, 0, 0] + 4])
    close(path.sample(20_000, rng=0).mean(axis=0), path.mean, 0.02)


def test_innovations_have_a_row_for_each_reading():
    path = run(km.filter)
    fix, speed = path.innovations["fix"], path.innovations["speed"]
    close(fix.t, T_FIX)
    assert fix.accepted.tolist() == [True, True, True, False, True, True] and not fix.rejected.any()
    deviance = 0.0
    for each in (fix, speed):
        for residual, cov, nis in zip(each.residual.reshape(len(each.t), -1), each.cov, each.nis, strict=True):
            if (seen := ~np.isnan(residual)).any():
                deviance += nis + np.linalg.slogdet(2 * np.pi * cov[np.ix_(seen, seen)])[1]
    close(-deviance / 2, path.loglik)


@both_verbs
def test_many_series_share_the_clocks(verb):
    scales = np.arange(1.0, 6)[:, None]
    fixes, speeds = FIXES * scales, SPEEDS * scales[..., None]
    fixes[2, 0] = np.nan
    y = {"fix": Stream(T_FIX, fixes[..., None], accuracy=ACCURACY * scales), "speed": Stream(T_SPEED, speeds)}
    paths = verb(cart(), y, inputs={"push": Stream(T_PUSH, PUSH)})
    for s in range(5):
        y = {"fix": Stream(T_FIX, fixes[s], accuracy=ACCURACY * scales[s]), "speed": Stream(T_SPEED, speeds[s])}
        same_moments(paths, verb(cart(), y, inputs={"push": Stream(T_PUSH, PUSH)}), rows=s)


def test_datetimes_are_seconds():
    clock = lambda t: pd.Timestamp("2024-03-31 01:59:58", tz="Europe/Berlin") + pd.to_timedelta(t, unit="s")
    path = run(km.smooth, clock=clock)
    same_path(path, run(km.smooth))
    assert (path.to_pandas().index == clock(TIMES)).all()


def test_arrays_mix_with_streams():
    y = {"fix": FIXES, "speed": Stream(T_SPEED, SPEEDS)}
    same_path(km.smooth(cart(), y, T_FIX, inputs={"accuracy": ACCURACY, "push": Stream(T_PUSH, PUSH)}), run(km.smooth))


def test_a_silent_sensor_may_be_empty_or_left_out():
    speed, inputs = {"speed": Stream(T_SPEED, SPEEDS)}, {"push": Stream(T_PUSH, PUSH)}
    path = km.smooth(cart(), speed | {"fix": Stream([], [], accuracy=[])}, inputs=inputs)
    same_path(path, km.smooth(cart(), speed, inputs=inputs))
    fix = {"fix": Stream(T_FIX, FIXES, accuracy=ACCURACY)}
    same_path(km.smooth(cart(), fix | {"speed": Stream([], [])}, inputs=inputs), km.smooth(cart(), fix, inputs=inputs))


def test_times_that_differ_by_rounding_are_one_step():
    model = km.Model(Gaussian(0.0, var=1), lambda x: Gaussian(x, var=1), dict.fromkeys("ab", walk().sensor))
    y, steps = np.sin(np.arange(30.0)), np.arange(30)
    path = km.filter(model, {"a": Stream(steps * 0.1, y), "b": Stream(steps / 10, 2 * y)})
    same_path(path, km.filter(model, {"a": y, "b": 2 * y}))


def test_labelled_readings_go_by_name():
    table, inputs = pd.DataFrame({"y": [2.0], "compass": [0.1], "x": [1.0]}), {"turn": [0]}
    path, live = km.filter(robot(), [[1, 2, 0.1]], inputs=inputs), km.Live(robot())
    same_path(km.filter(robot(), Stream([0], table), [0], inputs=inputs), path)
    live.update(table.iloc[0])
    close(live.mean, path.mean[0])


def test_integer_times_are_refused_where_floats_would_lose_their_steps():
    start, y = 1_700_000_000 * 10**9, [1.0, 2, 3]
    close(
        km.filter(walk(diffusion=1e-9), Stream(start + 10**9 * np.arange(3), y)).var,
        km.filter(walk(diffusion=1), y).var,
    )
    with pytest.raises(km.DataError, match="subtract the first time"):
        km.filter(walk(), Stream(start + np.arange(3), y))


def test_fit_over_streams():
    fit = run(km.fit, lambda noise=km.Positive(1.0): cart(noise=noise))
    near = [run(km.filter, cart(noise=fit.params["noise"] * x)).loglik for x in (0.99, 1, 1.01)]
    assert np.argmax(near) == 1


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ({"gps": Stream(T_FIX, FIXES)}, "no sensor 'gps'.*'fix', 'speed'"),
        ({"speed": Stream(T_SPEED, np.ones((4, 3)))}, "speed.*3 numbers.*returns 2"),
        ({"speed": Stream(T_SPEED[:3], SPEEDS)}, "speed.*4 readings but 3 times"),
        ({"speed": Stream(T_SPEED[::-1], SPEEDS)}, "speed.*backwards at row 1"),
        ({"speed": Stream([0, 1, np.nan, 3], SPEEDS)}, "speed.*row 2"),
        ({"speed": Stream(T_SPEED, SPEEDS, tilt=T_SPEED)}, "speed.*'tilt'"),
        ({"speed": Stream(pd.to_datetime(T_SPEED), SPEEDS)}, "push.*datetimes"),
        ({"speed": SPEEDS}, "t is needed"),
        ({"fix": Stream(T_FIX, FIXES)}, "fix.*'accuracy'"),
        ({"fix": Stream(T_FIX, FIXES, accuracy=[1, 2])}, "accuracy.*one row for each"),
        ({"fix": Stream(T_FIX, FIXES, accuracy=[1, 1, np.nan, 1, 1, 1])}, "accuracy.*reading 2"),
        (Stream(T_FIX, FIXES), "dict"),
    ],
)
def test_bad_streams(y, message):
    with pytest.raises(km.DataError, match=message):
        km.filter(cart(), y, inputs={"push": Stream(T_PUSH, PUSH)})


def test_an_empty_stream_has_empty_innovations():
    seen = lambda x: km.Gaussian([x, x], var=1)
    model = km.Model(km.Gaussian(0.0, var=1), None, {"a": seen, "b": seen})
    found = km.filter(model, {"a": km.Stream([0], [[1.0, 1.0]]), "b": km.Stream([], [])}).innovations
    assert found["a"].accepted.tolist() == [True] and found["b"].nis.shape == (0,)
