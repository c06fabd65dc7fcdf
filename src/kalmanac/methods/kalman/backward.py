"""The smoother's loop, back over the records that the filter left."""

from ...compiler.graph import INT, call
from ...linalg.combine import combine
from ...linalg.factors import Factors, apply, product
from .carry import Belief, Frame
from .constrain import project
from .passes import declare_records, each_series, rows_between, stop_code
from .programs import CONSTRAINTS, Plan
from .record import Record
from .report import write_moments
from .step import Step, factors_of


def backward(plan: Plan, frame: Frame, sampling: bool) -> None:
    """The smoother, from row `high` back to `low`. It never calls the model, so it cannot disagree with the filter.

    The state holds the smoothed z in place of a mean. When sampling, each series is one path of the same record, and z
    is drawn from the given normals.
    """
    p, ws, recipe, space, n = frame.program, frame.ws, plan.recipe, plan.recipe.space, frame.n
    state = p.array("state", ("series", plan.layout.size), writable=True)
    low, high = p.number(INT), p.number(INT)
    means = p.array("means", ("series", "rows", space.size), writable=True)
    other = p.array("other", ("series", "rows", *[n] * (1 if sampling else 2)), writable=not sampling)
    constants = p.array("constants", ("series", len(recipe.constants)))
    records = declare_records(plan, frame, low, high, writable=False, shared=sampling)
    for block, s in each_series(p):
        step, belief = Step(frame, recipe, constants.at(s)), Belief(frame, plan.layout, state.at(s))
        first, end = rows_between(p, low, high)
        for k in p.loop(end - 1, first - 1, -1):
            ws.will_write(other[s, k])
            record = Record(frame, records[0 if sampling else block, k - low])
            mean, offset, weights, columns, noise, slopes = record.get(space.size)
            z, spread = belief.mean.value[:n], factors_of(belief)
            if sampling:
                shocks = [
                    call("sqrt", w) * x for w, x in zip(ws.values(spread.weights), other[s, k].read(), strict=True)
                ]
                z = z + apply(ws, spread.columns, shocks)
            mean = space.canonical(space.plus(mean, apply(ws, columns, z)))
            factors = Factors(product(ws, columns, spread.columns, triangular=True), spread.weights)
            if recipe.constraints:
                projection = project(step, mean, factors)
                p.stop(projection.infeasible, stop_code(plan, p, s[0], k, CONSTRAINTS))
                mean, factors, z = projection.mean, projection.shown, z + apply(ws, spread.columns, projection.z)
            earlier = Factors(noise, ws.given(weights))
            if sampling:
                means[s, k] = mean
            else:
                write_moments(ws, means[s, k], other[s, k], mean, factors)
                earlier = combine(ws, earlier, Factors(product(ws, slopes, spread.columns), spread.weights))
            belief.mean.value = [*(offset + apply(ws, slopes, z)), *[0.0] * (space.size - n)]
            belief.columns.value, belief.weights.value = earlier
        belief.save(state.at(s))
