"""The learnt model's tracks, given the whole recording.

The causal tracks are judged as wholes, and smoothed with the camera's motion taken out.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ....compiler import jit
from ..tracks import TrackRows, Tracks
from . import noise
from .axis import AxisBelief, smoother
from .existence import support
from .follower import SceneFollower
from .state import ERROR, PUSH, WALK

# Where every newcomer vanishes, the log-odds that are asked of each detection and of each track.
DETECTION_COST = 1.2
TRACK_COST = 8.0
VAGUEST = 0.08  # the deviation, over its size, beyond which a box in a gap is left out


class Decisions(NamedTuple):
    """What the causal run made of each detection. The first fields are those of the track that took it."""

    key: np.ndarray
    error_factor: np.ndarray
    jolt: np.ndarray
    lead: np.ndarray
    is_shown: np.ndarray
    frame: np.ndarray
    reading: np.ndarray


class Smoothed(NamedTuple):
    """A row for each track in each frame from its first detection to its last."""

    belief: AxisBelief  # each part is (rows, axes)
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
    layout, axes = follower.layout, follower.axes
    columns = [layout.starts[name] for name in Decisions._fields[: Decisions._fields.index("frame")]]
    record = np.zeros((len(t), len(columns)))
    shift, kick, shift_var = np.zeros((3, len(times), axes.size))
    for k, (rows, _) in enumerate(steps):
        taken = layout.field(follower.tracks, "detection").astype(int)
        (hit,) = (taken >= 0).nonzero()
        record[rows[taken[hit]]] = follower.tracks[hit[:, None], columns]
        for out, name in ((shift, "shift"), (kick, "kick"), (shift_var, "shift_var")):
            out[k, : axes.places] = follower.learnt(name)
    camera_rate = kick.cumsum(axis=0)
    camera = (shift + np.diff(times, prepend=times[:1])[:, None] * (camera_rate - kick)).cumsum(axis=0)
    frame = times.searchsorted(t)
    history = Decisions._make([*record.T, frame, readings - camera[frame]])

    rows, is_first = _reported(history)
    vanished, lasted = follower.learnt("vanished").sum(), follower.learnt("lasted").sum()
    rows, is_first = _believed(history, rows, is_first, vanished / (vanished + lasted + 1))
    belief, at, latest, is_gap, is_first = _smoothed(follower, history, times, rows, is_first)

    id = at[is_first].argsort(kind="stable").argsort()[is_first.cumsum() - 1] + 1
    mean = np.hstack([belief.place + camera[at], (belief.rate + camera_rate[at])[:, : axes.places]])
    var = belief.place_var.clip(0) + shift_var[at]
    geometry, source = follower.geometry, np.where(is_gap, -1, latest)
    scales = _scales(follower, belief.place)
    is_placed = ~(is_gap & axes.is_box) | (var < VAGUEST**2 * scales)[:, : axes.places].all(axis=1)
    var += noise.repeated_error(follower.scene, axes) * scales
    found = times[at], id, geometry.position(mean), geometry.velocity(mean), geometry.std(mean, var), source
    return TrackRows._make(column[is_placed] for column in found)


def _reported(history: Decisions) -> tuple[np.ndarray, np.ndarray]:
    """The detections in order of track and time, up to each track's last reported one, and which are first."""
    track, rows = history.key, np.lexsort((history.frame, history.key))
    number = (np.diff(track[rows], prepend=-1) != 0).cumsum()
    (shown,) = history.is_shown[rows].nonzero()
    last = np.full(len(rows) + 1, -1)
    np.maximum.at(last, number[shown], shown)
    rows = rows[np.arange(len(rows)) <= last[number]]
    return rows, np.diff(track[rows], prepend=-1) != 0


def _believed(
    history: Decisions, rows: np.ndarray, is_first: np.ndarray, clutter: float
) -> tuple[np.ndarray, np.ndarray]:
    """Without the tracks, their beginnings and their runs that have too little support. `clutter` is 0 to 1."""
    number = is_first.cumsum()
    is_quiet = clutter < 0.5
    run = (is_first | (np.diff(history.frame[rows], prepend=0) > 1)).cumsum()
    worth = support(history.lead[rows], np.bincount(run)[run], np.bincount(number)[number], is_quiet)
    worth -= DETECTION_COST * clutter
    # A track starts where the evidence before it is worst, and no later than it was first reported.
    before = worth.cumsum() - worth
    shown_before = history.is_shown[rows].cumsum() - history.is_shown[rows]
    (firsts,) = is_first.nonzero()
    before[shown_before > shown_before[firsts][number - 1]] = np.inf
    is_head = np.arange(len(rows)) < np.lexsort((before, number))[firsts][number - 1]
    evidence = np.bincount(number, worth * ~is_head)
    keep = (evidence >= TRACK_COST * clutter)[number] & ~is_head
    keep &= is_quiet | (np.bincount(run, worth) > 0)[run]
    return rows[keep], np.diff(number[keep], prepend=0) != 0


def _scales(follower: SceneFollower, readings: np.ndarray) -> np.ndarray:
    """The squared unit of each axis's noise."""
    scales = np.ones(readings.shape)
    if follower.axes.is_box:
        scales[:, : follower.axes.places] = np.exp(2 * readings[:, follower.axes.places :])
    return scales


def _smoothed(
    follower: SceneFollower, history: Decisions, times: np.ndarray, rows: np.ndarray, is_first: np.ndarray
) -> Smoothed:
    """`rows` are detections in order of track and time."""
    lengths = np.where(np.roll(is_first, -1), 1, np.diff(history.frame[rows], append=0))
    latest = rows.repeat(lengths)
    since = np.arange(len(latest)) - (lengths.cumsum() - lengths).repeat(lengths)
    frame, is_gap = history.frame[latest] + since, since > 0
    is_first, dt = is_first.repeat(lengths) & ~is_gap, times[frame] - times[frame - 1]
    readings, axes = history.reading[latest], follower.axes
    beliefs = np.empty((axes.size, len(frame), len(AxisBelief._fields)))
    for axis, scale in enumerate(_scales(follower, readings).T):
        variances = follower.learnt("noise")[axis, :, 0]
        arguments = (
            np.where(is_gap, np.nan, readings[:, axis]),
            variances[ERROR] * scale * history.error_factor[latest],
            variances[WALK] * scale,
            variances[PUSH] * scale,
            follower.learnt("speed")[axis] * scale * is_first,
            history.jolt[latest] * (~is_gap & (axis < axes.places)),
        )
        jit.checked(smoother()(beliefs[axis], np.empty_like(beliefs[axis]), dt, *arguments))
    return Smoothed(AxisBelief(*beliefs.T), frame, latest, is_gap, is_first)
