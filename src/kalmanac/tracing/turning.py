"""Prove from its graph that a reading is an angle, though the sensor returns it as a bare number.

Some numbers are defined only up to a whole turn: an angle of the state, an arctan2, a remainder. A reading that jumps
by one turn when one of those does, and by whole turns when any of its kind does, is an angle.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ..compiler.graph import Node, Value, ancestors, call
from ..errors import ModelError
from ..model.manifold import Circle, Manifold
from ..model.space import Space, layout
from .expression import Leaves
from .probes import Probe
from .untraced import PythonFunction

Jumps = dict[int, float]  # how far a value jumps when each source does, by node index; NaN if that varies
RADIANS, DEGREES = 2 * math.pi, 360.0
_STEPS = ("floor", "ceil", "rint", "trunc")
_BENDS = ("mul", "div", "pow", "sqrt", "cbrt", "fabs", "copysign", "exp", "expm1", "log", "log1p", "sinh", "cosh")
_MIXED = -1  # a source that marks a choice between an angle and another part of the state
_MOST_TRIED = 8  # angles of the state, in a function that runs as Python


class Undeclared(ModelError):
    """A reading may be an angle, and only the user can say."""


def undeclared(name: str, doubt: str) -> Undeclared:
    return Undeclared(
        f"{name} returns a bare number that seems to be an angle, but {doubt}: return it in radians as km.Angle(...), "
        "or in a field annotated km.Angle"
    )


@dataclass(frozen=True)
class Periodic(Manifold):
    """Numbers that are each compared the short way round their own period, or as they are if that is zero."""

    periods: tuple[float, ...] = ()

    def _turns(self, x: np.ndarray) -> np.ndarray:
        pairs = zip(x, self.periods, strict=True)
        return np.array([p * call("rint", a * (1 / p)) if p else np.zeros(np.shape(a))[()] for a, p in pairs], x.dtype)

    def minus(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a - b - self._turns(a - b)

    def unwind(self, step: np.ndarray, hint: np.ndarray) -> np.ndarray:
        return step + self._turns(hint - step)


@dataclass(frozen=True)
class PartCircle(Periodic, Circle):
    """An array of which only some components are angles, in radians."""

    def canonical(self, x: np.ndarray) -> np.ndarray:
        return x - self._turns(x)


def _angles(space: Space) -> list[int]:
    return [i for f in space.fields if isinstance(f.manifold, Circle) for i in range(space.size)[f.coordinates]]


def _is_whole(count: float) -> bool:
    return math.isfinite(count) and abs(count - round(count)) < 1e-9


def _is_one(count: float) -> bool:
    return abs(abs(count) - 1) < 1e-9


class _Turning:
    """The jumps of every node that some outputs depend on."""

    def __init__(self, outputs: Iterable[Value], state: Sequence[Node], domain: Space) -> None:
        self.jumps: dict[int, Jumps] = {state[i].index: {state[i].index: RADIANS} for i in _angles(domain)}
        self.angles = set(self.jumps)
        self.numbers: dict[int, float] = {}
        self.steps: set[int] = set()  # roundings, which are sources only as a way to wrap another
        self.varying = varying = {x.index for x in state}
        for node in ancestors(outputs):
            if node.op in ("literal", "constant"):
                self.numbers[node.index] = node.value if node.op == "literal" else node.graph.constants[node.value]
            elif any(arg.index in varying for arg in node.args):
                varying.add(node.index)
                if jumps := self._of(node, [self.jumps.get(arg.index, {}) for arg in node.args]):
                    self.jumps[node.index] = jumps

    def _of(self, node: Node, of: list[Jumps]) -> Jumps:
        op, numbers = node.op, [self.numbers.get(arg.index) for arg in node.args]
        unknown = {source: math.nan for jumps in of for source, jump in jumps.items() if jump}
        if op == "atan2":
            return {node.index: RADIANS}
        if op == "fmod" and (period := numbers[1]):
            wraps = all(_is_whole(jump / period) for jump in of[0].values())
            return {node.index: abs(period)} | ({} if wraps else unknown)
        if not any(of):
            return {}
        if op in ("add", "sub"):
            return {k: of[0].get(k, 0) + of[1].get(k, 0) * (1 if op == "add" else -1) for k in of[0] | of[1]}
        if op == "neg":
            return _scaled(of[0], -1)
        if op in ("mul", "div") and numbers[1]:
            return _scaled(of[0], numbers[1] if op == "mul" else 1 / numbers[1])
        if op == "mul" and numbers[0]:
            return _scaled(of[1], numbers[0])
        if op in _STEPS:
            self.steps.add(node.index)
            return of[0] | {node.index: 1.0}
        if op in ("sin", "cos", "tan"):
            return {} if all(_is_whole(jump / RADIANS) for jump in of[0].values()) else unknown
        if op in ("lt", "le"):
            return unknown
        if op == "select":
            return self._choice(node.args[1:], of[0])
        if op == "array":
            return self._choice(node.args, {})
        if op in ("load", "checked"):
            return of[0]
        return unknown if op in _BENDS else {}

    def _choice(self, options: Sequence[Node], condition: Jumps) -> Jumps:
        """An angle that is cut off by a test of itself, as in a clip, does not go round."""
        each = [self.jumps.get(x.index, {}) for x in options if x.index in self.varying]
        merged: Jumps = {}
        for source, jump in (item for jumps in each for item in jumps.items()):
            merged[source] = jump if math.isclose(abs(merged.get(source, jump)), abs(jump)) else math.nan
        if len(each) < len(options) or not all(each):
            merged |= dict.fromkeys(merged.keys() & condition.keys(), math.nan)
        return merged | {_MIXED: 0.0} if not all(each) and self.period(merged) else merged

    def period(self, jumps: Jumps) -> float:
        """The turn of a value with these jumps, or 0 if it is no angle."""
        for turn in (RADIANS, DEGREES):
            counts = [jump / turn for source, jump in jumps.items() if source in self.angles]
            if all(map(_is_whole, counts)) and any(map(_is_one, counts)):
                return turn
            counts = [jump / turn for source, jump in jumps.items() if source not in self.steps]
            if counts and all(map(_is_whole, counts)) and any(_is_one(jump / turn) for jump in jumps.values()):
                return turn
        return 0.0


def _scaled(jumps: Jumps, factor: float) -> Jumps:
    return {source: jump * factor for source, jump in jumps.items()}


def reading_space(name: str, space: Space, means: np.ndarray, leaves: Leaves) -> Space:
    """A sensor's space, with the angles marked that are proved to be among its `means`."""
    if leaves.domain.euclidean and not any(key[0] in ("atan2", "fmod") for key in leaves.graph.table):
        return space
    turning = _Turning(means.tolist(), leaves.state.tolist(), leaves.domain)
    periods = [turning.period(turning.jumps.get(x.index, {})) if type(x) is Node else 0.0 for x in means.tolist()]
    manifolds = []
    for _, manifold, coordinates, _ in space.fields:
        if type(manifold) is Manifold and any(own := tuple(periods[coordinates])):
            if any(p and _MIXED in turning.jumps[x.index] for p, x in zip(own, means[coordinates], strict=True)):
                raise undeclared(name, "only on some of its branches, which need sensors of their own")
            shape = manifold.size, manifold.scalar
            kind = Periodic if DEGREES in own else PartCircle
            manifold = Circle(*shape) if set(own) == {RADIANS} else kind(*shape, own)
        manifolds.append(manifold)
    return layout(space.form, tuple(manifolds))


def may_be_angle(python: PythonFunction, space: Space, probe: Probe) -> bool:
    """Whether a bare reading goes once round with an angle of the state. This is a cause for doubt, and no proof."""
    bare = [i for f in space.fields if type(f.manifold) is Manifold for i in range(space.size)[f.coordinates]]
    angles = _angles(python.domain)
    others = {name: x * 1.37 for name, x in probe.arguments.items()}  # so that a gain of one proves nothing
    for angle in angles[:: 1 + len(angles) // _MOST_TRIED] if bare else ():
        tries = [_goes_round(python, Probe(probe.state, each), angle) for each in (probe.arguments, others)]
        if tries[0] is not None and np.all([x[bare] for x in tries if x is not None], axis=0).any():
            return True
    return False


def _goes_round(python: PythonFunction, probe: Probe, angle: int) -> np.ndarray | None:
    unit = np.arange(len(probe.state)) == angle
    try:
        with np.errstate(all="ignore"):
            means = [python(probe.state + unit * a, probe.arguments).typical() for a in np.linspace(0, RADIANS, 9)]
    except Exception:
        return None
    turns = np.diff(means, axis=0)[..., None] / [RADIANS, DEGREES]
    turns -= np.rint(turns)
    return np.any((abs(abs(turns.sum(axis=0)) - 1) < 1e-6) & (abs(turns).max(axis=0) < 0.25), axis=-1)
