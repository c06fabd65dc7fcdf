"""A bootstrap particle filter, beside the `particles` package with its model compiled by Numba."""

import math

import numpy as np

import kalmanac as km

from .harness import Race, workload

COUNT, ROWS = 100_000, 40
START, SPREAD, DIFFUSION, NOISE = np.array([150.0, 80, 1, -1]), np.array([2, 2, 0.5, 0.5]), 0.05, (1.0, 0.01)


@workload("particles", f"{COUNT:,} particles, range and bearing, {ROWS} rows", "particles", "numba")
def bootstrap(rng: np.random.Generator) -> Race:
    import numba
    import particles

    motion = km.ConstantVelocity(2, diffusion=DIFFUSION)
    model = km.Model(km.Gaussian(motion.State(START[:2], START[2:]), std=SPREAD), motion, km.RangeBearing(std=NOISE))
    _, y = km.simulate(model, ROWS, rng=rng)

    @numba.njit
    def moved(generator, cloud):
        after = np.empty_like(cloud)
        for k in range(len(cloud)):
            for axis in range(2):
                kick = math.sqrt(DIFFUSION) * generator.standard_normal()
                wobble = math.sqrt(DIFFUSION / 12) * generator.standard_normal()
                after[k, axis] = cloud[k, axis] + cloud[k, 2 + axis] + kick / 2 + wobble
                after[k, 2 + axis] = cloud[k, 2 + axis] + kick
        return after

    @numba.njit
    def log_weights(reading, cloud):
        logs = np.empty(len(cloud))
        for k in range(len(cloud)):
            east, north = cloud[k, 0], cloud[k, 1]
            too_far, too_wide = reading[0] - math.sqrt(east**2 + north**2), reading[1] - math.atan2(north, east)
            logs[k] = -((too_far / NOISE[0]) ** 2 + (too_wide / NOISE[1]) ** 2) / 2
        return logs

    class Target(particles.FeynmanKac):
        def M0(self, count):
            return rng.normal(START, SPREAD, (count, 4))

        def M(self, row, cloud):
            return moved(rng, cloud)

        def logG(self, row, before, cloud):
            return log_weights(y[row], cloud)

    def peer() -> np.ndarray:
        smc = particles.SMC(Target(ROWS), COUNT, resampling="systematic", ESSrmin=0.5, collect="off")
        smc.run()
        return smc.W @ smc.X

    return Race(lambda: km.filter(model, y, method=km.Particles(COUNT, rng=0)).mean[-1], peer, tolerance=0.2)


@workload("particles-few", "500 particles, a noisy autoregression, 1,000 rows", "numba")
def few(rng: np.random.Generator) -> Race:
    import numba

    count, decay, shock = 500, 0.9, 0.4
    model = km.Model(km.Gaussian(0.0, std=1), km.Linear(decay, std=shock), km.Linear(1, std=1))
    _, y = km.simulate(model, 1000, rng=rng)

    @numba.njit
    def means(generator, readings):
        cloud, weights, found = generator.standard_normal(count), np.ones(count), np.empty(len(readings))
        for row, reading in enumerate(readings):
            mass = moment = squares = 0.0
            for k in range(count):
                weights[k] *= math.exp(-((reading - cloud[k]) ** 2) / 2)
                mass += weights[k]
                moment += weights[k] * cloud[k]
                squares += weights[k] ** 2
            found[row] = moment / mass
            if mass**2 < squares * count / 2:
                levels = (np.arange(count) + generator.random()) * (mass / count)
                cloud = cloud[np.minimum(np.searchsorted(np.cumsum(weights), levels), count - 1)]
                weights[:] = mass / count
            for k in range(count):
                cloud[k] = decay * cloud[k] + shock * generator.standard_normal()
                weights[k] /= mass
        return found

    ours = lambda: km.filter(model, y.ravel(), method=km.Particles(count, rng=0)).mean
    return Race(ours, lambda: means(rng, y.ravel()), tolerance=0.6)
