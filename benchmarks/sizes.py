"""How time grows with the state's size and with threads: python -m benchmarks.sizes."""

import os
from time import perf_counter

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
from statsmodels.tsa.statespace import kalman_smoother as statsmodels

import kalmanac as km


def seconds(run) -> float:
    start = perf_counter()
    run()
    return perf_counter() - start


def race(model: km.Model, y: np.ndarray, verb) -> tuple[float, float, float]:
    """Our time to compile, our time for a row, and how many times faster that is than the peer."""
    (F, Q), (H, R) = ((part.matrix, part.spread.cov()) for part in (model.motion, model.sensor))
    n = len(F)
    peer = statsmodels.KalmanSmoother(len(H), n, design=H, obs_cov=R, transition=F, selection=np.eye(n), state_cov=Q)
    peer.bind(y)
    peer.initialize_known(model.prior.mean, model.prior.cov)
    if verb is km.filter:
        peer.set_conserve_memory(**{f"memory_no_{x}": True for x in ("forecast", "predicted", "gain", "smoothing")})
        theirs = lambda: peer.filter().filtered_state.T
    else:
        theirs = lambda: peer.smooth(statsmodels.SMOOTHER_STATE | statsmodels.SMOOTHER_STATE_COV).smoothed_state.T
    ours = lambda: verb(model, y).mean
    first = seconds(ours)
    np.testing.assert_allclose(ours(), theirs(), atol=1e-6)
    ours_best, theirs_best = np.min([(seconds(ours), seconds(theirs)) for _ in range(3)], axis=0)
    return first - ours_best, ours_best / len(y), theirs_best / ours_best


def dense(n: int, rng: np.random.Generator) -> str:
    m, rows = max(1, n // 2), min(20_000, 400 + 10**8 // n**3)
    F, H, Q = 0.9 * np.linalg.qr(rng.normal(size=(n, n)))[0], rng.normal(size=(m, n)), np.eye(n) + 0.5
    model = km.Model(km.Gaussian(np.zeros(n), var=1), km.Linear(F, cov=Q), km.Linear(H, var=1))
    whole = rng.normal(size=(rows, m))
    with_gaps = np.where(rng.random((rows, 1)) < 0.1, np.nan, whole)
    results = [race(model, y, verb) for y in (with_gaps, whole) for verb in (km.filter, km.smooth)]
    ratios = " | ".join(f"{ratio:.1f}×" for *_, ratio in results)
    return f"| {n} | {results[0][0]:.2f} s | {1e6 * results[0][1]:,.2f} µs | {ratios} |"


def gain_from_a_second_thread(run) -> float:
    def with_threads(count: int) -> float:
        os.environ["KALMANAC_THREADS"] = str(count)
        return seconds(run)

    run()
    return np.median([with_threads(1) / with_threads(2) for _ in range(11)])


def main() -> None:
    rng = np.random.default_rng(0)
    motion = km.ConstantVelocity(2, diffusion=0.1)
    model = km.Model(km.Gaussian(motion.State(np.zeros(2), np.zeros(2)), std=1), motion, km.Position(std=1))
    y, brief = rng.normal(size=(10_000, 200, 2)), rng.normal(size=(1_000_000, 4, 2))
    particles = lambda count: lambda: km.filter(model, y[0, :40], method=km.Particles(count, rng=0))
    print("| Work | Two threads against one |\n| --- | --- |")
    for name, run in {
        "Filter 10,000 series of 200 rows": lambda: km.filter(model, y),
        "Smooth them": lambda: km.smooth(model, y),
        "Filter a million series of 4 rows": lambda: km.filter(model, brief),
        **{f"{count:,} particles, 40 rows": particles(count) for count in (100_000, 300_000, 1_000_000)},
    }.items():
        print(f"| {name} | {gain_from_a_second_thread(run):.2f}× |", flush=True)
    print("\n| States | Compiling | A row | Filter | Smoother | Filter, no gaps | Smoother, no gaps |")
    print("| --- " * 7 + "|")
    for n in (1, 4, 7, 8, 20, 40, 60, 100, 300):
        print(dense(n, rng), flush=True)


if __name__ == "__main__":
    main()
