"""Steps the learnt model through frames."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from ....compiler import jit
from ....errors import DataError
from ...trend import TrendBelief
from ..assignment import assign
from ..boxes import BoxGeometry
from ..checks import detections_of, inputs_of, require_later, scores_of, time_of
from ..classes import ClassVotes, classes_of
from ..existence.scores import threshold_of
from ..gating import nearby, plain_space
from ..geometry import DetectionGeometry
from ..pace import FIRST_FPS, Pace
from ..tracks import Tracks
from .association import shifter, weigher
from .correction import corrector
from .noise import FIRST_SPEED, repeated_error
from .prediction import predictor
from .state import DETECTION, PAIR, PUSH, WALK, Axes, scene_layout, track_layout

PROBES = 64  # moves that the unit of points rests on
_NO_PAIRS = np.empty(0, np.int64)


class _Frame(NamedTuple):
    """The last one that was news."""

    scores: bytes
    earlier_scores: bytes
    readings: np.ndarray
    tracks: Tracks

    def is_repeated(self, scores: bytes, readings: np.ndarray) -> bool:
        """A detector whose scores vary does not give the very same twice: the video or its caller has repeated it."""
        if not scores or scores != self.scores or not np.array_equal(readings, self.readings):
            return False
        return not np.isin(np.frombuffer(self.earlier_scores), np.frombuffer(scores)).all()


class SceneFollower:
    """Boxes or points with no model of the user's. `given` holds the settings, by their fields in the scene."""

    def __init__(self, axes: Axes, patience: float, min_score: float | None, given: dict[str, float]) -> None:
        self.axes, self.patience = axes, patience
        self.scene_layout, self.layout = scene_layout(axes), track_layout(axes)
        self.space, self._places = plain_space(axes.size), plain_space(axes.places)
        self.geometry = BoxGeometry() if axes.is_box else DetectionGeometry.of_points(axes.places)
        self.scene = self.scene_layout.row(
            unit=1.0, interval=1 / FIRST_FPS, patience=patience, given_threshold=threshold_of(min_score), **given
        )
        self.tracks = np.empty((0, self.layout.size))
        self.pace, self.votes = Pace(), ClassVotes.none()
        self.t = -np.inf  # of the last frame, which is past the pace's if it was a repeat
        self._last: _Frame | None = None
        self._needs_unit = not axes.is_box
        self._last_points, self._moves = np.empty((0, axes.size)), np.empty(0)

    def learnt(self, name: str) -> np.ndarray:
        """A field of the scene."""
        return self.scene_layout.field(self.scene, name)

    def readings(self, detections: Any) -> np.ndarray:
        return self.geometry.readings(detections_of(detections, self.space))

    def step(
        self, detections: Any, t: float, scores: Any, classes: Any, sensor: str | None, inputs: dict[str, Any]
    ) -> Tracks:
        if sensor is not None:
            raise DataError(f"the model has no sensor {sensor!r}: leave sensor= out")
        inputs_of(inputs, set())
        readings = self.readings(detections)
        count, axes, scene = len(readings), self.axes, self.scene.copy()
        scores, classes = scores_of(scores, count), classes_of(classes, count)
        require_later(self.t, t)
        last, written = self._last, b"" if scores is None else scores.tobytes()
        if last and last.is_repeated(written, readings) and t - self.pace.t < self.patience:
            self.t, later = t, last.tracks.at(t)
            later.detection = last.tracks.detection
            return later
        pace = self.pace.after(t, self.patience)
        dt, before = pace.dt, self.tracks[:0] if pace.is_pause else self.tracks
        if dt > 0:
            scene[self.scene_layout.starts["interval"]] = pace.interval
        moves = self._moves
        if self._needs_unit and dt > 0:
            moves = np.append(moves, _moves(self._last_points, readings))[-PROBES:]
            if len(moves):
                usual = np.sort(moves)[len(moves) // 4]  # the lower quartile, as clutter only adds long moves
                scene[self.scene_layout.starts["unit"]] = usual / FIRST_SPEED

        seen, tracks = np.empty((count, DETECTION.size)), np.empty((len(before) + count, self.layout.size))
        centres, reaches = np.empty((len(before), axes.places)), np.empty((len(before), axes.places))
        chances = np.ones(count) if scores is None else scores
        alive = jit.checked(predictor(axes)(scene, seen, readings, chances, before, tracks, centres, reaches, dt))
        ends = _NO_PAIRS, _NO_PAIRS
        if alive and count:
            ends = nearby(self._places, centres[:alive], reaches[:alive], readings[:, : axes.places])
        frame = scene, seen, readings, tracks, np.empty((len(ends[0]), PAIR.size)), *ends
        penalties = None
        if classes is not None:
            penalties = self.votes.penalties(self.layout.field(tracks[:alive], "key"), ends, classes)
        chosen = self._choose(frame, alive, penalties)
        if jit.checked(shifter(axes)(*frame, chosen)) is not None:
            chosen = self._choose(frame, alive, penalties)
        (shown, ids, rows), total = np.empty((3, len(tracks)), np.int64), np.empty(1, np.int64)
        size = jit.checked(corrector(axes)(*frame, chosen, shown, ids, rows, total, alive, int(scores is not None)))
        tracks, shown = tracks[: total[0]], shown[:size]

        # The follower changes only from here on, so a call that raises leaves it as it was.
        self.votes, labels = self.votes.counted(self.layout, tracks, classes, shown)
        if self._needs_unit and count:
            self._needs_unit = not (len(moves) == PROBES and self.scene_layout.field(scene, "lasted").any())
            self._last_points, self._moves = readings[: count * self._needs_unit].copy(), moves
        self.scene, self.tracks, self.pace, self.t = scene, tracks, pace, t
        found = Tracks(t, ids[:size], rows[:size], labels, SceneBeliefs(axes, scene, tracks, shown), self.geometry)
        self._last = _Frame(written, last.scores if last else written, readings.copy(), found)
        return found

    def _choose(self, frame: tuple[np.ndarray, ...], alive: int, penalties: np.ndarray | None) -> np.ndarray:
        """The places of the best matching among the frame's pairs."""
        _, seen, *_, tracks, rows = frame
        if not len(rows):
            return _NO_PAIRS
        gains = np.empty(len(rows))
        jit.checked(weigher(self.axes)(*frame, gains))
        return assign(tracks, rows, gains if penalties is None else gains - penalties, alive, len(seen))


def _moves(before: np.ndarray, points: np.ndarray) -> np.ndarray:
    """How far some of the points lie from the nearest of the frame before, if they have moved."""
    if not len(before) or not len(points):
        return np.empty(0)
    moves = cdist(points[:: -(-len(points) // PROBES)], before).min(axis=1)
    return np.asarray(moves[moves > 0])


class SceneBeliefs(NamedTuple):
    """Some `rows` of a frame's tracks, `dt` later. The state is the places, any log sizes, and the places' rates."""

    axes: Axes
    scene: np.ndarray
    tracks: np.ndarray
    rows: np.ndarray
    dt: float = 0.0

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        axes, layout, tracks = self.axes, track_layout(self.axes), self.tracks.take(self.rows, 0)
        belief = TrendBelief(*layout.field(tracks, "filters")[..., 0].transpose(2, 0, 1))
        each, places = np.arange(axes.size), np.arange(axes.places)
        if self.dt:
            noise, scale = scene_layout(axes).field(self.scene, "noise")[..., 0], layout.field(tracks, "scale")
            push = noise[:, PUSH] * scale
            belief = belief.moved(self.dt, noise[:, WALK] * scale, push)
        size, rates = axes.state_size, axes.size + places
        cov = np.zeros((len(tracks), size, size))
        cov[:, each, each] = belief.var
        cov[:, places, rates] = cov[:, rates, places] = belief.cross[:, : axes.places]
        cov[:, rates, rates] = belief.rate_var[:, : axes.places]
        shift_var, shake = (scene_layout(axes).field(self.scene, name) for name in ("shift_var", "shake"))
        cov[:, places, places] += shift_var + shake * self.dt / scene_layout(axes).field(self.scene, "interval")
        cov[:, each, each] += repeated_error(self.scene, axes, layout.field(tracks, "scale"))
        return np.concatenate([belief.level, belief.rate[:, : axes.places]], axis=1), cov

    def modes(self) -> np.ndarray:
        return np.empty((len(self.rows), 0))

    def later(self, start: float, t: float, inputs: dict[str, Any]) -> SceneBeliefs:
        inputs_of(inputs, set())
        require_later(start, t := time_of(t))
        return self._replace(dt=self.dt + t - start)
