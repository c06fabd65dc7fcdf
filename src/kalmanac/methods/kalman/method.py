"""What the Gaussian methods have in common. A new one need only write `approximate`."""

from collections.abc import Sequence

import numpy as np

from ...errors import ModelError
from ...linalg.conditional import Conditional
from ...linalg.factors import Factors
from ...model.model import Model
from ...model.switching import Switching
from ...timeline.timeline import Timeline
from ...tracing.linearization import GaussianFunction
from ..base import Method, Run, Stepper
from .driver import GaussianRun, logliks
from .stepper import GaussianStepper
from .switching import SwitchingRun


class GaussianMethod(Method):
    """Subclasses are hashable, because their settings are part of the compiled code."""

    iterations = 1

    def approximate(self, function: GaussianFunction, mean: np.ndarray, belief: Factors) -> Conditional:
        """The function as linear in the belief's z, with Gaussian noise."""
        raise NotImplementedError

    def require_size(self, dims: int) -> None:
        """Raise if the settings do not suit a state of this size."""

    def prepare(self, model: Model, timeline: Timeline, gate: float | None) -> Run:
        return (SwitchingRun if isinstance(model.motion, Switching) else GaussianRun)(model, self, timeline, gate)

    def stepper(self, model: Model, gate: float | None) -> Stepper:
        return GaussianStepper(model, self, gate)

    def logliks(self, models: Sequence[Model], timeline: Timeline, gate: float | None) -> np.ndarray:
        runs, found = {}, np.full(len(models), np.nan)
        for i, model in enumerate(models):
            try:
                runs[i] = GaussianRun(model, self, timeline, gate)
            except ModelError:
                continue
        found[list(runs)] = logliks(list(runs.values()), timeline)
        return found
