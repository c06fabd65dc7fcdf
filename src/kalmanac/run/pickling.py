"""Pickle an object's parts with their functions by value, although some may refer back to the object."""

import io
import pickle
from typing import Any


def dump_parts(owner: object, parts: Any) -> bytes:
    import cloudpickle

    class OwnerPickler(cloudpickle.Pickler):
        def persistent_id(self, x: object) -> str | None:
            return "owner" if x is owner else None

    file = io.BytesIO()
    OwnerPickler(file).dump(parts)
    return file.getvalue()


def load_parts(owner: object, data: bytes) -> Any:
    """What referred to the first owner now refers to this one."""

    class OwnerUnpickler(pickle.Unpickler):
        def persistent_load(self, _: object) -> object:
            return owner

    return OwnerUnpickler(io.BytesIO(data)).load()
