"""The numbers that are left out of a program's structure, so that new values of them compile nothing."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from ..compiler.callback import Callback
from ..compiler.program import View
from ..compiler.stored import Slots
from .expression import Expression, Table, Tables


class ConstantPool:
    """Gathers the numbers of a program's `functions`, and tables that belong to none of them."""

    def __init__(self) -> None:
        self.functions: list[Expression] = []
        self.tables = Tables()
        self._identities: tuple[str, ...] = ()
        self.opaque = False  # whether any function runs as Python

    def add(self, function: Expression) -> Expression:
        self.functions.append(function)
        self._identities += (function.identity,)
        if function.opaque:
            self.opaque = True
        return function

    def table(self, values: np.ndarray | Callback) -> Table:
        return self.tables.add(values)

    @property
    def key(self) -> tuple[Hashable, ...]:
        """Equal for pools that differ only in their `constants`."""
        if not self.tables:
            return self._identities
        return *self._identities, *[Callback if isinstance(table, Callback) else table.shape for table in self.tables]

    def constants(self) -> np.ndarray:
        """Every number that is left out of the structure: each function's in turn, then the tables."""
        parts: list[Any] = [[]]
        for each in self.functions:
            parts[-1] += each.constants
            if each.tables:
                parts += [*each.tables.numbers(), []]
        return np.concatenate(parts + self.tables.numbers()) if self.tables or len(parts) > 1 else np.array(parts[0])

    def pending_error(self) -> BaseException | None:
        """What a function that runs as Python has raised since this was last asked."""
        for table in (table for each in self.functions if each.opaque for table in each.tables):
            if isinstance(table, Callback) and (error := table.error):
                table.error = None
                return error
        return None


class Numbers:
    """In memory from `start` on: a function's slots, then its tables."""

    def __init__(self, view: View, start: int, slots: int, tables: Tables) -> None:
        self.view, self.slots = view, Slots(view.part(start, slots))
        self.starts = np.cumsum([start + slots, *map(len, tables.numbers())]).tolist()

    def __getitem__(self, table: Table) -> View:
        return self.view.part(self.starts[table.number], *table.shape)


class Constants(Numbers):
    """The memory that `ConstantPool.constants` fills. Indexing gives the pool's own tables."""

    def __init__(self, pool: ConstantPool, view: View) -> None:
        self.functions, start = {}, 0
        for each in pool.functions:
            self.functions[each] = Numbers(view, start, len(each.constants), each.tables)
            start = self.functions[each].starts[-1]
        super().__init__(view, start, 0, pool.tables)
