"""The unscented filter: slopes and extra noise from sigma points, in place of a Jacobian."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from numbers import Real

import numpy as np

from ..compiler import jit
from ..compiler.graph import ARRAY, Node, Value, ancestors, call, divide, either, lane, minimum, pack, select
from ..compiler.program import Program
from ..errors import ModelError
from ..linalg.conditional import Conditional
from ..linalg.factors import Factors, apply
from ..model.manifold import Circle
from ..model.rotation import SO3
from ..model.space import Space
from ..tracing.linearization import GaussianFunction
from .gaussian import GaussianMethod

FEWEST_BATCHED = 4  # states
MOST_BATCHED = 2000  # nodes of a function


@dataclass(frozen=True)
class Unscented(GaussianMethod):
    """Sigma points at ±`alpha`·√(n + `kappa`) standard deviations. The default is the cubature rule.

    The covariance is built from central and second differences, each with a positive weight, so neither a singular
    covariance nor a negative centre weight can break it. Linear parts of a model are treated exactly.
    Where the points cannot describe a function, the solver takes over as it does for `Extended`, unless `iterations=1`.

    >>> model = km.Model(km.Gaussian(0, var=1), None, lambda x: km.Gaussian(x, var=1))
    >>> km.filter(model, [2, 4], method=km.Unscented()).mean
    array([1., 2.])
    """

    alpha: float = 1.0
    beta: float = 0.0
    kappa: float = 0.0
    iterations: int | None = None

    def __post_init__(self) -> None:
        if not all(isinstance(x, Real) and math.isfinite(x) for x in astuple(self)[:3]) or self.alpha <= 0:
            raise ModelError(f"{self} needs a positive alpha, and a finite beta and kappa")
        if self.iterations not in (None, 1):
            raise ModelError(f"Unscented takes iterations=1 for the textbook filter, or none, not {self.iterations!r}")

    @property
    def has_sigma_points(self) -> bool:
        return True

    def require_size(self, dims: int) -> None:
        if dims + self.kappa <= 0:
            raise ModelError(f"{self} has no sigma points for {dims} states: kappa must be above {-dims}")
        if self._shift_weight(dims) < 0:
            least = -(self.alpha**2) * self.kappa / dims
            raise ModelError(
                f"{self} can give a negative variance for {dims} states: raise beta to {least:.3g} or more"
            )

    def _shift_weight(self, dims: int) -> float:
        return self.beta + self.alpha**2 * self.kappa / dims

    def approximate(self, function: GaussianFunction, mean: np.ndarray, belief: Factors) -> Conditional:
        ws, domain, space = function.ws, function.traced.domain, function.traced.space
        straight, n, m = function.traced.straight(), domain.dims, space.dims
        if all(straight):
            return function.linearize(mean, belief)
        local = function.linearize(mean, belief) if any(straight) or ws.unknown else function.at(mean)
        share, turns = 1 / (self.alpha**2 * (n + self.kappa)), _turns(function, mean, belief)
        program = function.bound.program
        slopes, bends = ws.zeros(n, m), ws.zeros(n + 1, m)
        for batch in _batches(function, n):
            endless = [ws.unknown and belief.weights[j] == math.inf for j in batch]
            weights = [select(x, 0.0, belief.weights[j]) for x, j in zip(endless, batch, strict=True)]
            reach = call("sqrt", _together(program, weights) * (1 / share))
            columns = np.array([ws.values(belief.columns[j]) for j in batch])
            step, sides = reach * np.array([_together(program, list(each)) for each in columns.T], object), []
            for move in (step, -step):
                change, hint = space.minus(function.mean(domain.plus(mean, move), 2 * n), local.offset), move @ turns
                sides.append(
                    np.concatenate([f.manifold.unwind(change[f.errors], hint[f.errors]) for f in space.fields])
                )
            scale = select(reach == 0, 0.0, divide(0.5, reach))
            for i, (ahead, behind) in enumerate(zip(*sides, strict=True)):
                differences = (_apart(x, len(batch)) for x in ((ahead - behind) * scale, 0.5 * (ahead + behind)))
                for j, is_endless, slope, bend in zip(batch, endless, *differences, strict=True):
                    exact = 0.0 if local.slopes is None else local.slopes[j, i]
                    slopes[j, i] = select(either(straight[i], is_endless), exact, slope)
                    bends[j, i] = 0.0 if straight[i] else bend
        average = apply(ws, bends, [*[1 / n] * n, 0.0])
        centre = ws.given(average)[:]
        for j in ws.span(n):
            bends[j, :] -= centre
        bends[n, :] = centre * (n * share)
        extra = Factors(bends, ws.given([*[share] * n, self._shift_weight(n)]))
        return Conditional(space.plus(local.offset, average * (n * share)), slopes, local.noise, (*local.extra, extra))


def _batches(function: GaussianFunction, n: int) -> Iterator[list[Value]]:
    """The columns whose points share a SIMD value. The last one may repeat."""
    program, traced, width = function.bound.program, function.traced, 1
    nodes = ancestors(traced.outputs)
    has_loops = traced.opaque or traced.flows or traced.matrix or any(node.kind == ARRAY for node in nodes)
    has_lanes = program.lanes == 1 and not program.is_portable
    if has_lanes and not has_loops and n >= FEWEST_BATCHED and len(nodes) < MOST_BATCHED:
        width = jit.most_lanes() if n > jit.lane_count() else jit.lane_count()
    for batch in function.ws.span(-(-n // width)):
        yield [batch * width, *(minimum(batch * width + k, n - 1) for k in range(1, width))]


def _together(program: Program, values: list[Value]) -> Value:
    """As one SIMD value, unless all are one number that is known already."""
    if not any(type(x) is Node for x in values) and len(set(values)) == 1:
        return values[0]
    return pack([program.graph.operand(x) for x in values])


def _apart(value: Value, count: int) -> list[Value]:
    """The reverse. In a batch of one, any lanes are those of different series."""
    return [value] if count == 1 else [lane(value, k) for k in range(count)]


def _turns(function: GaussianFunction, mean: np.ndarray, belief: Factors) -> np.ndarray:
    """The slopes of angles on angles, and of rotations on rotations, by which a wide one is kept from folding over.

    Of an angle's slopes only the fixed ones count: the others, such as a bearing's close by, say little half a turn on.
    """
    spaces = function.traced.domain, function.traced.space
    turns = np.full([space.dims for space in spaces], 0.0, object)
    angles, rotations = (
        list(itertools.product(*(_components(space, kind) for space in spaces))) for kind in (Circle, SO3)
    )
    if angles or rotations:
        jacobian = function.jacobian(mean, belief)
        for place in rotations:
            turns[place] = jacobian[place]
        for place in angles:
            slope = jacobian[place]
            if function.traced.opaque:
                turns[place] = call("rint", slope) * (abs(abs(slope) - 1) < 1e-4)
            elif type(slope) is not Node:
                turns[place] = slope
    return turns


def _components(space: Space, kind: type) -> list[int]:
    return [i for field in space.fields if isinstance(field.manifold, kind) for i in range(space.dims)[field.errors]]
