"""Integrate a differential equation for all members at once. As a plain motion, it forms a covariance for each."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...errors import ModelError
from ...model.continuous import ERROR, STAGES, Continuous
from ...model.space import Space, flatten, numbers
from ...tracing.expression import Arrays, Reader, Take
from ..sampling.mapped import HERE
from .functions import Function, scaled
from .members import centred, variances

_TOLERANCE = 1e-5  # of the members' spread and the way travelled, in one substep
_MOST_TRIES = 100_000
_STAGES, _ERROR = [np.array(shares) for shares in STAGES], np.array(ERROR)


class _Flat(Reader):
    def __init__(self, state: Space) -> None:
        self.state = state

    def __call__(self, result: Any, take: Take, general: bool) -> tuple[Space, Arrays]:
        form, parts = self.state.form, result if isinstance(result, tuple | list) else [result]
        rates = np.concatenate([numbers(part, "what f returns").ravel() for part in parts])
        if len(rates) != self.state.size or (form and getattr(result, "_fields", form._fields) != form._fields):
            raise ModelError(f"f must return {self.state.size} rates, in the order of the state")
        return flatten(rates)[0], (rates,)


class Flow(Function):
    """For a state with no rotation. Half of a substep's noise comes before it and half after."""

    def __init__(self, motion: Continuous, domain: Space, point: np.ndarray, arguments: dict[str, Any]) -> None:
        super().__init__(motion.f, "motion", domain, point, {key: x for key, x in arguments.items() if key != "dt"})
        self.steps, self.noise = motion.steps, motion.noise(domain.present(point), 0.5).spread

    def readers(self) -> tuple[Reader, Reader]:
        return _Flat(self.domain), _Flat(self.domain)

    @np.errstate(all="ignore")
    def __call__(self, points: np.ndarray, arguments: dict[str, Any], seed: int = 0) -> np.ndarray:
        inputs, kicks = dict(arguments), self._kicks(len(points), seed)
        left = dt = inputs.pop("dt")
        length = dt / (self.steps or 1)
        before, after = next(kicks)
        for _ in range(_MOST_TRIES):
            length = min(length, left)
            end, excess = self._substep(points + math.sqrt(length) * before, inputs, dt - left, length)
            if excess <= 1:
                points = end + math.sqrt(length) * after
                left -= length
                if left <= 1e-12 * dt:
                    return points
                before, after = next(kicks)
            elif length < 1e-14 * dt:
                raise self.failure(arguments)
            if not self.steps:
                length *= min(5, max(0.1, 0.8 * (excess + 1e-10) ** -0.2)) if math.isfinite(excess) else 0.1
        raise ModelError(
            f"the {self.name} needs more than {_MOST_TRIES:,} substeps {HERE}: its rate is stiff or jumps. Give "
            "Continuous a fixed number of steps=, or write the motion as a function"
        )

    def _kicks(self, count: int, seed: int) -> Iterator[np.ndarray]:
        """For each substep, the two halves of each member's noise over a unit of time."""
        if not self.noise.weights.any():
            return itertools.repeat(np.zeros(2))
        rng, shape = np.random.default_rng(seed), (2, count, len(self.noise.weights))
        return (scaled(self.noise, rng.standard_normal(shape)) for _ in itertools.count())

    def _substep(self, x: np.ndarray, inputs: dict[str, Any], elapsed: float, length: float) -> tuple[Any, float]:
        """Where the members end, and the error as a share of what is allowed. Fixed steps count as having none."""
        rates = np.empty((len(STAGES), *x.shape))
        change = lambda shares: np.einsum("k,kij->ij", length * shares, rates[: len(shares)])
        for stage, shares in enumerate(_STAGES):
            end = x + change(shares) if stage else x
            if self.steps and stage == len(STAGES) - 1:
                return end, 0.0
            clock = {"t": inputs["t"] + elapsed + sum(STAGES[stage]) * length} if "t" in inputs else {}
            rates[stage] = super().__call__(end, inputs | clock)
        spread = np.sqrt(variances(centred(self.space, x)[1]))
        allowed = _TOLERANCE * (spread + length * abs(rates[0])) + 1e-13 * abs(x) + 1e-290
        return end, math.sqrt(variances(change(_ERROR) / allowed).max())  # about zero, so a mean square
