import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # before NumPy loads: threads only slow small matrices down

import gc
from pathlib import Path

import pytest

gc.set_threshold(100_000)  # tracing makes many small objects, and searching them took a tenth of the time
os.environ.setdefault("KALMANAC_CACHE", str(Path(__file__).parents[1] / ".pytest_cache" / "kalmanac"))


@pytest.fixture(scope="session")
def recordings():
    """The folder of public recordings, which is never part of the project."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public recordings are not beside this checkout")
    return folder
