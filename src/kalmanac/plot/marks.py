"""The two drawings that most pictures are made of: an estimate against time, and a route in the plane."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import Ellipse
from matplotlib.transforms import Affine2D
from matplotlib.typing import ColorType

from . import thin
from .canvas import READING, REJECTED, Style, extent, framed, view

_SHAPES = "o^sDv"  # one for each sensor


class ReadingMarks(NamedTuple):
    """Points to draw as dots, or as crosses where `rejected`."""

    x: np.ndarray
    y: np.ndarray
    rejected: np.ndarray
    label: str = "readings"
    color: ColorType = READING
    sensor: int = 0  # picks the shape of the dots


def deviations(p: float) -> float:
    """The half-width, in standard deviations, of the interval of a Gaussian that holds probability p."""
    return NormalDist().inv_cdf(0.5 + p / 2)


def radius(p: float) -> float:
    """The same for an ellipse."""
    return float(np.sqrt(-2 * np.log1p(-p)))


def percent(p: float) -> str:
    return f"{100 * p:g}%"


def draw_readings(ax: Axes, readings: Sequence[ReadingMarks], across: Sequence[float], up: Sequence[float]) -> None:
    for x, y, rejected, label, color, sensor in readings:
        size, alpha = (4, 0.8) if len(x) <= 200 else (2.5, 0.5) if len(x) <= 3000 else (1.5, 0.3)
        used: Style = {
            "marker": _SHAPES[sensor % len(_SHAPES)],
            "ms": size + (sensor > 0),
            "mew": 0,
            "color": color,
            "alpha": alpha,
        }
        crossed: Style = {"marker": "x", "ms": 5, "color": REJECTED, "zorder": 2.5, "label": "rejected"}
        for chosen, style in ((~rejected, used | {"zorder": 1.5, "label": label}), (rejected, crossed)):
            a, b = x[chosen], y[chosen]
            if len(rows := thin.dots(a, b, across, up)):
                ax.plot(a[rows], b[rows], linestyle="", rasterized=len(rows) > 5000, **style)


def draw_series(
    ax: Axes,
    t: np.ndarray,
    mean: np.ndarray,
    band: tuple[np.ndarray, np.ndarray] | None,
    readings: Sequence[ReadingMarks] = (),
    *,
    p: float = 0.95,
    turn: float | None = None,
    **style: Any,
) -> None:
    """An estimate over sorted time. `turn` is the period of an angle; `style` is for the line, and has its color."""
    low, high = band or (mean, mean)
    across = extent(t, *(each.x for each in readings))
    up = view(mean, low, high, [each.y for each in readings])
    shifts = [0.0]
    if turn is not None and _needs_whole_turn(up, extent(mean, *(each.y for each in readings)), turn):
        up = (-turn / 2, turn / 2)
        shifts = [0.0, -turn, turn]
        centre = np.nan_to_num(mean)  # a band of more than a turn would cover itself
        low = np.maximum(low, centre - turn / 2)
        high = np.minimum(high, centre + turn / 2)
        t, mean, low, high = _cut_at_seam(t, mean, low, high, turn)
    # An unknown value's band fills the view. Far larger numbers would overflow the renderer.
    reach = 1e3 * (up[1] - up[0] or abs(up[0]) or 1.0)
    limits = (up[0] - reach, up[1] + reach) if up[0] <= up[1] else (-1e3, 1e3)
    with framed(ax, across, up):
        line = style | {"marker": "o"} if len(t) == 1 else style
        ax.plot(*thin.curve(t, np.where(abs(mean) > turn / 2, np.nan, mean) if turn else mean), **line)
        for shift in shifts if band else ():
            times, below, above = thin.envelope(t, *(np.clip(x + shift, *limits) for x in (low, high)))
            name = "_" if shift else f"{percent(p)} interval"
            shade: Style = {"color": style["color"], "alpha": 0.25, "lw": 8 * (len(t) == 1), "label": name}
            ax.fill_between(times, below, above, zorder=1.7, **shade)
        draw_readings(ax, readings, across, up)
        _point_beyond(ax, readings, across, up)
    ax.set_xmargin(0.01)


def _needs_whole_turn(seen: tuple[float, float], values: tuple[float, float], turn: float) -> bool:
    """Whether an angle's view reaches the seam, or its values span over half a turn."""
    return seen[0] < -turn / 2 or seen[1] > turn / 2 or values[1] - values[0] > turn / 2


def _cut_at_seam(t: np.ndarray, mean: np.ndarray, low: np.ndarray, high: np.ndarray, turn: float) -> list[np.ndarray]:
    """An angle's rows, with more wherever it passes the seam: out at one edge, a gap, and in at the other."""
    step = np.diff(mean)
    rows = np.flatnonzero(abs(step) > turn / 2)
    edge = -np.sign(step[rows]) * turn / 2
    short = step[rows] + 2 * edge
    share = np.divide(edge - mean[rows], short, out=np.zeros(len(rows)), where=short != 0)
    between = lambda x: x[rows] + share * (x[rows + 1] - x[rows])
    edges = np.column_stack([edge, np.full(len(rows), np.nan), -edge]).ravel()
    added = [between(t).repeat(3), edges, *(edges + between(x - mean).repeat(3) for x in (low, high))]
    return [np.insert(x, rows.repeat(3) + 1, more) for x, more in zip((t, mean, low, high), added, strict=True)]


def _point_beyond(ax: Axes, readings: Sequence[ReadingMarks], across: Sequence[float], up: Sequence[float]) -> None:
    """An arrowhead on the frame for each reading that is too wild for the view."""
    for x, y, rejected, *_ in readings:
        for beyond, height, marker in ((y < up[0], 0.02, "v"), (y > up[1], 0.98, "^")):
            for chosen, color in ((beyond & rejected, REJECTED), (beyond & ~rejected, READING)):
                if chosen.any():
                    at = x[chosen]
                    heights = np.full(chosen.sum(), height)
                    rows = thin.dots(at, heights, across, (0, 1))
                    style: Style = {"color": color, "ms": 5, "label": "off the scale"}
                    ax.plot(at[rows], heights[rows], marker, transform=ax.get_xaxis_transform(), **style)


def draw_ellipse(ax: Axes, centre: np.ndarray, cov: np.ndarray, p: float, color: ColorType, **style: Any) -> None:
    """The region that holds probability p of a 2-D Gaussian."""
    # A unit circle under a transform stays right when the two axes differ in scale by many orders.
    std = np.sqrt(cov.diagonal())
    lean = np.clip(cov[0, 1] / std[0] / std[1], -1, 1) if std.all() else 0.0
    factor = radius(p) * std[:, None] * np.array([[1, 0], [lean, np.sqrt(1 - lean**2)]])
    place = Affine2D(np.vstack([np.column_stack([factor, centre]), [0, 0, 1]]))
    look: Style = {"facecolor": to_rgba(color, 0.15), "edgecolor": to_rgba(color, 0.7), "lw": 0.8}
    ax.add_artist(Ellipse((0, 0), 2, 2, transform=place + ax.transData, zorder=1.7, **look | style))


def spaced(points: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` rows of (T, 2) points, evenly spaced along the route, so that a stop gets no pile of them."""
    rows = np.flatnonzero(np.isfinite(points).all(axis=1))
    if len(rows) <= count:
        return rows
    rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), 50 * count)).astype(int)] if count else rows[:1]
    gone = np.r_[0, np.hypot(*np.diff(points[rows], axis=0).T).cumsum()]
    return rows[np.unique(np.searchsorted(gone, np.linspace(gone[-1], 0, count)))]


def draw_route(
    ax: Axes,
    points: np.ndarray,
    regions: Sequence[tuple[np.ndarray, np.ndarray]],
    readings: Sequence[ReadingMarks] = (),
    *,
    p: float = 0.95,
    **style: Any,
) -> None:
    """(T, 2) points as a line from a marked start, with an ellipse for each centre and covariance in `regions`."""
    regions = [(centre, cov) for centre, cov in regions if np.isfinite(cov).all()]
    centres = np.reshape([centre for centre, _ in regions], (-1, 2))
    reach = radius(p) * np.sqrt(np.reshape([cov.diagonal() for _, cov in regions], (-1, 2)))
    size = max(0.0, *(high - low for low, high in map(extent, points.T)))
    # Either axis may show as much as the longer one does, so a straight road keeps its readings.
    ends = [np.add(extent(x), [-size / 2, size / 2]) for x in points.T] if size else points.T
    ranges = []
    for i in range(2):
        below, above = centres[:, i] - reach[:, i], centres[:, i] + reach[:, i]
        dots = [(each.x, each.y)[i] for each in readings]
        low, high = view(ends[i], below, above, dots)
        ranges.append(extent(points[:, i], *(x[(x >= low) & (x <= high)] for x in (below, above, *dots))))
    across, up = ranges
    with framed(ax, across, up):
        ax.plot(*points[thin.route(points[:, 0], points[:, 1], across, up)].T, **style)
        start = points[np.isfinite(points).all(axis=1)][:1]
        ax.plot(*start.T, "o", color=style["color"], mfc="white", mew=1.5, zorder=3, label="start")
        for i, (centre, cov) in enumerate(regions):
            draw_ellipse(ax, centre, cov, p, style["color"], label="_" if i else f"{percent(p)} region")
        draw_readings(ax, readings, across, up)
        far = sum(np.sum((x < across[0]) | (x > across[1]) | (y < up[0]) | (y > up[1])) for x, y, *_ in readings)
        if far:
            ax.plot([], [], " ", label=f"{far:,} far outside")
