"""An integrator's control flow, recorded in a program."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from ..compiler import elementary, jit
from ..compiler.graph import Node, Value, select
from ..compiler.program import Program
from ..compiler.variables import Held
from ..linalg.blocks import Block
from ..linalg.lanes import LaneLooped
from ..linalg.looped import Looped
from ..linalg.workspace import Matrix, Workspace
from ..model.loops import Loops

_WRITTEN_OUT = 3  # rows of a full matrix, past which its products are shorter as loops


class RecordedLoops(Loops):
    """In SIMD lanes, each lane takes its own steps. `patterns` says, by role, which entries of an array can vary.

    `width` is that of its values, if the program has one lane and they have more.
    """

    def __init__(self, program: Program, patterns: dict[str, np.ndarray] | None = None, width: int = 0) -> None:
        self.program, self.patterns, self.width = program, patterns or {}, width or program.lanes

    def hold(self, value: object, role: str = "") -> Any:
        if isinstance(value, Block):
            return _HeldBlock(value)
        if not isinstance(value, np.ndarray):
            return self.program.variable(value, self.width)
        return Held(self.program, value, self.patterns.get(role, np.ones(value.shape, bool)), self.width)

    def table(self, count: int, like: Matrix) -> Any:
        return _BlockTable(count, like) if isinstance(like, Block) else _EntryTable(self, count, like.shape)

    def repeat(self, most: Value, wanted: Callable[[], Value] = lambda: True) -> Iterator[Value]:
        return self.program.repeat(most, wanted)

    def when(self, condition: Value) -> Iterator[None]:
        with self.program.when(condition):
            yield

    def seldom(self, condition: Value) -> Iterator[None]:
        graph, lanes = self.program.graph, self.program.row_lanes
        room, graph.limit = graph.limit - len(graph.table), float("inf")
        yield from self.when(condition)
        graph.limit, self.program.row_lanes = len(graph.table) + room, lanes

    def once_known(self, values: Iterable[Value]) -> AbstractContextManager[None]:
        return self.program.earlier(max((x.depth for x in values if type(x) is Node), default=0))

    def split(self, x: Value) -> tuple[Value, Value]:
        return elementary.split(self.program.graph.operand(x))

    def dense_workspace(self, size: int, compact: bool = False) -> Workspace | None:
        program, lanes = self.program, self.program.row_lanes
        if program.is_portable:
            return None
        if size <= _WRITTEN_OUT:
            return Workspace()
        ws = LaneLooped(program) if program.lanes > 1 else Looped(program, lanes if lanes > 1 else jit.lane_count())
        program.row_lanes = lanes
        if compact:
            ws.height = 1
        return ws


class _HeldBlock:
    """Like a variable, under a condition that differs by lane it changes only in those lanes."""

    def __init__(self, block: Block) -> None:
        self.block, self.masks_outside = block, len(block.workspace.program.masks)

    @property
    def value(self) -> Block:
        return self.block

    @value.setter
    def value(self, new: Block) -> None:
        block, program = self.block, self.block.workspace.program
        if len(program.masks) == self.masks_outside:
            block[:] = new[:]
            return
        for j in program.loop(len(block)):
            block[j, :] = [select(program.masks[-1], a, b) for a, b in zip(new[j, :], block[j, :], strict=True)]


class _BlockTable:
    def __init__(self, count: int, like: Block) -> None:
        self.blocks = like.workspace.empty(count, *like.shape)

    def __getitem__(self, k: Value) -> Block:
        return self.blocks[k]

    def __setitem__(self, k: Value, block: Block) -> None:
        self.blocks[k][:] = block[:]


class _EntryTable:
    def __init__(self, loops: RecordedLoops, count: int, shape: tuple[int, ...]) -> None:
        self.shape, self.width, self.view = shape, loops.width, loops.program.scratch(count, *shape, loops.width)

    def __getitem__(self, k: Value) -> np.ndarray:
        entries = [self.view.at(k, *index).load(self.width) for index in np.ndindex(self.shape)]
        return np.array(entries, object).reshape(self.shape)

    def __setitem__(self, k: Value, array: np.ndarray) -> None:
        for index, x in np.ndenumerate(array):
            self.view.at(k, *index).store(x, self.width)
