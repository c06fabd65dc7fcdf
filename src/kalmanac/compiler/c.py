"""Print a program's body as C99 that needs only math.h and compiles with no warning."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from .graph import BOOL, FLOAT, Node, ancestors
from .printer import Printer
from .program import Memory, Program, Statement, Variable

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_INFIX |= {"and": "&", "or": "|", "xor": "^"}
_INLINE = 56  # characters, up to which an expression that is used once gets no name
SINGLE_RANGE = 1e-30, 3e38


def number(x: float, single: bool) -> str:
    """A literal. In single precision, sizes are brought within range, so that a guard such as 1e-150 still guards."""
    if not math.isfinite(x):
        return (
            ("NAN" if single else "(double)NAN")
            if math.isnan(x)
            else ("-HUGE_VAL" if x < 0 else "HUGE_VAL") + "F" * single
        )
    if not single:
        return repr(float(x))
    return str(np.float32(x and math.copysign(min(max(abs(x), SINGLE_RANGE[0]), SINGLE_RANGE[1]), x))) + "f"


def _walk(statements: list[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        if statement[0] in ("if", "loop"):
            yield from _walk(statement[-1])


def _operands(statement: Statement) -> list[Node]:
    return [part for part in statement[2 if statement[0] in ("load", "get", "loop") else 1 :] if type(part) is Node]


def _pruned(statements: list[Statement], needed: set[Any]) -> list[Statement]:
    """Without what feeds nothing in `needed`: node indices, variables and memories."""
    kept = []
    for statement in statements:
        kind = statement[0]
        if kind in ("if", "loop"):
            if body := _pruned(statement[-1], needed):
                kept.append((*statement[:-1], body))
        elif kind in ("break", "stop") or (statement[1].index if kind in ("load", "get") else statement[2]) in needed:
            kept.append(statement)
    return kept


class CPrinter(Printer):
    """`given` names the scalar arguments. `place` may be overridden to spell memory in another way."""

    def __init__(self, program: Program, single: bool, given: dict[int, str]) -> None:
        super().__init__(program)
        self.single, self.real = single, "float" if single else "double"
        self.names.update(given)
        self.needed: set[Any] = {x for x in program.arguments if isinstance(x, Memory) and x.writable}
        while True:
            before, self.statements = len(self.needed), _pruned(program.blocks[0], self.needed)
            roots = [node for statement in _walk(self.statements) for node in _operands(statement)]
            nodes = ancestors(roots)
            self.needed |= {node.index for node in nodes} | {
                s[2] for s in _walk(self.statements) if s[0] in ("load", "get")
            }
            if len(self.needed) == before:
                break
        self.uses = Counter(x.index for x in (*roots, *(arg for node in nodes for arg in node.args)))

    def body(self) -> list[str]:
        self.run(self.statements)
        variables = [f"{self.c_type(v.kind)} v{v.number} = 0;" for v in self.program.variables if v in self.needed]
        scratch = [
            f"{self.c_type(m.kind)} {m.name}[{m.shape[0]}] = {{0}};" for m in self.program.scratches if m in self.needed
        ]
        tables = [self._table(m, numbers) for m, numbers in self.program.tables.items() if m in self.needed]
        return [*tables, *scratch, *variables, *self.lines[0]]

    def _table(self, memory: Memory, numbers: np.ndarray) -> str:
        entries = ", ".join(map(self.number if memory.kind == FLOAT else str, numbers.ravel().tolist()))
        return f"static const {self.c_type(memory.kind)} {memory.name}[] = {{{entries}}};"

    def c_type(self, kind: str) -> str:
        return self.real if kind == FLOAT else "int"

    def literal(self, node: Node) -> str:
        return self.number(node.value) if node.kind == FLOAT else _atom(str(node.value))

    def number(self, x: float) -> str:
        return _atom(number(x, self.single))

    def named(self, node: Node, expression: str, lines: list[str]) -> str:
        lines.append(f"const {self.c_type(node.kind)} t{(k := self.fresh())} = {expression};")
        return f"t{k}"

    def bare(self, node: Node) -> str:
        """A node's expression without its outer brackets."""
        text = self.name(node)
        return text[1:-1] if text.startswith("(") else text

    def define(self, node: Node, args: list[str], lines: list[str]) -> str:
        op = node.op
        if op in ("eq", "ne") and node.args[0] is node.args[1]:
            text = f"isnan({args[0]}) {'==' if op == 'eq' else '!='} 0"
        elif op == "xor" and node.kind == BOOL and args[1] == "1":
            text = f"!{args[0]}"
        elif op in _INFIX:
            text = f"{args[0]} {_INFIX[op] * (2 if node.kind == BOOL and op in ('and', 'or') else 1)} {args[1]}"
        elif op == "select":
            text = "{} ? {} : {}".format(*args)
        elif op == "neg":
            text = f"-{args[0]}"
        elif op == "convert":
            text = f"{args[0]} != 0" if node.kind == BOOL else f"({self.c_type(node.kind)}){args[0]}"
        else:
            text = f"{op}{'f' * self.single}({', '.join(map(self.bare, node.args))})"
        if self.uses[node.index] > 1 or len(text) > _INLINE:
            return self.named(node, text, lines)
        return f"({text})"

    def place(self, memory: Memory, start: Node, shift: int) -> str:
        return f"{memory.name}[{self.index(start, shift)}]"

    def index(self, start: Node, shift: int) -> str:
        if start.op == "literal":
            return str(start.value + shift)
        return f"{self.name(start)} + {shift}" if shift else self.bare(start)

    def print_load(self, node: Node, memory: Memory, start: Node, shift: int) -> None:
        self.names[node.index] = self.named(node, self.place(memory, start, shift), self.lines[-1])

    def print_store(self, node: Node, memory: Memory, start: Node, shift: int, width: int) -> None:
        self.write(f"{self.place(memory, start, shift)} = {self.bare(node)};")

    def print_get(self, node: Node, variable: Variable) -> None:
        self.names[node.index] = self.named(node, f"v{variable.number}", self.lines[-1])

    def print_set(self, node: Node, variable: Variable) -> None:
        self.write(f"v{variable.number} = {self.bare(node)};")

    def print_if(self, condition: Node, body: list[Statement]) -> None:
        self._block(f"if ({self.bare(condition)})", self.nested(body))

    def print_loop(self, counter: Node, start: Node, stop: Node, step: int, body: list[Statement]) -> None:
        i = self.names[counter.index] = f"i{self.fresh()}"
        head = f"for (int {i} = {self.bare(start)}; {i} {'<' if step > 0 else '>'} {self.name(stop)}; {i} += {step})"
        self._block(head, self.nested(body, loop=True))

    def _block(self, head: str, lines: list[str]) -> None:
        self.write(head + " {", *("    " + line for line in lines), "}")

    def print_break(self) -> None:
        self.write("break;")

    def print_stop(self, code: Node) -> None:
        self.write(f"return {self.bare(code)};")


def _atom(literal: str) -> str:
    return f"({literal})" if literal.startswith(("-", "(")) else literal
