"""A receiver's error at each step: a jitter that is new in each fix, and a part that lasts."""

from __future__ import annotations

import numpy as np

from ..shifts import ahead
from .fixes import LocalFixes
from .model import DRIFT_MEMORY
from .rig import Rig

JITTER = 0.5  # the share of a receiver's stated error that is new in each fix
FIX_MEMORY = 200.0  # s for which its slow error lasts, as the satellites and the air change
# The share of what it does not own up to that drifts smoothly. A receiver's own filter smooths the height the most.
SMOOTH = np.array([0.75, 0.75, 1.0])
MULTIPATH_MEMORY = 15.0  # s, as the buildings go by


def _jitter_scales(rig: Rig) -> np.ndarray:
    return JITTER * rig.fix_scale * np.array([1.0, 1.0, rig.height_scale])


def slow_scales(rig: Rig) -> np.ndarray:
    """On the stated errors east, north and up. A slow error is hard to see, and is taken to be no less than jitter."""
    return np.maximum(_jitter_scales(rig), np.take(rig.drift_scales, [0, 0, 1]))


def error_inputs(route: LocalFixes, rig: Rig, t: np.ndarray, latest: np.ndarray) -> dict[str, np.ndarray]:
    """The model's inputs at these times, in either order, each of which has that latest fix.

    The slow error and the multipath are one state, with the variance of their sum and its rate of change. Where the
    stated error leaps, as between a float and a fixed RTK solution, the greater error is the lesser and a new part.
    Multipath that is seen late may already have `misled` the position by as much as its size.
    """
    stated = route.std[latest]
    slow = (stated[:, :3] * slow_scales(rig)) ** 2
    smooth = SMOOTH * np.maximum(slow - (stated[:, :3] * np.maximum(_jitter_scales(rig), 1.0)) ** 2, 0.0)
    sizes = np.zeros((len(t), 3)) if rig.multipath is None else rig.multipath[latest][:, [0, 0, 1]]
    multipath = (stated[:, :3] * sizes) ** 2
    dt = abs(ahead(t) - t)[:, None]
    change = slow / FIX_MEMORY + multipath / MULTIPATH_MEMORY
    before = (route.steady_std[latest] * slow_scales(rig)) ** 2
    after = ahead(before)
    kept = np.minimum(after / before, 1.0)
    return {
        "fix_noise": stated * np.r_[_jitter_scales(rig), [rig.velocity_scale] * 3],
        "fix_kept": kept * np.exp(-dt * ahead(change / (slow + multipath))),
        "fix_walk": np.sqrt(abs(after - kept**2 * before) + 2 * dt * ahead(change - smooth / FIX_MEMORY)),
        "misled": rig.is_seen_late * stated[:, :3] * np.maximum(ahead(sizes) - sizes, 0.0),
        "fix_pace": np.sqrt(ahead(smooth / FIX_MEMORY / DRIFT_MEMORY)),
    }
