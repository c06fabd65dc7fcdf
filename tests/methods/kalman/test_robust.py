"""The gate and heavy-tailed sensors."""

import numpy as np
import pytest
from scipy import stats
from specimens import both_tiers, both_verbs, close, may_be_slow, opaque, same_moments, track, use_tier, vehicle, walk

import kalmanac as km
from kalmanac import Gaussian, StudentT

each_defence = pytest.mark.parametrize("defence", ["gate", "tails"])
each_order = pytest.mark.parametrize("order", [1, 2], ids=["level", "trend"])


def guarded(defence, order=1, prior=1e4, through=lambda x: x):
    """A quiet level or trend read with unit noise, and the options that go with it."""
    F = np.eye(order) + np.eye(order, k=1)
    noise = (lambda x: Gaussian(x, std=1)) if defence == "gate" else (lambda x: StudentT(x, scale=1, df=4))
    model = km.Model(Gaussian(np.zeros(order), var=prior), km.Linear(F, var=1e-4), lambda x: noise(through(x[0])))
    return model, {"gate": 0.999} if defence == "gate" else {}


def level(verb, y, *kind, **settings):
    model, options = guarded(*kind, **settings)
    return verb(model, y, **options).mean[..., 0]


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape or 300)


@both_tiers
@both_verbs
def test_a_rejected_reading_is_a_missing_one_with_a_flag(verb, tier, monkeypatch):
    use_tier(monkeypatch, tier)
    y, t = track(30)
    wild = y.copy()
    wild[[5, 17]], y[[5, 17]] = [[80, 0], [np.nan, -1e30]], np.nan
    path = verb(vehicle(), wild, t, gate=0.9999)
    same_moments(path, verb(vehicle(), y, t))
    assert np.flatnonzero(path.innovations.rejected).tolist() == [5, 17] and not path.innovations.gain[5].any()


@pytest.mark.parametrize("present", [1, 2, 3])
def test_the_gate_is_the_quantile_for_the_components_present(present):
    model = km.Model(Gaussian(np.zeros(3), var=1), None, lambda x: Gaussian(x, var=1))
    edge = np.where(np.arange(3) < present, np.sqrt(2 * stats.chi2.ppf(0.99, present) / present), np.nan)
    assert [km.Live(model, gate=0.99).update(edge * x).accepted for x in (0.9999, 1.0001)] == [True, False]


@each_defence
@each_order
@pytest.mark.parametrize("jump", [8, 30, 1e3, 1e6, 1e12])
def test_a_jump_of_any_size_is_soon_followed_and_is_smoothed_into_its_place(jump, order, defence):
    truth = np.repeat([0, jump], 150)
    filtered, smoothed = (abs(level(verb, truth + noise(), defence, order) - truth) for verb in (km.filter, km.smooth))
    assert filtered[10:150].max() < 3 and filtered[162:].max() < 3 and smoothed.max() < 1


@each_defence
def test_a_smoothed_jump_is_two_separate_runs(defence):
    y = np.repeat([0, 1e6], 60) + noise(120)
    halves = [level(km.smooth, half, defence, prior=1e14) for half in (y[:60], y[60:])]
    close(level(km.smooth, y, defence, prior=1e14) - np.concatenate(halves), 0, 1e-3)


@each_defence
@pytest.mark.parametrize("flaw", [np.nan, -3e4])
@pytest.mark.parametrize("row", [-1, 2, 4, 6, 7])
def test_a_spike_or_a_gap_does_not_move_a_jump(row, flaw, defence):
    truth = np.repeat([0, 1e3], 150)
    y = truth + noise()
    y[150 + row] = flaw
    assert abs(level(km.smooth, y, defence) - truth).max() < 1


@each_defence
def test_a_change_of_speed_is_smoothed_into_its_place(defence):
    truth = 1e3 * np.maximum(np.arange(300) - 150, 0)
    assert abs(level(km.smooth, truth + noise(), defence, 2) - truth).max() < 3


@each_defence
def test_scattered_bursts_on_one_side_are_not_jumps(defence):
    y = noise(200, 100)
    y[:, 50:60] = np.random.default_rng(1).uniform(1e5, 1e6, (200, 10))
    assert abs(level(km.smooth, y, defence)).max() < 1


def test_jumps_are_placed_in_any_component_of_a_long_reading():
    y = np.zeros((150, 12))
    y[100:, 2], y[50:, 9] = 1e6, 1e3
    model = km.Model(Gaussian(np.zeros(12), var=1), km.RandomWalk(diffusion=1e-4), km.Linear(np.eye(12), var=1))
    close(km.smooth(model, y, gate=0.999).mean - y, 0, 0.01)


def test_jumps_are_placed_in_streams_and_across_stretches(monkeypatch):
    monkeypatch.setattr("kalmanac.engine.driver.TILE_WORK", 500)
    monkeypatch.setattr("kalmanac.engine.driver.RECORD_ROOM", 0)
    sensors = {name: lambda x, i=i: Gaussian(x[i], std=1) for i, name in enumerate("ab")}
    model, t = km.Model(Gaussian(np.zeros(2), var=1), km.RandomWalk(diffusion=1e-4), sensors), np.arange(200)
    truth = np.c_[1e4 * (t >= 50) - 300 * (t >= 120), 40 * (t >= 54)]
    y = {"a": km.Stream(t, truth[:, 0] + noise(200)), "b": km.Stream(t[::2].repeat(2), truth[::2, 1].repeat(2))}
    path = km.smooth(model, y, gate=0.999)
    assert abs(path.mean - truth).max() < 1 and path.loglik == km.filter(model, y, gate=0.999).loglik


@both_tiers
def test_a_jump_across_the_thin_direction_of_the_covariance_is_followed(tier, monkeypatch):
    use_tier(monkeypatch, tier)
    motion = km.Linear(np.eye(2), cov=1e4 * np.ones((2, 2)) + 1e-6 * np.eye(2))
    y = np.repeat([[0.0, 0], [20, -20]], 50, axis=0)
    path = km.filter(km.Model(Gaussian(np.zeros(2), var=1), motion, km.Linear(np.eye(2), var=1)), y, gate=0.999)
    close(path.mean[70:] - y[70:], 0, 0.5)


def test_a_jump_leaves_unrelated_states_alone():
    y = np.zeros((100, 2))
    y[50:, 0] = 1e4
    path = km.filter(vehicle(), y, gate=0.999)
    rejected = path.innovations.rejected
    blind, seeing = km.filter(vehicle(), np.where(rejected[:, None], np.nan, y)), km.filter(vehicle(), 0 * y)
    followed = np.flatnonzero(rejected)[-1]  # from here on the rejected readings count
    close(path.var[:, [1, 3]], np.r_[blind.var[:followed], seeing.var[followed:]][:, [1, 3]])


def test_a_reading_that_no_state_explains_does_not_widen_without_end():
    model = km.Model(Gaussian(0.0, var=1), walk().motion, lambda x: Gaussian(np.array([x, x]), var=1))
    path = km.filter(model, np.tile([60.0, -40], (2000, 1)), gate=0.999)
    assert path.innovations.rejected.all() and path.var.max() < 1e4


@each_defence
@each_order
@pytest.mark.parametrize("length", [1, 3, 8, 40])
def test_bursts_of_wild_readings(length, order, defence):
    y = noise()
    y[100 : 100 + length] = 1e4 * (1 + noise(length) ** 2) * np.sign(noise(length, seed=1))
    for verb in (km.filter, km.smooth):
        errors = abs(level(verb, y, defence, order))
        assert errors[10:].max() < 4 if length < 10 else np.r_[errors[10:95], errors[180:]].max() < 4


@each_defence
@pytest.mark.parametrize("prior", [1e4, np.inf])
@pytest.mark.parametrize("first", [200, 5e3, 1e6])
def test_a_wild_first_reading_does_not_capture_the_filter(first, prior, defence):
    assert abs(level(km.filter, np.r_[first, noise()], defence, prior=prior)[35:]).max() < 2


@may_be_slow
@each_defence
def test_every_route_agrees_through_spikes_and_jumps(defence, monkeypatch):
    y = noise(5, 60)
    y[0, 10], y[1, 20:], y[2, 30:36], y[1, 23] = 300, y[1, 20:] + 50, 1e3, np.nan
    model, options = guarded(defence, 2)
    paths, live = km.smooth(model, y, **options), km.Live(model, rewind=50, **options)
    for s in range(3):
        same_moments(paths, km.smooth(model, y[s], **options), 1e-8, rows=s)
    for k, reading in enumerate(y[1]):
        live.update(reading, t=k)
    for k in (15, 20, 21):
        same_moments(live.at(k), paths[1, k], 1e-8)
    same_moments(live.belief, km.filter(model, y[1], **options)[-1], 1e-8)
    close(live.loglik, paths.loglik[1])
    close(paths.sample(4000, rng=0).std(axis=1) / paths.std, 1, 0.04)
    unseen, options = guarded(defence, 2, through=opaque)  # which might be curved, so it is smoothed by the solver
    same_moments(km.filter(unseen, y, method=km.Unscented(), **options), km.filter(model, y, **options), 1e-6)
    close((km.smooth(unseen, y[:2], method=km.Unscented(), **options).mean - paths.mean[:2])[..., 0], 0, 0.5)
    use_tier(monkeypatch, "looped")
    same_moments(km.smooth(model, y, **options), paths, 1e-8)


@pytest.mark.parametrize("df", [0.5, 1, 4, 100])
def test_the_density_is_scipy_s(df):
    exact = stats.multivariate_t([1, 2], np.diag([4.0, 9]), df)
    reading, tails = [3.0, -40], lambda x: StudentT(x, scale=[2, 3], df=df)
    close(tails([1.0, 2]).logpdf(reading), exact.logpdf(reading))
    known = km.Model(Gaussian([1.0, 2], var=0), None, tails)
    close(km.filter(known, [reading, [5, np.nan]]).loglik, exact.logpdf(reading) + stats.t(df, 1, 2).logpdf(5))
    assert stats.kstest(StudentT(1.0, scale=2, df=df).sample(5000, rng=0), stats.t(df, 1, 2).cdf).pvalue > 0.001


@pytest.mark.parametrize("df", [1, 4, 30])
@pytest.mark.parametrize("std", [0.3, 1, 10, 100])
@pytest.mark.parametrize("sigmas", [0.5, 2, 7, 15, 50])
def test_one_update_is_near_the_exact_posterior(sigmas, std, df):
    reading, x = sigmas * np.hypot(std, 1), np.linspace(-60, 60, 200_001) * std
    density = stats.norm.pdf(x, 0, std) * stats.t.pdf(reading - x, df)
    mean = np.average(x, weights=density)
    spread = np.sqrt(np.average((x - mean) ** 2, weights=density))
    path = km.filter(km.Model(Gaussian(0.0, std=std), None, lambda x: StudentT(x, scale=1, df=df)), [reading])
    assert abs(path.mean[0] - mean) < 0.005 * spread and abs(path.std[0] / spread - 1) < 0.01
    assert abs(np.log(np.trapezoid(density, x)) - path.loglik) < 0.006


def test_endless_degrees_of_freedom_are_gaussian():
    model, y = km.Model(walk().prior, walk().motion, lambda x: StudentT(x, scale=3**0.5, df=1e9)), 10 * noise(50)
    same_moments(km.smooth(model, y), km.smooth(walk(), y), 1e-5)


@each_defence
def test_fit_sees_through_wild_readings(defence):
    y = 0.3 * noise(3000).cumsum() + 2 * (
        noise(3000, seed=1) if defence == "gate" else stats.t.rvs(4, size=3000, random_state=1)
    )
    y[50::300] += 500

    def build(step=km.Positive(1.0), scale=km.Positive(1.0)):
        sensor = lambda x: Gaussian(x, std=scale) if defence == "gate" else StudentT(x, scale=scale, df=4)
        return km.Model(Gaussian(0.0, var=1), lambda x: Gaussian(x, std=step), sensor)

    fit = km.fit(build, y, **guarded(defence)[1])
    assert fit.converged and fit.params == pytest.approx({"step": 0.3, "scale": 2}, rel=0.15)


@pytest.mark.parametrize("gate", [0, 1.5, 9.21, np.nan])
def test_a_gate_is_a_probability(gate):
    with pytest.raises(ValueError, match="probability"):
        km.filter(walk(), [1.0], gate=gate)


@pytest.mark.parametrize("settings", [{"df": 0}, {"df": np.inf}, {"df": [4, 4]}, {"scale": -1}], ids=str)
def test_bad_tails(settings):
    with pytest.raises(km.ModelError, match=next(iter(settings))):
        StudentT(0.0, **{"scale": 1, "df": 4} | settings)
