"""Go down to the nearest minimum: by SciPy's L-BFGS where there are many coordinates, and by Newton's method.

Newton's steps serve where a library's cannot: they take thousands of series side by side, no choice of units upsets
them, and their Hessian tells a minimum from a saddle. Tolerances are in units of log-likelihood.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .cost import LIMIT, Cost

MOST_STEPS = 200
FIRST_ITERATIONS, MOST_RESTARTS = 30, 10  # of L-BFGS, before its units are found again
FIRST_RADIUS, MOST_RADIUS = 0.5, 8.0  # of a step in a logarithm. It starts short, so as not to leap out of a basin
HOPE = 10  # steps. A climber gives up if in so many more it would not catch another of its series
LAST_PROMISE = 0.03  # the most that a step may gain and yet be the last
SADDLE = -1e-2  # a curvature, beside those along the axes, that is surely negative
# Of a step, tried a row at a time. One that is damped, or on a logarithm's tail, falls short more often than not.
_LENGTHS = np.array([[2.5, 1.5, 1.0], [0.5, 0.25, 0.1], [0.02, 3e-3, 3e-4], [1e-5, 1e-7, np.nan]])
_FULL_STEP = np.array([1.0, np.nan, np.nan])


@dataclass
class Climbers:
    """Searches that go side by side, each on its own `series`. The derivatives are from about where each stands."""

    series: np.ndarray
    points: np.ndarray
    costs: np.ndarray
    steps: np.ndarray  # see `Cost`
    hessians: np.ndarray
    promises: np.ndarray  # what one more step would gain, or NaN if that was too little to be worth measuring

    @staticmethod
    def at(cost: Cost, series: np.ndarray, points: np.ndarray) -> Climbers:
        hessians, promises = np.zeros((len(points), cost.size, cost.size)), np.full(len(points), np.inf)
        return Climbers(series, points.copy(), cost(points, series), cost.first_steps(points), hessians, promises)

    def __getitem__(self, which: np.ndarray) -> Climbers:
        return Climbers(*(part[which] for part in vars(self).values()))

    def __setitem__(self, which: np.ndarray, others: Climbers) -> None:
        for part, theirs in zip(vars(self).values(), vars(others).values(), strict=True):
            part[which] = theirs

    @property
    def tolerances(self) -> np.ndarray:
        return 1e-6 + 1e-13 * abs(self.costs)

    def take_best(
        self, cost: Cost, which: np.ndarray, moves: np.ndarray, margins: float | np.ndarray = 0.0
    ) -> np.ndarray:
        """Each makes the best of its moves, (climbers, moves, size), but for any that are NaN.

        Returns which that was, or -1 if none gains.
        """
        trials, costs = cost.within(self.points[which, None] + moves), np.full(moves.shape[:2], np.inf)
        tried = np.nonzero(~np.isnan(moves[..., 0]))
        costs[tried] = cost(trials[tried], self.series[which[tried[0]]])
        rows, best = np.arange(len(which)), costs.argmin(axis=1)
        least = costs[rows, best]
        gains = least < self.costs[which] - margins
        self.points[which[gains]], self.costs[which[gains]] = trials[rows, best][gains], least[gains]
        return np.where(gains, best, -1)


def scaled_eigen(hessians: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The scale of each coordinate at which its curvature is one, and the eigenvalues and eigenvectors at those."""
    diagonals = abs(hessians.diagonal(axis1=1, axis2=2))
    scales = np.where(diagonals > 1e-290, 1 / np.sqrt(diagonals), 0.0)
    return scales, *np.linalg.eigh(hessians * scales[:, None] * scales[..., None])


def measure(cost: Cost, climbers: Climbers, which: np.ndarray) -> np.ndarray:
    """Take the Hessians, with steps that suit them. Returns the gradients."""
    gradients, todo = np.empty((len(which), cost.size)), np.arange(len(which))
    for _ in range(8):
        own = which[todo]
        used = climbers.steps[own]
        _, gradients[todo], climbers.hessians[own] = cost.with_hessian(climbers.points[own], climbers.series[own], used)
        fitted = climbers.steps[own] = cost.fitted_steps(used, climbers.hessians[own].diagonal(axis1=1, axis2=2))
        if not len(todo := todo[((fitted < used / 300) | (fitted > used * 300)).any(axis=1)]):
            break
    return gradients


def newton_steps(
    cost: Cost, hessians: np.ndarray, gradients: np.ndarray, radii: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Downhill whatever the curvature, and no longer than the radius in any logarithm.

    Also what each promises, and whether it is nearly the plain Newton step. If not, much more may be left to gain.
    """
    damping = abs(gradients) * ~cost.is_unbounded / radii[:, None]
    scales, values, vectors = scaled_eigen(hessians + damping[:, None] * np.eye(cost.size))
    slopes, curvatures = np.einsum("ki,kij->kj", gradients * scales, vectors), np.maximum(abs(values), 1e-6)
    lengths = np.maximum(abs(slopes) / curvatures, np.where(values < SADDLE, 1 / np.sqrt(curvatures), 0.0))
    moves = -scales * np.einsum("kij,kj->ki", vectors, np.copysign(lengths, slopes))
    longest = cost.longest(moves)
    is_plain = (damping * scales**2).max(axis=1) < 0.2 * values[:, 0]
    return moves * (radii / np.maximum(longest, radii))[:, None], (lengths**2 * curvatures).sum(axis=1) / 2, is_plain


def newton(cost: Cost, climbers: Climbers, which: np.ndarray) -> None:
    radii = np.full(len(climbers.costs), FIRST_RADIUS)
    for done in range(MOST_STEPS):
        if not len(which):
            return
        gradients = measure(cost, climbers, which)
        moves, promises, is_plain = newton_steps(cost, climbers.hessians[which], gradients, radii[which])
        climbers.promises[which], before = promises, climbers.costs[which]
        lengths, is_done = np.zeros(len(which)), promises < climbers.tolerances[which]
        # Near the end the full step is right, but for one along the tail that leads to a bound.
        is_near = ~is_done & (promises < 1) & (cost.longest(moves) < 0.3)
        tried = np.where(is_near[:, None], _FULL_STEP, _LENGTHS[0])
        for shorter in (*_LENGTHS[1:], None):
            if not len(rest := np.flatnonzero((lengths == 0) & ~is_done)):
                break
            best = climbers.take_best(cost, which[rest], tried[rest, :, None] * moves[rest, None])
            lengths[rest] = np.where(best < 0, 0.0, tried[rest, best])
            tried[:] = shorter
        radii[which] = np.clip(radii[which] * np.where(lengths >= 1, 2.0, 0.5), FIRST_RADIUS, MOST_RADIUS)
        gains, tolerances = before - climbers.costs[which], climbers.tolerances[which]
        # How far a full step missed its promise gives the third derivative, and so what the next would gain.
        is_last = is_near & is_plain & (promises < LAST_PROMISE)
        has_arrived = is_last & (9 * (gains - promises) ** 2 < 4 * promises * tolerances)
        climbers.promises[which[has_arrived]] = np.nan
        is_done |= has_arrived | (gains < 0.1 * tolerances)
        if done > HOPE / 2:
            least = np.full(climbers.series.max() + 1, np.inf)
            np.minimum.at(least, climbers.series, climbers.costs)
            is_done |= climbers.costs[which] - HOPE * np.maximum(gains, promises) > least[climbers.series[which]]
        which = which[~is_done]


def quasi_newton(cost: Cost, climbers: Climbers, i: int) -> None:
    """L-BFGS, in units that make each declared parameter's curvature about one. It starts again while that pays."""
    from scipy.optimize import minimize

    def scaled(x: np.ndarray) -> tuple[float, np.ndarray]:
        point = cost.within(origin + scales * x)
        (value,), (gradient,) = cost.with_gradient(point[None], climbers.series[[i]], climbers.steps[[i]])
        if value < climbers.costs[i]:
            climbers.points[i], climbers.costs[i] = point, value
        rise = np.clip(
            value - before, 0.0, 1e300
        )  # taken by its logarithm, since a line search cannot work with a cliff
        return min(value - before, np.log1p(rise)), scales * gradient / (1 + rise)

    for rounds in range(MOST_RESTARTS):
        origin, before, scales = climbers.points[i].copy(), climbers.costs[i], _scales(cost, climbers, i)
        climbers.steps[i] = cost.fitted_steps(climbers.steps[i], scales**-2.0)
        reach = np.where(cost.is_unbounded, np.inf, min(FIRST_RADIUS * 4.0**rounds, LIMIT)) / scales
        options = {"maxiter": FIRST_ITERATIONS * 2**rounds, "maxcor": 20, "gtol": 1e-3, "ftol": 1e-9}
        minimize(scaled, np.zeros(cost.size), jac=True, method="L-BFGS-B", bounds=np.c_[-reach, reach], options=options)
        if before - climbers.costs[i] < 1e3 * climbers.tolerances[i]:
            return


def _scales(cost: Cost, climbers: Climbers, i: int) -> np.ndarray:
    """About a standard error, for each declared parameter as a whole, from one change of the gradient along it."""
    parts, scales = list(cost.unknowns.parts.values()), np.ones(cost.size)
    probes, signs = np.zeros((len(parts) + 1, cost.size)), np.random.default_rng(0).choice([-1, 1], cost.size)
    for probe, part in zip(probes, parts, strict=False):
        probe[part] = (climbers.steps[i] * signs)[part]
    own = [i] * len(probes)
    gradients = cost.with_gradient(climbers.points[i] + probes, climbers.series[own], climbers.steps[own])[1]
    for probe, gradient, part in zip(probes, gradients, parts, strict=False):
        if (curvature := np.linalg.norm((gradient - gradients[-1])[part]) / np.linalg.norm(probe)) > 0:
            scales[part] = 1 / np.sqrt(curvature)
    return np.where(cost.is_unbounded, scales, np.minimum(scales, 1.0))
