"""A result belongs to its run: nothing that is edited afterwards changes what it gives."""

import pickle

import numpy as np
import pandas as pd
import pytest
from specimens import may_be_slow, opaque, pushed_walk, track, vehicle, walk

import kalmanac as km

METHODS = {
    "extended": km.Extended,
    "unscented": km.Unscented,
    "ensemble": lambda: km.Ensemble(20, rng=0),
    "particles": lambda: km.Particles(200, rng=0),
    "grid": lambda: km.Grid(np.linspace(-12, 12, 121)),
}
every_method = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)


def answers(path, times, inputs=None):
    """Copies of all that a result gives or computes on demand."""
    found = {
        "t": path.t,
        "mean": path.mean,
        "std": path.std,
        "cov": path.cov,
        "belief": path[1].mean,
        "at": path.at(times, inputs).mean,
        "forecast": path.forecast(times, inputs).std,
        "predicted": path.predicted.mean,
        "residual": path.innovations.residual,
        "reading": path.innovations.reading,
        "diagnosis": repr(path.diagnose()),
        "index": path.to_pandas().index,
        "index's name": str(path.to_pandas().index.name),
    }
    return {name: np.array(value) for name, value in found.items()}


@pytest.mark.parametrize("rows", [30, 140_000])
def test_arrays_may_be_edited_after_a_run(rows):
    y, u = np.random.default_rng(0).uniform(1, 2, (2, rows))
    t, t0 = np.arange(rows, dtype=float), np.array([-1.0])
    run = lambda y, t, u, t0: km.smooth(pushed_walk(), y, t, inputs={"push": u, "accuracy": u}, t0=t0)
    path, twin = run(y, t, u, t0), run(y.copy(), t.copy(), u.copy(), t0.copy())
    for array in (y, t, u, t0):
        array -= 7
    asked = [2.5, rows], {"accuracy": [1.0, 1.0]}
    np.testing.assert_equal(answers(path, *asked), answers(twin, *asked))
    np.testing.assert_equal(path.sample(1, rng=0), twin.sample(1, rng=0))


@every_method
def test_a_stream_may_be_edited_after_a_run(method):
    model = km.Model(walk().prior, walk().motion, lambda x, std=1.0: km.Gaussian(x, std=std))
    make = lambda: km.Stream(np.arange(25.0), np.sin(np.arange(25.0)), std=np.full(25, 2.0))
    stream = make()
    path, twin = (km.filter(model, each, method=method()) for each in (stream, make()))
    for array in (stream.t, stream.values, stream.inputs["std"]):
        array += 3
    inputs = {"std": [1.0, 1.0]}
    np.testing.assert_equal(answers(path, [2.5, 30], inputs), answers(twin, [2.5, 30], inputs))


@pytest.mark.parametrize("dtype", ["float64", "Float64", "float32"])
@pytest.mark.parametrize("kind", [pd.Series, pd.DataFrame])
def test_a_table_and_its_index_may_be_edited_after_a_run(kind, dtype):
    def make():
        days = np.arange(30).astype("M8[D]").astype("M8[s]")
        return days, kind(np.sin(np.arange(30.0)), pd.DatetimeIndex(days, name="day", copy=False), dtype=dtype)

    days, table = make()
    path, twin, times = km.smooth(walk(), table), km.smooth(walk(), make()[1]), days[3:5] + 60
    table.iloc[:9] = 5.0
    table.index.name = "renamed"
    days += 1000
    path.to_pandas().index.name = "renamed"
    np.testing.assert_equal(answers(path, times), answers(twin, times))


def test_the_times_that_were_asked_for_may_be_edited():
    times = np.array([0.5, 1.5])
    found = km.smooth(walk(), [1.0, 2, 3]).at(times)
    times += 1
    assert found.t.tolist() == [0.5, 1.5]


@pytest.mark.parametrize("method", [km.Extended, km.Unscented, METHODS["ensemble"]])
def test_the_arrays_of_a_model_may_be_edited_after_a_run(method):
    def make():
        arrays = np.array([0.5]), np.array([2.0]), np.array([0.5]), np.array([[1.0]]), np.array([0.1])
        mean, std, diffusion, matrix, offset = arrays
        sensor = km.Linear(matrix, std=std, offset=offset)
        return km.Model(km.Gaussian(mean, std=std), km.RandomWalk(diffusion=diffusion), sensor), arrays

    (model, arrays), y = make(), np.sin(np.arange(25.0))
    path, twin = (km.filter(each, y, method=method()) for each in (model, make()[0]))
    for array in (*arrays, model.prior.mean, model.motion.diffusion, model.sensor.offset):
        if array.flags.writeable:
            array *= 3
    np.testing.assert_equal(answers(path, [2.5, 30]), answers(twin, [2.5, 30]))


@pytest.mark.parametrize("shape", [(20,), (3, 20)])
def test_editing_what_a_result_hands_out_changes_nothing_that_it_computes_later(shape):
    y, t = track(*shape)
    path, twin = km.smooth(vehicle(), y, t), km.smooth(vehicle(), y, t)
    for array in (path.mean, path.cov, path.var, path.std, path.innovations.reading):
        array -= 1
    if path.t.flags.writeable:
        path.t[:] = 0

    def later(path):
        between, after = [t[..., -1].min() - 0.01], [99]
        parts = path.at(between), path.at(after), path.forecast(after), path.predicted
        return [[each.mean, each.cov] for each in parts], path.innovations.residual, path.sample(2, rng=0)

    np.testing.assert_equal(later(path), later(twin))


@every_method
def test_a_result_works_after_it_is_pickled(method):
    path = km.smooth(walk(), np.sin(np.arange(25.0)), method=method())
    unread, expected = pickle.dumps(path), answers(path, [2.5, 30])
    for data in (unread, pickle.dumps(path)):
        np.testing.assert_equal(answers(pickle.loads(data), [2.5, 30]), expected)
    again = lambda result: pickle.loads(pickle.dumps(result))
    for part in (path.at([2.5]), path.forecast([30]), path.predicted, path[3]):
        np.testing.assert_equal(again(part).std, part.std)
    np.testing.assert_equal(again(path.innovations).residual, expected["residual"])
    assert repr(again(path.diagnose())) == expected["diagnosis"]


def test_a_diagnosis_judges_the_sensor_that_the_run_read():
    heavy = False
    model = km.Model(walk().prior, None, lambda x: km.StudentT(x, scale=1, df=4) if heavy else km.Gaussian(x, std=1))
    y = np.random.default_rng(0).normal(size=400) + 30 * (np.arange(400) % 20 == 19)
    path = km.filter(model, y)
    heavy = True
    assert "readings are wild" in repr(path.diagnose())


@may_be_slow
def test_a_sensor_that_runs_as_python_is_refused_once_it_has_changed():
    gain = 1.0
    path = km.smooth(km.Model(walk().prior, walk().motion, lambda x: km.Gaussian(gain * opaque(x), std=1)), [1.0, 2])
    before, innovations = path.at([0.5]).mean, path.innovations
    gain = 2.0
    later = [lambda: path.at([0.5]), lambda: path.forecast([3]), lambda: path.predicted, lambda: path.sample(1)]
    for compute in (*later, path.diagnose, lambda: innovations.nis):
        with pytest.raises(km.ModelError, match="has changed since this run"):
            compute()
    gain = 1.0
    assert path.at([0.5]).mean == before
