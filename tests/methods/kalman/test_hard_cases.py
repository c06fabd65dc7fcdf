"""Ill-conditioned linear models, against answers worked to 250 digits."""

import json
from pathlib import Path

import numpy as np
import pytest
from specimens import use_tier

import kalmanac as km

CASES = json.loads(Path(__file__).with_name("hard_cases.json").read_text())
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])


def problem(case):
    """The model, readings and inputs. Matrices that change from row to row are inputs."""
    given = {name: np.array(value, float) for name, value in case["inputs"].items()}
    prior, sensor = km.Gaussian(given["x0"], cov=given["P0"]), km.Linear(given["H"], cov=given["R"])
    y, F, Q = given["y"], given["F"], given["Q"]
    padded = lambda steps: np.concatenate([steps, steps[-1:]])
    if F.ndim == Q.ndim == 2:
        inputs = {"u": padded(given["u"])} if "u" in given else {}
        return km.Model(prior, km.Linear(F, cov=Q, control=given.get("B")), sensor), y, inputs
    inputs = {name: padded(np.broadcast_to(given[name], (len(y) - 1, *F.shape[-2:]))) for name in "FQ"}
    return km.Model(prior, lambda x, F, Q: km.Gaussian(F @ x, cov=Q), sensor), y, inputs


def assert_within_a_thousandth_of_a_sigma(mean, cov, true_mean, true_cov):
    true_mean, true_cov = np.array(true_mean), np.array(true_cov)
    std = np.sqrt(np.diagonal(true_cov, axis1=1, axis2=2))
    # A component that is known exactly is held to a hundredth of its usual spread.
    fallback = np.median(std[std > 0]) if std.any() else 1e-6 * abs(true_mean).max()
    usual = np.array([np.median(column[column > 0]) if column.any() else fallback for column in std.T])
    std = np.where(std > 0, std, usual / 100)
    assert (abs(mean - true_mean) / (1e-3 * std + 8 * np.spacing(abs(true_mean)))).max() <= 1
    assert (abs(cov - true_cov) / (std[:, :, None] * std[:, None, :])).max() <= 1e-3


@pytest.mark.parametrize("tier", ["unrolled", "looped", "formed"])
@each_case
def test_filter_smoother_and_likelihood(case, tier, monkeypatch):
    use_tier(monkeypatch, tier)
    (model, y, inputs), truth = problem(case), case["truth"]
    for verb, mean, cov in [(km.filter, "xf", "Pf"), (km.smooth, "xs", "Ps")]:
        path = verb(model, y, inputs=inputs)
        assert_within_a_thousandth_of_a_sigma(path.mean, path.cov, truth[mean], truth[cov])
        assert path.loglik == pytest.approx(truth["loglik"], abs=0.01)


@each_case
def test_live(case):
    model, y, inputs = problem(case)
    live, beliefs = km.Live(model), []
    for k, reading in enumerate(y):
        live.update(reading)
        beliefs.append(live.belief)
        live.predict(**{name: rows[k] for name, rows in inputs.items()})
    mean, cov = np.array([b.mean for b in beliefs]), np.array([b.cov for b in beliefs])
    assert_within_a_thousandth_of_a_sigma(mean, cov, case["truth"]["xf"], case["truth"]["Pf"])
