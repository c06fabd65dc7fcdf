"""The stages that give a cloud's mean and covariance, from sums of errors about a guess at the mean."""

from ...compiler.graph import Value, across_lanes, both, call, either, maximum, negate, select
from ...compiler.program import Program, View
from ..sampling.fragment import assign, when
from .stages import InScan, InThreads, Work, read_points
from .state import WIDTH, ParticleState

_ATTEMPTS = 4  # at a guess that is near enough
_UNROLLED = 8  # states, past which the products of errors are left to loops


def summarise(stages: InScan | InThreads, state: ParticleState) -> None:
    """Set the state's `mean` and `cov`."""
    assign(state["mean"], state["points"][state.side, 0], state.layout.space.size)
    state.is_settled = False
    for _ in stages.repeat(_ATTEMPTS):
        for _ in when(negate(state.is_settled)):
            stages.over_chunks(state, sum_errors)
            stages.once(state, conclude_moments)


class _Blocks:
    """A vector of SIMD values: in registers if every index is known beforehand, and otherwise in memory."""

    def __init__(self, p: Program, size: int, is_unrolled: bool) -> None:
        self.memory = p.scratch(size, WIDTH)
        self.variables = [p.variable(0.0) for _ in range(size)] if is_unrolled else []

    def __getitem__(self, index: Value) -> Value:
        return self.variables[index].value if self.variables else self.memory.at(index).load(WIDTH)

    def __setitem__(self, index: Value, value: Value) -> None:
        if self.variables:
            self.variables[index].value = value
        else:
            self.memory.at(index).store(value, WIDTH)

    def stored(self) -> View:
        for index, variable in enumerate(self.variables):
            self.memory.at(index).store(variable.value, WIDTH)
        return self.memory


def sum_errors(work: Work) -> None:
    """For each chunk, the sums of its weights and of their products with errors: see `Layout.sums`."""
    p, state, space, layout = work.program, work.state, work.space, work.layout
    points = state["points"].at(state.side)
    guess = state["mean"].read()
    is_even = state.is_even
    n, spans = space.dims, layout.sums.spans
    is_unrolled = n <= _UNROLLED
    each = range if is_unrolled else p.loop
    running, errors = (_Blocks(p, size, is_unrolled) for size in (layout.sums.size, n))

    def add(field: str, index: Value, term: Value) -> None:
        running[spans[field].start + index] += term

    for chunk in work.chunks():
        for j in each(layout.sums.size):
            running[j] = 0.0
        for i in work.blocks(chunk):
            weight = select(is_even, select(work.is_real(i), 1.0, 0.0), state["weights"].at(i).load(WIDTH))
            for j, error in enumerate(space.minus(read_points(points, i), guess)):
                errors[j] = select(weight == 0, 0.0, error)
            add("mass", 0, weight)
            for j in each(n):
                add("first", j, weighted := weight * errors[j])
                for k in each(j + 1):
                    add("second", j * n + k, weighted * errors[k])
            for number, j in enumerate(layout.angles):
                angle = errors[j]
                add("sines", number, weight * call("sin", angle))
                add("cosines", number, weight * call("cos", angle))
        blocks = running.stored()
        for j in p.loop(layout.sums.size):
            state["sums"][chunk, j] = across_lanes(blocks.at(j).load(WIDTH), WIDTH)


def conclude_moments(work: Work) -> None:
    """The mean and the covariance, and whether the guess was near enough for them to stand."""
    p, state, space, layout = work.program, work.state, work.space, work.layout
    n = space.dims
    cov = state["cov"]
    totals = p.scratch(layout.sums.size)
    bias = p.scratch(space.dims)
    for j in p.loop(layout.sums.size):
        so_far = p.variable(0.0)
        for chunk in work.chunks():
            so_far.value += state["sums"][chunk, j] * select(state.is_even, 1.0, state["shares"][chunk, 0])
        totals[j] = so_far.value
    sums = layout.sums.views(totals)
    scale = 1 / sums["mass"].load()
    first = sums["first"]
    second = sums["second"]
    shift = (average := first.read() * scale).copy()
    for number, j in enumerate(layout.angles):
        shift[j] = call("atan2", sums["sines"][number], sums["cosines"][number])
    bias.write(average - shift)
    for j in p.loop(n):
        for k in p.loop(j + 1):
            entry = (second[j, k] - first[j] * first[k] * scale) * scale + bias[j] * bias[k]
            cov[j, k] = cov[k, j] = select(j == k, maximum(entry, 0.0), entry)
    near: Value = True  # errors about a far guess lose digits, wrap at the wrong place, or bend
    for j, span in enumerate(space.sources()):
        near = both(near, shift[j] ** 2 <= (1e4 if len(span) == 1 else 1e-6) * cov[j, j])
        if j in layout.angles:
            near = both(near, either(second[j, j] * scale < 0.3, abs(shift[j]) < 1e-9))
    state["mean"].write(space.canonical(space.plus(state["mean"].read(), shift)))
    state.is_settled = near
