"""The Gaussian methods one call at a time."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from ...compiler import jit
from ...compiler.cache import kept
from ...compiler.program import Program
from ...engine.calls import CallShape, failing, single
from ...engine.failure import MOTION
from ...engine.filter import Context, Filter, Kernels
from ...engine.stepper import CompiledStepper, FilterMaker, Given, Reading
from ...model.gaussian import Gaussian
from ...model.space import Space
from ...tracing.function import TracedModel
from ...tracing.linearization import touched_dims
from . import report
from .constraints import ConstrainedStep
from .filter import KalmanFilter, is_curved
from .readout import belief_readout, mean_reader
from .sharing import FEWEST_SHARED, SharedState, on_a_copy, on_a_strip

StateVector = np.ndarray | SharedState

_MOST_FUSED = 5000  # multiplications. Beyond them, to save one call is not worth a second compilation


def _constrained(context: Context) -> None:
    """A state whose belief is the one to show."""
    p, filter = context.program, context.filter
    assert isinstance(p, Program)
    step = context.step(p.array("constants", filter.constants.shape))
    assert isinstance(step, ConstrainedStep)
    stored, target = p.array("state", (filter.state_size,)), p.result(filter.state_size)
    state = step.load(stored, target)
    state.belief = step.projection(state, failing(p, filter)).shown
    step.store(state, target)


class KalmanStepper(CompiledStepper):
    """`couplings` are the places in U that any order of calls can fill, or None if that cannot be told."""

    base: KalmanFilter

    def __init__(self, traced: TracedModel, make_filter: FilterMaker) -> None:
        self.couplings: tuple[int, ...] | None = None
        super().__init__(traced, make_filter)
        self.layout = self.base.layout
        if self.has_all_functions and not self.model.constraints:
            self.couplings = self.shared_couplings(self.layout.couplings(self.base.prior[None]))

    @property
    def is_curved(self) -> bool:
        """Whether any function that has been read so far is."""
        return any(isinstance(each, KalmanFilter) and is_curved(each) for each in self.filters.values())

    def shared_couplings(self, couplings: tuple[int, ...]) -> tuple[int, ...] | None:
        """Those that the functions read so far can lead to from these. None if a call is too large to tell."""
        while True:
            before = couplings
            for (number, *shapes), filter in self.filters.items():
                assert isinstance(filter, KalmanFilter)
                task = "predict" if number == MOTION else "update"
                kernels = filter.kernels_for(task, couplings)
                if not kernels.record_size:
                    form = self.form(number, {name: np.zeros(shape) for name, shape in shapes})
                    kernels.rehearse(filter, single, task, False, form)
                if (groups := kernels.groups) is None:
                    return None
                firsts = map(groups.index, groups)
                couplings = tuple(j * len(groups) + first for j, first in enumerate(firsts) if first < j)
            if couplings == before:
                return couplings

    def kernels_of(self, filter: Filter, task: str) -> Kernels:
        assert isinstance(filter, KalmanFilter)
        return filter.kernels_for(task, self.couplings)

    def start(self) -> np.ndarray:
        return self.base.prior

    def variant(self, filter: Filter, state: StateVector) -> Hashable:
        return filter.variant(state.own if isinstance(state, SharedState) else state)

    def single_kernel(self, filter: Filter, task: str, variant: Hashable, form: CallShape) -> jit.Kernel:
        assert isinstance(filter, KalmanFilter)
        layout, n = self.layout, self.layout.space.dims
        if n < FEWEST_SHARED or task == "gain" or layout.modes or self.model.constraints:
            return super().single_kernel(filter, task, variant, form)
        step = super().single_kernel(filter, task, variant, form._replace(is_in_place=True))
        width = kept((touched_dims, filter.key), lambda: touched_dims(filter.motions[0])) if task == "predict" else n
        return on_a_strip(layout, step, width) if 4 * width <= n else on_a_copy(layout, step)

    def reading_space(self, sensor: str | None, arguments: Given) -> Space:
        filter = self.filter(self.names.index(sensor), arguments)
        assert isinstance(filter, KalmanFilter)
        return filter.sensors[sensor].space

    def innovation(
        self, state: StateVector, sensor: str | None, reading: Reading, arguments: Given
    ) -> tuple[Space, dict[str, np.ndarray]]:
        space = self.reading_space(sensor, arguments)
        found = self.call(self.names.index(sensor), "gain", np.asarray(state), arguments, reading)
        return space, report.split(found, self.layout.space, space, "gain")

    def shown(self, state: StateVector) -> np.ndarray:
        """The state, within any constraints."""
        state = np.asarray(state)
        if not self.model.constraints:
            return state
        outcome = self.kernel(self.base, _constrained, "show", self.base.variant(state))(self.base.constants, state)
        if type(outcome) is int:
            raise self.failure(self.base, outcome, {})
        return outcome

    def mean(self, state: StateVector) -> np.ndarray:
        return (state if isinstance(state, SharedState) else self.shown(state))[self.layout.mean]

    def loglik(self, state: StateVector) -> float:
        return super().loglik(np.asarray(state))

    def belief(self, state: StateVector) -> Gaussian:
        return self.layout.belief(self.shown(state))

    def modes(self, state: StateVector) -> np.ndarray:
        return state[self.layout.chances].copy()

    def is_doubting(self, state: StateVector) -> bool:
        return not isinstance(state, SharedState) and self.layout.is_doubting(state)

    def shortcut(self, state: Any, task: str, sensor: str | None = None, arguments: Any = None) -> Any:
        if task == "timed":
            return super().shortcut(state, "update", sensor, arguments) and self._timed(state, sensor)
        if task not in ("mean", "belief") or self.model.constraints:
            return super().shortcut(state, task, sensor, arguments)
        return belief_readout(self.layout) if task == "belief" else mean_reader(self.layout)

    def _timed(self, state: np.ndarray, sensor: str | None) -> tuple[jit.Kernel, np.ndarray] | None:
        if (key := ("timed", sensor)) not in self.kernels:
            number, offer = self.names.index(sensor), None
            both = self.make_filter({"dt": np.ones((1, 1))}, {sensor: {}})
            if both.row_cost <= _MOST_FUSED and not (both.pool.opaque or self.model.constraints):
                form = self.form(number, {})._replace(is_timed=True)
                kernel = self.kernel(both, single, "update", both.variant(state), form)
                offer = kernel, np.append(both.constants, number)
            self.kernels[key] = offer
        return self.kernels[key]
