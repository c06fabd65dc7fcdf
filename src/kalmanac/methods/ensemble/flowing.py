"""Integrate a differential equation for all members at once. As a plain motion, it forms a covariance for each."""

import math
from typing import Any

import numpy as np

from ...errors import ModelError
from ...model.continuous import ERROR, STAGES, Continuous
from ...model.space import Space, flatten, numbers
from ...model.traced import Arrays, Reader, Take
from ..sampling.mapped import HERE
from .functions import Function, scaled

_TOLERANCE, _MOST_TRIES = 1e-5, 100_000  # of the members' spread and the way travelled, in one substep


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

    def __call__(self, points: np.ndarray, arguments: dict[str, Any], seed: int = 0) -> np.ndarray:
        inputs, rng = dict(arguments), np.random.default_rng(seed)
        left = dt = inputs.pop("dt")
        length, shape = dt / (self.steps or 1), (2, len(points), len(self.noise.weights))
        draw = lambda: scaled(self.noise, rng.standard_normal(shape)) if self.noise.weights.any() else np.zeros(2)
        kicks = draw()
        with np.errstate(all="ignore"):
            for _ in range(_MOST_TRIES):
                length = min(length, left)
                moved, excess = self._substep(points + math.sqrt(length) * kicks[0], inputs, dt - left, length)
                if self.steps or excess <= 1:
                    points, left = moved + math.sqrt(length) * kicks[1], left - length
                    if left <= 1e-12 * dt:
                        return points
                    kicks = draw()
                elif length < 1e-14 * dt:
                    raise self.failure(arguments)
                if not self.steps:
                    length *= min(5, max(0.1, 0.8 * (excess + 1e-10) ** -0.2)) if math.isfinite(excess) else 0.1
        raise ModelError(
            f"the {self.name} needs more than {_MOST_TRIES:,} substeps {HERE}: its rate is stiff or jumps. Give "
            "Continuous a fixed number of steps=, or write the motion as a function"
        )

    def _substep(self, x: np.ndarray, inputs: dict[str, Any], elapsed: float, length: float) -> tuple[Any, float]:
        """Where the members end, and the error as a share of what is allowed."""
        rates: list[np.ndarray] = []
        mix = lambda shares: length * sum(share * rate for share, rate in zip(shares, rates, strict=True))
        for shares in STAGES:
            clock = {"t": inputs["t"] + elapsed + sum(shares) * length} if "t" in inputs else {}
            rates.append(super().__call__(end := x + mix(shares), inputs | clock))
        allowed = _TOLERANCE * (x.std(axis=0) + length * abs(rates[0])) + 1e-13 * abs(x) + 1e-290
        return end, math.sqrt(np.mean((mix(ERROR) / allowed) ** 2, axis=0).max())
