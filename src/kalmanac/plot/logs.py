"""The picture of a smoothed log, for `kalmanac smooth --plot`. It needs no display and no pyplot."""

import polars as pl
from matplotlib.figure import Figure

from ..errors import DataError
from .canvas import VERBATIM, entry, extent, name_axes, one_of_many
from .maps import Group, draw_map
from .tables import TimeAxis, floats_in

MOST_PANELS, MOST_GROUPS = 8, 30
_OF_A_TRACK = {"speed": "speed (m/s)", "position_std": "position_std (m)"}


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
    time = TimeAxis(*extent(*(floats_in(frame, "seconds") for frame in (before, after))))
    for ax, name in zip(axes, names, strict=True):
        is_read = name in columns
        for i, (label, raw, smooth) in enumerate(groups):
            style = one_of_many(i, label if len(groups) > 1 or is_read else "_")
            time.draw(ax, name, smooth, raw if is_read else None, **style)
        name_axes(ax, y=name if is_read else _OF_A_TRACK[name])
    time.share(axes)
    counts = (("columns", len(names) - 2 * is_track, len(columns)), ("groups", len(groups), total))
    if cut := [f"the first {shown} of {count:,} {noun}" for noun, shown, count in counts if shown < count]:
        figure.suptitle("Showing " + " and ".join(cut), fontsize="medium", **VERBATIM)
    return figure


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
