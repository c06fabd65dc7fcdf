"""Dask arrays and frames give what a local run gives, lazily. These use Dask's threads; no cluster is started."""

import pickle
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kalmanac as km

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")

S, T = 7, 12
RNG = np.random.default_rng(0)
Y = np.where(RNG.random((S, T)) < 0.1, np.nan, RNG.normal(size=(S, T)).cumsum(axis=1))
TIMES, PUSH = RNG.uniform(0.5, 1.5, (S, T)).cumsum(axis=1), RNG.normal(size=(S, T))
DATES = np.datetime64("2024-05-01") + (1000 * TIMES).astype("m8[ms]")
PRIOR = km.Gaussian(0.0, std=2.0)


def seen(x):
    return km.Gaussian(x, std=1.0)


WALK = km.Model(PRIOR, km.RandomWalk(diffusion=1.0), seen)
PUSHED = km.Model(PRIOR, lambda x, dt, t, push: km.Gaussian(x + push * dt + 0.1 * t, var=dt), seen)


def lazy(array, series=3):
    return da.from_array(array, chunks=(series, *array.shape[1:]))


def assert_same(path, local, names=("mean", "std", "var", "cov", "loglik")):
    arrays, wanted = ([getattr(each, name) for name in names] for each in (path, local))
    if local.space.size == local.space.dims:
        arrays, wanted = [*arrays, *path.interval(0.9)], [*wanted, *local.interval(0.9)]
    assert [x.shape for x in arrays] == [x.shape for x in wanted]
    for found, expected in zip(dask.compute(*arrays), wanted, strict=True):
        assert_allclose(found, expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("verb", [km.filter, km.smooth])
@pytest.mark.parametrize("chunks", [(3, T), (4, 5), ((2, 0, 5), (T,))])
def test_any_chunking_gives_the_local_result(verb, chunks):
    assert_same(verb(WALK, da.from_array(Y, chunks), gate=0.99), verb(WALK, Y, gate=0.99))


@pytest.mark.parametrize("wrap", [np.asarray, lambda x: lazy(x, 2)], ids=["numpy", "dask"])
@pytest.mark.parametrize(("t", "push"), [(TIMES, PUSH), (TIMES[0], PUSH[:1]), (DATES, PUSH), (DATES[0], PUSH)])
def test_times_and_inputs_are_shared_or_per_series(wrap, t, push):
    t0 = t[..., 0] - (t[..., 1] - t[..., 0])
    path = km.smooth(PUSHED, lazy(Y), wrap(t), inputs={"push": wrap(push)}, t0=t0)
    local = km.smooth(PUSHED, Y, t, inputs={"push": push}, t0=t0)
    assert_same(path, local)
    assert_array_equal(path.t.compute(), local.t)


def test_an_input_may_be_one_number():
    assert_same(*(km.filter(PUSHED, y, inputs={"push": 0.3}) for y in (lazy(Y), Y)))


class Pose(NamedTuple):
    place: np.ndarray
    turn: km.Rotation


def test_fields_named_sensors_and_streams():
    sensors = {
        "fix": lambda x, accuracy: km.Gaussian(x.place, std=accuracy),
        "tilt": lambda x: km.Gaussian((x.turn @ np.array([0.0, 0, 1]))[0], std=5.0),
    }
    prior = km.Gaussian(Pose(np.zeros(2), km.Rotation.from_rotvec([0, 0, 0.1])), std=0.3)
    model = km.Model(prior, lambda x, dt: km.Gaussian(x, var=0.01 * dt), sensors)

    def run(wrap):
        fixes = km.Stream(TIMES[1], wrap(np.stack([Y, PUSH], axis=-1)), accuracy=wrap(1 + PUSH**2))
        return km.filter(model, {"fix": fixes, "tilt": Y}, TIMES[0])

    path, local = run(lazy), run(np.asarray)
    for each in (lambda p: p, lambda p: p["place"], lambda p: p["turn"]):
        assert_same(each(path), each(local))
    assert_allclose(path["place"][4, -1].compute().mean, local["place"][4, -1].mean)


@pytest.mark.parametrize(
    "method",
    [
        km.Unscented,
        lambda: km.Particles(200, rng=1),
        lambda: km.Particles(200, rng=np.random.default_rng(1)),
        lambda: km.Ensemble(20, rng=1),
        lambda: km.Grid(np.linspace(-15, 15, 121)),
    ],
)
def test_every_method_gives_each_series_its_local_result(method):
    assert_same(km.smooth(WALK, lazy(Y), method=method()), km.smooth(WALK, Y, method=method()))


def test_what_a_method_adds_is_lazy_too():
    method = km.Particles(200, rng=1)
    assert_same(km.filter(WALK, lazy(Y), method=method), km.filter(WALK, Y, method=method), ["ess"])
    motions = [km.RandomWalk(diffusion=0.1), km.RandomWalk(diffusion=3.0)]
    model = km.Model(PRIOR, km.Switching(motions, [[0.9, 0.1], [0.1, 0.9]]), seen)
    assert_same(km.filter(model, lazy(Y)), km.filter(model, Y), ["mean", "modes"])


def test_an_unseeded_run_is_the_same_each_time_it_is_computed():
    mean = km.filter(WALK, lazy(Y), method=km.Ensemble(20)).mean
    assert_array_equal(mean.compute(), mean.compute())


def test_nothing_is_read_until_asked_and_one_pass_serves_all(monkeypatch):
    from kalmanac.distributed import trajectory

    reads, runs, run_on = [], [], trajectory.run_on
    monkeypatch.setattr(trajectory, "run_on", lambda *given: runs.append(1) or run_on(*given))
    spied = lambda x: lazy(x).map_blocks(lambda block: reads.append(1) or block, meta=x[:0])
    path = km.smooth(PUSHED, spied(Y), spied(TIMES), inputs={"push": spied(PUSH)})
    outputs = path.mean, path.std, path.cov, path.loglik, *path.interval()
    assert "7 series of 12 rows" in repr(path) and not reads
    dask.compute(*outputs)
    assert len(runs) == 3


def test_later_changes_do_not_reach_a_lazy_result():
    noise, t = [1.0], TIMES.copy()
    path = km.filter(km.Model(PRIOR, WALK.motion, lambda x: km.Gaussian(x, std=noise[0])), lazy(Y), t)
    noise[0], t[:] = 9.0, 0
    assert_same(path, km.filter(WALK, Y, TIMES))


@pytest.mark.parametrize("series", [4, 6])
@pytest.mark.parametrize(("name", "value"), [("y", np.inf), ("t", -1.0), ("t", np.nan), ("push", np.nan)])
def test_errors_name_the_true_series(series, name, value):
    data = {"y": Y.copy(), "t": TIMES.copy(), "push": PUSH.copy()}
    data[name][series, 5] = value
    with pytest.raises(km.DataError, match=f"row 5 of series {series}"):
        km.filter(PUSHED, lazy(data["y"]), data["t"], inputs={"push": data["push"]}).mean.compute()


@pytest.mark.parametrize(
    ("y", "t", "push", "message"),
    [
        (lazy(Y), TIMES[:3], PUSH, "y has 7 series"),
        (lazy(Y), TIMES[0, :5], PUSH, "12 rows, but there are 5 times"),
        (lazy(Y), TIMES, lazy(PUSH[:3]), r"give \(7, 12, ...\)"),
        (lazy(Y)[lazy(PUSH)[:, 0] > 0], None, PUSH, "compute_chunk_sizes"),
        (lazy(np.zeros((S, T, 2))), None, PUSH, "2 numbers in a reading"),
    ],
)
def test_wrong_shapes_are_refused_at_the_call(y, t, push, message):
    with pytest.raises(km.DataError, match=message):
        km.filter(PUSHED, y, t, inputs={"push": push})


def test_a_single_series_is_run_at_once():
    assert_array_equal(km.smooth(WALK, lazy(Y[0])).mean, km.smooth(WALK, Y[0]).mean)


def test_fit_sums_over_chunks_even_if_one_is_empty():
    def build(rate=km.Positive(0.5), noise=km.Positive(2.0)):
        return km.Model(PRIOR, km.RandomWalk(diffusion=rate), lambda x: km.Gaussian(x, var=noise))

    y = Y + PUSH
    y[:3] = np.nan
    found, local = km.fit(build, lazy(y), TIMES), km.fit(build, y, TIMES)
    assert found.converged and found.loglik == pytest.approx(local.loglik)
    assert found.params == pytest.approx(local.params, rel=1e-3)
    assert found.stderr == pytest.approx(local.stderr, rel=1e-2)
    with pytest.raises(km.DataError, match="no readings"):
        km.fit(build, lazy(y * np.nan))


def fleet(cars=5, rows=60):
    rng = np.random.default_rng(1)
    time = pd.Timestamp("2024-05-01") + pd.to_timedelta(np.arange(rows).repeat(cars), "s")
    level = (rng.normal(size=(rows, cars)).cumsum(axis=0) + rng.normal(size=(rows, cars))).ravel()
    return pd.DataFrame({"time": time, "car": np.tile(np.arange(cars), rows), "level": level})


@pytest.mark.parametrize("options", [{}, {"every": 2.0, "noise": 1.0, "diffusion": 1.0}])
def test_tracks_that_span_partitions_are_smoothed_whole(options, monkeypatch):
    monkeypatch.setattr("kalmanac.jobs.smoothing.partitions.BATCH_ROWS", 120)
    frame = fleet()
    frame["late"] = frame["level"].where((frame["car"] == 1) & (frame.index >= 40))
    result = km.smooth_table(dd.from_pandas(frame, npartitions=3), by="car", **options)
    local = km.smooth_table(frame, by="car", **options)
    assert list(result.columns) == list(local.columns)
    ordered = lambda table: table.sort_values(["car", "time"], ignore_index=bool(options))
    pd.testing.assert_frame_equal(ordered(result.compute()), ordered(local), rtol=1e-6)


@pytest.mark.parametrize("partitions", [1, 4])
def test_tracks_that_share_a_fit_share_it_whatever_the_partitions(partitions):
    frame = fleet(cars=20)
    frame["car"] = frame["car"].astype("string[pyarrow]").replace("7", pd.NA)
    found = km.smooth_table(dd.from_pandas(frame, npartitions=partitions), by="car").compute()
    pd.testing.assert_frame_equal(found, km.smooth_table(frame, by="car"))


def test_a_frame_of_positions_with_a_time_index():
    frame = fleet(cars=2).set_index("time")
    frame = frame.assign(lat=50 + 1e-5 * frame["level"], lon=8 + 1e-5 * np.arange(len(frame)), ele=frame["level"])
    found = km.smooth_table(dd.from_pandas(frame, npartitions=2), by="car").compute()
    ordered = lambda table: table.sort_values("car", kind="stable")
    pd.testing.assert_frame_equal(ordered(found), ordered(km.smooth_table(frame, by="car")), rtol=1e-6)


def test_a_frame_needs_tracks_and_a_bad_row_is_shown():
    frame = fleet().astype({"time": str})
    with pytest.raises(km.DataError, match="by="):
        km.smooth_table(dd.from_pandas(frame, npartitions=2))
    frame.loc[290, "time"] = "2024-13-45 00:00:00"
    with pytest.raises(km.DataError, match="2024-13-45"):
        km.smooth_table(dd.from_pandas(frame, npartitions=2), by="car").compute()


def test_dask_is_not_imported_unless_asked_for():
    code = (
        "import sys, kalmanac as km, kalmanac.cli\n"
        "km.filter(km.Model(km.Gaussian(0.0, std=1), None, lambda x: km.Gaussian(x, std=1)), [1, 2])\n"
        "assert not {'dask', 'distributed'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_lazy_result_works_after_it_is_pickled():
    expected, path = km.smooth(WALK, Y, TIMES), km.smooth(WALK, lazy(Y), TIMES)
    assert_array_equal(path.t, TIMES)
    again = pickle.loads(pickle.dumps(path))
    assert_same(again, expected)
    first = pickle.loads(pickle.dumps(path.to_delayed()[0])).compute()
    assert_allclose(first.predicted.mean[0], expected.predicted.mean[0])
