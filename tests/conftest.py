import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # before NumPy loads: threads only slow small matrices down
# For the workers: glibc would hand each large block back to the system, and fault it in again for the next test.
os.environ.setdefault("MALLOC_TRIM_THRESHOLD_", str(1 << 29))
os.environ.setdefault("MALLOC_MMAP_THRESHOLD_", str(1 << 25))

import gc
from pathlib import Path

import numpy as np
import pytest

from kalmanac.compiler import cache, jit

gc.set_threshold(100_000)  # tracing makes many small objects, and searching them took a tenth of the time
os.environ.setdefault("KALMANAC_CACHE", str(Path(__file__).parents[1] / ".pytest_cache" / "kalmanac"))

_KERNELS = {0: {}, jit.EFFORT: {}}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Most tests spend their time compiling, so they ask least of LLVM. `test_portability` shows the bits are equal."""
    effort = jit.EFFORT if item.get_closest_marker("optimised") else 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jit, "EFFORT", effort)
        patch.setattr(cache, "_kept", _KERNELS[effort])
        return (yield)


@pytest.fixture(autouse=True)
def _same_draws_in_any_order(request):
    """A module's generators are put back after each test, since workers share out the tests differently each time."""
    found = [x.bit_generator for x in vars(request.module).values() if type(x) is np.random.Generator]
    states = [each.state for each in found]
    yield
    for each, state in zip(found, states, strict=True):
        each.state = state


@pytest.fixture(scope="session")
def recordings():
    """The folder of public recordings, which is never part of the project."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public recordings are not beside this checkout")
    return folder
