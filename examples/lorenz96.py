"""Follow a toy atmosphere of 400 chaotic states with 20 members, reading every second state. The data are simulated."""

import matplotlib.pyplot as plt
import numpy as np

import kalmanac as km

SIZE = 400


def slope(x):
    return (np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + 8


def weather(x, dt):
    a = slope(x)
    b = slope(x + dt / 2 * a)
    c = slope(x + dt / 2 * b)
    return km.Gaussian(x + dt / 6 * (a + 2 * b + 2 * c + slope(x + dt * c)), var=0)


def stations(x):
    return km.Gaussian(x[::2], std=0.7)


start = np.random.default_rng(0).normal(8, 1, SIZE)
for _ in range(200):
    start = weather(start, 0.05).mean
model = km.Model(km.Gaussian(start, std=1), weather, stations)

t = np.arange(160) * 0.05
truth, seen = km.simulate(model, t, rng=0)

# So few members show correlations that are not there. A radius keeps each station's influence near it.
local = km.Ensemble(20, rng=0, inflation=1.03, localize=20)
paths = {
    "filter, not localised": km.filter(model, seen, t, method=km.Ensemble(20, rng=0, inflation=1.03)),
    "filter": km.filter(model, seen, t, method=local),
    "smoother": km.smooth(model, seen, t, method=local),
}

errors = {name: np.sqrt(np.mean((path.mean - truth) ** 2, axis=1)) for name, path in paths.items()}
error = errors["smoother"][40:].mean()
print(", ".join(f"{name} {each[40:].mean():.2f}" for name, each in errors.items()))

figure, (ring, miss) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
low, high = paths["filter"][-1].interval(0.95)
ring.fill_between(range(SIZE), low, high, color="C1", alpha=0.5, lw=0, label="filter, 95%")
ring.plot(truth[-1], "k--", lw=1, label="truth")
ring.plot(range(0, SIZE, 2), seen[-1], ".", color="C3", label="stations")
ring.set(xlabel="place on the ring", ylabel="state at the last time", xlim=(0, 40), ylim=(-9, 16))
for name, each in errors.items():
    miss.semilogy(t, each, label=name)
miss.set(xlabel="time", ylabel="RMS error")
ring.legend(ncols=3, loc="upper center")
miss.legend(loc="center right")
figure.savefig("lorenz96.png", dpi=80)
