"""How detections become readings, and how states become positions."""

from typing import NamedTuple

import numpy as np

from ...model.space import Space


def _columns(space: Space, whole: str, parts: tuple[str, ...], kind: str = "coordinates") -> list[int]:
    """The places of the field named `whole`, or else of those `parts` that the state has."""
    fields = {field.name: getattr(field, kind) for field in space.fields} if space.form else {}
    names = [whole] if whole in fields else [name for name in parts if name in fields]
    return [i for name in names for i in range(fields[name].start, fields[name].stop)]


class DetectionGeometry(NamedTuple):
    """Detections are the readings themselves. The fields are columns of the state, or of its errors."""

    place: list[int]
    errors: list[int]
    rate: list[int]
    polar: list[int]

    @classmethod
    def of(cls, space: Space) -> "DetectionGeometry":
        """The position is the field `position`, or `x`, `y`, `z`, or the state."""
        return cls(
            _columns(space, "position", ("x", "y", "z")) or list(range(space.size)),
            _columns(space, "position", ("x", "y", "z"), "errors") or list(range(space.dims)),
            _columns(space, "velocity", ("vx", "vy", "vz")),
            _columns(space, "", ("speed", "heading")),
        )

    @classmethod
    def of_points(cls, dims: int) -> "DetectionGeometry":
        """The state is the position and then the velocity."""
        return cls(list(range(dims)), list(range(dims)), list(range(dims, 2 * dims)), [])

    def readings(self, detections: np.ndarray) -> np.ndarray:
        return detections

    def position(self, mean: np.ndarray) -> np.ndarray:
        return mean[:, self.place]

    def velocity(self, mean: np.ndarray) -> np.ndarray:
        """It has no columns if the state holds no velocity."""
        if self.rate or len(self.polar) != 2:
            return mean[:, self.rate]
        speed, heading = mean[:, self.polar].T
        return np.column_stack([speed * np.cos(heading), speed * np.sin(heading)])

    def std(self, mean: np.ndarray, var: np.ndarray) -> np.ndarray:
        return np.sqrt(var[:, self.errors])
