"""The interacting multiple model filter: one belief for each mode, mixed before every move.

Each mode runs the ordinary step. The state's own belief is their collapse, so all else sees one Gaussian.
"""

import math
from functools import reduce

import numpy as np

from ...compiler.graph import Value, divide, either, maximum, select, total
from ...engine.step import MotionCall, SensorCall
from ...linalg.workspace import choose
from ...tracing.linearization import GaussianFunction
from .carry import KalmanState
from .equations import Belief
from .functions import BoundModel, has_nonfinite_input
from .mixture import mixed
from .step import KalmanStep


class SwitchingStep(KalmanStep):
    takes_panels = False

    def __init__(self, bound: BoundModel, task: str) -> None:
        super().__init__(bound, task)
        self.each = KalmanStep(bound, "update")

    def predict(self, state: KalmanState, call: MotionCall) -> None:
        joint = state.chances.value[:, None] * self.bound.table(self.model.transition).read()
        mixed = [self._blend(state.modes, _shares(column, j)) for j, column in enumerate(joint.T)]
        motions = [self.bound.function(motion, call.arguments) for motion in self.model.motions]
        for mode, start, motion in zip(state.modes, mixed, motions, strict=True):
            mode.belief = start
            self.each.move(mode, motion)
        state.chances.value = joint.sum(axis=0)
        state.belief = self._blend(state.modes, state.chances.value)
        call.fail(either(self.is_broken(state), has_nonfinite_input(motions[0])))

    def read(
        self, state: KalmanState, sensor: GaussianFunction, reading: np.ndarray, call: SensorCall, is_whole: bool
    ) -> Value:
        """It is accepted if any mode accepts it. The rest of its report is that of the collapse."""
        sums, logs, accepted = state.likelihood, [], False
        before = sums.deviance.value, sums.mantissa.value
        if reports := self.reports(sensor, call):
            super().read(state, sensor, reading, call, is_whole)
        for mode, chance in zip(state.modes, state.chances.value, strict=True):
            mode.likelihood.clear()
            accepted = either(accepted, self.each.read(mode, sensor, reading, call, is_whole))
            logs.append(np.log(chance) + mode.likelihood.value)
        peak = reduce(maximum, logs)
        weights, impossible = np.array([np.exp(x - peak) for x in logs]), peak == -math.inf
        loglik = select(impossible, peak, peak + np.log(total(weights)))
        sums.deviance.value, sums.mantissa.value = before[0] - 2 * loglik, before[1]
        state.chances.value = choose(impossible, state.chances.value, weights / total(weights))
        state.belief = self._blend(state.modes, state.chances.value)
        if reports:
            reports["accepted"].write(accepted)
        return accepted

    def _blend(self, modes: list[KalmanState], shares: list[Value] | np.ndarray) -> Belief:
        """The Gaussian with the mean and covariance of a mixture."""
        ws, space, parts = self.ws, self.space, [mode.belief for mode in modes]
        offsets = np.array([space.minus(part.mean, parts[0].mean) for part in parts])
        shift, spread = mixed(ws, np.array(shares, object), offsets, [part.factors for part in parts])
        return Belief(space.canonical(space.plus(parts[0].mean, shift)), *spread)


def _shares(joint: np.ndarray, own: int) -> list[Value]:
    """Chances made to sum to one. A mode that nothing can reach keeps its `own` belief."""
    whole = total(joint)
    return [select(whole > 0, divide(x, whole), float(i == own)) for i, x in enumerate(joint)]
