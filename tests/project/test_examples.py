"""Every example runs compiled, draws its figure, and finds its simulated truth."""

import runpy
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).resolve().parents[2]
LIMITS = {
    "detector": 3.0,
    "gps_imu": 0.75,
    "lidar_radar": 0.2,
    "lorenz96": 0.2,
    "lost_robot": 0.5,
    "robot": 0.5,
    "sonar": 0.1,
    "traffic": 0.3,
    "train": 0.3,
    "tumbling": 0.02,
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
    plt.close("all")
    assert found["error"] < LIMITS[name]
    assert (tmp_path / f"{name}.png").stat().st_size > 10_000
