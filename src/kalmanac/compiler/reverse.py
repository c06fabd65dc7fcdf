"""Derivatives by reverse mode: those of one weighted sum of nodes, by any number of others, at a fixed cost."""

from collections.abc import Iterable, Sequence

from . import graph as g
from .derive import RULES
from .graph import ARRAY, FLOAT, Node, Value, select

_POLYNOMIAL = ("add", "sub", "mul", "neg")


def dependents(nodes: Iterable[Node], sources: Iterable[Node]) -> set[int]:
    """The indices of the sources, and of those nodes that depend on one. Operands must come before their users."""
    found = {source.index for source in sources}
    for node in nodes:
        if any(arg.index in found for arg in node.args):
            found.add(node.index)
    return found


def pull_back(seeds: Iterable[tuple[Value, Value]], sources: Sequence[Node]) -> list[Value]:
    """The slope of Σ weight · output on each source, from pairs of an output and its weight. None is an array."""
    weights: dict[int, Value] = {}

    def add(node: Node, weight: Value) -> None:
        weights[node.index] = g.add(weights.get(node.index, 0.0), weight)

    pairs = [(output, weight) for output, weight in seeds if type(output) is Node]
    for pair in pairs:
        add(*pair)
    nodes, ends = g.ancestors(output for output, _ in pairs), {source.index for source in sources}
    varying = dependents(nodes, sources)
    for node in reversed(nodes):
        weight = weights.get(node.index, 0.0)
        if node.index in ends or node.index not in varying or g.is_zero(weight):
            continue
        if node.op == "select":
            terms = [0.0, select(node.args[0], weight, 0.0), select(node.args[0], 0.0, weight)]
        elif node.op in RULES:
            terms = [g.multiply(weight, slope) for slope in RULES[node.op](node, *node.args)]
            if node.op not in _POLYNOMIAL:  # on the side of a select that is not taken, a slope may be infinite
                terms = [select(weight == 0, 0.0, term) for term in terms]
        else:
            continue  # piecewise constant
        for operand, term in zip(node.args, terms, strict=True):
            if operand.index in varying:
                add(operand, term)
    return [weights.get(source.index, 0.0) for source in sources]


def without_products(outputs: Sequence[Value]) -> list[Value]:
    """The same outputs of a traced function, with each matrix product written out."""
    twins: dict[int, Node] = {}
    for node in g.ancestors(outputs):
        args = tuple(twins[arg.index] for arg in node.args)
        if node.op == "product":
            twins[node.index] = _written_out(*args)
        else:
            twins[node.index] = node.graph.node(node.op, args, node.kind) if args else node
    return [twins[x.index] if type(x) is Node else x for x in outputs]


def array_size(array: Node) -> int:
    if array.op == "product":
        return array.args[2].value
    return len(array.args) or array.value[1] - array.value[0]


def _written_out(matrix: Node, vector: Node, height: Node) -> Node:
    graph, rows = matrix.graph, height.value
    entries, shares = (x.args or [graph.leaf("constant", i) for i in range(*x.value)] for x in (matrix, vector))
    sums = [g.total(entries[k * rows + i] * share for k, share in enumerate(shares)) for i in range(rows)]
    return graph.node("array", tuple(graph.operand(x, FLOAT) for x in sums), ARRAY)
