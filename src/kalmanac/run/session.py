"""A live filter's calls as values, which are checked before they count, and replayed around a late reading."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..engine.stepper import Given, Stepper
from ..errors import DataError, ModelError
from ..model.model import CLOCK, Model, Signature, title
from ..model.space import Space
from ..timeline.arrays import floats, in_field_order
from ..timeline.build import require_sensor
from ..timeline.clock import same_step

_FLOAT = np.dtype(float)


class Moment(NamedTuple):
    state: Any
    t: float
    held: Given  # the motion's inputs as last given
    step: float | None  # the time that one step takes, for a motion that knows nothing of time


class Move(NamedTuple):
    to: float
    dt: float
    inputs: Given


class Reading(NamedTuple):
    sensor: str | None
    values: Any
    inputs: Given


class Present:
    """The moment that a live filter has reached. It changes in place, since a `Moment` is slow to make."""

    __slots__ = ("held", "size", "state", "step", "t")

    def __init__(self, moment: Moment) -> None:
        self.state, self.t, self.held, self.step = moment
        self.size: int | None = None  # of a state, once a timed call may have left its reading at the end of one

    def bare(self, state: object) -> Any:
        """The state as the stepper knows it."""
        return state[: self.size] if self.size and type(state) is np.ndarray else state

    def advance(self, state: Any, t: float, held: Given, after: tuple[Any, ...]) -> bool:
        """Become the moment `after`, unless another thread has moved on. With no call here, the GIL is held."""
        if unmoved := self.state is state and self.t is t and self.held is held:
            self.state, self.t, self.held, self.step = after
        return unmoved

    def moment(self) -> Moment:
        state, t, held, step = self.state, self.t, self.held, self.step  # in one piece
        return Moment(self.bare(state), t, held, step)


def input_value(name: str, value: object) -> Any:
    """An input as a float, or as an array of our own."""
    if isinstance(value, float) or (type(value) is int and abs(value) < 1e300):
        return float(value)
    if type(value) is np.ndarray and value.dtype is _FLOAT and value.ndim:
        return value.copy()
    array = floats(value, f"the input {name!r}")
    return array.copy() if array.ndim else float(array)


def reading_values(values: object, space: Space, sensor: str | None) -> Any:
    """A reading as a float if the sensor is scalar, and else as an array of our own."""
    if space.scalar:
        if isinstance(values, float) or (type(values) is int and abs(values) < 1e300):
            return float(values)
    elif type(values) is np.ndarray and values.dtype is _FLOAT and values.shape == (space.size,):
        return values.copy()
    array = np.full(space.size, np.nan) if values is None else floats(in_field_order(values, space), "the reading")
    if array.shape != (space.size,) and (space.size, array.ndim) != (1, 0):
        raise DataError(f"the reading has shape {array.shape}, but the {title(sensor)} returns {space.size} numbers")
    return array.item() if space.scalar else array.flatten()


class Session:
    """Checks calls against a model, and applies them to moments."""

    def __init__(self, model: Model, stepper: Stepper) -> None:
        self.model, self.stepper, self.stepwise = model, stepper, model.stepwise
        self.motion = model.motion_signature
        self.motion_inputs = frozenset(self.motion.names) - set(CLOCK)
        self.sensors = model.sensor_signatures
        self.shapes: dict[str, tuple[int, ...]] = {}
        for name, asked in self.sensors.items():
            if "dt" in asked.required:
                raise ModelError(f"the {title(name)} asks for dt, which only a motion has")

    def inputs(self, given: dict[str, object], *also: str) -> Given:
        """Inputs as floats and as arrays of our own. They are the motion's, or among `also`."""
        checked = {}
        for name, value in given.items():
            if name in CLOCK or (name not in self.motion_inputs and name not in also):
                wanted = ", ".join(map(repr, sorted({*self.motion_inputs, *also} - set(CLOCK)))) or "none"
                raise DataError(f"nothing in this call asks for an input {name!r} (the inputs asked for are {wanted})")
            value = input_value(name, value)
            shape = () if type(value) is float else value.shape
            if shape != self.shapes.get(name, shape):
                raise DataError(f"the input {name!r} has shape {shape}, but it had {self.shapes[name]} before")
            checked[name] = value
        return checked

    def reading(self, moment: Moment, values: object, sensor: str | None, given: dict[str, object]) -> Reading:
        sensor = next(iter(self.sensors)) if sensor is None and len(self.sensors) == 1 else sensor
        require_sensor(self.model, sensor)
        inputs = self.inputs(given, *self.sensors[sensor].names)
        space = self.stepper.reading_space(sensor, self.sensor_arguments(moment, sensor, inputs))
        values = reading_values(values, space, sensor)
        if _has_infinity(values):
            raise DataError(f"the reading of the {title(sensor)} is infinite: mark what is missing with NaN")
        for field in space.fields if not space.euclidean else ():
            if bad := field.manifold.invalid(np.reshape(values, -1)[field.coordinates]):
                raise DataError(f"the reading of the {title(sensor)}: {bad[1]}")
        return Reading(sensor, values, inputs)

    def sensor_arguments(self, moment: Moment, sensor: str | None, inputs: Given) -> Given:
        asked = self.sensors[sensor]
        return _pick(asked, {**moment.held, **inputs, "t": moment.t}, title(sensor)) if asked.names else {}

    def apply(self, moment: Moment, call: Move | Reading) -> Moment:
        state, t, held, step = moment
        if call.inputs:
            held = held | {name: x for name, x in call.inputs.items() if name in self.motion_inputs}
        if isinstance(call, Reading):
            arguments = self.sensor_arguments(moment, call.sensor, call.inputs)
            state = self.stepper.update(state, call.sensor, call.values, arguments)
        elif call.dt > 0 and self.model.motion is not None:
            if self.stepwise and not same_step(call.dt, step := step or call.dt, call.to):
                raise DataError(
                    f"time advances by {call.dt:g}, but the motion takes neither dt nor t, and its step so far is "
                    f"{step:g}: give it a dt argument, or call predict() once for each step"
                )
            state = self.stepper.predict(state, _pick(self.motion, {**held, "t": t, "dt": call.dt}, "motion"))
        else:
            return Moment(state, call.to, held, step)
        for name, x in call.inputs.items():
            self.shapes.setdefault(name, getattr(x, "shape", ()))
        return Moment(state, t if isinstance(call, Reading) else call.to, held, step)


def _has_infinity(values: Any) -> bool:
    if type(values) is float:
        return math.isinf(values)
    return any(map(math.isinf, values.tolist())) if len(values) < 16 else bool(np.isinf(values).any())


def _pick(asked: Signature, known: Given, who: str) -> Given:
    for name in asked.required:
        if name not in known:
            raise DataError(f"the {who} asks for {name!r}: pass it by name, as in {name}=...")
    return {name: known[name] for name in asked.names if name in known}
