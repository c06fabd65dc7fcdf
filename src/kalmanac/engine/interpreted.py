"""A method whose steps are Python, and whose states are Python's objects, in the same scan as any other."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from ..compiler import jit
from ..compiler.interpreter import Interpreter, Stopped
from ..errors import DataError, ModelError
from ..timeline.timeline import Timeline
from .failure import HERE
from .filter import Context, Filter, Kernels, Writer


class Interpreted(Kernels):
    """Each "kernel" runs its writer on the arguments. An error that says `HERE` is told its row."""

    def get(self, filter: Filter, write: Writer, task: str, variant: Hashable, *options: Hashable) -> jit.Kernel:
        def run(*arguments: Any) -> int | None:
            interpreter = Interpreter(arguments)
            step = lambda constants: filter.step(interpreter, constants, task, variant)
            try:
                write(Context(interpreter, filter, task, step, self.record_size), *options)
            except Stopped as stopped:
                return stopped.args[0]
            except (ModelError, DataError) as error:
                if len(interpreter.counters) < 2:
                    raise
                raise Located(error, *interpreter.counters[:2]) from None
            return None

        return run


class Located(Exception):
    """An error, with the series of its block and the row at which a step raised it."""

    def __init__(self, error: Exception, series: int, row: int) -> None:
        self.error, self.series, self.row = error, series, row

    def at(self, timeline: Timeline, first: int) -> Exception:
        self.error.args = (str(self.error).replace(HERE, f"at {timeline.place(self.row, first + self.series)}"),)
        return self.error
