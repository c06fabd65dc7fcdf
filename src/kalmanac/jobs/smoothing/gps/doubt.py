"""The error that no estimate removes. It is too slow to tell from motion, so its size is judged from its signs."""

import numpy as np

from ..batch import starts
from ..robust import WeightedReadings
from .model import AT_REST, CORNER_SECONDS, DRIFT_SECONDS, TrackEstimate, is_gap
from .receiver import Quality
from .roughness import zigzag

_STRIDES = (4, 16)  # fixes
_BY_CHANCE = 1.1  # the ratio of two zigzags that white noise often gives
# Reflections last as long as the street. These are their metres for each metre of drift or of scatter beyond a plain
# receiver's error, and for each metre by which the average fix leaps. They were chosen on recordings.
_PER_DRIFT, _PER_SCATTER, _PER_LEAP = 1.5, 3.75, 7.0
_LEAST_SHARE = 0.7  # of a learnt drift, that smoothing does not average away
_UNCHECKED = 2.8  # times a receiver's usual error, for a fix that has no others near enough to vouch for it


def lasting_variance(readings: WeightedReadings, quality: Quality, found: TrackEstimate, is_causal: bool) -> np.ndarray:
    """What each fix (T,) shares with its neighbours or hides from them, along an axis."""
    # Sparse fixes hide any error that is smaller than their bends, beyond the noise that they show.
    bends = np.maximum(quality.lately**2 - quality.white**2, 0.0)
    hidden = np.fmin((_UNCHECKED * quality.plain) ** 2, 4 * bends) * (1 - quality.trust) * quality.is_unstated
    modelled = quality.scatter if is_causal else quality.sure_scatter  # the rest of their noise is left in
    hidden = np.maximum(hidden, np.maximum(quality.scatter, quality.white) ** 2 - modelled**2)
    if is_causal:
        is_first = starts(readings.track) | is_gap(np.diff(readings.t, prepend=0.0), quality.interval)
        hidden = np.maximum(hidden, is_first * (_UNCHECKED * np.minimum(quality.bias, quality.plain)) ** 2)
        # A filter cannot learn the drift, but scatter is a sign of it.
        scatter = np.sqrt(quality.trust * (np.nan_to_num(quality.lately) ** 2 + quality.zigzag) / 2)
        reflections = np.minimum(_PER_SCATTER * (scatter - quality.plain), quality.most)
    else:
        reflections = np.where(found.shocks.parked, AT_REST, _PER_DRIFT) * (found.shocks.drift - quality.plain)
        reflections = np.maximum(reflections, _LEAST_SHARE * found.shocks.drift)
    unit = np.where(found.outlier, np.nan, quality.unit)
    drift = np.maximum(reflections, _wander(readings, quality, unit, is_centred=not is_causal))
    leaps = np.minimum(_PER_LEAP * quality.trust * quality.leaps, quality.most)
    return quality.bias**2 + drift**2 + leaps**2 + hidden


def _wander(readings: WeightedReadings, quality: Quality, unit: np.ndarray, is_centred: bool) -> np.ndarray:
    """The drift (T,) that the fixes show. White noise zigzags alike over any stride, and a drift ever more."""
    variance = np.zeros(len(readings.t))
    # Errors that last a fix or two are no drift, and are all there at a stride of two.
    near = np.maximum(quality.zigzag, zigzag(readings, unit, is_centred, order=3, stride=2))
    for stride in _STRIDES:
        seconds = (stride - 2) * quality.interval
        if (is_brief := seconds < CORNER_SECONDS / 2).any():
            far = np.minimum(zigzag(readings, unit, is_centred, order=3, stride=stride), stride * quality.zigzag)
            variance = np.maximum(variance, is_brief * 2 * DRIFT_SECONDS * (far - _BY_CHANCE * near) / seconds)
    return np.minimum(np.sqrt(variance), quality.most)
