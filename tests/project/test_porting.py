"""The ports of docs/porting.md agree with the libraries that they come from, for those that are installed."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import kalmanac as km

PAGE = (Path(__file__).resolve().parents[2] / "docs" / "porting.md").read_text("utf-8")
BLOCK = re.compile(r"^```python.*?\n(.*?)^```", re.MULTILINE | re.DOTALL)
SETUP, *SECTIONS = PAGE.split("\n## ")
PORTS = {section.partition("\n")[0]: BLOCK.findall(section) for section in SECTIONS}
MODULES = {"FilterPy": "filterpy", "pykalman": "pykalman", "statsmodels": "statsmodels", "OpenCV": "cv2"}


def run(*blocks):
    """The names that the blocks leave, after the page's shared model."""
    names = {}
    exec("".join([*BLOCK.findall(SETUP), *blocks]), names)
    return names


@pytest.mark.parametrize("peer", PORTS)
def test_a_port_agrees_with_its_source(peer):
    pytest.importorskip(MODULES[peer])
    theirs, ours = map(run, PORTS[peer])
    for name in {"means", "covs"} | {"loglik"} & theirs.keys():
        assert_allclose(ours[name], theirs[name], rtol=1e-9)


def test_filterpys_process_noises_translate():
    common = pytest.importorskip("filterpy.common")
    dt, motion = 0.3, km.ConstantVelocity(1, diffusion=2)
    assert_allclose(motion(np.zeros(2), dt).cov, common.Q_continuous_white_noise(2, dt, spectral_density=2))
    kick = km.Gaussian([0, 0], factor=np.sqrt(2) * np.array([[dt**2 / 2], [dt]]))
    assert_allclose(kick.cov, common.Q_discrete_white_noise(2, dt, var=2))


def test_pykalman_drops_a_partly_missing_row():
    peer = pytest.importorskip("pykalman").KalmanFilter(n_dim_state=2, n_dim_obs=2)
    step = km.Linear(np.eye(2), var=1)
    model = km.Model(km.Gaussian([0, 0], var=1), step, step)
    means, _ = peer.filter(np.ma.masked_invalid([[1, 2], [3, np.nan], [2, 5]]))
    assert_allclose(km.filter(model, [[1, 2], [np.nan, np.nan], [2, 5]]).mean, means)


def test_an_unknown_start_is_statsmodels_diffuse_one():
    pytest.importorskip("statsmodels")
    page = run(PORTS["statsmodels"][0])
    page["ss"].ssm.initialize_diffuse()
    theirs, known = page["ss"].smooth([]), page["model"]
    ours = km.smooth(km.Model(km.Gaussian([0, 0], std=np.inf), known.motion, known.sensor), page["y"])
    assert_allclose(ours.mean, theirs.smoothed_state.T)
    assert_allclose(ours.loglik, theirs.llf_obs[theirs.nobs_diffuse :].sum())
