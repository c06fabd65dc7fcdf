"""Print a program's body as C99 that needs only math.h and compiles with no warning."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from .graph import BOOL, FLOAT, FUNCTIONS, INT, Node, ancestors
from .printer import Printer
from .program import Memory, Program, Statement, Variable
from .statements import (
    Storage,
    declared,
    deferrable_reads,
    folded,
    is_negation,
    name_of,
    operands,
    walk,
    without_idle_sets,
    without_unused,
)

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_INFIX |= {"and": "&", "or": "|", "xor": "^"}
_INLINE = 56  # characters, up to which an expression that is used once gets no name
_INTEGERS = {"int": 15, "long": 31, "long long": 63}  # and the bits that C promises each, beside its sign
_SMALLEST, _LARGEST = 1.2e-38, 3e38  # of a float
_NEGLIGIBLE = 1e-30  # small, with room to multiply by its inverse
_SCALE_FROM = 500  # the exponent from which a power of two is taken for a scale, such as those of `hypot`


def fits_float(x: float) -> bool:
    return not math.isfinite(x) or x == 0 or _SMALLEST <= abs(x) <= _LARGEST


def is_too_large_for_float(x: float) -> bool:
    return _LARGEST < abs(x) < math.inf and not _is_scale(x)


def _is_scale(x: float) -> bool:
    mantissa, exponent = math.frexp(x)
    return mantissa == 0.5 and abs(exponent - 1) >= _SCALE_FROM


def narrowed(x: float) -> float:
    """What plays a number's part among floats, so that a guard such as 1e-150 still guards."""
    if fits_float(x):
        return x
    if _is_scale(x):
        return 2.0 ** int(math.log2(x) / 8)  # a float has an eighth of a double's exponents
    return math.copysign(_LARGEST if abs(x) > 1 else _NEGLIGIBLE, x)


def number(x: float, single: bool) -> str:
    if not math.isfinite(x):
        return "-" * (x < 0) + "(double)" * (not single) + ("NAN" if math.isnan(x) else "INFINITY")
    return f"{np.float32(narrowed(x))!s}f" if single else repr(float(x))


class CPrinter(Printer):
    """`given` names the scalar arguments, and `known` has the contents of any that are to be compiled in.

    `place` may be overridden to spell memory in another way.
    """

    table_storage = "static const"

    def __init__(
        self, program: Program, single: bool, given: dict[int, str], known: Mapping[Memory, np.ndarray] | None = None
    ) -> None:
        super().__init__(program)
        self.single, self.real = single, "float" if single else "double"
        self.names.update(given)
        self.functions: set[str] = set()  # those of math.h that it calls
        self.tables = {memory: x.ravel().tolist() for memory, x in {**program.tables, **(known or {})}.items()}
        arrays = {x for x in program.arguments if isinstance(x, Memory) and x not in self.tables}
        statements = without_idle_sets(folded(program.blocks[0], self.tables, fits_float))
        statements, self.needed = without_unused(statements, {x for x in arrays if x.writable})
        roots = [node for statement in walk(statements) for node in operands(statement)]
        nodes = ancestors(roots)
        self.uses = Counter(x.index for x in (*roots, *(arg for node in nodes for arg in node.args)))
        self.deferred = deferrable_reads(statements, self.uses, arrays)
        self.statements = declared(statements, {*program.variables, *program.scratches})
        sizes = [math.prod(map(int, x.shape)) for x in self.needed if isinstance(x, Memory)]
        self.integer = _integer_type([*sizes, *(x.value for x in nodes if x.op == "literal" and x.kind == INT)])

    def body(self) -> list[str]:
        self.run(self.statements)
        tables = [line for memory in self.tables if memory in self.needed for line in self._table(memory)]
        return [*tables, *self.lines[0]]

    def _table(self, memory: Memory) -> list[str]:
        entries = [*map(self.spelled if memory.kind == FLOAT else str, self.tables[memory])]
        width = 4 if memory.kind == FLOAT else 16
        rows = ["    " + ", ".join(entries[i : i + width]) + "," for i in range(0, len(entries), width)]
        return [f"{self.table_storage} {self.c_type(memory.kind)} {memory.name}[] = {{", *rows, "};"]

    def c_type(self, kind: str) -> str:
        return {FLOAT: self.real, INT: self.integer, BOOL: "int"}[kind]

    def literal(self, node: Node) -> str:
        text = self.spelled(node.value) if node.kind == FLOAT else str(node.value)
        return f"({text})" if text.startswith(("-", "(")) else text

    def spelled(self, x: float) -> str:
        return number(x, self.single)

    def named(self, node: Node, expression: str, lines: list[str]) -> str:
        lines.append(f"const {self.c_type(node.kind)} t{(k := self.fresh())} = {expression};")
        return f"t{k}"

    def bare(self, node: Node) -> str:
        """A node's expression without its outer brackets."""
        text = self.name(node)
        return text[1:-1] if text.startswith("(") else text

    def define(self, node: Node, args: list[str], lines: list[str]) -> str:
        op, is_call = node.op, False
        if op in ("eq", "ne") and node.args[0] is node.args[1]:
            text = f"isnan({self.bare(node.args[0])}) {'==' if op == 'eq' else '!='} 0"
        elif is_negation(node):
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
            assert op in FUNCTIONS, f"C has no {op}"
            self.functions.add(op)
            text, is_call = f"{op}{'f' * self.single}({', '.join(map(self.bare, node.args))})", True
        if self.uses[node.index] > 1 or len(text) > _INLINE or lines is not self.lines[-1]:
            return self.named(node, text, lines)
        return text if is_call else f"({text})"

    def place(self, memory: Memory, start: Node, shift: int) -> str:
        return f"{memory.name}[{self.index(start, shift)}]"

    def index(self, start: Node, shift: int) -> str:
        if start.op == "literal":
            return str(start.value + shift)
        return f"{self.name(start)} {'+' if shift > 0 else '-'} {abs(shift)}" if shift else self.bare(start)

    def _declaration(self, storage: Storage) -> str:
        size = f"[{storage.shape[0]}]" if isinstance(storage, Memory) else ""
        return f"{self.c_type(storage.kind)} {name_of(storage)}{size}"

    def print_declare(self, storage: Storage) -> None:
        self.write(f"{self._declaration(storage)} = {'{0}' if isinstance(storage, Memory) else '0'};")

    def print_begin(self, statement: Statement) -> None:
        kind, node, storage = statement
        self.write(self._declaration(storage) + (f" = {self.bare(node)};" if kind == "set" else ";"))

    def print_overwrite(self, _: None, memory: Memory) -> None:
        pass

    def _read(self, node: Node, source: str) -> None:
        self.names[node.index] = source if node.index in self.deferred else self.named(node, source, self.lines[-1])

    def print_load(self, node: Node, memory: Memory, start: Node, shift: int) -> None:
        self._read(node, self.place(memory, start, shift))

    def print_store(self, node: Node, memory: Memory, start: Node, shift: int, width: int) -> None:
        self.write(f"{self.place(memory, start, shift)} = {self.bare(node)};")

    def print_get(self, node: Node, variable: Variable) -> None:
        self._read(node, name_of(variable))

    def print_set(self, node: Node, variable: Variable) -> None:
        self.write(f"{name_of(variable)} = {self.bare(node)};")

    def print_if(self, condition: Node, body: list[Statement]) -> None:
        self._block(f"if ({self.bare(condition)})", self.nested(body))

    def print_loop(self, counter: Node, start: Node, stop: Node, step: int, body: list[Statement]) -> None:
        i = self.names[counter.index] = f"i{self.fresh()}"
        test = f"{i} {'<' if step > 0 else '>'} {self.name(stop)}"
        advance = {1: f"{i}++", -1: f"{i}--"}.get(step, f"{i} += {step}")
        self._block(f"for ({self.integer} {i} = {self.bare(start)}; {test}; {advance})", self.nested(body, loop=True))

    def _block(self, head: str, lines: list[str]) -> None:
        self.write(head + " {", *("    " + line for line in lines), "}")

    def print_break(self) -> None:
        self.write("break;")

    def print_stop(self, code: Node) -> None:
        self.write(f"return {self.bare(code)};")


def _integer_type(numbers: Iterable[int]) -> str:
    """One that holds these counts and sizes on any processor: an AVR's int has 16 bits."""
    bits = max(map(abs, numbers), default=0).bit_length()
    return next(name for name, promised in _INTEGERS.items() if bits <= promised)
