"""Follow many objects from frame to frame."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...errors import DataError, ModelError
from ...methods.gaussian.fleet import Arguments, Fleet
from ...methods.gaussian.method import GaussianMethod
from ...methods.gaussian.recipe import gate_limits
from ...model.distribution import probability
from ...model.model import CLOCK, Model, title
from ...model.space import Space
from ...run.verbs import settings
from . import boxes, points
from .assignment import assign
from .checks import arguments_for, detections_of, inputs_of, positive, scores_of, time_of
from .evidence import PAUSE, Clutter, Ledger, Policy, Scoring
from .gating import nearby
from .geometry import Geometry
from .tracks import Tracks

_NONE, _ONE = np.empty(0, np.int64), np.ones(1)


class Scan(NamedTuple):
    """One sensor's detections at one time, checked."""

    sensor: str | None
    space: Space
    readings: np.ndarray
    scores: np.ndarray | None
    arguments: Arguments


def _move(fleet: Fleet, inputs: Arguments, states: np.ndarray, start: float, t: float) -> None:
    if t < start:
        raise DataError(f"time runs backwards, from t={start!r} to t={t!r}: give the frames in order of time")
    if fleet.model.motion is not None and t > start > -math.inf:
        given = inputs | {"t": np.array([start]), "dt": np.array([t - start])}
        fleet.predict(states, arguments_for(fleet.model.motion_signature, given, "motion"))


def _ahead(fleet: Fleet, held: Arguments, states: np.ndarray, start: float, t: Any, inputs: dict[str, Any]) -> None:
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
        self.model, self.fleet, self.geometry = model, Fleet(model, method), Geometry(model.prior.space)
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
        self._held: Arguments = {}
        self._scoring, self._interval = Scoring(), 0.0
        self._frames = self._born = self._confirmed = 0

    @classmethod
    def for_boxes(cls, *, min_score: float = 0.5, patience: float = 1.5) -> Tracker:
        """For boxes (left, top, right, bottom) in any unit, with time in seconds.

        A detection that scores under `min_score` may continue a track, but starts none.
        """
        tracker = cls(boxes.box_model(), clutter=boxes.CLUTTER)
        tracker.geometry = boxes.Boxes(tracker.model.prior.space)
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
        tracker.geometry = points.Points(model, *(x if x is None else positive(x, name) for name, x in scales.items()))
        tracker._known = set()
        return tracker._judging(points.POLICY, min_score, patience)

    def _judging(self, policy: Policy, min_score: float, patience: float) -> Tracker:
        least = float(probability(min_score, "min_score"))
        self.policy = policy._replace(min_score=least, patience=positive(patience, "patience"))
        return self

    def scan(self, detections: Any, t: float, scores: Any, sensor: str | None, given: Arguments) -> Scan:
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
        return Scan(sensor, space, readings, scores, arguments)

    def start(self, scan: Scan, rows: np.ndarray) -> np.ndarray:
        """The state of a new track at each of these detections. It changes nothing."""
        states = self.fleet.start(rows, scan.readings, scan.sensor, scan.arguments)
        self.geometry.launch(states, self.fleet.layout.weights)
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
        support, scoring = np.zeros(len(scan.readings)), self._scoring
        if scan.scores is not None:
            support, scoring = scoring.support(scan.scores, policy)
        clock = float(self._frames) if policy.patience is None else t
        wait = t - self.t if self._frames else 0.0
        paused = self._interval > 0 and wait > PAUSE * max(policy.patience or math.inf, self._interval)

        ledger = self.ledger.surviving(policy, clock, paused)
        _move(self.fleet, held, ledger.states, self.t, t)
        tracks, rows, fit = self._associate(ledger, scan, support)
        self._update(ledger, scan, tracks, rows, support)
        gained = ledger.earned(tracks, fit, None if scan.scores is None else support[rows])
        ledger.weigh(tracks, gained, math.log(1 - self._detect[scan.sensor]), policy, clock)

        unexplained = support >= 0
        unexplained[rows] = False
        if len(births := unexplained.nonzero()[0]):
            first = np.minimum(support[births], policy.ceiling)
            ledger = ledger.joined(Ledger.of(self.start(scan, births), self._born, first, clock, births))
        if len(confirmed := ((ledger.id == 0) & (ledger.evidence >= policy.confirm)).nonzero()[0]):
            ledger.id[confirmed] = self._confirmed + 1 + np.arange(len(confirmed))

        self.geometry, self._scoring = geometry.taught(scan.readings, t), scoring
        if isinstance(clutter := self._clutter[scan.sensor], Clutter):
            self._clutter[scan.sensor] = clutter.after(scan.readings, len(births))
        self.ledger, self.t, self._held, self._frames = ledger, t, held, self._frames + 1
        self._born, self._confirmed = self._born + len(births), self._confirmed + len(confirmed)
        self._interval = max(wait, 0.5 * self._interval)
        shown, source = ledger.shown(policy), (self.fleet, geometry, partial(_ahead, self.fleet, held))
        return Tracks(t, ledger.id[shown], ledger.detection[shown], ledger.states, shown, source)

    def _update(self, ledger: Ledger, scan: Scan, tracks: np.ndarray, rows: np.ndarray, support: np.ndarray) -> None:
        ledger.detection.fill(-1)
        if len(rows):
            ledger.detection[tracks], before = rows, ledger.states[:, : self.fleet.layout.weights].copy()
            self.fleet.update(ledger.states, (tracks, rows), scan.readings, scan.sensor, scan.arguments)
            trusted = tracks[(ledger.evidence[tracks] > 0) & (support[rows] >= 0)]
            self.geometry.share(ledger.states, before, trusted, (ledger.detection < 0).nonzero()[0])

    def _associate(self, ledger: Ledger, scan: Scan, support: np.ndarray) -> tuple[np.ndarray, ...]:
        """The matched tracks and detections, and the log of how much likelier each match is than clutter."""
        states = ledger.states
        sensor, space, readings, _, arguments = scan
        if not len(states) or not len(readings):
            return _NONE, _NONE, np.empty(0)
        widest = arguments | {"score": arguments["score"].min(keepdims=True)} if "score" in arguments else arguments
        expected, covs = self.fleet.expect(states, sensor, widest)
        pairs = nearby(space, expected, covs, readings, gate_limits(self._gate, space.dims)[-1])
        clutter, detect = self._clutter[sensor], self._detect[sensor]
        if isinstance(clutter, Clutter):
            density = clutter.log_density(np.sqrt(covs.diagonal(axis1=1, axis2=2).min(axis=0)))
        else:
            density = math.log(clutter)
        against = np.full(len(readings), density - math.log(detect)) - self.geometry.log_volume(readings)
        fit = self.fleet.logliks(states, pairs, readings, sensor, arguments) - against[pairs[1]]
        taken = assign(pairs, ledger.gains(pairs[0], fit, support[pairs[1]]), len(states), len(readings))
        return pairs[0][taken], pairs[1][taken], fit[taken]
