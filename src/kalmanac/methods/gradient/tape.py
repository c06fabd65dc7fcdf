"""The filter's pass, which leaves what the backward pass needs of each move and each reading."""

from __future__ import annotations

from typing import Any

from ...compiler.program import View
from ...engine.fields import Fields, Shape
from ...engine.step import MotionCall, SensorCall
from ...linalg.factors import covariance
from ...linalg.workspace import Matrix, Workspace
from ...tracing.pullback import Dependence
from ..kalman.carry import KalmanState
from ..kalman.filter import DerivedFilter, KalmanFilter
from ..kalman.functions import BoundModel
from ..kalman.observation import Observation, Update, Verdict
from ..kalman.panel import Panel
from ..solver.guided import PathStep
from ..solver.likelihood import LinearizedStep


class Tape:
    """Its layout. Means and covariances are kept only if some slope needs them."""

    def __init__(self, filter: KalmanFilter, count: int) -> None:
        self.count, self.dims = count, filter.space.dims
        self.dependences = {each.identity: Dependence(each, count) for each in filter.pool.functions}
        found = self.dependences.values()
        self.is_curved = any(each.is_curved for each in found)
        is_correlated = lambda sensor: any(x is not None for x in sensor.arrays[2:4])
        # The slopes on a correlation come from those on the errors and on the Jacobian, which need both.
        has_correlations = any(
            is_correlated(sensor) and self.dependences[sensor.identity].noise_varies
            for sensor in filter.sensors.values()
        )
        self.has_means = has_correlations or any(each.mean_varies or each.feeds_back for each in found)
        self.has_covs = has_correlations or any(each.jacobian_varies for each in found)
        means: dict[str, Shape] = dict.fromkeys(("point", "mean"), (self.dims,)) if self.has_means else {}
        self.move = Fields(**means, **({"cov": (self.dims, self.dims)} if self.has_covs else {}))
        # The backward pass's state. Its `mean` and `cov` are the filter's, which it works out again.
        n = self.dims
        self.adjoint = Fields(on_mean=(n,), on_cov=(n, n), on_parameters=(count,), mean=(n,), cov=(n, n))

    def reading(self, size: int) -> Fields:
        """The gains are on innovations that are independent, each given those after it."""
        point: dict[str, Shape] = {"point": (self.dims,)} if self.has_means else {}
        return Fields(gains=(size, self.dims), innovations=(size,), variances=(size,), **point)


def transfer(ws: Workspace, source: Matrix | View, target: Matrix | View) -> None:
    """Copy a matrix between a workspace and packed memory."""
    if ws.looped:
        ws.place(source, target)
        return
    for j in range(source.shape[0]):
        for i in range(source.shape[1]):
            target[j, i] = source[j, i]


class TapedStep(PathStep):
    """A function's `point` is where it was linearised. Of a covariance, only the lower half is right."""

    model: Any

    def __init__(self, bound: BoundModel, task: str, may_repeat: bool = False) -> None:
        super().__init__(bound, task)  # with one update for all lanes, since a store does not heed their masks

    def predict(self, state: KalmanState, call: MotionCall) -> None:
        tape, belief = self.model.tape, state.belief
        if tape.has_means or tape.has_covs:
            kept = tape.move.views(self.out["tape"])
        if tape.has_means:
            kept["mean"].write(belief.mean)
            kept["point"].write(self.out["before"].read() if "before" in self.out else belief.mean)
        if tape.has_covs:
            transfer(self.ws, covariance(self.ws, belief.factors, triangular=True), kept["cov"])
        super().predict(state, call)

    def read_panel(self, state: KalmanState, panel: Panel, call: SensorCall) -> None:
        kept = self._kept(state, call, panel.m)
        for i, observation in panel.one_by_one(state):
            kept["innovations"][i], kept["variances"][i] = observation.innovations[0], observation.variances[0]
            gain = self.take(state, observation).gain
            assert gain is not None
            transfer(self.ws, gain.state, kept["gains"].at(i).part(0, 1, panel.n))

    def _kept(self, state: KalmanState, call: SensorCall, size: int) -> dict[str, View]:
        """A reading's place on the tape, with its point written."""
        assert call.out is not None
        kept = self.model.tape.reading(size).views(call.out)
        if self.model.tape.has_means:
            kept["point"].write(self.out["here"].read() if "here" in self.out else state.mean.value)
        return kept

    def plain_update(self, call: SensorCall) -> Update:
        update, ws = super().plain_update(call), self.ws

        def taped_update(state: KalmanState, observation: Observation) -> Verdict:
            kept = self._kept(state, call, len(observation.present))
            for i in ws.span(len(observation.present)):
                kept["innovations"][i], kept["variances"][i] = observation.innovations[i], observation.variances[i]
            verdict = update(state, observation)
            assert verdict.gain is not None
            transfer(ws, verdict.gain.state, kept["gains"])
            return verdict

        return taped_update


class TapedLinearizedStep(TapedStep, LinearizedStep):
    pass


class TapedFilter(DerivedFilter):
    """If it `follows_path`, it is linearised about one that it is given, as in `solver.likelihood`."""

    def __init__(self, filter: KalmanFilter, tape: Tape, follows_path: bool) -> None:
        super().__init__(filter)
        self.tape, self.follows_path = tape, follows_path
        self.own_steps = TapedLinearizedStep if follows_path else TapedStep

    @property
    def key(self) -> tuple[Any, ...]:
        return *super().key, self.tape.count

    def row_outputs(self, task: str) -> dict[str, Shape]:
        shapes: dict[str, Shape] = dict.fromkeys(("before", "here") if self.follows_path else (), (self.space.size,))
        return shapes | ({"tape": (self.tape.move.size,)} if self.tape.move.size else {})

    def reading_output(self, task: str, sensor: str | None) -> int:
        return self.tape.reading(self.sensors[sensor].space.dims).size
