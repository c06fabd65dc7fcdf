"""Boxes in an image, as a centre and the logarithms of the sizes, which therefore stay positive."""

import numpy as np

from ...compiler import jit
from ...compiler.cache import kernel
from ...compiler.graph import call
from ...compiler.program import Program
from .checks import BadDetection


@kernel
def _reading() -> Program:
    """Writes each box's centre and log size. It stops at a box that has no size, and returns its row."""
    p = Program(releases_gil=False)
    boxes, readings = p.array("boxes", ("boxes", 4)), p.array("readings", ("boxes", 4), writable=True)
    for k in p.loop(p.size("boxes")):
        left, top, right, bottom = boxes[k].read()
        p.stop((right <= left) | (bottom <= top), k)
        readings[k] = [0.5 * (left + right), 0.5 * (top + bottom), call("log", right - left), call("log", bottom - top)]
    return p


class BoxGeometry:
    """Detections and positions are left, top, right, bottom. The state ends with the centre's velocity."""

    def readings(self, detections: np.ndarray) -> np.ndarray:
        readings = np.empty(detections.shape)
        if (row := jit.checked(_reading()(detections, readings))) is not None:
            raise BadDetection(
                row,
                f"is {detections[row].tolist()}, an inverted or empty box: give left, top, right, bottom, with "
                "right > left and bottom > top. If these are left, top, width, height, add the corner to the size",
            )
        return readings

    def position(self, mean: np.ndarray) -> np.ndarray:
        half = 0.5 * np.exp(mean[:, 2:4])
        return np.concatenate([mean[:, :2] - half, mean[:, :2] + half], axis=1)

    def velocity(self, mean: np.ndarray) -> np.ndarray:
        return mean[:, [4, 5, 4, 5]]

    def std(self, mean: np.ndarray, var: np.ndarray) -> np.ndarray:
        return np.tile(np.sqrt(var[:, :2] + 0.25 * np.exp(2 * mean[:, 2:4]) * var[:, 2:4]), 2)
