import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # before NumPy loads: threads only slow small matrices down

import tempfile
from pathlib import Path

import pytest


def pytest_configure(config):
    """One fresh cache of kernels for the whole run, which its workers and commands share."""
    if "KALMANAC_CACHE" not in os.environ:
        folder = tempfile.TemporaryDirectory()
        os.environ["KALMANAC_CACHE"] = folder.name
        config.add_cleanup(folder.cleanup)


@pytest.fixture(scope="session")
def recordings():
    """The folder of public recordings, which is never part of the project."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public recordings are not beside this checkout")
    return folder
