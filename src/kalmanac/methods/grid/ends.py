"""Keep account of the probability that is beyond the ends of the axes."""

from typing import NamedTuple

import numpy as np

from ...errors import ModelError
from .lattice import Lattice
from .logs import log_sum

_LEAK = 0.01  # the probability off the grid that is an error


class Outside(NamedTuple):
    """The probability beyond each end of each axis, (dims, 2)."""

    shares: np.ndarray

    @property
    def total(self) -> float:
        return sum(self.shares.ravel().tolist())

    def after_move(self, spilled: np.ndarray) -> "Outside":
        """`spilled` are shares of what was inside."""
        return Outside(self.shares + (1 - self.total) * spilled)

    def after_reading(self, before: np.ndarray, after: np.ndarray) -> "Outside":
        """What is beyond an end is taken to fit a reading as well as the cells at that end do.

        `before` and `after` are the log probabilities of the cells.
        """
        if not self.total:
            return self
        odds = np.log(self.shares / (1 - self.total))
        for axis, end in zip(*self.shares.nonzero(), strict=True):
            face = (slice(None),) * axis + (-end, None)
            was, now = log_sum(before[face]), log_sum(after[face])
            odds[axis, end] += now - was if now > -np.inf else now
        return Outside(np.exp(odds - np.logaddexp(0, log_sum(odds))))

    def require_small(self, lattice: Lattice, when: str) -> None:
        if self.total > _LEAK:
            i, end = np.unravel_index(self.shares.argmax(), self.shares.shape)
            axis, side = lattice.axes[i], ("below", "above")[end]
            raise ModelError(
                f"{min(self.total, 1):.1%} of the probability is off the grid {when}: widen axis {i} ({axis.name}) "
                f"{side} {axis.centres[-end]:g}, or add a km.Constraint if the state cannot go there"
            )
