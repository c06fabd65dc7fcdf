"""A filter one call at a time."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from ..compiler import jit
from ..model.distribution import Distribution
from ..model.model import CLOCK
from ..model.space import Space
from ..tracing.expression import Examples, as_examples
from ..tracing.function import TracedModel
from .calls import CallShape, single
from .failure import HERE, MOTION, Failure
from .filter import Filter, Kernels, Writer

Reading = float | np.ndarray  # a float for a scalar sensor, and else a packed array of the right size
Given = dict[str, Any]  # the arguments that a function asks for, as floats and packed float arrays
FilterMaker = Callable[[Examples | None, dict[str | None, Examples]], Filter]


def call_key(function: Hashable, arguments: Given) -> tuple[Hashable, ...]:
    """What a function's compiled form is kept under. Shapes count, or a refused call would fix them for later ones."""
    return function, *[(name, getattr(x, "shape", ())) for name, x in arguments.items()]


class Stepper:
    """A model as a method runs it one call at a time. States are values: no call changes the one it is given."""

    traced: TracedModel

    def start(self) -> Any:
        raise NotImplementedError

    def predict(self, state: Any, arguments: Given) -> Any:
        raise NotImplementedError

    def update(self, state: Any, sensor: str | None, reading: Reading, arguments: Given) -> Any:
        raise NotImplementedError

    def innovation(
        self, state: Any, sensor: str | None, reading: Reading, arguments: Given
    ) -> tuple[Space, dict[str, np.ndarray]]:
        """As `Run.innovations`, for one reading about to be applied to `state`, without the leading axes."""
        raise NotImplementedError

    def reading_space(self, sensor: str | None, arguments: Given) -> Space:
        raise NotImplementedError

    def mean(self, state: Any) -> np.ndarray:
        return self.belief(state).typical()

    def reported_mean(self, state: Any) -> Any:
        """In the form of the prior's mean."""
        return self.traced.space.report(self.mean(state))

    def belief(self, state: Any) -> Distribution:
        raise NotImplementedError

    def modes(self, state: Any) -> np.ndarray:
        """The chance of each mode of a `Switching` motion."""
        return np.empty(0)

    def loglik(self, state: Any) -> float:
        raise NotImplementedError

    def with_rivals(self, belief: Any, state: Any) -> Any:
        """A belief about one path, widened to cover any others that this state keeps."""
        return belief

    def is_doubting(self, state: Any) -> bool:
        """Whether the last readings were doubted, so that later ones may change what is made of them."""
        return False

    def shortcut(self, state: Any, task: str, sensor: str | None = None, arguments: Any = None) -> Any:
        """Compiled code that `Live` may call directly from this state on, or None.

        For "predict" and "update" it is a kernel and its first argument, which are the same objects for as long as they
        are offered; the state, any reading and values like `arguments` follow. "timed" is an "update" that first moves:
        see `CallShape.is_timed`. For "mean" and "belief", see `methods.kalman.readout`; those are for any state.
        A kernel returns an integer if it cannot do the job.
        """
        return None


class CompiledStepper(Stepper):
    """Each function has a filter of its own, made at once if it takes no inputs, and else when their shapes are seen.

    A subclass writes `reading_space`, `belief` and `innovation`.
    """

    def __init__(self, traced: TracedModel, make_filter: FilterMaker) -> None:
        self.traced, self.model, self.make_filter = traced, traced.model, make_filter
        self.names, self.base = list(self.model.sensors), make_filter(None, {})
        self.filters: dict[tuple[Any, ...], Filter] = {}
        self.kernels: dict[Hashable, Any] = {}
        signatures = dict(enumerate(self.model.sensor_signatures.values()))
        if self.model.motion is not None:
            signatures = {MOTION: self.model.motion_signature} | signatures
        for number, asked in signatures.items():
            if set(asked.names) <= set(CLOCK):
                self.filter(number, dict.fromkeys(asked.names, 1.0))
        self.has_all_functions = len(self.filters) == len(signatures)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"kernels": {}}

    def filter(self, number: int, arguments: Given) -> Filter:
        """That of the sensor with this number, or of the `MOTION`."""
        if (found := self.filters.get(key := call_key(number, arguments))) is None:
            examples = as_examples(arguments)
            motion, sensors = (examples, {}) if number == MOTION else (None, {self.names[number]: examples})
            found = self.filters[key] = self.make_filter(motion, sensors)
        return found

    def kernels_of(self, filter: Filter, task: str) -> Kernels:
        return filter.kernels(task, None, None)

    def kernel(self, filter: Filter, write: Writer, task: str, variant: Hashable, *options: Hashable) -> jit.Kernel:
        key = filter, write, task, variant, *options
        if (kernel := self.kernels.get(key)) is None:
            kernel = self.kernels[key] = self.kernels_of(filter, task).get(filter, write, task, variant, *options)
        return kernel

    def form(self, number: int, arguments: Given) -> CallShape:
        shapes = tuple([(name, getattr(x, "shape", ())) for name, x in arguments.items()])
        if number == MOTION:
            return CallShape(number, shapes)
        space = self.reading_space(self.names[number], arguments)
        return CallShape(None if self.base.shares_sensors else number, shapes, () if space.scalar else (space.size,))

    def failure(self, filter: Filter, code: int, arguments: Given, where: str = HERE) -> BaseException:
        """The error for a kernel that stopped with this code."""
        return filter.error(Failure.of(jit.checked(code), len(self.names), 1), where, arguments)

    def variant(self, filter: Filter, state: Any) -> Hashable:
        return filter.variant(state)

    def single_kernel(self, filter: Filter, task: str, variant: Hashable, form: CallShape) -> jit.Kernel:
        return self.kernel(filter, single, task, variant, form)

    def _single(
        self, filter: Filter, number: int, task: str, variant: Hashable, arguments: Given
    ) -> tuple[jit.Kernel, np.ndarray]:
        """The kernel for a call, and its first argument."""
        if (found := self.kernels.get(key := (filter, task, variant))) is None:
            kernel = self.single_kernel(filter, task, variant, self.form(number, arguments))
            found = self.kernels[key] = kernel, np.append(filter.constants, number)
        return found

    def call(self, number: int, task: str, state: Any, arguments: Given, *reading: Reading) -> Any:
        filter = self.filter(number, arguments)
        kernel, constants = self._single(filter, number, task, self.variant(filter, state), arguments)
        outcome = kernel(constants, state, *reading, *arguments.values())
        if type(outcome) is int:
            raise self.failure(filter, outcome, arguments)
        return outcome

    def start(self) -> np.ndarray:
        states = np.empty((1, self.base.state_size))
        self.base.init(states, 0)
        return states[0]

    def predict(self, state: np.ndarray, arguments: Given) -> Any:
        return self.call(MOTION, "predict", state, arguments)

    def update(self, state: np.ndarray, sensor: str | None, reading: Reading, arguments: Given) -> Any:
        return self.call(self.names.index(sensor), "update", state, arguments, reading)

    def loglik(self, state: np.ndarray) -> float:
        return float(self.base.loglik(state))

    def shortcut(self, state: np.ndarray, task: str, sensor: str | None = None, arguments: Any = None) -> Any:
        if task not in ("predict", "update"):
            return None
        number = MOTION if task == "predict" else self.names.index(sensor)
        filter = self.filters.get(call_key(number, arguments))
        if filter is None or filter.pool.opaque or (variant := self.variant(filter, state)):
            return None
        if task == "update" and (space := self.reading_space(sensor, arguments)).size != space.dims:
            return None  # its readings need checking first
        return self._single(filter, number, task, variant, arguments)
