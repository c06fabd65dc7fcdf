"""`filter` and `smooth` against independent oracles."""

from dataclasses import replace

import numpy as np
import oracle
import pytest
from oracle import System, random_covariance, random_system
from scipy.linalg import solve_discrete_are
from scipy.optimize import least_squares
from specimens import (
    both_tiers,
    both_verbs,
    close,
    forget_kernels,
    linear_model,
    same_moments,
    same_path,
    track,
    use_tier,
    vehicle,
)

import kalmanac as km
from kalmanac import Gaussian


def agrees_with_dense_conditioning(model, system, tol=1e-8, **arguments):
    same_path(km.filter(model, system.y, **arguments), oracle.filtered(system), tol)
    same_path(km.smooth(model, system.y, **arguments), oracle.smoothed(system), tol)


@pytest.mark.parametrize(
    ("n", "m"), [(1, 1), (2, 1), (2, 4), (5, 3), (9, 2), (13, 7), (16, 8), (33, 17), (43, 1), (3, 30)]
)
def test_dense_models_of_every_size(n, m):
    system = random_system(n + m, n, m, steps=8)
    agrees_with_dense_conditioning(linear_model(system), system)


@pytest.mark.parametrize(("lanes", "n", "m"), [(2, 15, 4), (4, 21, 9), (8, 13, 9), (8, 24, 16), (8, 35, 3)])
def test_dense_models_at_the_simd_width_of_every_processor(lanes, n, m, monkeypatch):
    monkeypatch.setattr("kalmanac.methods.kalman.kernels.row_lanes", lambda n: lanes)
    forget_kernels(monkeypatch)
    system = random_system(n, n, m, steps=8)
    agrees_with_dense_conditioning(linear_model(system), system)


@pytest.mark.parametrize("kind", ["seasonal", "blocks", "known", "sharp"])
def test_large_models_whose_work_is_skipped_or_redone(kind):
    n, system = 38, random_system(5, 38, 5, steps=8)
    if kind == "seasonal":
        F = np.vstack([-np.ones(n), np.eye(n - 1, n)])
        system = replace(system, F=F, Q=np.diag(np.arange(n) == 0) * 1.0, H=np.eye(5, n, 3))
    elif kind == "blocks":
        apart = np.kron(np.eye(n // 2), np.ones((2, 2)))
        system = replace(system, F=system.F * apart, Q=system.Q * apart, P0=system.P0 * apart, H=np.eye(5, n, 20))
    elif kind == "known":  # a singular prediction, which Cholesky's method gives up on
        F = system.F @ np.diag(np.arange(n) < 9)
        system = replace(system, F=F, Q=random_covariance(np.random.default_rng(0), n, rank=22))
    else:
        system = replace(system, R=1e-12 * system.R)
    agrees_with_dense_conditioning(linear_model(system), system, 1e-7)


@both_tiers
@pytest.mark.parametrize("singular", ["P0", "Q", "R", "F"])
def test_singular_matrices(singular, tier, monkeypatch):
    use_tier(monkeypatch, tier)
    system = random_system(1, 3, 2)
    matrix = random_covariance(np.random.default_rng(2), len(getattr(system, singular)), rank=1)
    system = replace(system, **{singular: matrix / np.trace(matrix)})
    agrees_with_dense_conditioning(linear_model(system), system)


@both_tiers
def test_every_matrix_may_change_from_row_to_row(tier, monkeypatch):
    use_tier(monkeypatch, tier)
    rows = [random_system(seed, 3, 2) for seed in range(12)]
    inputs = {name: np.array([getattr(row, name) for row in rows]) for name in "FQHR"}
    system = replace(rows[0], **inputs)
    motion, sensor = lambda x, F, Q: Gaussian(F @ x, cov=Q), lambda x, H, R: Gaussian(H @ x, cov=R)
    agrees_with_dense_conditioning(km.Model(Gaussian(system.x0, cov=system.P0), motion, sensor), system, inputs=inputs)


@both_tiers
def test_control_and_offsets(tier, monkeypatch):
    use_tier(monkeypatch, tier)
    rng, system = np.random.default_rng(0), random_system(3, 3, 2)
    u, B, D, drift, bias = (rng.normal(size=shape) for shape in [(12, 2), (3, 2), (2, 2), 3, 2])
    motion = km.Linear(system.F, cov=system.Q, control=B, offset=drift)
    sensor = km.Linear(system.H, cov=system.R, control=D, offset=bias)
    path = km.smooth(km.Model(Gaussian(system.x0, cov=system.P0), motion, sensor), system.y, inputs={"u": u})
    same_path(path, oracle.smoothed(replace(system, push=u[:-1] @ B.T + drift, y=system.y - u @ D.T - bias)))


def test_no_motion_is_recursive_least_squares():
    system = replace(random_system(4, 3, 2), F=np.eye(3), Q=np.zeros((3, 3)))
    model = km.Model(Gaussian(system.x0, cov=system.P0), None, km.Linear(system.H, cov=system.R))
    agrees_with_dense_conditioning(model, system, t=track(12)[1])


@pytest.mark.parametrize(
    ("kind", "order", "dims"),
    [(km.ConstantVelocity, 2, 1), (km.ConstantVelocity, 2, 6), (km.ConstantAcceleration, 3, 2)],
)
def test_built_in_motions_are_exact_for_any_step(kind, order, dims):
    motion, n = kind(dims, diffusion=0.7), order * dims
    t = np.array([0, 0.3, 0.3, 0.31, 2, 2.5, 6])
    y = np.random.default_rng(0).normal(size=(len(t), dims))
    prior = Gaussian(motion.State(*np.ones((order, dims))), var=4)
    F, Q = oracle.kinematics(order, dims, 0.7, np.diff(t))
    system = System(np.ones(n), 4 * np.eye(n), F, Q, np.eye(dims, n), 2 * np.eye(dims), y)
    agrees_with_dense_conditioning(km.Model(prior, motion, lambda s: Gaussian(s.position, var=2)), system, t=t)


@pytest.mark.parametrize("start", [0.0, np.zeros(2)], ids=["number", "array"])
def test_a_random_walk_gains_its_diffusion_each_second(start):
    model = km.Model(Gaussian(start, var=1), km.RandomWalk(diffusion=0.5), lambda x: Gaussian(x, var=1))
    path = km.filter(model, np.full((3, np.size(start)), np.nan), [0, 1, 5])
    close(path.var.reshape(3, -1), np.outer([1, 1.5, 3.5], np.ones(np.size(start))))


@both_tiers
def test_a_nonlinear_model_is_the_extended_filter_and_smoother(tier, monkeypatch):
    use_tier(monkeypatch, tier)
    swing = lambda x, t: np.array([x[0] + 0.1 * x[1], x[1] - 0.5 * np.sin(x[0]) + 0.1 * np.cos(t)])
    see = lambda x: np.array([np.sin(x[0]), x[0] * x[1]])
    x0, P0, Q, R = np.array([1.0, 0.2]), 0.1 * np.eye(2), np.diag([0.01, 0.02]), np.array([[0.3, 0.1], [0.1, 0.2]])
    model = km.Model(Gaussian(x0, cov=P0), lambda x, t: Gaussian(swing(x, t), cov=Q), lambda x: Gaussian(see(x), cov=R))
    y = 0.3 * random_system(0, 2, 2, steps=30).y
    filtered, smoothed = oracle.textbook(x0, P0, swing, Q, see, R, y)
    same_path(km.filter(model, y, method=km.Extended(iterations=1)), filtered, 1e-7)
    same_path(km.smooth(model, y, method=km.Extended(iterations=1)), smoothed, 1e-7)


def test_noise_that_depends_on_the_state_is_taken_at_the_mean():
    model = km.Model(Gaussian(3.0, var=1), lambda x: Gaussian(2 * x, std=x), lambda x: Gaussian(x, var=x))
    path = km.filter(model, [np.nan, 25])
    close([path.mean[1], path.var[1]], [6 + 13, 13 * 6 / 19])


def test_noise_on_an_input_enters_through_map():
    def motion(x, speed):
        return Gaussian(speed, std=0.5).map(lambda v: x + np.array([v, v**2])) + Gaussian(np.zeros(2), var=0.1)

    model = km.Model(Gaussian(np.zeros(2), var=1), motion, lambda x: Gaussian(x[0], var=1))
    path = km.filter(model, [np.nan, np.nan], inputs={"speed": [3, 0]})
    close(path.mean[1], [3, 9])
    close(path.cov[1], 1.1 * np.eye(2) + 0.25 * np.outer([1, 6], [1, 6]))


@both_tiers
@pytest.mark.parametrize("unknown", [[0], [0, 2], [0, 1, 2]], ids=str)
@pytest.mark.parametrize("seed", range(3))
def test_an_unknown_start_is_a_flat_prior(seed, unknown, tier, monkeypatch):
    use_tier(monkeypatch, tier)
    variances = np.full(3, 2.0)
    variances[unknown] = np.inf
    system = replace(random_system(seed, 3, 1, steps=14, missing=0.1), P0=np.diag(variances))
    model = linear_model(system)
    same_path(km.smooth(model, system.y), oracle.smoothed(system), 1e-6)
    same_path(km.filter(model, system.y), oracle.filtered(system, first=7), 1e-6, rows=slice(7, None))


def test_a_large_model_with_an_unknown_start():
    season = np.vstack([-np.ones(11), np.eye(10, 11)])
    F = np.block([[np.triu(np.ones((2, 2))), np.zeros((2, 11))], [np.zeros((11, 2)), season]])
    H, Q = np.eye(1, 13) + np.eye(1, 13, 2), np.diag([0.3, 0.02, 0.1] + [0] * 10)
    y = random_system(0, 1, 1, steps=48, missing=0.1).y
    system = System(np.zeros(13), np.diag(np.full(13, np.inf)), F, Q, H, 0.5 * np.eye(1), y)
    same_path(km.smooth(linear_model(system), y), oracle.smoothed(system), 1e-6)


@both_tiers
def test_what_is_unknown_is_reported_until_readings_pin_it_down(tier, monkeypatch):
    use_tier(monkeypatch, tier)
    path = km.filter(vehicle(prior=np.inf), [[None, None], [1, None], [4, 2], [5, 3]], [0, 1, 3, 4])
    np.testing.assert_array_equal(np.isinf(path.std), [[1, 1, 1, 1], [0, 1, 1, 1], [0, 0, 0, 1], [0, 0, 0, 0]])
    close(path.mean[2, :3], [4, 2, 1.5])
    assert np.isfinite(path.mean).all() and not np.isnan(path.cov).any()


def test_what_is_never_seen_stays_unknown_in_the_smoother():
    y, t = track(10, missing=0)
    known = km.smooth(vehicle(prior=np.inf), y, t)
    y[:, 1] = np.nan
    path = km.smooth(vehicle(prior=np.inf), y, t)
    assert np.isinf(path.std[:, 1::2]).all()
    close(path.mean[:, ::2], known.mean[:, ::2])
    close(path.std[:, ::2], known.std[:, ::2])


@both_tiers
def test_a_million_rows_hold_the_steady_state(tier, monkeypatch):
    use_tier(monkeypatch, tier)
    system = random_system(5, 2, 1, steps=1_000_000, missing=0)
    predicted = solve_discrete_are(system.F.T, system.H.T, system.Q, system.R)
    steady = np.linalg.inv(np.linalg.inv(predicted) + system.H.T @ np.linalg.solve(system.R, system.H))
    assert abs(km.filter(linear_model(system), system.y).cov[500:] - steady).max() < 1e-10


def test_a_long_series_has_no_seams():
    """A long run is worked in pieces. A stable filter forgets, so any stretch equals a short run around it."""
    y, t = track(300_000)
    for verb in (km.filter, km.smooth):
        path = verb(vehicle(), y, t)
        for start in range(0, len(y) - 1000, 4600):
            piece = verb(vehicle(), y[start : start + 5000], t[start : start + 5000])
            inner = slice(200, len(piece.t) - 200)
            close(path.mean[start:][inner], piece.mean[inner], 1e-7)
            close(path.var[start:][inner], piece.var[inner], 1e-7)


def test_the_likelihood_of_a_long_series_is_the_sum_of_its_rows():
    y = np.random.default_rng(0).normal(size=1_000_000)
    for variance in (1e-200, 3.0, 1e200):
        model = km.Model(Gaussian(0.0, var=0), None, lambda x, variance=variance: Gaussian(x, var=variance))
        close(km.filter(model, y * np.sqrt(variance)).loglik, -np.sum(y**2 + np.log(2 * np.pi * variance)) / 2)


@both_tiers
def test_a_variance_may_decay_to_nothing(tier, monkeypatch):
    use_tier(monkeypatch, tier)
    y = np.random.default_rng(0).normal(size=(4000, 1))
    system = System(np.zeros(2), np.diag([5, 5]), np.diag([0.8, 0.5]), np.diag([2, 0]), np.ones((1, 2)), np.eye(1), y)
    path, head = km.smooth(linear_model(system), y), oracle.smoothed(replace(system, y=y[:100]))
    same_moments(path, oracle.Moments(head.mean[:50], head.cov[:50], None), rows=slice(50))
    close(path.var[200:, 1], 0)


@both_tiers
@both_verbs
@pytest.mark.parametrize("seed", range(3))
def test_a_repeated_exact_reading_teaches_nothing_more(seed, verb, tier, monkeypatch):
    use_tier(monkeypatch, tier)
    system = replace(random_system(seed, 3, 1), R=np.zeros((1, 1)), y=np.ones((1, 1)))
    model = km.Model(Gaussian(system.x0, cov=system.P0), None, km.Linear(system.H, var=0))
    same_moments(verb(model, np.ones(5)), oracle.smoothed(system), rows=-1)


@both_tiers
def test_a_rounded_zero_does_not_pin_an_unknown_start(tier, monkeypatch):
    use_tier(monkeypatch, tier)
    cos, sin = np.cos(np.pi / 2), np.sin(np.pi / 2)
    quarter_turn, y = np.array([[cos, sin], [-sin, cos]]), np.array([[1], [np.nan], [2], [3], [1]])
    system = System(np.zeros(2), np.diag([np.inf] * 2), quarter_turn, 0.1 * np.eye(2), np.eye(1, 2), np.eye(1), y)
    same_path(km.smooth(linear_model(system), y), oracle.smoothed(system), 1e-6)


@both_verbs
def test_a_motion_noise_that_underflows_is_no_noise(verb):
    model = km.Model(Gaussian(3.0, var=0), lambda x, dt: Gaussian(x, std=1e-200 * dt), lambda x: Gaussian(x, var=1))
    np.testing.assert_array_equal(verb(model, [1, 2, 4]).mean, 3)


@pytest.mark.parametrize("given", ["closures", "inputs"])
def test_large_matrices_in_plain_functions(given):
    rows = [random_system(seed, 37, 37, steps=5) for seed in range(5)]
    system, inputs = rows[0], None
    motion = lambda x, dt: Gaussian(system.F @ x, cov=system.Q * dt)
    sensor = lambda x: Gaussian(system.H @ x, cov=system.R)
    if given == "inputs":
        inputs = {name: np.array([getattr(row, name) for row in rows]) for name in "FQHR"}
        system = replace(system, **inputs)
        motion, sensor = lambda x, F, Q: Gaussian(F @ x, cov=Q), lambda x, H, R: Gaussian(H @ x, cov=R)
    agrees_with_dense_conditioning(km.Model(Gaussian(system.x0, cov=system.P0), motion, sensor), system, inputs=inputs)


@pytest.mark.parametrize("method", [km.Extended(), km.Unscented()], ids=["extended", "unscented"])
def test_a_function_run_from_a_table_equals_the_compiled_one(method, monkeypatch):
    system, push = random_system(0, 9, 4), np.linspace(-1, 1, 12)

    def motion(x, push):
        mixed = system.F @ np.where((x > 0) | (x < -1), x, push * x / 2)
        return Gaussian(np.tanh(mixed) - (x > 0.3) * np.hypot(x, 2) ** 1.3 / 9, var=0.1)

    model = km.Model(Gaussian(system.x0, cov=system.P0), motion, km.Linear(system.H, cov=system.R))
    run = lambda push: km.smooth(model, system.y, inputs={"push": push}, method=method)
    compiled = run(push)
    monkeypatch.setattr("kalmanac.linalg.looped.MOST_COMPILED", 0)
    forget_kernels(monkeypatch)
    same_path(run(push), compiled, 1e-11)
    with pytest.raises(km.DataError, match=r"'push' is NaN.*row 4"):
        run(np.where(np.arange(12) == 4, np.nan, push))


@pytest.mark.parametrize("Q", [[[2, -1, 0], [-1, 1, 0.5], [0, 0.5, 3]], [[1, 1, 0], [1, 1, 0], [0, 0, 0]]])
def test_a_covariance_times_the_time_step(Q):
    system, t, Q = random_system(0, 3, 2), np.cumsum(np.linspace(0.5, 2, 12)), np.array(Q, float)
    prior, sensor = Gaussian(system.x0, cov=system.P0), km.Linear(system.H, cov=system.R)
    model = km.Model(prior, lambda x, dt: Gaussian(system.F @ x, cov=Q * dt**2), sensor)
    agrees_with_dense_conditioning(model, replace(system, Q=Q * np.diff(t)[:, None, None] ** 2), t=t)
    for wrong in (lambda x, dt: Gaussian(x, cov=Q * (1 - dt)), lambda x, dt: Gaussian(x, cov=(Q - np.eye(3)) * dt)):
        with pytest.raises(km.ModelError, match="variance"):
            km.filter(km.Model(prior, wrong, sensor), system.y, t)


CORNERS = np.array([[0, 0], [20, 0], [20, 12], [0, 12.0]])


def ranges_from_corners(x):
    return Gaussian(np.linalg.norm(x - CORNERS, axis=1), std=0.1)


@both_tiers
@pytest.mark.parametrize("guess", [[1, 1], [0, 0], [-300, 45]])
def test_an_unknown_start_of_a_curved_sensor_is_the_least_squares_fit(guess, tier, monkeypatch):
    use_tier(monkeypatch, tier)
    rng = np.random.default_rng(0)
    y = np.array([ranges_from_corners(x).sample(rng=rng) for x in rng.uniform(2, 10, (5, 2))])
    model = km.Model(Gaussian(guess, std=np.inf), None, ranges_from_corners)
    many = km.filter(model, y[:, None])
    for s, reading in enumerate(y):
        best = least_squares(lambda x, z=reading: (ranges_from_corners(x).mean - z) / 0.1, [10, 6], xtol=1e-14)
        live = km.Live(model)
        live.update(reading)
        for belief in (many[s, 0], km.smooth(model, reading[None])[0], live.belief):
            close(belief.mean, best.x, 1e-6)
            close(belief.cov, np.linalg.inv(best.jac.T @ best.jac), 1e-6)


@pytest.mark.parametrize("method", [km.Extended(), km.Unscented()], ids=["extended", "unscented"])
@pytest.mark.parametrize("beacons_at_once", [4, 1])
def test_a_walk_from_an_unknown_start_is_as_good_as_it_claims(beacons_at_once, method):
    motion, t = km.ConstantVelocity(2, diffusion=0.05), np.arange(40) / 2
    truth, rng = np.array([16, 9]) + np.outer(t, [-0.4, -0.2]), np.random.default_rng(0)
    y = np.array([ranges_from_corners(x).sample(rng=rng) for x in truth])
    y[(np.arange(40)[:, None] - np.arange(4)) % 4 >= beacons_at_once] = np.nan
    prior = Gaussian(motion.State([1, 1], [0, 0]), std=[np.inf, np.inf, 1, 1])
    path = km.smooth(km.Model(prior, motion, lambda s: ranges_from_corners(s.position)), y, t, method=method)
    assert (abs(path["position"].mean - truth) < 4 * path["position"].std).all()


def test_an_unknown_start_is_found_on_a_steep_sensor_and_not_lost_on_a_flat_one():
    model = km.Model(Gaussian(0.0, std=np.inf), None, lambda x: Gaussian(np.exp(x), std=1))
    close(km.filter(model, [1e6]).mean, np.log([1e6]))
    textbook = km.filter(model, [-2], method=km.Extended(iterations=1))
    close(textbook.mean, [-3])  # nothing fits, so it is linearised at the prior's mean
    close(km.filter(model, [-2] + [3] * 40).mean[-1], np.log(118 / 41), 0.05)
