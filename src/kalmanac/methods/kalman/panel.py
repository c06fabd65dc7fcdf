"""A panel: many independent readings, linear in a few states. It costs m n², where their covariance would take m² n.

The quick way is to `collapse` them into n readings that say the same. Where a variance may be nil or infinite, or each
reading's own gain is wanted, they are taken `one_by_one`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from ...compiler.graph import Value, across_lanes, both, call, divide, maximum, select, total
from ...compiler.program import View
from ...linalg.blocks import Block
from ...linalg.conditional import Conditional
from ...linalg.factors import Factors, product
from ...linalg.looped import Looped
from ...model.space import flatten
from ...tracing.expression import Expression
from ...tracing.linearization import GaussianFunction
from .carry import KalmanState
from .equations import Belief
from .faint import bound_faint_unknowns
from .observation import Observation, observe

FEWEST, PER_STATE = 32, 4  # readings that make a panel, and so many more for each state
FEWEST_DIFFUSE = 5


def is_panel(sensor: Expression, is_diffuse: bool = False) -> bool:
    """While part of the state is unknown, a few readings make one, so that each is looked at for what is faint."""
    space = sensor.space
    if (
        space.dims < (FEWEST_DIFFUSE if is_diffuse else FEWEST + PER_STATE * sensor.domain.dims)
        or sensor.extras
        or not space.euclidean
    ):
        return False
    return all(x is None for x in sensor.arrays[2:]) and not sensor.is_curved()


class Panel:
    """One row's readings, set against a mean. Past the last reading, each block is padded with zeros."""

    def __init__(self, sensor: GaussianFunction, values: View, belief: Belief) -> None:
        assert isinstance(sensor.ws, Looped)
        self.ws = ws = sensor.ws
        self.sensor, self.mean = sensor, belief.mean
        self.m, self.n = sensor.traced.space.dims, sensor.traced.domain.dims
        self.jacobian: Block = ws.given(sensor.jacobian(belief.mean, belief.factors))
        offsets, self.variances = map(ws.given, sensor.independent_moments(belief.mean))
        self.readings, self.errors = ws.empty(self.m), ws.empty(self.m)
        ws.place(values.part(0, 1, self.m), Block(ws, self.readings.view.part(0, 1, self.m), (1, self.m)))
        for i in self._chunks():
            expected = self._at(offsets, i)
            if sensor.matrix is not None:
                expected += total(x * self._at(self.jacobian, j, i) for j, x in enumerate(belief.mean))
            self.errors.store((i,), self._at(self.readings, i) - expected, ws.chunk)

    def _chunks(self) -> Iterator[Value]:
        return self.ws.program.loop(0, self.m, self.ws.chunk)

    def _at(self, block: Block, *corner: Value) -> Value:
        return block.load(corner, self.ws.chunk)

    def _across(self, x: Value) -> Value:
        return across_lanes(x, self.ws.chunk)

    def collapse(self, belief: Belief) -> Observation:
        """By Gram-Schmidt on the Jacobian's columns and the errors, under the readings' precisions.

        Nothing is squared into normal equations, so it is as accurate as the rotations.
        """
        ws, n, chunk = self.ws, self.n, self.ws.chunk
        rows, weights, volume = self._weighted()
        weighted, triangle, precisions = ws.empty(self.m), ws.zeros(n + 1, n + 1), ws.empty(n + 1)
        for j in ws.span(n + 1):
            norm = ws.program.variable(0.0, chunk)
            for i in self._chunks():
                x = self._at(rows, j, i)
                weighted.store((i,), push := self._at(weights, i) * x, chunk)
                norm.value += push * x
            precisions[j] = precision = self._across(norm.value)
            triangle[j, j] = 1.0
            for k in ws.span(j + 1, n + 1):
                share = select(precision > 1e-300, divide(self._dot(weighted, rows[k]), precision), 0.0)
                triangle[k, j] = share
                for i in self._chunks():
                    rest = (x := self._at(rows, k, i)) - share * self._at(rows, j, i)
                    # What rounding leaves of a far more precise reading would outweigh the others.
                    rows.store((k, i), select(abs(rest) < 64 * ws.epsilon * abs(x), 0.0, rest), chunk)
        jacobian = ws.zeros(n, n)
        ws.place(triangle[:n, :n], jacobian)
        says = [precisions[j] > 1e-300 for j in range(n)]
        variances = np.array([select(says[j], divide(1.0, precisions[j]), 1.0) for j in range(n)], object)
        errors = np.array([select(says[j], triangle[n, j], math.nan) for j in range(n)], object)
        own = total(select(here, call("log", 2 * math.pi * x), 0.0) for here, x in zip(says, variances, strict=True))
        linear = Conditional(np.zeros(n), product(ws, jacobian, belief.columns), Factors(None, variances))
        seen = observe(ws, flatten(np.zeros(n))[0], linear, belief.weights, errors)
        return seen._replace(deviance=precisions[n] + volume - own)

    def _weighted(self) -> tuple[Block, Block, Value]:
        """The Jacobian with the errors below it, the precisions of what is present, and its Σ log 2π variance."""
        ws, n, chunk = self.ws, self.n, self.ws.chunk
        inverses, logs = ws.empty(self.m), ws.empty(self.m)
        with ws.once_known(self.variances):
            for i in ws.span(self.m):
                variance = self.variances[i]
                floored = select(variance < 0, math.nan, maximum(variance, ws.underflow))
                inverses[i] = 1 / floored
                logs[i] = select(variance == math.inf, 0.0, call("log", 2 * math.pi * floored))
        rows, weights, volume = ws.empty(n + 1, self.m), ws.empty(self.m), ws.program.variable(0.0, chunk)
        for i in self._chunks():
            is_present = (reading := self._at(self.readings, i)) == reading
            weights.store((i,), select(is_present, self._at(inverses, i), 0.0), chunk)
            volume.value += select(is_present, self._at(logs, i), 0.0)
            for j in range(n):
                rows.store((j, i), select(is_present, self._at(self.jacobian, j, i), 0.0), chunk)
            rows.store((n, i), select(is_present, self._at(self.errors, i), 0.0), chunk)
        return rows, weights, self._across(volume.value)

    def _dot(self, a: Block, b: Block) -> Value:
        """In four sums at once, so that none waits on the last addition."""
        p, chunk = self.ws.program, self.ws.chunk
        sums, whole = [p.variable(0.0, chunk) for _ in range(4)], self.m - self.m % (4 * chunk)
        for i in p.loop(0, whole, 4 * chunk):
            for k, each in enumerate(sums):
                each.value += self._at(a, i + k * chunk) * self._at(b, i + k * chunk)
        for each, i in zip(sums, range(whole, self.m, chunk), strict=False):
            each.value += self._at(a, i) * self._at(b, i)
        return self._across(total(each.value for each in sums))

    def one_by_one(self, state: KalmanState) -> Iterator[tuple[Value, Observation]]:
        """Each reading against the state as those after it have left it, which gives the usual innovations."""
        ws, n, domain, size = self.ws, self.n, self.sensor.traced.domain, self.ws.cell(0.0)
        for i in ws.span(self.m):
            size.value += select((reading := self.readings[i]) == reading, abs(reading), 0.0)
        for i in ws.program.loop(self.m - 1, -1, -1):
            slopes = np.array([[self.jacobian[j, i]] for j in range(n)], object)
            error, variance = self.errors[i], self.variances[i]
            if ws.unknown:
                noises = ws.given([select(error == error, variance, 0.0)])
                bound_faint_unknowns(state, self.sensor, ws.given(slopes), noises)
            belief = state.belief
            moved = total(slopes[:, 0] * domain.minus(belief.mean, self.mean))
            noise = Factors(None, np.array([select(variance < 0, math.nan, variance)], object))
            linear = Conditional(np.array([moved]), self.sensor.slopes(ws.given(slopes), belief.factors), noise)
            seen = observe(ws, flatten(0.0)[0], linear, belief.weights, np.array([error]))
            is_lost = both(self.readings[i] == self.readings[i], error != error)
            yield i, seen._replace(reading=np.array([size.value]), deviance=select(is_lost, math.nan, 0.0))
