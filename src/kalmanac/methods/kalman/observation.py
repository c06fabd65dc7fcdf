"""A reading set against its prediction, in the form that the update takes."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from ...compiler.graph import Value, both, count_true, divide, either, is_nonzero, negate, nonzero, select
from ...linalg.conditional import Conditional, Reversal
from ...linalg.factors import Factors, stack
from ...linalg.rotations import own_triangle, triangularize
from ...linalg.workspace import Matrix, Vector, Workspace
from ...model.gaussian import residuals
from ...model.space import Space
from .carry import KalmanState
from .equations import Gain
from .likelihood import CERTAIN


class Observation(NamedTuple):
    """Missing components are zero in the `residual` and in the `sensor`'s slopes, whose noise is one triangle."""

    reading: np.ndarray
    present: list[Value]
    residual: Vector
    sensor: Conditional
    df: Value | None  # if the noise is Student's t
    reversal: Reversal  # of the sensor, under the belief's weights
    innovations: Vector
    deviance: Value = 0.0  # what the true -2 loglik has more, if this stands in for a density or a panel

    @property
    def count(self) -> Value:
        """How many components are present."""
        return count_true(self.present)

    @property
    def variances(self) -> Vector:
        """Of the innovations."""
        return self.reversal.marginal.weights

    def nis(self, ws: Workspace) -> Value:
        """The residual's squared length in standard deviations."""
        return squared_length(ws, self.innovations, self.variances)

    def under(self, ws: Workspace, weights: Vector, noise: Factors | None = None) -> Observation:
        """The same for a belief with other weights, and maybe with other noise."""
        sensor = self.sensor if noise is None else self.sensor._replace(noise=noise)
        reversal = sensor.revert(ws, weights)
        return self._replace(sensor=sensor, reversal=reversal, innovations=reversal.innovations(ws, self.residual))

    def move(self, ws: Workspace) -> np.ndarray:
        """The mean of z, given the reading."""
        return ws.values(self.reversal.rotations.mean(self.innovations))


class Verdict(NamedTuple):
    """What came of an observation. A `doubted` one was rejected, or all but ignored."""

    accepted: Value = True
    doubted: Value = False
    gain: Gain | None = None  # from the plain update only


Update = Callable[[KalmanState, Observation], Verdict]  # what gates and heavy tails wrap


def squared_length(ws: Workspace, innovations: Vector, variances: Vector) -> Value:
    length = ws.cell(0.0)
    for i in ws.span(len(variances)):
        error, variance = innovations[i], variances[i]
        length.value += select(variance == 0, 0.0, error * divide(error, variance))
    return length.value


def observe(
    ws: Workspace,
    space: Space,
    sensor: Conditional,
    weights: Vector,
    reading: np.ndarray,
    df: Value | None = None,
    is_whole: bool = False,
    moved: np.ndarray | None = None,
) -> Observation:
    """`is_whole` says that no part of the reading can be missing.

    `moved` is how far the expected reading has come from that of the belief's mean, if `sensor` is about another point.
    """
    errors, present = residuals(space, reading, sensor.offset, is_whole)
    if moved is not None:
        errors = [error + select(here, x, 0.0) for error, here, x in zip(errors, present, moved, strict=True)]
    sensor, residual = without_missing(ws, sensor, present, is_gaussian=df is None), ws.given(errors)
    reversal = sensor.revert(ws, weights)
    return Observation(reading, present, residual, sensor, df, reversal, reversal.innovations(ws, residual))


def without_missing(ws: Workspace, sensor: Conditional, present: list[Value], is_gaussian: bool) -> Conditional:
    """Zero the slopes of what is missing, and leave the noise of the rest as a triangle."""
    noise, gaps, slopes = sensor.noise, negate(reduce(both, present)), sensor.slopes
    is_present = ws.given([select(here, 1.0, 0.0) for here in present])

    def mask(columns: Matrix) -> None:
        for j in ws.span(len(columns)):
            flags = [x != 0 for x in is_present[:]] if ws.looped else present
            columns[j, :] = np.array([select(*x, 0.0) for x in zip(flags, columns[j, :], strict=True)])

    slopes = ws.copy(slopes)
    with ws.only_if(gaps):
        mask(slopes)
    is_independent = noise.columns is None and not sensor.extra

    def if_present(here: Value, weight: Value) -> Value:
        if is_independent and is_gaussian and is_nonzero(weight):
            return nonzero(select(here, weight, CERTAIN / 10))  # as good as no noise, but it needs no guard
        return select(here, weight, 0.0)

    triangle = Factors(noise.columns, ws.given(list(map(if_present, present, noise.weights))))
    if not is_independent:
        triangle = own_triangle(ws, triangle)
        with ws.only_if(either(gaps, bool(sensor.extra))):
            # A missing component's own column still carries noise of the others.
            orphans = [select(here, 0.0, weight) for here, weight in zip(present, noise.weights, strict=True)]
            own = [] if noise.columns is None else [Factors(noise.columns, ws.given(orphans))]
            extra = stack(ws, [*own, *sensor.extra], len(present))
            mask(extra.columns)
            mask(triangle.columns)
            for j in ws.span(len(present)):
                triangle.columns[j, j] = 1.0
                if own:
                    extra.columns[j, j] = 0.0
            triangularize(ws, triangle, extra)
    return Conditional(sensor.offset, slopes, triangle)
