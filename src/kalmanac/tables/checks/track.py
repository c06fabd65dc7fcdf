"""Whether a smoothed track is possible, given physics and the fixes that it came from."""

from typing import NamedTuple

import numpy as np

from ..columns.errors import TableError, quoted

_FASTEST_IN_AIR, _FASTEST_IN_ORBIT = 1200.0, 12_000.0  # m/s, held for most of a log
_HIGHEST_IN_AIR = 55e3  # metres, for a balloon
_LEAST_ORBIT = 500e3  # metres covered; what is faster than any aircraft soon goes further
_FAR = 100.0  # metres, beyond the noise of any satellite receiver
_NEAR = 5.0  # metres, within which two paths are as good as one
_MOST_TURNS = 30
_ZIGZAG_SPEED, _ZIGZAG_SHARE = 100.0, 5.0
_HARDEST_TURN = 100.0  # m/s², past what a pilot bears
_MANY_NOISES = 10.0
_LEAST_FIXES = 10
_APART = "If the table holds several individuals, name the column that tells them apart with {option}"


class SmoothedFixes(NamedTuple):
    """Rows with a fix, by track and then by time. Points are (3, T), in metres. `noise` is each one's error."""

    t: np.ndarray
    track: np.ndarray
    given: np.ndarray
    smoothed: np.ndarray
    speed: np.ndarray
    noise: np.ndarray


def require_possible(fixes: SmoothedFixes) -> None:
    """Refuse a result that shows its table to have been misread. Medians let spikes and jumps pass."""
    is_step = np.diff(fixes.track) == 0
    if is_step.sum() < _LEAST_FIXES:
        return
    steps, waits = np.linalg.norm(np.diff(fixes.given), axis=0)[is_step], np.diff(fixes.t)[is_step]
    _require_one_place_at_a_time(fixes)
    speed = float(np.median(fixes.speed))
    if (waits > 0).any() and (step := np.median(steps[waits > 0])) > 2 * _FAR:
        pace = np.median(steps[waits > 0] / waits[waits > 0])
        if pace > max(_ZIGZAG_SPEED, _ZIGZAG_SHARE * speed):
            cause = f"the fixes leap to and fro by {step:,.0f} m, at {pace:,.0f} m/s"
            raise TableError(f"{cause}. {_APART}; if that is one receiver's error, give it as the noise", option="by")
    if speed > (_FASTEST_IN_ORBIT if np.ptp(fixes.smoothed, axis=1).max() > _LEAST_ORBIT else _FASTEST_IN_AIR):
        cause = f"the track would move at {speed:,.0f} m/s, so its times or its coordinates are in another unit"
        raise TableError(cause + "; give the unit of the times with {option}", option="time_format")
    moved = np.linalg.norm(fixes.smoothed - fixes.given, axis=0)
    if (share := np.mean(moved > np.maximum(_MANY_NOISES * fixes.noise, _FAR))) > 0.4:
        cause = f"{share:.0%} of the fixes would be moved by many times their noise"
        raise TableError(f"{cause}. {_APART}", option="by")
    is_averaged = np.quantile(moved, 0.25) > _NEAR
    is_zigzag = np.quantile(steps, 0.75) > _ZIGZAG_SPEED / 2 * np.median(waits) + np.quantile(fixes.noise, 0.9)
    bends = np.diff(fixes.given, 2)
    is_violent = np.quantile(np.linalg.norm(bends, axis=0), 0.75) > _HARDEST_TURN * np.median(waits) ** 2
    is_apart = np.median(steps) > _NEAR
    if is_apart and (is_averaged or is_zigzag or is_violent) and (count := _turns_taken(bends)):
        cause = f"the fixes take turns among {count} paths, about {np.median(steps):,.0f} m apart"
        raise TableError(f"{cause}. {_APART}; if that is one receiver's error, give it as the noise", option="by")


def _turns_taken(bends: np.ndarray) -> int | None:
    """The number of rows after which a path's bends (3, T) repeat, if they change at nearly every row."""
    lags = range(1, min(bends.shape[1] // _LEAST_FIXES, _MOST_TURNS) + 1)
    bends = bends[:, :10_000]
    changes = [np.median(np.linalg.norm(bends[:, lag:] - bends[:, :-lag], axis=0)) for lag in lags]
    if not changes or changes[0] < max(4 * _NEAR, np.median(np.linalg.norm(bends, axis=0))):  # circling is smoother
        return None
    return next((lag for lag, change in zip(lags, changes, strict=True) if changes[0] > 5 * change), None)


def _require_one_place_at_a_time(fixes: SmoothedFixes) -> None:
    is_tied = np.append(False, (np.diff(fixes.t) == 0) & (np.diff(fixes.track) == 0))
    if is_tied.mean() < 0.25:
        return
    first = np.maximum.accumulate(np.where(is_tied, 0, np.arange(len(is_tied))))
    apart = np.median(np.linalg.norm(fixes.given - fixes.given[:, first], axis=0)[is_tied])
    cause = f"{is_tied.mean():.0%} of the fixes share their time with another that is about {apart:,.0f} m away"
    steps = np.linalg.norm(np.diff(fixes.given), axis=0)
    # One vehicle on a coarse clock covers that distance in several steps, where several individuals take one.
    if apart > max(2 * np.median(steps), min(_FAR, _MANY_NOISES / 2 * np.median(fixes.noise))):
        cause += ", so the times are too coarse; name a finer column, or give the seconds between rows with {option}"
        raise TableError(cause, option="interval")
    if apart > _FAR:
        raise TableError(f"{cause}. {_APART}", option="by")


def require_within_the_air(name: str, heights: np.ndarray, speed: np.ndarray) -> None:
    """Refuse a height of no stated unit that, in metres, only a spacecraft would keep to."""
    heights = abs(heights[~np.isnan(heights)])
    if len(heights) and (usual := np.median(heights)) > _HIGHEST_IN_AIR and not (speed > _FASTEST_IN_AIR).any():
        cause = f"column {quoted(name)} gives a height of {usual:,.0f}, and a map needs metres"
        raise TableError(f"{cause}; give its unit with {{option}}, such as {name}=mm or {name}=m", option="units")


def require_metres(name: str, accuracy: np.ndarray, points: np.ndarray, noise: float) -> None:
    """Refuse an accuracy of no stated unit that is hundreds of times the scatter of fixes that keep changing."""
    reported = accuracy[accuracy > 0]
    if len(reported) < _LEAST_FIXES or (usual := np.median(reported)) < max(2 * _FAR, 200 * noise):
        return
    if np.diff(points).any(axis=0).mean() > 0.5:  # a phone that knows only its mast repeats one place
        cause = f"column {quoted(name)} gives an accuracy of {usual:,.0f}, but the fixes scatter by {noise:.2g} m"
        raise TableError(f"{cause}; give its unit with {{option}}, such as {name}=mm or {name}=m", option="units")
