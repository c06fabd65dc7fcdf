"""Memory grows with the result, which keeps one copy of the data, and with nothing else."""

import gc
import sys
import threading
import weakref

import numpy as np
import pytest
from specimens import bytes_kept, run_script, track, vehicle

import kalmanac as km

PEAK = """
import re, sys
import numpy as np, kalmanac as km
from oracle import random_system
from specimens import linear_model, vehicle, walk

def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])

name, rows = sys.argv[1], int(sys.argv[2])
models = {"walk": (walk(), 1), "vehicle": (vehicle(), 2), "large": (linear_model(random_system(0, 13, 7)), 7)}
model, width = models[name]
y, t = np.ones((rows, width)), np.arange(rows, dtype=float)
for verb in (km.filter, km.smooth):
    verb(model, y[:9], t[:9])
before = peak()
for verb in (km.filter, km.smooth):  # the leaner first, since the peak never falls
    path = verb(model, y, t)
    assert np.isfinite(path.loglik)
    result = path.mean.nbytes + path.cov.nbytes
    print((peak() - before - y.nbytes - t.nbytes) / result)
    del path"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize(("model", "rows"), [("walk", 5_000_000), ("vehicle", 500_000), ("large", 50_000)])
def test_peak_memory_as_a_multiple_of_the_result(model, rows, monkeypatch):
    monkeypatch.setenv("KALMANAC_CACHE", "off")  # so that the short runs bring the compiler into memory
    filtered, smoothed = map(float, run_script(PEAK, model, rows).split())
    assert filtered <= 1.1 and smoothed <= 3


def test_the_measure_of_memory_sees_a_leak_and_not_another_thread():
    kept = []

    def receive(k):
        thread = threading.Thread(target=lambda: kept.append(bytearray(100_000)))
        thread.start()
        thread.join()

    assert bytes_kept(receive, 5) < 20_000
    assert bytes_kept(lambda k: kept.append(object()), 200) > 2000


def test_a_live_filter_keeps_no_history():
    live, reading = km.Live(vehicle()), np.ones(2)
    assert bytes_kept(lambda k: live.update(reading, t=0.1 * k), 5000) < 20_000


def test_new_noise_values_leave_nothing_behind():
    y, t = track(50)
    assert bytes_kept(lambda k: km.smooth(vehicle(diffusion=0.3 + k / 997), y, t), 300) < 200_000


def test_memory_is_used_again_only_when_no_view_of_a_result_is_left():
    run = lambda value: km.filter(vehicle(), np.full((100_001, 2), value))
    kept = run(1.0).mean[5:][::2].view(np.int64)
    copy, address = kept.copy(), run(0.0).mean.ctypes.data
    again = run(7.0)
    assert (kept == copy).all() and not np.shares_memory(kept, again.mean)
    assert address == again.mean.ctypes.data


def test_tracing_keeps_none_of_the_callers_arrays_for_the_cycle_collector():
    def job():
        y = np.ones(5)
        km.filter(km.Model(km.Gaussian(0.0, var=1), None, lambda x: km.Gaussian(x if x > 0 else 2 * x, var=1)), y)
        return weakref.ref(y)

    gc.disable()
    try:
        assert job()() is None
    finally:
        gc.enable()
