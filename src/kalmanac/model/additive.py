"""A model whose sensor reads the sum of its parts."""

from __future__ import annotations

import copy
import keyword
from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import numpy as np

from ..compiler.graph import Value, is_zero, select, total
from ..compiler.rebind import Rebinder
from ..errors import ModelError
from .gaussian import Gaussian
from .manifold import Manifold
from .model import Model, ModelFunction, Signature, signature, title
from .parts import Part, Regression, Seasonal, Trend, are_alike_at_first
from .space import Space, flatten, layout, made_form, numbers
from .spread import Spread
from .student import StudentT

_WIDE = 1e10  # a variance over that of a row: beyond any season, and within what the slopes can bear


def additive(sensor: ModelFunction | Mapping[str, ModelFunction], /, **parts: Part) -> Model:
    """A model of a time series as a sum of named parts, which takes one step for each row.

    `sensor` receives the sum, and may ask for inputs. Each part's name is a field of the state: its share of the sum,
    or for a `Regression` the coefficient.

    >>> model = km.additive(lambda signal: km.Gaussian(signal, var=1), level=km.Level(var=0), season=km.Seasonal(2))
    >>> km.smooth(model, [13, 7, 11, 9])["season"].mean
    array([ 2., -2.,  2., -2.])
    """
    space = _space_of(parts)
    prior = Gaussian.of(space, np.zeros(space.size), _side_by_side(_starts(sensor, list(parts.values()))))
    motion = PartsMotion(space, parts)
    if not callable(sensor) and isinstance(sensor, Mapping):
        return Model(prior, motion, {name: SumSensor(each, name, parts) for name, each in sensor.items()})
    return Model(prior, motion, SumSensor(sensor, None, parts))


class PartsMotion:
    """Moves each part on its own."""

    skips_holidays = False  # an absent day would put a season out of step

    def __init__(self, space: Space, parts: dict[str, Part]) -> None:
        self.space, self.parts, self.signature = space, parts, Signature(())

    def __call__(self, state: object) -> Gaussian:
        x, parts = flatten(state)[1].tolist(), self.parts.values()
        ends = accumulate(part.size for part in parts)
        mean = [value for part, end in zip(parts, ends, strict=True) for value in part.moved(x[end - part.size : end])]
        return Gaussian.of(self.space, numbers(mean, "the state"), _side_by_side([part.noise() for part in parts]))

    def __repr__(self) -> str:
        return " + ".join(self.parts)


class SumSensor:
    """The user's sensor, given the sum in place of the state."""

    def __init__(self, function: ModelFunction, name: str | None, parts: dict[str, Part]) -> None:
        asked = signature(function, title(name))
        self.function, self.passed, self.names = function, asked.names, tuple(parts)
        self.regressors = tuple(name for name, part in parts.items() if isinstance(part, Regression))
        required = tuple(dict.fromkeys(self.regressors + asked.required))
        self.signature = Signature(required, tuple(name for name in asked.optional if name not in required))

    def __call__(self, state: Any, /, **inputs: Value) -> Any:
        for name in self.regressors:
            if np.ndim(inputs[name]):
                raise ModelError(f"the input {name!r} must be one number in each row: give each column a Regression")
        shares = (getattr(state, name) * (inputs[name] if name in self.regressors else 1.0) for name in self.names)
        return self.function(total(shares), **{name: x for name, x in inputs.items() if name in self.passed})

    def rebound(self, rebind: Rebinder) -> SumSensor:
        twin = copy.copy(self)
        twin.function = rebind(self.function)
        return twin

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", None) or repr(self.function)


def _starts(sensor: ModelFunction | Mapping[str, ModelFunction], parts: list[Part]) -> list[Spread]:
    """An unknown start is solved for from the first rows. A season that those cannot show starts very wide instead."""
    starts = [part.start() for part in parts]
    seasons = [(i, part) for i, part in enumerate(parts) if isinstance(part, Seasonal)]
    for i, season in seasons:
        if are_alike_at_first(season.turns) or any(season.overlaps(other) for j, other in seasons if j < i):
            sensors = sensor.values() if isinstance(sensor, Mapping) else [sensor]
            usual = total([*map(_noise_of, sensors), *(x for part in parts for x in part.noise().weights.tolist())])
            starts[i] = Spread(numbers([_WIDE * select(usual > 0, usual, 1.0)] * season.size, "the variances"))
    return starts


def _noise_of(sensor: ModelFunction) -> Value:
    """The variance of a reading, as a scale. That of counts is 1, since their signal is a logarithm."""
    try:
        reading = sensor(1.0, **dict.fromkeys(signature(sensor, "sensor").required, 1.0))
    except (TypeError, ValueError, IndexError):  # its inputs are no plain numbers
        return 1.0
    if isinstance(reading, StudentT):
        return total((reading.scales * reading.scales).tolist())
    return total(reading.spread.var().tolist()) if isinstance(reading, Gaussian) else 1.0


def _space_of(parts: dict[str, Part]) -> Space:
    if not parts:
        raise ModelError("additive needs at least one part, by name, such as level=km.Level(var=1)")
    fields: list[tuple[str, Manifold]] = []
    for name, part in parts.items():
        if not isinstance(part, Part):
            raise ModelError(f"{name} must be a km.Level, Trend, Seasonal, Regression or ARIMA, not {part!r:.60}")
        if not name.isidentifier() or keyword.iskeyword(name) or name.startswith("_"):
            raise ModelError(f"{name!r} cannot name a part: use letters, digits and _, and begin with a letter")
        fields.append((name, Manifold()))
        if part.size > 1:
            if (rest := f"{name}_{part.rest}") in parts:
                raise ModelError(f"{rest!r} names the further states of {name!r}: give that part another name")
            fields.append((rest, Manifold(part.size - 1, scalar=isinstance(part, Trend))))
    names, manifolds = zip(*fields, strict=True)
    return layout(made_form("Parts", names), manifolds)


def _side_by_side(spreads: list[Spread]) -> Spread:
    """The spread of independent vectors, joined end to end."""
    weights = numbers([weight for each in spreads for weight in each.weights.tolist()], "the variances")
    if all(each.independent for each in spreads):
        return Spread(weights)
    blocks = [each.factors().columns for each in spreads]
    columns = np.full(np.sum([block.shape for block in blocks], axis=0), 0.0, np.result_type(*blocks))
    row = place = 0
    for block in blocks:
        columns[row : row + len(block), place : place + block.shape[1]] = block
        row, place = row + len(block), place + block.shape[1]
    used = [not is_zero(weight) for weight in weights.tolist()]
    return Spread(weights[used], columns[used]) if any(used) else Spread(np.zeros(place))
