"""Late readings and the fixed-lag smoother."""

import pickle

import numpy as np
import pytest
from specimens import both_tiers, cart, close, may_be_slow, opaque, robot, track, use_tier, vehicle, walk

import kalmanac as km
from kalmanac import Gaussian, Stream


def arrival(t, lateness, seed=0):
    return np.argsort(t + np.random.default_rng(seed).uniform(0, lateness, len(t)))


def same_belief(belief, other, tol=1e-9):
    close(np.append(belief.mean, belief.cov), np.append(other.mean, other.cov), tol)


def assert_identical(live, other):
    same_belief(live.belief, other.belief, 0)
    assert (live.t, live.loglik) == (other.t, other.loglik)


@both_tiers
@pytest.mark.parametrize("method", [km.Extended(iterations=2), km.Unscented()], ids=["iterated", "sigma"])
def test_late_readings_give_the_in_order_result_bit_for_bit(method, tier, monkeypatch):
    use_tier(monkeypatch, tier)
    t = track(60)[1]
    y = km.simulate(robot(3.0), t, inputs={"turn": np.full(60, 0.1)}, rng=0)[1]
    y[20, 0], y[40:, 1] = 99, y[40:, 1] + 10
    late, prompt = (km.Live(robot(3.0), method, gate=0.999, t0=t[0], rewind=rewind) for rewind in (3, 0))
    for live, order in ((late, arrival(t, 3)), (prompt, range(60))):
        live.predict(dt=0, turn=0.1)
        for k in order:
            live.update(y[k], t=t[k])
    assert_identical(late, prompt)


@may_be_slow
@pytest.mark.parametrize("model", [cart(), cart(opaque), cart(prior=np.inf)], ids=["traced", "python", "unknown start"])
def test_late_fixes_among_changing_inputs(model):
    rng, t_push = np.random.default_rng(0), np.arange(12.0)
    push, (fixes, accuracy), t_fix = rng.normal(size=12), rng.uniform(1, 2, (2, 9)), np.arange(9) + 0.4
    speeds, live = rng.normal(size=(12, 2)), km.Live(model, rewind=4)
    for k in range(12):
        live.update(speeds[k], "speed")
        if k >= 3:
            live.update(fixes[k - 3], "fix", t=t_fix[k - 3], accuracy=accuracy[k - 3])
        if k < 11:
            live.predict(dt=1, push=push[k])
    y = {"fix": Stream(t_fix, fixes, accuracy=accuracy), "speed": Stream(t_push, speeds)}
    path = km.smooth(model, y, inputs={"push": Stream(t_push, push)})
    close(live.loglik, path.loglik, 1e-7)
    for time in (11, 10.5, 10, 8.4, 7.2, 7):
        same_belief(live.at(time), path.at([time]), 1e-7)


@pytest.mark.parametrize("prior", [10.0, np.inf])
def test_the_past_is_the_smoother_s(prior):
    (y, t), live = track(12, missing=0), km.Live(vehicle(prior), rewind=2)
    for k in range(12):
        live.update(y[k], t=t[k])
        if k > 1:
            path = km.smooth(vehicle(prior), y[: k + 1], t[: k + 1], t0=0)
            for time in (t[k - 1], max(t[k] - 2, 0), t[k] - 0.05):
                same_belief(live.at(time), path.at([time]))


def test_the_past_with_no_readings_since_is_a_prediction():
    live = km.Live(walk(), rewind=5)
    live.predict(dt=4)
    close([live.at(1).mean, live.at(1).var, live.t], [0, 2.5, 4])


def test_the_past_uses_the_default_of_an_input_that_a_call_left_out():
    model = km.Model(walk().prior, walk().motion, lambda x, accuracy=1.0: Gaussian(x, std=accuracy))
    live = km.Live(model, rewind=5)
    live.update(1.0, t=1, accuracy=20.0)
    live.update(2.0, t=2)
    same_belief(live.at(0), km.smooth(model, [np.nan, 1, 2], inputs={"accuracy": [1, 20, 1]})[0])


def test_a_motion_without_dt_takes_late_readings_on_its_steps():
    model = km.Model(Gaussian(0.0, var=1), lambda x: Gaussian(0.9 * x, var=1), walk().sensor)
    live = km.Live(model, rewind=5)
    for _ in range(6):
        live.predict(dt=0.1)
    live.update(2.0, t=0.3)
    path = km.smooth(model, [np.nan] * 3 + [2] + [np.nan] * 3)
    same_belief(live.at(0.1), path[1])
    with pytest.raises(km.DataError, match="neither dt nor t"):
        live.update(1.0, t=0.25)
    same_belief(live.belief, path[6])


def test_a_late_reading_s_innovation_is_from_its_own_time():
    live = km.Live(walk(), rewind=5)
    live.update(9.0, t=4)
    innovation = live.update(1.0, t=2)
    close([innovation.residual, innovation.cov.item()], [1, 6])


def test_datetimes():
    start, second = np.datetime64("2024-01-01T00:00:00.000"), np.timedelta64(1, "s")
    live = km.Live(walk(), t0=start, rewind=5)
    for k, reading in [(1, 1.0), (3, 2.0), (2, 4.0)]:
        live.update(reading, t=start + k * second)
    same_belief(live.at(start + 2 * second), km.smooth(walk(), [1, 4, 2], [1, 2, 3], t0=0)[1])


@pytest.mark.parametrize("lateness", [0, 0.9])
def test_memory_is_bounded_by_the_window(lateness):
    live, t, sizes = km.Live(walk(), rewind=1), np.arange(3000) * 0.1, []
    for count, k in enumerate(arrival(t, lateness)):
        live.update(1.0, t=t[k])
        if count % 500 == 100:
            live.at(live.t - 0.5)
            sizes.append(len(pickle.dumps(live)))
    assert max(sizes) < 1.3 * sizes[0]


def test_a_pickle_keeps_its_history():
    live = km.Live(walk(), rewind=5)
    live.update(1.0, t=3)
    live.at(1)
    copy = pickle.loads(pickle.dumps(live))
    for each in (live, copy):
        each.update(2.0, t=2)
    assert_identical(live, copy)


@pytest.mark.parametrize("method", [None, km.Unscented(), km.Particles(400, rng=0)], ids=repr)
@pytest.mark.parametrize("pickled", [False, True])
@pytest.mark.parametrize("given", [{}, {"accuracy": 1.0}])
def test_it_looks_back_with_the_functions_that_it_read(given, pickled, method):
    gain, drift = [1.0], np.zeros(1)
    motion = lambda x, dt: Gaussian(x + drift[0] * dt, var=0.01 * dt)
    sensor = lambda x, accuracy=1.0: Gaussian(gain[0] * x, std=accuracy)
    live = km.Live(km.Model(Gaussian(6.0, std=1), motion, sensor), method, rewind=50)
    for k in range(10):
        live.update(6.0, t=k + 1.0, **given)
    gain[0], drift[0] = 2.0, 1.0
    live = pickle.loads(pickle.dumps(live)) if pickled else live
    live.update(6.0, t=4.5, **given)
    for t in (2.0, 7.5, 10.0, 13.0):
        assert abs(live.at(t).mean - 6) < (0.3 if isinstance(method, km.Particles) else 1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda live: live.update([1, 1], "speed", t=6.9), r"3\.1 s before.*rewind is 3"),
        (lambda live: live.at(6.9), "rewind is 3"),
        (lambda live: live.update(1.0, "gps", t=8), "no sensor 'gps'"),
        (lambda live: live.update([1, 1], t=8), "name the sensor"),
        (lambda live: live.update([1, 2, 3], "speed", t=8), "speed.*2 numbers"),
        (lambda live: live.update(1.0, "fix", t=8), "accuracy"),
        (lambda live: live.update(1.0, "fix", t=8, accuracy=np.nan), "accuracy"),
        (lambda live: live.update(1.0, "fix", t=12, accuracy=np.nan), "accuracy"),
        (lambda live: live.update([1, 1], "speed", t=np.nan), "missing"),
    ],
)
def test_a_bad_call_leaves_the_filter_and_its_history_unchanged(call, message):
    live, spared = km.Live(cart(), rewind=3), km.Live(cart(), rewind=3)
    for each in (live, spared):
        each.update([1, 2], "speed", t=10, push=1.0)
    with pytest.raises(km.DataError, match=message):
        call(live)
    for each in (live, spared):
        each.update([0, 1], "speed", t=7)
    assert_identical(live, spared)


def test_a_reading_before_the_prior_is_refused():
    live = km.Live(walk(), t0=5, rewind=3)
    with pytest.raises(km.DataError, match="before t0"):
        live.update(1.0, t=4)
