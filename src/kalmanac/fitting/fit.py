"""The search behind `fit`, and its result."""

import inspect
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from .. import notebook
from ..errors import DataError, ModelError, SlowModelWarning
from ..model.gaussian import describe
from ..model.model import Model
from .likelihood import Objective
from .parameters import UNBOUNDED, Parameter
from .search import Optimum, Search

_MOST_ROUNDS = 20  # of a search and a new path to linearise about, where a model needs one
_SETTLED = 0.005  # the gain in a round that moves the parameters by a tenth of a standard error
_BATCH = 64  # models alive at once


@dataclass(frozen=True)
class Fit:
    """The most likely parameters, by name, with their standard errors, and the model that they build.

    `converged` means that no parameter, near or far, could raise `loglik` by more than about 0.001. A standard error is
    infinite where the readings say nothing of a parameter, or cannot tell it from another.

    >>> def build(level=km.Real(0.0)):
    ...     return km.Model(km.Gaussian(level, std=0), None, lambda x: km.Gaussian(x, std=1))
    >>> fit = km.fit(build, [1, 2, 4, 5])
    >>> fit.converged, round(fit.params["level"], 2), round(fit.stderr["level"], 2)
    (True, 3.0, 0.5)
    """

    params: dict[str, Any]
    stderr: dict[str, Any]
    loglik: float
    converged: bool
    model: Model = field(repr=False)

    def __repr__(self) -> str:
        params = ", ".join(f"{name}={describe(x)} ± {describe(self.stderr[name])}" for name, x in self.params.items())
        return f"Fit({params}, loglik={self.loglik:.6g}, converged={self.converged})"

    def _repr_html_(self) -> str:
        rows = [
            [name + (str(list(i)) if i else ""), f"{value:.6g}", f"{np.asarray(self.stderr[name])[i]:.2g}"]
            for name, x in self.params.items()
            for i, value in np.ndenumerate(x)
        ]
        caption = f"Fit: loglik={self.loglik:.6g}, {'converged' if self.converged else 'NOT converged'}"
        header = ["parameter", "estimate", "standard error"]
        return notebook.table(caption, header, len(rows), rows.__getitem__, notebook.MOST_ROWS)


class Unknowns:
    """The parameters that a function's defaults declare, as one vector of free coordinates."""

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
        self.kinds = [kind for each in self.declared.values() for kind in each.kinds]
        start = np.concatenate([each.free for each in self.declared.values()])
        # A value of exactly 0 or 1, or equal to another, would be compiled in as structure.
        scale = np.where((np.array(self.kinds) == UNBOUNDED) & (start != 0), abs(start), 1.0)
        self.start = start + 1e-3 * scale * np.sin(np.arange(1.0, len(start) + 1))

    def values(self, free: np.ndarray) -> dict[str, Any]:
        return {name: each.value(free[self.parts[name]]) for name, each in self.declared.items()}

    def errors(self, optimum: Optimum) -> dict[str, Any]:
        return {name: _standard_error(each, self.parts[name], optimum) for name, each in self.declared.items()}


def _standard_error(parameter: Parameter, part: slice, optimum: Optimum) -> Any:
    """By the delta method. For a parameter at the edge of its range, it is how far in costs a half of loglik."""

    def value(free: np.ndarray) -> np.ndarray:
        return np.ravel(parameter.value(free))

    x, spread = optimum.point[part], optimum.spread[part]
    steps = 1e-5 * np.where(np.array(parameter.kinds) == UNBOUNDED, 1 + abs(x), 1)
    slopes = np.array([value(x + step) - value(x - step) for step in np.diag(steps)]).T / (2 * steps)
    endless = np.isinf(spread).any(axis=1)
    variance = np.sum((slopes @ np.where(np.isinf(spread), 0, spread)) ** 2, axis=1)
    for i, edge in optimum.loose.items():
        if part.start <= i < part.stop:
            own = np.arange(len(x)) == i - part.start
            if np.isnan(edge):
                endless |= own
            else:
                variance += (value(np.where(own, edge, x)) - value(x)) ** 2
    return parameter.shaped(np.where(slopes[:, endless].any(axis=1), np.inf, np.sqrt(variance)))


def maximise(likelihood: Objective, build: Callable[..., Model], unknowns: Unknowns) -> Fit:
    """Search from the unknowns' starting values."""
    if not likelihood.has_readings():
        raise DataError("y has no readings, so there is nothing to fit")

    def cost(points: np.ndarray) -> np.ndarray:
        logliks = np.full(len(points), np.nan)
        for low in range(0, len(points), _BATCH):
            models = {}
            for i in range(low, min(low + _BATCH, len(points))):
                try:
                    models[i] = build(**unknowns.values(points[i]))
                except (ValueError, ArithmeticError):  # outside the range in which the model makes sense
                    continue
            logliks[list(models)] = likelihood.of(list(models.values()))
        return np.where(np.isfinite(logliks), -logliks, np.inf)

    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", SlowModelWarning)
        likelihood.centre_on(build(**unknowns.values(unknowns.start)))
        if not np.isfinite(start_cost := cost(unknowns.start[None])[0]):
            likelihood.raise_breakdown()
            raise ModelError("the readings are impossible under the model at the starting values: give it some noise")
        optimum = Search(cost, unknowns.start, start_cost, unknowns.kinds).run()
        model = build(**unknowns.values(optimum.point))
        if likelihood.centre_on(model):
            for _ in range(_MOST_ROUNDS):
                optimum = Search(cost, optimum.point, before := cost(optimum.point[None])[0], unknowns.kinds).run()
                model = build(**unknowns.values(optimum.point))
                if is_settled := before - optimum.cost < _SETTLED:
                    break
                likelihood.centre_on(model)
            optimum = optimum._replace(cost=-likelihood.filtered(model), converged=optimum.converged and is_settled)
        params, stderr = unknowns.values(optimum.point), unknowns.errors(optimum)
    return Fit(params, stderr, -optimum.cost, bool(optimum.converged), model)
