"""The ensemble filter against the Kalman filter, and its routes against each other."""

import math
import pickle
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kalmanac as km
from kalmanac.methods.ensemble import members
from kalmanac.methods.ensemble.serial import analyse
from kalmanac.timeline.build import build_timeline

G = km.Gaussian
UPDATES = ["sqrt", "perturbed"]


def linear(n=3, m=2, q=0.0, noise="var", rows=8, seed=0):
    rng = np.random.default_rng(seed)
    A, H, root = np.linalg.qr(rng.normal(size=(n, n)))[0], rng.normal(size=(m, n)), rng.normal(size=(m, m))
    spread = {"var": rng.uniform(0.5, 2, m), "cov": root @ root.T + np.eye(m), "factor": root}[noise]
    prior = G(rng.normal(size=n), factor=rng.normal(size=(n, n)))
    model = km.Model(prior, km.Linear(A, var=q), km.Linear(H, **{noise: spread}))
    y = km.simulate(model, np.arange(rows), rng=seed)[1]
    y[2], y[3, 0] = np.nan, np.nan
    return model, y


def walk(sensor=lambda x: G(x, var=1), **options):
    return km.Model(G(0.0, var=1), lambda x, dt: G(x, var=0.5 * dt), sensor, **options)


def is_compiled(model, y, count=20):
    return km.Ensemble(count).prepare(model, build_timeline(model, y, None, None, None), None).filter.compiles


@pytest.fixture(params=["compiled", "python"])
def route(request, monkeypatch):
    monkeypatch.setattr("kalmanac.tracing.function.MOST_STATES", 128 if request.param == "compiled" else 0)


@pytest.mark.parametrize("verb", [km.filter, km.smooth])
@pytest.mark.parametrize(("count", "m", "noise"), [(6, 2, "var"), (71, 3, "cov"), (6, 3, "factor"), (4, 14, "var")])
def test_with_no_process_noise_the_square_root_form_is_exact(route, verb, count, m, noise):
    model, y = linear(m=m, noise=noise)
    exact, found = verb(model, y), verb(model, y, method=km.Ensemble(count, rng=0))
    for name in ("mean", "var", "cov", "loglik"):
        assert_allclose(getattr(found, name), getattr(exact, name), rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("noise", ["var", "cov"])
def test_innovations_and_forecasts_are_the_kalman_filters(noise):
    model, y = linear(noise=noise)
    exact, found = km.filter(model, y), km.filter(model, y, method=km.Ensemble(6, rng=0))
    for name in ("expected", "residual", "cov", "gain", "nis", "accepted"):
        assert_allclose(getattr(found.innovations, name), getattr(exact.innovations, name), atol=1e-9)
    assert_allclose(found.predicted.var, exact.predicted.var)
    assert_allclose(found.at([9, 11]).mean, exact.at([9, 11]).mean)
    assert_allclose(found.forecast([9, 11]).cov, exact.forecast([9, 11]).cov)


@pytest.mark.parametrize("verb", [km.filter, km.smooth])
@pytest.mark.parametrize("update", UPDATES)
def test_many_members_approach_the_kalman_answer(verb, update):
    model, y = linear(q=0.3, noise="cov")
    exact, found = verb(model, y), verb(model, y, method=km.Ensemble(20_000, rng=0, update=update))
    assert_allclose(np.c_[found.mean, found.std], np.c_[exact.mean, exact.std], atol=0.06)
    assert_allclose(found.loglik, exact.loglik, atol=0.1)
    assert_allclose(found.interval(0.9), exact.interval(0.9), atol=0.12)


@pytest.mark.parametrize("count", [3, 12, 37, 70])
def test_perturbed_readings_move_each_member_by_the_batch_gain(count):
    rng = np.random.default_rng(count)
    x, y, z, r = rng.normal(size=(count, 9)), rng.normal(size=(count, 2)), rng.normal(size=2), np.array([[0.5, 2.0]])
    cov = np.cov(np.c_[x, y].T)
    gain = cov[:9, 9:] @ np.linalg.inv(cov[9:, 9:] + np.diag(r[0]))
    extra = analyse("perturbed", x, y, r, z, None, 1).members - x - (z - y) @ gain.T
    assert_allclose(extra.mean(axis=0), 0, atol=1e-12)
    assert_allclose(extra, extra @ gain @ np.linalg.pinv(gain), atol=1e-12)
    assert extra.std() > 0.01


@pytest.mark.parametrize("update", UPDATES)
def test_live_and_replayed_and_pickled_agree_bit_for_bit(route, update):
    motion = lambda x, dt, push: G(x + dt * (push - np.sin(x)), var=0.1 * dt)
    model = km.Model(G([0.0, 1.0], var=1), motion, lambda x, t, gain: G(gain * x + t, var=1 + x**2))
    rng, method = np.random.default_rng(0), km.Ensemble(11, rng=3, inflation=1.1, update=update)
    y, t, push, gain = rng.normal(size=(6, 2)), np.array([0, 1, 1.5, 3, 4, 6]), rng.normal(size=(6, 2)), rng.random(6)
    y[2], y[4, 1] = np.nan, np.nan
    path, live = km.filter(model, y, t, inputs={"push": push, "gain": gain}, method=method), km.Live(model, method)
    for k in range(6):
        if k:
            live.predict(to=t[k], push=push[k - 1])
        live.update(y[k], gain=gain[k])
        live = pickle.loads(pickle.dumps(live)) if k == 3 else live
        assert_array_equal(live.mean, path.mean[k])
        assert_array_equal(live.belief.points, path[k].points)
    assert live.loglik == path.loglik


def test_streams_and_many_series():
    model = km.Model(
        G([0.0, 1], var=1),
        lambda x, dt: G([x[0] + dt * x[1], x[1]], var=0),
        {"place": lambda x, s: G(x[0], std=s), "speed": lambda x: G(x[1], std=1)},
    )
    y = {"place": km.Stream([0.5, 1, 1, 3], [1.0, 2, 2.2, 4], s=[1, 2, 1, 1.0]), "speed": km.Stream([1, 2], [1.5, 1])}
    assert_allclose(km.smooth(model, y, method=km.Ensemble(5, rng=0)).mean, km.smooth(model, y).mean)
    model, y = linear()
    many = np.stack([y, 2 * y])
    assert_allclose(km.filter(model, many, method=km.Ensemble(6, rng=0)).mean, km.filter(model, many).mean)


@pytest.mark.parametrize("update", UPDATES)
def test_streams_agree_with_their_replay_bit_for_bit(update):
    sensors = {"place": lambda x, s, t: G(x[0] + t, std=s), "both": lambda x, push: G(x * push, std=1)}
    model = km.Model(G([0.0, 1], var=1), lambda x, dt, t, push: G(x + dt * np.sin(x + t + push), var=dt), sensors)
    y = {
        "place": km.Stream([0.5, 1, 1, 3, 4], [1.0, 2, 2.2, np.nan, 3], s=[1, 2, 1, 1.0, 3]),
        "both": km.Stream([1, 2], [[1.5, 1], [np.nan, 2]]),
    }
    method = km.Ensemble(7, rng=0, inflation=1.1, update=update)
    path = km.filter(model, y, inputs={"push": km.Stream([0, 1.5], [1.0, 2])}, t0=-1, method=method)
    smoothed = km.smooth(model, y, inputs={"push": km.Stream([0, 1.5], [1.0, 2])}, t0=-1, method=method)
    assert_array_equal(path[-1].points, smoothed[-1].points)
    assert path.loglik == smoothed.loglik
    assert_allclose([path.mean, path.var], [[path[k].mean for k in range(7)], [path[k].var for k in range(7)]])


def test_a_chunk_of_series_keeps_their_random_numbers():
    array = pytest.importorskip("dask.array")
    y, method = np.random.default_rng(0).normal(size=(4, 5)), km.Ensemble(8, rng=0)
    chunked = km.filter(walk(), array.from_array(y, chunks=(2, 5)), method=method)
    assert_array_equal(chunked.mean.compute(scheduler="sync"), km.filter(walk(), y, method=method).mean)


def test_inflation_multiplies_the_anomalies_once_for_each_reading():
    model = km.Model(G(0.0, var=1), lambda x: G(x, var=0), lambda x: G(x, var=1))
    path = km.filter(model, [1, np.nan, np.nan], method=km.Ensemble(10, rng=0, inflation=1.5))
    assert_allclose(path.std, np.sqrt(0.5) * np.array([1, 1.5, 1.5]))


def test_the_smoother_takes_inflation_for_the_noise_that_it_stands_for():
    model = lambda q: km.Model(G(0.0, var=1), lambda x: G(x, var=q), lambda x: G(x, var=1))
    found = km.smooth(model(0.0), [1, 3], method=km.Ensemble(20_000, rng=0, inflation=2))
    exact = km.smooth(model(1.5), [1, 3])
    assert_allclose([found.mean, found.std], [exact.mean, exact.std], atol=0.01)


def test_a_reading_with_no_noise_may_come_twice():
    model = km.Model(G([0.0, 0], cov=[[1, 0.5], [0.5, 1]]), None, lambda x: G([x[0], x[0]], var=0))
    path = km.filter(model, [[2, 2], [2, 2]], method=km.Ensemble(6, rng=0))
    assert_allclose(np.c_[path.mean, path.var], [[2, 1, 0, 0.75]] * 2, atol=1e-12)


@pytest.mark.parametrize("verb", [km.filter, km.smooth])
def test_a_wide_prior_and_mixed_units(verb):
    motion, sensor = lambda x: G([x[0] + 1e6 * x[1], x[1]], var=0), lambda x: G([x[0], x[0]], std=1e-2)
    model, y = km.Model(G([6e6, 0], std=[1e5, 1e-6]), motion, sensor), 6.4e6 + np.arange(8.0).reshape(4, 2) / 100
    exact, found = verb(model, y), verb(model, y, method=km.Ensemble(6, rng=0))
    assert_allclose((found.mean - exact.mean) / exact.std, 0, atol=1e-3)
    assert_allclose(found.std, exact.std, rtol=1e-3)


class Pose(NamedTuple):
    heading: km.Angle
    rate: float


class Body(NamedTuple):
    attitude: km.Rotation
    spin: np.ndarray


@pytest.mark.parametrize("verb", [km.filter, km.smooth])
@pytest.mark.parametrize("unrolled", [0, 32])
def test_an_angle_turns_through_pi(route, verb, unrolled, monkeypatch):
    monkeypatch.setattr(members, "MOST_UNROLLED", unrolled)
    motion = lambda s: G(Pose(s.heading + s.rate, s.rate), var=0)
    model = km.Model(G(Pose(3.0, 0.1), std=[0.2, 0.05]), motion, lambda s: G(s.heading, std=0.1))
    y = np.angle(np.exp(1j * (3.05 + 0.1 * np.arange(6))))
    exact, found = verb(model, y), verb(model, y, method=km.Ensemble(30, rng=0))
    assert_allclose(np.c_[found.mean, found.std], np.c_[exact.mean, exact.std], atol=1e-3)


@pytest.mark.parametrize("verb", [km.filter, km.smooth])
def test_a_rotation_in_the_state_and_in_the_reading(verb):
    motion = lambda b: G(Body(b.attitude @ km.Rotation.from_rotvec(b.spin), b.spin), std=0.01)
    model = km.Model(
        G(Body(km.Rotation(), np.array([0.5, 0, 0.6])), std=0.05), motion, lambda b: G(b.attitude, std=0.05)
    )
    y = km.simulate(model, np.arange(10), rng=0)[1]
    y[4], y[6] = np.nan, -y[6]
    exact, found = verb(model, y), verb(model, y, method=km.Ensemble(2000, rng=0))
    assert_allclose(np.c_[found.mean, found.std], np.c_[exact.mean, exact.std], atol=0.01)


def test_any_distribution_may_be_the_prior_or_the_motion(route):
    model = km.Model(km.Uniform(0, 1), lambda x: km.Uniform(x, x + 2), lambda x: G(x, var=1))
    path = km.filter(model, [np.nan, np.nan], method=km.Ensemble(3000, rng=0))
    assert_allclose([path.mean, path.var], [[0.5, 1.5], [1 / 12, 5 / 12]], atol=0.04)


def test_a_student_sensor_doubts_a_wild_reading():
    method, y = km.Ensemble(5000, rng=0), [0.2, -0.1, 50, 0.3]
    heavy = walk(lambda x: km.StudentT(x, scale=1, df=4))
    assert_allclose(km.filter(heavy, y, method=method).mean, km.filter(heavy, y).mean, atol=0.06)
    known = km.Model(G(0.0, var=0), None, heavy.sensor)
    assert_allclose(km.filter(known, [3.0], method=method).loglik, heavy.sensor(0.0).logpdf(3.0))


def test_a_gross_outlier_is_doubted_under_a_wide_prior(route):
    """By quadrature the mean is 0.10."""
    model = km.Model(G(0.0, std=1), None, lambda x: km.StudentT(x, scale=0.01, df=4))
    found, wanted = km.filter(model, [50.0], method=km.Ensemble(200, rng=0)), km.filter(model, [50.0])
    assert_allclose(found.mean, 0.1, atol=0.01)
    assert_allclose([found.mean[0], found.loglik], [wanted.mean[0], wanted.loglik])
    assert_allclose(found.std[0], wanted.std[0], rtol=0.003)  # the ensemble lacks the scatter between weights


def test_a_student_sensor_with_no_scale_is_refused(route):
    with pytest.raises(km.ModelError, match="scale above zero"):
        km.filter(walk(lambda x, t: km.StudentT(x, scale=1 - t, df=4)), [1.0, 2], method=km.Ensemble(5, rng=0))


TURNING = km.Model(
    G(Pose(3.0, 0.1), std=[0.2, 0.05]),
    km.Continuous(lambda s: (s.rate, -np.sin(s.heading)), diffusion=[0, 0.1]),
    lambda s: km.StudentT(s.heading, scale=0.1, df=4),
)


@pytest.mark.parametrize("update", UPDATES)
def test_the_compiled_scan_and_numpy_take_the_same_steps(update):
    y, method = [3.1, -3.0, np.nan, 0.5, 2.5, 2.0], km.Ensemble(11, rng=0, inflation=1.05, update=update)
    assert is_compiled(TURNING, y)
    path = km.filter(TURNING, y, method=method)
    # The innovations come from a second run, which is interpreted.
    assert_allclose(path.innovations.expected.ravel(), path.predicted.mean[:, 0], rtol=1e-9)


@pytest.mark.parametrize("update", UPDATES)
@pytest.mark.parametrize("noise", ["cov", "factor"])
def test_correlated_noise_is_unmixed_alike_in_a_program_and_in_numpy(update, noise, monkeypatch):
    (model, y), method = linear(m=3, q=0.1, noise=noise), km.Ensemble(9, rng=0, update=update)
    assert is_compiled(model, y)
    compiled = km.filter(model, y, method=method)
    monkeypatch.setattr("kalmanac.methods.ensemble.filter.MOST_CORRELATED", 0)
    assert not is_compiled(model, y)
    assert_allclose(km.filter(model, y, method=method)[-1].points, compiled[-1].points, atol=1e-9)


def test_a_result_pickles_with_its_members():
    model = km.Model(G(0.0, var=1), km.RandomWalk(diffusion=1), km.Linear([[1.0]], var=1))
    for verb in (km.filter, km.smooth):
        path = verb(model, [1.0, 2, 3], method=km.Ensemble(6, rng=0))
        assert_array_equal(pickle.loads(pickle.dumps(path))[1].points, path[1].points)


def test_a_simulator_runs_as_it_is_with_no_warning():
    from scipy.linalg import expm

    rates = np.array([[0, 1], [-1, -0.1]])
    simulator = lambda x, dt: G(expm(rates * dt) @ np.frombuffer(x.tobytes()), var=0)
    model = km.Model(G([1.0, 0], var=1), simulator, lambda x: G(x[0], var=1))
    exact = km.Model(model.prior, km.Linear(expm(rates), var=0), model.sensor)
    assert_allclose(km.smooth(model, [1, 0, 2], method=km.Ensemble(5, rng=0)).mean, km.smooth(exact, [1, 0, 2]).mean)


@pytest.mark.parametrize("steps", [None, 40])
def test_a_differential_equation_is_integrated_with_its_noise(steps):
    spring = km.Continuous(lambda x, t, push: (x[1], np.sin(t) + push - 4 * x[0] - x[1]), diffusion=[0, 1], steps=steps)
    model, y, t = km.Model(G([0.0, 0], var=0), spring, lambda x: G(x[0], var=1)), [np.nan, 1, 0.5], [0, 3, 3.2]
    inputs = {"push": [1.0, -1, 0]}
    exact, found = (km.smooth(model, y, t, inputs=inputs, method=m) for m in (None, km.Ensemble(20_000, rng=0)))
    assert_allclose(np.c_[found.mean, found.std], np.c_[exact.mean, exact.std], atol=0.02)


def test_an_equation_with_no_noise_is_solved_closely_or_fails_with_its_row(route):
    model = km.Model(G(1.0, var=0), km.Continuous(lambda x: x * x, diffusion=0), lambda x: G(x, var=1))
    assert_allclose(km.filter(model, [1, 1], [0, 0.9], method=km.Ensemble(4, rng=0)).mean, [1, 10], rtol=1e-4)
    with pytest.raises(km.ModelError, match=r"motion.*row 1"):
        km.filter(model, [1, 1], [0, 2], method=km.Ensemble(4, rng=0))


def test_a_long_simulation_is_not_unrolled():
    def motion(x):
        for _ in range(6000):
            x = x + 1e-5 * np.sin(x)
        return G(x, var=0)

    assert not is_compiled(km.Model(G([0.0, 1], var=1), motion, lambda x: G(x[0], var=1)), [1.0, 2])


def test_whole_paths_have_the_smoothers_correlations():
    y = [0.5, 2, np.nan, 1]
    found = km.smooth(walk(), y, method=km.Ensemble(20_000, rng=0)).sample(20_000, rng=0)
    assert_allclose(np.cov(found.T), np.cov(km.smooth(walk(), y).sample(200_000, rng=0).T), atol=0.03)


def test_fit_finds_what_the_kalman_filter_does():
    def build(drift=km.Positive(1.0), noise=km.Positive(1.0)):
        return km.Model(G(0.0, var=1), lambda x: G(x, var=drift), lambda x: G(x, var=noise))

    y = km.simulate(build(0.5, 2.0), np.arange(100), rng=0)[1]
    exact, found = km.fit(build, y), km.fit(build, y, method=km.Ensemble(1000, rng=0))
    assert found.converged
    assert_allclose(list(found.params.values()), list(exact.params.values()), rtol=0.1)


def constrained(n, *constraints, count=200, verb=km.filter):
    cov = 0.5 + 0.5 * np.eye(n)
    model = km.Model(
        G(np.full(n, 0.3), cov=cov), lambda x: G(x - 0.1, var=0.1), lambda x: G(x[0], var=1), constraints=constraints
    )
    return verb(model, [0.5, -1, np.nan, 0.2], method=km.Ensemble(count, rng=0, inflation=1.05))


@pytest.mark.parametrize("verb", [km.filter, km.smooth])
@pytest.mark.parametrize(("n", "count"), [(3, 200), (300, 12)])
def test_every_member_keeps_to_a_simplex(verb, n, count):
    path = constrained(
        n, km.Constraint(lambda x: x, lower=0), km.Constraint(np.sum, equals=n / 3), count=count, verb=verb
    )
    for k in range(4):
        assert path[k].points.min() >= 0
        assert_allclose(path[k].points.sum(axis=1), n / 3, rtol=1e-7)


def test_inflated_members_are_feasible_before_they_move():
    floor = km.Constraint(lambda x: x, lower=0)
    model = km.Model(G(3.0, std=1), lambda x: G(np.sqrt(x), var=0), lambda x: G(x, var=1), constraints=[floor])
    assert km.filter(model, [3, np.nan], method=km.Ensemble(20, rng=0, inflation=10))[1].points.min() >= 0


def test_every_member_keeps_to_a_circle():
    path = constrained(2, km.Constraint(lambda x: x @ x, equals=1))
    assert_allclose([np.linalg.norm(path[k].points, axis=1) for k in range(4)], 1, rtol=1e-7)


def test_a_member_goes_to_the_nearest_feasible_state_in_the_covariances_metric():
    from scipy.optimize import nnls

    prior, method = G([0.0, 0, 0], cov=[[1, -0.6, 0.3], [-0.6, 2, 0], [0.3, 0, 1]]), km.Ensemble(50, rng=0)
    start = lambda *walls: (
        km.Live(km.Model(prior, None, lambda x: G(x, var=1), constraints=walls), method).belief.points
    )
    whiten = np.linalg.inv(np.linalg.cholesky(prior.cov))
    assert_allclose(
        start(km.Constraint(lambda x: x, lower=0)), [nnls(whiten, whiten @ x)[0] for x in start()], atol=1e-7
    )


def test_a_linear_equality_conditions_the_covariance():
    model, y = linear()
    model = km.Model(model.prior, None, model.sensor, constraints=[km.Constraint(np.sum, equals=1)])
    exact, found = km.filter(model, y), km.filter(model, y, method=km.Ensemble(6, rng=0))
    assert_allclose(found.mean, exact.mean, atol=1e-6)
    assert_allclose(found.cov, exact.cov, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": 1}, "at least 2"),
        ({"count": 2.5}, "whole number"),
        ({"inflation": 0.06}, "1 or more"),
        ({"inflation": math.nan}, "1 or more"),
        ({"update": "etkf"}, "sqrt"),
        ({"localize": 0}, "radius"),
        ({"localize": True}, "radius"),
        ({"rng": -1}, "seed"),
        ({"count": 10**12}, "GB"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(km.ModelError, match=message):
        km.filter(walk(), [1.0], method=km.Ensemble(**{"count": 5} | options))


DICE = np.random.default_rng(0)
APART = [km.Constraint(lambda x: x, lower=1), km.Constraint(lambda x: x, upper=0)]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (km.Model(G(0.0, std=np.inf), None, lambda x: G(x, var=1)), "finite"),
        (walk(lambda x: km.Uniform(x - 1, x + 1)), "Particles"),
        (walk(lambda x: x), "must return a distribution"),
        (walk(lambda x: G(x + DICE.normal(), var=1)), "random"),
        (km.Model(G(0.0, var=1), lambda x: G(x + DICE.normal(), var=0), lambda x: G(x, var=1)), "random"),
        (km.Model(G(0.0, var=1), lambda x: G([x, x], var=0), lambda x: G(x, var=1)), "2 numbers"),
        (walk(lambda x, t: G(x + np.log(1.5 - t), var=1)), "sensor.*row 2"),
        (walk(lambda x, t: G(x, var=1.5 - t)), "sensor.*row 2"),
        (km.Model(G(0.0, var=1), lambda x, t: G(x + np.log(0.5 - t), var=0), lambda x: G(x, var=1)), "motion.*row 2"),
        (walk(constraints=APART), "constraints cannot be met"),
    ],
)
def test_bad_models(route, model, message):
    with pytest.raises(km.ModelError, match=message):
        km.filter(model, [1.0, 2, 3], method=km.Ensemble(5, rng=0))
