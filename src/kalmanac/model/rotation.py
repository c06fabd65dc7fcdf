"""Rotations in three dimensions, as unit quaternions whose error is a rotation vector in the body frame."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from ..compiler.graph import Value, call, select, total
from ..compiler.symbols import has_symbols, wrap
from ..errors import ModelError
from .manifold import Manifold, whole_turns


def _array(components: object) -> np.ndarray:
    return np.array(components, object) if has_symbols(components) else np.array(components, float)


def multiply(a: Sequence[Value] | np.ndarray, b: Sequence[Value] | np.ndarray) -> np.ndarray:
    (w, x, y, z), (s, i, j, k) = a, b
    return _array(
        [
            w * s - x * i - y * j - z * k,
            w * i + x * s + y * k - z * j,
            w * j - x * k + y * s + z * i,
            w * k + x * j - y * i + z * s,
        ]
    )


def conjugate(q: np.ndarray) -> np.ndarray:
    return _array([q[0], -q[1], -q[2], -q[3]])


def exp(v: np.ndarray) -> np.ndarray:
    """The quaternion of a rotation vector. Near zero a series keeps it, and its derivative, finite."""
    square = total(x * x for x in v)
    small = square < 1e-6
    angle = call("sqrt", select(small, 1.0, square))
    real = select(small, 1 - square * (1 / 8 - square * (1 / 384)), call("cos", 0.5 * angle))
    scale = select(small, 0.5 - square * (1 / 48 - square * (1 / 3840)), call("sin", 0.5 * angle) / angle)
    return _array([real, *(scale * x for x in v)])


def log(q: np.ndarray) -> np.ndarray:
    """The shortest rotation vector of a quaternion of any length."""
    w, square = q[0], total(x * x for x in q[1:])
    small = square < 1e-8 * w * w
    sine, safe = call("sqrt", select(small, 1.0, square)), select(small, w, 1.0)
    far = select(w < 0, -2.0, 2.0) * call("atan2", sine, abs(w)) / sine
    scale = select(small, 2 / safe * (1 - square / (3 * safe * safe)), far)
    return _array([scale * x for x in q[1:]])


def euler(q: np.ndarray) -> np.ndarray:
    """Roll, pitch and yaw. Half sums and differences stay exact when the x axis points straight up."""
    w, x, y, z = q
    both, between = call("atan2", z + x, w - y), call("atan2", z - x, w + y)
    rising, falling = (call("sqrt", a * a + b * b) for a, b in ((z - x, w + y), (z + x, w - y)))
    pitch = 2 * call("atan2", rising, falling) - np.pi / 2
    roll, yaw = both - between, both + between
    return _array([roll - whole_turns(roll), pitch, yaw - whole_turns(yaw)])


@dataclass(frozen=True)
class SO3(Manifold):
    size: int = 4
    scalar: bool = False
    flat: ClassVar[bool] = False

    @property
    def dims(self) -> int:
        return 3

    def plus(self, x: np.ndarray, step: np.ndarray) -> np.ndarray:
        return multiply(x, exp(step))

    def minus(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return log(multiply(conjugate(b), a))

    def canonical(self, x: np.ndarray) -> np.ndarray:
        scale = 1 / call("sqrt", total(part * part for part in x))
        return _array([part * scale for part in x])

    def unwind(self, step: np.ndarray, hint: np.ndarray) -> np.ndarray:
        square = total(step * step)
        angle = call("sqrt", select(square == 0, 1.0, square))
        return step * (1 + whole_turns(total(hint * step) / angle - angle) / angle)

    def push(self, x: np.ndarray) -> Any:
        return np.array([multiply(x, 0.5 * axis) for axis in np.eye(4)[1:]], object).swapaxes(0, 1)

    def pull(self, x: np.ndarray) -> Any:
        return self.push(x).T * (4 / total(part * part for part in x))

    def invalid(self, x: np.ndarray) -> tuple[tuple[int, ...], str] | None:
        zero = ~x.any(axis=0)
        cause = "a zero quaternion is no rotation: give (w, x, y, z), or NaN if it is missing"
        return (tuple(np.argwhere(zero)[0].tolist()), cause) if zero.any() else None

    def present(self, x: np.ndarray) -> Rotation:
        return Rotation.of(np.asarray(x))

    def labels(self, name: str, errors: bool = False) -> list[str]:
        return [f"{name}_{axis}" for axis in ("xyz" if errors else "wxyz")]


class Rotation:
    """A rotation from the body frame to the world, given as a quaternion (w, x, y, z); by default, none.

    As a field of a state or a reading it takes four columns of `mean`, and three of `std` and `cov`. `a @ b` composes
    (b first) and `a @ vector` rotates, so a body that turns by `v` in its own frame is `a @ Rotation.from_rotvec(v)`.

    >>> (km.Rotation.from_rotvec([0, 0, np.pi / 2]) @ [1, 0, 0]).round(6) + 0
    array([0., 1., 0.])
    """

    manifold: ClassVar[SO3] = SO3()
    __array_ufunc__ = None

    def __init__(self, *quaternion: ArrayLike) -> None:
        q = _shaped(
            (quaternion[0] if len(quaternion) == 1 else quaternion) if quaternion else [1, 0, 0, 0],
            (4,),
            "a quaternion",
        )
        if q.dtype == float and (bad := self.manifold.invalid(q)):
            raise ModelError(bad[1])
        self.coordinates = self.manifold.canonical(q)

    @staticmethod
    def of(coordinates: np.ndarray) -> Rotation:
        """From a quaternion that is already of unit length."""
        made = Rotation.__new__(Rotation)
        made.coordinates = coordinates
        return made

    @staticmethod
    def identity() -> Rotation:
        return Rotation()

    @staticmethod
    def from_rotvec(vector: ArrayLike) -> Rotation:
        """From an axis times an angle in radians."""
        return Rotation.of(exp(_shaped(vector, (3,), "a rotation vector")))

    @staticmethod
    def from_matrix(matrix: ArrayLike) -> Rotation:
        """From a 3 × 3 rotation matrix, by the largest of the quaternion's components (Shepperd's method)."""
        m = _shaped(matrix, (3, 3), "a rotation matrix")
        if m.dtype == float and (np.linalg.det(m) <= 0 or abs(m @ m.T - np.eye(3)).max() > 1e-2):
            raise ModelError("a rotation matrix must be orthonormal, with determinant +1")
        (a, b, c), (d, e, f), (g, h, i) = m
        rows = [
            [1 + a + e + i, h - f, c - g, d - b],
            [h - f, 1 + a - e - i, b + d, c + g],
            [c - g, b + d, 1 - a + e - i, f + h],
            [d - b, c + g, f + h, 1 - a - e + i],
        ]
        best, size = rows[0], rows[0][0]
        for k, row in enumerate(rows[1:], 1):
            best = [select(row[k] > size, new, old) for new, old in zip(row, best, strict=True)]
            size = select(row[k] > size, row[k], size)
        return Rotation(best)

    @staticmethod
    def from_euler(roll: Any, pitch: Any, yaw: Any) -> Rotation:
        """From turns about the body's x, y and z axes in radians, of which yaw is made first: Rz Ry Rx."""
        turns = [0.0, 0.0, yaw], [0.0, pitch, 0.0], [roll, 0.0, 0.0]
        first, second, third = map(Rotation.from_rotvec, turns)
        return first @ second @ third

    @property
    def quaternion(self) -> np.ndarray:
        """(w, x, y, z)."""
        return wrap(self.coordinates.copy())

    def as_rotvec(self) -> np.ndarray:
        return wrap(log(self.coordinates))

    def as_euler(self) -> np.ndarray:
        """Roll, pitch and yaw, as `from_euler` takes them and `orientation` reports them."""
        return wrap(euler(self.coordinates))

    def as_matrix(self) -> np.ndarray:
        w, x, y, z = self.coordinates
        rows = [
            [0.5 - y * y - z * z, x * y - w * z, x * z + w * y],
            [x * y + w * z, 0.5 - x * x - z * z, y * z - w * x],
            [x * z - w * y, y * z + w * x, 0.5 - x * x - y * y],
        ]
        return wrap(2 * _array(rows))

    def inv(self) -> Rotation:
        return Rotation.of(conjugate(self.coordinates))

    def __matmul__(self, other: Any) -> Any:
        if isinstance(other, Rotation):
            return Rotation.of(multiply(self.coordinates, other.coordinates))
        if np.shape(other)[:1] != (3,):
            raise ModelError(
                f"a rotation turns 3 numbers, or the columns of a (3, k) array, not shape {np.shape(other)}"
            )
        return self.as_matrix() @ (_array(other) if isinstance(other, list | tuple) else other)

    def __array__(self, dtype: Any = None, copy: object = None) -> np.ndarray:
        return np.array(self.coordinates, dtype)

    def __repr__(self) -> str:
        return f"Rotation({np.array2string(self.coordinates, precision=4, separator=', ')})"


def _shaped(value: object, shape: tuple[int, ...], what: str) -> np.ndarray:
    try:
        array = _array(value)
    except (TypeError, ValueError):
        raise ModelError(f"{what} must be real numbers, not {value!r:.60}") from None
    if array.shape != shape:
        raise ModelError(f"{what} has shape {shape}, not {array.shape}")
    return array
