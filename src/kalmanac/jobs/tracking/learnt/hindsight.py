"""The learnt model's tracks, given the whole recording.

The causal tracks are cut at their gaps. The pieces are smoothed, joined again by how well both ends agree, judged as
wholes, and smoothed once more. All of it is done with the camera's motion taken out.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ....compiler import jit
from ....model.gaussian import Gaussian
from ..assignment import assign
from ..gating import nearby
from ..tracks import TrackRows, Tracks
from . import noise
from .axis import AxisBelief, smoother
from .existence import GAP_ENDS, LASTING, MISS_COST, STREAK
from .follower import SceneFollower
from .prediction import NARROW_GATE
from .state import BOX_BIAS, ERROR, PUSH, STRONG, WALK

CAUSAL_ODDS = 30.0  # against a join that the causal run did not make
DOUBT_COST = 2.0  # log-odds against a track for each detection with a score whose newcomers all vanish
VAGUEST = 0.08  # the deviation, over its size, beyond which a box in a gap is left out


class History(NamedTuple):
    """What the causal run made of each detection. The first fields are those of the track that took it."""

    key: np.ndarray
    error_factor: np.ndarray
    jolt: np.ndarray
    roughness: np.ndarray
    lead: np.ndarray
    doubt: np.ndarray
    is_shown: np.ndarray
    frame: np.ndarray
    reading: np.ndarray
    label: np.ndarray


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
    columns = [layout.starts[name] for name in History._fields[: History._fields.index("frame")]]
    record, labels = np.zeros((len(t), len(columns))), np.full(len(t), None)
    shift, kick, shift_var = np.zeros((3, len(times), axes.size))
    for k, (rows, _) in enumerate(steps):
        taken = layout.field(follower.tracks, "detection").astype(int)
        (hit,) = (taken >= 0).nonzero()
        record[rows[taken[hit]]] = follower.tracks[hit[:, None], columns]
        if len(follower.votes.key):
            labels[rows[taken[hit]]] = follower.votes.label[hit]
        for out, name in ((shift, "shift"), (kick, "kick"), (shift_var, "shift_var")):
            out[k, : axes.places] = follower.learnt(name)
    camera_rate = kick.cumsum(axis=0)
    camera = (shift + np.diff(times, prepend=times[:1])[:, None] * (camera_rate - kick)).cumsum(axis=0)
    frame = times.searchsorted(t)
    history = History._make([*record.T, frame, readings - camera[frame], labels])

    rows, is_first = _reported(history, np.lexsort((frame, history.key)), history.key)
    is_first |= np.diff(frame[rows], prepend=0) > STREAK
    track = np.zeros(len(t), int)
    if len(rows):
        pieces = _smoothed(follower, history, times, rows, is_first)
        track[rows] = _joined(follower, history, times, pieces)[is_first.cumsum() - 1]
    rows, is_first = _reported(history, rows[np.lexsort((frame[rows], track[rows]))], track)
    rows, is_first = _believed(history, rows, is_first)
    belief, at, latest, is_gap, is_first = _smoothed(follower, history, times, rows, is_first)

    id = at[is_first].argsort(kind="stable").argsort()[is_first.cumsum() - 1] + 1
    mean = np.hstack([belief.place + camera[at], (belief.rate + camera_rate[at])[:, : axes.places]])
    var = belief.place_var.clip(0) * history.roughness[latest, None] + shift_var[at]
    geometry, source = follower.geometry, np.where(is_gap, -1, latest)
    is_placed = np.ones(len(at), bool)
    if axes.is_box:
        scales = _scales(follower, belief.place)
        is_placed = ~is_gap | (var < VAGUEST**2 * scales)[:, : axes.places].all(axis=1)
        var += BOX_BIAS**2 * scales
    found = times[at], id, geometry.position(mean), geometry.velocity(mean), geometry.std(mean, var), source
    return TrackRows._make(column[is_placed] for column in found)


def _reported(history: History, rows: np.ndarray, track: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of detections in order of track and time, those up to each track's last reported one, and which are first."""
    number = (np.diff(track[rows], prepend=-1) != 0).cumsum()
    (shown,) = history.is_shown[rows].nonzero()
    last = np.full(len(rows) + 1, -1)
    np.maximum.at(last, number[shown], shown)
    rows = rows[np.arange(len(rows)) <= last[number]]
    return rows, np.diff(track[rows], prepend=-1) != 0


def _believed(history: History, rows: np.ndarray, is_first: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Without the tracks, and the beginnings of tracks, whose weak scores and gaps outweigh their good scores."""
    number = is_first.cumsum()
    missed = np.where(is_first, 0, np.diff(history.frame[rows], prepend=0) - 1)
    support = history.lead[rows] - history.doubt[rows] * (MISS_COST * np.minimum(missed, STREAK) + DOUBT_COST)
    # A track starts where the evidence before it is worst, and no later than it was first reported.
    before = support.cumsum() - support
    shown_before = history.is_shown[rows].cumsum() - history.is_shown[rows]
    (firsts,) = is_first.nonzero()
    before[shown_before > shown_before[firsts][number - 1]] = np.inf
    is_head = np.arange(len(rows)) < np.lexsort((before, number))[firsts][number - 1]
    evidence = np.bincount(number, support * ~is_head)
    keep = (evidence >= 0)[number] & ~is_head
    return rows[keep], np.diff(number[keep], prepend=0) != 0


def _scales(follower: SceneFollower, readings: np.ndarray) -> np.ndarray:
    """The squared unit of each axis's noise."""
    scales = np.ones(readings.shape)
    if follower.axes.is_box:
        scales[:, : follower.axes.places] = np.exp(2 * readings[:, follower.axes.places :])
    return scales


def _smoothed(
    follower: SceneFollower, history: History, times: np.ndarray, rows: np.ndarray, is_first: np.ndarray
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


def _joined(follower: SceneFollower, history: History, times: np.ndarray, pieces: Smoothed) -> np.ndarray:
    """The track of each piece, as the number of that track's first piece."""
    (firsts,), (lasts,) = pieces.is_first.nonzero(), np.roll(pieces.is_first, -1).nonzero()
    places, variances = follower.axes.places, follower.learnt("noise")[..., 0]
    scales = _scales(follower, pieces.belief.place[lasts])
    start, end = times[pieces.frame[firsts]], times[pieces.frame[lasts]]

    def carried(piece: np.ndarray | slice, dt: np.ndarray) -> AxisBelief:
        belief = AxisBelief(*(part[lasts[piece]] for part in pieces.belief))
        return belief.moved(dt[:, None], variances[:, WALK] * scales[piece], variances[:, PUSH] * scales[piece])

    # Pieces that start soon after an end, and near its path.
    half = np.full(len(lasts), max(follower.patience, STREAK * follower.learnt("interval")) / 2)
    middle = carried(slice(None), half)
    reach = abs(middle.rate) * half[:, None] + np.minimum(
        NARROW_GATE * np.sqrt(middle.place_var), follower.learnt("spacing")
    )
    space = Gaussian(np.zeros(1 + places), std=1).space
    expected, starts = np.c_[end + half, middle.place[:, :places]], np.c_[start, pieces.belief.place[firsts, :places]]
    before, after = nearby(space, expected, np.c_[half, reach[:, :places]], starts)
    # The causal run's own joins are always considered.
    key = history.key[pieces.latest[firsts]]
    (own,) = (key[:-1] == key[1:]).nonzero()
    labels = history.label[pieces.latest[lasts]]
    is_other = (start[after] > end[before]) & (labels[before] == labels[after])
    is_other &= (key[before] != key[after]) | (after != before + 1)
    before, after = np.r_[own, before[is_other]], np.r_[own + 1, after[is_other]]

    expected, found = (
        carried(before, start[after] - end[before]),
        AxisBelief(*(x[firsts[after]] for x in pieces.belief)),
    )
    speeds = follower.learnt("speed") * scales[before]
    missed = pieces.frame[firsts[after]] - pieces.frame[lasts[before]] - 1
    gap = np.searchsorted(GAP_ENDS, missed).clip(max=len(GAP_ENDS) - 1)
    prior = follower.learnt("detect")[STRONG, gap] / (1 - follower.learnt("returns")[STRONG, gap] + 1 / LASTING)
    density = len(firsts) / len(times) / follower.learnt("volume")
    odds = prior * _agreement(expected, found, speeds, places) / density
    odds[len(own) :] /= CAUSAL_ODDS
    chosen = assign(before, after, np.log(np.maximum(odds, 1)), len(lasts), len(lasts))

    track = np.arange(len(lasts))
    track[after[chosen]] = before[chosen]
    while (track != track[track]).any():
        track = track[track]
    return track


def _agreement(expected: AxisBelief, found: AxisBelief, speeds: np.ndarray, places: int) -> np.ndarray:
    """The density of one piece's start given another's end, over that of a newcomer's rates."""
    place, rate = found.place - expected.place, found.rate - expected.rate
    place_var, cross, rate_var = (a + b for a, b in zip(expected[2:], found[2:], strict=True))
    rate, rate_var = (x[:, :places] for x in (rate - cross / place_var * place, rate_var - cross**2 / place_var))
    errors, variances = np.c_[place, rate], np.c_[place_var, rate_var]
    joined = noise.density((errors**2 / variances).sum(axis=1), variances.prod(axis=1), errors.shape[1])
    spread = (speeds + found.rate_var)[:, :places]
    return np.asarray(
        joined / noise.density((found.rate[:, :places] ** 2 / spread).sum(axis=1), spread.prod(axis=1), places)
    )
