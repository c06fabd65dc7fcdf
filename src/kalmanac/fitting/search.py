"""Minimise a negative log-likelihood that is evaluated many points at a time.

Gradients are central differences: through the selects at a zero variance, differentiating the filter gives wrong
slopes. Wide scans come first and last, because a variance that is far too small lies on a plateau where no local
method moves. Tolerances are in units of log-likelihood, so they do not depend on the parameters' units.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .parameters import LOG, UNBOUNDED

Cost = Callable[[np.ndarray], np.ndarray]  # (points, coordinates) to (points,), infinite where the model breaks down
LIMIT = 230.0  # on a logarithm: 1e100. A likelihood that still rises there has no maximum
LONGEST_STEP = 3.0
MOST_ROUNDS = 12
_REACHES = np.cumsum(np.r_[np.ones(12), np.full(14, 2.0), np.full(24, 4.0)])  # along a plateau


class Optimum(NamedTuple):
    point: np.ndarray
    cost: float
    converged: bool
    spread: np.ndarray  # columns whose outer products sum to the point's covariance
    loose: dict[int, float]  # for coordinates on a plateau, where the cost has risen by a half; NaN if nowhere


class Differences(NamedTuple):
    """The change of cost a step up and a step down each coordinate, and those steps."""

    up: np.ndarray
    down: np.ndarray
    steps: np.ndarray

    @property
    def gradient(self) -> np.ndarray:
        return (self.up - self.down) / (2 * self.steps)

    @property
    def hessian(self) -> np.ndarray:
        """Its diagonal only."""
        return np.diag((self.up + self.down) / self.steps**2)


class Search:
    """Stands at the best point so far, `x`, whose cost is `cost`."""

    def __init__(self, cost: Cost, start: np.ndarray, start_cost: float, kinds: list[str]) -> None:
        self.evaluate, self.size = cost, len(start)
        self.x, self.cost = start, start_cost
        self.logs, self.unbounded = np.array(kinds) == LOG, np.array(kinds) == UNBOUNDED
        self.steps = np.where(self.unbounded, 1e-4 * abs(start), 1e-2)

    @property
    def tolerance(self) -> float:
        return 1e-6 + 1e-13 * abs(self.cost)

    @property
    def noise(self) -> float:
        """Of a difference of costs, from rounding."""
        return 1e-11 + 1e-14 * abs(self.cost)

    def _try(self, moves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points = self.x + moves
        points = np.where(self.unbounded, points, np.clip(points, -LIMIT, LIMIT))
        return points, self.evaluate(points)

    def _both_ways(self, moves: np.ndarray) -> np.ndarray:
        """The change of cost along each move, and against it: (2, moves)."""
        return (self.evaluate(self.x + np.vstack([moves, -moves])) - self.cost).reshape(2, -1)

    def _take_best(self, moves: np.ndarray, margin: float = 0.0) -> int | None:
        """Make the best move and return its number, unless it gains no more than the margin."""
        points, costs = self._try(moves)
        best = int(costs.argmin())
        if not costs[best] < self.cost - margin:
            return None
        self.x, self.cost = points[best], float(costs[best])
        return best

    def scan(self, direction: np.ndarray, reaches: tuple[int, ...] = (-1, 1, -3, 3)) -> None:
        """Find the right order of magnitude along a direction. The two longest reaches come last."""
        reach = 1.0
        while reach >= 1:
            best = self._take_best(reach * np.outer(reaches, direction), 0.5)
            reach = reach / 4 if best is None else reach * (3 if best > 1 else 1)

    def differences(self) -> Differences:
        """With steps that are fitted to the curvature."""
        wanted, todo = 1e-4 + 1e-8 * abs(self.cost), np.arange(self.size)
        up, down, used = np.empty((3, self.size))
        for _ in range(12):
            used[todo] = self.steps[todo]
            up[todo], down[todo] = self._both_ways(np.diag(used)[todo])
            change = np.maximum(abs(up + down), 1e-4 * abs(up - down))
            factor = np.clip(np.sqrt(wanted / np.maximum(change, 1e-300)), 1e-3, 1e3)
            factor[~np.isfinite(change)] = 0.03
            self.steps = np.minimum(used * factor, np.where(self.unbounded, 1e12 * (1 + abs(self.x)), 0.03))
            todo = np.flatnonzero((self.steps < used / 30) | (self.steps > used * 100))
            if not len(todo):
                break
        broken = ~np.isfinite(up + down)  # at the edge of where the model works
        return Differences(np.where(broken, 0, up), np.where(broken, 0, down), used)

    def rough_differences(self) -> Differences | None:
        """From the steps up alone, at half the cost. Far from the optimum, the slope outweighs the curvature."""
        steps = self.steps / 10
        up = self.evaluate(self.x + np.diag(steps)) - self.cost
        return Differences(up, -up, steps) if (abs(up) < 10).all() else None

    def curvature(self, differences: Differences) -> np.ndarray:
        """The whole Hessian."""
        up, down, steps = differences
        rows, columns = np.triu_indices(self.size, 1)
        hessian, moves = np.diag(up + down), np.diag(steps)
        if len(rows):
            both = self._both_ways(moves[rows] + moves[columns]).sum(axis=0)
            mixed = (both - hessian[rows, rows] - hessian[columns, columns]) / 2
            hessian[rows, columns] = hessian[columns, rows] = np.where(np.isfinite(mixed), mixed, 0)
        return hessian / np.outer(steps, steps)

    def inverse(self, hessian: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Of the nearest positive definite matrix, with no curvature below what rounding lets a difference see."""
        values, vectors = np.linalg.eigh(hessian * np.outer(steps, steps))
        vectors = vectors * steps[:, None]
        return vectors / np.maximum(abs(values), self.noise) @ vectors.T

    def line(self, move: np.ndarray, promise: float) -> bool:
        """Go along a Newton move, further or less far if it does not lower the cost by about what it promises."""
        longest = abs(move[~self.unbounded]).max(initial=0)
        if promise < 100 and longest < 0.5:
            (point,), (cost,) = self._try(move[None])
            if 0.5 * promise < self.cost - cost < 1.4 * promise:
                self.x, self.cost = point, float(cost)
                return True
        long = ~self.unbounded & (abs(move) > LONGEST_STEP)
        shortened = move * LONGEST_STEP / max(LONGEST_STEP, longest)
        clipped = np.where(long, LONGEST_STEP * np.sign(move), move) if long.any() else 0.6 * move
        trials = [np.array([0.25 * shortened, clipped, shortened, 2 * shortened])]
        trials += [scale * np.outer([1, 0.3, 0.1, 0.03], shortened) for scale in (1e-1, 1e-3, 1e-5, 1e-7)]
        return any(self._take_best(moves) is not None for moves in trials)

    def descend(self, inverse: np.ndarray, gradient: np.ndarray) -> Differences:
        """BFGS. Returns the differences where it ends."""
        for left in reversed(range(30 + 3 * self.size)):
            before, cost = self.x, self.cost
            moved = self.line(-inverse @ gradient, gradient @ inverse @ gradient / 2)
            gained = cost - self.cost
            rough = self.rough_differences() if left and 1 < gained < 1e4 else None
            found = rough or self.differences()
            s, y = self.x - before, found.gradient - gradient
            gradient = gradient + y
            if s @ y > 0:
                shear = np.eye(self.size) - np.outer(s, y) / (s @ y)
                inverse = shear @ inverse @ shear.T + np.outer(s, s) / (s @ y)
            settled = gradient @ inverse @ gradient < self.tolerance or gained < 0.1 * self.tolerance
            if not moved or (settled and not rough):
                break
        return found

    def escape(self, coordinates: np.ndarray) -> tuple[bool, dict[int, float]]:
        """Look far along flat coordinates. Returns whether a better point was there, or else where each rises."""
        edges = {}
        for i in coordinates.tolist():
            axis, edges[i] = np.eye(self.size)[i], np.nan
            for sign in (1, -1) if self.logs[i] else (-np.sign(self.x[i]) or 1,):
                for part in np.array_split(_REACHES, range(4, len(_REACHES), 8)):
                    points, costs = self._try(np.outer(sign * part, axis))
                    if costs.min() < self.cost - 100 * self.tolerance:
                        self.x, self.cost = points[costs.argmin()], float(costs.min())
                        return True, {}
                    if (risen := costs > self.cost + 0.5).any():
                        edges[i] = points[risen.argmax(), i] - sign / 2
                        break
                if not np.isnan(edges[i]):
                    break
        return False, edges

    def run(self) -> Optimum:
        differences = self.find_scales()
        start = self.x
        found = self.refine(differences)
        loose = list(found.loose)
        if not self.logs[loose].all():
            # A saturated correlation and a vanished variance can hold each other on a plateau, so free them together.
            again = found.point.copy()
            again[loose] = start[loose]
            if np.isfinite(cost := self.evaluate(again[None])[0]):
                self.x, self.cost = again, cost
                return min(found, self.refine(self.differences()), key=lambda optimum: optimum.cost)
        return found

    def find_scales(self) -> Differences:
        """Scan the logarithms together, and then each alone. Returns the differences where that ends."""
        if self.logs.any():
            self.scan(1.0 * self.logs)
        scaled, first = self.x, self.differences()
        if self.logs.sum() > 1:
            too_large = first.up - first.down > first.steps  # by a slope that no plateau has
            for axis in np.eye(self.size)[self.logs & ~too_large]:
                self.scan(axis, (1, 3, 8, 20))  # only up: while the rest is wrong, down leads to a plateau
        if self.x is scaled:
            return first
        self.scan(1.0 * self.logs)
        return self.differences()

    def refine(self, found: Differences) -> Optimum:
        """Descend, and start again from wherever a plateau or a saddle leads."""
        hessian = found.hessian
        for _ in range(MOST_ROUNDS):
            before = self.cost
            found = self.descend(self.inverse(hessian, found.steps), found.gradient)
            hessian = self.curvature(found)
            flat = ~self.unbounded & (hessian.diagonal() < 0.05)
            escaped, edges = self.escape(np.flatnonzero(flat))
            spread, saddle = self._spread(hessian, found.steps, ~flat)
            if not escaped and saddle is not None:
                escaped = self._take_best(np.outer([1, -1, 30, -30], saddle), self.tolerance) is not None
            if escaped:
                found = self.differences()
                hessian, converged = found.hessian, False
                continue
            gain = np.sum((found.gradient @ spread[:, np.isfinite(spread).all(axis=0)]) ** 2) / 2
            is_blind = (found.up == 0) & (found.down == 0) & ~flat
            converged = gain < 1e3 * self.tolerance and not is_blind.any()
            if gain < 10 * self.tolerance or before - self.cost < self.tolerance:
                break
        is_in_range = (self.unbounded | (abs(self.x) < LIMIT - 60)).all()
        return Optimum(self.x, self.cost, bool(converged and is_in_range), spread, edges)

    def _spread(self, hessian: np.ndarray, steps: np.ndarray, firm: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """A root of the firm coordinates' covariance, infinite along a ridge, and a way down from a saddle."""
        values, vectors = np.linalg.eigh((hessian * np.outer(steps, steps))[np.ix_(firm, firm)])
        directions = np.zeros((self.size, len(values)))
        directions[firm] = vectors
        ridge = values < max(10 * self.noise, 1e-6 * values.max(initial=0))
        spread = directions * steps[:, None] / np.sqrt(np.where(ridge, 1, values))
        spread[:, ridge] = np.where(abs(directions[:, ridge]) > 1e-2, np.inf, 0)
        return spread, 10 * directions[:, 0] * steps if len(values) and values[0] < -10 * self.noise else None
