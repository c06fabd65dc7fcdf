"""The steps of the ensemble Kalman filter, and of its Rauch-Tung-Striebel smoother."""

import math
from typing import Any, NamedTuple

import numpy as np

from ...compiler.jit import checked
from ...compiler.random import mix
from ...engine.limits import require_memory
from ...engine.stepper import call_key
from ...errors import ModelError
from ...model.continuous import Continuous
from ...model.gaussian import Gaussian
from ...model.model import title
from ...model.space import Space
from ...tracing.function import TracedModel
from ..sampling.cloud import Cloud, centre_of
from ..sampling.filter import SamplingFilter, Summary
from .equation import ContinuousMotion
from .functions import Motion, Sensor, scaled
from .localization import Localization
from .members import between, centred, inflater, moved, variances
from .neighbours import Neighbours
from .projection import Projection
from .reach import Reach
from .serial import Update, gain_times
from .update import Readings, condition, decorrelated, reweighted

_BYTES = 80.0  # for each number of each member, while a step runs
_WELL_POSED = 1e-5  # the ratio of eigenvalues down to which the normal equations keep eleven digits
_RIDGE = 1e-2  # the share of a state's variance that a local regression leaves unexplained


class State(NamedTuple):
    members: np.ndarray  # (N, size)
    seed: int  # of the next step
    loglik: float = 0.0
    ring: bool | None = None  # unknown until the motion has run
    informed: bool = False  # whether a reading has come since the last move
    moments: tuple[np.ndarray, np.ndarray] | None = None  # the mean and variance, if they are at hand


class Prepared(NamedTuple):
    """A reading as plain numbers with Gaussian noise."""

    readings: Readings
    reach: Reach | None
    constant: float  # what bringing it to that form adds to the log-likelihood
    origin: np.ndarray | None  # from which it is measured, if it has angles or rotations


class Innovation(dict[str, np.ndarray]):
    def __missing__(self, name: str) -> np.ndarray:
        raise ModelError(f"the innovations' {name} is too large a matrix to form: read expected, residual or nis")


class EnsembleFilter(SamplingFilter):
    most_entries = 1 << 24  # of a matrix in an innovation
    gains = True  # whether an innovation has its gain

    def __init__(
        self,
        traced: TracedModel,
        gate: float | None,
        count: int,
        seed: int,
        inflation: float,
        update: Update,
        localize: Localization | None,
    ) -> None:
        if gate is not None:
            raise ModelError("gate= is for Extended and Unscented: give the sensor heavy tails, with km.StudentT")
        super().__init__(traced, gate)
        model = traced.model
        self.count, self.seed, self.inflation, self.kind = count, seed, inflation, update
        require_memory(_BYTES * count * self.space.size, f"{count:,} members of {self.space.size:,} states")
        self.motions: dict[Any, Motion | ContinuousMotion] = {}
        self.sensors: dict[Any, Sensor] = {}
        self.project = Projection(model.constraints, self.space, self.point) if model.constraints else None
        self.neighbours = Neighbours(localize, model, self.start().members) if localize else None

    def start(self, series: int = 0) -> State:
        seed = mix(self.seed, series) % (1 << 62)
        members = self._drawn(np.random.default_rng(seed))
        return State(self._feasible(np.ascontiguousarray(members)), seed + 1)

    def _drawn(self, rng: np.random.Generator) -> np.ndarray:
        """Members from the prior. A Gaussian's have its mean exactly, and its covariance too if they are enough."""
        prior = self.model.prior
        if not isinstance(prior, Gaussian):
            return prior.sample(self.count, rng=rng).reshape(self.count, -1)
        sources = len(prior.spread.weights)
        normals = rng.standard_normal((self.count, sources))
        normals -= normals.mean(axis=0)
        if sources < self.count:
            normals = np.linalg.qr(normals)[0] * rng.choice([-1.0, 1.0], sources)
        normals /= normals.std(axis=0, ddof=1)
        return moved(self.space, prior.centre, scaled(prior.spread, normals))

    def _feasible(self, members: np.ndarray) -> np.ndarray:
        return self.project(members) if self.project else members

    def motion(self, arguments: dict[str, Any]) -> Motion | ContinuousMotion:
        if (key := call_key("motion", arguments)) not in self.motions:
            function, rest = self.model.motion, (self.space, self.point, arguments)
            flows = type(function) is Continuous
            self.motions[key] = ContinuousMotion(function, *rest) if flows else Motion(function, "motion", *rest)
        return self.motions[key]

    def _inflated(self, state: State) -> np.ndarray:
        if state.moments is None:
            centre, errors = centred(self.space, state.members)
            members = moved(self.space, centre, self.inflation * errors)
        else:
            members = np.empty(state.members.shape)
            checked(inflater(self.space.size)(members, state.members, state.moments[0], self.inflation))
        return self._feasible(members)

    def predict(self, state: State, arguments: dict[str, Any]) -> State:
        motion, ring = self.motion(arguments), state.ring
        inflate = state.informed and self.inflation != 1  # once for each analysis, however finely time is cut
        members = motion(self._inflated(state) if inflate else state.members, arguments, state.seed)
        if not math.isfinite(np.vdot(members, members)):
            raise motion.failure(arguments)
        if not self.space.euclidean:
            members = moved(self.space, members, np.zeros(self.space.dims))  # which wraps the angles
        if self.neighbours and ring is None:
            ring = self.neighbours.is_ring(motion, arguments)
        return State(self._feasible(members), state.seed + 1, state.loglik, ring)

    def sensor(self, name: str | None, arguments: dict[str, Any]) -> Sensor:
        if (key := call_key(name, arguments)) not in self.sensors:
            sensor = Sensor(self.model.sensors[name], title(name), self.space, self.point, arguments)
            require_memory(_BYTES * self.count * sensor.space.size, f"{self.count:,} members' readings")
            self.sensors[key] = sensor
        return self.sensors[key]

    def reading_space(self, sensor: str | None, arguments: dict[str, Any]) -> Space:
        return self.sensor(sensor, arguments).space

    def _prepared(self, state: State, name: str | None, reading: Any, arguments: dict[str, Any]) -> Prepared:
        sensor = self.sensor(name, arguments)
        expected, noise, df = sensor(state.members, arguments)
        values = np.array(reading, float, ndmin=1)
        origin, reach, constant = None, None, 0.0
        if not sensor.space.euclidean:
            origin, expected = centred(sensor.space, expected)
            values = sensor.errors_of(values, origin, arguments)
        readings = Readings(expected, noise, values)
        if self.neighbours:
            reach = self.neighbours.of_sensor(name, sensor, arguments, bool(state.ring), state.members, readings)
        if df is not None and readings.seen.any():
            readings, constant = reweighted(readings, df, reach and reach.among_readings())
        return Prepared(readings, reach, constant, origin)

    def update(self, state: State, sensor: str | None, reading: Any, arguments: dict[str, Any]) -> State:
        if not np.count_nonzero(reading == reading):
            return state
        readings, reach, constant, _ = self._prepared(state, sensor, reading, arguments)
        centre, errors = (None, state.members) if self.space.euclidean else centred(self.space, state.members)
        found = condition(self.kind, errors, readings, reach, state.seed)
        if not math.isfinite(loglik := found.loglik + constant):
            raise self.sensor(sensor, arguments).failure(arguments)
        members = self._feasible(found.members if centre is None else moved(self.space, centre, found.members))
        moments = (found.mean, found.var) if members is found.members else None
        return State(members, state.seed + 1, state.loglik + loglik, state.ring, True, moments)

    def innovation(self, state: State, sensor: str | None, reading: Any, arguments: dict[str, Any]) -> Any:
        space = self.reading_space(sensor, arguments)
        readings, reach, _, origin = self._prepared(state, sensor, reading, arguments)
        errors = centred(self.space, state.members)[1]
        mean, accepted = readings.expected.mean(axis=0), readings.seen.any()
        nis = condition("sqrt", errors, readings, reach, 0).nis if accepted else np.nan
        parts = Innovation(residual=readings.values - mean, nis=np.array(nis), accepted=np.array(accepted))
        parts["expected"] = mean if origin is None else moved(space, origin, mean)[0]
        if space.dims**2 <= self.most_entries:
            anomalies = readings.expected - mean
            noise = readings.noise[0] if readings.correlated else np.diag(readings.noise.mean(axis=0))
            parts["cov"] = anomalies.T @ anomalies / (self.count - 1) + noise
        if self.gains and space.dims * (space.dims + self.space.dims) <= self.most_entries:
            parts["gain"] = _gain(errors, readings, reach) if accepted else np.zeros((self.space.dims, space.dims))
        return space, parts

    def smoothed(self, filtered: State, arguments: dict[str, Any], predicted: State, later: State) -> State:
        """Each member moves by the regression of this row on the next, times what the next has learnt since."""
        if later.members is predicted.members:
            return filtered
        errors = centred(self.space, filtered.members)[1]
        ahead = centred(self.space, predicted.members)[1]
        news = between(self.space, later.members, predicted.members)
        if filtered.informed and self.inflation != 1:
            # Inflation stands for noise, which hides a share of this row from the next. Shuffled members make it up.
            hidden = 1 - self.inflation**-2
            news += ahead
            news /= self.inflation
            news -= ahead
            news += math.sqrt(hidden) * np.random.default_rng(predicted.seed).permutation(ahead)
        var = variances(ahead) * (1 - 1 / self.count)
        rounding = 1e-13 * abs(predicted.members[0]) if self.space.size == self.space.dims else 0.0
        varies = var > rounding**2
        if self.neighbours:
            news[:, ~varies] = np.nan
            reach = self.neighbours.of_states(bool(predicted.ring))
            steps = gain_times(news, errors, ahead, _RIDGE * var[None], reach)
        else:
            scale = varies / np.sqrt(np.where(varies, var, 1))  # so that units do not matter
            steps = _regressed(errors, ahead * scale, news * scale)
        return filtered._replace(members=self._feasible(moved(self.space, filtered.members, steps)), moments=None)

    def summary(self, state: State) -> Summary:
        if state.moments:
            return Summary(*state.moments, None, {})
        if self.space.euclidean:
            centre, errors = centred(self.space, state.members)
        else:  # as the belief has it, with an angle's mean circular
            centre = centre_of(self.space, state.members, np.full(self.count, 1 / self.count))
            errors = between(self.space, state.members, centre)
        return Summary(centre, variances(errors), None, {})

    def belief(self, state: State) -> Cloud:
        return Cloud(self.space, state.members, ddof=1)

    def loglik(self, state: State) -> float:
        return float(state.loglik)

    def size(self, state: State) -> int:
        return state.members.nbytes

    def members(self, smoothed: State) -> np.ndarray:
        return smoothed.members


def _gain(errors: np.ndarray, readings: Readings, reach: Reach | None) -> np.ndarray:
    """The Kalman gain, (n, m), as the answer to a unit innovation in each component."""
    units = np.eye(len(readings.values))
    if readings.correlated:
        readings, units = decorrelated(readings)
    return gain_times(np.where(readings.seen, units, np.nan), errors, readings.expected, readings.noise, reach).T


def _regressed(outcomes: np.ndarray, causes: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """What the least-squares line from `causes` to `outcomes` makes of `changes`. Each has a row for each member."""
    if len(causes) > causes.shape[1]:
        values, vectors = np.linalg.eigh(causes.T @ causes)
        if values[0] > _WELL_POSED * values[-1]:
            return changes @ ((vectors / values) @ (vectors.T @ (causes.T @ outcomes)))
    return np.linalg.multi_dot([changes, np.linalg.pinv(causes, rcond=1e-7), outcomes])
