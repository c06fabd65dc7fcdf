"""Write a belief or an innovation to memory."""

import math
from functools import reduce
from typing import Any

import numpy as np

from ...compiler import jit
from ...compiler.graph import both, either, select
from ...compiler.program import View
from ...linalg.condition import whiten
from ...linalg.conditional import Conditional
from ...linalg.factors import Factors, apply, covariance, stack
from ...linalg.looped import Looped
from ...linalg.workspace import Workspace
from ...model.gaussian import presence, residuals
from ...model.space import Space
from ...tracing.linearization import GaussianFunction
from .carry import Belief
from .step import Step, factors_of


def write_cov(ws: Workspace, view: View, factors: Factors, triangular: bool = True) -> None:
    lower = covariance(ws, factors, triangular)
    if isinstance(ws, Looped):
        ws.write_symmetric(lower, view)
    else:
        view.write(_mirrored(lower))


def _mirrored(lower: np.ndarray) -> np.ndarray:
    return np.where(np.tri(len(lower), dtype=bool), lower, lower.T)


def write_moments(ws: Workspace, means: View, covs: View, mean: Any, factors: Factors) -> None:
    """One row of a run's result."""
    if ws.looped:
        means.write(mean)
        write_cov(ws, covs, factors)
    else:
        means.write_packed(mean, jit.lane_count())
        covs.write_packed(_mirrored(covariance(ws, factors, triangular=True)), jit.lane_count())


def repeat_moments(means: View, covs: View, mean: Any, earlier: View) -> None:
    """One row of a run's result, with the covariance of an earlier one."""
    p, width, size = covs.program, jit.lane_count(), math.prod(covs.shape)
    means.write_packed(mean, width)
    source, target, whole = earlier.flat(), covs.flat(), size - size % width
    for i in p.loop(0, whole, width) if size > 16 * width else range(0, whole, width):
        target.at(i).store(source.at(i).load(width), width)
    for i in range(whole, size):
        target[i] = source[i]


def innovation_shapes(state: Space, reading: Space, gain: bool) -> dict[str, tuple[int, ...]]:
    """The parts of an innovation, in the order in which they are stored."""
    m = reading.dims
    shapes = {"expected": (reading.size,), "residual": (m,), "cov": (m, m), "nis": (), "accepted": ()}
    return shapes | ({"gain": (state.dims, m)} if gain else {})


def innovation_size(shapes: dict[str, tuple[int, ...]]) -> int:
    return sum(map(math.prod, shapes.values()))


def split_innovation(array: np.ndarray, shapes: dict[str, tuple[int, ...]]) -> dict[str, np.ndarray]:
    found, lead, end = {}, array.shape[:-1], 0
    for name, shape in shapes.items():
        start, end = end, end + math.prod(shape)
        found[name] = array[..., start:end].reshape(lead + shape) if shape else array[..., start]
    found["accepted"] = found["accepted"].astype(bool)
    return found


def report_update(
    step: Step, belief: Belief, sensor: GaussianFunction, reading: np.ndarray, number: int, out: View, gain: bool
) -> None:
    """`Step.update`, with the innovation written out. A missing reading still has an expected value and a spread."""
    p, ws, space, views, start = step.program, step.ws, sensor.traced.space, {}, 0
    for name, shape in innovation_shapes(step.space, space, gain).items():
        views[name], start = out.part(start, *shape) if shape else out.at(start), start + math.prod(shape)
    before = Factors(*map(ws.copy, factors_of(belief)))
    local = step.recipe.method.approximate(sensor, belief.mean.value, before)
    views["expected"].write(space.canonical(local.offset))
    write_cov(ws, views["cov"], _reading_factors(ws, local, before, space.dims), triangular=False)
    errors, seen = residuals(space, reading, local.offset)
    views["residual"].write([select(here, error, math.nan) for here, error in zip(seen, errors, strict=True)])
    views["nis"].write(math.nan)
    views["accepted"].write(0.0)
    with p.when(any_present(space, reading)):
        taken, nis, accepted = step.update(belief, sensor, reading, number)
        views["nis"].write(nis)
        views["accepted"].write(accepted)
        gains = taken.rotations.extend(before.columns, triangular=True) if gain else None
        for i in p.loop(space.dims) if gain else ():
            unit = ws.given([select(both(here, i == k), 1.0, 0.0) for k, here in enumerate(seen)])
            for row, x in enumerate(apply(ws, gains, whiten(ws, taken.spread.columns, unit))):
                views["gain"][row, i] = select(accepted, x, 0.0)


def _reading_factors(ws: Workspace, local: Conditional, belief: Factors, m: int) -> Factors:
    noise = local.noise
    own = Factors(ws.identity(m) if noise.columns is None else noise.columns, ws.given(noise.weights))
    return stack(ws, [Factors(local.slopes, belief.weights), own, *local.extra], m)


def any_present(space: Space, reading: np.ndarray) -> Any:
    return reduce(either, presence(space, reading))
