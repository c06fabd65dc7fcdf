"""A cloud of points, one call at a time."""

import numpy as np

from ...compiler.interpreter import Interpreter
from ...engine.failure import MOTION
from ...engine.step import MotionCall, SensorCall
from ...engine.stepper import CompiledStepper, Given, Reading
from ...model.distribution import Distribution
from ...model.space import Space
from .filter import SamplingFilter


class CloudStepper(CompiledStepper):
    """A call is compiled if its own function allows, and else its step runs on NumPy arrays."""

    def filter(self, number: int, arguments: Given) -> SamplingFilter:
        found = super().filter(number, arguments)
        assert isinstance(found, SamplingFilter)
        return found

    def room_for(self, state: np.ndarray) -> np.ndarray:
        """Memory for the state after this one."""
        return np.empty_like(state)

    def call(self, number: int, task: str, state: np.ndarray, arguments: Given, *reading: Reading) -> np.ndarray:
        filter = self.filter(number, arguments)
        if filter.compiles:
            return super().call(number, task, state, arguments, *reading)
        step = filter.step(Interpreter(), filter.constants, task, None)  # type: ignore[arg-type]
        after = step.load(state, vector := self.room_for(state))  # type: ignore[arg-type]
        if number == MOTION:
            step.predict(after, MotionCall(arguments, filter.raising(number, arguments)))
        else:
            step.update(after, self.sensor_call(filter, number, reading[0], arguments))
        return vector

    def sensor_call(self, filter: SamplingFilter, number: int, reading: Reading, arguments: Given) -> SensorCall:
        values, fail = np.array(reading, float, ndmin=1), filter.raising(number, arguments)
        return SensorCall(self.names[number], number, values, arguments, fail)  # type: ignore[arg-type]

    def reading_space(self, sensor: str | None, arguments: Given) -> Space:
        return self.filter(self.names.index(sensor), arguments).reading_spaces[sensor]

    def belief(self, state: np.ndarray) -> Distribution:
        return self.base.belief(state, "filter")
