"""How noisy a GPS receiver is, and how much it drifts, from short windows of its fixes.

In a fit of a whole drive the corners swamp the drift, and it comes out as nothing. Here each window may move as calmly
or as wildly as it likes, so the stops and straights, where drift shows, are the ones that decide.
"""

from typing import NamedTuple

import numpy as np

from ....tables.columns.times import usual_step
from ..batch import Settings, bounds
from ..robust import WeightedReadings, off_chord

DRIFT_SECONDS = 30.0
USUAL_NOISE = 3.0  # metres
_WINDOW_ROWS, FEWEST_ROWS, _MOST_WINDOWS = 20, 5, 120
_AGILITIES = np.geomspace(0.01, 8, 8)  # m/s in a second, from parked to aerobatic
_DRIFT_PER_NOISE = np.geomspace(0.6, 8, 9)
# With longer than this between fixes a corner looks like noise, and to smooth it away is the worse mistake.
SPARSE_SECONDS, MOST_SPARSE_NOISE = 8.0, 5.0


class Receiver(NamedTuple):
    """Metres along each axis. `agility` is the track's typical change of velocity in a second, in m/s."""

    noise: float
    drift: float
    agility: float


def usual_drift(noise: np.ndarray) -> np.ndarray:
    """The drift to expect. Among buildings, reflections raise the noise, and the drift more so."""
    return noise * np.clip(noise / USUAL_NOISE, 1.3, 3.0)


def measure(readings: WeightedReadings, accuracy: np.ndarray, settings: Settings) -> Receiver:
    """The posterior means, on a log scale. `accuracy` (T,) is a factor on each fix's noise."""
    rows = _windows(readings.track)
    if not rows.size:
        noise = settings.noise or USUAL_NOISE
        return Receiver(noise, noise if settings.drift is None else settings.drift, 1.0)
    scatter = max(float(np.nanmedian(off_chord(readings) / accuracy)), 0.02)
    is_sparse = usual_step(readings.t, readings.track) > SPARSE_SECONDS and len(readings.t) > _WINDOW_ROWS
    most = min(2 * scatter, MOST_SPARSE_NOISE) if is_sparse else 2 * scatter
    noises = np.geomspace(min(scatter / 6, 1.0), most, 24) if settings.noise is None else np.array([settings.noise])
    logliks = _logliks(readings.t[rows], readings.y[:, rows], accuracy[rows], noises, readings.axes)
    belief, shares = _over_agilities(logliks.swapaxes(1, 2))
    belief = belief * len(np.unique(rows)) / rows.size  # windows overlap, and each fix counts once
    agility = np.sqrt(shares @ _AGILITIES**2)
    noise, ratio = np.meshgrid(np.log(noises), np.log(_DRIFT_PER_NOISE))
    if is_sparse:
        belief /= len(rows)  # most of what it shows is the motion
        belief[noise + ratio > np.log(MOST_SPARSE_NOISE) + max(0, noise.min())] = -np.inf
    belief -= (noise - np.log(USUAL_NOISE)) ** 2 / 2 + (noise + ratio - np.log(usual_drift(np.exp(noise)))) ** 2 / 0.3
    belief = np.exp(belief - belief.max())
    found, drift = (float(np.exp(np.average(values, weights=belief))) for values in (noise, noise + ratio))
    return Receiver(found, drift if settings.drift is None else settings.drift, float(agility.flat[belief.argmax()]))


def _over_agilities(logliks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From (..., W, agilities), the log-likelihood of all windows, and the share of them that has each agility."""
    windows, kinds = logliks.shape[-2:]
    best = logliks.max(axis=-1, keepdims=True)
    odds = np.exp(logliks - best)
    shares = np.full((*logliks.shape[:-2], kinds, 1), 1 / kinds)
    for _ in range(10):  # expectation-maximisation
        counts = shares * (odds.swapaxes(-1, -2) @ (1 / (odds @ shares)))
        shares = (counts + 0.02) / (windows + 0.02 * kinds)
    return (best + np.log(odds @ shares)).sum(axis=(-1, -2)), shares[..., 0]


def _windows(track: np.ndarray) -> np.ndarray:
    """The rows (W, n) of a bounded number of overlapping windows, from start to end, that each lie in one track."""
    first, last = bounds(track)
    length = int(np.median(last - first + 1)) if len(track) else 1
    size = length // -(-length // _WINDOW_ROWS)  # so that little of a short track is left over
    if size < FEWEST_ROWS:
        return np.zeros((0, 0), int)
    rows = np.arange(len(track))
    begins = rows[((rows - first) % (size // 3) == 0) & (rows + size - 1 <= last)]
    return begins[:: -(-len(begins) // _MOST_WINDOWS), None] + np.arange(size)


def _logliks(t: np.ndarray, y: np.ndarray, accuracy: np.ndarray, noises: np.ndarray, axes: int) -> np.ndarray:
    """The log-likelihood of what a straight line leaves of each window: (drift ratios, W, noises, agilities)."""
    t, y = t - t[:, :1], (y - y[..., :1]).transpose(1, 2, 0)
    bends = np.linalg.qr(np.stack([np.ones_like(t), t], axis=-1), mode="complete").Q[..., 2:].swapaxes(-1, -2)
    early, late = np.minimum(t[:, None], t[..., None]), np.maximum(t[:, None], t[..., None])
    motion, drift = early**2 * (3 * late - early) / 6, np.exp((early - late) / DRIFT_SECONDS)
    error = _DRIFT_PER_NOISE[:, None, None, None] ** 2 * drift + np.eye(t.shape[1]) * accuracy[:, None] ** 2
    # In the basis that makes both covariances diagonal, every noise and agility is a sum over a few numbers.
    root = np.linalg.cholesky(bends @ error @ bends.swapaxes(-1, -2))
    whiten = np.linalg.inv(root) @ bends
    reach, basis = np.linalg.eigh(whiten @ motion @ whiten.swapaxes(-1, -2))
    power = np.sum((basis.swapaxes(-1, -2) @ whiten @ y) ** 2, axis=-1)
    logliks = np.zeros((*reach.shape[:2], len(noises), len(_AGILITIES)))
    for k in range(reach.shape[-1]):
        variance = noises[:, None] ** 2 + np.maximum(reach[..., k, None, None], 0) * _AGILITIES**2
        logliks -= (axes * np.log(variance) + power[..., k, None, None] / variance) / 2
    return logliks - axes * np.log(np.diagonal(root, axis1=-2, axis2=-1)).sum(axis=-1)[..., None, None]
