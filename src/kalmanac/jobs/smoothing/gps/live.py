"""Each row from the fixes up to it. The filter weighs rest, cruise and manoeuvre, and reads fixes as Student's t."""

from collections.abc import Callable, Iterator

import numpy as np

from .... import api
from ....model.gaussian import Gaussian
from ....model.model import Model
from ....model.student import StudentT
from ....model.switching import Switching
from ....tables.fixes import RECEIVER_ERROR
from ...shifts import ahead
from ..batch import Settings, bounds, so_far, starts, within
from ..causal import MEDIAN_SIZE, recent_median
from ..robust import OUTLIER, WeightedReadings
from .model import ANY_SPEED, BELIEVED, DRIFT_SECONDS, FEWEST_FIXES, ORDINARY, TAIL, Shocks, TrackEstimate, moved
from .receiver import NEARBY_FIXES, REFLECTION, Quality, in_epochs, roughness
from .shrinkage import recent_mean, share_by_stein, share_in_hindsight

_CRUISE, _MANOEUVRE = 0.3, 3.0  # m/s in a second
_BLIND = 5.0  # s without a fix
_STAY = 0.99  # the chance that a kind of motion lasts until the next fix
_LIGHT_TAIL = 10.0  # degrees of freedom
_VAGUE_SPEED = 15.0  # m/s of error, with which a speed says nothing


def follow(
    readings: WeightedReadings, quality: Quality, t: np.ndarray, latest: np.ndarray, settings: Settings
) -> TrackEstimate:
    """The estimates at the times `t`, each of which comes at or after the fix `latest`."""
    track = readings.track
    axes = len(readings.y)
    count = len(readings.t)
    noise = np.hypot(quality.scatter, quality.coarseness)
    drift = quality.scatter if settings.drift is None else np.full(count, settings.drift)
    jump, is_spike, is_wild = _leaps(in_epochs(readings), noise)
    # A heavy tail holds back from a sharp turn as it does from a spike, so it is kept for fixes that no turn explains.
    tail = np.where(is_wild, TAIL, _LIGHT_TAIL)
    # Until a few fixes agree, any of them may be a spike, so the track follows each and commits to no velocity.
    earlier = np.arange(count) - bounds(track)[0]
    unsettled = ANY_SPEED * (earlier < FEWEST_FIXES - 1)
    inputs = {"noise": noise, "drift": ahead(drift), "jump": jump, "unsettled": unsettled, "tail": tail}
    inputs["may_rest"] = 1.0 * (earlier > FEWEST_FIXES)
    inputs["turning"] = quality.turning * np.sqrt(quality.interval)
    model = _model(axes, settings.diffusion)

    origin = readings.y[:, bounds(track)[0]]
    y = np.where(is_spike, np.nan, readings.y - origin).T
    mean = np.empty((count, 3 * axes))
    place, pace, pull = np.empty((3, count))
    done = 0
    for rows, is_own in _side_by_side(track):
        given = {name: values[rows] for name, values in inputs.items()}
        path = api.filter(model, np.where(is_own[..., None], y[rows], np.nan), readings.t[rows], inputs=given)
        mean[rows[is_own]] = path.mean[is_own]
        cov = np.einsum("stiaja->ijast", path.cov.reshape(*rows.shape, 3, axes, 3, axes))
        place[rows[is_own]], pace[rows[is_own]] = (cov[k, k].max(axis=0)[is_own] for k in (0, 1))
        pull[rows[is_own]] = (cov[0, 0] + cov[0, 2]).mean(axis=0)[is_own]
        del path, cov
        done += int(is_own.sum())
        settings.progress(done / count)
    position, velocity, error = mean.T.reshape(3, axes, count)
    position += origin

    residual = readings.y - position - error
    size = np.linalg.norm(residual, axis=0)
    outlier = is_spike | (size > OUTLIER * noise)
    place += (outlier & ~is_spike) * size**2 / readings.axes  # it may yet prove right
    place += _unconfirmed(readings, earlier) ** 2 * quality.trust
    # Residuals that keep their direction are drift that was taken for motion, or motion that is followed too slowly.
    persistence = _persistence(residual / np.where((size > 0) & (quality.coarseness == 0), size, np.inf), track)
    unseen = np.zeros(count)
    if settings.drift is None:
        unseen = persistence * quality.scatter**2 * DRIFT_SECONDS / quality.interval
        unseen = np.minimum(unseen, quality.most**2)
        # The filter's correction to a fix is made only as far as the earlier ones have helped.
        is_fair = ~is_spike & (quality.coarseness < quality.scatter)
        is_tame = is_fair & ~is_wild
        correction = position + (1 - BELIEVED) * error * is_tame - readings.y
        removed = quality.scatter**2 * np.clip(1 - pull / noise**2, 0, 1)
        share = np.minimum(
            np.where(is_tame, share_by_stein(readings, correction * is_tame, removed * is_tame), 1.0),
            share_in_hindsight(readings, correction * is_fair, quality.scatter),
        )
        share[~is_fair] = 1.0
        position = readings.y + share * correction
        outlier &= share > 1 / 2  # a fix that mostly stands was not left out
    age = t - readings.t[latest]
    unwatched = (settings.diffusion or ORDINARY**2) * age**3 / 3
    spread = (np.sqrt(place[latest]) + age * np.sqrt(pace[latest])) ** 2 + unwatched + unseen[latest]
    none = np.zeros(count)
    shocks = Shocks(noise, np.sqrt(drift**2 + unseen), np.full(count, np.nan), none, none)
    velocity = _shown(velocity, pace, readings, noise)[:, latest]
    return TrackEstimate(position[:, latest] + np.nan_to_num(velocity) * age, velocity, spread, outlier, shocks)


def _shown(velocity: np.ndarray, variance: np.ndarray, readings: WeightedReadings, noise: np.ndarray) -> np.ndarray:
    """Until the filter first knows the velocity, that of the last two fixes, or NaN if they came too close to tell."""
    rows = np.flatnonzero(so_far(variance < _VAGUE_SPEED**2, readings.track) == 0)
    rows = rows[rows - bounds(readings.track)[0][rows] < NEARBY_FIXES]
    waits = np.where(starts(readings.track)[rows], 0.0, readings.t[rows] - readings.t[rows - 1])
    waits[np.hypot(noise[rows], noise[rows - 1]) >= _VAGUE_SPEED * waits] = np.nan
    shown = velocity.copy()
    shown[:, rows] = (readings.y[:, rows] - readings.y[:, rows - 1]) / waits
    return shown


def _model(axes: int, diffusion: float | None) -> Model:
    """All the axes at once, since a wild fix or a manoeuvre is one for them all."""

    def mode(agility: float, parked: float = 0.0, turns: float = 0.0) -> Callable[..., Gaussian]:
        def move(
            state: np.ndarray, dt: float, drift: float, jump: float, unsettled: float, turning: float, may_rest: float
        ) -> Gaussian:
            creep = parked * _CRUISE**2 * dt**3 / 3  # between sparse fixes, nothing is known to hold still
            return moved(state, dt, agility + unsettled + turns * turning, drift, jump + creep, parked * may_rest, 0.0)

        return move

    def receive(state: np.ndarray, noise: float, tail: float) -> StudentT:
        return StudentT(state[:axes] + state[2 * axes :], scale=noise, df=tail)

    prior = Gaussian(np.zeros(3 * axes), std=np.repeat([REFLECTION, ANY_SPEED, 0.0], axes))
    if diffusion is not None:
        return Model(prior, mode(diffusion**0.5), receive)
    modes = [mode(0.0, parked=1.0), mode(_CRUISE), mode(_MANOEUVRE, turns=1.0)]
    return Model(prior, Switching(modes, _STAY * np.eye(len(modes)) + (1 - _STAY) / len(modes)), receive)


def _side_by_side(track: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The rows (S, T) of tracks of like length, padded with their last, and which of them are no padding."""
    first = np.flatnonzero(starts(track))
    sizes = np.diff(first, append=len(track))
    octaves = np.log2(sizes).astype(int)
    for octave in np.unique(octaves):
        begin, size = first[octaves == octave, None], sizes[octaves == octave, None]
        steps = np.arange(size.max())
        yield begin + np.minimum(steps, size - 1), steps < size


def _leaps(readings: WeightedReadings, noise: np.ndarray) -> tuple[np.ndarray, ...]:
    """The input `jump`, the fixes to leave out, and those at or just after a wild one.

    A heavy tail alone would follow a real leap several fixes late.
    """
    t, y, _, track = readings
    rows = np.arange(len(t))
    first = bounds(track)[0]
    waits = np.where(starts(track), 0.0, np.diff(t, prepend=0.0))
    spans = np.where(waits > 0, waits, np.nan)
    steps = np.diff(y, prepend=0.0) / spans
    velocity = np.nan_to_num([np.roll(recent_median(step, track, FEWEST_FIXES), 1) for step in steps])
    lag = t - t[np.maximum(rows - FEWEST_FIXES // 2 - 1, first)]  # of that median
    # A velocity from fixes that came close together is mostly their noise.
    baseline = within(track, spans, lambda x: x.rolling_quantile(0.5, "lower", FEWEST_FIXES, min_samples=1).shift())
    misled = np.nan_to_num(noise * waits / baseline) / FEWEST_FIXES

    def miss(back: int) -> tuple[np.ndarray, np.ndarray]:
        """How far each fix lies from where an earlier one led, in metres and in deviations of noise and motion."""
        earlier = np.maximum(rows - back, first)
        metres = np.linalg.norm(y - y[:, earlier] - velocity * (t - t[earlier]), axis=0)
        variance = noise**2 + noise[earlier] ** 2 + (ORDINARY * waits * lag) ** 2 + misled**2
        # Nor is a fix wild if most miss by as much: that is how this vehicle turns.
        usual = recent_median(metres, track, NEARBY_FIXES) / MEDIAN_SIZE[readings.axes]
        return metres, metres / np.sqrt(readings.axes * np.maximum(variance, usual**2)) * (rows - first >= FEWEST_FIXES)

    metres, deviations = miss(1)
    is_leap = deviations > OUTLIER
    is_wild = within(track, deviations, lambda x: x.rolling_max(FEWEST_FIXES, min_samples=1)) > OUTLIER / 2
    # A receiver that filters its own fixes does not spike: it leaps when it corrects itself, and that is rare.
    lately = within(track, 1.0 * is_leap, lambda x: x.rolling_sum(2 * NEARBY_FIXES, min_samples=1))
    is_correction = (noise < RECEIVER_ERROR / 2) & (lately <= 2)
    # Beyond any reflection, a spike and a jump differ only at the next fix. Until then the track holds on, in doubt.
    is_far = is_leap & (metres > REFLECTION)
    is_new = np.linalg.norm(np.diff(y, prepend=0.0), axis=0) > 0
    is_proven = so_far(is_new, track) > FEWEST_FIXES  # one stale fix proves nothing
    is_spike = np.logical_and.reduce([is_far, is_proven, *(miss(back)[1] > OUTLIER for back in range(2, FEWEST_FIXES))])
    # Just after a gap the prediction is too vague to doubt a fix by.
    is_wild &= within(track, waits, lambda x: x.rolling_max(FEWEST_FIXES // 2 + 1, min_samples=1)) <= _BLIND
    return ahead((is_far | (is_leap & is_correction)) * metres**2), is_spike, is_wild


def _unconfirmed(readings: WeightedReadings, earlier: np.ndarray) -> np.ndarray:
    """How far each of a track's first fixes lies from where those before it lead. Any of them may be the spike."""
    rows = np.flatnonzero(earlier < FEWEST_FIXES)
    step, bend = (roughness(in_epochs(readings.take(rows)), order) for order in (1, 2))
    miss = np.zeros(len(earlier))
    miss[rows] = np.nan_to_num(np.where(np.isnan(bend), step, bend))
    return miss


def _persistence(directions: np.ndarray, track: np.ndarray) -> np.ndarray:
    """The recent correlation of some unit vectors, summed over all lags as if it decayed steadily. It is at most 1."""
    cosine = np.sum(directions * np.roll(directions, 1, axis=1), axis=0) * ~starts(track)
    recent = np.maximum(recent_mean(cosine, track), 0.0)
    return recent / np.maximum(1 - recent, recent)
