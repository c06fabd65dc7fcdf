"""Predict and update: the mathematics that every Gaussian method, driver and export shares.

A belief is mean ⊞ U z with z ~ N(0, diag d). A method only says how a function looks near it (`approximate`).
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...compiler.elementary import split
from ...compiler.graph import Value, both, divide, either, minimum, negate, select, total
from ...compiler.program import Variable, View
from ...linalg.combine import combine
from ...linalg.condition import Conditioning, revise, whiten
from ...linalg.factors import Factors, apply, stack
from ...linalg.rotations import own_triangle, triangularize
from ...tracing.constants import Constants
from ...tracing.evaluator import Evaluator
from ...tracing.expression import Expression
from ...tracing.linearization import GaussianFunction
from .approach import approach
from .carry import Belief, Frame, Link, Variables
from .comparison import Comparison, compare
from .recipe import Recipe
from .robust import (
    CERTAIN,
    PATIENCE,
    TAIL_PATIENCE,
    divided,
    in_far_tail,
    mostly_doubted,
    nis_of,
    reweight,
    track,
    widen,
)

LIGHT = 1200  # nodes, in a program up to its update
LEAP_TURNS = 30  # widenings that a known jump may take. A few are usual


class Verdict(NamedTuple):
    taken: Conditioning  # after reweighting
    nis: Value
    accepted: Value


class Step:
    """Writes the steps of one recipe into a program. `link` and `mark`, if set, are kept up for the smoother."""

    def __init__(self, frame: Frame, recipe: Recipe, constants: View) -> None:
        self.frame, self.program, self.ws, self.n = frame, frame.program, frame.ws, frame.n
        self.recipe, self.space, self.constants = recipe, recipe.space, Constants(recipe.tracer, constants)
        self.link: Link | None = None
        self.mark: Variable | None = None
        self.on_update: Callable[[int, Conditioning, Any], None] = lambda sensor, learnt, gains: None

    def function(self, traced: Expression, arguments: dict[str, Any]) -> GaussianFunction:
        return GaussianFunction(self.ws, Evaluator(self.program, self.constants, traced), arguments)

    def is_light(self, readings: int) -> bool:
        """Whether an update is so little code that a second copy, for readings with no gap, is worth compiling."""
        plain = not (self.ws.looped or self.ws.unknown or self.recipe.gate or self.recipe.layout.modes)
        return plain and readings <= 4 and len(self.program.graph.table) < LIGHT

    def predict(self, belief: Belief, motion: GaussianFunction) -> None:
        """Fold F U into the noise's triangle. For the smoother, the same rotations leave z given the new state."""
        ws, link, factors = self.ws, self.link, factors_of(belief)
        mean, slopes, noise, more = self.recipe.method.approximate(motion, belief.mean.value, factors)
        triangle, moved = Factors(noise.columns, noise.weights), Factors(slopes, ws.copy(factors.weights))
        if link:
            if more:
                triangle = combine(ws, triangle, stack(ws, list(more), self.n), ws.underflow)
            predicted, columns = own_triangle(ws, triangle), ws.identity(self.n)
            link.slopes.value = triangularize(ws, predicted, moved, ws.underflow).extend(columns, triangular=True)
            link.columns.value, link.weights.value = columns, moved.weights
        else:
            extra = stack(ws, [*more, moved], self.n) if more else moved
            predicted = combine(ws, triangle, extra, ws.underflow)
        belief.columns.value, belief.weights.value = predicted
        belief.mean.value = self.space.canonical(mean)

    def update(self, belief: Belief, sensor: GaussianFunction, reading: np.ndarray, number: int) -> Verdict:
        """Apply a reading of the model's sensor with this number, unless the gate rejects it."""
        ws, weights = self.ws, self.ws.copy(belief.weights.value)
        if ws.unknown and not all(sensor.traced.straight()):
            self.move(belief, approach(sensor, belief.mean.value, factors_of(belief), reading))
        comparison = self.compare(belief, sensor, reading)
        _, residual, slopes, noise, df = comparison
        learnt, doubts = comparison.condition(ws, weights), belief.doubts[number]
        nis, count = nis_of(ws, learnt), total(select(here, 1.0, 0.0) for here in comparison.seen)
        accepted, doubted, patience = True, False, PATIENCE if df is None else TAIL_PATIENCE
        if self.recipe.gate:
            limits, limit = self.constants[self.recipe.gate], math.inf
            for k in range(len(comparison.seen)):
                limit = select(count == k + 1, limits[k], limit)
            doubted = nis > limit
            accepted = negate(doubted)
            with self.program.when(doubted):
                # The reading counts as one at the edge of the gate, or `fit` would gain by rejecting everything.
                self.account(belief, learnt.innovations, learnt.variances, reading, limit / nis)
        taken, tails = learnt, 0.0
        if df is not None:
            weight, tails = reweight(self.frame, Factors(slopes, weights), noise, residual, df, count)
            doubted = either(doubted, in_far_tail(weight, df))
            taken = comparison._replace(noise=divided(ws, noise, weight)).condition(ws, weights)
        with self.program.when(accepted):
            self.on_update(number, taken, self.absorb(belief, taken))
            belief.deviance.value += tails
            self.account(belief, taken.innovations, taken.variances, reading)
        if self.recipe.gate or df is not None:
            lost = False if all(sensor.traced.straight()) else mostly_doubted(doubts, doubted)
            with self.program.when(either(doubted, doubts[0].value > 0)):
                pairs = zip(ws.values(noise.weights), ws.values(learnt.variances), strict=True)
                scales = [select(own > 0, own, whole) for own, whole in pairs]
                steady, mark = track(doubts, doubted, ws.values(whiten(ws, noise.columns, residual)), scales)
                if self.mark:
                    self.mark.value = mark
                at_once = either(steady, both(lost, doubts[0].value < patience))
                with self.program.when(either(lost, doubts[0].value >= patience)):
                    widen(belief, self.link, learnt, at_once)  # a doubted reading has left z all but as it was
        return Verdict(taken, nis, accepted)

    def leap(self, belief: Belief, sensor: GaussianFunction, reading: np.ndarray) -> None:
        """Widen the belief until it fits a reading that is known to follow a jump."""
        comparison = self.compare(belief, sensor, reading)
        for _ in self.program.loop(LEAP_TURNS):
            learnt = comparison.condition(self.ws, belief.weights.value)
            with self.program.when(nis_of(self.ws, learnt) > 6 + 2 * len(comparison.seen)):  # past ordinary noise
                widen(belief, self.link, learnt, at_once=True)

    def compare(self, belief: Belief, sensor: GaussianFunction, reading: np.ndarray) -> Comparison:
        """With iterations, the sensor is linearised again at each new estimate (Gauss-Newton)."""
        ws, method, mean, factors = self.ws, self.recipe.method, belief.mean.value, factors_of(belief)
        if method.iterations == 1:
            return compare(sensor, method.approximate(sensor, mean, factors), reading)

        def about(shift: np.ndarray) -> Comparison:
            local = sensor.linearize(x := self.space.plus(mean, shift), factors)
            return compare(sensor, local, reading, apply(ws, ws.given(sensor.jacobian(x, factors)), shift))

        shift = Variables(self.program, [0.0] * self.n)
        for _ in self.program.loop(method.iterations - 1):
            learnt = about(shift.value).condition(ws, factors.weights)
            shift.value = revise(ws, ws.copy(factors.columns), learnt, triangular=True)
        return about(shift.value)

    def move(self, belief: Belief, z: np.ndarray) -> None:
        """Move the mean, and leave the spread as it is."""
        shift = apply(self.ws, belief.columns.value, z)
        belief.mean.value = self.space.canonical(self.space.plus(belief.mean.value, shift))
        if self.link:
            self.link.offset.value += apply(self.ws, self.link.slopes.value, z)

    def absorb(self, belief: Belief, learnt: Conditioning) -> list[Any]:
        """Returns the gains that `correct` took."""
        gains = []
        for carried in [belief.columns, *([self.link.slopes] if self.link else [])]:
            columns = carried.value
            gains.append(learnt.rotations.extend(columns, carried.triangle))
            carried.value = columns
        belief.weights.value = learnt.weights
        self.correct(belief, gains, learnt.innovations)
        return gains

    def correct(self, belief: Belief, gains: list[Any], innovations: Any) -> None:
        """Move the mean, and for the smoother the last row's z, by their gains on the innovations."""
        shift = apply(self.ws, gains[0], innovations)
        belief.mean.value = self.space.canonical(self.space.plus(belief.mean.value, shift))
        if self.link:
            self.link.offset.value += apply(self.ws, gains[1], innovations)

    def account(self, belief: Belief, errors: Any, variances: Any, reading: np.ndarray, share: Value = 1.0) -> None:
        """Add to -2 loglik. The variances are multiplied up, and now and then scaled, so no row needs a logarithm."""
        ws, count, before = self.ws, len(variances), (belief.mantissa.value, belief.deviance.value)
        product, squares, least = ws.cell(before[0]), ws.cell(0.0), ws.cell(before[0])
        for i in ws.span(count):
            error, variance = errors[i], variances[i]
            product.value *= variance
            squares.value += error * divide(error, variance)
            least.value = minimum(least.value, product.value)
        belief.mantissa.value = product.value
        belief.deviance.value += share * squares.value + count * math.log(2 * math.pi)
        with self.program.when(negate(both(least.value > 1e-100, product.value < 1e100))):
            belief.mantissa.value, belief.deviance.value = before
            self._account_with_care(belief, errors, variances, reading, share)

    def _account_with_care(self, belief: Belief, errors: Any, variances: Any, reading: Any, share: Value) -> None:
        """A reading that only pins down something unknown adds nothing, and nor does one that was certain."""
        rounding = 1e-8 * total(select(x == x, abs(x), 0.0) for x in reading)
        for i in self.ws.span(len(variances)):
            error, variance = errors[i], variances[i]
            certain = variance < CERTAIN
            void = either(certain, self.ws.unknown and variance == math.inf)
            factors = belief.mantissa.value, select(void, 1.0, variance)
            (a, twos), (b, more_twos) = (split(self.program.graph.operand(x)) for x in factors)
            impossible = select(both(certain, abs(error) > rounding), math.inf, 0.0)
            usual = share * error * divide(error, variance) + math.log(2 * math.pi)
            belief.mantissa.value = a * b
            belief.deviance.value += select(void, impossible, usual) + (twos + more_twos) * math.log(2)

    def broken(self, belief: Belief) -> Value:
        """Whether the belief has stopped being numbers."""
        spread = total(self.ws.values(belief.weights.value))
        if self.ws.unknown:
            spread = select(spread == math.inf, 0.0, spread)
        return self.lost(belief, spread)

    def lost(self, belief: Belief, besides: Value = 0.0) -> Value:
        """The same of its mean and likelihood alone."""
        deviance = belief.deviance.value
        return either(negate(abs(total(belief.mean.value) + besides) < math.inf), deviance != deviance)


def factors_of(belief: Belief) -> Factors:
    return Factors(belief.columns.value, belief.weights.value)
