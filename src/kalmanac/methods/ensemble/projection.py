"""Move each member that breaks a constraint to the nearest feasible state, in the metric of the covariance."""

from typing import Any

import numpy as np

from ...errors import ModelError
from ...model.constraint import Constraint
from ...model.space import Space, flatten
from ..sampling.mapped import HERE
from .footprint import between, footprints, moved, responder, scales
from .functions import Function

_NEAREST_ROUNDS, _MOST_ROUNDS = 20, 80  # after the first, any feasible point near by will do
_STEP, _FLOOR = 1e-4, 1e-5  # in standard deviations: of a difference, and of a direction in which no members differ


class Projection:
    def __init__(self, constraints: tuple[Constraint, ...], space: Space, point: np.ndarray) -> None:
        self.space = space
        self.functions = [Function(c.function, f"constraint {i}", space, point, {}) for i, c in enumerate(constraints)]
        bounds = [c.bounds(f.space.size) for c, f in zip(constraints, self.functions, strict=True)]
        self.lower, self.upper = map(np.concatenate, zip(*bounds, strict=True))
        self.sizes = sum(abs(np.where(np.isinf(bound), 0, bound)) for bound in (self.lower, self.upper))

    def values(self, points: np.ndarray) -> np.ndarray:
        found = []
        for function in self.functions:
            found.append(function(points, {}))
            if not function.space.euclidean and function.space.size == function.space.dims:
                found[-1] = function.space.canonical(found[-1].T).T
        return np.hstack(found)

    def __call__(self, members: np.ndarray) -> np.ndarray:
        values = self.values(members)
        if not (outside := ~((self.lower <= values) & (values <= self.upper)).all(axis=1)).any():
            return members
        scale, members = scales(self.space, members), members.copy()
        # Too few members cannot span the states, and would meet a bound in one place by disturbing all the others.
        owners = self._owners(members, scale) if len(members) <= self.space.dims else np.full(len(self.lower), -1)
        members = self._clip(members, owners, scale)
        if (shared := owners < 0).any():
            directions, weights = _directions(between(self.space, members, members[0]) / scale)
            weights = weights if shared.all() else np.ones_like(weights)  # correlations would fight the bounds
            for part in np.array_split(
                np.flatnonzero(outside), 1 + outside.sum() * len(weights) * shared.sum() // 2**22
            ):
                members[part] = self._nearest(members[part], directions * scale, weights, owners, scale)
        return members

    def _owners(self, members: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """For each value, the one state that it depends on, or -1."""
        flat = flatten(self.lower)[0]
        index = np.arange(self.space.dims, dtype=float)[:, None]
        centres, widths = footprints(responder(self.values, self.space, flat, members, scale), index)
        return np.where(widths < 0.05, np.rint(np.nan_to_num(centres[:, 0])), -1).astype(int)

    def _gaps(self, values: np.ndarray, sensitivity: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The least and greatest change of each value that is safely feasible, and whether it is feasible already."""
        if not (np.isfinite(values).all() and np.isfinite(sensitivity).all()):
            raise (
                self.functions[0].failure({})
                if len(self.functions) == 1
                else ModelError(f"a constraint turned non-finite {HERE}")
            )
        slack, room = 1e-10 * sensitivity + 1e-14 * self.sizes, self.upper - self.lower
        margin, excuse = np.minimum(slack, room / 2), np.where(room < 2 * slack, 10 * slack, 0)
        inside = (self.lower - excuse <= values) & (values <= self.upper + excuse)
        return self.lower + margin - values, self.upper - margin - values, inside

    def _clip(self, points: np.ndarray, owners: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """Meet each bound on a single state by moving that state alone, by Newton's method."""
        if not (owners >= 0).any():
            return points
        step = np.broadcast_to(_STEP * scale, (len(points), len(scale)))
        for _ in range(_MOST_ROUNDS):
            values = self.values(points)
            slopes = (self.values(moved(self.space, points, step)) - values) / _STEP
            low, high, inside = self._gaps(values, abs(slopes))
            member, row = np.nonzero(~inside & (owners >= 0))
            if not len(row):
                return points
            if not slopes[member, row].all():
                break
            steps = np.zeros(step.shape)
            steps[member, owners[row]] = np.clip(0, low[member, row], high[member, row]) / slopes[member, row]
            points = moved(self.space, points, steps * scale)
        raise _infeasible()

    def _nearest(self, points: Any, directions: Any, weights: Any, owners: Any, scale: Any) -> np.ndarray:
        """Linearise about each point, solve for the least move from where it began, and repeat."""
        shared, done, free = owners < 0, points.copy(), np.ones((len(points), len(scale)), bool)
        left, u = np.arange(len(points)), np.zeros((len(points), len(weights)))
        for attempt in range(_MOST_ROUNDS):
            at = lambda step, x=points, free=free: self.values(moved(self.space, x, step * free))[:, shared]
            slopes = np.stack([(at(_STEP * d) - at(-_STEP * d)) / (2 * _STEP) for d in directions], axis=2)
            sensitivity = np.zeros((len(points), len(shared)))
            sensitivity[:, shared] = np.linalg.norm(slopes, axis=2)
            low, high, inside = (x[:, shared] for x in self._gaps(self.values(points), sensitivity))
            nearest = attempt < _NEAREST_ROUNDS and shared.all()
            u, normals = u * nearest, slopes * weights
            so_far = np.einsum("pck,pk->pc", normals, u)
            change = _least(normals, low + so_far, high + so_far) - u
            going = ~inside.all(axis=1) | (nearest & (np.linalg.norm(change * weights, axis=1) > 1e-6))
            done[left] = points
            if not going.any():
                return done
            left, u, free = left[going], (u + change)[going], free[going]
            wanted = moved(self.space, points[going], (change[going] * weights) @ directions * free)
            points = self._clip(wanted, owners, scale)
            free &= (
                abs(between(self.space, points, wanted)) <= 1e-12 * scale
            )  # a state that meets its bound stays there
        raise _infeasible()


def _infeasible() -> ModelError:
    return ModelError(
        f"the constraints cannot be met {HERE}: no state near some member satisfies them all. Check that they agree "
        "with each other, or use more members"
    )


def _directions(errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Unit directions, and the members' spread along each. A few more serve if the members cannot span the states."""
    count, n = errors.shape
    _, spreads, directions = np.linalg.svd((errors - errors.mean(axis=0)) / np.sqrt(count - 1), full_matrices=False)
    if n >= count:
        spare = np.vstack([np.ones(n), np.random.default_rng(0).choice([-1.0, 1.0], (7, n))]) / np.sqrt(n)
        directions, spreads = np.vstack([directions, spare]), np.r_[spreads, np.zeros(len(spare))]
    return directions, np.maximum(spreads, _FLOOR)


def _least(normals: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """For each problem, the shortest u with low ≤ normals @ u ≤ high. Most often one wall decides it."""
    from scipy.optimize import nnls

    lengths = np.linalg.norm(normals, axis=2)
    lengths[lengths == 0] = 1
    normals, low, high = normals / lengths[:, :, None], low / lengths, high / lengths
    needed = np.clip(0, low, high)
    worst = np.arange(len(low)), abs(needed).argmax(axis=1)
    u, size = normals[worst] * needed[worst][:, None], abs(needed[worst])
    reached, slack = np.einsum("pck,pk->pc", normals, u), 1e-12 * size[:, None]
    for i in np.flatnonzero(((reached < low - slack) | (reached > high + slack)).any(axis=1)):
        # Lawson and Hanson's reduction of a least-distance problem to non-negative least squares.
        walls = np.c_[np.vstack([normals[i], -normals[i]]), np.r_[low[i], -high[i]] / size[i]]
        walls, goal = walls[np.isfinite(walls[:, -1])].T, np.eye(walls.shape[1])[-1]
        residual = walls @ nnls(walls, goal, maxiter=30 * walls.shape[1])[0] - goal
        if residual[-1] < -1e-14:
            u[i] = -residual[:-1] / residual[-1] * size[i]
    return u
