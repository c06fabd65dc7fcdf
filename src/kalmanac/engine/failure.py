"""Why a step stopped, as the one integer that a kernel can return, and as an error for the user."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import numpy as np

from ..compiler.graph import Value
from ..errors import DataError, ModelError

BROKEN, INFEASIBLE, FIRST_OWN_CAUSE = range(3)  # a method numbers its own causes from the last
CAUSES = 16
MOTION = -1  # in place of a sensor's number, for the motion or for the row as a whole
HERE = "in this call"  # in a message. A scan puts the row in its place


class Fail(Protocol):
    def __call__(self, condition: Value, cause: int = BROKEN) -> None:
        """Stop the program if the condition holds."""


class Failure(NamedTuple):
    """`index` is the row, or for a sensor the number of its reading."""

    cause: int
    sensor: Value = MOTION
    series: Value = 0
    index: Value = 0

    def code(self, sensors: int, series: Value) -> Value:
        """Given how many sensors and series there are."""
        return ((self.index * series + self.series) * (sensors + 1) + self.sensor + 1) * CAUSES + self.cause

    @staticmethod
    def of(code: int, sensors: int, series: int) -> Failure:
        rest, cause = divmod(code, CAUSES)
        rest, stage = divmod(rest, sensors + 1)
        index, which = divmod(rest, series)
        return Failure(cause, stage - 1, which, index)


def breakdown(name: str, where: str, arguments: dict[str, Any], error: BaseException | None = None) -> BaseException:
    """The error for a model function that gave no usable result."""
    if error is not None and not isinstance(error, Exception):
        return error
    for key, value in arguments.items():
        if not np.isfinite(value).all():
            return DataError(f"the input {key!r} is NaN or infinite where the {name} needs it, {where}: fill it in")
    if error is not None:
        failure = ModelError(f"the {name} raised {type(error).__name__} {where}: {error}")
        failure.__cause__ = error
        return failure
    return ModelError(
        f"the {name} turned non-finite {where}: its mean, spread or slope is NaN or infinite at that state, or its "
        "spread is not a valid variance. Look for a division by zero, or a root or logarithm of a negative number. "
        "Even an unknown start is first tried at the prior's mean"
        + (f". {remedy}" if (remedy := getattr(name, "remedy", "")) else "")
    )


def infeasible(where: str) -> ModelError:
    return ModelError(
        f"the constraints are infeasible {where}: no state that the belief allows satisfies them all. Check that they "
        "agree with each other, and that the prior and the motion leave some variance in the constrained directions"
    )
