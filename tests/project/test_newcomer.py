"""Three jobs as a newcomer with pandas data writes them, on simulated data, and the slips made on the way."""

import ctypes
import shutil
import subprocess
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import kalmanac as km


class Hedge(NamedTuple):
    alpha: float
    beta: float


def hedge(drift=km.Positive(1e-3), noise=km.Positive(1.0)):
    return km.Model(
        km.Gaussian(Hedge(0, 0), std=np.inf),
        lambda h: km.Gaussian(h, std=[0, drift]),
        lambda h, x: km.Gaussian(h.alpha + h.beta * x, std=noise),
    )


HEDGE = hedge(0.01, 0.5)
WALK = km.Model(km.Gaussian(0.0, std=1), km.RandomWalk(diffusion=1e-5), lambda x: km.Gaussian(x, std=1))
DAYS = pd.to_datetime(["2025-01-02", "2025-01-03", "2025-01-06"])


@pytest.fixture
def prices():
    rng, days = np.random.default_rng(0), pd.bdate_range("2022-01-03", periods=500)
    x, beta = 50 + rng.normal(0, 1, 500).cumsum(), 1.2 + rng.normal(0, 0.01, 500).cumsum()
    return pd.DataFrame({"x": x, "y": 3 + beta * x + rng.normal(0, 0.5, 500), "beta": beta, "alpha": 3.0}, days)


def test_a_hedge_ratio_that_drifts(prices):
    prices.iloc[10, :2] = np.nan  # a holiday
    fit = km.fit(hedge, prices.y, inputs=prices)
    assert fit.converged
    for name, value in {"drift": 0.01, "noise": 0.5}.items():
        assert abs(fit.params[name] - value) < 3 * fit.stderr[name]

    path = km.filter(fit.model, prices.y, inputs=prices)
    assert path.to_pandas().index.equals(prices.index)
    assert path.diagnose(prices[["beta", "alpha"]]).ok  # the truth's columns are matched by name
    assert_allclose((path.innovations.residual / path.innovations.std)[2:] ** 2, path.innovations.nis[2:])

    week = pd.DataFrame({"x": 40.0}, pd.bdate_range(prices.index[-1], periods=6)[1:])
    ahead, row = path.forecast(week.index, inputs=week), np.array([1, 40])
    drift = np.arange(1, 6) * (40 * fit.params["drift"]) ** 2
    assert_allclose(ahead.mean, row @ path.mean[-1])
    assert_allclose(ahead.var, row @ path.cov[-1] @ row + drift + fit.params["noise"] ** 2)

    live = km.Live(fit.model)
    for day in prices.itertuples():
        live.predict()
        live.update(day.y, x=day.x)
    assert_allclose(live.mean, path.mean[-1])


class Cell(NamedTuple):
    charge: float
    rc: float


CHARGES, VOLTS = np.linspace(0, 1, 6), np.array([3.0, 3.55, 3.67, 3.82, 3.98, 4.2])


def drain(cell, dt, current):
    kept = np.exp(-dt / 30)
    ahead = Cell(cell.charge - current * dt / 7200, kept * cell.rc + 0.02 * (1 - kept) * current)
    return km.Gaussian(ahead, std=np.sqrt(dt) * np.array([1e-4, 1e-4]))


def terminals(cell, current):
    return km.Gaussian(np.interp(cell.charge, CHARGES, VOLTS) - cell.rc - 0.05 * current, std=0.005)


BATTERY = km.Model(km.Gaussian(Cell(0.5, 0), std=[0.3, 0.01]), drain, terminals)


@pytest.fixture
def discharge():
    log = pd.DataFrame(index=pd.date_range("2025-01-01", periods=300, freq="5s"))
    log["current"] = np.random.default_rng(0).uniform(0, 4, 15).repeat(20)
    full = km.Model(km.Gaussian(Cell(0.99, 0), std=0), drain, terminals)
    truth, log["volts"] = km.simulate(full, log.index, inputs=log, rng=0)
    return log.assign(charge=truth[:, 0])


@pytest.mark.parametrize("method", [km.Unscented(), km.Particles(2000, rng=0)], ids=["unscented", "particles"])
def test_a_state_of_charge(discharge, method):
    bounded = km.Model(BATTERY.prior, drain, terminals, constraints=km.Constraint(lambda c: c.charge, lower=0, upper=1))
    charge = km.filter(bounded, discharge.volts, inputs=discharge, method=method)["charge"].mean
    assert charge.max() <= 1
    assert abs(charge - discharge.charge.to_numpy())[30:].max() < 0.01


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_state_of_charge_in_c(discharge, tmp_path):
    _, source = km.export_c(BATTERY, "cell", tmp_path, method=km.Unscented())
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", tmp_path / "cell.so", "-lm"], check=True)
    c, double = ctypes.CDLL(str(tmp_path / "cell.so")), ctypes.c_double
    state, mean = (double * 100)(), (double * 2)()
    c.cell_init(state)
    for row in discharge.itertuples():
        c.cell_update(state, (double * 1)(row.volts), double(row.current))
        c.cell_mean(state, mean)
        c.cell_predict(state, double(5), double(row.current))
    textbook = km.filter(BATTERY, discharge.volts, inputs=discharge, method=km.Unscented(iterations=1))
    assert_allclose(list(mean), textbook.mean[-1])


BEACONS = np.array([[0, 0], [20, 0], [20, 12], [0, 12.0]])
STROLL = km.ConstantVelocity(2, diffusion=0.1)
ROOM = km.Gaussian(STROLL.State([10, 6], [0, 0]), std=[10, 10, 1, 1])
TAG = km.Model(ROOM, STROLL, km.Range(at="beacon", std=0.15))


@pytest.mark.optimised
def test_positioning_from_beacons():
    rng = np.random.default_rng(0)
    t = np.sort(rng.uniform(0, 60, 600))
    truth, places = np.c_[10 + 6 * np.cos(t / 6), 6 + 4 * np.sin(t / 6)], BEACONS[rng.integers(0, 4, 600)]
    ranges = np.linalg.norm(truth - places, axis=1) + rng.normal(0, 0.15, 600)
    blocked = rng.random(600) < 0.08
    ranges[blocked] += rng.uniform(2, 10, blocked.sum())
    ranges[rng.random(600) < 0.05] = np.nan
    times = pd.Timestamp("2025-01-01") + pd.to_timedelta(t, unit="s")

    path = km.smooth(TAG, km.Stream(times, ranges, beacon=places), gate=0.999)
    assert np.linalg.norm(path["position"].mean - truth, axis=1)[50:].max() < 0.3
    assert np.mean(path.innovations.rejected == (blocked & np.isfinite(ranges))) > 0.97
    assert path.diagnose().ok  # echoes are all too long, but the rest have no bias

    live = km.Live(TAG, gate=0.999, t0=times[0], rewind=pd.Timedelta("1s"))
    for k in np.argsort(t + rng.uniform(0, 0.5, 600)):
        live.update(ranges[k], t=times[k], beacon=places[k])
    filtered = km.filter(TAG, km.Stream(times, ranges, beacon=places), gate=0.999)
    assert_allclose(live.belief.mean.position, filtered["position"].mean[-1])


def test_rows_whose_labels_disagree_are_not_paired(prices):
    for y, x in [(prices.y, prices.x[::-1]), (prices.y[1:], prices.x[:-1])]:
        with pytest.raises(km.DataError, match=r"inputs\['x'\] and y have different indexes: row 0"):
            km.filter(HEDGE, y, inputs={"x": x})
    log = pd.DataFrame({"t": [1.0, 0.0, 2.0], "y": [5.0, 6.0, 7.0]})
    for arguments in [(log.y, log.t.sort_values()), (km.Stream(log.t.sort_values(), log.y),)]:
        with pytest.raises(km.DataError, match="different indexes"):
            km.filter(WALK, *arguments)
    unlabelled = km.filter(HEDGE, prices.y, inputs={"x": prices.x.reset_index(drop=True)})
    assert_allclose(unlabelled.mean, km.filter(HEDGE, prices.y, inputs=prices).mean)


def test_sensors_keep_their_own_time_indexes():
    model = km.Model(WALK.prior, WALK.motion, {"a": WALK.sensor, "b": WALK.sensor})
    a, b = pd.Series([1.0, 2, 3], DAYS), pd.Series([4.0, 5, 6], DAYS + pd.Timedelta("1h"))
    merged = km.filter(WALK, pd.concat([a, b]).sort_index())
    assert_allclose(km.filter(model, {"a": a, "b": b}).mean, merged.mean)
    assert_allclose(km.filter(model, pd.DataFrame({"a": a, "b": b})).mean, merged.mean)


def test_an_index_of_dates_is_time_and_one_of_text_is_refused():
    y = pd.Series([1.0, 2, 3], DAYS)
    assert_allclose(km.filter(WALK, y.set_axis(DAYS.date)).mean, km.filter(WALK, y).mean)
    with pytest.raises(km.DataError, match="to_datetime"):
        km.filter(WALK, y.set_axis(DAYS.astype(str)))
    with pytest.raises(km.DataError, match="to_datetime"):
        km.filter(WALK, y).at("2025-01-04")


def test_business_days_may_be_given_as_t(prices):
    path = km.filter(HEDGE, prices.y.to_numpy(), prices.index, inputs=prices)
    assert path.to_pandas().equals(km.filter(HEDGE, prices.y, inputs=prices).to_pandas())
    known = km.Model(path[-1], HEDGE.motion, HEDGE.sensor)
    assert_allclose(*(km.simulate(known, t, inputs=prices, rng=0)[1] for t in (prices.index, 500)))


def test_live_starts_at_its_first_datetime():
    live = km.Live(WALK)
    live.at(DAYS[2])
    with pytest.raises(km.DataError):
        live.predict(to=DAYS[1], unknown=1)
    for day in DAYS:
        live.update(1.0, t=day)
    assert live.t == DAYS[-1]
    assert_allclose(live.belief.var, km.filter(WALK, np.ones(3), DAYS).var[-1])


def test_one_std_serves_a_whole_field():
    assert_allclose(km.Gaussian(ROOM.mean, std=STROLL.State(np.inf, [1, 2])).std, [np.inf, np.inf, 1, 2])
    assert_allclose(km.Gaussian(ROOM.mean, var=STROLL.State(position=100, velocity=1)).cov, ROOM.cov)


def test_slips_name_their_remedy(prices):
    path = km.filter(HEDGE, prices.y.drop(prices.index[7]), inputs=prices.drop(prices.index[7]))
    for key in (prices.index[3], slice(5)):
        with pytest.raises(TypeError, match=r"path\.at"):
            path[key]
    with pytest.raises(km.DataError, match="asfreq"):
        path.forecast([prices.index[-1] + pd.offsets.BDay()])
    with pytest.raises(km.DataError, match=r"no column.*'x'"):
        km.filter(HEDGE, prices.y, inputs=prices[["beta"]])
    by_number = km.Model(ROOM, STROLL, lambda s, which: km.Gaussian(s.position - BEACONS[which], std=1))
    with pytest.raises(km.ModelError, match=r"row 1.*index"):
        km.filter(by_number, np.ones((2, 2)), inputs={"which": [0, len(BEACONS)]})


@pytest.mark.parametrize("gate", [0.999, None], ids=["gate", "heavy tails"])
def test_a_mirror_image_that_fits_some_beacons_is_left(gate):
    def heavy(s, beacon):
        return km.StudentT(np.linalg.norm(s.position - beacon), scale=0.15, df=4)

    truth, places = np.array([8, 5]), np.tile(BEACONS, (100, 1))  # two beacons agree with the mirror
    ranges = np.linalg.norm(truth - places, axis=1) + np.random.default_rng(0).normal(0, 0.15, 400)
    mirrored = km.Gaussian(STROLL.State([8, -5], [0, 0]), std=0.1)
    model = km.Model(mirrored, STROLL, TAG.sensor if gate else heavy)
    path = km.filter(model, ranges, 0.1 * np.arange(400), inputs={"beacon": places}, gate=gate)
    assert np.linalg.norm(path["position"].mean[300:] - truth, axis=1).max() < 0.5


@pytest.mark.optimised
def test_a_false_fit_is_left_and_diagnose_suspects_one_where_many_readings_do_not_fit():
    places = np.tile(BEACONS[:3], (100, 1))
    ranges = np.linalg.norm([8, 5] - places, axis=1) + np.random.default_rng(0).normal(0, 0.15, 300)
    mirrored = km.Model(km.Gaussian(STROLL.State([8, -5], [0, 0]), std=0.1), STROLL, TAG.sensor)
    path = km.filter(mirrored, ranges, 0.1 * np.arange(300), inputs={"beacon": places}, gate=0.999)
    assert_allclose(path["position"].mean[-1], [8, 5], atol=0.5)

    rng = np.random.default_rng(1)
    ranges += (rng.random(300) < 0.35) * rng.uniform(-8, 8, 300)
    path = km.filter(mirrored, ranges, 0.1 * np.arange(300), inputs={"beacon": places}, gate=0.999)
    assert "wrong state" in path.diagnose().advice[0]
