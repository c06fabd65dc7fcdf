"""Write a belief, or the report on a reading, to memory."""

import math
from typing import NamedTuple

import numpy as np

from ...compiler import jit
from ...compiler.graph import INT, both, convert, select
from ...compiler.program import View
from ...engine.fields import Fields, Shape
from ...linalg.conditional import Conditional
from ...linalg.factors import Factors, apply, covariance, stack
from ...linalg.looped import Looped
from ...linalg.workspace import Matrix, Vector, Workspace
from ...model.gaussian import residuals
from ...model.space import Space
from .carry import KalmanState
from .equations import Belief
from .observation import Observation, Update, Verdict

TASKS = ("innovations", "gain")


def write_cov(ws: Workspace, view: View, factors: Factors, triangular: bool = True) -> None:
    cov = ws.mirrored(covariance(ws, factors, triangular))
    if isinstance(ws, Looped):
        ws.write_whole(cov, view)
    else:
        view.write(cov)


class Summary(NamedTuple):
    """What a run keeps of each row's covariance, if it is not the whole. By default that is the variances.

    With `components`, it is the covariance of so many "errors". With `slots`, it is the whole of a few rows: all rows
    share the memory of their "slots", and each says in its "slot" which it takes, or -1.
    """

    components: int = 0
    slots: int = 0

    def outputs(self, n: int) -> dict[str, Shape]:
        if self.slots:
            return {"slot": (1,), "slots": (self.slots, n, n)}
        k = self.components
        return {"errors": (k,), "block": (k, k)} if k else {"var": (n,)}


def write_moments(ws: Workspace, out: dict[str, View], belief: Belief) -> None:
    """One row of a run's result, or of its `Summary`."""
    if isinstance(ws, Looped):
        out["mean"].write(belief.mean)
        _write_spread(ws, out, belief.factors)
        return
    write_plain(ws, out, belief.mean, ws.mirrored(covariance(ws, belief.factors, triangular=True)))


def write_plain(ws: Workspace, out: dict[str, View], mean: np.ndarray, cov: Matrix) -> None:
    out["mean"].write_packed(mean, jit.lane_count())
    if isinstance(ws, Looped):
        ws.write_whole(cov, out["cov"], fetches_next=True)
    elif "var" in out:
        out["var"].write_packed(cov.diagonal(), jit.lane_count())
    else:
        out["cov"].write_packed(cov, jit.lane_count())


def _write_spread(ws: Looped, out: dict[str, View], factors: Factors) -> None:
    n = len(factors.weights)
    if "cov" in out:
        write_cov(ws, out["cov"], factors)
    elif "var" in out:
        ws.place(ws.diagonal(*factors).view.part(0, 1, n), out["var"].part(0, 1, n))
    elif "slot" in out:
        slot = out["slot"][0]
        with ws.only_if(both(slot >= 0, slot < out["slots"].shape[0])):
            write_cov(ws, out["slots"].at(convert(slot, INT)), factors)
    else:
        chosen = ws.empty(n, *out["errors"].shape)
        for place in ws.span(chosen.shape[1]):
            i = convert(out["errors"][place], INT)
            for j in ws.span(n):
                chosen[j, place] = factors.columns[j, i]
        write_cov(ws, out["block"], Factors(chosen, factors.weights), triangular=False)


def repeat_moments(means: View, covs: View, mean: np.ndarray, earlier: View) -> None:
    """One row of a run's result, with the covariance of an earlier one."""
    p, width, size = covs.program, jit.lane_count(), math.prod(covs.shape)
    means.write_packed(mean, width)
    source, target, whole = earlier.flat(), covs.flat(), size - size % width
    for i in p.loop(0, whole, width) if size > 16 * width else range(0, whole, width):
        target.at(i).store(source.at(i).load(width), width)
    for i in range(whole, size):
        target[i] = source[i]


def fields(state: Space, reading: Space, task: str) -> Fields:
    """The report on one reading."""
    m, gain = reading.dims, {"gain": (state.dims, reading.dims)} if task == "gain" else {}
    return Fields(expected=(reading.size,), residual=(m,), cov=(m, m), nis=(), accepted=(), limit=(), part=(), **gain)


def split(reports: np.ndarray, state: Space, reading: Space, task: str) -> dict[str, np.ndarray]:
    parts = fields(state, reading, task).split(reports)
    return parts | {"accepted": parts["accepted"].astype(bool)}


def write_expected(
    ws: Workspace, views: dict[str, View], space: Space, sensor: Conditional, weights: Vector, reading: np.ndarray
) -> None:
    """The report on a reading that is not used. Even a missing one has an expected value and a spread."""
    noise, (errors, present) = sensor.noise, residuals(space, reading, sensor.offset)
    own = Factors(ws.identity(space.dims) if noise.columns is None else noise.columns, ws.given(noise.weights))
    views["expected"].write(space.canonical(sensor.offset))
    write_cov(ws, views["cov"], stack(ws, [Factors(sensor.slopes, weights), own, *sensor.extra], space.dims), False)
    views["residual"].write([select(here, error, math.nan) for here, error in zip(present, errors, strict=True)])
    views["nis"].write(math.nan)
    views["accepted"].write(0.0)


def with_gain(update: Update, out: View) -> Update:
    """The plain update, which also writes its gain on the residual."""

    def reporting_update(state: KalmanState, observation: Observation) -> Verdict:
        ws, verdict = state.tier.ws, update(state, observation)
        assert verdict.gain is not None
        for i in state.tier.program.loop(len(observation.present)):
            unit = ws.given([select(both(here, i == k), 1.0, 0.0) for k, here in enumerate(observation.present)])
            for row, x in enumerate(apply(ws, verdict.gain.state, observation.reversal.innovations(ws, unit))):
                out[row, i] = x
        return verdict

    return reporting_update
