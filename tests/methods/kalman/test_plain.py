"""A long run carries a plain covariance where that is safe. It must give the factored filter's answer."""

import numpy as np
import pytest
from specimens import close

import kalmanac as km
from kalmanac import Gaussian
from kalmanac.methods.kalman import trial

ROWS = 1500


@pytest.fixture
def both_ways(monkeypatch):
    """Checks that the two agree to a millionth of a deviation, and gives the share of rows that were plain."""

    def run(*arguments, **options):
        rows, takes = [], trial.TrialScan._takes

        def counted(scan, states, stretch, outputs):
            is_taken = takes(scan, states, stretch, outputs)
            rows.append(is_taken * (stretch.high - stretch.low))
            return is_taken

        with monkeypatch.context() as patch:
            patch.setattr(trial.TrialScan, "_takes", counted)
            quick = km.filter(*arguments, **options)
            patch.setattr(trial, "may_be_plain", lambda *_: False)
            factored = km.filter(*arguments, **options)
        known = np.isfinite(factored.std).all(axis=1)
        std = factored.std[known]
        assert abs(factored.space.minus(quick.mean.T, factored.mean.T).T[known] / std).max() < 1e-6
        assert abs((quick.cov[known] - factored.cov[known]) / std[:, None] / std[..., None]).max() < 1e-6
        assert np.array_equal(quick.cov, quick.cov.swapaxes(1, 2))
        close(quick.loglik, factored.loglik, 1e-8)
        return sum(rows) / len(known)

    return run


def linear(n, rng, prior=1.0, drift=1.0, noise=1.0, growth=0.98):
    turn, mix = np.linalg.qr(rng.normal(size=(n, n)))[0], rng.normal(size=(2, 2))
    sensor = km.Linear(rng.normal(size=(2, n)), cov=noise * (mix @ mix.T + 0.1 * np.eye(2)))
    return km.Model(Gaussian(np.zeros(n), var=prior), km.Linear(growth * turn, var=drift * rng.random(n)), sensor)


def patchy(rng, scale=1.0):
    y = scale * rng.normal(size=(ROWS, 2))
    y[rng.random(y.shape) < 0.15] = np.nan
    return y


@pytest.mark.parametrize("n", [3, 11])
def test_an_ordinary_run_is_plain_throughout(both_ways, n):
    rng = np.random.default_rng(0)
    assert both_ways(linear(n, rng), patchy(rng)) == 1


@pytest.mark.parametrize("n", [3, 11])
def test_any_scales_growth_and_outages(both_ways, n):
    rng, shares = np.random.default_rng(1), []
    for _ in range(40):
        prior, drift, noise = 10.0 ** rng.uniform([-4, -16, -8], [14, 2, 4])
        model = linear(n, rng, prior, drift, noise, growth=rng.choice([0.9, 1.0, 1.03]))
        y, gap = patchy(rng, noise**0.5), rng.integers(1000)
        y[gap : gap + rng.integers(400)] = np.nan
        shares.append(both_ways(model, y))
    assert min(shares) < 0.5 and np.median(shares) > 0.5


def test_inputs_that_part_only_slowly_are_left_to_the_factors(both_ways):
    """No one reading cancels much, but the two coefficients are all but dependent."""
    rng = np.random.default_rng(2)
    x = np.c_[np.ones(ROWS), 1 + 1e-7 * np.arange(ROWS) ** 1.5 / 40] * np.geomspace(1e-7, 1, ROWS)[:, None] ** 0.5
    model = km.Model(Gaussian([0, 0], var=1e10), None, lambda b, x: Gaussian(x @ b, var=1))
    assert both_ways(model, rng.normal(size=ROWS), inputs={"x": x}) < 0.5


@pytest.mark.parametrize("std", [[1, 1, 0.3, 0.03, 0.01], np.inf], ids=["known", "unknown"])
def test_the_watch_looks_and_stops_as_it_would(both_ways, std):
    motion, t = km.ConstantTurn(diffusion=[0.01, 1e-5]), np.arange(2 * ROWS) * 0.1
    start, radar = motion.State(300, 100, 8, 1, 0.1), km.RangeBearing(std=[0.5, 0.003])
    _, y = km.simulate(km.Model(Gaussian(start, std=0), motion, radar), t, rng=0)
    y[2700:2900] = np.nan
    assert both_ways(km.Model(Gaussian(start, std=std), motion, radar), y, t) > 0.1


def test_a_fault_in_the_model_is_still_named_by_its_row():
    model = km.Model(Gaussian(0.0, std=1), lambda x, u: Gaussian(x + np.sqrt(u), std=1), lambda x: Gaussian(x, std=1))
    with pytest.raises(km.ModelError, match="non-finite at row 1235"):
        km.filter(model, np.zeros(ROWS), inputs={"u": np.where(np.arange(ROWS) == 1234, -1.0, 1.0)})


@pytest.mark.parametrize("n", [2, 7])
def test_states_that_are_dependent_for_one_row_only(both_ways, n):
    """The sensor cannot see a shock that they share, and the next step forgets it."""

    def motion(x, shock):
        return Gaussian(0.9 * (x - x.mean()), var=1) + Gaussian(np.zeros(n), factor=shock * np.ones((n, 1)))

    model = km.Model(Gaussian(np.zeros(n), var=1), motion, lambda x: Gaussian(x[0] - x[1], var=1))
    shock = np.where(np.arange(ROWS) == 700, 1e8, 0.1)
    assert both_ways(model, np.random.default_rng(3).normal(size=ROWS), inputs={"shock": shock}) > 0
