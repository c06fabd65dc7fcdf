"""The parameters that a function's defaults declare, as one vector."""

import inspect
from collections.abc import Callable, Mapping
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ..errors import ModelError
from ..model.model import Model
from ..model.space import numbers as as_numbers
from ..tracing.parametric import Family
from .parameters import UNBOUNDED, Parameter


class Unknowns:
    """See `Parameter` for the free coordinates and the numbers."""

    def __init__(self, build: Callable[..., Model]) -> None:
        if isinstance(build, Model) or not callable(build):
            raise ModelError("fit takes a function that builds a Model, such as def build(noise=km.Positive(1.0)): ...")
        arguments = inspect.signature(build).parameters
        self.declared = {name: x.default for name, x in arguments.items() if isinstance(x.default, Parameter)}
        for name, x in arguments.items():
            if x.default is x.empty and x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD):
                raise ModelError(f"build's argument {name!r} needs a default, such as {name}=km.Positive(1.0)")
        if not self.declared:
            raise ModelError("build declares no parameter: give an argument a default such as km.Positive(1.0)")
        edges = accumulate((len(each.free) for each in self.declared.values()), initial=0)
        self.parts = {name: slice(*ends) for name, ends in zip(self.declared, pairwise(edges), strict=True)}
        self.kinds = np.array([kind for each in self.declared.values() for kind in each.kinds])
        start = np.concatenate([each.free for each in self.declared.values()])
        # A start of exactly 0 or 1, or equal to another, may lie on a saddle, or be compiled in as structure.
        scale = np.where((self.kinds == UNBOUNDED) & (start != 0), abs(start), 1.0)
        self.start = start + 1e-3 * scale * np.sin(np.arange(1.0, len(start) + 1))
        first = build(**self.keywords(self.numbers(self.start)))
        if not isinstance(first, Model):
            raise ModelError(f"build must return a km.Model, not {first!r:.60}")
        form = tuple((name, each.places.shape, each.places.tobytes()) for name, each in self.declared.items())
        self.family = Family(build, self.keywords, first, form)

    def numbers(self, free: np.ndarray) -> np.ndarray:
        return np.concatenate([each.numbers(free[..., self.parts[name]]) for name, each in self.declared.items()], -1)

    def pull_back(self, free: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        pairs = zip(self.declared.values(), self.parts.values(), strict=True)
        return np.concatenate([each.pull_back(free[..., part], slopes[..., part]) for each, part in pairs], axis=-1)

    def keywords(self, numbers: np.ndarray) -> dict[str, Any]:
        return {name: each.shaped(numbers[..., self.parts[name]]) for name, each in self.declared.items()}

    def slopes_by_name(self, slopes: np.ndarray) -> dict[str, Any]:
        """A number that stands in two entries, as in a covariance, shares its slope between them."""
        return self.keywords(slopes / np.bincount(self.places))

    @property
    def places(self) -> np.ndarray:
        """The number behind each entry of each parameter, in order."""
        return np.concatenate([each.places.ravel() + self.parts[name].start for name, each in self.declared.items()])

    def numbers_of(self, given: Mapping[str, Any]) -> np.ndarray:
        """Of values by name. One that is left out has its start."""
        if odd := [name for name in given if name not in self.declared]:
            raise ModelError(f"build declares no parameter {odd[0]!r}: it has {', '.join(self.declared)}")
        numbers = np.empty(len(self.start))
        for name, each in self.declared.items():
            value = as_numbers(given.get(name, each.start), name)
            if value.shape != each.start.shape:
                raise ModelError(f"{name} has shape {value.shape}, but its start has {each.start.shape}")
            places = each.places.ravel()
            numbers[self.parts[name]] = np.bincount(places, value.ravel()) / np.bincount(places)
        return numbers
