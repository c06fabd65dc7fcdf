"""Smooth more readings than a worker may hold, on one worker and on two: python -m benchmarks.scaling."""

import resource
import time

import dask.array as da
import numpy as np
from distributed import Client

import kalmanac as km

SERIES, ROWS, CHUNK, LIMIT = 40_000, 1_000, 250, 500e6


def job(series: int) -> da.Array:
    """The mean smoothed speed of simulated tracks, which are made chunk by chunk on the workers."""
    motion = km.ConstantVelocity(2, diffusion=0.1)
    model = km.Model(km.Gaussian(motion.State(np.zeros(2), np.zeros(2)), std=10), motion, km.Position(std=1))
    y = da.random.default_rng(0).random((series, ROWS, 2), chunks=(CHUNK, ROWS, 2))
    return da.sqrt((km.smooth(model, y)["velocity"].mean ** 2).sum(axis=-1)).mean()


def usage() -> tuple[float, float]:
    """This process's CPU seconds, and its peak memory in MB as Linux counts it."""
    return time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


if __name__ == "__main__":
    print(f"{SERIES * ROWS * 16 / 1e6:.0f} MB of readings, {LIMIT / 1e6:.0f} MB a worker")
    for workers in (1, 2):
        with Client(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=LIMIT,
            env={"KALMANAC_THREADS": "1"},
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as client:
            job(8 * CHUNK).compute()  # so that each worker has compiled the model
            before, start = client.run(usage), time.perf_counter()
            answer = job(SERIES).compute()
            elapsed, after = time.perf_counter() - start, client.run(usage)
        busiest = max(after[worker][0] - before[worker][0] for worker in after)
        peak = max(memory for _, memory in after.values())
        print(
            f"{workers}: {elapsed:.1f} s, busiest worker {busiest:.1f} CPU s, peak {peak:.0f} MB, result {answer:.12f}"
        )
