"""A model: a prior, and plain functions that return distributions."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from types import CodeType, FunctionType, MappingProxyType
from typing import Any, NamedTuple

from ..errors import ModelError
from .constraint import Constraint
from .distribution import Distribution

ModelFunction = Callable[..., Any]
CLOCK = ("dt", "t")


class Signature(NamedTuple):
    """What a model function asks for after the state. One with a default is passed only if it is given."""

    required: tuple[str, ...]
    optional: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return self.required + self.optional


@lru_cache(1024)
def _of_code(code: CodeType, defaults: int, keyword_defaults: tuple[str, ...]) -> Signature | None:
    if not code.co_argcount:
        return None
    names = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
    optional = (*code.co_varnames[max(1, code.co_argcount - defaults) : code.co_argcount], *keyword_defaults)
    return Signature(tuple(name for name in names if name not in optional), optional)


def signature(function: ModelFunction, name: str) -> Signature:
    if type(function) is FunctionType and not hasattr(function, "__wrapped__"):
        found = _of_code(function.__code__, len(function.__defaults__ or ()), tuple(function.__kwdefaults__ or ()))
    else:
        found = getattr(function, "signature", None)
    if isinstance(found, Signature):
        return found
    if not callable(function):
        raise ModelError(f"{name} must be a function of the state that returns a distribution, not {function!r:.60}")
    parameters = list(inspect.signature(function).parameters.values())
    if not parameters:
        raise ModelError(f"{name} must take the state as its first argument")
    named = [p for p in parameters[1:] if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return Signature(*(tuple(p.name for p in named if (p.default is p.empty) == needed) for needed in (True, False)))


class Model:
    """A prior, a motion and one or more sensors. It is immutable, and can be pickled with its lambdas.

    `motion(state, ...)` and `sensor(state, ...)` are pure functions that return distributions. After the state they
    ask by name for `dt`, `t` or any input. `motion=None` is a state that stays put; `sensor` may be a dict by name.

    >>> tank = km.Model(
    ...     prior=km.Gaussian(5.0, std=1),
    ...     motion=lambda level, dt, inflow: km.Gaussian(level + inflow * dt, var=0.01 * dt),
    ...     sensor=lambda level: km.Gaussian(level, std=0.5),
    ... )
    """

    prior: Any
    motion: Any
    sensor: Any
    sensors: Mapping[str | None, ModelFunction]  # a lone sensor is under None
    constraints: tuple[Constraint, ...]
    motion_signature: Signature
    sensor_signatures: dict[str | None, Signature]
    stepwise: bool  # whether the motion knows nothing of time

    def __init__(
        self,
        prior: Distribution,
        motion: ModelFunction | None,
        sensor: ModelFunction | Mapping[str, ModelFunction],
        *,
        constraints: Sequence[Constraint] = (),
    ) -> None:
        if not isinstance(prior, Distribution):
            raise ModelError(f"prior must be a distribution, such as km.Gaussian(mean, std=...), not {prior!r:.60}")
        sensors: Any = {None: sensor}
        if not callable(sensor) and isinstance(sensor, Mapping):
            sensors = sensor = MappingProxyType(dict(sensor))
            if not sensor or not all(isinstance(name, str) for name in sensor):
                raise ModelError("a dict of sensors needs at least one, and strings as names")
        asked = Signature(()) if motion is None else signature(motion, "motion")
        signatures = {name: signature(function, title(name)) for name, function in sensors.items()}
        stepwise = motion is not None and "dt" not in (names := asked.names) and "t" not in names
        constraints = (constraints,) if isinstance(constraints, Constraint) else tuple(constraints)
        if constraints and not all(isinstance(each, Constraint) for each in constraints):
            raise ModelError("constraints must be a list of km.Constraint")
        vars(self).update(prior=prior, motion=motion, sensor=sensor, sensors=sensors, constraints=constraints)
        vars(self).update(motion_signature=asked, sensor_signatures=signatures, stepwise=stepwise)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a Model is immutable: build a new one to change its {name}")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    def __reduce__(self) -> tuple[object, ...]:
        import cloudpickle

        sensor = self.sensor if None in self.sensors else dict(self.sensors)
        return _unpickle, (cloudpickle.dumps((self.prior, self.motion, sensor, self.constraints)),)

    def __repr__(self) -> str:
        show = lambda f: getattr(f, "__name__", None) or repr(f)
        sensor = show(self.sensor) if None in self.sensors else list(self.sensors)
        return f"Model({self.prior!r}, motion={show(self.motion)}, sensor={sensor})"


def _unpickle(data: bytes) -> Model:
    import pickle

    prior, motion, sensor, constraints = pickle.loads(data)
    return Model(prior, motion, sensor, constraints=constraints)


def require_model(model: object) -> None:
    if not isinstance(model, Model):
        remedy = ": pass its .model" if hasattr(model, "model") else ""
        raise ModelError(f"model must be a km.Model(prior, motion, sensor), not {model!r:.60}{remedy}")


def named(role: str, function: object) -> str:
    """A function's role, with its own name if it has one."""
    name = getattr(function, "__name__", "<")
    return role if name.startswith("<") or name in role else f"{role} `{name}`"


def title(sensor: str | None) -> str:
    """How messages refer to a sensor."""
    return "sensor" if sensor is None else f"sensor {sensor!r}"
