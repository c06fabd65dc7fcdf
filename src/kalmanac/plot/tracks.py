"""The picture of many tracks, for `kalmanac track --plot`. It needs no display and no pyplot."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from .canvas import legend, name_axes, note, one_of_many, true_to_scale
from .protocols import TrackTable

MOST_TRACKS, MOST_LABELS, MOST_DOTS = 500, 40, 20_000


def plot_tracks(rows: TrackTable, t: np.ndarray, detections: np.ndarray, names: Sequence[str], unit: str) -> Figure:
    """The tracks from above, and their liveliest coordinate over time, where crossings and swaps show.

    `t` (N,) and `detections` (N, d) are what was tracked; four columns are boxes, which are drawn by their centres.
    """
    is_boxes = detections.shape[1] == 4
    names = ["x of the box's centre", "y of the box's centre"] if is_boxes else names
    places, seen = ((x[:, :2] + x[:, 2:]) / 2 if is_boxes else x for x in (rows.position, detections))
    by_track = np.argsort(rows.id, kind="stable")
    tracks = np.split(by_track, np.flatnonzero(np.diff(rows.id[by_track])) + 1) if len(by_track) else []
    longest = sorted(tracks, key=len, reverse=True)[:MOST_TRACKS]
    ids = [int(rows.id[track[0]]) for track in longest]
    stray = np.setdiff1d(np.flatnonzero(np.isfinite(seen[:, 0])), rows.detection)
    stray = stray[:: len(stray) // MOST_DOTS + 1]

    figure = Figure(figsize=(12, 5), layout="constrained")
    *plan, history = axes = figure.subplots(1, min(len(names), 2), squeeze=False)[0]
    axis = int(np.argmax(sum(np.ptp(places[track], axis=0) for track in longest)))
    over_time = np.column_stack([rows.t, places[:, axis]])
    _draw(history, [over_time[track] for track in longest], ids, np.column_stack([t, seen[:, axis]])[stray])
    name_axes(history, unit, names[axis])
    for ax in plan:
        _draw(ax, [places[track, :2] for track in longest], ids, seen[stray, :2])
        if is_boxes:
            for track, number in zip(longest[:MOST_LABELS], ids, strict=False):
                left, top, right, bottom = rows.position[track[-1]]
                box = Rectangle((left, top), right - left, bottom - top, fill=False, lw=0.6, alpha=0.5)
                ax.add_patch(box).set_edgecolor(_color(number))
            ax.invert_yaxis()  # as in the image
        true_to_scale(ax)
        name_axes(ax, *names[:2])
    legend(history)
    shown = f"The {len(longest)} longest of " if len(longest) < len(tracks) else ""
    note(axes[0], f"{shown}{len(tracks):,} track{'s' * (len(tracks) != 1)}, each ending in a dot")
    return figure


def _draw(ax: Axes, lines: list[np.ndarray], ids: list[int], stray: np.ndarray) -> None:
    label = "detections on no track" if len(stray) else "_"
    ax.plot(*stray.T, ".", ms=3.5, mew=0, color="0.65", label=label, zorder=1, rasterized=True)
    colors = [_color(number) for number in ids]
    ends = np.reshape([line[-1] for line in lines], (-1, 2))
    ax.add_collection(LineCollection(lines, colors=colors, linewidths=1.2))
    ax.scatter(ends[:, 0], ends[:, 1], s=10, c=colors, zorder=3)
    for end, number, color in zip(ends[:MOST_LABELS], ids, colors, strict=False):
        ax.annotate(str(number), end, (3, 3), textcoords="offset points", fontsize="x-small", color=color)
    ax.autoscale_view()


def _color(number: int) -> str:
    return str(one_of_many(number - 1, "_")["color"])
