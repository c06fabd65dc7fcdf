"""The backward pass, against differences of the ordinary filter's log-likelihood."""

import pickle

import numpy as np
import pytest

import kalmanac as km
from kalmanac import Gaussian
from kalmanac.fitting.unknowns import Unknowns

RNG = np.random.default_rng(0)
TEXTBOOK = km.Extended(iterations=1)


def with_gaps(*shape):
    y = RNG.normal(size=shape)
    return np.where(RNG.random(shape) < 0.2, np.nan, y)


def agrees(build, y, t=None, tolerance=1e-6, **settings):
    """Along a random direction in each parameter. The slopes must be the backward pass's own."""
    likelihood, at = km.Likelihood(build, y, t, **settings), {k: x.start for k, x in Unknowns(build).declared.items()}
    surface = likelihood._surface
    assert np.isfinite(surface.objective.slopes(surface.unknowns.numbers_of(at)[None])[1]).all()
    value, slopes = likelihood.value_and_grad(**at)
    filtered = lambda params: np.sum(km.filter(build(**params), y, t, **settings).loglik)
    assert value == pytest.approx(filtered(at), rel=1e-10) and likelihood() == pytest.approx(value, rel=1e-12)
    for name, x in at.items():
        step = 1e-5 * RNG.normal(size=x.shape)
        step = step + step.T if name in "QR" else step
        near, far = (filtered(at | {name: x + k * step}) - filtered(at | {name: x - k * step}) for k in (1, 2))
        change = (8 * near - far) / 12
        assert abs(np.sum(slopes[name] * step) - change) < tolerance * np.linalg.norm(slopes[name] * step) + 1e-12, name


@pytest.mark.parametrize(
    ("n", "m", "start"),
    [(2, 2, 2.0), (2, 2, np.inf), (9, 5, np.inf), (12, 30, 2.0)],
    ids=["unrolled", "unrolled-unknown", "looped-unknown", "products"],
)
def test_whole_matrices(n, m, start):
    F, H = 0.5 * np.eye(n) + 0.1 * RNG.normal(size=(n, n)), RNG.normal(size=(m, n))

    def build(F=km.Real(F), H=km.Real(H), Q=km.Covariance(np.eye(n) + 0.2), r=km.Positive(1 + RNG.random(m))):
        return km.Model(Gaussian(np.zeros(n), std=start), km.Linear(F, cov=Q), km.Linear(H, var=r))

    agrees(build, with_gaps(30, m), tolerance=1e-6 if start < np.inf else 1e-4)


@pytest.mark.parametrize(
    ("n", "m", "start"), [(2, 3, 2.0), (2, 3, np.inf), (8, 4, 2.0)], ids=["unrolled", "unrolled-unknown", "looped"]
)
def test_correlated_readings_with_an_offset(n, m, start):
    H = RNG.normal(size=(m, n))

    def build(R=km.Covariance(np.eye(m) + 0.4), bias=km.Real(np.ones(m)), gain=km.Real(0.7), q=km.Positive(0.3)):
        sensor = lambda x: Gaussian(gain * H @ x + bias, cov=R)
        return km.Model(Gaussian(np.zeros(n), std=start), lambda x: Gaussian(0.9 * x, var=q), sensor)

    agrees(build, with_gaps(30, m), tolerance=1e-6 if start < np.inf else 1e-4)


@pytest.mark.parametrize("start", [2.0, np.inf])
def test_correlated_readings_when_no_mean_has_a_parameter(start):
    def build(R=km.Covariance(np.eye(2) + 0.4), Q=km.Covariance(np.eye(2) - 0.2)):
        return km.Model(Gaussian(np.zeros(2), std=start), km.Linear(np.eye(2), cov=Q), km.Linear(np.eye(2), cov=R))

    agrees(build, 5 + with_gaps(30, 2), tolerance=1e-6 if start < np.inf else 1e-4)


@pytest.mark.parametrize(("n", "m"), [(2, 3), (8, 4)], ids=["unrolled", "looped"])
def test_missing_components_of_a_fixed_correlation_have_no_slope(n, m):
    H, R = RNG.normal(size=(m, n)), np.eye(m) + 0.4

    def build(bias=km.Real(np.ones(m)), gain=km.Real(0.7), size=km.Positive(0.8)):
        sensor = lambda x: Gaussian(gain * H @ x + bias, cov=size * R)
        return km.Model(Gaussian(np.zeros(n), std=2), lambda x: Gaussian(0.9 * x, var=0.3), sensor)

    agrees(build, with_gaps(30, m))


@pytest.mark.parametrize("n", [3, 9])
def test_a_long_series_under_an_unstable_motion(n):
    def build(F=km.Real(1.3 * np.linalg.qr(RNG.normal(size=(n, n)))[0]), r=km.Positive(1.0)):
        return km.Model(Gaussian(np.zeros(n), std=1), km.Linear(F, var=1), km.Linear(np.eye(n), var=r))

    agrees(build, RNG.normal(size=(2000, n)), tolerance=1e-5)


def test_many_series_on_uneven_times_with_parameters_in_the_prior():
    def build(diffusion=km.Positive(0.4), std=km.Positive(1.5), first=km.Real([1.0, -1]), spread=km.Positive(2.0)):
        motion = km.ConstantVelocity(2, diffusion=diffusion)
        prior = Gaussian(motion.State(first, np.zeros(2)), cov=spread * np.eye(4) + 0.5)
        return km.Model(prior, motion, km.Position(std=std))

    agrees(build, with_gaps(11, 40, 2), RNG.uniform(0, 1, (11, 40)).round(1).cumsum(axis=1), t0=-1.0)


def test_streams_of_several_sensors_are_undone_in_order():
    def build(a=km.Positive(1.0), b=km.Positive(2.0), gain=km.Real(0.5), drift=km.Positive(0.2)):
        sensors = {"a": lambda x: Gaussian(x, var=a), "b": lambda x, error: Gaussian(gain * x, var=b * error)}
        return km.Model(Gaussian(0.0, std=3), km.RandomWalk(diffusion=drift), sensors)

    times = np.sort(RNG.integers(20, size=(2, 40)), axis=1) * 1.0
    y = {"a": km.Stream(times[0], with_gaps(40)), "b": km.Stream(times[1], with_gaps(40), error=1 + RNG.random(40))}
    agrees(build, y)


def test_a_nonlinear_model_whose_noise_depends_on_the_state():
    def build(pull=km.Positive(2.0), q=km.Positive(0.01), reach=km.Positive(1.0), r=km.Positive(0.3)):
        motion = lambda x: Gaussian([x[0] + 0.1 * x[1], x[1] - 0.1 * pull * np.sin(x[0])], var=q * (1 + x[1] ** 2))
        sensor = lambda x: Gaussian([reach * np.sin(x[0]), np.hypot(x[1], reach)], std=r + 0.1 * np.cos(x[0]))
        return km.Model(Gaussian([0.5, 0.0], std=0.3), motion, sensor)

    agrees(build, 0.3 * with_gaps(60, 2) + [0, 1], method=TEXTBOOK)


def level(drift=km.Positive(1.0), noise=km.Positive(1.0)):
    return km.Model(Gaussian(0.0, std=np.inf), km.RandomWalk(diffusion=drift), lambda x: Gaussian(x, var=noise))


@pytest.mark.parametrize("zero", ["drift", "noise"])
def test_the_slope_at_a_variance_of_zero_is_the_one_sided_one(zero):
    y, at = RNG.normal(size=300).cumsum(), {"drift": 0.5, "noise": 2.0} | {zero: 0.0}
    value, slopes = km.Likelihood(level, y).value_and_grad(**at)
    assert slopes[zero] == pytest.approx((km.filter(level(**at | {zero: 1e-10}), y).loglik - value) / 1e-10, rel=1e-3)


def test_what_has_no_backward_pass_is_differenced():
    def build(scale=km.Positive(1.0)):
        return km.Model(Gaussian(0.0, std=1), km.RandomWalk(diffusion=0.1), lambda x: km.StudentT(x, scale=scale, df=4))

    y = RNG.normal(size=50)
    change = km.filter(build(1.2001), y).loglik - km.filter(build(1.1999), y).loglik
    assert km.Likelihood(build, y).value_and_grad(scale=1.2)[1]["scale"] == pytest.approx(change / 2e-4, rel=1e-5)


def test_bad_points_and_bad_names():
    likelihood = pickle.loads(pickle.dumps(km.Likelihood(level, RNG.normal(size=20))))
    assert likelihood(noise=-1.0) == -np.inf < likelihood(noise=1.0)
    with pytest.raises(km.ModelError, match="no parameter 'nose'"):
        likelihood(nose=1.0)
    with pytest.raises(km.ModelError, match="shape"):
        likelihood(noise=[1.0, 2.0])
