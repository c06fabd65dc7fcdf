"""Generated code checks no bounds, so nothing about an array, a thread or a fork may reach it unchecked."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from specimens import both_verbs, close, run_script, same_path, track, vehicle, walk

import kalmanac as km
from kalmanac import Gaussian

quick = settings(max_examples=100, deadline=None, derandomize=True, database=None)
REFUSAL = (km.DataError, km.ModelError)
STEERED = km.Model(
    Gaussian(np.zeros(2), var=4),
    lambda x, dt, u: Gaussian(x + dt * np.array([[1, 2], [3, 4]]) @ u, var=dt),
    lambda x: Gaussian(x, var=[2, 3]),
)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def in_records(array):
    records = np.zeros(array.shape, [("flag", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


LAYOUTS = [
    np.ascontiguousarray,
    np.asfortranarray,
    lambda array: np.flip(np.flip(array).copy()),
    lambda array: array.repeat(3, axis=-1)[..., ::3],
    lambda array: array.repeat(2, axis=0)[::2],
    lambda array: array.astype(object),
    np.ma.array,
    np.ndarray.tolist,
    read_only,
    unaligned,
    in_records,
]
DTYPES = ["<f8", ">f8", "<f4", ">f4", "f2", "g", "<i8", ">i8", ">i2", "u1"]
disguises = st.builds(
    lambda layout, dtype: lambda array: layout(array.astype(dtype)), st.sampled_from(LAYOUTS), st.sampled_from(DTYPES)
)
shapes = arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3)


def whole_numbers(*rows):
    """Readings, times and inputs that every dtype holds exactly."""
    rng = np.random.default_rng(rows)
    y, u = rng.integers(0, 100, (2, *rows, 2)).astype(float)
    return y, rng.integers(0, 4, rows).cumsum(axis=-1).astype(float), u


@both_verbs
@quick
@given(arrays.array_shapes(max_dims=2, max_side=11), disguises, disguises, disguises)
def test_layout_and_dtype_change_nothing(verb, rows, as_y, as_t, as_u):
    y, t, u = whole_numbers(*rows)
    same_path(verb(STEERED, as_y(y), as_t(t), inputs={"u": as_u(u)}), verb(STEERED, y, t, inputs={"u": u}), 0)


@quick
@given(disguises, disguises)
def test_layout_and_dtype_change_nothing_live(as_reading, as_input):
    live, plain, u, z = km.Live(STEERED), km.Live(STEERED), np.array([3.0, 5.0]), np.array([7.0, 2.0])
    for _ in range(2):  # a second call may take a faster route than the first
        live.predict(u=as_input(u))
        live.update(as_reading(z))
        plain.predict(u=u)
        plain.update(z)
    close(live.mean, plain.mean, 0)


@quick
@given(disguises)
def test_layout_and_dtype_change_nothing_in_a_model(disguise):
    def run(form):
        mean, A, cov = form(np.array([2, 3])), form(np.array([[2, 3], [4, 5]])), form(np.array([[70, 2], [2, 90]]))
        return km.filter(km.Model(Gaussian(mean, cov=cov), km.Linear(A, cov=cov), km.Linear(A, std=mean)), np.eye(2))

    same_path(run(disguise), run(np.ndarray.tolist), 0)


@both_verbs
def test_broadcast_views_and_the_arguments_are_left_alone(verb):
    y, t, u = whole_numbers(5)
    y[2, 0] = np.nan
    views = [np.broadcast_to(array, (6, *array.shape)) for array in (y, t, u)]
    copies = [view.copy() for view in views]
    same_path(verb(STEERED, *views[:2], inputs={"u": views[2]}), verb(STEERED, *copies[:2], inputs={"u": copies[2]}), 0)
    np.testing.assert_equal(copies, views)


@both_verbs
@settings(quick, max_examples=300)
@given(st.data())
def test_any_shapes_are_either_the_documented_ones_or_refused(verb, data):
    rows = data.draw(arrays.array_shapes(max_dims=2, min_side=0, max_side=3))
    y, t, u = (data.draw(st.just(right) | shapes) for right in [(*rows, 2), rows, (*rows, 2)])
    run = lambda: verb(STEERED, np.ones(y), np.ones(t), inputs={"u": np.ones(u)})
    input_rows = [y[:-1], (1, y[1])] if len(y) == 3 else [y[:-1]]
    if len(y) not in (2, 3) or y[-1] != 2 or t not in (y[:-1], y[-2:-1]) or u[: len(y) - 1] not in input_rows:
        with pytest.raises(REFUSAL):
            run()
    elif u[len(y) - 1 :] == (2,) and 0 not in y:
        assert run().mean.shape == y


@both_verbs
@pytest.mark.parametrize("shape", [(0, 2), (0, 5, 2), (3, 0, 2)])
def test_no_rows_are_refused(verb, shape):
    with pytest.raises(km.DataError):
        verb(vehicle(), np.empty(shape))


@quick
@given(shapes.filter(lambda shape: shape != (2,)))
def test_live_refuses_every_other_shape(shape):
    live = km.Live(STEERED)
    live.predict(u=np.ones(2))
    live.update(np.ones(2))
    with pytest.raises(REFUSAL):
        live.update(np.ones(shape))
    with pytest.raises(REFUSAL):
        live.predict(u=np.ones(shape))


@both_verbs
@quick
@given(arrays.arrays(float, 6, elements=st.floats()), arrays.arrays(float, 6, elements=st.floats()))
def test_no_numbers_make_a_nan_come_back_silently(verb, y, t):
    try:
        path = verb(walk(), y, np.sort(t))
    except REFUSAL:
        assert (abs(y) > 1e100).any() or not (abs(t) < 1e100).all()  # ordinary numbers and gaps are taken
    else:
        assert np.isfinite(path.mean).all() and (path.var >= 0).all() and not np.isnan(path.loglik)


@pytest.fixture
def eager_threads():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(4) as pool:
        yield pool
    sys.setswitchinterval(interval)


def test_threads_may_compile_and_run_at_once(eager_threads):
    y, t = track(9, 200)

    def run(job):
        sensor = lambda s: Gaussian(s.position + s.velocity ** (1 + job % 3) / 1e3, var=2.0 + job)
        return km.smooth(km.Model(vehicle().prior, vehicle().motion, sensor), y, t)

    for job, path in enumerate(list(eager_threads.map(run, range(24)))):
        same_path(path, run(job), 0)


def test_filters_of_one_model_in_several_threads_keep_apart(eager_threads):
    model = vehicle()

    def run(seed):
        live = km.Live(model)
        for reading, time in zip(*track(1000, seed=seed), strict=True):
            live.update(reading, t=time)
        return live.loglik

    assert list(eager_threads.map(run, range(4))) == [run(seed) for seed in range(4)]


def test_one_filter_shared_by_threads_loses_no_reading(eager_threads):
    live = km.Live(km.Model(Gaussian(0.0, std=np.inf), None, lambda x: Gaussian(x, var=1)))
    list(eager_threads.map(lambda value: [live.update(value) for _ in range(2000)], [1.0, 2.0, 3.0, 4.0]))
    close([live.mean, 1 / live.belief.var], [2.5, 8000])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_runs_and_compiles_even_if_the_parent_was_compiling():
    script = """
import multiprocessing, threading
import kalmanac as km
from specimens import track, vehicle, walk

y, t = track(1000, 200)
def work(power):
    model = km.Model(walk().prior, None, lambda x: km.Gaussian(x + x**power, var=1))
    return float(km.smooth(vehicle(), y, t).loglik.sum() + km.filter(model, [0.1]).loglik)

work(2)
busy = threading.Thread(target=lambda: [work(power) for power in range(10, 20)])
busy.start()
with multiprocessing.get_context("fork").Pool(3) as pool:
    found = pool.map_async(work, [3, 4, 5]).get(timeout=60)
busy.join()
print(found == [work(power) for power in (3, 4, 5)])"""
    assert run_script(script).split() == ["True"]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_ctrl_c_stops_a_long_run_and_leaves_the_library_usable():
    """Left alone, each of these runs would take ten seconds or more. Times are CPU time, so that load is no matter."""
    script = """
import os, resource, signal
import numpy as np, kalmanac as km

def motion(x):
    for _ in range(100):
        x = np.sin(x) + 0.5
    return km.Gaussian(x, var=1)

def build(noise=km.Positive(1.0)):
    return km.Model(km.Gaussian(0.0, var=1), motion, lambda x: km.Gaussian(x, var=noise))

resource.setrlimit(resource.RLIMIT_CPU, (35, 35))
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGVTALRM, lambda *_: signal.raise_signal(signal.SIGINT))
km.filter(build(2.0), np.ones(1000))
km.smooth(build(2.0), np.ones((16, 5)))
for verb, model, series in [(km.filter, build(2.0), ()), (km.smooth, build(2.0), (16,)), (km.fit, build, ())]:
    y, start = np.zeros(6_400_000).reshape(*series, -1), os.times().user
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.6 if verb is km.fit else 0.3)
    try:
        verb(model, y)
    except KeyboardInterrupt:
        print("stopped" if os.times().user - start < 4 else "late")
print(km.filter(build(1.0), [4.0]).mean[0])"""
    assert run_script(script).split() == ["stopped"] * 3 + ["2.0"]
