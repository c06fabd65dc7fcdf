"""A distribution of one or two components: a bell curve, an ellipse, a cloud of points, a grid, or any density."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_rgba
from matplotlib.typing import ColorType
from numpy.typing import ArrayLike

from ..errors import DataError
from .canvas import VERBATIM, Style, framed, legend, line_style, name_axes, single, true_to_scale
from .components import Component, ComponentKey, choose, cloud_values, components, plane, share_units
from .density import SAMPLES, level_of, survey
from .marks import deviations, draw_ellipse, percent, radius
from .protocols import BellShaped, Gridded, Plottable, WeightedPoints, is_bell_shaped

_MOST_POINTS = 3_000


def plot_belief(
    belief: Plottable, keys: Sequence[ComponentKey], ax: Axes | None, p: float, limits: ArrayLike | None, given: Style
) -> Axes:
    """See `Distribution.plot`."""
    known = components(belief.space)
    parts = choose(known, keys) if keys else plane(known)
    if len(parts) > 2 or len({part.error for part in parts}) < len(parts):
        labels = ", ".join(part.label for part in parts)
        raise DataError(f"a picture shows one component or two different ones, not {labels:.200}: name those to show")
    if limits is not None:
        limits = np.atleast_2d(np.asarray(limits, float))
        if limits.shape != (len(parts), 2) or not (np.isfinite(limits).all() and (np.diff(limits) > 0).all()):
            raise DataError(f"limits must be a finite (low, high) for each of the {len(parts)} components shown")
    has_own_picture = is_bell_shaped(belief) or isinstance(belief, WeightedPoints | Gridded)
    found = None if has_own_picture else survey(belief, parts, limits)
    ax = single(ax, (6.4, 3.6) if len(parts) == 1 else (6, 5))
    style = line_style(ax, given)
    if is_bell_shaped(belief):
        _gaussian(ax, belief, parts, p, style)
    elif isinstance(belief, WeightedPoints):
        _cloud(ax, cloud_values(belief.points, belief.centre, parts), belief.weights, p, style)
    elif isinstance(belief, Gridded):
        _grid(ax, belief, parts, p, style)
    elif found:
        axes = found.axes
        density = found.density
        level = found.level(p)
        if len(parts) == 1:
            _curve(ax, axes[0], density, density >= level, style)
        else:
            _surface(ax, axes, density, level, p, style)
    else:
        _cloud(ax, cloud_values(*_sampled(belief), parts), np.full(SAMPLES, 1 / SAMPLES), p, style)
    titles = [f"error in {part.title}" if part.is_rotation else part.title for part in parts]
    name_axes(ax, *[*titles, "density"][:2])
    if limits is not None:
        ax.set(**dict(zip(("xlim", "ylim"), limits, strict=False)))
    elif len(parts) == 2 and share_units(parts, ax):
        true_to_scale(ax)
    legend(ax)
    return ax


def _curve(ax: Axes, x: np.ndarray, density: np.ndarray, shaded: np.ndarray, style: Style) -> None:
    (line,) = ax.plot(x, density, **style)
    line.sticky_edges.y.append(0)
    ax.fill_between(x, density, where=shaded.tolist(), color=style["color"], alpha=0.2, lw=0)


def _steps(ax: Axes, edges: np.ndarray, density: np.ndarray, shaded: np.ndarray, style: Style) -> None:
    _curve(ax, edges.repeat(2), np.r_[0, density.repeat(2), 0], np.r_[False, shaded.repeat(2), False], style)


def _surface(ax: Axes, axes: Sequence[np.ndarray], density: np.ndarray, level: float, p: float, style: Style) -> None:
    """A density at the given centres as shades of one colour, clear at zero, and the outline of its likeliest part."""
    color = style["color"]
    shades = LinearSegmentedColormap.from_list("density", [to_rgba(color, 0), to_rgba(color, style.get("alpha", 0.9))])
    ax.pcolormesh(*axes, density.T, cmap=shades, vmin=0, shading="nearest", rasterized=True)
    if density.min() < level:
        ax.contour(*axes, density.T, [level * (1 - 1e-9)], colors=[color], linewidths=1)
    ax.plot([], [], **_labelled(style, p))


def _labelled(style: Style, p: float) -> Style:
    return style | {"label": f"{percent(p)} region"} if style["label"] == "_" else style


def _say_unknown(ax: Axes, parts: Sequence[Component], color: ColorType) -> None:
    text = " and ".join(part.label for part in parts) + " unknown"
    ax.text(0.5, 0.9, text, transform=ax.transAxes, ha="center", color=color, **VERBATIM)


def _gaussian(ax: Axes, belief: BellShaped, parts: list[Component], p: float, style: Style) -> None:
    centre = np.array([0.0 if part.is_rotation else belief.centre[part.coordinate] for part in parts])
    errors = [part.error for part in parts]
    color = style["color"]
    std = np.sqrt(np.atleast_1d(belief.var)[errors])
    if np.isinf(std).any():
        _say_unknown(ax, [part for part, each in zip(parts, std, strict=True) if np.isinf(each)], color)
        for i in np.flatnonzero(np.isfinite(std)):
            (ax.axvline, ax.axhline)[i](centre[i], **style)
            (ax.axvspan, ax.axhspan)[i](*centre[i] + deviations(p) * std[i] * np.r_[-1, 1], color=color, alpha=0.15)
            ax.margins(0.5)
    elif len(parts) == 2:
        cov = belief.cov[np.ix_(errors, errors)]
        with framed(ax, *(centre[:, None] + radius(p) * std[:, None] * [-1.1, 1.1])):
            draw_ellipse(ax, centre, cov, p, color, lw=1.2, label=_labelled(style, p)["label"])
            cross: Style = {"marker": "+", "linestyle": "", **style, "label": "_"}
            ax.plot(*centre, **cross)
    elif std[0] == 0:
        ax.axvline(centre[0], **style)
    else:
        reach = deviations(p)
        z = np.union1d(np.linspace(-1, 1, 401) * max(4, reach), [-reach, reach])
        x = z * std[0]
        turns = np.array([[0.0]])
        if parts[0].is_angle and x[-1] > np.pi:  # the tails meet behind
            x = np.linspace(-np.pi, np.pi, 401)
            turns = 2 * np.pi * np.arange(-50, 51)[:, None]
            std = np.minimum(std, 30)  # flat long before this
        density = np.exp(-0.5 * ((x + turns) / std[0]) ** 2).sum(axis=0) / (std[0] * np.sqrt(2 * np.pi))
        shaded = abs(z) <= reach if len(turns) == 1 else density >= level_of(density, density, p)
        _curve(ax, centre[0] + x, density, shaded, style)


def _sampled(belief: Plottable) -> tuple[np.ndarray, np.ndarray]:
    """Points (N, size), and their mean, which for an angle or a rotation takes a few steps to find."""
    space = belief.space
    points = belief.sample(SAMPLES, rng=0).reshape(SAMPLES, -1)
    centre = points[0]
    for _ in range(3):
        centre = space.plus(centre, space.minus(points.T, centre[:, None]).mean(axis=1))
    return points, centre


def _cloud(ax: Axes, values: np.ndarray, weights: np.ndarray, p: float, style: Style) -> None:
    """`values` is (1 or 2, N)."""
    count = len(weights)
    ends = np.quantile(values, [5e-4, 1 - 5e-4], axis=1, weights=weights, method="inverted_cdf").T
    if len(values) == 1:
        if ends[0, 1] - ends[0, 0] <= 1e3 * np.spacing(abs(ends).max()):
            ax.axvline(ends[0, 0], **style)
            return
        bins = int(np.clip(np.sqrt(1 / (weights @ weights)), 5, 100))
        mass, edges = np.histogram(values[0], bins, tuple(ends[0]), weights=weights)
        passed = mass.cumsum() - mass / 2  # the central interval, as the heights are too noisy to rank
        _steps(ax, edges, mass / np.diff(edges), abs(passed - 0.5) <= p / 2, style)
        return
    if count > _MOST_POINTS:  # systematic resampling, so that what is drawn is a fair sample
        places = (np.arange(_MOST_POINTS) + 0.5) / _MOST_POINTS
        chosen, counts = np.unique(np.searchsorted(weights.cumsum()[:-1], places), return_counts=True)
        values = values[:, chosen]
        weights = counts / _MOST_POINTS
    areas = np.clip(weights * np.clip(15 * len(weights), 0, 12_000), 0.05, 150)
    with framed(ax, *ends):
        label = f"{count:,} points" if style["label"] == "_" else style["label"]
        ax.scatter(
            values[0],
            values[1],
            s=areas,
            color=style["color"],
            alpha=style.get("alpha", 0.5),
            linewidths=0,
            label=label,
        )


def _grid(ax: Axes, belief: Gridded, parts: list[Component], p: float, style: Style) -> None:
    kept = [part.coordinate for part in parts]
    axes = [belief.lattice.axes[i] for i in kept]
    mass = np.einsum(np.exp(belief.log_mass), list(range(belief.log_mass.ndim)), kept)  # the marginal
    if len(parts) == 1:
        density = mass / axes[0].widths
        _steps(ax, axes[0].edges, density, density >= level_of(density, mass, p), style)
        return
    density = mass / np.outer(axes[0].widths, axes[1].widths)
    _surface(ax, [axis.centres for axis in axes], density, level_of(density, mass, p), p, style)
