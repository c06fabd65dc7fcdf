"""The stages that tell whether the motion's own noise parts the copies that resampling makes. If not, see `jitter`."""

import numpy as np

from ...compiler.graph import INT, across_lanes, any_lane, both, lane, maximum, negate, select
from ...compiler.program import Program, View
from ...compiler.random import Generator
from ...compiler.variables import Variables
from ..sampling.fragment import assign, is_broken
from .stages import Work
from .state import WIDTH

_FADED = 0.25  # of the variance that was found to be enough


def least_share(count: int) -> float:
    """Of a cloud's variance in some direction, that noise must give to copies. More particles need less help."""
    return min(0.01, 10 / count)


def measure_noise(work: Work) -> None:
    """Set `noise` to the covariance of copies of the heaviest particle, once noise has reached all that it can.

    If the motion `separates_copies` already, and the first move of a few shows that it still does, that is all.
    """
    p, state, space, n = work.program, work.state, work.space, work.space.dims
    point, blocks = _heaviest(work), 8 + (n + 1) // 2
    random = Generator(p, p.graph.operand(0, INT), 0)  # always the same, so that the same noise measures the same
    first, errors = p.scratch(space.size), p.scratch(n, blocks, WIDTH)
    for block in p.loop(blocks):
        copies = Variables(p, point)
        for move in p.loop(n):
            copies.value = work.evaluate(copies.value, random=random)
            with p.when(block == 0):
                first.write([lane(x, 0) for x in copies.value])
            for j, error in enumerate(space.minus(copies.value, first.read())):
                errors.at(j, block).store(error, WIDTH)
            with p.when(block + move == 0):
                _review(work, errors)
            p.leave(state.separates_copies)
        p.leave(state.separates_copies)
    with p.when(negate(state.separates_copies)):
        _write_covariance(p, errors, state["noise"])


def _heaviest(work: Work) -> np.ndarray:
    p, state = work.program, work.state
    totals, best = state["totals"], p.variable(0, 1)
    for chunk in work.chunks():
        best.value = select(totals[chunk, 2] > totals[best.value, 2], chunk, best.value)
    peak, place = totals[best.value, 2], p.variable(0)
    for i in work.blocks(best.value):
        is_peak = state["logs"].at(i).load(WIDTH) == peak
        place.value = select(is_peak, work.places(i), 0)
        p.leave(any_lane(is_peak))
    return state["points"][state.side, across_lanes(place.value, WIDTH, maximum)].read()


def _review(work: Work, errors: View) -> None:
    """Withdraw the verdict if noise has faded since it was given, as that of odometry does when a robot stops."""
    p, state, n = work.program, work.state, work.space.dims
    parting = p.scratch(n)
    for j in p.loop(n):
        parting[j] = across_lanes(errors.at(j, 0).load(WIDTH) ** 2, WIDTH)
        state.separates_copies = both(state.separates_copies, parting[j] >= _FADED * state["parting"][j])
    with p.when(negate(state.separates_copies)):
        assign(state["parting"], parting, n)


def _write_covariance(p: Program, errors: View, cov: View) -> None:
    """Of errors, (dims, blocks, WIDTH), which it centres. What is not finite counts as no noise."""
    n, blocks, _ = errors.shape
    for j in p.loop(n):
        origin = errors[j, 0, 0]  # so that errors are exactly zero where the copies agree, however `minus` rounds
        so_far = p.variable(0.0)
        for block in p.loop(blocks):
            so_far.value += errors.at(j, block).load(WIDTH) - origin
        mean = origin + across_lanes(so_far.value, WIDTH) / (blocks * WIDTH)
        for block in p.loop(blocks):
            errors.at(j, block).store(errors.at(j, block).load(WIDTH) - mean, WIDTH)
        for k in p.loop(j + 1):
            so_far.value = 0.0
            for block in p.loop(blocks):
                so_far.value += errors.at(j, block).load(WIDTH) * errors.at(k, block).load(WIDTH)
            entry = across_lanes(so_far.value, WIDTH) / (blocks * WIDTH)
            cov[j, k] = cov[k, j] = select(is_broken(entry), 0.0, entry)


def compare_noise(work: Work) -> None:
    """Whether `noise` passes its least share of `cov` in every direction: whether the excess has positive pivots."""
    p, state, n = work.program, work.state, work.space.dims
    excess = p.scratch(n, n)
    for j in p.loop(n):
        for k in p.loop(j + 1):
            excess[j, k] = state["noise"][j, k] - least_share(work.layout.count) * state["cov"][j, k]
    state.is_noisy = True
    for j in p.loop(n):
        state.is_noisy = both(state.is_noisy, excess[j, j] > 1e-12 * state["noise"][j, j])
        for i in p.loop(j + 1, n):
            for k in p.loop(j + 1, i + 1):
                excess[i, k] -= excess[i, j] / excess[j, j] * excess[k, j]
