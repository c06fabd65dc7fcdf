"""A motion given as a differential equation with white noise."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from ..compiler.derive import affine, evaluate
from ..compiler.graph import Graph, Node, Value, both, call, divide, maximum, select, total
from ..compiler.rebind import Rebinder
from ..compiler.trace import explore, merge_arrays, symbols, tracing_graph
from ..errors import ModelError
from ..linalg.factors import Factors
from .gaussian import Gaussian
from .kinematic import RandomWalk
from .linearize import differences
from .model import Signature, signature
from .space import Space, flatten, numbers
from .spread import spread_of

_ORDER = 12  # of a linear equation's series, which is then exact to rounding for a tenth of a time constant
_WIDEST = 0.4  # the longest substep, in time constants or radians of oscillation
_MOST_STEPS = 1 << 13


class Continuous:
    """The motion d(state)/dt = f(state, ...) + white noise. After the state, `f` asks by name for `t` or any input.

    `f` returns a rate for each component; that of a `Rotation` is its three body rates. `diffusion` is variance per
    unit time, as for `RandomWalk`. A linear equation is solved exactly. Any other takes `steps` Runge-Kutta substeps
    a row, by default 32, 16 or 8 as the state grows, and a row too long for them is an error.

    >>> Continuous(lambda x: -x, diffusion=2)(1.0, dt=50).var.round(9).item()
    1.0
    """

    remedy = "If dt is long, raise Continuous's steps=, or put rows with no reading (NaN) in the gap"

    def __init__(self, f: Callable[..., Any], *, diffusion: Any, steps: int | None = None) -> None:
        if not callable(f):
            raise ModelError(f"f must be a function of the state that returns its rate of change, not {f!r:.60}")
        asks = signature(f, "f")
        if "dt" in asks.names:
            raise ModelError("f returns the state's rate of change, so it cannot ask for dt")
        if steps is not None and (not isinstance(steps, int | np.integer) or not 4 <= steps <= 1024 or steps % 2):
            raise ModelError(f"steps must be an even number from 4 to 1024, not {steps!r}")
        self.f, self.noise, self.steps = f, RandomWalk(diffusion=diffusion), steps
        self.signature, self.__name__ = Signature(("dt", *asks.required), asks.optional), repr(self)

    def rebound(self, rebind: Rebinder) -> Continuous:
        twin = copy.copy(self)
        twin.f = rebind(self.f)
        return twin

    def __call__(self, state: Any, /, dt: float, **inputs: Any) -> Gaussian:
        (space, x), noise = flatten(state), self.noise(state, 1.0).spread
        equation, t = _Equation(self.f, space, x, inputs), inputs.get("t", 0.0)
        if equation.linear:
            mean, cov, accurate = _solve(equation, x, dt, noise.cov())
        else:
            steps = int(self.steps or (32 if space.dims <= 3 else 16 if space.dims <= 6 else 8))
            mean, cov, accurate = _integrate(equation, x, t, dt, noise.factors(), steps)
            while not (equation.outputs or accurate or steps >= _MOST_STEPS):  # as Python, it can try again
                steps *= 4
                mean, cov, accurate = _integrate(equation, x, t, dt, noise.factors(), steps)
        if type(accurate) is not Node and not accurate:
            raise ModelError(f"{self!r} has no accurate, finite solution over dt={dt}. {self.remedy}")
        spoil = select(accurate, 1.0, math.nan)  # compiled code reports the row at which the noise turns non-finite
        spread = spread_of(space.dims, cov=cov * spoil)
        return Gaussian.of(space, numbers(mean, "the state"), spread)

    def __repr__(self) -> str:
        return f"Continuous({getattr(self.f, '__name__', 'f')}{f', steps={self.steps}' * bool(self.steps)})"


class _Equation:
    """f on flat vectors. It is traced once, so that its `if`s do not multiply over the substeps."""

    def __init__(self, f: Callable[..., Any], space: Space, x: np.ndarray, inputs: dict[str, Any]) -> None:
        self.f, self.space, self.inputs, self.outer = f, space, inputs, tracing_graph()
        self.graph = graph = self.outer or Graph(abstract=True)
        self.state, self.time = np.asarray(symbols(graph, (space.size,))), graph.symbol()
        if self.outer:
            self.outputs = self._trace(f)
        else:
            self.outputs = self._trace_if_faithful(x, inputs.get("t", 0.0))
        flat = bool(self.outputs) and space.size == space.dims
        self.linear = flat and all(affine(self.outputs, list(self.state), [self.time]))

    def _call(self, f: Callable[..., Any], x: np.ndarray, t: Value) -> np.ndarray:
        space = self.space
        found = f(space.present(x), **(self.inputs | {"t": t} if "t" in self.inputs else self.inputs))
        parts = found if isinstance(found, tuple | list) else [found]
        rates = np.concatenate([numbers(part, "what f returns").ravel() for part in parts])
        if len(rates) != space.dims:
            raise ModelError(f"f returns {len(rates)} rates, but the state needs {space.dims} (three for a Rotation)")
        if space.form and getattr(found, "_fields", space.form._fields) != space.form._fields:
            raise ModelError(f"f returns the fields {found._fields}, but the state has {space.form._fields}")
        return np.array([total(slope * rates[i] for i, slope in seed.items()) for seed in space.seeds(x)])

    def _trace(self, f: Callable[..., Any]) -> list[Value]:
        return explore(self.graph, lambda: self._call(f, self.state, self.time), merge_arrays).tolist()

    def _trace_if_faithful(self, x: np.ndarray, t: float) -> list[Value]:
        """Outside a compiled model, f may also run as it is: then there are no outputs."""
        wanted = self._call(self.f, x, t)
        try:
            self.outputs = self._trace(Rebinder()(self.f))
            return self.outputs if np.allclose(self.rate(x, t), wanted, rtol=1e-7, atol=0) else []
        except Exception:
            return []

    def _evaluate(self, x: np.ndarray, t: Value, seeds: Any = ()) -> tuple[list[Value], list[Any]]:
        places = [node.index for node in self.state]
        leaves = dict(zip(places, x.tolist(), strict=True)) | {self.time.index: t}
        constants = None if self.outer else self.graph.constants
        return evaluate(self.outputs, leaves, constants, dict(zip(places, seeds, strict=False)))

    def rate(self, x: np.ndarray, t: Value) -> np.ndarray:
        return np.array(self._evaluate(x, t)[0]) if self.outputs else self._call(self.f, x, t)

    def jacobian(self, x: np.ndarray, t: Value) -> np.ndarray:
        """Of the coordinates' rates by the coordinates, (size, size)."""
        size = self.space.size
        if not self.outputs:
            flat = flatten(x)[0]
            return differences(lambda y: self.rate(y, t), flat, flat, x, np.zeros(size)).T
        tangents = self._evaluate(x, t, [{i: 1.0} for i in range(size)])[1]
        return np.array([[tangent.get(j, 0.0) for j in range(size)] for tangent in tangents])


def _solve(
    equation: _Equation, x: np.ndarray, dt: Value, diffusion: np.ndarray
) -> tuple[np.ndarray, np.ndarray, Value]:
    """x' = A x + b by Taylor series over a sliver of the step, which is then doubled up to the whole.

    It carries exp(A h) − I, since beside the identity a sliver's effect would be lost to rounding.
    """
    n, zero = len(x), np.zeros(len(x))
    A, b = equation.jacobian(zero, 0.0), equation.rate(zero, 0.0)
    chain = not np.linalg.matrix_power(np.array([[type(a) is Node or a != 0 for a in row] for row in A]), n).any()
    order, doublings = (
        (2 * n, 0) if chain else (_ORDER, 48 if n <= 3 else 24)
    )  # the series of a chain of integrators ends
    h = dt * 0.5**doublings
    A, term, noise = A * h, np.column_stack([A, b]) * h, diffusion * h
    change, cov = term, noise
    for k in range(2, order + 1):
        term, noise = A @ term * (1 / k), _symmetric(A @ noise) * (1 / k)
        change, cov = change + term, cov + noise
    for _ in range(doublings):
        E = change[:, :n]
        moved = cov + E @ cov
        change, cov = 2 * change + E @ change, _mirror(cov + moved + moved @ E.T)
    return x + change[:, :n] @ x + change[:, n], cov, _slow([A], 1.0)


def _symmetric(matrix: np.ndarray) -> np.ndarray:
    return matrix + matrix.T


def _mirror(matrix: np.ndarray) -> np.ndarray:
    return np.where(np.tri(len(matrix), dtype=bool), matrix, matrix.T)


def _slow(slopes: list[np.ndarray], limit: float) -> Value:
    """Whether no substep decays or turns by more than the limit, by a measure that no change of units alters.

    The spectral radius of a non-negative M is below the limit just when limit · I − M has positive pivots.
    """
    largest = reduce(np.frompyfunc(maximum, 2, 1), (abs(each.astype(object)) for each in slopes))
    rest: np.ndarray = limit * np.eye(len(largest)) - largest
    slow: Value = True
    while len(rest):
        slow = both(slow, rest[0, 0] > 0)
        rest = rest[1:, 1:] - np.outer(rest[1:, 0], [divide(x, rest[0, 0]) for x in rest[0, 1:]])
    return slow


def _runge_kutta(rate: Callable[[Any, int], Any], x: np.ndarray, h: Value) -> np.ndarray:
    """The classical step. `rate` also gets the number of half steps gone."""
    a = rate(x, 0)
    b = rate(x + a * (0.5 * h), 1)
    c = rate(x + b * (0.5 * h), 1)
    return x + (a + 2 * (b + c) + rate(x + c * h, 2)) * (h * (1 / 6))


def _path(equation: _Equation, x: np.ndarray, t: Value, h: Value, steps: int) -> list[np.ndarray]:
    path = [x]
    for k in range(steps):
        path.append(_runge_kutta(lambda y, half, k=k: equation.rate(y, t + (k + half / 2) * h), path[-1], h))  # type: ignore[misc]
    return path


@np.errstate(all="ignore")
def _integrate(
    equation: _Equation, x: np.ndarray, t: Value, dt: Value, noise: Factors, steps: int
) -> tuple[np.ndarray, np.ndarray, Value]:
    """The mean by Runge-Kutta, and the noise by Simpson's rule over each moment's effect on the end.

    That makes the covariance a sum of squares. Integrating its own equation can turn a singular one indefinite.
    """
    space, h = equation.space, dt * (1 / steps)
    path, rough = _path(equation, x, t, h, steps), _path(equation, x, t, 2 * h, steps // 2)[-1]
    slopes = [equation.jacobian(y, t + k * h) * h for k, y in enumerate(path)]
    # effect is the derivative of the end's error by the coordinates at substep k, carried back from the end.
    effect = space.jacobian(path[-1], [{i: 1.0} for i in range(space.size)], space.size).T
    cov: Any = 0.0
    for k in range(steps, -1, -1):
        lift = np.array([[seed.get(j, 0.0) for j in range(space.dims)] for seed in space.seeds(path[k])])
        shocks, share = effect @ (lift @ noise.columns.T), (1 if k in (0, steps) else 4 if k % 2 else 2) / 3
        cov = cov + _mirror((shocks * (noise.weights * (share * h))) @ shocks.T)
        if k:
            middle = equation.jacobian(0.5 * (path[k] + path[k - 1]), t + (k - 0.5) * h) * h
            stages = slopes[k], middle, slopes[k - 1]
            effect = _runge_kutta(lambda m, half, stages=stages: m @ stages[half], effect, 1.0)  # type: ignore[misc]
    accurate = _slow(slopes, _WIDEST)
    # Half as many steps err 16 times as much. Allow a tenth of the noise, or 1e-4 of the way travelled.
    for i, (gap, span) in enumerate(zip(space.minus(path[-1], rough), space.sources(), strict=True)):
        way = total(abs(path[k + 2][j] - path[k][j]) for k in range(0, steps, 2) for j in span)
        allowed = 0.1 * call("sqrt", cov[i, i]) + 1e-4 * way + 1e-13 * abs(x[span[0]])
        accurate = both(accurate, abs(gap) <= 15 * allowed)
    return space.canonical(path[-1]) if space.size != space.dims else path[-1], cov, accurate
