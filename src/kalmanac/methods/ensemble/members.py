"""Arithmetic on a row for each member, in any state space. It is compiled, as NumPy is slow on short rows."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from ...compiler import jit
from ...compiler.program import Program
from ...model.space import Space
from ..sampling.chunks import runs
from ..sampling.cloud import Cloud

Operation = Callable[[Space, np.ndarray, np.ndarray], np.ndarray]

MOST_UNROLLED = 32  # coordinates of a space with angles or rotations
_ROUNDS = 3  # of stepping to the mean of the errors, on such a space


def moved(space: Space, points: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """`Space.plus` on rows, in canonical form. One point, or one step, may stand for all."""
    return points + steps if space.euclidean else _by_rows(_plus, space, points, steps, space.size)


def between(space: Space, points: np.ndarray, origins: np.ndarray) -> np.ndarray:
    """`Space.minus` on rows. One origin may stand for all."""
    return points - origins if space.euclidean else _by_rows(Space.minus, space, points, origins, space.dims)


def centred(space: Space, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The point from which the steps to all the points cancel, and those steps."""
    if not space.euclidean and space.size > MOST_UNROLLED:
        centre = Cloud(space, points).centre
        return centre, between(space, points, centre)
    centre, errors = np.empty(space.size), np.empty((len(points), space.dims))
    kernel = _centrer(space.size) if space.euclidean else _curved_centrer(space)
    jit.checked(kernel(errors, centre, np.ascontiguousarray(points)))
    return centre, errors


def variances(errors: np.ndarray) -> np.ndarray:
    """The unbiased variance of each column, from errors about the mean."""
    found = np.zeros(errors.shape[1])
    jit.checked(_squarer(len(found))(found, errors))
    return found / (len(errors) - 1)


@lru_cache(64)
def inflater(n: int) -> jit.Kernel:
    """A kernel of (out, members, their mean, the factor on their anomalies), for plain numbers."""
    p = Program()
    out, members = p.array("out", ("members", n), writable=True), p.array("members", ("members", n))
    mean, factor = p.array("mean", (n,)), p.number()
    for k in p.loop(p.size("members")):
        for i, width in runs(p, n):
            centre = mean.at(i).load(width)
            out.at(k, i).store(centre + factor * (members.at(k, i).load(width) - centre), width)
    return jit.compile_program(p)


def _plus(space: Space, x: np.ndarray, step: np.ndarray) -> np.ndarray:
    return space.canonical(space.plus(x, step))


def _by_rows(operation: Operation, space: Space, a: np.ndarray, b: np.ndarray, width: int) -> np.ndarray:
    a, b = (np.ascontiguousarray(x).reshape(-1, x.shape[-1]) for x in (a, b))
    out = np.empty((max(len(a), len(b)), width))
    if space.size > MOST_UNROLLED:
        out.T[:] = operation(space, *(np.broadcast_to(x, (len(out), x.shape[1])).T for x in (a, b)))
    else:
        jit.checked(_row_kernel(operation, space, b.shape[1], width)(out, a, b))
    return out


@lru_cache(64)
def _row_kernel(operation: Operation, space: Space, second: int, width: int) -> jit.Kernel:
    p = Program()
    out = p.array("out", ("members", width), writable=True)
    a, b = p.array("a", ("members", space.size)), p.array("b", ("members", second))
    for k in p.loop(p.size("members")):
        out[k] = operation(space, a[k].read(), b[k].read())
    return jit.compile_program(p)


@lru_cache(64)
def _centrer(n: int) -> jit.Kernel:
    p = Program()
    errors, centre = p.array("errors", ("members", n), writable=True), p.array("centre", (n,), writable=True)
    points, sums = p.array("points", ("members", n)), p.scratch(n)
    for k in p.loop(p.size("members")):
        for i, width in runs(p, n):
            sums.at(i).store(sums.at(i).load(width) + points.at(k, i).load(width), width)
    for i in p.loop(n):
        centre[i] = sums[i] / (p.size("members") + 0.0)
    for k in p.loop(p.size("members")):
        for i, width in runs(p, n):
            errors.at(k, i).store(points.at(k, i).load(width) - centre.at(i).load(width), width)
    return jit.compile_program(p)


@lru_cache(64)
def _curved_centrer(space: Space) -> jit.Kernel:
    p = Program()
    errors = p.array("errors", ("members", space.dims), writable=True)
    centre, points = p.array("centre", (space.size,), writable=True), p.array("points", ("members", space.size))
    centre.write(points[0].read())
    for done in p.loop(_ROUNDS + 1):
        origin, sums = centre.read(), [p.variable(0.0) for _ in range(space.dims)]
        for k in p.loop(p.size("members")):
            errors[k] = steps = space.minus(points[k].read(), origin)
            for running, step in zip(sums, steps, strict=True):
                running.value += step
        with p.when(done < _ROUNDS):
            mean = np.array([running.value / (p.size("members") + 0.0) for running in sums])
            centre.write(_plus(space, origin, mean))
    return jit.compile_program(p)


@lru_cache(64)
def _squarer(n: int) -> jit.Kernel:
    p = Program()
    sums, errors = p.array("sums", (n,), writable=True), p.array("errors", ("members", n))
    for k in p.loop(p.size("members")):
        for i, width in runs(p, n):
            sums.at(i).store(sums.at(i).load(width) + errors.at(k, i).load(width) ** 2, width)
    return jit.compile_program(p)
