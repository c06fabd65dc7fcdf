"""Where an arbitrary distribution has its mass, and its density there."""

from typing import NamedTuple

import numpy as np

from ..errors import ModelError
from .components import Component
from .protocols import Plottable

SAMPLES = 20_000


class Survey(NamedTuple):
    """A density on a grid, and its value at each of some samples if the distribution can be sampled."""

    axes: list[np.ndarray]
    density: np.ndarray
    sampled: np.ndarray | None

    def level(self, p: float) -> float:
        """The density above which lies probability p."""
        if self.sampled is not None:
            return float(np.quantile(self.sampled, 1 - p, method="lower"))
        return level_of(self.density, _mass(self.axes, self.density), p)


def level_of(density: np.ndarray, mass: np.ndarray, p: float) -> float:
    """The density of the last cell that is needed, likeliest first, to hold probability p."""
    return float(np.quantile(density.ravel(), 1 - p, weights=mass.ravel(), method="inverted_cdf"))


def survey(belief: Plottable, parts: list[Component], limits: np.ndarray | None) -> Survey | None:
    """The density of one or two components, or None if only samples can show them."""
    if any(part.is_rotation for part in parts):
        return None

    def pdf(*values: np.ndarray) -> np.ndarray:
        points = np.full((*values[0].shape, belief.space.size), np.nan)  # a missing component is left out
        for part, x in zip(parts, values, strict=True):
            points[..., part.coordinate] = x
        with np.errstate(all="ignore"):
            return np.nan_to_num(belief.pdf(points[..., 0] if belief.space.scalar else points), posinf=0.0)

    on = lambda axes: pdf(*np.meshgrid(*axes, indexing="ij"))
    try:
        samples = belief.sample(SAMPLES, rng=0).reshape(SAMPLES, -1).T[[part.coordinate for part in parts]]
    except ModelError:
        samples = None
    try:
        sampled = None if samples is None else pdf(*samples)
    except ModelError:
        return None
    if sampled is not None and not sampled.any():
        return None
    count = 600 if len(parts) == 1 else 250
    if samples is not None and sampled is not None:
        bulk = samples[:, sampled >= np.quantile(sampled, 0.02)]
        ends = _padded(np.column_stack([bulk.min(axis=1), bulk.max(axis=1)])) if limits is None else limits
        if not (np.diff(ends) > 0).all():
            return None
        # Points at the samples' quantiles resolve a peak that is far narrower than the whole.
        extra = np.quantile(samples, np.linspace(0, 1, count // 2), axis=1).T
        axes = [np.union1d(np.linspace(a, b, count), x.clip(a, b)) for (a, b), x in zip(ends, extra, strict=True)]
        return Survey(axes, on(axes), sampled)

    # With no samples to go by, look at every scale about the centre, then close in on the mass.
    centre = getattr(belief, "centre", np.zeros(belief.space.size))
    steps = np.geomspace(1e-9, 1e9, 2 * count)
    axes = [np.unique(centre[part.coordinate] + np.r_[-steps, 0, steps]) for part in parts]
    axes = [np.linspace(-np.pi, np.pi, count) if part.is_angle else x for part, x in zip(parts, axes, strict=True)]
    for _ in range(3 if limits is None else 0):
        if not (mass := _mass(axes, on(axes))).any():
            break
        shares = [mass] if len(parts) == 1 else [mass.sum(axis=1), mass.sum(axis=0)]
        cells = [np.searchsorted(x.cumsum() / x.sum(), [0.005, 0.995]) + np.r_[-1, 1] for x in shares]
        ends = _padded(np.array([x.take(i, mode="clip") for x, i in zip(axes, cells, strict=True)]))
        axes = [np.linspace(low, high, count) for low, high in ends]
    axes = axes if limits is None else [np.linspace(low, high, count) for low, high in limits]
    if not (density := on(axes)).any():
        raise ModelError(f"found no mass in this {type(belief).__name__}: give limits=, or give it a draw method")
    return Survey(axes, density, None)


def _padded(ends: np.ndarray) -> np.ndarray:
    return ends + np.diff(ends) * [-0.15, 0.15]


def _mass(axes: list[np.ndarray], density: np.ndarray) -> np.ndarray:
    return density * np.prod(np.meshgrid(*map(np.gradient, axes), indexing="ij"), axis=0)
