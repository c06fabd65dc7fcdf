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


class Optimum(NamedTuple):
    point: np.ndarray
    cost: float
    converged: bool
    spread: np.ndarray  # columns whose outer products sum to the point's covariance
    loose: dict[int, float]  # for coordinates on a plateau, where the cost has risen by a half; NaN if nowhere


class Search:
    def __init__(self, cost: Cost, start: np.ndarray, start_cost: float, kinds: list[str]) -> None:
        self.evaluate, self.x, self.cost, self.size = cost, start, start_cost, len(start)
        self.logs, self.unbounded = np.array(kinds) == LOG, np.array(kinds) == UNBOUNDED
        self.steps = np.where(self.unbounded, 1e-4 * abs(start), 1e-2)

    @property
    def tolerance(self) -> float:
        return 1e-6 + 1e-13 * abs(self.cost)

    def _try(self, moves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points = self.x + moves
        points = np.where(self.unbounded, points, np.clip(points, -LIMIT, LIMIT))
        return points, self.evaluate(points)

    def _take_best(self, moves: np.ndarray, margin: float = 0.0) -> int | None:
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

    def differences(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The change of cost a step up and a step down each coordinate, and the steps, fitted to the curvature."""
        wanted, todo = 1e-4 + 1e-8 * abs(self.cost), np.arange(self.size)
        up, down, used = np.empty((3, self.size))
        for _ in range(12):
            used[todo] = self.steps[todo]
            moves = np.diag(used)[todo]
            up[todo], down[todo] = (self.evaluate(self.x + np.vstack([moves, -moves])) - self.cost).reshape(2, -1)
            change = np.maximum(abs(up + down), 1e-4 * abs(up - down))
            factor = np.where(
                np.isfinite(change), np.clip(np.sqrt(wanted / np.maximum(change, 1e-300)), 1e-3, 1e3), 0.03
            )
            self.steps = np.minimum(used * factor, np.where(self.unbounded, 1e12 * (1 + abs(self.x)), 0.03))
            todo = np.flatnonzero((self.steps < used / 30) | (self.steps > used * 100))
            if not len(todo):
                break
        broken = ~np.isfinite(up + down)  # at the edge of where the model works
        return np.where(broken, 0, up), np.where(broken, 0, down), used

    def rough_differences(self) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """From the steps up alone, at half the cost. Far from the optimum, the slope outweighs the curvature."""
        up = self.evaluate(self.x + np.diag(steps := self.steps / 10)) - self.cost
        return (up, -up, steps) if (abs(up) < 10).all() else None

    def curvature(self, up: np.ndarray, down: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The Hessian."""
        rows, columns = np.triu_indices(self.size, 1)
        hessian, moves = np.diag(up + down), np.diag(steps)
        if len(rows):
            pairs = moves[rows] + moves[columns]
            both = (self.evaluate(self.x + np.vstack([pairs, -pairs])) - self.cost).reshape(2, -1).sum(axis=0)
            mixed = (both - hessian[rows, rows] - hessian[columns, columns]) / 2
            hessian[rows, columns] = hessian[columns, rows] = np.where(np.isfinite(mixed), mixed, 0)
        return hessian / np.outer(steps, steps)

    def inverse(self, hessian: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Of the nearest positive definite matrix, with no curvature below what rounding lets a difference see."""
        values, vectors = np.linalg.eigh(hessian * np.outer(steps, steps))
        vectors = vectors * steps[:, None]
        return vectors / np.maximum(abs(values), self.noise) @ vectors.T

    @property
    def noise(self) -> float:
        return 1e-11 + 1e-14 * abs(self.cost)

    def line(self, move: np.ndarray, promise: float) -> bool:
        """Go along a Newton move, further or less far if it does not lower the cost by about what it promises."""
        if promise < 100 and abs(move[~self.unbounded]).max(initial=0) < 0.5:
            (point,), (cost,) = self._try(move[None])
            if 0.5 * promise < self.cost - cost < 1.4 * promise:
                self.x, self.cost = point, float(cost)
                return True
        long = ~self.unbounded & (abs(move) > LONGEST_STEP)
        shortened = move * LONGEST_STEP / max(LONGEST_STEP, abs(move[~self.unbounded]).max(initial=0))
        clipped = np.where(long, LONGEST_STEP * np.sign(move), move) if long.any() else 0.6 * move
        best = self._take_best(np.array([0.25 * shortened, clipped, shortened, 2 * shortened]))
        for scale in (1e-1, 1e-3, 1e-5, 1e-7) if best is None else ():
            if self._take_best(scale * np.outer([1, 0.3, 0.1, 0.03], shortened)) is not None:
                return True
        return best is not None

    def descend(self, inverse: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, ...]:
        """BFGS. Returns the differences where it ends."""
        for left in reversed(range(30 + 3 * self.size)):
            before, cost = self.x, self.cost
            moved = self.line(-inverse @ gradient, gradient @ inverse @ gradient / 2)
            far = left and 1 < cost - self.cost < 1e4 and self.rough_differences()
            up, down, steps = found = far or self.differences()
            s, y = self.x - before, (up - down) / (2 * steps) - gradient
            gradient = gradient + y
            if s @ y > 0:
                shear = np.eye(self.size) - np.outer(s, y) / (s @ y)
                inverse = shear @ inverse @ shear.T + np.outer(s, s) / (s @ y)
            settled = gradient @ inverse @ gradient < self.tolerance or cost - self.cost < 0.1 * self.tolerance
            if not moved or (settled and not far):
                break
        return found

    def escape(self, coordinates: np.ndarray) -> tuple[bool, dict[int, float]]:
        """Look far along flat coordinates. Returns whether a better point was there, or else where each rises."""
        edges, reaches = {}, np.cumsum(np.r_[np.ones(12), np.full(14, 2.0), np.full(24, 4.0)])
        for i in coordinates.tolist():
            axis, edges[i] = np.eye(self.size)[i], np.nan
            for sign in (1, -1) if self.logs[i] else (-np.sign(self.x[i]) or 1,):
                for part in np.array_split(reaches, range(4, len(reaches), 8)):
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
        if self.logs.any():
            self.scan(1.0 * self.logs)
        scaled, (up, down, steps) = self.x, (first := self.differences())
        too_large = up - down > steps  # by a slope that no plateau has
        for i in np.flatnonzero(self.logs & ~too_large) if self.logs.sum() > 1 else ():
            self.scan(np.eye(self.size)[i], (1, 3, 8, 20))  # only up: while the rest is wrong, down leads to a plateau
        if self.x is not scaled:
            self.scan(1.0 * self.logs)
        start, found = self.x, self.refine(first if self.x is scaled else self.differences())
        if not self.logs[loose := list(found.loose)].all():
            # A saturated correlation and a vanished variance can hold each other on a plateau, so free them together.
            again = found.point.copy()
            again[loose] = start[loose]
            if np.isfinite(cost := self.evaluate(again[None])[0]):
                self.x, self.cost = again, cost
                return min(found, self.refine(self.differences()), key=lambda optimum: optimum.cost)
        return found

    def refine(self, differences: tuple[np.ndarray, ...]) -> Optimum:
        up, down, steps = differences
        hessian = np.diag((up + down) / steps**2)
        for _ in range(MOST_ROUNDS):
            before = self.cost
            up, down, steps = self.descend(self.inverse(hessian, steps), (up - down) / (2 * steps))
            hessian, gradient = self.curvature(up, down, steps), (up - down) / (2 * steps)
            flat = ~self.unbounded & (hessian.diagonal() < 0.05)
            escaped, edges = self.escape(np.flatnonzero(flat))
            spread, saddle = self._spread(hessian, steps, ~flat)
            if escaped or (
                saddle is not None and self._take_best(np.outer([1, -1, 30, -30], saddle), self.tolerance) is not None
            ):
                up, down, steps = self.differences()
                hessian, converged = np.diag((up + down) / steps**2), False
                continue
            gain = np.sum((gradient @ spread[:, np.isfinite(spread).all(axis=0)]) ** 2) / 2
            converged = gain < 1e3 * self.tolerance and not ((up == 0) & (down == 0) & ~flat).any()
            if gain < 10 * self.tolerance or before - self.cost < self.tolerance:
                break
        return Optimum(
            self.x, self.cost, bool(converged and (self.unbounded | (abs(self.x) < LIMIT - 60)).all()), spread, edges
        )

    def _spread(self, hessian: np.ndarray, steps: np.ndarray, firm: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """A root of the firm coordinates' covariance, infinite along a ridge, and a way down from a saddle."""
        values, vectors = np.linalg.eigh((hessian * np.outer(steps, steps))[np.ix_(firm, firm)])
        directions = np.zeros((self.size, len(values)))
        directions[firm] = vectors
        ridge = values < max(10 * self.noise, 1e-6 * values.max(initial=0))
        spread = directions * steps[:, None] / np.sqrt(np.where(ridge, 1, values))
        spread[:, ridge] = np.where(abs(directions[:, ridge]) > 1e-2, np.inf, 0)
        return spread, 10 * directions[:, 0] * steps if len(values) and values[0] < -10 * self.noise else None
