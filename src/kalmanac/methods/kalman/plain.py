"""A quicker way through a long run: carry the covariance itself, for as long as that is shown to lose few digits.

Only two things lose them. An update may cancel most of a variance, which each reading is checked for. Or the states may
be all but dependent. Each function's variances are checked for the cancelling that this causes, and every so many rows
Cholesky's method looks for the rest. Then the program stops, having changed nothing, for the factored filter, which
takes twice as long.
"""

from __future__ import annotations

from functools import reduce
from typing import Any, NamedTuple, cast

import numpy as np

from ...compiler.graph import Value, either, is_zero, negate
from ...compiler.program import View
from ...engine.failure import Fail
from ...engine.step import Row, SensorCall
from ...linalg import plain
from ...linalg.combine import TRUSTED, factor
from ...linalg.conditional import Conditional
from ...linalg.factors import Factors, covariance
from ...linalg.workspace import Matrix
from ...model.gaussian import residuals
from ...tracing.linearization import GaussianFunction
from . import report
from .carry import Carried, KalmanState
from .equations import Belief
from .observation import Observation, Verdict
from .step import KalmanStep, is_lost

MOST_SHRINKING = 1e5  # of a variance, by one reading
CHECK_PERIOD = 64  # rows; a power of two


class PlainState(KalmanState):
    """Its `belief` is factored wherever it is asked for, so that should be seldom."""

    def __init__(self, step: KalmanStep, stored: View, target: View) -> None:
        tier, ws = step.tier, step.ws
        super().__init__(tier, step.model.layout, stored, target)
        self.is_doubtful = tier.program.variable(False)
        self.block = ws.mirrored(covariance(ws, super().belief.factors, triangular=True))
        if not ws.looped:
            self.lower = Carried(tier, self.block, triangle=True)
            self.diagonal = Carried(tier, self.block.diagonal())

    @property
    def cov(self) -> Matrix:
        """Kernels may change it, and it must then be set again."""
        if self.tier.ws.looped:
            return self.block
        lower = self.lower.value
        np.fill_diagonal(lower, self.diagonal.value)
        return self.tier.ws.mirrored(lower)

    @cov.setter
    def cov(self, cov: Matrix) -> None:
        if not self.tier.ws.looped:
            self.lower.value, self.diagonal.value = np.where(np.tri(len(cov), dtype=bool), cov, 0.0), cov.diagonal()

    @property
    def belief(self) -> Belief:
        ws, n = self.tier.ws, self.tier.n
        factors = Factors(ws.empty(n, n), ws.empty(n))
        self.tier.program.stop(either(self.is_doubtful.value, factor(ws, ws.copy(self.cov), factors)), 0)
        return Belief(self.mean.value, *factors)

    @belief.setter
    def belief(self, belief: Belief) -> None:
        self.doubt(True)

    def doubt(self, condition: Value) -> None:
        """It stops when it is next factored. A branch now would hold up the row's other work."""
        self.is_doubtful.value = either(self.is_doubtful.value, condition)

    def store(self, target: View) -> None:
        self.columns.value, self.weights.value = self.belief.factors
        super().store(target)


class _Reversal(NamedTuple):
    """What an `Observation` reads of its reversal, and what the update needs."""

    marginal: Factors
    elimination: plain.Elimination


class PlainStep(KalmanStep):
    takes_panels = False

    def load(self, stored: View, target: View) -> KalmanState:
        return PlainState(self, stored, target)

    def _moments(self, state: PlainState, function: GaussianFunction, lower: Matrix) -> tuple[Conditional, Matrix]:
        """Write the lower half of the covariance of a function's value. Returns the value, and J P."""
        ws, x = self.ws, state.mean.value
        jacobian = function.jacobian(x, Factors(None, None))
        with ws.rounding():
            if function.traced.flows and (noise := function.flow_moments(x).covariance()) is not None:
                local = Conditional(function.mean(x), None, Factors(None, None))  # which need never be factored
            else:
                noise = plain.noise_covariance(ws, local := function.at(x))
            cross = plain.times(ws, jacobian, state.cov)
        sizes = plain.uncancelled(ws, jacobian, state.cov)
        plain.times_transpose(ws, cross, jacobian, noise, lower)
        if losses := [lower[i, i] < TRUSTED * size for i, size in enumerate(sizes) if not is_zero(size)]:
            state.doubt(reduce(either, losses))
        return local, cross

    def move(self, state: KalmanState, motion: GaussianFunction) -> None:
        assert isinstance(state, PlainState)
        local, _ = self._moments(state, motion, cov := state.cov)
        state.mean.value, state.cov = self.space.canonical(local.offset), self.ws.mirrored(cov)

    def observe(
        self, state: KalmanState, sensor: GaussianFunction, reading: np.ndarray, call: SensorCall, is_whole: bool
    ) -> Observation:
        assert isinstance(state, PlainState)
        ws, space = self.ws, sensor.traced.space
        local, cross = self._moments(state, sensor, lower := ws.empty(space.dims, space.dims))
        errors, present = residuals(space, reading, local.offset, is_whole)
        lower = ws.values(lower)
        sizes = zip(present, lower.diagonal(), ws.values(local.noise.weights), strict=True)
        state.doubt(reduce(either, [here & negate(x < MOST_SHRINKING * noise) for here, x, noise in sizes]))
        found = plain.eliminate(lower, cross, errors, present)
        reversal = cast(Any, _Reversal(Factors(None, ws.given(found.variances)), found))
        return Observation(reading, present, errors, local, None, reversal, ws.given(found.innovations))

    def take(self, state: KalmanState, observation: Observation) -> Verdict:
        assert isinstance(state, PlainState)
        move = plain.condition(self.ws, cov := state.cov, cast(_Reversal, observation.reversal).elimination)
        state.mean.value, state.cov = self.space.canonical(self.space.plus(state.mean.value, move)), cov
        state.likelihood.add(observation.innovations, observation.variances, observation.reading)
        return Verdict()

    def finish(self, state: KalmanState, row: Row, is_shown: bool) -> None:
        super().finish(state, row, is_shown)
        with self.program.when(row.index & (CHECK_PERIOD - 1) == 0):
            _ = state.belief

    def write(self, state: KalmanState, out: dict[str, View], fail: Fail) -> None:
        assert isinstance(state, PlainState)
        report.write_plain(self.ws, out, state.mean.value, state.cov)

    def is_broken(self, state: KalmanState) -> Value:
        assert isinstance(state, PlainState)
        state.doubt(is_lost(state))
        return False
