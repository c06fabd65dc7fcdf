"""Motions that cross a row in substeps, and what they give when they are simply called."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..compiler.graph import is_zero
from ..compiler.trace import tracing_graph
from ..errors import ModelError
from ..linalg.workspace import Workspace
from .distribution import Randomness, against
from .gaussian import Gaussian
from .integrator import MOST_SUBSTEPS
from .loops import Loops
from .moments import FactoredMoments, MomentIntegrator, cross
from .runge_kutta import Flow
from .sample_path import PathIntegrator
from .space import numbers
from .spread import Spread

_fixed = ContextVar("fixed", default=False)


@contextmanager
def as_if_traced() -> Iterator[None]:
    """Make calls on numbers take the fixed substeps of a trace, so that the two can be compared."""
    token = _fixed.set(True)
    try:
        yield
    finally:
        _fixed.reset(token)


class Flowing:
    """A motion that gives a `Flow`. Readers that know of flows loop over it at run time; any other may just call it.

    Traced whole, it takes `steps` equal substeps, and its result is NaN if they are too few.
    """

    steps: int | None = None
    remedy = (
        f"If the row is long, it may need more than its {MOST_SUBSTEPS:,} substeps: put rows with "
        "no reading (NaN) in the gap. Inside another function it has far fewer, which steps= raises"
    )

    def flow(self, state: object, /, dt: float, **inputs: object) -> Flow:
        raise NotImplementedError

    @np.errstate(all="ignore")
    def __call__(self, state: object, /, dt: float, **inputs: object) -> Gaussian:
        flow, symbolic = self.flow(state, dt, **inputs), tracing_graph() is not None
        ws, n = Workspace(flow.dtype), flow.space.dims
        steps = (self.steps or (4 if n <= 3 else 2 if n <= 5 else 1)) if symbolic or _fixed.get() else None
        moments: FactoredMoments | MomentIntegrator
        if steps:
            moments = FactoredMoments(flow, Loops(), ws)
            moments.cross_in(steps)
        else:
            moments = cross(flow, Loops(), ws)
        mean, (columns, weights) = moments.x.value, moments.noise_factors()
        if not symbolic and not all(np.isfinite(part).all() for part in (mean, columns, weights)):
            raise ModelError(f"{self!r} has no finite solution over dt={dt}. {self.remedy}")
        gaussian = Gaussian.of(flow.space, numbers(mean, "the state"), Spread(weights, columns))
        exact = flow.linear or all(map(is_zero, flow.noise.weights))
        return gaussian if exact else LinearizedFlow(gaussian, partial(_draw_path, flow, steps))


class LinearizedFlow(Gaussian):
    """The Gaussian along a nonlinear flow's noiseless path. A draw ends a sample path, which may go elsewhere.

    Sums and multiples of it are drawn in the same way.
    """

    def __init__(self, moments: Gaussian, path: Callable[[Randomness], np.ndarray]) -> None:
        self.space, self.centre, self.spread = moments.space, moments.centre, moments.spread
        self.path = path

    def __reduce__(self) -> tuple[object, ...]:
        return Gaussian.of, (self.space, self.centre, self.spread)

    def draw(self, random: Randomness) -> np.ndarray:
        return self.path(random)

    def __add__(self, other: object) -> Gaussian:
        if not isinstance(other, Gaussian):
            moments, shift = super().__add__(other), self._operand(other)
            return LinearizedFlow(moments, lambda random: self.space.plus(x := self.path(random), against(shift, x)))
        base, step = (other, self) if self.space.euclidean and not other.space.euclidean else (self, other)
        moments = Gaussian.__add__(base, step)
        return LinearizedFlow(moments, lambda random: moments.space.plus(base.draw(random), step.draw(random)))

    def __mul__(self, other: object) -> Gaussian:
        moments, scale = super().__mul__(other), self._operand(other)
        return LinearizedFlow(moments, lambda random: (x := self.path(random)) * against(scale, x))

    def __rmatmul__(self, matrix: ArrayLike) -> Gaussian:
        moments, rows = super().__rmatmul__(matrix), np.atleast_2d(numbers(matrix, "the matrix"))
        return LinearizedFlow(moments, lambda random: rows @ self.path(random))

    __radd__, __rmul__ = __add__, __mul__


@np.errstate(all="ignore")
def _draw_path(flow: Flow, steps: int | None, random: Randomness) -> np.ndarray:
    if steps:
        path = PathIntegrator(flow, Loops(), random)
        path.cross_in(steps)
        return path.x.value
    # A caller must be asked for the same amount of randomness each time, so it gives a seed for each path.
    seeds = np.asarray(random.uniform(), float)
    flow = copy.copy(flow)
    flow.start = np.multiply.outer(flow.start, np.ones(seeds.shape))
    return sample_paths(flow, np.random.default_rng(seeds.reshape(-1).view(np.uint64)))


@np.errstate(all="ignore")
def sample_paths(flow: Flow, rng: np.random.Generator) -> np.ndarray:
    """Where a flow on numbers takes its start, or each of a batch of them."""
    random: Any = SimpleNamespace(normal=lambda: rng.standard_normal(flow.start.shape[1:]))
    path = PathIntegrator(flow, Loops(), random)
    path.cross()
    return path.x.value
