"""The model of a GPS track: steady motion, seen through white noise, spikes and an error that drifts slowly."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import kalmanac as km
from kalmanac.jobs import geodesy
from kalmanac.jobs.robust import OUTLIER, Readings, jolts, jump_variance, reweighted, rows_to_fit, screened, usual_step

DRIFT_SECONDS = 30.0
# Drift and slow motion look alike, so a free fit would find no drift at all, or let it swallow stops and corners.
DRIFT_PER_NOISE = (0.7, 2.75)
# Receivers that filter their own fixes show almost no noise, and are still off by about this many metres.
UNSEEN_DRIFT = 1.0
_TYPICAL = {"noise": 3.0, "drift_per_noise": 1.0, "agility": 1.0}
_FEWEST_TO_FIT = 10
_HARD_MANOEUVRE = 4.0  # m/s in a second; what looks sharper is a jump in the fixes
_GENTLE_TURN, _HARDEST_TURN = 0.5, 20.0  # m/s²
_MOST_SPARSE_NOISE = 5.0
_LONGEST_SPIKE = 30
_ACTIVITY_ROWS, _ACTIVITY_PRIOR = 31, 3.0


class Axis(NamedTuple):
    position: float
    velocity: float
    drift: float


@dataclass(frozen=True)
class Track:
    """Arrays are (T,), in degrees, metres and m/s. `noise`, `drift` and `agility` are the fitted figures."""

    lat: np.ndarray
    lon: np.ndarray
    std: np.ndarray
    speed: np.ndarray
    course: np.ndarray
    outlier: np.ndarray
    repeats: int
    jumps: int
    noise: float
    drift: float
    agility: float


def _drift(noise: Any, drift_per_noise: Any) -> Any:
    return np.hypot(noise * drift_per_noise, UNSEEN_DRIFT)


def axis_model(noise: Any, drift_per_noise: Any, agility: Any) -> Any:
    """One axis of a track. `noise` is in metres, and `agility` is the typical change of velocity in a second."""
    drift = _drift(noise, drift_per_noise)

    def move(axis: Axis, dt: float, activity: float, jump: float) -> Any:
        kept = np.exp(-dt / DRIFT_SECONDS)
        push, wander = agility * np.sqrt(activity * dt), drift * np.sqrt(1 - kept * kept)
        shift = np.sqrt((push * dt) ** 2 / 12 + jump)
        factor = np.array([[push * dt / 2, shift, 0.0], [push, 0.0, 0.0], [0.0, 0.0, wander]])
        return km.Gaussian(Axis(axis.position + axis.velocity * dt, axis.velocity, kept * axis.drift), factor=factor)

    def receiver(axis: Axis, doubt: float) -> Any:
        return km.Gaussian(axis.position + axis.drift, var=noise * noise * doubt)

    return km.Model(km.Gaussian(Axis(0.0, 0.0, 0.0), std=[1e7, 1e3, drift]), move, receiver)


def smooth_fixes(t: np.ndarray, lat: np.ndarray, lon: np.ndarray) -> Track:
    """Smooth fixes at sorted times in seconds. All three are (T,), with NaN for a row that has no fix."""
    points = geodesy.to_metres(lat, lon)
    unchanged, stale = _repeats(t, points)
    points[:, stale] = np.nan
    readings, activity = screened(t, points, _LONGEST_SPIKE), np.ones(len(t))
    jump = _jumps(readings)
    for _ in range(2):
        figures = _fit(readings, activity, jump, unchanged)
        model, noise = axis_model(**figures), figures["noise"] ** 2
        for is_settled in (False, True, True):
            mean, cov = _smoothed(readings, model, activity=activity, jump=jump)
            with_fix = cov[:, 0, 0] + cov[:, 0, 2]
            say = readings.weight * with_fix / noise
            activity = _activity(t, mean[..., 1] / figures["agility"], say)
            activity = np.minimum(activity, max(1.0, _HARD_MANOEUVRE / figures["agility"]) ** 2)
            if is_settled:  # a manoeuvre gets the chance to raise the activity before it is taken for spikes
                variance = with_fix + cov[:, 0, 2] + cov[:, 2, 2]
                leeway = figures["agility"] * _time_alone(readings) ** 2 / 2
                readings = reweighted(readings, mean[..., 0] + mean[..., 2], variance, noise, leeway, axes=2)
    mean, cov = _smoothed(readings, model, activity=activity, jump=jump)
    lat, lon = geodesy.to_degrees(mean[..., 0])
    east, north = geodesy.east_north(mean[..., 1], lat, lon)
    return Track(
        lat=lat,
        lon=lon,
        std=np.sqrt(cov[:, 0, 0]),
        speed=np.hypot(east, north),
        course=np.degrees(np.arctan2(east, north)) % 360,
        outlier=readings.outlier,
        repeats=int(stale.sum()),
        jumps=int(np.count_nonzero(jump)),
        noise=figures["noise"],
        drift=float(_drift(figures["noise"], figures["drift_per_noise"])),
        agility=figures["agility"] * float(np.sqrt(activity.mean())),
    )


def _smoothed(readings: Readings, model: Any, **inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of each axis (3, T, 3), and the covariance (T, 3, 3) that the axes share."""

    def along(axis: int) -> Any:  # one at a time, in a third of the memory
        return readings._replace(y=readings.y[[axis]]).run(km.smooth, model, **inputs)

    means = [along(0).mean, along(1).mean, (last := along(2)).mean]
    return np.stack(means), last.cov


def _jumps(readings: Readings) -> np.ndarray:
    """Lets the track break where the fixes move for good, as no vehicle could: logs were joined, or a lock regained."""
    rows = np.flatnonzero(readings.weight > 0)
    t = readings.t[rows]
    steps, usual = jolts(t, readings.y[:, rows])
    size = np.linalg.norm(steps, axis=0)
    leaps = size > 3 * OUTLIER * np.maximum(usual, UNSEEN_DRIFT) + _HARDEST_TURN * np.diff(t) ** 2 / 2
    return jump_variance(readings.t, rows[1:][leaps], size[leaps])


def _time_alone(readings: Readings) -> np.ndarray:
    """The seconds from each row to the nearest other fix in use."""
    used = np.flatnonzero(readings.weight > 0)
    times, rows = np.concatenate([[-np.inf], readings.t[used], [np.inf]]), np.arange(len(readings.t))
    before, after = times[np.searchsorted(used, rows)], times[np.searchsorted(used, rows, side="right") + 1]
    return np.minimum(readings.t - before, after - readings.t)


def _repeats(t: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows that repeat the fix before, and those of them that a logger wrote while waiting for the next one."""
    seen = np.flatnonzero(~np.isnan(points[0]))
    is_new = np.append(True, np.diff(points[:, seen]).any(axis=0))
    unchanged, stale = np.zeros((2, len(t)), bool)
    unchanged[seen] = ~is_new
    starts = np.flatnonzero(is_new)
    if len(starts) >= _FEWEST_TO_FIT and np.median(np.diff(starts)) > 1:
        # A fix that stands for longer than two updates is no longer stale: the receiver is saying that it has stopped.
        age = t[seen] - t[seen[starts]][np.cumsum(is_new) - 1]
        stale[seen] = ~is_new & (age < 2 * usual_step(t[seen[starts]]))
    return unchanged, stale


def _fit(readings: Readings, activity: np.ndarray, jump: np.ndarray, unchanged: np.ndarray) -> dict[str, float]:
    rows = rows_to_fit((readings.weight > 0) & ~unchanged)  # a pinned position would pass for a perfect receiver
    if len(rows) < _FEWEST_TO_FIT:
        return _TYPICAL
    sample = readings.take(rows)
    sample = sample._replace(y=geodesy.flattened(sample.y))
    scatter = _scatter(sample)
    noises, drifts = (min(0.01, scatter / 2), 100 * scatter), DRIFT_PER_NOISE
    if _GENTLE_TURN * usual_step(sample.t) ** 2 / 2 > scatter:
        # Between sparse fixes a corner looks like noise, and to smooth it away is the worse mistake.
        scatter = min(scatter, _MOST_SPARSE_NOISE)
        noises, drifts = (min(_TYPICAL["noise"], scatter / 2), scatter), (DRIFT_PER_NOISE[0], 1.0)

    def build(
        noise: Any = km.Between(0.9 * scatter, *noises),
        drift_per_noise: Any = km.Between(0.9, *drifts),
        agility: Any = km.Positive(_TYPICAL["agility"]),
    ) -> Any:
        return axis_model(noise, drift_per_noise, agility)

    found = sample.run(km.fit, build, activity=activity[rows], jump=np.add.reduceat(jump, rows)).params
    figures = {name: float(value) for name, value in found.items()}
    return figures | {"agility": max(figures["agility"], 0.01)}  # what stood still in the sample may move elsewhere


def _scatter(sample: Readings) -> float:
    """The white noise that would explain how far the calmest fifth of the fixes lie from between their neighbours."""
    t, y = sample.t, sample.y
    share = (t[1:-1] - t[:-2]) / np.maximum(t[2:] - t[:-2], 1e-9)
    off = np.linalg.norm(y[:, 1:-1] - (1 - share) * y[:, :-2] - share * y[:, 2:], axis=0)
    rayleigh = np.sqrt(-2 * np.log(0.8))
    return max(float(np.quantile(off / np.sqrt(1 + share**2 + (1 - share) ** 2), 0.2)) / rayleigh, 0.02)


def _activity(t: np.ndarray, velocity: np.ndarray, say: np.ndarray) -> np.ndarray:
    """How much livelier than the fitted agility the track is around each row: low when parked, high in corners.

    This is MacKay's update, taken locally: the velocity changes (3, T) that were found, over the number of changes
    that the fixes had a say in.
    """
    found = np.sum(np.diff(velocity) ** 2, axis=0) / 2 / np.maximum(np.diff(t), 1e-9)
    window = np.bartlett(2 * _ACTIVITY_ROWS + 1)

    def nearby(values: np.ndarray) -> np.ndarray:
        return np.convolve(values, window)[_ACTIVITY_ROWS:-_ACTIVITY_ROWS] + _ACTIVITY_PRIOR

    return nearby(np.append(found, 0.0)) / nearby(np.maximum(say, 0.0))
