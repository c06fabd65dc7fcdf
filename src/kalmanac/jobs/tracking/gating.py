"""Find the detections near each track without trying every pair.

The detections are cut into strips of equal count along one axis and sorted along another within each, so a track
bisects its way to its neighbours however unevenly they lie.
"""

import math
from functools import cache

import numpy as np

from ...compiler import jit
from ...compiler.cache import kernel
from ...compiler.graph import INT, Value, count_true, minimum, select
from ...compiler.program import Program, View
from ...errors import DataError
from ...model.gaussian import Gaussian
from ...model.manifold import Manifold
from ...model.space import Space

ONE_STRIP = 400  # readings; for so few, a second sort costs more than it saves
_EVERYWHERE = np.array([[-np.inf]])
MOST_PAIRS = 20_000_000  # about a gigabyte by the time that they are assigned


def plain_space(dims: int) -> Space:
    return Gaussian(np.zeros(dims), std=1).space


def _axes(space: Space) -> list[tuple[int, int]]:
    """The coordinate and the error component of two axes to sort by. Angles wrap, so they cannot serve."""
    plain = [
        pair
        for _, manifold, coordinates, errors in space.fields
        if type(manifold) is Manifold
        for pair in zip(range(space.size)[coordinates], range(space.dims)[errors], strict=True)
    ]
    return (plain * 2)[:2]


def _bisect(p: Program, low: Value, high: Value, table: View, column: int, key: Value) -> Value:
    """The first row from `low` to `high` whose entry in the sorted column is at least the key."""
    first, last = p.variable(low), p.variable(high)
    for _ in p.loop(64):
        p.leave(first.value >= last.value)
        middle = (first.value + last.value) >> 1
        right = table[middle, column] < key
        first.value, last.value = select(right, middle + 1, first.value), select(right, last.value, middle)
    return first.value


@kernel
def _search(size: int, curved: Space | None) -> Program:
    """Writes as many pairs as there is room for, and returns how many there are."""
    space = plain_space(size) if curved is None else curved
    p, axes = Program(), _axes(space)
    expected, reaches = p.array("expected", ("tracks", space.size)), p.array("reaches", ("tracks", space.dims))
    readings, order = p.array("readings", ("readings", space.size)), p.array("order", ("readings",), kind=INT)
    edges, width = p.array("edges", ("strips", 1)), p.number(INT)
    tracks, rows = (p.array(name, ("room",), writable=True, kind=INT) for name in ("tracks", "rows"))
    count, along = p.variable(0), axes[1][0] if axes else 0
    for k in p.loop(p.size("tracks")):
        centre, reach = expected[k].read(), reaches[k].read()
        (left, low), (right, high) = (
            [centre[at] + side * reach[i] for at, i in axes] or [side * math.inf] * 2 for side in (-1, 1)
        )
        first = _bisect(p, 1, p.size("strips"), edges, 0, left) - 1
        for strip in p.loop(first, p.size("strips")):
            p.leave(edges[strip, 0] > right)
            end = minimum((strip + 1) * width, p.size("readings"))
            start = _bisect(p, strip * width, end, readings, along, low)
            for j in p.loop(start, end):
                p.leave(readings[j, along] > high)
                errors = space.minus(readings[j].read(), centre)
                with p.when(count_true(abs(e) > r for e, r in zip(errors, reach, strict=True)) == 0):
                    with p.when(count.value < p.size("room")):
                        tracks[count.value], rows[count.value] = k, order[j]
                    count.value += 1
    p.stop(True, count.value)
    return p


@cache
def _plan(space: Space) -> tuple[int, int, Space | None]:
    """The coordinates to sort by, and the space unless it is plain, as all plain ones of a size share a kernel."""
    (across, _), (along, _) = _axes(space) or [(0, 0)] * 2
    return across, along, None if all(type(field.manifold) is Manifold for field in space.fields) else space


def _strips(readings: np.ndarray, across: int, along: int) -> tuple[np.ndarray, np.ndarray, int]:
    """The readings' order, where each strip begins, and how many readings a strip has."""
    count = len(readings)
    if count <= ONE_STRIP:
        return readings[:, along].argsort(), _EVERYWHERE, count
    order, width = readings[:, across].argsort(), 2 * math.isqrt(count)
    keys = np.full(-(-count // width) * width, np.inf)
    keys[:count] = readings[order, along]
    within = keys.reshape(-1, width).argsort(axis=1) + np.arange(0, count, width)[:, None]
    return order[within.ravel()[:count]], readings[order[::width], across, None], width


def nearby(
    space: Space, expected: np.ndarray, reaches: np.ndarray, readings: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The tracks and the rows of the pairs whose every component is within its reach."""
    count = len(readings)
    across, along, curved = _plan(space)
    order, edges, width = _strips(readings, across, along)
    ordered = readings.take(order, 0)
    room = 8 * (len(expected) + count)
    while True:
        tracks, rows = np.empty(room, np.int64), np.empty(room, np.int64)
        found = jit.checked(_search(space.size, curved)(expected, reaches, ordered, order, edges, width, tracks, rows))
        if found <= room:
            return tracks[:found], rows[:found]
        if found > MOST_PAIRS:
            raise DataError(
                f"{len(expected):,} tracks and {count:,} detections lie so close together that {found:,} pairs could "
                f"match, and the limit is {MOST_PAIRS:,}: remove duplicate detections, or lower the model's noise"
            )
        room = found
