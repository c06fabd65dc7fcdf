"""The value and the Jacobian of a plain function at a point: exact if it can be traced, else by differences."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..compiler.derive import evaluate
from ..compiler.graph import Graph, Node, Untraceable, Value, call, maximum, minimum, select
from ..compiler.rebind import Rebinder
from ..compiler.refusal import refuse
from ..compiler.trace import explore, merge_arrays, symbols, tracing_graph
from .space import Space, flatten, numbers
from .spread import Spread

Linearized = tuple[Space, np.ndarray, np.ndarray]  # the result's space, its coordinates, and the Jacobian by columns


def linearize(function: Callable[[Any], object], space: Space, point: np.ndarray, spread: Spread) -> Linearized:
    outer = tracing_graph()  # inside a model function, `function` may refer to that function's symbols
    for attempt in (Rebinder()(function), function):
        try:
            return _exact(attempt, outer or Graph(abstract=True), space, point, keep_constants=outer is not None)
        except Untraceable as error:
            failure: Exception = error
            break
        except Exception as error:  # perhaps only the stand-ins for its globals are at fault
            failure = error
    if outer:
        refuse(str(failure))
    result, value = flatten(function(space.present(point)))
    at = lambda x: flatten(function(space.present(x)))[1]
    return result, value, differences(at, space, result, point, spread.var())


def _exact(function: Any, graph: Graph, space: Space, point: np.ndarray, keep_constants: bool) -> Linearized:
    def merge(condition: Node, a: Any, b: Any) -> Any:
        return a[0], merge_arrays(condition, a[1], b[1])

    state = np.asarray(symbols(graph, (space.size,)))
    result, outputs = explore(graph, lambda: flatten(function(space.present(state))), merge)
    indices, constants = [x.index for x in state], None if keep_constants else graph.constants
    leaves, seeds = (dict(zip(indices, part, strict=True)) for part in (point.tolist(), space.seeds(point)))
    values, tangents = evaluate(outputs.tolist(), leaves, constants, seeds)
    value = numbers(values, "the result")
    return result, value, numbers(result.jacobian(value, tangents, space.dims), "the derivative")


def differences(
    at: Callable[[np.ndarray], np.ndarray], space: Space, result: Space, point: np.ndarray, var: np.ndarray
) -> np.ndarray:
    """The Jacobian, by columns, from central differences."""
    steps = difference_step(space.magnitudes(point), var)
    return np.array([central_difference(at, space, result, point, i, step) for i, step in enumerate(steps)])


def difference_step(size: Value, var: Value) -> Value:
    """For a number of this size. It follows the spread, within what rounding allows."""
    std = select(var > 0, call("sqrt", var), math.inf)
    return minimum(maximum(1e-2 * std, 1e-8 * size), 6e-6 * maximum(size, minimum(std, 1.0)))


def central_difference(
    at: Callable[[np.ndarray], np.ndarray], space: Space, result: Space, point: np.ndarray, component: int, step: float
) -> np.ndarray:
    move = np.zeros(space.dims)
    move[component] = step
    return result.minus(at(space.plus(point, move)), at(space.plus(point, -move))) / (2 * step)
