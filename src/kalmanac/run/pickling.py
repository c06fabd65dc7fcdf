"""Pickle an object's parts with their lambdas and local classes, although some may refer back to the object."""

import io
import pickle
from collections.abc import Callable
from typing import Any

_NO_OWNER = object()

Reduced = tuple[Callable[..., object], tuple[object, ...]]


def with_functions(build: Callable[..., object], arguments: tuple[object, ...]) -> Reduced:
    """A `__reduce__` that works whatever lambdas and local classes the arguments hold."""
    return _rebuilt, (build, dump_parts(arguments))


def _rebuilt(build: Callable[..., object], arguments: bytes) -> object:
    return build(*load_parts(arguments))


def dump_parts(parts: object, owner: object = _NO_OWNER) -> bytes:
    import cloudpickle

    class OwnerPickler(cloudpickle.Pickler):
        def persistent_id(self, x: object) -> str | None:
            return "owner" if x is owner else None

    file = io.BytesIO()
    OwnerPickler(file).dump(parts)
    return file.getvalue()


def load_parts(data: bytes, owner: object = _NO_OWNER) -> Any:
    """What referred to the first owner now refers to this one."""

    class OwnerUnpickler(pickle.Unpickler):
        def persistent_load(self, _: object) -> object:
            return owner

    return OwnerUnpickler(io.BytesIO(data)).load()
