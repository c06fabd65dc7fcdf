"""The Kalman filter and smoother, on factored covariances. Every Gaussian method, driver and export runs these.

A belief is

    x = mean ⊞ U z,    z ~ N(0, diag d),    so that    P = U diag(d) Uᵀ

and a method's only part is to say how a function looks near it: as a `Conditional`, linear in z.
"""

from typing import NamedTuple

import numpy as np

from ...linalg.conditional import Conditional, Reversal
from ...linalg.factors import Factors, apply, product
from ...linalg.workspace import Matrix, Vector, Workspace, choose
from ...model.space import Space


class Belief(NamedTuple):
    mean: np.ndarray
    columns: Matrix  # U, a unit triangle
    weights: Vector  # d
    previous: Conditional | None = None  # for the smoother: the last row's z, given this z

    @property
    def factors(self) -> Factors:
        return Factors(self.columns, self.weights)


class Gain(NamedTuple):
    """On the innovations: of the state, and of the last row's z if that is kept."""

    state: Matrix
    previous: Matrix | None = None


def predict(ws: Workspace, space: Space, belief: Belief, motion: Conditional) -> Belief:
    """With x′ = f + F U z + noise:

    mean′ = f,    P′ = F P Fᵀ + Q

    For the smoother, the same rotations leave the old z given the new one.
    """
    mean = space.canonical(motion.offset)
    if belief.previous is None:
        return Belief(mean, *motion.marginalise(ws, belief.weights, ws.underflow))
    reversal, rest = motion.revert(ws, belief.weights, ws.underflow), ws.identity(space.dims)
    slopes = reversal.gains(rest, triangular=True)
    previous = Conditional(np.full(space.dims, 0.0, object), slopes, Factors(rest, reversal.weights))
    return Belief(mean, *reversal.marginal, previous)


def predict_leading(ws: Workspace, space: Space, belief: Belief, motion: Conditional) -> Belief:
    """The same, in place, for a motion that gives only the leading states, of this `space`. The rest are static.

    U is a triangle, so the static states depend on their own z alone, and that stays as it is. Given it, the leading
    states are a small belief of their own, and their slopes on it are those of the motion.
    """
    m, previous = space.dims, belief.previous
    weights = ws.given([belief.weights[j] for j in range(m)])
    own = predict(ws, space, belief._replace(weights=weights), motion._replace(slopes=ws.copy(motion.slopes[:m])))
    set_leading(ws, belief.factors, own.factors, motion.slopes)
    if own.previous is not None:
        slopes = ws.zeros(len(belief.weights), m)
        slopes[:m] = own.previous.slopes
        previous = own.previous._replace(slopes=slopes)
    return belief._replace(mean=np.concatenate([own.mean, belief.mean[space.size :]]), previous=previous)


def set_leading(ws: Workspace, factors: Factors, own: Factors, slopes: Matrix) -> None:
    """Give the leading states their `own` triangle, and these slopes on the z of the others, which are used up."""
    (columns, weights), m = factors, len(own.weights)
    for j in ws.span(m, len(weights)):  # a slope on what is known exactly means nothing, and could grow for ever
        slopes[j, :] = choose(weights[j] == 0, 0.0 * slopes[j, :], slopes[j, :])
    slopes[:m] = own.columns
    ws.place(slopes, columns[:, :m])
    for j in ws.span(m):
        weights[j] = own.weights[j]


def update(ws: Workspace, space: Space, belief: Belief, sensor: Reversal, innovations: Vector) -> tuple[Belief, Gain]:
    """With y = h + H U z + noise, which `sensor` has reverted to z given y:

    S = H P Hᵀ + R = V diag(s) Vᵀ,    e = V⁻¹ (y - h)
    mean′ = mean ⊞ K e,    P′ = P - K diag(s) Kᵀ,    K = P Hᵀ S⁻¹ V

    Nothing is subtracted: the rotations that give K also turn U into the new triangle, in place.
    """
    previous = belief.previous
    gain = Gain(sensor.gains(belief.columns, triangular=True), previous and sensor.gains(previous.slopes))
    return correct(ws, space, belief._replace(weights=sensor.weights), gain, innovations), gain


def correct(ws: Workspace, space: Space, belief: Belief, gain: Gain, innovations: Vector) -> Belief:
    """The part of an update that moves the means: mean′ = mean ⊞ K e."""
    mean, previous = space.plus(belief.mean, apply(ws, gain.state, innovations)), belief.previous
    if previous is not None:
        previous = previous._replace(offset=previous.offset + apply(ws, gain.previous, innovations))
    return belief._replace(mean=space.canonical(mean), previous=previous)


def shift(ws: Workspace, space: Space, belief: Belief, z: np.ndarray) -> Belief:
    """The belief with its mean moved to this z, and its spread as it was."""
    return correct(ws, space, belief, Gain(belief.columns, belief.previous and belief.previous.slopes), z)


def smoothed(ws: Workspace, space: Space, filtered: Belief, z: np.ndarray, spread: Factors) -> Belief:
    """A row's state given all the readings, from its z given them, N(z, W diag(c) Wᵀ):

    mean′ = mean ⊞ U z,    P′ = (U W) diag(c) (U W)ᵀ
    """
    mean = space.canonical(space.plus(filtered.mean, apply(ws, filtered.columns, z)))
    return Belief(mean, product(ws, filtered.columns, spread.columns, triangular=True), spread.weights)


def earlier_mean(ws: Workspace, previous: Conditional, z: np.ndarray) -> np.ndarray:
    """The smoother's step back (Rauch, Tung and Striebel), in z. With the last row's z = b + G z + noise: b + G z."""
    return previous.offset + apply(ws, previous.slopes, z)


def earlier_spread(ws: Workspace, previous: Conditional, spread: Factors) -> Factors:
    """And its covariance, (G W) diag(c) (G W)ᵀ + noise."""
    return previous._replace(slopes=product(ws, previous.slopes, spread.columns)).marginalise(ws, spread.weights)
