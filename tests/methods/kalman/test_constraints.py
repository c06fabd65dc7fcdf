"""Constraints, against SciPy's optimisers and dense conditioning."""

from dataclasses import replace

import numpy as np
import oracle
import pytest
from scipy.optimize import brentq, minimize
from specimens import Pose, both_tiers, both_verbs, close, linear_model, may_be_slow, opaque, same_moments, use_tier

import kalmanac as km
from kalmanac import Constraint, Gaussian

CIRCLE = Constraint(lambda x: x[0] ** 2 + x[1] ** 2, equals=1)


def constrained(model, *constraints):
    return km.Model(model.prior, model.motion, model.sensor, constraints=constraints)


def projected(mean, cov, *constraints):
    model = km.Model(Gaussian(mean, cov=cov), None, lambda x: Gaussian(x, var=1), constraints=constraints)
    return km.filter(model, np.full((1, len(mean)), np.nan))[0]


def distance(x, mean, cov):
    return (x - mean) @ np.linalg.solve(cov, x - mean)


def nearest(mean, cov, start, **limits):
    limits = [{"type": kind, "fun": function} for kind, function in limits.items()]
    return minimize(
        distance, start, (mean, cov), "SLSQP", constraints=limits, options={"ftol": 1e-13, "maxiter": 500}
    ).x


@both_tiers
def test_polytopes_are_scipy_s(tier, monkeypatch):
    use_tier(monkeypatch, tier)
    for rng in map(np.random.default_rng, range(40)):
        mean, cov, inside = 3 * rng.normal(size=3), oracle.random_covariance(rng, 3), rng.normal(size=3)
        A, row = rng.normal(size=(5, 3)), rng.normal(size=3)
        low, high = A @ inside - rng.random(5), A @ inside + rng.random(5)
        walls = Constraint(lambda x, A=A: A @ x, lower=low, upper=high)
        found = projected(mean, cov, walls, Constraint(lambda x, row=row: row @ x, equals=row @ inside))
        room, miss = lambda x: np.r_[A @ x - low, high - A @ x], lambda x: row @ (x - inside)  # noqa: B023
        close(found.mean, nearest(mean, cov, inside, ineq=room, eq=miss), 1e-5)
        close(found.cov, cov - np.outer(cov @ row, cov @ row) / (row @ cov @ row))


@pytest.mark.parametrize("reach", [0, 0.01, 0.3, 1, 3, 100])
@pytest.mark.parametrize("circle", [CIRCLE, Constraint(np.linalg.norm, equals=1)], ids=["square", "norm"])
def test_the_nearest_point_of_a_circle(circle, reach):
    angles = np.linspace(0, 2 * np.pi, 100_000)
    ring = np.c_[np.cos(angles), np.sin(angles)]
    for rng in map(np.random.default_rng, range(30)):
        mean, cov = reach * rng.normal(size=2), oracle.random_covariance(rng, 2)
        found = projected(mean, cov, circle)
        least = np.einsum("ki,ij,kj->k", ring - mean, np.linalg.inv(cov), ring - mean).min()
        close([found.mean @ found.mean, found.mean @ found.cov @ found.mean], [1, 0], 1e-6)
        assert distance(found.mean, mean, cov) <= least * (1 + 1e-6) + 1e-9


@pytest.mark.parametrize("reach", [0.5, 3, 50])
@pytest.mark.parametrize("lower", [1, -np.inf], ids=["sphere", "ball"])
def test_a_thin_covariance_far_from_a_sphere(lower, reach):
    """The answer is (I + λ cov)⁻¹ mean, for the largest λ that puts it on the sphere."""
    thin = np.logspace(0, -4, 4)
    for rng in map(np.random.default_rng, range(20)):
        axes, mean = np.linalg.qr(rng.normal(size=(4, 4)))[0], reach * rng.normal(size=4)
        root = brentq(lambda x, mean=mean: np.linalg.norm(mean / (1 + x * thin)) - 1, 1e-12 - 1, 1e9)
        found = projected(axes @ mean, axes * thin @ axes.T, Constraint(lambda x: x @ x, lower=lower, upper=1))
        close(axes.T @ found.mean, mean / (1 + (root if lower == 1 else max(root, 0)) * thin), 1e-6)


@pytest.mark.parametrize(
    ("function", "expected"),
    [(lambda x: np.sqrt(x[0]), [1, 0.5]), (lambda x: abs(x).sum(), [1, 0])],
    ids=["a tangent that leaves the domain", "a corner"],
)
def test_awkward_shapes(function, expected):
    close(projected([9, 0.5], np.eye(2), Constraint(function, upper=1)).mean, expected, 1e-7)


def test_a_ball_cut_by_a_wall_is_scipy_s():
    limits = Constraint(lambda x: x @ x, upper=1), Constraint(lambda x: x[0], lower=0.5)
    for rng in map(np.random.default_rng, range(40)):
        mean, cov = 3 * rng.normal(size=3), oracle.random_covariance(rng, 3)
        best = nearest(mean, cov, [0.7, 0, 0], ineq=lambda x: [1 - x @ x, x[0] - 0.5])
        found = projected(mean, cov, *limits)
        close(found.mean, best, 1e-5)
        close(found.cov, cov)


@both_tiers
@pytest.mark.parametrize("prior", ["known", "unknown"])
def test_a_linear_equality_is_a_perfect_reading(prior, tier, monkeypatch):
    use_tier(monkeypatch, tier)
    system, row = oracle.random_system(0, 3, 2, missing=0), np.array([1.0, 2, -1])
    system = replace(system, P0=np.diag([np.inf, np.inf, 1])) if prior == "unknown" else system
    model = constrained(linear_model(system), Constraint(lambda x: row @ x, equals=0.5))
    y = np.c_[system.y, np.full(12, 0.5)]
    perfect = replace(system, H=np.r_[system.H, [row]], R=np.pad(system.R, (0, 1)), y=y)
    same_moments(km.filter(model, system.y), oracle.filtered(perfect), 1e-6)
    same_moments(km.smooth(model, system.y), oracle.smoothed(perfect), 1e-6)


@both_verbs
def test_redundant_constraints_change_nothing(verb):
    system = oracle.random_system(1, 3, 2)
    once = [Constraint(np.sum, equals=1), Constraint(lambda x: x, lower=0)]
    again = [Constraint(lambda x: 0.3 * x.sum(), equals=0.3), Constraint(lambda x: x, lower=0, upper=1)]
    path = verb(constrained(linear_model(system), *once), system.y)
    assert path.mean.min() > -1e-9
    same_moments(verb(constrained(linear_model(system), *once, *again), system.y), path, 1e-7)


@both_verbs
def test_a_motion_that_already_keeps_the_equality_runs_for_long(verb):
    F, flow = (
        np.array([[0.9, 0.2, 0.1], [0.1, 0.7, 0.3], [0, 0.1, 0.6]]),
        np.array([[1, 0.3], [-0.7, 0.4], [-0.3, -0.7]]),
    )
    motion, sensor = lambda x: Gaussian(F @ x, factor=0.1 * flow), lambda x: Gaussian(x[0], var=1)
    model = km.Model(Gaussian(np.ones(3), var=1), motion, sensor, constraints=[Constraint(np.sum, equals=1)])
    y, plane = np.random.default_rng(0).normal(size=30_000), np.eye(3) - 1 / 3
    on_plane = km.Model(Gaussian(np.ones(3) / 3, cov=plane), motion, sensor)
    same_moments(verb(model, y), verb(on_plane, y), 1e-7)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_do_not_matter(unit):
    mean, cov, scale = np.array([2.0, -1]), np.array([[1, 0.5], [0.5, 2]]), np.array([unit, 1])
    limits = lambda s: [Constraint(lambda x: (x / s) @ (x / s), upper=1), Constraint(lambda x: x[0], upper=0.5 * s[0])]
    found = projected(mean * scale, cov * np.outer(scale, scale), *limits(scale))
    close(found.mean / scale, projected(mean, cov, *limits(np.ones(2))).mean, 1e-7)


def bead(through=lambda x: x, noise=0.2):
    on_wire = Constraint(lambda x: through(x[0]) ** 2 + x[1] ** 2, equals=1)
    limits = [on_wire, Constraint(lambda x: x[1], upper=0.9)]
    sensor = lambda x: Gaussian(x, std=noise)
    return km.Model(Gaussian([1.0, 0], var=0.1), lambda x, dt: Gaussian(x, var=0.01 * dt), sensor, constraints=limits)


def on_wire(rows=60, seed=0):
    angle = np.sin(np.arange(rows) / 15)
    truth = np.c_[np.cos(angle), np.sin(angle)]
    return truth, truth + 0.2 * np.random.default_rng(seed).normal(size=(rows, 2))


@pytest.mark.parametrize("method", [km.Extended(), km.Unscented()], ids=["extended", "sigma"])
def test_everything_reported_is_feasible_and_closer_to_the_truth(method):
    truth, y = on_wire(300)
    for verb in (km.filter, km.smooth):
        path, free = verb(bead(), y, method=method), verb(constrained(bead()), y)
        assert np.std(path.mean - truth) < 0.85 * np.std(free.mean - truth)
    for points in (path.mean, path.predicted.mean, path.at([2.5, 400]).mean, path.sample(5, rng=0).reshape(-1, 2)):
        close(np.hypot(*points.T), 1, 1e-7)
        assert points[:, 1].max() < 0.9 + 1e-7
    close(path.forecast([400]).mean, path.at([400]).mean)


def test_a_fixed_lag_is_the_one_pass_smoother():
    y, method = on_wire(seed=1)[1], km.Extended(iterations=1)
    path, live = km.smooth(bead(), y, method=method), km.Live(bead(), method, rewind=10)
    for k in np.arange(60).reshape(-1, 2)[:, ::-1].ravel():
        live.update(y[k], t=k)
    same_moments(live.belief, path[-1], 1e-7)
    same_moments(live.at(55), path[55], 1e-7)


@may_be_slow
def test_every_route_agrees(monkeypatch):
    y = np.array([on_wire(seed=seed)[1] for seed in range(3)])
    path, live = km.smooth(bead(), y[1]), km.Live(bead(), rewind=10)
    for k in np.arange(60).reshape(-1, 2)[:, ::-1].ravel():
        live.update(y[1, k], t=k)
    same_moments(live.belief, km.filter(bead(), y[1])[-1], 1e-7)
    assert (abs(live.at(55).mean - path.mean[55]) < 0.1 * path.std[55]).all()  # it solves only the rows since
    same_moments(km.smooth(bead(), y), path, rows=1)
    same_moments(km.smooth(bead(opaque), y[1]), path, 1e-5)
    use_tier(monkeypatch, "looped")
    same_moments(km.smooth(bead(), y[1]), path, 1e-7)


def test_fit_under_constraints():
    fit = km.fit(lambda noise=km.Positive(1.0): bead(noise=noise), on_wire(300)[1])
    assert fit.params["noise"] == pytest.approx(0.2, rel=0.2)


def test_an_unknown_state_moves_before_a_known_one():
    prior, total = Gaussian([0.0, 1], std=[np.inf, 1]), Constraint(np.sum, equals=5)
    path = km.filter(km.Model(prior, None, lambda x: Gaussian(x[1], var=1), constraints=[total]), [np.nan])
    close(np.r_[path.mean[0], path.var[0]], [4, 1, 1, 1], 1e-6)


def test_angles_and_rotations_are_constrained_on_their_own_spaces():
    def shown(prior, constraint):
        return km.Live(km.Model(prior, None, lambda s: Gaussian(s, var=1), constraints=[constraint])).mean

    west = Constraint(lambda pose: km.Angle(pose.heading), equals=-3.1)
    close(shown(Gaussian(Pose(0, 0, 3.1), cov=np.eye(3) + 1), west), [np.pi - 3.1, np.pi - 3.1, -3.1])
    level = Constraint(lambda q: (q @ [1, 0, 0])[2], equals=0)
    close(shown(Gaussian(km.Rotation.from_rotvec([0, 0.4, 0]), var=1), level).as_rotvec(), 0, 1e-7)


@pytest.mark.parametrize(
    "limits",
    [
        [Constraint(lambda x: x, lower=1), Constraint(np.sum, upper=1)],
        [Constraint(np.sum, equals=1), Constraint(np.sum, equals=1.001)],
        [CIRCLE, Constraint(lambda x: x[0], lower=2)],
        [Constraint(lambda x: x @ x, upper=-1)],
    ],
    ids=["bounds", "equalities", "curved", "empty"],
)
def test_an_infeasible_set_is_an_error(limits):
    with pytest.raises(km.ModelError, match="infeasible at row 0"):
        projected([0.3, 0.4], np.eye(2), *limits)


def test_a_certain_state_outside_the_set_is_an_error_at_its_row():
    motion, wall = lambda x: Gaussian(x + 1, var=0), Constraint(lambda x: x, upper=2.5)
    model = km.Model(Gaussian(0.0, var=0), motion, lambda x: Gaussian(x, var=1), constraints=[wall])
    with pytest.raises(km.ModelError, match="infeasible at row 3"):
        km.filter(model, np.zeros(5))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Constraint(3, lower=0), "function"),
        (lambda: Constraint(np.sum), "either"),
        (lambda: Constraint(np.sum, lower=0, equals=1), "either"),
        (lambda: Constraint(np.sum, lower=2, upper=1), "infeasible"),
        (lambda: Constraint(np.sum, lower=np.nan), "nan"),
        (lambda: Constraint(lambda x: x, lower=[0, 0, 0]), "returns 2"),
        (lambda: Constraint(lambda x, t: x, lower=0), "constraint 0.*'t'"),
    ],
)
def test_bad_constraints(make, message):
    with pytest.raises(km.ModelError, match=message):
        projected([-0.3, 0.4], 1e-4 * np.eye(2), make())
