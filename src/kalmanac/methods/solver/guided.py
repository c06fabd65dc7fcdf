"""The ordinary filter and smoother, linearised about a path that has been found, and kept on it.

Only their covariances are wanted. So whatever they get right, such as noiseless sensors and unknown starts, holds here.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator

import numpy as np

from ...compiler.graph import Value, select, total
from ...compiler.program import View
from ...engine.fields import Shape
from ...engine.filter import BACKWARD
from ...engine.step import MotionCall, Row, SensorCall, Step
from ...linalg.conditional import Conditional
from ...model.gaussian import presence
from ...tracing.linearization import GaussianFunction
from ..kalman.carry import KalmanState
from ..kalman.equations import Belief
from ..kalman.filter import KalmanFilter
from ..kalman.model import Sides
from ..kalman.motion import scaled
from ..kalman.observation import Observation, observe
from ..kalman.step import KalmanStep


class GuidedStep(KalmanStep):
    trusts_readings = True
    out: dict[str, View]  # of the row that is being taken

    def routes(self, state: KalmanState, row: Row) -> Iterator[Step[KalmanState]]:
        for route in super().routes(state, row):
            step = copy.copy(route)
            assert isinstance(step, GuidedStep)
            step.out = row.out
            state.mean.value = row.out["before"].read()
            yield step

    def predict(self, state: KalmanState, call: MotionCall) -> None:
        super().predict(state, call)
        state.mean.value = self.out["here"].read()

    def linearize_motion(self, state: KalmanState, motion: GaussianFunction, belief: Belief) -> Conditional:
        return scaled(self.ws, motion.linearize(belief.mean, belief.factors), self.out["scale"][0])

    def update(self, state: KalmanState, call: SensorCall) -> Value:
        assert call.out is not None
        with self.program.when(call.out[0] > 0):
            super().update(state, call)
        return True

    def observe(
        self, state: KalmanState, sensor: GaussianFunction, reading: np.ndarray, call: SensorCall, is_whole: bool
    ) -> Observation:
        """A reading of just what is expected."""
        assert call.out is not None
        belief = state.belief
        weight = call.out[0]
        if (df := sensor.df(belief.mean)) is not None:  # Fisher's information is this share of the reweighted one
            count = total(select(here, 1.0, 0.0) for here in presence(sensor.traced.space, reading))
            weight *= (df + count) / (df + count + 2)
        linear = scaled(self.ws, sensor.linearize(belief.mean, belief.factors), 1 / weight)
        expected = np.array([select(x == x, own, x) for x, own in zip(reading, linear.offset, strict=True)], object)
        return observe(self.ws, sensor.traced.space, linear, belief.weights, expected, None, is_whole)


class GuidedFilter(KalmanFilter):
    """A forward pass is given the path before and at each row, each row's scale, and each reading's weight."""

    own_steps = GuidedStep

    def __init__(self, filter: KalmanFilter) -> None:
        vars(self).update(vars(filter))
        vars(self).pop("own_steps", None)
        self.constraints = []  # a bound moves the path, and leaves the covariance as it is
        for each in filter.constraints:
            if any(side.is_equality for side in each.sides):
                self.constraints.append(each._replace(sides=tuple(Sides(*[x.is_equality] * 3) for x in each.sides)))

    def row_outputs(self, task: str) -> dict[str, Shape]:
        if task in BACKWARD:
            return super().row_outputs(task)
        return {"before": (self.space.size,), "here": (self.space.size,), "scale": (1,)}

    def reading_output(self, task: str, sensor: str | None) -> int:
        return super().reading_output(task, sensor) if task in BACKWARD else 1


def guidance(states: np.ndarray, scales: np.ndarray, weights: list[np.ndarray]) -> list[np.ndarray]:
    """Those arrays, from paths, (S, T + 1, size), scales, (S, T), and each channel's weights, (S, R)."""
    return [states[:, :-1], states[:, 1:], scales[..., None], *[each[..., None] for each in weights]]
