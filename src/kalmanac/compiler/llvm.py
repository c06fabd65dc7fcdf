"""Print a program's body as LLVM IR."""

import struct
from functools import cache
from itertools import groupby

from .elementary import EXPANSIONS
from .fusion import Fusion
from .graph import BOOL, FLOAT, INT, Node, Oversized
from .printer import Printer
from .program import Memory, Program, Statement, Variable
from .schedule import longest_first, needed, paired_divisions
from .scratch import Scratch

TYPES = {FLOAT: "double", INT: "i64", BOOL: "i1"}
MOST_INSTRUCTIONS = 100_000  # LLVM takes more than in proportion
MOST_INLINED = 100  # elementary functions in a program. Each is some fifty instructions, so the rest are calls
_INTRINSICS = {"sqrt", "fabs", "floor", "ceil", "rint", "trunc", "copysign", "fma"}
_FLOAT_OPS = {op: f"f{op}" for op in ("add", "sub", "mul", "div")}
_FLOAT_OPS |= {"lt": "fcmp olt", "le": "fcmp ole", "eq": "fcmp oeq", "ne": "fcmp une"}
_INT_OPS = {op: op for op in ("add", "sub", "mul", "and", "or", "xor", "shl")} | {"shr": "lshr"}
_INT_OPS |= {"lt": "icmp slt", "le": "icmp sle", "eq": "icmp eq", "ne": "icmp ne"}
_CONVERSIONS = {(BOOL, FLOAT): "uitofp", (BOOL, INT): "zext", (INT, FLOAT): "sitofp", (FLOAT, INT): "fptosi"}


@cache
def _type(kind: str, width: int) -> str:
    return TYPES[kind] if width == 1 else f"<{width} x {TYPES[kind]}>"


def _is_worth_holding(literal: Node, user: Node) -> bool:
    if user.width == 1 and user.op != "fma":
        return False
    return literal.value != 0 if literal.kind == FLOAT else abs(literal.value) > 64  # a shift's count is immediate


class LLVMPrinter(Printer):
    """Expects `%scratch`, `%name` for each array and `%s<index>` for each number, and jumps to `done` with `%code`."""

    def __init__(self, program: Program, given: list[Node]) -> None:
        super().__init__(program)
        self.names.update({node.index: f"%s{node.index}" for node in given})
        self.declarations: set[str] = set()
        self.exits: list[int] = []
        self.replacements: dict[int, Node] = {}
        self.unused: dict[int, str] = {}  # the lines of loads that nothing has asked for, by node
        self.inlined = 0
        self.routines: set[str] = set()
        self.literals: dict[tuple[int, int], str] = {}
        self.scratch = Scratch(program)
        self.fusion = Fusion()

    def body(self) -> list[str]:
        self.run(self.program.blocks[0])
        unused = set(self.unused.values())  # such as those of a large input that a loop reads in place
        lines = [line for line in self.lines[0] if line not in unused]
        if len(lines) > MOST_INSTRUCTIONS:
            raise Oversized(
                f"the model takes {len(lines):,} instructions under this method, and at most {MOST_INSTRUCTIONS:,} "
                f"compile in reasonable time: {Oversized.remedy}"
            )
        lines = self.fusion.fused(lines)
        self.declarations |= self.fusion.declarations
        return lines

    def used(self, nodes: tuple[Node, ...]) -> list[str]:
        found, uses = [], self.fusion.uses
        for node in nodes:  # the hottest loop of compiling, so it does without the base class's
            if node.op == "literal":
                found.append(self.literal(node))
            else:
                found.append(name := self.names[node.index])
                uses[name] += 1
                if not node.args:
                    self.unused.pop(node.index, None)
        return found

    def lowered(self, node: Node) -> Node | None:
        if node.op in EXPANSIONS and node.index not in self.replacements and self.inlined < MOST_INLINED:
            self.replacements[node.index] = EXPANSIONS[node.op](*node.args)
            self.inlined += 1
        return self.replacements.get(node.index)

    def run(self, statements: list[Statement]) -> None:
        """All that a run of assignments needs is computed together, ahead of them."""
        for assigns, group in groupby(statements, lambda statement: statement[0] in ("set", "store")):
            run = list(group)
            if assigns:
                roots = [statement[1] for statement in run]
                order = needed(roots, self.names, self.lowered)
                if pairs := paired_divisions([node for node in order if node.index not in self.replacements]):
                    self.replacements |= pairs
                    order = needed(roots, self.names, self.lowered)
                self.compute(longest_first(order, self.lowered))
            super().run(run)

    def allocations(self) -> list[str]:
        variables = [f"%v{v.number} = alloca {_type(v.kind, v.width)}" for v in self.program.variables]
        return variables + [f"%counter{depth} = alloca i64" for depth in range(16)]

    def assign(self, lines: list[str], expression: str) -> str:
        self.count += 1
        name = f"%t{self.count}"
        lines.append(f"{name} = {expression}")
        return name

    def literal(self, node: Node) -> str:
        return "0x" + struct.pack(">d", node.value).hex() if node.kind == FLOAT else str(node.value)

    def widen(self, node: Node, name: str, width: int, lines: list[str]) -> str:
        if node.width == width:
            return name
        scalar, vector = TYPES[node.kind], _type(node.kind, width)
        if node.op == "literal":
            return f"splat ({scalar} {name})"
        first = self.assign(lines, f"insertelement {vector} poison, {scalar} {name}, i64 0")
        return self.assign(lines, f"shufflevector {vector} {first}, {vector} poison, <{width} x i32> zeroinitializer")

    def held(self, literal: Node, width: int) -> str:
        """A literal made once, ahead of every loop. Else each use costs an address and a load."""
        if (key := (literal.index, width)) not in self.literals:
            of, name = _type(literal.kind, width), self.widen(literal, self.literal(literal), width, [])
            self.literals[key] = self.assign(self.lines[0], f"bitcast {of} {name} to {of}")
        return self.literals[key]

    def gather(self, kind: str, names: list[str], lines: list[str]) -> str:
        vector = "poison"
        for i, name in enumerate(names):
            vector = self.assign(
                lines, f"insertelement {_type(kind, len(names))} {vector}, {TYPES[kind]} {name}, i64 {i}"
            )
        return vector

    def call(self, function: str, of: str, args: list[str], lines: list[str]) -> str:
        self.declarations.add(f"declare {of} @{function}({', '.join([of] * len(args))}) nounwind memory(none)")
        return self.assign(lines, f"call {of} @{function}({', '.join(f'{of} {arg}' for arg in args)})")

    def call_routine(self, node: Node, args: list[str], lines: list[str]) -> str:
        """An elementary function whose expansion is compiled once, apart."""
        of, name = _type(FLOAT, node.width), f"@kalmanac.{node.op}.{node.width}"
        typed = lambda values: ", ".join(f"{of} {value}" for value in values)
        if name not in self.routines:
            program = Program()
            given = [program.graph.symbol(FLOAT, node.width) for _ in args]
            inner = LLVMPrinter(program, given)
            result = inner.name(EXPANSIONS[node.op](*given))
            head = f"define internal {of} {name}({typed(map(inner.name, given))}) nounwind memory(none) {{"
            self.declarations |= {"\n".join([head, *inner.body(), f"ret {of} {result}", "}"]), *inner.declarations}
            self.routines.add(name)
        return self.assign(lines, f"call {of} {name}({typed(args)})")

    def define(self, node: Node, args: list[str], lines: list[str]) -> str:
        op, width, last = node.op, node.width, node.args[-1]
        if op == "pack":
            return self.gather(node.kind, args, lines)
        if op == "lane":
            return self.assign(lines, f"extractelement {_type(node.kind, node.args[0].width)} {args[0]}, i64 {args[1]}")
        if op == "shuffle":
            of, places = _type(node.kind, node.args[0].width), ", ".join(f"i32 {place}" for place in args[2:])
            return self.assign(lines, f"shufflevector {of} {args[0]}, {of} {args[1]}, <{width} x i32> <{places}>")
        if op == "any":
            bits = self.assign(lines, f"bitcast {_type(BOOL, last.width)} {args[0]} to i{last.width}")
            return self.assign(lines, f"icmp ne i{last.width} {bits}, 0")
        for i, arg in enumerate(node.args):
            if arg.op == "literal" and _is_worth_holding(arg, node):
                args[i] = self.held(arg, width)
            elif arg.width != width:
                args[i] = self.widen(arg, args[i], width, lines)
        of = _type(last.kind, width)
        if instruction := (_FLOAT_OPS if last.kind == FLOAT else _INT_OPS).get(op):
            expression = f"{instruction} {of} {args[0]}, {args[1]}"
        elif op == "select":
            expression = f"select {_type(BOOL, width)} {args[0]}, {of} {args[1]}, {of} {args[2]}"
        elif op == "neg":
            expression = f"fneg {of} {args[0]}" if last.kind == FLOAT else f"sub {of} zeroinitializer, {args[0]}"
        elif op == "convert" and node.kind == BOOL:
            expression = f"{'fcmp une' if last.kind == FLOAT else 'icmp ne'} {of} {args[0]}, zeroinitializer"
        elif op in ("convert", "bits"):
            to = _type(node.kind, width)
            expression = f"{'bitcast' if op == 'bits' else _CONVERSIONS[last.kind, node.kind]} {of} {args[0]} to {to}"
        elif op in _INTRINSICS:
            return self.call(f"llvm.{op}.{f'v{width}' if width > 1 else ''}f64", of, args, lines)
        elif op in EXPANSIONS:
            return self.call_routine(node, args, lines)
        elif width == 1:
            return self.call(op, of, args, lines)
        else:  # the C library, a lane at a time
            each = [[self.assign(lines, f"extractelement {of} {arg}, i64 {i}") for arg in args] for i in range(width)]
            return self.gather(FLOAT, [self.call(op, "double", scalars, lines) for scalars in each], lines)
        name = self.assign(lines, expression)
        if last.kind == FLOAT:
            self.fusion.note(op, name, args, width, lines)
        return name

    def address(self, memory: Memory, start: Node, shift: int, lines: list[str] | None = None) -> str:
        pointer, lines = f"%{memory.name}", self.lines[-1] if lines is None else lines
        if memory in self.scratch.places:  # from one base, which so takes one register
            pointer, shift = "%scratch", shift + self.scratch.places[memory]
        for offset in (self.name(start), str(shift)):
            if offset != "0":
                pointer = self.assign(lines, f"getelementptr inbounds double, ptr {pointer}, i64 {offset}")
        return pointer

    def typed(self, node: Node, width: int) -> str:
        return f"{_type(node.kind, width)} {self.widen(node, self.name(node), width, self.lines[-1])}"

    def print_load(self, node: Node, memory: Memory, start: Node, shift: int) -> None:
        lines: list[str] = []
        load = f"load {_type(node.kind, node.width)}, ptr {self.address(memory, start, shift, lines)}, align 8"
        self.names[node.index] = self.assign(lines, load)
        self.unused[node.index] = "\n".join(lines)
        self.write(self.unused[node.index])

    def print_store(self, node: Node, memory: Memory, start: Node, shift: int, width: int) -> None:
        self.write(f"store {self.typed(node, width)}, ptr {self.address(memory, start, shift)}, align 8")

    def _first_lanes(self, count: Node, width: int) -> str:
        """A mask, with its type."""
        if width == 1:
            return "<1 x i1> " + self.assign(self.lines[-1], f"bitcast i1 {self.name(count > 0)} to <1 x i1>")
        lanes = ", ".join(f"i64 {i}" for i in range(width))
        return f"<{width} x i1> " + self.assign(self.lines[-1], f"icmp sgt {self.typed(count, width)}, <{lanes}>")

    def print_load_first(self, node: Node, memory: Memory, start: Node, shift: int, count: Node) -> None:
        width, of = node.width, _type(FLOAT, node.width)
        function, mask = f"{of} @llvm.masked.load.v{width}f64.p0", self._first_lanes(count, width)
        self.declarations.add(f"declare {function}(ptr, i32, <{width} x i1>, {of})")
        call = f"call {function}(ptr {self.address(memory, start, shift)}, i32 8, {mask}, {of} zeroinitializer)"
        self.names[node.index] = self.assign(self.lines[-1], call)

    def print_store_first(self, node: Node, memory: Memory, start: Node, shift: int, count: Node, width: int) -> None:
        of, function = f"<{width} x double>", f"void @llvm.masked.store.v{width}f64.p0"
        self.declarations.add(f"declare {function}({of}, ptr, i32, <{width} x i1>)")
        value = self.assign(self.lines[-1], f"bitcast {self.typed(node, width)} to {of}")
        mask = self._first_lanes(count, width)
        self.write(f"call {function}({of} {value}, ptr {self.address(memory, start, shift)}, i32 8, {mask})")

    def print_prefetch(self, memory: Memory, start: Node, shift: int) -> None:
        self.declarations.add("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
        self.write(f"call void @llvm.prefetch.p0(ptr {self.address(memory, start, shift)}, i32 0, i32 2, i32 1)")

    def print_get(self, node: Node, variable: Variable) -> None:
        load = f"load {_type(node.kind, node.width)}, ptr %v{variable.number}"
        self.names[node.index] = self.assign(self.lines[-1], load)

    def print_set(self, node: Node, variable: Variable) -> None:
        self.write(f"store {self.typed(node, variable.width)}, ptr %v{variable.number}")

    def print_if(self, condition: Node, body: list[Statement]) -> None:
        k, test = self.fresh(), self.name(condition)
        lines = self.nested(body)
        self.write(f"br i1 {test}, label %then{k}, label %end{k}", f"then{k}:", *lines, f"br label %end{k}", f"end{k}:")

    def print_loop(self, counter: Node, start: Node, stop: Node, step: int, body: list[Statement]) -> None:
        k, first, last, slot = self.fresh(), self.name(start), self.name(stop), f"%counter{len(self.loops)}"
        self.names[counter.index] = f"%i{k}"
        self.exits.append(k)
        lines = self.nested(body, loop=True)
        self.exits.pop()
        before = "slt" if step > 0 else "sgt"
        self.write(f"store i64 {first}, ptr {slot}", f"%any{k} = icmp {before} i64 {first}, {last}")
        self.write(f"br i1 %any{k}, label %body{k}, label %end{k}", f"body{k}:", f"%seen{k} = load i64, ptr {slot}")
        # An empty instruction hides the counter from LLVM's strength reduction, which would take as long as all the
        # rest of the compilation, and gains nothing here.
        self.write(f'%i{k} = call i64 asm "", "=r,0"(i64 %seen{k}) nounwind memory(none)', *lines)
        self.write(f"%next{k} = add nsw i64 %i{k}, {step}", f"store i64 %next{k}, ptr {slot}")
        self.write(f"%more{k} = icmp {before} i64 %next{k}, {last}")
        self.write(f"br i1 %more{k}, label %body{k}, label %end{k}", f"end{k}:")

    def print_break(self) -> None:
        self.write(f"br label %end{self.exits[-1]}", f"dead{self.fresh()}:")

    def print_stop(self, code: Node) -> None:
        self.write(f"store i64 {self.name(code)}, ptr %code", "br label %done", f"dead{self.fresh()}:")

    def print_call(self, handle: Node, given: Memory, results: Memory) -> None:
        self.declarations.add("declare void @kalmanac_call_back(double, ptr, i64, ptr, i64)")
        origin = self.program.graph.operand(0, INT)
        arrays = ", ".join(f"ptr {self.address(each, origin, 0)}, i64 {each.shape[0]}" for each in (given, results))
        self.write(f"call void @kalmanac_call_back(double {self.name(handle)}, {arrays})")
