"""Slopes at kinks and in the tails, and the meaning of folded operations, on numbers and compiled."""

import math
from decimal import Decimal, localcontext

import numpy as np
import pytest
from scipy import special

from kalmanac.compiler.derive import evaluate
from kalmanac.compiler.graph import Graph
from kalmanac.compiler.jit import compile_program
from kalmanac.compiler.program import Program
from kalmanac.compiler.trace import symbols


@pytest.fixture(params=["numbers", "compiled"])
def linearized(request):
    """A function's value and gradient at each point."""

    def linearized(function, points):
        graph, points = Graph(abstract=True), np.array(points, float).reshape(len(points), -1)
        x = symbols(graph, points.shape[1:])
        output, places = function(*x), [node.index for node in x]

        def body(values):
            leaves, seeds = dict(zip(places, values, strict=True)), {i: {i: 1.0} for i in places}
            (value,), (tangent,) = evaluate([output], leaves, graph.constants, seeds)
            return [value, *(tangent.get(i, 0.0) for i in places)]

        with np.errstate(all="ignore"):
            found = np.array([body(point) for point in points.tolist()], float)
        if request.param == "compiled":
            p = Program()
            given, out = p.array("x", points.shape), p.array("y", found.shape, writable=True)
            for k in p.loop(len(points)):
                out[k] = body(given[k].read())
            found[:] = -7
            compile_program(p)(points, found)
        return found[:, 0], found[:, 1:]

    return linearized


def radius(x, y):
    return np.sqrt(x * x + y * y)


TAMED = {
    "drag": (lambda x, y: x * radius(x, y), [0, 0]),
    "abs": (lambda x, y: abs(x) * x + y, [0, 1]),
    "hypot": (lambda x, y: x * np.hypot(x, y), [0, 0]),
    "weighted": (lambda x, y: (x - y) * np.sqrt(2 * x * x + x * y + 3 * y**2), [0, 0]),
    "power of a square": (lambda x, y: (x * x) ** 0.75, [0, 0]),
    "cube root": (lambda x, y: x * np.cbrt(x), [0, 0]),
    "radius squared": (lambda x, y: radius(x, y) ** 2, [0, 0]),
    "radius cubed": (lambda x, y: radius(x, y) ** 3 + 2 * x, [2, 0]),
    "radius to a power": (lambda x, y: radius(x, y) ** 1.3, [0, 0]),
    "three halves": (lambda x, y: x**1.5 + abs(y) ** 2.5, [0, 0]),
    "root of abs": (lambda x, y: x * np.sqrt(abs(x)), [0, 0]),
    "another's root": (lambda x, y: np.sin(y) * (3 + np.sqrt(x)), [0, 3]),
    "saturation": (lambda x, y: x / (2 + np.cbrt(y)), [0.5, 0]),
    "shear": (lambda x, y: y * (x * x + y * y) ** 0.2, [0, 0]),
    "clipped": (lambda x, y: np.maximum(x - 1, 0) ** 0.3 + np.cbrt(2 * np.maximum(y - 1, 0)), [0, 0]),
    "outside a circle": (lambda x, y: np.sqrt(np.maximum(radius(x, y) - 1, 0)), [0, 0]),
    "smooth inner root": (lambda x, y: ((np.sqrt(1 + x) - 1) * x) ** 0.75, [0, 0]),
    "arc cosine": (lambda x, y: x * np.arccos(1 - x), [0, 0]),
}


@pytest.mark.parametrize("name", TAMED)
def test_a_zero_of_higher_order_tames_an_infinite_slope(linearized, name):
    function, slopes = TAMED[name]
    assert linearized(function, [[0, 0]])[1].tolist() == [slopes]


UNTAMED = {  # the slope is infinite, or it is finite but not the zero that 0 × ∞ = 0 would give
    "root": np.sqrt,
    "cube root": np.cbrt,
    "root of abs": lambda x: np.sqrt(abs(x)),
    "fourth root of a square": lambda x: (x * x) ** 0.25,
    "root of a length": lambda x: np.sqrt(np.sqrt(x * x)),
    "root squared": lambda x: np.sqrt(x) ** 2,
    "two cube roots": lambda x: np.cbrt(x) * np.cbrt(x),
    "cube root of a cube": lambda x: np.cbrt(x**3),
    "cosine of a root": lambda x: np.cos(np.sqrt(x)),
    "circle's edge": lambda x: np.sqrt((x + 1) ** 2 - 1),
}


@pytest.mark.parametrize("name", UNTAMED)
def test_any_other_infinite_slope_is_never_given_as_a_number(linearized, name):
    assert not np.isfinite(linearized(UNTAMED[name], [0])[1]).any()


NEAR_ONE = [1 - 1e-12, -1 + 3e-15, 0.3]
TAILS = {  # each slope is in decimal arithmetic of many digits
    "tanh": (np.tanh, lambda x: 4 / (x.exp() + (-x).exp()) ** 2, [0.1, 10, -25, 300, 800]),
    "expm1": (np.expm1, Decimal.exp, [1e-20, -40, -700, 700]),
    "exp": (np.exp, Decimal.exp, [-700, 709]),
    "log": (np.log, lambda x: 1 / x, [1e-300, 1e300]),
    "log1p": (np.log1p, lambda x: 1 / (1 + x), [-1 + 1e-15, 1e-30, 1e300]),
    "asin": (np.arcsin, lambda x: 1 / (1 - x * x).sqrt(), NEAR_ONE),
    "acos": (np.arccos, lambda x: -1 / (1 - x * x).sqrt(), NEAR_ONE),
    "atanh": (np.arctanh, lambda x: 1 / (1 - x * x), NEAR_ONE),
    "acosh": (np.arccosh, lambda x: 1 / (x * x - 1).sqrt(), [1 + 1e-12, 2, 1e200]),
    "asinh": (np.arcsinh, lambda x: 1 / (x * x + 1).sqrt(), [0, 1e8, -1e200]),
    "atan": (np.arctan, lambda x: 1 / (x * x + 1), [0, 1e150, -1e200]),
    "atan2": (
        lambda x: np.arctan2(x, 3e-100),
        lambda x: Decimal("3e-100") / (x * x + Decimal("3e-100") ** 2),
        [0, 1e50],
    ),
    "cube": (lambda x: x**3, lambda x: 3 * x * x, [0, -2]),
    "whole power": (lambda x: x**21, lambda x: 21 * x**20, [0, -2]),
}


@pytest.mark.parametrize("name", TAILS)
def test_slopes_keep_their_tails(linearized, name):
    function, slope, points = TAILS[name]
    with localcontext(prec=60):
        wanted = [float(slope(Decimal(x))) for x in points]
    values, slopes = linearized(function, points)
    np.testing.assert_allclose(values, function(np.array(points, float)), rtol=1e-14)
    np.testing.assert_allclose(slopes[:, 0], wanted, rtol=1e-14)


def test_the_slope_of_the_log_gamma_function(linearized):
    points = [1e-200, 0.2, 1, 7.5, 1e8, 1e200, -0.3, -1.25, -9.9, -10.1, -1234.56]
    np.testing.assert_allclose(linearized(special.gammaln, points)[1][:, 0], special.digamma(points), rtol=1e-12)


def test_slopes_of_a_power_whose_exponent_varies(linearized):
    slopes = linearized(lambda a, b: a**b, [[0, 1], [0, 2], [2, 3], [0, 0], [-2, 3]])[1]
    np.testing.assert_allclose(slopes[:3], [[1, 0], [0, 0], [12, 8 * math.log(2)]])
    assert slopes[3:, 0].tolist() == [0, 12] and not np.isfinite(slopes[3:, 1]).any()


EDGES = [0.0, 1.0, -1.0, 0.1, 7.5, -7.5, 1e-200, -3e-200, 1e200, np.inf, -np.inf, np.nan]
MEANINGS = {
    "%": lambda a, b: a % b,
    "//": lambda a, b: a // b,
    "% a number": lambda a, b: a % -2.5,
    "// a number": lambda a, b: a // 0.1,
    "/": lambda a, b: a / b,
    "<": lambda a, b: a < b,
    ">=": lambda a, b: a >= b,
    "!=": lambda a, b: a != b,
    "not <": lambda a, b: ~(a < b),
    "xor": lambda a, b: (a > 0) ^ (b > 0),
    "xor true": lambda a, b: (a > 0) ^ True,
    "and true": lambda a, b: np.logical_and(a, True),
    "or false": lambda a, b: np.logical_or(a, False),
    "root": lambda a, b: a**0.5,
    "inverse square": lambda a, b: a**-2.0,
    "power of nought": lambda a, b: a**0,
    "power": lambda a, b: a**b,
    "exp": lambda a, b: np.exp(a),
    "log": lambda a, b: np.log(a),
    "atan2": np.arctan2,
    "bearing of the origin": lambda a, b: np.arctan2(0 - a, 0 - b),
}


@pytest.mark.parametrize("name", MEANINGS)
def test_an_operation_means_what_it_means_in_numpy(linearized, name):
    points = np.array([(a, b) for a in EDGES for b in EDGES])
    with np.errstate(all="ignore"):
        wanted = MEANINGS[name](*points.T).astype(float)
    np.testing.assert_allclose(linearized(MEANINGS[name], points)[0], wanted, rtol=1e-14)


def test_a_huge_angle_has_its_true_sine_or_none(linearized):
    angles = np.array([1e9, -3e12, 9.99e14, 1.01e15, 1e22, -1e300])
    values, slopes = linearized(np.sin, angles)
    known = (abs(angles) < 1e15) | ~np.isnan(values)
    np.testing.assert_allclose([values[known], slopes[known, 0]], [np.sin(angles[known]), np.cos(angles[known])], 1e-14)
