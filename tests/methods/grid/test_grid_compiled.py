"""A small grid's compiled rows against the same rows in Python, and the hand-over between the two."""

from typing import NamedTuple

import numpy as np
import pytest

import kalmanac as km
from kalmanac.methods.grid import driver, method
from kalmanac.methods.grid.filter import GridFilter

G = km.Gaussian
LINE, COARSE = np.linspace(-12, 12, 97), np.linspace(-9, 9, 25)
CIRCLE = np.linspace(-np.pi, np.pi, 36, endpoint=False)
ROWS = 40
RNG = np.random.default_rng(0)
TIMES, PUSHES = np.cumsum(RNG.uniform(0.02, 1, ROWS)), RNG.normal(0, 0.2, ROWS)


class Pose(NamedTuple):
    place: float
    heading: km.Angle


def line(motion, sensor=lambda x: G(x, std=1.5), **more):
    return km.Model(G(0.3, std=1), motion, sensor, **more)


def drift(x, dt, push):
    return G(x - 0.3 * x * dt + push, var=0.1 * dt)


def jumpy(x):
    return km.Mixture([G(0.8 * x, std=0.4), km.Uniform(0.5 * x - 1, 0.5 * x + 1)], [0.7, 0.3])


def turning(pose, dt):
    return G(Pose(0.8 * pose.place + 0.3 * np.cos(pose.heading), pose.heading + 0.3 * dt), std=[0.8, 0.08])


ORDINARY = {
    "inputs, with noise wider and narrower than a cell": (line(drift), [LINE]),
    "uneven": (line(drift), [4 * np.sinh(np.linspace(-1.7, 1.7, 61))]),
    "noise that varies": (line(lambda x: G(0.9 * x, std=0.1 + 0.05 * abs(x))), [LINE]),
    "mixtures": (line(jumpy, lambda x: km.Mixture([G(x, std=1), G(0.0, std=5)], [0.9, 0.1])), [LINE]),
    "a wall": (line(lambda x: G(x, std=0.4), constraints=[km.Constraint(lambda x: x, lower=-1.7)]), [LINE]),
    "an angle": (
        km.Model(G(Pose(0, 3), std=[1, 0.4]), turning, lambda pose: G([pose.place, np.sin(pose.heading)], std=1.5)),
        [COARSE, CIRCLE],
    ),
    "three axes": (
        km.Model(G([0, 0, 0], std=1.5), lambda x: G(0.7 * x, std=[1, 1.2, 0.9]), lambda x: G(x, std=3)),
        [COARSE[::2], COARSE[::2], COARSE],
    ),
}
MIXED = {
    "sharp at some rows": (line(drift, lambda x, t: G(x, std=0.02 + 2 * np.sin(t) ** 2)), [LINE]),
    "static, and narrow in the end": (line(None, lambda x: G(x, std=1.0)), [LINE]),
    "stretched at some rows": (line(lambda x, t: G(x * (0.9 + 0.7 * np.sin(3 * t)), std=0.1)), [LINE]),
}


def example(model):
    given = {"t": TIMES, "inputs": {"push": PUSHES[None]}} if model.motion is drift else {"t": np.arange(ROWS) * 0.7}
    size = len(model.sensor(model.prior.mean).centre) if model.prior.space.size > 1 else 1
    y = np.random.default_rng(1).uniform(-1, 1, (2, ROWS, size))
    y[:, 5] = y[0, 9, 0] = np.nan
    return y if y.shape[-1] > 1 else y[..., 0], given


@pytest.fixture
def python_steps(monkeypatch):
    """The name of each step that Python has taken."""
    taken = []
    for name in "predict", "update", "smoothed":

        def step(*arguments, name=name, original=getattr(GridFilter, name), **options):
            taken.append(name)
            return original(*arguments, **options)

        monkeypatch.setattr(GridFilter, name, step)
    return taken


@pytest.mark.parametrize("name", [*ORDINARY, *MIXED])
def test_compiled_rows_agree_with_python(name, python_steps, monkeypatch):
    model, axes = (ORDINARY | MIXED)[name]
    y, given = example(model)
    verbs = [km.filter, km.smooth] if name == "sharp at some rows" else [km.smooth]
    found = [verb(model, y, method=km.Grid(*axes), **given) for verb in verbs]
    handed_over = python_steps.count("update")
    assert 0 < handed_over < 2 * len(verbs) * (ROWS - 1) if name in MIXED else not python_steps
    monkeypatch.setattr(driver, "MOST_CELLS", 0)
    for verb, path in zip(verbs, found, strict=True):
        wanted = verb(model, y, method=km.Grid(*axes), **given)
        np.testing.assert_allclose(path.mean, wanted.mean, atol=1e-10)
        np.testing.assert_allclose(path.cov, wanted.cov, atol=1e-10)
        np.testing.assert_allclose(path.loglik, wanted.loglik, atol=1e-9)
    np.testing.assert_allclose(path[1, 7].density, wanted[1, 7].density, atol=1e-10)


def test_live_passes_between_compiled_calls_and_python(python_steps, monkeypatch):
    model = line(drift, lambda x, accuracy: G(x, std=accuracy))

    def follow():
        live, seen = km.Live(model, method=km.Grid(LINE), rewind=3), []
        live.predict(0.01, push=0.1)
        for k, t in enumerate(TIMES[:12]):
            innovation = live.update(np.sin(t), t=t, accuracy=0.01 if k == 6 else 1.0, push=PUSHES[k])
            seen.append([live.mean, live.belief.std, live.loglik, innovation.nis])
        return [*np.ravel(seen), live.at(TIMES[9]).mean]

    found = follow()
    assert python_steps[:2] == ["update", "predict"] and python_steps.count("update") < 6
    monkeypatch.setattr(method, "MOST_CELLS", 0)
    np.testing.assert_allclose(found, follow(), atol=1e-10)


def test_an_error_in_a_compiled_run_names_its_row_and_series():
    y = np.zeros((2, ROWS))
    y[1, 30] = 40
    with pytest.raises(km.ModelError, match="off the grid after the reading at row 30 of series 1"):
        km.filter(line(lambda x: G(x, std=2)), y, method=km.Grid(LINE))
