"""The result of `filter` and `smooth`."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np

from .. import notebook
from ..engine.estimate import Estimate
from ..errors import DataError
from ..model.distribution import Distribution
from ..model.space import Field, Space
from ..timeline.extend import asked_inputs, asked_times, next_rows
from ..timeline.timeline import Inputs, Timeline
from .innovations import Innovations
from .pickling import Reduced, with_functions
from .source import RunRecord

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

    from ..plot.components import ComponentKey
    from ..timeline.types import TimesLike
    from .diagnosis import Diagnosis
    from .pictures.series import PlotData


class _FieldEstimate(Estimate):
    def __init__(self, whole: Estimate, field: Field, space: Space) -> None:
        super().__init__(space, whole.mean[..., field.coordinates], None)
        self.share_loglik(whole)
        self.whole, self.field = whole, field

    @cached_property
    def cov(self) -> np.ndarray:
        return self.whole.block(self.field.errors)

    @cached_property
    def var(self) -> np.ndarray:
        return self.whole.var[..., self.field.errors]

    def belief(self, series: int, row: int) -> Distribution:
        return self.whole.belief(series, row)[self.field.name]

    def interval(self, p: float) -> tuple[np.ndarray, np.ndarray]:
        if self.whole.space.size != self.whole.space.dims:
            return super().interval(p)
        low, high = self.whole.interval(p)
        return low[..., self.field.errors], high[..., self.field.errors]


class Trajectory:
    """A belief about the state at each of T rows. With many series, every array has a leading axis S.

    `path["field"]` is one field's trajectory, and `path[k]` the belief at row k (`path[s, k]` with many series).

    >>> model = km.Model(km.Gaussian(0, var=1), km.RandomWalk(diffusion=1), lambda x: km.Gaussian(x, var=1))
    >>> path = km.filter(model, [2, 3.5])
    >>> path.var, path[-1]
    (array([0.5, 0.6]), Gaussian(2.5, std=0.7746))
    """

    def __init__(
        self, estimate: Estimate, timeline: Timeline, source: RunRecord | None = None, field: str | None = None
    ):
        self._estimate, self._timeline, self._source, self._field = estimate, timeline, source, field

    def _shaped(self, array: np.ndarray, vector: bool = False) -> np.ndarray:
        array = array[..., 0] if vector and self._estimate.space.scalar else array
        return array if self._timeline.many else array[0]

    @property
    def space(self) -> Space:
        """The layout of the state: its fields and their labels."""
        return self._estimate.space

    @cached_property
    def t(self) -> np.ndarray:
        """The time of each row, as numbers or as datetimes in UTC."""
        timeline = self._timeline
        times = timeline.clock.times(timeline.t)
        return np.broadcast_to(times, (timeline.series, timeline.rows)) if timeline.many else times[0].copy()

    @property
    def mean(self) -> np.ndarray:
        """(T, n), or (T,) for a scalar state."""
        return self._shaped(self._estimate.mean, vector=True)

    @property
    def var(self) -> np.ndarray:
        return self._shaped(self._estimate.var, vector=True)

    @cached_property
    def std(self) -> np.ndarray:
        return np.sqrt(self.var)

    @property
    def cov(self) -> np.ndarray:
        """(T, n, n)."""
        return self._shaped(self._estimate.cov)

    @property
    def loglik(self) -> Any:
        """The log-likelihood of the readings: a number, or one for each series."""
        return None if (loglik := self._estimate.loglik) is None else self._shaped(loglik)

    @property
    def converged(self) -> Any:
        """Whether the smoother's search for the most probable path ended at a minimum: a bool, or one for each series.

        It is False for a method that does not search, such as a filter, and where the textbook smoother's answer stood.
        """
        source, timeline = self._source, self._timeline
        found = np.broadcast_to(source.run.converged(source.task) if source else False, timeline.series)
        return found.copy() if timeline.many else bool(found[0])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._estimate.extras:
            return object.__getattribute__(self, name)
        return self._shaped(self._estimate.extras[name])

    def __len__(self) -> int:
        return self._timeline.rows

    def __getitem__(self, key: str | SupportsIndex | tuple[SupportsIndex, SupportsIndex]) -> Any:
        if isinstance(key, str):
            return Trajectory(_FieldEstimate(self._estimate, *self.space.field(key)), self._timeline, self._source, key)
        rows = key if isinstance(key, tuple) else (key,)
        if len(rows) != 1 + self._timeline.many or not all(hasattr(row, "__index__") for row in rows):
            raise TypeError(
                "index a trajectory by a field's name, or by a row: path[k], or path[s, k] with many series. "
                "For a time use path.at(time), and for a stretch of rows slice path.mean or path.to_pandas()"
            )
        series, row = map(operator.index, (0, *rows)[-2:])
        return self._estimate.belief(range(self._timeline.series)[series], range(len(self))[row])

    def interval(self, p: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """For each component, the bounds of the central interval that holds probability p."""
        low, high = self._estimate.interval(p)
        return self._shaped(low, vector=True), self._shaped(high, vector=True)

    def _origin(self) -> RunRecord:
        if self._source is None:
            raise DataError("this trajectory has no readings of its own: ask the one that filter or smooth returned")
        self._source.traced.require_unchanged()
        return self._source

    def _derived(self, estimate: Estimate, timeline: Timeline) -> Trajectory:
        path = Trajectory(estimate, timeline)
        return path[self._field] if self._field else path

    def at(self, times: TimesLike, inputs: Inputs | None = None) -> Trajectory:
        """The state at other times, between the rows or after them, as if rows with no readings had been there.

        `inputs` has one row for each time; one that is left out holds its last value.
        """
        t = asked_times(self._timeline, times)
        inputs = asked_inputs(self._timeline, t, inputs)
        return self._derived(self._origin().at(t, inputs), replace(self._timeline, t=t, index=None))

    def forecast(
        self, times: TimesLike | None = None, inputs: Inputs | None = None, *, steps: int | None = None
    ) -> Any:
        """The readings to expect at these times, with their spread: a trajectory, or a dict of them by sensor.

        In place of times, `steps` asks for that many more rows, where rows are evenly spaced or follow a calendar.
        `inputs` has one row for each, and must hold all that a sensor asks for.
        """
        if (times is None) == (steps is None):
            raise DataError("forecast needs either times or steps=, the number of rows ahead")
        source, timeline = self._origin(), self._timeline
        t, index = (asked_times(timeline, times), None) if steps is None else next_rows(timeline, steps)
        inputs = asked_inputs(timeline, t, inputs)
        found = source.run.forecast(source.at(t, inputs), t, inputs)
        paths = {name: Trajectory(each, replace(timeline, t=t, index=index)) for name, each in found.items()}
        return paths.get(None, paths)

    @cached_property
    def predicted(self) -> Trajectory:
        """The state at each row, given only the readings of earlier rows."""
        source = self._origin()
        return self._derived(source.run.estimate(source.timeline, "predicted"), self._timeline)

    def sample(self, count: int, rng: int | np.random.Generator | None = None) -> np.ndarray:
        """Whole paths drawn from the posterior given all the readings, (count, T, n)."""
        if not isinstance(count, int | np.integer) or count < 1:
            raise DataError(f"count must be a whole number of paths, at least 1, not {count!r}")
        source = self._origin()
        paths = source.run.sample(source.timeline, int(count), rng)
        paths = paths[..., source.estimate.space.field(self._field)[0].coordinates] if self._field else paths
        return self._shaped(paths, vector=True)

    @cached_property
    def innovations(self) -> Any:
        """How each reading differed from the filter's prediction: `Innovations`, or a dict of them by sensor."""
        source, timeline, found = self._origin(), self._timeline, {}
        for name, feed in timeline.feeds.items():
            t = feed.by_reading(self.t)
            found[name] = Innovations(partial(source.innovations, name), t, feed.values, timeline.many)
        return found.get(None, found)

    def diagnose(self, truth: ArrayLike | None = None) -> Diagnosis:
        """Whether the readings fit the model, by sensor, with advice in plain words. Print it.

        With `truth`, in the shape of `mean`, it also tells whether the estimate's errors are of the stated size.
        """
        from .diagnosis import conclude, examine, nees

        source, estimate, sensors = self._origin(), self._estimate, {}
        for name, (space, parts) in source.run.innovations(source.timeline).items():
            sensors[name or "sensor"] = examine(name or "sensor", space, parts, source.is_gaussian(name))
        errors = None if truth is None else nees(self.space, estimate.mean, estimate.cov, truth, self.mean.shape)
        return conclude(sensors, errors)

    def to_pandas(self) -> pd.DataFrame:
        """A frame with a column for each component and one for its std, indexed by time (after series, if many)."""
        import pandas as pd

        timeline, estimate = self._timeline, self._estimate
        columns: dict[str, np.ndarray] = {}
        for field in self.space.fields:
            name = self._field or field.name
            for suffix, array, errors in (
                ("", estimate.mean[..., field.coordinates], False),
                ("_std", np.sqrt(estimate.var[..., field.errors]), True),
            ):
                labels = field.manifold.labels(name, errors)
                columns |= {label + suffix: array[..., i].ravel() for i, label in enumerate(labels)}
        index = pd.Index(self.t.ravel(), name="time") if timeline.index is None else timeline.index
        index = index.copy(deep=True)
        if timeline.index is None and timeline.clock.zone is not None:
            index = index.tz_localize("UTC").tz_convert(timeline.clock.zone)
        if timeline.many:
            index = pd.MultiIndex.from_arrays(
                [np.arange(timeline.series).repeat(len(self)), index], names=["series", "time"]
            )
        return pd.DataFrame(columns, index)

    def plot(
        self,
        *components: ComponentKey,
        ax: Axes | Sequence[Axes] | np.ndarray | None = None,
        series: int | Sequence[int] | None = None,
        p: float = 0.95,
        readings: bool = True,
        truth: ArrayLike | None = None,
        **style: object,
    ) -> Any:
        """Draw a panel for each component against time, with the band that holds probability p, and return the Axes.

        Components are fields, columns of `to_pandas` or numbers; by default, all. `ax` is one Axes for each panel.
        `series` picks among many, `truth` has the shape of `mean`, and other keywords style the line.
        """
        from .pictures.paths import plot_path

        return plot_path(self._shown(series, p, truth), components, ax, readings, style)

    def plot_map(
        self,
        *components: ComponentKey,
        ax: Axes | None = None,
        series: int | Sequence[int] | None = None,
        p: float = 0.95,
        readings: bool = True,
        truth: ArrayLike | None = None,
        ellipses: int = 20,
        **style: object,
    ) -> Axes:
        """Draw one component against another, with ellipses that hold probability p, and return the Axes.

        By default the two are those of `position`, or `x` and `y`, or else the first. The rest is as in `plot`.
        """
        from .pictures.paths import plot_map

        return plot_map(self._shown(series, p, truth), components, ax, readings, ellipses, style)

    def plot_parts(
        self, *, ax: Sequence[Axes] | np.ndarray | None = None, series: int = 0, p: float = 0.95, **style: object
    ) -> np.ndarray:
        """For a model made by `additive`, draw the readings with what it expects of them, and then each part.

        It returns the Axes. The arguments are those of `plot`.
        """
        from .pictures.parts import plot_parts

        return plot_parts(self._origin(), self._shown(series, p, None), ax, style)

    def _shown(self, series: int | Sequence[int] | None, p: float, truth: ArrayLike | None) -> PlotData:
        from .pictures.series import PlotData

        whole = self._estimate.whole if isinstance(self._estimate, _FieldEstimate) else self._estimate
        return PlotData(whole, self._timeline, self._source, self._field, self.mean.shape, series, p, truth)

    def _repr_html_(self) -> str:
        estimate, many = self._estimate, self._timeline.many
        columns = [
            (label, field.coordinates.start + i, field.errors.start + i if field.manifold.flat else None)
            for field in self.space.fields
            for i, label in enumerate(field.manifold.labels(self._field or field.name))
        ]
        columns, more = columns[: notebook.MOST_COLUMNS], ["…"] * (len(columns) > notebook.MOST_COLUMNS)

        def row(number: int) -> list[str]:
            s, k = divmod(number, len(self))
            mean, std = estimate.mean[s, k], np.sqrt(estimate.var[s, k])
            cells = [f"{mean[i]:.4f}" if j is None else notebook.measured(mean[i], std[j]) for _, i, j in columns]
            return [*[str(s)] * many, notebook.moment(self.t[s, k] if many else self.t[k]), *cells, *more]

        clock = "t" if self._timeline.clock.zone is None else "t (UTC)"
        header = [*["series"] * many, clock, *(label for label, *_ in columns), *more]
        return notebook.table(f"Trajectory: {self._summary()}", header, self._timeline.series * len(self), row)

    def __reduce__(self) -> Reduced:
        source = self._source and self._source.arguments()  # in the same pickle, so that shared arrays go once
        return with_functions(_unpickled, (self._estimate, self._timeline, source, self._field))

    def _summary(self) -> str:
        size = f"{self._timeline.series} series of " * self._timeline.many + f"{len(self)} rows"
        labels = [self._field] if self._field else [field.name for field in self.space.fields]
        loglik = "" if self.loglik is None else f", loglik={np.sum(self.loglik):.6g}"
        return f"{size} of {', '.join(labels)}{loglik}"

    def __repr__(self) -> str:
        last = "" if self._timeline.many or self.space.dims > 8 else f", last={self[-1]!r}"
        return f"Trajectory({self._summary()}{last})"


def _unpickled(estimate: Estimate, timeline: Timeline, source: tuple[Any, ...] | None, field: str | None) -> Trajectory:
    return Trajectory(estimate, timeline, RunRecord(*source) if source else None, field)
