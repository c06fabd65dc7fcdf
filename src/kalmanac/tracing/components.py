"""A sensor's `Mixture` taken apart, for a filter to read each Gaussian in it as a sensor of its own."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ..compiler.derive import evaluate
from ..compiler.graph import Value, call, total
from ..model.gaussian import Gaussian
from ..model.mixture import Mixture, leaves
from ..model.space import Space, flatten
from .expression import Arrays, Expression, Reader, Take
from .function import TracedFunction
from .readers import Moments


class Components(NamedTuple):
    """`gaussians` are those that tell of the state, with the tallest first. The others are clutter.

    `chances` gives the log weight of each of those, and then, if there is clutter, its log density at the reading.
    """

    gaussians: list[Expression]
    chances: Expression


def _vector(values: list[Value]) -> tuple[Space, Arrays]:
    return flatten(np.zeros(len(values)))[0], (np.array(values, object),)


class _Component(Moments):
    def __init__(self, index: int) -> None:
        super().__init__()
        self.index = index

    def __call__(self, result: Any, take: Take, general: bool) -> tuple[Space, Arrays]:
        return result.space, super().__call__(list(leaves(result))[self.index][1], take, general)[1]


class _Heights(Reader):
    """Reads the weighted log density of each chosen component at its own mean."""

    def __init__(self, chosen: tuple[int, ...]) -> None:
        self.chosen = chosen

    def __call__(self, result: Any, take: Take, general: bool) -> tuple[Space, Arrays]:
        parts: list[tuple[Value, Any]] = [x for i, x in enumerate(leaves(result)) if i in self.chosen]
        return _vector([call("log", weight) + each.log_density(each.centre) for weight, each in parts])


class _Chances(Reader):
    """Reads `Components.chances`. The reading is extras of the kind "given"."""

    def __init__(self, chosen: tuple[int, ...]) -> None:
        self.chosen = chosen

    def __call__(self, result: Any, take: Take, general: bool) -> tuple[Space, Arrays]:
        parts, reading = list(leaves(result)), np.array([take("given") for _ in range(result.space.size)])
        logs = [call("log", parts[i][0]) for i in self.chosen]
        if clutter := [leaf for i, leaf in enumerate(parts) if i not in self.chosen]:
            logs.append(call("log", total(weight * call("exp", each.log_density(reading)) for weight, each in clutter)))
        return _vector(logs)


def read_components(sensor: TracedFunction) -> Components | None:
    """None unless it is a mixture that tells of the state through the means of its Gaussians alone."""
    if sensor.kinds != {Mixture}:
        return None
    forms = {tuple(type(each) for _, each in leaves(result)) for result in sensor.results}
    if len(forms) != 1:
        return None
    views = {i: sensor.read(_Component(i)) for i, kind in enumerate(forms.pop()) if kind is Gaussian}
    in_means = {i: view.coordinates_read(view.arrays[0]) for i, view in views.items()}
    if not (chosen := tuple(i for i in views if in_means[i])):
        return None
    heights = sensor.read(_Heights(chosen))
    first = {node.index: x for node, x in zip(heights.leaves, sensor.probes[0].flat, strict=True)}
    with np.errstate(all="ignore"):
        found = np.array(evaluate(heights.outputs, first, heights.constants)[0], float)
    chosen = tuple(chosen[k] for k in np.argsort(-np.nan_to_num(found, nan=-math.inf), kind="stable"))
    chances, gaussians = sensor.read(_Chances(chosen)), [views[i] for i in chosen]
    read = [each.coordinates_read(each.outputs) for each in (chances, *gaussians)]
    if not set().union(*read) <= set().union(*in_means.values()):
        return None
    return None if chances.coordinates_read(chances.outputs[len(chosen) :]) else Components(gaussians, chances)
