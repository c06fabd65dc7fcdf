"""What a program carries from row to row, and how it goes to and from memory.

Unrolled, each entry of a matrix is a variable, and entries between independent groups of states are known zeros that
cost nothing. The groups begin apart, and merge when tracing shows that the model couples them.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...compiler.graph import Value, is_zero
from ...compiler.program import Program, View
from ...compiler.variables import Variables
from ...linalg.factors import merge
from ...linalg.looped import Looped
from ...linalg.workspace import Matrix, Workspace
from .state import Layout


class Coupled(Exception):
    """Groups have merged, so the program must be traced again."""


class Frame:
    """A program being written, with its workspace. Without `groups` it is looped, in rows of `chunk` lanes."""

    def __init__(self, program: Program, n: int, groups: list[int] | None, unknown: bool, chunk: int) -> None:
        self.program, self.n, self.groups = program, n, groups
        self.ws = Looped(program, chunk, unknown, n) if groups is None else Workspace(object, unknown)

    def entries(self, triangle: bool) -> Iterator[tuple[Value, Value]]:
        """The places of a matrix that can vary."""
        for j in self.ws.span(self.n):
            for i in self.ws.span(j if triangle else self.n):
                if self.groups is None or self.groups[i] == self.groups[j]:
                    yield j, i


class Carried:
    """A matrix, or a vector of weights. Kernels may change what `value` gives, which must then be set again."""

    def __init__(self, frame: Frame, start: Matrix, triangle: bool = False) -> None:
        self.frame, self.start, self.triangle = frame, start, triangle
        if frame.groups is not None:
            self.places: list[Any] = list(frame.entries(triangle)) if start.ndim == 2 else list(range(len(start)))
            self.vector = Variables(frame.program, [start[place] for place in self.places])

    @property
    def value(self) -> Matrix:
        if self.frame.groups is None:
            return self.start
        matrix = self.frame.ws.identity(self.frame.n) if self.triangle else self.frame.ws.zeros(*self.start.shape)
        for place, x in zip(self.places, self.vector.value, strict=True):
            matrix[place] = x
        return matrix

    @value.setter
    def value(self, matrix: Matrix) -> None:
        groups = self.frame.groups
        if groups is None:
            if matrix is not self.start:
                self.start[:] = matrix[:]
            return
        if matrix.ndim == 2:
            strays = [(j, i) for (j, i), x in np.ndenumerate(matrix) if groups[i] != groups[j] and not is_zero(x)]
            if strays:
                merge(groups, strays)
                raise Coupled
        self.vector.value = [matrix[place] for place in self.places]


class Belief:
    """A Gaussian in factored form, and the running sums beside it, loaded from a state vector."""

    def __init__(self, frame: Frame, layout: Layout, state: View, is_mode: bool = False) -> None:
        self.frame, self.layout, p, ws, n = frame, layout, frame.program, frame.ws, frame.n
        columns, weights, stored = ws.identity(n), ws.zeros(n), state.part(layout.columns, n, n)
        for j, i in frame.entries(triangle=True):
            columns[j, i] = stored[j, i]
        for j in ws.span(n):
            weights[j] = state[layout.weights + j]
        self.columns, self.weights = Carried(frame, columns, triangle=True), Carried(frame, weights)
        self.mean = Variables(p, state.part(0, layout.weights).read())
        self.sums = Variables(p, state.part(layout.deviance, layout.own - layout.deviance).read())
        self.deviance, self.mantissa, self.time, *doubts = self.sums.variables
        self.doubts = [doubts[i : i + layout.doubt_size] for i in range(0, len(doubts), layout.doubt_size)]
        places = () if is_mode else range(layout.own, layout.chances, layout.own)
        self.modes = [Belief(frame, layout, state.part(place, layout.own), is_mode=True) for place in places]
        self.chances = Variables(p, state.part(layout.chances, len(places)).read())

    def save(self, state: View) -> None:
        layout, n, columns, weights = self.layout, self.frame.n, self.columns.value, self.weights.value
        state.part(0, layout.weights).write(self.mean.value)
        for j in self.frame.ws.span(n):
            state[layout.weights + j] = weights[j]
        for j, i in self.frame.entries(triangle=True):
            state.part(layout.columns, n, n)[j, i] = columns[j, i]
        state.part(layout.deviance, len(self.sums.variables)).write(self.sums.value)
        for i, mode in enumerate(self.modes, 1):
            mode.save(state.part(i * layout.own, layout.own))
        state.part(layout.chances, len(self.modes)).write(self.chances.value)


class Link:
    """The last row's z given this row's: offset + slopes z + noise. It is all that the backward pass needs."""

    def __init__(self, frame: Frame) -> None:
        ws, n = frame.ws, frame.n
        self.offset, self.slopes = Variables(frame.program, [0.0] * n), Carried(frame, ws.identity(n))
        self.columns, self.weights = Carried(frame, ws.identity(n), triangle=True), Carried(frame, ws.zeros(n))
