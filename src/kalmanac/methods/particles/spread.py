"""Keep particles apart where the motion does not: a fixed parameter, or any state with no noise."""

import numpy as np

from ...model.space import Space

_WIDE = 0.8
_FROZEN = 1e-9  # of the cloud's variance: noise below this will never separate copies


def frozen_directions(cov: np.ndarray, stirring: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the cloud has spread but `stirring`, the covariance that the motion gives to copies, has none.

    Returns a matrix that takes errors to uncorrelated unit coordinates along those directions, and one that takes
    those back.
    """
    scale = np.sqrt(np.where(cov.diagonal() > 0, cov.diagonal(), 1.0))
    values, vectors = np.linalg.eigh(cov / scale / scale[:, None])
    roots, vectors = np.sqrt(values[values > 1e-12]), vectors[:, values > 1e-12]
    whiten, colour = vectors / roots / scale[:, None], vectors * roots * scale[:, None]
    shares, directions = np.linalg.eigh(whiten.T @ stirring @ whiten)
    return whiten @ directions[:, shares < _FROZEN], (colour @ directions[:, shares < _FROZEN]).T


def jitter(
    space: Space,
    points: np.ndarray,
    mean: np.ndarray,
    ess: float,
    frozen: tuple[np.ndarray, np.ndarray],
    rng: np.random.Generator,
) -> np.ndarray:
    """Liu and West's move: shrink towards the mean and add noise, which keeps the mean and the covariance.

    It also draws the cloud towards a bell curve. So a cloud that is one already gets a wide kernel, which refills its
    tails, and any other gets half Silverman's, or some tens of the particles' spacing, so that peaks stay apart.
    """
    (whiten, colour), count = frozen, len(points)
    dims = len(colour)
    narrow = min(0.5 * (4 / (count * (dims + 2))) ** (1 / (dims + 4)), 20 * count ** (-1 / dims))
    errors = space.minus(points.T, mean[:, None]).T @ whiten
    squares = errors * errors
    misshape = (abs(np.mean(squares * errors, axis=0)) + abs(np.mean(squares * squares, axis=0) - 3)).max()
    width = max(narrow, _WIDE * np.exp(-((max(0, misshape - 10 / np.sqrt(ess)) / 0.4) ** 2)))
    moves = (np.sqrt(1 - width * width) - 1) * errors + width * rng.standard_normal(errors.shape)
    return np.ascontiguousarray(space.plus(points.T, (moves @ colour).T).T)
