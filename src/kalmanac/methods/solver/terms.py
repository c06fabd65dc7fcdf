"""The terms of the cost, as the sweep and the rollout both see them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...compiler.graph import Value, call, count_true, divide, is_zero, select
from ...compiler.program import View
from ...engine.fields import Fields
from ...engine.step import MotionCall, SensorCall
from ...linalg.conditional import whiten
from ...linalg.factors import Factors
from ...linalg.looped import Block
from ...linalg.workspace import Matrix
from ...model.gaussian import residuals
from ...tracing.flowing import PATIENCE
from ...tracing.linearization import GaussianFunction
from ..kalman.functions import BoundModel
from ..kalman.observation import without_missing

GAUSSIAN = 1e30  # degrees of freedom
INSIDE = 1e-10  # deviations within a bound at which the penalty begins, so that the path ends up feasible


class Partition(NamedTuple):
    """The error components that the motion changes, those that it leaves, and how many shocks it has."""

    moving: tuple[int, ...]
    static: tuple[int, ...]
    shocks: int

    @property
    def width(self) -> int:
        """Of the part of a row that is not moving: two right-hand sides, then the static components."""
        return 2 + len(self.static)


def reading_fields(dims: int) -> Fields:
    """What is kept for each reading. Its `weight` is given. The sweep writes the rest, at the path that it is about."""
    return Fields(weight=(), final_weight=(), misfit=(), precisions=(dims,))


def entries(matrix: Matrix, rows: Sequence[int], columns: Sequence[int]) -> np.ndarray:
    """Some entries of a matrix, as values."""
    if not isinstance(matrix, Block):
        return np.asarray(matrix, object)[np.ix_(rows, columns)]
    return np.fromiter([matrix[j, i] for j in rows for i in columns], object).reshape(len(rows), len(columns))


def transposed(matrix: Matrix, rows: Sequence[int], columns: Sequence[int], out: Matrix, at: int) -> None:
    """Write out[i, at + j] = matrix[rows[j], columns[i]], for a matrix in memory."""
    p = matrix.workspace.program
    tables = [p.table(np.array(each)) for each in (rows, columns)]
    for i in p.loop(len(columns)):
        for j in p.loop(len(rows)):
            out[i, at + j] = matrix[tables[0][j], tables[1][i]]


def motion_of(bound: BoundModel, move: MotionCall, patience: Value) -> GaussianFunction:
    return bound.function(bound.model.motions[0], move.arguments | {PATIENCE: patience})


def shock_columns(motion: GaussianFunction, x: np.ndarray, moving: Sequence[int]) -> np.ndarray:
    """The columns of L at x, in the moving components. There is always at least one."""
    local, ws, found = motion.at(x), motion.ws, []
    for columns, weights in (local.noise, *local.extra):
        for j, weight in enumerate(ws.values(weights)):
            if not is_zero(weight):
                column = np.equal(moving, j) * 1.0 if columns is None else entries(columns, [j], moving)[0]
                found.append([call("sqrt", weight) * entry for entry in column.tolist()])
    return np.array(found or [[0.0] * len(moving)], object)


class Residual(NamedTuple):
    """A reading's errors, made independent. They are zero where it is missing."""

    errors: np.ndarray
    present: list[Value]
    noise: Factors
    slopes: Matrix  # by columns, and not yet made independent

    @property
    def size(self) -> Value:
        return count_true(self.present)


def residual(
    sensor: GaussianFunction, reading: np.ndarray, x: np.ndarray, about: np.ndarray, jacobian: Matrix = None
) -> Residual:
    """At x, with the noise taken at `about`: were it to follow x, the cost would fall by going where noise is large."""
    ws, space = sensor.ws, sensor.traced.space
    _, _, columns, matrix, _ = sensor.traced.arrays
    local = sensor.at(x if columns is None and matrix is None else about)
    expected = local.offset if x is about or (columns is None and matrix is None) else sensor.mean(x)
    errors, present = residuals(space, reading, expected)
    slopes = ws.zeros(1, space.dims) if jacobian is None else jacobian
    local = without_missing(ws, local._replace(slopes=slopes), present, is_gaussian=False)
    return Residual(ws.values(whiten(ws, local.noise.columns, ws.given(errors))), present, local.noise, local.slopes)


def degrees_of(bound: BoundModel, sensor: GaussianFunction, call_: SensorCall, x: np.ndarray, gated: Value) -> Value:
    """The degrees of freedom of a reading's cost, which are `gated` under a gate, or None if it is plainly Gaussian."""
    if (df := sensor.df(x)) is not None:
        return df
    return gated if bound.model.may_doubt(call_.sensor) else None


def reading_cost(misfit: Value, count: Value, df: Value | None) -> Value:
    """Twice the cost of a reading whose whitened errors have this sum of squares."""
    return misfit if df is None else (df + count) * call("log1p", divide(misfit, df))


class Limit(NamedTuple):
    """One side of one component of a constraint, or both if it is an equality. It holds where `excess` ≤ 0."""

    function: GaussianFunction
    component: int
    sign: float
    excess: Value
    is_equality: bool


def limits(bound: BoundModel, x: np.ndarray) -> Iterator[Limit]:
    for expression, table, sides in bound.model.constraints:
        function, bounds = bound.function(expression, {}), bound.table(table).read().reshape(2, -1)
        below, above = (expression.space.minus(function.mean(x), each) for each in bounds)
        for i, side in enumerate(sides):
            if side.upper:
                yield Limit(function, i, 1.0, above[i], side.is_equality)
            if side.lower and not side.is_equality:
                yield Limit(function, i, -1.0, -below[i], False)


def limit_count(constraints: Sequence) -> int:
    return sum(side.upper + (side.lower and not side.is_equality) for each in constraints for side in each.sides)


def violation(limit: Limit, kept: View) -> Value:
    """How far a limit is from where it costs nothing. `kept` has its precision and its margin, from the sweep."""
    excess = limit.excess + kept[1]
    return excess if limit.is_equality else select(excess > 0, excess, 0.0)
