"""Symbolic scalars: interned nodes, with folding in the constructors.

A value is a `Node` or a plain Python number, and every constructor takes either. So the same source computes
on numbers and builds a graph on nodes.

Folding keeps IEEE's meaning but for two things, which keep sparse matrices sparse. The sign of a zero may be lost. And
`0 * x`, `0 / x` and `x - x` are zero for any x, where the 0 is known before anything runs.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, NoReturn

import numpy as np

from ..errors import ModelError

Value = Any  # a Node, a number, or a NumPy array of them
NUMBERS = (float, int, np.floating, np.integer, np.bool_)
FLOAT, INT, BOOL = "float", "int", "bool"
ARRAY = "array"  # the kind of a node that stands for a whole vector: see `arrays`
MOST_TRACED = 300_000  # nodes of one function
MOST_NODES = 1_000_000  # of a program
MOST_CONSTANTS = 5_000_000  # in the arrays of one traced function


class Untraceable(TypeError):
    """A function needs the numeric value of a symbol."""


class TooLarge(Exception):
    """A graph has outgrown its limit."""


class Oversized(ModelError):
    """A function is past the size that compiles in reasonable time. It must not be left to Python instead."""

    remedy = (
        "write long sums as matrix products (A @ x) and lookups as np.interp or table[i], which compile as loops, "
        "or use fewer states or substeps"
    )


class Graph:
    """Nodes in order of creation, each stored once.

    With `abstract`, numbers other than 0 and ±1 become slots of `constants`, so that two functions which differ
    only in their numbers have the same `structure`.
    """

    def __init__(self, abstract: bool = False) -> None:
        self.table: dict[tuple[Any, ...], Node] = {}
        self.abstract = abstract
        self.constants: list[float] = []
        self.slots: dict[float, Node] = {}
        self.arrays: dict[bytes, Node] = {}  # those that are runs of slots, by their contents
        self.program: Any = None  # the `Program` that it belongs to, if any. There, arrays are memory and not nodes
        self.nonzero: set[int] = set()  # nodes that are known never to be zero
        self.limit: float = math.inf  # past which its builder has another way
        self.capacity = MOST_TRACED if abstract else MOST_NODES
        self.decide: Callable[[Node], bool] | None = None

    @property
    def structure(self) -> tuple[Any, ...]:
        return tuple(self.table)

    def constant(self, value: float) -> Node:
        """A slot that no other number shares."""
        self.constants.append(value)
        return self.leaf("constant", len(self.constants) - 1)

    def constant_array(self, values: np.ndarray) -> Node:
        """A vector of floats as a run of slots."""
        if (node := self.arrays.get(key := values.tobytes())) is None:
            start = len(self.constants)
            if start + len(values) > MOST_CONSTANTS:
                raise Oversized(
                    f"a model function has {start + len(values):,} numbers in its tables and matrices, and at most "
                    f"{MOST_CONSTANTS:,} can be compiled: use a coarser table, or slices in place of a sparse matrix"
                )
            self.constants += values.tolist()
            node = self.arrays[key] = self.leaf("constants", (start, len(self.constants)), ARRAY)
        return node

    def leaf(self, op: str, value: Any, kind: str = FLOAT, width: int = 1, depth: int = 0) -> Node:
        key = (op, value, kind)
        node = self.table.get(key)
        if node is None:
            node = self.table[key] = Node(self, op, (), kind, width, depth)
            node.value = value
        return node

    def symbol(self, kind: str = FLOAT, width: int = 1, depth: int = 0) -> Node:
        return self.leaf("symbol", len(self.table), kind, width, depth)

    def operand(self, x: Value, kind: str = FLOAT) -> Node:
        """`x` as a node of this graph."""
        if type(x) is Node:
            if x.graph is not self:
                raise Untraceable("a symbol was kept from an earlier call")
            return x if x.kind == kind else self.node("convert", (x,), kind)
        if kind != FLOAT:
            return self.leaf("literal", int(x), kind)
        x = float(x) + 0.0 if x == x else math.nan  # one key for both zeros, and one for every NaN
        if not self.abstract or x == 0 or x == 1 or x == -1:
            return self.leaf("literal", x)
        node = self.slots.get(x)
        if node is None:
            node = self.slots[x] = self.constant(x)
        return node

    def node(self, op: str, args: tuple[Node, ...], kind: str, width: int = 0) -> Node:
        key = (op, kind, args[0].index, args[1].index) if len(args) == 2 else (op, kind, *[x.index for x in args])
        node = self.table.get(key)
        if node is None:
            if len(self.table) > self.limit:
                raise TooLarge
            if len(self.table) > self.capacity:
                what = "a model function" if self.abstract else "a step of this model, with its slopes,"
                raise Oversized(
                    f"{what} takes over {self.capacity:,} operations, too many to compile: {Oversized.remedy}"
                )
            widest = depth = 0
            for arg in args:
                widest = arg.width if arg.width > widest else widest
                depth = arg.depth if arg.depth > depth else depth
            node = self.table[key] = Node(self, op, args, kind, width or widest, depth)
        return node

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self.structure, self.constants)  # flat, because a deep graph would overflow pickle's stack


def _rebuild(structure: tuple[Any, ...], constants: list[float]) -> Graph:
    graph = Graph(abstract=True)
    nodes: list[Node] = []
    for op, first, *rest in structure:
        if op in ("symbol", "literal", "constant", "constants"):
            nodes.append(graph.leaf(op, first, *rest))
        else:
            nodes.append(graph.node(op, tuple(nodes[i] for i in rest), first))
    graph.constants = constants
    return graph


def _node_at(graph: Graph, index: int) -> Node:
    return list(graph.table.values())[index]


def _operator(function: Callable[[Value, Value], Value], flip: bool = False) -> Callable[[Node, Any], Any]:
    def method(self: Node, other: Any) -> Any:
        if type(other) is Node or isinstance(other, NUMBERS):
            return function(other, self) if flip else function(self, other)
        if isinstance(other, np.ndarray):
            out = np.fromiter([method(self, x) for x in other.ravel().tolist()], object).reshape(other.shape)
            return out.view(Node.array_type) if self.graph.abstract else out
        return NotImplemented

    return method


def build(op: str, *args: Value, kind: str | None = None, result: str | None = None, width: int = 0) -> Node:
    """An unfolded node. Operands are brought to `kind`: by default integer if all are, else float."""
    if kind is None and len(args) == 2:
        a, b = args
        if type(a) is type(b) is Node and a.kind == b.kind == FLOAT and a.graph is b.graph:  # most of a program
            return a.graph.node(op, args, result or FLOAT, width)
    graph, integer = None, True
    for arg in args:
        if type(arg) is Node:
            graph, integer = arg.graph, integer and arg.kind == INT
        else:
            integer = integer and isinstance(arg, int)
    assert graph is not None
    kind = kind or (INT if integer else FLOAT)
    return graph.node(op, tuple([graph.operand(arg, kind) for arg in args]), result or kind, width)


def add(a: Value, b: Value) -> Value:
    if type(a) is not Node:
        return a + b if type(b) is not Node else b if a == 0 else build("add", b, a)
    if type(b) is not Node:
        return a if b == 0 else build("add", a, b)
    return build("add", a, b) if a.index < b.index else build("add", b, a)


def subtract(a: Value, b: Value, signs_zero: bool = False) -> Value:
    """In a traced function, or with `signs_zero`, 0 - 0 stays +0: a bearing straight back is π, and not -π."""
    if type(b) is not Node:
        return a - b if type(a) is not Node else a if b == 0 else build("sub", a, b)
    if type(a) is not Node and a == 0 and not (signs_zero or b.graph.abstract):
        return negative(b)
    return (0 if b.kind == INT else 0.0) if a is b else build("sub", a, b)


def multiply(a: Value, b: Value) -> Value:
    if type(a) is not Node:
        if type(b) is not Node:
            return a * b
        a, b = b, a
    if type(b) is not Node:
        return b if b == 0 else a if b == 1 and a.kind != BOOL else negative(a) if b == -1 else build("mul", a, b)
    return build("mul", a, b) if a.index < b.index else build("mul", b, a)


def negative(a: Value) -> Value:
    if type(a) is not Node:
        return -a
    return a.args[0] if a.op == "neg" else build("neg", a)


def divide(a: Value, b: Value) -> Value:
    """Division by zero gives an infinity or NaN, as it does in compiled code."""
    if type(b) is not Node:
        if type(a) is not Node:
            return float(a) * math.copysign(math.inf, b) if is_zero(b) and np.ndim(a) == 0 else a / b
        return multiply(a, float(b)) if abs(b) == 1 else build("div", a, b, kind=FLOAT)
    return 0.0 if type(a) is not Node and a == 0 else build("div", a, b, kind=FLOAT)


def power(a: Value, b: Value) -> Value:
    """Small whole and half exponents are part of the structure; any other is a number like the rest."""
    if type(a) is not Node or type(b) is Node or not (abs(b) <= 16 and 2 * b == int(2 * b)):
        return call("pow", a, b)
    if b < 0:
        return divide(1.0, power(a, -b))
    if b % 1:
        return multiply(power(a, b - 0.5), call("sqrt", a))
    if b <= 1:
        return a if b else 1.0
    half = power(a, b // 2)
    return multiply(multiply(half, half), a if b % 2 else 1)


def _comparison(op: str, exact: Callable[[Any, Any], Any]) -> Callable[[Value, Value], Value]:
    return lambda a, b: build(op, a, b, result=BOOL) if type(a) is Node or type(b) is Node else exact(a, b)


less, less_equal = _comparison("lt", operator.lt), _comparison("le", operator.le)
equal, not_equal = _comparison("eq", operator.eq), _comparison("ne", operator.ne)


def both(a: Value, b: Value) -> Value:
    if type(a) is not Node:
        a, b = b, a
    if type(a) is not Node:
        return np.logical_and(a, b)
    return build("and", a, b, kind=BOOL) if type(b) is Node else convert(a, BOOL) if b else False


def either(a: Value, b: Value) -> Value:
    if type(a) is not Node:
        a, b = b, a
    if type(a) is not Node:
        return np.logical_or(a, b)
    return build("or", a, b, kind=BOOL) if type(b) is Node else True if b else convert(a, BOOL)


def negate(a: Value) -> Value:
    return build("xor", a, True, kind=BOOL) if type(a) is Node else np.logical_not(a)


def select(condition: Value, a: Value, b: Value) -> Value:
    """`a` where the condition holds, else `b`. Both are computed, and a NaN on the other side does no harm."""
    if type(condition) is not Node:
        return np.where(condition, a, b) if isinstance(condition, np.ndarray) else a if condition else b
    if a is b or (type(a) is not Node and type(b) is not Node and a == b):
        return a
    graph, kind = condition.graph, kind_of(a)
    if kind != kind_of(b) or (graph.abstract and kind == INT):
        kind = FLOAT
    return graph.node("select", (graph.operand(condition, BOOL), graph.operand(a, kind), graph.operand(b, kind)), kind)


def kind_of(x: Value) -> str:
    if type(x) is Node:
        return x.kind
    return BOOL if isinstance(x, bool | np.bool_) else INT if isinstance(x, int) else FLOAT


def minimum(a: Value, b: Value) -> Value:
    """The smaller of the two, or `a` if either is NaN."""
    return select(less(b, a), b, a)


def maximum(a: Value, b: Value) -> Value:
    """The larger of the two, or `a` if either is NaN."""
    return select(less(a, b), b, a)


def total(terms: Iterable[Value]) -> Value:
    return sum(terms, 0.0)


def count_true(conditions: Iterable[Value]) -> Value:
    return total(select(condition, 1.0, 0.0) for condition in conditions)


def is_zero(x: Value) -> bool:
    """Whether `x` is known to be zero before anything runs."""
    return isinstance(x, NUMBERS) and bool(x == 0)


def is_nonzero(x: Value) -> bool:
    """Whether `x` is known never to be zero."""
    return x.index in x.graph.nonzero if type(x) is Node else isinstance(x, NUMBERS) and bool(x != 0)


def nonzero(x: Value) -> Value:
    """`x`, with the promise that it is never zero."""
    if type(x) is Node:
        x.graph.nonzero.add(x.index)
    return x


def call(op: str, *args: Value) -> Value:
    """The function of C's math.h with this name."""
    if any(type(arg) is Node for arg in args):
        return build(op, *args, kind=FLOAT)
    with np.errstate(all="ignore"):
        return FUNCTIONS[op](*args)


_SAME_NAME = "sqrt cbrt sin cos tan sinh cosh tanh exp expm1 log log1p fabs floor ceil rint trunc copysign fmod"
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _SAME_NAME.split()},
    **{"a" + name: getattr(np, "arc" + name) for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{name: np.vectorize(getattr(math, name), otypes=[float]) for name in ("erf", "erfc")},
    "lgamma": np.vectorize(lambda x: math.inf if x <= 0 and x % 1 == 0 else math.lgamma(x), otypes=[float]),
    "pow": np.float_power,
}


def _signs_differ(a: Value, b: Value) -> Value:
    return select(less(b, 0), less(0, a), less(a, 0))


def remainder(a: Value, b: Value) -> Value:
    rest = call("fmod", a, b)
    return select(_signs_differ(rest, b), rest + b, rest)


def floor_divide(a: Value, b: Value) -> Value:
    rest = call("fmod", a, b)
    quotient = call("rint", divide(a - rest, b)) - select(_signs_differ(rest, b), 1.0, 0.0)
    return select(equal(b, 0), divide(a, b), quotient)


def _bitwise(op: str, logical: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    return lambda a, b: build(op, a, b) if kind_of(a) == kind_of(b) == INT else logical(a, b)


def _refuse(*_: Any) -> NoReturn:
    raise Untraceable("it needs the value of a symbol")


class Node:
    """One scalar operation, or `width` of them side by side. `depth` is the innermost block that it depends on."""

    __slots__ = ("args", "depth", "graph", "index", "kind", "op", "value", "width")
    array_type: type = np.ndarray
    shape, ndim, size = (), 0, 1
    value: Any

    def __init__(self, graph: Graph, op: str, args: tuple[Node, ...], kind: str, width: int, depth: int) -> None:
        self.graph, self.op, self.args, self.index = graph, op, args, len(graph.table)
        self.kind, self.width, self.depth = kind, width, depth

    __add__, __radd__ = _operator(add), _operator(add, True)
    __sub__, __rsub__ = _operator(subtract), _operator(subtract, True)
    __mul__, __rmul__ = _operator(multiply), _operator(multiply, True)
    __truediv__, __rtruediv__ = _operator(divide), _operator(divide, True)
    __pow__, __rpow__ = _operator(power), _operator(power, True)
    __mod__, __rmod__ = _operator(remainder), _operator(remainder, True)
    __floordiv__, __rfloordiv__ = _operator(floor_divide), _operator(floor_divide, True)
    __lt__, __gt__ = _operator(less), _operator(less, True)
    __le__, __ge__ = _operator(less_equal), _operator(less_equal, True)
    __eq__, __ne__ = _operator(equal), _operator(not_equal)
    __and__ = __rand__ = _operator(_bitwise("and", both))
    __or__ = __ror__ = _operator(_bitwise("or", either))
    __xor__ = __rxor__ = _operator(_bitwise("xor", not_equal))
    __lshift__ = _operator(_bitwise("shl", _refuse))
    __rshift__ = _operator(_bitwise("shr", _refuse))  # logical: zeros come in
    __neg__, __invert__ = negative, negate
    __float__ = __int__ = __index__ = __complex__ = __round__ = __hash__ = _refuse

    def __pos__(self) -> Node:
        return self

    def __abs__(self) -> Value:
        return call("fabs", self)

    def __bool__(self) -> bool:
        if self.graph.decide is None:
            _refuse()
        return self.graph.decide(self.graph.operand(self, BOOL))

    def __reduce__(self) -> tuple[Any, ...]:
        return _node_at, (self.graph, self.index)

    def __deepcopy__(self, memo: Any) -> Node:
        return self

    def __repr__(self) -> str:
        return f"<{self.op} {self.index}>"


def convert(x: Value, kind: str) -> Value:
    """`x` as another kind. A float is truncated, and must fit."""
    return x.graph.operand(x, kind) if type(x) is Node else {FLOAT: float, INT: int, BOOL: bool}[kind](x)


def reinterpret(x: Node) -> Node:
    """A float's bits as an integer, or the reverse."""
    return x.graph.node("bits", (x,), INT if x.kind == FLOAT else FLOAT)


def pack(values: list[Value]) -> Value:
    """Scalars side by side in one SIMD value."""
    if all(value is values[0] for value in values):
        return values[0]
    return build("pack", *values, width=len(values))


def lane(x: Value, index: int) -> Value:
    if type(x) is not Node or x.width == 1:
        return x
    return x.args[index] if x.op == "pack" else x.graph.node("lane", (x, x.graph.operand(index, INT)), x.kind, 1)


def shuffle(a: Node, b: Node, places: Iterable[int]) -> Node:
    """The lanes at these places of two SIMD values that are laid end to end."""
    indices = [a.graph.operand(place, INT) for place in places]
    return a.graph.node("shuffle", (a, b, *indices), a.kind, len(indices))


def across_lanes(x: Value, width: int, combine: Callable[[Value, Value], Value] = add) -> Value:
    """The sum of so many lanes, or another combination. At a `width` of 1, any lanes are series, and stay apart."""
    while type(x) is Node and x.width == width > 2 and width % 2 == 0:
        width //= 2
        x = combine(shuffle(x, x, range(width)), shuffle(x, x, range(width, 2 * width)))
    return reduce(combine, [lane(x, i) for i in range(width)]) if width > 1 else x


def any_lane(condition: Value) -> Value:
    if type(condition) is not Node or condition.width == 1:
        return condition
    return condition.graph.node("any", (condition,), BOOL, 1)


def ancestors(outputs: Iterable[Value], scalar: bool = False) -> list[Node]:
    """Every node that the outputs depend on, operands first. If only the `scalar` ones, none behind a SIMD value."""
    found: dict[int, Node] = {}
    stack = [x for x in outputs if type(x) is Node]
    while stack:
        node = stack.pop()
        if node.index not in found and not (scalar and node.width > 1):
            found[node.index] = node
            stack += node.args
    return [found[index] for index in sorted(found)]
