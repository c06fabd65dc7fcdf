"""What the differences of the fixes show of their errors, with no model of the motion."""

import math

import numpy as np

from ..batch import known_sum, within
from ..causal import MEDIAN_SIZE
from ..robust import OUTLIER, WeightedReadings
from .model import NEARBY_FIXES, squared

_MANY_FIXES = 8 * NEARBY_FIXES


def nearby_mean(values: np.ndarray, track: np.ndarray, is_centred: bool, rows: int = NEARBY_FIXES) -> np.ndarray:
    """Over the fixes on both sides, or else over the earlier ones, which it slowly forgets. NaN is no value."""
    if is_centred:
        return within(track, values, lambda x: x.rolling_mean(2 * rows, min_samples=1, center=True))
    return within(track, values, lambda x: x.ewm_mean(alpha=1 / rows).forward_fill())


def nearby_median(values: np.ndarray, track: np.ndarray, is_centred: bool, rows: int = NEARBY_FIXES) -> np.ndarray:
    """Over so many `rows`, round each or up to it. NaN is no value."""
    return within(track, values, lambda x: x.rolling_median(rows, min_samples=1, center=is_centred).forward_fill())


def roughness(
    readings: WeightedReadings, order: int, is_telling: np.ndarray | bool = True, stride: int = 1
) -> np.ndarray:
    """What a polynomial of lower order leaves of each fix and those before it. Its median is the white noise."""
    difference, lever = divided_difference(readings, order, is_telling, stride)
    return np.where(lever != 0, np.sqrt(squared(difference)), np.nan) / MEDIAN_SIZE[readings.axes]


def roughness_across(readings: WeightedReadings, order: int, is_telling: np.ndarray) -> np.ndarray:
    """The same, across the line of travel alone. Errors have no direction, but stopping and starting do."""
    difference, lever = divided_difference(readings, order, is_telling)
    chord = readings.y - np.roll(readings.y, order, axis=1)
    along = np.einsum("at,at->t", difference, chord) ** 2 / np.maximum(squared(chord), np.finfo(float).tiny)
    return np.where(lever != 0, np.sqrt(np.maximum(squared(difference) - along, 0.0)), np.nan) / MEDIAN_SIZE[1]


def white_share(readings: WeightedReadings, is_telling: np.ndarray, is_centred: bool) -> np.ndarray:
    """From 0 to 1: how much of the variance of the roughness is surely white noise.

    That is the same over any stride. A random walk's grows in proportion to it, and that of steady motion as its cube.
    """
    track = readings.track
    near = nearby_median(roughness(readings, 3, is_telling), track, is_centred, _MANY_FIXES)

    def growth(stride: int) -> np.ndarray:
        rough = roughness(readings, 3, is_telling, stride)
        count = np.clip(known_sum(rough > 0, track, not is_centred), 1, _MANY_FIXES)
        far = nearby_median(rough, track, is_centred, _MANY_FIXES)
        return (far / np.where(near > 0, near, np.nan)) ** 2 * np.exp(2 / np.sqrt(count))  # plus its standard error

    two, four = growth(2), growth(4)
    steady = np.clip((four - 3 * two + 2) / 42, 0, np.maximum(two - 1, 0) / 7)  # its share, if there are all three
    return np.nan_to_num(np.fmax(2 - two + 6 * steady, (4 - four) / 3)).clip(0, 1)


def zigzag(
    readings: WeightedReadings, unit: np.ndarray, is_centred: bool, order: int = 2, stride: int = 1
) -> np.ndarray:
    """The variance of the white noise that would make every `stride`-th fix bend to and fro as these do nearby.

    Successive bends of an error point opposite ways, and those of a turn the same way, so at the second `order` motion
    only lowers it. Each bend counts in the largest `unit` of its fixes, and a fix whose unit is NaN does not count.
    """
    bend, lever = divided_difference(readings, order, stride=stride)
    largest = np.max([np.roll(unit, k * stride) for k in range(order + 1)], axis=0)
    scale = np.maximum(largest, np.sqrt(squared(bend)) / OUTLIER)  # a spike says nothing of the rest
    bend /= np.where(lever != 0, scale, np.nan)
    opposed = -np.einsum("at,at->t", bend, np.roll(bend, stride, axis=1)) / readings.axes
    mean = nearby_mean(opposed, readings.track, is_centred, NEARBY_FIXES * stride)
    correlation = order / (order + 1)  # of white noise's successive bends
    return np.fmax(mean * unit**2, 0.0) / correlation


def divided_difference(
    readings: WeightedReadings, order: int, is_telling: np.ndarray | bool = True, stride: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """That of each fix and every `stride`-th before it, scaled to white noise, and the weight of the earliest in it.

    Both are zero where there are too few fixes at different times, or one of them is not telling.
    """
    t, y, _, track = readings
    difference, lever = np.zeros(y.shape), np.zeros(len(t))
    reach = order * stride
    if len(t) <= reach:
        return difference, lever
    parts = [slice(k, len(t) - reach + k) for k in range(0, reach + 1, stride)]
    is_whole = track[parts[0]] == track[parts[-1]]
    gain = np.zeros(len(is_whole))
    for part in reversed(parts):
        span = math.prod(t[part] - t[other] for other in parts if other != part)
        is_whole &= np.broadcast_to(is_telling, t.shape)[part] & (span != 0)
        weight = 1 / np.where(span != 0, span, 1.0)
        gain += weight**2
        if part != parts[0]:
            difference[:, reach:] += weight * (y[:, part] - y[:, parts[0]])
    scale = is_whole / np.sqrt(gain)
    difference[:, reach:] *= scale
    lever[reach:] = weight * scale
    return difference, lever
