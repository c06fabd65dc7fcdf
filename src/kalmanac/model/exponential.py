"""The exact transition of dx = (A x + b) dt + white noise, for any A: defective, singular, unstable or stiff.

Its power series in time is worked out once. A step sums that for a sliver of its length, and doubles the sliver up to
the whole. Nothing divides by an eigenvalue or subtracts from a stationary covariance, so nothing cancels.
Matrices are by columns.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ..compiler.graph import Value, call, divide, maximum, select
from ..linalg.workspace import Matrix, Product, Workspace
from .loops import Loops

_REACH = 0.5  # the longest sliver, in units of the fastest time constant
_TERMS = 13  # of a series, past the first that reaches an entry. The next is lost to rounding
_LONGEST_CHAIN = 12  # of integrators. The noise of a longer one is singular to rounding anyway
_MOST_DOUBLINGS = 1100  # the range of a float


class FlowTransition(NamedTuple):
    """What was not asked for is None."""

    excess: Matrix  # of the transition matrix over the identity, beside which a short step would be lost to rounding
    held: Matrix  # the response to a constant b
    ramp: Matrix  # the response to a b that rises evenly from zero
    noise: Matrix  # the covariance


class Exponential:
    """`slopes` is A, and `diffusion` is the covariance of a unit of time, or None. Both are arrays of values."""

    def __init__(self, ws: Workspace, loops: Loops, slopes: np.ndarray, diffusion: np.ndarray | None) -> None:
        self.ws, self.loops = ws, loops
        self.terms = _TERMS + 2 * min(max(len(slopes), 2), _LONGEST_CHAIN)
        with loops.once_known([*slopes.flat, *(() if diffusion is None else diffusion.flat)]):
            self.given = given = ws.given(slopes)
            self.rate = _spectral_bound(ws, loops, given)
            self.unit = select(self.rate > 1e-100, divide(1.0, self.rate), 1.0)  # of time, so that no power overflows
            self.slopes = mix(ws, (self.unit, given))
            self.drift_series = self._series(ws.identity(len(slopes)), is_noise=False)
            self.noise_series = None if diffusion is None else self._series(ws.copy(diffusion), is_noise=True)

    def _series(self, first: Matrix, is_noise: bool) -> list[Matrix]:
        """The coefficients of an integral over the step, divided by its length. The highest comes first."""
        ws, table, term = self.ws, self.loops.table(self.terms, first), self.loops.hold(first)
        for k in self.loops.repeat(self.terms):
            table[self.terms - 1 - k] = term.value
            rate = times(ws, term.value, self.slopes)
            if is_noise:
                rate = _symmetric(_transpose_times(ws, self.slopes, term.value, plus=rate))
            term.value = mix(ws, (divide(1.0, k + 2), rate))
        return table

    def _sum(self, term: Callable[[Value], Matrix], sliver: Value, unrolled: bool) -> Matrix:
        """By Horner's scheme, or by Estrin's, which is longer to compile and has a shorter chain of dependent steps."""
        ws = self.ws
        if not unrolled:
            total = self.loops.hold(ws.zeros(*self.slopes.shape))
            for k in self.loops.repeat(self.terms):
                total.value = mix(ws, (sliver, total.value), (1.0, term(k)))
            return total.value
        terms = [term(k) for k in reversed(range(self.terms))]
        while len(terms) > 1:
            pairs = [low + sliver * high for low, high in zip(terms[::2], terms[1::2], strict=False)]
            terms, sliver = pairs + terms[2 * len(pairs) :], sliver * sliver
        return terms[0]

    def over(self, dt: Value, held: bool = True, ramp: bool = False, unrolled: bool = False) -> FlowTransition:
        ws, loops, scale = self.ws, self.loops, math.sqrt(2) / _REACH
        mantissa, doublings = loops.split(maximum(1.0, dt * (self.rate * scale)))
        sliver = select(doublings > 0, mantissa * (1 / scale), dt * divide(1.0, self.unit))

        def integral(term: Callable[[Value], Matrix]) -> Any:
            return loops.hold(mix(ws, (sliver * self.unit, self._sum(term, sliver, unrolled))))

        def ramp_term(k: Value) -> Matrix:
            return mix(ws, (divide(1.0, self.terms + 1 - k), self.drift_series[k]))

        drift = integral(self.drift_series.__getitem__)
        rising = integral(ramp_term) if ramp else None
        noise = None if self.noise_series is None else integral(self.noise_series.__getitem__)
        excess = loops.hold(times(ws, drift.value, self.given))
        left = loops.hold(doublings + 0.0)
        for _ in loops.repeat(_MOST_DOUBLINGS, lambda: left.value > 0):
            step = excess.value
            if rising:
                rising.value = mix(ws, (0.5, twice(ws, rising.value, step)), (0.5, drift.value))
            if held or ramp:
                drift.value = twice(ws, drift.value, step)
            if noise:
                noise.value = followed(ws, noise.value, step, noise.value)
            excess.value = twice(ws, step, step)
            left.value = left.value - 1
        return FlowTransition(
            excess.value, drift.value if held else None, rising and rising.value, noise and _symmetric(noise.value)
        )


def twice(ws: Workspace, response: Matrix, excess: Matrix) -> Matrix:
    """A response, carried through a step with this excess and then added afresh."""
    return times(ws, response, excess, plus=mix(ws, (2.0, response)))


def composed(ws: Workspace, first: Matrix, second: Matrix) -> Matrix:
    """The excess of one step followed by another."""
    return times(ws, first, second, plus=mix(ws, (1.0, first), (1.0, second)))


def followed(ws: Workspace, cov: Matrix, excess: Matrix, noise: Matrix) -> Matrix:
    """A covariance after a step with this excess and this noise."""
    cov = _symmetric(cov)
    half = times(ws, cov, excess, plus=cov)
    return _symmetric(_transpose_times(ws, excess, half, plus=mix(ws, (1.0, half), (1.0, _symmetric(noise)))))


def mix(ws: Workspace, *terms: tuple[Value, Matrix]) -> Matrix:
    """A sum of multiples of matrices."""
    result = ws.empty(*terms[0][1].shape)
    for j in ws.span(len(result)):
        result[j, :] = reduce(np.add, [share * matrix[j, :] for share, matrix in terms])
    return result


def times(ws: Workspace, first: Matrix, second: Matrix, plus: Matrix = None) -> Matrix:
    """The product of two arrays. By columns, that is the first map followed by the second."""
    if ws.dtype is float:
        return first @ second + (0.0 if plus is None else plus)
    return ws.multiply(Product(lambda i, k: first[i, k], second, len(first), lambda *_: (0, len(second))), plus)


def _transpose_times(ws: Workspace, first: Matrix, second: Matrix, plus: Matrix) -> Matrix:
    if ws.dtype is float:
        return first.T @ second + plus
    return ws.multiply(Product(lambda i, k: first[k, i], second, len(first), lambda *_: (0, len(second))), plus)


def bound(ws: Workspace, matrix: Matrix, sizes: np.ndarray) -> np.ndarray:
    """How large the product of a matrix and a vector of these sizes can be."""
    shares, result = ws.given(sizes), ws.zeros(len(sizes))
    for k in ws.span(len(sizes)):
        result[:] = result[:] + shares[k] * abs(matrix[k, :])
    return ws.values(result)


def _spectral_bound(ws: Workspace, loops: Loops, matrix: Matrix) -> Value:
    """A norm of the matrix in units that suit it: the fourth root of that of its fourth power, with no signs."""
    sizes = loops.hold(np.ones(len(matrix)))
    for _ in loops.repeat(4):
        sizes.value = bound(ws, matrix, sizes.value)
    return call("sqrt", call("sqrt", reduce(maximum, sizes.value)))


def _symmetric(matrix: Matrix) -> Matrix:
    """Written out, only the lower half is ever computed."""
    return np.where(np.tri(len(matrix), dtype=bool), matrix, matrix.T) if isinstance(matrix, np.ndarray) else matrix
