"""A table's columns over time, for the commands' pictures. Readings and estimates each have a column of `seconds`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from .canvas import legend, name_axes
from .marks import ReadingMarks, deviations, draw_series

_UNITS = (("days", 86_400), ("hours", 3_600), ("minutes", 60))


class TimeAxis:
    """Time from the start, in a unit that suits the span."""

    def __init__(self, start: float, end: float) -> None:
        self.start = start
        self.unit, self.length = next((each for each in _UNITS if end - start >= 3 * each[1]), ("seconds", 1))

    def at(self, seconds: np.ndarray) -> np.ndarray:
        return (seconds - self.start) / self.length

    def draw(
        self, ax: Axes, name: str, smooth: pl.DataFrame, raw: pl.DataFrame | None, noun: str = "readings", **style: Any
    ) -> None:
        """A column's estimates and, given the `raw` table, their 95% band and their readings."""
        mean = floats_in(smooth, name)
        band = None
        readings = []
        if raw is not None:
            reach = deviations(0.95) * floats_in(smooth, f"{name}_std")
            band = mean - reach, mean + reach
            rejected = left_out(raw, smooth, f"{name}_outlier")
            readings = [ReadingMarks(self.at(floats_in(raw, "seconds")), floats_in(raw, name), rejected, noun)]
        draw_series(ax, self.at(floats_in(smooth, "seconds")), mean, band, readings, **style)

    def share(self, axes: Sequence[Axes]) -> None:
        """Put a stack of finished panels on this axis, under one legend."""
        for ax in axes:
            if ax is not axes[0]:
                ax.sharex(axes[0])
            ax.tick_params(labelbottom=ax is axes[-1])
        name_axes(axes[-1], x=f"{self.unit} from the start")
        legend(axes[0], axes)
        axes[0].figure.align_ylabels(axes)


def floats_in(frame: pl.DataFrame, name: str) -> np.ndarray:
    return frame[name].cast(pl.Float64).to_numpy()


def left_out(raw: pl.DataFrame, smooth: pl.DataFrame, flag: str) -> np.ndarray:
    """Which readings a column of the estimates flags, as far as its rows are at their times."""
    flags = smooth.get_column(flag, default=None)
    if flags is None or flags.dtype != pl.Boolean:
        return np.zeros(raw.height, bool)
    if smooth["seconds"].equals(raw["seconds"]):
        return flags.fill_null(False).to_numpy()
    return np.isin(floats_in(raw, "seconds"), floats_in(smooth.filter(flags), "seconds"))
