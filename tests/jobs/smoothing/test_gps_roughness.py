"""The differences of fixes, against errors and motions whose answer is known."""

import numpy as np
import pytest

from kalmanac.jobs.smoothing.gps.roughness import zigzag
from kalmanac.jobs.smoothing.robust import WeightedReadings

T = np.arange(20_000.0)


def typical(points, **how):
    readings = WeightedReadings(T, points, np.ones(len(T)), np.zeros(len(T), int))
    return zigzag(readings, np.full(len(T), 10.0), is_centred=True, **how).mean()


@pytest.mark.parametrize(("order", "stride"), [(2, 1), (3, 4), (3, 16)])
def test_white_noise_zigzags_by_its_variance_and_a_random_walk_by_a_quarter_of_its_steps(order, stride):
    shocks = np.random.default_rng(0).normal(0, 2, (2, len(T)))
    assert typical(shocks + 30 * T, order=order, stride=stride) == pytest.approx(4, rel=0.05)
    assert typical(shocks.cumsum(axis=1), order=order, stride=stride) == pytest.approx(4 * stride / 4, rel=0.2)


def test_a_turn_does_not_zigzag():
    assert typical(100 * np.array([np.cos(T / 5), np.sin(T / 5)])) == 0
