"""What the differences of the fixes show of their errors, with no model of the motion."""

import math

import numpy as np

from ..batch import bounds, within
from ..causal import MEDIAN_SIZE
from ..robust import OUTLIER, WeightedReadings
from .model import NEARBY_FIXES, squared


def nearby_mean(values: np.ndarray, track: np.ndarray, is_centred: bool, rows: int = NEARBY_FIXES) -> np.ndarray:
    """Over the fixes on both sides, or else over the earlier ones, which it slowly forgets. NaN is no value."""
    if is_centred:
        return within(track, values, lambda x: x.rolling_mean(2 * rows, min_samples=1, center=True))
    return within(track, values, lambda x: x.ewm_mean(alpha=1 / rows).forward_fill())


def nearby_median(values: np.ndarray, track: np.ndarray, is_centred: bool, rows: int = NEARBY_FIXES) -> np.ndarray:
    """Over so many `rows`, round each or up to it. NaN is no value."""
    return within(track, values, lambda x: x.rolling_median(rows, min_samples=1, center=is_centred).forward_fill())


def roughness(readings: WeightedReadings, order: int, is_telling: np.ndarray | bool = True) -> np.ndarray:
    """What a polynomial of lower order leaves of each fix and those before it. Its median is the white noise."""
    difference, lever = divided_difference(readings, order, is_telling)
    return np.where(lever != 0, np.linalg.norm(difference, axis=0), np.nan) / MEDIAN_SIZE[readings.axes]


def zigzag(readings: WeightedReadings, stride: int, unit: np.ndarray, is_centred: bool) -> np.ndarray:
    """The variance of the white noise that would make every `stride`-th fix bend to and fro as these do nearby.

    Successive bends of an error point opposite ways, and those of a turn the same way, so motion can only lower it.
    Each bend counts in the largest `unit` of its fixes, and a fix whose unit is NaN does not count.
    """
    t, y, _, track = readings
    earlier = np.arange(len(t)) - bounds(track)[0]
    span = t - np.roll(t, 2 * stride)
    share = (t - np.roll(t, stride)) / np.where(span > 0, span, np.nan)
    bend = np.roll(y, stride, axis=1) - y - share * (np.roll(y, 2 * stride, axis=1) - y)
    bend /= np.sqrt(1 + share**2 + (1 - share) ** 2) * np.max([np.roll(unit, k * stride) for k in range(3)], axis=0)
    size = np.where(earlier >= 2 * stride, np.sqrt(squared(bend)), np.nan)
    bend *= OUTLIER / np.maximum(size, OUTLIER)  # a spike says nothing of the rest
    opposed = -np.einsum("at,at->t", bend, np.roll(bend, stride, axis=1)) / readings.axes
    mean = nearby_mean(opposed, track, is_centred, NEARBY_FIXES * stride)
    return np.fmax(mean * unit**2, 0.0) * 3 / 2  # white noise gives successive bends a correlation of -2/3


def divided_difference(
    readings: WeightedReadings, order: int, is_telling: np.ndarray | bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """That of each fix and those before it, scaled to white noise, and the weight of the earliest fix in it.

    Both are zero where there are too few fixes at different times, or one of them is not telling.
    """
    t, y, _, track = readings
    difference, lever = np.zeros(y.shape), np.zeros(len(t))
    if len(t) <= order:
        return difference, lever
    parts = [slice(k, len(t) - order + k) for k in range(order + 1)]
    is_whole = track[parts[0]] == track[parts[-1]]
    gain = np.zeros(len(is_whole))
    for part in reversed(parts):
        span = math.prod(t[part] - t[other] for other in parts if other != part)
        is_whole &= np.broadcast_to(is_telling, t.shape)[part] & (span != 0)
        weight = 1 / np.where(span != 0, span, 1.0)
        difference[:, order:] += weight * (y[:, part] - y[:, parts[0]])
        gain += weight**2
    scale = is_whole / np.sqrt(gain)
    difference[:, order:] *= scale
    lever[order:] = weight * scale
    return difference, lever
