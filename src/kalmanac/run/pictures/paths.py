"""A trajectory against time, and on a map."""

from collections import Counter
from collections.abc import Sequence
from datetime import tzinfo

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes

from ...errors import DataError
from ...methods.kalman.estimate import LargeEstimate
from ...plot import thin
from ...plot.canvas import (
    VERBATIM,
    Style,
    extent,
    legend,
    line_style,
    name_axes,
    note,
    one_of_many,
    panels,
    printable,
    single,
    true_to_scale,
)
from ...plot.components import Component, ComponentKey, choose, cloud_values, plane, share_units
from ...plot.marks import ReadingMarks, draw_route, draw_series, spaced
from ...plot.protocols import WeightedPoints
from .readings import DirectReadings
from .series import PlotData, read

MOST_PANELS = 16
_LONG_FIELD = 12  # an array with more components is drawn as an image
_TRUTH: Style = {"color": "black", "lw": 0.9, "linestyle": "--", "label": "truth"}


def plot_path(
    shown: PlotData,
    keys: Sequence[ComponentKey],
    ax: Axes | Sequence[Axes] | np.ndarray | None,
    readings: bool,
    style: Style,
) -> Axes | np.ndarray:
    """See `Trajectory.plot`."""
    wanted = _panels(choose(shown.components, keys) if keys else shown.components)
    drawn = wanted if keys else wanted[:MOST_PANELS]
    axes = panels(ax, [part.field.name if image else part.label for part, image in drawn])
    lines = [part for part, image in drawn if not image]
    series = shown.series if lines else shown.series[:1]
    sensors = {s: shown.sensors(s, lines) if readings else [] for s in series}
    for each, (part, image) in zip(axes, drawn, strict=True):
        if shown.dated:
            _date_axis(each, shown.timeline.clock.zone)
        if image:
            _draw_image(each, shown, part, image)
        else:
            for s in series:
                _draw_line(each, shown, s, part, sensors[s], style)
            name_axes(each, y=part.title)
    for each in axes:
        if each.xaxis.majorTicks[0].label1.get_visible():
            name_axes(each, x=_time_name(shown))
        else:
            each.xaxis.get_offset_text().set_visible(False)
    legend(axes[0], axes)
    left_out = [f"the first {len(drawn)} of {len(wanted)} panels"] if len(drawn) < len(wanted) else []
    _note_series(axes[0], shown, series, left_out)
    if ax is None:
        axes[0].figure.align_ylabels()
    return axes[0] if len(axes) == 1 else np.array(axes)


def _draw_line(ax: Axes, shown: PlotData, s: int, part: Component, sensors: list[DirectReadings], style: Style) -> None:
    """One component of one series, with its band, its readings and its truth."""
    t, look = shown.times(s), _style(ax, shown, s, style)
    order = np.argsort(t, kind="stable") if (t[1:] < t[:-1]).any() else slice(None)  # `at` takes any order
    readings = _tinted([shown.readings(s, by, t[by.rows], y) for by in sensors for y in read(by, part)], shown, look)
    mean = shown.mean(s, part)
    low, high = shown.band(s, part)
    turn = 2 * np.pi if part.is_angle or part.is_rotation else None
    draw_series(ax, t[order], mean[order], (low[order], high[order]), readings, p=shown.p, turn=turn, **look)
    if shown.truth is not None:
        draw_series(ax, t[order], shown.true(s, part)[order], None, turn=turn, **_TRUTH)


def plot_map(
    shown: PlotData, keys: Sequence[ComponentKey], ax: Axes | None, readings: bool, ellipses: int, style: Style
) -> Axes:
    """See `Trajectory.plot_map`."""
    parts = choose(shown.components, keys) if keys else plane(shown.components)
    if len(parts) != 2 or any(part.is_rotation for part in parts):
        labels = ", ".join(part.label for part in parts)
        raise DataError(f"a map needs two components, and no rotation, not {labels:.200}: name two, or use plot()")
    if not isinstance(ellipses, int | np.integer) or ellipses < 0:
        raise DataError(f"ellipses is how many to draw, a whole number from 0, not {ellipses!r}")
    ax = single(ax, (7, 5.5))
    for s in shown.series:
        points, look = np.column_stack([shown.mean(s, part) for part in parts]), _style(ax, shown, s, style)
        regions = [(points[k], _cov(shown, s, k, parts)) for k in spaced(points, ellipses)]
        sensors = shown.sensors(s, parts) if readings else []
        pairs = [(by, xy) for by in sensors for xy in zip(read(by, parts[0]), read(by, parts[1]), strict=False)]
        dots = _tinted([shown.readings(s, by, *xy) for by, xy in pairs], shown, look)
        draw_route(ax, points, regions, dots, p=shown.p, **look)
        if shown.truth is not None:
            x, y = (shown.true(s, part) for part in parts)
            rows = thin.route(x, y, extent(x), extent(y))
            ax.plot(x[rows], y[rows], **_TRUTH)
    name_axes(ax, parts[0].title, parts[1].title)
    if share_units(parts, ax):
        true_to_scale(ax)
    legend(ax)
    _note_series(ax, shown, shown.series, [])
    return ax


def _cov(shown: PlotData, s: int, row: int, parts: list[Component]) -> np.ndarray:
    """Of two components. A large ensemble has its members, but no full covariance."""
    estimate, errors = shown.estimate, [part.error for part in parts]
    pair = np.ix_(errors, errors)
    if "cov" in vars(estimate):
        return estimate.cov[s, row][pair]
    if isinstance(estimate, LargeEstimate):
        return estimate.block(np.array(errors))[s, row]
    belief = estimate.belief(s, row)
    if isinstance(belief, WeightedPoints):
        return np.cov(cloud_values(belief.points, belief.centre, parts), aweights=belief.weights, ddof=belief.ddof)
    return belief.cov[pair]


def _panels(parts: list[Component]) -> list[tuple[Component, str]]:
    """Each panel's component, and "" for a line or else what an image of its whole field shows."""
    sizes = Counter(part.field.name for part in parts)
    found: list[tuple[Component, str]] = []
    for part in parts:
        if not _LONG_FIELD < part.field.manifold.size <= sizes[part.field.name]:
            found.append((part, ""))
        elif part.offset == 0:
            found += [(part, "mean"), (part, "std")]
    return found


def _style(ax: Axes, shown: PlotData, s: int, given: Style) -> Style:
    if len(shown.series) == 1:
        return line_style(ax, given, "estimate")
    look = one_of_many(shown.series.index(s), f"series {s}")
    return line_style(ax, {"color": look["color"]} | given, look["label"])


def _tinted(readings: list[ReadingMarks], shown: PlotData, look: Style) -> list[ReadingMarks]:
    """Among several series, readings take the colour of their own."""
    return readings if len(shown.series) == 1 else [each._replace(color=look["color"], label="_") for each in readings]


def _note_series(ax: Axes, shown: PlotData, series: list[int], left_out: list[str]) -> None:
    if len(series) < shown.timeline.series:
        which = f"series {series[0]}" if len(series) == 1 else f"{len(series)} series"
        left_out = [*left_out, f"{which} of {shown.timeline.series:,}"]
    if left_out:
        note(ax, "Showing " + " and ".join(left_out))


def _time_name(shown: PlotData) -> str:
    clock = shown.timeline.clock
    if not shown.dated:
        return "t" if clock.origin is None else "seconds"
    return f"time ({clock.zone})" if clock.zone else "time"


def _date_axis(ax: Axes, zone: tzinfo | None) -> None:
    locator = dates.AutoDateLocator(zone, minticks=3, maxticks=8)
    ax.xaxis_date(zone)
    ax.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator, zone))


def _draw_image(ax: Axes, shown: PlotData, part: Component, what: str) -> None:
    """A long field's mean or std, by time and by index, from at most 1,000 rows."""
    s, field, t = shown.series[0], part.field, shown.times(shown.series[0])
    times, rows = np.unique(t[::-1], return_index=True)  # the last row of each time
    kept = np.unique(np.linspace(0, len(times) - 1, 1000).round().astype(int))
    times, rows = times[kept], len(t) - 1 - rows[kept]
    std = np.sqrt(shown.estimate.var[s, rows, field.errors])
    values = np.where(np.isinf(std), np.nan, std if what == "std" else shown.estimate.mean[s, rows, field.coordinates])
    edges = np.r_[times[0], (times[1:] + times[:-1]) / 2, times[-1]] if len(times) > 1 else times[0] + np.r_[-0.5, 0.5]
    top = np.nanquantile(values, 0.99) if what == "std" and np.isfinite(values).any() else None  # past a vague prior
    look: Style = {"cmap": "viridis" if what == "mean" else "magma", "vmax": top}
    image = ax.pcolorfast(edges, np.arange(values.shape[1] + 1) - 0.5, values.T, **look)
    bar = ax.figure.colorbar(image, cax=ax.inset_axes((1.01, 0, 0.015, 1)), extend="neither" if top is None else "max")
    bar.set_label(printable(what), **VERBATIM)
    name_axes(ax, y=f"index in {field.name}")
