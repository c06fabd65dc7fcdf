"""The ordinary filter and smoother, linearised about a path that has been found, and kept on it.

Only their covariances are wanted. So whatever they get right, such as noiseless sensors and unknown starts, holds here.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator

import numpy as np

from ...compiler.graph import Value, ancestors, call, count_true, divide, maximum, minimum, select
from ...compiler.program import View
from ...engine.fields import Shape
from ...engine.filter import BACKWARD
from ...engine.step import MotionCall, Row, SensorCall, Step
from ...linalg.conditional import Conditional
from ...linalg.factors import apply
from ...model.gaussian import presence
from ...tracing.density import DensityFunction
from ...tracing.expression import Expression
from ...tracing.linearization import GaussianFunction
from ..kalman.carry import KalmanState
from ..kalman.equations import Belief
from ..kalman.filter import DerivedFilter, KalmanFilter
from ..kalman.laplace import observe_pseudo
from ..kalman.model import Sides
from ..kalman.motion import scaled
from ..kalman.observation import Observation, observe
from ..kalman.step import KalmanStep
from .watch import capped

FLAT = 0.3  # of a slope
MOST_DIMS = 12  # of a state, beyond which only a sensor with kinks is worth trying for plateaus
_KINKS = ("select", "fabs", "load")


class PathStep(KalmanStep):
    """It is given a path, `before` and at (`here`) each row."""

    out: dict[str, View]  # of the row that is being taken

    def routes(self, state: KalmanState, row: Row) -> Iterator[Step[KalmanState]]:
        for route in super().routes(state, row):
            step = copy.copy(route)
            assert isinstance(step, PathStep)
            step.out = row.out
            yield step

    def read_spread(self, state: KalmanState, sensor: GaussianFunction, reading: np.ndarray, call: SensorCall) -> None:
        """A path has no innovations, so its search has not used them."""


class GuidedStep(PathStep):
    takes_panels = False
    trusts_readings = True

    def routes(self, state: KalmanState, row: Row) -> Iterator[Step[KalmanState]]:
        state.mean.value = row.out["before"].read()
        yield from super().routes(state, row)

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
        if isinstance(sensor, DensityFunction):
            return observe_pseudo(self.ws, sensor, sensor.pseudo_reading(belief.mean, belief.factors), belief)
        weight = call.out[0]
        if (df := sensor.df(belief.mean)) is not None:  # Fisher's information is this share of the reweighted one
            count = count_true(presence(sensor.traced.space, reading))
            weight *= (df + count) / (df + count + 2)
        linear = sensor.linearize(belief.mean, belief.factors)
        if _has_kinks(sensor.traced) or (sensor.traced.is_curved() and self.tier.n <= MOST_DIMS):
            linear = self._off_plateaus(sensor, belief, linear)
        linear = scaled(self.ws, linear, 1 / weight)
        expected = np.array([select(x == x, own, x) for x, own in zip(reading, linear.offset, strict=True)], object)
        return observe(self.ws, sensor.traced.space, linear, belief.weights, expected, None, is_whole)

    def _off_plateaus(self, sensor: GaussianFunction, belief: Belief, linear: Conditional) -> Conditional:
        """Where a sensor saturates, a path often comes to rest on the steep side, which would claim too much.

        A reading tells little if the sensor is flat three deviations to one side, where it could still have come from.
        """
        ws, space, n, slopes = self.ws, sensor.traced.space, self.tier.n, self.ws.copy(linear.slopes)
        weights, noises = capped(ws, belief), ws.values(linear.noise.weights)
        for i in np.flatnonzero(np.logical_not(sensor.traced.straight())).tolist():
            z, variance, least = ws.empty(n), ws.cell(0.0), self.program.variable(math.inf)
            for j in ws.span(n):
                z[j] = weights[j] * slopes[j, i]
                variance.value += z[j] * slopes[j, i]
            change = call("sqrt", minimum(noises[i], variance.value))
            with self.program.when(change > 0):
                step = apply(ws, belief.columns, z) * divide(change, variance.value)
                for side in self.program.loop(2):
                    way, steepest = step * select(side == 0, 1.0, -1.0), self.program.variable(0.0)
                    for k in self.program.loop(2):  # a fold is flat in one place only
                        ends = [
                            self.space.plus(belief.mean, way * (far + select(k == 0, 0.0, 3.0))) for far in (2.5, 3.5)
                        ]
                        steepest.value = maximum(abs(space.minus(*map(sensor.mean, ends))[i]), steepest.value)
                    least.value = minimum(steepest.value, least.value)
            share = select(least.value < FLAT * change, divide(least.value, FLAT * change), 1.0)
            for j in ws.span(n):
                slopes[j, i] *= share
        return linear._replace(slopes=slopes)


def _has_kinks(function: Expression) -> bool:
    return bool(function.opaque) or any(
        node.op in _KINKS for node in ancestors(function.outputs[: function.space.size])
    )


class GuidedFilter(DerivedFilter):
    """A forward pass is given the path before and at each row, each row's scale, and each reading's weight."""

    own_steps = GuidedStep

    def __init__(self, filter: KalmanFilter, keeps_bounds: bool = False) -> None:
        super().__init__(filter)
        if keeps_bounds:
            return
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
