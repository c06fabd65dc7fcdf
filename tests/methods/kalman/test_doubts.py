"""Whether a gate and heavy tails can be trusted: on clean tracks, with noise misstated, and in hindsight."""

import numpy as np
import pytest
from scipy import stats
from specimens import both_tiers, both_verbs, close, use_tier

import kalmanac as km
from kalmanac import Gaussian, StudentT

each_defence = pytest.mark.parametrize("defence", ["gate", "tails"])
each_shape = pytest.mark.parametrize("bend", [0, 1e-3], ids=["linear", "curved"])


def coverage(path, truth):
    return np.mean(abs(path.mean - truth) < 1.96 * path.std)


def cart(sensor, diffusion=0.1):
    motion = km.ConstantVelocity(2, diffusion=diffusion)
    return km.Model(Gaussian(motion.State(np.array([10, 7.5]), np.zeros(2)), std=[4, 4, 0.3, 0.3]), motion, sensor)


def trend(defence, bend, std, diffusion, prior=100):
    """A position and its speed, and the options that go with them."""
    motion = km.Linear([[1, 1], [0, 1]], cov=diffusion * np.array([[1 / 3, 1 / 2], [1 / 2, 1]]))
    read = (lambda x: x[0] + bend * std * np.sin(x[0])) if bend else (lambda x: x[0])
    if defence == "gate":
        return km.Model(Gaussian(np.zeros(2), std=prior), motion, lambda x: Gaussian(read(x), std=std)), {"gate": 0.999}
    return km.Model(Gaussian(np.zeros(2), std=prior), motion, lambda x: StudentT(read(x), scale=std, df=4)), {}


BEACONS = {"place": np.array([[0, 0], [20, 0], [20, 15], [0, 15.0]])[None, np.arange(80) % 4]}


def clean_runs(kind, series):
    t = np.tile(np.arange(80) * 0.25, (series, 1))
    if kind == "turning":
        motion = km.ConstantTurn(diffusion=[0.1, 0.001])
        model = km.Model(Gaussian(motion.State(0, 0, 10, 0, 0), std=[3, 3, 1, 1, 0.1]), motion, km.Position(std=1))
    else:
        model = cart(km.Range(at="place", std=0.1) if kind == "beacons" else km.Position(std=1), 0.02)
    inputs = BEACONS if kind == "beacons" else None
    return model, t, inputs, *km.simulate(model, t, inputs=inputs, rng=0)


@pytest.mark.parametrize("kind", ["linear", "beacons", "turning"])
def test_no_clean_track_is_lost_even_by_the_textbook_filter(kind):
    model, t, inputs, truth, y = clean_runs(kind, 500)
    path = km.filter(model, y, t, inputs=inputs, gate=0.999, method=km.Extended(iterations=1))
    assert (abs(path.mean - truth) / path.std)[:, -1, :2].max() < 5


@pytest.mark.parametrize("factor", [3, 10, 100])
def test_understated_noise_does_not_shut_out_good_readings(factor):
    _, t, _, _, y = clean_runs("linear", 50)
    y[:, 70] += 1e4
    rejected = km.filter(cart(km.Position(std=1 / factor), 0.02), y, t, gate=0.999).innovations.rejected
    assert rejected[:, 70].all() and np.delete(rejected[:, 60:], 10, axis=1).mean() < 0.05


@both_verbs
@pytest.mark.parametrize("df", [2, 4, 10])
@pytest.mark.parametrize("diffusion", [1e-3, 1, 100])
def test_heavy_tails_have_the_right_coverage(diffusion, df, verb):
    model, t = cart(lambda s: StudentT(s.position, scale=1, df=df), diffusion), np.tile(np.arange(300.0), (30, 1))
    truth, y = km.simulate(model, t, rng=0)
    assert 0.935 < coverage(verb(model, y, t), truth) < 0.965


def test_the_most_probable_path_under_heavy_tails_has_the_right_coverage():
    model = cart(lambda s, place: StudentT(np.hypot(*(s.position - place)), scale=0.1, df=4), 0.02)
    t = np.tile(np.arange(80) * 0.25, (30, 1))
    truth, y = km.simulate(model, t, inputs=BEACONS, rng=0)
    assert 0.91 < coverage(km.smooth(model, y, t, inputs=BEACONS), truth) < 0.98


@both_tiers
@pytest.mark.parametrize("reading", [[0.5, -1], [4, 3], [9, np.nan], [40, -3]])
def test_a_vector_with_heavy_tails_is_near_the_exact_posterior_on_both_rows(reading, tier, monkeypatch):
    """Given the weight all is Gaussian, so the oracle mixes ordinary smoothers."""
    use_tier(monkeypatch, tier)
    prior, motion = Gaussian(np.zeros(3), var=[1, 2, 1]), km.Linear(np.eye(3) + 0.5 * np.eye(3, k=1), var=0.5)
    y, weights = [[np.nan, np.nan], reading], np.geomspace(1e-5, 20, 60)
    parts = [km.smooth(km.Model(prior, motion, km.Linear(np.eye(3)[:2], var=1 / w)), y) for w in weights]
    shares = np.exp([part.loglik for part in parts]) * stats.gamma.pdf(weights, 2, scale=0.5) * weights
    mean = np.average([part.mean for part in parts], axis=0, weights=shares)
    std = np.average([part.var + (part.mean - mean) ** 2 for part in parts], axis=0, weights=shares) ** 0.5
    path = km.smooth(km.Model(prior, motion, lambda x: StudentT(x[:2], scale=1, df=4)), y)
    close((path.mean - mean) / std, 0, 0.005)
    close(path.std / std, 1, 0.03)
    close(path.loglik - np.log(shares.sum() * np.log(weights[1] / weights[0])), 0, 0.003)


def test_the_likelihood_of_heavy_tails_is_smooth():
    y, scales = stats.t.rvs(4, size=50, random_state=0), np.linspace(0.9, 1.1, 41)
    build = lambda scale: km.Model(
        Gaussian(0.0, var=1), lambda x: Gaussian(x, var=0.1), lambda x: StudentT(x, scale=scale, df=4)
    )
    curvatures = np.diff([km.filter(build(scale), y).loglik for scale in scales], 2)
    assert abs(np.diff(curvatures) / curvatures[1:]).max() < 0.05


@each_shape
@each_defence
def test_the_end_of_an_outage_is_not_a_jump(defence, bend):
    t = np.arange(200.0)
    truth = 0.1 * (t - 100).clip(0, 30) ** 2 + 6 * (t - 130).clip(0)
    model, options = trend(defence, bend, 0.03, 1e-3)
    close(km.smooth(model, np.where((t > 100) & (t < 130), np.nan, truth), **options).mean[:, 0] - truth, 0, 0.1)


@each_shape
@each_defence
@pytest.mark.parametrize("row", [0, 130], ids=["first", "after an outage"])
def test_a_wild_reading_that_the_filter_believed_is_left_out_in_hindsight(row, defence, bend):
    y = np.zeros(200)
    y[100:130], y[row] = np.nan, 5
    model, options = trend(defence, bend, 0.03, 1e-3)
    assert km.filter(model, y, **options).mean[row, 0] > 4 and abs(km.smooth(model, y, **options).mean).max() < 0.05


@each_defence
@pytest.mark.parametrize("jump", [30, 1e6])
def test_the_solver_puts_a_jump_in_its_place(jump, defence):
    truth = np.repeat([0, jump], 100)
    y = truth + np.random.default_rng(0).normal(size=200)
    y[0], y[40] = 200, -500
    model, options = trend(defence, 1e-3, 1, 1e-4)
    close(km.smooth(model, y, **options).mean[:, 0] - truth, 0, 1.5)


def test_a_challenger_that_strays_where_the_model_fails_does_no_harm():
    model = km.Model(
        Gaussian(4.0, std=0.1), lambda x: Gaussian(np.sqrt(x) * 2, std=0.1), lambda x: Gaussian(x, std=0.1)
    )
    y, method = np.full(20, 4.0), km.Extended(iterations=1)
    y[10] = -100
    close(km.filter(model, y, gate=0.999, method=method).mean, 4)


def test_a_broken_sensor_does_not_lock_a_sound_one_out():
    sensors = {name: lambda x, i=i: Gaussian(x[i], std=1) for i, name in enumerate(["broken", "sound"])}
    model, truth = (
        km.Model(Gaussian(np.zeros(2), var=1), km.RandomWalk(diffusion=1e-4), sensors),
        np.repeat([0, 500], 50),
    )
    y = {"broken": 1e5 * (-1.0) ** np.arange(100), "sound": truth}
    close(km.filter(model, y, gate=0.999).mean[60:] - [0, 500], 0, 0.1)


def test_live_meets_heavy_tails_only_at_a_sensors_first_call():
    sensors = {"plain": lambda x: Gaussian(x, std=1e3), "heavy": lambda x, scale: StudentT(x, scale=scale, df=4)}
    model, y = km.Model(Gaussian(0.0, var=1), km.RandomWalk(diffusion=1e-4), sensors), np.repeat([0, 100.0], 15)
    live = km.Live(model)
    for k, reading in enumerate(y):
        live.update(reading, "plain", t=k)
        live.update(reading, "heavy", scale=1.0)
    last = km.filter(model, {"plain": y, "heavy": y}, inputs={"scale": np.ones(30)})[-1]
    close([live.mean, live.belief.std], [last.mean, last.std])
    close(live.mean, 100, 0.01)


@pytest.mark.parametrize("count", [3, 12], ids=["own code", "shared code"])
def test_each_sensor_has_its_own_gate(count):
    names = [f"s{i}" for i in range(count)]
    model = km.Model(Gaussian(0.0, var=1e-6), None, {name: lambda x: Gaussian(x, std=1) for name in names})
    gate = {name: [0.9, 0.999][i % 2] for i, name in enumerate(names[:-1])}
    y = {name: np.array([2, 50 + 20 * i]) * (-1.0) ** i for i, name in enumerate(names)}
    wanted = {0.9: [False, False], 0.999: [True, False], None: [True, True]}
    path, live = km.filter(model, y, gate=gate), km.Live(model, gate=gate)
    for name in names:
        assert path.innovations[name].accepted.tolist() == wanted[gate.get(name)]
        assert [live.update(reading, name).accepted for reading in y[name]] == wanted[gate.get(name)]
    close(km.smooth(model, y, gate=gate).mean[-1], live.mean)


@pytest.mark.parametrize(
    ("gate", "message"), [({"gsp": 0.9}, "'gsp', but the sensors are 'gps'"), ({"gps": 9.2}, "gate of 'gps' is a prob")]
)
def test_bad_gates(gate, message):
    model = km.Model(Gaussian(0.0, var=1), None, {"gps": lambda x: Gaussian(x, std=1)})
    for call in (lambda: km.filter(model, {"gps": [1.0]}, gate=gate), lambda: km.Live(model, gate=gate)):
        with pytest.raises(km.DataError, match=message):
            call()
