"""The learnt model's tracks, given the whole recording.

The causal tracks are judged as wholes, and smoothed with the camera's motion taken out.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ....compiler import jit
from ...trend import TrendBelief
from ..existence.review import Review
from ..tracks import TrackRows, Tracks
from . import noise
from .axis import smoother
from .follower import SceneFollower
from .state import ERROR, PUSH, WALK

VAGUEST = 0.08  # the deviation, over its size, beyond which a box in a gap is left out


class Evidence(NamedTuple):
    """What the smoother needs of each detection."""

    error_factor: np.ndarray
    jolt: np.ndarray
    frame: np.ndarray
    reading: np.ndarray


class Smoothed(NamedTuple):
    """A row for each track in each frame from its first detection to its last."""

    belief: TrendBelief  # each part is (rows, axes)
    frame: np.ndarray
    latest: np.ndarray  # the last detection so far
    is_gap: np.ndarray
    is_first: np.ndarray


def smoothed_tracks(
    follower: SceneFollower,
    steps: Iterable[tuple[np.ndarray, Tracks]],
    readings: np.ndarray,
    t: np.ndarray,
    times: np.ndarray,
) -> TrackRows:
    """Each track from its first detection to the last with which it was reported, under the noise learnt by the end."""
    axes, review = follower.axes, Review(follower.layout, len(t), "error_factor", "jolt")
    shift, kick, shift_var = np.zeros((3, len(times), axes.size))
    for k, (rows, _) in enumerate(steps):
        if follower.t > follower.pace.t:  # a repeat, which counts as a gap
            continue
        review.note(follower.tracks, rows)
        for out, name in ((shift, "shift"), (kick, "kick"), (shift_var, "shift_var")):
            out[k, : axes.places] = follower.learnt(name)
    camera_rate = kick.cumsum(axis=0)
    camera = (shift + np.diff(times, prepend=times[:1])[:, None] * (camera_rate - kick)).cumsum(axis=0)
    frame = times.searchsorted(t)
    history = Evidence(review["error_factor"], review["jolt"], frame, readings - camera[frame])
    rows, is_first = review.believed(frame, follower.learnt("lasted"), follower.learnt("vanished"))
    belief, at, latest, is_gap, is_first = _smoothed(follower, history, times, rows, is_first)

    id = at[is_first].argsort(kind="stable").argsort()[is_first.cumsum() - 1] + 1
    mean = np.hstack([belief.level + camera[at], (belief.rate + camera_rate[at])[:, : axes.places]])
    var = belief.var.clip(0) + shift_var[at]
    geometry, source = follower.geometry, np.where(is_gap, -1, latest)
    scales = _scales(follower, belief.level)
    is_placed = ~(is_gap & axes.is_box) | (var < VAGUEST**2 * scales)[:, : axes.places].all(axis=1)
    var += noise.repeated_error(follower.scene, axes, scales)
    found = times[at], id, geometry.position(mean), geometry.velocity(mean), geometry.std(mean, var), source
    return TrackRows._make(column[is_placed] for column in found)


def _scales(follower: SceneFollower, readings: np.ndarray) -> np.ndarray:
    """The squared unit of each axis's noise."""
    scales = np.ones(readings.shape)
    if follower.axes.is_box:
        scales[:, : follower.axes.places] = np.exp(2 * readings[:, follower.axes.places :])
    return scales


def _smoothed(
    follower: SceneFollower, history: Evidence, times: np.ndarray, rows: np.ndarray, is_first: np.ndarray
) -> Smoothed:
    """`rows` are detections in order of track and time."""
    lengths = np.where(np.roll(is_first, -1), 1, np.diff(history.frame[rows], append=0))
    latest = rows.repeat(lengths)
    since = np.arange(len(latest)) - (lengths.cumsum() - lengths).repeat(lengths)
    frame, is_gap = history.frame[latest] + since, since > 0
    is_first = is_first.repeat(lengths) & ~is_gap
    dt = np.where(is_first, 0.0, times[frame] - times[frame - 1])
    readings, axes = history.reading[latest], follower.axes
    beliefs = np.empty((axes.size, len(frame), len(TrendBelief._fields)))
    for axis, scale in enumerate(_scales(follower, readings).T):
        variances = follower.learnt("noise")[axis, :, 0]
        # A size changes slowly, so most of what seems to be its change is an error that the detector repeats.
        error = variances[ERROR] * (1 + noise.REPEATED**2 * (axis >= axes.places))
        arguments = (
            np.where(is_gap, np.nan, readings[:, axis]),
            error * scale * history.error_factor[latest],
            variances[WALK] * scale,
            variances[PUSH] * scale,
            follower.learnt("speed")[axis] * scale,
            history.jolt[latest] * (~is_gap & (axis < axes.places)),
        )
        jit.checked(smoother()(beliefs[axis], np.empty_like(beliefs[axis]), dt, *arguments))
    return Smoothed(TrendBelief(*beliefs.T), frame, latest, is_gap, is_first)
