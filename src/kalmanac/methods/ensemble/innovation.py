"""What a reading was expected to be, and how far it was from that."""

import numpy as np

from ...model.space import Space
from .members import moved
from .reach import Reach
from .serial import gain_times
from .update import Evidence, condition, decorrelated


def write_report(
    parts: dict[str, np.ndarray],
    errors: np.ndarray,
    evidence: Evidence,
    reach: Reach | None,
    space: Space,
    origin: np.ndarray | None,
) -> None:
    """`errors` are the members'. A reading with angles is measured from an `origin` in its `space`."""
    mean, accepted = evidence.expected.mean(axis=0), evidence.seen.any()
    parts["expected"][:] = mean if origin is None else moved(space, origin, mean)[0]
    parts["residual"][:] = evidence.values - mean
    parts["nis"][...] = condition("sqrt", errors, evidence, reach, 0).nis if accepted else np.nan
    parts["accepted"][...] = accepted
    if "cov" in parts:
        anomalies, noise = evidence.expected - mean, evidence.noise.mean(axis=0) / evidence.weight
        parts["cov"][:] = anomalies.T @ anomalies / (len(errors) - 1) + (
            noise if evidence.correlated else np.diag(noise)
        )
    if "gain" in parts:
        parts["gain"][:] = _gain(errors, evidence, reach) if accepted else 0.0


def _gain(errors: np.ndarray, evidence: Evidence, reach: Reach | None) -> np.ndarray:
    """The Kalman gain, (n, m), as the answer to a unit innovation in each component."""
    units = np.eye(len(evidence.values))
    if evidence.correlated:
        evidence, units = decorrelated(evidence)
    noise = evidence.noise / evidence.weight
    return gain_times(np.where(evidence.seen, units, np.nan), errors, evidence.expected, noise, reach).T
