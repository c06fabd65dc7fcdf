"""The ensemble Kalman filter and smoother."""

from .localization import Localization
from .method import Ensemble

__all__ = ["Ensemble", "Localization"]
