"""The matching of tracks to detections with the greatest total gain. Staying unmatched gains nothing."""

import numpy as np
from scipy import sparse  # which loads `csgraph` when a large frame first needs it
from scipy.optimize import linear_sum_assignment

from ...compiler import jit
from ...compiler.cache import kernel
from ...compiler.graph import INT, Value, both, maximum, minimum
from ...compiler.program import Program

ROUNDS = 4  # of settling the clear cases; each uncovers fewer
BATCH = 400  # pairs that go to the solver together, because a call costs more than a small cluster does
SPARSE = 20  # a cluster whose matrix would have this many cells for each pair is not written out


@kernel
def _settle() -> Program:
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
    for side, own in enumerate(chosen):
        for k in p.loop(p.size(f"side{side}")):
            own[k] = -1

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
    return p


def _renumbered(indices: np.ndarray) -> tuple[np.ndarray, int]:
    """The indices as 0, 1, 2… in order, and how many differ. `np.unique` takes several times as long."""
    (distinct,) = np.bincount(indices).nonzero()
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
        matched, partners = sparse.csgraph.min_weight_full_bipartite_matching(sparse.coo_array((costs, places)).tocsr())
    partner = np.full(height, -1)
    partner[matched] = partners
    return partner[tracks] == rows


def _batches(tracks: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    """The pairs in groups of whole clusters, so that no two groups share a track or a detection."""
    height = tracks.max() + 1
    size = height + rows.max() + 1
    graph = sparse.coo_array((np.ones(len(rows), bool), (tracks, height + rows)), (size, size))
    cluster = sparse.csgraph.connected_components(graph, directed=False)[1][tracks]
    order, ends = cluster.argsort(kind="stable"), np.bincount(cluster).cumsum()
    cuts = np.unique(ends[ends.searchsorted(np.arange(BATCH, len(rows), BATCH))])
    return np.split(order, cuts[cuts < len(rows)])


def assign(tracks: np.ndarray, rows: np.ndarray, gains: np.ndarray, height: int, width: int) -> np.ndarray:
    """The places of the matched pairs, in order of track. There are `height` tracks and `width` detections."""
    by_track, by_row, opened = np.empty(height, np.int64), np.empty(width, np.int64), np.empty(len(gains), np.int64)
    tops = np.zeros((height, 2)), np.zeros((width, 2))
    opened = opened[: jit.checked(_settle()(tracks, rows, gains, opened, by_track, by_row, *tops))]
    if len(opened):
        batches = [slice(None)] if len(opened) <= BATCH else _batches(tracks[opened], rows[opened])
        for batch in batches:
            pairs = opened[batch]
            taken = pairs[_solve(tracks[pairs], rows[pairs], gains[pairs])]
            by_track[tracks[taken]] = taken
    return by_track[by_track >= 0]
