"""Wild readings: the weight of a heavy-tailed one, and the widening that keeps a doubted sensor from being locked out.

Everything here works on z: `seen` holds the readings' slopes and the weights d.
"""

import math
from typing import Any

import numpy as np

from ...compiler.graph import Value, both, call, divide, either, maximum, minimum, negate, select, total
from ...compiler.program import Variable
from ...linalg.condition import Conditioning, condition, revise, whiten
from ...linalg.factors import Factors, variances
from ...linalg.rotations import triangularize
from ...linalg.workspace import Workspace
from ...model.student import log_gamma_ratio
from .carry import Belief, Frame, Link
from .recipe import Recipe

CERTAIN = 1e-300  # a reading with less variance was known already
PATIENCE = 3  # rejections in a row after which the belief, and not the sensor, is doubted
TAIL_PATIENCE = 6  # the same for readings far out in a heavy tail, where some are expected
WIDENING = 4.0  # the factor by which each further one multiplies the variances
STEADY = 6  # doubted readings in a row, each within a tenth of the last, after which widening goes all the way
RECENT = 20  # readings over which the share of doubted ones is averaged
OPENS, ECHOES, CONFIRMS = 1.0, 2.0, 3.0  # marks on a doubted reading, on doubted ones like it, and on a believed one
REWEIGHTINGS = 4  # a fixed number keeps the likelihood smooth for `fit`


def nis_of(ws: Workspace, learnt: Conditioning) -> Value:
    """The residual's squared length in standard deviations."""
    nis = ws.cell(0.0)
    for i in ws.span(len(learnt.variances)):
        error, variance = learnt.innovations[i], learnt.variances[i]
        nis.value += select(variance == 0, 0.0, error * divide(error, variance))
    return nis.value


def reweight(
    frame: Frame, seen: Factors, noise: Factors, residual: Any, df: Value, count: Value
) -> tuple[Value, Value]:
    """Student's t as a Gaussian whose noise is divided by a weight, found by variational Bayes.

    Either the reading or the prediction may be the one that is far out, so the search starts from believing each, and
    keeps the likelier end. Returns the weight, and what it adds to -2 loglik (a bound, exact when the state is known).
    """
    p, ws, m = frame.program, frame.ws, len(residual)
    if noise.columns is not None:
        slopes = ws.copy(seen.columns)
        for j in ws.span(len(slopes)):
            slopes[j, :] = whiten(ws, noise.columns, slopes[j])[:]
        seen, residual = Factors(slopes, seen.weights), whiten(ws, noise.columns, residual)
        noise = Factors(None, noise.weights)

    def weight_for(factors: Factors, misfit: Any) -> Value:
        spread, surprise = variances(ws, Factors(factors.columns, finite_part(ws, factors.weights))), ws.cell(0.0)
        for i in ws.span(m):
            surprise.value += select(noise.weights[i] == 0, 0.0, divide(misfit[i] ** 2 + spread[i], noise.weights[i]))
        return (df + count) / (df + surprise.value)

    def tails(weight: Value) -> Value:
        return df * (weight - 1 - call("log", weight))

    doubting = weight_for(seen, residual)
    best, least = p.variable(doubting), p.variable(math.inf)
    for start in p.loop(2):
        weight = p.variable(select(start == 0, 1.0, doubting))
        for turn in p.loop(REWEIGHTINGS + 1):
            learnt = condition(ws, seen, divided(ws, noise, weight.value), residual)
            with p.when(turn == REWEIGHTINGS):
                deviance = nis_of(ws, learnt) + _log_volume(ws, learnt) + tails(weight.value)
                best.value = select(deviance < least.value, weight.value, best.value)
                least.value = select(deviance < least.value, deviance, least.value)
            posterior = ws.copy(seen.columns)
            misfit = ws.given(ws.values(residual) - revise(ws, posterior, learnt))
            weight.value = weight_for(Factors(posterior, learnt.weights), misfit)
    shape = (df + count) / 2
    constant = log_gamma_ratio(df, count, m) + df / 2 * (call("log", df / 2) - 1) + shape * (1 - call("log", shape))
    return best.value, tails(best.value) - 2 * constant


def in_far_tail(weight: Value, df: Value) -> Value:
    """Whether a reading of this weight is all but ignored. With df=4, one in a hundred is."""
    return weight < minimum(0.2, df / 20)


def divided(ws: Workspace, noise: Factors, weight: Value) -> Factors:
    weights = ws.zeros(len(noise.weights))
    weights[:] = noise.weights[:] * (1 / weight)
    return Factors(noise.columns, weights)


def doubtable(recipe: Recipe) -> list[str | None]:
    """The sensors that have a gate or heavy tails."""
    return [name for name, sensor in recipe.sensors.items() if recipe.gate or sensor.arrays[-1] is not None]


def track(doubts: list[Variable], doubted: Value, residual: Any, scales: Any) -> tuple[Value, Value]:
    """Add a reading to a sensor's run of doubted ones, or end the run. `scales` are variances for the residual.

    A jump repeats its residual, and a burst scatters. Returns whether the run is steady, and the reading's mark.
    """
    run, alike, _, *last = doubts
    if len(residual) > len(last):  # too long to keep, so components share places
        standard = [select(d > 0, divide(x, call("sqrt", d)), 0.0) for x, d in zip(residual, scales, strict=True)]
        residual, scales = [total(standard[i :: len(last)]) for i in range(len(last))], [1.0] * len(last)
    change = overlap = 0.0
    for before, now, scale in zip(last, residual, scales, strict=False):
        change += select(scale > 0, divide((now - before.value) ** 2, scale), 0.0)
        overlap += select(scale > 0, divide(now * before.value, scale), 0.0)
    similar = change < overlap  # within a factor of 2.6, which admits the growing residuals of a change of speed
    opens = both(doubted, both(negate(similar), alike.value == 0))  # one spike does not break up similar readings
    for before, now in zip(last, residual, strict=False):
        before.value = select(doubted, select(either(similar, opens), now, before.value), 0.0)
    alike.value = select(both(doubted, similar), select(change < 0.01 * overlap, alike.value + 1, 1.0), 0.0)
    mark = select(doubted, ECHOES, select(run.value >= PATIENCE, CONFIRMS, 0.0))
    run.value = select(doubted, run.value + 1, 0.0)
    return alike.value >= STEADY, select(similar, mark, select(opens, OPENS, 0.0))


def mostly_doubted(doubts: list[Variable], doubted: Value) -> Value:
    """Add a reading to a sensor's share of doubted ones. Returns whether this one and most recent ones were doubted.

    A curved sensor can fit a false state part of the time, as two beacons fit a mirror image, so no run grows long.
    """
    share = doubts[2]
    kept = select(share.value > 1e-9, share.value * (1 - 1 / RECENT), 0.0)  # never down to slow subnormal numbers
    share.value = kept + select(doubted, 1 / RECENT, 0.0)
    return both(doubted, share.value > 0.5)


def after_jumps(marks: np.ndarray) -> np.ndarray:
    """From the marks on one sensor's readings, (S, R), 1 at each doubted reading that later ones bore out."""
    found, (series, readings) = np.zeros(marks.shape), np.nonzero(marks)
    kinds = marks[series, readings]
    streak = np.cumsum((kinds == OPENS) | (np.diff(series, prepend=0) != 0))
    found[series, readings] = np.isin(streak, streak[kinds == CONFIRMS]) & (np.bincount(streak)[streak] > PATIENCE)
    return found


def widen(belief: Belief, link: Link | None, learnt: Conditioning, at_once: Value) -> None:
    """Add variance to the parts of z that would move if the reading behind `learnt` were believed.

    A part is left alone once it dominates the sensor's noise and covers its move, so nothing grows without end.
    """
    ws, n, weights = belief.frame.ws, belief.frame.n, belief.weights.value
    finite, moves = finite_part(ws, weights), revise(ws, ws.identity(n), learnt, triangular=True)
    strains = [select(d > 0, x * divide(x, d), 0.0) for x, d in zip(moves, ws.values(finite), strict=True)]
    notable, strain = 1e-3 / n * total(strains), ws.given(strains)
    links = link.slopes.value if link else ws.zeros(1, 1)
    lost = Factors(ws.copy(links), ws.zeros(n))
    for j in ws.span(n):
        short = either(strain[j] > 1, learnt.weights[j] > 0.5 * finite[j])
        # The last stride is long: a reading let in at the edge of the gate would drag correlated states too far.
        stride = select(either(at_once, strain[j] < WIDENING**3), maximum(WIDENING, strain[j]), WIDENING)
        factor = select(both(short, strain[j] > notable), stride, 1.0)
        weights[j], lost.weights[j] = weights[j] * factor, finite[j] * (1 - 1 / factor)
        if link:
            links[j, :] = links[j, :] * (1 / factor)
    belief.weights.value = weights
    if link:  # to the smoother this is process noise, so a jump is not smeared over the rows before it
        noise = Factors(link.columns.value, link.weights.value)
        triangularize(ws, noise, lost)
        link.slopes.value, link.columns.value, link.weights.value = links, *noise


def _log_volume(ws: Workspace, learnt: Conditioning) -> Value:
    volume = ws.cell(0.0)
    for i in ws.span(len(learnt.variances)):
        variance = learnt.variances[i]
        volume.value += call("log", select(both(variance >= CERTAIN, variance < math.inf), variance, 1.0))
    return volume.value


def finite_part(ws: Workspace, weights: Any) -> Any:
    """A copy of the weights, with zero for each that is infinite."""
    finite = ws.zeros(len(weights))
    finite[:] = np.array([select(ws.unknown and weight == math.inf, 0.0, weight) for weight in weights[:]], object)
    return finite
