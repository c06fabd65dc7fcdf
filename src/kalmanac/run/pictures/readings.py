"""Which readings belong on a component's panel: those of a sensor that reads that component and nothing else."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...compiler.derive import evaluate
from ...engine.stepper import Given
from ...model.distribution import Distribution
from ...model.gaussian import Gaussian
from ...model.manifold import Circle, wrap
from ...model.mixture import Mixture
from ...model.student import StudentT
from ...model.uniform import Uniform
from ...timeline.timeline import Feed, Timeline
from ...tracing.function import TracedFunction
from ..source import RunRecord

_TRIALS = 8


class DirectReadings(NamedTuple):
    """One sensor's readings of one series. `columns` maps a coordinate of the state to the columns that read it."""

    sensor: str | None
    rows: np.ndarray  # (R,) of the trajectory
    values: np.ndarray  # (R, m)
    columns: dict[int, list[int]]


def direct_readings(source: RunRecord, series: int, coordinates: Sequence[int]) -> Iterator[DirectReadings]:
    timeline = source.timeline
    for name, feed in timeline.feeds.items():
        rows = feed.by_reading(np.arange(timeline.rows))
        if columns := _columns(source, timeline, name, series, rows, coordinates):
            yield DirectReadings(name, rows, feed.values[series], columns)


def _columns(
    source: RunRecord, timeline: Timeline, name: str | None, series: int, rows: np.ndarray, coordinates: Sequence[int]
) -> dict[int, list[int]]:
    """Found by trying the sensor, as the run read it, near the path."""
    feed, space, rng = timeline.feeds[name], source.estimate.space, np.random.default_rng(0)
    asked = source.model.sensor_signatures[name].names
    sensor = source.sensor(name)
    sensor.python.require_unchanged()  # one that was traced whole is never called
    turns = np.zeros(space.size, bool)
    for field in space.fields:
        turns[field.coordinates] = isinstance(field.manifold, Circle)
    same, tried = np.ones((len(coordinates), feed.values.shape[2]), bool), False
    for reading in _trial_readings(timeline, feed, series, rows, asked):
        row = rows[reading]
        arguments = timeline.arguments(asked, series, row, feed, reading)
        if "t" in asked:
            arguments["t"] = timeline.t[series % len(timeline.t), row]
        state = source.estimate.mean[series, row]
        state = space.canonical(state + 1e-3 * rng.uniform(0.5, 1, space.size) * np.where(state == 0, 1, state))
        with np.errstate(all="ignore"):
            try:
                expected = _expected(sensor, state, arguments)
            except (ArithmeticError, ValueError):  # this state is outside the sensor's domain
                continue
            if expected is None:
                return {}
            error = np.asarray(expected, float) - state[coordinates, None]
            error = np.where(turns[coordinates, None], wrap(error), error)
            same &= abs(error) <= 1e-12 * abs(state[coordinates, None]) + 1e-14 * turns[coordinates, None]
        tried = True
    return {i: np.flatnonzero(row).tolist() for i, row in zip(coordinates, same, strict=True) if tried and row.any()}


def _trial_readings(timeline: Timeline, feed: Feed, series: int, rows: np.ndarray, asked: Sequence[str]) -> list[int]:
    """Readings at which to try a sensor: some spread over the run, and those where an input is at an extreme."""
    present = np.flatnonzero(~np.isnan(feed.values[series]).all(axis=1))
    if not len(present):
        return []
    chosen = np.linspace(0, len(present) - 1, _TRIALS).astype(int).tolist()
    for name in asked:
        values, at = (feed.inputs[name], present) if name in feed.inputs else (timeline.inputs.get(name), rows[present])
        if values is not None:
            values = values[series % len(values), at].reshape(len(at), -1)[:, :_TRIALS]
            chosen += [*values.argmin(axis=0), *values.argmax(axis=0)]
    return present[chosen].tolist()


def _expected(sensor: TracedFunction, state: np.ndarray, arguments: Given) -> np.ndarray | None:
    """The middle of a sensor's distribution at a state, or None if it has none."""
    view = None
    if sensor.compiles and sensor.kinds <= {Gaussian, StudentT, Mixture, Uniform}:
        view = sensor.moments() if sensor.kinds in ({Gaussian}, {StudentT}) else sensor.draw()
    if view is None or view.opaque:
        return _centre(sensor.python(state, arguments))
    medians = [0.5 if kind == "uniform" else 0.0 for kind, _ in view.extras]
    given = np.concatenate([state, *(np.ravel(arguments[name]) for name in view.arguments), medians])
    leaves = {node.index: value for node, value in zip(view.leaves, given.tolist(), strict=True)}
    middle = np.array(evaluate(view.arrays[0].tolist(), leaves, view.constants)[0], float)
    return middle if view.matrix is None else middle + state @ view.tables[view.matrix.number]  # kept by columns


def _centre(distribution: Distribution) -> np.ndarray | None:
    while isinstance(distribution, Mixture):
        distribution = distribution.components[distribution.weights.argmax()]
    return getattr(distribution, "centre", None)
