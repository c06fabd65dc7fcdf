"""The mean and the belief of a state vector, quickly enough to read at every step."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from ...compiler import abi, jit
from ...compiler.builtin import BuiltinWriter
from ...compiler.cache import kept, kernel
from ...compiler.program import Program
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
    state, cov = p.array("state", (size,)), p.result(n * n).part(0, n, n)
    cov.memory.shape = n, n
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


class StateGaussian(Gaussian):
    """A Gaussian over a state vector, which nothing may change afterwards. Each part is worked out when it is read."""

    __slots__ = ("_covariance", "_layout", "_state")
    _covariance: jit.Kernel
    _layout: StateLayout
    _state: np.ndarray

    @cached_property
    def space(self) -> Space:  # type: ignore[override]
        return self._layout.space

    @cached_property
    def centre(self) -> np.ndarray:  # type: ignore[override]
        return self._state[self._layout.mean].copy()

    @cached_property
    def spread(self) -> Spread:  # type: ignore[override]
        return self._layout.belief(self._state).spread

    @property
    def cov(self) -> np.ndarray:
        compiled = self._covariance
        cov = compiled(self._state)
        return self.spread.cov() if type(cov) is int else cov

    @property
    def var(self) -> Any:
        return self.cov[0, 0] if self.space.scalar else self.cov.diagonal().copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return Gaussian.of, (self.space, self.centre, self.spread)


def belief_reader(layout: StateLayout, otherwise: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A function from a state to its Gaussian. It leaves to `otherwise` a state that is no vector."""
    if (n := layout.space.dims) > _MOST_COMPILED:
        return otherwise
    covariance = _covariance(layout.size, layout.weights.start, layout.columns.start, n)
    return kept(_write_belief_reader, _write_belief_reader)(otherwise, _layout=layout, _covariance=covariance)


def _write_belief_reader() -> Callable[..., jit.Kernel]:
    w = BuiltinWriter(["state"], ["_layout", "_covariance"])
    state = w.arguments["state"]
    w.require(state.is_array(1))
    return w.finish(w.new_instance(StateGaussian, _state=state, **w.bound))


def mean_reader(space: Space, otherwise: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """As `belief_reader`, for the mean at the front of a state, if its parts are plain numbers and arrays."""
    example = space.report(np.ones(space.size))
    if any(type(part) not in (np.float64, np.ndarray) for part in (example if space.form else [example])):
        return otherwise
    fields = tuple((field.coordinates.start, field.manifold.size, field.manifold.scalar) for field in space.fields)
    bind = kept((_write_mean_reader, fields, bool(space.form)), lambda: _write_mean_reader(space))
    return bind(otherwise, form=type(example))


def _write_mean_reader(space: Space) -> Callable[..., jit.Kernel]:
    w = BuiltinWriter(["state"], ["form"])
    state = w.arguments["state"]
    w.require(state.is_array(1, abi.PACKED))
    w.require(~(state.length() < space.size))
    parts = [
        w.api("PySequence_GetItem", state, w.operand(coordinates.start, "i64"))
        if manifold.scalar
        else w.new_array(state.field(abi.DATA).address(8 * coordinates.start), manifold.size)
        for _, manifold, coordinates, _ in space.fields
    ]
    return w.finish(w.new_tuple(w.bound["form"], parts) if space.form else parts[0])
