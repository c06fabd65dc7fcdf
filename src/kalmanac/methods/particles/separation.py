"""The stages that tell whether the motion's own noise parts the copies that resampling makes. If not, see `jitter`."""

from ...compiler.graph import INT, both, lane, select
from ...compiler.random import Generator
from ...compiler.variables import Variables
from .stages import Work, across_lanes
from .state import WIDTH


def least_share(count: int) -> float:
    """Of a cloud's variance in some direction, that noise must give to copies. More particles need less help."""
    return min(0.01, 10 / count)


def measure_noise(work: Work) -> None:
    """Set `noise` to the covariance of copies of the heaviest particle, once noise has reached all that it can."""
    p, state, space, n = work.program, work.state, work.space, work.space.dims
    heaviest = p.variable(0, 1)
    peak = p.variable(state["logs"][0], 1)
    for i in p.loop(work.layout.count):
        with p.when(state["logs"][i] > peak.value):
            heaviest.value, peak.value = i, state["logs"][i]

    blocks = 8 + (n + 1) // 2
    random = Generator(p, p.graph.operand(0, INT), 0)
    first, errors = p.scratch(space.size), p.scratch(n, blocks, WIDTH)
    for block in p.loop(blocks):
        copies = Variables(p, state["points"][state.side, heaviest.value].read())
        for _ in p.loop(n):
            copies.value = work.evaluate(copies.value, random=random)
        with p.when(block == 0):
            first.write([lane(x, 0) for x in copies.value])
        for j, error in enumerate(space.minus(copies.value, first.read())):
            errors.at(j, block).store(error, WIDTH)

    for j in p.loop(n):
        origin = errors[j, 0, 0]  # so that errors are exactly zero where the copies agree, however `minus` rounds
        so_far = p.variable(0.0)
        for block in p.loop(blocks):
            so_far.value += errors.at(j, block).load(WIDTH) - origin
        mean = origin + across_lanes(so_far.value) / (blocks * WIDTH)
        for block in p.loop(blocks):
            errors.at(j, block).store(errors.at(j, block).load(WIDTH) - mean, WIDTH)
        for k in p.loop(j + 1):
            so_far.value = 0.0
            for block in p.loop(blocks):
                so_far.value += errors.at(j, block).load(WIDTH) * errors.at(k, block).load(WIDTH)
            entry = across_lanes(so_far.value) / (blocks * WIDTH)
            state["noise"][j, k] = state["noise"][k, j] = select(abs(entry) < 1e300, entry, 0.0)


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
