"""Different routes to one answer agree, and what should change nothing changes nothing."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from oracle import Moments, random_system
from specimens import (
    both_tiers,
    both_verbs,
    close,
    linear_model,
    may_be_slow,
    may_not_fit,
    opaque,
    pushed_walk,
    robot,
    same_path,
    track,
    use_tier,
    vehicle,
    walk,
    wrap,
)

import kalmanac as km
from kalmanac import Gaussian

NOISE = 1.0


def series(paths, index):
    return Moments(paths.mean[index], paths.cov[index], paths.loglik[index])


@both_verbs
@both_tiers
@pytest.mark.parametrize("count", [1, 3, 8, 21])
@pytest.mark.parametrize("prior", [10.0, np.inf])
def test_many_series_equal_one_at_a_time(verb, count, prior, tier, monkeypatch):
    use_tier(monkeypatch, tier)
    y, t = track(count, 15)
    t[::2, 6] = t[::2, 5]  # neighbouring series disagree on whether time advances
    own, shared = verb(vehicle(prior), y, t), verb(vehicle(prior), y, t[0])
    for i in range(count):
        same_path(verb(vehicle(prior), y[i], t[i]), series(own, i))
        same_path(verb(vehicle(prior), y[i], t[0]), series(shared, i))


@both_verbs
def test_many_series_take_their_own_inputs_or_share_them(verb):
    rng = np.random.default_rng(0)
    y, push, accuracy = rng.normal(size=(5, 9)), rng.normal(size=(5, 9)), rng.uniform(1, 2, (1, 9))
    paths = verb(pushed_walk(), y, inputs={"push": push, "accuracy": accuracy})
    for i in range(5):
        same_path(verb(pushed_walk(), y[i], inputs={"push": push[i], "accuracy": accuracy[0]}), series(paths, i))


@both_verbs
def test_many_nonlinear_series_equal_one_at_a_time(verb):
    turn = np.random.default_rng(0).normal(size=(6, 40))
    y = np.array([km.simulate(robot(), np.arange(40), inputs={"turn": row}, rng=1)[1] for row in turn])
    paths = verb(robot(), y, inputs={"turn": turn})
    for i in range(6):
        same_path(verb(robot(), y[i], inputs={"turn": turn[i]}), series(paths, i))


@both_verbs
def test_enough_series_for_several_threads(verb):
    y, t = track(2003, 100)
    paths = verb(vehicle(), y, t)
    backwards = verb(vehicle(), y[::-1], t[::-1])
    close(paths.mean, backwards.mean[::-1])
    for i in (0, 1001, 2002):
        same_path(verb(vehicle(), y[i], t[i]), series(paths, i))


@may_be_slow
@may_not_fit
@pytest.mark.parametrize(
    ("verb", "hidden", "shape"),
    [
        (km.filter, "motion", (20,)),
        (km.filter, "sensor", (3, 20)),
        (km.smooth, "motion", (3, 20)),
        (km.smooth, "sensor", (20,)),
    ],
)
def test_a_function_that_cannot_be_traced_gives_the_same_answer(verb, hidden, shape):
    model, (y, t) = robot(heading=3.0), track(*shape)
    inputs = {"turn": np.full(shape, 0.2)}
    y = np.concatenate([0.1 * y, wrap(3 + 0.2 * t[..., None])], axis=-1)
    hide = lambda pose: pose._replace(heading=opaque(pose.heading))
    motion = (lambda pose, dt, turn: model.motion(hide(pose), dt, turn)) if hidden == "motion" else model.motion
    sensor = (lambda pose: model.sensor(hide(pose))) if hidden == "sensor" else model.sensor
    same_path(verb(km.Model(model.prior, motion, sensor), y, t, inputs=inputs), verb(model, y, t, inputs=inputs), 1e-5)


@may_be_slow
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_numerical_derivatives_work_in_any_units(unit):
    def model(see):
        return km.Model(Gaussian(unit, std=unit / 2), None, lambda x: Gaussian(np.sin(see(x) / unit), std=0.1))

    slow, fast = km.filter(model(opaque), [0.7, 0.8]), km.filter(model(lambda x: x), [0.7, 0.8])
    close(np.r_[slow.mean, slow.std] / unit, np.r_[fast.mean, fast.std] / unit, 1e-5)


@both_verbs
@both_tiers
def test_a_change_of_units_changes_nothing(verb, tier, monkeypatch):
    use_tier(monkeypatch, tier)
    s, state, reading = random_system(0, 3, 2), np.array([1e-20, 1.0, 1e15]), np.array([1e12, 1e-9])
    squares = np.outer(state, state)
    scaled = replace(s, x0=s.x0 * state, P0=s.P0 * squares, F=s.F * state[:, None] / state, Q=s.Q * squares)
    scaled = replace(scaled, H=s.H * reading[:, None] / state, R=s.R * np.outer(reading, reading), y=s.y * reading)
    path, shift = verb(linear_model(scaled), scaled.y), np.sum(~np.isnan(s.y) * np.log(reading))
    same_path(verb(linear_model(s), s.y), Moments(path.mean / state, path.cov / squares, path.loglik + shift))


@both_verbs
@pytest.mark.parametrize("fraction", [0.0, 0.3, 1.0])
def test_an_empty_row_that_splits_a_step_changes_nothing(verb, fraction):
    y, t = track(10)
    split = verb(vehicle(), np.insert(y, 5, np.nan, axis=0), np.insert(t, 5, np.interp(fraction, [0, 1], t[4:6])))
    same_path(split, verb(vehicle(), y, t), rows=np.arange(11) != 5)


@both_verbs
def test_the_components_of_a_reading_may_come_as_separate_rows(verb):
    y, t = track(10)
    apart = np.full((20, 2), np.nan)
    apart[::2, 0], apart[1::2, 1] = y.T
    same_path(verb(vehicle(), apart, t.repeat(2)), verb(vehicle(), y, t), rows=slice(1, None, 2))


@both_verbs
@both_tiers
def test_a_turn_through_pi_is_like_any_other(verb, tier, monkeypatch):
    use_tier(monkeypatch, tier)
    t, inputs = 0.5 * np.arange(40), {"turn": np.full(40, 0.05)}
    _, y = km.simulate(robot(-0.5), t, inputs=inputs, rng=0)
    half_turn = lambda poses: np.c_[-poses[:, :2], wrap(poses[:, 2] + np.pi)]
    plain, turned = verb(robot(-0.5), y, t, inputs=inputs), verb(robot(np.pi - 0.5), half_turn(y), t, inputs=inputs)
    assert np.ptp(turned["heading"].mean) > 6
    close(turned.mean, half_turn(plain.mean))
    close(turned.std, plain.std)
    close(turned.loglik, plain.loglik)


def test_angles_are_reported_from_minus_pi_up_to_pi():
    for heading in (np.pi, -np.pi, np.nextafter(-np.pi, -4), np.nextafter(np.pi, 0), 7.0, -100.0):
        found = km.filter(robot(heading), np.full((1, 3), np.nan), inputs={"turn": [0]})["heading"].mean[0]
        assert -np.pi <= found < np.pi
        close(np.exp(1j * found), np.exp(1j * heading))


def test_a_model_with_lambdas_survives_pickle():
    y, t = track(10)
    same_path(km.smooth(pickle.loads(pickle.dumps(vehicle())), y, t), km.smooth(vehicle(), y, t), 0)


def test_a_model_shows_its_parts_and_cannot_be_changed():
    model = walk()
    twin = km.Model(model.prior, model.motion, model.sensor)
    assert (twin.prior, twin.motion, twin.sensor) == (model.prior, model.motion, model.sensor)
    with pytest.raises(AttributeError):
        model.sensor = None


def test_functions_are_read_afresh_on_every_call(monkeypatch):
    gain = np.ones(1)
    model = km.Model(Gaussian(0.0, var=1), None, lambda x: Gaussian(gain[0] * x, var=NOISE))
    # Zero, one and equal values are the ones that a compiler is tempted to fold away.
    for h, r in [(1, 1), (2, 2), (2, 3), (0, 3), (-1, 3), (3, 0), (3, 2), (2, 2)]:
        gain[0] = h
        monkeypatch.setitem(globals(), "NOISE", float(r))
        close(km.filter(model, [6]).mean, 6 * h / (h * h + r))
