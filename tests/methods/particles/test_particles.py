"""The particle filter and smoother, and the distributions that they bring in."""

import pickle
import tracemalloc
from typing import NamedTuple

import numpy as np
import pytest
from scipy import special, stats

import kalmanac as km
from kalmanac import Gaussian, Particles
from kalmanac.methods.particles import forward
from kalmanac.methods.particles.batches import Batches
from kalmanac.methods.particles.stages import InThreads, Operands, on_chunks
from kalmanac.methods.particles.state import EXACT, WIDTH, ParticleState, Purpose, layout_of
from kalmanac.methods.sampling.mapped import Mapped
from kalmanac.tracing.function import TracedFunction
from kalmanac.tracing.readers import Draws

close = np.testing.assert_allclose


def walk(sensor=lambda x: Gaussian(x, var=1), prior=Gaussian(0.0, var=1), **options):
    return km.Model(prior, km.RandomWalk(diffusion=1), sensor, **options)


def compiled_draws(distribution, count=200_000, seed=1):
    prior = Gaussian(0.0, var=1)
    function = TracedFunction(lambda x: distribution, "sensor", prior.space, prior.centre, {}, moves=False)
    return Mapped(function, Draws())(np.zeros((count, 1)), {}, seed=seed)


MIXED = km.Mixture([Gaussian(-2, std=0.5), km.Uniform(0, 3)], [1, 3])
LAWS = [
    (Gaussian(1, std=2), stats.norm(1, 2).cdf, stats.norm(1, 2).pdf),
    (km.Uniform(-1, 3), stats.uniform(-1, 4).cdf, stats.uniform(-1, 4).pdf),
    *[(km.StudentT(1, scale=2, df=df), stats.t(df, 1, 2).cdf, stats.t(df, 1, 2).pdf) for df in (0.7, 4, 50)],
    (
        MIXED,
        lambda x: 0.25 * stats.norm(-2, 0.5).cdf(x) + 0.75 * stats.uniform(0, 3).cdf(x),
        lambda x: 0.25 * stats.norm(-2, 0.5).pdf(x) + 0.75 * stats.uniform(0, 3).pdf(x),
    ),
]


@pytest.mark.parametrize(("distribution", "cdf", "pdf"), LAWS, ids=lambda x: type(x).__name__)
def test_densities_and_draws_match_scipy(distribution, cdf, pdf):
    x = np.linspace(-4, 5, 40)
    close(distribution.pdf(x), pdf(x), rtol=1e-10)
    in_batches = np.ravel(distribution.draw(Batches(0, 200_001)))
    for draws in (distribution.sample(200_000, rng=0), compiled_draws(distribution)[:, 0], in_batches):
        assert stats.kstest(draws, cdf).pvalue > 1e-3


def test_normal_numbers_are_the_exact_transform_of_their_uniform_ones():
    uniform, normal = (getattr(Batches(5, 80_000), kind)().reshape(-1, 2, WIDTH) for kind in ("uniform", "normal"))
    radius, (half, angle) = np.sqrt(-2 * np.log(uniform[:, 0])), np.divmod(2 * uniform[:, 1], 1)
    exact = radius * (1 - 2 * half) * np.exp(1j * np.pi * (angle - 0.5))
    close((normal[:, 1] + 1j * normal[:, 0]) / exact, 1, atol=1e-9, rtol=0)


def test_random_numbers_are_independent_across_components_lanes_chunks_and_seeds():
    z = np.hstack([compiled_draws(Gaussian(np.zeros(3), var=1), 1 << 20, seed) for seed in (1, 2)])
    for values in (z, z * z - 1):
        shifted = np.column_stack([values, *(np.roll(values[:, 0], lag) for lag in (1, 2, 3, 4, 1024))])
        assert abs(np.corrcoef(shifted.T) - np.eye(11)).max() < 4.5 / 1024
    assert stats.poisson(z.size * 2 * stats.norm.sf(4)).cdf(np.sum(abs(z) > 4)) == pytest.approx(0.5, abs=0.4995)
    cells = np.histogram2d(*special.ndtr(np.vstack([z[:, :2], z[:, 3:5]]).T), bins=64)[0]
    assert stats.chisquare(cells.ravel()).pvalue > 1e-3


def resample(weights, turn, spans=None):
    """Parents for as many particles, with the chunks of places filled a span at a time, and the offset."""
    layout = layout_of(Gaussian(0.0, var=1).space, len(weights))
    state = ParticleState(layout, np.zeros(layout.size))
    with np.errstate(divide="ignore"):
        state["logs"][:] = np.log(np.pad(weights, (0, -len(weights) % WIDTH)))
    InThreads().over_chunks(state, forward.weigh_by_constraints)
    InThreads().once(state, forward.normalise)
    state.turn, state.wants_draws = turn, True
    for span in spans or [(0, layout.chunks)]:
        on_chunks(state, (forward.resample,), Operands(), WIDTH)(*span)
    return state["draws"].view(np.int64)[: len(weights)], (state.stream(Purpose.RESAMPLING) & EXACT) / (EXACT + 1)


@pytest.mark.parametrize("seed", range(12))
def test_resampling_in_any_spans_is_a_search_of_the_running_total(seed):
    rng, count = np.random.default_rng(seed), 5003
    weights = rng.exponential(size=count) ** (1 + 3 * seed) * (rng.random(count) < 0.7)
    weights[slice(*sorted(rng.integers(count, size=2)))] = 0  # whole chunks with no weight
    _, offset = resample(weights, seed)
    expected = np.searchsorted(np.cumsum(weights) / weights.sum(), (np.arange(count) + offset) / count, side="right")
    for spans in (None, [(k, k + 1) for k in range(5)], [(2, 5), (0, 2)]):
        assert resample(weights, seed, spans)[0].tolist() == expected.tolist()


def test_resampling_is_unbiased_and_as_even_as_can_be():
    weights = np.random.default_rng(0).exponential(size=37) * (np.arange(37) % 3 > 0)
    expected, (parents, offsets) = (
        37 * weights / weights.sum(),
        zip(*(resample(weights, k) for k in range(3000)), strict=True),
    )
    assert stats.kstest(offsets, "uniform").pvalue > 1e-3
    counts = np.array([np.bincount(each, minlength=37) for each in parents])[np.argsort(offsets)]
    edges = np.r_[0, np.convolve(np.sort(offsets), [0.5, 0.5], "valid"), 1]
    assert (abs(counts - expected) < 1).all()
    close(np.diff(edges) @ counts, expected, atol=1e-3)


@pytest.mark.parametrize("verb", [km.filter, km.smooth])
def test_it_matches_kalman_with_streams_inputs_and_gaps(verb):
    motion = lambda x, dt, push: Gaussian(
        [x[0] + dt * x[1], x[1] + dt * push], cov=dt * np.array([[1, 0.3], [0.3, 0.5]])
    )
    sensors = {"both": km.Linear(np.eye(2), cov=[[2, 1], [1, 2]]), "one": lambda x, std: Gaussian(x[0], std=std)}
    model = km.Model(Gaussian([0, 0], var=2), motion, sensors)
    y = {
        "both": km.Stream([0, 1, 2.5], [[1, 0], [np.nan, 1], [3, np.nan]]),
        "one": km.Stream([1, 1, 2, 3], [1, 2, np.nan, 4], std=[1, 2, np.nan, 1]),
    }
    exact, found = (
        verb(model, y, inputs={"push": km.Stream([0, 1.5], [0.5, -1])}, method=m)
        for m in (None, Particles(60_001, rng=0))
    )
    for read in (
        lambda p: np.c_[p.mean, p.cov.reshape(-1, 4)],
        lambda p: p.loglik,
        lambda p: p.interval(0.8),
        lambda p: p[2].mean,
        lambda p: p.predicted.mean,
        lambda p: p.at([0.5, 4]).mean,
        lambda p: p.innovations["both"].gain,
        lambda p: p.forecast([3.5], {"std": [1]})["one"].std,
    ):
        close(read(found), read(exact), atol=0.07)
    close(found.sample(20_000, rng=0).std(axis=0), exact.sample(20_000, rng=0).std(axis=0), atol=0.05)


def test_the_smoother_keeps_its_spread_over_a_long_series():
    _, y = km.simulate(walk(), 600, rng=0)
    exact, found = km.smooth(walk(), y), km.smooth(walk(), y, method=Particles(2000, rng=0))
    assert np.sqrt(np.mean((found.mean - exact.mean) ** 2)) < 0.06
    close(found.std[:100].mean(), exact.std[:100].mean(), rtol=0.02)


@pytest.mark.parametrize("verb", [km.filter, km.smooth])
@pytest.mark.parametrize(
    "motion",
    [
        None,
        km.Linear(np.eye(2), var=0),
        km.Linear([[1, 0.01], [0, 1]], var=0),
        km.Linear(np.eye(2), factor=[[0.01], [0.01]]),
    ],
    ids=["static", "still", "coasting", "conserved"],
)
def test_a_noise_free_state_does_not_collapse(verb, motion):
    model = km.Model(Gaussian([0, 0], std=3), motion, km.Linear(np.eye(2), var=4))
    _, y = km.simulate(model, 700, rng=3)
    exact, found = verb(model, y), verb(model, y, method=Particles(3000, rng=0))
    for row in (-1, 20):
        assert (abs(found.mean[row] - exact.mean[row]) < exact.std[row]).all()
        close(found.std[row], exact.std[row], rtol=0.35)
        assert len(np.unique(found[row].points @ [1, -1])) > 500


@pytest.mark.parametrize("verb", [km.filter, km.smooth])
@pytest.mark.parametrize("seed", range(2))
def test_a_slow_drift_is_followed_far_from_where_it_first_seemed_to_be(verb, seed):
    model = km.Model(Gaussian([0, 0], std=3), km.Linear(np.eye(2), std=0.01), km.Linear(np.eye(2), var=4))
    _, y = km.simulate(model, 600, rng=3)
    exact, found = verb(model, y), verb(model, y, method=Particles(3000, rng=seed))
    assert (abs(found.mean - exact.mean) < 0.6 * exact.std).all()
    close(found.std, exact.std, rtol=0.25)


@pytest.mark.parametrize("seed", range(3))
def test_a_cloud_does_not_collapse_once_its_motion_falls_silent(seed):
    odometry = lambda x, speed: Gaussian(x + speed, std=0.5 * speed)
    model = km.Model(Gaussian([0, 0], std=3), odometry, km.Linear(np.eye(2), var=4))
    inputs = {"speed": np.r_[np.ones(20), np.zeros(2000)]}
    _, y = km.simulate(model, 2020, inputs=inputs, rng=seed)
    exact, found = (km.filter(model, y, inputs=inputs, method=m)[-1] for m in (None, Particles(3000, rng=0)))
    assert (abs(found.mean - exact.mean) < exact.std).all()
    close(found.std, exact.std, rtol=0.35)


@pytest.mark.parametrize("seed", range(3))
def test_a_comb_with_the_moments_of_a_bell_is_not_smeared(seed):
    phase = lambda x: np.array([np.sin(2 * x), np.cos(2 * x)])
    model = km.Model(Gaussian(0, std=10), None, lambda x: Gaussian(phase(x), std=0.7))
    _, y = km.simulate(model, 100, rng=seed)
    x = np.linspace(-50, 50, 20_001)
    logs = stats.norm.logpdf(y[:, :, None], phase(x), 0.7).sum(axis=(0, 1)) + stats.norm.logpdf(x, 0, 10)
    weights = np.exp(logs - logs.max())
    found = km.filter(model, y, method=Particles(10_000, rng=seed))
    close(found.loglik, logs.max() + np.log(np.trapezoid(weights, x)), atol=0.5)
    blur = lambda x, weights: np.sqrt(1 - np.linalg.norm(phase(x) @ weights / weights.sum()))
    close(blur(found[-1].points[:, 0], found[-1].weights), blur(x, weights), rtol=0.25)


@pytest.mark.parametrize("where", ["motion", "sensor"])
def test_jitter_keeps_to_where_the_model_is_defined(where):
    def motion(x):  # the noise is in proportion, so the state stays positive
        return Gaussian(np.exp(np.log(x)) if where == "motion" else x, std=1e-3 * abs(x))

    sensor = lambda x: Gaussian(np.exp(np.log(x)) if where == "sensor" else x, std=2)
    model, y = km.Model(km.Uniform(0, 4), motion, sensor), np.random.default_rng(0).normal(0.5, 2, 200)
    exact = stats.truncnorm(-y.mean() / (std := 2 / 200**0.5), np.inf, y.mean(), std)
    found = km.filter(model, y, method=Particles(3000, rng=0))[-1]
    close([found.mean, found.std], [exact.mean(), exact.std()], atol=0.03)


def test_the_peaks_of_a_static_state_stay_sharp():
    model = km.Model(km.Uniform(-3, 3), None, lambda x: Gaussian(abs(x), std=0.5))
    y = 2 + 0.5 * np.random.default_rng(0).standard_normal(400)
    cloud = km.filter(model, y, method=Particles(20_000, rng=0))[-1]
    close(cloud.weights @ (cloud.points[:, 0] > 0), 0.5, atol=0.1)
    close(np.sqrt(cloud.weights @ (abs(cloud.points[:, 0]) - y.mean()) ** 2), 0.5 / 20, rtol=0.15)


@pytest.mark.parametrize("verb", [km.filter, km.smooth])
def test_a_differential_equation_is_followed_across_a_long_gap(verb):
    swing = km.Continuous(lambda x: np.array([x[1], -np.sin(x[0])]), diffusion=[0, 1e-6])
    model = km.Model(Gaussian([1, 0], std=0.003), swing, lambda x: Gaussian(x[0], std=0.01))
    t = [0, 1, 41]
    _, y = km.simulate(model, t, rng=0)
    exact, found = verb(model, y, t), verb(model, y, t, method=Particles(5000, rng=0))
    close((found.mean - exact.mean) / exact.std, 0, atol=0.2)
    close(found.std, exact.std, rtol=0.1)


class Pose(NamedTuple):
    heading: km.Angle
    attitude: km.Rotation


def test_angles_and_rotations_average_on_their_own_spaces():
    turn = km.Rotation.from_rotvec
    model = km.Model(
        Gaussian(Pose(3.1, turn([0, 0, 3.1])), std=0.2), km.RandomWalk(diffusion=0.01), lambda p: Gaussian(p, std=0.3)
    )
    y = [Pose(-3.0, turn([0, 0, -3.0]))] * 3
    exact, found = km.smooth(model, y), km.smooth(model, y, method=Particles(30_000, rng=0))
    close(model.prior.space.minus(found.mean.T, exact.mean.T), 0, atol=0.02)
    close(found.std, exact.std, atol=0.01)
    close(found[1].centre, found.mean[1], atol=1e-5)
    low, high = found["heading"].interval(0.9)
    assert (high - low < 0.6).all()


class Poisson(km.Distribution):
    def __init__(self, rate):
        super().__init__(rate)
        self.rate = rate

    def log_density(self, x):
        return x[0] * np.log(self.rate) - self.rate - special.gammaln(x[0] + 1)


def test_a_users_own_distribution_compiles_and_gives_the_conjugate_posterior():
    model = km.Model(km.Uniform(0, 30), None, Poisson)
    path, exact = km.filter(model, [3, 7, np.nan, 5], method=Particles(200_000, rng=0)), stats.gamma(16, scale=1 / 3)
    close(
        [path.mean[-1], path.std[-1], *path[-1].interval(0.9)],
        [exact.mean(), exact.std(), *exact.interval(0.9)],
        rtol=0.01,
    )


def test_a_constraint_is_zero_probability():
    model = walk(lambda x: Gaussian(np.sqrt(x), var=1), constraints=[km.Constraint(lambda x: x, lower=0)])
    path = km.filter(model, [np.nan, 1, 1], method=Particles(100_000, rng=0))
    close([path.mean[0], path.std[0]], [stats.halfnorm.mean(), stats.halfnorm.std()], atol=0.01)
    assert path[2].points[path[2].weights > 0].min() >= 0


def test_threads_live_pickles_and_late_readings_all_give_the_same_numbers(monkeypatch):
    y, method = [1.0, 4.0, 2.0, 5.0], Particles(70_000, rng=5)
    batch = km.filter(walk(), y, method=method)
    monkeypatch.setenv("KALMANAC_THREADS", "1")
    live = km.Live(walk(), method, rewind=5)
    for k in (0, 1, 3, 2):
        live = pickle.loads(pickle.dumps(live))
        live.update(y[k], t=k)
    assert (live.mean, live.loglik) == (batch.mean[-1], batch.loglik)
    close(live.at(2.0).mean, km.smooth(walk(), y).mean[2], atol=0.05)
    many = km.filter(walk(), [y, y], method=method).mean
    assert (many[0] == batch.mean).all() and (many[1] != batch.mean).all()


def test_an_untraceable_function_gives_the_same_numbers():
    slow = walk(lambda x: Gaussian(stats.norm.ppf(stats.norm.cdf(x / 5)) * 5, var=1))
    with pytest.warns(km.SlowModelWarning):
        found = km.filter(slow, [1, 2], method=Particles(50, rng=0))
    close(found.mean, km.filter(walk(), [1, 2], method=Particles(50, rng=0)).mean)


def test_the_filters_memory_does_not_grow_with_the_rows():
    method = Particles(20_000, rng=0)
    km.filter(walk(), np.zeros(5), method=method)
    tracemalloc.start()
    km.filter(walk(), np.zeros(300), method=method)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * 8 * 20_000


def test_a_collapse_is_reported_with_its_row():
    with pytest.warns(km.CollapseWarning, match="row 2"):
        km.filter(walk(), [0, 0, 60, 60], method=Particles(1000, rng=0))
    with pytest.raises(km.ModelError, match=r"collapse at row 1"):
        km.filter(walk(lambda x: km.Uniform(x - 1, x + 1)), [0, 60], method=Particles(1000, rng=0))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Particles(10**12), "GB"),
        (lambda: Particles(0.5), "whole number"),
        (lambda: km.filter(walk(prior=Gaussian(0, std=np.inf)), [1], method=Particles(9)), "Uniform"),
        (lambda: km.filter(walk(lambda x: Gaussian(x, var=0)), [1], method=Particles(9)), "no noise"),
        (lambda: km.filter(walk(lambda x: Gaussian(np.log(x), var=1)), [np.nan, 1], method=Particles(99)), "row 1"),
        (lambda: km.filter(walk(), [1], method=Particles(9), gate=0.99), "StudentT"),
        (lambda: km.filter(walk(), np.ones((1, 3, 2)), method=Particles(9)), "shape"),
        (lambda: km.filter(walk(prior=MIXED), [1]), "Particles"),
        (lambda: km.Uniform(1, 0), "low < high"),
        (lambda: km.Mixture([MIXED, MIXED], [0, 0]), "zero"),
    ],
)
def test_bad_input_names_the_remedy(call, message):
    with pytest.raises((km.ModelError, km.DataError), match=message):
        call()


@pytest.mark.parametrize("states", [1, 2, 3])
def test_particles_move_independently_across_lanes_blocks_chunks_and_rows(states):
    model = km.Model(Gaussian(np.zeros(states), var=0), km.RandomWalk(diffusion=1), lambda x: Gaussian(x[0], var=1))
    path = km.filter(model, [np.nan] * 3, method=Particles(50_000, rng=0))
    steps = np.hstack([path[1].points, path[2].points - path[1].points])
    shifted = np.column_stack([steps, *(np.roll(steps[:, 0], lag) for lag in (1, WIDTH, 2 * WIDTH, 1024))])
    for values in (shifted, shifted**2):
        assert abs(np.corrcoef(values.T) - np.eye(values.shape[1])).max() < 4.5 / 50_000**0.5
    assert stats.kstest(steps.ravel(), "norm").pvalue > 1e-3


def test_a_live_mean_is_that_of_the_belief_after_every_call():
    model = km.Model(Gaussian([0, 0], std=3), km.Linear([[1, 1], [0, 1]], std=[0.1, 0]), km.Linear([[1.0, 0]], std=0.5))
    live = km.Live(model, Particles(300, rng=0))
    for reading in range(6):
        for call in (lambda: live.update([reading]), live.predict):  # noqa: B023
            call()
            close(live.mean, live.belief.mean, atol=1e-12)


@pytest.mark.parametrize("states", [3, 12])
def test_the_moments_are_those_of_the_cloud_even_far_from_the_origin(states):
    prior = Gaussian(np.full(states, 1e9), cov=0.5 + np.eye(states))
    path = km.filter(walk(lambda x: Gaussian(x[0], var=1), prior), [1e9, 1e9 + 1], method=Particles(2500, rng=0))
    cloud = path[1]
    close(path.cov[1], np.cov(cloud.points.T - 1e9, aweights=cloud.weights, ddof=0), rtol=1e-9)
    close(path.mean[1] - 1e9, cloud.weights @ (cloud.points - 1e9), atol=1e-6)


def test_a_state_with_no_weight_may_leave_the_motions_domain():
    motion = lambda x: Gaussian(np.exp(np.log(x)), std=0.1 * x)
    model = km.Model(
        Gaussian(1.0, std=1), motion, lambda x: Gaussian(x, std=1), constraints=[km.Constraint(lambda x: x, lower=0)]
    )
    path = km.smooth(model, [1, 1, 1], method=Particles(1001, rng=0))
    assert np.isfinite(path.mean).all() and path.sample(500, rng=0).min() > 0
