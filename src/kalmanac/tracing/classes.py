"""A user's own `Distribution` classes, rebound as the user's functions are, so that their methods take symbols too."""

from typing import Any

from ..compiler.rebind import Rebinder
from ..compiler.refusal import is_users
from ..model.distribution import Distribution

_ORIGINAL = "_kalmanac_original"
_MADE_BY_PYTHON = ("__dict__", "__weakref__", "__slots__")


class ModelRebinder(Rebinder):
    def _counterpart(self, x: Any) -> Any:
        if isinstance(x, type) and issubclass(x, Distribution) and is_users(x.__module__):
            return self._twin(x)
        if type(x) in (staticmethod, classmethod):
            return type(x)(self(x.__func__))
        if type(x) is property:
            return property(*map(self, (x.fget, x.fset, x.fdel)))
        return super()._counterpart(x)

    def _twin(self, kind: type) -> type:
        """It is no subclass, or `super()` would come back to the same method."""
        hidden = {*_MADE_BY_PYTHON, *vars(kind).get("__slots__", ())}
        members = {name: x for name, x in vars(kind).items() if name not in hidden}
        twin = type(kind)(kind.__name__, tuple(map(self, kind.__bases__)), members | {_ORIGINAL: kind})
        self.copies[id(kind)] = kind, twin  # its methods may name it
        for name, member in members.items():
            if not name.startswith("__") or callable(member):
                setattr(twin, name, self(member))
        return twin


def original_class(result: object) -> type:
    """Its class as the user wrote it."""
    return vars(type(result)).get(_ORIGINAL, type(result))
