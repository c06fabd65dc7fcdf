"""The parts of a particle filter that do not depend on the model: weights, moments and resampling.

Each works on chunks of particles, so threads share it, and it runs while the model's own results are still in cache.
"""

import math
from functools import cache, lru_cache, partial, reduce
from typing import NamedTuple

import numpy as np

from ...compiler import jit, memory
from ...compiler.elementary import plain_exp
from ...compiler.entry import REFUSED
from ...compiler.graph import (
    FLOAT,
    INT,
    Value,
    both,
    call,
    convert,
    either,
    lane,
    maximum,
    minimum,
    pack,
    reinterpret,
    select,
    total,
)
from ...compiler.program import Program
from ...model.manifold import Circle
from ...model.space import Space
from ..sampling.chunks import (
    CHUNK,
    LANES,
    Job,
    blocks,
    chunk_blocks,
    chunk_count,
    over_chunks,
    read_block,
    runs,
)

_NO_GAIN = np.zeros(LANES)
_LOWEST = -1e300  # the peak of a chunk that has no weight
_NEGLIGIBLE = -300.0  # a log weight, beside the peak


class Tally(NamedTuple):
    """`log_total` is -inf if no particle has weight, and NaN if some weight is not a number."""

    logs: np.ndarray
    log_total: float
    ess: float
    mean: np.ndarray
    cov: np.ndarray
    relative: np.ndarray  # each weight, beside the heaviest of its chunk
    chunks: np.ndarray  # for each chunk, what brings those to shares of one, and the share up to its end

    @property
    def weights(self) -> np.ndarray:
        return self.relative * self.chunks[:, 0].repeat(LANES * CHUNK)[: len(self.relative)]


@lru_cache(50)
def _layout(space: Space) -> tuple[list[int], tuple[np.ndarray, ...], int]:
    """The errors that are angles, the pairs of errors, and how many sums they all take."""
    angles = [i for f in space.fields if isinstance(f.manifold, Circle) for i in range(space.dims)[f.errors]]
    pairs = np.tril_indices(space.dims)
    return angles, pairs, 2 + space.dims + len(pairs[0]) + 2 * len(angles)


def _weight(excess: Value) -> Value:
    return select(excess < _NEGLIGIBLE, 0.0, plain_exp(excess))


@lru_cache(50)
def _summing(space: Space) -> jit.Kernel:
    """For each chunk: the sums of its weights, of their squares and of their products with errors; then its peak."""
    p, (angles, pairs, count) = Program(LANES), _layout(space)
    logs, weights = (p.array(name, ("blocks", LANES), writable=True) for name in ("logs", "weights"))
    sums = p.array("sums", ("chunks", count + 1), writable=True)
    before, gained = (p.array(name, ("blocks", LANES)) for name in ("before", "gained"))
    points, anchor = p.array("points", ("blocks", LANES, space.size)), p.array("anchor", (space.size,)).read()
    low, high = p.number(INT), p.number(INT)
    for chunk in p.loop(maximum(low, 0), minimum(high, p.size("chunks"))):
        peaks = p.variable(_LOWEST)
        for b in chunk_blocks(p, chunk):
            old = before.at(b).load(LANES)
            new = select(old == -math.inf, old, old + gained.at(b).load(LANES))
            logs.at(b).store(new, LANES)
            peaks.value = maximum(peaks.value, new)
        peak = reduce(maximum, (lane(peaks.value, i) for i in range(LANES)))
        for b in chunk_blocks(p, chunk):  # on its own, so that several blocks' exponentials overlap
            weights.at(b).store(_weight(logs.at(b).load(LANES) - peak), LANES)
        running = [p.variable(0.0) for _ in range(count)]
        for b in chunk_blocks(p, chunk):
            w = weights.at(b).load(LANES)
            errors = [select(w == 0, 0.0, x) for x in space.minus(read_block(points, b), anchor)]
            products = [w * errors[i] * errors[k] for i, k in zip(*pairs, strict=True)]
            waves = [w * call(part, errors[i]) for part in ("sin", "cos") for i in angles]
            for variable, term in zip(running, [w, w * w, *(w * x for x in errors), *products, *waves], strict=True):
                variable.value += term
        sums[chunk] = [*(total(lane(variable.value, i) for i in range(LANES)) for variable in running), peak]
    return jit.compile_program(p)


@lru_cache(50)
def _concluding(space: Space) -> jit.Kernel:
    """From the chunks' sums: the log total, the ESS, whether the anchor was near enough, the mean and covariance."""
    p, (angles, pairs, count), n = Program(), _layout(space), space.dims
    sums, anchor = p.array("sums", ("chunks", count + 1)), p.array("anchor", (space.size,)).read()
    chunks, running, peak = p.array("shares", ("chunks", 2), writable=True), p.scratch(count), p.variable(_LOWEST)
    for chunk in p.loop(p.size("chunks")):
        peak.value = maximum(peak.value, sums[chunk, count])
    for chunk in p.loop(p.size("chunks")):
        factor = _weight(sums[chunk, count] - peak.value)
        for i in p.loop(count):
            running[i] += sums[chunk, i] * select(i == 1, factor * factor, factor)
        chunks[chunk] = [factor, running[0]]
    mass, squares, *rest = running.read()
    for chunk in p.loop(p.size("chunks")):
        chunks[chunk] = chunks[chunk].read() / mass

    first, products, waves = np.split(np.array(rest) * (1 / mass), [n, n + len(pairs[0])])
    second, shift = np.empty((n, n), object), first.copy()
    second[pairs] = second.T[pairs] = products
    shift[angles] = [call("atan2", sine, cosine) for sine, cosine in zip(*waves.reshape(2, -1), strict=True)]
    cov, near = second - np.outer(first, first) + np.outer(first - shift, first - shift), True
    # Errors about a far anchor lose digits, wrap at the wrong place, or bend.
    for i, span in enumerate(space.sources()):
        near = both(near, shift[i] ** 2 <= (1e4 if len(span) == 1 else 1e-6) * cov[i, i])
        if i in angles:
            near = both(near, either(second[i, i] < 0.3, abs(shift[i]) < 1e-9))
    mean, log_total = space.canonical(space.plus(anchor, shift)), peak.value + call("log", mass)
    p.result(3 + space.size + n * n).write([log_total, mass * mass / squares, near, *mean, *cov.flat])
    return jit.compile_program(p, release_gil=False)


def tally(space: Space, points: np.ndarray, before: np.ndarray, gain: Job | None = None) -> Tally:
    """The weights and moments, from the weights' logarithms `before` and what the job, if any, adds to them."""
    summing, count, n = _summing(space), len(points), space.dims
    logs, weights = gain.out.reshape(-1) if gain else memory.empty(count), memory.empty(count)
    sums, chunks = np.empty((chunk_count(count), _layout(space)[2] + 1)), np.empty((chunk_count(count), 2))
    anchor = points[0]
    for _ in range(4):
        terms = blocks(before), blocks(logs if gain else _NO_GAIN)
        job = Job(weights, partial(summing, blocks(logs), blocks(weights), sums, *terms, blocks(points), anchor))
        over_chunks(count, *([gain, job] if gain else [job]))
        found = _concluding(space)(sums, anchor, chunks)
        anchor, before, gain = found[3 : 3 + space.size], logs, None
        if found[2] or not math.isfinite(found[0]):
            break
    return Tally(logs, found.item(0), found.item(1), anchor, found[3 + space.size :].reshape(n, n), weights, chunks)


@cache
def _resampling() -> jit.Kernel:
    """Each particle marks the first place that it fills, and a running maximum spreads the marks.

    It fills a range of chunks of places, with the same result however they are split.
    """
    p = Program()
    marks = p.vector("marks", "places", writable=True, kind=INT)
    weights, chunks = p.array("weights", ("blocks", LANES)), p.array("shares", ("chunks", 2))
    count, offset = p.number(), p.number()
    low, high = maximum(p.number(INT) * LANES * CHUNK, 0), minimum(p.number(INT) * LANES * CHUNK, p.size("places"))
    p.stop(low >= high, REFUSED)
    for i, width in runs(p, high - low):
        marks.at(low + i).store(0, width)
    level, latest = p.variable(-offset), p.variable(0)
    for chunk in p.loop(p.size("chunks")):
        factor, share = chunks[chunk].read()
        end = share * count - offset
        with p.when((end > level.value) & ((end > low) | (share == 1))):
            for b in chunk_blocks(p, chunk):
                *passed, all_passed = np.cumsum([0.0, *(weights[b].read() * (factor * count))])
                places = call("ceil", minimum(level.value + pack(passed), end))
                counts = reinterpret(select(places < high, weights.at(b).load(LANES), 0.0))
                places = reinterpret(minimum(maximum(convert(low, FLOAT), places), high - 1) + 2.0**52) & (1 << 52) - 1
                for i in range(LANES):  # one that does not count repeats the last that did
                    marks[lane(places, i)] = latest.value = select(lane(counts, i) > 0, b * LANES + i, latest.value)
                level.value += all_passed
        level.value = end
        p.leave(end >= high)
    latest.value = 0
    for i in p.loop(low, high):
        marks[i] = latest.value = maximum(latest.value, marks[i])
    return jit.compile_program(p)


def resampling(found: Tally, count: int, offset: float) -> Job:
    """Systematic resampling: parents at `count` evenly spaced levels, padded to whole blocks. `offset` is uniform."""
    parents = memory.empty(count + -count % LANES).view(np.int64)
    return Job(parents, partial(_resampling(), parents, blocks(found.relative), found.chunks, float(count), offset))
