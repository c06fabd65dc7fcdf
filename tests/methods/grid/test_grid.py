"""The grid against the exact Kalman filter, and against a dense matrix of transition densities."""

from typing import NamedTuple

import numpy as np
import pytest
from scipy import stats

import kalmanac as km

G = km.Gaussian
LINE, WIDE = np.linspace(-15, 15, 301), np.linspace(-12, 12, 121)
UNEVEN = 4 * np.sinh(np.linspace(-2, 2, 301))
TURN = np.array([[np.cos(0.2), -np.sin(0.2)], [np.sin(0.2), np.cos(0.2)]])


def plane(matrix, **noise):
    return km.Model(G([1.0, -0.5], std=[1, 0.7]), km.Linear(matrix, **noise), lambda x: G(x, std=2))


def line(motion, std=1.0):
    return km.Model(G(0.33, std=std), motion, lambda x: G(x, std=2))


LINEAR = {
    "walk": (line(lambda x, dt: G(x, var=0.3 * dt)), [LINE]),
    "narrow drift": (line(lambda x: G(x + 0.03, std=0.01)), [LINE]),
    "no noise": (line(lambda x: G(0.97 * x + 0.03, std=0)), [LINE]),
    "forgets": (line(lambda x: G(1.0, std=0.5)), [LINE]),
    "known start": (line(lambda x: G(x, std=0.5), std=0), [LINE]),
    "uneven": (line(lambda x: G(0.9 * x, std=0.5)), [UNEVEN]),
    "uneven and narrow": (line(lambda x: G(x + 0.03, std=0.01)), [UNEVEN]),
    "correlated": (plane(0.9 * np.eye(2), cov=[[0.5, -0.3], [-0.3, 0.3]]), [WIDE, WIDE]),
    "singular": (plane([[1, 0.3], [0, 0.9]], cov=np.outer([0.13, 0.4], [0.13, 0.4])), [WIDE, WIDE]),
    "rotation": (plane(TURN, std=0), [WIDE, WIDE]),
    "uneven singular": (plane([[1, 0.3], [0, 0.9]], cov=np.outer([0.13, 0.4], [0.13, 0.4])), [UNEVEN[::3], WIDE]),
    "three": (
        km.Model(G([0, 0, 0], std=1), km.Linear(0.8 * np.eye(3), cov=0.2 * np.eye(3) + 0.2), lambda x: G(x, std=2)),
        [np.linspace(-6, 6, 31)] * 3,
    ),
}


@pytest.mark.parametrize("verb", [km.filter, km.smooth])
@pytest.mark.parametrize("name", LINEAR)
def test_a_linear_model_matches_kalman(name, verb):
    model, axes = LINEAR[name]
    y = km.simulate(model, np.arange(10.0), rng=1)[1]
    y[3] = y.reshape(10, -1)[5, 0] = np.nan
    exact, found = verb(model, y), verb(model, y, method=km.Grid(*axes))
    np.testing.assert_allclose(found.mean, exact.mean, atol=3e-3)
    np.testing.assert_allclose(found.cov, exact.cov, atol=3e-3)
    assert found.loglik == pytest.approx(exact.loglik, abs=5e-3)


@pytest.mark.parametrize("axis", [LINE, UNEVEN])
@pytest.mark.parametrize("noise", [0, 0.005, 0.04])
def test_narrow_noise_neither_stalls_nor_spreads(axis, noise):
    model = km.Model(G(-5, std=0.5), lambda x: G(x + 0.03, std=noise), lambda x: G(x, std=1))
    last = km.filter(model, np.full(301, np.nan), method=km.Grid(axis))[-1]
    assert last.mean == pytest.approx(4, abs=1e-3)
    assert last.var == pytest.approx(0.25 + 300 * noise**2, rel=0.02)


def test_a_drift_keeps_each_peak_its_weight_and_width():
    model = km.Model(
        km.Mixture([G(-8, std=0.15), G(0, std=1)], [0.3, 0.7]), lambda x: G(x + 0.03, std=0), lambda x: G(x, std=1)
    )
    mass = km.filter(model, np.full(101, np.nan), method=km.Grid(LINE))[-1].density * 0.1
    left = LINE < -3.5
    assert mass[left].sum() == pytest.approx(0.3, abs=1e-4)
    assert np.sqrt(mass[left] @ (LINE[left] + 5) ** 2 / 0.3) == pytest.approx(0.15, rel=0.2)


def test_a_stretching_motion_leaves_no_gaps():
    belief = km.filter(line(lambda x: G(3.3 * x, std=0), std=0.6), [np.nan] * 2, method=km.Grid(LINE))[1]
    np.testing.assert_allclose(belief.density, stats.norm.pdf(LINE, 3.3 * 0.33, 3.3 * 0.6), atol=2e-3)


@pytest.mark.parametrize("verb", [km.filter, km.smooth])
@pytest.mark.parametrize("jump", [8, 12])
def test_a_reading_far_in_the_tail_is_weighed_exactly(verb, jump):
    model, y = km.Model(G(0, std=0.3), lambda x: G(x + 0.013, std=0.3), lambda x: G(x, std=0.2)), [0, 0, jump, jump]
    exact, found = verb(model, y), verb(model, y, method=km.Grid(np.linspace(-15, 15, 1201)))
    np.testing.assert_allclose([found.mean, found.std], [exact.mean, exact.std], atol=2e-3)
    assert found.loglik == pytest.approx(exact.loglik, abs=0.05)


@pytest.mark.parametrize("std", [0.3, 1.2, 1.5])
def test_a_blur_is_exact_in_the_far_tails(std):
    x, y = np.linspace(-15, 15, 301), np.linspace(-9, 9, 241)
    model = km.Model(G([-8, 3], std=0), lambda p: G(p, std=std), lambda p: G(p, std=1))
    found = km.filter(model, np.full((2, 2), np.nan), method=km.Grid(x, y))[1].density
    wanted = np.outer(stats.norm.pdf(x, -8, std), stats.norm.pdf(y, 3, std))
    reached = wanted > 1e-280
    np.testing.assert_allclose(found[reached], wanted[reached] / (wanted.sum() * 0.1 * 0.075), rtol=1e-8)


class Laplace(km.Distribution):
    def __init__(self, centre):
        self.space, self.middle = G(0.0, std=1).space, centre

    def log_density(self, x):
        return -abs(x[0] - self.middle) * 2


DENSE = {
    "growth": (
        lambda x: G(x / 2 + 5 * x / (1 + x * x), std=0.7),
        lambda to, x: stats.norm.pdf(to, x / 2 + 5 * x / (1 + x * x), 0.7),
    ),
    "state-dependent": (
        lambda x: G(0.8 * x, std=0.3 + 0.05 * x * x / (1 + abs(x))),
        lambda to, x: stats.norm.pdf(to, 0.8 * x, 0.3 + 0.05 * x * x / (1 + abs(x))),
    ),
    "student": (lambda x: km.StudentT(0.9 * x, scale=0.4, df=3), lambda to, x: stats.t.pdf(to, 3, 0.9 * x, 0.4)),
    "box": (lambda x: km.Uniform(x - 0.71, x + 1.01), lambda to, x: stats.uniform.pdf(to, x - 0.71, 1.72)),
    "mixture": (
        lambda x: km.Mixture([G(x, std=0.2), G(-x, std=1)], [0.9, 0.1]),
        lambda to, x: 0.9 * stats.norm.pdf(to, x, 0.2) + 0.1 * stats.norm.pdf(to, -x, 1),
    ),
    "branches": (
        lambda x: G(x, std=0.4) if x > 0.05 else km.Mixture([G(x, std=0.2), G(x + 2, std=1)]),
        lambda to, x: np.where(
            x > 0.05, stats.norm.pdf(to, x, 0.4), (stats.norm.pdf(to, x, 0.2) + stats.norm.pdf(to, x + 2)) / 2
        ),
    ),
    "own": (lambda x: Laplace(0.9 * x), lambda to, x: stats.laplace.pdf(to, 0.9 * x, 0.5)),
}


@pytest.mark.parametrize("name", DENSE)
def test_any_motion_matches_dense_forward_backward(name):
    (motion, density), x, y = DENSE[name], np.linspace(-15, 15, 1501), [1.0, 2.0, 0.3, 4.0, 3.0]
    matrix, fits = density(x[:, None], x) * 0.02, [stats.norm.pdf(z, abs(x), 0.8) for z in y]
    ahead, behind = [stats.norm.pdf(x, 0.33, 1) * 0.02 * fits[0]], [np.ones(len(x))]
    for early, late in zip(fits[1:], fits[:0:-1], strict=True):
        ahead.append(matrix @ ahead[-1] * early)
        behind.insert(0, behind[0] * late @ matrix)
    model = km.Model(G(0.33, std=1), motion, lambda x: G(abs(x), std=0.8))
    for verb, mass in [(km.filter, np.array(ahead)), (km.smooth, np.array(ahead) * behind)]:
        path, mass = verb(model, y, method=km.Grid(LINE)), mass / mass.sum(axis=1, keepdims=True)
        np.testing.assert_allclose([path.mean, path.var + path.mean**2], [mass @ x, mass @ x**2], atol=0.01, rtol=0.005)
        assert path.loglik == pytest.approx(np.log(ahead[-1].sum()), abs=0.02)


class Pose(NamedTuple):
    x: float
    heading: km.Angle


@pytest.mark.parametrize("cov", [np.diag([0.1, 0.01]), [[0.1, 0.025], [0.025, 0.01]]])
@pytest.mark.parametrize(
    "circle",
    [
        np.linspace(-np.pi, np.pi, 120, endpoint=False),
        np.linspace(-np.pi, np.pi, 121),
        np.linspace(0, 2 * np.pi, 120, endpoint=False),
        np.linspace(1, 6, 100),
        (lambda a: a + 0.2 * np.sin(a))(np.linspace(-np.pi, np.pi, 120, endpoint=False)),
    ],
)
def test_an_angle_turns_through_pi(circle, cov):
    model = km.Model(
        G(Pose(0, 2.6), std=[1, 0.2]), lambda s: G(Pose(s.x, s.heading + 0.21), cov=cov), lambda s: G(s, std=[1, 0.3])
    )
    y = km.simulate(model, np.arange(7.0), rng=0)[1]
    exact, found = km.smooth(model, y), km.smooth(model, y, method=km.Grid(WIDE[30:-30], circle))
    np.testing.assert_allclose([found.mean, found.std], [exact.mean, exact.std], atol=2e-3)
    np.testing.assert_allclose(found.interval(0.9), exact.interval(0.9), atol=0.02)
    assert found[-1].density.shape == (61, len(circle))


@pytest.mark.parametrize("std", [1.5, 100])
def test_wide_noise_goes_round_the_circle(std):
    circle = np.linspace(-np.pi, np.pi, 64, endpoint=False)
    model = km.Model(G(km.Angle(3), std=1), lambda a: G(km.Angle(a), std=std), lambda a: G(km.Angle(a), std=1))
    density = km.filter(model, [np.nan] * 2, method=km.Grid(circle))[1].density
    wrapped = stats.norm.pdf(circle + 2 * np.pi * np.arange(-200, 201)[:, None], 3, np.hypot(1, std)).sum(axis=0)
    np.testing.assert_allclose(density, wrapped, rtol=1e-6)


@pytest.mark.parametrize("verb", [km.filter, km.smooth])
@pytest.mark.optimised
def test_a_far_reading_redoes_a_prediction_that_cut_its_tails_short(verb):
    sensors = {"vague": lambda x: G(x[0], std=5), "sharp": lambda x: G(x, std=0.2)}
    model = km.Model(G([0, 0], std=0.15), lambda x: G(x, std=0.4), sensors)
    y, axis = {"vague": [0, 1], "sharp": [[0, 0], [8, 1]]}, 10 * np.sinh(np.linspace(-0.2, 0.9, 120))
    exact, found = verb(model, y), verb(model, y, method=km.Grid(axis, axis))
    np.testing.assert_allclose([found.mean, found.std], [exact.mean, exact.std], atol=1e-3)
    assert found.loglik == pytest.approx(exact.loglik, abs=0.01)


def test_odometry_in_three_dimensions_matches_particles():
    motion = km.Odometry(diffusion=[2e-2, 1e-4, 1e-2])
    model = km.Model(
        G(motion.State(0, 0, 3), std=[0.3, 0.3, 0.5]), motion, lambda r: G(np.hypot(r.x, r.y - 3), std=0.4)
    )
    y, inputs = [3, np.nan, 3.4], {"speed": np.full(3, 0.7), "turn": np.full(3, 0.2)}
    grid = km.Grid(np.linspace(-4.5, 2, 33), np.linspace(-3.5, 3.5, 35), np.linspace(-np.pi, np.pi, 25))
    found, many = (km.smooth(model, y, inputs=inputs, method=x) for x in (grid, km.Particles(100_000, rng=0)))
    np.testing.assert_allclose([found.mean, found.std], [many.mean, many.std], atol=0.015)
