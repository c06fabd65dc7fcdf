"""Every example runs compiled, draws its figure, and finds its simulated truth."""

import runpy
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
LIMITS = {
    "detector": 3.0,
    "gps_imu": 0.75,
    "lidar_radar": 0.2,
    "lorenz96": 0.2,
    "lost_robot": 0.5,
    "robot": 0.5,
    "sales": 3.0,
    "slam": 1.0,
    "sonar": 0.1,
    "traffic": 0.3,
    "train": 0.3,
    "tumbling": 0.02,
}
# The field of `path` that an example estimates, and its columns in `truth`. These are graded here as well.
ESTIMATED = {
    "gps_imu": ("position", slice(0, 3)),
    "lidar_radar": ("x", 0),
    "robot": ("x", 0),
    "slam": ("x", 0),
    "train": ("speed", 1),
    "tumbling": ("spin", slice(4, 7)),
}


def test_every_example_with_a_figure_is_checked_and_shown():
    assert {path.stem for path in ROOT.glob("examples/*.py") if "savefig" in path.read_text("utf-8")} == set(LIMITS)
    page = (ROOT / "docs/examples.md").read_text("utf-8")
    assert all(f"img/{name}.png" in page and (ROOT / f"docs/img/{name}.png").exists() for name in LIMITS)


@pytest.mark.parametrize("name", LIMITS)
def test_an_example_runs(name, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    found = runpy.run_path(str(ROOT / f"examples/{name}.py"))
    panels = [ax for ax in found["figure"].axes if ax.axison]
    plt.close("all")
    assert found["error"] < LIMITS[name]
    assert panels and all(ax.has_data() and np.isfinite(ax.dataLim.bounds).all() for ax in panels)
    assert plt.imread(f"{name}.png").std() > 0.01
    if name in ESTIMATED:
        field, columns = ESTIMATED[name]
        estimate = found["path"][field]
        errors = estimate.mean - found["truth"][:, columns]
        assert np.sqrt(np.mean(errors**2)) < LIMITS[name]
        assert 0.5 < np.sqrt(np.mean((errors / estimate.std) ** 2)) < 1.6  # the stated std is honest
