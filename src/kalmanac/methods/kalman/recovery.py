"""Outlier or jump? When a sensor is doubted again and again, the belief is widened until it can follow."""

import numpy as np

from ...compiler.graph import Value, both, call, divide, either, maximum, negate, select, total
from ...compiler.program import Program, View
from ...linalg.conditional import whiten
from ...linalg.factors import Factors, finite_part
from ...linalg.rotations import triangularize
from .carry import KalmanState
from .observation import Observation, Update, Verdict

PATIENCE = 3  # rejections in a row after which the belief, and not the sensor, is doubted
TAIL_PATIENCE = 6  # the same for readings far out in a heavy tail, where some are expected
WIDENING = 4.0  # the factor by which each further one multiplies the variances
STEADY = 6  # doubted readings in a row, each within a tenth of the last, after which widening goes all the way
RECENT = 20  # readings over which the share of doubted ones is averaged
OPENS, ECHOES, CONFIRMS = 1.0, 2.0, 3.0  # marks on a doubted reading, on doubted ones like it, and on a believed one
LEAP_TURNS = 30  # widenings that a known jump may take. A few are usual


class Outliers:
    """A sensor's doubted readings: how many in a row, how many of those alike, their recent share, and the last."""

    def __init__(self, program: Program, memory: View) -> None:
        self.program, self.memory, self.before = program, memory, memory.read()
        self.variables = [program.variable(x) for x in self.before]
        self.count, self.alike, self.share, *self.last = self.variables

    def store(self) -> None:
        mask = self.program.masks[-1] if self.program.masks else True
        self.memory.write([select(mask, x.value, old) for x, old in zip(self.variables, self.before, strict=True)])

    def track(self, doubted: Value, residual: list[Value], scales: list[Value]) -> tuple[Value, Value]:
        """Add a reading to the run of doubted ones, or end the run. `scales` are variances for the residual.

        A jump repeats its residual, and a burst scatters. Returns whether the run is steady, and the reading's mark.
        """
        count, alike, last = self.count, self.alike, self.last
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
        mark = select(doubted, ECHOES, select(count.value >= PATIENCE, CONFIRMS, 0.0))
        count.value = select(doubted, count.value + 1, 0.0)
        return alike.value >= STEADY, select(similar, mark, select(opens, OPENS, 0.0))

    def are_most(self, doubted: Value) -> Value:
        """Add a reading to the share of doubted ones. Returns whether this one and most recent ones were doubted.

        A curved sensor can fit a false state part of the time, as two beacons fit a mirror image, so no run grows long.
        """
        share = self.share
        kept = select(share.value > 1e-9, share.value * (1 - 1 / RECENT), 0.0)  # never down to slow subnormal numbers
        share.value = kept + select(doubted, 1 / RECENT, 0.0)
        return both(doubted, share.value > 0.5)


def recovering(update: Update, outliers: Outliers, is_linear: bool, mark: View | None) -> Update:
    """For the smoother, `mark` is raised to what the reading's place is in a run of doubted ones."""

    def recovering_update(state: KalmanState, observation: Observation) -> Verdict:
        p, ws, noise = state.tier.program, state.tier.ws, observation.sensor.noise
        verdict, patience = update(state, observation), PATIENCE if observation.df is None else TAIL_PATIENCE
        is_lost = False if is_linear else outliers.are_most(verdict.doubted)
        with p.when(either(verdict.doubted, outliers.count.value > 0)):
            pairs = zip(ws.values(noise.weights), ws.values(observation.variances), strict=True)
            scales = [select(own > 0, own, whole) for own, whole in pairs]
            residual = list(ws.values(whiten(ws, noise.columns, observation.residual)))
            is_steady, kind = outliers.track(verdict.doubted, residual, scales)
            if mark is not None:
                mark[0] = maximum(mark[0], select(p.masks[-1] if p.masks else True, kind, 0.0))
            at_once = either(is_steady, both(is_lost, outliers.count.value < patience))
            with p.when(either(is_lost, outliers.count.value >= patience)):
                widen(state, observation, at_once)  # a doubted reading has left z all but as it was
        return verdict

    return recovering_update


def leap(state: KalmanState, observation: Observation) -> None:
    """Widen the belief until it fits a reading that is known to follow a jump."""
    p, ws = state.tier.program, state.tier.ws
    for _ in p.loop(LEAP_TURNS):
        now = observation.under(ws, state.weights.value)
        with p.when(now.nis(ws) > 6 + 2 * len(now.present)):  # past ordinary noise
            widen(state, now, at_once=True)


def after_jumps(marks: np.ndarray) -> np.ndarray:
    """From the marks on one sensor's readings, (S, R), 1 at each doubted reading that later ones bore out."""
    found, (series, readings) = np.zeros(marks.shape), np.nonzero(marks)
    kinds = marks[series, readings]
    streak = np.cumsum((kinds == OPENS) | (np.diff(series, prepend=0) != 0))
    found[series, readings] = np.isin(streak, streak[kinds == CONFIRMS]) & (np.bincount(streak)[streak] > PATIENCE)
    return found


def widen(state: KalmanState, observation: Observation, at_once: Value) -> None:
    """Add variance to the parts of z that would move if the reading were believed.

    A part is left alone once it dominates the sensor's noise and covers its move, so nothing grows without end.
    """
    ws, n, belief = state.tier.ws, state.tier.n, state.belief
    weights, previous, finite = belief.weights, belief.previous, finite_part(ws, belief.weights)
    pairs = zip(observation.move(ws), ws.values(finite), strict=True)
    strains = [select(d > 0, x * divide(x, d), 0.0) for x, d in pairs]
    notable, strain = 1e-3 / n * total(strains), ws.given(strains)
    lost = previous and Factors(ws.copy(previous.slopes), ws.zeros(n))
    for j in ws.span(n):
        short = either(strain[j] > 1, observation.reversal.weights[j] > 0.5 * finite[j])
        # The last stride is long: a reading let in at the edge of the gate would drag correlated states too far.
        stride = select(either(at_once, strain[j] < WIDENING**3), maximum(WIDENING, strain[j]), WIDENING)
        factor = select(both(short, strain[j] > notable), stride, 1.0)
        weights[j] = weights[j] * factor
        if previous and lost:
            lost.weights[j] = finite[j] * (1 - 1 / factor)
            previous.slopes[j, :] = previous.slopes[j, :] * (1 / factor)
    if previous and lost:  # to the smoother this is process noise, so a jump is not smeared over the rows before it
        triangularize(ws, previous.noise, lost)
    state.belief = belief
