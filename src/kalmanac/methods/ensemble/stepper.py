"""The ensemble one call at a time."""

from functools import partial

import numpy as np

from ...compiler.graph import Value
from ...compiler.interpreter import Interpreter
from ...engine.failure import BROKEN, HERE, MOTION, Failure
from ...engine.step import MotionCall, SensorCall
from ...engine.stepper import CompiledStepper, Given, Reading
from ...model.space import Space
from ..sampling.cloud import Cloud
from .filter import EnsembleFilter
from .innovation import read_reports
from .members import centred
from .model import EnsembleModel


class EnsembleStepper(CompiledStepper):
    """Each call is compiled if its own function allows."""

    def __init__(self, ensemble: EnsembleModel) -> None:
        self.ensemble = ensemble
        super().__init__(ensemble.traced, partial(EnsembleFilter, ensemble))

    def filter(self, number: int, arguments: Given) -> EnsembleFilter:
        found = super().filter(number, arguments)
        assert isinstance(found, EnsembleFilter)
        return found

    def call(self, number: int, task: str, state: np.ndarray, arguments: Given, *reading: Reading) -> np.ndarray:
        filter = self.filter(number, arguments)
        if filter.compiles and task != "gain":
            return super().call(number, task, state, arguments, *reading)

        def fail(condition: Value, cause: int = BROKEN) -> None:
            if condition:
                raise filter.error(Failure(cause, number), HERE, arguments)

        step = filter.step(Interpreter(), filter.constants, task, None)
        after = step.load(state, np.empty_like(state))
        if number == MOTION:
            step.predict(after, MotionCall(arguments, fail))
            return after.vector
        name, values = self.names[number], np.array(reading[0], float, ndmin=1)
        out = np.empty(filter.reading_output(task, name)) if task == "gain" else None
        fail(np.isinf(values).any())
        call = SensorCall(name, number, values, arguments, fail, out)  # type: ignore[arg-type]
        if out is not None:
            step.report(after, call)
            return out
        step.update(after, call)
        return after.vector

    def innovation(
        self, state: np.ndarray, sensor: str | None, reading: Reading, arguments: Given
    ) -> tuple[Space, dict[str, np.ndarray]]:
        filter = self.filter(number := self.names.index(sensor), arguments)
        report = self.call(number, "gain", state, arguments, reading)
        return filter.sensors[sensor].space, read_reports(filter.report("gain", sensor), report)

    def reading_space(self, sensor: str | None, arguments: Given) -> Space:
        return self.filter(self.names.index(sensor), arguments).sensors[sensor].space

    def mean(self, state: np.ndarray) -> np.ndarray:
        return centred(self.ensemble.space, self.ensemble.state(state).members)[0]

    def belief(self, state: np.ndarray) -> Cloud:
        return self.ensemble.belief(state)
