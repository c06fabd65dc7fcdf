"""Thousands of expressions as a table that a few loops work through.

This is for large functions that are no matrix product, such as sums over all pairs of states. As straight-line code
they take LLVM seconds, and more than in proportion to their size. As a table they take no time to compile, and about a
nanosecond an operation to run.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import groupby
from typing import NamedTuple

import numpy as np

from .derive import BUILDERS
from .graph import FLOAT, INT, Node, Value, convert
from .program import Program, View

_OPERATIONS: dict[str, Callable[..., Value]] = BUILDERS | {"convert": lambda x: x, "fused": lambda a, b, c: a * b + c}


class _Step(NamedTuple):
    level: int  # steps of one level do not depend on each other, so they overlap
    form: tuple[str, ...]  # the operation, and the kinds of its operands
    node: Node
    operands: tuple[Node, ...]


def tabulate(p: Program, nodes: list[Node], results: dict[int, Node], out: View) -> None:
    """Store each result at its place in `out`, as seldom as it can change. `nodes` are their ancestors."""
    steps = _steps(nodes, list(results.values()))
    slots = {step.node.index: slot for slot, step in enumerate(steps)}
    wanted = [*(x for step in steps for x in step.operands), *results.values()]
    sources = list({x.index: x for x in wanted if x.index not in slots}.values())
    values = p.scratch(len(steps) + len(sources))
    for depth in sorted({x.depth for x in wanted}):
        with p.earlier(depth):
            _fetch(p, [x for x in sources if x.depth == depth], values, slots)
            _run(p, [step for step in steps if step.node.depth == depth], values, slots)
            _move(p, [(place, slots[x.index]) for place, x in results.items() if x.depth == depth], out, values)


def _steps(nodes: list[Node], results: list[Node]) -> list[_Step]:
    """In order of depth, and then of level. A product that only feeds a sum is part of it."""
    uses = Counter(x.index for x in (*results, *(x for node in nodes for x in node.args)))
    steps: dict[int, _Step] = {}
    for node in nodes:
        op, operands = node.op, node.args
        if op not in _OPERATIONS or any(x.kind == INT for x in operands):
            continue
        for term, other in (operands, operands[::-1]) if op == "add" else ():
            if term.op == "mul" and uses[term.index] == 1 and term.depth == node.depth:
                op, operands = "fused", (*steps.pop(term.index).operands, other)
                break
        level = 1 + max((steps[x.index].level for x in operands if x.index in steps), default=0)
        steps[node.index] = _Step(level, (op, *[x.kind for x in operands]), node, operands)
    return sorted(steps.values(), key=lambda step: (step.node.depth, step.level, step.form))


def _fetch(p: Program, sources: list[Node], values: View, slots: dict[int, int]) -> None:
    """Give each a slot. Those that were read from one of the caller's arrays are read again, in a loop."""
    reads = defaultdict(list)
    for node in sources:
        slots[node.index] = slot = len(slots)
        if read := p.reads.get(node.index):
            memory, start, shift = read
            reads[memory, start.index].append((slot, shift, start))
        else:
            values[slot] = node
    for (memory, _), moves in reads.items():
        _move(p, [move[:2] for move in moves], values, View(p, memory, (0,), (1,), [moves[0][2]]))


def _move(p: Program, moves: list[tuple[int, int]], target: View, source: View) -> None:
    if moves:
        table = p.table(np.array(moves))
        for k in p.loop(len(moves)):
            target[table[k, 0]] = source[table[k, 1]]


def _run(p: Program, steps: list[_Step], values: View, slots: dict[int, int]) -> None:
    if not steps:
        return
    forms, runs, end = sorted({step.form for step in steps}), [], 0
    for form, alike in groupby(steps, lambda step: step.form):
        runs.append((forms.index(form), end, end := end + len(list(alike))))
    places = p.table(np.array([[*(slots[x.index] for x in step.operands), 0, 0][:3] for step in steps]))
    table, first_slot = p.table(np.array(runs)), slots[steps[0].node.index]
    for run in p.loop(len(runs)):
        code, first, stop = table[run].read()
        for number, (op, *kinds) in enumerate(forms):
            with p.when(code == number):
                for k in p.loop(first, stop):
                    operands: list[Value] = [convert(values[places[k, i]], kind) for i, kind in enumerate(kinds)]
                    values[k + first_slot] = convert(_OPERATIONS[op](*operands), FLOAT)
