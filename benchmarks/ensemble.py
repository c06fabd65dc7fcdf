"""The workload of data assimilation: an ensemble filter on a chaotic model."""

from typing import Any

import numpy as np
from numpy.random import Generator

import kalmanac as km

from .harness import Race, workload

SIZE, MEMBERS, CYCLES, STEP, INFLATION = 40, 40, 1000, 0.05, 1.06


def lorenz96(xp: Any, x: Any) -> Any:
    """One classical Runge-Kutta step."""
    slope, change = 0.0, 0.0
    for ahead, weight in ((0, 1), (0.5, 2), (0.5, 2), (1, 1)):
        z = x + ahead * STEP * slope
        slope = xp.roll(z, 1) * (xp.roll(z, -1) - xp.roll(z, 2)) + 8 - z
        change = change + weight * slope
    return x + STEP / 6 * change


@workload("ensemble", "Ensemble filter, Lorenz-96, 40 states, 40 members, 1,000 rows", "cuthbert", "jax")
def ensemble(rng: Generator) -> Race:
    import jax
    import jax.numpy as jnp
    from cuthbert.ensemble_kalman.ensemble_kalman_filter import build_filter

    start = rng.normal(8, 1, SIZE)
    for _ in range(300):
        start = lorenz96(np, start)
    motion, sensor = lambda x: km.Gaussian(lorenz96(np, x), var=0), lambda x: km.Gaussian(x, var=1)
    model = km.Model(km.Gaussian(start, std=0.1), motion, sensor)
    y = km.simulate(model, np.arange(CYCLES + 1), rng=rng)[1]
    y[0] = np.nan  # the peer predicts before its first reading
    method = km.Ensemble(MEMBERS, rng=rng, inflation=INFLATION, update="perturbed")

    peer = build_filter(
        lambda key: start + 0.1 * jax.random.normal(key, (SIZE,)),
        lambda _: lambda x, key: lorenz96(jnp, x),
        lambda reading: (lambda x: x, jnp.eye(SIZE), reading),
        MEMBERS,
        inflation=INFLATION - 1,
    )

    def cycle(state: Any, row: Any) -> Any:
        state = peer.filter_combine(state, peer.filter_prepare(row[0], key=row[1]))
        return state, state.ensemble.mean(axis=0)

    readings, keys = jnp.array(y[1:]), jax.random.split(jax.random.key(0), CYCLES + 1)
    first = peer.init_prepare(key=keys[0])._replace(model_inputs=readings[0])
    scan = jax.jit(lambda rows: jax.lax.scan(cycle, first, rows)[1])
    # The two draw different random numbers, so compare each state's average over the last rows.
    return Race(
        lambda: km.filter(model, y, method=method).mean[-100:].mean(axis=0),
        lambda: np.asarray(scan((readings, keys[1:])))[-100:].mean(axis=0),
        tolerance=0.2,
    )
