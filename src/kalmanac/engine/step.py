"""What a method writes: the steps that the engine calls, in a scan or one at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from ..compiler.graph import Value
from ..compiler.program import View
from .failure import BROKEN, Fail

State = TypeVar("State")
Arguments = dict[str, Any]  # each is a value, or an array: a `View` when compiled


def loaded(arguments: Arguments) -> Arguments:
    """With every array read from memory."""
    return {name: x.read() if isinstance(x, View) else x for name, x in arguments.items()}


class MotionCall(NamedTuple):
    arguments: Arguments
    fail: Fail


class SensorCall(NamedTuple):
    """Sensors of one kind may share their code. Then `sensor` names the first, and `number` says which one this is."""

    sensor: str | None
    number: Value  # its place among the model's sensors
    values: View
    arguments: Arguments
    fail: Fail
    out: View | None = None  # what the task keeps for each reading


class Row(Protocol):
    """One row of a scan. In lanes, it is that row of each lane's series."""

    index: Value
    dt: Value
    moves: Value  # whether the motion runs into this row
    out: dict[str, View]  # what the task keeps for each row
    record: View | None  # written on the way forward, and read on the way back

    def fail(self, condition: Value, cause: int = BROKEN) -> None:
        """See `Fail`."""

    def moves_on(self) -> Value:
        """Whether the motion runs on leaving this row, as it is taken to after the last."""

    def whole_readings(self) -> dict[str | None, View] | None:
        """Each sensor's reading, if every sensor has exactly one in every row."""

    def earlier(self, name: str) -> View:
        """What the task kept for the row before."""

    def motion(self, surely: bool = False) -> Iterator[MotionCall]:
        """The move into this row, if there is one. The loop's body runs under that condition."""

    def readings(self, reverse: bool = False) -> Iterator[SensorCall]:
        """Each reading in turn, missing ones too."""


class Step(Generic[State]):
    """A method's steps, for one task in one program. They keep nothing themselves: all that changes is in the state.

    Compiled, each call writes code, and the state is the program's variables or memory.
    """

    is_complete = False  # whether every row that takes these steps moves, and has each of its readings whole

    def load(self, stored: View, target: View) -> State:
        """The state that was `stored`. It will end in `target`, which may be the same, so it can work there."""
        raise NotImplementedError

    def store(self, state: State, target: View) -> None:
        """Put whatever is not there yet in the target."""

    def predict(self, state: State, call: MotionCall) -> None:
        raise NotImplementedError

    def update(self, state: State, call: SensorCall) -> Value:
        """Take in a reading, of which any part may be NaN. Returns False if it was rejected."""
        raise NotImplementedError

    def write(self, state: State, out: dict[str, View], fail: Fail) -> None:
        """Write the belief's summary."""
        raise NotImplementedError

    def record(self, state: State, record: View) -> None:
        """Leave what `backward` will need of this row."""
        raise NotImplementedError

    def backward(self, state: State, row: Row) -> None:
        """Take the smoother's state back through a row, from its record, and write the row's summary."""
        raise NotImplementedError

    def routes(self, state: State, row: Row) -> Iterator[Step[State]]:
        """The steps that take this row. To offer a quicker way for some rows, yield each under its own condition."""
        yield self

    def finish(self, state: State, row: Row, is_shown: bool) -> None:
        """End a row, after its readings."""
        if is_shown:
            self.write(state, row.out, row.fail)

    def depart(self, state: State, fail: Fail) -> None:
        """One call at a time there are no rows to finish, so this comes before each move."""
