"""The smoother's means and covariances, against SciPy's on the stacked residuals."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
from least_squares_oracle import Stacked, assert_at_the_optimum
from scipy.spatial.transform import Rotation as Turn
from specimens import Pose, Sighting, both_tiers, close, forget_kernels, may_be_slow, opaque, same_path, use_tier, wrap

import kalmanac as km
from kalmanac import Constraint, Gaussian

ROWS, X0, STD = 12, np.array([1.0, 0.3]), np.array([0.6, 0.5])
FULL, SINGULAR = np.array([[0.1, 0.0], [0.05, 0.15]]), np.array([[0.03], [0.2]])
R = np.array([[0.02, 0.012], [0.012, 0.03]])


def swing(x):
    return np.array([x[0] + 0.3 * x[1], x[1] - 0.6 * np.sin(x[0])])


def see(x):
    return np.array([np.sin(x[0]) + x[1], np.exp(0.5 * x[1]) + 0.4 * x[0] ** 2])


def pendulum(factor=FULL, std=STD, through=lambda x: x, constraints=()):
    motion, sensor = lambda x: Gaussian(swing(through(x)), factor=factor), lambda x: Gaussian(see(through(x)), cov=R)
    return km.Model(Gaussian(X0, std=std), motion, sensor, constraints=constraints)


def readings(seed=0, factor=FULL):
    y = km.simulate(pendulum(factor), np.arange(ROWS), rng=seed)[1]
    y[2], y[4, 0], y[7, 1] = np.nan, np.nan, np.nan
    return y


def whitened(errors, cov):
    seen = ~np.isnan(errors)
    return np.linalg.solve(np.linalg.cholesky(cov[np.ix_(seen, seen)]), errors[seen])


def stacked(y, factor=FULL, std=STD):
    errors = lambda states: np.concatenate([whitened(z - see(x), R) for x, z in zip(states, y, strict=True)])
    return Stacked(X0, std, lambda x, k, w: swing(x) + factor @ w, factor.shape[1], len(y) - 1, errors)


@cache
def optimum():
    return stacked(readings()).solve()


def use_solver_tier(monkeypatch, tier):
    use_tier(monkeypatch, tier)
    if tier == "looped":
        monkeypatch.setattr("kalmanac.methods.solver.passes.MOST_UNROLLED", 0)
        forget_kernels(monkeypatch)


@both_tiers
def test_correlated_noise_and_partly_missing_readings(tier, monkeypatch):
    use_solver_tier(monkeypatch, tier)
    assert_at_the_optimum(km.smooth(pendulum(), readings()), *optimum())


def test_one_pass_is_not_enough_for_this_model():
    path = km.smooth(pendulum(), readings(), method=km.Extended(iterations=1))
    assert abs((path.mean - optimum()[0]) / path.std).max() > 0.2


def test_sigma_points_lead_to_the_same_path():
    assert_at_the_optimum(km.smooth(pendulum(), readings(), method=km.Unscented()), *optimum())


@may_be_slow
def test_functions_that_cannot_be_traced():
    hidden = lambda x: np.array([opaque(part) for part in x])
    assert_at_the_optimum(km.smooth(pendulum(through=hidden), readings()), *optimum())


@pytest.mark.parametrize("factor", [SINGULAR, 0 * SINGULAR], ids=["one shock", "no noise"])
def test_singular_noise(factor):
    y = readings(factor=factor)
    assert_at_the_optimum(km.smooth(pendulum(factor), y), *stacked(y, factor).solve())


@pytest.mark.parametrize("std", [[np.inf, np.inf], [np.inf, 0.5], [0.6, 0.0]], ids=str)
def test_a_start_that_is_unknown_or_exact(std):
    y, std = readings(), np.array(std)
    assert_at_the_optimum(km.smooth(pendulum(std=std), y), *stacked(y, std=std).solve())


def test_many_series_are_each_one_alone():
    y = np.array([readings(seed) for seed in range(11)])
    for verb in (km.filter, km.smooth):
        paths = verb(pendulum(), y)
        for i, own in enumerate(y):
            alone = verb(pendulum(), own)
            close(paths.mean[i], alone.mean, 1e-6)
            close(paths.cov[i], alone.cov, 1e-6)
            close(paths.loglik[i], alone.loglik, 1e-6)
    assert paths.converged.shape == (11,) and paths.converged.all()


class Map(NamedTuple):
    landmark: np.ndarray
    x: float
    y: float
    heading: km.Angle
    gain: float


@both_tiers
def test_static_states_and_angles_that_wrap(tier, monkeypatch):
    use_solver_tier(monkeypatch, tier)
    noise, sigma = np.array([0, 0, 0.05, 0.05, 0.05, 0]), np.array([0.2, 0.05])
    ahead = lambda s: np.array([s[0], s[1], s[2] + s[5] * np.cos(s[4]), s[3] + s[5] * np.sin(s[4]), s[4] + 0.3, s[5]])
    sight = lambda s: np.array([np.hypot(s[0] - s[2], s[1] - s[3]), np.arctan2(s[1] - s[3], s[0] - s[2]) - s[4]])
    flat, named = lambda s: [*s.landmark, *s[1:]], lambda x: Map(x[:2], *x[2:])
    mean, std = np.array([3.0, 4, 0, 0, 2.5, 1]), np.array([2, 2, 0.1, 0.1, 0.1, 0.3])
    motion = lambda s: Gaussian(named(ahead(flat(s))), std=noise)
    model = km.Model(Gaussian(named(mean), std=std), motion, lambda s: Gaussian(Sighting(*sight(flat(s))), std=sigma))
    y = km.simulate(model, np.arange(ROWS), rng=0)[1]

    def errors(states):
        errors = y - sight(states.T).T
        return np.c_[errors[:, 0], wrap(errors[:, 1])] / sigma

    best = Stacked(mean, std, lambda x, k, w: ahead(x) + noise * np.r_[0, 0, w, 0], 3, ROWS - 1, errors).solve()
    assert_at_the_optimum(km.smooth(model, y), *best, lambda a, b: wrap(a - b))


class Body(NamedTuple):
    attitude: km.Rotation
    spin: np.ndarray


def test_rotations():
    stars, rows = np.array([[0, 0.6, 0.8], [1.0, 0, 0]]), 6
    turn = lambda b: Gaussian(Body(b.attitude @ km.Rotation.from_rotvec(b.spin), b.spin), std=0.05)
    sensor = lambda b: Gaussian(np.concatenate([b.attitude.inv() @ star for star in stars]), std=0.1)
    start = Body(km.Rotation.from_rotvec([1.0, -2.0, 2.1]), np.array([0.3, -0.2, 0.5]))
    model = km.Model(Gaussian(start, std=0.4), turn, sensor)
    y = km.simulate(model, np.arange(rows), rng=0)[1]

    attitude = lambda x: Turn.from_quat(x[..., [1, 2, 3, 0]])
    plus = lambda x, d: np.r_[(attitude(x) * Turn.from_rotvec(d[:3])).as_quat()[[3, 0, 1, 2]], x[4:] + d[3:]]
    minus = lambda a, b: np.r_[(attitude(b).inv() * attitude(a)).as_rotvec(), a[4:] - b[4:]]
    move = lambda x, k, w: plus(plus(x, np.r_[x[4:], 0, 0, 0]), 0.05 * w)
    errors = lambda states: (y - np.hstack([attitude(states).inv().apply(star) for star in stars])) / 0.1
    mean = np.r_[start.attitude.quaternion, start.spin]
    best = Stacked(mean, np.full(6, 0.4), move, 6, rows - 1, errors, plus, minus).solve()
    assert_at_the_optimum(km.smooth(model, y), *best, minus)


def test_streams_with_their_own_inputs_after_an_earlier_start():
    noise, rng = np.array([0.1, 0.1, 0.1]), np.random.default_rng(0)

    def ahead(x, dt, t, turn):
        return np.array([x[0] + dt * np.cos(x[2]), x[1] + dt * np.sin(x[2]), x[2] + dt * (turn + 0.1 * t)])

    drive = lambda x, dt, t, turn: Gaussian(Pose(*ahead(x, dt, t, turn)), std=noise * np.sqrt(dt))
    sensors = {
        "range": lambda x, at: Gaussian(np.hypot(x.x - at[0], x.y - at[1]), std=0.1),
        "north": lambda x, t: Gaussian(x.y + 0.1 * t, std=0.3),
    }
    model = km.Model(Gaussian(Pose(0.0, 0.0, 0.0), std=0.5), drive, sensors)
    times, turns = np.array([-1, 0, 0.5, 1.2, 2, 2.5, 4]), np.array([0.2, 0.2, 0.2, -0.3, -0.3, -0.3])
    ranged, northed, places = [1, 2, 2, 4, 6], [2, 3, 5], rng.normal(size=(5, 2)) * 4

    def move(x, k, w):
        dt = times[k + 1] - times[k]
        return ahead(x, dt, times[k], turns[k]) + noise * np.sqrt(dt) * w

    expected = lambda x: np.r_[np.hypot(*(x[ranged, :2] - places).T), x[northed, 1] + 0.1 * times[northed]]
    problem, sigma = Stacked(np.zeros(3), np.full(3, 0.5), move, 3, 6, None), np.repeat([0.1, 0.3], [5, 3])
    y = expected(problem.states(rng.normal(size=21))) + sigma * rng.normal(size=8)
    means, covs = replace(problem, errors=lambda x: (y - expected(x)) / sigma).solve()
    streams = {"range": km.Stream(times[ranged], y[:5], at=places), "north": km.Stream(times[northed], y[5:])}
    path = km.smooth(model, streams, inputs={"turn": km.Stream([0, 1.2], [0.2, -0.3])}, t0=-1)
    assert_at_the_optimum(path, means[1:], covs[1:])


def test_noise_that_depends_on_the_state_is_taken_on_the_path():
    """The path is the optimum of the model whose noise is fixed at what it is along that path."""
    grow, spread, accuracy = lambda x: x + 0.4 * x * (1 - x / 5), lambda x: 0.1 * x, lambda x: 0.1 + 0.05 * x**2
    motion, sensor = lambda x: Gaussian(grow(x), std=spread(x)), lambda x: Gaussian(x**2, std=accuracy(x))
    model = km.Model(Gaussian(1.0, std=0.3), motion, sensor)
    y = km.simulate(model, np.arange(ROWS), rng=0)[1]
    path = km.smooth(model, y)
    move, errors = (
        lambda x, k, w: grow(x) + spread(path.mean[k]) * w,
        lambda x: (y - x[:, 0] ** 2) / accuracy(path.mean),
    )
    assert_at_the_optimum(path, *Stacked(np.ones(1), np.array([0.3]), move, 1, ROWS - 1, errors).solve(), tol=0.05)


@pytest.mark.parametrize(
    ("constraint", "limits"),
    [
        (Constraint(lambda x: x[1], lower=-0.6, upper=0.3), {"ineq": lambda x: [x[:, 1] + 0.6, 0.3 - x[:, 1]]}),
        (Constraint(lambda x: x @ x, upper=0.9), {"ineq": lambda x: 0.9 - (x**2).sum(axis=1)}),
        (Constraint(lambda x: x @ x, equals=1.2), {"eq": lambda x: (x**2).sum(axis=1) - 1.2}),
    ],
    ids=["bounds", "a disc", "a circle"],
)
@pytest.mark.filterwarnings("ignore::kalmanac.MisfitWarning")
def test_the_most_probable_feasible_path(constraint, limits):
    y = readings()[:8]
    path, free = km.smooth(pendulum(constraints=[constraint]), y), km.smooth(pendulum(), y)
    best = stacked(y).solve_within(**limits)
    assert path.converged and abs((free.mean - best) / free.std).max() > 1
    assert abs((path.mean - best) / free.std).max() < 0.03
    for kind, room in limits.items():
        assert (np.min(room(path.mean)) if kind == "ineq" else -abs(room(path.mean)).max()) > -1e-7


def test_a_linear_equality_is_a_perfect_reading_on_a_curved_model():
    row, mean = np.array([1.0, 1, 1]), np.array([0.5, 0.3, 0.2])
    mix = lambda x: x + 0.5 * x * (np.roll(x, 1) - np.roll(x, -1))
    parts = Gaussian(mean, std=0.2), lambda x: Gaussian(mix(x), std=0.05), lambda x: Gaussian(x[:2] ** 2, std=0.05)
    y = np.abs(mean[:2] ** 2 + 0.05 * np.random.default_rng(0).normal(size=(6, 2)))
    errors = lambda x: np.c_[(y - x[:, :2] ** 2) / 0.05, (x @ row - 1) / 1e-5]
    best = Stacked(mean, np.full(3, 0.2), lambda x, k, w: mix(x) + 0.05 * w, 3, 5, errors).solve()
    assert_at_the_optimum(km.smooth(km.Model(*parts, constraints=[Constraint(np.sum, equals=1)]), y), *best)


def test_a_change_of_units_changes_nothing():
    units, y = np.array([1e6, 1e-6]), readings()
    motion = lambda x: Gaussian(units * swing(x / units), factor=units[:, None] * FULL)
    model = km.Model(Gaussian(units * X0, std=units * STD), motion, lambda x: Gaussian(see(x / units), cov=R))
    for verb in (km.filter, km.smooth):
        path, plain = verb(model, y), verb(pendulum(), y)
        close(path.mean / units, plain.mean, 1e-6)
        close(path.std / units, plain.std, 1e-6)


def test_a_linear_model_gets_the_one_pass_answer():
    model = km.Model(Gaussian(X0, std=STD), km.Linear([[1, 0.3], [0, 1]], std=0.1), km.Linear(np.eye(2), cov=R))
    path = km.smooth(model, readings())
    same_path(path, km.smooth(model, readings(), method=km.Extended(iterations=1)), 0)
    assert path.converged
