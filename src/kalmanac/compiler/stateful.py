"""Built-in methods that advance an object's `_state` by a kernel, with no Python frame in between.

The interpreter takes about a microsecond over the few lines that this replaces, which is four times the filter's own
work. A call of any other form, or one that the kernel declines, goes to the ordinary method.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from . import jit
from .abi import DATA, TUPLE_ITEMS, TYPE
from .entry import pointer

_API = {
    "PyBytes_FromStringAndSize": "ptr (ptr, i64)",
    "PyNumber_Add": "ptr (ptr, ptr)",
    "PyObject_GetAttr": "ptr (ptr, ptr)",
    "PyObject_SetAttr": "i32 (ptr, ptr, ptr)",
    "PyObject_Vectorcall": "ptr (ptr, ptr, i64, ptr)",
    "PyTuple_Pack": "ptr (i64, ...)",
    "PyType_GenericAlloc": "ptr (ptr, i64)",
    "Py_DecRef": "void (ptr)",
    "Py_IncRef": "void (ptr)",
}
STATE, TIME, CALL = "_state", "_t", "_call"  # kept alive here, because the code holds their addresses


class _Writer:
    def __init__(self) -> None:
        self.lines = ["%stack = alloca ptr, i64 3"]

    def let(self, expression: str) -> str:
        self.lines.append(f"%t{len(self.lines)} = {expression}")
        return f"ptr %t{len(self.lines) - 1}"

    def load(self, base: str, offset: int) -> str:
        return self.let(f"load ptr, {self.let(f'getelementptr i8, {base}, i64 {offset}')}")

    def unless(self, test: str, *lines: str) -> None:
        k, flag = len(self.lines), self.let(test).removeprefix("ptr ")
        self.lines += [f"br i1 {flag}, label %on{k}, label %off{k}", f"off{k}:", *lines, f"on{k}:"]

    def call(self, function: str, *arguments: Any) -> str:
        """A function of Python's C API, which passes on an exception. Objects stand for their addresses."""
        typed = (x if str(x).startswith(("ptr ", "i64 ")) else f"ptr {pointer(x)}" for x in arguments)
        text = f"call {_API[function]} @{function}({', '.join(typed)})"
        if not text.startswith("call ptr"):
            self.lines.append(text if text.startswith("call void") else f"%t{len(self.lines)} = {text}")
            return ""
        self.unless(f"icmp ne {(result := self.let(text))}, null", "ret ptr null")
        return result

    def assign(self, owner: str, name: str, value: str) -> None:
        """Set an attribute, and give up our own reference to the value."""
        self.call("PyObject_SetAttr", owner, name, value)
        self.call("Py_DecRef", value)


@cache
def _code(reading_bytes: int | None) -> jit.Compiled:
    w, count = _Writer(), int(reading_bytes is not None)
    owner, kernel, constants, ordinary, extra, receipt = (w.load("ptr %self", TUPLE_ITEMS + 8 * i) for i in range(6))
    w.unless(f"icmp eq i64 %count, {count}", "br label %ordinary")
    w.unless("icmp eq ptr %keywords, null", "br label %ordinary")
    state, reading = w.call("PyObject_GetAttr", owner, STATE), w.load("ptr %args", 0) if count else ""
    for i, argument in enumerate((constants, state, reading)[: 2 + count]):
        w.lines.append(f"store {argument}, {w.let(f'getelementptr ptr, ptr %stack, i64 {i}')}")
    new = w.call("PyObject_Vectorcall", kernel, "ptr %stack", f"i64 {2 + count}", "ptr null")
    drop = (f"call void @Py_DecRef({x})" for x in (new, state))
    w.unless(f"icmp ne {w.load(new, TYPE)}, {pointer(int)}", *drop, "br label %ordinary")
    w.assign(owner, STATE, new)
    if count:
        kept = (
            w.call("PyBytes_FromStringAndSize", w.load(reading, DATA), f"i64 {reading_bytes}")
            if reading_bytes
            else reading
        )
        result = w.call("PyType_GenericAlloc", receipt, "i64 0")
        w.assign(result, CALL, w.call("PyTuple_Pack", "i64 5", extra, state, None, kept, None))
        spent = [state, kept] if reading_bytes else [state]
    else:
        time, result = w.call("PyObject_GetAttr", owner, TIME), f"ptr {pointer(None)}"
        w.assign(owner, TIME, w.call("PyNumber_Add", time, extra))
        w.call("Py_IncRef", result)
        spent = [state, time]
    for each in spent:
        w.call("Py_DecRef", each)
    w.lines += [f"ret {result}", "ordinary:"]
    w.lines.append("ret " + w.call("PyObject_Vectorcall", ordinary, "ptr %args", "i64 %count", "ptr %keywords"))
    declarations = [f"declare {kind.replace(' (', f' @{name}(', 1)}" for name, kind in _API.items()]
    head = "define ptr @entry(ptr %self, ptr %args, i64 %count, ptr %keywords) nounwind {"
    return jit.Compiled("\n".join([head, *w.lines, "}", *declarations]), _API, keywords=True)


def stepping(owner: Any, ordinary: Callable[..., Any], kernel: jit.Kernel, constants: Any, step: float) -> Any:
    """With no arguments, sets `_state` to `kernel(constants, _state)` and adds `step` to `_t`."""
    return _code(None).function(owner, kernel, constants, ordinary, step, None)


def reading(
    owner: Any, ordinary: Any, kernel: jit.Kernel, constants: Any, size: int, context: Any, receipt: type
) -> Any:
    """With one argument, sets `_state` to `kernel(constants, _state, argument)`. The kernel must take an array of
    `size` floats, or a float if that is 0. Returns a `receipt` whose `_call` is (context, the old state, None, the
    argument's bytes or the float, None).
    """
    return _code(8 * size).function(owner, kernel, constants, ordinary, context, receipt)
