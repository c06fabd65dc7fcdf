"""`Ensemble`, as a value."""

import math
from numbers import Integral, Real

from ...engine.method import Gate, Method, examples_of
from ...errors import ModelError
from ...model.distribution import Seed
from ...model.model import Model
from ...timeline.timeline import Timeline
from ...tracing.function import TracedModel
from ..sampling.filter import require_samplable, seed_from
from .filter import EnsembleFilter
from .localization import Localization
from .model import EnsembleModel, EnsembleOptions
from .run import EnsembleRun
from .serial import Update
from .stepper import EnsembleStepper


class Ensemble(Method):
    """The ensemble Kalman filter and smoother: `count` members stand in for the covariance.

    `update` is "sqrt", which draws no random numbers, or "perturbed". `inflation` multiplies the anomalies as they move
    on from a reading. `localize` is the distance, in indices of the state, at which a reading's influence has faded to
    nothing, or else a `Localization`. `rng` is a seed or a Generator, and is read once, here.

    >>> model = km.Model(km.Gaussian(0, var=1), None, lambda x: km.Gaussian(x, var=1))
    >>> km.filter(model, [2, 4], method=km.Ensemble(20, rng=0)).mean.round(9)
    array([1., 2.])
    """

    count: int
    inflation: float
    update: Update
    seed: int
    localize: Localization | None

    def __init__(
        self,
        count: int,
        *,
        rng: Seed = None,
        inflation: float = 1.0,
        update: Update = "sqrt",
        localize: float | Localization | None = None,
    ) -> None:
        if not isinstance(count, Integral) or count < 2:
            raise ModelError(f"count is the number of members: a whole number of at least 2, not {count!r}")
        if not isinstance(inflation, Real) or not 1 <= inflation < math.inf:
            raise ModelError(f"inflation multiplies the anomalies: give 1 or more, such as 1.02, not {inflation!r}")
        if update not in ("sqrt", "perturbed"):
            raise ModelError(f'update must be "sqrt" or "perturbed", not {update!r}')
        self.count, self.inflation, self.update, self.seed = int(count), float(inflation), update, seed_from(rng)
        self.localize = localize if localize is None or isinstance(localize, Localization) else Localization(localize)

    def read(self, model: Model) -> TracedModel:
        return TracedModel(model, optional=True)

    def _applied(self, traced: TracedModel, gate: Gate) -> EnsembleModel:
        if gate is not None:  # a Mixture, which other samplers offer, is no remedy here
            raise ModelError("gate= is for Extended and Unscented: give the sensor heavy tails, with km.StudentT")
        require_samplable(traced.model, gate)
        return EnsembleModel(traced, EnsembleOptions(self.count, self.seed, self.inflation, self.update, self.localize))

    def run(self, traced: TracedModel, timeline: Timeline, gate: Gate) -> EnsembleRun:
        return EnsembleRun(EnsembleFilter(self._applied(traced, gate), *examples_of(traced.model, timeline)), timeline)

    def stepper(self, traced: TracedModel, gate: Gate) -> EnsembleStepper:
        return EnsembleStepper(self._applied(traced, gate))

    def __repr__(self) -> str:
        radius = f", localize={self.localize.radius:g}" if self.localize else ""
        return f"Ensemble({self.count}, inflation={self.inflation:g}, update={self.update!r}{radius})"
