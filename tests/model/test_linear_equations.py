"""A linear `Continuous`, against Van Loan's moments in decimal arithmetic of 120 digits."""

from decimal import Decimal, localcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag
from test_builtin import assert_same_cov, predict

import kalmanac as km
from kalmanac.compiler import jit

G = km.Gaussian


def van_loan(A, D, push, dt):
    """The transition, the offset and the noise of a sliver, doubled up to the step."""
    n, exact = len(A), np.frompyfunc(Decimal, 1, 1)
    A, D = np.block([[A, push[:, None]], [np.zeros((1, n + 1))]]), block_diag(D, 0.0)
    with localcontext(prec=120):
        sliver = exact(np.block([[-A, D], [0 * A, A.T]])) * (Decimal(dt) / 2**70)
        term = whole = exact(np.eye(2 * n + 2))
        for k in range(1, 12):
            term = term @ sliver / k
            whole = whole + term
        F = whole[n + 1 :, n + 1 :].T
        Q = F @ whole[: n + 1, n + 1 :]
        for _ in range(70):
            F, Q = F @ F, Q + F @ Q @ F.T
        return F[:n, :n].astype(float), F[:n, n].astype(float), Q[:n, :n]


def spring(rate, damping):
    return np.array([[0, 1], [-(rate**2), -2 * damping * rate]])


CASES = {
    "defective": (spring(2, 1), [0, 1]),
    "nearly repeated": (spring(2, 1 + 1e-12), [0, 1]),
    "undamped": (spring(0.003, 0), [0, 1]),
    "singular": ([[0, 1], [0, -3]], [0, 1]),
    "unstable": ([[0.01, 1], [0, -2]], [1, 1]),
    "stiff": ([[-1e7, 1e7], [0, -0.3]], [5, 1]),
    "badly scaled": ([[-1, 1e9], [-1e-9, -1]], [1e9, 1e-9]),
    "blocks": (block_diag(spring(1, 0.1), -1e6, spring(50, 0.5), 0, spring(3, 2)), [0, 1, 2, 0, 3, 4, 0, 0]),
    "chain": (np.eye(5, k=1) - 0.5 * np.eye(5), [0, 0, 0, 0, 1]),
}


@pytest.mark.parametrize("case", CASES)
def test_the_moments_are_exact_at_any_step(case):
    A, D = np.array(CASES[case][0], float), np.diag(np.array(CASES[case][1], float))
    push, start = np.cos(np.arange(len(A))), np.arange(1.0, len(A) + 1)
    motion = km.Continuous(lambda x, force: A @ x + force * push, diffusion=D.diagonal())
    for dt in (1e-9, 0.03, 1.7, 1e3):
        F, offset, Q = van_loan(A, D, 2 * push, dt)
        mean, cov = predict(motion, start, dt, force=2)
        assert_allclose(mean, F @ start + offset, rtol=1e-11, atol=1e-13)
        noisy = np.ix_(*[Q.diagonal() > 0] * 2)
        assert_same_cov(cov[noisy], Q.astype(float)[noisy], 1e-12)


def test_a_noise_that_is_all_but_singular_keeps_its_small_direction():
    """Reading the first state of an unstable pair leaves a variance that is e⁻⁴⁰ of what it was."""
    A = np.array([[0.0, 1], [1, 0]])
    Q = van_loan(A, np.eye(2), np.zeros(2), 20)[2]
    model = km.Model(G([0, 0], var=0), km.Continuous(lambda x: A @ x, diffusion=1), lambda x: G(x[1], var=1))
    with localcontext(prec=120):
        wanted = float(Q[0, 0] - Q[0, 1] ** 2 / (Q[1, 1] + 1))
    assert_allclose(km.filter(model, [np.nan, 0], [0, 20]).cov[1, 0, 0], wanted, rtol=1e-6)


@pytest.mark.parametrize("count", [1, 3, 9])
def test_slopes_may_follow_an_input_and_series_agree_side_by_side(count):
    w, rng = np.arange(1.0, count + 1), np.random.default_rng(0)
    rate = lambda x, drag: np.concatenate([x[count:], -(w**2) * x[:count] - drag * x[count:]])
    model = km.Model(G(np.ones(2 * count), var=1), km.Continuous(rate, diffusion=1), lambda x: G(x[0], var=1))
    t, drag = rng.exponential(size=(4, 3)).cumsum(axis=1), np.repeat(rng.uniform(0, 9, (4, 1)), 3, axis=1)
    together = km.filter(model, np.full((4, 3), np.nan), t, inputs={"drag": drag})
    for s in range(4):
        A = np.block([[0 * np.eye(count), np.eye(count)], [-np.diag(w**2), -drag[s, 0] * np.eye(count)]])
        alone = km.filter(model, np.full(3, np.nan), t[s], inputs={"drag": drag[s]})
        assert_allclose(together.cov[s], alone.cov, atol=1e-12)
    F, _, Q = van_loan(A, np.eye(2 * count), np.zeros(2 * count), t[-1, 2] - t[-1, 0])
    assert_same_cov(alone.cov[2], F @ F.T + Q.astype(float), 1e-12)


def test_new_numbers_do_not_compile_again(monkeypatch):
    def loglik(damping):
        motion = km.Continuous(lambda x: [x[1], -4.5 * x[0] - damping * x[1]], diffusion=[0, 0.3])
        return km.filter(km.Model(G([0, 0], var=2), motion, lambda x: G(x[0], var=0.7)), [1, 2], [0, 0.4]).loglik

    first = loglik(0.1)
    monkeypatch.setattr(jit, "link", None)
    assert loglik(1e5) != first


def test_a_fit_traces_its_parameters_and_finds_the_maximum_of_the_closed_form():
    calls = []

    def build(rate=km.Positive(1.0), diffusion=km.Positive(1.0)):
        calls.append(rate)
        return km.Model(G(0.0, var=1), km.Continuous(lambda x: -rate * x, diffusion=diffusion), lambda x: G(x, var=0.1))

    def closed(rate=km.Positive(1.0), diffusion=km.Positive(1.0)):
        motion = lambda x, dt: G(np.exp(-rate * dt) * x, var=-diffusion * np.expm1(-2 * rate * dt) / (2 * rate))
        return km.Model(G(0.0, var=1), motion, lambda x: G(x, var=0.1))

    t = np.random.default_rng(0).exponential(size=300).cumsum()
    y = km.simulate(closed(0.3, 2.0), t, rng=0)[1]
    found, wanted = km.fit(build, y, t), km.fit(closed, y, t)
    assert_allclose(list(found.params.values()), list(wanted.params.values()), rtol=1e-3)
    assert len(calls) < 30
