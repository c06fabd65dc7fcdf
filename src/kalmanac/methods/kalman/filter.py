"""A Gaussian method applied to a model, as the engine sees it."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from ...compiler import jit
from ...compiler.cache import kept
from ...engine.fields import Shape
from ...engine.method import Gate
from ...timeline.timeline import Timeline
from ...tracing.expression import Examples
from ...tracing.function import TracedModel
from . import kernels, report
from .kernels import LARGEST_GROUP, KalmanKernels, groups_of
from .model import Approximation, GaussianModel
from .steady import WINDOW, is_mostly_regular, is_time_invariant

WORTH_WATCHING = 4e5  # multiplications in a run, below which the steady state would not repay its compilation
_PLAIN_TASKS = ("filter", "smooth", "loglik")


class KalmanFilter(GaussianModel):
    def __init__(
        self,
        traced: TracedModel,
        method: Approximation,
        gate: Gate,
        motion: Examples | None,
        sensors: dict[str | None, Examples],
    ) -> None:
        super().__init__(traced, method, gate, motion, sensors)
        self.prior = self.layout.pack(self.model.prior)
        n = size = self.space.dims
        for sensor in self.sensors.values():
            size += sensor.space.dims
        self.row_cost = (100 + n * n * size) * (1 + 3 * self.layout.modes)
        if self.pool.opaque or self.constraints or method.iterations > 1 or (self.motions and self.motions[0].flows):
            self.has_fixed_cost = False

    def init(self, states: np.ndarray, first: int) -> None:
        states[:] = self.prior

    def init_backward(self, states: np.ndarray) -> np.ndarray:
        """At the last row z is as the filter has it: N(0, diag d)."""
        smoothed = np.zeros(states.shape)
        smoothed[:, self.layout.weights] = states[:, self.layout.weights]
        return smoothed

    def loglik(self, states: np.ndarray) -> Any:
        return self.layout.loglik(states)

    def variant(self, states: np.ndarray) -> Hashable:
        return self.layout.is_diffuse(states)

    def row_outputs(self, task: str) -> dict[str, Shape]:
        size, n = self.space.size, self.space.dims
        if task in ("filter", "predicted") and self.layout.modes:
            return {"mean": (size,), "cov": (n, n), "modes": (self.layout.modes,)}
        if task in ("filter", "predicted", "smooth"):
            return {"mean": (size,), "cov": (n, n)}
        return {"mean": (size,), "normals": (n,)} if task == "sample" else {}

    def reading_output(self, task: str, sensor: str | None) -> int:
        if task in report.TASKS:
            return report.fields(self.space, self.sensors[sensor].space, task).size
        return int(task in ("record", "leap") and self.may_doubt(sensor))  # its mark

    def kernels(self, task: str, timeline: Timeline | None, starts: np.ndarray | None) -> KalmanKernels:
        assert timeline is not None
        count, lanes, may_settle = timeline.series if starts is None else max(timeline.series, len(starts)), 1, False
        if task in _PLAIN_TASKS and not (self.constraints or self.pool.opaque):
            lanes = jit.lane_count() if count > 2 else 1
            may_settle = timeline.rows > 8 * WINDOW and self._may_settle(timeline, lanes)
        if starts is None and self.model.prior.spread.columns is None:
            couplings: tuple[int, ...] = ()
        else:
            couplings = self.layout.couplings(self.prior[None] if starts is None else starts)
        return self.kernels_for("smooth" if task == "sample" else task, couplings, lanes, may_settle)

    def _may_settle(self, timeline: Timeline, lanes: int) -> bool:
        if timeline.rows * self.row_cost <= WORTH_WATCHING or (lanes > 1 and self.space.dims <= LARGEST_GROUP + 2):
            return False
        is_invariant = kept((is_time_invariant, self.key), lambda: is_time_invariant(self))
        return is_invariant and is_mostly_regular(self, timeline)

    def kernels_for(
        self, purpose: Hashable, couplings: tuple[int, ...] | None, lanes: int = 1, may_settle: bool = False
    ) -> KalmanKernels:
        """`couplings` are the places of U that start out nonzero, or None if any may be."""
        groups = groups_of(self.space.dims, couplings)
        key = KalmanKernels, self.key, purpose, lanes, groups, may_settle, kernels.UNROLL_BUDGET
        return kept(key, lambda: KalmanKernels(self, lanes, groups, may_settle))
