"""What a Trajectory offers beyond its means."""

import contextlib
import pickle
from dataclasses import replace

import numpy as np
import oracle
import pandas as pd
import pytest
from scipy import stats
from specimens import (
    both_tiers,
    both_verbs,
    close,
    linear_model,
    pushed_walk,
    robot,
    same_moments,
    same_path,
    track,
    use_tier,
    vehicle,
    walk,
    wrap,
)

import kalmanac as km
from kalmanac import Gaussian

Y, T = track(10)
STAMPS = pd.date_range("2024-05-01", periods=3, freq="2s", tz="Asia/Tokyo")


def with_empty_rows(verb, model, y, t, times):
    """The moments at `times`, from a run that has an empty row at each."""
    order = np.argsort(np.r_[t, times], kind="stable")
    path = verb(model, np.r_[y, np.full((len(times), 2), np.nan)][order], np.r_[t, times][order])
    rows = np.argsort(order)[len(t) :]
    return oracle.Moments(path.mean[rows], path.cov[rows], path.loglik)


def test_fields_rows_and_intervals_are_views_of_the_moments():
    path = km.smooth(vehicle(), Y, T)
    close(path.var, np.diagonal(path.cov, axis1=1, axis2=2))
    close(path.std**2, path.var)
    close(path["velocity"].mean, path.mean[:, 2:])
    close(path["velocity"].cov, path.cov[:, 2:, 2:])
    close(path.interval(0.9), stats.norm(path.mean, path.std).interval(0.9))
    np.testing.assert_array_equal(path.cov, path.cov.mT)
    for k in (0, np.int64(4), -1):
        close(path[k]["position"].mean, path.mean[k, :2])
        close(path[k].cov, path.cov[k])
    with pytest.raises(IndexError):
        path[10]


def test_a_number_field_has_no_axis_of_its_own():
    path = km.filter(robot(), np.zeros((2, 4, 3)), inputs={"turn": np.zeros((1, 4))})
    assert path["heading"].mean.shape == path["heading"].std.shape == (2, 4)


def test_the_last_belief_is_a_prior_for_what_follows():
    model = vehicle()
    rest = km.Model(km.filter(model, Y[:4], T[:4])[-1], model.motion, model.sensor)
    same_moments(km.filter(model, Y, T), km.filter(rest, Y[4:], T[4:], t0=T[3]), rows=slice(4, None))


@both_verbs
@both_tiers
def test_at_equals_an_empty_row(verb, tier, monkeypatch):
    use_tier(monkeypatch, tier)
    times = np.array([T[0], T[2] + 0.01, T[2] + 0.05, T[5], T[-1], T[-1] + 1, T[-1] + 30])
    found = verb(vehicle(), Y, T).at(times)
    close(found.t, times)
    same_moments(found, with_empty_rows(verb, vehicle(), Y, T, times))


def test_at_and_forecast_for_many_series():
    y, times = track(5, 10)[0], [T[3] + 0.05, T[-1] + 2]
    paths = km.smooth(vehicle(), y, T)
    between, ahead = paths.at(times), paths.forecast(times)
    for i in range(5):
        path = km.smooth(vehicle(), y[i], T)
        same_moments(between, path.at(times), rows=i)
        same_moments(ahead, path.forecast(times), rows=i)


def test_at_takes_datetimes():
    path = km.filter(walk(), pd.Series([1.0, 2, 3], index=STAMPS))
    close(path.at([STAMPS[-1].tz_convert("UTC") + pd.Timedelta("10s")]).var, path.var[-1] + 5)


def test_a_timeless_motion_looks_ahead_by_whole_steps():
    system = oracle.random_system(0, 2, 1)
    ahead = oracle.smoothed(replace(system, y=np.r_[system.y, np.full((4, 1), np.nan)]))
    found = km.filter(linear_model(system), system.y).at([12, 15])
    close(found.mean, ahead.mean[[12, 15]])
    close(found.cov, ahead.cov[[12, 15]])


def test_a_forecast_is_the_state_seen_through_the_sensor():
    path, times = km.filter(vehicle(noise=2), Y, T), T[-1] + np.array([0.5, 3])
    state, reading = path.at(times)["position"], path.forecast(times)
    close(reading.mean, state.mean)
    close(reading.cov, state.cov + 2 * np.eye(2))


def test_a_forecast_takes_inputs():
    path = km.filter(pushed_walk(), [1, 2], inputs={"push": [3, 3], "accuracy": [1, 1]})
    ahead = path.forecast([2, 4], inputs={"push": [3, 3], "accuracy": [2, 5]})
    close(ahead.mean, path.mean[-1] + np.array([3, 9]))
    close(ahead.var, path.var[-1] + np.array([0.5 + 4, 1.5 + 25]))


@both_verbs
@both_tiers
def test_predicted_and_innovations_match_the_oracle(verb, tier, monkeypatch):
    use_tier(monkeypatch, tier)
    system = oracle.random_system(0, 3, 2, missing=0)
    path, before, H = verb(linear_model(system), system.y), oracle.filtered(system, lag=1), system.H
    residual, S, found = system.y - before.mean @ H.T, H @ before.cov @ H.T + system.R, path.innovations
    same_moments(path.predicted, before)
    close(found.residual, residual)
    close(found.cov, S)
    close(found.gain, before.cov @ H.T @ np.linalg.inv(S))
    close(found.nis, np.einsum("ki,kij,kj->k", residual, np.linalg.inv(S), residual))
    assert found.accepted.all()


def test_the_gain_explains_each_update_when_components_are_missing():
    system = oracle.random_system(1, 3, 2, missing=0.4)
    path = km.filter(linear_model(system), system.y)
    found = path.innovations
    np.testing.assert_array_equal(np.isnan(found.residual), np.isnan(system.y))
    close(np.einsum("kij,kj->ki", found.gain, np.nan_to_num(found.residual)), path.mean - path.predicted.mean)


def test_innovations_of_many_series():
    y, t = track(5, 10, missing=0)
    many, one = km.filter(vehicle(), y, t).innovations, km.filter(vehicle(), y[4], t[4]).innovations
    for name in ("residual", "cov", "gain", "nis"):
        close(getattr(many, name)[4], getattr(one, name))


def test_the_residual_of_an_angle_goes_the_short_way_round():
    path = km.filter(robot(np.pi - 0.1), [[0, 0, 0.1 - np.pi]], inputs={"turn": [0]})
    close(path.innovations.residual, [[0, 0, 0.2]])


def test_what_is_computed_on_demand_ignores_later_changes():
    noise, y, t, push = [3.0], np.array([1.0, 2, 4]), np.array([0.0, 1, 3]), np.ones(3)
    model = km.Model(Gaussian(0.0, var=2), pushed_walk().motion, lambda x: Gaussian(x, var=noise[0]))
    read = lambda path: np.r_[path.t, path.predicted.mean, path.innovations.nis, path.sample(1, rng=0).ravel()]
    expected = read(km.smooth(model, y, t, inputs={"push": push}))
    path = km.smooth(model, y, t, inputs={"push": push})
    noise[0], y[:], t[:], push[:] = 50.0, 0, [0, 5, 6], 9
    close(read(path), expected)


@both_tiers
def test_sampled_paths_have_the_joint_posterior(tier, monkeypatch):
    use_tier(monkeypatch, tier)
    system = oracle.random_system(2, 2, 1, steps=5)
    path, (mean, cov, _) = km.smooth(linear_model(system), system.y), oracle.posterior(system)
    draws = path.sample(20_000, rng=0)
    assert draws.shape == (20_000, 5, 2)
    white = np.linalg.solve(np.linalg.cholesky(cov), (draws.reshape(-1, 10) - mean).T)
    close(white.mean(axis=1), 0, 0.03)
    close(np.cov(white), np.eye(10), 0.04)
    np.testing.assert_array_equal(path.sample(3, rng=1), path.sample(3, rng=np.random.default_rng(1)))


def test_sampled_paths_obey_a_motion_without_noise():
    draws = km.smooth(vehicle(diffusion=0), Y, T).sample(5, rng=0)
    close(np.diff(draws[..., :2], axis=1), draws[:, 1:, 2:] * np.diff(T)[:, None])


def test_sampled_angles_are_wrapped():
    path = km.smooth(robot(np.pi), np.full((3, 3), np.nan), inputs={"turn": np.zeros(3)})
    headings = path.sample(200, rng=0)[..., 2]
    assert (abs(headings) <= np.pi).all() and (abs(wrap(headings - np.pi)) < 1).all()


def test_to_pandas_names_the_fields_and_keeps_the_time_index():
    path = km.smooth(robot(), pd.DataFrame(np.ones((3, 3)), index=STAMPS), inputs={"turn": np.zeros(3)})
    frame = path.to_pandas()
    assert list(frame.index) == list(STAMPS)
    close(frame[["x", "y", "heading"]], path.mean)
    close(frame[["x_std", "y_std", "heading_std"]], path.std)


def test_to_pandas_has_a_row_for_each_row_of_each_series():
    assert km.filter(vehicle(), *track(3, 10)).to_pandas().shape == (30, 8)


def test_a_trajectory_survives_pickle():
    path = km.smooth(vehicle(), Y, T)
    twin = pickle.loads(pickle.dumps(path))
    same_path(twin, path, 0)
    same_moments(twin.at([T[-1] + 1]), path.at([T[-1] + 1]))


@pytest.mark.parametrize("change", [lambda y: y.sort(), lambda y: np.negative(y, out=y), lambda y: y.fill(0)])
def test_a_large_array_changed_after_the_run_is_never_used_silently(change):
    y = np.random.default_rng(0).normal(size=400_000)
    expected, path = km.filter(walk(), y).predicted.mean, km.filter(walk(), y)
    change(y)
    with contextlib.suppress(km.DataError):
        close(path.predicted.mean, expected)
