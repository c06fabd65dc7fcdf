"""A large state in `Live` shares its triangle with earlier ones, and must still behave as a value."""

import copy
import pickle

import numpy as np
import pytest

import kalmanac as km
from kalmanac.methods.kalman.sharing import FEWEST_SHARED, SharedState

N = FEWEST_SHARED + 3
NOISE = np.r_[0.1, 0.2, np.zeros(N - 2)]


def transition(driver):
    """Two states move, and one of them is pushed by a static one."""
    F = np.eye(N)
    F[:2, :2], F[0, driver] = [[0.9, 0.1], [-0.2, 0.8]], 0.5
    return F


def model_and_cov(driver=4):
    def motion(x, push=0.0):
        moved = [0.9 * x[0] + 0.1 * x[1] + 0.5 * x[driver] + push, 0.8 * x[1] - 0.2 * x[0]]
        return km.Gaussian(np.concatenate([moved, x[2:]]), std=NOISE)

    factor = np.random.default_rng(0).normal(size=(N, N)) / N**0.5
    cov = factor @ factor.T + 0.1 * np.eye(N)
    sensor = lambda x, which: km.Gaussian(x[int(which)] - x[0], std=0.3)
    return km.Model(km.Gaussian(np.zeros(N), cov=cov), motion, sensor), cov


def predicted(x, P, driver=4):
    F = transition(driver)
    return F @ x, F @ P @ F.T + np.diag(NOISE**2)


def updated(x, P, which, z):
    h = np.eye(N)[which] - np.eye(N)[0]
    gain = P @ h / (h @ P @ h + 0.09)
    return x + gain * (z - h @ x), P - np.outer(gain, h @ P)


@pytest.mark.parametrize(("driver", "method"), [(4, None), (4, km.Unscented()), (N - 1, None)])
def test_every_belief_and_innovation_stays_as_it_was_when_taken(driver, method):
    model, P = model_and_cov(driver)
    live, x, rng, beliefs, innovations = km.Live(model, method), np.zeros(N), np.random.default_rng(1), [], []
    for call in "upupppuupuppu":
        if call == "p":
            live.predict()
            x, P = predicted(x, P, driver)
            assert isinstance(live._now.state, SharedState) == (driver == 4)
        else:
            which, z = int(rng.integers(1, N)), rng.normal()
            innovations.append((live.update(z, which=which), P[which, which] + P[0, 0] - 2 * P[0, which] + 0.09))
            x, P = updated(x, P, which, z)
        np.testing.assert_allclose(live.mean, x, atol=1e-10)
        beliefs.append((live.belief, P))
    for belief, cov in beliefs:
        np.testing.assert_allclose(belief.cov, cov, atol=1e-10)
    for innovation, variance in innovations:
        assert innovation.std**2 == pytest.approx(variance)


def test_a_failed_call_and_a_copy_leave_a_shared_state_alone():
    model, P = model_and_cov()
    live = km.Live(model)
    for _ in range(2):
        live.predict(push=0.0)
    with pytest.raises(km.DataError, match="push"):
        live.predict(push=np.inf)
    twins = [copy.deepcopy(live), pickle.loads(pickle.dumps(live)), live]
    x, P = updated(*predicted(*predicted(*predicted(np.zeros(N), P))), 7, 1.0)
    for twin in twins:
        assert twin.loglik == 0
        twin.predict(push=0.0)
        twin.update(1.0, which=7)
        np.testing.assert_allclose(twin.mean, x, atol=1e-10)
        np.testing.assert_allclose(twin.belief.cov, P, atol=1e-10)


def test_a_late_reading_is_replayed_from_shared_states():
    model, _ = model_and_cov()
    late, prompt = km.Live(model, rewind=5), km.Live(model)
    for t in range(1, 5):
        for live in (late, prompt):
            live.predict()
            if t != 2:
                live.update(0.1 * t, which=t)
        if t == 2:
            prompt.update(0.5, which=9)
    late.update(0.5, t=2, which=9)
    np.testing.assert_array_equal(late.belief.cov, prompt.belief.cov)
    np.testing.assert_array_equal(late.mean, prompt.mean)


def test_a_gate_follows_a_jump_as_it_does_in_filter():
    model, _ = model_and_cov()
    y = np.r_[np.zeros(12), 30, 0, 0, np.full(10, 20.0)]
    path = km.filter(model, km.Stream(np.arange(len(y)), y, which=np.full(len(y), 8)), gate=0.999)
    live = km.Live(model, gate=0.999)
    for z, mean in zip(y, path.mean, strict=True):
        live.update(z, which=8)
        np.testing.assert_allclose(live.mean, mean, atol=1e-8)
        live.predict()
    assert abs(path.mean[-1, 8] - path.mean[-1, 0] - 20) < 1
