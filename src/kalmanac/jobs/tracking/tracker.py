"""Follow many objects from frame to frame."""

from __future__ import annotations

import math
from copy import copy
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, TypeVar

from ...errors import DataError, ModelError
from ...methods.gaussian import GaussianMethod
from ...model.model import Model
from ...run.verbs import settings
from .checks import positive, time_of
from .learnt.follower import SceneFollower
from .learnt.state import Axes
from .pace import FIRST_FPS
from .tracks import Tracks

if TYPE_CHECKING:
    from .modelled import ModelFollower

PATIENCE = 1.5  # seconds, for boxes and points
Detected = TypeVar("Detected")


def _score(min_score: Any) -> float:
    if not isinstance(min_score, Real) or not 0 <= float(min_score) <= 1:
        raise ModelError(f"min_score must be a probability from 0 to 1, not {min_score!r:.60}")
    return float(min_score)


class Tracker:
    """Follows many objects, each of which obeys `model`, through frames of unlabelled detections.

    A new track is the model's prior updated by its detection, so the prior says where objects appear and how fast they
    go. `detect` is the chance that an object is detected in a frame. `clutter` is the number of false detections in a
    frame per unit volume of readings, and by default is learnt. Either may be a dict by sensor. `gate` is the chance
    that a true detection is considered at all. A lost track can be found again for `patience` units of time, by
    default for 20 frames. A sensor that asks for the input `score` gets each detection's own. A detection that
    scores under `min_score` may continue a track, but starts none.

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
        min_score: float = 0.5,
    ) -> None:
        from .modelled import ModelFollower  # boxes and points need not load it

        if not isinstance(model, Model):
            raise ModelError(f"model must be a km.Model, not {model!r:.60}: or use Tracker.for_boxes or for_points")
        if not isinstance(method := settings(method, None)[0], GaussianMethod):
            raise ModelError("a Tracker keeps a Gaussian for each track: pass method=km.Extended() or km.Unscented()")
        patience = None if patience is None else positive(patience, "patience")
        self.follower: ModelFollower | SceneFollower = ModelFollower(
            model, method, detect, clutter, gate, patience, _score(min_score)
        )

    @classmethod
    def for_boxes(cls, *, min_score: float | None = None, patience: float = PATIENCE) -> Tracker:
        """For boxes (left, top, right, bottom) in any unit, with time in seconds. The noise is learnt from the frames.

        A detection that scores under `min_score` may continue a track, but starts none. By default that is learnt too.
        """
        return cls._learning(Axes(2, is_box=True), min_score, patience, {})

    @classmethod
    def for_points(
        cls,
        dims: int,
        *,
        std: float | None = None,
        speed: float | None = None,
        acceleration: float | None = None,
        min_score: float | None = None,
        patience: float = PATIENCE,
    ) -> Tracker:
        """For points of `dims` coordinates in any one unit, with time in seconds.

        Along each axis, `std` is a detection's error, `speed` the spread of a new object's velocity, and
        `acceleration` how far that velocity wanders in a second. Those left out are learnt, as is `min_score`.
        """
        if not isinstance(dims, Integral) or dims < 1:
            raise ModelError(f"dims must be a positive whole number of coordinates, not {dims!r:.60}")
        scales = (
            ("given_error", "std", std),
            ("given_speed", "speed", speed),
            ("given_push", "acceleration", acceleration),
        )
        given = {field: positive(x, name) ** 2 for field, name, x in scales if x is not None}
        return cls._learning(Axes(int(dims), is_box=False), min_score, patience, given)

    @classmethod
    def _learning(cls, axes: Axes, min_score: float | None, patience: float, given: dict[str, float]) -> Tracker:
        tracker = cls.__new__(cls)
        least = None if min_score is None else _score(min_score)
        tracker.follower = SceneFollower(axes, positive(patience, "patience"), least, given)
        return tracker

    @property
    def t(self) -> float:
        """The time of the last frame."""
        return self.follower.t

    def step(
        self,
        detections: Any,
        t: float,
        scores: Any = None,
        *,
        classes: Any = None,
        sensor: str | None = None,
        **inputs: Any,
    ) -> Tracks:
        """Take one frame's detections, (D, m), and return the confirmed tracks. A call that raises changes nothing.

        `scores`, (D,), run from 0 to 1, and `classes`, (D,), are labels of any type. A `supervision.Detections` brings
        its own. Several sensors take a call each, and may share a time. An input holds until it is given again.
        """
        if hasattr(detections, "xyxy") and hasattr(detections, "class_id"):
            scores = detections.confidence if scores is None else scores
            classes = detections.class_id if classes is None else classes
            detections = detections.xyxy
        return self.follower.step(detections, time_of(t), scores, classes, sensor, inputs)

    def update(self, detections: Detected, t: float | None = None) -> Detected:
        """Take a frame's `supervision.Detections`, and return those that are on a track, with their `tracker_id`.

        Without `t`, frames are taken to come 30 a second. The argument is left as it was.
        """
        if not hasattr(detections, "tracker_id"):
            raise DataError(f"update takes a supervision.Detections, not {detections!r:.60}: pass arrays to step")
        if t is None:
            t = self.t + 1 / FIRST_FPS if self.t > -math.inf else 0.0
        tracks = self.step(detections, t)
        order = tracks.detection.argsort()[(tracks.detection < 0).sum() :]
        tracked = copy(detections[tracks.detection[order]])  # type: ignore[index]
        tracked.tracker_id = tracks.id[order]
        return tracked
