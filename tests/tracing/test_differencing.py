"""The slopes of a function that runs as Python: as good as central differences, in fewer calls."""

from unittest.mock import Mock

import numpy as np
import pytest
from scipy.interpolate import CubicSpline

import kalmanac as km
from kalmanac.model.linearize import difference_step
from kalmanac.model.space import flatten
from kalmanac.tracing.differencing import Differencing


def slopes_and_calls(function, x):
    """Where the straight slopes were measured near (1, 1, 1, 1)."""
    x, calls = np.array(x, float), []
    probes = [(function, np.ones(4)), (function, np.array([1.01, 0.98, 1.03, 1.02]))]
    differencing = Differencing(flatten(x)[0], flatten(function(x))[0], probes)
    steps = difference_step(abs(x), np.ones(4))
    found = differencing.jacobian(lambda x: calls.append(x) or function(x), x, function(x), steps)
    return found.T, len(calls)


@pytest.mark.parametrize("x", [[0.3, 50, -2, 0], [2, 6.4e6, 1e-9, -3e5]])
def test_straight_components_share_one_call(x):
    slopes, calls = slopes_and_calls(lambda x: np.array([np.sin(x[0]), 0.3 * x[1] - 7 * x[2]]), x)
    np.testing.assert_allclose(slopes, [[np.cos(x[0]), 0, 0, 0], [0, 0.3, -7, 0]], atol=1e-10)
    assert calls == 3


@pytest.mark.parametrize("change", [1, 1e-6])
def test_a_slope_that_was_straight_only_near_the_start_is_measured_again(change):
    function = lambda x: np.array([x[0] + change * (x[1] - x[2]) * (x[3] > 5)])
    np.testing.assert_allclose(slopes_and_calls(function, [1, 1, 1, 9])[0], [[1, change, -change, 0]], atol=1e-10)


def test_a_function_need_not_exist_far_from_its_probes():
    def narrow(x):
        if x[0] > 1.011:
            raise ValueError("outside the table")
        return 2 * x[:2]

    np.testing.assert_allclose(slopes_and_calls(narrow, [1, 2, 3, 4])[0], 2 * np.eye(2, 4), atol=1e-9)


def test_a_filter_calls_an_untraceable_sensor_four_times_a_row():
    cubic = Mock(wraps=CubicSpline([0, 1, 2, 3], [0, 1e-3, 8e-3, 27e-3]))
    y = np.random.default_rng(0).normal(size=300)

    def filtered(ground):
        sensor = lambda x: km.Gaussian(x[1] - ground(x[0]), std=1)
        model = km.Model(km.Gaussian([2, 0, 0, 0], std=0.3), km.Linear(np.eye(4), std=0.01), sensor)
        return km.filter(model, y, method=km.Extended(iterations=1))

    with pytest.warns(km.SlowModelWarning):
        path = filtered(cubic)
    np.testing.assert_allclose(path.mean, filtered(lambda x: 1e-3 * x**3).mean, atol=1e-10)
    assert cubic.call_count < 4.5 * len(y)
