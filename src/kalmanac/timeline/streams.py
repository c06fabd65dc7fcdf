"""Readings and inputs on clocks of their own, laid on one set of rows."""

import warnings

import numpy as np

from ..errors import DataError, GapWarning
from ..model.model import Model
from ..tracing.untraced import user_level
from .arrays import floats, input_label, per_row
from .clock import Clock, require_order, slack
from .coverage import InputTimes
from .timeline import Feed, Stream, Timeline


def times_of(data: object, label: str, shared: np.ndarray | None, clock: Clock) -> np.ndarray:
    """A stream's times, or else those that the arrays share."""
    if not isinstance(data, Stream):
        assert shared is not None
        return shared[0]
    t = clock.seconds(data.t, f"the times of {label}")
    if t.ndim != 1:
        raise DataError(f"the times of {label} have shape {t.shape}: a stream has one clock, shared by all series")
    require_order(t[None], f"the time of {label}")
    return t


def merged_times(model: Model, clocks: list[np.ndarray]) -> np.ndarray:
    """One row for each distinct time, (1, T)."""
    times = np.unique(np.concatenate(clocks))
    if model.stepwise and len(times) > 1:  # two clocks may round the same step differently
        gaps = np.diff(times)
        times = times[np.append(True, gaps > slack(gaps.max(), times[1:]))]
    return times[None]


def _rows_of(t: np.ndarray, times: np.ndarray) -> np.ndarray:
    return np.searchsorted(times, t, side="right") - 1


def reading_bounds(feed: Feed, label: str, t: np.ndarray, times: np.ndarray) -> np.ndarray:
    if feed.values.shape[1] != len(t):
        raise DataError(f"{label} has {feed.values.shape[1]} readings but {len(t)} times")
    return np.searchsorted(_rows_of(t, times), np.arange(len(times) + 1)).astype(np.int64)


def held_input(
    given: Stream | np.ndarray, label: str, t: np.ndarray, times: np.ndarray, series: int, many: bool
) -> np.ndarray:
    """An input that is set at `t`, as it stands at each of `times`."""
    if not len(t):
        raise DataError(f"{label} is empty: an input needs at least one value")
    if isinstance(given, Stream):
        values = floats(given.values, label)
        given = per_row(values, label, len(t), series, many and values.shape[1:2] == (len(t),))
    latest = np.searchsorted(_rows_of(t, times), np.arange(len(times)), side="right") - 1
    return given.take(np.maximum(latest, 0), axis=1)


def check_coverage(
    model: Model, timeline: Timeline, set_at: dict[str, np.ndarray], read_at: dict[str | None, np.ndarray], warn: bool
) -> None:
    """Refuse an input that misses the readings, and warn of one that goes stale."""
    ends = [float(end) for t in read_at.values() if len(t) for end in (t[0], t[-1])]
    readings = (min(ends), max(ends)) if ends else None
    inputs = {name: InputTimes(input_label(name), t, timeline.clock) for name, t in set_at.items()}
    if readings:
        for each in inputs.values():
            each.require_overlap(readings)
    if not warn:
        return
    run = timeline.start.item(0), timeline.t.item(-1)
    for name, each in inputs.items():
        used_at = None
        if name not in model.motion_signature.names:
            readers = [t for sensor, t in read_at.items() if name in model.sensor_signatures[sensor].names]
            used_at = np.sort(np.concatenate([[], *readers]))
        if doubt := each.doubt(readings, run, used_at):
            warnings.warn(doubt, GapWarning, stacklevel=user_level())
