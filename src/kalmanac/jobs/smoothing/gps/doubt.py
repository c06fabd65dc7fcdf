"""The error that no estimate removes. It is too slow to tell from motion, so its size is judged from its signs."""

import numpy as np

from ..batch import starts
from ..robust import WeightedReadings
from .model import AT_REST, DRIFT_SECONDS, Shocks, is_gap
from .receiver import Quality, trust
from .roughness import zigzag

_STRIDES = (4, 16)  # fixes
# Metres of lasting error for each metre: of drift, of drift beyond an open sky's, of scatter beyond a plain
# receiver's, and by which the average fix leaps. The last three are reflections, which last as long as the street.
_PER_DRIFT, _PER_REFLECTION, _PER_SCATTER, _PER_LEAP = 0.7, 1.2, 3.3, 7.0
_UNCHECKED = 2.8  # times a receiver's usual error, for a fix that has no others near enough to vouch for it


def lasting_variance(readings: WeightedReadings, quality: Quality, shocks: Shocks, is_causal: bool) -> np.ndarray:
    """What each fix (T,) shares with its neighbours or hides from them, along an axis."""
    drift = shocks.drift
    # Sparse fixes hide any error that is smaller than their bends.
    hidden = np.fmin(_UNCHECKED * quality.plain, 2 * quality.lately) ** 2 * (1 - quality.trust) * quality.is_unstated
    if is_causal:
        # A filter cannot learn the drift, but scatter is a sign of it.
        scatter = np.sqrt(quality.trust * (np.nan_to_num(quality.lately) ** 2 + quality.zigzag) / 2)
        drift = np.minimum(_PER_SCATTER * np.maximum(scatter - quality.plain, 0.0), quality.most)
        is_first = starts(readings.track) | is_gap(np.diff(readings.t, prepend=0.0), quality.interval)
        hidden = np.maximum(hidden, is_first * (_UNCHECKED * np.minimum(quality.bias, quality.plain)) ** 2)
    wander = _wander(readings, quality, is_centred=not is_causal)
    reflections = np.maximum(np.maximum(drift, wander) - 2 * quality.plain, 0.0)
    reflections *= np.where(shocks.parked, AT_REST, _PER_REFLECTION)
    leaps = np.minimum(_PER_LEAP * quality.trust * quality.leaps, quality.most)
    return quality.bias**2 + (_PER_DRIFT * drift) ** 2 + wander**2 + reflections**2 + leaps**2 + hidden


def _wander(readings: WeightedReadings, quality: Quality, is_centred: bool) -> np.ndarray:
    """The drift (T,) that the fixes show. White noise zigzags alike over any stride, and a drift ever more."""
    variance = np.zeros(len(readings.t))
    for stride in _STRIDES:
        seconds = (stride - 1) * quality.interval
        far = np.minimum(zigzag(readings, stride, quality.unit, is_centred), stride * quality.zigzag)
        variance = np.maximum(variance, (far - quality.zigzag) * DRIFT_SECONDS / seconds * trust(seconds))
    return np.minimum(np.sqrt(variance), quality.most)
