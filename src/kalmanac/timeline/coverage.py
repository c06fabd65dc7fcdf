"""Whether an input's samples cover the run. Each value holds until the next, which would hide a wrong clock or a gap.

An input that is sampled regularly measures something, and goes stale. Any other is a set-point, meant to be held.
"""

import numpy as np

from ..errors import DataError
from .clock import Clock

_STALE = 20  # intervals for which a sample may be held
_REMOTE = 100  # a set-point may precede the readings by this many times their span, or its own
_FEWEST_INTERVALS = 8  # that can show a rate
_PACKET = 16  # samples that a logger may stamp almost at once

Span = tuple[float, float]


class InputTimes:
    """The times at which an input is set, in order, in seconds of `clock`."""

    def __init__(self, label: str, t: np.ndarray, clock: Clock) -> None:
        self.label, self.clock = label, clock
        self.t = t[np.append(True, t[1:] > t[:-1])]
        self.span = float(t[0]), float(t[-1])
        self.packet = 1
        self.interval = _regular_interval(self.t)  # between packets; None for a set-point
        if self.interval is None:
            self.packet = _PACKET
            self.interval = _regular_interval(self.t[::_PACKET])

    def require_overlap(self, readings: Span) -> None:
        if len(self.t) == 1:  # a constant
            return
        early, late = readings[0] - self.span[1], self.span[0] - readings[1]
        if max(early, late) <= 0:
            return
        if self.interval or late > 0:
            reach = _STALE * (self.interval or float(np.median(np.diff(self.t))))
        else:
            reach = _REMOTE * max(_length(self.span), _length(readings))
        if max(early, late) > reach:
            remedy = self._unit_remedy(readings) or "Put both on one clock, with the same origin, unit and time zone."
            raise DataError(
                f"{self.label} does not overlap the readings: {self._both(readings)}. {remedy} "
                "To hold one value throughout, give a stream of that one sample"
            )

    def doubt(self, readings: Span | None, run: Span, used_at: np.ndarray | None) -> str | None:
        """What to warn of. `used_at` has the only times at which the input is read, or is None if the motion asks."""
        if not self.interval:
            return None
        if readings and (remedy := self._unit_remedy(readings)):
            return f"{self.label} seems to be in another unit of time: {self._both(readings)}. {remedy}"
        gaps = self._gaps(run, used_at, _STALE * self.interval)
        if not gaps:
            return None
        gap = max(gaps, key=_length)
        if gap[0] < self.span[0]:
            fault = "starts late, so its first value is held"
        elif gap[1] > self.span[1]:
            fault = "stops early, so its last value is held"
        else:
            fault = "has a gap, so one value is held"
        others = f" That is the longest of {len(gaps)} gaps." * (len(gaps) > 1)
        every = f"{self.interval / self.packet:.3g}" + " s" * (self.clock.origin is not None)
        return (
            f"{self.label} is sampled every {every}, but {fault} "
            f"{self._shown(gap)}, and the estimates there trust it as if it were fresh.{others} "
            "Fill the gap, by interpolation or by repeating the value if it really held, or leave that stretch out"
        )

    def _gaps(self, run: Span, used_at: np.ndarray | None, longest: float) -> list[Span]:
        edges = np.concatenate([run[:1], self.t, run[1:]])
        gaps = []
        for k in np.flatnonzero(np.diff(edges) > longest):
            start, end = float(edges[k]), float(edges[k + 1])
            stale = (-np.inf, end - longest) if k == 0 else (start + longest, end if k < len(self.t) else np.inf)
            if used_at is None or np.searchsorted(used_at, stale[0]) < np.searchsorted(used_at, stale[1]):
                gaps.append((start, end))
        return gaps

    def _unit_remedy(self, readings: Span) -> str | None:
        """What to do, if the two spans would mostly coincide in another unit."""
        for factor in (1e3, 1e6, 1e9):
            for verb, scale in (("Divide", 1 / factor), ("Multiply", factor)):
                first, last = self.span[0] * scale, self.span[1] * scale
                shared = min(last, readings[1]) - max(first, readings[0])
                if shared > 0.7 * (max(last, readings[1]) - min(first, readings[0])):
                    return f"{verb} its times by {factor:,.0f}, and the two would match."
        return None

    def _both(self, readings: Span) -> str:
        return f"it runs {self._shown(self.span)}, and the readings {self._shown(readings)}"

    def _shown(self, span: Span) -> str:
        return f"from {self.clock.text(span[0])} to {self.clock.text(span[1])}"


def _length(span: Span) -> float:
    return span[1] - span[0]


def _regular_interval(t: np.ndarray) -> float | None:
    """The usual interval, if four in five are near it. That allows for jitter, and for samples that were dropped."""
    if len(t) <= _FEWEST_INTERVALS:
        return None
    intervals = np.diff(t)
    usual = float(np.median(intervals))
    near = np.count_nonzero((intervals > usual / 2.5) & (intervals < usual * 2.5))
    return usual if near >= 0.8 * len(intervals) else None
