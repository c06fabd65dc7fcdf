"""A model's functions at every member: compiled if they are small, and else called as they are."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...compiler.graph import Value
from ...compiler.program import View
from ...engine.failure import HERE, breakdown
from ...engine.step import Arguments
from ...errors import ModelError
from ...model.flow import LinearizedFlow
from ...model.gaussian import Gaussian
from ...model.spread import Spread
from ...tracing.constants import Constants
from ...tracing.expression import Expression, Reader
from ...tracing.function import MOST_OUTPUTS, TracedFunction
from ...tracing.readers import Moves, SensorMoments, Values, noise_of, plain_values, require_distribution
from ..sampling.fragment import Array, empty, length
from ..sampling.mapped import Mapped


class Expected(NamedTuple):
    """A sensor at each member. `noise` is variances (N or 1, m), or covariances (N or 1, m, m). A Student's t has its
    squared scales there, and its degrees of freedom in `df`, (N or 1, 1).
    """

    means: Value
    noise: Value
    df: Value


def scaled(spread: Spread, normals: np.ndarray) -> np.ndarray:
    """Standard normal numbers, (..., sources of noise), as errors with this spread."""
    shocks = normals * np.sqrt(spread.weights)
    return shocks if spread.columns is None else shocks @ spread.columns


class MemberFunction:
    """Called with members, (N, size), and the function's arguments, it gives the function's value at each.

    `expression` is None if the function runs as Python. Members in a program need that program's `constants`.
    """

    def __init__(self, traced: TracedFunction) -> None:
        self.traced, self.name, self.domain = traced, traced.name, traced.domain
        self.expression: Expression | None = None
        expression = traced.read(self.reader()) if traced.compiles else None
        if expression and not expression.opaque and len(expression.outputs) <= MOST_OUTPUTS:
            self.mapped = Mapped(traced, self.reader())
            self.expression = self.mapped.traced
            arrays = expression.arrays[:1] if expression.flows else expression.arrays
            self.shapes = [x.shape for x in arrays if x is not None]
        else:
            traced.python.first_result(traced.probes, self.require_usable)
        self.space = traced.space

    def reader(self) -> Reader:
        return Values()

    def require_usable(self, result: object) -> None:
        plain_values(result)

    def __call__(self, points: Array, arguments: Arguments, constants: Constants | None = None) -> Value:
        if self.expression:
            return self.compiled(points, arguments, constants)[0]
        return self.each(points, arguments, lambda result: plain_values(result)[1])

    def compiled(
        self, points: Array, arguments: Arguments, constants: Constants | None, seed: Value = 0
    ) -> list[Value]:
        """Each of the reader's arrays, with a leading axis of members."""
        outs = [empty(points, length(points), *shape) for shape in self.shapes]
        if isinstance(points, View):
            assert constants is not None
            self.mapped.fill_in_program(outs, points, arguments, constants, seed)
        else:
            self.mapped.fill(outs, points, arguments, None, seed)
        return outs

    def each(self, points: Any, arguments: Arguments, read: Callable[[Any], np.ndarray]) -> np.ndarray:
        """Call it as Python at each point, and `read` a row from each result."""
        found = np.empty((len(points), self.space.size))
        try:
            with np.errstate(all="ignore"):
                for k, x in enumerate(points):
                    row = read(self.traced.python(x, arguments))
                    if row.shape != found.shape[1:]:
                        raise ModelError("it must return the same size on every call")
                    found[k] = row
        except Exception as error:
            raise self.failure(arguments, error) from error
        return found

    def failure(self, arguments: Arguments, error: BaseException | None = None) -> BaseException:
        return breakdown(self.name, HERE, arguments, error)


class MemberMotion(MemberFunction):
    def reader(self) -> Reader:
        return Moves(self.domain)

    def require_usable(self, result: object) -> None:
        require_distribution(result)

    def __call__(
        self, points: Array, arguments: Arguments, constants: Constants | None = None, seed: Value = 0
    ) -> Value:
        """Each member moved, with noise of its own."""
        if self.expression:
            return self.compiled(points, arguments, constants, seed)[0]
        rng = np.random.default_rng(seed)

        def draw(result: Any) -> np.ndarray:
            if not isinstance(result, Gaussian) or isinstance(result, LinearizedFlow):
                return result.sample(1, rng=rng).reshape(-1)
            if not result.spread.weights.any():
                return result.centre
            step = scaled(result.spread, rng.standard_normal(len(result.spread.weights)))
            return self.space.plus(result.centre, step)

        return self.each(points, arguments, draw)


class MemberSensor(MemberFunction):
    def reader(self) -> Reader:
        return SensorMoments()

    def require_usable(self, result: object) -> None:
        noise_of(result)

    def __call__(self, points: Array, arguments: Arguments, constants: Constants | None = None) -> Expected:
        if self.expression:
            means, noise, *df = self.compiled(points, arguments, constants)
            return Expected(means, noise, df[0] if df else None)
        spreads: list[Spread] = []  # a run of equal ones is one object, as they may be large
        degrees = []

        def read(result: Any) -> np.ndarray:
            spread, df = noise_of(result)
            spreads.append(spreads[-1] if spreads and _same(spread, spreads[-1]) else spread)
            degrees.append(df)
            return result.centre

        means = self.each(points, arguments, read)
        distinct = spreads[:1] if all(each is spreads[0] for each in spreads) else spreads
        independent = all(each.independent for each in distinct)
        noise = sum(each.weights if independent else each.cov() for each in distinct) / len(distinct)
        return Expected(means, np.asarray(noise)[None], None if None in degrees else np.array(degrees, float)[:, None])


def _same(a: Spread, b: Spread) -> bool:
    return all(x is y or np.array_equal(x, y) for x, y in zip(a, b, strict=True))
