"""`Switching` against a textbook IMM filter, and its smoother against the ordinary one and the truth."""

import pickle

import numpy as np
import pytest
from scipy.stats import multivariate_normal
from specimens import both_tiers, use_tier

import kalmanac as km

close = np.testing.assert_allclose
F = [np.array([[1, 1], [0, 1]]), np.array([[1, 0.5], [0, 0.6]]), np.eye(2)]
Q = [0.01 * np.eye(2), np.array([[1, 0.5], [0.5, 2]]), 0.1 * np.eye(2)]
H, R = np.array([[1, 0], [0.5, 1]]), np.diag([1, 2])
TRANSITION = np.array([[0.9, 0.1, 0], [0.2, 0.7, 0.1], [0.3, 0.3, 0.4]])
MOTIONS = [km.Linear(f, cov=q) for f, q in zip(F, Q, strict=True)]
Y = np.cumsum(np.random.default_rng(0).normal(size=(400, 2)), axis=0)
Y[5], Y[9, 0] = np.nan, np.nan


def model(motion, std=2):
    return km.Model(km.Gaussian([0, 0], std=std), motion, km.Linear(H, cov=R))


def merged(shares, means, covs):
    mean = shares @ means
    return mean, sum(w * (P + np.outer(x - mean, x - mean)) for w, x, P in zip(shares, means, covs, strict=True))


def textbook(y):
    means, covs, chances, loglik, rows = np.zeros((3, 2)), np.array([4 * np.eye(2)] * 3), np.ones(3) / 3, 0, []
    for k, reading in enumerate(y):
        if k:
            joint = chances[:, None] * TRANSITION
            chances = joint.sum(axis=0)
            mixed = [merged(joint[:, j] / chances[j], means, covs) for j in range(3)]
            means = np.array([f @ x for f, (x, _) in zip(F, mixed, strict=True)])
            covs = np.array([f @ P @ f.T + q for f, q, (_, P) in zip(F, Q, mixed, strict=True)])
        if (seen := np.isfinite(reading)).any():
            for j in range(3):
                S, residual = (H @ covs[j] @ H.T + R)[np.ix_(seen, seen)], (reading - H @ means[j])[seen]
                gain = covs[j] @ H[seen].T @ np.linalg.inv(S)
                chances[j] *= multivariate_normal(cov=S).pdf(residual)
                means[j], covs[j] = means[j] + gain @ residual, covs[j] - gain @ S @ gain.T
            loglik, chances = loglik + np.log(chances.sum()), chances / chances.sum()
        rows.append((*merged(chances, means, covs), chances))
    return *map(np.array, zip(*rows, strict=True)), loglik


@both_tiers
def test_the_filter_is_the_textbook_imm(tier, monkeypatch):
    use_tier(monkeypatch, tier)
    path = km.filter(model(km.Switching(MOTIONS, TRANSITION)), Y)
    for found, expected in zip((path.mean, path.cov, path.modes, path.loglik), textbook(Y), strict=True):
        close(found, expected, rtol=1e-8, atol=1e-10)


@both_tiers
@pytest.mark.parametrize("std", [2, np.inf])
def test_modes_that_are_all_alike_give_the_ordinary_smoother(std, tier, monkeypatch):
    use_tier(monkeypatch, tier)
    t = np.r_[0, 0, np.arange(398)]
    found = km.smooth(model(km.Switching([MOTIONS[1]] * 2, [[0.9, 0.1], [0.4, 0.6]]), std), Y, t)
    expected = km.smooth(model(MOTIONS[1], std), Y, t)
    close(np.c_[found.mean, found.cov.reshape(-1, 4)], np.c_[expected.mean, expected.cov.reshape(-1, 4)], atol=1e-8)
    close([found.loglik, *found.modes[200]], [expected.loglik, 0.8, 0.2])


def test_modes_that_never_switch_give_the_likelier_smoother():
    found = km.smooth(model(km.Switching(MOTIONS[:2], np.eye(2))), Y)
    close(found.mean, km.smooth(model(MOTIONS[1]), Y).mean, atol=1e-8)
    close(found.modes, np.tile([0, 1], (400, 1)), atol=1e-12)


def test_live_many_series_and_later_times_agree_with_one_batch():
    switching = model(km.Switching(MOTIONS, TRANSITION))
    path, live = km.filter(switching, Y[:30]), km.Live(switching, rewind=3)
    for k in range(30):
        innovation = live.update(Y[k], t=k)
    live = pickle.loads(pickle.dumps(live))
    close([*live.mean, *live.modes, live.loglik], [*path.mean[-1], *path.modes[-1], path.loglik])
    close(innovation.nis, path.innovations.nis[-1])
    close(live.at(31).cov, path.at([31]).cov[0])
    close(path.at([30]).modes[0], path.modes[-1] @ TRANSITION)
    smoothed = km.smooth(switching, Y[:30])
    assert (abs(live.at(27).mean - smoothed.mean[27]) < smoothed.std[27]).all()  # it sets out from the filter's belief
    close(smoothed.sample(4000, rng=0).std(axis=0), smoothed.std, rtol=0.1)
    close(km.smooth(switching, Y[:150].reshape(5, 30, 2)).modes[0], smoothed.modes, atol=1e-12)


@pytest.mark.parametrize("options", [{}, {"method": km.Unscented(), "gate": 0.999}])
def test_on_a_manoeuvring_target_it_beats_either_motion_with_an_honest_spread(options):
    rng, t = np.random.default_rng(1), np.cumsum(np.random.default_rng(2).uniform(0.5, 1.5, 1500))
    agile, steps = np.arange(1500) % 120 >= 100, np.diff(t, prepend=0)[:, None]
    velocity = np.cumsum(rng.normal(size=(1500, 2)) * np.sqrt(steps * np.where(agile, 4, 1e-3)[:, None]), axis=0)
    truth = np.cumsum(velocity * steps, axis=0)
    y, motions = truth + 3 * rng.normal(size=truth.shape), [km.ConstantVelocity(2, diffusion=q) for q in (1e-3, 4)]
    switching = km.Switching(motions, [[0.99, 0.01], [0.05, 0.95]])
    prior = km.Gaussian(switching.State(np.zeros(2), np.zeros(2)), std=10)
    run = lambda verb, motion: verb(km.Model(prior, motion, km.Position(std=3)), y, t, **options)
    error = lambda path: np.sqrt(np.mean((path["position"].mean - truth) ** 2))
    filtered, smoothed = run(km.filter, switching), run(km.smooth, switching)
    assert error(smoothed) < 0.65 * error(filtered)
    assert error(smoothed) < 0.8 * min(error(run(km.smooth, motion)) for motion in motions)
    assert np.mean((smoothed.modes[:, 1] > 0.5) == agile) > np.mean((filtered.modes[:, 1] > 0.5) == agile) > 0.9
    assert 0.5 < np.mean((smoothed["position"].mean - truth) ** 2 / smoothed["position"].var) < 1.5


def test_a_simulation_spends_the_stationary_share_of_its_time_in_each_mode():
    motion = km.Switching([km.Linear(1, var=0), km.Linear(1, var=0, offset=1)], [[0.9, 0.1], [0.4, 0.6]])
    states, _ = km.simulate(km.Model(km.Gaussian(0, var=0), motion, km.Linear(1, var=1)), 50_000, rng=0)
    steps = np.diff(states)
    close([steps.mean(), steps[1:][steps[:-1] == 1].mean()], [0.2, 0.6], atol=0.015)


def test_fit_learns_a_mode():
    rng = np.random.default_rng(0)
    y = np.cumsum(rng.normal(size=4000) * np.where(np.arange(4000) % 200 < 50, 3, 0.1)) + 0.1 * rng.normal(size=4000)

    def build(wild=km.Positive(1.0), leave=km.Between(0.3, 0, 1)):
        motion = km.Switching([km.RandomWalk(diffusion=q) for q in (0.01, wild)], [[0.993, 0.007], [leave, 1 - leave]])
        return km.Model(km.Gaussian(0, std=10), motion, lambda x: km.Gaussian(x, std=0.1))

    close(list(km.fit(build, y).params.values()), [9, 0.02], rtol=0.15)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: km.Switching(MOTIONS, np.eye(2)), "3 rows"),
        (lambda: km.Switching(MOTIONS, TRANSITION.T), "summing to 1"),
        (lambda: km.Switching([MOTIONS[0], km.RandomWalk(diffusion=1)], np.eye(2)), "dt"),
        (lambda: km.filter(model(km.Switching(MOTIONS, TRANSITION)), Y, method=km.Particles(50)), "Extended"),
    ],
)
def test_bad_input_names_the_remedy(call, message):
    with pytest.raises(km.ModelError, match=message):
        call()
