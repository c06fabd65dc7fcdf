"""A family of models, traced once with its parameters as symbols. They are the first constants of each function."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Iterator
from types import FunctionType
from typing import Any

import numpy as np

from ..compiler.derive import evaluate
from ..compiler.graph import Value
from ..compiler.rebind import Rebinder
from ..compiler.symbols import wrap
from ..model.flow import Flowing
from ..model.gaussian import Gaussian
from ..model.model import Model, Signature
from ..model.runge_kutta import Flow
from ..model.space import numbers as as_numbers
from ..model.spread import Spread
from .constants import ConstantPool
from .expression import Expression, Table
from .fingerprint import fingerprint

Keywords = Callable[[np.ndarray], dict[str, Any]]  # the arguments of `build`, from a vector of numbers or symbols


class Family:
    """`build(**keywords(numbers))` is a model. `first` is one of them, whose form they all must have.

    `form` says how `keywords` lays the numbers out.
    """

    def __init__(self, build: Callable[..., Model], keywords: Keywords, first: Model, form: Hashable) -> None:
        self.build, self.keywords, self.first = build, keywords, first
        self.mark: Hashable = fingerprint(_without_declarations(build), first.prior.space) or object(), form

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"mark": object()}  # a fingerprint holds code and modules

    def model(self, numbers: np.ndarray) -> Model:
        return self.build(**self.keywords(numbers))

    def parametric(self, numbers: np.ndarray, prior: Any = None) -> Model:
        """A model that means the same, and whose functions all members of the family share."""
        first, values = self.first, numbers.tolist()
        kind = ParametricFlow if isinstance(first.motion, Flowing) else Parametric
        motion = first.motion and kind(self, "motion", None, values, first.motion_signature)
        sensors: Any = {x: Parametric(self, "sensor", x, values, asked) for x, asked in first.sensor_signatures.items()}
        return Model(first.prior if prior is None else prior, motion, sensors.get(None, sensors))

    def prior(self, numbers: np.ndarray) -> Parametric:
        """As a motion that forgets the state."""
        return Parametric(self, "prior", None, numbers.tolist(), Signature(()))


def _without_declarations(build: Any) -> Any:
    """For a fingerprint. A default that declares a parameter is never used."""
    if type(build) is not FunctionType or vars(build) or build.__kwdefaults__:
        return build
    defaults = tuple(None if hasattr(x, "kinds") else x for x in build.__defaults__ or ())
    return FunctionType(build.__code__, build.__globals__, None, defaults, build.__closure__)


class Parametric:
    """One part of a family's model, which calls `build` whenever it is called. See `lifting`."""

    def __init__(self, family: Family, part: str, sensor: str | None, numbers: list[Value], asked: Signature) -> None:
        self.build, self.keywords, self.part, self.sensor = family.build, family.keywords, part, sensor
        self.numbers, self.signature = numbers, asked
        self.mark: Hashable = family.mark, part, sensor

    def model(self) -> Any:
        return self.build(**self.keywords(wrap(as_numbers(self.numbers, "the parameters"))))

    def __call__(self, state: Any, /, **arguments: Any) -> Any:
        model = self.model()
        if self.part == "prior":
            return model.prior
        return (model.motion if self.part == "motion" else model.sensors[self.sensor])(state, **arguments)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"mark": object()}

    def rebound(self, rebind: Rebinder) -> Parametric:
        twin = copy.copy(self)
        twin.build = rebind(self.build)
        return twin

    def with_symbols(self, symbols: Iterator[Value]) -> Parametric:
        twin = copy.copy(self)
        twin.numbers = list(symbols)
        return twin


class ParametricFlow(Parametric, Flowing):  # type: ignore[misc]  # dt is among the arguments of its call
    """The same for a motion that crosses a row in substeps."""

    def flow(self, state: object, /, dt: float, **inputs: object) -> Flow:
        return self.model().motion.flow(state, dt, **inputs)


def constants_at(pool: ConstantPool, numbers: np.ndarray) -> np.ndarray:
    """A pool's constants at each of K vectors of parameters."""
    constants, start = pool.constants()[None].repeat(len(numbers), axis=0), 0
    for function in pool.functions:
        constants[:, start : start + numbers.shape[1]] = numbers
        start += len(function.constants) + sum(map(len, function.tables.numbers()))
    return constants


class ParametricPrior:
    """The moments of a family's prior, for K vectors of parameters at once."""

    def __init__(self, moments: Expression, slots: dict[int, int]) -> None:
        self.moments, self.slots = moments, slots  # the parameters that it depends on, by their nodes' indices

    def at(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Means, covariances with nothing for what is unknown, and whether each component is."""
        (mean, *spread), _ = self._evaluated(numbers, {})
        weights, columns, cov = spread
        if cov is not None:
            return mean, cov, np.zeros(mean.shape, bool)
        is_unknown = np.isinf(weights)
        cov = (columns.swapaxes(1, 2) * np.where(is_unknown, 0.0, weights)[:, None]) @ columns
        return mean, cov, (is_unknown[..., None] & (columns != 0)).any(axis=1)

    def in_factors(self, numbers: np.ndarray) -> Gaussian:
        """For one vector of parameters, a prior that was not given by its covariance."""
        (mean, weights, columns, _), _ = self._evaluated(numbers[None], {})
        return Gaussian.of(self.moments.space, mean[0], Spread(weights[0], columns[0]))

    def pull_back(self, numbers: np.ndarray, on_mean: np.ndarray, on_cov: np.ndarray) -> np.ndarray:
        """The slopes on the parameters, (K, P), of what has these slopes on the moments."""
        (_, weights, columns, cov), tangents = self._evaluated(numbers, {i: {k: 1.0} for i, k in self.slots.items()})
        seeds = [on_mean, on_cov]
        if cov is None:
            pulls = columns @ on_cov
            seeds[1:] = [
                (pulls * columns).sum(axis=-1),
                2 * np.where(np.isinf(weights), 0.0, weights)[..., None] * pulls,
            ]
        arrays = [x for x in self.moments.arrays if x is not None]
        flat = [
            seed.reshape(len(numbers), -1).T for seed, x in zip(seeds, arrays, strict=False) if type(x) is not Table
        ]
        slopes = np.zeros(numbers.shape)
        for weight, tangent in zip(np.concatenate(flat), tangents, strict=True):
            for k, slope in tangent.items():
                slopes[:, k] += weight * slope
        return slopes

    def _evaluated(self, numbers: np.ndarray, seeds: dict[int, Any]) -> tuple[list[Any], list[Any]]:
        moments, count = self.moments, len(numbers)
        constants = [*np.ascontiguousarray(numbers.T), *moments.constants[numbers.shape[1] :]]
        values, tangents = evaluate(moments.outputs, {}, constants, seeds)
        table = np.empty((len(values), count))
        for row, value in zip(table, values, strict=True):
            row[:] = value
        parts: list[Any] = []
        for array in moments.arrays[:4]:
            if isinstance(array, np.ndarray):
                array, table = table[: array.size].T.reshape(count, *array.shape), table[array.size :]
            parts.append(moments.tables[array.number][None] if type(array) is Table else array)
        if parts[2] is None:
            parts[2] = np.eye(moments.space.dims)[None]
        return parts, tangents
