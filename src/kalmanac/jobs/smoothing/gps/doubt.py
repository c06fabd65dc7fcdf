"""The error that no estimate removes. It is too slow to tell from motion, so its size is judged from its signs."""

import numpy as np

from ..batch import starts
from ..robust import WeightedReadings
from .model import AT_REST, DRIFT_SECONDS, Shocks, is_gap
from .receiver import Quality, trust
from .roughness import zigzag

_STRIDES = (4, 16)  # fixes
_BY_CHANCE = 1.25  # the ratio of two zigzags that white noise often gives
# Reflections last as long as the street. These are their metres for each metre of drift or of scatter beyond a plain
# receiver's error, and for each metre by which the average fix leaps. They were chosen on recordings.
_PER_DRIFT, _PER_SCATTER, _PER_LEAP = 1.5, 3.75, 7.0
_UNCHECKED = 2.8  # times a receiver's usual error, for a fix that has no others near enough to vouch for it


def lasting_variance(readings: WeightedReadings, quality: Quality, shocks: Shocks, is_causal: bool) -> np.ndarray:
    """What each fix (T,) shares with its neighbours or hides from them, along an axis."""
    # Sparse fixes hide any error that is smaller than their bends.
    hidden = np.fmin(_UNCHECKED * quality.plain, 2 * quality.lately) ** 2 * (1 - quality.trust) * quality.is_unstated
    if is_causal:
        is_first = starts(readings.track) | is_gap(np.diff(readings.t, prepend=0.0), quality.interval)
        hidden = np.maximum(hidden, is_first * (_UNCHECKED * np.minimum(quality.bias, quality.plain)) ** 2)
        # A filter cannot learn the drift, but scatter is a sign of it.
        scatter = np.sqrt(quality.trust * (np.nan_to_num(quality.lately) ** 2 + quality.zigzag) / 2)
        reflections = np.minimum(_PER_SCATTER * (scatter - quality.plain), quality.most)
    else:
        reflections = np.where(shocks.parked, AT_REST, _PER_DRIFT) * (shocks.drift - quality.plain)
    drift = np.maximum(reflections, _wander(readings, quality, is_centred=not is_causal))
    leaps = np.minimum(_PER_LEAP * quality.trust * quality.leaps, quality.most)
    return quality.bias**2 + drift**2 + leaps**2 + hidden


def _wander(readings: WeightedReadings, quality: Quality, is_centred: bool) -> np.ndarray:
    """The drift (T,) that the fixes show. White noise zigzags alike over any stride, and a drift ever more."""
    variance = np.zeros(len(readings.t))
    for stride in _STRIDES:
        seconds = (stride - 1) * quality.interval
        far = np.minimum(zigzag(readings, stride, quality.unit, is_centred), stride * quality.zigzag)
        growth = (far - _BY_CHANCE * quality.zigzag) / seconds
        variance = np.maximum(variance, 2 * DRIFT_SECONDS * growth * trust(seconds))
    return np.minimum(np.sqrt(variance), quality.most)
