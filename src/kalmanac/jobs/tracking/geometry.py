"""How detections become readings, and how states become positions."""

import numpy as np

from ...model.space import Space


def _columns(space: Space, whole: str, parts: tuple[str, ...], kind: str = "coordinates") -> list[int]:
    """The places of the field named `whole`, or else of those `parts` that the state has."""
    fields = {field.name: getattr(field, kind) for field in space.fields} if space.form else {}
    names = [whole] if whole in fields else [name for name in parts if name in fields]
    return [i for name in names for i in range(fields[name].start, fields[name].stop)]


class DetectionGeometry:
    """Detections are the sensor's readings. The position is the field `position`, or `x`, `y`, `z`, or the state."""

    def __init__(self, space: Space) -> None:
        self.place = _columns(space, "position", ("x", "y", "z")) or list(range(space.size))
        self.errors = _columns(space, "position", ("x", "y", "z"), "errors") or list(range(space.dims))
        self.rate = _columns(space, "velocity", ("vx", "vy", "vz"))
        self.polar = _columns(space, "", ("speed", "heading"))
        self.inputs: dict[str, np.ndarray] = {}  # those of the model's inputs that it supplies itself

    def readings(self, detections: np.ndarray) -> np.ndarray:
        return detections

    def log_volume(self, readings: np.ndarray, rows: np.ndarray) -> np.ndarray | float:
        """The unit of volume that a clutter density counts in, at these rows of the readings."""
        return 0.0

    def launch(self, states: np.ndarray, variances: int) -> None:
        """Adjust new tracks, in place. A state's variances start at the column `variances`."""

    def share(self, states: np.ndarray, before: np.ndarray, trusted: np.ndarray, missed: np.ndarray) -> None:
        """Pass on to the `missed` tracks, in place, what the `trusted` ones have just learnt in common."""

    def taught(self, readings: np.ndarray, t: float) -> "DetectionGeometry":
        """The geometry for the frames after this one."""
        return self

    def position(self, mean: np.ndarray) -> np.ndarray:
        return mean[:, self.place]

    def velocity(self, mean: np.ndarray) -> np.ndarray:
        """It has no columns if the state holds no velocity."""
        if self.rate or len(self.polar) != 2:
            return mean[:, self.rate]
        speed, heading = mean[:, self.polar].T
        return np.column_stack([speed * np.cos(heading), speed * np.sin(heading)])

    def std(self, mean: np.ndarray, cov: np.ndarray) -> np.ndarray:
        return np.sqrt(cov[:, self.errors, self.errors])
