"""The base of a method that steps through the rows in Python, with its heavy work in kernels or NumPy."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...compiler.random import mix
from ...engine.limits import require_memory
from ...engine.method import Gate
from ...engine.stepper import Stepper, call_key
from ...errors import ModelError
from ...model.gaussian import Gaussian, presence
from ...model.model import Model
from ...model.space import Space
from ...model.switching import Switching
from ...tracing.expression import Reader
from ...tracing.function import TracedModel
from ...tracing.readers import Density, Draws
from .feasible import Inequality, inequalities, satisfy
from .mapped import Mapped

_DRAWS = 8192  # from which an expected reading is estimated: its std is good to about 1%


class Summary(NamedTuple):
    """What a trajectory keeps of each belief. `cov` may be None if it is large; it then comes from the belief."""

    mean: np.ndarray
    var: np.ndarray
    cov: np.ndarray | None
    extras: dict[str, float]


def seed_from(rng: Any) -> int:
    """A seed or a Generator as one integer. Each step derives its own from it, so a run can be replayed."""
    try:
        return int(np.random.default_rng(rng).integers(1 << 63))
    except (TypeError, ValueError):
        raise ModelError(f"rng must be a seed of 0 or more, or a NumPy Generator, not {rng!r}") from None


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


class SamplingFilter(Stepper):
    """A subclass writes `start`, `predict`, `update`, `belief`, `loglik`, `summary`, `size` and `smoothed`.

    States are values, and a step is a pure function of its state, random numbers included: the driver replays steps
    in place of storing them. A message says `HERE` where the row belongs.
    """

    def __init__(self, traced: TracedModel, gate: Gate) -> None:
        require_samplable(traced.model, gate)
        self.traced, self.model, self.space, self.point = traced, traced.model, traced.space, traced.point
        self._mapped: dict[Any, Mapped] = {}

    def start(self, series: int = 0) -> Any:
        raise NotImplementedError

    def summary(self, state: Any) -> Summary:
        raise NotImplementedError

    def size(self, state: Any) -> int:
        """About how many bytes a state holds."""
        raise NotImplementedError

    def smoothed(self, filtered: Any, arguments: dict[str, Any], predicted: Any, later: Any) -> Any:
        """A row's state given all readings, from its `filtered` one, the `predicted` one that the motion made of that
        with `arguments`, and the smoothed one of the `later` row.
        """
        raise NotImplementedError

    def last_smoothed(self, filtered: Any) -> Any:
        """The smoothed state of the last row."""
        return filtered

    def members(self, smoothed: Any) -> np.ndarray:
        """Equally likely points, (N, size), of which number i is on the same path in every row."""
        raise ModelError("this method cannot draw whole paths: sample one row's belief, or use km.Particles(...)")

    def mean(self, state: Any) -> np.ndarray:
        return self.summary(state).mean

    def remarks(self, extras: dict[str, np.ndarray], place: Callable[[int, int], str]) -> None:
        """Warn of anything in a finished run's extras, each (S, T). `place(row, series)` names a row."""

    def mapped_motion(self, arguments: dict[str, Any], reader: Reader) -> Mapped:
        return self._map((), arguments, reader, lambda examples: self.traced.motions(examples)[0])

    def mapped_sensor(self, sensor: str | None, arguments: dict[str, Any], reader: Reader) -> Mapped:
        return self._map(sensor, arguments, reader, lambda examples: self.traced.sensor(sensor, examples))

    def _map(self, which: Any, arguments: dict[str, Any], reader: Reader, read: Callable[..., Any]) -> Mapped:
        if (key := call_key((which, reader.key), arguments)) not in self._mapped:
            self._mapped[key] = Mapped(read({name: np.asarray(x)[None, None] for name, x in arguments.items()}), reader)
        return self._mapped[key]

    def reading_space(self, sensor: str | None, arguments: dict[str, Any]) -> Space:
        return self.mapped_sensor(sensor, arguments, Density()).space

    @cached_property
    def _constraints(self) -> tuple[Inequality, ...]:
        return inequalities(self.traced)

    def feasible(self, points: np.ndarray) -> np.ndarray:
        """Whether each of the points satisfies the model's constraints."""
        return satisfy(points, self._constraints)

    def innovation(self, state: Any, sensor: str | None, reading: Any, arguments: dict[str, Any]) -> Any:
        """From readings simulated for draws of the belief, as if the two were jointly Gaussian."""
        draws = self.mapped_sensor(sensor, arguments, Draws())
        space, reading = draws.space, np.array(reading, float, ndmin=1)
        require_memory(16.0 * (_DRAWS + space.dims) * (space.dims + self.space.dims), "the innovations' matrices")
        states = self.belief(state).sample(_DRAWS, rng=0).reshape(_DRAWS, -1)
        simulated, seen = draws(states, arguments, seed=mix(0, 0)).T, np.array(presence(space, reading))
        if seen.any() and np.isnan(simulated[np.isfinite(reading)]).any():
            raise draws.failure(arguments)
        expected = simulated[:, 0]
        for _ in range(1 if space.euclidean else 3):
            expected = space.plus(expected, space.minus(simulated, expected[:, None]).mean(axis=1))
        errors, residual = space.minus(simulated, expected[:, None]), space.minus(reading, expected)
        cov, cross = (x @ errors.T / _DRAWS for x in (errors, self.space.minus(states.T, self.mean(state)[:, None])))
        inverse, gain = np.linalg.pinv(cov[np.ix_(seen, seen)], hermitian=True), np.zeros_like(cross)
        gain[:, seen] = cross[:, seen] @ inverse
        nis = residual[seen] @ inverse @ residual[seen] if seen.any() else np.nan
        parts = {"expected": space.canonical(expected), "residual": residual, "cov": cov, "gain": gain}
        return space, parts | {"nis": np.array(nis), "accepted": np.array(seen.any())}
