"""Bad input is refused with the right class, and the message names the argument and the row."""

import random

import numpy as np
import pandas as pd
import pytest
from specimens import Pose, both_tiers, both_verbs, may_be_slow, opaque, pushed_walk, robot, use_tier, vehicle, walk

import kalmanac as km
from kalmanac import Gaussian

EITHER = (km.ModelError, km.DataError)
PRIOR, PAIR = Gaussian(0.0, var=1), Gaussian([0, 0], var=1)
ONES, GENERATOR = np.ones(9), np.random.default_rng(0)


def same(x):
    return Gaussian(x, var=1)


def spoiled(value, shape=9):
    """Ones, with `value` in row 7 of the last series."""
    array = np.ones(shape)
    array.reshape(-1, 9)[-1, 7] = value
    return array


def refused(kind, words, call, *arguments, **options):
    with pytest.raises(kind) as caught:
        call(*arguments, **options)
    for word in words.split():
        caught.match(rf"(?i)(?<!\w){word}")


def test_both_errors_are_value_errors():
    assert all(issubclass(kind, ValueError) for kind in EITHER)


@pytest.mark.parametrize(
    ("mean", "spread", "words"),
    [
        (0, {}, "std var cov"),
        (0, {"std": 1, "var": 1}, "std var"),
        (0, {"std": -1}, "std -1"),
        ([0, 0], {"var": [1, -1e-30]}, "var -1e-30"),
        (0, {"var": np.nan}, "var"),
        (0, {"var": "wide"}, "var"),
        ([0, 0], {"std": [1, 1, 1]}, "std"),
        ([0, 0], {"var": np.eye(2)}, "var"),
        ([0, 0], {"cov": 1}, "cov"),
        ([0, 0], {"cov": [1, 1]}, "cov"),
        ([0, 0], {"cov": np.eye(3)}, "cov"),
        ([0, 0], {"cov": [[1, 0.5], [0.4, 1]]}, "cov a?symmetric"),
        ([0, 0], {"cov": [[1, 2], [2, 1]]}, "cov"),
        ([0, 0], {"cov": [[1e-40, 2e-20], [2e-20, 1]]}, "cov"),
        ([0, 0], {"cov": [[0, 1], [1, 0]]}, "cov"),
        ([0, 0], {"cov": [[1, np.nan], [np.nan, 1]]}, "cov"),
        ([0, 0], {"factor": np.ones((3, 2))}, "factor"),
        (np.nan, {"var": 1}, "mean"),
        ([0, np.inf], {"var": 1}, "mean"),
        (np.zeros((2, 2)), {"var": 1}, "mean"),
        ([], {"var": 1}, "mean"),
        (1j, {"var": 1}, "mean"),
        (None, {"var": 1}, "mean"),
    ],
)
def test_a_bad_gaussian(mean, spread, words):
    refused(km.ModelError, words, Gaussian, mean, **spread)


BAD_MODELS = {
    "prior is a number": ("prior", lambda: km.Model(0.0, same, same)),
    "motion is a matrix": ("motion", lambda: km.Model(PRIOR, np.eye(1), same)),
    "no sensor": ("sensor", lambda: km.Model(PRIOR, same, None)),
    "motion returns a number": ("motion Gaussian", lambda: km.Model(PRIOR, lambda x: x, same)),
    "sensor returns nothing": ("sensor Gaussian", lambda: km.Model(PRIOR, same, lambda x: None)),
    "sensor takes no state": ("sensor", lambda: km.Model(PRIOR, same, lambda: PRIOR)),
    "motion changes the size": ("motion", lambda: km.Model(PRIOR, lambda x: Gaussian([x, x], var=1), same)),
    "matrix of another size": ("", lambda: km.Model(PAIR, km.Linear(np.eye(3), var=1), km.Linear([[1, 0]], var=1))),
    "matrix with NaN": ("", lambda: km.Model(PAIR, None, km.Linear([[1, np.nan]], var=1))),
    "offset of another size": ("offset", lambda: km.Model(PAIR, None, km.Linear([[1, 0]], var=1, offset=[1, 2]))),
    "control of another size": ("control", lambda: km.Model(PAIR, None, km.Linear([[1, 0]], var=1, control=np.eye(2)))),
    "negative diffusion": ("diffusion", lambda: vehicle(diffusion=-1)),
    "no dimensions": ("dims", lambda: km.ConstantVelocity(0, diffusion=1)),
    "negative noise": ("sensor var -1", lambda: walk(noise=-1)),
    "infinite motion noise": ("", lambda: km.Model(PRIOR, lambda x: Gaussian(x, var=np.inf), same)),
    "np.random": ("random", lambda: km.Model(PRIOR, lambda x: same(x + np.random.normal()), same)),
    "a generator": ("random", lambda: km.Model(PRIOR, same, lambda x: same(x + GENERATOR.normal()))),
    "random": ("random", lambda: km.Model(PRIOR, lambda x: same(x + random.random()), same)),
    "a rare draw": ("random", lambda: km.Model(PRIOR, lambda x: same(x + (GENERATOR.random() < 1e-3)), same)),
    "random and untraceable": ("random", lambda: km.Model(PRIOR, lambda x: same(opaque(x) + random.random()), same)),
}


@may_be_slow
@pytest.mark.parametrize("name", BAD_MODELS)
def test_a_bad_model(name):
    words, build = BAD_MODELS[name]
    refused(km.ModelError, words, lambda: km.filter(build(), ONES))


@both_verbs
@pytest.mark.parametrize(
    ("model", "y", "t", "words"),
    [
        pytest.param(walk, spoiled(np.inf), None, "y row.7", id="infinity"),
        pytest.param(walk, spoiled(-np.inf, (6, 9)), None, "y series.5 row.7", id="infinity in many"),
        pytest.param(walk, ["1", "two"], None, "y", id="text"),
        pytest.param(walk, [1, 2j], None, "y", id="complex"),
        pytest.param(walk, 3.0, None, "y", id="one number"),
        pytest.param(walk, np.ones((2, 3, 4)), None, "y", id="wide reading"),
        pytest.param(walk, pd.DataFrame(np.ones((9, 2))), None, "y", id="two columns for one number"),
        pytest.param(vehicle, [[1, 2], [3]], None, "y", id="ragged"),
        pytest.param(vehicle, [1, 2], None, "y", id="no row axis"),
        pytest.param(vehicle, np.ones((2, 9)), None, "y", id="transposed"),
        pytest.param(vehicle, np.ones((1, 1, 9, 2)), None, "y", id="four axes"),
        pytest.param(walk, ONES, np.arange(8), "t 8 9", id="too few times"),
        pytest.param(walk, ONES, 0.1, "t", id="a step for t"),
        pytest.param(walk, ONES, np.ones((2, 9)), "t", id="many clocks for one series"),
        pytest.param(walk, np.ones((3, 9)), np.ones((2, 9)), "t", id="too few clocks"),
        pytest.param(walk, ONES, spoiled(0), "t row.7", id="backwards"),
        pytest.param(walk, ONES, spoiled(0).astype(np.uint8), "t row.7", id="backwards and unsigned"),
        pytest.param(walk, np.ones((6, 9)), spoiled(0, (6, 9)), "t series.5 row.7", id="backwards in many"),
        pytest.param(walk, ONES, spoiled(np.nan), "t row.7", id="NaN time"),
        pytest.param(walk, [1, 2], [0, np.inf], "t row.1", id="infinite time"),
        pytest.param(walk, [1, 2], pd.to_datetime(["2024-01-01", None]), "t row.1", id="NaT"),
        pytest.param(walk, [1, 2], ["noon", "night"], "t", id="text times"),
    ],
)
def test_bad_readings_and_times(verb, model, y, t, words):
    refused(km.DataError, words, verb, model(), y, t)


@pytest.mark.parametrize("t0", [0.5, np.nan, pd.Timestamp("2024-01-01")], ids=str)
def test_a_bad_start_time(t0):
    refused(km.DataError, "t0", km.filter, walk(), ONES, np.arange(9), t0=t0)


def test_uneven_times_need_a_motion_that_takes_time():
    refused(EITHER, "dt", km.filter, km.Model(PRIOR, same, same), [1, 2, 3], [0, 1, 3])


def test_arguments_of_the_wrong_kind():
    refused(km.ModelError, "model", km.filter, ONES, walk())
    refused(km.ModelError, "method", km.filter, walk(), ONES, method="ekf")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"psuh": ONES}, "psuh"),
        ({"dt": ONES}, "dt"),
        ({"push": ONES[:8]}, "push 8 9"),
        ({"push": [1.0]}, "push"),
        ({"push": ["a"] * 9}, "push"),
        ({"push": spoiled(np.nan)}, "push row.7"),
        ({"push": spoiled(np.inf)}, "push row.7"),
        ({"push": np.ma.masked_equal(spoiled(5), 5)}, "push row.7"),
        ({"accuracy": spoiled(np.nan)}, "accuracy row.7"),
        ({"accuracy": spoiled(-1)}, "row.7"),
    ],
)
def test_bad_inputs(change, words):
    refused(EITHER, words, km.filter, pushed_walk(), ONES, inputs={"push": ONES, "accuracy": ONES} | change)


def test_a_missing_input_is_named():
    refused(EITHER, "accuracy", km.filter, pushed_walk(), ONES, inputs={"push": ONES})


@pytest.mark.parametrize("shape", [(9,), (2, 9), (3, 8)])
def test_inputs_of_many_series_are_never_broadcast_by_guess(shape):
    inputs = {"push": np.ones(shape), "accuracy": np.ones((1, 9))}
    refused(km.DataError, "push", km.filter, pushed_walk(), np.ones((3, 9)), inputs=inputs)


@may_be_slow
@both_verbs
@both_tiers
@pytest.mark.parametrize("shape", [(9,), (6, 9)], ids=["one", "many"])
@pytest.mark.parametrize("route", [lambda value: value, opaque], ids=["traced", "python"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_model_that_turns_non_finite_names_the_row_and_the_function(verb, shape, route, tier, monkeypatch):
    def drain(x, level):
        return Gaussian(x + np.sqrt(route(level)), var=1)

    use_tier(monkeypatch, tier)
    y, inputs = np.ones((*shape, 1)), {"level": spoiled(-1, shape)}
    refused(km.ModelError, "drain row.7", verb, km.Model(PRIOR, same, drain), y, inputs=inputs)
    refused(km.ModelError, "drain row.[78]", verb, km.Model(PRIOR, drain, same), y, inputs=inputs)


@both_tiers
@pytest.mark.parametrize(
    "bad", [[[1, 2], [2, 1]], [[1, 0], [0, -1]], [[1, 0.5], [0, 1]]], ids=["indefinite", "negative", "asymmetric"]
)
def test_a_covariance_that_goes_bad_midway(bad, tier, monkeypatch):
    use_tier(monkeypatch, tier)
    R = np.tile(np.eye(2), (9, 1, 1))
    R[7] = bad
    model = km.Model(PAIR, None, lambda x, R: Gaussian(x, cov=R))
    refused(EITHER, "row.7", km.filter, model, np.ones((9, 2)), inputs={"R": R})


@both_verbs
def test_a_variance_that_overflows_is_not_passed_off_as_unknown(verb):
    model = km.Model(PRIOR, lambda x: Gaussian(1e30 * x, var=1), same)
    refused(km.ModelError, "row", verb, model, np.full(30, np.nan))


def test_an_infinite_slope_is_reported():
    model = km.Model(PRIOR, None, lambda x: same(np.sqrt(x)))
    refused(km.ModelError, "row.0", km.filter, model, ONES, method=km.Extended(iterations=1))


def test_a_mistake_in_a_model_function_is_not_hidden():
    model = km.Model(Gaussian(Pose(0, 0, 0), var=1), None, lambda pose: same(pose.haeding))
    refused((AttributeError, km.ModelError), "haeding", km.filter, model, ONES)


def test_bad_questions_to_a_trajectory():
    path = km.filter(robot(), np.ones((9, 3)), inputs={"turn": ONES})
    refused((KeyError, *EITHER), "speed heading", lambda: path["speed"])
    refused(EITHER, "", path.interval, 95)
    refused(km.DataError, "", path.at, [-1.0], inputs={"turn": [0]})
    refused(km.DataError, "", path.at, [np.nan], inputs={"turn": [0]})


def test_algebra_on_gaussians_of_different_sizes():
    triple = Gaussian(np.zeros(3), var=1)
    for call in (lambda: PAIR + triple, lambda: PAIR.fuse(triple), lambda: np.eye(3) @ PAIR, lambda: PAIR.cdf([0, 0])):
        refused(EITHER, "", call)
