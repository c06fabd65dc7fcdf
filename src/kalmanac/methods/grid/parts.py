"""A distribution as a weighted sum of shapes that a grid knows how to spread."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...model.distribution import Distribution
from ...model.gaussian import Gaussian
from ...model.mixture import Mixture
from ...model.space import Space
from ...model.student import StudentT
from ...model.traced import Arrays, Reader, Take
from ...model.uniform import Uniform
from ..readers import require_distribution, same_state

GAUSSIAN, BOX, STUDENT, OTHER = range(4)
_PARTS = 8  # room for the parts of a motion whose branches return different numbers of them


class Part(NamedTuple):
    """Each field has a leading axis over the points, or of length 1. A Student's `cov` holds its squared scales."""

    kind: np.ndarray
    weight: np.ndarray
    df: np.ndarray
    mean: np.ndarray
    cov: np.ndarray

    @staticmethod
    def of(columns: list[np.ndarray], count: int, dims: int) -> "Part":
        """From a column for each of `row_of`'s numbers, with `count` values or one."""
        kind, weight, df, *cov = (_shared(x) for x in columns[:3] + columns[3 + dims :])
        mean = np.array([np.broadcast_to(x, count) for x in columns[3 : 3 + dims]]).T
        return Part(kind, weight, df, mean, np.array(np.broadcast_arrays(*cov)).T.reshape(-1, dims, dims))


def _shared(values: np.ndarray) -> np.ndarray:
    return values[:1] if values[len(values) // 3] == values[0] and (values == values[0]).all() else values


def leaves(distribution: Distribution, weight: Any = 1.0) -> Iterator[tuple[Any, Distribution]]:
    """The components of a mixture of mixtures, with their weights."""
    if isinstance(distribution, Mixture):
        for share, component in zip(distribution.weights, distribution.components, strict=True):
            yield from leaves(component, weight * share)
    else:
        yield weight, distribution


def row_of(weight: Any, leaf: Distribution) -> list[Any]:
    """The numbers of one `Part`."""
    if isinstance(leaf, Gaussian):
        return [GAUSSIAN, weight, 0, *leaf.centre, *leaf.spread.cov().flat]
    if isinstance(leaf, Uniform):
        return [BOX, weight, 0, *leaf.centre, *np.diag(leaf.widths * abs(leaf.widths) / 12).flat]
    if isinstance(leaf, StudentT):
        return [STUDENT, weight, leaf.df, *leaf.centre, *np.diag(leaf.scales * abs(leaf.scales)).flat]
    return [OTHER, weight, 0, *[0] * (leaf.space.dims * (leaf.space.dims + 1))]


class Parts(Reader):
    """Reads a row of numbers for each part."""

    def __init__(self, state: Space) -> None:
        self.state = state

    def __call__(self, result: Any, take: Take, general: bool) -> tuple[Space, Arrays]:
        require_distribution(result)
        space, rows = same_state(result.space, self.state), [row_of(*each) for each in leaves(result)]
        rows += [[0.0] * len(rows[0])] * (_PARTS - len(rows) if general else 0)
        return space, (np.array(rows) * 1.0,)

    def comparable(self, arrays: Arrays) -> np.ndarray:
        return arrays[0][arrays[0].any(axis=1)].ravel()


class SomeParts(Parts):
    """Reads only these of the numbers, as the others are the same at every point."""

    def __init__(self, state: Space, chosen: tuple[int, ...]) -> None:
        self.state, self.chosen = state, chosen

    def __call__(self, result: Any, take: Take, general: bool) -> tuple[Space, Arrays]:
        space, (rows,) = super().__call__(result, take, True)
        return space, (rows.ravel()[list(self.chosen), None],)


def student_scales(df: float, widest: float) -> list[tuple[float, float]]:
    """Student's t as a sum of Gaussians: the weight of each, and its variance in squared scales, up to `widest`."""
    shape = df / 2
    step = 1.25 / math.sqrt(shape + 1.5)
    logs = step * np.arange(-400, 20)  # of the precision, which has a gamma distribution
    weights = np.exp(shape * (logs - np.expm1(logs)))
    weights /= weights.sum()
    first = min(int(np.searchsorted(logs, -math.log(widest))), 400)
    weights[first] += weights[:first].sum()
    kept = (np.arange(len(logs)) >= first) & (weights > np.where(logs > 0, 1e-7, 1e-30))
    return list(zip(weights[kept] / weights[kept].sum(), np.exp(-logs[kept]), strict=True))
