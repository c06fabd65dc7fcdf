"""`filter` and `smooth`."""

import sys
from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from ..errors import DataError, ModelError
from ..methods.base import Method, Task
from ..methods.extended import Extended
from ..model.distribution import probability
from ..model.model import Model
from ..timeline.build import build_timeline
from ..timeline.timeline import Stream, Timeline
from .source import Source
from .trajectory import Trajectory

_DEFAULT = Extended()


def settings(method: Any, gate: Any) -> tuple[Method, float | None]:
    """The `method=` and `gate=` of any verb, checked."""
    if method is not None and not isinstance(method, Method):
        raise ModelError(f"method must be a value such as km.Extended() or km.Unscented(), not {method!r:.60}")
    return method or _DEFAULT, None if gate is None else float(probability(gate, "gate"))


def run_on(timeline: Timeline, task: Task, model: Model, method: Method, gate: float | None) -> Trajectory:
    """Filter or smooth a timeline, which the result then keeps."""
    run = method.prepare(model, timeline, gate)
    estimate = run.estimate(timeline, task)
    return Trajectory(estimate, timeline, Source(model, run, timeline, task, gate, estimate))


def dask_chunks(model: Model, y: Any, t: Any, inputs: Any, t0: Any) -> Any:
    """The data in lazy chunks if `y` holds a Dask array of many series, or else None."""
    if type(y) is np.ndarray or (dask := sys.modules.get("dask.array")) is None:
        return None
    given = y.values() if isinstance(y, Mapping) else [y]
    if not any(isinstance(x.values if isinstance(x, Stream) else x, dask.Array) for x in given):
        return None
    from ..distributed.chunks import chunked

    return chunked(model, y, t, inputs, t0)


def _run(task: Task, model: Model, y: Any, t: Any, inputs: Any, method: Any, gate: Any, t0: Any) -> Trajectory:
    if y is None:
        raise DataError("y is None: give the readings, with NaN for those that are missing")
    method, gate = settings(method, gate)
    if chunks := dask_chunks(model, y, t, inputs, t0):
        from ..distributed.trajectory import run_lazily

        return cast(Trajectory, run_lazily(task, model, chunks, method, gate))
    return run_on(build_timeline(model, y, t, inputs, t0), task, model, method, gate)


def filter(
    model: Model, y: Any, t: Any = None, *, inputs: Any = None, method: Any = None, gate: Any = None, t0: Any = None
) -> Trajectory:
    """The state at each row, given the readings up to and including that row.

    `y` is (T, m), (S, T, m) for many series, a `Stream`, or a dict of those by sensor; NaN is missing. `t` is numbers
    or datetimes, by default the pandas time index or 0, 1, 2… The prior holds at the first time, or at `t0`. `inputs`
    has one row for each row of `y`. `gate` is the probability within which a reading is accepted, such as 0.999.
    A Dask array of many series gives a trajectory of lazy Dask arrays.

    >>> model = km.Model(km.Gaussian(0, var=1), km.RandomWalk(diffusion=1), lambda x: km.Gaussian(x, var=1))
    >>> km.filter(model, [2, 3.5]).mean
    array([1. , 2.5])
    """
    return _run("filter", model, y, t, inputs, method, gate, t0)


def smooth(
    model: Model, y: Any, t: Any = None, *, inputs: Any = None, method: Any = None, gate: Any = None, t0: Any = None
) -> Trajectory:
    """The state at each row, given all the readings. The arguments are those of `filter`.

    >>> model = km.Model(km.Gaussian(0, var=1), km.RandomWalk(diffusion=1), lambda x: km.Gaussian(x, var=1))
    >>> km.smooth(model, [2, 3.5]).mean
    array([1.5, 2.5])
    """
    return _run("smooth", model, y, t, inputs, method, gate, t0)
