"""Keep account of the probability that is beyond the ends of the axes."""

import math
from collections.abc import Sequence

import numpy as np

from ...errors import ModelError
from .lattice import Lattice
from .logs import log_sum

_LEAK = 0.01  # the probability off the grid that is an error


class Outside:
    """The probability beyond the low and the high end of each axis in turn. Too much of it is an error."""

    def __init__(self, lattice: Lattice, shares: Sequence[float], when: str) -> None:
        self.lattice, self.shares, self.total = lattice, shares, sum(shares)
        if self.total > _LEAK:
            i, end = divmod(int(np.argmax(shares)), 2)
            axis, side = lattice.axes[i], ("below", "above")[end]
            raise ModelError(
                f"{min(self.total, 1):.1%} of the probability is off the grid {when}: widen axis {i} ({axis.name}) "
                f"{side} {axis.centres[-end]:g}, or add a km.Constraint if the state cannot go there"
            )

    @staticmethod
    def nothing(lattice: Lattice) -> "Outside":
        return Outside(lattice, [0.0] * (2 * lattice.dims), "")

    def after_move(self, kept: float, spilled: np.ndarray, when: str) -> "Outside":
        """What was inside has gone to the cells and beyond the ends, (dims, 2), in these proportions."""
        spills = spilled.ravel().tolist()
        if not (whole := float(kept) + sum(spills)) > 0:
            raise ModelError(f"no cell has any probability {when}: check the constraints and the Grid's axes")
        shares = [share + (1 - self.total) * (spill / whole) for share, spill in zip(self.shares, spills, strict=True)]
        return Outside(self.lattice, shares, when)

    def after_reading(self, before: np.ndarray, after: np.ndarray, when: str) -> "Outside":
        """What is beyond an end is taken to fit a reading as well as the cells at that end do.

        `before` and `after` are the log probabilities of the cells.
        """
        logs = [-math.inf] * len(self.shares) + [math.log1p(-self.total)]
        for k, share in enumerate(self.shares):
            axis, end = divmod(k, 2)
            face = (slice(None),) * axis + (-end, None)
            if share and (now := log_sum(after[face])) > -math.inf:
                was = log_sum(before[face])
                logs[k] = math.log(share) + (now - was if was > -math.inf else 0.0)
        whole = log_sum(np.array(logs))
        return Outside(self.lattice, [math.exp(log - whole) for log in logs[:-1]], when)
