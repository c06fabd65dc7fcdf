"""The picture of a navigated route, for `kalmanac navigate --plot`. It needs no display and no pyplot."""

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from .canvas import name_axes
from .maps import OUTAGE, draw_map
from .tables import TimeAxis

_MOST_ROWS = 20_000
_PANELS = {"speed": "m/s", "height": "m", "position_std": "m", "yaw_std": "degrees"}


def plot_navigation(fixes: pl.DataFrame, route: pl.DataFrame, outages: np.ndarray) -> Figure:
    """A map with the outages and the error circles, beside the speed, the height and the deviations.

    Both tables have `seconds`, and `outages` are (N, 2) starts and ends on that scale.
    """
    route = route.filter(pl.col("seconds").is_finite()).sort("seconds").gather_every(route.height // _MOST_ROWS + 1)
    seconds = route["seconds"].to_numpy()
    fixes = fixes.filter(pl.col("seconds").is_between(seconds[0], seconds[-1]))
    names = [name for name in _PANELS if name != "height" or route[name].count()]
    figure = Figure(figsize=(12, 5.5), layout="constrained")
    grid = figure.add_gridspec(len(names), 2)
    in_outage = np.searchsorted(outages.ravel(), seconds) % 2 == 1
    draw_map(figure.add_subplot(grid[:, 0]), [("route", fixes, route)], in_outage)

    time = TimeAxis(seconds[0], seconds[-1])
    bars = [(start, end - start) for start, end in time.at(outages)]
    axes = [figure.add_subplot(grid[i, 1]) for i in range(len(names))]
    for ax, name in zip(axes, names, strict=True):
        time.draw(ax, name, route, fixes if name == "height" else None, "fixes", color="C0", lw=1.2)
        if bars:
            ax.broken_barh(
                bars, (0, 1), transform=ax.get_xaxis_transform(), color=OUTAGE, alpha=0.15, lw=0, label="no GNSS"
            )
        if name != "height":
            ax.set_ylim(0, 1.05 * ax.get_ylim()[1])
        name_axes(ax, y=f"{name} ({_PANELS[name]})")
        ax.yaxis.label.set_fontsize("small")
    time.share(axes)
    return figure
