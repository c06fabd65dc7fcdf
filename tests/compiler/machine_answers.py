"""Results by each kind of program that the package compiles, which every processor must agree on.

As a script: `save FILE` on one machine, then `cold FILE` and `warm FILE` on another, with one empty cache.
"""

import pickle
import struct
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from scipy import special

import kalmanac as km
from kalmanac.compiler import jit


def swing(x, dt):
    return km.Gaussian([x[0] + dt * x[1], x[1] - dt * np.sin(x[0])], std=[0.05, 0.1])


def every_function(x):
    u = np.tanh(x[0]) / 2
    odd = [np.tan, np.arcsin, np.arctan, np.sinh, np.arcsinh, np.arctanh, np.expm1, np.log1p, special.erf]
    positive = [np.cosh, np.arccosh, np.cbrt, np.exp, np.log, np.sqrt, np.cos, special.erfc]
    rest = np.arccos(u) + np.arctan2(u, 2 + x[1] ** 2) + np.hypot(u, 1) + (2 + u) ** u + (u + 7) % 5
    rest += np.floor(u + 0.5) + np.ceil(u + 0.5) + np.rint(u) + np.trunc(u)
    return km.Gaussian([sum(f(u) for f in odd), sum(f(u + 2) for f in positive) + rest], std=2.0)


def untraceable(x):
    return km.Gaussian(2 * struct.unpack("d", struct.pack("d", x))[0], var=1)


def fixed_parameters(x):
    """Three of them, which particles keep apart by jitter."""
    return km.Gaussian([0.8 * x[0] + x[1], x[1], x[2], x[3]], std=[0.3, 0, 0, 0])


def walk(diffusion=km.Positive(0.5)):
    return km.Model(km.Gaussian(0.0, var=2), km.RandomWalk(diffusion=diffusion), lambda x: km.Gaussian(x, var=0.2))


def answers():
    curved = km.Model(km.Gaussian([0.3, 0.0], std=0.2), swing, every_function)
    large = km.Model(
        km.Gaussian(np.zeros(13), std=1), km.Linear(np.tri(13) / 9, std=1), km.Linear(np.tri(2, 13), std=1)
    )
    unknowns = km.Model(km.Gaussian(np.zeros(4), std=1), fixed_parameters, lambda x: km.Gaussian(x[:2] + x[2:], std=1))
    noise = np.random.default_rng(0).normal(size=(9, 12, 2))
    y, series, level = noise + np.array([2, 20]), noise[0, :, 0].cumsum(), walk(0.5)
    live = km.Live(level)
    for reading in series:
        live.predict()
        live.update(reading)
    with warnings.catch_warnings(action="ignore", category=km.SlowModelWarning):
        called_back = km.filter(km.Model(level.prior, level.motion, untraceable), series)
    return {
        "filter": km.filter(curved, y[0]).mean,
        "smoother": km.smooth(curved, y[0]).cov,
        "many series": km.filter(curved, y).mean,
        "looped": km.smooth(large, y[0]).mean,
        "live": live.mean,
        "called back": called_back.cov.round(7),  # its slopes are differences
        "fit": np.round(km.fit(walk, series).loglik, 7),
        "simulation": km.simulate(level, np.arange(12), rng=0)[1],
        "particles": km.filter(curved, y[0], method=km.Particles(512, rng=0)).mean,
        "jittered particles": km.smooth(unknowns, noise[0], method=km.Particles(512, rng=0)).mean,
        "particles in threads": km.filter(level, series[:3], method=km.Particles(60_000, rng=0)).mean,
        "ensemble": km.filter(level, series, method=km.Ensemble(20, rng=0)).mean,
    }


def require_same(found, expected):
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-10, atol=1e-10, equal_nan=False, err_msg=name)


def recorded_run():
    """The answers, and the text of all that had to be compiled for them."""
    texts, compile_text = [], jit._machine_code

    def recording(text):
        texts.append(text)
        return compile_text(text)

    jit._machine_code = recording
    return SimpleNamespace(answers=answers(), texts=texts, lanes=jit.lane_count(), host=jit.host())


def save(path):
    Path(path).write_bytes(pickle.dumps(recorded_run()))


def compare(path, is_warm):
    run = recorded_run()
    require_same(run.answers, pickle.loads(Path(path).read_bytes()).answers)
    print(f"{run.host[0]}: {len(run.answers)} results agree, after compiling {len(run.texts)} programs")
    assert bool(run.texts) != is_warm


if __name__ == "__main__":
    task, file = sys.argv[1:]
    if task == "save":
        save(file)
    else:
        compare(file, is_warm=task == "warm")
