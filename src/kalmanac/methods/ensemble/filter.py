"""The steps of the ensemble Kalman filter, and of its Rauch-Tung-Striebel smoother."""

import math
from typing import Any, NamedTuple

import numpy as np

from ...compiler.jit import checked
from ...compiler.random import mix
from ...errors import ModelError
from ...model.continuous import Continuous
from ...model.gaussian import Gaussian, presence
from ...model.model import Model, title
from ...model.space import Space
from ..sampling.cloud import Cloud
from ..sampling.filter import SamplingFilter, Summary, require_memory
from .flowing import Flow
from .footprint import between, moved
from .functions import Motion, Sensor, scaled
from .localization import Localization
from .neighbours import Neighbours, among_readings
from .projection import Projection
from .serial import Reach, Update, gain_times, inflater
from .update import Readings, condition, decorrelated, reweighted

_RIDGE = 1e-2  # the share of a state's variance that a local regression leaves unexplained


class State(NamedTuple):
    members: np.ndarray  # (N, size)
    seed: int  # of the next step
    loglik: float = 0.0
    ring: bool | None = None  # unknown until the motion has run
    informed: bool = False  # whether a reading has come since the last move
    moments: tuple[np.ndarray, np.ndarray] | None = None  # the mean and variance, if they are at hand


class Parts(dict[str, np.ndarray]):
    def __missing__(self, name: str) -> np.ndarray:
        raise ModelError(f"the innovations' {name} is too large a matrix to form: read expected, residual or nis")


def centred(space: Space, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of some points, and the step from it to each."""
    centre = points.mean(axis=0) if space.euclidean else Cloud(space, points).centre
    return centre, between(space, points, centre)


class EnsembleFilter(SamplingFilter):
    most_entries, gains = 1 << 24, True  # the largest matrix that an innovation has, and whether one is its gain

    def __init__(
        self,
        model: Model,
        gate: float | None,
        count: int,
        seed: int,
        inflation: float,
        update: Update,
        localize: Localization | None,
    ) -> None:
        if gate is not None:
            raise ModelError("gate= is for Extended and Unscented: give the sensor heavy tails, with km.StudentT")
        super().__init__(model, gate)
        self.count, self.seed, self.inflation, self.kind = count, seed, inflation, update
        require_memory(80.0 * count * self.space.size, f"{count:,} members of {self.space.size:,} states")
        self.motions: dict[Any, Motion | Flow] = {}
        self.sensors: dict[Any, Sensor] = {}
        self.project = Projection(model.constraints, self.space, self.point) if model.constraints else None
        self.neighbours = Neighbours(localize, model, self.start().members) if localize else None

    def start(self, series: int = 0) -> State:
        seed, prior = mix(self.seed, series) % (1 << 62), self.model.prior
        rng = np.random.default_rng(seed)
        if not isinstance(prior, Gaussian):
            return State(
                self._feasible(np.ascontiguousarray(prior.sample(self.count, rng=rng).reshape(self.count, -1))),
                seed + 1,
            )
        normals = rng.standard_normal((self.count, len(prior.spread.weights)))
        normals -= normals.mean(axis=0)
        if normals.shape[1] < self.count:  # there is room to give the members the prior's covariance exactly
            normals = np.linalg.qr(normals)[0] * rng.choice([-1.0, 1.0], normals.shape[1])
        normals /= normals.std(axis=0, ddof=1)
        members = np.ascontiguousarray(moved(self.space, prior.centre, scaled(prior.spread, normals)))
        return State(self._feasible(members), seed + 1)

    def _feasible(self, members: np.ndarray) -> np.ndarray:
        return self.project(members) if self.project else members

    def motion(self, arguments: dict[str, Any]) -> Motion | Flow:
        if (key := tuple(arguments)) not in self.motions:
            function, rest = self.model.motion, (self.space, self.point, arguments)
            flows = type(function) is Continuous and self.space.size == self.space.dims
            self.motions[key] = Flow(function, *rest) if flows else Motion(function, "motion", *rest)
        return self.motions[key]

    def _inflated(self, state: State) -> np.ndarray:
        if state.moments is None:
            centre, errors = centred(self.space, state.members)
            return self._feasible(moved(self.space, centre, self.inflation * errors))
        members = np.empty(state.members.shape)
        checked(inflater(self.space.size)(members, state.members, state.moments[0], self.inflation))
        return members

    def predict(self, state: State, arguments: dict[str, Any]) -> State:
        space, motion, ring = self.space, self.motion(arguments), state.ring
        inflate = state.informed and self.inflation != 1  # once for each analysis, however finely time is cut
        members = motion(self._inflated(state) if inflate else state.members, arguments, state.seed)
        if not math.isfinite(np.vdot(members, members)):
            raise motion.failure(arguments)
        if not space.euclidean:
            members = np.ascontiguousarray(space.canonical(members.T).T)
        if self.neighbours and ring is None:
            ring = self.neighbours.is_ring(motion, arguments)
        return State(self._feasible(members), state.seed + 1, state.loglik, ring)

    def sensor(self, name: str | None, arguments: dict[str, Any]) -> Sensor:
        if (sensor := self.sensors.get(key := (name, *arguments))) is None:
            sensor = self.sensors[key] = Sensor(
                self.model.sensors[name], title(name), self.space, self.point, arguments
            )
            require_memory(80.0 * self.count * sensor.space.size, f"{self.count:,} members' readings")
        return sensor

    def reading_space(self, sensor: str | None, arguments: dict[str, Any]) -> Space:
        return self.sensor(sensor, arguments).space

    def _read(
        self, state: State, name: str | None, reading: Any, arguments: dict[str, Any]
    ) -> tuple[Readings, Reach | None, float, Any]:
        """A reading as plain numbers with Gaussian noise, its reach, what that adds to loglik, and their origin."""
        sensor = self.sensor(name, arguments)
        expected, noise, df = sensor(state.members, arguments)
        values, origin, reach, constant = np.array(reading, float, ndmin=1), None, None, 0.0
        if not sensor.space.euclidean:
            origin, expected = centred(sensor.space, expected)
            seen, values = np.array(presence(sensor.space, values)), sensor.space.minus(values, origin)
            if np.isnan(values[seen]).any():
                raise sensor.failure(arguments)
        readings = Readings(expected, noise, values)
        if self.neighbours:
            telling = (values == values) & (np.ptp(expected, axis=0) > 0)
            reach = self.neighbours.of_sensor(name, sensor, arguments, bool(state.ring), state.members, telling)
        if df is not None and (values == values).any():
            readings, constant = reweighted(readings, df, reach and among_readings(reach))
        return readings, reach, constant, origin

    def update(self, state: State, sensor: str | None, reading: Any, arguments: dict[str, Any]) -> State:
        if (type(reading) is float or reading[0] != reading[0]) and np.isnan(reading).all():
            return state
        readings, reach, constant, _ = self._read(state, sensor, reading, arguments)
        centre, errors = (None, state.members) if self.space.euclidean else centred(self.space, state.members)
        members, mean, var, loglik, _ = condition(self.kind, errors, readings, reach, state.seed)
        if not math.isfinite(loglik := loglik + constant):
            raise self.sensor(sensor, arguments).failure(arguments)
        members = self._feasible(members if centre is None else moved(self.space, centre, members))
        moments = (mean, var) if centre is None and not self.project else None
        return State(members, state.seed + 1, state.loglik + loglik, state.ring, True, moments)

    def innovation(self, state: State, sensor: str | None, reading: Any, arguments: dict[str, Any]) -> Any:
        space = self.reading_space(sensor, arguments)
        readings, reach, _, origin = self._read(state, sensor, reading, arguments)
        (expected, noise, values), errors = readings, centred(self.space, state.members)[1]
        mean, seen = expected.mean(axis=0), values == values
        nis = condition("sqrt", errors, readings, reach, 0).nis if seen.any() else np.nan
        parts = Parts(residual=values - mean, nis=np.array(nis), accepted=np.array(seen.any()))
        parts["expected"] = mean if origin is None else space.canonical(space.plus(origin, mean))
        if space.dims**2 <= self.most_entries:
            own = noise[0] if noise.ndim == 3 else np.diag(noise.mean(axis=0))
            parts["cov"] = (expected - mean).T @ (expected - mean) / (self.count - 1) + own
        if self.gains and space.dims * (space.dims + self.space.dims) <= self.most_entries:
            mixing = np.eye(space.dims)
            if noise.ndim == 3 and seen.any():
                readings, mixing = decorrelated(readings)
            parts["gain"] = np.zeros((self.space.dims, space.dims))
            if seen.any():
                parts["gain"] = gain_times(np.where(seen, mixing, np.nan), errors, *readings[:2], reach).T
        return space, parts

    def smoothed(self, filtered: State, arguments: dict[str, Any], predicted: State, later: State) -> State:
        """Each member moves by the regression of this row on the next, times what the next has learnt since."""
        if later.members is predicted.members:
            return filtered
        errors, ahead = centred(self.space, filtered.members)[1], centred(self.space, predicted.members)[1]
        news, var = between(self.space, later.members, predicted.members), ahead.var(axis=0)
        if filtered.informed and self.inflation != 1:
            # Inflation stands for noise, which hides a share of this row from the next. Shuffled members make it up.
            hidden, shuffled = 1 - self.inflation**-2, np.random.default_rng(predicted.seed).permutation(ahead)
            news = (ahead + news) / self.inflation + math.sqrt(hidden) * shuffled - ahead
        rounding = 1e-13 * abs(predicted.members[0]) if self.space.size == self.space.dims else 0.0
        varies = var > rounding**2
        if self.neighbours:
            reach = self.neighbours.of_states(bool(predicted.ring))
            steps = gain_times(np.where(varies, news, np.nan), errors, ahead, _RIDGE * var[None], reach)
        else:
            scale = np.divide(1, np.sqrt(var), out=np.zeros_like(var), where=varies)  # so that units do not matter
            inverse = np.linalg.pinv(ahead * scale, rcond=1e-7)
            steps = np.linalg.multi_dot([news * scale, inverse, errors])
        return filtered._replace(members=self._feasible(moved(self.space, filtered.members, steps)), moments=None)

    def summary(self, state: State) -> Summary:
        if state.moments:
            return Summary(*state.moments, None, {})
        centre, errors = centred(self.space, state.members)
        return Summary(centre, np.einsum("ij,ij->j", errors, errors) / (self.count - 1), None, {})

    def belief(self, state: State) -> Cloud:
        return Cloud(self.space, state.members, ddof=1)

    def loglik(self, state: State) -> float:
        return float(state.loglik)

    def size(self, state: State) -> int:
        return state.members.nbytes

    def members(self, smoothed: State) -> np.ndarray:
        return smoothed.members
