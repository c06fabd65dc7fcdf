"""The filter that takes one reading at a time."""

import contextlib
import copy
import pickle

import numpy as np
import pytest
from oracle import random_system
from specimens import (
    both_tiers,
    close,
    linear_model,
    may_be_slow,
    opaque,
    pushed_walk,
    robot,
    run_script,
    track,
    use_tier,
    vehicle,
    walk,
)

import kalmanac as km
from kalmanac import Gaussian


def snapshot(live):
    return [np.hstack([*np.atleast_1d(live.mean)]).tolist(), live.belief.cov.tolist(), live.t, live.loglik]


def follows(live, path, k, tol=1e-9):
    close(np.ravel(live.mean), np.ravel(path.mean[k]), tol)
    close(live.belief.cov, path.cov[k], tol)


@both_tiers
@pytest.mark.parametrize("prior", [10.0, np.inf])
@pytest.mark.parametrize("advance", ["t", "to", "dt"])
def test_live_equals_batch(advance, prior, tier, monkeypatch):
    use_tier(monkeypatch, tier)
    y, t = track(25)
    t[8] = t[7]
    live, path = km.Live(vehicle(prior), t0=-1.0), km.filter(vehicle(prior), y, t, t0=-1.0)
    for k in range(25):
        if advance == "t":
            live.update(y[k], t=t[k])
        else:
            live.predict(**{advance: t[k] if advance == "to" else max(t[k] - live.t, 0)})
            live.update(y[k])
        follows(live, path, k)
    close([live.t, live.loglik], [t[-1], path.loglik])


@pytest.mark.parametrize(("n", "m"), [(3, 2), (13, 7)])
def test_whole_steps_equal_batch_and_return_the_innovation(n, m):
    system = random_system(0, n, m, missing=0)
    live, path = km.Live(linear_model(system)), km.filter(linear_model(system), system.y)
    innovations = []
    for k, reading in enumerate(system.y):
        innovations.append(live.update(reading))
        follows(live, path, k)
        live.predict()
    assert live.t == len(system.y)
    for name in ("residual", "cov", "gain", "nis"):
        close([getattr(each, name) for each in innovations], getattr(path.innovations, name))


@may_be_slow
@pytest.mark.parametrize("traced", [True, False])
def test_a_turning_robot_equals_batch(traced):
    t, turn, model = np.arange(30.0), np.linspace(0, 1, 30), robot()
    _, y = km.simulate(model, t, inputs={"turn": turn}, rng=0)
    path = km.filter(model, y, t, inputs={"turn": turn})
    hidden = km.Model(model.prior, lambda pose, dt, turn: model.motion(pose, dt, opaque(turn)), model.sensor)
    live = km.Live(model if traced else hidden)
    for k in range(30):
        live.update(y[k])
        follows(live, path, k, 1e-9 if traced else 1e-5)
        live.predict(dt=1.0, turn=turn[k])


def test_an_update_predicts_with_the_inputs_last_given():
    live = km.Live(pushed_walk())
    live.predict(dt=1, push=3)
    live.update(np.nan, t=3, accuracy=1)
    close([live.mean, live.belief.var], [9, 3.5])


@pytest.mark.parametrize("nothing", [None, [None, None], [np.nan, np.nan], np.ma.masked_all(2)], ids=repr)
def test_a_missing_reading_changes_nothing(nothing):
    live = km.Live(vehicle())
    before = snapshot(live)
    live.update(nothing)
    assert snapshot(live) == before


def test_at_looks_ahead_without_moving():
    live = km.Live(vehicle())
    live.update([1, 2], t=1)
    before, ahead = snapshot(live), live.at(4.0)
    assert snapshot(live) == before
    live.predict(to=4.0)
    close(ahead.mean, live.mean)
    close(ahead.cov, live.belief.cov)


def test_what_was_returned_never_changes():
    live = km.Live(linear_model(random_system(0, 3, 2)))
    live.update([1, 2])
    mean, belief, expected = live.mean, live.belief, snapshot(live)
    for _ in range(5):
        live.predict()
        live.update([5, 6])
    assert [mean.tolist(), belief.cov.tolist()] == expected[:2]
    assert belief.mean.tolist() == expected[0]


def test_writing_to_what_was_returned_does_not_reach_the_filter():
    live, twin = (km.Live(linear_model(random_system(0, 3, 2))) for _ in range(2))
    for array in (live.mean, live.belief.mean, live.belief.cov):
        with contextlib.suppress(ValueError):  # read-only is as good as a copy
            array[:] = 99
    for each in (live, twin):
        each.update([1, 2])
    assert snapshot(live) == snapshot(twin)


def test_a_reading_buffer_may_be_reused():
    live, buffer = km.Live(vehicle()), np.array([1.0, 2.0])
    innovation = live.update(buffer)
    buffer[:] = 0
    close(innovation.residual, [1, 2])


def test_the_functions_are_read_once():
    noise = [1.0]
    live = km.Live(km.Model(Gaussian(0.0, var=1), None, lambda x: Gaussian(x, var=noise[0])))
    live.update(6)
    noise[0] = 100.0
    live.update(6)
    close(live.mean, 4)


FAILURES = {
    "infinite reading": lambda live: live.update(np.inf, t=5, accuracy=1),
    "wrong size": lambda live: live.update([1, 2], t=5, accuracy=1),
    "text": lambda live: live.update("far", t=5, accuracy=1),
    "late reading": lambda live: live.update(1, t=0.5, accuracy=1),
    "NaN time": lambda live: live.update(1, t=np.nan, accuracy=1),
    "unknown sensor": lambda live: live.update(1, "sonar", accuracy=1),
    "unknown input": lambda live: live.update(1, t=5, accuracy=1, acuracy=1),
    "NaN input to the sensor": lambda live: live.update(1, t=5, accuracy=np.nan),
    "negative spread": lambda live: live.update(1, t=5, accuracy=-1),
    "NaN input to the motion": lambda live: live.predict(dt=1, push=np.nan),
    "input of another size": lambda live: live.predict(dt=1, push=[1, 2]),
    "negative step": lambda live: live.predict(dt=-1, push=7),
    "infinite step": lambda live: live.predict(dt=np.inf, push=7),
    "step into the past": lambda live: live.predict(to=0.5, push=7),
    "both dt and to": lambda live: live.predict(dt=1, to=9, push=7),
    "overflow": lambda live: live.predict(dt=1e10, push=1e308),
    "look into the past": lambda live: live.at(0.5),
}


@pytest.mark.parametrize("name", FAILURES)
def test_a_call_that_raises_leaves_the_filter_as_it_was(name):
    live, twin = km.Live(pushed_walk()), km.Live(pushed_walk())
    for each in (live, twin):
        each.predict(dt=1, push=2)
        each.update(1.5, accuracy=1)
    with pytest.raises((km.DataError, km.ModelError)):
        FAILURES[name](live)
    assert snapshot(live) == snapshot(twin)
    for each in (live, twin):
        each.update(4, t=2, accuracy=1)  # the held input must have survived too
    assert snapshot(live) == snapshot(twin)


def test_an_input_that_was_never_given_is_named():
    with pytest.raises((km.DataError, km.ModelError), match="push"):
        km.Live(pushed_walk()).predict(dt=1)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, copy.copy, lambda live: pickle.loads(pickle.dumps(live))])
def test_a_copy_goes_its_own_way(duplicate):
    live = km.Live(walk())
    live.update(1.0)
    twin, before = duplicate(live), snapshot(live)
    twin.update(2.0, t=1)
    assert snapshot(live) == before
    live.update(2.0, t=1)
    assert snapshot(live) == snapshot(twin)


class Counting(km.Live):
    __slots__ = ("label",)

    def __init__(self, model):
        super().__init__(model)
        self.label, self.update_count, self.predictions, self._locked = "left", 0, [], lambda: True
        self.report = self.count

    def update(self, reading):
        self.update_count += 1
        self.predictions.append(self.mean)
        return super().update(reading)

    def count(self):
        return self.update_count


@pytest.mark.parametrize("duplicate", [copy.deepcopy, copy.copy, lambda live: pickle.loads(pickle.dumps(live))])
def test_a_copy_of_a_subclass_loses_no_attribute(duplicate):
    live = Counting(walk())
    for _ in range(3):
        live.update(1.0)
    twin = duplicate(live)
    assert vars(twin).keys() == vars(live).keys() and twin.label == "left" and twin._locked()
    twin.update(1.0)
    assert (twin.report(), live.report()) == (4, 3)
    assert twin.predictions == [*live.predictions, live.mean]


def test_a_pickle_continues_bit_for_bit_in_another_process(tmp_path):
    live = km.Live(robot())
    live.predict(dt=0.3, turn=0.7)
    live.update([0.2, 0.1, 0.3])
    (tmp_path / "live").write_bytes(pickle.dumps(live))
    script = """
import pathlib, pickle, sys
from run import test_live
live = pickle.loads(pathlib.Path(sys.argv[1]).read_bytes())
live.update([1, 0.4, 0.8], t=1.1)
print(test_live.snapshot(live))"""
    live.update([1, 0.4, 0.8], t=1.1)
    assert run_script(script, tmp_path / "live").strip() == str(snapshot(live))


def test_a_pickle_keeps_the_functions_as_they_were_read():
    noise = [1.0]
    live = km.Live(km.Model(Gaussian(0.0, var=1), None, lambda x: Gaussian(x, var=noise[0])))
    live.update(6)
    noise[0] = 100.0
    twin = pickle.loads(pickle.dumps(live))
    twin.update(6)
    close(twin.mean, 4)


def test_a_stored_belief_starts_a_new_filter():
    model = vehicle()
    live = km.Live(model)
    live.update([1, 2], t=1)
    prior = Gaussian(live.belief.mean, cov=live.belief.cov)
    resumed = km.Live(km.Model(prior, model.motion, model.sensor), t0=live.t)
    for each in (live, resumed):
        each.update([2, 3], t=2.5)
    close(resumed.mean, live.mean)
    close(resumed.belief.cov, live.belief.cov)


@pytest.mark.parametrize("n", [1, 4, 7, 30])
@pytest.mark.parametrize("unknown", [False, True])
def test_a_belief_is_a_whole_gaussian(n, unknown):
    root = np.random.default_rng(n).normal(size=(n, n + 1))
    cov = root @ root.T
    if unknown:
        cov[0] = cov[:, 0] = 0
        cov[0, 0] = np.inf
    prior = Gaussian(np.arange(1.0, n + 1), cov=cov)
    belief = km.Live(km.Model(prior, None, lambda x: Gaussian(x[0], var=1))).belief
    for each in (belief, pickle.loads(pickle.dumps(belief)), copy.deepcopy(belief), belief + 0.0):
        np.testing.assert_allclose(each.cov, cov, atol=1e-12)
        np.testing.assert_allclose(each.std, np.sqrt(cov.diagonal()))
        assert np.array_equal(each.cov, each.cov.T) and np.array_equal(each.mean, prior.mean)


def test_a_named_mean_is_an_ordinary_named_tuple():
    live = km.Live(robot())
    live.update([0.2, 0.1, 0.3])
    mean, expected = live.mean, live.belief.mean
    assert type(mean) is type(expected) and list(map(type, mean)) == list(map(type, expected))
    assert mean == expected and hash(mean) == hash(expected)


def test_the_first_move_of_a_timeless_motion_sets_its_step():
    live = km.Live(km.Model(Gaussian(0.0, var=1), lambda x: Gaussian(x + 1, var=1), walk().sensor))
    assert live.at(3.0).mean == 3  # until time advances, a step is one unit
    live.predict(to=3.0)
    assert [live.mean, live.at(9.0).mean] == [1, 3]
    with pytest.raises(km.DataError, match="dt"):
        live.predict(to=4.0)
