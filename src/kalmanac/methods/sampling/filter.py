"""What the particle filter, the ensemble and the grid share as filters of the engine."""

from functools import lru_cache

import numpy as np

from ...compiler.graph import Value
from ...engine.failure import BROKEN, HERE, Fail, Failure
from ...engine.fields import Fields, Shape
from ...engine.filter import Filter
from ...engine.method import Gate
from ...engine.step import Arguments, SensorCall
from ...engine.stepper import Given
from ...errors import ModelError
from ...model.distribution import Seed
from ...model.gaussian import Gaussian
from ...model.model import Model
from ...model.space import Space
from ...model.switching import Switching
from .innovation import report_fields

SHOWING = ("filter", "predicted", "smooth")  # the tasks that keep a summary of each row
REPORTING = ("innovations", "gain")


def seed_from(rng: Seed) -> int:
    """A seed or a Generator as one integer. Each step derives its own from it, so a run can be replayed."""
    try:
        return _whole_seed(rng) if type(rng) is int else _drawn_seed(rng)
    except (TypeError, ValueError):
        raise ModelError(f"rng must be a seed of 0 or more, or a NumPy Generator, not {rng!r}") from None


def _drawn_seed(rng: Seed) -> int:
    return int(np.random.default_rng(rng).integers(1 << 63))


_whole_seed = lru_cache(64)(_drawn_seed)  # NumPy takes as long to start a Generator as a small cloud takes over a row


def require_samplable(model: Model, gate: Gate) -> None:
    """Refuse what no sampling method can run."""
    if gate is not None:
        raise ModelError("gate= is for Extended and Unscented: give the sensor heavy tails, with StudentT or Mixture")
    prior = model.prior
    if isinstance(model.motion, Switching):
        model.motion(None)  # which says why not
    if isinstance(prior, Gaussian) and np.isinf(prior.spread.weights).any():
        raise ModelError(
            "an unknown start (std=inf) needs km.Extended() or km.Unscented(): here give the prior a wide, finite "
            "spread, such as km.Uniform(low, high)"
        )


class SamplingFilter(Filter):
    """Its beliefs are too large to keep, so a step is a pure function of its state, random numbers included."""

    reading_spaces: dict[str | None, Space]
    compiles = False  # whether a single call can be compiled
    most_entries = 1 << 24  # of a matrix in an innovation

    def init_backward(self, states: np.ndarray) -> np.ndarray:
        return states.copy()

    def row_outputs(self, task: str) -> dict[str, Shape]:
        return {"mean": (self.space.size,), "cov": (self.space.dims,) * 2} if task in SHOWING else {}

    def report(self, task: str, sensor: str | None) -> Fields:
        """The layout of an innovation."""
        return report_fields(self.reading_spaces[sensor], self.space, task == "gain", self.most_entries)

    def reading_output(self, task: str, sensor: str | None) -> int:
        return self.report(task, sensor).size if task in REPORTING else 0

    def keep_report(self, task: str, call: SensorCall, parts: dict[str, np.ndarray]) -> None:
        """In a scan that is interpreted."""
        for name, kept in self.report(task, call.sensor).split(np.asarray(call.out)).items():
            kept[...] = parts[name]

    def raising(self, sensor: int, arguments: Given, where: str = HERE) -> Fail:
        """How a step fails outside a scan."""

        def fail(condition: Value, cause: int = BROKEN) -> None:
            if condition:
                raise self.error(Failure(cause, sensor), where, arguments)

        return fail


def asked_of(arguments: Arguments, names: tuple[str, ...]) -> Given:
    """Those of a scan's arguments that a function asks for, as a single call takes them."""
    given = ((name, arguments[name]) for name in names if name in arguments)
    return {name: float(x) if isinstance(x, float) else np.ascontiguousarray(x) for name, x in given}
