"""Many independent beliefs of one model, as rows of one array. Each operation is one compiled loop over the rows."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np

from ..compiler.graph import INT, Value, negate, total
from ..compiler.program import Program, View
from ..engine.calls import Scalars, failing, move
from ..engine.failure import MOTION
from ..engine.filter import Context, Writer
from ..engine.step import SensorCall, Step
from ..errors import ModelError
from ..model.model import Model, title
from ..model.space import Space
from ..tracing.function import TracedModel
from .extended import Extended
from .gaussian import GaussianMethod
from .kalman import report
from .kalman.filter import KalmanFilter
from .kalman.stepper import KalmanStepper

ByReading = dict[str, np.ndarray]  # each has a leading axis: one row for all, or one for each reading
_FROM_AFAR = Extended(iterations=20)  # a wide prior's mean is no place to linearise at; a bearing behind it takes eight


class _Loop:
    """The start of each program: the constants and the states."""

    def __init__(self, context: Context, writable: bool) -> None:
        assert isinstance(context.program, Program) and isinstance(context.filter, KalmanFilter)
        self.p, self.filter = p, filter = context.program, context.filter
        self.step: Step[Any] = context.step(p.array("constants", filter.constants.shape))
        self.states = p.array("states", ("tracks", filter.state_size), writable=writable)
        self.spare = None if writable else p.scratch(filter.state_size)

    def load(self, track: Value) -> Any:
        return self.step.load(self.states[track], self.spare or self.states[track])

    def arguments(self) -> Callable[[Value], dict[str, Any]]:
        shapes = {name: x.shape for each in self.filter.motions for name, x in each.arguments.items()}
        shapes |= {name: x.shape for each in self.filter.sensors.values() for name, x in each.arguments.items()}
        names = self.filter.motion_arguments or next(iter(self.filter.sensor_arguments.values()), ())
        views = {name: self.p.array(f"input{i}", ("readings", *shapes[name])) for i, name in enumerate(names)}
        return lambda row: {name: view[row] for name, view in views.items()}

    def sensor_call(
        self, number: int, values: View | Any, arguments: dict[str, Any], out: View | None = None
    ) -> SensorCall:
        (name,) = self.filter.sensors
        return SensorCall(name, number, values, arguments, failing(self.p, self.filter, number), out)


def _predict(context: Context, number: int) -> None:
    loop = _Loop(context, writable=True)
    arguments = loop.arguments()
    for k in loop.p.loop(loop.p.size("tracks")):
        move(loop.step, state := loop.load(k), arguments(0), failing(loop.p, loop.filter, number))
        loop.step.store(state, loop.states[k])


def _expect(context: Context, number: int) -> None:
    loop = _Loop(context, writable=False)
    p, (sensor,) = loop.p, loop.filter.sensors.values()
    fields = report.fields(loop.filter.space, sensor.space, context.task)
    means, covs = (p.array(part, ("tracks", *fields.shapes[part]), writable=True) for part in ("expected", "cov"))
    arguments, out = loop.arguments(), p.scratch(fields.size)
    missing = Scalars(*[p.graph.operand(np.nan)] * sensor.space.size)  # which still reports what was expected
    for k in p.loop(p.size("tracks")):
        loop.step.update(loop.load(k), call := loop.sensor_call(number, missing, arguments(0), out))
        mean, cov = (fields.views(out)[part].read() for part in ("expected", "cov"))
        call.fail(negate(abs(total([*mean, *cov.diagonal()])) < np.inf))
        means[k], covs[k] = mean, cov


def _observe(context: Context, keep: bool, number: int) -> None:
    """Each pair's track takes its reading. Either the new state is kept, or the reading's log-likelihood."""
    loop = _Loop(context, writable=keep)
    p, (sensor,) = loop.p, loop.filter.sensors.values()
    tracks, rows = (p.array(label, ("pairs",), kind=INT) for label in ("tracks", "rows"))
    readings = p.array("readings", ("readings", sensor.space.size))
    out = None if keep else p.array("out", ("pairs",), writable=True)
    arguments = loop.arguments()
    for k in p.loop(p.size("pairs")):
        track, row = tracks[k], rows[k]
        state = loop.load(track)
        state.likelihood.clear()
        loop.step.update(state, loop.sensor_call(number, readings[row], arguments(row)))
        if out is None:
            loop.step.store(state, loop.states[track])
        else:
            out[k] = state.likelihood.value


def _show(context: Context) -> None:
    loop = _Loop(context, writable=False)
    p, shapes = loop.p, loop.filter.row_outputs("filter")
    outputs = {name: p.array("out_" + name, ("tracks", *shape), writable=True) for name, shape in shapes.items()}
    for k in p.loop(p.size("tracks")):
        loop.step.write(loop.load(k), {name: view[k] for name, view in outputs.items()}, failing(p, loop.filter))


class Fleet:
    """Steps arrays of states, (tracks, layout.size). Indices are trusted: the compiled loops do not check them."""

    def __init__(self, model: Model, method: GaussianMethod) -> None:
        self.model, self.method, traced = model, method, TracedModel(model)
        self.stepper, self.starter = (
            KalmanStepper(traced, partial(KalmanFilter, traced, each, None)) for each in (method, _FROM_AFAR)
        )
        self.layout, self.prior = self.stepper.layout, self.stepper.base.prior
        self._latest: tuple[Any, ...] = (None,)
        self._couple(None if model.constraints else self.layout.couplings(self.prior[None]))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_latest": (None,)}

    def _couple(self, couplings: tuple[int, ...] | None) -> None:
        """A function that is read late may couple states that were independent, and then all is compiled again."""
        self.couplings = None if couplings is None else self.stepper.shared_couplings(couplings)
        self.functions = len(self.stepper.filters)
        for stepper in (self.stepper, self.starter):
            if stepper.couplings != self.couplings:
                stepper.couplings, stepper.kernels = self.couplings, {}

    def _filter(self, stepper: KalmanStepper, number: int, arguments: ByReading) -> KalmanFilter:
        if arguments is self._latest[0] and (stepper, number) == self._latest[1]:
            return self._latest[2]  # a frame asks several times running
        example = {name: x[0] if len(x) else np.ones(x.shape[1:]) for name, x in arguments.items()}
        filter = self.stepper.filter(number, example)
        if len(self.stepper.filters) > self.functions:
            self._couple(self.couplings)
        filter = filter if stepper is self.stepper else stepper.filter(number, example)
        assert isinstance(filter, KalmanFilter)
        self._latest = arguments, (stepper, number), filter
        return filter

    def _run(
        self,
        number: int,
        program: tuple[Writer, str, *tuple[Hashable, ...]],
        arguments: ByReading,
        *arrays: np.ndarray,
        stepper: KalmanStepper | None = None,
    ) -> None:
        """`program` is its writer, its task, whether variances may be infinite, and the writer's options."""
        stepper = stepper or self.stepper
        filter = self._filter(stepper, number, arguments)
        if (
            code := stepper.kernel(filter, *program, number)(filter.constants, *arrays, *arguments.values())
        ) is not None:
            raise stepper.failure(filter, code, arguments, "for a track")

    def reading_space(self, sensor: str | None, arguments: ByReading) -> Space:
        return self._filter(self.stepper, self.stepper.names.index(sensor), arguments).sensors[sensor].space

    def predict(self, states: np.ndarray, arguments: ByReading) -> None:
        """Move the states, in place."""
        self._run(MOTION, (_predict, "predict", False), arguments, states)

    def expect(self, states: np.ndarray, sensor: str | None, arguments: ByReading) -> tuple[np.ndarray, np.ndarray]:
        """The reading that each state expects, (K, m), and its covariance with the sensor's noise, (K, m, m)."""
        space = self.reading_space(sensor, arguments)
        means, covs = np.empty((len(states), space.size)), np.empty((len(states), space.dims, space.dims))
        self._run(self.stepper.names.index(sensor), (_expect, "innovations", False), arguments, states, means, covs)
        return means, covs

    def logliks(
        self, states: np.ndarray, pairs: Any, readings: np.ndarray, sensor: str | None, arguments: ByReading
    ) -> np.ndarray:
        """For `pairs`, indices of states and of readings: the log density of each reading under its state."""
        out, number = np.empty(len(pairs[0])), self.stepper.names.index(sensor)
        self._run(number, (_observe, "update", False, False), arguments, states, *pairs, readings, out)
        return out

    def update(
        self, states: np.ndarray, pairs: Any, readings: np.ndarray, sensor: str | None, arguments: ByReading
    ) -> None:
        """Give each pair's reading to its state, in place."""
        number = self.stepper.names.index(sensor)
        self._run(number, (_observe, "update", False, True), arguments, states, *pairs, readings)

    def start(self, rows: np.ndarray, readings: np.ndarray, sensor: str | None, arguments: ByReading) -> np.ndarray:
        """For each of these rows of the readings, the prior updated by it."""
        states, is_diffuse = self.prior[None].repeat(len(rows), 0), self.layout.is_diffuse(self.prior)
        number, program = self.stepper.names.index(sensor), (_observe, "start", is_diffuse, True)
        self._run(number, program, arguments, states, np.arange(len(rows)), rows, readings, stepper=self.starter)
        if is_diffuse and self.layout.is_diffuse(states):
            raise ModelError(
                f"one detection by the {title(sensor)} leaves part of the state unknown, so the track could be "
                "anywhere in the next frame: give that part of the prior, such as the velocity, a finite std"
            )
        return states

    def moments(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The means, (K, size), and the covariances, (K, n, n)."""
        stepper, base = self.stepper, self.stepper.base
        outputs = [np.zeros((len(states), *shape)) for shape in base.row_outputs("filter").values()]
        if (code := stepper.kernel(base, _show, "show", False)(base.constants, states, *outputs)) is not None:
            raise stepper.failure(base, code, {}, "for a track")
        return outputs[0], outputs[1]
