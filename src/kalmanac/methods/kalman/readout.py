"""The mean and the belief of a state vector, quickly enough to read at every step."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ...compiler import jit
from ...compiler.cache import kernel
from ...compiler.program import Program
from ...engine.calls import declare_state
from ...model.gaussian import Gaussian
from ...model.space import Space
from ...model.spread import Spread
from .layout import StateLayout

_MOST_UNROLLED = 6
_MOST_COMPILED = 24  # beyond this many components BLAS is quicker


@kernel
def _covariance(size: int, first_weight: int, first_column: int, n: int) -> Program:
    """The sum over columns u of d u uᵀ. It stops at an infinite weight."""
    p = Program(releases_gil=False)
    state, cov = declare_state(p, size), p.result(n, n)
    weights, columns = state.part(first_weight, n), state.part(first_column, n, n)
    loop: Any = range if n <= _MOST_UNROLLED else p.loop
    for i in loop(n):
        p.stop(weights[i] == np.inf, 0)
    for i in loop(n):
        variance = p.variable(weights[i])
        for j in loop(i + 1, n):
            variance.value += weights[j] * columns[j, i] * columns[j, i]
        cov[i, i] = variance.value
        for k in loop(i):
            entry = p.variable(weights[i] * columns[i, k])
            for j in loop(i + 1, n):
                entry.value += weights[j] * columns[j, i] * columns[j, k]
            cov[i, k] = cov[k, i] = entry.value
    return p


@kernel
def _mean(size: int, parts: tuple[tuple[int, tuple[int, ...]], ...], is_tuple: bool) -> Program:
    """The parts of a state that have these starts and shapes."""
    p = Program(releases_gil=False, returns_tuple=is_tuple)
    state = declare_state(p, size)
    for start, shape in parts:
        part = p.result(*shape).flat()
        (length,) = part.shape
        for i in p.loop(length) if length > _MOST_COMPILED else range(length):
            part[i] = state[start + i]
    return p


class Readout:
    __slots__ = ("covariance", "layout")

    def __init__(self, layout: StateLayout, covariance: jit.Kernel) -> None:
        self.layout = layout
        self.covariance = covariance


class StateGaussian(Gaussian):
    """A Gaussian over a state vector, which nothing may change afterwards. Each part is worked out when it is read."""

    __slots__ = ("_readout", "_state")
    _readout: Readout
    _state: np.ndarray

    if not TYPE_CHECKING:
        __init__ = object.__init__  # its maker fills the slots, which saves a Python call
    else:

        def __init__(self) -> None: ...

    @cached_property
    def space(self) -> Space:  # type: ignore[override]
        return self._readout.layout.space

    @cached_property
    def centre(self) -> np.ndarray:  # type: ignore[override]
        return self._state[self._readout.layout.mean].copy()

    @cached_property
    def spread(self) -> Spread:  # type: ignore[override]
        layout = self._readout.layout
        return layout.belief(self._state[: layout.size]).spread

    @property
    def cov(self) -> np.ndarray:
        compiled = self._readout.covariance
        cov = compiled(self._state)
        return self.spread.cov() if type(cov) is int else cov

    @property
    def var(self) -> Any:
        return self.cov[0, 0] if self.space.scalar else self.cov.diagonal().copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return Gaussian.of, (self.space, self.centre, self.spread)


def belief_readout(layout: StateLayout) -> Readout | None:
    if (n := layout.space.dims) > _MOST_COMPILED:
        return None
    return Readout(layout, _covariance(layout.size, layout.weights.start, layout.columns.start, n))


def mean_reader(layout: StateLayout) -> tuple[jit.Kernel, Any] | None:
    """A kernel from a state to its mean, if that is plain numbers and arrays; and any tuple to give it first."""
    space = layout.space
    example = space.report(np.ones(space.size))
    examples = example if space.form else [example]
    if any(type(part) not in (np.float64, np.ndarray) for part in examples):
        return None
    starts = [layout.mean.start + field.coordinates.start for field in space.fields]
    read = _mean(layout.size, tuple(zip(starts, [part.shape for part in examples], strict=True)), bool(space.form))
    return read, example if space.form else None
