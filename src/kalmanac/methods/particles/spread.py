"""Keep particles apart where the motion does not: a fixed parameter, or any state with little or no noise."""

from collections.abc import Iterator

import numpy as np

from ...model.space import Space

_WIDE = 0.8
_NARROWINGS = 16  # kernels to try, after which copies stay as they are


def frozen_directions(cov: np.ndarray, stirring: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Where the cloud has spread but `stirring`, the covariance that the motion gives to copies, has next to none.

    Returns a matrix that takes errors to uncorrelated unit coordinates along those directions, and one that takes
    those back.
    """
    scale = np.sqrt(np.where(cov.diagonal() > 0, cov.diagonal(), 1.0))
    values, vectors = np.linalg.eigh(cov / scale / scale[:, None])
    roots, vectors = np.sqrt(values[values > 1e-12]), vectors[:, values > 1e-12]
    whiten, colour = vectors / roots / scale[:, None], vectors * roots * scale[:, None]
    shares, directions = np.linalg.eigh(whiten.T @ stirring @ whiten)
    frozen = directions[:, shares < min(0.01, 10 / count)]  # more particles need less help
    return whiten @ frozen, (colour @ frozen).T


def jitters(
    space: Space,
    points: np.ndarray,
    mean: np.ndarray,
    ess: float,
    frozen: tuple[np.ndarray, np.ndarray],
    rng: np.random.Generator,
) -> Iterator[np.ndarray]:
    """Liu and West's move: shrink towards the mean and add noise, which keeps the mean and the covariance.

    It also draws the cloud towards a bell curve. So a cloud that is one already gets a wide kernel, which refills its
    tails, and any other gets half Silverman's, or some tens of the particles' spacing, so that peaks stay apart.
    Each further cloud yielded has a kernel of half the width.
    """
    (whiten, colour), count = frozen, len(points)
    dims = len(colour)
    narrow = min(0.5 * (4 / (count * (dims + 2))) ** (1 / (dims + 4)), 20 * count ** (-1 / dims))
    errors = space.minus(points.T, mean[:, None]).T @ whiten
    squares = errors * errors
    misshape = (abs(np.mean(squares * errors, axis=0)) + abs(np.mean(squares * squares, axis=0) - 3)).max()
    width = max(narrow, _WIDE * np.exp(-((max(0, misshape - 10 / np.sqrt(ess)) / 0.4) ** 2)))
    noise = rng.standard_normal(errors.shape)
    for _ in range(_NARROWINGS):
        moves = (np.sqrt(1 - width * width) - 1) * errors + width * noise
        yield np.ascontiguousarray(space.plus(points.T, (moves @ colour).T).T)
        width /= 2


def is_blurred(before: np.ndarray, after: np.ndarray, ess: float) -> bool:
    """Whether a reading's log-likelihoods over the cloud have changed by more than chance (Kolmogorov and Smirnov).

    Moments do not show a thin ring or a comb, but the sensor that shaped it does.
    """
    levels = np.sort(before)[len(before) // 32 :: max(1, len(before) // 16), None]
    return bool(abs(np.mean(after >= levels, axis=1) - np.mean(before >= levels, axis=1)).max() > 1.5 / np.sqrt(ess))
