"""`export_c`: one header and one source file."""

import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from ..compiler.c import SINGLE_RANGE, CPrinter, number
from ..compiler.graph import Node
from ..compiler.program import Memory
from ..engine.method import Gate
from ..errors import DataError, ModelError, SlowModelWarning
from ..methods.gaussian import GaussianMethod
from ..methods.kalman.filter import KalmanFilter
from ..methods.kalman.layout import StateLayout
from ..model.model import CLOCK, Model, require_model, title
from ..model.space import Space
from ..model.switching import Switching
from ..run.verbs import settings
from ..tracing.function import TracedModel
from . import programs
from .inputs import examples
from .names import distinct, prefix, safe


def export_c(
    model: Model,
    name: str,
    directory: Any,
    *,
    method: Any = None,
    gate: Any = None,
    dtype: Any = float,
    inputs: Any = None,
) -> tuple[Path, Path]:
    """Write the filter as `name.h` and `name.c`: C99 with no heap, no globals and nothing but math.h.

    Returns both paths. `dtype` is `float` for C's double, or `np.float32` for C's float. `inputs` has an example value
    of any input that is an array, by name; one left out is taken to be a number if the function allows that.
    The C is the textbook filter, as with `iterations=1`: it has no solver.

    >>> from tempfile import TemporaryDirectory
    >>> model = km.Model(km.Gaussian(0, var=1), km.RandomWalk(diffusion=1), lambda x: km.Gaussian(x, var=1))
    >>> with TemporaryDirectory() as folder:
    ...     [path.name for path in km.export_c(model, "level", folder)]
    ['level.h', 'level.c']
    """
    name, given = prefix(name), dict(inputs or {})
    method, gate = settings(method, gate)
    single = _is_single(dtype)
    _require_exportable(model, method, single)
    signatures = [model.motion_signature, *model.sensor_signatures.values()]
    names = distinct({key for asked in signatures for key in asked.names if key not in CLOCK}, "input")
    if unused := given.keys() - names.keys():
        raise DataError(f"inputs has {unused.pop()!r}, which no function asks for")
    motion, sensors = _filters(model, method, gate, given)
    if single and any(each.flows for each in motion.motions):
        raise ModelError(
            "a Continuous motion needs double for its error control: leave dtype out, or write the step itself"
        )

    source = _CFiles(name, motion, motion.prior, single)
    source.add("set", "Start from a mean and a covariance (row by row), and keep the time.", motion, programs.restart)
    about = "Make one step of the motion, whatever dt is, unless it is zero." if model.stepwise else "Move on by dt."
    source.add("predict", about, motion, programs.predict, names)
    words = distinct(filter(None, sensors), "sensor")
    for key, kalman in sensors.items():
        about = f"Take in a reading, in which NAN marks a missing component:\n{_fields(kalman.sensors[key].space)}"
        source.add("update" if key is None else f"update_{words[key]}", about, kalman, programs.update, names)
    size, dims = motion.space.size, motion.space.dims
    source.add("mean", f"Write the {size} numbers of the mean.", motion, programs.mean, writes=False)
    source.add("cov", f"Write the {dims} x {dims} covariance, row by row.", motion, programs.cov, writes=False)

    gated = "" if not gate else ", with gates" if isinstance(gate, dict) else f", gated at {gate}"
    header, code = source.header(f"{type(method).__name__} Kalman filter{gated}"), source.code()
    Path(directory).mkdir(parents=True, exist_ok=True)
    paths = Path(directory, f"{name}.h"), Path(directory, f"{name}.c")
    for path, text in zip(paths, (header, code), strict=True):
        path.write_text(text, "ascii")
    return paths


def _filters(
    model: Model, method: Any, gate: Gate, given: dict[str, Any]
) -> tuple[KalmanFilter, dict[str | None, KalmanFilter]]:
    """The motion's, and each sensor's. A function that would run as Python is refused."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", SlowModelWarning)
        try:
            traced = TracedModel(model)
            moves = model.motion and examples(model, model.motion, "motion", model.motion_signature, given)
            asked = {
                key: examples(model, function, title(key), model.sensor_signatures[key], given)
                for key, function in model.sensors.items()
            }
            KalmanFilter(traced, method, gate, None, asked)  # with every sensor in view, this settles the layout
            motion = KalmanFilter(traced, method, gate, moves, {})
            sensors = {key: KalmanFilter(traced, method, gate, None, {key: own}) for key, own in asked.items()}
        except SlowModelWarning as warning:
            raise ModelError(str(warning).replace("runs as Python, which is far slower,", "cannot become C,")) from None
    return motion, sensors


def _is_single(dtype: Any) -> bool:
    if not any(dtype == each for each in (float, np.float64, np.float32, "double", "float64", "float", "float32")):
        raise ModelError(f"dtype must be float, for C's double, or np.float32, for C's float, not {dtype!r}")
    return dtype in ("float", "float32") if isinstance(dtype, str) else dtype == np.float32


def _require_exportable(model: Any, method: Any, single: bool) -> None:
    require_model(model)
    if not isinstance(method, GaussianMethod):
        raise ModelError("only km.Extended() and km.Unscented() can be exported")
    if model.constraints or isinstance(model.motion, Switching):
        raise ModelError("constraints and Switching cannot be exported: export the model without them")
    if single and getattr(method, "alpha", 1) < 0.1:
        raise ModelError("sigma points that close together are lost in a float's rounding: use alpha=0.1 or more")


def _fields(space: Space, errors: bool = False) -> str:
    labels = [safe(label) or "unnamed" for label in space.labels(errors)]
    kinds = [type(f.manifold).__name__ for f in space.fields for _ in f.manifold.labels(f.name, errors)]
    notes = {"Circle": " (radians)", "SO3": " (rotation vector, body frame)" if errors else " (quaternion)"}
    return "\n".join(
        f"  [{i}] {label}{notes.get(kind, '')}" for i, (label, kind) in enumerate(zip(labels, kinds, strict=True))
    )


def _members(layout: StateLayout) -> dict[str, range]:
    """The struct's members, and their places in a state vector."""
    places, spans = range(layout.size), layout.fields.spans
    members = {"mean": places[spans["mean"]], "d": places[spans["weights"]], "u": places[spans["columns"]]}
    members["t"] = range(layout.size, layout.size + 1)
    if layout.may_doubt:
        members["doubts"] = places[spans["challenge"].start :]
    return members


class _Printer(CPrinter):
    """Spells the state as a struct, and the model's numbers as literals."""

    def __init__(self, function: programs.CFunction, single: bool) -> None:
        self.members, self.constants = _members(function.filter.layout), function.filter.constants
        statements = function.program.blocks[0]
        loaded = {(s[1].index, s[2], s[4]) for s in statements if s[0] == "load"}

        def is_idle(node: Node, memory: Memory, _start: Node, shift: int) -> bool:
            """Whether a store is to a place that the struct lacks, or of what is there already."""
            return self._member(memory, shift) == "" or (node.index, memory, shift) in loaded

        statements[:] = [s for s in statements if s[0] != "store" or not is_idle(*s[1:5])]
        super().__init__(function.program, single, function.numbers)
        self.tabled = False

    def _member(self, memory: Memory, shift: int) -> str | None:
        """The member at a place in the state, "" if that place has none, or None for any other memory."""
        return next((key for key, span in self.members.items() if shift in span), "") if memory.name == "s" else None

    def place(self, memory: Memory, start: Node, shift: int) -> str:
        if member := self._member(memory, shift):
            return "s->t" if member == "t" else f"s->{member}[{self.index(start, shift - self.members[member].start)}]"
        self.tabled |= memory.name == "constants"
        return super().place(memory, start, shift)

    def print_load(self, node: Node, memory: Memory, start: Node, shift: int) -> None:
        if memory.name == "constants" and start.op == "literal":
            self.names[node.index] = self.number(self.constants[shift])
        else:
            super().print_load(node, memory, start, shift)


def _comment(text: str) -> str:
    first, *rest = text.split("\n")
    if not rest:
        return f"/* {first} */"
    return "\n".join([f"/* {first}", *(f" * {line}".rstrip() for line in rest), " */"])


class _CFiles:
    def __init__(self, name: str, kalman: KalmanFilter, start: np.ndarray, single: bool) -> None:
        self.name, self.kalman, self.single = name, kalman, single
        self.real = "float" if single else "double"
        self.is_diffuse, self.members = kalman.layout.is_diffuse(start), _members(kalman.layout)
        self._require_range(start)
        cleared = {key: len(places) for key, places in self.members.items() if key in ("u", "doubts")}
        lines = [f"for (int i = 0; i < {size}; i += 1) s->{key}[i] = 0;" for key, size in cleared.items()]
        for key in ("mean", "d", "u"):
            values = enumerate(start[self.members[key]])
            lines += [f"s->{key}[{i}] = {number(x, single)};" for i, x in values if x or key != "u"]
        lines.append("s->t = 0;")
        self.functions = [("Start from the model's prior, at time zero.", f"void {name}_init({name}_t *s)", lines)]

    def _require_range(self, values: np.ndarray) -> None:
        if self.single and (largest := abs(values[np.isfinite(values)]).max(initial=0)) > SINGLE_RANGE[1]:
            raise ModelError(
                f"the model has the number {largest:.3g}, which is too large for a float: change its units"
            )

    def add(
        self, suffix: str, about: str, kalman: KalmanFilter, write: Any, *options: Any, writes: bool = True
    ) -> None:
        self._require_range(kalman.constants)
        function = programs.CFunction(kalman, self.single, self.is_diffuse, writes)
        write(function, *options)
        printer = _Printer(function, self.single)
        body = printer.body()
        parameters = [f"{'' if writes else 'const '}{self.name}_t *s"]
        for argument in function.program.arguments[1:]:
            if isinstance(argument, Node):
                word, used = function.numbers[argument.index], argument.index in printer.needed
                parameters.append(f"{self.real} {word}")
            elif argument.name == "constants":
                continue
            else:
                word, used = argument.name, argument in printer.needed
                size = math.prod(map(int, argument.shape))
                parameters.append(f"{'' if argument.writable else 'const '}{self.real} {word}[{size}]")
            if not used:
                body = [f"(void){word};", *body]
        if printer.tabled:
            numbers = [number(x, self.single) for x in kalman.constants]
            rows = ["    " + ", ".join(numbers[i : i + 4]) + "," for i in range(0, len(numbers), 4)]
            body = [f"static const {self.real} constants[] = {{", *rows, "};", *body]
        head = f"{'int' if writes else 'void'} {self.name}_{suffix}({', '.join(parameters)})"
        self.functions.append((about, head, body))

    def header(self, what: str) -> str:
        name, upper, real = self.name, self.name.upper(), self.real
        space, members = self.kalman.space, self.members
        size = sum(map(len, members.values())) * (4 if self.single else 8)
        errors = ""
        if space.size != space.dims:
            errors = f"\n\nThe covariance's rows and columns:\n{_fields(space, errors=True)}"
        doubts = ""
        if "doubts" in members:
            doubts = f"\n    {real} doubts[{len(members['doubts'])}]; /* what tells wild readings from a jump */"
        prototypes = "\n\n".join(f"{_comment(about)}\n{head};" for about, head, _ in self.functions)
        overview = (
            f"{name}: an {what}, generated by kalmanac. Do not edit.\n\nThe mean:\n{_fields(space)}{errors}\n\n"
            f"A {name}_t takes {size} bytes and holds everything. Matrices are row by row.\n"
            "Do not compile with -ffast-math: missing readings and faults are found by NAN."
        )
        return f"""{_comment(overview)}
#ifndef KALMANAC_{upper}_H
#define KALMANAC_{upper}_H

#ifdef __cplusplus
extern "C" {{
#endif

#define {upper}_MEAN_SIZE {space.size}
#define {upper}_COV_SIZE {space.dims**2}

/* What set, predict and update return. After a failure the filter is as it was. */
#define {upper}_OK {programs.OK}
#define {upper}_REJECTED {programs.REJECTED} /* the reading was outside the gate */
#define {upper}_FAILED ({programs.FAILED}) /* a bad argument, or the model gave no finite result */

typedef struct {{
    {real} mean[{len(members["mean"])}];
    {real} d[{len(members["d"])}]; /* the covariance is U diag(d) U', with U unit upper triangular */
    {real} u[{len(members["u"])}]; /* U above its diagonal, column by column */
    {real} t; /* the sum of every dt; set it if the model's functions take t */{doubts}
}} {name}_t;

{prototypes}

#ifdef __cplusplus
}}
#endif

#endif
"""

    def code(self) -> str:
        lines = [
            f"/* Generated by kalmanac. Do not edit: see {self.name}.h. */",
            f'#include "{self.name}.h"',
            "",
            "#include <math.h>",
        ]
        for _, head, body in self.functions:
            lines += ["", head + " {", *("    " + line for line in body), "}"]
        return "\n".join(lines) + "\n"
