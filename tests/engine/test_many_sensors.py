"""Sensors of one kind share their code. The answers are those of the same sensors compiled one by one."""

import numpy as np
import pytest
from specimens import close, may_not_fit, same_moments, same_path, use_tier

import kalmanac as km
from kalmanac import Gaussian

T = np.arange(12.0)
BEACONS = np.r_[[[0, 1], [5, 5]], np.random.default_rng(0).uniform(-30, 30, (6, 2))]


def network():
    """Ranges, with a sensor of another kind among them."""
    sensors = {f"s{i}": lambda x, scale, b=b: Gaussian(np.hypot(*(x - b)), std=scale) for i, b in enumerate(BEACONS)}
    names = [*sensors]
    sensors["fix"] = lambda x: Gaussian(x, std=3)
    ordered = {name: sensors[name] for name in [*names[:4], "fix", *names[4:]]}
    return km.Model(Gaussian([10.0, -8], std=1), km.RandomWalk(diffusion=0.1), ordered)


def readings(*series):
    scale = np.broadcast_to(np.linspace(0.5, 1, len(T)), (*series, len(T)))
    y = km.simulate(network(), np.tile(T, (*series, 1)), inputs={"scale": scale}, rng=0)[1]
    y["s2"][..., 3], y["s7"][..., 4:] = np.nan, y["s7"][..., 4:] + 40
    return dict(reversed(y.items())), {"scale": scale}


def shared_and_not(run, monkeypatch):
    path = run()
    with monkeypatch.context() as patch:
        patch.setattr("kalmanac.engine.channels.WORTH_SHARING", 1000)
        return path, run()


@may_not_fit
@pytest.mark.parametrize(
    ("series", "verb", "tier"),
    [
        ((), km.filter, "unrolled"),
        ((), km.smooth, "looped"),
        ((5,), km.filter, "looped"),
        ((5,), km.smooth, "unrolled"),
    ],
)
def test_rows(series, verb, tier, monkeypatch):
    use_tier(monkeypatch, tier)
    y, inputs = readings(*series)
    same_path(*shared_and_not(lambda: verb(network(), y, T, inputs=inputs), monkeypatch))


def test_streams_with_inputs_of_their_own_and_a_gate(monkeypatch):
    y, rng = readings()[0], np.random.default_rng(1)
    own = lambda name: {} if name == "fix" else {"scale": rng.uniform(0.5, 1, len(T))}
    streams = {name: km.Stream(T + rng.integers(3) / 3, x, **own(name)) for name, x in y.items()}

    def run():
        path = km.filter(network(), streams, gate=0.999)
        return path, {name: each.nis for name, each in path.innovations.items()}

    (path, nis), (expected, expected_nis) = shared_and_not(run, monkeypatch)
    same_path(path, expected)
    assert list(nis) == list(y) and nis["s7"][4] > 100
    for name in nis:
        np.testing.assert_allclose(nis[name], expected_nis[name], rtol=1e-9)


def test_live_keeps_each_sensors_numbers_and_outliers_apart():
    (y, inputs), live = readings(), km.Live(network(), gate=0.999)
    for k, t in enumerate(T):
        for name in y:
            live.update(y[name][k], name, t=t, **{} if name == "fix" else {"scale": inputs["scale"][k]})
    path = km.filter(network(), y, T, inputs=inputs, gate=0.999)
    same_moments(live.belief, path[-1])
    close(live.loglik, path.loglik)


def test_a_failure_names_its_sensor_and_its_row():
    sensors = {f"s{i}": lambda x, i=i: Gaussian(np.sqrt(x + 20.5 - 4 * i), std=1) for i in range(2, 9)}
    y = {name: [np.nan, np.nan, 1.0 if name in ("s2", "s7") else np.nan] for name in sensors}
    with pytest.raises(km.ModelError, match=r"sensor 's7'.*row 2"):
        km.filter(km.Model(Gaussian(0.0, std=0.1), None, sensors), y)
