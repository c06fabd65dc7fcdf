"""Evaluate a traced expression at other arguments, with exact derivatives by forward mode.

Forward mode, because it carries a derivative through `select` without touching the side not taken, which may be NaN.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

from . import graph as g
from .graph import Node, Value, call, divide, select

Tangent = dict[int, Value]  # the nonzero derivatives, by direction

BUILDERS: dict[str, Callable[..., Value]] = {
    **{name: partial(call, name) for name in g.FUNCTIONS},
    **{"add": g.add, "sub": g.subtract, "mul": g.multiply, "div": divide, "neg": g.negative, "pow": g.power},
    **{"lt": g.less, "le": g.less_equal, "eq": g.equal, "ne": g.not_equal},
    **{"and": g.both, "or": g.either, "xor": lambda a, b: g.negate(a), "select": select},
}


def _digamma(x: Value) -> Value:
    """Ten steps of the recurrence, then the asymptotic series."""
    far = x + 10
    s = 1 / (far * far)
    series = s * (1 / 12 - s * (1 / 120 - s * (1 / 252 - s * (1 / 240 - s / 132))))
    return call("log", far) - 0.5 / far - series - g.total(divide(1.0, x + k) for k in range(10))


# The partial derivatives of each operation, from its result and its operands.
RULES: dict[str, Callable[..., tuple[Value, ...]]] = {
    "add": lambda y, a, b: (1.0, 1.0),
    "sub": lambda y, a, b: (1.0, -1.0),
    "mul": lambda y, a, b: (b, a),
    "div": lambda y, a, b: (divide(1.0, b), -y * divide(1.0, b)),
    "neg": lambda y, a: (-1.0,),
    "pow": lambda y, a, b: (b * g.power(a, b - 1), select(y == 0, 0.0, y * call("log", a))),
    "sqrt": lambda y, a: (divide(0.5, y),),
    "cbrt": lambda y, a: (divide(1 / 3, y * y),),
    "sin": lambda y, a: (call("cos", a),),
    "cos": lambda y, a: (-call("sin", a),),
    "tan": lambda y, a: (1 + y * y,),
    "asin": lambda y, a: (divide(1.0, call("sqrt", 1 - a * a)),),
    "acos": lambda y, a: (divide(-1.0, call("sqrt", 1 - a * a)),),
    "atan": lambda y, a: (1 / (1 + a * a),),
    "atan2": lambda y, a, b: (b * divide(1.0, a * a + b * b), -a * divide(1.0, a * a + b * b)),
    "sinh": lambda y, a: (call("cosh", a),),
    "cosh": lambda y, a: (call("sinh", a),),
    "tanh": lambda y, a: (1 - y * y,),
    "asinh": lambda y, a: (1 / call("sqrt", a * a + 1),),
    "acosh": lambda y, a: (divide(1.0, call("sqrt", a * a - 1)),),
    "atanh": lambda y, a: (divide(1.0, 1 - a * a),),
    "exp": lambda y, a: (y,),
    "expm1": lambda y, a: (y + 1,),
    "log": lambda y, a: (divide(1.0, a),),
    "log1p": lambda y, a: (divide(1.0, 1 + a),),
    "erf": lambda y, a: (2 / math.sqrt(math.pi) * call("exp", -a * a),),
    "erfc": lambda y, a: (-2 / math.sqrt(math.pi) * call("exp", -a * a),),
    "lgamma": lambda y, a: (_digamma(a),),
    "fabs": lambda y, a: (select(a < 0, -1.0, 1.0),),
    "copysign": lambda y, a, b: (call("copysign", 1.0, a) * call("copysign", 1.0, b), 0.0),
    "fmod": lambda y, a, b: (1.0, -call("trunc", divide(a, b))),
}


def evaluate(
    outputs: Sequence[Value],
    leaves: dict[int, Value],
    constants: Sequence[Value] | None = None,
    seeds: dict[int, Tangent] | None = None,
) -> tuple[list[Value], list[Tangent]]:
    """The outputs and their tangents, with symbols (by node index) and constants (by slot) replaced.

    A symbol or constant with no replacement stays as it is.
    """
    values, tangents = dict(leaves), dict(seeds or {})
    for node in g.ancestors(outputs):
        if not node.args:
            if node.op == "literal":
                values[node.index] = g.convert(node.value, node.kind)
            elif node.op == "constant" and constants is not None:
                values[node.index] = constants[node.value]
            else:
                values.setdefault(node.index, node)
            continue
        args = [values[arg.index] for arg in node.args]
        value = g.convert(args[0], node.kind) if node.op == "convert" else BUILDERS[node.op](*args)
        values[node.index] = value
        if tangents and any(arg.index in tangents for arg in node.args):
            tangent = _chain(node, value, args, [tangents.get(arg.index, {}) for arg in node.args])
            if tangent:
                tangents[node.index] = tangent
    return (
        [values[x.index] if type(x) is Node else x for x in outputs],
        [tangents.get(x.index, {}) if type(x) is Node else {} for x in outputs],
    )


def _chain(node: Node, value: Value, args: list[Value], tangents: list[Tangent]) -> Tangent:
    if node.op == "select":
        _, a, b = tangents
        return {key: select(args[0], a.get(key, 0.0), b.get(key, 0.0)) for key in sorted(a.keys() | b.keys())}
    result: Tangent = {}
    if node.op in RULES:  # the rest are piecewise constant
        for slope, tangent in zip(RULES[node.op](value, *args), tangents, strict=True):
            if not result and type(slope) is float and slope == 1:
                result = dict(tangent)
            elif not g.is_zero(slope):
                for key, term in tangent.items():
                    result[key] = g.add(result.get(key, 0.0), g.multiply(slope, term))
    return result


def affine(outputs: Sequence[Value], linear: Sequence[Node], curved: Sequence[Node]) -> list[bool]:
    """Whether each output is affine in the `linear` symbols and free of the `curved` ones."""
    degree = {node.index: 1 for node in linear} | {node.index: 2 for node in curved}
    for node in g.ancestors(outputs):
        if node.args:
            of = [degree.get(arg.index, 0) for arg in node.args]
            if node.op == "mul":
                degree[node.index] = sum(of)
            elif node.op in ("add", "sub", "neg") or (node.op, 0) in (("div", of[-1]), ("select", of[0])):
                degree[node.index] = max(of)
            else:
                degree[node.index] = 2 * any(of)
    return [type(x) is not Node or degree.get(x.index, 0) <= 1 for x in outputs]
