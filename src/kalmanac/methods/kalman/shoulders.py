"""A sharp density's curvature misleads, so its width comes from the posterior along each line it informs."""

import numpy as np

from ...compiler.bundles import bundled_total
from ...compiler.graph import Value, both, call, divide, maximum, minimum, select, total
from ...linalg.factors import apply
from ...linalg.workspace import Workspace
from ...tracing.density import DensityFunction, PseudoReading
from .equations import Belief

MOST_SIGNALS = 6  # each costs a sum over the whole density
_NODES = 16  # on each side of the mode
_PRIOR_REACH, _PEAK_REACH = 4.0, 1e3  # where the sum ends, in the deviations of each
_LOPSIDED = 2.0  # a lopsided density widens on one side by more than 1 / this of what it narrows on the other
_PLAIN_MISFIT = 0.1  # as a share of the variance that the curvature gives
_VAST, _SLIGHT = 1e100, 1e-9


def matched_width(ws: Workspace, sensor: DensityFunction, pseudo: PseudoReading, belief: Belief) -> PseudoReading:
    """A pseudo-reading that was made at the belief's mean, a mode, with variances that match the spread about that.

    A density that is only lopsided is narrower on one side and wider on the other, and is left as it is.
    """
    if len(pseudo.errors) > MOST_SIGNALS or sensor.is_of_counts(belief.mean):
        return pseudo
    slopes, variances = sensor.slopes(pseudo.jacobian, belief.factors), pseudo.variances.copy()
    weights = [minimum(weight, _VAST) for weight in ws.values(belief.weights)]
    for i in range(len(variances)):
        pulls = np.array([weight * slopes[j, i] for j, weight in enumerate(weights)], object)
        prior = bundled_total([pull * slopes[j, i] for j, pull in enumerate(pulls)])
        z = pulls * divide(1.0, prior)  # moves this signal by one
        parts = list(zip(pseudo.present, apply(ws, slopes, z), pseudo.errors, pseudo.variances, strict=True))
        score = total(select(here, move * error / variance, 0.0) for here, move, error, variance in parts)
        curvature = total(select(here, move * move / variance, 0.0) for here, move, _, variance in parts)
        line = apply(ws, belief.columns, z)
        share = _share_kept(sensor, belief.mean, line, prior, pseudo.log_density, score, curvature)
        variances[i] = variances[i] / share
    return pseudo._replace(variances=variances)


def _share_kept(
    sensor: DensityFunction,
    mode: np.ndarray,
    line: np.ndarray,
    prior: Value,
    peak: Value,
    score: Value,
    curvature: Value,
) -> Value:
    """Of the curvature along a line, on which the belief has the variance `prior`.

    At a mode the belief's slope cancels the `score`, so its own mean is not needed. The nodes spread out as sinh does.
    """
    usual = 1 / (curvature + divide(1.0, prior))
    reach = minimum(_PRIOR_REACH * call("sqrt", divide(prior, usual)), _PEAK_REACH)
    step = call("log", reach + call("sqrt", reach * reach + 1)) / _NODES
    sides = []
    for sign in (-1.0, 1.0):
        mass, square, place = (sensor.bound.program.variable(x) for x in (0.0, 0.0, step / 2))
        for _ in sensor.bound.program.loop(_NODES):
            growth = call("exp", place.value)
            u = sign * call("sqrt", usual) * (growth - 1 / growth) / 2
            fall = sensor.log_density(sensor.traced.domain.plus(mode, line * u)) - peak - score * u
            weight = call("exp", minimum(fall - divide(u * u, 2 * prior), 0.0)) * (growth + 1 / growth)
            weight = select(fall == fall, weight, 0.0)
            mass.value += weight
            square.value += weight * u * u
            place.value += step
        sides.append((mass.value, square.value))
    (left_mass, left), (right_mass, right) = sides
    excesses = [divide(square, mass * usual) - 1 for mass, square in sides]
    least, most = minimum(*excesses), maximum(*excesses)
    # Both sides are wider at a sharp peak. Beside one, a side is narrower and the other hardly differs.
    misfit = maximum(least, -least - _LOPSIDED * maximum(most, 0.0))
    trust = minimum(misfit / _PLAIN_MISFIT, 1.0)
    variance = usual + trust**2 * (divide(left + right, left_mass + right_mass) - usual)
    share = divide(divide(1.0, variance) - divide(1.0, prior), curvature)
    return select(both(trust > 0, abs(share) < _VAST), maximum(share, _SLIGHT), 1.0)
