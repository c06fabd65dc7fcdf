"""Each row from all the fixes: smooth, learn the size of every shock from the result, and smooth again."""

import numpy as np

from .... import api
from ....tables import geodesy
from ....tables.columns.times import usual_step
from ....tables.fixes import LEAST_ERROR, RECEIVER_ERROR
from ...shifts import ahead
from ..batch import Settings, bounds, ends, starts, total
from ..robust import OUTLIER, WeightedReadings, detrended_steps, jump_variance, reweighted, screened
from .model import (
    CALM,
    DRIFT_SECONDS,
    FASTEST_TURN,
    FEWEST_FIXES,
    HARD,
    NEARBY_FIXES,
    ORDINARY,
    TAIL,
    Shocks,
    TrackEstimate,
    is_gap,
    run,
    squared,
)
from .receiver import Quality, in_epochs
from .stops import drift_shown, find_stops

_PASSES = 5
_CORNER = 4  # seconds, and at least as many fixes
_JUMP = 3 * OUTLIER  # usual changes from one fix to the next
_DRIFT_PER_SCATTER = 1.5  # until the fixes show otherwise


def smooth(
    readings: WeightedReadings, quality: Quality, t: np.ndarray, track: np.ndarray, rows: np.ndarray, settings: Settings
) -> TrackEstimate:
    """The estimates at the times `t`, of which `rows` are the fixes'."""
    # Variances are learnt on a flat map, which is a third less work. The track itself is not found on one.
    middles = np.add(*bounds(readings.track)) // 2
    flat = readings if readings.axes == 1 else readings._replace(y=geodesy.flattened(readings.y, middles))
    flat, shocks = _learnt(flat, quality, settings)
    believed = _believed(shocks, quality, settings)
    outlier = flat.outlier
    readings = readings._replace(weight=flat.weight)
    del flat, middles

    filled, inputs = readings.among(t, track, rows, **believed._asdict())
    position, velocity, drift, cov = _smoothed(filled, Shocks(**inputs))
    variance = cov[:, 0, 0].copy()
    # A surprising fix that no others outvote, as at an end, may be a spike by as much as it pulls the track.
    odd = np.flatnonzero((readings.weight > 0) & (readings.weight < 1))
    at, weight = rows[odd], readings.weight[odd]
    leverage = weight * (cov[at, 0, 0] + 2 * cov[at, 0, 2] + cov[at, 2, 2]) / believed.noise[odd] ** 2
    pull = (readings.y[:, odd] - position[:, at] - drift[:, at]) * leverage / np.maximum(1 - leverage, 1e-9)
    variance[at] += (1 - weight) * quality.trust[odd] * squared(pull) / readings.axes
    return TrackEstimate(position, velocity, variance, outlier, shocks)


def _believed(shocks: Shocks, quality: Quality, settings: Settings) -> Shocks:
    """The shocks of the last run, which moves a fix only by what is surely its error."""
    if settings.drift is not None:
        return shocks
    # The drift has kept the agility and the noise honest. To subtract it as well would let it swallow corners.
    slip = 2 * shocks.drift**2 * np.minimum(quality.interval / DRIFT_SECONDS, 1.0)
    # Between sparse fixes it may be motion, unless they show white noise and nothing else.
    slip *= quality.is_sparse * (1 - quality.whiteness) ** 2
    jump = shocks.jump + slip * (1 - shocks.parked)
    shocks = shocks._replace(drift=np.zeros(len(jump)), jump=jump)
    if settings.noise is None:
        sure = np.hypot(np.maximum(quality.sure_scatter, LEAST_ERROR), quality.coarseness)
        shocks = shocks._replace(noise=np.where(quality.is_sparse, np.minimum(shocks.noise, sure), shocks.noise))
    return shocks


def _learnt(readings: WeightedReadings, quality: Quality, settings: Settings) -> tuple[WeightedReadings, Shocks]:
    """The weight of each fix, and the shocks."""
    readings, jump = _first_guess(readings, quality)
    learner = _ShockLearner(readings, quality, jump, settings)
    for done in range(_PASSES):
        settings.progress((done + 1) / (_PASSES + 2))
        # A manoeuvre gets the chance to raise the agility before it is taken for spikes or for noise.
        speed, pace, in_gap = learner.refine(judges_fixes=done > 0)
    readings, shocks = learner.readings, learner.shocks
    del learner

    if readings.axes == 2 and settings.diffusion is None:
        # Sparse fixes show no velocity at a fix, but a step beyond their errors is no stop.
        by_error = 2 * readings.axes * (quality.scatter**2 + quality.plain**2) * (1 + 3 * quality.whiteness)
        is_long = quality.is_sparse & (squared(np.diff(readings.y, append=0.0)) > by_error)
        shocks = shocks._replace(parked=find_stops(readings, shocks, speed, pace, in_gap | is_long))
        if settings.drift is None:
            shocks = shocks._replace(drift=shocks.drift * drift_shown(readings, shocks) ** quality.trust)
    return readings, shocks


class _ShockLearner:
    """The shocks and the fixes' weights so far. A `say` is the share of a fix that goes into one kind of shock."""

    def __init__(self, readings: WeightedReadings, quality: Quality, jump: np.ndarray, settings: Settings) -> None:
        self.readings = readings
        self.quality = quality
        self.settings = settings
        count = len(jump)
        self.dt = np.where(ends(readings.track), np.inf, np.maximum(np.diff(readings.t, append=np.inf), 1e-9))
        self.interval = usual_step(readings.t, readings.track)
        self.usual_drift = ahead(_DRIFT_PER_SCATTER * quality.scatter)
        self.corner = int(np.clip(_CORNER / np.median(quality.interval), _CORNER, NEARBY_FIXES))
        self.drift_ratio = np.ones(count)
        self.usual_agility = np.full(count, ORDINARY if settings.diffusion is None else settings.diffusion**0.5)
        self.shocks = Shocks(
            noise=quality.noise,
            drift=self.usual_drift if settings.drift is None else np.full(count, settings.drift),
            agility=self.usual_agility,
            jump=jump,
            parked=np.zeros(count),
        )

    def refine(self, judges_fixes: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Smooth, and learn from the result. Returns the speed, its variance and the steps that lie in a gap."""
        position, velocity, drift, cov = _smoothed(self.readings, self.shocks)
        pull = self.readings.weight / self.shocks.noise**2
        in_motion, in_drift = (np.maximum(pull * (cov[:, k, k] + cov[:, 0, 2]), 0.0) for k in (0, 2))
        variance = cov[:, 0, 0] + 2 * cov[:, 0, 2] + cov[:, 2, 2]
        pace = cov[:, 1, 1].copy()
        del cov
        before, after = _waits(self.readings)
        in_gap = is_gap(before * (self.readings.weight == 0) + after, self.interval)
        if self.settings.diffusion is None:
            self._learn_agility(velocity, in_motion, in_gap)
        if self.settings.drift is None:
            self._learn_drift(drift, in_drift)
        if judges_fixes:
            position += drift
            noise = self.shocks.noise**2
            if self.settings.noise is None:
                self._learn_noise(position, np.maximum(1 - pull * variance, 0.0))
            leeway = self.usual_agility * np.minimum(before, after) ** 2 / 2
            self.readings = reweighted(self.readings, position, variance, noise, leeway)
        return np.sqrt(squared(velocity)), pace, in_gap

    def _learn_agility(self, velocity: np.ndarray, say: np.ndarray, in_gap: np.ndarray) -> None:
        track = self.readings.track
        found = squared(np.diff(velocity, append=0.0)) / self.readings.axes / self.dt
        gain = _overall(found / self.shocks.agility**2, say, track)
        usual = self.usual_agility = np.maximum(self.usual_agility * np.minimum(gain, np.sqrt(gain)), CALM / 5)
        # The fixes that share a variance: a street, and then a corner.
        agility = usual * _local(found / usual**2, say, track, NEARBY_FIXES, self.corner)
        # Calm at both ends of a gap says nothing of its middle, which is as lively as the track is on the whole.
        overall = np.sqrt(total(agility**2, track) / total(np.ones(len(track)), track))
        agility = np.where(in_gap, np.maximum(agility, np.maximum(overall, 2 * CALM)), agility)
        self.shocks = self.shocks._replace(agility=np.minimum(agility, np.maximum(usual, HARD)))

    def _learn_drift(self, drift: np.ndarray, say: np.ndarray) -> None:
        track = self.readings.track
        kept = np.exp(-self.dt / DRIFT_SECONDS)
        found = squared(np.roll(drift, -1, axis=1) - kept * drift) / self.readings.axes / (1 - kept**2) * ~ends(track)
        found *= self.quality.trust / self.usual_drift**2
        say = self.quality.trust * say
        overall = _overall(found * (self.drift_ratio * self.usual_drift / self.shocks.drift) ** 2, say, track)
        self.drift_ratio = np.sqrt(overall)
        local = _local(found / overall, say, track, NEARBY_FIXES)
        self.shocks = self.shocks._replace(
            drift=np.minimum(self.usual_drift * self.drift_ratio * local, self.quality.most)
        )

    def _learn_noise(self, fitted: np.ndarray, say: np.ndarray) -> None:
        readings, quality = self.readings, self.quality
        expected = quality.scatter**2 + quality.coarseness**2
        share = quality.trust * quality.scatter**2 / expected
        found = share * np.sqrt(readings.weight) * squared(readings.y - fitted) / readings.axes / expected
        white = quality.scatter * _local(found, share * (readings.weight > 0) * say, readings.track, NEARBY_FIXES)
        self.shocks = self.shocks._replace(noise=np.hypot(white, quality.coarseness))


def _overall(found: np.ndarray, say: np.ndarray, track: np.ndarray) -> np.ndarray:
    """MacKay's update of a variance: the squared shocks found, over the number that the fixes had a say in."""
    return (total(found, track) + TAIL) / (total(say, track) + TAIL)


def _local(found: np.ndarray, say: np.ndarray, track: np.ndarray, *reaches: int) -> np.ndarray:
    """A factor on a deviation, by the same update in ever narrower windows, of which each is the prior of the next.

    A variance that is learnt from so few shocks gives them the heavy tails of Student's t.
    """
    variance = np.ones(len(track))
    for reach in reaches:
        variance = (_nearby(found, track, reach) + TAIL * variance) / (_nearby(say, track, reach) + TAIL)
    return np.sqrt(variance)


def _nearby(values: np.ndarray, track: np.ndarray, reach: int) -> np.ndarray:
    """Sums over a triangular window, within each track."""
    window = np.bartlett(2 * reach + 1)
    if track[0] == track[-1]:
        return np.convolve(values, window)[reach:-reach]
    spaced = np.arange(len(track)) + reach * (np.cumsum(starts(track)) - 1)
    return np.convolve(np.bincount(spaced, values), window)[spaced + reach]


def _first_guess(readings: WeightedReadings, quality: Quality) -> tuple[WeightedReadings, np.ndarray]:
    """Heavy tails have many optima. This starts with brief excursions as spikes, and lasting ones as jumps."""
    # A fix that says it is coarse has little weight already, and must not outvote the good ones.
    rows = np.flatnonzero(quality.coarseness < OUTLIER * np.maximum(quality.scatter, RECEIVER_ERROR))
    weight = np.ones(len(readings.t))
    jump = np.zeros(len(readings.t))
    if not len(rows):
        return readings, jump
    fine = screened(in_epochs(readings.take(rows)), NEARBY_FIXES - 1, acceleration=HARD)
    is_out = fine.weight == 0
    spell = np.cumsum(starts(fine.track) | ~is_out | ~np.roll(is_out, 1))
    first, last = bounds(spell)
    lasts = fine.t[last] - fine.t[first] > NEARBY_FIXES * usual_step(fine.t, fine.track)
    weight[rows] = ~is_out | (lasts & (last - first >= FEWEST_FIXES))
    rows = rows[weight[rows] > 0]
    used = in_epochs(readings.take(rows))
    steps, usual = detrended_steps(used)
    usual[total(np.ones(len(rows)), used.track) < FEWEST_FIXES] = 0.0  # too few to say what is usual
    size = np.linalg.norm(steps, axis=0)
    far = size > _JUMP * np.maximum(usual, RECEIVER_ERROR) + FASTEST_TURN * np.diff(used.t, prepend=0.0) ** 2 / 2
    return readings._replace(weight=weight), jump_variance(readings.t, rows[far], size[far])


def _waits(readings: WeightedReadings) -> tuple[np.ndarray, np.ndarray]:
    """The seconds from each row back to the last other fix in use, and on to the next."""
    used = readings.weight > 0
    times, tracks = np.pad(readings.t[used], 1), np.pad(readings.track[used], 1, constant_values=-1)
    seen = np.cumsum(used)
    before, after = (
        np.where(tracks[k] == readings.track, abs(times[k] - readings.t), 1e9) for k in (seen - used, seen + 1)
    )
    return before, after


def _smoothed(readings: WeightedReadings, shocks: Shocks) -> tuple[np.ndarray, ...]:
    """The position, velocity and drift, each (axes, T), and the covariance (T, 3, 3) that the axes share."""
    mean = np.empty((3, *readings.y.shape))
    for axis in range(1, len(readings.y)):  # one at a time, in a third of the memory
        mean[:, axis] = run(api.smooth, readings, shocks, axis).mean.T
    path = run(api.smooth, readings, shocks, 0)
    mean[:, 0] = path.mean.T
    return *mean, path.cov
