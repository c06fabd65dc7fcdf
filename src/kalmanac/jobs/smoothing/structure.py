"""The model of a column: a level or a trend that wanders and may step, plus the waves of its seasons.

These are the parts that `additive` sums, but over any step of time, and started afresh for each track. The state is
their sum, the trend's rate, and each wave's cosine and sine.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ... import api
from ...compiler.graph import Value
from ...fitting.fit import Fit
from ...fitting.parameters import Positive
from ...model.gaussian import Gaussian
from ...model.model import Model
from ...model.parts import moved_pairs, pair_columns, sloping, turning
from ...model.space import flatten, numbers
from ...model.spread import Spread
from .batch import ends
from .robust import BURST_ROWS, FIT_BURSTS, WeightedReadings, held, rows_to_fit
from .unrest import Known, Unrest

_LIKELY_STEP = 0.1  # the chance past which a change is left out of the rate


class Waves(NamedTuple):
    """The seasons' `periods`, and the speed in radians and the usual size of each of their harmonics."""

    periods: tuple[float, ...] = ()
    speeds: tuple[float, ...] = ()
    sizes: tuple[float, ...] = ()


class SeriesPrior(NamedTuple):
    """The standard deviations of a track's first level and rate."""

    level: float
    rate: float


def _moved(
    x: np.ndarray,
    dt: Value,
    fresh: Value,
    start: SeriesPrior,
    shift: Value,
    swerve: Value,
    waves: Waves,
    sway: Value,
) -> Gaussian:
    """The state after `dt`, or a new track's if `fresh` is 1.

    The level gains the variance `shift`, and the rate `swerve`. In a unit of time a wave moves by `sway` of its size.
    """
    kept = 1 - fresh
    weights = [kept * swerve + fresh * start.rate**2, shift + swerve * dt * dt / 12 + fresh * start.level**2]
    weights += [size**2 * (kept * sway * sway * dt + fresh) for size in waves.sizes for _ in range(2)]
    columns = pair_columns(len(x)).tolist()
    columns[0][:2], columns[1][:2] = [kept * dt / 2, 1.0], [1.0, 0.0]
    maps = [sloping(dt), *(turning(speed * dt) for speed in waves.speeds)]
    mean = numbers([kept * value for value in moved_pairs(list(x), maps)], "the state")
    return Gaussian.of(*flatten(mean), Spread(numbers(weights, "the variances"), numbers(columns, "the noise")))


def _model(
    start: SeriesPrior, waves: Waves, least: float, noise: Value, wander: Value, bend: Value, sway: Value
) -> Model:
    def move(x: np.ndarray, dt: float, jump: float, swerve: float, fresh: float) -> Gaussian:
        return _moved(x, dt, fresh, start, wander * wander * dt + jump, bend * bend * dt + swerve, waves, sway)

    def sensor(x: np.ndarray, loudness: float, doubt: float) -> Gaussian:
        return Gaussian(x[0], var=(least + noise * noise * loudness) * doubt)

    if waves.speeds:
        return Model(_moved(np.zeros(2 + 2 * len(waves.speeds)), 0.0, 1.0, start, 0.0, 0.0, waves, 0.0), move, sensor)
    return Model(Gaussian(np.zeros(2), std=[start.level, start.rate]), move, sensor)


class SeriesModel(NamedTuple):
    """A fitted model. `kind` is "level" or "trend". It has no `fit` if the user stated every figure."""

    kind: str
    model: Model
    least_noise: float
    waves: Waves
    fit: Fit | None = None

    @property
    def params(self) -> dict[str, float]:
        return self.fit.params if self.fit else {}


def fit_structure(
    readings: WeightedReadings,
    unrest: Unrest,
    start: SeriesPrior,
    waves: Waves,
    known: Known,
    kind: str | None = None,
) -> SeriesModel:
    """The likelier of a level and a trend, by Akaike's criterion, or else the given `kind`."""
    rows = rows_to_fit(readings.weight > 0)
    sample = readings.take(rows)
    least = known.least_noise
    flat = SeriesPrior(start.level, 0.0)
    noises = 0.0 if known.has_no_more_noise else Positive(0.7)
    wanders = Positive(0.3) if known.wander is None else known.wander
    sways = Positive(0.01) if waves.speeds else 0.0

    def level(noise: Any = noises, wander: Any = wanders, sway: Any = sways) -> Model:
        return _model(flat, waves, least, noise, wander, 0.0, sway)

    def trend(noise: Any = noises, wander: Any = Positive(0.1), bend: Any = Positive(0.03), sway: Any = sways) -> Model:
        return _model(start, waves, least, noise, wander, bend, sway)

    if known.has_no_more_noise and known.wander is not None:
        return SeriesModel("level", level(), least, waves)
    builds: dict[str, Callable[..., Model]] = {"level": level, "trend": trend}
    kinds = ["level"] if known.wander is not None else [kind] if kind else list(builds)
    fits = {name: sample.run(_quiet_fit, builds[name], **unrest.inputs(rows)) for name in kinds}
    kind = min(fits, key=lambda name: fits[name].aic)
    return SeriesModel(kind, fits[kind].model, least, waves, fits[kind])


def _quiet_fit(*arguments: Any, **options: Any) -> Any:
    return api.fit(*arguments, **options, progress=False)


class Explanation(NamedTuple):
    """A model of a column, with the readings as it weighs them and what changes along them."""

    structure: SeriesModel
    readings: WeightedReadings
    unrest: Unrest

    @property
    def noise(self) -> np.ndarray:
        """The variance of each reading."""
        return self.structure.least_noise + self.structure.params.get("noise", 0.0) ** 2 * self.unrest.loudness

    def path(self) -> Any:
        """The smoothed state at the readings."""
        return self.readings.run(api.smooth, self.structure.model, **self.unrest.inputs())

    def predictions(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance of the signal at some rows, each from those of them that came before."""
        before = self.readings.take(rows).run(api.filter, self.structure.model, **self.unrest.inputs(rows)).predicted
        return before.mean[:, 0], before.var[:, 0]

    def cost(self, rows: np.ndarray) -> float:
        """In log-likelihood, of what was chosen to suit these rows: parameters, seasons and unrest."""
        seasons = len(self.structure.waves.periods) * float(np.log(len(rows)))
        return len(self.structure.params) + seasons + self.unrest.cost(rows)

    def smoothed(self, t: np.ndarray, track: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, ...]:
        """The signal's mean, standard deviation and rate at all rows, of which the readings are those `seen`."""
        readings, _ = self.readings.among(t, track, seen, jump=self.unrest.jump)
        is_step = self.unrest.step[held(seen, len(t))] > _LIKELY_STEP
        inputs = self.unrest.spread_over(self.readings, t, seen)
        # Few readings often fit a deviation at zero, and leave the estimate looking exact. Many leave little doubt.
        is_doubtful = self.structure.fit and len(seen) <= FIT_BURSTS * BURST_ROWS
        path = readings.run(api.smooth, self.structure.fit if is_doubtful else self.structure.model, 0, **inputs)
        signal = path.mean[:, 0]
        variance = path.var[:, 0] + self.unrest.slow_noise[held(seen, len(t))]
        # A lone reading between two steps may be the start of a burst of noise.
        at = signal[seen]
        is_lone = is_step[seen] & np.roll(is_step[seen], 1)
        variance[seen] += is_lone * (at - np.median([np.roll(at, 1), at, np.roll(at, -1)], axis=0)) ** 2 / 4
        if self.structure.kind == "trend" and not self.structure.waves.speeds:
            return signal, np.sqrt(variance), path.mean[:, 1]
        return signal, np.sqrt(variance), _slope(t, signal, is_step | ends(track))


def _slope(t: np.ndarray, level: np.ndarray, breaks: np.ndarray) -> np.ndarray:
    """The slope of a smoothed level, leaving out its steps."""
    gradual = np.cumsum(np.append(0.0, np.where(breaks[:-1], 0.0, np.diff(level))))
    distinct, first, back = np.unique(t, return_index=True, return_inverse=True)
    return np.gradient(gradual[first], distinct)[back] if len(distinct) > 1 else np.zeros(len(t))
