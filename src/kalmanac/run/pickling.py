"""Pickle an object's parts with their lambdas and local classes, although some may refer back to the object."""

import io
import pickle
from typing import Any

_NO_OWNER = object()


def dump_parts(parts: Any, owner: object = _NO_OWNER) -> bytes:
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
