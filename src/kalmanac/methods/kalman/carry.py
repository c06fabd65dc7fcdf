"""What a program carries from row to row, and how it goes to and from memory.

Unrolled, each entry of a matrix is a variable, and entries between independent groups of states are known zeros that
cost nothing. The groups begin apart, and merge when tracing shows that the model couples them.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...compiler.graph import Value, is_zero, select
from ...compiler.program import Program, View
from ...compiler.variables import Variables
from ...linalg.blocks import BareTriangle
from ...linalg.conditional import Conditional
from ...linalg.factors import Factors, merge
from ...linalg.looped import Looped
from ...linalg.workspace import Matrix, Workspace
from .equations import Belief
from .layout import StateLayout
from .likelihood import LikelihoodSum, NoLikelihood


class Coupled(Exception):
    """Groups have merged, so the program must be written again."""


class Tier:
    """How a program holds its matrices: unrolled in `groups`, or without those looped, in rows of `chunk` lanes.

    With `diffuse`, variances may be infinite. `is_compact` is for a microcontroller: least code, and no likelihood.
    """

    def __init__(
        self, program: Program, n: int, groups: list[int] | None, diffuse: bool, chunk: int, is_compact: bool = False
    ) -> None:
        self.program, self.n, self.groups, self.is_compact = program, n, groups, is_compact
        self.moving = n  # the leading states that the smoother follows from row to row: see `static`
        self.works_in_target = False  # whether a single call turns the triangle where it is to be stored
        self.ws = Looped(program, chunk, diffuse, n) if groups is None else Workspace(object, diffuse)

    def entries(self, triangle: bool) -> Iterator[tuple[Value, Value]]:
        """The places of a matrix that can vary."""
        for j in self.ws.span(self.n):
            for i in self.ws.span(j if triangle else self.n):
                if self.groups is None or self.groups[i] == self.groups[j]:
                    yield j, i

    def copy_triangle(self, source: Matrix | View, target: Matrix | View) -> None:
        if isinstance(self.ws, Looped):
            self.ws.copy_triangle(source, target)
        else:
            for place in self.entries(triangle=True):
                target[place] = source[place]


class Carried:
    """A matrix, or a vector of weights. Kernels may change what `value` gives, which must then be set again."""

    def __init__(self, tier: Tier, start: Matrix, triangle: bool = False) -> None:
        self.tier, self.start, self.triangle = tier, start, triangle
        if tier.groups is not None:
            self.places: list[Any] = list(tier.entries(triangle)) if start.ndim == 2 else list(range(len(start)))
            self.vector = Variables(tier.program, [start[place] for place in self.places])

    @property
    def value(self) -> Matrix:
        if self.tier.groups is None:
            return self.start
        matrix = self.tier.ws.identity(self.tier.n) if self.triangle else self.tier.ws.zeros(*self.start.shape)
        for place, x in zip(self.places, self.vector.value, strict=True):
            matrix[place] = x
        return matrix

    @value.setter
    def value(self, matrix: Matrix) -> None:
        groups = self.tier.groups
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


class CarriedConditional:
    """It starts as the identity."""

    def __init__(self, tier: Tier) -> None:
        ws, m = tier.ws, tier.moving
        self.offset, self.slopes = Variables(tier.program, [0.0] * m), Carried(tier, ws.identity(m, tier.n))
        self.columns, self.weights = Carried(tier, ws.identity(m), triangle=True), Carried(tier, ws.zeros(m))

    @property
    def value(self) -> Conditional:
        return Conditional(self.offset.value, self.slopes.value, Factors(self.columns.value, self.weights.value))

    @value.setter
    def value(self, conditional: Conditional) -> None:
        self.offset.value = conditional.offset
        self.slopes.value = conditional.slopes
        self.columns.value, self.weights.value = conditional.noise


class CarriedBelief:
    def __init__(self, tier: Tier, start: Belief) -> None:
        self.tier, self.mean = tier, Variables(tier.program, start.mean)
        self.columns, self.weights = Carried(tier, start.columns, triangle=True), Carried(tier, start.weights)
        self.previous: CarriedConditional | None = None

    @property
    def belief(self) -> Belief:
        previous = self.previous.value if self.previous else None
        return Belief(self.mean.value, self.columns.value, self.weights.value, previous)

    @belief.setter
    def belief(self, belief: Belief) -> None:
        self.mean.value = belief.mean
        self.columns.value, self.weights.value = belief.factors
        if self.previous and belief.previous:
            self.previous.value = belief.previous

    def write(self, mean: View, weights: View, columns: View, is_in_place: bool) -> None:
        tier, belief = self.tier, Belief(self.mean.value, self.columns.value, self.weights.value)
        mean.write(belief.mean)
        for j in tier.ws.span(tier.n):
            weights[j] = belief.weights[j]
        if not is_in_place and tier.groups and len(set(tier.groups)) > 1:
            columns.write(0.0)  # the places between groups
        tier.copy_triangle(belief.columns, columns)


def _read_belief(tier: Tier, mean: View, weights: View, columns: View, home: View | None = None) -> Belief:
    ws, diagonal = tier.ws, tier.ws.zeros(tier.n)
    triangle = BareTriangle(ws, home) if home and isinstance(ws, Looped) else ws.identity(tier.n)
    tier.copy_triangle(columns, triangle)
    for j in ws.span(tier.n):
        diagonal[j] = weights[j]
    return Belief(mean.read(), triangle, diagonal)


def _belief_views(fields: dict[str, View], prefix: str = "") -> tuple[View, View, View]:
    return fields[prefix + "mean"], fields[prefix + "weights"], fields[prefix + "columns"]


class Challenger(CarriedBelief):
    """The second belief of `recovery`. It lives for `patience` more accepted readings of the `suspect` sensor.

    `failures` is how many of that sensor's readings in a row neither belief has explained.
    """

    def __init__(self, tier: Tier, fields: dict[str, View]) -> None:
        p, ws, n = tier.program, tier.ws, tier.n
        super().__init__(tier, Belief(np.zeros(fields["mean"].shape), ws.empty(n, n), ws.empty(n)))
        self.challenge = Variables(p, fields["challenge"].read())
        self.patience, self.evidence, self.suspect, self.failures = self.challenge.variables
        with p.when(self.is_alive):
            self.belief = _read_belief(tier, *_belief_views(fields, "challenger_"))

    @property
    def is_alive(self) -> Value:
        return self.patience.value > 0

    def drop(self, condition: Value) -> None:
        self.patience.value = select(condition, 0.0, self.patience.value)

    def store(self, fields: dict[str, View]) -> None:
        fields["challenge"].write(self.challenge.value)
        with self.tier.program.when(self.is_alive):
            self.write(*_belief_views(fields, "challenger_"), is_in_place=False)


class KalmanState(CarriedBelief):
    """The state of `layout.StateLayout`, as a program's variables. Each sensor's `doubts` stay in the target."""

    def __init__(self, tier: Tier, layout: StateLayout, stored: View, target: View, is_mode: bool = False) -> None:
        p, ws, fields = tier.program, tier.ws, layout.fields.views(stored)
        home = layout.fields.views(target)["columns"] if tier.works_in_target else None
        super().__init__(tier, _read_belief(tier, *_belief_views(fields), home))
        self.layout, self.is_in_place = layout, stored.memory is target.memory
        sums = fields["deviance"].load(), fields["mantissa"].load()
        self.likelihood = (NoLikelihood if tier.is_compact else LikelihoodSum)(p, ws, *sums)
        self.steady_step = p.variable(fields["steady_step"].load())
        self.watch = Variables(p, fields["watch"].read())
        self.noise_scale: Value | None = None  # a factor on this row's process noise, if the smoother gives one
        self.challenger = Challenger(tier, fields) if layout.may_doubt else None
        if layout.may_doubt:
            self.doubts = layout.fields.views(target)["doubts"]
            if not self.is_in_place:
                _copy(p, fields["doubts"].flat(), self.doubts.flat())
        starts = () if is_mode else range(layout.own, layout.chances.start, layout.own)
        parts = [(stored.part(start, layout.own), target.part(start, layout.own)) for start in starts]
        self.modes = [KalmanState(tier, layout, *part, is_mode=True) for part in parts]
        self.chances = Variables(p, stored.part(layout.chances.start, len(parts)).read())

    def store(self, target: View) -> None:
        layout, fields = self.layout, self.layout.fields.views(target)
        self.write(*_belief_views(fields), self.is_in_place)
        if self.challenger:
            self.challenger.store(fields)
        self.likelihood.store(fields["deviance"], fields["mantissa"])
        fields["steady_step"].write(self.steady_step.value)
        fields["watch"].write(self.watch.value)
        for i, mode in enumerate(self.modes, 1):
            mode.store(target.part(i * layout.own, layout.own))
        target.part(layout.chances.start, len(self.modes)).write(self.chances.value)


def _copy(p: Program, source: View, target: View) -> None:
    (size,) = source.shape
    for i in range(size) if size < 32 else p.loop(size):
        target[i] = source[i]
