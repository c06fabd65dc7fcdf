"""The ensemble Kalman filter and smoother.

The whole loop is compiled, unless the model has a function that runs as Python, constraints, localisation, a sensor
that needs a large factorisation, or many angles. The same steps then run from Python. Members are not kept for every
row but replayed from the seed, and a long smoother stores some rows and filters between them again, so that its memory
grows as the square root of the rows.
"""

from .localization import Localization
from .method import Ensemble

__all__ = ["Ensemble", "Localization"]
