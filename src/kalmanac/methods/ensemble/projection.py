"""Move each member that breaks a constraint to the nearest feasible state, in the metric of the covariance."""

import numpy as np

from ...engine.failure import HERE
from ...errors import ModelError
from ...model.space import flatten
from ...tracing.function import TracedModel
from .footprint import footprints, responder, scales
from .functions import MemberFunction
from .members import between, moved

_NEAREST_ROUNDS, _MOST_ROUNDS = 20, 80  # after the first, any feasible point near by will do
_STEP = 1e-4  # of a difference, in standard deviations
_FLOOR = 1e-5  # the spread, in standard deviations, along a direction in which no members differ
_BATCH = 1 << 22  # slopes
_SHARED = -1  # the owner of a value that depends on several states


class MemberProjection:
    def __init__(self, traced: TracedModel) -> None:
        self.space, constraints = traced.space, traced.model.constraints
        self.functions = [MemberFunction(each) for each in traced.constraints()]
        bounds = [c.bounds(f.space.size) for c, f in zip(constraints, self.functions, strict=True)]
        self.lower, self.upper = map(np.concatenate, zip(*bounds, strict=True))
        self.sizes = sum(abs(np.where(np.isinf(bound), 0, bound)) for bound in (self.lower, self.upper))

    def values(self, points: np.ndarray) -> np.ndarray:
        found = []
        for function in self.functions:
            values, space = function(points, {}), function.space
            has_angles = not space.euclidean and space.size == space.dims
            found.append(space.canonical(values.T).T if has_angles else values)
        return found[0] if len(found) == 1 else np.hstack(found)

    def __call__(self, members: np.ndarray) -> np.ndarray:
        values = self.values(members)
        outside = np.flatnonzero(~((self.lower <= values) & (values <= self.upper)).all(axis=1))
        if not len(outside):
            return members
        scale = scales(self.space, members)
        # Too few members cannot span the states, and would meet a bound in one place by disturbing all the others.
        owners = self._owners(members, scale) if len(members) <= self.space.dims else np.full(len(self.lower), _SHARED)
        members = self._clip(members.copy(), owners, scale)
        shared = owners == _SHARED
        if not shared.any():
            return members
        directions, weights = _directions(between(self.space, members, members[0]) / scale)
        if not shared.all():  # correlations would fight the bounds
            weights = np.ones_like(weights)
        for part in np.array_split(outside, 1 + len(outside) * len(weights) * shared.sum() // _BATCH):
            members[part] = self._nearest(members[part], directions * scale, weights, owners, scale)
        return members

    def _owners(self, members: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """For each value, the one state that it depends on, or `_SHARED`."""
        flat = flatten(self.lower)[0]
        index = np.arange(self.space.dims, dtype=float)[:, None]
        centres, widths = footprints(responder(self.values, self.space, flat, members, scale), index)
        return np.where(widths < 0.05, np.rint(np.nan_to_num(centres[:, 0])), _SHARED).astype(int)

    def _gaps(self, values: np.ndarray, sensitivity: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The least and greatest change of each value that is safely feasible, and whether it is feasible already."""
        if not (np.isfinite(values).all() and np.isfinite(sensitivity).all()):
            if len(self.functions) == 1:
                raise self.functions[0].failure({})
            raise ModelError(f"a constraint turned non-finite {HERE}")
        slack = 1e-10 * sensitivity + 1e-14 * self.sizes
        room = self.upper - self.lower
        margin = np.minimum(slack, room / 2)
        excuse = np.where(room < 2 * slack, 10 * slack, 0)  # an equality can be met only to rounding
        inside = (self.lower - excuse <= values) & (values <= self.upper + excuse)
        return self.lower + margin - values, self.upper - margin - values, inside

    def _clip(self, points: np.ndarray, owners: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """Meet each bound on a single state by moving that state alone, by Newton's method."""
        if not (owners != _SHARED).any():
            return points
        step = np.broadcast_to(_STEP * scale, (len(points), len(scale)))
        for _ in range(_MOST_ROUNDS):
            values = self.values(points)
            slopes = (self.values(moved(self.space, points, step)) - values) / _STEP
            low, high, inside = self._gaps(values, abs(slopes))
            member, row = np.nonzero(~inside & (owners != _SHARED))
            if not len(row):
                return points
            if not slopes[member, row].all():
                break
            steps = np.zeros(step.shape)
            steps[member, owners[row]] = np.clip(0, low[member, row], high[member, row]) / slopes[member, row]
            points = moved(self.space, points, steps * scale)
        raise _infeasible()

    def _slopes(self, points: np.ndarray, directions: np.ndarray, free: np.ndarray, shared: np.ndarray) -> np.ndarray:
        """Of each `shared` value at each point along each direction, with only the point's `free` states moving."""
        found = []
        for some in np.array_split(directions, min(len(directions), 1 + 2 * len(directions) * free.size // _BATCH)):
            steps = _STEP * np.concatenate([some, -some])[:, None] * free
            starts = np.tile(points, (len(steps), 1))
            values = self.values(moved(self.space, starts, steps.reshape(len(starts), -1)))
            ahead, behind = values[:, shared].reshape(2, len(some), len(points), -1)
            found.append((ahead - behind) / (2 * _STEP))
        return np.concatenate(found).transpose(1, 2, 0)

    def _nearest(
        self, points: np.ndarray, directions: np.ndarray, weights: np.ndarray, owners: np.ndarray, scale: np.ndarray
    ) -> np.ndarray:
        """Linearise about each point, solve for the least move from where it began, and repeat."""
        shared, done = owners == _SHARED, points.copy()
        left = np.arange(len(points))  # those that are still moving
        free = np.ones((len(points), len(scale)), bool)
        travelled = np.zeros((len(points), len(weights)))  # along each direction, in its standard deviations
        for attempt in range(_MOST_ROUNDS):
            slopes = self._slopes(points, directions, free, shared)
            sensitivity = np.zeros((len(points), len(shared)))
            sensitivity[:, shared] = np.linalg.norm(slopes, axis=2)
            low, high, inside = (x[:, shared] for x in self._gaps(self.values(points), sensitivity))
            nearest = attempt < _NEAREST_ROUNDS and shared.all()
            if not nearest:
                travelled[:] = 0
            normals = slopes * weights
            so_far = np.einsum("pck,pk->pc", normals, travelled)
            best = _least(normals, low + so_far, high + so_far)
            change = (best - travelled) * weights
            going = ~inside.all(axis=1) | (nearest & (np.linalg.norm(change, axis=1) > 1e-6))
            done[left] = points
            if not going.any():
                return done
            left, travelled, free = left[going], best[going], free[going]
            wanted = moved(self.space, points[going], change[going] @ directions * free)
            points = self._clip(wanted, owners, scale)
            free &= abs(between(self.space, points, wanted)) <= 1e-12 * scale  # a state that meets its bound stays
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
    lengths = np.linalg.norm(normals, axis=2)
    lengths[lengths == 0] = 1
    normals, low, high = normals / lengths[:, :, None], low / lengths, high / lengths
    needed = np.clip(0, low, high)
    worst = np.arange(len(low)), abs(needed).argmax(axis=1)
    u, size = normals[worst] * needed[worst][:, None], abs(needed[worst])
    reached, slack = np.einsum("pck,pk->pc", normals, u), 1e-12 * size[:, None]
    for i in np.flatnonzero(((reached < low - slack) | (reached > high + slack)).any(axis=1)):
        walls = np.concatenate([normals[i], -normals[i]])
        found = _least_beyond(walls, np.concatenate([low[i], -high[i]]) / size[i])
        if found is not None:
            u[i] = found * size[i]
    return u


def _least_beyond(normals: np.ndarray, bounds: np.ndarray) -> np.ndarray | None:
    """The shortest u with normals @ u ≥ bounds, if any, by Lawson and Hanson's use of non-negative least squares."""
    from scipy.optimize import nnls

    walls = np.vstack([normals.T, bounds])[:, np.isfinite(bounds)]
    goal = np.append(np.zeros(normals.shape[1]), 1)
    residual = walls @ nnls(walls, goal, maxiter=30 * walls.shape[1])[0] - goal
    return -residual[:-1] / residual[-1] if residual[-1] < -1e-14 else None
