"""Follows objects that obey a user's model."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ...api import smooth
from ...errors import DataError, ModelError
from ...methods.fleet import ByReading, Fleet
from ...methods.gaussian import GaussianMethod
from ...methods.kalman.gate import gate_limits
from ...model.distribution import probability
from ...model.model import CLOCK, Model, title
from ...model.space import Space
from .assignment import assign
from .checks import arguments_for, detections_of, inputs_of, is_pause, positive, require_later, scores_of, time_of
from .classes import ClassVotes, classes_of
from .detector import Clutter, support_of
from .gating import nearby
from .geometry import DetectionGeometry
from .ledger import CEILING, Ledger, Matches, Policy
from .tracks import TrackRows, Tracks

_NONE, _ONE = np.empty(0, np.int64), np.ones(1)
_NO_MATCHES = Matches(_NONE, _NONE, np.empty(0), np.empty(0))


class DetectionBatch(NamedTuple):
    """One sensor's detections at one time, checked."""

    sensor: str | None
    space: Space
    readings: np.ndarray
    scores: np.ndarray | None
    arguments: ByReading


def _move(fleet: Fleet, inputs: ByReading, states: np.ndarray, start: float, t: float) -> None:
    require_later(start, t)
    if fleet.model.motion is not None and t > start > -math.inf:
        given = inputs | {"t": np.array([start]), "dt": np.array([t - start])}
        fleet.predict(states, arguments_for(fleet.model.motion_signature, given, "motion"))


class FleetBeliefs(NamedTuple):
    """Some `rows` of a fleet's states, and the inputs that hold."""

    fleet: Fleet
    states: np.ndarray
    rows: np.ndarray
    held: ByReading

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        return self.fleet.moments(self.states.take(self.rows, 0))

    def modes(self) -> np.ndarray:
        return self.states[self.rows, self.fleet.layout.chances]

    def later(self, start: float, t: float, inputs: dict[str, Any]) -> FleetBeliefs:
        states, known = self.states.take(self.rows, 0), set(self.fleet.model.motion_signature.names) - set(CLOCK)
        _move(self.fleet, self.held | inputs_of(inputs, known), states, start, time_of(t))
        return self._replace(states=states, rows=np.arange(len(states)))


def _by_sensor(value: Any, model: Model, name: str, check: Callable[[Any, str], Any]) -> dict[str | None, Any]:
    if not isinstance(value, Mapping):
        value = dict.fromkeys(model.sensors, value)
    elif set(value) != set(model.sensors):
        raise ModelError(
            f"{name} has the keys {list(value)}: give one number, or one for each of {list(model.sensors)}"
        )
    return {sensor: check(x, name) for sensor, x in value.items()}


class ModelFollower:
    """A fleet of filters, and a ledger of which are real. `Tracker` explains the arguments."""

    def __init__(
        self, model: Model, method: GaussianMethod, detect: Any, clutter: Any, gate: float, policy: Policy
    ) -> None:
        self.model, self.fleet, self.geometry = model, Fleet(model, method), DetectionGeometry.of(model.prior.space)
        self.policy, self.votes = policy, ClassVotes.none()
        self.t = -math.inf
        self.ledger = Ledger.of(np.empty((0, self.fleet.layout.size)), 0, np.empty(0), 0.0, _NONE)
        self._gate = float(probability(gate, "gate"))
        self._detect = _by_sensor(detect, model, "detect", lambda x, name: float(probability(x, name)))
        self._clutter = _by_sensor(
            clutter, model, "clutter", lambda x, name: Clutter() if x is None else positive(x, name)
        )
        asked = [model.motion_signature, *model.sensor_signatures.values()]
        self._known = {name for each in asked for name in each.names} - {*CLOCK, "score"}
        self._held: ByReading = {}
        self._interval = 0.0
        self._frames = self._born = self._last_id = 0

    def readings(self, detections: Any) -> np.ndarray:
        return self.scan(detections, 0.0, None, None, {}).readings

    def scan(self, detections: Any, t: float, scores: Any, sensor: str | None, given: ByReading) -> DetectionBatch:
        """The detections as the model's readings. It changes nothing."""
        sensors = self.model.sensor_signatures
        if sensor not in sensors:
            if sensor is not None or len(sensors) > 1:
                choices = "leave sensor= out" if None in sensors else f"pass sensor= as one of {list(sensors)}"
                raise DataError(f"the model has no sensor {sensor!r}: {choices}")
            (sensor,) = sensors
        arguments = arguments_for(sensors[sensor], given | {"t": np.array([t]), "score": _ONE}, title(sensor))
        space = self.fleet.reading_space(sensor, arguments)
        readings = detections_of(detections, space)
        scores = scores_of(scores, len(readings))
        if scores is not None and "score" in arguments:
            arguments["score"] = scores
        return DetectionBatch(sensor, space, readings, scores, arguments)

    def start(self, scan: DetectionBatch, rows: np.ndarray) -> np.ndarray:
        """The state of a new track at each of these detections. It changes nothing."""
        return self.fleet.start(rows, scan.readings, scan.sensor, scan.arguments)

    def step(
        self, detections: Any, t: float, scores: Any, classes: Any, sensor: str | None, inputs: dict[str, Any]
    ) -> Tracks:
        policy, held = self.policy, self._held | inputs_of(inputs, self._known)
        scan = self.scan(detections, t, scores, sensor, held)
        classes = classes_of(classes, len(scan.readings))
        support = np.zeros(len(scan.readings)) if scan.scores is None else support_of(scan.scores, policy.min_score)
        clock = float(self._frames) if policy.patience is None else t
        wait = t - self.t if self._frames else 0.0
        paused = is_pause(wait, policy.patience or math.inf, self._interval)

        ledger = self.ledger.surviving(policy, clock, paused)
        _move(self.fleet, held, ledger.states, self.t, t)
        matches = self._associate(ledger, scan, support, classes)
        self._update(ledger, scan, matches)
        ledger.weigh(matches, scan.scores is not None, math.log(1 - self._detect[scan.sensor]), clock)

        unexplained = support >= 0
        unexplained[matches.rows] = False
        (births,) = unexplained.nonzero()
        if len(births):
            evidence = np.minimum(support[births], CEILING)
            ledger = ledger.joined(Ledger.of(self.start(scan, births), self._born, evidence, clock, births))
        last_id = ledger.confirm(self._last_id)
        shown = ledger.shown()

        # The follower changes only from here on, so a call that raises leaves it as it was.
        labels = None
        if classes is not None or len(self.votes.key):
            self.votes = self.votes.after(ledger.key, ledger.detection, classes)
            labels = self.votes.label[shown]
        self.ledger, self.t, self._held = ledger, t, held
        if isinstance(clutter := self._clutter[scan.sensor], Clutter):
            self._clutter[scan.sensor] = clutter.after(scan.readings, len(births))
        self._frames += 1
        self._born += len(births)
        self._last_id = last_id
        self._interval = max(wait, 0.5 * self._interval)
        beliefs = FleetBeliefs(self.fleet, ledger.states, shown, held)
        return Tracks(t, ledger.id[shown], ledger.detection[shown], labels, beliefs, self.geometry)

    def _associate(
        self, ledger: Ledger, scan: DetectionBatch, support: np.ndarray, classes: np.ndarray | None
    ) -> Matches:
        """The best matching of tracks to the detections in their gates."""
        states = ledger.states
        sensor, space, readings, _, arguments = scan
        if not len(states) or not len(readings):
            return _NO_MATCHES
        widest = arguments
        if (scores := arguments.get("score")) is not None:  # the lowest gives the most noise, and so the widest gate
            widest = arguments | {"score": scores[scores.argmin(), None]}
        expected, covs = self.fleet.expect(states, sensor, widest)
        reaches = np.sqrt(gate_limits(self._gate, space.dims)[-1] * covs.diagonal(axis1=1, axis2=2))
        tracks, rows = nearby(space, expected, reaches, readings)
        fit = self.fleet.logliks(states, (tracks, rows), readings, sensor, arguments) - self._log_clutter(sensor, covs)
        possible = Matches(tracks, rows, fit, support[rows])
        gains = ledger.gains(possible)
        if classes is not None:
            gains -= self.votes.penalties(ledger.key, (tracks, rows), classes)
        return possible.take(assign(tracks, rows, gains, len(states), len(readings)))

    def _log_clutter(self, sensor: str | None, covs: np.ndarray) -> float:
        """The density of false detections over the chance of a true one. `covs` are those of the expected readings."""
        clutter = self._clutter[sensor]
        density = clutter.log_density(covs) if isinstance(clutter, Clutter) else math.log(clutter)
        return density - math.log(self._detect[sensor])

    def _update(self, ledger: Ledger, scan: DetectionBatch, matches: Matches) -> None:
        tracks, rows, *_ = matches
        ledger.detection.fill(-1)
        if not len(rows):
            return
        ledger.detection[tracks] = rows
        self.fleet.update(ledger.states, (tracks, rows), scan.readings, scan.sensor, scan.arguments)

    def smoothed_tracks(
        self, steps: Iterable[tuple[np.ndarray, Tracks]], scan: DetectionBatch, t: np.ndarray, times: np.ndarray
    ) -> Iterator[TrackRows]:
        """Each track from its first detection to the last with which it was reported."""
        owner = np.full(len(t), -1)  # the key of the track that took each detection
        reported_as = np.zeros(len(t), int)  # the id of that track, if it was reported in that frame
        for rows, tracks in steps:
            ledger = self.ledger
            hit, shown = ledger.detection >= 0, tracks.detection >= 0
            owner[rows[ledger.detection[hit]]] = ledger.key[hit]
            reported_as[rows[tracks.detection[shown]]] = tracks.id[shown]
        by_track = np.lexsort((t, owner))
        for rows in np.split(by_track, np.flatnonzero(np.diff(owner[by_track])) + 1):
            if len(reported := np.flatnonzero(reported_as[rows])):
                rows = rows[: reported[-1] + 1]
                yield self._smoothed(scan, rows, t[rows], times, reported_as[rows[-1]])

    def _smoothed(self, scan: DetectionBatch, rows: np.ndarray, t: np.ndarray, times: np.ndarray, id: int) -> TrackRows:
        """One track in every frame from the first of its detections, `rows`, to the last."""
        model, fleet, geometry = self.model, self.fleet, self.geometry
        places = times.searchsorted(t)
        span = times[places[0] : places[-1] + 1]
        source = np.full(len(span), -1)
        source[places - places[0]] = rows
        arguments = {name: t[:1] if name == "t" else x for name, x in scan.arguments.items()}
        prior = fleet.layout.belief(self.start(scan._replace(arguments=arguments), rows[:1])[0])
        readings = scan.readings[source]
        readings[0] = readings[source < 0] = np.nan  # the first is in the prior already
        inputs = {}
        if "score" in arguments:
            inputs["score"] = np.ones(len(span)) if scan.scores is None else scan.scores[source]
        own = Model(prior, model.motion, model.sensors[scan.sensor], constraints=model.constraints)
        timeless = model.stepwise and "t" not in arguments  # such a motion steps once a frame
        path = smooth(own, readings, None if timeless else span, inputs=inputs, method=fleet.method.textbook())
        count, dims = len(span), prior.space.dims
        mean, var = path.mean.reshape(count, -1), path.cov.reshape(count, dims, dims).diagonal(axis1=1, axis2=2)
        std = geometry.std(mean, var)
        return TrackRows(span, np.full(count, id), geometry.position(mean), geometry.velocity(mean), std, source)
