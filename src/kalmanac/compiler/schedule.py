"""Order straight-line arithmetic for a processor that looks only some dozens of instructions ahead.

Depth first, one chain of dependent steps follows another, and each waits alone. Ordered by how long the work after
them takes, the chains advance together.
"""

from collections.abc import Callable, Container, Iterable

from .graph import Node, lane, pack

Lowering = Callable[[Node], Node | None]  # another node that computes the same, if there is one to prefer

_CYCLES = {"add": 2, "sub": 2, "mul": 2, "fma": 4, "div": 13, "sqrt": 20, "neg": 0}  # roughly; any other takes one
_GRAIN = 4  # cycles within which the order stays depth first, which needs fewer registers


def needed(roots: Iterable[Node], known: Container[int], lowered: Lowering) -> list[Node]:
    """The pure nodes that remain to be computed, depth first, with operands before their users."""
    order, seen = [], set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            order.append(node)
        elif node.args and node.index not in known and node.index not in seen:
            seen.add(node.index)
            stack.append((node, True))
            for operand in reversed(operands(node, lowered)):
                if operand.args:
                    stack.append((operand, False))
    return order


def operands(node: Node, lowered: Lowering) -> tuple[Node, ...]:
    return node.args if (other := lowered(node)) is None else (other,)


def longest_first(order: list[Node], lowered: Lowering) -> list[Node]:
    after = {node.index: 0 for node in order}
    for node in reversed(order):
        for operand in operands(node, lowered):
            if operand.index in after:
                after[operand.index] = max(after[operand.index], after[node.index] + _CYCLES.get(operand.op, 1))
    return sorted(order, key=lambda node: -(after[node.index] // _GRAIN))


def paired_divisions(order: list[Node]) -> dict[int, Node]:
    """Scalar divisions by one divisor, as the lanes of one SIMD division: the divider is the scarcest unit."""
    waiting: dict[tuple[int, int], Node] = {}
    pairs: dict[int, Node] = {}
    for node in sorted((node for node in order if node.op == "div" and node.width == 1), key=lambda node: node.index):
        numerator, divisor = node.args
        first = waiting.pop((divisor.index, node.depth), None)
        if first is not None and numerator.index < first.index:  # older, so it cannot depend on the first
            both = pack([first.args[0], numerator]) / divisor
            pairs |= {first.index: lane(both, 0), node.index: lane(both, 1)}
        else:
            waiting[divisor.index, node.depth] = node
    return pairs
