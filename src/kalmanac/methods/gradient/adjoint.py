"""The backward pass. With a and B the slopes on the mean and the covariance after a step, those before it are

    a move, x′ = f + F x + noise:      Fᵀ a,    Fᵀ B F
    an innovation e, of variance s:    a + (u - K·a) h,    B + h gᵀ + g hᵀ

where h is the reading's slope, K its gain, u = e / s, and g = ½ (u a + r̄ h) - B K. On the way it finds the slopes on
each function's mean, Jacobian and noise, and pulls them back to the parameters. Where a Jacobian that varies meets a
state that is still unknown, or where rounding would swamp the slopes, the result is NaN.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from functools import reduce
from typing import Any

import numpy as np

from ...compiler import jit
from ...compiler.cache import kept
from ...compiler.graph import Value, both, divide, either, is_zero, select, total
from ...compiler.interpreter import Executor
from ...compiler.program import Program, View
from ...engine.filter import Kernels
from ...engine.step import MotionCall, Row, SensorCall, Step
from ...linalg.blocks import Block
from ...linalg.conditional import whiten
from ...linalg.factors import Factors, apply
from ...linalg.workspace import Matrix, Vector, Workspace
from ...model.exponential import times
from ...model.gaussian import presence
from ...timeline.timeline import Timeline
from ...tracing.linearization import GaussianFunction
from ...tracing.pullback import Slopes, pull_through
from ..kalman.carry import Carried, Tier
from ..kalman.filter import KalmanFilter
from ..kalman.functions import BoundModel
from ..kalman.kernels import row_lanes
from ..kalman.likelihood import CERTAIN
from ..solver import terms
from .tape import Tape, TapedFilter, transfer

MOST_UNROLLED = 400  # multiplications in a row of the filter, roughly
MOST_CANCELLED = 1e5  # the size of the terms of K·h, which is at most 1. The slopes lose its square to rounding


class AdjointState:
    def __init__(self, tier: Tier, tape: Tape, fields: dict[str, View]) -> None:
        names = ["on_mean", "on_cov", "on_parameters", *["mean"] * tape.has_means, *["cov"] * tape.has_covs]
        self.ws, self.parts = tier.ws, {}
        for name in names:
            start = tier.ws.zeros(*fields[name].shape)
            self._copy(fields[name], start)
            self.parts[name] = Carried(tier, start)

    def _copy(self, source: Matrix | View, target: Matrix | View) -> None:
        if len(source.shape) == 2:
            transfer(self.ws, source, target)
        else:
            for i in self.ws.span(source.shape[0]):
                target[i] = source[i]

    def __getitem__(self, name: str) -> Matrix:
        return self.parts[name].value

    def __setitem__(self, name: str, matrix: Matrix) -> None:
        self.parts[name].value = matrix

    def store(self, fields: dict[str, View]) -> None:
        for name in self.parts:
            self._copy(self[name], fields[name])


class AdjointStep(Step[AdjointState]):
    def __init__(self, bound: BoundModel, tape: Tape, feeds_back: bool) -> None:
        self.bound, self.tape, self.feeds_back = bound, tape, feeds_back
        self.tier, self.ws, self.space = bound.tier, bound.tier.ws, bound.model.space

    def load(self, stored: View, target: View) -> AdjointState:
        return AdjointState(self.tier, self.tape, self.tape.adjoint.views(stored))

    def store(self, state: AdjointState, target: View) -> None:
        state.store(self.tape.adjoint.views(target))

    def backward(self, state: AdjointState, row: Row) -> None:
        for call in row.readings(reverse=True):
            sensor, reading = self.bound.sensor(call), call.values.read()
            with self.tier.program.when(reduce(either, presence(sensor.traced.space, reading))):
                self._read(state, sensor, reading, call)
        for move in row.motion():
            self._move(state, move, self.tape.move.views(row.out["tape"]) if "tape" in row.out else {})

    def _point(self, taped: dict[str, View]) -> np.ndarray:
        return taped["point"].read() if self.tape.has_means else np.full(self.tier.n, 0.0, object)

    def _pull(self, state: AdjointState, function: GaussianFunction, x: np.ndarray, slopes: Slopes) -> Vector:
        """Add to the slopes on the parameters. Returns those on the mean, by way of where it was linearised."""
        on_parameters, on_point = pull_through(function, self.tape.dependences[function.traced.identity], x, slopes)
        sums = state["on_parameters"]
        for number, slope in on_parameters.items():
            if not is_zero(slope):
                sums[number] += slope
        state["on_parameters"] = sums
        return self.ws.copy(self.ws.given(on_point if on_point and self.feeds_back else [0.0] * self.tier.n))

    def _move(self, state: AdjointState, call: MotionCall, taped: dict[str, View]) -> None:
        ws, n, x = self.ws, self.tier.n, self._point(taped)
        motion = self.bound.function(self.bound.model.motions[0], call.arguments)
        jacobian, a, B = motion.jacobian(x, Factors(None, None)), state["on_mean"], state["on_cov"]
        half = times(ws, ws.given(jacobian), B)  # Fᵀ B
        on_jacobian: Matrix = None
        if self.tape.has_means:
            state["mean"] = ws.copy(ws.given(mean := taped["mean"].read()))
        if self.tape.has_covs:
            state["cov"] = _symmetric(ws, taped["cov"])
        if self.tape.dependences[motion.traced.identity].jacobian_varies:
            on_jacobian, offset = times(ws, state["cov"], half), ws.given(self.space.minus(mean, x))
            for j in ws.span(n):
                on_jacobian[j, :] = 2 * on_jacobian[j, :] + offset[j] * a[:]
        slopes = Slopes(lambda i: a[i], lambda j, i: on_jacobian[j, i], lambda i, k: B[i, k])
        earlier, rows = self._pull(state, motion, x, slopes), _transposed(ws, jacobian)
        earlier[:] += ws.given(apply(ws, rows, a))[:]
        state["on_mean"] = earlier
        state["on_cov"] = _symmetric(ws, times(ws, half, rows))  # no reading would damp what rounding left lopsided

    def _read(self, state: AdjointState, sensor: GaussianFunction, reading: np.ndarray, call: SensorCall) -> None:
        assert call.out is not None
        ws, n, m = self.ws, self.tier.n, sensor.traced.space.dims
        taped, dependence = self.tape.reading(m).views(call.out), self.tape.dependences[sensor.traced.identity]
        x = self._point(taped)
        jacobian, local = sensor.jacobian(x, Factors(None, None)), sensor.at(x)
        residual = None
        if local.noise.columns is not None or local.extra:  # correlated noise is made independent first
            residual = terms.residual(sensor, reading, x, x, ws.given(jacobian))
            jacobian = residual.slopes
            for j in ws.span(n):
                jacobian[j, :] = whiten(ws, residual.noise.columns, jacobian[j])[:]
        rows, gains = _transposed(ws, jacobian), ws.zeros(m, n)
        transfer(ws, taped["gains"], gains)
        is_correlated = residual is not None and dependence.noise_varies
        on_rows: Matrix = ws.zeros(m, n) if dependence.jacobian_varies or is_correlated else None
        on_errors, on_variances = ws.zeros(m, 1), ws.zeros(m)
        for i in ws.span(m):
            innovation = taped["innovations"][i], taped["variances"][i]
            on_errors[i, 0], on_variances[i], on_row = self._undo(state, rows[i], gains[i], *innovation, x, on_rows)
            if on_rows is not None:
                on_rows[i, :] = on_row
        on_cov = None
        if residual is not None:
            if is_correlated:
                on_cov = _on_correlated(ws, residual, rows, on_rows, on_errors, on_variances, taped["variances"])
            for matrix in (on_errors, on_rows):
                _unwhiten(ws, residual.noise.columns, matrix)
        # A missing component may keep its place in the noise's triangle, and so take a share of the others' slopes.
        present = [True] * m if residual is None else residual.present
        on_noise = lambda i, k: on_cov[i, k] if on_cov is not None else on_variances[i] if i == k else 0.0
        slopes = Slopes(
            lambda i: select(present[i], -on_errors[i, 0], 0.0),
            lambda j, i: select(present[i], on_rows[i, j], 0.0),
            lambda i, k: select(both(present[i], present[k]), on_noise(i, k), 0.0),
        )
        earlier = self._pull(state, sensor, x, slopes)
        earlier[:] += state["on_mean"][:]
        state["on_mean"] = earlier

    def _undo(
        self, state: AdjointState, h: Vector, K: Vector, e: Value, s: Value, x: np.ndarray, on_rows: Matrix
    ) -> tuple[Value, Value, Any]:
        """Go back over one innovation. Returns the slopes on its error and its noise, and if wanted on its h."""
        ws, n, a, B = self.ws, self.tier.n, state["on_mean"], state["on_cov"]
        counts = both(s >= CERTAIN, s < math.inf)  # one that is missing, certain or pins something down adds nothing
        precision = select(counts, divide(1.0, s), 0.0)
        u, pull = precision * e, ws.given(apply(ws, B, K))
        k, q = (total(ws.values(K) * ws.values(each)) for each in (a, pull))
        on_error, on_noise = k - u, q - k * u + 0.5 * (u * u - precision)
        if n > 1:
            on_noise += select(total(abs(x) for x in ws.values(K) * ws.values(h)) > MOST_CANCELLED, math.nan, 0.0)
        g, on_row = ws.zeros(n), None
        g[:] = (0.5 * u) * a[:] - pull[:]
        if self.tape.has_means:
            mean = state["mean"]
            mean[:] = mean[:] - e * K[:]
            state["mean"] = mean
        if on_rows is not None:
            offset = ws.given(self.space.minus(ws.values(mean), x) if self.tape.has_means else [0.0] * n)
            on_row = 2 * ws.given(apply(ws, state["cov"], g))[:]
            on_row -= (on_error * e + select(counts, 1.0, 0.0)) * K[:] + on_error * offset[:]
        if self.tape.has_covs:
            cov = state["cov"]
            for j in ws.span(n):
                cov[j, :] += np.array([select(x == 0, 0.0, s * x) for x in K[j] * K[:]], object)
            state["cov"] = cov
        g[:] += (0.5 * on_noise) * h[:]
        for j in ws.span(n):
            B[j, :] += h[j] * g[:] + g[j] * h[:]
        a[:] = a[:] - on_error * h[:]
        state["on_mean"], state["on_cov"] = a, B
        return on_error, on_noise, on_row


def _transposed(ws: Workspace, matrix: Matrix) -> Matrix:
    if not isinstance(matrix, Block):
        return ws.given(np.asarray(matrix, object).T)
    result = ws.zeros(*matrix.shape[::-1])
    for j in ws.span(matrix.shape[0]):
        for i in ws.span(matrix.shape[1]):
            result[i, j] = matrix[j, i]
    return result


def _symmetric(ws: Workspace, lower: Matrix | View) -> Matrix:
    matrix = ws.zeros(*lower.shape)
    for j in ws.span(len(matrix)):
        for i in ws.span(j + 1):
            matrix[j, i] = matrix[i, j] = lower[j, i]
    return matrix


def _unwhiten(ws: Workspace, triangle: Matrix, rows: Matrix) -> None:
    """Slopes on errors that were made independent become slopes on those errors as they were, in place."""
    for j in ws.span(len(rows)) if rows is not None else ():
        for i in ws.span(j):
            rows[j, :] -= triangle[j, i] * rows[i, :]


def _on_correlated(
    ws: Workspace,
    residual: terms.Residual,
    rows: Matrix,
    on_rows: Matrix,
    on_errors: Matrix,
    on_variances: Vector,
    variances: View,
) -> Matrix:
    """The slopes on the noise's covariance. To add a share of one reading to another changes no likelihood, and that
    gives those off the diagonal from the slopes on the errors and on their h.
    """
    m, errors, noises = len(rows), ws.given(residual.errors), ws.given(residual.noise.weights)
    present, result = ws.given([select(here, 1.0, 0.0) for here in residual.present]), ws.zeros(m, m)
    for j in ws.span(m):
        result[j, j] = on_variances[j] + select(variances[j] == math.inf, math.nan, 0.0)
        for i in ws.span(j):
            shares = [
                on_errors[a, 0] * errors[b] + total(ws.values(on_rows[a]) * ws.values(rows[b]))
                for a, b in ((i, j), (j, i))
            ]
            slope = -0.5 * select(noises[j] > noises[i], divide(shares[0], noises[j]), divide(shares[1], noises[i]))
            result[j, i] = result[i, j] = select(present[i] * present[j] > 0, slope, 0.0)
    _unwhiten(ws, residual.noise.columns, result)
    result = ws.copy(_transposed(ws, result))
    _unwhiten(ws, residual.noise.columns, result)
    return result


class AdjointFilter(TapedFilter):
    """It takes the tape as its outputs, and has a state of its own."""

    def __init__(self, filter: KalmanFilter, tape: Tape, follows_path: bool) -> None:
        super().__init__(filter, tape, follows_path)
        self.state_size = tape.adjoint.size
        self.is_small = filter.row_cost - 100 < MOST_UNROLLED and not filter.is_large

    def kernels(self, task: str, timeline: Timeline | None, starts: np.ndarray | None) -> Any:
        lanes = jit.lane_count() if self.is_small and starts is not None and len(starts) > 2 else 1
        key = AdjointFilter, self.key, lanes
        return kept(key, lambda: self.keyed(Kernels(lanes), key))

    def step(self, program: Executor, constants: View, task: str, variant: Hashable) -> AdjointStep:
        assert isinstance(program, Program)
        n = self.space.dims
        tier = Tier(program, n, [0] * n if self.is_small else None, False, row_lanes(n))
        return AdjointStep(BoundModel(tier, self, constants), self.tape, feeds_back=not self.follows_path)
