"""Follow many objects from frame to frame."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...errors import DataError, ModelError
from ...methods.fleet import ByReading, Fleet
from ...methods.gaussian import GaussianMethod
from ...methods.kalman.gate import gate_limits
from ...model.distribution import probability
from ...model.model import CLOCK, Model, title
from ...model.space import Space
from ...run.verbs import settings
from . import boxes, points
from .assignment import assign
from .checks import arguments_for, detections_of, inputs_of, positive, scores_of, time_of
from .detector import Clutter, Scoring
from .gating import nearby
from .geometry import DetectionGeometry
from .ledger import Ledger, Matches, Policy
from .tracks import Tracks

PAUSE = 4  # a wait of this many times both the patience and the usual frame interval ends every track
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
    if t < start:
        raise DataError(f"time runs backwards, from t={start!r} to t={t!r}: give the frames in order of time")
    if fleet.model.motion is not None and t > start > -math.inf:
        given = inputs | {"t": np.array([start]), "dt": np.array([t - start])}
        fleet.predict(states, arguments_for(fleet.model.motion_signature, given, "motion"))


def _ahead(fleet: Fleet, held: ByReading, states: np.ndarray, start: float, t: Any, inputs: dict[str, Any]) -> None:
    known = set(fleet.model.motion_signature.names) - set(CLOCK)
    _move(fleet, held | inputs_of(inputs, known), states, start, time_of(t))


def _by_sensor(value: Any, model: Model, name: str, check: Any) -> dict[str | None, Any]:
    if not isinstance(value, Mapping):
        value = dict.fromkeys(model.sensors, value)
    elif set(value) != set(model.sensors):
        raise ModelError(
            f"{name} has the keys {list(value)}: give one number, or one for each of {list(model.sensors)}"
        )
    return {sensor: check(x, name) for sensor, x in value.items()}


class Tracker:
    """Follows many objects, each of which obeys `model`, through frames of unlabelled detections.

    A new track is the model's prior updated by its detection, so the prior says where objects appear and how fast they
    go. `detect` is the chance that an object is detected in a frame. `clutter` is the number of false detections in a
    frame per unit volume of readings, and by default is learnt. Either may be a dict by sensor. `gate` is the chance
    that a true detection is considered at all. A lost track can be found again for `patience` units of time, by
    default for 20 frames. A sensor that asks for the input `score` gets each detection's own.

    >>> tracker = km.Tracker.for_points(2)
    >>> for k in range(5):
    ...     tracks = tracker.step([[k, 0.0], [50.0, k]], t=k / 10)
    >>> tracks.id, tracks.at(1.0).position.round()
    (array([1, 2]), array([[10.,  0.],
           [50., 10.]]))
    """

    def __init__(
        self,
        model: Model,
        *,
        method: Any = None,
        detect: Any = 0.9,
        clutter: Any = None,
        gate: float = 0.9999,
        patience: float | None = None,
    ) -> None:
        if not isinstance(model, Model):
            raise ModelError(f"model must be a km.Model, not {model!r:.60}: or use Tracker.for_boxes or for_points")
        if not isinstance(method := settings(method, None)[0], GaussianMethod):
            raise ModelError("a Tracker keeps a Gaussian for each track: pass method=km.Extended() or km.Unscented()")
        self.model, self.fleet, self.geometry = model, Fleet(model, method), DetectionGeometry(model.prior.space)
        self.policy = Policy(patience=None if patience is None else positive(patience, "patience"))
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
        self._scoring, self._interval = Scoring(), 0.0
        self._frames = self._born = self._last_id = 0

    @classmethod
    def for_boxes(cls, *, min_score: float = 0.5, patience: float = 1.5) -> Tracker:
        """For boxes (left, top, right, bottom) in any unit, with time in seconds.

        A detection that scores under `min_score` may continue a track, but starts none.
        """
        tracker = cls(boxes.box_model(), clutter=boxes.CLUTTER)
        tracker.geometry = boxes.BoxGeometry(tracker.model.prior.space)
        return tracker._judging(boxes.POLICY, min_score, patience)

    @classmethod
    def for_points(
        cls,
        dims: int,
        *,
        std: float | None = None,
        speed: float | None = None,
        acceleration: float | None = None,
        min_score: float = 0.5,
        patience: float = 1.5,
    ) -> Tracker:
        """For points of `dims` coordinates in any one unit, with time in seconds.

        Along each axis, `std` is a detection's error, `speed` the spread of a new object's velocity, and
        `acceleration` how far that velocity wanders in a second. Those left out are learnt from the frames.
        """
        scales = {"std": std, "speed": speed, "acceleration": acceleration}
        tracker = cls(model := points.point_model(dims))
        tracker.geometry = points.PointGeometry(
            model, *(x if x is None else positive(x, name) for name, x in scales.items())
        )
        tracker._known = set()
        return tracker._judging(points.POLICY, min_score, patience)

    def _judging(self, policy: Policy, min_score: float, patience: float) -> Tracker:
        least = float(probability(min_score, "min_score"))
        self.policy = policy._replace(min_score=least, patience=positive(patience, "patience"))
        return self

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
        readings = self.geometry.readings(detections_of(detections, space))
        scores = scores_of(scores, len(readings))
        if scores is not None and "score" in arguments:
            arguments["score"] = scores
        return DetectionBatch(sensor, space, readings, scores, arguments)

    def start(self, scan: DetectionBatch, rows: np.ndarray) -> np.ndarray:
        """The state of a new track at each of these detections. It changes nothing."""
        states = self.fleet.start(rows, scan.readings, scan.sensor, scan.arguments)
        self.geometry.launch(states, self.fleet.layout.space.size)
        return states

    def step(
        self, detections: Any, t: float, scores: Any = None, *, sensor: str | None = None, **inputs: Any
    ) -> Tracks:
        """Take one frame's detections, (D, m), and return the confirmed tracks. A call that raises changes nothing.

        `scores`, (D,), run from 0 to 1. Several sensors take a call each, and may share a time. An input holds until
        it is given again.
        """
        t, policy, geometry = time_of(t), self.policy, self.geometry
        held = self._held | geometry.inputs | inputs_of(inputs, self._known)
        scan = self.scan(detections, t, scores, sensor, held)
        if scan.scores is None:
            support, scoring = np.zeros(len(scan.readings)), self._scoring
        else:
            support, scoring = self._scoring.support(scan.scores, policy)
        clock = float(self._frames) if policy.patience is None else t
        wait = t - self.t if self._frames else 0.0
        paused = self._interval > 0 and wait > PAUSE * max(policy.patience or math.inf, self._interval)

        ledger = self.ledger.surviving(policy, clock, paused)
        _move(self.fleet, held, ledger.states, self.t, t)
        matches = self._associate(ledger, scan, support)
        self._update(ledger, scan, matches)
        ledger.weigh(matches, scan.scores is not None, math.log(1 - self._detect[scan.sensor]), policy, clock)

        unexplained = support >= 0
        unexplained[matches.rows] = False
        (births,) = unexplained.nonzero()
        if len(births):
            evidence = np.minimum(support[births], policy.ceiling)
            ledger = ledger.joined(Ledger.of(self.start(scan, births), self._born, evidence, clock, births))
        last_id = ledger.confirm(policy, self._last_id)
        shown = ledger.shown(policy)

        # The tracker changes only from here on, so a call that raises leaves it as it was.
        self.geometry = geometry.taught(scan.readings, t)
        self.ledger, self.t, self._held, self._scoring = ledger, t, held, scoring
        if isinstance(clutter := self._clutter[scan.sensor], Clutter):
            self._clutter[scan.sensor] = clutter.after(scan.readings, len(births))
        self._frames += 1
        self._born += len(births)
        self._last_id = last_id
        self._interval = max(wait, 0.5 * self._interval)
        source = self.fleet, geometry, partial(_ahead, self.fleet, held)
        return Tracks(t, ledger.id[shown], ledger.detection[shown], ledger.states, shown, source)

    def _associate(self, ledger: Ledger, scan: DetectionBatch, support: np.ndarray) -> Matches:
        """The best matching of tracks to the detections in their gates."""
        states = ledger.states
        sensor, space, readings, _, arguments = scan
        if not len(states) or not len(readings):
            return _NO_MATCHES
        widest = arguments
        if (scores := arguments.get("score")) is not None:  # the lowest gives the most noise, and so the widest gate
            widest = arguments | {"score": scores[scores.argmin(), None]}
        expected, covs = self.fleet.expect(states, sensor, widest)
        tracks, rows = nearby(space, expected, covs, readings, gate_limits(self._gate, space.dims)[-1])
        against = self._log_clutter(sensor, covs) - self.geometry.log_volume(readings, rows)
        fit = self.fleet.logliks(states, (tracks, rows), readings, sensor, arguments) - against
        possible = Matches(tracks, rows, fit, support[rows])
        return possible.take(assign(tracks, rows, ledger.gains(possible), len(states), len(readings)))

    def _log_clutter(self, sensor: str | None, covs: np.ndarray) -> float:
        """The density of false detections over the chance of a true one. `covs` are those of the expected readings."""
        clutter = self._clutter[sensor]
        density = clutter.log_density(covs) if isinstance(clutter, Clutter) else math.log(clutter)
        return density - math.log(self._detect[sensor])

    def _update(self, ledger: Ledger, scan: DetectionBatch, matches: Matches) -> None:
        tracks, rows, _, support = matches
        ledger.detection.fill(-1)
        if not len(rows):
            return
        ledger.detection[tracks] = rows
        before = ledger.states[:, : self.fleet.layout.space.size].copy()
        self.fleet.update(ledger.states, (tracks, rows), scan.readings, scan.sensor, scan.arguments)
        if len(tracks) < len(ledger.id):
            trusted = tracks[(ledger.evidence[tracks] > 0) & (support >= 0)]
            self.geometry.share(ledger.states, before, trusted, (ledger.detection < 0).nonzero()[0])
