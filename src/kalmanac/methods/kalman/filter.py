"""A Gaussian method applied to a model, as the engine sees it."""

from __future__ import annotations

import copy
from collections.abc import Hashable
from functools import cached_property
from typing import Any, Self

import numpy as np

from ...compiler import jit, memory
from ...compiler.cache import kept
from ...engine.fields import Shape
from ...engine.method import Gate
from ...timeline.timeline import Timeline
from ...tracing.expression import Examples, Expression
from ...tracing.function import TracedModel
from ...tracing.laplace import is_density
from ...tracing.restriction import leading
from . import kernels, report
from .doubt import DOCKET
from .kernels import LARGEST_GROUP, KalmanKernels, groups_of, smoothed_dims
from .model import Approximation, GaussianModel
from .plain import PlainStep
from .steady import WINDOW, is_mostly_regular, is_time_invariant

WORTH_WATCHING = 4e5  # multiplications in a run, below which the steady state would not repay its compilation
_PLAIN_TASKS = ("filter", "smooth", "loglik", "advance")


class KalmanFilter(GaussianModel):
    summary: report.Summary | None = None  # what it keeps of each row, in place of the covariance
    plain_steps: type[PlainStep] = PlainStep  # see `trial`
    has_own_prior = False  # whether it starts from other than the model's

    def __init__(
        self,
        traced: TracedModel,
        method: Approximation,
        gate: Gate,
        motion: Examples | None,
        sensors: dict[str | None, Examples],
    ) -> None:
        super().__init__(traced, method, gate, motion, sensors)
        if self.state_size < memory.SMALLEST:  # in less time than it takes to put it off
            self.prior = self.layout.pack(self.model.prior)
        n = size = self.space.dims
        for sensor in self.sensors.values():
            size += sensor.space.dims
        self.row_cost = (100 + n * n * size) * (1 + 3 * self.layout.modes)
        if (
            self.pool.opaque
            or self.constraints
            or method.iterations not in (None, 1)
            or (self.motions and self.motions[0].flows)
        ):
            self.has_fixed_cost = False

    @cached_property
    def prior(self) -> np.ndarray:
        """The state to start from. It may be large, and of the filters for single calls only one is asked for it."""
        return self.layout.pack(self.model.prior)

    def keeping(self, summary: report.Summary) -> Self:
        twin = copy.copy(self)
        twin.summary = summary
        return twin

    def starting_from(self, state: np.ndarray) -> Self:
        twin = copy.copy(self)
        twin.prior, twin.has_own_prior = state, True
        return twin

    @property
    def authors(self) -> tuple[object, ...]:
        return self, self.method

    def init(self, states: np.ndarray, first: int) -> None:
        states[:] = self.prior

    def init_backward(self, states: np.ndarray) -> np.ndarray:
        """At the last row z is as the filter has it: N(0, diag d). So is the x of any static states."""
        layout, n, smoothed = self.layout, self.space.dims, np.zeros(states.shape)
        smoothed[:, layout.weights] = states[:, layout.weights]
        if (m := smoothed_dims(self)) < n:
            static = slice(layout.mean.start + leading(self.space, m).size, layout.mean.stop)
            columns = states[:, layout.columns].reshape(-1, n, n).copy()
            columns[..., :m] = 0.0
            smoothed[:, static], smoothed[:, layout.columns] = states[:, static], columns.reshape(-1, n * n)
        return smoothed

    def loglik(self, states: np.ndarray) -> Any:
        return self.layout.loglik(states)

    def variant(self, states: np.ndarray) -> Hashable:
        return self.layout.is_diffuse(states)

    def is_ordinary(self, states: np.ndarray) -> bool:
        """Whether the plain filter may set out from them."""
        return not self.layout.is_diffuse(states)

    def row_outputs(self, task: str) -> dict[str, Shape]:
        size, n = self.space.size, self.space.dims
        spread = {"cov": (n, n)} if self.summary is None else self.summary.outputs(n)
        if task in ("filter", "predicted") and self.layout.modes:
            return {"mean": (size,), **spread, "modes": (self.layout.modes,)}
        if task in ("filter", "predicted", "smooth"):
            return {"mean": (size,), **spread}
        if task == "record" and any(map(self.may_doubt, self.sensors)):
            return {"scale": (1,)}  # given: a factor on the process noise
        return {"mean": (size,), "normals": (n,)} if task == "sample" else {}

    def reading_output(self, task: str, sensor: str | None) -> int:
        if task in report.TASKS:
            return report.fields(self.space, self.sensors[sensor].space, task).size
        return DOCKET.size if task in ("record", "judge") and self.may_doubt(sensor) else 0

    def kernels(self, task: str, timeline: Timeline | None, starts: np.ndarray | None) -> KalmanKernels:
        assert timeline is not None
        count, lanes, may_settle = timeline.series if starts is None else max(timeline.series, len(starts)), 1, False
        if task in _PLAIN_TASKS and not (self.constraints or self.pool.opaque):
            lanes = jit.lane_count() if count > 2 else 1
            may_settle = timeline.rows > 8 * WINDOW and self._may_settle(timeline, lanes)
        if starts is None and self.model.prior.spread.columns is None and not self.has_own_prior:
            couplings: tuple[int, ...] = ()
        else:
            couplings = self.layout.couplings(self.prior[None] if starts is None else starts)
        return self.kernels_for("smooth" if task == "sample" else task, couplings, lanes, may_settle)

    @property
    def _is_selective(self) -> bool:
        """Whether it picks rows or components as it runs."""
        return self.summary is not None and any(self.summary)

    def _may_settle(self, timeline: Timeline, lanes: int) -> bool:
        if self._is_selective:
            return False
        if timeline.rows * self.row_cost <= WORTH_WATCHING or (lanes > 1 and self.space.dims <= LARGEST_GROUP + 2):
            return False
        is_invariant = kept((is_time_invariant, self.key), lambda: is_time_invariant(self))
        return is_invariant and is_mostly_regular(self, timeline)

    def kernels_for(
        self, purpose: Hashable, couplings: tuple[int, ...] | None, lanes: int = 1, may_settle: bool = False
    ) -> KalmanKernels:
        """`couplings` are the places of U that start out nonzero, or None if any may be."""
        groups = groups_of(self.space.dims, couplings)
        key = KalmanKernels, self.key, purpose, lanes, may_settle, kernels.UNROLL_BUDGET, self.summary
        if couplings != () and (uncoupled := self.kernels_for(purpose, (), lanes, may_settle)).groups is None:
            return uncoupled  # loops suit any start
        make = lambda: self.keyed(KalmanKernels(self, lanes, groups, may_settle, self._is_selective), (key, groups))
        return kept((key, groups), make)


class DerivedFilter(KalmanFilter):
    """Another filter's model and numbers, for a subclass to take through its `own_steps`."""

    def __init__(self, filter: KalmanFilter) -> None:
        vars(self).update(vars(filter))


def is_curved(filter: KalmanFilter) -> bool:
    """Whether the motion or a sensor is other than linear. A mixture of linear ones counts as linear.

    Its most probable path would take every reading for certainly sound or certainly wild, and claim too much.
    """
    functions = [*filter.motions]
    for name, sensor in filter.sensors.items():
        if name in filter.mixtures:
            functions += filter.mixtures[name].gaussians
        elif filter.has_densities and is_density(sensor):
            return True
        else:
            functions.append(sensor)
    return any(map(Expression.is_curved, functions))
