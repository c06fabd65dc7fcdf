"""Find the detections near each track without trying every pair.

The detections are cut into strips of equal count along one axis and sorted along another within each, so a track
bisects its way to its neighbours however unevenly they lie.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from ...compiler import jit
from ...compiler.graph import INT, Value, call, minimum, select, total
from ...compiler.program import Program
from ...errors import DataError
from ...model.manifold import Manifold
from ...model.space import Space

MOST_PAIRS = 20_000_000  # about a gigabyte by the time that they are assigned


@cache
def _axes(space: Space) -> list[tuple[int, int]]:
    """The coordinate and the error component of two axes to sort by. Angles wrap, so they cannot serve."""
    plain = [
        pair
        for _, manifold, coordinates, errors in space.fields
        if type(manifold) is Manifold
        for pair in zip(range(space.size)[coordinates], range(space.dims)[errors], strict=True)
    ]
    return (plain * 2)[:2]


def _bisect(p: Program, low: Value, high: Value, before: Callable[[Value], Value]) -> Value:
    """The first index from `low` to `high` that is not `before` the place sought."""
    first, last = p.variable(low), p.variable(high)
    for _ in p.loop(64):
        p.leave(first.value >= last.value)
        middle = (first.value + last.value) >> 1
        right = before(middle)
        first.value, last.value = select(right, middle + 1, first.value), select(right, last.value, middle)
    return first.value


@cache
def _search(space: Space) -> jit.Kernel:
    """Writes as many pairs as there is room for, and returns how many there are."""
    p, m, axes = Program(), space.dims, _axes(space)
    expected, covs = p.array("expected", ("tracks", space.size)), p.array("covs", ("tracks", m, m))
    readings, order = p.array("readings", ("readings", space.size)), p.array("order", ("readings",), kind=INT)
    edges, width, limit = p.array("edges", ("strips",)), p.number(INT), p.number()
    tracks, rows = (p.array(name, ("room",), writable=True, kind=INT) for name in ("tracks", "rows"))
    count = p.variable(0)
    for k in p.loop(p.size("tracks")):
        centre, reach = expected[k].read(), [call("sqrt", limit * covs[k, i, i]) for i in range(m)]
        spans = [(centre[at] - reach[i], centre[at] + reach[i]) for at, i in axes] or [(-math.inf, math.inf)] * 2
        (left, right), (low, high), along = *spans, axes[1][0] if axes else 0
        first = _bisect(p, 1, p.size("strips"), lambda s, left=left: edges[s] < left) - 1  # type: ignore[misc]
        for strip in p.loop(first, p.size("strips")):
            p.leave(edges[strip] > right)
            end = minimum((strip + 1) * width, p.size("readings"))
            start = _bisect(p, strip * width, end, lambda j, a=along, low=low: readings[j, a] < low)  # type: ignore[misc]
            for j in p.loop(start, end):
                p.leave(readings[j, along] > high)
                errors = space.minus(readings[j].read(), centre)
                with p.when(total(select(abs(e) > r, 1.0, 0.0) for e, r in zip(errors, reach, strict=True)) == 0):
                    with p.when(count.value < p.size("room")):
                        tracks[count.value], rows[count.value] = k, order[j]
                    count.value += 1
    p.stop(True, count.value)
    return jit.compile_program(p)


def nearby(space: Space, expected: np.ndarray, covs: np.ndarray, readings: np.ndarray, limit: float) -> np.ndarray:
    """Tracks and readings, (2, pairs), whose every component is within √limit standard deviations."""
    count, axes = len(readings), _axes(space)
    width = 2 * math.isqrt(count) + 8
    across, along = (axes[0][0], axes[1][0]) if axes else (0, 0)
    order = readings[:, across].argsort()
    edges, keys = readings[order[::width], across], np.full(-(-count // width) * width, np.inf)
    keys[:count] = readings[order, along]
    within = keys.reshape(-1, width).argsort(axis=1) + np.arange(0, count, width)[:, None]
    order = order[within.ravel()[:count]]
    room, ordered = 8 * (len(expected) + count), readings.take(order, 0)
    while True:
        pairs = np.empty((2, room), np.int64)
        found = jit.checked(_search(space)(expected, covs, ordered, order, edges, width, limit, pairs[0], pairs[1]))
        if found <= room:
            return pairs[:, :found]
        if found > MOST_PAIRS:
            raise DataError(
                f"{len(expected):,} tracks and {count:,} detections lie so close together that {found:,} pairs could "
                f"match, and the limit is {MOST_PAIRS:,}: remove duplicate detections, or lower the model's noise"
            )
        room = found
