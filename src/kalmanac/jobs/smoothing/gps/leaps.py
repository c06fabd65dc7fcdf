"""Fixes that lie further from the earlier ones than any manoeuvre leads. A heavy tail alone would follow them late."""

from typing import NamedTuple

import numpy as np

from ....tables.fixes import RECEIVER_ERROR
from ...shifts import ahead, behind
from ..batch import bounds, so_far, starts, within
from ..causal import MEDIAN_SIZE, recent_median
from ..robust import OUTLIER, WeightedReadings
from .model import CORNER_SECONDS, FASTEST_TURN, FEWEST_FIXES, HARD, NEARBY_FIXES, ORDINARY, REFLECTION, squared

_TURN_RATE = 0.4  # rad/s, of a manoeuvre at any speed


class Leaps(NamedTuple):
    """None uses a later fix, and all but the last two are (T,)."""

    jump: np.ndarray  # the motion's input
    is_spike: np.ndarray  # to be left out
    is_wild: np.ndarray  # it, or one just before it, is far from where the others lead
    manoeuvre: np.ndarray  # m/s², of one that might begin here
    rows: np.ndarray  # of the leaps, down to small ones
    misses: np.ndarray  # (axes, leaps), from where the last few steps led


def find_leaps(readings: WeightedReadings, noise: np.ndarray) -> Leaps:
    """A fix is doubted only if neither the last step nor the median of the last few leads to it."""
    t, y, _, track = readings
    rows = np.arange(len(t))
    first = bounds(track)[0]
    waits = np.where(starts(track), 0.0, np.diff(t, prepend=0.0))
    spans = np.where(waits > 0, waits, np.nan)
    steps = np.diff(y, prepend=0.0) / spans
    steady = np.nan_to_num([behind(recent_median(step, track, FEWEST_FIXES)) for step in steps]) * ~starts(track)
    steady_span = FEWEST_FIXES * within(
        track, spans, lambda x: x.rolling_quantile(0.5, "lower", FEWEST_FIXES, min_samples=1).shift()
    )
    manoeuvre = np.clip(_TURN_RATE * np.sqrt(squared(steady)), ORDINARY, FASTEST_TURN)
    swerve = np.maximum(manoeuvre, HARD) * waits**2
    # Among a track's first fixes, any step so far may have been a spike's.
    is_early = rows - first < FEWEST_FIXES
    unsure = is_early * within(track, squared(steps), lambda x: x.cum_max().forward_fill().shift()) / 4

    def miss(back: int, velocity: np.ndarray, span: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How far each fix lies from where an earlier one led, in metres and in deviations of noise and motion."""
        earlier = np.maximum(rows - back, first)
        since = t - t[earlier]
        metres = np.sqrt(squared(y - y[:, earlier] - velocity * since))
        # A velocity from fixes that came close together is mostly their noise.
        variance = noise**2 + noise[earlier] ** 2 * (1 + (waits / span) ** 2) + swerve**2 / 2
        # Nor is a fix wild if most miss by as much: that is how this vehicle turns.
        usual = ~is_early * recent_median(metres, track, NEARBY_FIXES) / MEDIAN_SIZE[readings.axes]
        return metres, metres / np.sqrt(readings.axes * np.maximum(variance + unsure * since**2, usual**2))

    metres, deviations = miss(1, steady, steady_span)
    deviations = np.nan_to_num(np.fmin(deviations, miss(1, np.roll(steps, 1, axis=1), behind(spans))[1]))
    is_leap = deviations > OUTLIER
    is_wild = within(track, deviations, lambda x: x.rolling_max(FEWEST_FIXES, min_samples=1)) > OUTLIER / 2
    is_wild &= waits <= CORNER_SECONDS / 2  # after a longer wait, the filter is more likely astray than the fix
    # A receiver that filters its own fixes does not spike: it leaps when it corrects itself, and that is rare.
    lately = within(track, 1.0 * is_leap, lambda x: x.rolling_sum(2 * NEARBY_FIXES, min_samples=1))
    is_correction = (noise < RECEIVER_ERROR / 2) & (lately <= 2)
    # Beyond any reflection, a spike and a jump differ only at the next fix. Until then the track holds on, in doubt.
    is_far = is_leap & (metres > REFLECTION)
    is_spike = is_far & (so_far(squared(np.diff(y, prepend=0.0)) > 0, track) > 2)  # one stale fix proves nothing
    for back in range(2, FEWEST_FIXES):
        if is_spike.any():
            is_spike &= miss(back, steady, steady_span)[1] > OUTLIER
    manoeuvre[is_far & ~is_spike] = FASTEST_TURN  # after a jump, the velocity may be another
    jump = ahead((is_far | (is_leap & is_correction)) * metres**2)
    (rows,) = np.nonzero(deviations > OUTLIER / 2)
    return Leaps(jump, is_spike, is_wild, manoeuvre, rows, y[:, rows] - y[:, rows - 1] - steady[:, rows] * waits[rows])
