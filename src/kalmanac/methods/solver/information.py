"""What the readings from some row on say of that row's departure δ from the path, as weighted equations

    Σ weightⱼ (rowⱼ · δ - rightⱼ)²

The rows form a unit triangle. This is the filter's own factored form with precisions for variances, so the same
rotations serve. The moving components are eliminated first, and then a move leaves the static rows alone.

There are two right-hand sides: one for the whole Gauss-Newton step, and one that only closes the path's gaps.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ...compiler.graph import total
from ...compiler.program import Program, View
from ...compiler.variables import Held
from ...linalg.factors import Factors
from ...linalg.rotations import triangularize
from ...linalg.workspace import Matrix, Vector, Workspace
from .terms import Partition

CLOSING, WHOLE = range(2)  # the right-hand sides, which come first in the wide part of a row


class Rows:
    """Equations, each in a `narrow` part on what is eliminated first, and a `wide` part on all else."""

    def __init__(self, narrow: Matrix, wide: Matrix, weights: Vector) -> None:
        self.narrow, self.wide, self.weights = narrow, wide, weights


class Information:
    """A triangle of `moving` rows, and the triangle of `static` ones, whose first two pivots are never used."""

    def __init__(self, program: Program, ws: Workspace, partition: Partition, fields: dict[str, View]) -> None:
        self.program, self.ws, self.partition = program, ws, partition
        self.parts: dict[str, Any] = {}
        for name in shapes(partition):
            view = fields[name]
            matrix = ws.identity(view.shape[0]) if name.endswith("triangle") else ws.zeros(*view.shape)
            for place in self._places(name, view):
                matrix[place] = view[place]
            varying = (
                np.tri(view.shape[0], k=-1, dtype=bool) if name.endswith("triangle") else np.ones(view.shape, bool)
            )
            self.parts[name] = matrix if ws.looped else Held(program, matrix, varying)

    def _places(self, name: str, view: View) -> Any:
        for j in self.ws.span(view.shape[0]):
            if len(view.shape) == 1:
                yield j
            else:
                yield from ((j, i) for i in self.ws.span(j if name.endswith("triangle") else view.shape[1]))

    def _get(self, *names: str) -> list[Matrix]:
        return [self.parts[name] if self.ws.looped else self.parts[name].value for name in names]

    def _set(self, **matrices: Matrix) -> None:
        for name, matrix in matrices.items():
            if not self.ws.looped:
                self.parts[name].value = matrix
            elif matrix is not self.parts[name]:
                self.parts[name][:] = matrix[:]

    def store(self, fields: dict[str, View]) -> None:
        for name in self.parts:
            (matrix,) = self._get(name)
            for place in self._places(name, fields[name]):
                fields[name][place] = matrix[place]

    @property
    def moving(self) -> Rows:
        return Rows(*self._get("moving_triangle", "moving_wide", "moving_weights"))

    @moving.setter
    def moving(self, rows: Rows) -> None:
        self._set(moving_triangle=rows.narrow, moving_wide=rows.wide, moving_weights=rows.weights)

    def add(self, rows: Rows) -> None:
        """Take in equations on δ, which are used up."""
        moving = self.moving
        self.fold(moving, rows)
        self.moving = moving

    def fold(self, triangle: Rows, rows: Rows) -> None:
        """Rotate rows into a triangle, in place. What is left of them speaks only of the static components."""
        ws = self.ws
        rotations = triangularize(ws, Factors(triangle.narrow, triangle.weights), Factors(rows.narrow, rows.weights))
        for left, width in ws.panels(self.partition.width):
            rotations.repeat(*(ws.window(each.wide, left, width) for each in (rows, triangle)))
        if self.partition.static:
            with self.program.when(total(ws.values(rows.weights)) > 0):
                static = Factors(*self._get("static_triangle", "static_weights"))
                triangularize(ws, static, Factors(rows.wide, rows.weights))
                self._set(static_triangle=static.columns, static_weights=static.weights)


def shapes(partition: Partition) -> dict[str, tuple[int, ...]]:
    """How it is stored. Of a triangle, only the part below the diagonal is."""
    moving, width = len(partition.moving), partition.width
    return {
        "moving_triangle": (moving, moving),
        "moving_wide": (moving, width),
        "moving_weights": (moving,),
        "static_triangle": (width, width),
        "static_weights": (width,),
    }


def as_equations(fields: dict[str, np.ndarray]) -> np.ndarray:
    """Stored information as rows of unit weight: the right-hand sides, the static components, and the moving ones."""
    *lead, moving, width = fields["moving_wide"].shape
    size = width - 2 + moving
    rows = np.zeros((*lead, size, size + 2))
    rows[..., : width - 2, :width] = fields["static_triangle"][..., 2:, :]
    rows[..., width - 2 :, :width], rows[..., width - 2 :, width:] = fields["moving_wide"], fields["moving_triangle"]
    rows.reshape(*lead, -1)[..., 2 :: size + 3] = 1.0
    rows *= np.sqrt(np.concatenate([fields["static_weights"][..., 2:], fields["moving_weights"]], axis=-1))[..., None]
    return rows
