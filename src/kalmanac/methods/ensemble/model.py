"""A model as the ensemble runs it: its functions at every member, its constraints and its localisation."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from ...compiler.random import mix
from ...engine.limits import require_memory
from ...model.continuous import Continuous
from ...model.gaussian import Gaussian
from ...tracing.expression import Examples
from ...tracing.function import TracedFunction, TracedModel
from ..sampling.cloud import Cloud
from ..sampling.fragment import Array
from .equation import BatchFlow
from .functions import MemberMotion, MemberSensor, scaled
from .localization import Localization
from .members import centred, moved
from .neighbours import Neighbours
from .projection import MemberProjection
from .serial import Update
from .state import HEADER, SEEDS, UNKNOWN, EnsembleState, state_in

_BYTES = 80.0  # for each number of each member, while a step runs


class EnsembleOptions(NamedTuple):
    members: int
    seed: int
    inflation: float
    update: Update
    localize: Localization | None


def member_motion(traced: TracedModel, examples: Examples) -> MemberMotion | BatchFlow:
    motion = traced.model.motion
    if type(motion) is Continuous and not (flow := BatchFlow(motion, traced, examples)).is_worth_compiling():
        return flow
    return MemberMotion(traced.motions(examples)[0])


class EnsembleModel:
    def __init__(self, traced: TracedModel, options: EnsembleOptions) -> None:
        self.traced, self.options, self.space, self.count = traced, options, traced.space, options.members
        require_memory(_BYTES * self.count * self.space.size, f"{self.count:,} members of {self.space.size:,} states")
        self.state_size = HEADER + self.count * self.space.size
        self._motions: dict[Hashable, MemberMotion | BatchFlow] = {}
        self._sensors: dict[TracedFunction, MemberSensor] = {}
        self.projection = MemberProjection(traced) if traced.model.constraints else None
        self.neighbours = None
        if options.localize:
            self.start(first := np.empty(self.state_size), 0)
            self.neighbours = Neighbours(options.localize, traced.model, self.state(first).members)

    def state(self, vector: Array) -> EnsembleState:
        return state_in(vector, self.count, self.space.size)

    def motion(self, examples: Examples) -> MemberMotion | BatchFlow:
        if (key := tuple([(name, x.shape[2:]) for name, x in examples.items()])) not in self._motions:
            self._motions[key] = member_motion(self.traced, examples)
        return self._motions[key]

    def sensor(self, name: str | None, examples: Examples) -> MemberSensor:
        if (function := self.traced.sensor(name, examples)) not in self._sensors:
            sensor = MemberSensor(function)
            require_memory(_BYTES * self.count * sensor.space.size, f"{self.count:,} members' readings")
            self._sensors[function] = sensor
        return self._sensors[function]

    def start(self, vector: np.ndarray, series: int) -> None:
        state, seed = self.state(vector), mix(self.options.seed, series) % SEEDS
        vector[:HEADER] = 0.0
        state.seed[0] = seed + 1
        state.is_ring[0] = UNKNOWN
        state.members[:] = self._drawn(np.random.default_rng(seed))
        self.make_feasible(state.members)

    def _drawn(self, rng: np.random.Generator) -> np.ndarray:
        """Members from the prior. A Gaussian's have its mean exactly, and its covariance too if they are enough."""
        prior = self.traced.model.prior
        if not isinstance(prior, Gaussian):
            return prior.sample(self.count, rng=rng).reshape(self.count, -1)
        sources = len(prior.spread.weights)
        normals = rng.standard_normal((self.count, sources))
        normals -= normals.mean(axis=0)
        if sources < self.count:
            normals = np.linalg.qr(normals)[0] * rng.choice([-1.0, 1.0], sources)
        normals /= normals.std(axis=0, ddof=1)
        return moved(self.space, prior.centre, scaled(prior.spread, normals))

    def make_feasible(self, members: np.ndarray) -> None:
        if self.projection:
            members[:] = self.projection(members)

    def belief(self, vector: np.ndarray) -> Cloud:
        cloud = Cloud(self.space, self.state(vector).members.copy(), ddof=1)
        cloud.centre = centred(self.space, cloud.points)[0]  # the one about which the filter works
        return cloud
