"""Write a built-in function that handles Python objects, for where even a few interpreted lines would cost too much.

Such a function serves one form of call. At any other form, or a failed `require`, it hands the call to an ordinary
function. The writer counts references: whatever the code comes to own is released on every way out.
"""

from __future__ import annotations

import struct
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import abi, jit
from .entry import pointer

_API = {
    "PyBytes_FromStringAndSize": "ptr (ptr, i64)",
    "PyDict_Copy": "ptr (ptr)",
    "PyDict_New": "ptr ()",
    "PyDict_SetItem": "i32 (ptr, ptr, ptr)",
    "PyDict_Size": "i64 (ptr)",
    "PyErr_Occurred": "ptr ()",
    "PyFloat_FromDouble": "ptr (double)",
    "PyObject_GetItem": "ptr (ptr, ptr)",
    "PyObject_RichCompareBool": "i32 (ptr, ptr, i32)",
    "PyObject_Vectorcall": "ptr (ptr, ptr, i64, ptr)",
    "PyTuple_Pack": "ptr (i64, ...)",
    "PyType_GenericAlloc": "ptr (ptr, i64)",
    "Py_DecRef": "void (ptr)",
    "Py_IncRef": "void (ptr)",
}
_PY_EQ = 2

# The argument at a place or under a keyword, or null. Keywords in source code are interned, so addresses will do.
_FIND = """
define internal ptr @kalmanac_find(ptr %args, i64 %count, ptr %names, i64 %named, i64 %place, ptr %name) {
start:
  %positional = icmp slt i64 %place, %count
  br i1 %positional, label %found, label %next
next:
  %k = phi i64 [0, %start], [%after, %compare]
  %more = icmp slt i64 %k, %named
  br i1 %more, label %compare, label %absent
compare:
  %entry = getelementptr ptr, ptr %names, i64 %k
  %keyword = load ptr, ptr %entry
  %same = icmp eq ptr %keyword, %name
  %after = add i64 %k, 1
  %later = add i64 %k, %count
  br i1 %same, label %found, label %next
found:
  %index = phi i64 [%place, %start], [%later, %compare]
  %slot = getelementptr ptr, ptr %args, i64 %index
  %argument = load ptr, ptr %slot
  ret ptr %argument
absent:
  ret ptr null
}
declare double @llvm.fabs.f64(double)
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


class Value:
    """An object, a number or a truth in the function being written."""

    def __init__(self, writer: Writer, kind: str, name: str) -> None:
        self.writer, self.kind, self.name = writer, kind, name

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    def _with(self, operation: str, other: Any, kind: str | None = None) -> Value:
        return self.writer.let(kind or self.kind, f"{operation} {self}, {self.writer.value(other, self.kind).name}")

    def equals(self, other: Any) -> Value:
        """For objects this is `is`."""
        return self._with("fcmp oeq" if self.kind == "double" else "icmp eq", other, "i1")

    def __lt__(self, other: Any) -> Value:
        return self._with("fcmp olt" if self.kind == "double" else "icmp slt", other, "i1")

    def __add__(self, other: Any) -> Value:
        return self._with("fadd" if self.kind == "double" else "add", other)

    def __sub__(self, other: Any) -> Value:
        return self._with("fsub", other)

    def __mul__(self, other: Any) -> Value:
        return self._with("fmul", other)

    def __abs__(self) -> Value:
        return self.writer.let("double", f"call double @llvm.fabs.f64({self})")

    def __and__(self, other: Any) -> Value:
        return self._with("and", other)

    def __or__(self, other: Value) -> Value:
        return self._with("or", other)

    def __invert__(self) -> Value:
        return self._with("xor", 1)

    def field(self, offset: int, kind: str = "ptr") -> Value:
        return self.writer.let(kind, f"load {kind}, {self.address(offset)}")

    def address(self, offset: int) -> Value:
        return self.writer.let("ptr", f"getelementptr i8, {self}, i64 {offset}")

    def has_type(self, form: type) -> Value:
        return self.field(abi.TYPE).equals(form)


class Writer:
    """A function of `parameters`, which default to None unless `required`. The `bound` values are given later."""

    def __init__(self, parameters: Sequence[str], required: Sequence[str], bound: Sequence[str]) -> None:
        self.lines: list[str] = []
        self.exits: list[str] = []
        self.constants: list[Any] = []  # kept alive, because the code holds their addresses
        self.depth, self.way_out = 1, "leave"
        own, count, keywords = (
            Value(self, "ptr", "%self"),
            Value(self, "i64", "%count"),
            Value(self, "ptr", "%keywords"),
        )
        self.ordinary, positional, *values = (own.field(abi.TUPLE_ITEMS + 8 * i) for i in range(2 + len(bound)))
        self.bound = dict(zip(bound, values, strict=True))
        self.require(~(positional.field(abi.LENGTH, "i64") < count))
        keywords = self._or_else(keywords, ())
        names, named = keywords.address(abi.TUPLE_ITEMS), keywords.field(abi.LENGTH, "i64")
        self.arguments: dict[str, Value] = {}
        found = self.value(0, "i64")
        for place, name in enumerate(parameters):
            where = f"ptr %args, {count}, {names}, {named}, i64 {place}, {self.value(sys.intern(str(name)))}"
            argument = self.let("ptr", f"call ptr @kalmanac_find({where})")
            if name in required:
                self.require(~self._is_null(argument))
            found += self.let("i64", f"zext {~self._is_null(argument)} to i64")
            self.arguments[name] = self._or_else(argument, None)
        self.require(found.equals(count + named))

    def let(self, kind: str, expression: str) -> Value:
        self.lines.append(f"%v{len(self.lines)} = {expression}")
        return Value(self, kind, f"%v{len(self.lines) - 1}")

    def value(self, x: Any, kind: str = "ptr") -> Value:
        if isinstance(x, Value):
            return x
        if kind == "ptr":
            self.constants.append(x)
            return Value(self, kind, pointer(x))
        return Value(self, kind, f"0x{struct.pack('>d', x).hex()}" if kind == "double" else str(x))

    def _is_null(self, x: Value) -> Value:
        return self.let("i1", f"icmp eq {x}, null")

    def _or_else(self, x: Value, default: Any) -> Value:
        return self.let("ptr", f"select {self._is_null(x)}, {self.value(default)}, {x}")

    def _own(self, x: Value) -> Value:
        """From here on, every way out passes through a block that releases `x`."""
        label = f"release{len(self.exits)}"
        self.exits += [f"{label}:", f"call void @Py_DecRef({x})", f"br label %{self.way_out}"]
        self.way_out = label
        return x

    def require(self, test: Value) -> None:
        label = f"on{len(self.lines)}"
        self.lines += [f"br {test}, label %{label}, label %{self.way_out}", f"{label}:"]

    def api(self, function: str, *arguments: Any) -> Value:
        """Call Python's C API. An object that it returns is owned, and its exception is passed on."""
        kind, listed = _API[function].split()[0], ", ".join(str(self.value(x)) for x in arguments)
        result = self.let(kind, f"call {_API[function]} @{function}({listed})")
        self.require(~(self._is_null(result) if kind == "ptr" else result < 0))
        return self._own(result) if kind == "ptr" else result

    def keep(self, x: Value) -> Value:
        """Own an object that another thread might otherwise drop."""
        self.lines.append(f"call void @Py_IncRef({x})")
        return self._own(x)

    def call(self, function: Any, *arguments: Any) -> Value:
        stack, self.depth = Value(self, "ptr", "%stack"), max(self.depth, len(arguments))
        for i, argument in enumerate(arguments):
            self.lines.append(f"store {self.value(argument)}, {stack.address(8 * i)}")
        return self.api(
            "PyObject_Vectorcall", function, stack, self.value(len(arguments), "i64"), Value(self, "ptr", "null")
        )

    def call_unless(self, test: Value, instead: Value, function: Any, *arguments: Any) -> Value:
        k, way_out, exits = len(self.lines), self.way_out, len(self.exits)
        self.lines += [f"br {test}, label %skip{k}, label %call{k}", f"skip{k}:", f"call void @Py_IncRef({instead})"]
        self.lines += [f"br label %join{k}", f"call{k}:"]
        result = self.call(function, *arguments)
        self.lines += [f"br label %called{k}", f"called{k}:", f"br label %join{k}", f"join{k}:"]
        self.way_out, self.exits = way_out, self.exits[:exits]
        return self._own(self.let("ptr", f"phi ptr [{instead.name}, %skip{k}], [{result.name}, %called{k}]"))

    def is_float(self, x: Value) -> Value:
        return x.has_type(float) | x.has_type(np.float64)

    def number(self, x: Value) -> Value:
        """The value of what must be a float or an integer."""
        self.require(self.is_float(x) | x.has_type(int))
        return self.call_unless(self.is_float(x), x, float, x).field(abi.FLOAT_VALUE, "double")

    def is_array(self, x: Value, ndim: int, flags: int = 0) -> Value:
        """Whether it is an array of native floats."""
        array = self.let("ptr", f"select {x.has_type(np.ndarray)}, {x}, {self.value(np.zeros(0, bool))}")
        char, order = (array.field(abi.DTYPE).field(offset, "i8") for offset in (abi.DTYPE_CHAR, abi.DTYPE_ORDER))
        layout = array.field(abi.NDIM, "i32").equals(ndim) & (array.field(abi.FLAGS, "i32") & flags).equals(flags)
        return layout & char.equals(ord("d")) & order.equals(ord("="))

    def array(self, x: Value, shape: tuple[int, ...]) -> Value:
        """A packed copy of what must be an array of floats with this shape."""
        self.require(self.is_array(x, len(shape)))
        for axis, length in enumerate(shape):
            self.require(x.field(abi.SHAPE).field(8 * axis, "i64").equals(length))
        return self.call(np.ndarray.copy, x)

    def require_text(self, x: Value, text: Value) -> None:
        self.require(x.equals(text) | x.has_type(str))
        self.require(self.api("PyObject_RichCompareBool", x, text, self.value(_PY_EQ, "i32")).equals(1))

    def dictionary(self, items: dict[str, Value], base: Value | None = None) -> Value:
        """`base | items`."""
        result = self.api("PyDict_Copy", base) if base else self.api("PyDict_New")
        for name, x in items.items():
            self.api("PyDict_SetItem", result, name, x)
        return result

    def slot(self, owner: Value, form: type, name: str) -> Value:
        return owner.field(abi.slot_offset(form, name))

    def set_slot(self, owner: Value, form: type, name: str, x: Value) -> None:
        self._own(self.slot(owner, form, name))
        self.lines += [f"call void @Py_IncRef({x})", f"store {x}, {owner.address(abi.slot_offset(form, name))}"]

    def finish(self, result: Any) -> Callable[..., jit.Kernel]:
        """Compile. Returns `bind(ordinary, positional, **bound)`, which makes a function that takes the parameters
        named in the tuple `positional` by place as well as by keyword.
        """
        result = self.value(result)
        lines = [
            "define ptr @entry(ptr %self, ptr %args, i64 %count, ptr %keywords) nounwind {",
            *[f"%stack = alloca ptr, i64 {self.depth}", "%outcome = alloca ptr", "store ptr null, ptr %outcome"],
            *[*self.lines, f"call void @Py_IncRef({result})", f"store {result}, ptr %outcome"],
            *[f"br label %{self.way_out}", *self.exits, _LEAVE],
            f"%passed = call ptr @PyObject_Vectorcall({self.ordinary}, ptr %args, i64 %count, ptr %keywords)",
            *["ret ptr %passed", "}", _FIND],
            *(f"declare {kind.replace(' (', f' @{name}(', 1)}" for name, kind in _API.items()),
        ]
        # The time goes to the functions that it calls, so optimising would only make compiling four times as slow.
        code = jit.Compiled("\n".join(lines), _API, keywords=True, optimise=False)
        names, constants = list(self.bound), self.constants

        def bind(ordinary: Callable[..., Any], positional: tuple[str, ...], **bound: Any) -> jit.Kernel:
            return code.function(ordinary, positional, *map(bound.get, names), constants)

        return bind
