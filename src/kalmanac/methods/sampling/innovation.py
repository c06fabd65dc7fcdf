"""What a reading was expected to be, and how far it was from that, as a scan keeps it."""

import numpy as np

from ...compiler.random import mix
from ...engine.fields import Fields, Shape
from ...engine.limits import require_memory
from ...engine.stepper import Given, Reading
from ...errors import ModelError
from ...model.distribution import Distribution
from ...model.gaussian import presence
from ...model.space import Space
from ...tracing.readers import Draws
from .cloud import Cloud
from .mapped import MappedModel

_DRAWS = 8192  # from which an expected reading is estimated: its std is good to about 1%

Report = tuple[Space, dict[str, np.ndarray]]  # the space of a sensor's readings, and the parts of an innovation


class PartialReport(dict[str, np.ndarray]):
    def __missing__(self, name: str) -> np.ndarray:
        raise ModelError(f"the innovations' {name} is too large a matrix to form: read expected, residual or nis")


def report_fields(reading: Space, state: Space, with_gain: bool, most_entries: int) -> Fields:
    """With only those matrices that fit."""
    m, n = reading.dims, state.dims
    shapes: dict[str, Shape] = {"expected": (reading.size,), "residual": (m,), "nis": (), "accepted": ()}
    if m * m <= most_entries:
        shapes["cov"] = m, m
    if with_gain and m * (m + n) <= most_entries:
        shapes["gain"] = n, m
    return Fields(**shapes)


def read_reports(fields: Fields, reports: np.ndarray) -> PartialReport:
    parts = PartialReport(fields.split(np.asarray(reports, float)))
    parts["accepted"] = np.array(parts["accepted"], bool)
    return parts


def simulated_innovation(
    model: MappedModel, belief: Distribution, sensor: str | None, reading: Reading, arguments: Given
) -> Report:
    """From readings simulated for draws of the belief, as if the two were jointly Gaussian."""
    draws = model.sensor(sensor, arguments, Draws())
    space, state_space, reading = draws.space, model.traced.space, np.array(reading, float, ndmin=1)
    require_memory(16.0 * (_DRAWS + space.dims) * (space.dims + state_space.dims), "the innovations' matrices")
    states = belief.sample(_DRAWS, rng=0).reshape(_DRAWS, -1)
    simulated, seen = draws(states, arguments, seed=mix(0, 0)).T, np.array(presence(space, reading))
    if seen.any() and np.isnan(simulated[np.isfinite(reading)]).any():
        raise draws.failure(arguments)
    expected = simulated[:, 0]
    for _ in range(1 if space.euclidean else 3):
        expected = space.plus(expected, space.minus(simulated, expected[:, None]).mean(axis=1))
    errors, residual = space.minus(simulated, expected[:, None]), space.minus(reading, expected)
    state_errors = state_space.minus(states.T, Cloud(state_space, states).centre[:, None])
    cov, cross = (x @ errors.T / _DRAWS for x in (errors, state_errors))
    inverse, gain = np.linalg.pinv(cov[np.ix_(seen, seen)], hermitian=True), np.zeros_like(cross)
    gain[:, seen] = cross[:, seen] @ inverse
    nis = residual[seen] @ inverse @ residual[seen] if seen.any() else np.nan
    parts = {"expected": space.canonical(expected), "residual": residual, "cov": cov, "gain": gain}
    return space, parts | {"nis": np.array(nis), "accepted": np.array(seen.any())}
