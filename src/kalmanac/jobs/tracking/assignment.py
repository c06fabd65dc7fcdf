"""The matching of tracks to detections with the greatest total gain. Staying unmatched gains nothing."""

from functools import cache

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, min_weight_full_bipartite_matching

from ...compiler import jit
from ...compiler.graph import INT, Value, both, maximum, minimum
from ...compiler.program import Program

ROUNDS = 4  # of settling the clear cases; each uncovers fewer
BATCH = 400  # pairs that go to the solver together, because a call costs more than a small cluster does
SPARSE = 20  # a cluster whose matrix would have this many cells for each pair is not written out


@cache
def _settle() -> jit.Kernel:
    """Takes the pairs that beat their track's and their detection's next best together, which no optimum can lack.

    It lists the pairs that are still open, and returns their count.
    """
    p = Program()
    ends = [p.array(name, ("pairs",), kind=INT) for name in ("tracks", "rows")]
    gains, opened = p.array("gains", ("pairs",)), p.array("opened", ("pairs",), writable=True, kind=INT)
    chosen = [p.array(f"chosen{side}", (f"side{side}",), writable=True, kind=INT) for side in range(2)]
    tops = [p.array(f"tops{side}", (f"side{side}", 2), writable=True) for side in range(2)]
    count = p.variable(p.size("pairs"))
    for k in p.loop(count.value):
        opened[k] = k

    def free(k: Value) -> Value:
        return both(chosen[0][ends[0][k]] < 0, chosen[1][ends[1][k]] < 0)

    for _ in p.loop(ROUNDS):
        before = count.value
        for i in p.loop(before):
            k = opened[i]
            for top, end in zip(tops, ends, strict=True):
                best, second = (two := top[end[k]]).read()
                two.write([maximum(best, gains[k]), maximum(second, minimum(best, gains[k]))])
        for i in p.loop(before):
            k = opened[i]
            (a, next_a), (b, next_b) = (top[end[k]].read() for top, end in zip(tops, ends, strict=True))
            gain = gains[k]
            with p.when((gain > 0) & (gain >= a) & (gain >= b) & (gain >= next_a + next_b) & free(k)):
                chosen[0][ends[0][k]] = chosen[1][ends[1][k]] = k
        count.value = 0
        for i in p.loop(before):
            k = opened[i]
            tops[0][ends[0][k]] = tops[1][ends[1][k]] = 0.0
            with p.when((gains[k] > 0) & free(k)):
                opened[count.value] = k
                count.value += 1
    p.stop(True, count.value)
    return jit.compile_program(p)


def _renumbered(indices: np.ndarray) -> tuple[np.ndarray, int]:
    """The indices as 0, 1, 2… in order, and how many differ."""
    if len(indices) <= 2 * BATCH:
        distinct = np.array(sorted(set(indices.tolist())))
    else:
        distinct = np.flatnonzero(np.bincount(indices))
    return distinct.searchsorted(indices), len(distinct)


def _solve(tracks: np.ndarray, rows: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Which of these pairs the best matching has."""
    (tracks, height), (rows, width) = _renumbered(tracks), _renumbered(rows)
    if height * width <= max(SPARSE * len(gains), 4 * BATCH**2):
        matrix = np.zeros((height, width))
        matrix[tracks, rows] = gains
        matched, partners = linear_sum_assignment(matrix, maximize=True)
    else:
        # Each track gets a column of its own for "unmatched". On costs that are not whole, this solver can stall.
        own, whole = np.arange(height), np.rint(gains * 1024)
        costs = whole.max() + 1 - np.concatenate([whole, np.zeros(height)])
        places = np.concatenate([tracks, own]).astype(np.int32), np.concatenate([rows, width + own]).astype(np.int32)
        matched, partners = min_weight_full_bipartite_matching(coo_array((costs, places)).tocsr())
    partner = np.full(height, -1)
    partner[matched] = partners
    return partner[tracks] == rows


def _batches(tracks: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    """The pairs in groups of whole clusters, so that no two groups share a track or a detection."""
    height = tracks.max() + 1
    size = height + rows.max() + 1
    graph = coo_array((np.ones(len(rows), bool), (tracks, height + rows)), (size, size))
    cluster = connected_components(graph, directed=False)[1][tracks]
    order, ends = cluster.argsort(kind="stable"), np.bincount(cluster).cumsum()
    cuts = np.unique(ends[ends.searchsorted(np.arange(BATCH, len(rows), BATCH))])
    return np.split(order, cuts[cuts < len(rows)])


def assign(pairs: np.ndarray, gains: np.ndarray, tracks: int, detections: int) -> np.ndarray:
    """The places, among `pairs` of shape (2, P), of those that are matched."""
    chosen, opened = np.full(tracks + detections, -1), np.empty(len(gains), np.int64)
    tops = np.zeros((tracks + detections, 2))
    sides = chosen[:tracks], chosen[tracks:], tops[:tracks], tops[tracks:]
    opened = opened[: jit.checked(_settle()(pairs[0], pairs[1], gains, opened, *sides))]
    if len(opened):
        groups = [opened] if len(opened) <= BATCH else [opened[each] for each in _batches(*pairs[:, opened])]
        for group in groups:
            taken = group[_solve(pairs[0][group], pairs[1][group], gains[group])]
            chosen[pairs[0][taken]] = taken
    return sides[0][sides[0] >= 0]
