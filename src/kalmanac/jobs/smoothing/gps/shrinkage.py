"""How much of a filter's correction to a fix has earned its place, judged from the earlier fixes and no truth.

A fix with the error `e` that is moved by `a` times the correction `d` is nearest the truth at `a = -E[e·d] / E[d·d]`.
Two unbiased estimates of `E[e·d]` need no model of the motion, so they hold where the filter's own is wrong.
"""

import numpy as np

from ..robust import WeightedReadings
from .model import squared
from .roughness import divided_difference, nearby_mean

_LATER = 3  # fixes, through which a parabola leads back to the one before them


def share_by_stein(readings: WeightedReadings, correction: np.ndarray, removed: np.ndarray) -> np.ndarray:
    """For Gaussian noise, by Stein's lemma. `removed` is its variance times one less the filter's gain."""
    return _share(readings.axes * removed, squared(correction), readings.track)


def share_in_hindsight(readings: WeightedReadings, correction: np.ndarray, scatter: np.ndarray) -> np.ndarray:
    """For noise of any kind: later fixes show a fix's error, with noise of their own that its correction never saw.

    Corrections within the `scatter` have the benefit of the doubt.
    """
    difference, lever = divided_difference(readings, _LATER)
    earlier = lever * np.roll(correction, _LATER, axis=1)
    doubt = (lever * scatter) ** 2
    gained = doubt - np.sum(difference * earlier, axis=0)
    return _share(gained, doubt + squared(earlier), readings.track)


def _share(gained: np.ndarray, spent: np.ndarray, track: np.ndarray) -> np.ndarray:
    gained, spent = (nearby_mean(x, track, is_centred=False) for x in (gained, spent))
    return np.divide(gained, spent, out=np.ones(len(track)), where=spent > 0).clip(0, 1)
