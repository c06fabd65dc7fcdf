"""Machine code lives exactly as long as it can be called, and the cache keeps what is in use."""

import gc
import sys
import threading
import traceback
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest
from specimens import run_script

from kalmanac.compiler import cache, jit
from kalmanac.compiler.callback import Callback
from kalmanac.compiler.entry import REFUSED
from kalmanac.compiler.graph import INT
from kalmanac.compiler.program import Program


def lookup(first):
    p = Program()
    p.result(1)[0] = 1.0 * p.table(first + np.arange(100))[p.number(INT)]
    return jit.compile_program(p)


def test_a_kernel_in_a_garbage_cycle_or_at_exit_can_still_be_called(monkeypatch):
    monkeypatch.setenv("PYTHONMALLOC", "debug")  # which overwrites what is freed
    script = """
import gc
from compiler.test_lifetimes import lookup

class Owner:
    def __init__(self, kernel):
        self.kernel, self.cycle = kernel, self

    def __del__(self):
        survivors.append(self.kernel)
        print(self.kernel(7)[0])

survivors = []
Owner(lookup(100))
gc.collect()
for first in range(3):
    cycle = [lookup(first)]
    cycle.append(cycle)
    gc.collect()
print(survivors.pop()(8)[0])
last = Owner(lookup(200))"""
    assert run_script(script).split() == ["107.0", "108.0", "207.0"]


def test_code_that_nothing_can_call_is_freed():
    gc.collect()
    staying = lookup(5)
    loaded = len(jit._loaded)
    for first in range(5):
        lookup(first)
    assert len(jit._loaded) <= loaded + 1 and staying(1) == 6


def test_a_callback_s_traceback_holds_none_of_the_kernel_s_memory():
    callback, p = Callback(lambda x: 1 / 0), Program()
    p.result(1).write(p.call_back(p.number(), [1.0], 1))
    assert np.isnan(jit.compile_program(p)(callback.handle))
    held = [x for frame, _ in traceback.walk_tb(callback.error.__traceback__) for x in frame.f_locals.values()]
    assert [x.flags.owndata for x in held if isinstance(x, np.ndarray)] == [True]


def doubling():
    p = Program()
    p.result(4).write([2.0 * x for x in p.array("x", (4,)).read()])
    return jit.compile_program(p)


@pytest.mark.parametrize("hold", [lambda x: x, lambda x: x[:], memoryview, np.from_dlpack])
def test_a_result_that_anything_still_holds_is_never_filled_again(hold):
    double = doubling()
    held = [hold(double(np.full(4, 1.0 * k))) for k in range(6)]
    assert [x[0] for x in held] == [0, 2, 4, 6, 8, 10]


SPOILERS = {
    "read-only": lambda x: x.setflags(write=False),
    "shorter": lambda x: x.resize(1, refcheck=False),
    "a matrix": lambda x: x.resize(4, 1, refcheck=False),
    "integers": lambda x: x.__setstate__(np.arange(4).__reduce__()[2]),
}


@pytest.mark.parametrize("spoil", SPOILERS.values(), ids=list(SPOILERS))
def test_a_result_that_was_altered_is_never_filled_again(spoil):
    double = doubling()
    spoil(double(np.ones(4)))
    result = double(np.arange(4.0))
    assert result.tolist() == [0, 2, 4, 6] and result.dtype == float and result.flags.writeable


def test_only_a_result_that_is_wholly_let_go_is_filled_again():
    double, x = doubling(), np.ones(4)
    place = id(double(x))
    elsewhere = np.empty(4)  # which would take its place, had it been freed
    assert id(double(x)) == place != id(elsewhere)
    weak = weakref.ref(double(x))
    assert double(x) is not weak()


@pytest.fixture
def small_cache(monkeypatch):
    monkeypatch.setattr(cache, "_kept", {})
    monkeypatch.setattr(cache, "MOST_KEPT", 3)


def test_the_least_recently_used_is_let_go(small_cache):
    built = []
    for key in "abcadabc":
        cache.kept(key, lambda key=key: built.append(key))
    assert "".join(built) == "abcdbc"


def test_threads_that_want_one_thing_build_it_once(small_cache):
    barrier = threading.Barrier(4)

    def want(_):
        barrier.wait()
        return cache.kept("key", lambda: lookup(0))

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(want, range(4)))) == 1


class Parts(NamedTuple):
    vector: np.ndarray
    number: float


def test_several_results_come_in_a_tuple_like_the_example_and_none_leaks():
    p = Program(returns_tuple=True)
    x = p.number()
    p.result(2).write([x, 2 * x])
    p.result().write(3 * x)
    p.stop(x < 0, 7)
    split, example = jit.compile_program(p), Parts(None, None)
    first, plain = split(example, 1.0), split((), 2.0)
    assert (type(first), type(first.number), type(plain)) == (Parts, np.float64, tuple)
    assert (first.vector.tolist(), first.number, plain[1]) == ([1, 2], 3, 6)
    assert split([], 1.0) == split(Parts, 1.0) == REFUSED
    counts = sys.getrefcount(Parts), sys.getallocatedblocks()
    for _ in range(1000):
        assert split(example, 1.0).number == 3 and split(example, -1.0) == 7
    counts_now = sys.getrefcount(Parts), sys.getallocatedblocks()
    assert counts_now[0] == counts[0] and counts_now[1] < counts[1] + 100
