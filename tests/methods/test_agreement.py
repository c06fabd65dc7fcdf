"""Every method gives the answer of plain quadrature, wherever its assumptions hold.

The oracle shares no code with the library: each case states its densities again, with SciPy.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest
from scipy import linalg, stats

import kalmanac as km
from kalmanac import Gaussian, StudentT

NAN = np.nan
normal = stats.norm.pdf


@dataclass
class Case:
    """`prior(x)`, `step(x, dt)` and `likelihood(x, y)` are densities on the nodes x, of shape (states, nodes)."""

    model: km.Model
    y: list
    t: list
    axes: list
    prior: Callable
    step: Callable  # from each node, by rows, to each node
    likelihood: Callable
    methods: str
    angle: bool = False
    slack: float = 0.0  # further error, in deviations, for the methods that assume a bell curve


def wrapped(angle):
    return (angle + np.pi) % (2 * np.pi) - np.pi


def moments(case, x, chances):
    mean = np.angle(chances @ np.exp(1j * x.T)) if case.angle else chances @ x.T
    errors = x.T - mean[:, None]
    return mean, np.sqrt(np.einsum("kn,knd->kd", chances, (wrapped(errors) if case.angle else errors) ** 2))


@cache
def quadrature(name):
    """The forward-backward algorithm on the nodes: moments for each verb, and the log-likelihood."""
    case = CASES[name]
    x = np.stack(np.meshgrid(*case.axes, indexing="ij")).reshape(len(case.axes), -1)
    cell, gaps = np.prod([axis[1] - axis[0] for axis in case.axes]), np.diff(case.t)
    steps = {dt: cell * case.step(x, dt) for dt in set(gaps)}
    fits = [np.ones(x.shape[1]) if np.isnan(y).all() else case.likelihood(x, y) for y in case.y]
    forward, backward = [cell * case.prior(x) * fits[0]], [np.ones(x.shape[1])]
    for dt, fit in zip(gaps, fits[1:], strict=True):
        forward.append(forward[-1] @ steps[dt] * fit)
    for dt, fit in zip(gaps[::-1], fits[:0:-1], strict=True):
        backward.insert(0, steps[dt] @ (fit * backward[0]))
    masses = {"filter": np.array(forward), "smooth": np.multiply(forward, backward)}
    found = {verb: moments(case, x, mass / mass.sum(axis=1, keepdims=True)) for verb, mass in masses.items()}
    return found, np.log(forward[-1].sum())


def diffusion_step(drift, diffusion):
    """The exponential of the Fokker-Planck operator, by central differences."""

    def step(x, dt):
        (x,), h = x, x[0, 1] - x[0, 0]
        up, down = (diffusion / (2 * h * h) + sign * drift(x) / (2 * h) for sign in (1, -1))
        rates = np.diag(up[:-1], 1) + np.diag(down[1:], -1)
        return linalg.expm(dt * (rates - np.diag(rates.sum(axis=1)))) / h

    return step


def grow(x):
    return x / 2 + 25 * x / (1 + x * x)


def swing(x):
    return [x[0] + 0.4 * x[1], 0.9 * x[1] - 0.4 * np.sin(x[0])]


def swing_step(x, dt):
    angle, rate = (part[:, None] for part in swing(x))
    return np.exp(-((x[0] - angle) ** 2 + (x[1] - rate) ** 2) / (2 * 0.2**2)) / (2 * np.pi * 0.2**2)


EVERY = "extended unscented particles ensemble grid"
CASES = {
    "gentle bend": Case(
        km.Model(
            Gaussian(1.0, std=0.2),
            lambda x, dt: Gaussian(x + 0.2 * dt * np.sin(x), var=0.01 * dt),
            lambda x: Gaussian(np.exp(x / 4), std=0.05),
        ),
        y=[1.3, 1.4, NAN, NAN, 1.55, 1.7],
        t=[0, 1, 1.5, 2, 3, 5],
        axes=[np.linspace(-0.5, 3.5, 300)],
        prior=lambda x: normal(x[0], 1, 0.2),
        step=lambda x, dt: normal(x[0], (x + 0.2 * dt * np.sin(x)).T, np.sqrt(0.01 * dt)),
        likelihood=lambda x, y: normal(y, np.exp(x[0] / 4), 0.05),
        methods=EVERY,
        slack=0.05,
    ),
    "growth": Case(  # the sign is never read, so the belief has two peaks
        km.Model(Gaussian(0.5, std=2), lambda x: Gaussian(grow(x), var=10), lambda x: Gaussian(x * x / 20, std=1)),
        y=[0.3, 6.0, 2.5, NAN, 0.2, 9.0, 4.0],
        t=range(7),
        axes=[np.linspace(-35, 35, 500)],
        prior=lambda x: normal(x[0], 0.5, 2),
        step=lambda x, dt: normal(x[0], grow(x).T, np.sqrt(10)),
        likelihood=lambda x, y: normal(y, x[0] ** 2 / 20, 1),
        methods="particles grid",
    ),
    "volatility": Case(
        km.Model(Gaussian(0.0, std=1), lambda x: Gaussian(0.9 * x, std=0.4), lambda x: Gaussian(0, std=np.exp(x / 2))),
        y=[0.1, -2.5, 3.0, NAN, 0.05, -0.3],
        t=range(6),
        axes=[np.linspace(-7, 7, 300)],
        prior=lambda x: normal(x[0]),
        step=lambda x, dt: normal(x[0], 0.9 * x.T, 0.4),
        likelihood=lambda x, y: normal(y, 0, np.exp(x[0] / 2)),
        methods="particles grid",
    ),
    "outliers": Case(
        km.Model(Gaussian(0.0, std=0.3), km.RandomWalk(diffusion=0.02), lambda x: StudentT(x, scale=0.5, df=4)),
        y=[0.2, -0.1, 40.0, 0.3, NAN, -25.0, 0.4],
        t=range(7),
        axes=[np.linspace(-3, 3, 300)],
        prior=lambda x: normal(x[0], 0, 0.3),
        step=lambda x, dt: normal(x[0], x.T, np.sqrt(0.02 * dt)),
        likelihood=lambda x, y: stats.t.pdf(y, 4, x[0], 0.5),
        methods=EVERY,
        slack=0.15,
    ),
    "jumps": Case(
        km.Model(Gaussian(0.0, std=1), lambda x: StudentT(0.9 * x, scale=0.3, df=3), lambda x: Gaussian(x, std=0.7)),
        y=[0.1, -0.2, 3.0, 2.8, 2.2],
        t=range(5),
        axes=[np.linspace(-8, 10, 400)],
        prior=lambda x: normal(x[0]),
        step=lambda x, dt: stats.t.pdf(x[0], 3, 0.9 * x.T, 0.3),
        likelihood=lambda x, y: normal(y, x[0], 0.7),
        methods="particles grid",
    ),
    "through pi": Case(
        km.Model(
            Gaussian(km.Angle(2.8), std=0.3),
            lambda x, dt: Gaussian(km.Angle(x + 0.2 * dt), var=0.03 * dt),
            lambda x: Gaussian(km.Angle(x), std=0.3),
        ),
        y=[2.9, -3.1, NAN, 3.1, -2.4],
        t=[0, 1, 2, 2.5, 4],
        axes=[np.linspace(-np.pi, np.pi, 200, endpoint=False)],
        prior=lambda x: normal(wrapped(x[0] - 2.8), 0, 0.3),
        step=lambda x, dt: normal(wrapped(x[0] - x.T - 0.2 * dt), 0, np.sqrt(0.03 * dt)),
        likelihood=lambda x, y: normal(wrapped(y - x[0]), 0, 0.3),
        methods=EVERY,
        angle=True,
    ),
    "relaxing": Case(
        km.Model(Gaussian(1.0, std=0.5), km.Continuous(lambda x: -x, diffusion=0.5), lambda x: Gaussian(x, std=0.4)),
        y=[1.2, 0.4, NAN, -0.5, 0.1],
        t=[0, 0.5, 1, 4, 4.5],
        axes=[np.linspace(-3, 4, 300)],
        prior=lambda x: normal(x[0], 1, 0.5),
        step=diffusion_step(lambda x: -x, 0.5),
        likelihood=lambda x, y: normal(y, x[0], 0.4),
        methods=EVERY,
    ),
    "double well": Case(
        km.Model(
            Gaussian(0.0, std=0.3), km.Continuous(lambda x: x - x**3, diffusion=0.5), lambda x: Gaussian(x, std=0.7)
        ),
        y=[0.1, NAN, 0.9, 1.2, -0.8],
        t=[0, 3, 3.5, 4, 7],
        axes=[np.linspace(-2.6, 2.6, 300)],
        prior=lambda x: normal(x[0], 0, 0.3),
        step=diffusion_step(lambda x: x - x**3, 0.5),
        likelihood=lambda x, y: normal(y, x[0], 0.7),
        methods="particles grid",
    ),
    "pendulum": Case(  # two states, a sensor that folds at the top of the swing, and a wild reading
        km.Model(
            Gaussian([1.3, 0], std=0.4),
            lambda x: Gaussian(swing(x), std=0.2),
            lambda x: StudentT(np.sin(x[0]), scale=0.2, df=3),
        ),
        y=[0.9, 1.0, NAN, -6.0, 0.4, 0.0],
        t=range(6),
        axes=[np.linspace(-3, 4, 44), np.linspace(-3, 2.4, 36)],
        prior=lambda x: normal(x[0], 1.3, 0.4) * normal(x[1], 0, 0.4),
        step=swing_step,
        likelihood=lambda x, y: stats.t.pdf(y, 3, np.sin(x[0]), 0.2),
        methods="particles grid",
    ),
}
METHODS = {  # each with the error allowed it, in deviations
    "extended": (lambda case: km.Extended(), 0.005),
    "unscented": (lambda case: km.Unscented(), 0.005),
    "particles": (lambda case: km.Particles(200_000, rng=0), 0.05),
    "ensemble": (lambda case: km.Ensemble(10_000, rng=0), 0.05),
    "grid": (lambda case: km.Grid(*case.axes), 0.02),
}


@pytest.mark.parametrize("verb", ["filter", "smooth"])
@pytest.mark.parametrize(("name", "method"), [(name, m) for name, case in CASES.items() for m in case.methods.split()])
def test_a_method_agrees_with_quadrature(name, method, verb):
    case, (make, allowed) = CASES[name], METHODS[method]
    allowed += case.slack * (method not in ("particles", "grid"))
    path = getattr(km, verb)(case.model, case.y, case.t, method=make(case))
    exact, loglik = quadrature(name)
    mean, std = exact[verb]
    errors = path.mean.reshape(mean.shape) - mean
    np.testing.assert_allclose((wrapped(errors) if case.angle else errors) / std, 0, atol=allowed)
    np.testing.assert_allclose(path.std.reshape(std.shape), std, rtol=allowed)
    np.testing.assert_allclose(path.loglik, loglik, atol=2 * allowed)


def test_a_grid_refuses_a_flow_inside_a_function_only_where_it_bends():
    flow = km.Continuous(lambda x: x - x**3, diffusion=0.5, steps=4)
    model = km.Model(Gaussian(0.0, std=0.1), lambda x, dt: flow(x, dt) + 0.01, lambda x: Gaussian(x, std=1))
    grid, particles = km.Grid(np.linspace(-9, 9, 601)), km.Particles(20_000, rng=0)
    short = [km.filter(model, [NAN, NAN], [0, 0.05], method=method).std for method in (grid, particles)]
    np.testing.assert_allclose(*short, rtol=0.03)
    with pytest.raises(km.ModelError, match=r"bends too much.*row 1"):
        km.filter(model, [NAN, NAN], [0, 1.5], method=grid)
