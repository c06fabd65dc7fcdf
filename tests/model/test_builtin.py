"""The built-in planar motions and sensors, against numerical integration and plain geometry."""

import pickle
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import kalmanac as km

G = km.Gaussian
TURN, ODOMETRY = km.ConstantTurn(diffusion=[0.3, 0.02]), km.Odometry(diffusion=[0.03, 0.002, 0.01])
# For tests of a motion's own moments. A default method also compiles the motion into each look of its watch.
TEXTBOOK = km.Extended(iterations=1)
METHODS = [TEXTBOOK, km.Unscented().textbook()]
DEFAULT_AND_SIGMA = [km.Extended(), METHODS[1]]


def moments(rate, slopes, diffusion, x, dt):
    """The mean, its Jacobian and the noise, by integrating all three."""
    n = len(x)

    def together(t, z):
        x, (F, P) = z[:n], z[n:].reshape(2, n, n)
        A = np.array(slopes(x, t), float)
        return np.r_[rate(x, t), (A @ F).ravel(), (A @ P + P @ A.T + diffusion(x)).ravel()]

    z = solve_ivp(together, (0, dt), np.r_[x, np.eye(n).ravel(), np.zeros(n * n)], "DOP853", rtol=1e-12, atol=1e-16).y
    return z[:n, -1], *z[n:, -1].reshape(2, n, n)


def predict(motion, mean, dt, var=0.0, method=TEXTBOOK, **inputs):
    """One compiled step."""
    model = km.Model(G(mean, var=var), motion, lambda _: G(0.0, var=1))
    inputs = {name: [value, value] for name, value in inputs.items()}
    path = km.filter(model, [np.nan, np.nan], [0, dt], inputs=inputs, method=method)
    return np.atleast_1d(path.mean[1]), np.atleast_2d(path.cov[1])


def assert_same_cov(found, wanted, tolerance):
    scale = np.sqrt(np.outer(wanted.diagonal(), wanted.diagonal()))
    assert_allclose(found / scale, wanted / scale, rtol=0, atol=tolerance)


TURNS = [(0, 1), (1e-12, 1), (-1e-5, 0.01), (0.999, 1), (1.001, 1), (-1.999, 1), (2.001, 1), (0.7, 60)]


@pytest.mark.parametrize(("turn", "dt"), TURNS)
def test_constant_turn_is_exact_with_its_slopes(turn, dt):
    def slopes(s, t):
        A, cos, sin = np.zeros((5, 5)), np.cos(s[3]), np.sin(s[3])
        A[:2, 2:4], A[3, 4] = [[cos, -s[2] * sin], [sin, s[2] * cos]], 1
        return A

    rate, start = lambda s, t: [s[2] * np.cos(s[3]), s[2] * np.sin(s[3]), 0, s[4], 0], [1.0, 2, 7, 0.4, turn]
    mean, F, Q = moments(rate, slopes, lambda s: np.diag([0, 0, 0.3, 0, 0.02]), start, dt)
    found, cov = predict(TURN, np.array(start), dt, var=0.1)
    assert_allclose(found, mean, atol=1e-8)
    assert_same_cov(cov, 0.1 * F @ F.T + Q, 1e-8)
    assert_same_cov(predict(TURN, np.array(start), dt)[1], Q, 1e-7)
    assert_same_cov(TURN(start, dt).cov, Q, 1e-7)


@pytest.mark.parametrize(("turn", "dt"), TURNS)
def test_odometry_is_exact_with_its_slopes(turn, dt):
    def diffusion(s):
        body = np.array([[np.cos(s[2]), -np.sin(s[2]), 0], [np.sin(s[2]), np.cos(s[2]), 0], [0, 0, 1]])
        return body * ODOMETRY.diffusion @ body.T

    rate = lambda s, t: [2 * np.cos(s[2]), 2 * np.sin(s[2]), turn]
    slopes = lambda s, t: [[0, 0, -2 * np.sin(s[2])], [0, 0, 2 * np.cos(s[2])], [0, 0, 0]]
    mean, F, Q = moments(rate, slopes, diffusion, [1, 2, 0.4], dt)
    found, cov = predict(ODOMETRY, [1, 2, 0.4], dt, var=1e-3, speed=2, turn=turn)
    assert_allclose(found, mean, atol=1e-8)
    assert_same_cov(cov, 1e-3 * F @ F.T + Q, 1e-8)


@pytest.mark.parametrize("diffusion", [[0, 0], [1, 0], [0, 1]])
def test_singular_noise_stays_valid(diffusion):
    motion, rng = km.ConstantTurn(diffusion=diffusion), np.random.default_rng(0)
    live = km.Model(G(np.zeros(5), var=0), lambda _, dt, s: motion(s, dt), lambda _: G(0.0, var=1))
    s = rng.normal(size=(3000, 5)) * 10.0 ** rng.integers(-9, 2, (3000, 5)) * (rng.random((3000, 5)) < 0.8)
    path = km.filter(live, np.full(3000, np.nan), np.cumsum(10 ** rng.uniform(-4, 2, 3000)), inputs={"s": s})
    assert (path.var >= 0).all()


class Flat(NamedTuple):
    vy: float
    y: float
    x: float
    vx: float


MOVING = [
    km.ConstantVelocity.State([4.0, 6], [0.0, 2]),
    km.ConstantAcceleration.State([4.0, 6], [0.0, 2], [1.0, 1]),
    TURN.State(4, 6, 2, np.pi / 2, 0.1),
    Flat(2, 6, 4, 0),
]


@pytest.mark.parametrize("state", [*MOVING, ODOMETRY.State(4, 6, np.pi / 2)])
def test_sensors_read_every_kind_of_state(state):
    bearing = np.arctan2(4, 3)
    assert_allclose(km.Position(std=1)(state).mean, [4, 6])
    assert_allclose(km.Range(at=[1, 2], std=1)(state).mean, 5)
    assert_allclose(km.RangeBearing(at="mast", facing=0.5, std=1)(state, mast=[1, 2]).mean, [5, bearing - 0.5])
    assert_allclose(km.Radar(at=[1, 2], std=1)(state, speed=2).mean, [5, bearing, 1.6])


def test_a_landmark_is_seen_from_the_heading_and_radar_has_an_elevation():
    assert_allclose(km.RangeBearing(landmark=[1, 3], std=1)(ODOMETRY.State(1, 1, 0.5)).mean, [2, np.pi / 2 - 0.5])
    high = km.ConstantVelocity.State([3.0, 0, 4], [0.0, 9, 5])
    assert_allclose(km.Radar(std=1)(high).mean, [5, 0, np.arctan2(4, 3), 4])


@pytest.mark.parametrize(
    ("method", "reading"), [(km.Unscented(), [5, 0, 1]), (km.Extended(), [5, 0, 1]), (TEXTBOOK, [5, 0, 0, 1])]
)
def test_radar_is_finite_at_zero_range(method, reading):
    dims = len(reading) - 1
    motion = km.ConstantVelocity(dims, diffusion=1)
    model = km.Model(G(motion.State(np.zeros(dims), np.zeros(dims)), std=10), motion, km.Radar(std=0.1))
    path = km.filter(model, [reading] * 3, method=method)
    assert np.isfinite(path.cov).all() and 3 < path.mean[-1, 0] < 10  # it has left the origin


@pytest.mark.parametrize("method", DEFAULT_AND_SIGMA)
def test_every_verb_agrees_and_the_spread_is_honest(method):
    sensors = {"fix": km.Position(std="accuracy"), "radar": km.Radar(at=[30, 0], std=[0.3, 0.02, 0.2])}
    model = km.Model(G(TURN.State(0, 0, 3, 3, 0), std=[0.3, 0.3, 0.3, 0.05, 0.05]), TURN, sensors)
    t, inputs = np.arange(40) * 0.1, {"accuracy": np.full((1, 40), 0.3)}
    truth, y = km.simulate(model, np.tile(t, (200, 1)), inputs=inputs, rng=1)
    filtered, smoothed = (verb(model, y, t, inputs=inputs, method=method) for verb in (km.filter, km.smooth))
    for path in (filtered, smoothed):
        error = path.mean - truth
        error[..., 3] = np.angle(np.exp(1j * error[..., 3]))
        assert 4.5 < np.mean(np.sum(error * np.linalg.solve(path.cov, error[..., None])[..., 0], -1)) < 5.6
    live = km.Live(pickle.loads(pickle.dumps(model)), method=method)
    for k, now in enumerate(t):
        live.update(y["fix"][0, k], "fix", t=now, accuracy=0.3)
        live.update(y["radar"][0, k], "radar")
    assert_allclose(live.mean, filtered.mean[0, -1], atol=1e-8)


def test_fit_finds_the_noise_of_odometry_and_a_landmark_sensor():
    def build(veer=km.Positive(0.01), std=km.Positive([1.0, 0.1])):
        motion = km.Odometry(diffusion=[1e-3, 0, veer])
        return km.Model(G(motion.State(0, 0, 0), std=0.1), motion, km.RangeBearing(landmark="landmark", std=std))

    t, marks = np.arange(2000) * 0.1, np.tile([[20.0, 0], [0, -20]], (1000, 1))
    inputs = {"speed": np.ones(2000), "turn": np.full(2000, 0.3), "landmark": marks}
    y = km.simulate(build(0.002, [0.2, 0.01]), t, inputs=inputs, rng=0)[1]
    found = km.fit(build, y, t, inputs=inputs).params
    assert_allclose([found["veer"], *found["std"]], [0.002, 0.2, 0.01], rtol=0.15)


class Swapped(NamedTuple):
    x: float
    y: float
    heading: km.Angle
    speed: float
    turn: float


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: km.ConstantTurn(diffusion=[1, 1, 1]), "speed, turn"),
        (lambda: km.Odometry(diffusion=-1), "zero or more"),
        (lambda: predict(TURN, Swapped(0, 0, 0, 0, 0), 1), "in that order"),
        (lambda: km.Position(), "one spread"),
        (lambda: km.Range(at=[0, np.nan], std=1), "finite"),
        (lambda: km.Range(at=[0, 0, 0], std=1)(MOVING[0]), "needs 2 numbers"),
        (lambda: km.Range(std=1)(np.zeros(4)), "no position"),
        (lambda: km.Radar(std=1)(np.zeros(2)), "RangeBearing"),
        (lambda: km.RangeBearing(landmark=[0, 0], std=1)(MOVING[0]), "heading"),
        (lambda: km.RangeBearing(at=[0, 0], landmark=[0, 0], std=1), "not both"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(km.ModelError, match=message):
        call()


@pytest.mark.parametrize(
    "build",
    [
        lambda k: (km.ConstantTurn(diffusion=[0.1 * k, 0.02 / k]), km.RangeBearing(at=[k, 2], facing=k, std=[k, 0.1])),
        lambda k: (km.RandomWalk(diffusion=k), km.Position(cov=[[k, 0.5], [0.5, 2]])),
        lambda k: (km.RandomWalk(diffusion=k * np.eye(2) + 0.3), km.Position(at=[0.5, k], var=k)),
        lambda k: (km.Continuous(lambda s: [-k * x for x in s], diffusion=k), km.Position(std=k)),
    ],
)
def test_a_built_in_that_was_traced_with_other_numbers_uses_its_own(build):
    start = TURN.State(5.0, 4, 1, 0.3, 0.1) if isinstance(build(2)[0], km.ConstantTurn) else [5.0, 4]
    prior, y = G(start, std=0.5), [[5.0, 0.4], [5.5, 0.5], [6, 0.4]]

    class Unseen:  # an object of a user's is traced afresh
        def __init__(self, function):
            self.function = function

        def __call__(self, state, dt=None):
            return self.function(state) if dt is None else self.function(state, dt)

    for k in (0.7, 1.9, 1.0):
        motion, sensor = build(k)
        afresh = km.Model(prior, Unseen(motion), Unseen(sensor))
        models = km.Model(prior, motion, sensor), afresh
        path, expected = (km.filter(model, y, [0, 0.1, 0.2], method=TEXTBOOK) for model in models)
        np.testing.assert_allclose(path.mean, expected.mean, rtol=1e-5)
        np.testing.assert_allclose(path.cov, expected.cov, rtol=1e-4, atol=1e-9)
