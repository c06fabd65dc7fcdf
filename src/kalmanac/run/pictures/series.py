"""One series of a trajectory as the plain arrays that its pictures need."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from matplotlib import dates
from numpy.typing import ArrayLike

from ...engine.estimate import Estimate
from ...errors import DataError
from ...model.distribution import probability
from ...model.euler import euler_angles, euler_variance
from ...model.manifold import wrap
from ...plot.canvas import READING, entry
from ...plot.components import Component, components
from ...plot.marks import ReadingMarks, deviations
from ...timeline.arrays import floats, in_field_order
from ...timeline.timeline import Timeline
from ..source import RunRecord
from .readings import DirectReadings, direct_readings

MOST_SERIES = 5


class PlotData:
    """An estimate, or one `field` of it, and which of its series to draw. `truth` has the `shape` of the mean."""

    def __init__(
        self,
        estimate: Estimate,
        timeline: Timeline,
        source: RunRecord | None,
        field: str | None,
        shape: tuple[int, ...],
        series: int | Sequence[int] | None,
        p: float,
        truth: ArrayLike | None,
    ) -> None:
        self.estimate, self.timeline, self.source, self.field = estimate, timeline, source, field
        self.p = probability(p)
        self.reach = deviations(p)
        self.components = components(estimate.space, field, ("roll", "pitch", "yaw"))
        count = self.timeline.series
        self.series = list(range(min(count, MOST_SERIES))) if series is None else np.ravel(series).tolist()
        if not self.series or not all(type(s) is int and -count <= s < count for s in self.series):
            raise DataError(f"series must be a whole number below {count}, or a list of them, not {series!r:.40}")
        self.series = [s % count for s in self.series]
        space = estimate.space.field(field)[1] if field else estimate.space
        self.truth = None if truth is None else floats(in_field_order(truth, space), "truth")
        if self.truth is not None and self.truth.shape != shape:
            raise DataError(f"truth has shape {self.truth.shape}, but must have that of the mean, {shape}")

    @property
    def dated(self) -> bool:
        origin = self.timeline.clock.origin
        return origin is not None and origin.dtype.kind == "M"

    def times(self, s: int) -> np.ndarray:
        """On Matplotlib's scale: numbers, seconds for durations, or days for datetimes."""
        t = self.timeline.t[s % len(self.timeline.t)]
        return dates.date2num(self.timeline.clock.origin) + t / dates.SEC_PER_DAY if self.dated else t

    @cached_property
    def _quantiles(self) -> tuple[np.ndarray, np.ndarray] | None:
        """A method's own bounds, where its beliefs are not Gaussian."""
        estimate = self.estimate
        if type(estimate).interval is Estimate.interval or estimate.space.size != estimate.space.dims:
            return None
        return estimate.interval(self.p)

    def mean(self, s: int, part: Component) -> np.ndarray:
        """NaN while the component is unknown, as its mean is then arbitrary."""
        mean = _values(self.estimate.mean[s, :, part.field.coordinates], part)
        return np.where(np.isinf(self.estimate.var[s, :, part.error]), np.nan, mean)

    def band(self, s: int, part: Component) -> tuple[np.ndarray, np.ndarray]:
        if self._quantiles is not None:
            return self._quantiles[0][s, :, part.error], self._quantiles[1][s, :, part.error]
        own, errors = self.estimate.mean[s, :, part.field.coordinates], part.field.errors
        if part.is_rotation:
            var = euler_variance(euler_angles(own), self.estimate.block(errors)[s], part.offset)
        else:
            var = self.estimate.var[s, :, part.error]
        mean, reach = _values(own, part), self.reach * np.sqrt(var)
        return mean - reach, mean + reach

    def true(self, s: int, part: Component) -> np.ndarray:
        assert self.truth is not None
        truth = self.truth.reshape(self.timeline.series, self.timeline.rows, -1)[s]
        return _values(truth if self.field else truth[:, part.field.coordinates], part)

    def sensors(self, s: int, parts: Sequence[Component]) -> list[DirectReadings]:
        """Those that read some of these components directly."""
        coordinates = sorted({i for part in parts for i in _coordinates(part)})
        return list(direct_readings(self.source, s, coordinates)) if self.source and coordinates else []

    def readings(self, s: int, sensor: DirectReadings, x: np.ndarray, y: np.ndarray) -> ReadingMarks:
        """Points of one sensor, with its name and what its gate rejected."""
        rejected = np.zeros(len(x), bool)
        if self.source and self.source.gate is not None:  # innovations take a second run
            parts = self.source.innovations(sensor.sensor)[1]
            rejected = ~parts["accepted"][s] & ~np.isnan(parts["nis"][s])
        number = list(self.timeline.feeds).index(sensor.sensor)
        return ReadingMarks(x, y, rejected, entry(sensor.sensor or "readings"), READING, number)


def read(sensor: DirectReadings, part: Component) -> Iterator[np.ndarray]:
    """A component's value in each reading, once for each time that the sensor reads it."""
    for columns in zip(*(sensor.columns.get(i, []) for i in _coordinates(part)), strict=False):
        own = sensor.values[:, columns]
        yield _values(own, part if part.is_rotation else part._replace(offset=0))


def _coordinates(part: Component) -> Sequence[int]:
    return range(part.field.coordinates.start, part.field.coordinates.stop) if part.is_rotation else [part.coordinate]


def _values(own: np.ndarray, part: Component) -> np.ndarray:
    """A component from its field's (T, size) coordinates."""
    values = (euler_angles(own) if part.is_rotation else own)[:, part.offset]
    return np.asarray(wrap(values)) if part.is_angle else values
