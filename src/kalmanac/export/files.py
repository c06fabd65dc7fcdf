"""The text of the header and of the source file."""

import math
from collections.abc import Callable

import numpy as np

from ..compiler.graph import Node
from ..methods.kalman.filter import KalmanFilter
from ..model.space import Space
from . import avr, programs
from .names import safe
from .printer import BY_WIDTH, WIDTHS, FunctionPrinter, spelled
from .programs import CFunction, Form

Writer = Callable[[CFunction], None]


def fields(space: Space, errors: bool = False) -> str:
    labels = [safe(label) or "unnamed" for label in space.labels(errors)]
    kinds = [type(f.manifold).__name__ for f in space.fields for _ in f.manifold.labels(f.name, errors)]
    notes = {"Circle": " (radians)", "SO3": " (rotation vector, body frame)" if errors else " (quaternion)"}
    return "\n".join(
        f"  [{i}] {label}{notes.get(kind, '')}" for i, (label, kind) in enumerate(zip(labels, kinds, strict=True))
    )


def _comment(text: str) -> str:
    first, *rest = text.split("\n")
    if not rest:
        return f"/* {first} */"
    return "\n".join([f"/* {first}", *(f" * {line}".rstrip() for line in rest), " */"])


class CFiles:
    def __init__(self, name: str, form: Form, start: np.ndarray) -> None:
        self.name, self.form, self.real = name, form, "float" if form.single else "double"
        self.prototypes: list[str] = []
        self.definitions: list[str] = []
        self.called: set[str] = set()
        members = form.members
        cleared = {key: len(places) for key, places in members.items() if key in ("u", "doubts")}
        lines = [f"for (int i = 0; i < {size}; i++) s->{key}[i] = 0;" for key, size in cleared.items()]
        for key in ("mean", "d", "u"):
            values = enumerate(start[members[key]].tolist())
            lines += [f"s->{key}[{i}] = {spelled(x, form.single)};" for i, x in values if x or key != "u"]
        lines += [f"s->{key} = 0;" for key in ("t", "coupled") if key in members]
        self._publish("Start from the model's prior, at time zero.", f"void {name}_init({name}_t *s)", lines)

    def add(
        self, suffix: str, about: str, kalman: KalmanFilter, write: Writer, writes: bool = True, unrolls: bool = True
    ) -> None:
        """One that `unrolls` does so if the form allows. If that is in groups, loops stand by for a coupled belief."""
        name, result = f"{self.name}_{suffix}", "int" if writes else "void"
        parameters, body = self._written(CFunction(kalman, self.form, unrolls, writes), write)
        declarations = ", ".join(parameters.values())
        if unrolls and self.form.is_split:
            general = f"{self.name}_coupled_{suffix}"
            _, loops = self._written(CFunction(kalman, self.form, False, writes), write)
            self._define(f"static {result} {general}({declarations})", loops)
            call = f"{general}({', '.join(parameters)});"
            handover = [f"return {call}"] if writes else [call, "return;"]
            body = ["if (s->coupled != 0) {", *("    " + line for line in handover), "}", *body]
        self._publish(about, f"{result} {name}({declarations})", body)

    def _written(self, function: CFunction, write: Writer) -> tuple[dict[str, str], list[str]]:
        """The declaration of each parameter, by name, and the body."""
        write(function)
        printer = FunctionPrinter(function)
        body = printer.body()
        self.called |= printer.functions
        parameters = {"s": f"{'' if function.stored.memory.writable else 'const '}{self.name}_t *s"}
        for argument in function.program.arguments[1:]:
            if isinstance(argument, Node):
                word, used = function.numbers[argument.index], argument.index in printer.needed
                parameters[word] = f"{self.real} {word}"
            elif argument in function.known:
                continue
            else:
                word, used = argument.name, argument in printer.needed
                size = math.prod(map(int, argument.shape))
                parameters[word] = f"{'' if argument.writable else 'const '}{self.real} {word}[{size}]"
            if not used:
                body = [f"(void){word};", *body]
        return parameters, body

    def _publish(self, about: str, head: str, body: list[str]) -> None:
        self.prototypes.append(f"{_comment(about)}\n{head};")
        self._define(head, body)

    def _define(self, head: str, body: list[str]) -> None:
        self.definitions.append("\n".join([head + " {", *("    " + line for line in body), "}"]))

    def header(self, what: str) -> str:
        name, upper, real = self.name, self.name.upper(), self.real
        space, members = self.form.layout.space, self.form.members
        size = sum(map(len, members.values())) * (4 if self.form.single else 8)
        errors = ""
        if space.size != space.dims:
            errors = f"\n\nThe covariance's rows and columns:\n{fields(space, errors=True)}"
        optional = ""
        if "doubts" in members:
            optional += f"\n    {real} doubts[{len(members['doubts'])}]; /* what tells wild readings from a jump */"
        if "coupled" in members:
            optional += f"\n    {real} coupled; /* whether set has correlated states that the model keeps apart */"
        prototypes = "\n\n".join(self.prototypes)
        overview = (
            f"{name}: an {what}, generated by kalmanac. Do not edit.\n\nThe mean:\n{fields(space)}{errors}\n\n"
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
    {real} t; /* the sum of every dt; set it if the model's functions take t */{optional}
}} {name}_t;

{prototypes}

#ifdef __cplusplus
}}
#endif

#endif
"""

    def code(self, needs_double: str | None) -> str:
        """`needs_double` is the reason, if there is one, why a float's 32 bits would not do."""
        single, definitions = self.form.single, "\n\n".join(self.definitions)
        parts = [f'/* Generated by kalmanac. Do not edit: see {self.name}.h. */\n#include "{self.name}.h"']
        parts.append("#include <math.h>" if single else "#include <float.h>\n#include <math.h>")
        if needs_double:
            parts.append(f'#if DBL_MANT_DIG < 53\n#error "a double has only 32 bits here, and {needs_double}"\n#endif')
        parts += [text for macro, text in {BY_WIDTH: WIDTHS, avr.TABLE: avr.TABLES}.items() if macro in definitions]
        if lines := avr.missing_functions(self.called, self.name, single):
            parts.append("\n".join(lines))
        return "\n\n".join([*parts, definitions]) + "\n"
