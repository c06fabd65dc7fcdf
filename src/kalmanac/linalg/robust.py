"""The weight of a reading whose noise is Student's t, which every method that needs Gaussian noise shares.

Student's t is Gaussian noise divided by a weight that has a gamma distribution. Given the weight, the update is the
Gaussian one, so the exact posterior is a mixture of those. Its moments are sums over the logarithm of the weight, by
the trapezoid rule, whose error for such a smooth integrand falls exponentially with the step.
"""

import math
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import NamedTuple

from ..compiler.graph import Value, across_lanes, both, call, maximum, minimum, pack, select
from ..compiler.interpreter import Executor, branch
from ..compiler.program import Program, Variable
from .stirling import stirling_error

STEP = 1.25  # between nodes, in standard deviations of the narrowest peak. The error is then a few thousandths at most
STRETCH = 1.005  # of each step over the last, so that even tiny steps reach any weight within `MOST_NODES`
MOST_NODES = 4000
_MOST_DIRECT = 1e3  # log Γ of more than this would cancel
NEGLIGIBLE = 9.0  # the fall in log density at which the sum ends


class WeightTrial(NamedTuple):
    """The Gaussian update with one weight. Its -2 loglik is `volume` + `nis`, up to a constant."""

    volume: Value  # the log determinant of the reading's covariance
    nis: Value
    terms: Sequence[Value] = ()  # whatever else is to be averaged


class ScaleMixture(NamedTuple):
    weight: Value  # the one whose update has the mixture's mean gain: exactly, for a reading of one component
    deviance: Value  # -2 loglik, up to the trials' constant
    means: list[Value]  # of the trials' terms
    scatters: list[Value]  # the part of each term's standard deviation that goes with the gain, and its sign


def student_mixture(
    executor: Executor,
    df: Value,
    count: Value,
    spread: Value,
    trial: Callable[[Value], WeightTrial],
    terms: int = 0,
    width: int = 1,
) -> ScaleMixture:
    """For a reading of `count` components, whose prediction has on average a variance of `spread` squared scales.

    Either the reading or the prediction may be the one that is far out, so there can be two peaks. The nodes run down
    from the largest likely weight until no smaller one can matter, and the last fade out, to keep `fit` smooth.
    With a `width`, each trial is of that many weights, as one SIMD value.
    """

    def variable(value: Value) -> Variable | SimpleNamespace:
        if width > 1 and isinstance(executor, Program):
            return executor.variable(value, width)
        return executor.variable(value)

    half, shape = df / 2, (df + count) / 2
    share = 1 / (1 + spread)  # of the noise in the reading's variance
    top = call("log", shape / half * (1 + call("sqrt", 2 * NEGLIGIBLE / shape) + 0.5 * NEGLIGIBLE / shape))
    first_step = STEP / call("sqrt", shape)
    step = variable(first_step)
    if width > 1 and isinstance(executor, Program):
        step.value *= pack([executor.graph.operand(STRETCH**i) for i in range(width)])
    peak, going = variable(-math.inf), executor.variable(True)
    sums = [variable(0.0) for _ in range(4 + 2 * terms)]  # each relative to the density at the peak
    for _ in executor.repeat(MOST_NODES, lambda: going.value):
        place = top - (step.value - first_step) * (1 / (STRETCH - 1))
        weight = call("exp", place)
        volume, nis, others = trial(weight)
        ceiling = -half * _excess(place, weight) - volume / 2  # below weight one, of the log density from here on
        density = maximum(ceiling - nis / 2, -1e30)
        is_peak, ratio = density > peak.value, call("exp", -abs(density - peak.value))
        peak.value = maximum(density, peak.value)
        headroom = ceiling - across_lanes(peak.value, width, maximum) + NEGLIGIBLE
        fade = select(place > 0, 1.0, minimum(maximum(headroom, 0.0), 1.0))
        mass = select(is_peak, 1.0, ratio) * step.value * fade * fade * (3 - 2 * fade)
        # The gain goes as weight · inverse. `rise` is linear in that, and keeps its digits when the gain is near one.
        inverse = 1 / (share + (1 - share) * weight)
        rise = (weight - 1) * inverse
        values = [1.0, inverse, weight * inverse, rise * rise, *others, *[x * rise for x in others]]
        for total, value in zip(sums, values, strict=True):
            total.value = select(is_peak, ratio, 1.0) * total.value + mass * value
        step.value *= STRETCH**width
        going.value = across_lanes(fade, width, minimum) > 0
    highest = across_lanes(peak.value, width, maximum)
    scale = call("exp", peak.value - highest) if width > 1 else 1.0
    whole, *moments = (across_lanes(total.value * scale, width) for total in sums)
    inverse, gain, square, *rest = (moment * (1 / whole) for moment in moments)
    rise = gain - inverse
    variance = square - rise * rise
    per_deviation = select(variance > 1e-12 * square, 1 / call("sqrt", abs(variance) + 1e-300), 0.0)
    scatters = [(mixed - mean * rise) * per_deviation for mean, mixed in zip(rest[:terms], rest[terms:], strict=True)]
    loglik = highest + call("log", whole * (math.log(STRETCH) / (STRETCH - 1))) + _log_gamma_peak(half)
    deviance = executor.variable(-2 * loglik)
    for _ in branch(executor, both(spread == 0, half < _MOST_DIRECT)):  # a known state leaves Student's own density
        volume, nis, _ = trial(1.0)
        constant = count * call("log", half) + 2 * (call("lgamma", half) - call("lgamma", shape))
        deviance.value = volume + constant + 2 * shape * call("log", 1 + nis / df)
    return ScaleMixture(gain / inverse, deviance.value, rest[:terms], scatters)


def _excess(x: Value, exponential: Value) -> Value:
    """exp(x) - 1 - x, which near zero would cancel."""
    return select(abs(x) < 0.01, x * x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x / 120))), exponential - 1 - x)


def _log_gamma_peak(shape: Value) -> Value:
    """The log density of the logarithm of a gamma variable with mean one, at zero."""
    return call("log", shape / (2 * math.pi)) / 2 - stirling_error(shape)
