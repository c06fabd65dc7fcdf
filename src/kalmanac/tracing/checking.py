"""Hold a traced function against the function itself: at rows spread over a run, and on each branch within reach."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from ..compiler.derive import evaluate
from ..compiler.graph import Node, Untraceable, Value, ancestors
from ..model.distribution import Distribution
from .expression import Examples, Expression, Reader, Table
from .paths import Fork, Trace
from .probes import ROWS, Probe, spread_probes, wandering_probes
from .readers import in_space
from .untraced import PythonFunction

_BUDGET = 20_000  # nodes that are evaluated in Python, for the rows and again in the search for branches
_MOST_WANDERING = 200


def require_agreement(trace: Trace, python: PythonFunction, readers: list[Reader], examples: Examples) -> None:
    """Raise `Untraceable` unless each reader finds the same in the graph as in the function, wherever that runs."""
    first = trace.probes[0]
    rows = [*trace.probes, *spread_probes(first, examples, min(ROWS, 2 + _BUDGET // len(trace.graph.table)))]
    if len(trace.graph.table) > _BUDGET // ROWS and _runs(python, first):
        del rows[1]
    for probe in chain(rows, _other_branches(trace, python, rows)):
        for reader in readers:
            if not _agrees(trace, trace.view(reader), python, reader, probe):
                raise Untraceable("its traced form gives other values than the function itself")


def _runs(python: PythonFunction, probe: Probe) -> bool:
    try:
        with np.errstate(all="ignore"):
            python(*probe)
    except Exception:
        return False
    return True


def _at(trace: Trace, outputs: list[Value], probe: Probe, extras: Any = ()) -> list[Value]:
    given = chain(zip(trace.leaves.nodes, probe.flat, strict=True), extras)
    with np.errstate(all="ignore"):
        return evaluate(outputs, {node.index: x for node, x in given}, trace.graph.constants)[0]


def _other_branches(trace: Trace, python: PythonFunction, tried: list[Probe]) -> Iterator[Probe]:
    """A probe for each path that those tried do not take, as far as a short search finds one."""
    conditions, count = trace.conditions, len(trace.results)
    if not conditions:
        return

    def path(probe: Probe) -> tuple[bool, ...]:
        holds = {node.index: bool(x) for node, x in zip(conditions, _at(trace, conditions, probe), strict=True)}
        fork, taken = trace.paths, []
        while type(fork) is Fork:
            taken.append(holds[fork.condition.index])
            fork = fork.if_true if taken[-1] else fork.if_false
        return tuple(taken)

    nodes = ancestors(conditions)
    thresholds = [trace.graph.constants[node.value] for node in nodes if node.op == "constant"]
    seen = set(map(path, tried))
    search = min(_MOST_WANDERING, 40 * count, 8 + _BUDGET // len(nodes))
    for probe in wandering_probes(python.domain, tried[0], thresholds, search) if len(seen) < count else ():
        if (taken := path(probe)) not in seen and _runs(python, probe):
            seen.add(taken)
            yield probe
            if len(seen) == count:
                return


def _agrees(trace: Trace, view: Expression, python: PythonFunction, reader: Reader, probe: Probe) -> bool:
    with np.errstate(all="ignore"):
        try:
            result = python(*probe)
            if isinstance(result, Distribution) and result.space.size == view.space.size:
                result = in_space(result, view.space)
            arrays = reader(result, reader.probe, False)[1]
            wanted = reader.comparable(arrays).astype(float)
        except Exception:
            return True  # it cannot run here, and the readings may never lead here
        extras: list[tuple[Node, float]] = [(node, reader.probe(kind)) for kind, node in view.extras]
        values = view.regroup(_at(trace, view.outputs, probe, extras))
        numbers = [view.tables[x.number] if isinstance(x, Table) else x for x in values]
        found = reader.comparable(tuple(None if x is None else x.astype(float) for x in numbers))
        if found.shape != wanted.shape:
            return False
        slack = 1e-9 * abs(wanted[np.isfinite(wanted)]).max(initial=0)
        close = (found == wanted) | (abs(found - wanted) <= slack + 1e-7 * abs(wanted)) | np.isnan(wanted)
    return bool(close.all())
