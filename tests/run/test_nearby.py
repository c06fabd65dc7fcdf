"""`at` on a long run uses the rows nearby, and only where they give what the whole would."""

import numpy as np
import pytest

import kalmanac as km
from kalmanac.run.nearby import rows_near

G = km.Gaussian
ROWS = 3000
T = np.arange(float(ROWS))
Y = np.sin(T / 30) + np.random.default_rng(0).normal(size=ROWS)


def walk(x, dt):
    return G(x, var=0.3 * dt)


def read(x):
    return G(x, std=1)


FORGETFUL = {
    "linear": km.Model(G(0, std=3), walk, read),
    "a motion that a new row changes": km.Model(G(0, std=3), lambda x, dt: G(x, std=0.5 * dt), read),
    "heavy tails": km.Model(G(0, std=3), walk, lambda x: km.StudentT(x, scale=1, df=4)),
    "modes": km.Model(G(0, std=3), km.Switching([walk, lambda x, dt: G(x, var=dt)], [[0.9, 0.1], [0.2, 0.8]]), read),
    "curved": km.Model(G(0, std=3), walk, lambda x: G(x + 0.1 * np.sin(x), std=1)),
}
REMEMBERING = {
    "slow": km.Model(G(0, std=3), lambda x, dt: G(x, var=1e-4 * dt), read),
    "a static part": km.Model(
        G([0, 0], std=3), lambda x, dt: G([0.5**dt * x[0], x[1]], var=[dt, 0]), lambda x: read(sum(x))
    ),
}


@pytest.mark.parametrize("verb", [km.filter, km.smooth])
@pytest.mark.parametrize("name", [*FORGETFUL, *REMEMBERING])
def test_a_few_times_are_as_if_empty_rows_were_there(name, verb):
    model = (FORGETFUL | REMEMBERING)[name]
    path = verb(model, Y, T)
    record = path._source
    for times in [1503.25, 1500.5], [3.5], [ROWS - 1.5]:
        order = np.argsort(np.r_[T, times])
        wanted = verb(model, np.r_[Y, np.full(len(times), np.nan)][order], np.r_[T, times][order])
        found, rows = path.at(times), np.argsort(order)[ROWS:]
        tolerance = 1e-3 if name == "curved" and verb is km.smooth else 1e-9
        np.testing.assert_allclose(found.mean, wanted.mean[rows], atol=tolerance)
        np.testing.assert_allclose(found.cov, wanted.cov[rows], atol=tolerance)
        assert found.loglik == path.loglik
    used, _ = rows_near(record.run, record.timeline, record.task, record.estimate, np.array([[1500.5]]))
    assert used.rows < 300 if name in FORGETFUL else used.rows == ROWS
