"""Evaluate a traced expression at other arguments, with exact derivatives by forward mode.

Forward mode, because it carries a derivative through `select` without touching the side not taken, which may be NaN.
"""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from . import arrays
from . import graph as g
from .graph import ARRAY, Node, Value, call, divide, select

Tangent = dict[int, Value]  # the nonzero derivatives, by direction


def _xor(a: Value, b: Value) -> Value:
    return g.negate(a) if b is True else a ^ b


BUILDERS: dict[str, Callable[..., Value]] = {
    **{name: partial(call, name) for name in g.FUNCTIONS},
    **{"add": g.add, "sub": g.subtract, "mul": g.multiply, "div": divide, "neg": g.negative, "pow": g.power},
    **{"lt": g.less, "le": g.less_equal, "eq": g.equal, "ne": g.not_equal},
    **{"and": g.both, "or": g.either, "xor": _xor, "select": select},
}
_BUILDERS: dict[str, Callable[..., Value]] = BUILDERS | {
    "sub": partial(g.subtract, signs_zero=True),
    "array": lambda *entries: np.fromiter(entries, object),
    "load": arrays.load,
    "checked": arrays.checked,
    "product": arrays.product,
}


def _digamma(x: Value) -> Value:
    """A reflection if x is negative, ten steps of the recurrence, then the asymptotic series."""
    reflection = select(x < 0, divide(math.pi, call("tan", math.pi * (x - call("rint", x)))), 0.0)
    x = select(x < 0, 1 - x, x)
    far = x + 10
    s = 1 / (far * far)
    series = s * (1 / 12 - s * (1 / 120 - s * (1 / 252 - s * (1 / 240 - s * (1 / 132 - s * (691 / 32760))))))
    return call("log", far) - 0.5 / far - series - g.total(divide(1.0, x + k) for k in range(10)) - reflection


# The partial derivatives of each operation, from its result and its operands.
RULES: dict[str, Callable[..., tuple[Value, ...]]] = {
    "add": lambda y, a, b: (1.0, 1.0),
    "sub": lambda y, a, b: (1.0, -1.0),
    "mul": lambda y, a, b: (b, a),
    "div": lambda y, a, b: (divide(1.0, b), -y * divide(1.0, b)),
    "neg": lambda y, a: (-1.0,),
    "pow": lambda y, a, b: (select(b == 0, 0.0, b * g.power(a, b - 1)), select(y == 0, 0.0, y * call("log", a))),
    "sqrt": lambda y, a: (divide(0.5, y),),
    "cbrt": lambda y, a: (divide(1 / 3, y * y),),
    "sin": lambda y, a: (call("cos", a),),
    "cos": lambda y, a: (-call("sin", a),),
    "tan": lambda y, a: (1 + y * y,),
    "asin": lambda y, a: (divide(1.0, call("sqrt", (1 - a) * (1 + a))),),
    "acos": lambda y, a: (divide(-1.0, call("sqrt", (1 - a) * (1 + a))),),
    "atan": lambda y, a: (1 / (1 + a * a),),
    "atan2": lambda y, a, b: (b * divide(1.0, a * a + b * b), -a * divide(1.0, a * a + b * b)),
    "sinh": lambda y, a: (call("cosh", a),),
    "cosh": lambda y, a: (call("sinh", a),),
    "tanh": lambda y, a: (divide(1.0, call("cosh", a)) ** 2,),
    "asinh": lambda y, a: (1 / select(abs(a) > 1e9, abs(a), call("sqrt", a * a + 1)),),
    "acosh": lambda y, a: (divide(1.0, call("sqrt", a - 1) * call("sqrt", a + 1)),),
    "atanh": lambda y, a: (divide(1.0, (1 - a) * (1 + a)),),
    "exp": lambda y, a: (y,),
    "expm1": lambda y, a: (call("exp", a),),
    "log": lambda y, a: (divide(1.0, a),),
    "log1p": lambda y, a: (divide(1.0, 1 + a),),
    "erf": lambda y, a: (2 / math.sqrt(math.pi) * call("exp", -a * a),),
    "erfc": lambda y, a: (-2 / math.sqrt(math.pi) * call("exp", -a * a),),
    "lgamma": lambda y, a: (_digamma(a),),
    "fabs": lambda y, a: (select(a < 0, -1.0, 1.0),),
    "copysign": lambda y, a, b: (call("copysign", 1.0, a) * call("copysign", 1.0, b), 0.0),
    "fmod": lambda y, a, b: (1.0, -call("rint", divide(a - y, b))),
}


_FIXED = {"div": 1, "select": 0, "load": 1, "checked": 1}  # affine so long as this operand stays the same
_STEEP = {"sqrt": 0, "cbrt": 0, "pow": 0, "asin": 1, "acos": 1, "acosh": 1}  # continuous, but may be vertical at ± this


class Evaluation:
    """Outputs with symbols (by node index) and constants (by slot) replaced, and local slopes from `varying` symbols.

    A symbol or constant with no replacement stays as it is. A load may be `varying` too, and is then seeded as one.
    """

    def __init__(
        self, outputs: Sequence[Value], leaves: dict[int, Value], constants: Any = None, varying: Iterable[int] = ()
    ) -> None:
        self.wanted, self.values, self.varying = outputs, dict(leaves), set(varying)
        self.steps: list[tuple[Node, tuple[Any, ...]]] = []  # each node that varies, and what multiplies its tangents
        self.read: set[int] = set()  # the arrays whose tangents some step needs
        self.missing: dict[int, Value] = {}  # when a node rests on an entry that does not exist
        self.steep: set[int] = set()  # nodes whose slope may be infinite though their value is not
        self.kinked: dict[int, Value] = {}  # when a node may change to first order though its slope is zero
        self.level: dict[int, Value] = {}  # when a node does not change at all, as past the end of a clip
        self.squares: set[int] = set()  # sums of squares, which have no slope where they vanish
        for node in g.ancestors(outputs):
            if not node.args:
                self.values[node.index] = self._leaf(node, constants)
                continue
            args = [self.values[arg.index] for arg in node.args]
            value = g.convert(args[0], node.kind) if node.op == "convert" else _BUILDERS[node.op](*args)
            self.values[node.index] = value
            if self.missing or node.op == "checked":
                self._note_missing(node, args)
            if self.varying and node.index not in self.varying and any(arg.index in self.varying for arg in node.args):
                self._note_slopes(node, value, args)
        self.outputs = [self._output(x) if type(x) is Node else x for x in outputs]

    def _leaf(self, node: Node, constants: Any) -> Value:
        if node.op == "literal":
            return g.convert(node.value, node.kind)
        if constants is None or node.op == "symbol":
            return self.values.get(node.index, node)
        if node.op == "constant":
            return constants[node.value]
        run = constants[slice(*node.value)]
        return np.array(run) if isinstance(run, list) else run

    def _output(self, node: Node) -> Value:
        return select(self.missing.get(node.index, False), math.nan, self.values[node.index])

    def _note_missing(self, node: Node, args: list[Value]) -> None:
        """Python would have raised at a bad index, so no comparison may hide its NaN. A branch not taken does."""
        _inherit(self.missing, node, args, g.negate(args[1]) if node.op == "checked" else False)

    def _note_slopes(self, node: Node, value: Value, args: list[Value]) -> None:
        op, moving = node.op, [arg.index in self.varying for arg in node.args]
        self.read.update(arg.index for arg in node.args if arg.kind == ARRAY)
        if op in RULES:
            factors = tuple(x if moves else 0.0 for x, moves in zip(RULES[op](value, *args), moving, strict=True))
        elif op == "select":
            factors = (args[0],)
        elif op == "load":
            factors = (args[1],)
        elif op == "product":
            factors = args[1] if moving[0] else None, args[0] if moving[1] else None
        elif op in ("array", "checked"):
            factors = ()
        else:
            return  # piecewise constant
        if op == "sqrt" and node.args[0].index in self.squares:  # a length: the usual case of `_vanishes`, and cheaper
            factors = (select(value == 0, 0.0, factors[0]),)
        self._note_shape(node, args)
        self.varying.add(node.index)
        self.steps.append((node, factors))

    def _note_shape(self, node: Node, args: list[Value]) -> None:
        """What `_vanishes` needs to know of how a node changes close by."""
        op, places = node.op, [arg.index for arg in node.args]
        is_square = op == "mul" and places[0] == places[1]
        if is_square or (op == "add" and self.squares.issuperset(places)):
            self.squares.add(node.index)
        if (op in _STEEP and not (op == "sqrt" and places[0] in self.squares)) or not self.steep.isdisjoint(places):
            self.steep.add(node.index)
        if op in _STEEP:
            _inherit(self.kinked, node, args, abs(args[0]) == _STEEP[op])
        elif self.kinked and not is_square:
            _inherit(self.kinked, node, args)
        level = [self.level.get(i, False) if i in self.varying else True for i in places]
        if op == "select":
            self.level[node.index] = select(args[0], *level[1:])
        elif not any(x is False for x in level):
            self.level[node.index] = reduce(g.both, level)

    def factors(self) -> Iterator[Any]:
        """Every value and array that the tangents depend on, apart from their seeds."""
        for node, factors in self.steps:
            yield from factors
            if node.index in self.steep:
                for known in (self.values, self.kinked, self.level):
                    yield from (known.get(arg.index, False) for arg in node.args if arg.kind != ARRAY)

    def tangents(self, seeds: dict[int, Tangent]) -> list[Tangent]:
        """Those of the outputs, from those of the varying symbols."""
        tangents = dict(seeds)
        for node, factors in self.steps:
            given = [tangents.get(arg.index, {}) for arg in node.args]
            if any(given):
                tangents[node.index] = self._chain(node, factors, given)
        return [tangents.get(x.index, {}) if type(x) is Node else {} for x in self.wanted]

    def _chain(self, node: Node, factors: tuple[Any, ...], tangents: list[Tangent]) -> Tangent:
        if node.op == "select":
            _, a, b = tangents
            return {key: select(factors[0], a.get(key, 0.0), b.get(key, 0.0)) for key in sorted(a.keys() | b.keys())}
        if node.op == "checked":
            return tangents[0]
        if node.op == "load":
            loaded = {key: arrays.load(array, factors[0]) for key, array in tangents[0].items()}
            return {key: x for key, x in loaded.items() if not g.is_zero(x)}
        if node.op == "array":
            return _by_direction(tangents) if node.index in self.read else {}
        if node.op == "product":
            vector, matrix = factors
            return _product_rule(vector, matrix, tangents[0], tangents[1], node.args[2].value)
        result: Tangent = {}
        for place, (slope, tangent) in enumerate(zip(factors, tangents, strict=True)):
            if not result and type(slope) is float and slope == 1:
                result = dict(tangent)
            else:
                for key, change in tangent.items():
                    term = g.multiply(slope, change)
                    if node.index in self.steep:
                        term = select(self._vanishes(node, place, [x.get(key, 0.0) for x in tangents]), 0.0, term)
                    result[key] = g.add(result.get(key, 0.0), term)
        return result

    def _vanishes(self, node: Node, place: int, changes: list[Value]) -> Value:
        """When one operand's term of the chain rule is zero, even if it is zero times infinity.

        It is if the zero is of the higher order. Otherwise, as in `sqrt(x) * sqrt(x)`, the NaN stays and is reported.
        """
        operand, args = node.args[place], [self.values[arg.index] for arg in node.args]
        if operand.index in self.steep and (node.op == "mul" or (node.op == "div" and place == 1)):
            # The other operand is first order in the step, and this one is continuous.
            return g.both(args[1 - place] == 0, abs(changes[1 - place]) < math.inf)
        if node.op not in _STEEP or place:
            return False
        # The operand is second order in the step, and this is at worst its square root. A kink counts as level.
        is_mild = args[1] >= 0.5 if node.op == "pow" else node.op != "cbrt"
        is_smooth = g.negate(self.kinked.get(operand.index, False))
        return g.either(self.level.get(operand.index, False), g.both(changes[0] == 0, g.both(is_mild, is_smooth)))


def _inherit(conditions: dict[int, Value], node: Node, args: list[Value], own: Value = False) -> None:
    """Give a node a condition that holds if its own does, or that of an operand that it takes."""
    causes = [conditions.get(arg.index, False) for arg in node.args]
    if node.op == "select":
        causes[1:] = [select(args[0], *causes[1:])]
    if distinct := {id(cause): cause for cause in (*causes, own) if not g.is_zero(cause)}:
        conditions[node.index] = reduce(g.either, distinct.values())


def _by_direction(entries: list[Tangent]) -> Tangent:
    """The tangent of an array, from those of its entries."""
    result: Tangent = {}
    for i, entry in enumerate(entries):
        for key, change in entry.items():
            if key not in result:
                result[key] = np.full(len(entries), 0.0, object)
            result[key][i] = change
    return result


def _product_rule(vector: Any, matrix: Any, of_matrix: Tangent, of_vector: Tangent, height: int) -> Tangent:
    result = {key: arrays.product(matrix, change, height, is_tangent=True) for key, change in of_vector.items()}
    for key, change in of_matrix.items():
        term = arrays.product(change, vector, height)
        if key in result:
            term = np.fromiter((arrays.load(term, i) + arrays.load(result[key], i) for i in range(height)), object)
        result[key] = term
    return result


def evaluate(
    outputs: Sequence[Value], leaves: dict[int, Value], constants: Any = None, seeds: dict[int, Tangent] | None = None
) -> tuple[list[Value], list[Tangent]]:
    """The outputs of an `Evaluation`, and their tangents if `seeds` has those of some symbols."""
    at = Evaluation(outputs, leaves, constants, seeds or ())
    return at.outputs, at.tangents(seeds or {})


def jacobian_cost(nodes: Sequence[Node], varying: Sequence[Node]) -> float:
    """About how many operations all the slopes of these nodes take, written out. Through an array, without end."""
    directions = {node.index: 1 << i for i, node in enumerate(varying)}  # as sets of bits
    cost = 0
    for node in nodes:
        if own := reduce(operator.or_, given := [directions.get(arg.index, 0) for arg in node.args], 0):
            if node.kind == ARRAY:
                return math.inf
            directions[node.index] = own
            cost += (given[0] & given[1] if node.op == "add" else own).bit_count()
    return cost


def affine(outputs: Sequence[Value], linear: Sequence[Node], curved: Sequence[Node]) -> list[bool]:
    """Whether each output is affine in the `linear` symbols and free of the `curved` ones."""
    degree = {node.index: 1 for node in linear} | {node.index: 2 for node in curved}
    for node in g.ancestors(outputs):
        if node.args:
            of = [degree.get(arg.index, 0) for arg in node.args]
            if node.op in ("mul", "product"):
                degree[node.index] = sum(of)
            elif node.op in ("add", "sub", "neg", "array") or (node.op in _FIXED and not of[_FIXED[node.op]]):
                degree[node.index] = max(of)
            else:
                degree[node.index] = 2 * any(of)
    return [type(x) is not Node or degree.get(x.index, 0) <= 1 for x in outputs]
