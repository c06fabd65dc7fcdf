"""The most probable path by SciPy's dense optimisers, with the start and the unit shocks as unknowns."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from oracle import jacobian
from scipy.optimize import least_squares, minimize


@dataclass
class Stacked:
    """x₀ = mean ⊞ std z, and xₖ₊₁ = move(xₖ, k, wₖ). `errors(states)` are those of the readings, whitened.

    A component whose `std` is infinite has no prior, and one whose `std` is zero stays where it is.
    """

    mean: np.ndarray
    std: np.ndarray
    move: Callable
    shocks: int
    moves: int
    errors: Callable
    plus: Callable = np.add
    minus: Callable = np.subtract

    def states(self, unknowns):
        z, w = np.split(unknowns, [len(self.std)])
        states = [self.plus(self.mean, np.where(np.isinf(self.std), 1.0, self.std) * z)]
        for k, shock in enumerate(w.reshape(self.moves, self.shocks)):
            states.append(self.move(states[-1], k, shock))
        return np.array(states)

    def residuals(self, unknowns):
        has_prior = np.r_[np.isfinite(self.std), np.ones(self.moves * self.shocks, bool)]
        errors = np.ravel(self.errors(self.states(unknowns)))
        return np.r_[unknowns[has_prior], errors[~np.isnan(errors)]]

    def zeros(self):
        return np.zeros(len(self.std) + self.moves * self.shocks)

    def solve(self):
        """Each row's mean, and its covariance from the inverse of JᵀJ."""
        best = least_squares(self.residuals, self.zeros(), xtol=1e-10, ftol=1e-12).x
        states, J = self.states(best), jacobian(self.residuals, best, 1e-6)
        moved = lambda u: np.ravel([self.minus(a, b) for a, b in zip(self.states(u), states, strict=True)])
        slopes = jacobian(moved, best, 1e-6).reshape(len(states), len(self.std), -1)
        return states, slopes @ np.linalg.inv(J.T @ J) @ slopes.transpose(0, 2, 1)

    def solve_within(self, **limits):
        """The means, where `eq(states)` is zero and `ineq(states)` is not negative."""
        limits = [{"type": kind, "fun": lambda u, f=f: np.ravel(f(self.states(u)))} for kind, f in limits.items()]
        cost = lambda u: 0.5 * np.sum(self.residuals(u) ** 2)
        found = minimize(cost, self.zeros(), method="SLSQP", constraints=limits, options={"ftol": 1e-9, "maxiter": 300})
        assert found.success
        return self.states(found.x)


def assert_at_the_optimum(path, means, covs, minus=np.subtract, tol=0.02):
    """To within a share of a deviation."""
    stds = np.sqrt(np.einsum("kii->ki", covs)) + 1e-7
    errors = np.array([minus(a, b) for a, b in zip(path.mean.reshape(len(means), -1), means, strict=True)])
    assert np.all(path.converged)
    assert abs(errors / stds).max() < tol
    assert abs((path.cov.reshape(covs.shape) - covs) / stds[:, :, None] / stds[:, None]).max() < tol
