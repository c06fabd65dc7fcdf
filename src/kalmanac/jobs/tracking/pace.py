"""When frames come."""

import math
from typing import NamedTuple

from .checks import require_later

FIRST_FPS = 30  # frames a second, until there are two frames
PAUSE = 4  # times both the patience and the usual interval


class Pace(NamedTuple):
    """The time of the last frame, the wait for it, and the usual interval, which is 0 until there has been one."""

    t: float = -math.inf
    dt: float = 0.0
    interval: float = 0.0
    waits: int = 0
    is_pause: bool = False  # whether the stream stopped for so long that every track has ended

    def after(self, t: float, patience: float) -> "Pace":
        last, _, interval, waits, _ = self
        require_later(last, t)
        dt = t - last if last > -math.inf else 0.0
        is_pause = interval > 0 and dt > PAUSE * max(patience, interval)
        if dt > 0:
            waits = min(waits + 1, FIRST_FPS)
            interval += (min(dt, waits * interval or dt) - interval) / waits  # one long wait is not the frame rate
        return Pace(t, dt, interval, waits, is_pause)
