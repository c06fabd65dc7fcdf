"""Single calls on a large state, where to copy the triangle takes longer than the step.

States are values, so each call works in place on a copy. But a motion that touches only the first few states changes
only that strip of the triangle, so the state that it leaves holds the strip, and shares the rest with an earlier one.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ...compiler import jit
from ...compiler.cache import kept, kernel
from ...compiler.entry import REFUSED
from ...compiler.graph import minimum
from ...compiler.program import Program, View
from ...engine.fields import Fields
from ...linalg.looped import Looped
from .layout import StateLayout

FEWEST_SHARED = 160  # states. A smaller triangle is copied in less time than Python takes to share it


class SharedState:
    """The vector `earlier`, but for its `own` numbers: the strip of the triangle, and all that is no triangle."""

    __slots__ = ("earlier", "own", "strip")

    def __init__(self, earlier: np.ndarray, own: np.ndarray, strip: Strip) -> None:
        self.earlier, self.own, self.strip = earlier, own, strip

    def __array__(self, dtype: object = None, copy: bool | None = None) -> np.ndarray:
        whole = jit.checked(self.strip.copy(self.earlier))
        self.strip.lay(self.own, whole)
        return whole

    def __getitem__(self, part: slice) -> np.ndarray:
        """What comes before the triangle, such as the mean, is at hand."""
        return self.own[part] if part.stop <= self.strip.start else self.__array__()[part]

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self.__array__(),)


class Strip:
    """The first `width` entries in each column of U, which are all that the first `width` states depend on."""

    def __init__(self, layout: StateLayout, width: int) -> None:
        self.start, self.copy = layout.columns.start, _copy(layout, False)
        self.cut, self.lay = _cut(layout, width), _lay(layout, width)
        self.blanks: list[np.ndarray] = []  # states to work in, whose triangle is zero outside the strip


def on_a_copy(layout: StateLayout, step: jit.Kernel) -> jit.Kernel:
    """From a kernel that works in place, one that returns the new state."""
    copy = _copy(layout, False)

    def call(constants: np.ndarray, state: object, *arguments: object) -> np.ndarray | int:
        if type(state) is SharedState:
            after = state.__array__()
        elif type(state) is np.ndarray:
            after = jit.checked((_copy(layout, True) if layout.is_doubting(state) else copy)(state))
        else:
            return REFUSED
        code = step(constants, after, *arguments)
        return after if code is None else code

    return call


def on_a_strip(layout: StateLayout, step: jit.Kernel, width: int) -> jit.Kernel:
    """The same for a motion that neither reads nor moves a state beyond the first `width`.

    It is given a belief that agrees on those, and so cannot tell that the rest of the triangle is missing.
    """
    strip, in_full = kept((Strip, layout, width), lambda: Strip(layout, width)), on_a_copy(layout, step)

    def call(constants: np.ndarray, state: object, *arguments: object) -> SharedState | np.ndarray | int:
        if type(state) is SharedState and state.strip is strip:
            earlier, own = state.earlier, state.own
        elif type(state) is np.ndarray and not layout.is_doubting(state):  # a challenger moves too
            earlier, own = state, jit.checked(strip.cut(state))
        else:
            return in_full(constants, state, *arguments)
        try:
            blank = strip.blanks.pop()
        except IndexError:
            blank = np.zeros(layout.size)
        strip.lay(own, blank)
        if (code := step(constants, blank, *arguments)) is not None:
            return code
        own = jit.checked(strip.cut(blank))
        strip.blanks.append(blank)
        return SharedState(earlier, own, strip)

    return call


@kernel
def _copy(layout: StateLayout, is_doubting: bool) -> Program:
    p = Program()
    state, twin = layout.fields.views(p.array("state", (layout.size,))), layout.fields.views(p.result(layout.size))
    for name in layout.fields.shapes if is_doubting else _unchallenged(layout):
        if name.endswith("columns"):
            Looped(p, jit.most_lanes()).copy_triangle(state[name], twin[name])
        else:
            _copy_field(p, state[name], twin[name])
    return p


@kernel
def _cut(layout: StateLayout, width: int) -> Program:
    p, own = Program(releases_gil=False), _own_fields(layout, width)
    _copy_own(p, layout.fields.views(p.array("state", (layout.size,))), own.views(p.result(own.size)), own)
    return p


@kernel
def _lay(layout: StateLayout, width: int) -> Program:
    p, own = Program(releases_gil=False), _own_fields(layout, width)
    source = own.views(p.array("own", (own.size,)))
    _copy_own(p, source, layout.fields.views(p.array("state", (layout.size,), writable=True)), own)
    return p


def _unchallenged(layout: StateLayout) -> list[str]:
    """The fields that mean something while no reading is in doubt."""
    return [name for name in layout.fields.shapes if not name.startswith("challenger_")]


def _own_fields(layout: StateLayout, width: int) -> Fields:
    shapes = {name: layout.fields.shapes[name] for name in _unchallenged(layout)}
    return Fields(**shapes | {"columns": (layout.space.dims, width)})


def _copy_own(p: Program, source: dict[str, View], target: dict[str, View], own: Fields) -> None:
    for name in own.shapes:
        if name != "columns":
            _copy_field(p, source[name], target[name])
    (n, width), lanes = own.shapes["columns"], jit.lane_count()
    for j in p.loop(n):
        for left in range(0, width, lanes):
            count = minimum(j, width) - left
            entries = source["columns"].at(j, left).load_first(count, lanes)
            target["columns"].at(j, left).store_first(entries, count, lanes)


def _copy_field(p: Program, source: View, target: View) -> None:
    source, target, lanes = source.flat(), target.flat(), jit.most_lanes()
    (size,) = source.shape
    for i in p.loop(0, size, lanes):
        target.at(i).store_first(source.at(i).load_first(size - i, lanes), size - i, lanes)
