"""The filter's stages: weigh the particles, resample them, and move them."""

import math
from collections.abc import Callable
from operator import add

import numpy as np

from ...compiler.elementary import plain_exp
from ...compiler.graph import (
    FLOAT,
    INT,
    Value,
    across_lanes,
    both,
    call,
    convert,
    either,
    lane,
    maximum,
    minimum,
    negate,
    pack,
    reinterpret,
    select,
    total,
)
from ...compiler.variables import Variables
from ..sampling.chunks import CHUNK_SIZE
from ..sampling.fragment import is_broken
from .stages import Work, along_lanes, gather, read_points, write_points
from .state import EXACT, WIDTH, Purpose

_LOWEST = -1e300  # the peak of a chunk that has no weight
_NEGLIGIBLE = -300.0  # a log weight, beside the peak


def _weight(excess: Value) -> Value:
    return select(excess < _NEGLIGIBLE, 0.0, plain_exp(excess))


def weigh_by_reading(work: Work) -> None:
    reading = work.given.reading.read()
    _weigh(work, lambda x: work.evaluate(x, reading)[0])


def weigh_by_constraints(work: Work) -> None:
    _weigh(work, work.log_feasibility)


def _weigh(work: Work, gain: Callable[[np.ndarray], Value]) -> None:
    """Add to the weights' logarithms. `normalise` must follow."""
    p, state = work.program, work.state
    points = state["points"].at(state.side)
    logs = state["logs"]
    weights = state["weights"]
    is_even = state.is_even
    for chunk in work.chunks():
        peaks = p.variable(_LOWEST)
        for i in work.blocks(chunk):
            old = select(is_even, select(work.is_real(i), 0.0, -math.inf), logs.at(i).load(WIDTH))
            new = select(old == -math.inf, old, old + gain(read_points(points, i)))
            logs.at(i).store(new, WIDTH)
            peaks.value = maximum(peaks.value, new)
        peak = across_lanes(peaks.value, WIDTH, maximum)
        mass, squares = p.variable(0.0), p.variable(0.0)
        for i in work.blocks(chunk):
            weight = _weight(logs.at(i).load(WIDTH) - peak)
            weights.at(i).store(weight, WIDTH)
            mass.value += weight
            squares.value += weight * weight
        state["totals"][chunk] = [across_lanes(mass.value, WIDTH), across_lanes(squares.value, WIDTH), peak]


def normalise(work: Work) -> None:
    """`log_total` comes out -inf if no particle has weight, and NaN if some weight is not a number."""
    p, state = work.program, work.state
    totals = state["totals"]
    shares = state["shares"]
    peak, mass, squares = p.variable(_LOWEST), p.variable(0.0), p.variable(0.0)
    for chunk in work.chunks():
        peak.value = maximum(peak.value, totals[chunk, 2])
    for chunk in work.chunks():
        factor = _weight(totals[chunk, 2] - peak.value)
        mass.value += totals[chunk, 0] * factor
        squares.value += totals[chunk, 1] * (factor * factor)
        shares[chunk] = [factor, mass.value]
    for chunk in work.chunks():
        shares[chunk] = shares[chunk].read() / mass.value
    state.log_total = peak.value + call("log", mass.value)
    state.ess = mass.value * mass.value / squares.value
    state.is_even = state.is_settled = False


def resample(work: Work) -> None:
    """Fill `draws` with the particles at evenly spaced levels of the running total of weight, if they are wanted."""
    p, state = work.program, work.state
    with p.when(both(state.wants_draws, state.is_even)):
        for chunk in work.chunks():
            for i in work.blocks(chunk):
                state["draws"].at(i).store(reinterpret(minimum(work.places(i), work.layout.count - 1)), WIDTH)
    with p.when(both(state.wants_draws, negate(state.is_even))):
        _systematic(work, convert(state.stream(Purpose.RESAMPLING) & EXACT, FLOAT) / (EXACT + 1))


def _systematic(work: Work, offset: Value) -> None:
    """Each particle marks the first place that it fills, and a running maximum spreads the marks.

    It fills a range of chunks of places, with the same result however they are split. A particle that has no weight,
    or lies past the range, marks its final place, which in the end is given to the last one that counts.
    """
    p, state = work.program, work.state
    count = float(work.layout.count)
    marks = state["draws"]
    weights = state["weights"]
    low = p.graph.operand(work.low * CHUNK_SIZE, INT)
    high = minimum(p.graph.operand(work.high * CHUNK_SIZE, INT), work.layout.blocks * WIDTH)
    for i in p.loop(low, high, WIDTH):
        marks.at(i).store(0.0, WIDTH)
    level, last = p.variable(-offset, 1), p.variable(0)
    for chunk in p.loop(work.layout.chunks):
        factor, share = state["shares"][chunk].read()
        end = share * count - offset
        with p.when((end > level.value) & ((end > low) | (share == 1))):
            for i in work.blocks(chunk):
                weight = weights.at(i).load(WIDTH)
                through = along_lanes(weight * (factor * count), add)
                before = pack([p.graph.operand(0.0), *(lane(through, k) for k in range(WIDTH - 1))])
                places = call("ceil", minimum(level.value + before, end))
                counts = both(places < high, weight > 0)
                last.value = select(counts, work.places(i), last.value)
                places = select(counts, maximum(convert(low, FLOAT), places), convert(high - 1, FLOAT))
                places = reinterpret(places + 2.0**52) & EXACT
                for k in range(WIDTH):
                    marks[lane(places, k)] = reinterpret(i + k)
                level.value += lane(through, WIDTH - 1)
        level.value = end
        p.leave(end >= high)
    marks[high - 1] = reinterpret(across_lanes(last.value, WIDTH, maximum))
    latest = p.variable(0, 1)
    for i in p.loop(low, high, WIDTH):
        spread = along_lanes(reinterpret(marks.at(i).load(WIDTH)), maximum)
        marks.at(i).store(reinterpret(maximum(spread, latest.value)), WIDTH)
        latest.value = maximum(latest.value, lane(spread, WIDTH - 1))


def move(work: Work) -> None:
    """Draw each particle's next state, onto the other side. Only one with no weight may go nowhere."""
    p, state = work.program, work.state
    before, after = state["points"].at(state.side), state["points"].at(1 - state.side)
    from_draws = both(state.is_resampled, negate(state.is_jittered))
    all_count = either(state.is_even, state.is_resampled)
    assert work.given.function is not None
    takes_odd_normals = sum(kind == "normal" for kind, _ in work.given.function.extras) % 2
    for chunk in work.chunks():
        random = work.random(state, Purpose.MOVING, chunk)
        checksum = p.variable(0.0)
        pair = Variables(p, [0.0, 0.0])
        for i in work.blocks(chunk):
            if takes_odd_normals:  # they come two at a time, so two blocks share a pair
                with p.when(i & WIDTH == 0):
                    pair.value = [random.normal(), random.normal()]
                random.spare = select(i & WIDTH == 0, *pair.value)
            x = gather(before, select(from_draws, reinterpret(state["draws"].at(i).load(WIDTH)), work.places(i)))
            moved = work.evaluate(x, random=random)
            write_points(after, i, moved)
            checksum.value += total(moved)
        with p.when(is_broken(across_lanes(checksum.value, WIDTH))):
            for i in work.blocks(chunk):
                moved = list(read_points(after, i))
                is_lost = is_broken(total(moved))
                counts = both(work.is_real(i), either(all_count, state["logs"].at(i).load(WIDTH) > -math.inf))
                with p.when(both(is_lost, counts)):
                    state.is_broken = True
                write_points(
                    after, i, [select(is_lost, *pair) for pair in zip(read_points(before, i), moved, strict=True)]
                )
