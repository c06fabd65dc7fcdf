"""The parts of a particle filter that do not depend on the model: weights, moments and resampling."""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from ...compiler import jit, memory
from ...compiler.graph import INT, both, call, convert, either, lane, maximum, minimum, select, total
from ...compiler.program import Program
from ...model.manifold import Circle
from ...model.space import Space
from ..sampling.mapped import CHUNK, EVERY_LANE, LANES, blocks, chunk_blocks, over_chunks


class Tally(NamedTuple):
    weights: np.ndarray  # relative to the heaviest
    total: float
    ess: float
    mean: np.ndarray
    cov: np.ndarray


@lru_cache(50)
def _layout(space: Space) -> tuple[list[int], tuple[np.ndarray, ...]]:
    angles = [i for f in space.fields if isinstance(f.manifold, Circle) for i in range(space.dims)[f.errors]]
    return angles, np.tril_indices(space.dims)


@lru_cache(50)
def _summing(space: Space) -> tuple[jit.Kernel, int]:
    """Weights, and each chunk's sums of them, their squares, and their products with errors from an anchor."""
    p, (angles, pairs) = Program(LANES), _layout(space)
    count = 2 + space.dims + len(pairs[0]) + 2 * len(angles)
    weights, sums = (
        p.array("weights", ("blocks", LANES), writable=True),
        p.array("sums", ("chunks", count), writable=True),
    )
    logs, points = p.array("logs", ("blocks", LANES)), p.array("points", ("blocks", LANES, space.size))
    anchor, peak, low, high = p.array("anchor", (space.size,)).read(), p.number(), p.number(INT), p.number(INT)
    for chunk in p.loop(maximum(low, 0), minimum(high, p.size("chunks"))):
        running = [p.variable(0.0) for _ in range(count)]
        for b in chunk_blocks(p, chunk):  # on its own, so that several blocks' exponentials overlap
            excess = logs.at(b).load(LANES) - peak
            weights.at(b).store(select(excess < -300, 0.0, call("exp", maximum(excess, -300.0))), LANES)
        for b in chunk_blocks(p, chunk):
            w = weights.at(b).load(LANES)
            errors = [select(w == 0, 0.0, x) for x in space.minus(points.at(b, EVERY_LANE).read(), anchor)]
            terms = [
                w,
                w * w,
                *(w * x for x in errors),
                *(w * errors[i] * errors[k] for i, k in zip(*pairs, strict=True)),
            ]
            terms += [w * call(part, errors[i]) for part in ("sin", "cos") for i in angles]
            for variable, term in zip(running, terms, strict=True):
                variable.value += term
        sums[chunk] = [total(lane(variable.value, i) for i in range(LANES)) for variable in running]
    return jit.compile_program(p), count


@lru_cache(50)
def _concluding(space: Space) -> jit.Kernel:
    """From the chunks' sums: the total, the ESS, whether the anchor was near enough, the mean and the covariance."""
    p, (angles, pairs), n, count = Program(), _layout(space), space.dims, _summing(space)[1]
    sums, anchor = p.array("sums", ("chunks", count)), p.array("anchor", (space.size,)).read()
    running = p.scratch(count)
    for chunk in p.loop(p.size("chunks")):
        for i in p.loop(count):
            running[i] += sums[chunk, i]
    mass, squares, *rest = running.read()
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
    mean = space.canonical(space.plus(anchor, shift))
    p.result(3 + space.size + n * n).write([mass, mass * mass / squares, near, *mean, *cov.flat])
    return jit.compile_program(p, release_gil=False)


def tally(space: Space, points: np.ndarray, logs: np.ndarray, peak: float) -> Tally:
    """Weights from their logarithms, of which `peak` is the largest, and the moments."""
    (kernel, count), n = _summing(space), space.dims
    weights, sums = memory.empty(len(logs)), np.empty((-(-len(logs) // (LANES * CHUNK)), count))
    arrays = blocks(weights), sums, blocks(logs), blocks(points)
    anchor = points[0]
    for _ in range(4):
        over_chunks(len(logs), lambda low, high, anchor=anchor: kernel(*arrays, anchor, peak, low, high))  # type: ignore[misc]
        found = _concluding(space)(sums, anchor)
        anchor, cov = found[3 : 3 + space.size], found[3 + space.size :].reshape(n, n)
        if found[2]:
            break
    return Tally(weights, found.item(0), found.item(1), anchor, cov)


@cache
def _resampling() -> jit.Kernel:
    """Each particle marks the first place that it fills, and a running maximum spreads the marks. Nothing branches."""
    p = Program()
    weights, marks = p.array("weights", ("particles",)), p.array("marks", ("places",), writable=True, kind=INT)
    scale, offset, last = p.number(), p.number(), p.size("places") - 1
    p.stop(last < 0, 0)
    passed, latest = p.variable(0.0), p.variable(0)
    for i in p.loop(p.size("particles")):
        weight, place = weights[i], call("ceil", passed.value * scale - offset)
        inside = (weight > 0) & (place >= 0) & (place < last)
        marks[select(inside, convert(select(inside, place, 0.0), INT), last)] = i
        passed.value += weight
    for i in p.loop(last):
        marks[i] = latest.value = maximum(latest.value, marks[i])
    return jit.compile_program(p)


def resample(weights: np.ndarray, mass: float, count: int, offset: float) -> np.ndarray:
    """Systematic resampling: parents at `count` evenly spaced levels, padded to whole blocks. `offset` is uniform."""
    marks = np.zeros(count + LANES, np.int64)
    jit.checked(_resampling()(weights, marks[: count + 1], count / mass, offset))
    marks[count:] = marks[count - 1]
    return marks[: count + -count % LANES]
