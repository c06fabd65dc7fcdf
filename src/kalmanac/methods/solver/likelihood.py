"""A likelihood that is smooth in a model's parameters, where one linearisation a row would lose the track.

A watched filter's jumps whenever a parameter moves an alarm. This is the likelihood of the model linearised about a
fixed path, which `fit` finds again as the parameters settle.
"""

from __future__ import annotations

import numpy as np

from ...engine.driver import Outputs, Scan
from ...engine.fields import Shape
from ...engine.step import SensorCall
from ...linalg.conditional import Conditional, whiten
from ...linalg.factors import apply
from ...linalg.workspace import Vector
from ...timeline.timeline import Timeline
from ...tracing.density import DensityFunction
from ...tracing.linearization import GaussianFunction
from ..kalman.carry import KalmanState
from ..kalman.equations import Belief
from ..kalman.filter import DerivedFilter, KalmanFilter
from ..kalman.laplace import observe_pseudo
from ..kalman.observation import Observation, observe
from .guided import PathStep
from .watch import Alarm, WatchedFilter


class LinearizedStep(PathStep):
    def _about(self, function: GaussianFunction, belief: Belief, point: np.ndarray) -> tuple[Conditional, np.ndarray]:
        """The function linearised at a point, and how far it has come there from the belief's mean."""
        linear = function.linearize(point, belief.factors)
        return linear, apply(self.ws, linear.slopes, self._z(belief, point))

    def _z(self, belief: Belief, point: np.ndarray) -> Vector:
        return whiten(self.ws, belief.columns, self.ws.given(self.space.minus(point, belief.mean)))

    def linearize_motion(self, state: KalmanState, motion: GaussianFunction, belief: Belief) -> Conditional:
        linear, moved = self._about(motion, belief, self.out["before"].read())
        return linear._replace(offset=motion.traced.space.plus(linear.offset, -moved))

    def observe(
        self, state: KalmanState, sensor: GaussianFunction, reading: np.ndarray, call: SensorCall, is_whole: bool
    ) -> Observation:
        belief, point = state.belief, self.out["here"].read()
        if isinstance(sensor, DensityFunction):
            pseudo = sensor.pseudo_reading(point, belief.factors)
            return observe_pseudo(self.ws, sensor, pseudo, belief, self._z(belief, point))
        linear, moved = self._about(sensor, belief, point)
        return observe(self.ws, sensor.traced.space, linear, belief.weights, reading, sensor.df(point), is_whole, moved)


class LinearizedFilter(DerivedFilter):
    own_steps = LinearizedStep

    def row_outputs(self, task: str) -> dict[str, Shape]:
        return {"before": (self.space.size,), "here": (self.space.size,)}


class LinearizedScan(Scan):
    """`states` has each series' start and rows, (S, T + 1, size). One series may be run under many `constants`."""

    def __init__(
        self,
        states: np.ndarray,
        filter: KalmanFilter,
        timeline: Timeline,
        task: str,
        starts: np.ndarray | None = None,
        constants: np.ndarray | None = None,
    ) -> None:
        super().__init__(LinearizedFilter(filter), timeline, task, starts, constants)
        self.states, self.layout = states.repeat(self.count // len(states), axis=0), filter.layout

    def begin(self, block: slice) -> np.ndarray:
        """The mean of what is unknown is free, and is put on the path, so that no angle is half a turn away."""
        states, layout = super().begin(block), self.layout
        for state, start in zip(states, self.states[block, 0], strict=True) if layout.is_diffuse(states) else ():
            step = np.where(np.isinf(state[layout.weights]), layout.space.minus(start, state[layout.mean]), 0.0)
            state[layout.mean] = layout.space.plus(state[layout.mean], step)
        return states

    def run(self, outputs: Outputs = ()) -> None:
        super().run([self.states[:, :-1], self.states[:, 1:]])


def needs_solver(filter: KalmanFilter, timeline: Timeline) -> bool:
    """Whether a watched filter would stop anywhere."""
    scan = Scan(WatchedFilter(filter), timeline, "advance")
    try:
        scan.run([np.empty((scan.count, timeline.rows, filter.space.size))])
    except Alarm:
        return True
    return False
