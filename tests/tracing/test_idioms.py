"""Model functions as people write them give the right answer, compiled or not."""

import functools
import math
from dataclasses import dataclass
from math import cos, sin

import numpy as np
import oracle
import pytest
from numpy import array, zeros
from scipy import integrate, linalg, optimize, special
from scipy.spatial.transform import Rotation
from specimens import close, may_be_slow, opaque, same_path, walk

import kalmanac as km
from kalmanac import Gaussian

A = np.array([[2.0, 0.3, -1], [0.5, 3, 0.2], [0.1, -0.4, 1.5]])
POINTS = [np.array([0.7, -0.4, 1.3]), np.array([-0.6, 0.9, 0.2])]  # between them they take each side of every branch


def filled_zeros(x):
    out = np.zeros(2)
    out[0], out[1] = x[0] * x[1], x[2]
    return out


def filled_matrix(x):
    F = np.eye(3)
    F[0, 1] = x[2]
    F[1:, 0] += x[:2]
    return F @ x


def changed_copy(x):
    out = x.copy()
    out[:2] += 0.1 * out[2]
    return out


def changed_in_place(x):
    x[0] *= x[1]
    return x


def filled_like(x):
    out = np.empty_like(x)
    for i, value in enumerate(x):
        out[i] = value ** (i + 1)
    return out


def imported_names(x):
    out = zeros(2)
    out[:] = array([sin(x[0]), cos(x[1])])
    return out


def branches(x):
    if x[0] > 0 and not x[1] > 0:
        return x[0] * x[2]
    elif 0 < x[1] < 1 or x[2] == 5:
        return x[1] ** 2
    return x[2]


def guarded_root(x):
    return np.sqrt(x[0]) if x[0] > 0 else np.log(-x[0])


def rotated(x):
    c, s = np.cos(x[2]), np.sin(x[2])
    return np.array([[c, -s], [s, c]]).T.dot(x[:2])


def runge_kutta(x):
    slope = lambda x: np.roll(x, 1) * x - x
    for _ in range(3):
        x = x + 0.1 * slope(x + 0.05 * slope(x))
    return x


def masked_assignment(x):
    out = x.copy()
    out[out < 0] = 0
    return out


def newton(x):
    root = 1.0
    while abs(root * root - x[2]) > 1e-14:
        root = (root + x[2] / root) / 2
    return root


def swallowed_error(x):
    try:
        return opaque(x[0]) ** 2
    except Exception:
        return x[0]


@dataclass
class Beacon:
    place: np.ndarray

    def __call__(self, x):
        return self.distance(x)

    def distance(self, x):
        return math.sqrt(sum((x - self.place) ** 2))


COMPILED = {
    "arithmetic": lambda x: [
        x[0] / x[2] - x[1] ** 3,
        2 ** x[0],
        x[2] ** x[1],
        x[2] ** -0.5,
        -x[0] % 0.25,
        x[0] // 0.25,
    ],
    "trigonometry": lambda x: np.sin(x) * np.cos(x) + np.tan(x) + np.arctan(x) + np.arcsin(x / 2) * np.arccos(x / 3),
    "exponentials": lambda x: (
        np.exp(x) + np.log(x**2) + np.log1p(x**2) + np.expm1(x) + np.log10(2 + x) + np.log2(3 + x)
    ),
    "hyperbolic": lambda x: np.tanh(x) + np.sinh(x) * np.cosh(x) + np.arcsinh(x),
    "powers": lambda x: np.square(x) + np.power(x, 3) + np.cbrt(x) + np.sqrt(np.abs(x)) + np.reciprocal(x),
    "polar": lambda x: (np.hypot(x[0], x[1]), np.arctan2(x[1], x[0])),
    "degrees": lambda x: np.deg2rad(x) + np.degrees(x) / 50,
    "wrapping": lambda x: np.mod(9 * x + np.pi, 2 * np.pi) - np.pi,
    "rounding": lambda x: x * (np.floor(x) + np.ceil(x) + np.round(x) + np.sign(x)),
    "products": lambda x: A @ x + x @ A + np.dot(A, x) + A.dot(x) + np.outer(x, x) @ x + np.cross(x, A[0]),
    "einsum": lambda x: np.einsum("i,ij,j", x, A, x),
    "norm": lambda x: x / np.linalg.norm(x) + np.linalg.norm(A - x, axis=1),
    "solve": lambda x: np.linalg.solve(A + np.diag(x), x),
    "inverse": lambda x: np.linalg.inv(A + np.diag(x)) @ x * np.linalg.det(np.diag(x)),
    "reductions": lambda x: [x.sum(), np.mean(x), np.prod(x), np.trace(np.outer(x, x)), x.max(), np.min(x), np.std(x)],
    "running": lambda x: np.r_[np.cumsum(x), np.diff(x)],
    "joining": lambda x: np.concatenate([x[:1], np.hstack([x[2], 1.0]), np.stack([x, 2 * x]).ravel(), np.append(x, 1)]),
    "indexing": lambda x: x[[2, 0]] * x[::-1][:2] + x.reshape(3, 1)[-1, 0] + x[np.array([True, False, True])],
    "blocks": lambda x: np.block([[np.eye(2), x[:2, None]]]) @ np.kron(np.ones(1), x),
    "where": lambda x: np.where((x > 0) & (x < 1), x**2, -x),
    "limits": lambda x: np.clip(x, -0.5, 1) + np.maximum(x, 0) + np.minimum(x, x[0] / 2),
    "builtins": lambda x: [abs(x[0]), max(x[0], x[1]), min(x), sum(x), pow(x[2], 2)],
    "comparison as a number": lambda x: (x > 0) * x,
    "polyval": lambda x: np.polyval([2, -1, 3], x),
    "conversions": lambda x: np.asarray(x, dtype=float) * np.array([x[0], 1, 2], dtype=np.float64) + x.astype(float),
    "float": lambda x: float(x[0]) * x[1],
    "math": lambda x: [math.sin(x[0]), math.atan2(x[1], x[0]), math.exp(x[2]), math.hypot(*x), math.pow(x[2], 1.5)],
    "comprehension": lambda x: np.array([a * b for a, b in zip(x, A[0], strict=True)]),
    "constant": lambda x: np.ones(2),
    "callable object": Beacon(A[0]),
    "method": Beacon(A[1]).distance,
    "partial": functools.partial(np.dot, A),
} | {
    f.__name__: f
    for f in (
        *(filled_zeros, filled_matrix, filled_like, changed_copy, changed_in_place),
        *(imported_names, branches, guarded_root, rotated, runge_kutta),
    )
}

COMPILED_OR_NOT = {
    "interp": lambda x: np.interp(x, [-1, 0, 2], [3, 1, 2]),
    "sort": np.sort,
    "argmax": lambda x: x[np.argmax(x)] ** 2,
    "lookup": lambda x: A[int(x[2])] * x,
    "complex": lambda x: np.angle(np.exp(1j * x[0]) + x[1]),
    "eigenvalues": lambda x: np.linalg.eigvalsh(A @ A.T + np.diag(x)),
    "special": lambda x: special.erf(x) + special.expit(x),
    "expm": lambda x: linalg.expm(A * x[0] / 4) @ x,
    "rotation": lambda x: Rotation.from_rotvec(x).apply(A[0]),
    "quadrature": lambda x: integrate.quad(lambda s: np.exp(x[0] * s), 0, x[2])[0],
    "root": lambda x: optimize.brentq(lambda s: s**3 + s - x[0], -5, 5, xtol=1e-15),
    "type test": lambda x: x[0] ** 2 if isinstance(x[0], float) else x[0],
    "masked assignment": masked_assignment,
    "while": newton,
    "swallowed error": swallowed_error,
}


def assert_linearised_rightly(f, tol):
    see = lambda x: np.atleast_1d(np.array(f(x.copy()), float))
    for point in POINTS:
        y = see(point)[None] + 0.1
        expected, _ = oracle.textbook(point, 0.2 * np.eye(3), None, None, see, 0.5 * np.eye(y.size), y)
        model = km.Model(Gaussian(point, var=0.2), None, lambda x: Gaussian(f(x), var=0.5))
        same_path(km.filter(model, y, method=km.Extended(iterations=1)), expected, tol)


@pytest.mark.filterwarnings("error::kalmanac.SlowModelWarning")
@pytest.mark.parametrize("name", COMPILED)
def test_idioms_that_compile(name):
    assert_linearised_rightly(COMPILED[name], 1e-8)


@may_be_slow
@pytest.mark.parametrize("name", COMPILED_OR_NOT)
def test_idioms_that_may_run_as_python(name):
    assert_linearised_rightly(COMPILED_OR_NOT[name], 1e-5)


def test_a_function_that_cannot_be_traced_warns_once_and_shows_the_line():
    def sensor(x):
        return Gaussian(optimize.brentq(lambda s: s**3 + s - x, -9, 9), var=1)

    with pytest.warns(km.SlowModelWarning) as caught:
        km.smooth(km.Model(walk().prior, walk().motion, sensor), np.ones(10))
    assert len(caught) == 1
    assert "optimize.brentq(lambda s" in str(caught[0].message)


@may_be_slow
def test_a_branch_that_cannot_be_traced_counts_even_if_the_start_avoids_it():
    motion = lambda x: Gaussian(x + 1 if x < 2 else 10 * opaque(x), var=0)
    close(km.filter(km.Model(Gaussian(0.0, var=1), motion, walk().sensor), [np.nan] * 4).mean, [0, 1, 2, 20])


def test_a_branch_on_an_input_may_pick_the_noise():
    def sensor(x, good):
        if good:
            return Gaussian(x, std=1)
        return Gaussian(x, var=9)

    model = km.Model(Gaussian(0.0, std=np.inf), None, sensor)
    close(km.filter(model, [10, 0], inputs={"good": [False, True]}).mean, [10, 1])


@may_be_slow
def test_an_integer_input_may_index_a_table():
    places = np.array([10.0, 20.0, 30.0])
    model = km.Model(Gaussian(0.0, std=np.inf), None, lambda x, which: Gaussian(places[int(which)] - x, var=1))
    close(km.filter(model, [29, 7], inputs={"which": [2, 0]}).mean, [1, 2])


def test_distance_has_a_finite_slope_where_a_component_is_zero():
    model = km.Model(Gaussian([3, 0], var=1), None, lambda x: Gaussian(np.sqrt(x[0] ** 2 + x[1] ** 2.0), var=1))
    close(km.filter(model, [5]).mean, [[4, 0]])


def test_tracing_leaves_numpy_and_math_alone():
    before = (np.zeros, np.array, math.sin, zeros, sin)
    assert_linearised_rightly(imported_names, 1e-8)
    assert before == (np.zeros, np.array, math.sin, zeros, sin)


@pytest.mark.parametrize("speed", [np.linalg.norm, lambda v: np.hypot(*v)], ids=["norm", "hypot"])
def test_quadratic_drag_may_start_from_rest(speed):
    drag = lambda v: Gaussian(v - 0.1 * speed(v) * v, var=1)
    path = km.filter(km.Model(Gaussian([0, 0], var=1), drag, lambda v: Gaussian(v[0], var=1)), [np.nan] * 2)
    close(path.cov[1], 2 * np.eye(2))
