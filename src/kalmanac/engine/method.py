"""An algorithm, as the value that a user passes.

To write one, give it a `Filter` (filter.py), which declares a state and starts it, and that filter's `Step` (step.py):
`predict`, `update`, `backward` and what they write. `scan` (scan.py) then runs them over the rows, with lanes, threads,
checkpoints and failures (driver.py), and a `CompiledStepper` (stepper.py) runs them one call at a time.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..errors import ModelError
from ..model.model import Model
from ..timeline.timeline import Timeline
from ..tracing.expression import Examples
from ..tracing.function import TracedModel
from ..tracing.parametric import Family
from .run import Run
from .stepper import Stepper

Gate = float | dict[str, float] | None  # the chance that a good reading passes: for every sensor, or by name


class FamilyLikelihood:
    """Of the models of a `Family`, with no further call of its `build`.

    `numbers` are K vectors of parameters. A timeline has K series or one, or else K is one. There is a result for
    each pair, which is NaN where the model breaks down.
    """

    is_exact: bool  # whether it has `slopes`

    def logliks(self, timeline: Timeline, numbers: np.ndarray, reference: np.ndarray | None = None) -> np.ndarray:
        raise NotImplementedError

    def slopes(
        self, timeline: Timeline, numbers: np.ndarray, reference: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The log-likelihoods, and their slopes on the parameters. One that cannot be had exactly is NaN."""
        raise NotImplementedError


class Method:
    def read(self, model: Model) -> TracedModel:
        """The one reading of the model's functions, which a result or a `Live` keeps."""
        return TracedModel(model)

    def run(self, traced: TracedModel, timeline: Timeline, gate: Gate) -> Run:
        """Check the model's functions against the timeline."""
        raise NotImplementedError

    def stepper(self, traced: TracedModel, gate: Gate) -> Stepper:
        raise NotImplementedError

    def seeded(self) -> "Method":
        """With its randomness fixed, so that every chunk of a run, and one that is run again, draws on one seed."""
        return self

    def extras(self) -> dict[str, tuple[int, ...]]:
        """The shape of whatever its results have in each row beside the moments, by name."""
        return {}

    def prepare(self, model: Model, timeline: Timeline, gate: Gate) -> Run:
        return self.run(self.read(model), timeline, gate)

    def reference(self, model: Model, timeline: Timeline, gate: Gate, last: np.ndarray | None) -> np.ndarray | None:
        """A path about which to take the likelihood of models near this one, if they need one, or had one `last`."""
        return None

    def family_likelihood(
        self, family: Family, numbers: np.ndarray, timeline: Timeline, gate: Gate
    ) -> FamilyLikelihood | None:
        """If the method can take the family as one. `numbers` are the parameters of its first model."""
        return None

    def logliks(
        self, models: Sequence[Model], timeline: Timeline, gate: Gate, reference: np.ndarray | None = None
    ) -> np.ndarray:
        """Each model's log-likelihood, summed over the series, or NaN where the model breaks down."""
        found = np.full(len(models), np.nan)
        for i, model in enumerate(models):
            try:
                found[i] = self.prepare(model, timeline, gate).estimate(timeline, "filter").loglik.sum()
            except ModelError:
                continue
        return found


@dataclass(frozen=True)
class WrappedMethod(Method):
    """One that runs another on models of its own."""

    method: Method

    def seeded(self) -> Method:
        return replace(self, method=self.method.seeded())

    def extras(self) -> dict[str, tuple[int, ...]]:
        return self.method.extras()


def examples_of(model: Model, timeline: Timeline) -> tuple[Examples | None, dict[str | None, Examples]]:
    """The arguments of the motion, if there is one, and of each sensor that has readings: what a `Filter` takes."""
    motion = None if model.motion is None else timeline.examples(model.motion_signature)
    sensors = {}
    for name, feed in timeline.feeds.items():
        sensors[name] = timeline.examples(model.sensor_signatures[name], feed)
    return motion, sensors
