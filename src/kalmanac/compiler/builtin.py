"""Write a built-in function that handles Python objects, for where even a few interpreted lines would cost too much.

At a failed `require` such a function hands its arguments to an ordinary one. The writer counts references: whatever
the code comes to own is released on every way out.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import abi, jit
from .results import NEW_ARRAY, ResultArray, pointer

_API = {
    "PyBytes_FromStringAndSize": "ptr (ptr, i64)",
    "PyDict_Copy": "ptr (ptr)",
    "PyDict_GetItem": "ptr (ptr, ptr)",
    "PyDict_New": "ptr ()",
    "PyDict_SetItem": "i32 (ptr, ptr, ptr)",
    "PyDict_Size": "i64 (ptr)",
    "PyErr_Occurred": "ptr ()",
    "PyFloat_FromDouble": "ptr (double)",
    "PyObject_Vectorcall": "ptr (ptr, ptr, i64, ptr)",
    "PySequence_GetItem": "ptr (ptr, i64)",
    "PyType_GenericAlloc": "ptr (ptr, i64)",
    "Py_DecRef": "void (ptr)",
    "Py_IncRef": "void (ptr)",
}
_INTRINSICS = """
declare double @llvm.fabs.f64(double)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
"""
_LEAVE = """
leave:
  %result = load ptr, ptr %outcome
  %done = icmp ne ptr %result, null
  br i1 %done, label %return, label %stopped
stopped:
  %error = call ptr @PyErr_Occurred()
  %raised = icmp ne ptr %error, null
  br i1 %raised, label %return, label %ordinary
return:
  ret ptr %result
ordinary:
"""


class Operand:
    """An object, a number or a truth in the function being written. Its arithmetic rounds as Python's does."""

    def __init__(self, writer: BuiltinWriter, kind: str, name: str) -> None:
        self.writer, self.kind, self.name = writer, kind, name

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    def _with(self, operation: str, other: Any, kind: str | None = None) -> Operand:
        return self.writer.let(kind or self.kind, f"{operation} {self}, {self.writer.operand(other, self.kind).name}")

    def equals(self, other: Any) -> Operand:
        """For objects this is `is`."""
        return self._with("fcmp oeq" if self.kind == "double" else "icmp eq", other, "i1")

    def __lt__(self, other: Any) -> Operand:
        return self._with("fcmp olt" if self.kind == "double" else "icmp slt", other, "i1")

    def __le__(self, other: Any) -> Operand:
        return self._with("fcmp ole" if self.kind == "double" else "icmp sle", other, "i1")

    def __add__(self, other: Any) -> Operand:
        return self._with("fadd", other)

    def __sub__(self, other: Any) -> Operand:
        return self._with("fsub", other)

    def __mul__(self, other: Any) -> Operand:
        if isinstance(other, Operand) and other.kind == "i1":
            other = self.writer.let("double", f"uitofp {other} to double")
        return self._with("fmul", other)

    __rmul__ = __mul__

    def __abs__(self) -> Operand:
        return self.writer.let("double", f"call double @llvm.fabs.f64({self})")

    def __and__(self, other: Any) -> Operand:
        return self._with("and", other)

    def __or__(self, other: Operand) -> Operand:
        return self._with("or", other)

    def __invert__(self) -> Operand:
        return self._with("xor", 1)

    def choose(self, if_true: Any, if_false: Any) -> Operand:
        """One of two objects."""
        return self.writer.let("ptr", f"select {self}, {self.writer.operand(if_true)}, {self.writer.operand(if_false)}")

    def field(self, offset: int, kind: str = "ptr") -> Operand:
        return self.writer.let(kind, f"load {kind}, {self.address(offset)}")

    def address(self, offset: int) -> Operand:
        return self.writer.let("ptr", f"getelementptr i8, {self}, i64 {offset}")

    def has_type(self, form: type) -> Operand:
        return self.field(abi.TYPE).equals(form)

    def is_float(self) -> Operand:
        return self.has_type(float) | self.has_type(np.float64)

    def as_double(self) -> Operand:
        """The value of what is known to be a float."""
        return self.field(abi.FLOAT_VALUE, "double")

    def is_array(self, ndim: int, flags: int = 0) -> Operand:
        """Whether it is an array of native floats."""
        array = self.has_type(np.ndarray).choose(self, np.zeros(0, bool))
        dtype = array.field(abi.DTYPE)
        layout = array.field(abi.NDIM, "i32").equals(ndim) & (array.field(abi.FLAGS, "i32") & flags).equals(flags)
        native = dtype.field(abi.DTYPE_ORDER, "i8").equals(ord("="))
        return layout & native & dtype.field(abi.DTYPE_CHAR, "i8").equals(ord("d"))

    def length(self, axis: int = 0) -> Operand:
        """Of what is known to be an array."""
        return self.field(abi.SHAPE).field(8 * axis, "i64")

    def slot(self, form: type, name: str) -> Operand:
        """One of the `__slots__` of what is known to be a `form`. The reference is borrowed."""
        return self.field(abi.slot_offset(form, name))


class BuiltinWriter:
    """A function of `parameters`, which it takes by place. The `bound` values are given after it is compiled."""

    def __init__(self, parameters: Sequence[str], bound: Sequence[str] = ()) -> None:
        self.lines: list[str] = []
        self.exits: list[str] = []
        self.referred: list[object] = []  # the code holds their addresses
        self.results: list[ResultArray] = []
        self.depth = 1
        self.way_out = "leave"
        own, given = Operand(self, "ptr", "%self"), Operand(self, "ptr", "%args")
        self.ordinary, *values = (own.field(abi.TUPLE_ITEMS + 8 * i) for i in range(1 + len(bound)))
        self.bound = dict(zip(bound, values, strict=True))
        self.require(Operand(self, "i64", "%count").equals(len(parameters)))
        self.arguments = {name: given.field(8 * i) for i, name in enumerate(parameters)}

    def let(self, kind: str, expression: str) -> Operand:
        self.lines.append(f"%v{len(self.lines)} = {expression}")
        return Operand(self, kind, f"%v{len(self.lines) - 1}")

    def operand(self, x: Any, kind: str = "ptr") -> Operand:
        if isinstance(x, Operand):
            return x
        if kind == "ptr":
            self.referred.append(x)
            return Operand(self, kind, pointer(x))
        return Operand(self, kind, f"0x{struct.pack('>d', x).hex()}" if kind == "double" else str(x))

    def require(self, test: Operand) -> None:
        label = f"on{len(self.lines)}"
        self.lines += [f"br {test}, label %{label}, label %{self.way_out}", f"{label}:"]

    def _present(self, x: Operand) -> Operand:
        self.require(self.let("i1", f"icmp ne {x}, null"))
        return x

    def _own(self, x: Operand) -> Operand:
        """From here on, every way out passes through a block that releases `x`."""
        label = f"release{len(self.exits)}"
        self.exits += [f"{label}:", f"call void @Py_DecRef({x})", f"br label %{self.way_out}"]
        self.way_out = label
        return x

    def _call_api(self, function: str, *arguments: Any) -> Operand:
        listed = ", ".join(str(self.operand(x)) for x in arguments)
        return self.let(_API[function].split()[0], f"call {_API[function]} @{function}({listed})")

    def api(self, function: str, *arguments: Any) -> Operand:
        """Call Python's C API. An object that it returns is owned, and its exception is passed on."""
        result = self._call_api(function, *arguments)
        if result.kind == "ptr":
            return self._own(self._present(result))
        self.require(~(result < 0))
        return result

    def keep(self, x: Operand) -> Operand:
        """Own an object that another thread might otherwise drop."""
        self.lines.append(f"call void @Py_IncRef({x})")
        return self._own(x)

    def call(self, function: Any, *arguments: Any) -> Operand:
        stack = Operand(self, "ptr", "%stack")
        self.depth = max(self.depth, len(arguments))
        for i, argument in enumerate(arguments):
            self.lines.append(f"store {self.operand(argument)}, {stack.address(8 * i)}")
        count, no_keywords = self.operand(len(arguments), "i64"), Operand(self, "ptr", "null")
        return self.api("PyObject_Vectorcall", function, stack, count, no_keywords)

    def unless(self, test: Operand, instead: Operand, make: Callable[[], Operand]) -> Operand:
        """`instead if test else make()`, where `make` comes to own only the object that it returns."""
        k, way_out, exits = len(self.lines), self.way_out, len(self.exits)
        self.lines += [f"br {test}, label %skip{k}, label %make{k}", f"skip{k}:", f"call void @Py_IncRef({instead})"]
        self.lines += [f"br label %join{k}", f"make{k}:"]
        made = make()
        assert self.way_out == f"release{exits}"
        self.lines += [f"br label %made{k}", f"made{k}:", f"br label %join{k}", f"join{k}:"]
        self.way_out = way_out
        del self.exits[exits:]
        return self._own(self.let("ptr", f"phi ptr [{instead.name}, %skip{k}], [{made.name}, %made{k}]"))

    def item(self, dictionary: Operand, key: str) -> Operand:
        """An entry that must be there. It is borrowed, so nothing may change the dictionary meanwhile."""
        return self._present(self._call_api("PyDict_GetItem", dictionary, key))

    def new_dictionary(self, items: dict[str, Operand], base: Operand | None = None) -> Operand:
        """`base | items`."""
        result = self.api("PyDict_Copy", base) if base else self.api("PyDict_New")
        for name, x in items.items():
            self.api("PyDict_SetItem", result, name, x)
        return result

    def new_array(self, data: Operand, size: int) -> Operand:
        """A vector with a copy of the floats at this address."""
        self.results.append(result := ResultArray(f"kalmanac_result{len(self.results)}", (size,)))
        array = self._own(self._present(self.let("ptr", f"call ptr @{result.name}()")))
        self.lines.append(f"call void @llvm.memcpy.p0.p0.i64({array.field(abi.DATA)}, {data}, i64 {8 * size}, i1 0)")
        return array

    def new_tuple(self, form: Operand, items: Sequence[Operand]) -> Operand:
        result = self.api("PyType_GenericAlloc", form, self.operand(len(items), "i64"))
        for offset in abi.TUPLE_HASH:
            self.lines.append(f"store i64 {abi.NO_HASH}, {result.address(offset)}")
        for i, item in enumerate(items):
            self._store(result, abi.TUPLE_ITEMS + 8 * i, item)
        return result

    def new_instance(self, form: type, **slots: Any) -> Operand:
        result = self.api("PyType_GenericAlloc", form, self.operand(0, "i64"))
        for name, x in slots.items():
            self._store(result, abi.slot_offset(form, name), self.operand(x))
        return result

    def set_slot(self, owner: Operand, form: type, name: str, x: Operand) -> None:
        """What it held is released only on the way out, so no Python runs between one of these and the next."""
        self._own(owner.slot(form, name))
        self._store(owner, abi.slot_offset(form, name), x)

    def _store(self, owner: Operand, offset: int, x: Operand) -> None:
        self.lines += [f"call void @Py_IncRef({x})", f"store {x}, {owner.address(offset)}"]

    def finish(self, result: Any) -> Callable[..., jit.Kernel]:
        """Compile. Returns `bind(ordinary, **bound)`, which makes the function."""
        result = self.operand(result)
        lines = [
            "define ptr @entry(ptr %self, ptr %args, i64 %count) nounwind {",
            *[f"%stack = alloca ptr, i64 {self.depth}", "%outcome = alloca ptr", "store ptr null, ptr %outcome"],
            *[*self.lines, f"call void @Py_IncRef({result})", f"store {result}, ptr %outcome"],
            *[f"br label %{self.way_out}", *self.exits, _LEAVE],
            f"%passed = call ptr @PyObject_Vectorcall({self.ordinary}, ptr %args, i64 %count, ptr null)",
            *["ret ptr %passed", "}", *(array.definition() for array in self.results), NEW_ARRAY, _INTRINSICS],
            *(f"declare {kind.replace(' (', f' @{name}(', 1)}" for name, kind in _API.items()),
        ]
        code = jit.Compiled("\n".join(lines), _API, self.referred + self.results)
        names = list(self.bound)

        def bind(ordinary: Callable[..., Any], **bound: Any) -> jit.Kernel:
            return code.function(ordinary, *map(bound.get, names))

        return bind
