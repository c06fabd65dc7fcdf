"""What every distribution offers, and the two methods that a new one must write."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .. import notebook
from ..compiler.graph import NUMBERS, Value
from ..errors import DataError, ModelError
from .space import Space, flatten

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ..plot.components import ComponentKey

Seed: TypeAlias = "int | Sequence[int] | np.random.SeedSequence | np.random.BitGenerator | np.random.Generator | None"


class Randomness(Protocol):
    """Independent random values. Each may be a symbol or a batch, so use them only through NumPy, with no `if`."""

    def normal(self) -> Value: ...

    def uniform(self) -> Value: ...


class _Batch:
    def __init__(self, rng: Seed, count: int) -> None:
        generator = np.random.default_rng(rng)
        self.normal, self.uniform = lambda: generator.standard_normal(count), lambda: generator.random(count)


class Distribution:
    """The base of every distribution. For one of your own, pass a value of its form up, and write the methods needed.

    A sensor needs `log_density` (and `draw` to be simulated); a motion or a prior needs `draw` (and `log_density` for
    `Grid`). Both see components along the first axis, as numbers, batches or symbols, so use
    NumPy's functions and `np.where`. The Gaussian methods take a sensor whose `log_density` is smooth.

    >>> class Laplace(km.Distribution):
    ...     def __init__(self, middle):
    ...         super().__init__(middle)
    ...         self.middle = middle
    ...
    ...     def log_density(self, x):
    ...         return -abs(x[0] - self.middle) - np.log(2)
    >>> float(Laplace(3.0).pdf(3.0))
    0.5
    """

    space: Space

    def __init__(self, like: object = 0.0) -> None:
        self.space = flatten(like)[0]

    def log_density(self, x: np.ndarray) -> Value:
        """The log density at the coordinates x. A NaN component is missing, and is left out."""
        raise ModelError(f"{type(self).__name__} needs a log_density method for this")

    def draw(self, random: Randomness) -> Value:
        """The coordinates of one sample."""
        raise ModelError(f"{type(self).__name__} needs a draw method for this")

    def typical(self) -> np.ndarray:
        """The coordinates of some likely point, at which a model's functions can be tried."""
        centre = getattr(self, "centre", None)
        return np.array(self.draw(_Batch(0, 1)), float)[:, 0] if centre is None else centre

    def logpdf(self, x: Any) -> Any:
        """The log density at one point, or at each along the leading axes."""
        space = self.space
        marked = hasattr(x, "_fields") or hasattr(x, "manifold")
        points = flatten(x)[1] if marked else np.asarray(x, float)
        points = points[..., None] if space.scalar and not marked else np.atleast_1d(points)
        if points.shape[-1] != space.size:
            raise DataError(f"x has shape {np.shape(x)}, but its last axis must have length {space.size}")
        with np.errstate(all="ignore"):
            found = self.log_density(points.reshape(-1, space.size).T)
        return np.reshape(found, points.shape[:-1])[()]

    def pdf(self, x: object) -> Any:
        """The density at one point, or at each along the leading axes."""
        return np.exp(self.logpdf(x))

    def sample(self, count: int | None = None, *, rng: Seed = None) -> Any:
        """One sample in the form of the mean, or an array with `count` rows."""
        points = self.space.canonical(np.array(self.draw(_Batch(rng, 1 if count is None else count)), float)).T
        return self.space.report(points[0]) if count is None else points[:, 0] if self.space.scalar else points

    def plot(
        self,
        *components: ComponentKey,
        ax: Axes | None = None,
        p: float = 0.95,
        limits: ArrayLike | None = None,
        **style: object,
    ) -> Axes:
        """Draw one or two components, marking the region that holds probability p, and return the Axes.

        Components are fields, labels or numbers; by default `position`, or `x` and `y`, or else the first two.
        `limits` is a (low, high) for each, and other keywords, such as `color` and `label`, style the drawing.
        """
        from ..plot.beliefs import plot_belief

        return plot_belief(self, components, ax, probability(p), limits, style)

    def _repr_html_(self) -> str | None:
        """A row for each component. Where a table would add nothing, a notebook falls back on `repr`."""
        space, std = self.space, getattr(self, "std", None)
        if std is None or not hasattr(self, "centre") or space.dims == 1 or space.size != space.dims:
            return None
        labels, centre = space.labels(), self.typical()
        row = lambda i: [labels[i], notebook.measured(centre[i], std[i])]
        return notebook.table("Belief", ["", "mean ± std"], space.dims, row, notebook.MOST_ROWS)


def against(vector: np.ndarray, batch: np.ndarray) -> np.ndarray:
    """A vector of components, shaped to broadcast against a batch of them."""
    return vector.reshape(vector.shape + (1,) * (batch.ndim - 1))


def probability(p: float, name: str = "p") -> float:
    if not (isinstance(p, NUMBERS) and 0 < p < 1):
        raise DataError(f"{name} is a probability between 0 and 1, such as 0.95, not {p!r}")
    return p
