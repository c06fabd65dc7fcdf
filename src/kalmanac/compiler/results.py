"""The arrays that generated code returns.

NumPy takes longer to make and free a small array than a filter takes to fill it, and a large one's fresh pages are
slow to touch. So, as `zip` does with its tuple, the code keeps its last results, and fills one again if nothing else
refers to it and it is just as it was made.
"""

import math

import numpy as np

from . import abi, memory
from .addresses import Needs, pointer

NEW_ARRAY = "declare ptr @kalmanac_new_array(ptr, i32, ptr, i32, ptr, ptr, i32, i32, ptr)"
_MOST_REUSED = 1 << 21  # numbers in an array


class ResultArray:
    """One place in the code that needs an array of floats."""

    def __init__(self, name: str, shape: tuple[int, ...]) -> None:
        self.name = name
        self.shape = shape
        # The last result is often still in use, and a large one may be shared by its successor.
        self.spares = 2 if math.prod(shape) < memory.SMALLEST else 3

    def definition(self, needs: Needs) -> str:
        """The IR of `ptr @name()`, which gives an array to fill, or null."""
        ndim, lengths = len(self.shape), ", ".join(f"i64 {length}" for length in self.shape)
        layout = f"i32 {ndim}, ptr @{self.name}.shape, i32 {np.dtype(float).num}, ptr null, ptr null, i32 0, i32 0"
        body = [f"%made = call ptr @kalmanac_new_array(ptr {pointer(np.ndarray)}, {layout}, ptr null)"]
        if abi.HAS_GIL and math.prod(self.shape) <= _MOST_REUSED:
            places = [f"ptr %place{i}" for i in range(self.spares)]
            head = [f"%places = {needs.address('objects', self.spares)}"]
            head += [f"%place{i} = getelementptr ptr, ptr %places, i64 {i}" for i in range(self.spares)]
            body = head + [line for i, place in enumerate(places) for line in self._reuse(f"spare{i}", place)] + body
            body += ["%failed = icmp eq ptr %made, null", "br i1 %failed, label %done, label %keep", "keep:"]
            body += [f"%aged{i} = load ptr, {place}" for i, place in enumerate(places)]
            body += [f"store ptr %aged{i}, {place}" for i, place in enumerate(places[1:])]
            body += ["call void @Py_IncRef(ptr %made)", f"store ptr %made, {places[0]}"]
            body += [f"call void @Py_DecRef(ptr %aged{len(places) - 1})", "br label %done", "done:"]
        constant = f"@{self.name}.shape = private constant [{ndim} x i64] [{lengths}]"
        return "\n".join([constant, f"define internal ptr @{self.name}() nounwind {{", *body, "ret ptr %made", "}"])

    def _reuse(self, spare: str, place: str) -> list[str]:
        """Return the spare if it passes every test. A place holds None at first, which fails the first."""
        lines, fresh = [f"%{spare} = load ptr, {place}"], np.empty(self.shape)

        def load(base: str, offset: int, kind: str) -> str:
            x = f"%{spare}.{len(lines)}"
            lines.extend([f"{x}.at = getelementptr i8, ptr {base}, i64 {offset}", f"{x} = load {kind}, ptr {x}.at"])
            return x

        def require(base: str, offset: int, kind: str, wanted: object) -> None:
            x = load(base, offset, kind)
            lines.append(f"{x}.holds = icmp eq {kind} {x}, {wanted}")
            lines.extend([f"br i1 {x}.holds, label {x}.passed, label %{spare}.failed", f"{x[1:]}.passed:"])

        array = f"%{spare}"
        require(array, abi.REFERENCES, "i64", 1)
        require(array, abi.WEAK_REFERENCES, "ptr", "null")
        require(array, abi.DTYPE, "ptr", pointer(fresh.dtype))
        require(array, abi.FLAGS, "i32", fresh.flags.num)  # it is packed and writable, and owns its memory
        require(array, abi.NDIM, "i32", fresh.ndim)
        shape = load(array, abi.SHAPE, "ptr")
        for axis, length in enumerate(self.shape):
            require(shape, 8 * axis, "i64", length)
        return [*lines, f"call void @Py_IncRef(ptr {array})", f"ret ptr {array}", f"{spare}.failed:"]
