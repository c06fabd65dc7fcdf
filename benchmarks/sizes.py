"""How time grows with the state's size and with threads: python -m benchmarks.sizes."""

import os
from time import perf_counter

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
from statsmodels.tsa.statespace.kalman_filter import KalmanFilter

import kalmanac as km


def seconds(run) -> float:
    start = perf_counter()
    run()
    return perf_counter() - start


def best(run) -> float:
    return min(seconds(run) for _ in range(5))


def dense(n: int, rng: np.random.Generator) -> str:
    m, rows = max(1, n // 2), min(20_000, 50 + 10**8 // n**3)
    F, H, Q = 0.9 * np.linalg.qr(rng.normal(size=(n, n)))[0], rng.normal(size=(m, n)), np.eye(n) + 0.5
    y = np.where(rng.random((rows, 1)) < 0.1, np.nan, rng.normal(size=(rows, m)))
    model = km.Model(km.Gaussian(np.zeros(n), var=1), km.Linear(F, cov=Q), km.Linear(H, var=1))
    peer = KalmanFilter(m, n, design=H, obs_cov=np.eye(m), transition=F, selection=np.eye(n), state_cov=Q)
    peer.bind(y)
    peer.initialize_known(np.zeros(n), np.eye(n))
    peer.set_conserve_memory(
        memory_no_forecast=True, memory_no_predicted=True, memory_no_gain=True, memory_no_smoothing=True
    )
    first, ours, theirs = seconds(lambda: km.filter(model, y)), best(lambda: km.filter(model, y)), best(peer.filter)
    np.testing.assert_allclose(km.filter(model, y).mean[-1], peer.filter().filtered_state[:, -1], atol=1e-6)
    each = " | ".join(f"{1e6 * time / rows:,.2f} µs" for time in (ours, theirs))
    return f"| {n} | {first - ours:.2f} s | {each} | {theirs / ours:.1f}× |"


def gain_from_a_second_thread(run) -> float:
    run()
    times = []
    for threads in "12":
        os.environ["KALMANAC_THREADS"] = threads
        times.append(best(run))
    return times[0] / times[1]


def main() -> None:
    rng = np.random.default_rng(0)
    print("| States | Compiling | A row | statsmodels | Speed-up |\n| --- | --- | --- | --- | --- |")
    for n in (1, 4, 7, 8, 20, 60, 100, 300):
        print(dense(n, rng), flush=True)
    motion = km.ConstantVelocity(2, diffusion=0.1)
    model = km.Model(km.Gaussian(motion.State(np.zeros(2), np.zeros(2)), std=1), motion, km.Position(std=1))
    y = rng.normal(size=(5000, 200, 2))
    for name, run in {
        "filtering 5,000 series": lambda: km.filter(model, y),
        "smoothing 5,000 series": lambda: km.smooth(model, y),
        "100,000 particles": lambda: km.filter(model, y[0, :40], method=km.Particles(100_000, rng=0)),
        "a million particles": lambda: km.filter(model, y[0, :20], method=km.Particles(1_000_000, rng=0)),
    }.items():
        print(f"Two threads give {gain_from_a_second_thread(run):.2f}× on {name}.")


if __name__ == "__main__":
    main()
