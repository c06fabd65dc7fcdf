"""A frame's arguments, checked before anything changes."""

import math
from numbers import Real
from typing import Any

import numpy as np

from ...errors import DataError, ModelError
from ...model.model import Signature
from ...model.space import Space
from ...timeline.arrays import floats, in_field_order

LARGEST = 1e100  # its square, times a variance, is still a number


class BadDetection(DataError):
    """Keeps the row apart from the fault, so that a caller can name the row in its own terms."""

    def __init__(self, row: int, fault: str) -> None:
        super().__init__(row, fault)
        self.row, self.fault = row, fault

    def __str__(self) -> str:
        return f"detection {self.row} {self.fault}"


def time_of(t: Any) -> float:
    if (type(t) is not float and not isinstance(t, Real)) or not math.isfinite(t):
        raise DataError(f"t must be one finite number, such as the frame's time in seconds, not {t!r:.60}")
    return float(t)


def require_later(start: float, t: float) -> None:
    if t < start:
        raise DataError(f"time runs backwards, from t={start!r} to t={t!r}: give the frames in order of time")


def positive(value: Any, name: str) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ModelError(f"{name} must be a positive number, not {value!r:.60}")
    return float(value)


def detections_of(detections: Any, space: Space) -> np.ndarray:
    """(D, m) finite numbers."""
    array = floats(in_field_order(detections, space), "detections")
    if (array.ndim and not len(array)) or (array.ndim == 1 and space.size == 1):
        array = array.reshape(-1, space.size)
    if array.ndim != 2 or array.shape[1] != space.size:
        raise DataError(
            f"detections has shape {array.shape}: give one row of {space.size} numbers for each, or [] for none"
        )
    if not np.vdot(array, array) < LARGEST**2:
        row = int(abs(array).max(axis=1).argmax())
        raise BadDetection(row, f"is {array[row].tolist()}, which is NaN, infinite or far too large: leave it out")
    return array


def scores_of(scores: Any, count: int) -> np.ndarray | None:
    if scores is None:
        return None
    array = floats(scores, "scores")
    if array.shape != (count,):
        raise DataError(f"scores has shape {array.shape}: give one for each of the {count} detections")
    if count and not 0 <= array[array.argmin()] <= array[array.argmax()] <= 1:  # faster than min and max
        row = int(((array >= 0) & (array <= 1)).argmin())
        raise BadDetection(
            row,
            f"has the score {array[row]}, but scores run from 0 to 1: divide percentages by 100, pass logits "
            "through a sigmoid, or give no scores",
        )
    return array


def inputs_of(inputs: dict[str, Any], known: set[str]) -> dict[str, np.ndarray]:
    found = {}
    for name, value in inputs.items():
        if name not in known:
            raise DataError(f"the model has no input {name!r}: it takes {', '.join(sorted(known)) or 'none'}")
        found[name] = np.array(floats(value, name))[None]
        if not np.isfinite(found[name]).all():
            raise DataError(f"the input {name!r} is NaN or infinite: fill it in")
    return found


def arguments_for(signature: Signature, given: dict[str, np.ndarray], role: str) -> dict[str, np.ndarray]:
    for name in signature.required:
        if name not in given:
            how = "scores=" if name == "score" else f"{name}="
            raise DataError(f"the {role} needs the input {name!r}: pass {how} to step")
    return {name: given[name] for name in signature.names if name in given}
