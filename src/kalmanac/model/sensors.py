"""Sensors of position, range and bearing, for any state that says where it is."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..compiler.graph import Value, call, select, total
from ..errors import ModelError
from .gaussian import Gaussian
from .manifold import Angle
from .model import Signature
from .space import flatten, numbers
from .spread import SpreadLike, per_component, spread_of

_NO_DISTANCE = 1e-150  # a squared distance whose inverse would soon overflow
_LIFTED = "settings", "spread"


def _vector(state: object, whole: str, parts: tuple[str, ...]) -> list[Value]:
    """The field named `whole`, or else those of `parts` that the state has."""
    fields = getattr(state, "_fields", ())
    values = [getattr(state, name) for name in ([whole] if whole in fields else parts) if name in fields]
    return [x for value in values for x in numbers(value, whole).ravel()]


def _position(state: object) -> list[Value]:
    if not hasattr(state, "_fields") and np.size(np.asarray(state)) <= 3:
        return list(numbers(state, "the state").ravel())
    if position := _vector(state, "position", ("x", "y", "z")):
        return position
    raise ModelError("the state has no position: give the prior's mean as a NamedTuple with `position`, or `x` and `y`")


def _velocity(state: object, speed: Value | None) -> list[Value]:
    speed = getattr(state, "speed", speed)
    if velocity := _vector(state, "velocity", ("vx", "vy", "vz")):
        return velocity
    if speed is None or not hasattr(state, "heading"):
        raise ModelError(
            "Radar reads a range rate, so the state needs `velocity`, `vx` and `vy`, or `speed` and `heading`. "
            "Without a rate, use RangeBearing"
        )
    return [speed * call("cos", state.heading), speed * call("sin", state.heading)]


def _polar(offset: list[Value]) -> tuple[Value, list[Value]]:
    """A length and a direction. Zero points along x: with no slope there, a filter that began at zero would stay."""
    square = total(x * x for x in offset)
    none = square < _NO_DISTANCE
    length = call("sqrt", select(none, 1.0, square))
    direction = [select(none, float(i == 0), x / length) for i, x in enumerate(offset)]
    return select(none, offset[0], length), direction


def _bearing(offset: list[Value]) -> Value:
    if len(offset) not in (2, 3):
        raise ModelError(f"a bearing needs a position of 2 or 3 numbers, not {len(offset)}")
    x, y = offset[:2]
    return select(x * x + y * y < _NO_DISTANCE, 0.0, call("atan2", y, x))


class _Sensor:
    """Holds settings, each of them either numbers or the name of an input that gives them for every reading."""

    def __init__(self, std: SpreadLike | None, var: SpreadLike | None, cov: SpreadLike | None, **settings: Any) -> None:
        spreads = {name: x for name, x in {"std": std, "var": var, "cov": cov}.items() if x is not None}
        if len(spreads) != 1:
            raise ModelError(f"{type(self).__name__} takes exactly one spread: std=, var= or cov=")
        self.settings: dict[str, Value] = {name: x for name, x in (settings | spreads).items() if x is not None}
        for name, value in self.settings.items():
            if not isinstance(value, str):
                value = self.settings[name] = numbers(value, name)
                if name in settings and value.dtype == float and not np.isfinite(value).all():
                    raise ModelError(f"{name} must be finite, not {value}")
                if name in ("std", "var") and value.ndim < 2:
                    per_component(value, value.size, name)
        # Factored now, so that it is not at every row.
        given = self.settings.get("cov")
        self.spread = spread_of(len(given), cov=given) if isinstance(given, np.ndarray) and given.ndim == 2 else None
        self.signature = Signature(tuple(dict.fromkeys(x for x in self.settings.values() if isinstance(x, str))))

    def _setting(self, name: str, inputs: dict[str, Value], size: int) -> list[Value]:
        given = self.settings.get(name, np.zeros(size))
        values = numbers(inputs[given] if isinstance(given, str) else given, name)
        if values.size != size:
            raise ModelError(f"{name} has shape {values.shape}, but {self!r} needs {size} numbers for this state")
        return list(values.ravel())

    def _offset(self, state: object, inputs: dict[str, Value], place: str = "at") -> list[Value]:
        """From a place to the state's position."""
        position = _position(state)
        return [x - y for x, y in zip(position, self._setting(place, inputs, len(position)), strict=True)]

    def _reading(self, mean: Any, inputs: dict[str, Any]) -> Gaussian:
        name, spread = list(self.settings.items())[-1]
        if self.spread is not None and (found := flatten(mean))[0].dims == len(spread):
            return Gaussian.of(*found, self.spread)
        return Gaussian(mean, **{name: inputs[spread] if isinstance(spread, str) else spread})

    def __repr__(self) -> str:
        settings = (f"{name}={np.asarray(value).tolist()!r}" for name, value in self.settings.items())
        return f"{type(self).__name__}({', '.join(settings)})"


class Position(_Sensor):
    """Reads the position, measured from `at` (by default the origin).

    Like every setting of a built-in sensor, the spread may be the name of an input: `Position(std="accuracy")`.

    >>> km.Position(at=[1, 1], std=2)(np.array([4.0, 5.0])).mean
    array([3., 4.])
    """

    lifted = _LIFTED

    def __init__(
        self,
        *,
        at: ArrayLike | None = None,
        std: SpreadLike | None = None,
        var: SpreadLike | None = None,
        cov: SpreadLike | None = None,
    ) -> None:
        super().__init__(std, var, cov, at=at)

    def __call__(self, state: object, /, **inputs: object) -> Gaussian:
        offset = self._offset(state, inputs)
        return self._reading(offset if len(offset) > 1 else offset[0], inputs)


class Range(_Sensor):
    """Reads the distance from `at`: a place (by default the origin), or the name of an input that gives one.

    >>> km.Range(at=[1, 1], std=2)(np.array([4.0, 5.0]))
    Gaussian(5, std=2)
    """

    lifted = _LIFTED

    def __init__(
        self,
        *,
        at: ArrayLike | None = None,
        std: SpreadLike | None = None,
        var: SpreadLike | None = None,
        cov: SpreadLike | None = None,
    ) -> None:
        super().__init__(std, var, cov, at=at)

    def __call__(self, state: object, /, **inputs: object) -> Gaussian:
        return self._reading(_polar(self._offset(state, inputs))[0], inputs)


class RangeBearing(_Sensor):
    """Reads a range, and a bearing in radians anticlockwise from the direction `facing`.

    With `at` (by default the origin) the sensor stands there, and `facing` counts from the x axis. With `landmark`
    it rides on the vehicle and looks at that place, and `facing` counts from the state's `heading`.

    >>> km.RangeBearing(std=[0.3, 0.02])(np.array([0.0, 5.0]))["bearing"]
    Gaussian(1.571, std=0.02)
    """

    lifted = _LIFTED

    class Reading(NamedTuple):
        range: float
        bearing: Angle

    def __init__(
        self,
        *,
        at: ArrayLike | None = None,
        landmark: ArrayLike | None = None,
        facing: ArrayLike | None = None,
        std: SpreadLike | None = None,
        var: SpreadLike | None = None,
        cov: SpreadLike | None = None,
    ) -> None:
        if at is not None and landmark is not None:
            raise ModelError("give at= for a sensor that watches the vehicle, or landmark= for one on it, but not both")
        super().__init__(std, var, cov, at=at, landmark=landmark, facing=facing)

    def __call__(self, state: object, /, **inputs: object) -> Gaussian:
        (facing,) = self._setting("facing", inputs, 1)
        if "landmark" not in self.settings:
            offset = self._offset(state, inputs)
        elif hasattr(state, "heading"):
            offset, facing = [-x for x in self._offset(state, inputs, "landmark")], facing + state.heading
        else:
            raise ModelError("a landmark's bearing counts from the state's field `heading`: add one, or use at=")
        return self._reading(self.Reading(_polar(offset)[0], _bearing(offset) - facing), inputs)


class Radar(_Sensor):
    """Reads (range, bearing, rate) from a standing radar at `at`, or (range, bearing, elevation, rate) in 3-D.

    The bearing is in radians anticlockwise from `facing`, and the rate is positive when the target recedes.

    >>> target = km.ConstantVelocity(2, diffusion=1).State(position=np.array([3, 4]), velocity=np.array([6, 8]))
    >>> km.Radar(std=[0.3, 0.03, 0.5])(target)["rate"]
    Gaussian(10, std=0.5)
    """

    lifted = _LIFTED

    class Reading(NamedTuple):
        range: float
        bearing: Angle
        rate: float

    class Reading3D(NamedTuple):
        range: float
        bearing: Angle
        elevation: float
        rate: float

    def __init__(
        self,
        *,
        at: ArrayLike | None = None,
        facing: ArrayLike | None = None,
        std: SpreadLike | None = None,
        var: SpreadLike | None = None,
        cov: SpreadLike | None = None,
    ) -> None:
        super().__init__(std, var, cov, at=at, facing=facing)
        if "speed" not in self.signature.required:
            self.signature = self.signature._replace(optional=("speed",))  # under Odometry it is an input

    def __call__(self, state: object, /, **inputs: object) -> Gaussian:
        offset, velocity = self._offset(state, inputs), _velocity(state, inputs.get("speed"))
        if len(velocity) != len(offset):
            raise ModelError(f"the state has a position of {len(offset)} numbers, but a velocity of {len(velocity)}")
        (distance, direction), bearing = _polar(offset), _bearing(offset) - self._setting("facing", inputs, 1)[0]
        rate = total(x * v for x, v in zip(direction, velocity, strict=True))
        if len(offset) == 2:
            return self._reading(self.Reading(distance, bearing, rate), inputs)
        elevation = _bearing([_polar(offset[:2])[0], offset[2]])
        return self._reading(self.Reading3D(distance, bearing, elevation, rate), inputs)
