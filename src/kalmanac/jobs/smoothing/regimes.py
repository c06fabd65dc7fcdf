"""A filter that does not know how its signal moves: levels and trends from still to wild, between which it may switch.

It is an interacting multiple model filter. A reading may also be a spike, or the first after a step or a kink, and the
next one decides. How often those come is learnt. `Switching` has no such events, and its cost grows as the square of
the modes, so this one mixes through a single pool, with a regime in each SIMD lane.
"""

from typing import NamedTuple

import numpy as np

from ...compiler.cache import kernel
from ...compiler.graph import Value, call, lane, maximum, minimum, pack, select
from ...compiler.program import Program
from ..trend import TrendBelief
from .batch import places
from .lanes import summed, unstored

# In a usual step: a level's wander over the usual scatter and over the scatter here, and then a trend's bend over each.
# The gentle ones go by the usual scatter, so a burst of noise leaves them alone. The wildest leave next to no noise.
LADDER = np.square(
    [(size, 0, 0, 0) for size in (0.007, 0.04, 0.12, 0.3)]
    + [(0, size, 0, 0) for size in (0.6, 1.05, 1.45, 1.7)]
    + [(0, 0, size, 0) for size in (0.0004, 0.003, 0.015, 0.07)]
    + [(0, 0, 0, size) for size in (0.3, 1.1, 2.8)]
    + [(0, 0.4, 0.004, 0)]
)
REGIMES = len(LADDER)
SWITCH = 0.003  # the chance in a row
_FIRST_RATES = 0.006, 0.003, 0.001  # of spikes, steps and kinks in a row
_RAREST, _PRIOR_ROWS, _MEMORY = 0.3, 100.0, 1000.0  # the first as a share of those
_SIZES = 8.0  # the span of an event's possible sizes, in their logarithm, on both sides together
FAINT = 0.02  # a chance below which a hypothesis is all but left out of an estimate
HIDDEN_SLOPE = 0.1  # the variance of a slope that a level could take for its wander, over that wander
_VAGUE = 1e10
_HABIT = 0.7  # the share of switches that go to the regimes seen so far


class Scales(NamedTuple):
    """The usual step of time, the usual scatter and that here, and the limits of the noise's variance."""

    tick: Value
    usual: Value
    scatter: Value
    least: Value
    most: Value

    def variances(self, rungs: Value) -> tuple[Value, Value, Value]:
        """For four shares as in `LADDER`: what level and rate gain in a unit of time, and the noise that is left."""
        usual, here = minimum(self.usual, self.scatter) ** 2, self.scatter**2
        wander, bend = rungs[0] * usual + rungs[1] * here, rungs[2] * usual + rungs[3] * here
        noise = minimum(maximum(here - wander * (1 / 3) - bend * (1 / 9), self.least), self.most)
        return wander * (1 / self.tick), bend * (1 / self.tick**3), noise


class Followed(NamedTuple):
    """Each row from those so far. `belief` counts that it may be a step, and `wander` and `bend` carry that on.

    `noise` is a variance. `mean` takes sides, and `var` is about that. `spike` is the chance that the reading is one.
    Given those before, `density` is its own and `surprise` its error in standard deviations.
    """

    belief: TrendBelief
    wander: np.ndarray
    bend: np.ndarray
    noise: np.ndarray
    mean: np.ndarray
    var: np.ndarray
    spike: np.ndarray
    density: np.ndarray
    surprise: np.ndarray


def event_density(size: Value, variance: Value) -> Value:
    """Of a spike, step or kink beside an ordinary error of this variance. It is even in the logarithm of the size."""
    return 1 / (_SIZES * np.sqrt(size * size + 4 * variance))


def follow(t: np.ndarray, y: np.ndarray, track: np.ndarray, scales: Scales, chances: np.ndarray | None) -> Followed:
    """Filter readings (T,). The chance of each regime in each row is written into `chances`, if that is given."""
    rows = np.stack([np.abs(np.diff(t, prepend=t[0])), y, places(track) + 1, *scales])
    found = np.empty((len(Followed._fields) + 4, len(t)))
    _filter()(rows, found, unstored(len(t), REGIMES) if chances is None else chances)
    return Followed(TrendBelief(*found[:5]), *found[5:])


def _in_lane(beliefs: TrendBelief, index: int) -> TrendBelief:
    return TrendBelief(*(lane(x, index) for x in beliefs))


def _with_rate(belief: TrendBelief, kept: Value) -> TrendBelief:
    """With none where `kept` is 0."""
    return belief._replace(rate=kept * belief.rate, cross=kept * belief.cross, rate_var=kept * belief.rate_var)


def _read(belief: TrendBelief, y: Value, noise: Value) -> tuple[TrendBelief, Value]:
    """With the reading's density."""
    after, precision = belief.corrected(y, noise), 1 / (belief.var + noise)
    exponent = maximum(-0.5 * (y - belief.level) ** 2 * precision, -200.0)
    density = call("sqrt", precision * (0.5 / np.pi)) * call("exp", exponent)
    return after._replace(rate_var=maximum(after.rate_var, 0.0)), density


def _pooled(beliefs: TrendBelief, shares: Value) -> TrendBelief:
    """The moments of the mixture of its lanes."""
    level, rate = summed(shares * beliefs.level), summed(shares * beliefs.rate)
    a, b = beliefs.level - level, beliefs.rate - rate
    spreads = beliefs.var + a * a, beliefs.cross + a * b, beliefs.rate_var + b * b
    return TrendBelief(level, rate, *(summed(shares * each) for each in spreads))


def _plain(chance: Value) -> Value:
    """Faint hypotheses are so much wider than the rest that their tails would be most of a forecast's variance."""
    return chance * chance / (chance + FAINT)


def _wary(chance: Value) -> Value:
    """The first rows of a change look like bad luck, so a deviation gives unlikely hypotheses more than their due."""
    root = call("sqrt", chance)
    return root * call("sqrt", root)


@kernel
def _filter() -> Program:
    p = Program()
    rows, found = p.array("rows", ("given", "rows")), p.array("found", ("results", "rows"), writable=True)
    history = p.array("chances", ("rows", REGIMES), writable=True)
    rungs = [p.table(each).load(REGIMES) for each in LADDER.T]
    has_rate = p.table(np.sign(LADDER[:, 2:].sum(axis=1))).load(REGIMES)
    is_kink = pack([p.graph.operand(x) for x in (0.0, 1.0)])

    def beliefs(width: int) -> list[Value]:
        return [p.variable(0.0, width) for _ in TrendBelief._fields]

    def now(variables: list[Value]) -> TrendBelief:
        return TrendBelief(*(each.value for each in variables))

    def assign(variables: list[Value], values: Value) -> None:
        for variable, value in zip(variables, values, strict=True):
            variable.value = value

    regimes, pool, events = beliefs(REGIMES), beliefs(1), beliefs(2)  # the events are a step and a kink, a row old
    chances, likely, origins, habits = (p.variable(0.0, REGIMES) for _ in range(4))
    event_chances, event_rates = p.variable(0.0, 2), p.variable(0.0, 2)
    spike_chance, spike_rate = p.variable(0.0), p.variable(0.0)
    first_rates = pack([p.graph.operand(x) for x in _FIRST_RATES[1:]])

    for row in p.loop(p.size("rows")):
        dt, y, count, *given = (rows[i, row] for i in range(3 + len(Scales._fields)))
        scales = Scales(*given)
        wander, bend, noise = scales.variances(rungs)
        with p.when(count == 1):
            assign(regimes, (y, 0.0, _VAGUE * noise, 0.0, _VAGUE * (scales.scatter / scales.tick) ** 2))
            assign([chances, likely, origins, habits], [1 / REGIMES] * 4)
            assign([event_chances, event_rates, spike_chance, spike_rate], (0.0, first_rates, 0.0, _FIRST_RATES[0]))
        dt = select(count == 1, 0.0, dt)
        is_told = select(count > 2, 1.0, 0.0)  # the first readings meet a prior whose width means nothing
        ticks = is_told * minimum(dt / scales.tick, 30.0)

        # Switch and move.
        whole = summed(chances.value)  # one less those of the events can round to below zero
        arriving = whole * SWITCH * is_told * (_HABIT * habits.value + (1 - _HABIT) / REGIMES)
        prior = (1 - SWITCH) * chances.value + arriving
        usual_wander, usual_bend, usual_noise = (summed(likely.value * x) for x in (wander, bend, noise))
        arrivals = now(pool)._replace(rate_var=now(pool).rate_var + HIDDEN_SLOPE * usual_wander / scales.tick)
        before = _with_rate(now(regimes).mixed(arrivals, arriving / prior), has_rate).moved(dt, wander, bend)
        expected = now(pool).moved(dt, usual_wander, usual_bend)

        # Read, as an ordinary reading or a spike, and as the second after an event.
        error = y - expected.level
        surprise = is_told * error / call("sqrt", expected.var + usual_noise)
        odd = event_density(error, expected.var + usual_noise)
        as_spike = select(count > 2, spike_rate.value * odd, 0.0)
        after, density = _read(before, y, noise)
        density = select(count > 2, density, 1.0) + as_spike
        after = after.mixed(before, as_spike / density)
        stayed, event_density_now = _read(now(events).moved(dt, usual_wander, usual_bend), y, usual_noise)
        confirmed = event_chances.value * event_density_now + 1e-300
        weights = prior * density
        trends = has_rate * (origins.value + FAINT / REGIMES)
        for kind, heirs in enumerate((origins.value, trends * (1 / summed(trends)))):
            joining = lane(confirmed, kind) * heirs
            weights = weights + joining
            after = after.mixed(_in_lane(stayed, kind), joining / weights)

        # Or as the first after a new event.
        born = minimum(event_rates.value * ticks, 0.3) * odd
        tilt = is_kink / maximum(dt, scales.tick)
        rate_var = expected.rate_var + tilt * tilt * (usual_noise + expected.var)
        assign(events, (y, expected.rate + tilt * error, usual_noise, tilt * usual_noise, rate_var))
        total = summed(weights) + summed(born)
        scale = 1 / total
        origins.value = prior * (1 / summed(prior))
        assign([*regimes, chances, event_chances], (*after, weights * scale + 1e-200, born * scale))

        # Learn how often each comes.
        pace = 1 / minimum(count + _PRIOR_ROWS, _MEMORY)
        spikes = spike_chance.value * (1 - summed(confirmed) * scale)
        spike_rate.value += pace * (spikes - spike_rate.value + _RAREST * _FIRST_RATES[0])
        event_rates.value += pace * (confirmed * scale - event_rates.value + _RAREST * first_rates)
        spike_chance.value = whole * as_spike * scale

        # Report.
        shares = weights * (1 / summed(weights))
        likely.value = _plain(shares) * (1 / summed(_plain(shares)))
        assign(pool, _pooled(after, likely.value))
        fresh = summed(event_chances.value)
        step, kink = (_in_lane(now(events), kind) for kind in range(2))
        event = step.mixed(kink, lane(born, 1) / (summed(born) + 1e-300))
        habits.value += pace * (likely.value - habits.value)
        mean = select(fresh > 0.5, y, now(pool).level)
        wary, wary_fresh = _wary(chances.value), maximum(_wary(fresh), 0.1 * spike_chance.value)
        var = summed(wary * (after.var + (after.level - mean) ** 2)) + wary_fresh * (usual_noise + (y - mean) ** 2)
        belief = now(pool).mixed(event, _plain(fresh))
        spread = var / (summed(wary) + wary_fresh)
        # Averaged as a deviation, or a faint trend would swamp a far forecast.
        likely_bend = summed(likely.value * call("sqrt", bend)) ** 2
        variances = summed(likely.value * wander), likely_bend, summed(likely.value * noise)
        for i, value in enumerate((*belief, *variances, mean, spread, spike_chance.value, total, surprise)):
            found[i, row] = value
        history[row].store(shares, REGIMES)
    return p
