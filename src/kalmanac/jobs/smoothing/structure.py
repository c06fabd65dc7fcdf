"""The model of a column: a level or a trend that wanders and may step, plus the waves of its seasons.

These are the parts that `additive` sums, but over any step of time, and started afresh for each track. The state is
their sum, the trend's rate, and each wave's cosine and sine.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ... import api
from ...compiler.graph import Value, call, total
from ...fitting.parameters import Positive
from ...model.gaussian import Gaussian
from ...model.model import Model
from ...model.space import flatten, numbers
from ...model.spread import Spread
from .batch import ends, starts
from .robust import BURST_ROWS, FIT_BURSTS, JUMP_ROOM, WeightedReadings, rows_to_fit

_RIVAL_SIGMAS = 3**0.5  # the outer nodes of Gauss and Hermite's rule of three
_RISES = 1e-7, 1e2  # between which that of a deviation is sought, in usual changes


class Waves(NamedTuple):
    """The seasons' `periods`, and the speed in radians and the usual size of each of their harmonics."""

    periods: tuple[float, ...] = ()
    speeds: tuple[float, ...] = ()
    sizes: tuple[float, ...] = ()


class SeriesPrior(NamedTuple):
    """The standard deviations of a track's first level and rate."""

    level: float
    rate: float


def moved(
    x: np.ndarray,
    dt: Value,
    fresh: Value,
    start: SeriesPrior,
    shift: Value,
    bend: Value,
    waves: Waves = Waves(),
    sway: Value = 0.0,
) -> Gaussian:
    """The state after `dt`, or a new track's if `fresh` is 1.

    The level gains the variance `shift`. In a unit of time the rate moves by `bend`, and a wave by `sway` of its size.
    """
    kept = 1 - fresh
    turned = []
    weights = [
        kept * bend * bend * dt + fresh * start.rate**2,
        shift + bend * bend * dt * dt * dt / 12 + fresh * start.level**2,
    ]
    for speed, size, c, s in zip(waves.speeds, waves.sizes, x[2::2], x[3::2], strict=True):
        cos, sin = call("cos", speed * dt), call("sin", speed * dt)
        turned += [cos * c + sin * s, cos * s - sin * c]
        weights += [size**2 * (kept * sway * sway * dt + fresh)] * 2
    level = x[0] - total(x[2::2]) + x[1] * dt
    columns = np.eye(len(x)).tolist()
    columns[0][:2], columns[1][:2] = [kept * dt / 2, 1.0], [1.0, 0.0]
    for column in columns[2::2]:
        column[0] = 1.0
    mean = numbers([kept * value for value in (level + total(turned[::2]), x[1], *turned)], "the state")
    return Gaussian.of(*flatten(mean), Spread(numbers(weights, "the variances"), numbers(columns, "the noise")))


def first_state(start: SeriesPrior, waves: Waves = Waves()) -> Gaussian:
    if not waves.speeds:
        return Gaussian(np.zeros(2), std=[start.level, start.rate])
    return moved(np.zeros(2 + 2 * len(waves.speeds)), 0.0, 1.0, start, 0.0, 0.0, waves)


def _model(start: SeriesPrior, waves: Waves, variance: Value, wander: Value, bend: Value, sway: Value) -> Model:
    def move(x: np.ndarray, dt: float, jump: float, fresh: float) -> Gaussian:
        return moved(x, dt, fresh, start, wander * wander * dt + jump, bend, waves, sway)

    def sensor(x: np.ndarray, doubt: float) -> Gaussian:
        return Gaussian(x[0], var=variance * doubt)

    return Model(first_state(start, waves), move, sensor)


class SeriesModel(NamedTuple):
    """A fitted model. `kind` is "level" or "trend", and `noise` is a variance. `build(**params)` is the model."""

    kind: str
    model: Model
    noise: float
    waves: Waves
    build: Callable[..., Model]
    params: dict[str, float]


class Known(NamedTuple):
    """What is not to be fitted: the least variance of the noise, whether that is all of it, and a level's wander."""

    least_noise: float
    has_no_more_noise: bool = False
    wander: float | None = None


def fit_structure(
    readings: WeightedReadings,
    jump: np.ndarray,
    start: SeriesPrior,
    waves: Waves,
    known: Known,
    kind: str | None = None,
) -> SeriesModel:
    """The likelier of a level and a trend, by Akaike's criterion, or else the given `kind`."""
    rows = rows_to_fit(readings.weight > 0)
    sample = readings.take(rows)
    jumps = np.add.reduceat(jump, rows)
    least = known.least_noise
    flat = SeriesPrior(start.level, 0.0)
    noises = 0.0 if known.has_no_more_noise else Positive(0.7)
    wanders = Positive(0.3) if known.wander is None else known.wander
    sways = Positive(0.01) if waves.speeds else 0.0

    def level(noise: Any = noises, wander: Any = wanders, sway: Any = sways) -> Model:
        return _model(flat, waves, noise * noise + least, wander, 0.0, sway)

    def trend(noise: Any = noises, wander: Any = Positive(0.1), bend: Any = Positive(0.03), sway: Any = sways) -> Model:
        return _model(start, waves, noise * noise + least, wander, bend, sway)

    if known.has_no_more_noise and known.wander is not None:
        return SeriesModel("level", level(), least, waves, level, {})
    builds: dict[str, Callable[..., Model]] = {"level": level, "trend": trend}
    kinds = ["level"] if known.wander is not None else [kind] if kind else list(builds)
    fits = {name: sample.run(_quiet_fit, builds[name], jump=jumps) for name in kinds}
    kind = min(fits, key=lambda name: fits[name].aic)
    params = fits[kind].params
    return SeriesModel(
        kind, fits[kind].model, float(params.get("noise", 0.0)) ** 2 + least, waves, builds[kind], params
    )


def _quiet_fit(*arguments: Any, **options: Any) -> Any:
    return api.fit(*arguments, **options, progress=False)


class Explanation(NamedTuple):
    """A model of a column, with the readings as it weighs them and the variance of the step after each."""

    structure: SeriesModel
    readings: WeightedReadings
    jump: np.ndarray

    def predictions(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance of the signal at some rows, each from those of them that came before."""
        jumps = np.add.reduceat(self.jump, rows)
        before = self.readings.take(rows).run(api.filter, self.structure.model, jump=jumps).predicted
        return before.mean[:, 0], before.var[:, 0]

    def cost(self, rows: np.ndarray) -> float:
        """In log-likelihood, of what was chosen to suit these rows: parameters, seasons and the places of steps."""
        steps = np.count_nonzero(self.jump[rows]) + len(self.structure.waves.periods)
        return len(self.structure.params) + steps * float(np.log(len(rows)))

    def smoothed(self, t: np.ndarray, track: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, ...]:
        """The signal's mean, standard deviation and rate at all rows, of which the readings are those `seen`."""
        readings, inputs = self.readings.among(t, track, seen, jump=self.jump)
        path = readings.run(api.smooth, self.structure.model, 0, **inputs)
        signal, fitted = path.mean[:, 0], path.var[:, 0]
        variance = fitted + self._steps_unseen(t, track)
        for model in self._rivals():
            other = readings.run(api.smooth, model, 0, **inputs)
            variance += ((other.mean[:, 0] - signal) ** 2 + np.maximum(other.var[:, 0] - fitted, 0)) / _RIVAL_SIGMAS**2
        if self.structure.kind == "trend" and not self.structure.waves.speeds:
            return signal, np.sqrt(variance), path.mean[:, 1]
        return signal, np.sqrt(variance), _slope(t, signal, (inputs["jump"] > 0) | ends(track))

    def _rivals(self) -> Iterator[Model]:
        """For each fitted deviation, the model in which it is as much larger as the readings allow.

        Few readings often fit one at zero, and leave the estimate looking exact. Many leave too little doubt to seek.
        """
        build, params = self.structure.build, self.structure.params
        if not params or len(self.jump) > FIT_BURSTS * BURST_ROWS:
            return
        loglik = self.readings.run(api.Likelihood, build, jump=self.jump)
        least = loglik(**params) - _RIVAL_SIGMAS**2 / 2
        for name, fitted in params.items():
            low, high = _RISES
            while high > 1.3 * low:
                rise = (low * high) ** 0.5
                low, high = (rise, high) if loglik(**params | {name: fitted + rise}) > least else (low, rise)
            yield build(**params | {name: fitted + (low * high) ** 0.5})

    def _steps_unseen(self, t: np.ndarray, track: np.ndarray) -> np.ndarray:
        """The variance from steps before a track's first reading or after its last, if they come as they have."""
        if not self.jump.any():
            return np.zeros(len(t))
        own = self.readings.track
        first, last = self.readings.t[starts(own)], self.readings.t[ends(own)]
        number = np.searchsorted(own[starts(own)], track)
        beyond = np.abs(t - np.clip(t, first[number], last[number]))
        return beyond * self.jump.sum() / JUMP_ROOM**2 / np.sum(last - first)


def _slope(t: np.ndarray, level: np.ndarray, breaks: np.ndarray) -> np.ndarray:
    """The slope of a smoothed level, leaving out its steps."""
    gradual = np.cumsum(np.append(0.0, np.where(breaks[:-1], 0.0, np.diff(level))))
    distinct, first, back = np.unique(t, return_index=True, return_inverse=True)
    return np.gradient(gradual[first], distinct)[back] if len(distinct) > 1 else np.zeros(len(t))
