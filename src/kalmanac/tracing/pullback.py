"""From slopes on a function's mean, Jacobian and noise, to slopes on its parameters and on the state."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import permutations
from typing import NamedTuple

import numpy as np

from ..compiler.graph import Node, Value, ancestors, total
from ..compiler.reverse import array_size, dependents, pull_back, without_products
from .expression import Expression, Table
from .linearization import GaussianFunction
from .paths import views_lock

MOST_WRITTEN_OUT = 20_000  # terms of a function's matrix products


class Dependence:
    """How a function with Gaussian moments depends on its first `count` constants, and on the state."""

    def __init__(self, function: Expression, count: int) -> None:
        mean, nodes = function.arrays[0].tolist(), ancestors(function.outputs)
        self.parameters = [node for node in nodes if node.op == "constant" and node.value < count]
        by_parameters, by_state = dependents(nodes, self.parameters), dependents(nodes, function.state)
        varies = lambda outputs, by: any(type(x) is Node and x.index in by for x in outputs)
        noise = function.outputs[len(mean) :]
        self.is_curved = function.is_curved()
        self.mean_varies = self.is_curved or varies(mean, by_parameters)
        self.noise_varies = varies(noise, by_parameters | by_state)
        self.feeds_back = self.is_curved or varies(noise, by_state)  # whether it matters where it is linearised
        self.jacobian_varies = self.is_curved or _multiplies(ancestors(mean), by_parameters, by_state)

        needed = ancestors([*(mean if self.mean_varies else ()), *noise])
        sizes = [array_size(node.args[0]) for node in needed if node.op == "product"]
        picks = [node.args[0] for node in needed if node.op == "load" and node.args[1].op != "literal"]
        self.is_differentiable = not (
            function.opaque
            or function.flows
            or function.matrix
            or function.space.size != function.space.dims
            or sum(sizes) > MOST_WRITTEN_OUT
            or varies(picks, by_parameters | by_state)
        )


def _multiplies(nodes: list[Node], by_parameters: set[int], by_state: set[int]) -> bool:
    """Whether a parameter does more to the state than add to it."""
    meetings = [[arg.index for arg in node.args] for node in nodes if node.op not in ("add", "sub", "array")]
    return any(a in by_parameters and b in by_state for places in meetings for a, b in permutations(places, 2))


class Slopes(NamedTuple):
    """Of a number, on the entries of a function's moments. The Jacobian is by columns."""

    mean: Callable[[int], Value]
    jacobian: Callable[[int, int], Value]
    cov: Callable[[int, int], Value]


def pull_through(
    function: GaussianFunction, dependence: Dependence, x: np.ndarray, slopes: Slopes
) -> tuple[dict[int, Value], list[Value]]:
    """At x: the slope on each parameter, by its number, and that on x by way of the Jacobian and the noise alone."""
    traced, bound, size = function.traced, function.bound, function.traced.space.size
    with views_lock:
        mean = without_products(traced.outputs[:size]) if dependence.mean_varies else []
        noise = without_products(traced.outputs[size:]) if dependence.noise_varies else []
    seeds = [{j: 1.0} for j in range(len(x))] if dependence.jacobian_varies else ()
    values, tangents = bound.evaluate(mean + noise, x, function.arguments, seeds=seeds)
    on_mean = [(value, slopes.mean(i)) for i, value in enumerate(values[: len(mean)])]
    rest = [(slope, slopes.jacobian(j, i)) for i, each in enumerate(tangents[: len(mean)]) for j, slope in each.items()]
    if noise:
        rest += _on_noise(function, traced.regroup([0.0] * size + values[len(mean) :])[1:4], slopes.cov)
    numbers = [node.value for node in dependence.parameters]
    parameters: list[Value] = [bound.constants.slots[number] for number in numbers]
    found = pull_back(on_mean + rest, parameters)
    return dict(zip(numbers, found, strict=True)), pull_back(rest, list(x)) if dependence.feeds_back else []


def _on_noise(
    function: GaussianFunction, spread: list[Value], on_cov: Callable[[int, int], Value]
) -> Iterator[tuple[Value, Value]]:
    """Each entry of a `Spread`, with the slope on it."""
    weights, columns, cov = spread
    if cov is not None:
        if type(cov) is not Table:
            yield from ((x, on_cov(i, k)) for (i, k), x in np.ndenumerate(cov) if type(x) is Node)
    elif columns is None:
        yield from ((x, on_cov(i, i)) for i, x in enumerate(weights) if type(x) is Node)
    else:
        columns = function.bound.constants[columns].read() if type(columns) is Table else columns
        for weight, column in zip(weights, columns, strict=True):
            entries = [(i, x) for i, x in enumerate(column) if type(x) is Node or x != 0]
            pulls = [total(on_cov(i, k) * x for k, x in entries) for i, _ in entries]
            yield weight, total(pull * x for pull, (_, x) in zip(pulls, entries, strict=True))
            yield from ((x, 2 * weight * pull) for pull, (_, x) in zip(pulls, entries, strict=True))
