"""`filter`, `smooth` and `fit`. Each runs on data in memory, or hands a Dask array over to `distributed`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from .engine.method import Gate, Method
from .engine.run import Task
from .errors import DataError
from .fitting.likelihood import LocalLikelihood, Objective
from .fitting.unknowns import Unknowns
from .model.model import Model, require_model
from .run.each import ModelPerSeries, as_one
from .run.trajectory import Trajectory
from .run.verbs import guessed_states, run_on, settings
from .timeline.build import build_timeline
from .timeline.timeline import Inputs, Observations, Stream

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from .distributed.chunks import Chunks
    from .fitting.fit import Fit
    from .timeline.types import TimesLike


def filter(
    model: Model | Fit | ModelPerSeries,
    y: Observations,
    t: TimesLike | None = None,
    *,
    inputs: Inputs | None = None,
    method: Method | None = None,
    gate: Gate = None,
    t0: TimesLike | None = None,
) -> Trajectory:
    """The state at each row, given the readings up to and including that row.

    `y` is (T, m), (S, T, m) for many series, a `Stream`, or a dict of those by sensor; NaN is missing. `t` is numbers
    or datetimes, by default the pandas time index or 0, 1, 2… The prior holds at the first time, or at `t0`. `inputs`
    has one row for each row of `y`. `gate` is the probability within which a reading is accepted, such as 0.999, or
    a dict of those by sensor. A Dask array of many series gives a trajectory of lazy Dask arrays. A `Fit` may stand
    for its model, and then every spread counts the errors of the fitted parameters.

    >>> model = km.Model(km.Gaussian(0, var=1), km.RandomWalk(diffusion=1), lambda x: km.Gaussian(x, var=1))
    >>> km.filter(model, [2, 3.5]).mean
    array([1. , 2.5])
    """
    return _run("filter", model, y, t, inputs, method, gate, t0)


def smooth(
    model: Model | Fit | ModelPerSeries,
    y: Observations,
    t: TimesLike | None = None,
    *,
    inputs: Inputs | None = None,
    method: Method | None = None,
    gate: Gate = None,
    t0: TimesLike | None = None,
    start: Trajectory | ArrayLike | None = None,
) -> Trajectory:
    """The state at each row, given all the readings. The other arguments are those of `filter`.

    For a nonlinear model the means are the most probable path, unless that has far less of the probability near it than
    the textbook smoother's. `start` is a first guess at it: a trajectory, or states in the shape of the result's
    `mean`. A method that does not search has no use for one.

    >>> model = km.Model(km.Gaussian(0, var=1), km.RandomWalk(diffusion=1), lambda x: km.Gaussian(x, var=1))
    >>> km.smooth(model, [2, 3.5]).mean
    array([1.5, 2.5])
    """
    return _run("smooth", model, y, t, inputs, method, gate, t0, start)


def fit(
    build: Callable[..., Model],
    y: Observations,
    t: TimesLike | None = None,
    *,
    inputs: Inputs | None = None,
    method: Method | None = None,
    gate: Gate = None,
    t0: TimesLike | None = None,
    each: bool = False,
    progress: bool = True,
) -> Fit:
    """The parameters of `build` under which the readings are most likely. The other arguments are those of `filter`.

    `build` returns a Model, and its defaults declare the parameters: `Positive`, `Real`, `Between` or `Covariance`.
    Many series share one set of parameters, unless `each` is to have its own. A fit that takes over three seconds
    shows its `progress` on a terminal.

    >>> def build(noise=km.Positive(1.0)):
    ...     return km.Model(km.Gaussian(0.0, std=np.inf), None, lambda x: km.Gaussian(x, var=noise))
    >>> round(km.fit(build, [1, 3, 5]).params["noise"], 2)
    4.0
    """
    from .fitting.fit import Fit
    from .fitting.maximum import maximise, maximise_each
    from .fitting.progress import watching

    unknowns, (method, gate) = Unknowns(build), settings(method, gate)
    first = unknowns.family.first
    with watching(progress) as watch:
        if not each:
            maxima = maximise(_objective(unknowns, y, t, inputs, method, gate, t0), unknowns, watch)
        elif chunks := _dask_chunks(first, y, t, inputs, t0):
            from .distributed.likelihood import maximise_each_chunk

            maxima = maximise_each_chunk(unknowns, chunks, method, gate)
        else:
            maxima = maximise_each(unknowns, build_timeline(first, y, t, inputs, t0), method, gate, watch)
    return Fit(unknowns, maxima, each)


class Likelihood:
    """The log-likelihood of `build`'s parameters, for SciPy, emcee or PyMC. The arguments are those of `fit`.

    Call it with parameters by name; one that is left out has its start. It is -inf where the model breaks down.

    >>> def build(noise=km.Positive(1.0)):
    ...     return km.Model(km.Gaussian(0.0, std=0), None, lambda x: km.Gaussian(x, var=noise))
    >>> km.Likelihood(build, [2.0, -2.0]).value_and_grad(noise=2.0)[1]
    {'noise': 0.5}
    """

    def __init__(
        self,
        build: Callable[..., Model],
        y: Observations,
        t: TimesLike | None = None,
        *,
        inputs: Inputs | None = None,
        method: Method | None = None,
        gate: Gate = None,
        t0: TimesLike | None = None,
    ) -> None:
        from .fitting.surface import Surface

        unknowns = Unknowns(build)
        self._surface = Surface(_objective(unknowns, y, t, inputs, *settings(method, gate), t0), unknowns)

    def __call__(self, /, **params: ArrayLike) -> float:
        return self._surface.value(params)

    def value_and_grad(self, /, **params: ArrayLike) -> tuple[float, dict[str, Any]]:
        """The log-likelihood, and its slope on each parameter, in that parameter's own units and shape."""
        return self._surface.value_and_slopes(params)


def _objective(
    unknowns: Unknowns,
    y: Observations,
    t: TimesLike | None,
    inputs: Inputs | None,
    method: Method,
    gate: Gate,
    t0: TimesLike | None,
) -> Objective:
    first = unknowns.family.first
    if chunks := _dask_chunks(first, y, t, inputs, t0):
        from .distributed.likelihood import SummedLikelihood

        return SummedLikelihood(unknowns, chunks, method, gate)
    return LocalLikelihood(unknowns, build_timeline(first, y, t, inputs, t0), method, gate)


def _run(
    task: Task,
    model: Any,
    y: Observations,
    t: TimesLike | None,
    inputs: Inputs | None,
    method: Method | None,
    gate: Gate,
    t0: TimesLike | None,
    start: Trajectory | ArrayLike | None = None,
) -> Trajectory:
    if y is None:
        raise DataError("y is None: give the readings, with NaN for those that are missing")
    method, gate = settings(method, gate)
    if type(model) is not Model:
        model, method = _fitted(model, method)
    if chunks := _dask_chunks(model, y, t, inputs, t0):
        from .distributed.trajectory import run_lazily

        if start is not None:
            raise DataError("start= needs the readings in memory: leave it out, or compute() the Dask array first")
        return cast(Trajectory, run_lazily(task, model, chunks, method, gate))
    require_model(model)
    traced = method.read(model)
    timeline = build_timeline(model, y, t, inputs, t0, traced)
    guess = None if start is None else guessed_states(start, traced.space, timeline)
    return run_on(timeline, task, traced, method, gate, guess)


def _fitted(model: Model | Fit | ModelPerSeries, method: Method) -> tuple[Model, Method]:
    """What `fit` gives, as an ordinary model and the method that does the rest."""
    from .fitting.fit import Fit
    from .run.fitted import WithErrors

    if not isinstance(model, Fit):
        return as_one(model, method)
    return as_one(model.model, method)[0], WithErrors(method, model.model, model._sigma_models)


def _dask_chunks(
    model: Model, y: Observations, t: TimesLike | None, inputs: Inputs | None, t0: TimesLike | None
) -> Chunks | None:
    """The data in lazy chunks if `y` holds a Dask array of many series, or else None."""
    if type(y) is np.ndarray or (dask := sys.modules.get("dask.array")) is None:
        return None
    given = y.values() if isinstance(y, Mapping) else [y]
    if not any(isinstance(x.values if isinstance(x, Stream) else x, dask.Array) for x in given):
        return None
    from .distributed.chunks import chunked

    return chunked(model, y, t, inputs, t0)
