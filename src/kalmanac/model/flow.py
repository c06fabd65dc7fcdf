"""Motions that cross a row in substeps, and the one algorithm that composes those, on numbers or in a program."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from typing import Any

import numpy as np

from ..compiler.graph import Value, both, call, minimum, select
from ..compiler.trace import tracing_graph
from ..errors import ModelError
from ..linalg.combine import combine
from ..linalg.factors import Factors, apply, product
from ..linalg.workspace import Matrix, Product, Workspace
from .gaussian import Gaussian
from .space import Space, numbers
from .spread import Spread

MOST_SUBSTEPS = 1_000_000
_SLACK = 1.25  # a substep may be this much longer than its flow asks
_FIXED_SLACK = 24  # and this much where their number is fixed, which leaves errors of about 1e-4
_SLIVER = 8  # halvings after which a linear flow's substep is exact to rounding
# A substep pauses at four Gauss-Legendre nodes, and takes on a share of its noise at each.
_NODES = [0.0, 0.06943184420297371, 0.33000947820757187, 0.6699905217924281, 0.9305681557970263, 1.0]
_SHARES = [0.17392742256872692, 0.3260725774312731, 0.3260725774312731, 0.17392742256872692, 0.0]
_fixed = ContextVar("fixed", default=False)


@contextmanager
def as_if_traced() -> Iterator[None]:
    """Make calls on numbers take the fixed substeps of a trace, so that the two can be compared."""
    token = _fixed.set(True)
    try:
        yield
    finally:
        _fixed.reset(token)


class Flow:
    """One row of a motion, from `start` over `dt`: a noiseless substep, a choice of its length, and white noise.

    `noise` is a triangle, per unit time. A `linear` flow is affine in the state, and the same at every moment.
    """

    space: Space
    start: np.ndarray
    dt: Value
    noise: Factors
    linear: bool

    def change(self, x: np.ndarray, elapsed: Value, length: Value) -> np.ndarray:
        """What a substep from x adds to the coordinates."""
        raise NotImplementedError

    def slopes(self, x: np.ndarray, elapsed: Value, length: Value) -> tuple[np.ndarray, list[Any]]:
        """The change, and each coordinate's `Tangent` of it along the errors of x."""
        raise NotImplementedError

    def longest(self, x: np.ndarray, elapsed: Value, length: Value) -> Value:
        """The length at which a substep from x is accurate, as judged by trying this one."""
        raise NotImplementedError


class Flowing:
    """A motion that gives a `Flow`. Readers that know of flows loop over it at run time; any other may just call it.

    Expression whole, it takes `steps` equal substeps, and its noise is NaN if they are too few.
    """

    steps: int | None = None
    remedy = (
        f"If the row is long or the motion stiff, it may need more than its {MOST_SUBSTEPS:,} substeps: put rows with "
        "no reading (NaN) in the gap. Under a sampler it has far fewer, which steps= raises"
    )

    def flow(self, state: Any, /, dt: float, **inputs: Any) -> Flow:
        raise NotImplementedError

    @np.errstate(all="ignore")
    def __call__(self, state: Any, /, dt: float, **inputs: Any) -> Gaussian:
        flow, symbolic = self.flow(state, dt, **inputs), tracing_graph() is not None
        passage, n = Passage(flow, Workspace(object if symbolic else float)), flow.space.dims
        if symbolic or _fixed.get():
            passage.cross_in(self.steps or (4 if n <= 3 else 2 if n <= 5 else 1), doublings=48 if n <= 3 else 24)
        else:
            passage.cross()
        mean, columns, weights = passage.x.value, passage.columns.value, passage.weights.value
        if not symbolic and not all(np.isfinite(part).all() for part in (mean, columns, weights)):
            raise ModelError(f"{self!r} has no finite solution over dt={dt}. {self.remedy}")
        return Gaussian.of(flow.space, numbers(mean, "the state"), Spread(weights, columns))


class Passage:
    """Substeps composed: the mean `x`, the Jacobian's `excess` over the identity, and a triangle of noise.

    Beside the identity, the effect of a short substep would be lost to rounding. With `mean_only`, only `x` is kept
    up. Its loops are Python's, unless a subclass gives `hold` and `repeat` another meaning.
    """

    def __init__(self, flow: Flow, ws: Workspace, mean_only: bool = False) -> None:
        self.flow, self.ws, self.mean_only, n = flow, ws, mean_only and not flow.linear, flow.space.dims
        self.x = self.hold("x", np.zeros(n) if flow.linear else flow.start)
        if not self.mean_only:
            self.excess, self.columns = self.hold("excess", ws.zeros(n, n)), self.hold("columns", ws.identity(n))
            self.weights = self.hold("weights", ws.zeros(n))

    def hold(self, role: str, value: Any) -> Any:
        """A holder for a `value` that a loop changes."""
        return self.ws.cell(value)

    def repeat(self, most: int, wanted: Callable[[], Value] = lambda: True) -> Iterator[Value]:
        """Count up to `most`, for as long as it is wanted."""
        for k in range(most):
            if not wanted():
                return
            yield k

    def cross(self) -> None:
        """To the end of the row, in substeps of the flow's choice. If they are too many, all becomes NaN."""
        flow, dt = self.flow, self.flow.dt
        left, length = self.hold("time", dt + 0.0), self.hold("time", dt + 0.0)
        if flow.linear:
            for _ in self.repeat(60, lambda: left.value > 0):
                longest = flow.longest(self.x.value, 0.0, length.value)
                fits = length.value <= _SLACK * longest
                left.value, length.value = select(fits, 0.0, dt), select(fits, length.value, longest)
            # A whole power of two, so that the doubled sliver ends just at the end of the row.
            count = call("ceil", call("log", select(dt > 0, dt / length.value, 1.0)) / math.log(2)) + _SLIVER
            self._double_up(count, 400)
        else:
            elapsed = self.hold("time", 0.0)
            for k in self.repeat(MOST_SUBSTEPS, lambda: left.value > 0):
                h = minimum(length.value, left.value)
                length.value = longest = flow.longest(self.x.value, elapsed.value, h)
                for _ in self.repeat(1, lambda h=h, longest=longest: h <= _SLACK * longest):  # type: ignore[misc]
                    self._substep(elapsed.value, h)
                    left.value, elapsed.value = select(h < left.value, dt - (elapsed.value + h), 0.0), elapsed.value + h
                hopeless = both(k > 5000, k * dt > 100.0 * MOST_SUBSTEPS * elapsed.value)
                left.value = select(hopeless, math.nan, left.value)
        self._finish(both(left.value <= 0, dt >= 0))

    def cross_in(self, steps: int, doublings: int) -> None:
        """The same with no loop that depends on the data."""
        flow, accurate = self.flow, True
        h = flow.dt * (0.5**doublings if flow.linear else 1 / steps)
        for k in range(1 if flow.linear else steps):
            accurate = both(accurate, h <= (1 if flow.linear else _FIXED_SLACK) * flow.longest(self.x.value, k * h, h))
            if not flow.linear:
                self._substep(k * h, h)
        if flow.linear:
            self._double_up(doublings, doublings)
        self._finish(accurate)

    def _substep(self, elapsed: Value, length: Value) -> None:
        flow, ws, space = self.flow, self.ws, self.flow.space
        for k in self.repeat(len(_SHARES)):
            begin, end, share = (_pick(table, k) for table in (_NODES[:-1], _NODES[1:], _SHARES))
            piece = (x := self.x.value), elapsed + begin * length, (end - begin) * length
            change, tangents = (flow.change(*piece), []) if self.mean_only else flow.slopes(*piece)
            y = x + change
            for _, manifold, coordinates, _ in space.fields:
                y[coordinates] = y[coordinates] if manifold.flat else manifold.canonical(y[coordinates])
            self.x.value = y
            if not self.mean_only:
                carried = space.jacobian(y, list(space.seeds(x)), space.dims) - np.eye(space.dims)
                noise = Factors(ws.given(flow.noise.columns), ws.given(flow.noise.weights * (share * length)))
                self._follow(ws.given(carried + space.jacobian(y, tangents, space.dims)), noise)

    def _follow(self, excess: Matrix, noise: Factors) -> None:
        """Go on by a step with this excess and this noise."""
        ws, n, before, columns = self.ws, self.flow.space.dims, self.excess.value, self.columns.value
        moved = product(ws, excess, columns)
        after = ws.multiply(Product(lambda j, k: before[j, k], excess, n, lambda *_: (0, n)))
        for j in ws.span(n):
            moved[j, :] += columns[j, :]
            after[j, :] += before[j, :] + excess[j, :]
        joint = combine(ws, noise, Factors(moved, self.weights.value), ws.underflow)
        self.excess.value, (self.columns.value, self.weights.value) = after, joint

    def _double_up(self, count: Value, most: int) -> None:
        """A linear flow needs one sliver of the row, from the origin, which then follows itself."""
        ws, left = self.ws, self.hold("time", count + 0.0)
        self._substep(0.0, self.flow.dt * call("pow", 0.5, count))
        for _ in self.repeat(most, lambda: left.value > 0):
            self.x.value, left.value = 2 * self.x.value + apply(ws, self.excess.value, self.x.value), left.value - 1
            self._follow(self.excess.value, Factors(self.columns.value, self.weights.value))
        self.x.value = self.flow.start + apply(ws, self.excess.value, self.flow.start) + self.x.value

    def _finish(self, sound: Value) -> None:
        spoil = select(sound, 0.0, math.nan)  # compiled code reports the row at which a motion turns non-finite
        self.x.value = self.x.value + spoil


def _pick(table: list[float], k: Value) -> Value:
    return reduce(lambda other, i: select(k == i, table[i], other), range(1, len(table)), table[0])
