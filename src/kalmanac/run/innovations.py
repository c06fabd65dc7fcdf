"""How each reading differed from its prediction."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .. import notebook
from ..engine.stepper import Given, Stepper
from ..model.gaussian import describe
from ..model.space import Space

Parts = tuple[Space, dict[str, np.ndarray]]


class Surprise:
    """The fields of one innovation or of many. A scalar sensor's `expected` and `residual` have no last axis."""

    __slots__ = ()

    def _parts(self, gain: bool = False) -> Parts:
        raise NotImplementedError

    def _vector(self, name: str) -> Any:
        space, parts = self._parts()
        return parts[name][..., 0][()] if space.scalar else parts[name]

    @property
    def expected(self) -> Any:
        """The reading that was predicted."""
        return self._vector("expected")

    @property
    def residual(self) -> Any:
        """The reading less its prediction; NaN where it is missing."""
        return self._vector("residual")

    @property
    def cov(self) -> np.ndarray:
        """The covariance that the residual should have, (…, m, m)."""
        return self._parts()[1]["cov"]

    @property
    def std(self) -> Any:
        """The standard deviation that the residual should have, in its shape."""
        std = np.sqrt(np.diagonal(self.cov, axis1=-2, axis2=-1))
        return std[..., 0][()] if self._parts()[0].scalar else std

    @property
    def gain(self) -> np.ndarray:
        """The Kalman gain, (…, n, m): zero for what is missing or rejected."""
        return self._parts(gain=True)[1]["gain"]

    @property
    def nis(self) -> Any:
        """The residual's squared length in standard deviations, over the components present; NaN if none is."""
        return self._parts()[1]["nis"][()]

    @property
    def accepted(self) -> Any:
        """Whether the reading was used: it was present, and inside the gate."""
        return self._parts()[1]["accepted"][()]

    @property
    def rejected(self) -> Any:
        """Whether the reading was present, but outside the gate."""
        return ~self.accepted & ~np.isnan(self.nis)


@dataclass(slots=True)
class Origin:
    """What can work out an innovation."""

    stepper: Stepper
    sensor: str | None
    size: int | None = None  # of a state, if there may be more in its vector
    is_timed: bool = False  # whether the call moved first, and left dt and the reading at the end of the new state


class Innovation(Surprise):
    """How one reading differed from its prediction. It is worked out when first read."""

    __slots__ = ("_arguments", "_found", "_origin", "_reading", "_state")
    _origin: Origin
    _state: Any  # before the call
    _reading: Any  # or its bytes, which are the cheapest copy, or the state after a timed call
    _arguments: Given  # the sensor's; it may be unset if there are none
    _found: Parts

    @staticmethod
    def of(origin: Origin, state: object, reading: object, arguments: Given) -> "Innovation":
        made = Innovation()
        made._origin = origin
        made._state = state
        made._reading = reading
        made._arguments = arguments
        return made

    def _parts(self, gain: bool = False) -> Parts:
        if not hasattr(self, "_found"):
            origin, reading, arguments = self._origin, self._reading, getattr(self, "_arguments", {})
            stepper, state = origin.stepper, self._state[: origin.size] if origin.size else self._state
            if origin.is_timed:
                left = reading[origin.size :]
                state, reading = stepper.predict(state, {"dt": left.item(0)}), left[1:].tobytes()
            if type(reading) is bytes:
                reading = np.frombuffer(reading)
                reading = reading.item() if stepper.reading_space(origin.sensor, arguments).scalar else reading
            self._found = stepper.innovation(state, origin.sensor, reading, arguments)
        return self._found

    def __repr__(self) -> str:
        return f"Innovation(residual={self.residual}, nis={self.nis:.3g}, accepted={self.accepted})"


class Innovations(Surprise):
    """One sensor's innovations: a row for each of its readings, which were taken at `t`."""

    def __init__(self, compute: Callable[[bool], Parts], t: Any, readings: np.ndarray, many: bool) -> None:
        self._compute, self._readings, self._many, self.t = compute, readings, many, t

    def _parts(self, gain: bool = False) -> Parts:
        space, parts = self._compute(gain)
        return space, parts if self._many else type(parts)({name: x[0] for name, x in parts.items()})

    @property
    def space(self) -> Space:
        return self._parts()[0]

    @cached_property
    def reading(self) -> np.ndarray:
        """The readings themselves."""
        readings = self._readings[..., 0] if self.space.scalar else self._readings
        return (readings if self._many else readings[0]).copy()

    def __repr__(self) -> str:
        used = self.nis[self.accepted]
        typical = f", mean NIS {used.mean():.3g}" if used.size else ""
        return f"Innovations({used.size} accepted, {np.count_nonzero(self.rejected)} rejected{typical})"

    def _repr_html_(self) -> str:
        t, nis, accepted, residual = self.t, self.nis, self.accepted, self.residual

        def row(number: int) -> list[str]:
            at = np.unravel_index(number, nis.shape)
            verdict = "accepted" if accepted[at] else "missing" if np.isnan(nis[at]) else "rejected"
            return [*map(str, at[:-1]), notebook.moment(t[at]), describe(residual[at]), f"{nis[at]:.3g}", verdict]

        return notebook.table(repr(self), [*["series"] * self._many, "t", "residual", "NIS", ""], nis.size, row)
