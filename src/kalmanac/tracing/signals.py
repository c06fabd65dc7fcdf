"""A log density's slopes and curvature in its *signals*: the few values through which it depends on the state.

In `Poisson(np.exp(level + season))` the signal is the sum. Curvature is taken no further back than that, so that a
reading never seems to tell of a direction that it does not see.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..compiler.derive import Evaluation, Tangent
from ..compiler.graph import FLOAT, Node, Value, ancestors, is_zero


class Expansion(NamedTuple):
    """Minus the Hessian has `curvatures` on its diagonal, and `couplings` below it unless those are all zero."""

    log_density: np.ndarray
    signals: np.ndarray
    scores: np.ndarray
    curvatures: np.ndarray
    couplings: np.ndarray | None


class _Dependence:
    """A node's root is the earliest one through which all its dependence on the state passes."""

    def __init__(self, log_density: Value, state: np.ndarray, reading: Sequence[Node]) -> None:
        self.nodes = ancestors([log_density])
        self.reading = {node.index for node in reading}
        self.on_reading = set(self.reading)
        self.roots: dict[int, Node] = {node.index: node for node in state}
        for node in self.nodes:
            if any(arg.index in self.on_reading for arg in node.args):
                self.on_reading.add(node.index)
            if sources := self.sources(node):
                self.roots[node.index] = sources[0] if len(sources) == 1 and sources[0].kind == FLOAT else node
        self.mixed = [node for node in self.nodes if node.index in self.on_reading and node.index in self.roots]

    def sources(self, node: Node) -> list[Node]:
        return _distinct([self.roots[arg.index] for arg in node.args if arg.index in self.roots])

    def scalars(self, nodes: list[Node]) -> list[Node]:
        """With each array or condition replaced by what it is made from."""
        return _distinct([x for n in nodes for x in ([n] if n.kind == FLOAT else self.scalars(self.sources(n)))])

    def signals(self) -> list[Node]:
        """The roots of what meets the reading."""
        met = [arg for node in self.mixed for arg in node.args if arg.index not in self.on_reading]
        return self.needed(self.scalars([self.roots[x.index] for x in met if x.index in self.roots]))

    def needed(self, signals: list[Node]) -> list[Node]:
        """Without those that are functions of the others, as a normaliser is, unless they are a reading's middle."""
        errors = [x for x in self.mixed if x.op == "sub" and any(arg.index in self.reading for arg in x.args)]
        middles = {root.index for error in errors for root in self.sources(error)}
        chosen, covered = {x.index for x in signals}, set()
        for node in self.nodes:
            moving = [arg.index for arg in node.args if arg.index in self.roots]
            if moving and all(i in chosen or i in covered for i in moving):
                covered.add(node.index)
        return [x for x in signals if x.index in middles or x.index not in covered]

    @property
    def has_kinks(self) -> bool:
        return any(node.op in ("fabs", "lt", "le") for node in self.mixed)


def _distinct(nodes: list[Node]) -> list[Node]:
    return list({node.index: node for node in nodes}.values())


def _slopes(outputs: list[Value], signals: list[Node]) -> tuple[Evaluation, list[Tangent]]:
    seeds = {node.index: {i: 1.0} for i, node in enumerate(signals)}
    at = Evaluation(outputs, {}, None, seeds)
    return at, at.tangents(seeds)


def expand(log_density: Value, state: np.ndarray, reading: Sequence[Node]) -> Expansion | None:
    """Of an expression in these symbols. None if it has only kinks where curvature should be."""
    graph = _Dependence(log_density, state, reading)
    signals = graph.signals() or [state[0]]
    while True:
        at, (tangent,) = _slopes([log_density], signals)
        values = [at.values.get(node.index, node) for node in signals]
        scores = [tangent.get(i, 0.0) for i in range(len(signals))]
        rows = _slopes(scores, values)[1]
        flat = [x for i, x in enumerate(signals) if is_zero(rows[i].get(i, 0.0)) and not is_zero(scores[i])]
        if not flat:
            break
        if graph.has_kinks:
            return None
        if not (inner := {x.index for x in flat if x.args}):
            break
        # The density is linear in these, as in a log probability, so its curvature lies further back.
        earlier = [x for each in signals for x in (graph.sources(each) if each.index in inner else [each])]
        signals = graph.needed(graph.scalars(earlier))
    couplings = None
    for i, row in enumerate(rows):
        for j in filter(i.__gt__, row):
            couplings = np.full((len(rows), len(rows)), 0.0, object) if couplings is None else couplings
            couplings[i, j] = -row[j]
    curvatures = [-row.get(i, 0.0) for i, row in enumerate(rows)]
    return Expansion._make([*(np.array(x, object) for x in (at.outputs, values, scores, curvatures)), couplings])
