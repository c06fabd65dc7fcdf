"""The picture of a smoothed log, for `kalmanac smooth --plot`. It needs no display and no pyplot."""

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import Formatter

from ..errors import DataError
from .canvas import VERBATIM, entry, extent, legend, name_axes, one_of_many, true_to_scale
from .marks import ReadingMarks, deviations, draw_route, draw_series, spaced

MOST_PANELS, MOST_GROUPS = 8, 30
OUTAGE = "C1"
_METRES_PER_DEGREE = 111_195.0  # on the mean sphere, which is enough to draw an error circle
_UNITS = (("days", 86_400), ("hours", 3_600), ("minutes", 60))
_OF_A_TRACK = {"speed": "speed (m/s)", "position_std": "position_std (m)"}
Group = tuple[str, pl.DataFrame, pl.DataFrame]


def plot_log(before: pl.DataFrame, after: pl.DataFrame) -> Figure:
    """A map of a track with its speed and its error, and a panel for each other smoothed column.

    `before` has `seconds`, the readings as numbers, and any columns that tell tracks apart. `after` is the result of
    `smooth_table`; unless it has the same rows, it too needs `seconds`.
    """
    if "seconds" not in after.columns:
        if after.height != before.height:
            raise DataError("the smoothed table has other rows than the readings, so it needs a column of seconds")
        after = after.with_columns(before["seconds"])
    is_track = {"lat", "lon"} <= set(before.columns) and "position_std" in after.columns
    columns = [name for name in before.columns if {name, f"{name}_std"} <= set(after.columns) and name != "seconds"]
    read = {"seconds", *columns, *(["lat", "lon"] if is_track else [])}
    groups, total = _groups(before, after, [name for name in before.columns if name not in read and name in after])
    names = [*(_OF_A_TRACK if is_track else ()), *columns][:MOST_PANELS]

    size = (12, max(5.5, 1.3 * len(names))) if is_track else (9, 1.6 + 1.6 * len(names))
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.add_gridspec(len(names), 1 + is_track)
    if is_track:
        draw_map(figure.add_subplot(grid[:, 0]), groups)
    axes = [figure.add_subplot(grid[i, -1]) for i in range(len(names))]
    start, end = extent(*(_numbers(frame, "seconds") for frame in (before, after)))
    unit, length = time_unit(end - start)

    def times(frame: pl.DataFrame) -> np.ndarray:
        return (_numbers(frame, "seconds") - start) / length

    for ax, name in zip(axes, names, strict=True):
        for i, (label, raw, smooth) in enumerate(groups):
            mean, band, readings = _numbers(smooth, name), None, []
            if name in columns:
                reach = deviations(0.95) * _numbers(smooth, f"{name}_std")
                band = mean - reach, mean + reach
                readings = [ReadingMarks(times(raw), _numbers(raw, name), _left_out(raw, smooth, name))]
            style = one_of_many(i, label if len(groups) > 1 or name in columns else "_")
            draw_series(ax, times(smooth), mean, band, readings, **style)
        name_axes(ax, y=name if name in columns else _OF_A_TRACK[name])
        if ax is not axes[0]:
            ax.sharex(axes[0])
        ax.tick_params(labelbottom=ax is axes[-1])
    name_axes(axes[-1], x=f"{unit} from the start")
    legend(axes[0], axes)
    figure.align_ylabels(axes)
    counts = (("columns", len(names) - 2 * is_track, len(columns)), ("groups", len(groups), total))
    if cut := [f"the first {shown} of {count:,} {noun}" for noun, shown, count in counts if shown < count]:
        figure.suptitle("Showing " + " and ".join(cut), fontsize="medium", **VERBATIM)
    return figure


def _left_out(raw: pl.DataFrame, smooth: pl.DataFrame, name: str) -> np.ndarray:
    """Which readings of a column were left out."""
    flags = smooth.get_column(f"{name}_outlier", default=None)
    if flags is None or flags.dtype != pl.Boolean:
        return np.zeros(raw.height, bool)
    return np.isin(_numbers(raw, "seconds"), _numbers(smooth.filter(flags), "seconds"))


def time_unit(seconds: float) -> tuple[str, int]:
    """The name and the length of the unit in which to show this span."""
    return next((each for each in _UNITS if seconds >= 3 * each[1]), ("seconds", 1))


def _numbers(frame: pl.DataFrame, name: str) -> np.ndarray:
    return frame[name].cast(pl.Float64).to_numpy()


def _groups(before: pl.DataFrame, after: pl.DataFrame, by: list[str]) -> tuple[list[Group], int]:
    """The label and the timed rows, in order, of the first groups, and how many groups there are."""
    timed = lambda frame: frame.filter(pl.col("seconds").is_finite()).sort("seconds", maintain_order=True)
    if not by:
        return [("smoothed", timed(before), timed(after))], 1
    keys = after.select(pl.col(by).cast(pl.String)).unique(maintain_order=True)
    groups = []
    for key in keys.head(MOST_GROUPS).rows():
        chosen = [pl.col(name).cast(pl.String).eq_missing(value) for name, value in zip(by, key, strict=True)]
        label = entry(", ".join(x or "" for x in key))
        groups.append((label, timed(before.filter(chosen)), timed(after.filter(chosen))))
    return groups, keys.height


def draw_map(ax: Axes, groups: list[Group], outages: np.ndarray | None = None) -> None:
    """Each group's fixes, and its route with error circles. `outages` marks the rows of one group that had no fixes."""
    lats, lons = (np.concatenate([_numbers(smooth, name) for *_, smooth in groups]) for name in ("lat", "lon"))
    seam, (south, north) = _seam(lons), extent(lats)
    for i, (label, raw, smooth) in enumerate(groups):
        points, fixes = (
            np.column_stack([(_numbers(frame, "lon") - seam) % 360 + seam, _numbers(frame, "lat")])
            for frame in (smooth, raw)
        )
        fixes[(_numbers(raw, "lat") == 0) & (_numbers(raw, "lon") == 0)] = np.nan
        std = _numbers(smooth, "position_std") / _METRES_PER_DEGREE
        regions = [
            (points[k], np.diag([std[k] / max(np.cos(np.radians(points[k, 1])), 1e-6), std[k]]) ** 2)
            for k in spaced(points, 30)
        ]
        if outages is not None and outages.any():
            ax.plot(*np.where(outages[:, None], points, np.nan).T, color=OUTAGE, lw=2.5, zorder=2.2, label="no GNSS")
        points = np.insert(points, np.flatnonzero(abs(np.diff(points[:, 0])) > 180) + 1, np.nan, axis=0)
        fixed = ReadingMarks(fixes[:, 0], fixes[:, 1], _outliers(raw, smooth), "fixes")
        draw_route(ax, points, regions, [fixed], **one_of_many(i, label))
    middle = (south + north) / 2 if south <= north else 0.0
    if abs(middle) < 85:  # nearer a pole, no one scale is true
        true_to_scale(ax, 1 / np.cos(np.radians(middle)))
    ax.xaxis.set_major_formatter(_Degrees())
    ax.yaxis.set_major_formatter(_Degrees())
    ax.locator_params(axis="x", nbins=5)
    name_axes(ax, "longitude", "latitude")
    legend(ax)


def _outliers(raw: pl.DataFrame, smooth: pl.DataFrame) -> np.ndarray:
    """Which fixes were left out, as far as the result's rows are at their times."""
    for frame in (raw, smooth):
        if "outlier" in frame.columns and frame["seconds"].equals(raw["seconds"]):
            return frame["outlier"].fill_null(False).to_numpy()
    flagged = smooth.filter("outlier") if "outlier" in smooth.columns else smooth.clear()
    return np.isin(_numbers(raw, "seconds"), _numbers(flagged, "seconds"))


def _seam(lons: np.ndarray) -> float:
    """Where to cut the globe open: in the middle of the widest range of longitudes that no track visits."""
    visited = np.unique(np.floor(lons[np.isfinite(lons)]) % 360)
    if len(visited) in (0, 360):
        return -180.0
    gaps = np.diff(visited, append=visited[0] + 360)
    return float((visited[gaps.argmax()] + (gaps.max() + 1) / 2) % 360 - 360)


class _Degrees(Formatter):
    """Ticks between -180° and 180°, never as an offset from some other number."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self.fix_minus(f"{round(180 - (180 - x) % 360, 9) + 0.0:.12g}°")
