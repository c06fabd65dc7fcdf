"""The moments of a `Flow` across a row: its noiseless path, and along that the Jacobian and the noise.

One adjoint pass over a substep's stages gives both.
The Jacobian is held as its `excess` over the identity, beside which a short substep would be lost to rounding.
"""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from ..compiler.graph import Value, both, call, is_zero, less, minimum, negate, select, total
from ..linalg.combine import combine
from ..linalg.factors import Factors, apply, product
from ..linalg.looped import Looped
from ..linalg.workspace import Matrix, Product, Workspace
from .exponential import composed, followed
from .integrator import LEVELS, SLACK, STIFF_COST, STIFF_TOLERANCE, TOLERANCE, Integrator, SubstepRule, rounding
from .loops import Loops
from .runge_kutta import Flow, RungeKuttaStep, irregular
from .stiff import StiffStep, padded_factors

_WHOLE_SHARE = 0.3  # of a split substep's length, at which one in a single piece is as accurate
_SLOPE_ROUNDING = 1e-10  # an error in the Jacobian that is allowed however little it changes
_STIFF_MOMENT_TOLERANCE = 1e-6  # of the Jacobian and the variances
_MOST_EARLY = 8  # states, whose moments cost too little to regret if the step is refused
_SLIVER = 8  # halvings after which a linear flow's substep is exact to rounding
_MOST_WRITTEN_OUT = 150  # numbers in a noise's columns, up to which loops would cost as much as its products
_CHAIN_SUBSTEPS = 1, 1, 1, 4, 16  # the fewest in a row, by the integrations that the noise passes through


class MomentIntegrator(Integrator):
    """As many substeps as the row needs, each one Runge-Kutta step. With `mean_only`, only `x` is kept up."""

    cost = _WHOLE_SHARE

    def __init__(self, flow: Flow, loops: Loops, ws: Workspace, mean_only: bool = False) -> None:
        n = flow.space.dims
        super().__init__(flow, loops, flow.start)
        self.ws, self.mean_only = ws, mean_only
        self.sources = flow.sources()
        self.fewest = _CHAIN_SUBSTEPS[min(flow.noise_depth(), len(_CHAIN_SUBSTEPS) - 1)]
        if not mean_only:
            self.excess = loops.hold(ws.zeros(n, n), "excess")
            self.cov = loops.hold(ws.zeros(n, n), "cov")

    def longest(self, elapsed: Value, h: Value) -> Value:
        """A step that ends the row within its tolerance needs no more said, which saves the wait for a root."""
        self.tried = step = RungeKuttaStep(self.flow, self.x.value, elapsed, h, is_trial=True)
        # A few moments are found before the verdict, which the processor then works out while it waits for them.
        self.early = self._moments(step) if self.flow.space.dims <= _MOST_EARLY and not self.mean_only else None
        errors, allowed = _errors(step, TOLERANCE * _WHOLE_SHARE**4)
        is_enough = reduce(both, map(less, errors, allowed), h >= self.flow.dt - elapsed)
        longest = self.loops.hold(h + 0.0)
        for _ in self.loops.when(negate(is_enough)):
            allowed[-len(step.x) :] += step.rounding()
            longest.value = self.flow.longest(step.x, elapsed, h, errors / allowed, step.jumps())
        return minimum(longest.value, self.flow.dt / self.fewest) if self.fewest > 1 else longest.value

    def substep(self, elapsed: Value, h: Value) -> None:
        """Most rows are one substep, which has nothing to carry along."""
        self.x.value = self.flow.moved(self.tried.x, self.tried.change)
        if self.mean_only:
            return
        excess, cov = self.early or self._moments(self.tried)
        for _ in self.loops.when(elapsed > 0):
            self._append(excess, cov)
        for _ in self.loops.when(elapsed <= 0):
            self.excess.value, self.cov.value = excess, cov

    def _moments(self, step: RungeKuttaStep) -> tuple[Matrix, Matrix]:
        """Its excess, and the covariance of its noise."""
        found = self.flow.responses(self.ws, step, self.sources.columns)
        return found[: self.flow.space.dims], self._outer(self._noise(found, step.h))

    def _noise(self, found: Matrix, h: Value) -> Factors:
        """A shock's effect on the end of the substep is a function of when it comes, and the noise is ∫ effect².

        By Parseval's identity that is a sum over the function's Legendre coefficients, and so semidefinite. The first
        two are the responses to a level push and to a rising one. The effects at either end give two more.
        """
        ws, n, (sources, weights) = self.ws, self.flow.space.dims, self.sources
        count, shocks, columns = len(weights), ws.given(sources), ws.empty(4 * len(weights), n)
        for j in range(count):
            shock, level, rising = shocks[j, :], found[n + j, :], found[n + count + j, :]
            half = 0.5 * total(share * found[k, :] for k, share in enumerate(sources[j]) if not is_zero(share))
            for degree, column in enumerate([level, rising, shock + half - level, half + 3 * rising]):
                columns[4 * j + degree, :] = column
        return Factors(columns, ws.given(np.outer(weights * h, [1, 3, 1 / 5, 1 / 7]).ravel()))

    def stiff_stepper(self, ws: Workspace) -> SubstepRule:
        tried: list[StiffStep] = []

        def adopted(matrix: Matrix) -> Matrix:
            return self.ws.copy(matrix) if self.ws.looped and ws.looped else self.ws.given(ws.values(matrix))

        def longest(elapsed: Value, h: Value) -> Value:
            x = self.x.value
            tried[:] = [step := StiffStep(self.flow, ws, self.loops, x, elapsed, h, LEVELS, not self.mean_only)]
            errors = [*step.mean_error(STIFF_TOLERANCE), *step.moment_errors(_STIFF_MOMENT_TOLERANCE)]
            return self.flow.longest(x, elapsed, h, np.array(errors), False)

        def take(elapsed: Value, h: Value) -> None:
            (step,) = tried
            self.x.value = self.flow.moved(self.x.value, step.change.value)
            if step.excess:  # which is never the first
                self._append(adopted(step.excess.value), self._outer(Factors(*map(adopted, step.noise_factors()))))

        return SubstepRule(longest, take, STIFF_COST)

    def _outer(self, noise: Factors) -> Matrix:
        """Both halves of its covariance."""
        ws, (columns, weights), n = self.ws, noise, self.flow.space.dims
        if not (isinstance(ws, Looped) and ws.chunk > 1 and 0 < len(columns) * n <= _MOST_WRITTEN_OUT):
            return ws.multiply(Product(lambda i, k: columns[k, i], columns, n, lambda *_: (0, len(columns)), weights))
        cov, scaled = ws.empty(n, n), [weights[k] * columns[k, :] for k in range(len(columns))]
        for i in range(n):
            cov[i, :] = total(columns[k, i] * row for k, row in enumerate(scaled))
        return cov

    def _append(self, excess: Matrix, cov: Matrix) -> None:
        if len(self.sources.weights):
            self.cov.value = followed(self.ws, self.cov.value, excess, cov)
        self.excess.value = composed(self.ws, self.excess.value, excess)

    def noise_factors(self) -> Factors:
        """A triangle. Rounding is added to each variance, so that a singular noise stays semidefinite."""
        ws, n = self.ws, self.flow.space.dims
        if not len(self.sources.weights):
            return Factors(ws.identity(n), ws.zeros(n))
        return padded_factors(ws, self.cov.value, 4 * n * ws.epsilon)


class FactoredMoments(Integrator):
    """Split substeps, whose noise stays a triangle: a fixed number of them, or one sliver of a linear flow, doubled."""

    def __init__(self, flow: Flow, loops: Loops, ws: Workspace) -> None:
        n = flow.space.dims
        super().__init__(flow, loops, np.zeros(n) if flow.linear else flow.start)
        self.ws = ws
        self.excess = loops.hold(ws.zeros(n, n), "excess")
        self.columns = loops.hold(ws.identity(n), "columns")
        self.weights = loops.hold(ws.zeros(n))

    def longest(self, elapsed: Value, h: Value) -> Value:
        step = RungeKuttaStep(self.flow, self.x.value, elapsed, h, is_trial=True)
        errors, allowed = _errors(step, TOLERANCE)
        return self.flow.longest(step.x, elapsed, h, errors / allowed, step.jumps())

    def substep(self, elapsed: Value, h: Value) -> None:
        flow, ws, n = self.flow, self.ws, self.flow.space.dims
        columns = np.eye(n) if flow.noise.columns is None else flow.noise.columns
        for begin, length, share in self._pieces(elapsed, h):
            step = RungeKuttaStep(flow, self.x.value, begin, length)
            excess = flow.responses(ws, step, np.zeros((0, n)))
            self.x.value = flow.moved(step.x, step.change)
            self._follow(excess, Factors(ws.given(columns), ws.given(flow.noise.weights * share)))

    def noise_factors(self) -> Factors:
        return Factors(self.columns.value, self.weights.value)

    def _follow(self, excess: Matrix, noise: Factors) -> None:
        """Go on by a step with this excess and this noise."""
        ws, columns = self.ws, self.columns.value
        moved, after = product(ws, excess, columns), composed(ws, self.excess.value, excess)
        for j in ws.span(len(columns)):
            moved[j, :] += columns[j, :]
        joint = combine(ws, noise, Factors(moved, self.weights.value), ws.underflow)
        self.excess.value = after
        self.columns.value, self.weights.value = joint

    def cross(self) -> None:
        assert self.flow.linear
        dt = self.flow.dt
        left, length = self.loops.hold(dt + 0.0), self.loops.hold(dt + 0.0)
        for _ in self.loops.repeat(60, lambda: left.value > 0):
            longest = self.longest(0.0, length.value)
            fits = length.value <= SLACK * longest
            left.value, length.value = select(fits, 0.0, dt), select(fits, length.value, longest)
        # A whole power of two, so that the doubled sliver ends just at the end of the row.
        count = call("ceil", call("log", select(dt > 0, dt / length.value, 1.0)) / math.log(2)) + _SLIVER
        self._double_up(count, 400)
        self._finish(both(left.value <= 0, dt >= 0))

    def cross_in(self, steps: int) -> None:
        if not self.flow.linear:
            return super().cross_in(steps)
        doublings = 48 if self.flow.space.dims <= 3 else 24
        sliver = self.flow.dt * 0.5**doublings
        accurate = sliver <= self.longest(0.0, sliver)
        self._double_up(doublings, doublings)
        self._finish(accurate)

    def _double_up(self, count: Value, most: int) -> None:
        """A linear flow needs one sliver of the row, from the origin, which then follows itself."""
        ws, start, left = self.ws, self.flow.start, self.loops.hold(count + 0.0)
        self.substep(0.0, self.flow.dt * call("pow", 0.5, count))
        for _ in self.loops.repeat(most, lambda: left.value > 0):
            self.x.value = 2 * self.x.value + apply(ws, self.excess.value, self.x.value)
            self._follow(self.excess.value, self.noise_factors())
            left.value = left.value - 1
        self.x.value = start + apply(ws, self.excess.value, start) + self.x.value


def cross(flow: Flow, loops: Loops, ws: Workspace, mean_only: bool = False) -> MomentIntegrator | FactoredMoments:
    """The moments at the end of the row, in as many substeps as it needs."""
    moments = FactoredMoments(flow, loops, ws) if flow.linear else MomentIntegrator(flow, loops, ws, mean_only)
    moments.cross()
    return moments


def _errors(step: RungeKuttaStep, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """Those of one departure, since a mean at rest says nothing of the slopes, then the mean's. And what is allowed."""
    departure = irregular(len(step.x))
    trials = [(step.departure_trial(departure), _SLOPE_ROUNDING * departure)]
    if not step.flow.linear:
        trials.append((step.trial(), rounding(step.x)))
    errors = np.concatenate([trial.error for trial, _ in trials])
    return errors, np.concatenate([tolerance * trial.distance + floor for trial, floor in trials])
