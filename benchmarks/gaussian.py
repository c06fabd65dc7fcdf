"""Workloads of the Kalman filter, its smoother and `fit`. Each peer is imported by the workload that needs it."""

import os
import subprocess
import sys
import tempfile
from types import ModuleType
from typing import Any

import numpy as np
from numpy.random import Generator

import kalmanac as km

from .harness import Race, workload

# The tracking workloads follow a vehicle in the plane: the state is (x, y, vx, vy) and the sensor reads (x, y).
START, SPREAD, DIFFUSION, NOISE, STEP = np.zeros(4), 25.0, 0.8, 2.25, 0.2
P0, H, R = SPREAD * np.eye(4), np.eye(2, 4), NOISE * np.eye(2)


def vehicle(diffusion: float = DIFFUSION) -> km.Model:
    motion = km.ConstantVelocity(2, diffusion=diffusion)
    prior = km.Gaussian(motion.State(START[:2], START[2:]), var=SPREAD)
    return km.Model(prior, motion, lambda state: km.Gaussian(state.position, var=NOISE))


def vehicle_matrices(dt: Any, diffusion: float = DIFFUSION) -> tuple[np.ndarray, np.ndarray]:
    """The F and Q that the peers need, (..., 4, 4) for steps of shape (...)."""
    F, Q = np.zeros((2, *np.shape(dt), 4, 4))
    for p, v in [(0, 2), (1, 3)]:
        F[..., p, p], F[..., v, v], F[..., p, v] = 1, 1, dt
        Q[..., p, p], Q[..., p, v], Q[..., v, p], Q[..., v, v] = dt**3 / 3, dt**2 / 2, dt**2 / 2, dt
    return F, diffusion * Q


def fixes(rng: Generator, *rows: int, width: int = 2, gaps: bool = False) -> np.ndarray:
    """Noisy readings of a wandering point, (*rows, width). With `gaps`, a tenth of the rows are empty."""
    y = rng.normal(rng.normal(0, 0.3, (*rows, width)).cumsum(axis=-2), np.sqrt(NOISE))
    if gaps:
        y[rng.random(rows) < 0.1] = np.nan
    return y


def without_nan(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Readings and a sensor matrix for each, for a peer that cannot skip a row: H = 0 teaches it nothing."""
    seen = ~np.isnan(y)
    return np.where(seen, y, 0), seen[..., None] * H


def means(path: km.Trajectory) -> np.ndarray:
    """The means, after reading the covariances and the likelihood, which the peers compute too."""
    _ = path.cov, path.loglik
    return path.mean


def jax_means(result: Any) -> np.ndarray:
    import jax

    return np.asarray(jax.block_until_ready(result).means)


@workload("live", "`predict` and `update` from Python, 4 states, 25,000 readings", "fast-kalman")
def live(rng: Generator) -> Race:
    from kalman import LinearKalmanFilter

    readings, (F, Q) = list(fixes(rng, 25_000)), vehicle_matrices(STEP)
    model = km.Model(km.Gaussian(START, cov=P0), km.Linear(F, cov=Q), km.Linear(H, cov=R))
    flat = [matrix.flatten().tolist() for matrix in (START, P0, F, Q, H, R)]

    def ours() -> Any:
        running = km.Live(model)
        for reading in readings:
            running.predict()
            running.update(reading)
            estimate = running.mean
        return estimate

    def peer() -> Any:
        running = LinearKalmanFilter(4, 2, *flat)
        for reading in readings:
            running.predict()
            running.correct(reading)
            estimate = running.x
        return estimate

    return Race(ours, peer)


@workload("regular", "Filter, 4 states, 250,000 even rows", "kalman-py", "jax")
def regular(rng: Generator) -> Race:
    from jax import device_put
    from kalman_py import KalmanFilter

    y, (F, Q) = fixes(rng, 250_000), vehicle_matrices(STEP)
    # The peer predicts before its first reading, so its prior is one step older than ours.
    prior = km.Gaussian(F @ START, cov=F @ P0 @ F.T + Q)
    model = km.Model(prior, km.Linear(F, cov=Q), km.Linear(H, cov=R))
    peer, on_device = KalmanFilter(F=F, H=H, Q=Q, R=R, x0=START, P0=P0), device_put(y)
    return Race(lambda: means(km.filter(model, y)), lambda: jax_means(peer.filter(on_device, backend="jax")))


def uneven_track(rng: Generator, rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Readings with gaps, their times, and the step that leads to each."""
    t = rng.uniform(0.5 * STEP, 1.5 * STEP, rows).cumsum()
    return fixes(rng, rows, gaps=True), t, np.diff(t, prepend=t[0])


@workload("smooth", "Smoother, 4 states, 250,000 uneven rows with gaps", "turbo-ckf", smooth=True)
@workload("uneven", "Filter, 4 states, 250,000 uneven rows with gaps", "turbo-ckf", smooth=False)
def uneven(rng: Generator, smooth: bool) -> Race:
    from turbo_ckf import TurboCKF

    y, t, dt = uneven_track(rng, 250_000)
    model, verb, (F, Q), (z, Hs) = vehicle(), km.smooth if smooth else km.filter, vehicle_matrices(dt), without_nan(y)

    def peer() -> np.ndarray:
        mean, cov, _ = TurboCKF.batch_filter(START, P0, z, F=F, H=Hs, Q=Q, R=R)
        return TurboCKF.rts_smooth(mean, cov, F, Q)[0] if smooth else mean

    return Race(lambda: means(verb(model, y, t)), peer)


@workload("short", "250 new models, each filtering 100 uneven rows", "turbo-ckf")
def short(rng: Generator) -> Race:
    from turbo_ckf import TurboCKF

    y, t, dt = uneven_track(rng, 100)
    (z, Hs), diffusions = without_nan(y), np.geomspace(0.02, 20, 250)

    def peer(diffusion: float) -> np.ndarray:
        F, Q = vehicle_matrices(dt, diffusion)
        return TurboCKF.batch_filter(START, P0, z, F=F, H=Hs, Q=Q, R=R)[0]

    return Race(lambda: [means(km.filter(vehicle(d), y, t)) for d in diffusions], lambda: list(map(peer, diffusions)))


@workload("many-smooth", "Smoother, 4,000 series of 250 rows with gaps", "dynamax", "jax", smooth=True)
@workload("many", "Filter, 4,000 series of 250 rows with gaps", "dynamax", "jax", smooth=False)
def many(rng: Generator, smooth: bool) -> Race:
    import jax
    from dynamax.linear_gaussian_ssm import inference

    y, t = fixes(rng, 4000, 250, gaps=True), STEP * np.arange(250)
    model, verb = vehicle(), km.smooth if smooth else km.filter
    shared, on_device = jax.device_put((START, P0, *vehicle_matrices(STEP))), jax.device_put(without_nan(y))

    def one_series(data: tuple) -> tuple:
        z, Hs = data
        parameters = inference.make_lgssm_params(*shared, Hs, jax.numpy.asarray(R))
        found = (inference.lgssm_smoother if smooth else inference.lgssm_filter)(parameters, z)
        kind = "smoothed" if smooth else "filtered"
        return getattr(found, f"{kind}_means"), getattr(found, f"{kind}_covariances"), found.marginal_loglik

    all_series = jax.jit(lambda data: jax.lax.map(one_series, data, batch_size=100))
    peer = lambda: np.asarray(jax.block_until_ready(all_series(on_device))[0])
    return Race(lambda: means(verb(model, y, t)), peer, tolerance=1e-5)  # dynamax adds a jitter to what it inverts


@workload("dense40", "Filter, 40 dense states, 20 readings, 2,500 rows", "statsmodels", n=40, rows=2500)
@workload("dense12", "Filter, 12 dense states, 6 readings, 25,000 rows", "statsmodels", n=12, rows=25_000)
def dense(rng: Generator, n: int, rows: int) -> Race:
    from scipy.stats import ortho_group, wishart
    from statsmodels.tsa.statespace.kalman_filter import KalmanFilter

    m = n // 2
    # Gaps keep the covariance moving, so neither side can stop at a steady state.
    y, F, design = fixes(rng, rows, width=m, gaps=True), 0.9 * ortho_group.rvs(n, 1, rng), rng.normal(size=(m, n))
    Q, noise = (wishart.rvs(2 * size, np.eye(size) / size, random_state=rng) for size in (n, m))
    model = km.Model(km.Gaussian(np.zeros(n), var=SPREAD), km.Linear(F, cov=Q), km.Linear(design, cov=noise))

    peer = KalmanFilter(k_endog=m, k_states=n)
    peer.bind(y)
    peer["transition"], peer["selection"], peer["state_cov"] = F, np.eye(n), Q
    peer["design"], peer["obs_cov"] = design, noise
    peer.initialize_known(np.zeros(n), SPREAD * np.eye(n))
    # It stores only what we do.
    peer.memory_no_forecast = peer.memory_no_predicted = peer.memory_no_gain = peer.memory_no_smoothing = True
    return Race(lambda: means(km.filter(model, y)), lambda: peer.filter().filtered_state.T)


def circle(xp: ModuleType, state: Any, dt: float = STEP) -> Any:
    """One step of a target that holds its speed and its turn rate."""
    x, y, speed, heading, rate = state
    chord, middle = 2 * speed / rate * xp.sin(rate * dt / 2), heading + rate * dt / 2
    return xp.array([x + chord * xp.cos(middle), y + chord * xp.sin(middle), speed, heading + rate * dt, rate])


def echo(xp: ModuleType, state: Any) -> Any:
    """Range, bearing and range rate from the origin."""
    x, y, speed, heading, _ = state
    distance = xp.sqrt(x * x + y * y)
    return xp.array([distance, xp.arctan2(y, x), speed * (x * xp.cos(heading) + y * xp.sin(heading)) / distance])


@workload("extended", "Extended filter, turning target and radar, 25,000 rows", "kalman-py", "jax")
def extended(rng: Generator) -> Race:
    import jax.numpy as jnp
    from kalman_py import ExtendedKalmanFilter

    start, spread = np.array([500.0, 0, 12, 1, 0.25]), np.diag([4, 4, 1, 0.01, 1e-4])
    wander, error = np.array([0.05, 0.05, 0.01, 0.002, 2e-4]), np.array([1, 0.004, 0.3])
    motion, radar = lambda s: km.Gaussian(circle(np, s), std=wander), lambda s: km.Gaussian(echo(np, s), std=error)
    model = km.Model(km.Gaussian(start, cov=spread), motion, radar)
    y = km.simulate(model, np.arange(25_001), rng=rng)[1]
    y[0] = np.nan  # the peer predicts before its first reading

    functions = lambda s, dt: circle(jnp, s, dt), lambda s: echo(jnp, s)
    peer, on_device = (
        ExtendedKalmanFilter(*functions, np.diag(wander**2), np.diag(error**2), start, spread),
        jnp.array(y[1:]),
    )
    return Race(lambda: means(km.filter(model, y))[1:], lambda: jax_means(peer.filter(on_device, STEP, backend="jax")))


@workload("fit", "Fit three variances of a trend, 10,000 rows (the peer under SciPy's L-BFGS)", "kalman-py", "jax")
def fit(rng: Generator) -> Race:
    from kalman_py import KalmanFilter
    from scipy.optimize import minimize

    F, level, guess, rows = np.triu(np.ones((2, 2))), np.eye(1, 2), np.array([0.6, 0.03, 0.6]), 10_000

    def build(variances: Any = km.Positive(guess)) -> km.Model:
        prior = km.Gaussian(np.zeros(2), var=SPREAD)
        return km.Model(prior, km.Linear(F, var=variances[:2]), km.Linear(level, var=variances[2]))

    y = km.simulate(build(np.array([0.2, 0.002, 1.5])), np.arange(rows + 1), rng=rng)[1].reshape(-1, 1)
    y[0] = np.nan  # the peer predicts before its first reading

    def surprise(logs: np.ndarray) -> float:
        Q, noise = np.diag(np.exp(logs[:2])), np.diag(np.exp(logs[2:]))
        peer = KalmanFilter(F=F, H=level, Q=Q, R=noise, x0=np.zeros(2), P0=SPREAD * np.eye(2))
        return -float(peer.filter(y[1:], backend="jax").log_likelihood) / rows

    ours = lambda: np.log(km.fit(build, y).params["variances"])
    return Race(ours, lambda: minimize(surprise, np.log(guess), method="L-BFGS-B").x, tolerance=0.02)


COLD_SETUP = "import numpy as np; F, H, y = np.eye(4) + np.eye(4, k=2), np.eye(2, 4), np.arange(200.0).reshape(100, 2)"
COLD_OURS = """import kalmanac as km
model = km.Model(km.Gaussian(np.zeros(4), std=1), km.Linear(F, std=1), km.Linear(H, std=1))
print(*km.filter(model, y).mean[-1])"""
COLD_PEER = """from filterpy.kalman import KalmanFilter
peer = KalmanFilter(dim_x=4, dim_z=2)
peer.F, peer.H = F, H
print(*peer.batch_filter(y[:, :, None], update_first=True)[0][-1].ravel())"""


@workload("cold", "Start Python, import, build a model and filter 100 rows", "filterpy")
def cold(rng: Generator) -> Race:
    bytecode = tempfile.TemporaryDirectory()  # the untimed first run fills it, as an install would

    def run(code: str) -> np.ndarray:
        environment = {**os.environ, "PYTHONPYCACHEPREFIX": bytecode.name, "PYTHONDONTWRITEBYTECODE": ""}
        printed = subprocess.check_output([sys.executable, "-c", f"{COLD_SETUP}\n{code}"], env=environment, text=True)
        return np.array(printed.split(), float)

    return Race(lambda: run(COLD_OURS), lambda: run(COLD_PEER))
