"""A reading set against its prediction, in the form that conditioning takes."""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ...compiler.graph import Value, both, either, is_nonzero, negate, nonzero, select
from ...linalg.condition import Conditioning, condition
from ...linalg.conditional import Conditional
from ...linalg.factors import Factors, stack
from ...linalg.rotations import own_triangle, triangularize
from ...linalg.workspace import Workspace
from ...model.gaussian import residuals
from ...tracing.linearization import GaussianFunction
from .robust import CERTAIN


class Comparison(NamedTuple):
    """Missing components are zero in `residual` and `slopes`."""

    seen: list[Value]
    residual: Any
    slopes: Any
    noise: Factors  # a triangle
    df: Value | None

    def condition(self, ws: Workspace, weights: Any) -> Conditioning:
        return condition(ws, Factors(self.slopes, weights), self.noise, self.residual)


def compare(
    sensor: GaussianFunction, local: Conditional, reading: np.ndarray, moved: np.ndarray | None = None
) -> Comparison:
    """Zero the slopes of what is missing, and leave the noise of the rest as a triangle.

    `moved` is how far the expected reading has come from that of the belief's mean, if `local` is about another point.
    """
    ws, (errors, seen) = sensor.ws, residuals(sensor.traced.space, reading, local.offset)
    if getattr(sensor, "is_read_whole", False):
        errors, seen = list(sensor.traced.space.minus(reading, local.offset)), [True] * len(seen)
    if moved is not None:
        errors = [error + select(here, x, 0.0) for error, here, x in zip(errors, seen, moved, strict=True)]
    df = sensor.df(sensor._evaluated[0]) if sensor._evaluated else None
    noise, gaps = local.noise, negate(reduce(both, seen))
    present = ws.given([select(here, 1.0, 0.0) for here in seen])

    def mask(columns: Any) -> None:
        for j in ws.span(len(columns)):
            flags = [x != 0 for x in present[:]] if ws.looped else seen
            columns[j, :] = np.array([select(*x, 0.0) for x in zip(flags, columns[j, :], strict=True)])

    slopes = ws.copy(local.slopes)
    with ws.only_if(gaps):
        mask(slopes)
    independent = noise.columns is None and not local.extra

    def if_present(here: Value, weight: Value) -> Value:
        if independent and df is None and is_nonzero(weight):
            return nonzero(select(here, weight, CERTAIN / 10))  # as good as no noise, but it needs no guard
        return select(here, weight, 0.0)

    triangle = Factors(noise.columns, ws.given(list(map(if_present, seen, noise.weights))))
    if not independent:
        triangle = own_triangle(ws, triangle)
        with ws.only_if(either(gaps, bool(local.extra))):
            # A missing component's own column still carries noise of the others.
            orphans = [select(here, 0.0, weight) for here, weight in zip(seen, noise.weights, strict=True)]
            own = [] if noise.columns is None else [Factors(noise.columns, ws.given(orphans))]
            extra = stack(ws, [*own, *local.extra], len(seen))
            mask(extra.columns)
            mask(triangle.columns)
            for j in ws.span(len(seen)):
                triangle.columns[j, j] = 1.0
                if own:
                    extra.columns[j, j] = 0.0
            triangularize(ws, triangle, extra)
    return Comparison(seen, ws.given(errors), slopes, triangle, df)
