"""What the pictures of a trajectory show. `plot` does the drawing."""

from ... import plot  # noqa: F401  (it says what to install, if Matplotlib is missing)
