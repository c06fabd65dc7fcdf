"""A function is read once, and all that is asked of it later comes from that reading."""

import pickle
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest
from specimens import close, may_be_slow, opaque

import kalmanac as km
from kalmanac import Gaussian
from kalmanac.compiler.derive import evaluate
from kalmanac.tracing.function import TracedModel


def sensor_of(function, prior=None, optional=False, **examples):
    model = TracedModel(km.Model(prior or Gaussian(1.0, std=1), None, function), optional)
    return model, model.sensor(None, {name: np.array(x, float)[None] for name, x in examples.items()})


def first_output(view, *given):
    leaves = {node.index: x for node, x in zip(view.leaves, given, strict=True)}
    return evaluate(view.outputs, leaves, view.constants)[0][0]


def test_a_later_view_ignores_a_closure_or_array_that_has_changed():
    gain, offsets = 2.0, np.array([1.0])
    _, sensor = sensor_of(lambda x: Gaussian(gain * x + offsets[0], std=1))
    gain, offsets[0] = 5.0, 9.0
    close(first_output(sensor.draw(), 3.0, 0.5), 7.5)
    close(first_output(sensor.density(), 3.0, 7.0), -0.5 * np.log(2 * np.pi))


def test_a_later_view_ignores_what_a_users_distribution_reads():
    width = 2.0

    class Laplace(km.Distribution):
        def __init__(self, middle):
            super().__init__(middle)
            self.middle = middle

        def log_density(self, x):
            return -abs(x[0] - self.middle) / width

    model, sensor = sensor_of(lambda x: Laplace(x))
    width = 10.0
    model.require_unchanged()
    close(first_output(sensor.density(), 1.0, 5.0), -2)


def test_a_function_that_runs_as_python_is_seen_to_change():
    gain = 1.0
    model, _ = sensor_of(lambda x: Gaussian(gain * opaque(x), std=1))
    model.require_unchanged()
    gain = 1.001
    with pytest.raises(km.ModelError, match="changed"):
        model.require_unchanged()


@may_be_slow
def test_a_traced_model_goes_on_in_another_process():
    sensors = {
        "traced": lambda x: Gaussian(3 * x, std=1),
        "python": lambda x: Gaussian(3 * float.hex(x).count("x"), std=1),
    }
    model = TracedModel(km.Model(Gaussian(1.0, std=1), None, sensors))
    handle = model.sensor("python", {}).moments().tables[0].handle
    model.sensor("traced", {})
    script = (
        "import pickle, sys, numpy\n"
        "model = pickle.load(sys.stdin.buffer)\n"
        "model.require_unchanged()\n"
        "callback = model.sensor('python', {}).moments().tables[0]\n"
        f"assert callback.handle != {handle!r} and callback.function(numpy.ones(1))[0] == 3\n"
        "assert 3.0 in model.sensor('traced', {}).density().constants"
    )
    subprocess.run([sys.executable, "-c", script], input=pickle.dumps(model), check=True)


def test_a_large_state_may_go_without_a_graph():
    prior = Gaussian(np.zeros(40_000), std=1)
    model, sensor = sensor_of(lambda x: Gaussian(np.sort(x)[::2], std=1), prior, optional=True)
    assert not sensor.compiles
    assert sensor.space.size == 20_000
    close(sensor.python(np.arange(40_000.0), {}).mean[:2], [0, 2])
    model.require_unchanged()


def test_a_plain_function_is_not_traced_again():
    make = lambda gain: lambda p: Gaussian([gain * np.sin(p.heading), *[v**2 for v in p[:2]], sum(v for v in p)], std=1)
    first, same, other = (sensor_of(make(gain), Gaussian(Pose(1, 2, 3), std=1))[1].moments() for gain in (2, 2, 3))
    assert first.graph is same.graph is not other.graph


def test_lambdas_of_one_shape_share_their_code():
    make = lambda place: lambda x: Gaussian(np.hypot(x, place), std=0.1)
    assert len({sensor_of(make(k + 2.0))[1].moments().identity for k in range(150)}) == 1


class Pose(NamedTuple):
    x: float
    y: float
    heading: km.Angle


TURN = 2 * np.pi
PERIODS = {
    "itself": (lambda p, gain: p.heading, TURN),
    "against it": (lambda p, gain: gain + p.x - p.heading, TURN),
    "with deviation": (lambda p, gain: p.heading + gain * np.sin(2 * p.heading), TURN),
    "with a deviation card": (lambda p, gain: p.heading + np.interp(p.heading % TURN, [0, 3, TURN], [0, 0.1, 0]), TURN),
    "remainder": (lambda p, gain: p.heading % TURN, TURN),
    "wrapped by rounding": (lambda p, gain: p.heading - TURN * np.round(p.heading / TURN), TURN),
    "wrapped by an if": (lambda p, gain: p.heading + TURN if p.heading < 0 else p.heading, TURN),
    "arctan2": (lambda p, gain: np.arctan2(p.y, p.x), TURN),
    "bearing": (lambda p, gain: np.arctan2(p.y, p.x) - p.heading, TURN),
    "degrees": (lambda p, gain: np.degrees(p.heading) % 360, 360),
    "a gain of one on this row": (lambda p, gain: gain * p.heading, None),
    "twice": (lambda p, gain: 2 * p.heading, None),
    "sine": (lambda p, gain: p.x + np.sin(p.heading), None),
    "clipped": (lambda p, gain: np.clip(p.heading, -1, 1), None),
    "an angle that is only an input": (lambda p, gain: p.x + np.arctan2(gain, 2), None),
}


@pytest.mark.parametrize("name", PERIODS)
def test_an_angle_is_proved_from_the_graph(name):
    mean, period = PERIODS[name]
    _, sensor = sensor_of(lambda p, gain: Gaussian(mean(p, gain), std=1), Gaussian(Pose(1, 2, 0.3), std=1), gain=[1])
    close(sensor.space.minus(np.array([1000.0]), np.zeros(1)), 1000 - period * round(1000 / period) if period else 1000)


def test_an_angle_that_cannot_be_proved_must_be_declared():
    prior = Gaussian(Pose(1, 2, 0.3), std=1)
    with pytest.raises(km.ModelError, match=r"km\.Angle"):
        sensor_of(lambda p: Gaussian(opaque(p.heading) % TURN, std=1), prior)
    assert not sensor_of(lambda p: Gaussian(km.Angle(opaque(p.heading)), std=1), prior)[1].space.euclidean
    assert sensor_of(lambda p, gain: Gaussian(gain * opaque(p.heading), std=1), prior, gain=[1])[1].space.euclidean


def test_a_reading_that_is_only_sometimes_an_angle_is_refused():
    with pytest.raises(km.ModelError, match=r"km\.Angle"):
        sensor_of(lambda p, kind: Gaussian(p.heading if kind else p.x, std=1), Gaussian(Pose(1, 2, 0), std=1), kind=[0])


@pytest.mark.parametrize("method", [None, km.Unscented(), km.Particles(4000, rng=0), km.Ensemble(500, rng=0)])
def test_a_compass_in_degrees_is_compared_the_short_way_round(method):
    model = km.Model(Gaussian(km.Angle(0.02), std=0.1), None, lambda a: Gaussian(np.degrees(a), std=np.degrees(0.1)))
    assert abs(km.filter(model, [360 - np.degrees(0.1)], method=method).mean.item() + 0.04) < 0.015


def test_tracing_leaves_nothing_in_the_users_containers():
    matrices = {}
    sensor_of(lambda x: Gaussian(matrices.setdefault("gain", np.eye(1))[0, 0] * x, std=1))
    assert all(type(matrix) is np.ndarray and matrix.dtype == float for matrix in matrices.values())


def test_a_state_class_of_a_function_pickles():
    class Cell(NamedTuple):
        charge: float

    model, _ = sensor_of(lambda cell: Gaussian(3 * cell.charge, std=1), Gaussian(Cell(1.0), std=1))
    close(first_output(pickle.loads(pickle.dumps(model)).sensor(None, {}).draw(), 2.0, 0.0), 6)


def change_a_class_attribute(set_gain):
    class Cell(NamedTuple):
        charge: float

    set_gain.append(lambda gain: setattr(Cell, "gain", gain))
    return Cell(1.0), lambda cell: Gaussian(cell.gain * cell.charge, std=1)


def change_behind_a_property(set_gain):
    class Cell(NamedTuple):
        charge: float
        volts = property(lambda self: gains[-1] * self.charge)

    gains = []
    set_gain.append(gains.append)
    return Cell(1.0), lambda cell: Gaussian(cell.volts, std=1)


def change_behind_a_ufunc(set_gain):
    gains = []
    set_gain.append(gains.append)
    scale = np.frompyfunc(lambda x: gains[-1] * x, 1, 1)
    return 1.0, lambda x: Gaussian(scale(1.0) * x, std=1)


@pytest.mark.parametrize("make", [change_a_class_attribute, change_behind_a_property, change_behind_a_ufunc])
def test_a_trace_is_skipped_only_where_nothing_can_have_changed(make):
    setters = []
    mean, function = make(setters)
    for gain in (2.0, 3.0):
        setters[0](gain)
        close(first_output(sensor_of(function, Gaussian(mean, std=1))[1].moments(), 1.0), gain)
