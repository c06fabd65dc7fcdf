"""The layout of a state or a reading: its fields, and how its form maps to a flat vector."""

from __future__ import annotations

import typing
from collections import namedtuple
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..compiler.derive import Tangent
from ..compiler.graph import NUMBERS, Node, is_zero
from ..compiler.symbols import Symbols
from ..errors import ModelError
from .manifold import Angle, Circle, Manifold, wrap
from .rotation import Rotation

_NUMBER = Manifold()
MARKERS: dict[str, type] = {"Angle": Angle, "Rotation": Rotation}  # for annotations that cannot be resolved


class Field(NamedTuple):
    name: str
    manifold: Manifold
    coordinates: slice  # in a mean
    errors: slice  # in a std or a covariance


class Space:
    """`size` coordinates, with errors of `dims` components. `form` is the NamedTuple class, if there is one."""

    def __init__(self, form: Any, manifolds: tuple[Manifold, ...]) -> None:
        self.form, self.manifolds, self.fields = form, manifolds, []
        self.size = self.dims = 0
        for name, manifold in zip(form._fields if form else ["x"], manifolds, strict=True):
            size, dims = self.size + manifold.size, self.dims + manifold.dims
            self.fields.append(Field(name, manifold, slice(self.size, size), slice(self.dims, dims)))
            self.size, self.dims = size, dims
        self.scalar = form is None and manifolds[0].scalar and self.size == 1
        self.euclidean = all(type(manifold) is Manifold for manifold in manifolds)
        self._angles = None  # where they are, if all the rest is plain. Then one operation serves every field
        if all(type(manifold) in (Manifold, Circle) for manifold in manifolds):
            self._angles = [
                i for f in self.fields if type(f.manifold) is Circle for i in range(self.size)[f.coordinates]
            ]
        self.key = repr([(type(manifold).__module__, manifold) for manifold in manifolds])

    def __reduce__(self) -> tuple[object, ...]:
        if self.form is None:
            return layout, (None, self.manifolds)
        import cloudpickle  # the form may be a class that cannot be imported

        return _unpickle, (cloudpickle.dumps(self.form), self.manifolds)

    def field(self, name: str) -> tuple[Field, Space]:
        """A field, and the space that it makes on its own."""
        for field in self.fields if self.form else ():
            if field.name == name:
                return field, layout(None, (field.manifold,))
        known = (
            f"it has {', '.join(self.form._fields)}" if self.form else "give the mean as a NamedTuple to name its parts"
        )
        raise KeyError(f"there is no field {name!r}: {known}")

    def present(self, flat: np.ndarray) -> Any:
        """A copy of a flat vector, in the form in which a model function gets it."""
        flat = flat.copy().view(Symbols) if flat.dtype == object else flat.copy()
        if not self.form:
            return self.manifolds[0].present(flat)
        return self.form._make([field.manifold.present(flat[field.coordinates]) for field in self.fields])

    def report(self, flat: np.ndarray) -> Any:
        """As `present`, for users: a lone angle stays marked, and NumPy sees a named tuple as its flat vector."""
        if self.form:
            return _with_array(self.form)._make(self.present(flat))
        value = self.present(flat)
        return Angle(value) if isinstance(self.manifolds[0], Circle) else value

    def beside(self, x: np.ndarray) -> np.ndarray:
        """A point close to x at which to try a function, because zeros hide mistakes and provoke false ones."""
        return self.plus(x, _nudge(self.dims))

    def _by_field(self, method: str, a: np.ndarray, b: np.ndarray, part: str) -> np.ndarray:
        parts = [getattr(f.manifold, method)(a[f.coordinates], b[getattr(f, part)]) for f in self.fields]
        return np.concatenate(parts)

    def plus(self, x: np.ndarray, step: np.ndarray) -> np.ndarray:
        """Move by a step. The first axis is the components. Angles are left unwrapped: see `canonical`."""
        return x + step if self._angles is not None else self._by_field("plus", x, step, "errors")

    def minus(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The shortest step from b to a."""
        return self.canonical(a - b) if self._angles is not None else self._by_field("minus", a, b, "coordinates")

    def canonical(self, x: np.ndarray) -> np.ndarray:
        """With angles wrapped and quaternions normalised."""
        if self.euclidean:
            return x
        if self._angles is None:
            return np.concatenate([f.manifold.canonical(x[f.coordinates]) for f in self.fields])
        x = np.array(x)
        for i in self._angles:
            x[i] = wrap(x[i])
        return x

    def sources(self) -> list[range]:
        """For each error component, the coordinates that it needs."""
        spans = [(f.manifold, range(self.size)[f.coordinates]) for f in self.fields]
        return [span[i : i + 1] if manifold.flat else span for manifold, span in spans for i in range(manifold.dims)]

    def magnitudes(self, x: np.ndarray) -> np.ndarray:
        """For each error component, the size of the numbers that hold it."""
        if self.euclidean and x.dtype != object:
            return abs(x)
        return np.array([abs(x[span[0]]) if len(span) == 1 else 1.0 for span in self.sources()], x.dtype)

    def seeds(self, x: np.ndarray) -> Iterator[Tangent]:
        """The derivative of each coordinate along each error component."""
        for _, manifold, coordinates, errors in self.fields:
            if manifold.flat:
                yield from ({i: 1.0} for i in range(errors.start, errors.stop))
            else:
                for row in manifold.push(x[coordinates]):
                    yield {errors.start + i: slope for i, slope in enumerate(row) if not is_zero(slope)}

    def jacobian(self, y: np.ndarray, tangents: list[Tangent], directions: int) -> np.ndarray:
        """The derivatives of y's coordinates as derivatives of its error, by columns: (directions, dims)."""
        slopes = np.full((directions, self.size), 0.0, object)
        for i, tangent in enumerate(tangents):
            for direction, slope in tangent.items():
                slopes[direction, i] = slope
        parts = [
            slopes[:, span] if manifold.flat else slopes[:, span] @ np.array(manifold.pull(y[span]), object).T
            for _, manifold, span, _ in self.fields
        ]
        return np.concatenate(parts, axis=1)

    def labels(self, errors: bool = False) -> list[str]:
        """A name for each coordinate, or for each error component."""
        return [label for field in self.fields for label in field.manifold.labels(field.name, errors)]


@lru_cache(64)
def _nudge(dims: int) -> np.ndarray:
    return 0.01 * np.sin(np.arange(1.0, dims + 1)) ** 2


@lru_cache(1024)
def layout(form: Any, manifolds: tuple[Manifold, ...]) -> Space:
    return Space(form, manifolds)


@lru_cache(256)
def made_form(name: str, fields: tuple[str, ...]) -> type:
    """For a state that no user has declared. The same fields give the same class, and so the same space."""
    return namedtuple(name, fields)


def _unpickle(form: bytes, manifolds: tuple[Manifold, ...]) -> Space:
    import pickle

    return layout(pickle.loads(form), manifolds)


@lru_cache(1024)
def _space(form: Any, parts: tuple[int | Manifold, ...]) -> Space:
    """An integer stands for an array of that size, or for a number if it is -1."""
    return layout(
        form, tuple(p if isinstance(p, Manifold) else _NUMBER if p < 0 else Manifold(p, False) for p in parts)
    )


@lru_cache(256)
def _with_array(form: Any) -> Any:
    members = {
        "__slots__": (),
        "__array__": lambda self, dtype=None, copy=None: np.asarray(flatten(self)[1], dtype),
        "__reduce__": lambda self: (form, tuple(self)),
        "declared_form": form,
    }
    return type(form.__name__, (form,), members)


@lru_cache(256)
def _declared(form: Any) -> tuple[Any, list[Manifold | None]]:
    try:
        hints = typing.get_type_hints(form)
    except NameError:
        texts = {name: getattr(hint, "__forward_arg__", hint) for name, hint in form.__annotations__.items()}
        hints = {name: MARKERS.get(x.rpartition(".")[2]) if isinstance(x, str) else x for name, x in texts.items()}
    return getattr(form, "declared_form", form), [getattr(hints.get(name), "manifold", None) for name in form._fields]


def numbers(value: object, what: str) -> np.ndarray:
    """A new array: of floats, or of objects if there are symbols in it."""
    try:
        array = np.array(value)
        if array.dtype == np.float64:
            return array
        if array.dtype.kind == "O":
            items = array.ravel().tolist()
            if any(type(x) is Node for x in items) and all(type(x) is Node or isinstance(x, NUMBERS) for x in items):
                return array
            array = np.array(items).reshape(array.shape)
        if array.dtype.kind in "fiub":
            return array.astype(float, copy=False)
    except ModelError:
        raise
    except ValueError:
        pass
    raise ModelError(f"{what} must be real numbers in a regular shape, not {value!r:.80}")


def _part(value: Any, what: str, declared: Manifold | None = None) -> tuple[int | Manifold, Any]:
    if declared is None:  # the usual cases first, because short runs spend their time here
        if type(value) is np.ndarray and value.ndim == 1 and value.dtype.char == "d" and 0 < len(value) < 64:
            return len(value), value.tolist()
        if type(value) is float or type(value) is Node:
            return -1, [value]
    marked = getattr(type(value), "manifold", None)
    declared, value = declared or marked, getattr(value, "coordinates", value) if marked else value
    flat: Any
    if type(value) is Node or isinstance(value, NUMBERS):
        shape, flat = -1, [value]
    else:
        array = numbers(value, what)
        if array.ndim > 1 or not array.size:
            raise ModelError(f"{what} has shape {array.shape}: give a number, a 1-D array or a NamedTuple of those")
        shape, flat = len(array) if array.ndim else -1, array.reshape(-1)
    if isinstance(declared, Circle):
        return declared if shape < 0 else Circle(shape, False), flat
    if declared and len(flat) != declared.size:
        raise ModelError(f"{what} has {len(flat)} numbers, but its type takes {declared.size}")
    if declared and not marked and flat.dtype == float:
        if bad := declared.invalid(flat):
            raise ModelError(f"{what}: {bad[1]}")
        flat = declared.canonical(flat)
    return declared or shape, flat


def flatten(value: object) -> tuple[Space, np.ndarray]:
    """The space that a mean belongs to, and its coordinates."""
    if not (isinstance(value, tuple) and hasattr(value, "_fields")):
        part, flat = _part(value, "the mean")
        return _space(None, (part,)), _array(flat) if type(flat) is list else flat
    form, declared = _declared(type(value))
    parts: list[int | Manifold] = []
    items: list[Any] = []
    for name, item, manifold in zip(form._fields, value, declared, strict=True):
        part, flat = _part(item, f"the field {name}", manifold)
        parts.append(part)
        items += flat if type(flat) is list else flat.tolist()
    return _space(form, tuple(parts)), _array(items)


def _array(items: list[object]) -> np.ndarray:
    return np.fromiter(items, object if Node in map(type, items) else float, len(items))
