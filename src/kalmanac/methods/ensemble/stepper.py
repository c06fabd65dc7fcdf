"""The ensemble one call at a time."""

from functools import partial

import numpy as np

from ...compiler.interpreter import Interpreter
from ...engine.stepper import Given, Reading
from ..sampling.innovation import Report, read_reports
from ..sampling.stepper import CloudStepper
from .filter import EnsembleFilter
from .members import centred
from .model import EnsembleModel


class EnsembleStepper(CloudStepper):
    def __init__(self, ensemble: EnsembleModel) -> None:
        self.ensemble = ensemble
        super().__init__(ensemble.traced, partial(EnsembleFilter, ensemble))

    def innovation(self, state: np.ndarray, sensor: str | None, reading: Reading, arguments: Given) -> Report:
        filter = self.filter(number := self.names.index(sensor), arguments)
        assert isinstance(filter, EnsembleFilter)
        fields = filter.report("gain", sensor)
        call = self.sensor_call(filter, number, reading, arguments)
        out = np.empty(fields.size)
        filter.step(Interpreter(), filter.constants, "gain", None).report(self.ensemble.state(state), call, out)
        return filter.reading_spaces[sensor], read_reports(fields, out)

    def mean(self, state: np.ndarray) -> np.ndarray:
        return centred(self.ensemble.space, self.ensemble.state(state).members)[0]
