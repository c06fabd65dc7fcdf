"""Many objects from detections."""

from .sequence import track_all
from .tracker import Tracker
from .tracks import TrackRows, Tracks

__all__ = ["TrackRows", "Tracker", "Tracks", "track_all"]
