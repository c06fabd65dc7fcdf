"""A time series and its parts, one below another."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from ...errors import DataError
from ...model.additive import PartsMotion
from ...plot.canvas import Style, legend, line_style, name_axes, panels
from ...plot.marks import ReadingMarks, draw_series
from ..source import RunRecord
from .paths import plot_path
from .series import PlotData


def plot_parts(source: RunRecord, shown: PlotData, ax: Sequence[Axes] | np.ndarray | None, style: Style) -> np.ndarray:
    """See `Trajectory.plot_parts`."""
    motion, timeline, s = source.model.motion, source.timeline, shown.series[0]
    if not isinstance(motion, PartsMotion) or shown.field:
        raise DataError("plot_parts is for the whole trajectory of a model made by km.additive: use plot()")
    axes = panels(ax, ["readings", *motion.parts])
    plot_path(shown, list(motion.parts), axes[1:], False, style)
    top, t = axes[0], shown.times(s)
    for name, expected in source.run.forecast(shown.estimate, timeline.t, timeline.inputs).items():
        if (feed := timeline.feeds.get(name)) is None:
            continue
        at = feed.by_reading(t)
        dots = ReadingMarks(at, feed.values[s, :, 0], np.zeros(len(at), bool))
        mean = np.where(np.isinf(expected.var[s, :, 0]), np.nan, expected.mean[s, :, 0])
        low, high = (bound[s, :, 0] for bound in expected.interval(shown.p))
        draw_series(top, t, mean, (low, high), [dots], p=shown.p, **line_style(top, style, name or "estimate"))
    name_axes(top, y="readings")
    if drawn := axes[1].get_legend():
        drawn.remove()
    legend(top)
    if ax is None:
        top.xaxis.get_offset_text().set_visible(False)
        top.figure.align_ylabels()
    return np.array(axes)
