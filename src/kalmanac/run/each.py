"""A model for each series, as `fit(..., each=True)` gives, and the run that takes each series through its own."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, SupportsIndex

import numpy as np

from ..engine.estimate import Estimate
from ..engine.method import Gate, Method, WrappedMethod
from ..engine.run import Reports, Run, Task
from ..errors import DataError
from ..model.model import Model
from ..timeline.excerpt import one_series
from ..timeline.timeline import Timeline
from ..tracing.function import TracedModel
from ..tracing.parametric import Family
from .pickling import Reduced, with_functions


class ModelPerSeries:
    """`filter` and `smooth` run each series with its own parameters. `models[s]` is the ordinary model of one."""

    def __init__(self, family: Family, numbers: np.ndarray) -> None:
        self._family, self._numbers = family, numbers

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, series: SupportsIndex) -> Model:
        return self._family.model(self._numbers[operator.index(series)])

    def __reduce__(self) -> Reduced:
        return with_functions(ModelPerSeries, (self._family, self._numbers))

    def __repr__(self) -> str:
        return f"ModelPerSeries({len(self)} models; [s] gives that of one series)"


@dataclass(frozen=True)
class EachSeries(WrappedMethod):
    """Another method, on a model for each series. It is given the first of them, whose form they all have."""

    models: ModelPerSeries

    def read(self, model: Model) -> TracedModel:
        return self.method.read(model)

    def run(self, traced: TracedModel, timeline: Timeline, gate: Gate) -> Run:
        family, first = self.models._family, timeline.first
        numbers = self.models._numbers if first is None else self.models._numbers[first : first + timeline.series]
        if len(numbers) != timeline.series:
            raise DataError(
                f"this model was fitted to {len(self.models)} series, each with its own parameters, but y has "
                f"{timeline.series}: pass those series, or take the model of one as fit.model[s]"
            )
        models = [family.model(each) for each in numbers]
        if self.method.family_likelihood(family, numbers[0], timeline, gate):  # then one trace serves them all
            models = [family.parametric(*each) for each in zip(numbers, (x.prior for x in models), strict=True)]
        runs = [self.method.prepare(model, one_series(timeline, s), gate) for s, model in enumerate(models)]
        return EachRun(traced, runs, timeline)


def as_one(model: Model | ModelPerSeries, method: Method) -> tuple[Model, Method]:
    """An ordinary model, and a method that does with it what is meant."""
    return (model[0], EachSeries(method, model)) if isinstance(model, ModelPerSeries) else (model, method)


class EachRun(Run):
    def __init__(self, traced: TracedModel, runs: list[Run], timeline: Timeline) -> None:
        super().__init__(runs[0].filter)
        self.traced, self.runs, self.timeline = traced, runs, timeline
        self.parts = [getattr(run, "timeline", None) or one_series(timeline, s) for s, run in enumerate(runs)]

    def _pairs(self, timeline: Timeline) -> zip[tuple[Run, Timeline]]:
        parts = self.parts if timeline is self.timeline else [one_series(timeline, s) for s in range(len(self.runs))]
        return zip(self.runs, parts, strict=True)

    def estimate(self, timeline: Timeline, task: Task, after: Estimate | None = None) -> Estimate:
        if self.start is not None:
            for s, run in enumerate(self.runs):
                run.start = self.start[s % len(self.start)][None]
        return StackedEstimate([run.estimate(part, task) for run, part in self._pairs(timeline)])

    @property
    def can_reach_minimum(self) -> bool:
        return self.runs[0].can_reach_minimum

    def converged(self, task: Task) -> np.ndarray:
        return np.array([np.all(run.converged(task)) for run in self.runs])

    def innovations(self, timeline: Timeline, gain: bool = False) -> Reports:
        found = [run.innovations(part, gain) for run, part in self._pairs(timeline)]
        return {
            name: (space, {key: np.concatenate([each[name][1][key] for each in found]) for key in parts})
            for name, (space, parts) in found[0].items()
        }

    def forecast(self, states: Estimate, t: np.ndarray, inputs: dict[str, np.ndarray]) -> dict[str | None, Estimate]:
        assert isinstance(states, StackedEstimate)
        own = lambda array, s: array[s % len(array)][None]
        found = [
            run.forecast(states.parts[s], own(t, s), {name: own(x, s) for name, x in inputs.items()})
            for s, run in enumerate(self.runs)
        ]
        return {name: StackedEstimate([each[name] for each in found]) for name in found[0]}

    def sample(self, timeline: Timeline, count: int, rng: Any) -> np.ndarray:
        rng = np.random.default_rng(rng)
        return np.concatenate([run.sample(part, count, rng) for run, part in self._pairs(timeline)])


class StackedEstimate(Estimate):
    """Of series that were run one by one."""

    def __init__(self, parts: list[Estimate]) -> None:
        first, self.parts = parts[0], parts
        loglik = None if first.loglik is None else np.concatenate([each.loglik for each in parts])
        extras = {name: np.concatenate([each.extras[name] for each in parts]) for name in first.extras}
        super().__init__(first.space, np.concatenate([each.mean for each in parts]), None, loglik, **extras)

    @cached_property
    def cov(self) -> np.ndarray:
        return np.concatenate([each.cov for each in self.parts])

    @cached_property
    def var(self) -> np.ndarray:
        return np.concatenate([each.var for each in self.parts])

    def block(self, errors: slice | np.ndarray) -> np.ndarray:
        return np.concatenate([each.block(errors) for each in self.parts])

    def belief(self, series: int, row: int) -> Any:
        return self.parts[series].belief(0, row)

    def interval(self, p: float) -> tuple[np.ndarray, np.ndarray]:
        low, high = map(np.concatenate, zip(*(each.interval(p) for each in self.parts), strict=True))
        return low, high

    def at_rows(self, rows: np.ndarray) -> Estimate:
        return StackedEstimate([each.at_rows(rows[s % len(rows)][None]) for s, each in enumerate(self.parts)])
