"""Follows objects that obey a user's model."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ...api import smooth
from ...compiler import jit
from ...errors import DataError, ModelError
from ...methods.fleet import ByReading, Fleet
from ...methods.gaussian import GaussianMethod
from ...methods.kalman.gate import gate_limits
from ...model.distribution import probability
from ...model.model import CLOCK, Model, title
from ...model.space import Space
from .assignment import assign
from .checks import arguments_for, detections_of, inputs_of, positive, require_later, scores_of, time_of
from .classes import ClassVotes, classes_of
from .existence.review import Review
from .existence.scores import threshold_of
from .gating import nearby
from .geometry import DetectionGeometry
from .ledger import ENTRY, SIGHTING, appraiser, closer, opener, sensor_layout
from .pace import Pace
from .tracks import TrackRows, Tracks

LOST_FRAMES = 20  # how long a lost track is kept when the unit of time is not known
_SHARED = "lasted", "vanished", "last_key", "last_id"  # by all sensors, as one may start a track that another confirms
_NONE, _ONE = np.empty(0, np.int64), np.ones(1)
_NO_MATCHES = _NONE, _NONE, np.empty(0)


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
        self,
        model: Model,
        method: GaussianMethod,
        detect: Any,
        clutter: Any,
        gate: float,
        patience: float | None,
        min_score: float,
    ) -> None:
        self.model, self.fleet, self.geometry = model, Fleet(model, method), DetectionGeometry.of(model.prior.space)
        self.states, self.tracks = np.empty((0, self.fleet.layout.size)), np.empty((0, ENTRY.size))
        self.pace, self.votes = Pace(), ClassVotes.none()
        self._patience, self._threshold = patience, threshold_of(min_score)
        self._gate = float(probability(gate, "gate"))
        self._detect = _by_sensor(detect, model, "detect", lambda x, name: float(probability(x, name)))
        self._clutter = _by_sensor(clutter, model, "clutter", lambda x, name: 0.0 if x is None else positive(x, name))
        asked = [model.motion_signature, *model.sensor_signatures.values()]
        self._known = {name for each in asked for name in each.names} - {*CLOCK, "score"}
        self._held: ByReading = {}
        self._scenes: dict[str | None, np.ndarray] = {}
        self._shared: dict[str, np.ndarray] = {}

    @property
    def t(self) -> float:
        return self.pace.t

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
        held = self._held | inputs_of(inputs, self._known)
        scan = self.scan(detections, t, scores, sensor, held)
        count, size = scan.readings.shape
        classes, pace = classes_of(classes, count), self.pace.after(t, self._patience or math.inf)
        before, scene = self.tracks[:0] if pace.is_pause else self.tracks, self._scene(scan)
        tracks, survivors = np.empty((len(before) + count, ENTRY.size)), np.empty(len(before), np.int64)
        frame = scene, np.empty((count, SIGHTING.size)), tracks
        chances = np.ones(count) if scan.scores is None else scan.scores
        wait = 1.0 if self._patience is None else pace.dt
        alive = jit.checked(opener(size)(*frame, scan.readings, chances, before, survivors, wait))

        states = self.states.take(survivors[:alive], 0)
        _move(self.fleet, held, states, self.pace.t, t)
        matched, rows, odds = self._associate(frame, states, scan, classes)
        if len(rows):
            self.fleet.update(states, (matched, rows), scan.readings, scan.sensor, scan.arguments)
        is_shown = np.zeros(len(tracks))
        total = jit.checked(closer(size)(*frame, matched, rows, odds, is_shown, alive, int(scan.scores is not None)))
        tracks, (shown,) = tracks[:total], is_shown.nonzero()
        ids, taken = (ENTRY.field(tracks, name).astype(np.int64) for name in ("id", "detection"))
        if total > alive:
            states = np.concatenate([states, self.start(scan, taken[alive:])])

        # The follower changes only from here on, so a call that raises leaves it as it was.
        self.votes, labels = self.votes.counted(ENTRY, tracks, classes, shown)
        self.states, self.tracks, self.pace, self._held = states, tracks, pace, held
        self._scenes[scan.sensor] = scene
        self._shared = {name: sensor_layout(size).field(scene, name) for name in _SHARED}
        beliefs = FleetBeliefs(self.fleet, states, shown, held)
        return Tracks(t, ids[shown], taken[shown], labels, beliefs, self.geometry)

    def _scene(self, scan: DetectionBatch) -> np.ndarray:
        """A copy of what is known of the scene through this sensor."""
        layout = sensor_layout(scan.space.size)
        if scan.sensor in self._scenes:
            scene = self._scenes[scan.sensor].copy()
        else:
            scene = layout.row(
                given_detect=self._detect[scan.sensor],
                given_clutter=self._clutter[scan.sensor],
                given_threshold=self._threshold,
                patience=self._patience or LOST_FRAMES,
            )
        for name, value in self._shared.items():
            layout.field(scene, name)[...] = value
        return scene

    def _associate(
        self, frame: tuple[np.ndarray, ...], states: np.ndarray, scan: DetectionBatch, classes: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The best matching of tracks to the detections in their gates: its tracks, its rows, and their odds."""
        sensor, space, readings, _, arguments = scan
        if not len(states) or not len(readings):
            return _NO_MATCHES
        widest = arguments
        if (scores := arguments.get("score")) is not None:  # the lowest gives the most noise, and so the widest gate
            widest = arguments | {"score": scores[scores.argmin(), None]}
        expected, covs = self.fleet.expect(states, sensor, widest)
        stds = np.sqrt(covs.diagonal(axis1=1, axis2=2))
        tracks, rows = nearby(space, expected, math.sqrt(gate_limits(self._gate, space.dims)[-1]) * stds, readings)
        fits, gains = self.fleet.logliks(states, (tracks, rows), readings, sensor, arguments), np.empty(len(rows))
        jit.checked(appraiser(space.size, space.dims)(*frame, tracks, rows, fits, gains, stds.min(axis=0)))
        if classes is not None:
            gains -= self.votes.penalties(ENTRY.field(frame[-1][: len(states)], "key"), (tracks, rows), classes)
        chosen = assign(tracks, rows, gains, len(states), len(readings))
        return tracks[chosen], rows[chosen], fits[chosen]

    def smoothed_tracks(
        self, steps: Iterable[tuple[np.ndarray, Tracks]], scan: DetectionBatch, t: np.ndarray, times: np.ndarray
    ) -> Iterator[TrackRows]:
        """Each track that hindsight believes, with the id that it was reported by."""
        review = Review(ENTRY, len(t), "id")
        for rows, _ in steps:
            review.note(self.tracks, rows)
        if not len(t):
            return
        believed, is_first = review.believed(times.searchsorted(t), self._shared["lasted"], self._shared["vanished"])
        for rows in np.split(believed, is_first.nonzero()[0])[1:]:
            if id := int(review["id"][rows[-1]]):
                yield self._smoothed(scan, rows, t[rows], times, id)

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
