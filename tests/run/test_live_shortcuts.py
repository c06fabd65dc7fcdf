"""Every form of call gives what the full path and the batch filter give."""

import contextlib
import gc
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import NamedTuple

import numpy as np
import pytest
from specimens import bytes_kept, close, same_moments, walk

import kalmanac as km
from kalmanac import Gaussian

TEXTBOOK = km.Extended(iterations=1)  # while the default has a window open, calls are recorded and take no shortcut


def model():
    motion = lambda x, dt, push: Gaussian(x + dt * np.sin(x[::-1]) + dt * push, var=dt)
    return km.Model(Gaussian(np.zeros(2), var=1), motion, lambda x, accuracy: Gaussian(x, std=accuracy))


@pytest.mark.parametrize("rewind", [0, 4])
@pytest.mark.parametrize("form", [list, tuple, np.array, lambda z: np.array(z, float)])
def test_whole_numbers_and_sequences_are_taken_as_floats(form, rewind):
    y = np.random.default_rng(0).integers(-5, 5, (30, 2))
    live, push, nis = km.Live(model(), rewind=rewind), np.arange(30) // 2 % 3, []
    for k, reading in enumerate(y.tolist()):
        if k % 2 or not k:
            live.predict(to=k, push=int(push[k - 1]))
        nis.append(live.update(None if k == 9 else form(reading), t=k, accuracy=2).nis)
    y = np.where(np.arange(30)[:, None] == 9, np.nan, y)
    path = km.filter(model(), y, inputs={"push": push, "accuracy": np.full(30, 2)})
    same_moments(live.belief, path[-1])
    close(np.nan_to_num(nis, nan=-1), np.nan_to_num(path.innovations.nis, nan=-1))
    assert type(live.t) is float


def test_the_history_keeps_its_own_copy_of_a_reused_buffer():
    late, ordered, buffer = km.Live(model(), rewind=9), km.Live(model()), np.zeros(2)
    for live, times in ((late, [1, 2, 3, 5, 6, 7, 4]), (ordered, range(1, 8))):
        live.predict(to=0, push=1.0)
        for t in times:
            buffer[:] = t
            live.update(buffer, t=t, accuracy=float(t))
    same_moments(late.belief, ordered.belief)


@pytest.mark.parametrize("reading", [[1.0], [1.0, "2"], [1.0, [2.0]], [1.0, np.inf]], ids=str)
def test_a_bad_list_is_refused_after_good_ones(reading):
    live = km.Live(model(), rewind=5)
    for t in range(3):
        live.update([1.0, 2.0], t=t, accuracy=1.0, push=0.0)
    before = live.belief
    with pytest.raises(km.DataError, match="reading"):
        live.update(reading, t=3.0, accuracy=1.0)
    same_moments(live.belief, before)


@pytest.mark.parametrize("rewind", [0, 5])
def test_an_optional_input_counts_from_when_it_is_first_given(rewind):
    motion, sensor = lambda x, push=0.0: Gaussian(x + push, var=1), lambda x, push=0.0: Gaussian(x + push, var=1)
    live = km.Live(km.Model(Gaussian(0, var=1), motion, sensor), rewind=rewind)
    for _ in range(3):
        live.predict()
        assert live.update(0.0).residual == 0
    predict, update = live.predict, live.update  # methods that were put aside must follow too
    live.predict(push=1.0)
    live.predict()
    predict()
    assert live.mean == 3
    for call in (update, live.update, update, live.update):
        assert call(None).expected == 4


def test_a_sensor_s_own_optional_input_is_not_held():
    live = km.Live(km.Model(Gaussian(0, var=1), km.RandomWalk(diffusion=1), lambda x, b=0.0: Gaussian(x + b, var=1)))
    for _ in range(3):
        assert live.update(None).expected == 0
        assert live.update(None, b=2.0).expected == 2


@pytest.mark.parametrize("method", [None, km.Unscented(), km.Particles(50, rng=0), km.Ensemble(20, rng=0)], ids=repr)
def test_a_refused_call_does_not_fix_the_shape_of_its_inputs(method):
    live = km.Live(model(), method)
    with pytest.raises(km.DataError, match="reading"):
        live.update([1.0, 2.0, 3.0], accuracy=[1.0, 1.0])
    assert live.update([1.0, 2.0], accuracy=1.0).accepted


def fused(stepwise):
    def timed(x, t, dt, push, wind=0.0):
        return Gaussian(x + dt * (np.sin(x[::-1] + t) + push + wind), var=dt)

    def stepped(x, push, wind=0.0):
        return timed(x, 0.0, 0.5, push, wind)

    sensors = {
        "both": lambda x, wind=0.0: Gaussian(x + wind, var=1),
        "first": lambda x, t, push, accuracy=1.0: Gaussian(x[0] + push[1] + np.sin(t), std=accuracy),
    }
    return km.Model(Gaussian(np.zeros(2), var=1), stepped if stepwise else timed, sensors)


def any_call(rng, now, late):
    """A method's name and its arguments, in one of many forms, of which some are wrong."""
    pick = lambda *options: options[rng.integers(len(options))]
    pair = rng.normal(size=2)
    pairs = pair, pair, pair.tolist(), np.repeat(pair, 2)[::2], pair.astype("f4"), pair.astype(">f8"), (1, 2), [0] * 3
    span = pick(
        0.5, 0.5, 0.5, 0.5, np.float64(0.5), 1, 0.0, 0, 1e-14, -1e-14, 0.5 + 4e-7, 0.5 + 6e-7, -0.5, np.nan, np.inf
    )
    inputs = pick({}, {}, {"push": pick(*pairs)}, {"wind": pick(0.25, 1, np.float32(2), pair)} if late else {})
    if rng.random() < 0.3:
        places, keywords = pick(((), {}), ((span,), {}), ((), {"dt": span}), ((), {"to": now + span}))
        return "predict", places, keywords | inputs
    sensor = "".join(pick("both", "first"))  # not interned, as when read from a file
    reading = pick(*pairs, None, [np.nan, 1], pair * np.inf) if sensor == "both" else pick(*pair, 1, 0.5, None, [2.0])
    inputs |= pick({}, {}, {"accuracy": pick(2.0, 3, -1.0)}) | pick({}, {"t": now + span}, {"t": now + span})
    return (
        ("update", (reading, sensor), inputs)
        if rng.random() < 0.7
        else ("update", (reading,), inputs | {"sensor": sensor})
    )


def general_calls(live):
    """A list that grows with each call that the general path completes."""
    calls, commit = [], live._commit
    live._commit = lambda *arguments: calls.append(commit(*arguments)) or calls[-1]
    return calls


def outcome(live, name, places, keywords):
    try:
        innovation = getattr(live, name)(*places, **keywords)
    except (km.DataError, km.ModelError) as error:
        return type(error), live.t, live.loglik
    return innovation and repr(innovation.expected), live.t, type(live.t), live.loglik, *live.mean


@pytest.mark.parametrize(
    ("stepwise", "rewind", "t0", "method"),
    [
        (False, 0, 0, TEXTBOOK),
        (False, 2, 0, TEXTBOOK),
        (True, 0, 1.7e9, TEXTBOOK),
        (True, 2, 0, TEXTBOOK),
        (False, 0, 0, None),
    ],
)
def test_any_sequence_of_calls_gives_what_it_gives_without_shortcuts(stepwise, rewind, t0, method, monkeypatch):
    quick, full = (km.Live(fused(stepwise), method, rewind=rewind, t0=t0) for _ in range(2))
    monkeypatch.setattr(full._shortcuts, "learn", lambda *_, **__: None)
    rng, left_over, taken = np.random.default_rng(0), general_calls(quick), general_calls(full)
    for k in range(1500):
        call = any_call(rng, full.t, late=k > 700) if k else ("predict", (0.5,), {"push": [0, 0]})
        assert outcome(quick, *call) == outcome(full, *call), (k, call)
    assert quick.t > t0 + 50 and len(left_over) < len(taken) / (3 if method else 1)
    same_moments(quick.at(quick.t - rewind), full.at(quick.t - rewind))


@pytest.mark.parametrize("t0", [0.0, 1.7e9])
@pytest.mark.parametrize("stepwise", [False, True])
@pytest.mark.parametrize("rewind", [0, 1])
def test_usual_calls_stay_on_their_shortcuts(rewind, stepwise, t0, monkeypatch):
    live = km.Live(fused(stepwise), TEXTBOOK, t0=t0, rewind=rewind)
    for k in range(1, 100):
        if k == 4:
            monkeypatch.setattr(live, "_update", None)
        live.update([1, 2], "both", t=t0 + k / 1000, push=np.ones(2))
        live.update(0.5, "first", t=t0 + k / 1000, accuracy=2)
    assert live.t == t0 + 0.099


def test_datetimes_and_durations_take_shortcuts_and_numbers_are_still_refused(monkeypatch):
    start, second = np.datetime64("2024-01-01T00:00:00"), timedelta(seconds=1)
    dated, numbered = km.Live(walk(), t0=start), km.Live(walk())
    for k in range(1, 6):
        dated.predict(second)
        dated.update(1.0 * k, t=start + np.timedelta64(2 * k, "s"))
        numbered.predict(1.0)
        numbered.update(1.0 * k, t=2 * k)
        monkeypatch.setattr(dated, "_commit", None)
    with pytest.raises(km.DataError, match="must be datetimes"):
        dated.update(1.0, t=11.0)
    assert (dated.mean, dated.loglik) == (numbered.mean, numbered.loglik)


def test_shortcuts_rest_while_the_stepper_offers_no_kernels_and_come_back(monkeypatch):
    live, twin = km.Live(walk()), km.Live(walk())
    general = general_calls(live)

    def count():
        general.clear()
        for each in (live, twin):
            each.predict()
            each.update(1.0)
            each.predict()
        return len(general)

    assert [count(), count()] == [2, 0]
    with monkeypatch.context() as patch:
        patch.setattr(live._stepper, "shortcut", lambda *_: None)
        for each in (live, twin):
            each._predict(None, None, {})  # only the general path can bring such a change about
        assert [count(), count()] == [3, 3]
    assert [count(), count()] == [2, 0]
    assert (live.mean, live.loglik) == (twin.mean, twin.loglik)


class Mixed(NamedTuple):
    place: np.ndarray
    speed: float


def without_inputs(kind):
    """A model and its settings, for the calls that `Live` passes to kernels itself."""
    named = Gaussian(Mixed(np.zeros(2), 0.0), std=np.inf if kind == "diffuse" else 1)

    def motion(s, dt, noise=1.0):
        return Gaussian(Mixed(s.place + dt * s.speed * np.array([1, 0.5]), 0.9 * s.speed), var=noise * dt)

    calm, wild = lambda s, dt: motion(s, dt), lambda s, dt: motion(s, dt, 9.0)
    motions = {"stepwise": lambda s: motion(s, 0.5), "switching": km.Switching([calm, wild], [[0.9, 0.1], [0.2, 0.8]])}
    sensors = {"both": lambda s: Gaussian(s.place, var=1), "first": lambda s: Gaussian(s.place[0] + s.speed, var=2)}
    settings = {"gated": {"gate": 0.7}, "unscented": {"method": km.Unscented()}}
    return km.Model(named, motions.get(kind, calm), sensors), settings.get(kind, {})


@pytest.mark.parametrize("kind", ["plain", "diffuse", "stepwise", "switching", "gated", "unscented"])
def test_any_sequence_of_calls_without_inputs_gives_what_it_gives_without_shortcuts(kind, monkeypatch):
    model, settings = without_inputs(kind)
    quick, full = (km.Live(model, **settings) for _ in range(2))
    monkeypatch.setattr(full._shortcuts, "learn", lambda *_, **__: None)
    monkeypatch.setattr(full._stepper, "shortcut", lambda *_: None)
    rng, left_over, taken = np.random.default_rng(0), general_calls(quick), general_calls(full)
    for k in range(600):
        name, places, keywords = any_call(rng, full.t, late=False) if k else ("predict", (0.5,), {})
        call = name, places, {key: x for key, x in keywords.items() if key not in ("push", "accuracy")}
        np.testing.assert_equal(outcome(quick, *call), outcome(full, *call), str((k, call)))
        if k % 50 == 49:
            close(quick.belief.cov, full.belief.cov)
            assert repr(quick.belief) == repr(full.belief)
            assert repr(quick.mean) == repr(full.mean) == repr(pickle.loads(pickle.dumps(quick)).mean)
    assert quick.t > 20 and len(left_over) < len(taken) / 3


@pytest.mark.parametrize("timed", [False, True])
def test_an_innovation_outlives_its_reading_s_buffer_and_later_calls(timed):
    model, _ = without_inputs("plain")
    y, buffer, live, innovations = np.random.default_rng(0).normal(size=(9, 2)), np.zeros(2), km.Live(model), []
    for t, buffer[:] in enumerate(y):
        if not timed:
            live.predict(to=t)
        innovations.append(live.update(buffer, "both", t=t if timed else None))
    expected = km.filter(km.Model(model.prior, model.motion, model.sensors["both"]), y).innovations
    close([each.residual for each in innovations], expected.residual)


def test_a_state_that_is_no_vector_takes_the_general_path_and_shortcuts_come_back(monkeypatch):
    live, twin = km.Live(walk()), km.Live(walk())
    stepper, general = live._stepper, general_calls(live)

    def count():
        general.clear()
        for each in (live, twin):
            each.update(1.0, t=each.t + 1)
        assert live.mean == twin.mean and repr(live.belief) == repr(twin.belief)
        return len(general)

    def on_lists(method):
        def wrapped(state, *rest):
            found = method(np.array(state), *rest)
            return found.tolist() if type(found) is np.ndarray else found

        return wrapped

    assert [count(), count(), count()] == [1, 0, 0]
    with monkeypatch.context() as patch:
        for name in ("predict", "update", "reported_mean", "belief"):
            patch.setattr(stepper, name, on_lists(getattr(stepper, name)))
        patch.setattr(stepper, "shortcut", lambda *_: None)
        live._now.state = live._now.moment().state.tolist()
        assert [count(), count()] == [1, 1]
    live._now.state = np.array(live._now.state)
    assert [count(), count()] == [1, 0]


def test_a_debugger_sees_every_call():
    live, seen = km.Live(walk()), []
    sys.setprofile(lambda frame, event, _: event == "call" and seen.append(frame.f_code))
    try:
        for _ in range(5):
            live.predict()
            live.update(1.0)
    finally:
        sys.setprofile(None)
    assert seen.count(km.Live.predict.__code__) == seen.count(km.Live.update.__code__) == 5


def test_calls_that_python_refuses_are_still_refused():
    live = km.Live(model())
    for t in range(3):
        live.predict(1.0, push=0.0)
        live.update(np.ones(2), t=t + 1.0, accuracy=1.0)
    for call in (
        lambda: live.predict(1.0, None, 0.0),
        lambda: live.predict(1.0, dt=1.0, push=0.0),
        lambda: live.update(t=4.0, accuracy=1.0),
        lambda: live.update(np.ones(2), None, 4.0, accuracy=1.0),
    ):
        with pytest.raises(TypeError):
            call()
    assert live.t == 3


def test_shortcuts_neither_leak_nor_drop_references():
    live, push, reading, wrong = km.Live(fused(False), TEXTBOOK), np.ones(2), np.ones(2), np.ones(3)

    def calls(k):
        live.predict(1, push=push)
        live.update(reading, "both", t=live.t)
        live.update(2, "first", t=live.t + 1, accuracy=2.0)
        for bad in (wrong, reading * np.inf):  # one raises inside the shortcut, and one is handed back
            with contextlib.suppress(km.DataError):
                live.update(bad, "both", t=live.t + 1)

    def references():
        gc.collect()
        return [sys.getrefcount(x) for x in (push, reading, wrong)]

    for k in range(100):
        calls(k)
    before = references()
    assert bytes_kept(calls, 200) < 2000  # the smallest object, lost each time, would pass the limit
    assert references() == before


def test_no_reading_is_lost_between_threads_when_the_kernel_lets_them_run():
    live = km.Live(km.Model(Gaussian(np.zeros(40), var=1), None, lambda x: Gaussian(x, var=1)))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: [live.update(np.ones(40)) for _ in range(333)], range(3)))
    close(live.belief.std, np.full(40, 1000**-0.5))


def test_a_row_is_a_whole_gaussian():
    path = km.filter(model(), np.ones((5, 2)), inputs={"push": np.ones(5), "accuracy": np.ones(5)})
    row, plain = pickle.loads(pickle.dumps(path[3])), Gaussian(path.mean[3], cov=path.cov[3])
    same_moments(row.fuse(row), plain.fuse(plain))
    assert repr(row) == repr(plain) and row.logpdf([0, 1]) == plain.logpdf([0, 1])
