"""Static states, such as landmarks, and results too large to keep their covariances."""

import pickle
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kalmanac as km
from kalmanac.compiler import memory
from kalmanac.methods.kalman import estimate, run
from kalmanac.methods.kalman.kernels import smoothed_dims
from kalmanac.tracing.linearization import static_components


def linear_system(n, moving, unknown=(), rank=None, steps=14, seed=0):
    """The moving states depend on a few static ones too."""
    rng, system = np.random.default_rng(seed), oracle.random_system(seed, n, 3, steps)
    F, Q, P0 = np.eye(n), np.zeros((n, n)), system.P0
    F[moving] = 0.3 * rng.normal(size=(len(moving), n)) * (rng.random((len(moving), n)) < 0.4)
    F[moving, moving] = 0.8
    Q[np.ix_(moving, moving)] = oracle.random_covariance(rng, len(moving), rank)
    if len(unknown):
        P0 = np.diag(np.where(np.isin(np.arange(n), unknown), np.inf, P0.diagonal()))
    return replace(system, F=F, Q=Q, P0=P0, H=rng.normal(size=(steps, 3, n)))


def model_of(system):
    F, Q, R, P0 = system.F, system.Q, system.R, system.P0
    prior = km.Gaussian(system.x0, var=P0.diagonal()) if np.isinf(P0).any() else km.Gaussian(system.x0, cov=P0)
    return km.Model(prior, lambda x: km.Gaussian(F @ x, cov=Q), lambda x, H: km.Gaussian(H @ x, cov=R))


def assert_same_moments(found, wanted, tolerance=1e-8):
    assert_allclose(found.mean, wanted.mean, atol=tolerance)
    assert_allclose(found.cov, wanted.cov, atol=tolerance)
    assert_allclose(found.loglik, wanted.loglik, rtol=tolerance)


@pytest.mark.parametrize(
    ("n", "moving", "rank", "followed"),
    [
        (4, [0, 1], None, 4),
        (5, [1, 3], None, 5),
        (10, [0, 1, 2], 1, 10),
        (21, [0, 1, 2], 2, 3),
        (27, [1, 2, 6, 8], None, 9),
        (20, [18, 19], None, 20),
    ],
)
def test_static_states_anywhere_agree_with_dense_conditioning(n, moving, rank, followed):
    system = linear_system(n, moving, rank=rank)
    model, inputs = model_of(system), {"H": system.H}
    path = km.smooth(model, system.y, inputs=inputs)
    filter = path._source.run.filter
    assert static_components(filter.motions[0]) == [i not in moving for i in range(n)]
    assert smoothed_dims(filter) == followed
    assert_same_moments(path, oracle.smoothed(system))
    assert_same_moments(km.filter(model, system.y, inputs=inputs), oracle.filtered(system))


@pytest.mark.parametrize("unknown", [[0, 5, 20], range(3, 21)])
def test_unknown_starts_agree_with_least_squares(unknown):
    system = linear_system(21, [0, 1, 2], unknown, rank=2)
    found, wanted = km.smooth(model_of(system), system.y, inputs={"H": system.H}), oracle.smoothed(system)
    assert_allclose(found.mean, wanted.mean, atol=1e-7)
    assert_allclose(found.cov, wanted.cov, atol=1e-7)


def test_sampled_paths_have_the_smoothed_moments_and_hold_static_states_still():
    system = linear_system(21, [0, 1, 2], rank=2, steps=5)
    paths = km.smooth(model_of(system), system.y, inputs={"H": system.H}).sample(20_000, rng=1)
    mean, cov, _ = oracle.posterior(system)
    std = np.sqrt(cov.diagonal())
    assert_array_equal(paths[:, 0, 3:], paths[:, -1, 3:])
    assert_allclose((paths.mean(axis=0).ravel() - mean) / std, 0, atol=0.04)
    assert_allclose((np.cov(paths.reshape(len(paths), -1).T) - cov) / np.outer(std, std), 0, atol=0.05)


def test_many_series_in_lanes_agree_with_each_alone():
    system = linear_system(4, [0, 1])
    model, y = model_of(system), np.stack([system.y + k for k in range(5)])
    many = km.filter(model, y, inputs={"H": np.stack([system.H] * 5)})
    assert_allclose(many.cov[3], oracle.filtered(system).cov, atol=1e-9)
    assert_allclose(many.mean[3], oracle.filtered(replace(system, y=y[3])).mean, atol=1e-9)


def test_a_parameter_known_exactly_does_not_overflow_an_unstable_motion():
    motion = lambda x: km.Gaussian([2 * x[0] + x[1], x[1]], std=[1, 0])
    model = km.Model(km.Gaussian([0, 1], std=[1, 0]), motion, lambda x: km.Gaussian(x[0], std=1))
    assert_allclose(km.filter(model, np.zeros(2000)).var[-1], [(1 + 5**0.5) / 4, 0])


class World(NamedTuple):
    x: float
    y: float
    heading: km.Angle
    marks: np.ndarray


def slam(std=0.3, hidden=False, ranges_only=False, marks=12, steps=40):
    """A model, its readings and its inputs. The last two landmarks are never seen, and the one before only once.

    With `hidden`, the landmarks have a noise that is zero only when the filter runs.
    """
    rng = np.random.default_rng(0)
    places, pose, readings = rng.uniform(5, 15, (marks, 2)), np.zeros(3), []
    drive = lambda x, y, heading: (x + 0.1 * np.cos(heading), y + 0.1 * np.sin(heading), heading + 0.01)
    see = lambda dx, dy, heading: [np.hypot(dx, dy), np.arctan2(dy, dx) - heading][: 2 - ranges_only]
    which = rng.integers(marks - 3, size=steps)
    which[steps // 2] = marks - 3
    for j in which:
        readings.append(see(*(places[j] - pose[:2]), pose[2]) + 0.01 * rng.normal(size=2 - ranges_only))
        pose = drive(*pose) + 0.01 * rng.normal(size=3)

    def motion(w, zero):
        return km.Gaussian(World(*drive(*w[:3]), w.marks), std=[0.01] * 3 + [zero if hidden else 0] * 2 * marks)

    def sensor(w, which):
        return km.Gaussian(see(w.marks[2 * which] - w.x, w.marks[2 * which + 1] - w.y, w.heading), std=0.01)

    prior = km.Gaussian(World(0, 0, 0, places.ravel() + 0.1), std=[0.01] * 3 + [std] * 2 * marks)
    return km.Model(prior, motion, sensor), np.array(readings), {"which": which, "zero": np.zeros(steps)}


@pytest.mark.parametrize(
    ("method", "options"),
    [
        (km.Extended(iterations=1), {}),
        (km.Unscented(), {}),
        (km.Extended(iterations=1), {"std": np.inf}),
        (km.Extended(iterations=1), {"std": np.inf, "ranges_only": True, "steps": 12}),
    ],
)
def test_slam_agrees_with_the_same_model_when_nothing_is_known_to_be_static(method, options):
    found, wanted = (
        km.smooth(model, y, inputs=inputs, method=method)
        for model, y, inputs in (slam(hidden=hidden, **options) for hidden in (False, True))
    )
    slack = 1000 if isinstance(method, km.Unscented) else 1  # its search stops a little short of the best path
    assert_allclose(found.mean, wanted.mean, atol=1e-7 * slack)
    assert_allclose(found.var, wanted.var, rtol=1e-6 * slack)
    assert_allclose(found.cov[:, :3, :3], wanted.cov[:, :3, :3], atol=1e-10 * slack)
    assert_array_equal(found.mean[0, 3:], found.mean[-1, 3:])


def test_a_landmark_named_by_index_or_by_a_mask_gives_the_same_live():
    rng, n = np.random.default_rng(0), 70
    motion = lambda x: km.Gaussian(np.concatenate([np.sin(x[:1]), x[1:]]), std=[1] + [0] * (n - 1))
    prior = km.Gaussian(rng.normal(size=n), cov=oracle.random_covariance(rng, n))
    by_index = km.Live(km.Model(prior, motion, lambda x, k: km.Gaussian(x[k] + 0.1 * x[0] * x[k - 1], std=1)))
    by_mask = km.Live(km.Model(prior, motion, lambda x, a, b: km.Gaussian(a @ x + 0.1 * x[0] * (b @ x), std=1)))
    for k in [5, 0, 1, 69, 33]:
        by_index.predict()
        by_mask.predict()
        by_index.update(0.5, k=k)
        by_mask.update(0.5, a=np.eye(n)[k], b=np.eye(n)[k - 1])
    assert_allclose(by_index.mean, by_mask.mean, atol=1e-10)
    assert_allclose(by_index.belief.cov, by_mask.belief.cov, atol=1e-10)


@pytest.mark.parametrize("method", [km.Extended(iterations=1), km.Unscented()])
@pytest.mark.parametrize(("std", "gate"), [(0.3, None), (np.inf, None), (0.3, 0.6)])
def test_a_large_live_filter_agrees_with_a_whole_run(method, std, gate):
    model, y, inputs = slam(std, marks=24 if gate else 27)
    live = km.Live(model, method=method, gate=gate)
    for k, reading in enumerate(y):
        if k:
            live.predict(zero=0)
        live.update(reading, which=inputs["which"][k])
    last = km.filter(model, y, inputs=inputs, method=method, gate=gate)[-1]
    assert_allclose(live.mean, last.mean, atol=1e-8)
    assert_allclose(live.belief.cov, last.cov, atol=1e-8)


def test_a_failed_call_leaves_nothing_behind_for_the_next():
    system = oracle.random_system(0, 100, 4, steps=2, missing=0)
    sensor = lambda x, s: km.Gaussian(np.sqrt(s) * (system.H @ x), cov=system.R)
    live = km.Live(km.Model(km.Gaussian(system.x0, cov=system.P0), None, sensor))
    live.update(system.y[0], s=1.0)
    with pytest.raises(km.ModelError):
        live.update(system.y[1], s=-1.0)
    live.update(system.y[1], s=1.0)
    assert_allclose(live.belief.cov, oracle.smoothed(replace(system, F=np.eye(100), Q=0 * system.Q)).cov[-1], atol=1e-9)


class Body(NamedTuple):
    attitude: km.Rotation
    mounting: km.Rotation
    rates: np.ndarray


def test_rotations_may_move_or_be_static():
    def paths(hidden):
        def motion(b, zero):
            turned = b.attitude @ km.Rotation.from_rotvec(0.1 * b.rates[:3])
            return km.Gaussian(Body(turned, b.mounting, b.rates), std=[0.01, 0, 0] + [zero if hidden else 0] * 18)

        sensor = lambda b: km.Gaussian(b.attitude @ b.mounting @ np.array([1, 2, 3]) + b.rates[3:6], std=0.01)
        start = Body(km.Rotation.from_rotvec([0, 0, 0.5]), km.Rotation.from_rotvec([0, 0, -0.5]), np.zeros(15))
        model = km.Model(km.Gaussian(start, std=0.01), motion, sensor)
        y = [1, 2, 3] + 0.01 * np.random.default_rng(0).normal(size=(10, 3))
        return km.smooth(model, y, inputs={"zero": np.zeros(10)}, method=km.Extended(iterations=1))

    found, wanted = paths(False), paths(True)
    assert_allclose(found.mean, wanted.mean, atol=1e-4)  # corrections of a rotation add up only to first order
    assert_allclose(found.cov, wanted.cov, atol=1e-12)


@pytest.fixture
def as_if_large(monkeypatch):
    def call(verb, *arguments, **options):
        with monkeypatch.context() as patch:
            patch.setattr(run, "MOST_OF_SOME", 0)
            patch.setattr(estimate, "BATCH_ROOM", 40_000)
            path = verb(*arguments, **options)
        assert isinstance(path._estimate, estimate.LargeEstimate)
        return path

    return call


@pytest.mark.parametrize("verb", [km.filter, km.smooth])
def test_a_large_result_forms_covariances_when_asked(verb, as_if_large):
    model, y, inputs = slam(std=np.inf if verb is km.smooth else 0.3)
    options = {"inputs": inputs, "method": km.Extended(iterations=1)}
    whole, large = verb(model, y, **options), as_if_large(verb, model, y, **options)
    large = pickle.loads(pickle.dumps(large))
    assert_allclose(large.mean, whole.mean, atol=1e-12)
    assert_allclose(large.interval(0.9), whole.interval(0.9), atol=1e-12)
    assert_allclose(large.to_pandas(), whole.to_pandas(), atol=1e-12)
    for k in (-1, 0, 1, 17):
        assert_allclose(large[k].cov, whole[k].cov, atol=1e-12)
    assert_allclose(large._estimate.block(np.array([4, 1])), whole._estimate.cov[..., [4, 1], :][..., [4, 1]])
    rows = np.array([[3, 3, 39, 0, 8, 9, 10, 11]])
    assert_allclose(large._estimate.at_rows(rows).cov[0], whole.cov[rows[0]], atol=1e-12)
    assert "cov" not in vars(large._estimate)
    assert_allclose(large.cov, whole.cov, atol=1e-12)


@pytest.mark.parametrize("verb", [km.filter, km.smooth])
@pytest.mark.parametrize("series", [1, 5])
def test_a_large_linear_result_does_too(verb, series, as_if_large):
    model = km.Model(
        km.Gaussian(np.zeros(10), std=1),
        lambda x: km.Gaussian(0.5 * x, std=1),
        lambda x: km.Gaussian(x[:5] + x[5:], std=1),
    )
    y = np.random.default_rng(0).normal(size=(series, 400, 5)).squeeze()
    whole, large, last = verb(model, y), as_if_large(verb, model, y), (series - 1, -1)[series == 1 :]
    assert_allclose(large.std, whole.std, atol=1e-12)
    assert_allclose(large[last].cov, whole[last].cov, atol=1e-12)
    for times in ([2, 7], [399, 402]):
        assert_allclose(as_if_large(large.at, times).cov, whole.at(times).cov, atol=1e-12)
    assert_allclose(large.forecast([401]).cov, whole.forecast([401]).cov, atol=1e-12)
    assert "cov" not in vars(large._estimate)


def test_covariances_too_large_for_the_machine_are_refused(as_if_large, monkeypatch):
    model, y, inputs = slam()
    path = as_if_large(km.filter, model, y, inputs=inputs, method=km.Extended(iterations=1))
    monkeypatch.setattr(memory, "MACHINE", 100_000)
    with pytest.raises(km.DataError, match=r"27 components at 40 rows .* path\[k\].cov"):
        _ = path.cov
    assert path[3].cov.shape == (27, 27)


@pytest.mark.parametrize("kind", ["gate", "modes", "bounds"])
def test_a_large_result_keeps_what_wraps_the_filter(kind, as_if_large):
    walk = lambda std: lambda x: km.Gaussian(x, std=[std] + [0] * 8)
    motion = km.Switching([walk(0.1), walk(2)], transition=[[0.9, 0.1], [0.1, 0.9]]) if kind == "modes" else walk(1)
    bounds = [km.Constraint(lambda x: x[0], lower=0)] if kind == "bounds" else []
    model = km.Model(km.Gaussian(np.ones(9), std=1), motion, lambda x: km.Gaussian(x.sum(), std=1), constraints=bounds)
    y, gate = 9 + 4 * np.random.default_rng(0).normal(size=20), 0.9 if kind == "gate" else None
    whole, large = km.filter(model, y, gate=gate), as_if_large(km.filter, model, y, gate=gate)
    assert_allclose(large.mean, whole.mean, atol=1e-10)
    assert_allclose(large.var, whole.var, atol=1e-10)
    assert_allclose(large[7].cov, whole[7].cov, atol=1e-10)
