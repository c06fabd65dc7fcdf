"""Which components of a state a picture shows."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from matplotlib.axes import Axes

from ..errors import DataError
from .protocols import StateField, StateSpace

ComponentKey: TypeAlias = "str | int | Sequence[ComponentKey]"  # a label, a field's name or a number


class Component(NamedTuple):
    """One number of a field's error. `offset` counts from the start of the field."""

    label: str
    field: StateField
    offset: int

    @property
    def coordinate(self) -> int:
        return self.field.coordinates.start + self.offset

    @property
    def error(self) -> int:
        return self.field.errors.start + self.offset

    @property
    def is_angle(self) -> bool:
        """Whether a whole turn is no step at all."""
        manifold = self.field.manifold
        return manifold.flat and not manifold.minus(np.full(manifold.size, 2 * np.pi), np.zeros(manifold.size)).any()

    @property
    def is_rotation(self) -> bool:
        return not self.field.manifold.flat

    @property
    def title(self) -> str:
        return f"{self.label} (rad)" if self.is_angle or self.is_rotation else self.label


def components(space: StateSpace, field: str | None = None, axes: Sequence[str] = "xyz") -> list[Component]:
    """Those of a space, or of one field, named as in `to_pandas`. `axes` names the three of a rotation."""
    found = []
    for each in (each for each in space.fields if field in (None, each.name)):
        labels = each.manifold.labels(each.name) if each.manifold.flat else [f"{each.name}_{axis}" for axis in axes]
        found += [Component(label, each, i) for i, label in enumerate(labels)]
    return found


def choose(known: list[Component], keys: Sequence[ComponentKey]) -> list[Component]:
    """The components that the keys ask for, each by its label, its field's name or its number."""
    chosen = []
    for key in keys:
        if isinstance(key, list | tuple | range):
            found = choose(known, key)
        elif isinstance(key, int | np.integer):
            found = [known[key]] if -len(known) <= key < len(known) else []
        else:
            found = [each for each in known if isinstance(key, str) and key in (each.label, each.field.name)]
        if not found:
            labels = ", ".join(each.label for each in known[:12]) + ", …" * (len(known) > 12)
            raise DataError(f"there is no component {key!r:.40}: give a number below {len(known)}, or one of {labels}")
        chosen += found
    return chosen


def plane(known: list[Component]) -> list[Component]:
    """The two that most likely make a map: those of `position`, or `x` and `y`, or else the first."""
    for labels in (("position_0", "position_1"), ("x", "y")):
        if set(labels) <= {each.label for each in known}:
            return choose(known, labels)
    return known[:2]


def share_units(parts: Sequence[Component], ax: Axes) -> bool:
    """Whether two components that are drawn on `ax` deserve one scale. A bare array's may be of any kind."""
    a, b = parts
    if {a.label, b.label} <= {"x", "y", "z"} or (a.field is b.field and a.field.name != "x"):
        return True
    width, height = ax.dataLim.size
    return a.field is b.field and bool(width < 5 * height and height < 5 * width)


def cloud_values(points: np.ndarray, centre: np.ndarray, parts: Sequence[Component]) -> np.ndarray:
    """These components of each point, (k, N): an angle within half a turn of the mean, a rotation as its error."""
    values = []
    for part in parts:
        span, manifold = part.field.coordinates, part.field.manifold
        if part.is_angle or part.is_rotation:
            errors = manifold.minus(points[:, span].T, centre[span, None])[part.offset]
            values.append(errors + (centre[part.coordinate] if part.is_angle else 0.0))
        else:
            values.append(points[:, part.coordinate])
    return np.array(values)
