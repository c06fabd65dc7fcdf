"""A step back that needs no density: follow a particle that arrived nearby, and correct for the gap by regression.

A particle went from `origin` to `arrival`, so a path at x' near that arrival came from

    x = origin + slopes (x' - arrival).

This is exact for a linear Gaussian model at any distance, and for every model as the distance shrinks, which it does
as the count grows. The slopes and the measure of distance are both learnt from the nearest pairs, in a few rounds, so
they are those within one peak of a belief that has several. (Beaumont's adjustment from approximate Bayesian
computation, with Rousseeuw's concentration steps.)
"""

import math

import numpy as np

from ...compiler.graph import (
    Value,
    both,
    call,
    maximum,
    minimum,
    negate,
    reinterpret,
    select,
    total,
)
from ...compiler.program import Program, View
from .stages import Work, gather, look_up, read_points
from .state import WIDTH, Purpose

ROUNDS = 4  # of which the first takes any pair, to learn the whole cloud's shape
_CANDIDATES = 8  # among which each path finds its neighbour
_CORE = 8  # the nearest pairs are this many times fewer than those wanted, and set the scale for the rest
_BIN_SHIFT = 49
_FIRST_BIN = (1023 - 32) * 8
_BINS = 512


def wanted_swaps(count: int) -> float:
    """How many paths should find another parent at each row. It grows, but as a share of the count it falls."""
    return min(count / 2, 16 * math.sqrt(count))


class LastMove:
    """A move as the filter recorded it. An `origin` is a place in `before`, and a particle is a place in `after`."""

    def __init__(self, work: Work) -> None:
        record = work.record
        self.before, self.after = record["points"].at(1 - record.side), record["points"].at(record.side)
        self.draws = record["draws"]
        self.is_resampled = record.is_resampled
        self.is_jittered = record.is_jittered

    def drawn(self, places: Value) -> Value:
        return look_up(self.draws, places)

    def origin_of(self, particles: Value) -> Value:
        return select(both(self.is_resampled, negate(self.is_jittered)), self.drawn(particles), particles)

    def draw_particle(self, places: Value) -> Value:
        """Uniform places as particles, in proportion to their weights as they left."""
        return select(self.is_resampled, places, self.drawn(places))

    def draw_origin(self, places: Value) -> Value:
        return select(self.is_jittered, places, self.drawn(places))


def _neighbours(work: Work) -> tuple[View, View]:
    """Each path's neighbour, and its squared distance. Paths have no weights, so these take their room."""
    return work.state["logs"], work.state["weights"]


def find_neighbours(work: Work) -> None:
    """For each path, the nearest of some particles that came from elsewhere than its own."""
    p, state, space = work.program, work.state, work.space
    move = LastMove(work)
    neighbours, distances = _neighbours(work)
    paths = state["points"].at(state.side)
    rounds = state.rounds
    whitening = [[select(rounds == 0, 0.0, state["whitening"][j, k]) for k in range(j + 1)] for j in range(space.dims)]
    for chunk in work.chunks():
        random = work.random(work.record, Purpose.PAIRING, chunk * ROUNDS + rounds)
        for i in work.blocks(chunk):
            target = read_points(paths, i)
            own = reinterpret(state["draws"].at(i).load(WIDTH))
            nearest = p.variable(own)
            least = p.variable(math.inf)
            own_origin = move.origin_of(own)
            for _ in p.loop(select(rounds == 0, 1, _CANDIDATES)):
                other = move.draw_particle(random.below(work.layout.count))
                gap = space.minus(gather(move.after, other), target)
                distance = total(total(w * x for w, x in zip(row, gap, strict=False)) ** 2 for row in whitening)
                is_nearer = both(distance < least.value, move.origin_of(other) != own_origin)
                nearest.value = select(is_nearer, other, nearest.value)
                least.value = select(is_nearer, distance, least.value)
            neighbours.at(i).store(reinterpret(nearest.value), WIDTH)
            distances.at(i).store(least.value, WIDTH)


def fit_slopes(work: Work) -> None:
    """Regress the nearest pairs' differences of origin on their differences of arrival, and whiten the latter."""
    p, state, n = work.program, work.state, work.space.dims
    squares, products, pairs, fractions = _sum_pairs(work, _set_reach(work))
    for j in p.loop(n):  # a direction in which near pairs never differ, such as a mode's number, becomes a wide gulf
        spread = select(state.rounds == 0, squares[j, j], state["spreads"][j])
        state["spreads"][j] = spread
        squares[j, j] += 1e-12 * squares[j, j] + 1e-16 * spread
    whitening = state["whitening"]
    slopes = state["slopes"]
    _invert_root(p, squares, whitening)
    white = p.scratch(n)
    for k in p.loop(n):
        for j in p.loop(n):
            white[j] = _dot(p, 0, j + 1, whitening[j], _column(products, k))
        is_known = both(pairs > 2 * n, fractions[k] > 0)  # and whole numbers stay whole
        for j in p.loop(n):
            slopes[k, j] = select(is_known, _dot(p, j, n, _column(whitening, j), white), 0.0)
    state.rounds += 1


def _set_reach(work: Work) -> Value:
    """Set the distance that makes up the shortfall, and return that of the pairs to learn from."""
    p, state, n = work.program, work.state, work.space.dims
    counts = work.program.scratch(_BINS + 1)
    for k in p.loop(_BINS + 1):
        counts[k] = 0.0
    for i in p.loop(work.layout.count):
        counts[minimum(maximum((reinterpret(_neighbours(work)[1][i]) >> _BIN_SHIFT) - _FIRST_BIN, 0), _BINS)] += 1.0
    wanted = max(wanted_swaps(work.layout.count), 8.0 * n)
    core = max(wanted / _CORE, 4.0 * n)
    ranks = (core, wanted, state.shortfall)
    passed = p.variable(0.0)
    last_bins = [p.variable(-1) for _ in ranks]
    for k in p.loop(_BINS):
        for rank, last in zip(ranks, last_bins, strict=True):
            last.value = select(both(passed.value < rank, counts[k] > 0), k, last.value)
        passed.value += counts[k]
    near, enough, needed = (reinterpret(last.value + (_FIRST_BIN + 1) << _BIN_SHIFT) for last in last_bins)
    # Within one peak, the count of pairs grows as a power of the distance. Much farther ones lie in another.
    limit = 2 * (wanted / core) ** (2 / n) * near
    state.reach = select(state.shortfall > 0, minimum(needed, limit), 0.0)
    return minimum(enough, limit)


def _sum_pairs(work: Work, reach: Value) -> tuple[View, View, Value, View]:
    """Over the pairs within reach: the mean squares of the arrivals' differences, their mean products with the
    origins', the count, and how far each component of the origins is from whole numbers.
    """
    p, state, space, n = work.program, work.state, work.space, work.space.dims
    move = LastMove(work)
    width = 2 * n + -2 * n % WIDTH
    neighbours, distances = _neighbours(work)
    pairs = p.variable(0.0)
    sums, gaps, fractions = p.scratch(n, width), p.scratch(width), p.scratch(n)
    for k in p.loop(n * width):
        sums.flat()[k] = 0.0
    fractions.write(0.0)
    for i in p.loop(work.layout.count):
        with p.when(distances[i] < reach):
            particles = [reinterpret(each[i]) for each in (neighbours, state["draws"])]
            arrivals = [move.after[k].read() for k in particles]
            origins = [move.before[move.origin_of(k)].read() for k in particles]
            gaps.part(0, 2 * n).write_packed([*space.minus(*arrivals), *space.minus(*origins)], WIDTH)
            for j in p.loop(n):
                for k in p.loop(0, width, WIDTH):
                    sums.at(j, k).store(sums.at(j, k).load(WIDTH) + gaps[j] * gaps.at(k).load(WIDTH), WIDTH)
            parts = [total(abs(origins[0][k] - call("rint", origins[0][k])) for k in span) for span in space.sources()]
            fractions.write(fractions.read() + np.array(parts))
            pairs.value += 1.0
    squares, products = p.scratch(n, n), p.scratch(n, n)
    for j in p.loop(n):
        for k in p.loop(n):
            squares[j, k] = sums[j, k] / maximum(pairs.value, 1.0)
            products[j, k] = sums[j, n + k] / maximum(pairs.value, 1.0)
    return squares, products, pairs.value, fractions


def _dot(p: Program, low: Value, high: Value, a: View, b: View) -> Value:
    so_far = p.variable(0.0)
    for k in p.loop(low, high):
        so_far.value += a[k] * b[k]
    return so_far.value


def _column(matrix: View, k: Value) -> View:
    return View(matrix.program, matrix.memory, matrix.shape[::-1], matrix.strides[::-1], matrix.starts, matrix.shift)[k]


def _invert_root(p: Program, cov: View, whitening: View) -> None:
    """The lower triangle that takes errors to independent unit ones, by Gram and Schmidt. It drops constants."""
    n = cov.shape[0]
    along = p.scratch(n)
    for j in p.loop(n):
        for k in p.loop(j):
            along[k] = _dot(p, 0, k + 1, whitening[k], cov[j])
        rest = cov[j, j] - _dot(p, 0, j, along, along)
        scale = select(rest > 0, 1 / call("sqrt", rest), 0.0)
        for m in p.loop(j):
            whitening[j, m] = -scale * _dot(p, m, j, along, _column(whitening, m))
        whitening[j, j] = scale


def regress(
    work: Work, move: LastMove, first: Value, own: Value, target: np.ndarray
) -> tuple[Value, list[Value], Value]:
    """For a block of paths: the origin that each follows, its earlier point, and whether that is off the origin."""
    state, space = work.state, work.space
    neighbour, distance = (each.at(first).load(WIDTH) for each in _neighbours(work))
    particle = select(distance < state.reach, reinterpret(neighbour), own)
    origin = move.origin_of(particle)
    gap = space.minus(target, gather(move.after, particle))
    start = gather(move.before, origin)
    adjusted = space.plus(start, state["slopes"].read() @ gap)
    is_off = both(total(abs(x) for x in gap) > 0, work.log_feasibility(adjusted) == 0)
    return origin, [select(is_off, *pair) for pair in zip(adjusted, start, strict=True)], is_off
