"""Many objects from detections."""

from .sequence import TrackRows, track_all
from .tracker import Tracker
from .tracks import Tracks

__all__ = ["TrackRows", "Tracker", "Tracks", "track_all"]
