"""A distribution as a weighted sum of shapes that a grid knows how to spread."""

import itertools
import math
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ...compiler.graph import Value, both, either
from ...model.distribution import Distribution
from ...model.gaussian import Gaussian
from ...model.mixture import leaves
from ...model.space import Space
from ...model.student import StudentT
from ...model.uniform import Uniform
from ...tracing.expression import Arrays, Reader, Take
from ...tracing.readers import require_distribution, same_state
from .lattice import REACH, Lattice

GAUSSIAN, BOX, STUDENT, OTHER = range(4)
MOST_PARTS = 8  # room for the parts of a function whose branches return different numbers of them
_WIDER, _NARROWER = 400, 20  # the most Gaussians in a Student's t, on each side of its own scale
_DROWNED, _LEAST_REACH = 1e9, 6.0


class Component(NamedTuple):
    """Each field has a leading axis over the points, or of length 1. A Student's `cov` holds its squared scales."""

    kind: np.ndarray
    weight: np.ndarray
    df: np.ndarray
    mean: np.ndarray
    cov: np.ndarray

    @staticmethod
    def single(leaf: Distribution) -> "Component":
        return parts_of(list(np.array([row_of(1.0, leaf)], float).T), 1, leaf.space.dims)[0]

    def valid(self) -> np.ndarray:
        """Whether its numbers make a distribution at each point."""
        return is_valid(self.kind, self.weight, self.df, self.mean.T, self.cov.transpose(1, 2, 0))

    def is_on_centres(self, lattice: Lattice, chosen: Any = slice(None)) -> bool:
        """Whether it has no spread and, at the chosen points, lies on the centre of a cell."""
        return bool((self.kind == GAUSSIAN).all()) and not self.cov.any() and lattice.are_centres(self.mean[chosen])


def is_valid(kind: Value, weight: Value, df: Value, mean: np.ndarray, cov: np.ndarray) -> Value:
    """Of a part's numbers, which are a program's values, or arrays over the points."""
    checks = [weight >= 0, abs(df) < math.inf, either(df > 0, kind != STUDENT)]
    for i in range(len(mean)):
        checks += [cov[i, i] >= 0, cov[i, i] < math.inf]
        checks += [cov[i, j] ** 2 <= (1 + 1e-6) * cov[i, i] * cov[j, j] for j in range(i)]
    return reduce(both, checks + [abs(x) < math.inf for x in mean])


def parts_of(columns: list[np.ndarray], count: int, dims: int) -> list[Component]:
    """From a column for each number of each `row_of`, with `count` values or one."""
    parts, width = [], 3 + dims + dims * dims
    for low in range(0, len(columns), width):
        kind, weight, df, *moments = columns[low : low + width]
        mean, cov = _side_by_side(moments[:dims], count), [_shared(x) for x in moments[dims:]]
        covs = _side_by_side(cov, max(map(len, cov))).reshape(-1, dims, dims)
        parts.append(Component(_shared(kind), _shared(weight), _shared(df), mean, covs))
    return parts


def _side_by_side(columns: list[np.ndarray], count: int) -> np.ndarray:
    found = np.empty((len(columns), count))
    for row, column in zip(found, columns, strict=True):
        row[:] = column
    return found.T


def _shared(values: np.ndarray) -> np.ndarray:
    """One value, if all are the same."""
    if len(values) == 1 or values[len(values) // 3] != values[0]:
        return values
    return values[:1] if (values == values[0]).all() else values


def row_of(weight: Value, leaf: Distribution) -> list[Any]:
    """The numbers of one `Component`."""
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
        space = same_state(result.space, self.state)
        rows = [row_of(*each) for each in leaves(result)]
        rows += [[0.0] * len(rows[0])] * (MOST_PARTS - len(rows) if general else 0)
        return space, (np.array(rows) * 1.0,)

    def comparable(self, arrays: Arrays) -> np.ndarray:
        return arrays[0][arrays[0].any(axis=1)].ravel()


class SomeParts(Parts):
    """Reads only these of the numbers, as the others are the same at every point."""

    def __init__(self, state: Space, chosen: tuple[int, ...]) -> None:
        super().__init__(state)
        self.chosen = chosen

    def __call__(self, result: object, take: Take, general: bool) -> tuple[Space, Arrays]:
        space, (rows,) = super().__call__(result, take, True)
        return space, (rows.ravel()[list(self.chosen), None],)


def coupled_axes(covs: np.ndarray) -> list[int]:
    """The components that are correlated with some other, in any of the covariances, (N, dims, dims)."""
    pairs = [
        (i, j)
        for i, j in itertools.combinations(range(covs.shape[1]), 2)
        if covs[:, i, j].any() and (covs[:, i, j] ** 2 > 1e-24 * covs[:, i, i] * covs[:, j, j]).any()
    ]
    return sorted({i for pair in pairs for i in pair})


class Scale(NamedTuple):
    """One Gaussian in a sum of them, whose covariance is `factor` times a part's."""

    chance: float = 1.0
    factor: float = 1.0
    reach: float = REACH  # standard deviations, beyond which wider ones leave it nothing to add


def student_scales(df: float, widest: float) -> list[Scale]:
    """Student's t as a sum of Gaussians, with factors up to `widest`."""
    shape = df / 2
    step = 1.25 / math.sqrt(shape + 1.5)
    logs = step * np.arange(-_WIDER, _NARROWER)  # of the precision, which has a gamma distribution
    chances = np.exp(shape * (logs - np.expm1(logs)))
    chances /= chances.sum()
    first = min(int(np.searchsorted(logs, -math.log(widest))), _WIDER)
    chances[first] += chances[:first].sum()
    kept = (np.arange(len(logs)) >= first) & (chances > np.where(logs > 0, 1e-7, 1e-30))
    chances, factors = chances[kept] / chances[kept].sum(), np.exp(-logs[kept])
    return [Scale(*each) for each in zip(chances.tolist(), factors.tolist(), _reaches(chances, factors), strict=True)]


def _reaches(chances: np.ndarray, factors: np.ndarray) -> list[float]:
    """For each Gaussian, the distance from which a wider one is `_DROWNED` times denser, in up to three dimensions."""
    heights = np.log(chances) - 1.5 * np.log(factors)
    needed = heights[:, None] - heights + math.log(_DROWNED)
    gained = (1 - factors[:, None] / factors) / 2  # for each squared standard deviation
    squares = np.divide(needed, gained, out=np.full(needed.shape, np.inf), where=gained > 0)
    return np.sqrt(squares.min(axis=1).clip(_LEAST_REACH**2, REACH**2)).tolist()
