"""How each reading differed from its prediction."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from .. import notebook
from ..engine.stepper import Stepper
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


class Innovation(Surprise):
    """How one reading differed from its prediction. It is worked out when first read."""

    __slots__ = ("_arguments", "_found", "_reading", "_sensor", "_state", "_stepper")
    _found: Parts

    def __init__(
        self, stepper: Stepper, state: Any, sensor: str | None, reading: Any, arguments: dict[str, Any] | None
    ) -> None:
        """`state` is the one before the reading, which may be given as an array's bytes."""
        self._stepper = stepper
        self._state = state
        self._sensor = sensor
        self._reading = reading
        self._arguments = arguments

    def _source(self) -> tuple[Any, str | None, Any]:
        """The state, the sensor and the reading."""
        reading = np.frombuffer(self._reading).copy() if type(self._reading) is bytes else self._reading
        return self._state, self._sensor, reading

    def _parts(self, gain: bool = False) -> Parts:
        if not hasattr(self, "_found"):
            self._found = self._stepper.innovation(*self._source(), self._arguments or {})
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
