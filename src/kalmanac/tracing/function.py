"""A user's function, read once. All that a method needs of it comes from that reading."""

from __future__ import annotations

import math
from collections.abc import Hashable
from functools import cached_property, lru_cache
from types import FunctionType
from typing import Any

import numpy as np

from ..compiler.graph import Oversized, TooLarge, Untraceable
from ..model.counts import COUNTS_REMEDY, Binomial, Poisson
from ..model.distribution import Distribution
from ..model.flow import Flowing, as_if_traced
from ..model.gaussian import Gaussian
from ..model.linear import Linear
from ..model.model import Model, ModelFunction, named, title
from ..model.space import Space
from ..model.student import StudentT
from ..model.switching import Switching
from .cache import keep, recall
from .checking import require_agreement
from .classes import ModelRebinder
from .expression import DENSE, Examples, Expression, Leaves, Name, Reader
from .fingerprint import fingerprint, lineage
from .lifting import lift, with_symbols
from .paths import Trace, is_ours
from .probes import first_probes, spread_probes
from .readers import Density, Draws, Moments, Moves, Values, plain_values, same_state
from .substep import FlowOf, Substep
from .turning import Undeclared, may_be_angle, undeclared
from .untraced import Impure, PythonFunction, PythonView, changed, warn_slow

# For a method that can call NumPy itself, compiling takes longer than it saves past any of these.
MOST_STATES, MOST_NODES, MOST_OUTPUTS = 256, 20_000, 600
_BAD_INDEX = "Or else an index is out of range there, or is not a whole number"
_moments = lru_cache(256)(Moments)


class TracedFunction:
    """`point` is a plausible state at which to try it. A motion must return the space that it takes.

    With `optional`, a function that is large or cannot be traced gets no graph and no warning. `compiles` is then
    false, and `python(x, arguments)` calls it as it is. `space` is that of its results either way.
    """

    _whole: Trace | None = None  # for readers that cannot take the `_trace` of only a part
    _failure: BaseException | None = None
    _calls_python = False

    def __init__(
        self,
        function: ModelFunction,
        role: str,
        domain: Space,
        point: np.ndarray,
        examples: Examples,
        moves: bool,
        optional: bool = False,
    ) -> None:
        self.name = Name.of(named(role, function), function)
        self.domain, self.returns, self.optional = domain, domain if moves else None, optional
        self._function = function
        self._views: dict[Hashable, Expression] = {}
        mark, self._numbers = lift(function) or (fingerprint(function, domain), [])
        key = "trace", mark, domain, moves, optional and MOST_STATES, _shapes(examples) if examples else ()
        self._trace: Trace | None = recall(key)
        if self._trace is None:
            self._read_afresh(point, examples, None if mark is None else key)
        else:
            self.probes = self._trace.probes
        if self._trace is not None and self._trace.indexes:
            self.name.remedy = f"{_BAD_INDEX}. {self.name.remedy}".removesuffix(". ")

    def _read_afresh(self, point: np.ndarray, examples: Examples, key: Hashable) -> None:
        """With a `key`, the trace may serve other functions."""
        self.probes = first_probes(self.domain, point, examples)
        too_large = self.optional and self.domain.size > MOST_STATES
        self._trace = trace = None if too_large else self._try_to_trace(examples, in_part=True, limited=self.optional)
        if trace is None:
            self._leave_to_python()
        if trace is None or any(isinstance(x, Distribution) and not is_ours(x) for x in trace.results):
            self._record(examples)
        elif key is not None:
            keep(key, trace, len(trace.graph.table) + len(trace.graph.constants) // 8)

    def __getstate__(self) -> dict[str, object]:
        failure = self._failure and Untraceable(str(self._failure))
        return vars(self) | {"python": self.python, "_function": None, "_failure": failure}

    @cached_property
    def python(self) -> PythonFunction:
        return PythonFunction(self._function, self.name, self.domain)

    @property
    def compiles(self) -> bool:
        return self._trace is not None

    @property
    def space(self) -> Space:
        """That of its results."""
        if self._trace is not None:
            return self._trace.space
        return self._space or self.python.first_result(self.probes, plain_values)[0]

    @property
    def kinds(self) -> set[type]:
        """The types of its results: on every path, or at the prior's mean if it runs as Python."""
        return self._kinds if self._trace is None else self._trace.kinds

    @property
    def results(self) -> list[Any]:
        """On each path, in symbols. There are none if it runs as Python, or returns a class of the user's."""
        return self._trace.results if self._trace is not None and self._trace.portable else []

    def read(self, reader: Reader) -> Expression:
        """What a method wants of the result, as expressions in the state and the arguments."""
        key = reader.key, reader.flows
        if (view := self._views.get(key)) is None:
            view = self._views[key] = self._view(reader)
        return view

    def moments(self) -> Expression:
        """The mean and the noise."""
        return self.read(_moments(self.returns))

    def draw(self) -> Expression:
        """One sample."""
        return self.read(Moves(self.returns) if self.returns else Draws())

    def density(self) -> Expression:
        """The log density at a given point."""
        if self.kinds <= {Poisson, Binomial}:
            self.name.remedy = COUNTS_REMEDY
        return self.read(Density(self.returns))

    def value(self) -> Expression:
        """The plain numbers that a constraint's function returns."""
        return self.read(Values())

    def require_unchanged(self) -> None:
        """Raise if it runs as Python, and no longer gives what it did when it was read."""
        if self._calls_python:
            self.python.require_unchanged()

    def _view(self, reader: Reader) -> Expression:
        trace, failure = self._trace, self._failure
        if trace is not None:
            if trace.flows and reader.flows:
                return trace.view(Substep()).renumbered(self.name, self._numbers)
            if trace.flows or (trace.matrix is not None and not reader.tables):
                trace = self._whole = self._whole or self._trace_whole(trace)
                failure = self._failure
        if trace is not None:
            try:
                return (trace.views.get(reader.key) or trace.view(reader)).renumbered(self.name, self._numbers)
            except Oversized:
                raise
            except Exception as error:
                failure = error
        if self._trace is not None:
            self.python.require_unchanged()
            if self.returns is None and self.kinds & {Gaussian, StudentT}:
                self.python.space = self.space  # with the angles that the trace proved
        view = PythonView(self.python, reader, self.probes).expression()
        self.python.make_record(self.probes)
        self._calls_python = True
        if failure is not None and not self.optional:
            warn_slow(self.name, failure)
        return view

    def _trace_whole(self, part: Trace) -> Trace | None:
        """For a reader that cannot loop over substeps or a matrix. This calls the function again, so it is checked."""
        if part.flows:
            again, before = self._try_to_trace({}, in_part=True), part.view(Substep())
            after = again and again.view(Substep())
            if not (after and after.is_same(before)):
                raise changed(self.name)
        return self._try_to_trace({}, in_part=False)

    def _try_to_trace(self, examples: Examples, in_part: bool, limited: bool = False) -> Trace | None:
        self._failure = None
        for rebind in (True, False):
            try:
                trace, function, readers = self._run(in_part, limited, rebind)
                self._check(trace, function, readers, examples)
                return trace
            except (Impure, Oversized, Undeclared):
                raise
            except (TooLarge, Untraceable) as error:
                self._failure = error
                break
            except Exception as error:  # perhaps only the stand-ins for its globals are at fault
                self._failure = self._failure or error
        return None

    def _run(self, in_part: bool, limited: bool, rebind: bool) -> tuple[Trace, ModelFunction, list[Reader]]:
        """A trace, the function that it must agree with, and the readers whose views have been taken."""
        shapes = {name: x.shape for name, x in self.probes[0].arguments.items()}
        trace, function = Trace(Leaves(self.domain, shapes), self.probes), self.python.function
        if in_part and self.returns is not None and isinstance(function, Flowing):
            trace.flows, function = True, FlowOf(function)
        if limited and not trace.flows:  # as Python, a flow is slower still than its compilation
            trace.graph.limit = MOST_NODES
        stand_in = function
        if self._numbers:
            stand_in = with_symbols(self.python.function, map(trace.graph.constant, self._numbers))
            stand_in = FlowOf(stand_in) if trace.flows else stand_in
        elif in_part and isinstance(function, Linear) and _is_looped(function, self.domain):
            trace.matrix, stand_in = function.matrix, function.without_state
        trace.run(ModelRebinder()(stand_in) if rebind else stand_in)
        if self.returns is None and all(isinstance(each, Distribution) for each in trace.results):
            trace.mark_angles(self.name)
        readers = self._take_first_views(trace)
        if limited and not trace.flows and max(len(x.outputs) for x in trace.views.values()) > MOST_OUTPUTS:
            raise TooLarge
        trace.graph.limit = math.inf
        return trace, function, readers

    def _take_first_views(self, trace: Trace) -> list[Reader]:
        """Those that between them show all of its results, and that would run the user's code if they came later."""
        if trace.flows:
            readers: list[Reader] = [Substep()]
        elif not any(issubclass(kind, Distribution) for kind in trace.kinds):
            readers = [Values()]
        elif trace.kinds == {Gaussian} or (trace.kinds == {StudentT} and self.returns is None):
            readers = [Moments(self.returns)]
        elif trace.kinds <= {Poisson, Binomial} and self.returns is None:
            readers = [Density()]
        else:
            readers, wanted = [], list[Reader]([Draws(self.returns), Density(self.returns)])
            for reader in wanted:
                try:
                    trace.view(reader)
                    readers.append(reader)
                except Exception as error:  # a distribution need not have both
                    failure = error
            if not readers:
                raise failure
        for reader in readers:
            trace.view(reader)
        return readers

    def _check(self, trace: Trace, function: ModelFunction, readers: list[Reader], examples: Examples) -> None:
        """Each function of a user's is checked once for each structure."""
        given = self.python.function
        if _is_all_ours(given):
            return
        key = "checked", lineage(given), *[view.identity for view in trace.views.values()]
        if not recall(key):
            python = PythonFunction(function, self.name, self.domain)
            with as_if_traced():
                self.python.require_pure(self.probes)
                require_agreement(trace, python, readers, examples)
            keep(key, True)

    def _record(self, examples: Examples) -> None:
        self.python.require_pure(self.probes)
        self.python.make_record([*self.probes, *spread_probes(self.probes[0], examples, 4)])

    def _leave_to_python(self) -> None:
        self._calls_python = True
        result = self.python.first_result(self.probes, self._fitting)
        self._kinds = {type(result)}
        self._space = (self.returns or result.space) if isinstance(result, Distribution) else None
        if self.returns is None and self._space and may_be_angle(self.python, self._space, self.probes[0]):
            proof = self._try_to_trace({}, in_part=False) if self.optional else None
            if proof is None:
                raise undeclared(self.name, "it runs as Python, so that cannot be proved")
            self._space = self.python.space = proof.space

    def _fitting(self, result: object) -> Any:
        if isinstance(result, Distribution):
            same_state(result.space, self.returns)
        return result


def _is_all_ours(function: ModelFunction) -> bool:
    """Whether it is a built-in model or a job's, which holds none of the user's code."""
    if type(function) is FunctionType:
        return function.__globals__.get("__name__", "").startswith("kalmanac.") and not function.__closure__
    return type(function).__module__.startswith("kalmanac.") and not hasattr(function, "rebound")


def _shapes(examples: Examples) -> tuple[Hashable, ...]:
    return tuple([(name, x.shape[2:]) for name, x in examples.items()])


def _is_looped(function: Linear, domain: Space) -> bool:
    return domain.size == domain.dims and int(np.count_nonzero(function.matrix)) > DENSE


class TracedModel:
    """A model's functions, each read when the shapes of its arguments are first known. A result keeps its own.

    `optional` is for a method that can call NumPy itself: see `TracedFunction`.
    """

    def __init__(self, model: Model, optional: bool = False) -> None:
        self.model, self.space, self.point = model, model.prior.space, model.prior.typical()
        self.optional = optional
        self.may_have_heavy_tails: bool | None = None  # settled by the first Gaussian filter of these functions
        self._functions: dict[tuple[object, ...], TracedFunction] = {}

    def function(self, function: ModelFunction, role: str, examples: Examples, moves: bool = False) -> TracedFunction:
        key = role, _shapes(examples) if examples else ()
        if (found := self._functions.get(key)) is None:
            found = TracedFunction(function, role, self.space, self.point, examples, moves, self.optional)
            self._functions[key] = found
        return found

    def motions(self, examples: Examples) -> list[TracedFunction]:
        """The motion, or each mode of a `Switching` one."""
        motion = self.model.motion
        if not isinstance(motion, Switching):
            return [] if motion is None else [self.function(motion, "motion", examples, moves=True)]
        own = [{name: x for name, x in examples.items() if name in asked.names} for asked in motion.signatures]
        return [self.function(mode, f"motion {i}", own[i], moves=True) for i, mode in enumerate(motion.motions)]

    def sensor(self, name: str | None, examples: Examples) -> TracedFunction:
        return self.function(self.model.sensors[name], title(name), examples)

    def name(self, role: str) -> str:
        """How messages refer to the function that has been read in this role."""
        return next((each.name for (its_role, _), each in self._functions.items() if its_role == role), role)

    def constraints(self) -> list[TracedFunction]:
        return [self.function(each.function, f"constraint {i}", {}) for i, each in enumerate(self.model.constraints)]

    def require_unchanged(self) -> None:
        """Raise if a function that runs as Python no longer gives what it did. Those that were traced cannot change."""
        for function in self._functions.values():
            function.require_unchanged()
