"""Kernels kept on disk: a second process compiles nothing, and no state of the cache changes an answer."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from specimens import close, run_script

from kalmanac.compiler import disk

SCRIPT = """
import json, sys, numpy as np, kalmanac as km
from kalmanac.compiler import entry, jit

counts = dict(written=0, compiled=0)
def counted(name, function):
    def call(*arguments):
        counts[name] += 1
        return function(*arguments)
    return call
entry.module, jit._machine_code = counted("written", entry.module), counted("compiled", jit._machine_code)

bend, noise = getattr(np, sys.argv[1]), float(sys.argv[2])
motion = lambda x, dt: km.Gaussian(x + dt * bend(x) / 10, var=dt)
model = km.Model(km.Gaussian(0.0, var=1), motion, lambda x: km.Gaussian(x, var=noise))
method = km.Extended(iterations=1)
live = km.Live(model, method=method)
live.update(1.0)
live.predict()
live.update(2.0)
print(json.dumps([counts, [float(km.filter(model, [1.0, 2.0], method=method).mean[-1]), float(live.mean)]]))
"""


def run(bend="sin", noise=2.0):
    """How many programs a fresh process wrote and compiled, once its answers are found right."""
    counts, means = json.loads(run_script(SCRIPT, bend, noise))
    mean, var = 1 / (1 + noise), noise / (1 + noise)
    slope = 1 + {"sin": np.cos(mean), "exp": np.exp(mean)}[bend] / 10
    mean, var = mean + getattr(np, bend)(mean) / 10, slope**2 * var + 1
    close(means, [mean + (2 - mean) * var / (var + noise)] * 2)
    return counts


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("KALMANAC_CACHE", str(tmp_path))
    return tmp_path / "kernels"


def test_racing_processes_leave_a_cache_that_serves_other_numbers_but_not_another_function(folder):
    with ThreadPoolExecutor() as pool:
        assert sum(counts["compiled"] for counts in pool.map(run, ["sin"] * 3))
    assert run(noise=3.0) == {"written": 0, "compiled": 0}
    assert run("exp")["compiled"]


def test_damaged_entries_are_compiled_again_and_replaced(folder):
    first = run()
    for number, path in enumerate(sorted(folder.glob("*/*"))):
        data = path.read_bytes()
        path.write_bytes([b"", data[:-9], data[:-1] + bytes([data[-1] ^ 1])][number % 3])
    assert run() == first
    assert not run()["written"]


def test_another_processor_shares_nothing(folder, monkeypatch):
    first = run()
    monkeypatch.setenv("KALMANAC_CPU", "generic")
    assert run() == first


def test_an_edit_to_a_users_own_method_is_seen(folder):
    source = """
import sys, kalmanac as km
class Doubting(km.Extended):
    def approximate(self, function, mean, belief):
        return super().approximate(function, mean + float(sys.argv[1]), belief)
model = km.Model(km.Gaussian(1.0, var=1), None, lambda x: km.Gaussian(x * x, var=1))
print(km.filter(model, [4.0], method=Doubting(iterations=1)).var[0])"""
    close([float(run_script(source, shift)) for shift in (0, 1)], [1 / 5, 1 / 17])


def test_an_entry_under_another_name_is_not_read(folder):
    one, other = "a" * 40, "a" * 39 + "b"
    disk.store(one, b"code")
    (folder / "a" / other).write_bytes((folder / "a" / one).read_bytes())
    assert (disk.load(one), disk.load(other)) == (b"code", None)


@pytest.mark.skipif(os.name == "nt", reason="modes are Unix's")
def test_a_folder_that_others_can_open_is_left_alone(folder):
    disk.store(name := disk.digest("x"), 1)
    assert folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o777)
    assert disk.load(name) is None


@pytest.mark.parametrize("setting", ["off", "0", "file/below"])
def test_a_cache_that_is_off_or_cannot_be_made_keeps_nothing(setting, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    monkeypatch.setenv("KALMANAC_CACHE", setting)
    disk.store(name := disk.digest("x"), 1)
    assert disk.load(name) is None
    assert os.listdir() == ["file"]


def test_a_full_disk_leaves_no_part_of_an_entry(folder, monkeypatch):
    def half(path, data):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("pathlib.Path.write_bytes", half)
    disk.store(disk.digest("x"), 1)
    assert not list(folder.glob("*/*"))


def test_past_its_size_the_entries_used_longest_ago_go(folder, monkeypatch):
    monkeypatch.setattr(disk, "MOST_BYTES", 16 * 50_000)
    names = [f"a{number:039}" for number in range(4)]
    for age, name in enumerate(names[:3]):
        disk.store(name, bytes(10_000))
        os.utime(folder / "a" / name, (age, age))
    disk.load(names[0])
    disk.store(names[3], bytes(10_000))
    assert [disk.load(name) is not None for name in names] == [True, False, True, True]


def test_a_shelf_is_seldom_listed_and_never_outgrows_its_size(folder, monkeypatch):
    listings, make_room = [], disk._make_room
    monkeypatch.setattr(disk, "MOST_BYTES", 16 * 400_000)
    monkeypatch.setattr(disk, "_make_room", lambda shelf: listings.append(shelf) or make_room(shelf))
    for number in range(60):
        disk.store(f"a{number:039}", bytes(6000))
        assert sum(path.stat().st_size + 4096 for path in folder.glob("a/*")) <= 400_000
    assert len(listings) <= 12 and len(os.listdir(folder / "a")) > 30


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have other folders")
def test_by_default_it_is_in_the_users_folder_for_caches(tmp_path, monkeypatch):
    monkeypatch.setenv("KALMANAC_CACHE", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    disk.store(name := disk.digest("x"), 1)
    assert (tmp_path / "kalmanac" / "kernels" / name[0] / name).exists()
