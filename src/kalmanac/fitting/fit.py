"""The result of `fit`."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from .. import notebook
from ..model.gaussian import describe
from ..model.model import Model
from ..run.each import ModelPerSeries
from ..run.pickling import Reduced, with_functions
from .maximum import Maxima
from .unknowns import Unknowns


class Fit:
    """The most likely parameters, by name, with their standard errors, and the model that they build.

    `converged` means that no parameter, near or far, could raise `loglik` by more than about 0.001. A standard error is
    infinite where the readings say nothing of a parameter, or cannot tell it from another. After `each=True`, every
    number has a leading axis of series, and `model` runs each series with its own parameters.

    `filter` and `smooth` take the fit in place of a model, and then count the estimates' errors in every spread.
    `model` takes the estimates as exact.

    >>> def build(level=km.Real(0.0)):
    ...     return km.Model(km.Gaussian(level, std=0), None, lambda x: km.Gaussian(x, std=1))
    >>> fit = km.fit(build, [1, 2, 4, 5])
    >>> fit.converged, round(fit.params["level"], 2), round(fit.stderr["level"], 2)
    (True, 3.0, 0.5)
    """

    def __init__(self, unknowns: Unknowns, maxima: Maxima, each: bool) -> None:
        self._unknowns, self._maxima, self._each = unknowns, maxima, each
        self.params: dict[str, Any] = unknowns.keywords(self._shaped(maxima.numbers))
        self.loglik: Any = self._shaped(maxima.logliks)
        self.model: Any = self._model(maxima.numbers)

    def _model(self, numbers: np.ndarray) -> Model | ModelPerSeries:
        family = self._unknowns.family
        return ModelPerSeries(family, numbers) if self._each else family.model(numbers[0])

    @cached_property
    def _sigma_models(self) -> list[Model | ModelPerSeries]:
        return [self._model(numbers) for numbers in self._maxima.examined().sigma_points.swapaxes(0, 1)]

    def _shaped(self, array: np.ndarray) -> Any:
        return array.copy() if self._each else array[0].copy() if array.ndim > 1 else array.item()

    @property
    def converged(self) -> Any:
        return self._shaped(self._maxima.examined().is_maximum)

    @cached_property
    def stderr(self) -> dict[str, Any]:
        return self._unknowns.keywords(self._shaped(np.sqrt(self._maxima.examined().covs.diagonal(axis1=1, axis2=2))))

    @cached_property
    def intervals(self) -> dict[str, tuple[Any, Any]]:
        """The low and high end of each one's 95% interval, where `loglik` has dropped by about 2.

        That of a variance reaches much further up than down, which a standard error cannot show.
        """
        low, high = (self._unknowns.keywords(self._shaped(x)) for x in self._maxima.examined().bounds.swapaxes(0, 1))
        return {name: (low[name], high[name]) for name in low}

    @cached_property
    def cov(self) -> np.ndarray:
        """The covariance of the estimates: of every entry of `params`, in order."""
        places = self._unknowns.places
        return self._shaped(self._maxima.examined().covs[:, places[:, None], places])

    @property
    def aic(self) -> Any:
        """Akaike's criterion: twice the number of parameters, less twice `loglik`. The lower is the better."""
        return 2 * len(self._unknowns.start) - 2 * self.loglik

    def __reduce__(self) -> Reduced:
        return with_functions(Fit, (self._unknowns, self._maxima, self._each))

    def _outcome(self) -> str:
        if self._each:
            return f"{len(self.loglik)} series, loglik={self.loglik.sum():.6g}, {self.converged.sum()} converged"
        return f"loglik={self.loglik:.6g}, converged={self.converged}"

    def __repr__(self) -> str:
        params = ", ".join(f"{name}={_with_error(x, self.stderr[name])}" for name, x in self.params.items())
        return f"Fit({params}, {self._outcome()})"

    def _repr_html_(self) -> str:
        rows = [
            [
                name + (str(list(i)) if i else ""),
                f"{value:.6g}",
                f"{np.asarray(self.stderr[name])[i]:.2g}",
                " to ".join(f"{np.asarray(end)[i]:.4g}" for end in self.intervals[name]),
            ]
            for name, x in self.params.items()
            for i, value in np.ndenumerate(x)
        ]
        header = ["parameter", "estimate", "standard error", "95% interval"]
        return notebook.table(f"Fit: {self._outcome()}", header, len(rows), rows.__getitem__, notebook.MOST_ROWS)


def _with_error(value: Any, stderr: Any) -> str:
    """One number gets the digits that its error calls for."""
    if np.ndim(value) == 0 and np.isfinite(stderr):
        return notebook.measured(value, stderr)
    return f"{describe(value)} ± {describe(stderr)}"
