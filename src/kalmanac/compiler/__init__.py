"""A small compiler from NumPy functions to machine code. It knows nothing about filtering."""

from . import symbols  # noqa: F401 (it teaches nodes NumPy's protocols)
