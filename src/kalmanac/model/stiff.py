"""The substep for a stiff equation, and when it takes over from the explicit one.

It is the exponential Rosenbrock-Euler method, extrapolated. The substep is crossed in one piece, then in two, and so
on, each piece by the exact transition of the equation as linearised at its start. The results are extrapolated to
pieces of no length. An exact transition gives a fast state its true variance, which an implicit step would damp away.
"""

from __future__ import annotations

import math

import numpy as np

from ..compiler.graph import Value, both, divide, is_zero, maximum, minimum, negate, select
from ..linalg.combine import factor
from ..linalg.factors import Factors, apply
from ..linalg.workspace import Matrix, Workspace
from .exponential import Exponential, bound, composed, followed, mix
from .loops import Loops
from .runge_kutta import Flow, irregular, pick

_PATIENCE = 32  # explicit substeps before the first try, and between tries until they have failed
_ROUNDING = 1e-14  # of a sum's terms, once extrapolation has magnified it


class Handover:
    """Lets the exponential substep take over for as long as it is `cost` times as long as the explicit one was.

    Trying it is the test of stiffness. Each try that fails doubles the wait for the next.
    """

    def __init__(self, loops: Loops, cost: float) -> None:
        self.cost = cost
        self.explicit_length = loops.hold(0.0)  # zero unless it has taken over
        self.wait = loops.hold(float(_PATIENCE))
        self.next_try = loops.hold(float(_PATIENCE))

    @property
    def is_stiff(self) -> Value:
        return self.explicit_length.value > 0

    def next_length(self, work: Value, length: Value, left: Value) -> Value:
        """Choose the next substep, after so much work. `length` is what the last one asked for."""
        was_stiff, explicit, wait = self.is_stiff, self.explicit_length.value, self.wait.value
        begins = both(negate(was_stiff), both(work >= self.next_try.value, left > 4 * self.cost * length))
        ends = both(was_stiff, length < self.cost * explicit)
        pays = both(was_stiff, length > 16 * self.cost * explicit)
        self.wait.value = select(pays, float(_PATIENCE), select(ends, 2 * wait + self.cost, wait))
        self.next_try.value = select(ends, work + wait, self.next_try.value)
        self.explicit_length.value = select(begins, length, select(ends, 0.0, explicit))
        return select(begins, 2 * self.cost * length, select(ends, explicit, length))


class _Limit:
    """A vector or a matrix at pieces of no length, and how far that moves if the coarsest crossing is left out."""

    def __init__(self, ws: Workspace, loops: Loops, *shape: int) -> None:
        self.ws = ws
        self.sums = [loops.hold(ws.zeros(*shape) if len(shape) > 1 else np.zeros(shape)) for _ in range(2)]

    def add(self, weights: list[Value], found: Matrix) -> None:
        for each, weight in zip(self.sums, weights, strict=True):
            is_vector = len(found.shape) == 1
            each.value = each.value + weight * found if is_vector else mix(self.ws, (1.0, each.value), (weight, found))

    @property
    def value(self) -> Matrix:
        return self.sums[0].value

    @property
    def error(self) -> Matrix:
        return self.sums[1].value


class StiffStep:
    """A substep of length h from x, in up to `levels` pieces. Without `moments`, only the mean is found."""

    def __init__(
        self,
        flow: Flow,
        ws: Workspace,
        loops: Loops,
        x: np.ndarray,
        elapsed: Value,
        h: Value,
        levels: int,
        moments: bool,
    ) -> None:
        n = len(x)
        self.flow, self.ws, self.loops, self.x, self.moments = flow, ws, loops, x, moments
        self.piece = divide(h, levels)  # the length of the shortest
        self.diffusion = flow.diffusion() if moments else None
        self.change, self.defect = _Limit(ws, loops, n), _Limit(ws, loops, n)
        self.excess = _Limit(ws, loops, n, n) if moments else None
        self.noise = None if self.diffusion is None else _Limit(ws, loops, n, n)
        # These three are of the finest crossing, which is the last.
        self.distance, self.terms = loops.hold(np.zeros(n)), loops.hold(np.zeros(n))
        self.response = loops.hold(ws.zeros(n, n))
        best, without_coarsest = _weights(1, levels), _weights(2, levels)
        for level in loops.repeat(levels):
            weights = [pick(best.tolist(), level), pick((best - without_coarsest).tolist(), level)]
            self._cross(elapsed, divide(h, level + 1), level + 1, weights)

    def _cross(self, elapsed: Value, length: Value, pieces: Value, weights: list[Value]) -> None:
        flow, ws, loops, n = self.flow, self.ws, self.loops, len(self.x)
        change, defect = loops.hold(np.zeros(n)), loops.hold(np.zeros(n))
        excess = self.excess and loops.hold(ws.zeros(n, n))
        noise = self.noise and loops.hold(ws.zeros(n, n))
        self.distance.value = np.zeros(n)
        for k in loops.repeat(pieces):
            x, begin = self.x + change.value, elapsed + k * length
            rate, slopes = flow.linearized(x, begin)
            rise = flow.rate(x, begin + length) - rate
            linear = Exponential(ws, loops, slopes, self.diffusion)
            piece = linear.over(length, ramp=not all(map(is_zero, rise)))
            step = apply(ws, piece.held, rate) + (0.0 if piece.ramp is None else apply(ws, piece.ramp, rise))
            # A kink within the outermost pieces would leave every crossing alike. But there, what linearising leaves
            # out would not vanish with their length.
            missed = flow.rate(x + step, begin + length) - rate - apply(ws, linear.given, step)
            defect.value = defect.value + (select(k == 0, 1.0, 0.0) + select(k == pieces - 1, 0.7, 0.0)) * missed
            change.value = change.value + step
            self.distance.value = self.distance.value + abs(step)
            self.terms.value = bound(ws, linear.given, abs(x))
            self.response.value = piece.held
            if noise:
                noise.value = followed(ws, noise.value, piece.excess, piece.noise)
            if excess:
                excess.value = composed(ws, excess.value, piece.excess)
        for limit, found in ((self.change, change), (self.defect, defect), (self.excess, excess), (self.noise, noise)):
            if limit and found:
                limit.add(weights, found.value)

    def respond(self, rate: np.ndarray) -> np.ndarray:
        """How far a further rate would move the state over the last piece."""
        return apply(self.ws, self.response.value, rate)

    def rounding(self) -> np.ndarray:
        """How far that of the state and of the rates may move the result."""
        return _ROUNDING * (10 * abs(self.x) + bound(self.ws, self.response.value, self.terms.value)) + 1e-290

    def mean_error(self, tolerance: float, allowance: Value = 0.0) -> np.ndarray:
        """As a share of what is allowed, which is a share of the distance and an allowance for each component.

        A component that soon forgets its errors does not add them up, so it is allowed more.
        """
        error = abs(self.change.error) + abs(self.respond(self.defect.value))
        memory = [minimum(maximum(0.01, divide(abs(x), self.piece)), 1.0) for x in _diagonal(self.response.value)]
        return error / (tolerance * self.distance.value / np.array(memory) + allowance + self.rounding())

    def moment_errors(self, tolerance: float) -> list[Value]:
        """The same for the Jacobian along one departure, and for the variances."""
        ws, errors = self.ws, list[Value]()
        if self.excess:
            departure, own = irregular(len(self.x)), _diagonal(self.excess.value)
            moved = bound(ws, self.excess.value, departure)
            moved = moved + departure * np.array([minimum(0.0, abs(1 + x) - abs(x)) for x in own])  # or what is left
            errors += list(bound(ws, self.excess.error, departure) / (tolerance * abs(moved) + 1e-10 * departure))
        if self.noise:
            errors += list(_diagonal(self.noise.error) / (tolerance * abs(_diagonal(self.noise.value)) + 1e-290))
        return errors

    def noise_factors(self) -> Factors:
        """A triangle. Its error is added to each variance, so that a singular one stays semidefinite."""
        ws, n = self.ws, len(self.x)
        if not self.noise:
            return Factors(ws.identity(n), ws.zeros(n))
        return padded_factors(ws, self.noise.value, 1e-10, self.noise.error)


def padded_factors(ws: Workspace, cov: Matrix, share: float, error: Matrix = None) -> Factors:
    """The triangle of a covariance, once each variance has grown by a share of itself and by its error."""
    n, cov = len(cov), ws.copy(cov)
    result = Factors(ws.empty(n, n), ws.empty(n))
    for i in ws.span(n):
        cov[i, i] = cov[i, i] * (1 + share) + (0.0 if error is None else abs(error[i, i]))
    factor(ws, cov, result)
    for i in ws.span(n):
        result.weights[i] = maximum(result.weights[i], 0.0)
    return result


def _diagonal(matrix: Matrix) -> np.ndarray:
    return np.array([matrix[i, i] for i in range(len(matrix))])


def _weights(fewest: int, most: int) -> np.ndarray:
    """For each number of pieces from one, its weight in the polynomial through those from `fewest` to `most`."""
    counts = range(fewest, most + 1)
    return np.array([0.0] * (fewest - 1) + [math.prod(n / (n - m) for m in counts if m != n) for n in counts])
