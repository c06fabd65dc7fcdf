"""The smoother's stages, which take equally likely paths back through one move, at a cost linear in the count.

A path at x' needs a draw of x from p(x | x') ∝ filter(x) motion(x' | x). The parent of its own particle is one, but
paths that only follow parents soon share a few ancestors. So each is offered other parents, by Metropolis steps on the
motion's density. That is exact, but when the noise is small, singular or has no density, hardly any offer is taken.
The shortfall is then made up from neighbours: see `neighbours`.
"""

import math

from ...compiler.elementary import plain_exp
from ...compiler.graph import Value, across_lanes, both, either, maximum, minimum, negate, reinterpret, select
from ...compiler.variables import Variables
from .neighbours import LastMove, regress, wanted_swaps
from .stages import Work, gather, read_points, write_points
from .state import WIDTH, Purpose

PROPOSALS = 3  # other parents that each path is offered at each row


def end_paths(work: Work) -> None:
    """Start the paths from the particles that resampling has drawn."""
    state = work.state
    points, paths = state["points"].at(state.side), state["points"].at(1 - state.side)
    for chunk in work.chunks():
        for i in work.blocks(chunk):
            write_points(paths, i, gather(points, reinterpret(state["draws"].at(i).load(WIDTH))))


def step_back(work: Work) -> None:
    """Put the paths' earlier points on the other side. The function, if there is one, is the motion's density."""
    p, state = work.program, work.state
    move = LastMove(work)
    later = state["points"].at(state.side)
    earlier = state["points"].at(1 - state.side)
    is_regressing = state.is_regressing
    for chunk in work.chunks():
        random = work.random(work.record, Purpose.PROPOSING, chunk)
        swaps, displaced = p.variable(0.0), p.variable(0.0)
        for i in work.blocks(chunk):
            target = read_points(later, i)
            particle = reinterpret(state["draws"].at(i).load(WIDTH))
            origin = p.variable(move.origin_of(particle))
            x = Variables(p, gather(move.before, origin.value))
            is_off = p.variable(False)
            with p.when(is_regressing):
                origin.value, x.value, is_off.value = regress(work, move, i, particle, target)
            if work.given.function is not None:
                fit = work.evaluate(x.value, target)[0]
                fit = p.variable(select(fit == fit, fit, -math.inf))
                for _ in p.loop(PROPOSALS):
                    other = move.draw_origin(random.below(work.layout.count))
                    point = gather(move.before, other)
                    other_fit = work.evaluate(point, target)[0]
                    is_taken = _is_accepted(other_fit - fit.value, random.uniform())
                    swaps.value += select(both(is_taken, other != origin.value), 1.0, 0.0)
                    origin.value = select(is_taken, other, origin.value)
                    fit.value = select(is_taken, other_fit, fit.value)
                    x.value = [select(is_taken, new, old) for new, old in zip(point, x.value, strict=True)]
                    is_off.value = both(is_off.value, negate(is_taken))
            write_points(earlier, i, x.value)
            state["draws"].at(i).store(reinterpret(origin.value), WIDTH)
            displaced.value += select(is_off.value, 1.0, 0.0)
        with p.when(move.is_jittered):
            for i in work.blocks(chunk):
                parents = move.drawn(reinterpret(state["draws"].at(i).load(WIDTH)))
                state["draws"].at(i).store(reinterpret(parents), WIDTH)
        state["totals"][chunk, 0] = across_lanes(swaps.value, WIDTH)
        state["totals"][chunk, 1] = across_lanes(displaced.value, WIDTH)


def _is_accepted(log_ratio: Value, uniform: Value) -> Value:
    """Metropolis's rule. A ratio that is not a number is refused."""
    return uniform < plain_exp(minimum(maximum(log_ratio, -100.0), 0.0))


def count_swaps(work: Work) -> None:
    p, state = work.program, work.state
    swaps, displaced = p.variable(0.0), p.variable(0.0)
    for chunk in work.chunks():
        swaps.value += state["totals"][chunk, 0]
        displaced.value += state["totals"][chunk, 1]
    surplus = maximum(-state.shortfall, 0.0)  # paths that were lately renewed stay apart over a hard row
    state.shortfall = wanted_swaps(work.layout.count) - swaps.value - surplus / 2
    state.is_displaced = either(displaced.value > 0, work.record.is_jittered)
