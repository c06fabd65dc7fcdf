"""A small grid one call at a time: compiled while its state is ordinary, and else by `GridFilter`."""

from functools import partial

import numpy as np

from ...compiler.program import Program
from ...engine.calls import declare_state
from ...engine.failure import MOTION
from ...engine.filter import Context
from ...engine.stepper import CompiledStepper, Given, Reading
from ...model.space import Space
from ...tracing.constants import Constants
from ..sampling.innovation import Report
from .belief import Histogram, moments_of
from .compiled import CompiledGrid
from .filter import GridFilter, GridState
from .logs import exp

State = np.ndarray | GridState  # a vector if it is ordinary


class GridStepper(CompiledStepper):
    base: CompiledGrid

    def __init__(self, grid: GridFilter) -> None:
        self.grid = grid
        super().__init__(grid.traced, partial(CompiledGrid, grid))

    def filter(self, number: int, arguments: Given) -> CompiledGrid:
        found = super().filter(number, arguments)
        assert isinstance(found, CompiledGrid)
        return found

    def _packed(self, state: GridState) -> State:
        return state if (vector := self.base.packed(state)) is None else vector

    def _unpacked(self, state: State) -> GridState:
        return state if isinstance(state, GridState) else self.base.unpacked(state)

    def start(self) -> State:  # type: ignore[override]
        return self._packed(self.grid.start())

    def call(self, number: int, task: str, state: State, arguments: Given, *reading: Reading) -> State:
        if isinstance(state, np.ndarray) and (filter := self.filter(number, arguments)).compiles:
            kernel, constants = self._single(filter, number, task, None, arguments)
            if type(after := kernel(constants, state, *reading, *arguments.values())) is not int:
                return after
        if number == MOTION:
            return self._packed(self.grid.predict(self._unpacked(state), arguments))
        return self._packed(self.grid.update(self._unpacked(state), self.names[number], reading[0], arguments))

    def shortcut(self, state: State, task: str, sensor: str | None = None, arguments: Given | None = None) -> object:
        if task not in ("predict", "update") or arguments is None or isinstance(state, GridState):
            return None
        filter = self.filter(MOTION if task == "predict" else self.names.index(sensor), arguments)
        return super().shortcut(state, task, sensor, arguments) if filter.compiles else None

    def mean(self, state: State) -> np.ndarray:
        if isinstance(state, GridState):
            return self.grid.mean(state)
        return self.kernel(self.base, _write_mean, "filter", None)(self.base.constants, state)

    def belief(self, state: State) -> Histogram:
        return self.grid.belief(self._unpacked(state))

    def loglik(self, state: State) -> float:
        return self.grid.loglik(state) if isinstance(state, GridState) else super().loglik(state)

    def reading_space(self, sensor: str | None, arguments: Given) -> Space:
        return self.filter(self.names.index(sensor), arguments).reading_spaces[sensor]

    def innovation(self, state: State, sensor: str | None, reading: Reading, arguments: Given) -> Report:
        return self.grid.innovation(self._unpacked(state), sensor, reading, arguments)


def _write_mean(context: Context) -> None:
    p, filter = context.program, context.filter
    assert isinstance(p, Program) and isinstance(filter, CompiledGrid)
    p.releases_gil = False
    lattice = filter.lattice_in(Constants(filter.pool, p.array("constants", filter.constants.shape)))
    log = filter.fields.views(declare_state(p, filter.state_size))["log"]
    p.result(lattice.dims).write(moments_of(lattice, exp(log), lattice.columns, lattice.widths)[0])
