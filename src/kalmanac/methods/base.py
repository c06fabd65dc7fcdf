"""What a method must provide, and what it returns."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np

from ..errors import DataError, ModelError
from ..model.gaussian import Gaussian, central_interval
from ..model.model import Model
from ..model.space import Space
from ..model.spread import Spread, spread_of
from ..timeline.timeline import Timeline

Task = Literal["filter", "smooth", "predicted"]


class Estimate:
    """A belief at each row of each series: `mean` is (S, T, size) and `cov` (S, T, dims, dims).

    The defaults treat each as Gaussian. `extras` are further (S, T, ...) arrays that a trajectory shows by name, and
    `final` is whatever the method needs to go on from the last row.
    """

    def __init__(self, space: Space, mean: np.ndarray, cov: Any, loglik: Any = None, final: Any = None, **extras: Any):
        self.space, self.mean, self.loglik, self.final, self.extras = space, mean, loglik, final, extras
        if cov is not None:
            self.cov = cov

    @cached_property
    def cov(self) -> np.ndarray:
        """A subclass that passes no `cov` computes it here, on demand."""
        raise NotImplementedError

    @cached_property
    def var(self) -> np.ndarray:
        return np.diagonal(self.cov, axis1=-2, axis2=-1).copy()

    def belief(self, series: int, row: int) -> Any:
        return gaussian_of(self.space, self.mean[series, row], self.cov[series, row])

    def interval(self, p: float) -> tuple[np.ndarray, np.ndarray]:
        return central_interval(self.space, self.mean, np.sqrt(self.var), p)

    def at_rows(self, rows: np.ndarray) -> Estimate:
        """Only these rows, (S or 1, K)."""
        index = np.arange(len(self.mean))[:, None], rows
        extras = {name: x[index] for name, x in self.extras.items()}
        return Estimate(self.space, self.mean[index], self.cov[index], self.loglik, **extras)


def gaussian_of(space: Space, mean: np.ndarray, cov: np.ndarray) -> Gaussian:
    """A belief from its moments. What is still unknown is taken to be unknown on its own."""
    unknown = np.isinf(cov.diagonal())
    if unknown.any():
        cov = np.where(unknown | unknown[:, None], np.diag(cov.diagonal()), cov)
    spread = Spread(cov[0].copy()) if space.dims == 1 else spread_of(space.dims, cov=cov)
    return Gaussian.of(space, mean.copy(), spread)


class Run:
    """A model as a method has read it for one timeline. It can run again on that timeline with rows added."""

    def estimate(self, timeline: Timeline, task: Task, after: Estimate | None = None) -> Estimate:
        """With `after`, start from its `final` state and not from the prior."""
        raise NotImplementedError

    def innovations(
        self, timeline: Timeline, gain: bool = False
    ) -> dict[str | None, tuple[Space, dict[str, np.ndarray]]]:
        """For each sensor, its space and (S, R, ...) arrays: expected, residual, cov, nis, accepted, and maybe gain."""
        raise NotImplementedError

    def forecast(self, states: Estimate, t: np.ndarray, inputs: dict[str, np.ndarray]) -> dict[str | None, Estimate]:
        """The readings to expect from each of the states."""
        raise NotImplementedError

    def sample(self, timeline: Timeline, count: int, rng: Any) -> np.ndarray:
        """Whole paths given all the readings, (S, count, T, size)."""
        raise NotImplementedError


def call_key(function: Any, arguments: dict[str, Any]) -> tuple[Any, ...]:
    """What a function's compiled form is kept under. Shapes count, or a refused call would fix them for later ones."""
    return function, *((name, getattr(x, "shape", ())) for name, x in arguments.items())


class Stepper:
    """A model as a method runs it one call at a time. States are values: no call changes the one it is given."""

    def start(self) -> Any:
        raise NotImplementedError

    def predict(self, state: Any, arguments: dict[str, Any]) -> Any:
        """`arguments` are those that the motion asks for, as floats and packed float arrays."""
        raise NotImplementedError

    def update(self, state: Any, sensor: str | None, reading: Any, arguments: dict[str, Any]) -> Any:
        """`reading` is a float for a scalar sensor, and else a packed array of the right size."""
        raise NotImplementedError

    def innovation(self, state: Any, sensor: str | None, reading: Any, arguments: dict[str, Any]) -> Any:
        """As `Run.innovations`, for one reading about to be applied to `state`, without the leading axes."""
        raise NotImplementedError

    def reading_space(self, sensor: str | None, arguments: dict[str, Any]) -> Space:
        raise NotImplementedError

    def mean(self, state: Any) -> np.ndarray:
        return self.belief(state).centre

    def belief(self, state: Any) -> Any:
        raise NotImplementedError

    def modes(self, state: Any) -> np.ndarray:
        """The chance of each mode of a `Switching` motion."""
        return np.empty(0)

    def loglik(self, state: Any) -> float:
        raise NotImplementedError

    def shortcut(self, state: Any, task: str, sensor: str | None = None, arguments: Any = None) -> Any:
        """Compiled code that `Live` may call directly from this state on, or None.

        For "mean" it is a function of the state. For "predict" and "update" it is a kernel and its first argument;
        the state, any reading and values like `arguments` follow. A kernel returns an integer if it cannot do the job.
        """
        return None


class Method:
    """An algorithm, as a value."""

    def prepare(self, model: Model, timeline: Timeline, gate: float | None) -> Run:
        """Read the model's functions, and check them against the timeline."""
        raise NotImplementedError

    def stepper(self, model: Model, gate: float | None) -> Stepper:
        raise NotImplementedError

    def logliks(self, models: Sequence[Model], timeline: Timeline, gate: float | None) -> np.ndarray:
        """Each model's log-likelihood, summed over the series, or NaN where the model breaks down."""
        found = np.full(len(models), np.nan)
        for i, model in enumerate(models):
            try:
                found[i] = self.prepare(model, timeline, gate).estimate(timeline, "filter").loglik.sum()
            except ModelError:
                continue
        return found


def breakdown(name: str, where: str, arguments: dict[str, Any], error: BaseException | None = None) -> BaseException:
    """The error for a model function that gave no usable result."""
    if error is not None and not isinstance(error, Exception):
        return error
    for key, value in arguments.items():
        if not np.isfinite(value).all():
            return DataError(f"the input {key!r} is NaN or infinite where the {name} needs it, {where}: fill it in")
    if error is not None:
        failure = ModelError(f"the {name} raised {type(error).__name__} {where}: {error}")
        failure.__cause__ = error
        return failure
    return ModelError(
        f"the {name} turned non-finite {where}: its mean, spread or slope is NaN or infinite at that state, or its "
        "spread is not a valid variance. Look for a division by zero, or a root or logarithm of a negative number"
        + (f". {remedy}" if (remedy := getattr(name, "remedy", "")) else "")
    )
