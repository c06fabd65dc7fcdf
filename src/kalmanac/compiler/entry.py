"""The boundary between Python and generated code: a CPython function that checks every argument, then runs the body.

The body does no bounds checks, so this is the one place where type, byte order, alignment, writability, shape and
strides are tested. A call costs tens of nanoseconds. It returns the result, a tuple of results or None; or else
the code of a `stop`, or one of the two negative codes below.
"""

import sys

import numpy as np

from . import abi
from .addresses import Need, Needs, pointer
from .graph import FLOAT, Node
from .llvm import LLVMPrinter
from .program import Memory, Program
from .results import NEW_ARRAY, ResultArray

REFUSED, OUT_OF_MEMORY = -1, -2
_FINISHED = -3

_FOREIGN_ORDER = ord(">" if sys.byteorder == "little" else "<")

PYTHON_API = {
    "PyEval_SaveThread": "ptr @{}()",
    "PyEval_RestoreThread": "void @{}(ptr)",
    "PyLong_FromLongLong": "ptr @{}(i64)",
    "PyLong_AsLongLongAndOverflow": "i64 @{}(ptr, ptr)",
    "PyMem_RawCalloc": "ptr @{}(i64, i64)",
    "PyMem_RawFree": "void @{}(ptr)",
    "PyType_GenericAlloc": "ptr @{}(ptr, i64)",
    "PyType_IsSubtype": "i32 @{}(ptr, ptr)",
    "Py_IncRef": "void @{}(ptr)",
    "Py_DecRef": "void @{}(ptr)",
}


class _Entry:
    def __init__(self, program: Program) -> None:
        memories = [argument for argument in program.arguments if isinstance(argument, Memory)]
        given = [argument for argument in program.arguments if isinstance(argument, Node)]
        given += [stride for memory in memories for stride in memory.strides if type(stride) is Node]
        self.program, self.printer = program, LLVMPrinter(program, [*given, *program.sizes.values()])
        self.lines: list[str] = []
        self.bound: set[str] = set()
        self.tuple_type: str | None = None
        self.needs = Needs()
        self.arrays: list[ResultArray] = []

    def let(self, expression: str) -> str:
        return self.printer.assign(self.lines, expression)

    def field(self, base: str, offset: int, of: str = "i64") -> str:
        return self.let(f"load {of}, ptr {self.let(f'getelementptr i8, ptr {base}, i64 {offset}')}")

    def require(self, *tests: str, otherwise: str = "refuse") -> None:
        """Go on only if one of the tests holds."""
        holds, label = self.let(tests[0]), self.printer.fresh()
        for test in tests[1:]:
            holds = self.let(f"or i1 {holds}, {self.let(test)}")
        self.lines += [f"br i1 {holds}, label %ok{label}, label %{otherwise}", f"ok{label}:"]

    def require_type(self, argument: str, *types: type) -> None:
        found = self.field(argument, abi.TYPE, "ptr")
        self.require(*(f"icmp eq ptr {found}, {pointer(each)}" for each in types))

    def number(self, argument: str, node: Node) -> None:
        if node.kind == FLOAT:
            self.require_type(argument, float, np.float64)
            self.lines.append(
                f"%s{node.index} = bitcast double {self.field(argument, abi.FLOAT_VALUE, 'double')} to double"
            )
        else:
            self.require_type(argument, int)
            self.lines.append(f"%s{node.index} = call i64 @PyLong_AsLongLongAndOverflow(ptr {argument}, ptr %word)")
            self.require(f"icmp eq i32 {self.field('%word', 0, 'i32')}, 0")

    def array(self, argument: str, memory: Memory) -> None:
        self.require_type(argument, np.ndarray)
        self.require(f"icmp eq i32 {self.field(argument, abi.NDIM, 'i32')}, {len(memory.shape)}")
        dtype = self.field(argument, abi.DTYPE, "ptr")
        char = self.field(dtype, abi.DTYPE_CHAR, "i8")
        self.require(f"icmp eq i8 {char}, {ord(np.dtype(float if memory.kind == FLOAT else np.int64).char)}")
        self.require(f"icmp ne i8 {self.field(dtype, abi.DTYPE_ORDER, 'i8')}, {_FOREIGN_ORDER}")
        wanted = abi.ALIGNED | abi.WRITABLE * memory.writable
        flags = self.let(f"and i32 {self.field(argument, abi.FLAGS, 'i32')}, {wanted}")
        self.require(f"icmp eq i32 {flags}, {wanted}")
        shape, strides = self.field(argument, abi.SHAPE, "ptr"), self.field(argument, abi.STRIDES, "ptr")
        empty: list[str] = []  # NumPy gives an empty array any strides
        for i, (axis, step) in enumerate(zip(memory.shape, memory.strides, strict=True)):
            length, stride = self.field(shape, 8 * i), self.field(strides, 8 * i)
            if isinstance(axis, int):
                self.require(f"icmp eq i64 {length}, {axis}")
                if axis > 1:
                    self.require(f"icmp eq i64 {stride}, {8 * step}", *empty)
                continue
            size, single = f"%s{self.program.sizes[axis].index}", f"icmp eq i64 {length}, 1"
            empty.append(f"icmp eq i64 {length}, 0")
            if axis in self.bound:
                may_be_shared = type(step) is Node and not memory.writable
                self.require(f"icmp eq i64 {length}, {size}", *[single] * may_be_shared)
            else:
                self.bound.add(axis)
                self.lines.append(f"{size} = add i64 {length}, 0")
            if type(step) is not Node:
                self.require(f"icmp eq i64 {stride}, {8 * step}", single, *empty)
                continue
            elements = self.let(f"ashr i64 {stride}, 3")  # whole, since the array is aligned
            self.lines.append(f"%s{step.index} = select i1 {self.let(single)}, i64 0, i64 {elements}")
        self.lines.append(f"%{memory.name} = getelementptr i8, ptr {self.field(argument, abi.DATA, 'ptr')}, i64 0")

    def tuple_example(self, argument: str) -> None:
        self.tuple_type = self.field(argument, abi.TYPE, "ptr")
        is_tuple = self.let(f"call i32 @PyType_IsSubtype(ptr {self.tuple_type}, ptr {pointer(tuple)})")
        self.require(f"icmp ne i32 {is_tuple}, 0")

    def reserve_scratch(self) -> None:
        self.lines += self.printer.scratch.take(self.needs)
        self.require("icmp ne ptr %heap, null", otherwise="exhausted")
        gap = self.let(f"and i64 {self.let('sub i64 0, ' + self.let('ptrtoint ptr %heap to i64'))}, 63")
        self.lines.append(f"%scratch = getelementptr i8, ptr %heap, i64 {gap}")

    def store(self, value: str, base: str, offset: int) -> None:
        self.lines.append(f"store {value}, ptr {self.let(f'getelementptr i8, ptr {base}, i64 {offset}')}")

    def new_result(self, memory: Memory, otherwise: str) -> str:
        """An array, or a NumPy float if it has no axes."""
        if memory.shape:
            self.arrays.append(ResultArray(f"kalmanac_{memory.name}", tuple(map(int, memory.shape))))
            made = self.let(f"call ptr @{self.arrays[-1].name}()")
        else:
            made = self.let(f"call ptr @PyType_GenericAlloc(ptr {pointer(np.float64)}, i64 0)")
        self.require(f"icmp ne ptr {made}, null", otherwise=otherwise)
        base, offset = (self.field(made, abi.DATA, "ptr"), 0) if memory.shape else (made, abi.FLOAT_VALUE)
        self.lines.append(f"%{memory.name} = getelementptr i8, ptr {base}, i64 {offset}")
        return made

    def reserve_results(self) -> None:
        """`%made` is the one reference that the code owns: a tuple takes over that of each result as it is made."""
        results = self.program.results
        if self.tuple_type:
            self.lines.append(f"%made = call ptr @PyType_GenericAlloc(ptr {self.tuple_type}, i64 {len(results)})")
            self.require("icmp ne ptr %made, null", otherwise="raised")
            for offset in abi.TUPLE_HASH:
                self.store(f"i64 {abi.NO_HASH}", "%made", offset)
            for i, memory in enumerate(results):
                self.store(f"ptr {self.new_result(memory, 'abandoned')}", "%made", abi.TUPLE_ITEMS + 8 * i)
        elif results:
            (memory,) = results
            made = self.new_result(memory, "raised")
            self.lines.append(f"%made = getelementptr i8, ptr {made}, i64 0")
        else:
            self.lines += [f"%made = getelementptr i8, ptr {pointer(None)}, i64 0", "call void @Py_IncRef(ptr %made)"]


def module(program: Program) -> tuple[str, list[Need]]:
    """The IR of a function `entry` with CPython's METH_FASTCALL convention, and the memory that it needs."""
    entry = _Entry(program)
    entry.require(f"icmp eq i64 %count, {len(program.arguments) + program.returns_tuple}")
    if program.returns_tuple:
        entry.tuple_example(entry.field("%args", 0, "ptr"))
    for i, argument in enumerate(program.arguments, start=program.returns_tuple):
        given = entry.field("%args", 8 * i, "ptr")
        if isinstance(argument, Memory):
            entry.array(given, argument)
        else:
            entry.number(given, argument)
    entry.reserve_results()
    if program.scratches:
        entry.reserve_scratch()
    for table, data in program.tables.items():
        entry.lines.append(f"%{table.name} = {entry.needs.address('table', data.tobytes(), data.dtype.str)}")
    lines = [
        "define ptr @entry(ptr %self, ptr %args, i64 %count) nounwind alignstack(64) {",
        *["%code = alloca i64", "%word = alloca i64", *entry.printer.allocations(), *entry.lines],
        *["%thread = call ptr @PyEval_SaveThread()"] * program.releases_gil,
        *[f"store i64 {_FINISHED}, ptr %code", *entry.printer.body(), "br label %done", "done:"],
        *["call void @PyEval_RestoreThread(ptr %thread)"] * program.releases_gil,
        *["%status = load i64, ptr %code", f"%finished = icmp eq i64 %status, {_FINISHED}"],
        *entry.printer.scratch.give_back(),
        *["br i1 %finished, label %succeed, label %stopped", "succeed:", "ret ptr %made"],
        *["abandoned:", "call void @Py_DecRef(ptr %made)", "br label %raised", "raised:", "ret ptr null"],
    ]
    for label, code in (("stopped", "%status"), ("exhausted", OUT_OF_MEMORY), ("refuse", REFUSED)):
        lines += [f"{label}:", *["call void @Py_DecRef(ptr %made)"] * (label != "refuse")]
        lines += [f"%{label}.code = call ptr @PyLong_FromLongLong(i64 {code})", f"ret ptr %{label}.code"]
    declarations = ["declare " + signature.format(name) for name, signature in PYTHON_API.items()]
    lines += ["}", *(array.definition(entry.needs) for array in entry.arrays), NEW_ARRAY, *declarations]
    lines.append("declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)")
    return "\n".join([*lines, *entry.needs.declarations(), *sorted(entry.printer.declarations)]), list(entry.needs)
