"""Neighbours in a long vector of scalars, as SIMD values.

Hundreds of scalars that are alive at once take LLVM longer than all the rest of a step. So a long vector is loaded,
stored and carried in bundles, its entries are their lanes, and what is done to each entry alike is done to the bundle.
"""

from collections.abc import Iterable, Sequence

from .graph import FLOAT, Graph, Node, Value, kind_of, lane, pack, total

FEWEST_BUNDLED = 48  # entries
DEEPEST = 8  # operations between a bundle and those that it is made of
_BY_LANE = {"add", "sub", "mul", "div", "neg", "fabs", "sqrt", "select", "convert", "lt", "le", "eq", "ne", "and", "or"}


def stretches(graph: Graph, values: Sequence[Value]) -> list[slice]:
    """The entries of each bundle, or none if the vector is best left as scalars."""
    width = bundle_width(graph, len(values))
    if width == 1 or any(kind_of(x) != FLOAT or (type(x) is Node and x.width > 1) for x in values):
        return []
    return [slice(low, min(low + width, len(values))) for low in range(0, len(values), width)]


def bundle_width(graph: Graph, size: int) -> int:
    program = graph.program
    return program.row_lanes if size >= FEWEST_BUNDLED and program and program.lanes == 1 else 1


def bundle(graph: Graph, values: Iterable[Value]) -> Node:
    nodes = [graph.operand(x) for x in values]
    found = _alike(nodes, DEEPEST)
    return pack(nodes) if found is None else found


def _alike(nodes: Sequence[Node], depth: int) -> Node | None:
    """One SIMD operation that gives them all, if there is one."""
    first = nodes[0]
    if all(node is first for node in nodes):
        return first
    if not any(node.args for node in nodes):
        return first.graph.node("pack", tuple(nodes), first.kind, len(nodes))
    if any(node.op != first.op for node in nodes):
        return None
    if first.op == "lane":
        whole = first.args[0]
        is_whole = whole.width == len(nodes) and all(node is lane(whole, i) for i, node in enumerate(nodes))
        return whole if is_whole else None
    if first.op not in _BY_LANE or not depth:
        return None
    operands = []
    for column in zip(*(node.args for node in nodes), strict=True):
        if len({node.kind for node in column}) > 1 or (operand := _alike(column, depth - 1)) is None:
            return None
        operands.append(operand)
    return first.graph.node(first.op, tuple(operands), first.kind)


def bundled_total(terms: Iterable[Value]) -> Value:
    """As `total`, in whichever order is quickest."""
    terms = list(terms)
    graph = next((x.graph for x in terms if type(x) is Node), None)
    if graph is None or not (parts := stretches(graph, terms)):
        return total(terms)
    sums = total(bundle(graph, terms[part]) for part in parts[:-1])
    return total([*(lane(sums, i) for i in range(parts[0].stop)), *terms[parts[-1]]])
