"""Routes on the globe, with their fixes and their error circles."""

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.ticker import Formatter

from .canvas import extent, legend, name_axes, one_of_many, true_to_scale
from .marks import ReadingMarks, draw_route, spaced
from .tables import floats_in, left_out

OUTAGE = "C1"
_METRES_PER_DEGREE = 111_195.0  # on the mean sphere, which is enough to draw an error circle
Group = tuple[str, pl.DataFrame, pl.DataFrame]  # a label, the readings and the estimates


def draw_map(ax: Axes, groups: list[Group], outages: np.ndarray | None = None) -> None:
    """Each group's fixes, and its route with error circles. `outages` marks the rows of one group that had no fixes."""
    lats, lons = (np.concatenate([floats_in(smooth, name) for *_, smooth in groups]) for name in ("lat", "lon"))
    seam = _seam(lons)
    south, north = extent(lats)
    for i, (label, raw, smooth) in enumerate(groups):
        points, fixes = (
            np.column_stack([(floats_in(frame, "lon") - seam) % 360 + seam, floats_in(frame, "lat")])
            for frame in (smooth, raw)
        )
        fixes[(floats_in(raw, "lat") == 0) & (floats_in(raw, "lon") == 0)] = np.nan
        std = floats_in(smooth, "position_std") / _METRES_PER_DEGREE
        regions = [
            (points[k], np.diag([std[k] / max(np.cos(np.radians(points[k, 1])), 1e-6), std[k]]) ** 2)
            for k in spaced(points, 30)
        ]
        if outages is not None and outages.any():
            ax.plot(*np.where(outages[:, None], points, np.nan).T, color=OUTAGE, lw=2.5, zorder=2.2, label="no GNSS")
        points = np.insert(points, np.flatnonzero(abs(np.diff(points[:, 0])) > 180) + 1, np.nan, axis=0)
        fixed = ReadingMarks(fixes[:, 0], fixes[:, 1], left_out(raw, smooth, "outlier"), "fixes")
        draw_route(ax, points, regions, [fixed], **one_of_many(i, label))
    middle = (south + north) / 2 if south <= north else 0.0
    if abs(middle) < 85:  # nearer a pole, no one scale is true
        true_to_scale(ax, 1 / np.cos(np.radians(middle)))
    ax.xaxis.set_major_formatter(_Degrees())
    ax.yaxis.set_major_formatter(_Degrees())
    ax.locator_params(axis="x", nbins=5)
    name_axes(ax, "longitude", "latitude")
    legend(ax)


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
