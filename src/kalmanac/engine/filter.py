"""A method applied to a model: its declared state, how that starts, and the code of its steps."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..compiler import jit
from ..compiler.cache import kept, noted, recalled
from ..compiler.interpreter import Executor
from ..compiler.program import Program, View
from ..model.distribution import Distribution
from ..model.model import title
from ..timeline.timeline import Timeline
from ..tracing.constants import ConstantPool
from ..tracing.expression import Examples
from ..tracing.function import TracedModel
from .failure import INFEASIBLE, MOTION, Failure, breakdown, infeasible
from .fields import Shape
from .step import Step

# A task says what a scan keeps:
#   "filter", "predicted", "smooth"    a summary of that belief at each row
#   "innovations", "gain"              a report on each reading
#   "record"                           what the backward tasks need of each row
#   "sample"                           paths drawn on the way back
#   "judge"                            on the way back, how well each reading fits all the others
#   "advance", "retrace"               only the state, going forward or back
#   "sweep", "roll"                    the halves of a solver's pass. The first goes back, and needs no records
#   "loglik"                           as "advance", but a breakdown gives NaN, and does not stop the other series
BACKWARD = ("smooth", "sample", "retrace", "judge")


class Context(NamedTuple):
    """A program that is being written, and where its steps come from. `step(constants)` gives those of one series."""

    program: Executor
    filter: Filter
    task: str
    step: Callable[[View], Step[Any]]
    record_size: int


Writer = Callable[..., None]  # writes a program, given a context and hashable options


class Kernels:
    """The compiled programs of one structure, which agree on their `lanes` and on the size of a record."""

    structure: Hashable = None  # a key for it, if that is all that the programs depend on beside the package's source

    def __init__(self, lanes: int = 1, record_size: int = 0) -> None:
        self.lanes, self.record_size = lanes, record_size
        self.compiled: dict[Hashable, jit.Kernel] = {}

    @property
    def choices(self) -> tuple[Any, ...]:
        """What writing a program may settle for the others, in plain types."""
        return self.lanes, self.record_size

    @choices.setter
    def choices(self, choices: tuple[Any, ...]) -> None:
        self.lanes, self.record_size = choices

    def get(self, filter: Filter, write: Writer, task: str, variant: Hashable, *options: Hashable) -> jit.Kernel:
        key = write, task, variant, *options
        if (kernel := self.compiled.get(key)) is None:
            with jit.lock:
                if (kernel := self.compiled.get(key)) is None:
                    written = lambda: (self.program(filter, write, task, variant, *options), self.choices)
                    kernel, self.choices = recalled(self._lasting(key), written)
                    self.compiled[key] = kernel
        return kernel

    def rehearse(self, filter: Filter, write: Writer, task: str, variant: Hashable, *options: Hashable) -> None:
        """Make the choices that writing this program would, and compile nothing."""

        def choices() -> tuple[Any, ...]:
            self.program(filter, write, task, variant, *options).discard()
            return self.choices

        with jit.lock:
            self.choices = noted(self._lasting(("choices", write, task, variant, *options)), choices)

    def _lasting(self, key: Hashable) -> Hashable:
        return self.structure and (self.structure, self.choices, bool(self.compiled), key)

    def program(self, filter: Filter, write: Writer, task: str, variant: Hashable, *options: Hashable) -> Program:
        program = Program(self.lanes)
        step = lambda constants: filter.step(program, constants, task, variant)
        write(Context(program, filter, task, step, self.record_size), *options)
        return program


SomeKernels = TypeVar("SomeKernels", bound=Kernels)


class Filter:
    """`motion` and `sensors` hold examples of the arguments of the functions that will be called. A filter for one call
    has only that function, so the state's layout must not depend on which are there.

    A subclass adds the functions that it needs to the `pool`, and sets the attributes below.
    """

    state_size: int  # numbers
    constants: np.ndarray  # the pool's
    row_cost: float  # multiplications, roughly
    has_fixed_cost = True  # or else calls are timed, so that Ctrl-C never waits long
    shares_sensors = False  # whether the steps can take sensors of one `kind` with one piece of code
    record_size = 0
    dtype: type = float  # of states and records. Python's objects are for steps that are interpreted

    def __init__(self, traced: TracedModel, motion: Examples | None, sensors: dict[str | None, Examples]) -> None:
        self.traced, self.model, self.space, self.pool = traced, traced.model, traced.space, ConstantPool()
        self.motion_arguments = None if motion is None else tuple(motion)
        self.sensor_arguments = {name: tuple(examples) for name, examples in sensors.items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.constants = self.pool.constants()  # callbacks have new handles

    @property
    def key(self) -> tuple[Any, ...]:
        """Equal for filters that compile to the same code."""
        raise NotImplementedError

    def init(self, states: np.ndarray, first: int) -> None:
        """Fill the states, (S, state_size), with the prior. They are those of the series from number `first` on."""
        raise NotImplementedError

    def init_backward(self, states: np.ndarray) -> np.ndarray:
        """The smoother's states at the last row, from the filter's."""
        raise NotImplementedError

    def step(self, program: Executor, constants: View, task: str, variant: Hashable) -> Step[Any]:
        raise NotImplementedError

    def loglik(self, states: np.ndarray) -> Any:
        """Of each state along the leading axes."""
        raise NotImplementedError

    def row_outputs(self, task: str) -> dict[str, Shape]:
        """The arrays that a task keeps for each row."""
        raise NotImplementedError

    def reading_output(self, task: str, sensor: str | None) -> int:
        """How many numbers a task keeps for each of a sensor's readings."""
        return 0

    def kernels(self, task: str, timeline: Timeline | None, starts: np.ndarray | None) -> Kernels:
        """For a scan of this timeline, from these states or the prior. With no timeline, for single calls."""
        key: tuple[object, ...] = type(self), self.key
        return kept(key, lambda: self.keyed(Kernels(record_size=self.record_size), key))

    def keyed(self, kernels: SomeKernels, key: Hashable) -> SomeKernels:
        """Let them be found on disk by this key, unless they would hold code of the user's that no trace shows."""
        spaces = [self.space, *(function.space for function in self.pool.functions)]
        authors = [*self.authors, *(field.manifold for space in spaces for field in space.fields)]
        if all(type(each).__module__.startswith("kalmanac.") for each in authors):
            kernels.structure = key
        return kernels

    @property
    def authors(self) -> tuple[object, ...]:
        """The objects whose methods write its steps."""
        return (self,)

    def variant(self, states: np.ndarray) -> Hashable:
        """What these states need of the code, if it is anything but the usual, which is quicker and then stays."""
        return None

    def kind(self, sensor: str | None) -> Hashable:
        raise NotImplementedError

    def belief(self, state: np.ndarray, task: str) -> Distribution:
        """For a `Replay`: that of a state of the filter's, or if the task is "smooth" of the smoother's."""
        raise NotImplementedError

    def state_bytes(self) -> int:
        return 8 * self.state_size

    def nbytes(self, array: np.ndarray) -> int:
        """The memory that states or records hold."""
        return array.nbytes

    def name(self, sensor: int) -> str:
        """How a message refers to a sensor, by its number, or to the motion."""
        return self.traced.name("motion" if sensor == MOTION else title(list(self.model.sensors)[sensor]))

    def error(self, failure: Failure, where: str, arguments: dict[str, Any]) -> BaseException:
        """A method with causes of its own explains those."""
        raised = self.pool.pending_error()
        if failure.cause == INFEASIBLE:
            return infeasible(where) if raised is None else breakdown("constraint", where, {}, raised)
        return breakdown(self.name(failure.sensor), where, arguments, raised)
