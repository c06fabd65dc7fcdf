"""The stages that give a cloud's mean and covariance, from sums of errors about a guess at the mean."""

import numpy as np

from ...compiler.graph import both, call, either, maximum, negate, select
from .stages import InScan, InThreads, Work, across_lanes, read_points
from .state import WIDTH, ParticleState

_ATTEMPTS = 4  # at a guess that is near enough


def summarise(stages: InScan | InThreads, state: ParticleState) -> None:
    """Set the state's `mean` and `cov`."""
    stages.copy(state["mean"], state["points"][state.side, 0], state.layout.space.size)
    state.is_settled = False
    for _ in stages.repeat(_ATTEMPTS):
        for _ in stages.when(negate(state.is_settled)):
            stages.over_chunks(state, sum_errors)
            stages.once(state, conclude_moments)


def sum_errors(work: Work) -> None:
    """For each chunk, the sums of its weights and of their products with errors."""
    p, state, space, layout = work.program, work.state, work.space, work.layout
    points, guess, is_even = state["points"].at(state.side), state["mean"].read(), state.is_even
    for chunk in work.chunks():
        running = [p.variable(0.0) for _ in range(layout.sum_count)]
        for i in work.blocks(chunk):
            w = select(is_even, select(work.is_real(i), 1.0, 0.0), state["weights"].at(i).load(WIDTH))
            errors = [select(w == 0, 0.0, x) for x in space.minus(read_points(points, i), guess)]
            products = [w * errors[j] * errors[k] for j, k in zip(*np.tril_indices(space.dims), strict=True)]
            waves = [w * call(part, errors[j]) for part in ("sin", "cos") for j in layout.angles]
            for variable, term in zip(running, [w, *(w * x for x in errors), *products, *waves], strict=True):
                variable.value += term
        state["sums"][chunk] = [across_lanes(variable.value) for variable in running]


def conclude_moments(work: Work) -> None:
    """The mean and the covariance, and whether the guess was near enough for them to stand."""
    p, state, space, layout = work.program, work.state, work.space, work.layout
    n, pairs, running = space.dims, np.tril_indices(space.dims), p.scratch(layout.sum_count)
    for i in p.loop(layout.sum_count):
        so_far = p.variable(0.0)
        for chunk in work.chunks():
            so_far.value += state["sums"][chunk, i] * select(state.is_even, 1.0, state["shares"][chunk, 0])
        running[i] = so_far.value
    mass, *rest = running.read()
    first, products, waves = np.split(np.array(rest) * (1 / mass), [n, n + len(pairs[0])])
    second, shift = np.empty((n, n), object), first.copy()
    second[pairs] = second.T[pairs] = products
    shift[layout.angles] = [call("atan2", sine, cosine) for sine, cosine in zip(*waves.reshape(2, -1), strict=True)]
    cov, near = second - np.outer(first, first) + np.outer(first - shift, first - shift), True
    # Errors about a far guess lose digits, wrap at the wrong place, or bend.
    for i, span in enumerate(space.sources()):
        near = both(near, shift[i] ** 2 <= (1e4 if len(span) == 1 else 1e-6) * cov[i, i])
        if i in layout.angles:
            near = both(near, either(second[i, i] < 0.3, abs(shift[i]) < 1e-9))
        cov[i, i] = maximum(cov[i, i], 0.0)
    state["mean"].write(space.canonical(space.plus(state["mean"].read(), shift)))
    state["cov"].write(cov)
    state.is_settled = near
