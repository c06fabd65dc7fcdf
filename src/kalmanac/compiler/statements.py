"""What is worked out about a program's statements before they are printed as C, so that it is short and quick."""

from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any

from .derive import BUILDERS
from .graph import BOOL, INT, Node, ancestors
from .program import Memory, Statement, Variable

Storage = Memory | Variable
_READS, _WRITES, _BLOCKS = ("load", "get"), ("store", "set"), ("if", "loop")
# Beside a program's own statements there is ("overwrite", None, memory): nothing that it holds so far will be read.


def walk(statements: list[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        if statement[0] in _BLOCKS:
            yield from walk(statement[-1])


def operands(statement: Statement) -> list[Node]:
    return [part for part in statement[2 if statement[0] in (*_READS, "loop") else 1 :] if type(part) is Node]


def folded(
    statements: list[Statement], known: Mapping[Memory, list[float]], is_safe: Callable[[float], bool]
) -> list[Statement]:
    """With the numbers of `known` memory put in, and what follows from them computed where all of it `is_safe`."""
    new: dict[int, Node] = {}

    def replaced(root: Node) -> Node:
        stack = [root]
        while stack:
            node = stack[-1]
            if waiting := [arg for arg in node.args if arg.index not in new]:
                stack += waiting
            elif stack.pop().index not in new:
                new[node.index] = _simplified(node, [new[arg.index] for arg in node.args], is_safe)
        return new[root.index]

    def block(statements: list[Statement]) -> Iterator[Statement]:
        for statement in statements:
            kind = statement[0]
            parts: list[Any] = [replaced(part) if type(part) is Node else part for part in statement[1:]]
            if kind == "load" and parts[1] in known and parts[2].op == "literal":
                node, memory, start, shift = parts
                new[node.index] = node.graph.operand(known[memory][start.value + shift], node.kind)
            elif kind == "if" and parts[0].op == "literal":
                yield from block(parts[1]) if parts[0].value else ()
            elif kind in _BLOCKS:
                yield kind, *parts[:-1], list(block(parts[-1]))
            else:
                yield kind, *parts

    return list(block(statements))


def _simplified(node: Node, args: list[Node], is_safe: Callable[[float], bool]) -> Node:
    if not args:
        return node
    op, graph, first = node.op, node.graph, args[0]
    numbers = [arg.value for arg in args if arg.op == "literal"]
    if op == "select" and first.op == "literal":
        return args[1] if first.value else args[2]
    if numbers and node.kind == BOOL and op in ("and", "or"):
        return graph.operand(BUILDERS[op](*(arg.value if arg.op == "literal" else arg for arg in args)), BOOL)
    if len(numbers) == len(args) and first.kind != INT and op in BUILDERS and all(map(is_safe, numbers)):
        result = BUILDERS[op](*numbers)
        if node.kind == BOOL or (result != 0 and is_safe(result)):  # a literal would lose the sign of a zero
            return graph.operand(result, node.kind)
    node = graph.node(op, tuple(args), node.kind)
    return first.args[0] if is_negation(node) and is_negation(first) else node


def is_negation(node: Node) -> bool:
    return node.op == "xor" and node.kind == BOOL and node.args[1].op == "literal" and bool(node.args[1].value)


def without_idle_sets(statements: list[Statement]) -> list[Statement]:
    """Without a set of what a variable holds already, or of what is replaced before anything reads it."""
    kept: dict[int, Statement] = {}
    holds: dict[Variable, Node] = {}
    unread: dict[Variable, int] = {}
    for place, statement in enumerate(statements):
        kind = statement[0]
        if kind in _BLOCKS:
            statement, holds, unread = (*statement[:-1], without_idle_sets(statement[-1])), {}, {}
        elif kind == "get":
            holds[statement[2]] = statement[1]
            unread.pop(statement[2], None)
        elif kind == "set":
            _, node, variable = statement
            if holds.get(variable) is node:
                continue
            if variable in unread:
                del kept[unread[variable]]
            holds[variable], unread[variable] = node, place
        kept[place] = statement
    return list(kept.values())


def without_unused(statements: list[Statement], outputs: set[Memory]) -> tuple[list[Statement], set[Storage | int]]:
    """What feeds the outputs or a result, and the memories, variables and indices of nodes that it uses."""
    needed: set[Storage | int] = {*outputs}
    while True:
        before, kept = len(needed), _pruned(statements, needed)
        needed |= {node.index for node in ancestors(node for each in walk(kept) for node in operands(each))}
        needed |= {each[2] for each in walk(kept) if each[0] in _READS}
        if len(needed) == before:
            return kept, needed


def _pruned(statements: list[Statement], needed: Container[Storage | int]) -> list[Statement]:
    kept = []
    for statement in statements:
        kind = statement[0]
        if kind in _BLOCKS:
            body = _pruned(statement[-1], needed)
            if body and (kind == "if" or _has_effect(body)):
                kept.append((*statement[:-1], body))
        elif kind in ("break", "stop") or (statement[1].index if kind in _READS else statement[2]) in needed:
            kept.append(statement)
    return kept


def _has_effect(statements: list[Statement]) -> bool:
    return any(each[0] in (*_WRITES, "stop") for each in walk(statements))


def deferrable_reads(statements: list[Statement], uses: Mapping[int, int], shared: Container[Storage]) -> set[int]:
    """The reads that are used once, before what they read can change. Memories that are `shared` may overlap."""
    found: set[int] = set()
    waiting: dict[int, Storage] = {}
    seen: set[int] = set()
    for statement in statements:
        kind, stack = statement[0], operands(statement)
        while stack:
            if (node := stack.pop()).index not in seen:
                seen.add(node.index)
                stack += node.args
                # A read's index may be deferred with it, and a loop's bound is evaluated at every turn.
                if waiting.pop(node.index, None) and kind not in (*_READS, "loop"):
                    found.add(node.index)
        if kind in _READS and uses[statement[1].index] == 1:
            waiting[statement[1].index] = statement[2]
        elif kind in _WRITES:
            target = statement[2]
            waiting = {
                index: source
                for index, source in waiting.items()
                if source is not target and not (source in shared and target in shared)
            }
        elif kind in _BLOCKS:
            waiting = {}
            found |= deferrable_reads(statement[-1], uses, shared)
    return found


def declared(statements: list[Statement], storages: set[Storage]) -> list[Statement]:
    """With each of the storages declared in the innermost block that can hold it, so that branches share the stack.

    One that may be read before it is written gets ("declare", storage), and any other ("begin", its first statement).
    """
    mentions = [_mentioned([statement]) & storages for statement in statements]
    lasts = {storage: place for place, mentioned in enumerate(mentions) for storage in mentioned}
    result: list[Statement] = []
    remaining = set(storages)
    for place, (statement, mentioned) in enumerate(zip(statements, mentions, strict=True)):
        new, kind = mentioned & remaining, statement[0]
        remaining -= new
        if kind in _BLOCKS:
            inner = {storage for storage in new if lasts[storage] == place}
            if kind == "loop":
                inner &= _written_first(statement[-1], inner)
            result += [("declare", storage) for storage in sorted(new - inner, key=name_of)]
            result.append((*statement[:-1], declared(statement[-1], inner)))
        elif new and kind in ("set", "overwrite"):
            result.append(("begin", statement))
        else:
            result += [*(("declare", storage) for storage in new), statement]
    return result


def name_of(storage: Storage) -> str:
    return storage.name if isinstance(storage, Memory) else f"v{storage.number}"


def _mentioned(statements: list[Statement]) -> set[Storage]:
    return {each[2] for each in walk(statements) if each[0] in (*_READS, *_WRITES, "overwrite")}


def _written_first(statements: list[Statement], storages: set[Storage]) -> set[Storage]:
    """Those that carry nothing into these statements."""
    found: set[Storage] = set()
    for place, statement in enumerate(statements):
        if not (new := _mentioned([statement]) & storages):
            continue
        storages = storages - new
        if statement[0] in ("set", "overwrite"):
            found |= new
        elif statement[0] in _BLOCKS:
            found |= _written_first(statement[-1], new - _mentioned(statements[place + 1 :]))
    return found
