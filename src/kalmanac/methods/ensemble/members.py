"""Arithmetic on a row for each member, in any state space. It is compiled, as NumPy is slow on short rows."""

from typing import Any

import numpy as np

from ...compiler.graph import Value, across_lanes
from ...compiler.program import Program, View
from ...model.space import Space
from ..sampling.chunks import LANES
from ..sampling.cloud import Cloud
from ..sampling.fragment import Array, empty, fragment, length, row

MOST_UNROLLED = 32  # coordinates of a space with angles or rotations
_ROUNDS = 3  # of stepping to the mean of the errors, on such a space


def compiles(space: Space) -> bool:
    """Whether this arithmetic can be part of a program."""
    return space.euclidean or space.size <= MOST_UNROLLED


def moved(space: Space, points: Array, steps: Array | None, scale: Value = 1.0, out: Any = None) -> Any:
    """`Space.plus` on rows, in canonical form. One point, or one step, may stand for all, and None is no step."""
    out = empty(points, _count(points, steps), space.size) if out is None else out
    if compiles(space):
        _plus(out, _packed(points), _packed(steps), scale, space=space)
    else:
        x = _columns(points, len(out))
        out.T[:] = space.canonical(x if steps is None else space.plus(x, scale * _columns(steps, len(out))))
    return out


def between(space: Space, points: Any, origins: Any) -> Any:
    """`Space.minus` on rows. One origin may stand for all."""
    if space.euclidean:
        return points - origins
    out = empty(points, count := _count(points, origins), space.dims)
    if compiles(space):
        _minus(out, _packed(points), _packed(origins), space=space)
    else:
        out.T[:] = space.minus(_columns(points, count), _columns(origins, count))
    return out


def centred(space: Space, points: Any, centre: Any = None) -> tuple[Any, Any]:
    """The point from which the steps to all the points cancel, and those steps."""
    centre = empty(points, space.size) if centre is None else centre
    if not compiles(space):
        centre[:] = Cloud(space, points).centre
        return centre, between(space, points, centre)
    errors = empty(points, points.shape[0], space.dims)
    if space.euclidean:
        _centre(errors, centre, _packed(points))
    else:
        _centre_curved(errors, centre, _packed(points), space=space)
    return centre, errors


def variances(errors: Any, out: Any = None) -> Any:
    """The unbiased variance of each column, from errors about the mean."""
    _variances(out := empty(errors, errors.shape[1]) if out is None else out, errors)
    return out


def _count(*arrays: Array | None) -> int:
    return max(x.shape[0] if x is not None and len(x.shape) > 1 else 1 for x in arrays)


def _packed(array: Array | None) -> Array | None:
    return np.ascontiguousarray(array) if isinstance(array, np.ndarray) else array


def _columns(array: Any, count: int) -> np.ndarray:
    return np.broadcast_to(array, (count, array.shape[-1])).T


@fragment(outputs=1)
def _plus(p: Program, out: View, points: View, steps: View | None, scale: Value, *, space: Space) -> None:
    for k in p.loop(length(out)):
        if not space.euclidean:
            x = row(points, k).read()
            out[k] = space.canonical(x if steps is None else space.plus(x, scale * row(steps, k).read()))
            continue
        for i, width in p.runs(space.size, LANES):
            step = 0.0 if steps is None else scale * row(steps, k).at(i).load(width)
            out.at(k, i).store(row(points, k).at(i).load(width) + step, width)


@fragment(outputs=1)
def _minus(p: Program, out: View, points: View, origins: View, *, space: Space) -> None:
    for k in p.loop(length(out)):
        out[k] = space.minus(row(points, k).read(), row(origins, k).read())


def _sum_columns(p: Program, out: View, matrix: View, power: int, divisor: Value) -> None:
    """Row by row, which suits the cache however long the rows are."""
    size = out.shape[0]
    for i, width in p.runs(size, LANES):
        out.at(i).store(0.0, width)
    for k in p.loop(length(matrix)):
        for i, width in p.runs(size, LANES):
            out.at(i).store(out.at(i).load(width) + matrix.at(k, i).load(width) ** power, width)
    for i, width in p.runs(size, LANES):
        out.at(i).store(out.at(i).load(width) / (divisor + 0.0), width)


@fragment(outputs=2)
def _centre(p: Program, errors: View, centre: View, points: View) -> None:
    _sum_columns(p, centre, points, 1, length(points))
    for k in p.loop(length(points)):
        for i, width in p.runs(centre.shape[0], LANES):
            errors.at(k, i).store(points.at(k, i).load(width) - centre.at(i).load(width), width)


@fragment(outputs=2)
def _centre_curved(p: Program, errors: View, centre: View, points: View, *, space: Space) -> None:
    mean = p.scratch(space.dims)
    centre.write(points[0].read())
    for done in p.loop(_ROUNDS + 1):
        _minus(errors, points, centre, space=space)
        with p.when(done < _ROUNDS):
            _sum_columns(p, mean, errors, 1, length(points))
            centre.write(space.canonical(space.plus(centre.read(), mean.read())))


@fragment(outputs=1)
def _variances(p: Program, out: View, errors: View) -> None:
    _sum_columns(p, out, errors, 2, length(errors) - 1)


@fragment()
def checksum(p: Program, matrix: View) -> tuple[Value]:
    """The sum of the entries, which is finite only if they all are."""
    wide, narrow = p.variable(0.0, LANES), p.variable(0.0, 1)
    for k in p.loop(length(matrix)):
        for i, width in p.runs(matrix.shape[1], LANES):
            running = wide if width > 1 else narrow
            running.value += matrix.at(k, i).load(width)
    return (across_lanes(wide.value, LANES) + narrow.value,)
