"""Pictures are checked by what they hold: the numbers in their lines, bands and ellipses."""

import io
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import dates, pyplot
from matplotlib.figure import Figure
from scipy import stats
from scipy.spatial.transform import Rotation
from specimens import close, may_be_slow, opaque, run_script

import kalmanac as km
from kalmanac import Gaussian
from kalmanac.plot.logs import plot_log

MOTION = km.ConstantVelocity(2, diffusion=0.3)
MOVER = km.Model(Gaussian(MOTION.State([0, 0], [2, 1]), std=2), MOTION, km.Position(std=2))
LEVEL = km.Model(Gaussian(0.0, std=np.inf), km.RandomWalk(diffusion=0.1), lambda x: Gaussian(x, std=1))


@pytest.fixture(autouse=True)
def drawn_but_never_shown(monkeypatch):
    pyplot.switch_backend("agg")
    monkeypatch.setattr(pyplot, "show", None)
    yield
    for number in pyplot.get_fignums():
        pyplot.figure(number).draw_without_rendering()
    pyplot.close("all")


@pytest.fixture(scope="module")
def drive():
    _, fixes = km.simulate(MOVER, np.arange(40.0), rng=1)
    fixes[10, 0], fixes[20:25] = 1e5, np.nan
    return km.smooth(MOVER, fixes, gate=0.9999), fixes


def line(ax, label):
    found = [each.get_xydata() for each in ax.lines if each.get_label() == label]
    return np.concatenate(found) if found else np.empty((0, 2))


def band(ax, t):
    corners = np.concatenate([path.vertices for path in ax.collections[0].get_paths()])
    return np.array([[f(corners[corners[:, 0] == x, 1]) for x in t] for f in (np.min, np.max)])


def outline(ax, patch):
    turn = np.linspace(0, 2 * np.pi, 20)
    return (patch.get_transform() - ax.transData).transform(np.column_stack([np.cos(turn), np.sin(turn)]))


def svg(figure):
    text = io.StringIO()
    with pyplot.rc_context({"svg.fonttype": "none"}):
        figure.savefig(text, format="svg")
    return text.getvalue()


def test_each_panel_holds_the_estimate_its_band_and_its_own_readings(drive):
    path, fixes = drive
    axes, used = path.plot(p=0.8), path.innovations.accepted
    for i, ax in enumerate(axes):
        close(line(ax, "estimate")[:, 1], path.mean[:, i])
        close(band(ax, path.t), stats.norm.interval(0.8, path.mean[:, i], path.std[:, i]))
        close(line(ax, "readings")[:, 1], fixes[used, i] if i < 2 else [])
    close(line(axes[0], "rejected"), [[10, 1e5]])
    assert axes[0].get_ylim()[1] < 1e3 and len(line(axes[0], "off the scale")) == 1


def test_components_are_chosen_by_field_label_or_number(drive):
    path, _ = drive
    for axes in (path.plot("velocity"), path["velocity"].plot(), path.plot("velocity_0", -1), path.plot([2, 3])):
        assert [ax.get_ylabel() for ax in axes] == ["velocity_0", "velocity_1"]
        close(line(axes[1], "estimate")[:, 1], path.mean[:, 3])


def test_given_axes_are_drawn_on_and_returned_without_a_new_figure(drive):
    path, (ax, other) = drive[0], Figure().subplots(2, sharex=True, sharey=True)
    assert path.plot(0, ax=ax) is ax and path.predicted.plot(0, ax=ax, label="ahead") is ax
    assert path.plot_map(ax=other) is other and path[3].plot(ax=other) is other
    ax.figure.draw_without_rendering()
    assert len({each.get_color() for each in ax.lines if each.get_label() in ("estimate", "ahead")}) == 2
    assert not pyplot.get_fignums()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda path: path.plot("speed"), "one of position_0"),
        (lambda path: path.plot(ax=Figure().subplots()), "must be 4 Matplotlib Axes"),
        (lambda path: path.plot(p=95), "probability"),
        (lambda path: path.plot(series=1), "series"),
        (lambda path: path.plot(truth=np.zeros(3)), "shape"),
        (lambda path: path.plot_map(0), "two components"),
        (lambda path: path.plot_map(ellipses=-1), "ellipses"),
        (lambda path: path[0].plot(0, 1, 2), "one component or two"),
        (lambda path: path[0].plot(0, limits=(1, 0)), "limits"),
    ],
)
def test_a_bad_request_is_explained_and_leaves_no_figure(drive, call, message):
    with pytest.raises(km.DataError, match=message):
        call(drive[0])
    assert not pyplot.get_fignums()


@may_be_slow
@pytest.mark.parametrize(
    ("sensor", "direct"),
    [
        (lambda x, u: Gaussian(x[1] + 0 * u, std=1), True),
        (lambda x, u: Gaussian(opaque(x[1]), std=1), True),
        (lambda x, u: km.StudentT(x[1], scale=1 + u, df=4), True),
        (lambda x, u: Gaussian(x[1] + u, std=1), False),
        (lambda x, u: Gaussian(x[1] + x[0], std=1), False),
        (lambda x, u: Gaussian(np.sin(x[1]), std=1), False),
    ],
)
def test_readings_are_drawn_only_where_they_are_the_component_itself(sensor, direct):
    model = km.Model(Gaussian([0, 0], std=1), None, sensor)
    first, second = km.filter(model, np.zeros(100), inputs={"u": np.arange(100) == 37}).plot()
    assert (len(line(first, "readings")), len(line(second, "readings"))) == (0, 100 * direct)


def test_streams_keep_their_own_times_and_their_names_stay_text():
    t = pd.date_range("2024-05-04 12:00", periods=9, freq="h", tz="Asia/Tokyo")
    model = km.Model(LEVEL.prior, LEVEL.motion, {"$a_$": LEVEL.sensor, "_b\x01": LEVEL.sensor})
    ax = km.filter(model, {"$a_$": km.Stream(t, np.ones(9)), "_b\x01": km.Stream(t[::4], [1, 2, 3])}, gate=0.999).plot()
    close(line(ax, " _b "), np.column_stack([dates.date2num(t[::4]), [1, 2, 3]]))
    assert all(text in svg(ax.figure) for text in (">$a_$<", "_b", ">12:00<"))


def test_an_unknown_start_has_no_line_and_a_band_that_fills_the_view():
    ax = km.filter(LEVEL, [np.nan, np.nan, 1000, 1001, 1002]).plot()
    (low, high), (bottom, top) = band(ax, [0])[:, 0], ax.get_ylim()
    assert np.isnan(line(ax, "estimate")[:2, 1]).all() and low < 990 < bottom < top < 1010 < high


@pytest.mark.parametrize("y", [[1.0], [np.nan] * 3, [5.0] * 3])
def test_the_barest_paths_can_be_drawn(y):
    assert len(line(km.smooth(LEVEL, y).plot(), "estimate")) == len(y)
    assert len(line(km.smooth(MOVER, np.column_stack([y, y])).plot_map(), "estimate")) == len(y)


def test_an_angle_leaves_by_one_edge_and_returns_by_the_other():
    turning = lambda a, dt: Gaussian(a + dt, std=0.01)
    model = km.Model(Gaussian(km.Angle(0), std=0.1), turning, lambda a: Gaussian(km.Angle(a), std=0.1))
    ax = km.smooth(model, np.arange(12.0)).plot()
    t, y = line(ax, "estimate").T
    close(t[np.isnan(y)], [np.pi, 3 * np.pi])
    assert np.nanmax(abs(np.diff(y))) < 1.01 and abs(line(ax, "readings")[:, 1]).max() <= np.pi


def test_a_rotation_is_drawn_as_roll_pitch_and_yaw_with_their_own_spread():
    prior = Gaussian(km.Rotation.from_rotvec([0.9, -0.5, 1.2]), std=[0.001, 0.02, 0.005])
    axes = km.filter(km.Model(prior, None, lambda q: Gaussian(q, std=1)), np.full((2, 4), np.nan)).plot()
    angles = Rotation.from_quat(prior.sample(40_000, rng=0)[:, [1, 2, 3, 0]]).as_euler("xyz")
    for ax, samples in zip(axes, angles.T, strict=True):
        close(band(ax, [0])[:, 0], np.quantile(samples, [0.025, 0.975]), 1e-3)


def test_many_series_are_capped_and_can_be_chosen():
    y = np.random.default_rng(0).normal(size=(30, 10))
    path = km.filter(LEVEL, y)
    assert path.plot().get_title("left") == "Showing 5 series of 30"
    close(line(path.plot(series=17), "readings")[:, 1], y[17])


def test_a_long_path_is_thinned_without_losing_its_extremes():
    y = np.random.default_rng(0).normal(size=300_000)
    y[123_457] = 9
    path = km.filter(LEVEL, y)
    ax = path.plot()
    drawn = line(ax, "estimate")[:, 1]
    assert len(drawn) <= 8000 and (drawn.min(), drawn.max()) == (path.mean.min(), path.mean.max())
    assert [123_457, 9] in line(ax, "readings").tolist()


def test_a_long_field_is_an_image():
    model = km.Model(Gaussian(np.zeros(200), std=1), lambda x: Gaussian(x, std=0.1), lambda x: Gaussian(x[:3], std=1))
    path = km.filter(model, np.ones((6, 3)), method=km.Ensemble(10, rng=0))
    mean, _ = path.plot()
    close(mean.images[0].get_array(), path.mean.T)
    ax = path.plot_map(0, 150, ellipses=1)
    close(np.ptp(outline(ax, ax.patches[0]), axis=0) / path.std[-1, [0, 150]], 2 * 2.448, 0.02)


def test_particles_give_their_own_quantiles():
    model = km.Model(km.Uniform(0, 1), None, lambda x: Gaussian(x, std=100))
    close(band(km.filter(model, [0, 0], method=km.Particles(5000, rng=0)).plot(), [1])[:, 0], [0.025, 0.975], 0.01)


def test_the_ellipses_of_a_map_hold_the_stated_probability(drive):
    path, _ = drive
    ax = path.plot_map(p=0.9, ellipses=40)
    assert len(ax.patches) == 40 and ax.get_aspect() == 1 and ax.get_xlim()[1] < 1e4
    for patch, mean, cov in zip(ax.patches, path["position"].mean, path["position"].cov, strict=True):
        errors = outline(ax, patch) - mean
        close((errors @ np.linalg.inv(cov) * errors).sum(axis=1), stats.chi2.ppf(0.9, 2))


def test_a_tilted_ellipse_is_right_at_any_pair_of_scales():
    cov = np.array([[1e6, -0.8e-3], [-0.8e-3, 1e-12]])
    ax = Gaussian([0, 0], cov=cov).plot()
    errors = outline(ax, ax.patches[0])
    close((errors @ np.linalg.inv(cov) * errors).sum(axis=1), stats.chi2.ppf(0.95, 2), 1e-6)


class Laplace(km.Distribution):
    def log_density(self, x):
        return -abs(x[0] - 500) - np.log(2)


@pytest.mark.parametrize(
    ("belief", "oracle"),
    [
        (Gaussian(3, std=2), stats.norm(3, 2)),
        (Gaussian([0, 3], cov=[[1, 1], [1, 4]]), stats.norm(3, 2)),
        (km.StudentT([0, 1], scale=[1, 2], df=3), stats.t(3, 1, 2)),
        (km.Mixture([Gaussian(1e6, std=1e-3)] * 2), stats.norm(1e6, 1e-3)),
        (Laplace(), stats.laplace(500)),
    ],
)
def test_a_curve_is_the_marginal_density_and_its_shade_the_interval(belief, oracle):
    ax = belief.plot(-1)
    x, y = ax.lines[0].get_xydata().T
    close(y, oracle.pdf(x), 1e-5)
    shaded = ax.collections[0].get_paths()[0].vertices[:, 0]
    close(oracle.cdf([shaded.min(), shaded.max()]), [0.025, 0.975], 0.004)


def test_a_grid_and_a_cloud_show_the_same_belief():
    model = km.Model(km.Uniform([-4, -4], [4, 4]), None, lambda x: Gaussian(x, std=[0.3, 0.6]))
    grid = km.filter(model, [[1, -2]], method=km.Grid(np.linspace(-4, 4, 41), np.linspace(-4, 4, 33)))[0]
    cloud = km.filter(model, [[1, -2]], method=km.Particles(50_000, rng=0))[0]
    close(grid.plot().collections[0].get_array(), grid.density.T)
    close(grid.plot(1, 0).collections[0].get_array(), grid.density)
    dots = cloud.plot().collections[0]
    close(np.average(dots.get_offsets(), axis=0, weights=dots.get_sizes()), [1, -2], 0.04)
    for belief in (grid, cloud):
        x, y = belief.plot(1).lines[0].get_xydata().T
        close([np.trapezoid(y, x), np.trapezoid(x * y, x)], [1, -2], 0.03)


def test_what_is_unknown_is_said_to_be():
    assert [text.get_text() for text in Gaussian([1, 2], std=[1, np.inf]).plot().texts] == ["x_1 unknown"]


def track(lon, lat=-17.0, **more):
    before = pl.DataFrame({"seconds": np.arange(len(lon)) * 1.0, "lat": lat, "lon": lon, **more})
    return before, before.drop("seconds").with_columns(position_std=3.0, speed=1.0, outlier=False)


@pytest.mark.parametrize("middle", [180, 0, -70])
def test_a_log_is_one_short_line_on_any_meridian(middle):
    figure = plot_log(*track((middle + np.linspace(-0.01, 0.01, 50) + 180) % 360 - 180))
    figure.draw_without_rendering()
    ax = figure.axes[0]
    close(np.diff(line(ax, "smoothed")[:, 0]), 0.02 / 49)
    assert np.ptp(ax.get_xlim()) < 0.03 and not pyplot.get_fignums()
    assert f"{middle}°".replace("-", "−") in [text.get_text() for text in ax.get_xticklabels()]
    close(np.ptp(outline(ax, ax.patches[0])[:, 1]) * 111_000, 2 * 2.45 * 3, 0.02)


def test_a_log_may_have_groups_other_rows_and_any_column_name():
    before = pl.DataFrame({"seconds": [1.0, 0, 0, 1, None], "$x_$": [2.0, 1, 5, 6, 7], "id": ["a", "a", *["$_$"] * 3]})
    after = pl.DataFrame(
        {"seconds": [0.0, 0.5, 1, 0], "$x_$": [1.0, 1.5, 2, 5], "$x_$_std": 0.1, "id": [*"aaa", "$_$"]}
    )
    figure = plot_log(before, after)
    close(line(figure.axes[0], "a"), [[0, 1], [0.5, 1.5], [1, 2]])
    assert ">$x_$<" in svg(figure) and ">$_$<" in svg(figure)


def test_matplotlib_is_optional_and_a_log_needs_no_pyplot():
    source = """
import sys
sys.modules["matplotlib"] = None
import kalmanac as km
assert "<table" in km.Gaussian([0, 1], std=1)._repr_html_()
try:
    km.Gaussian(0, std=1).plot()
except ImportError as error:
    print(error)
del sys.modules["matplotlib"]
import kalmanac.plot.logs
assert "matplotlib.pyplot" not in sys.modules
"""
    assert run_script(source) == 'plots need Matplotlib: pip install "kalmanac[plot]"\n'


class Pair(NamedTuple):
    level: float
    heading: km.Angle


def test_tables_show_the_numbers_and_escape_the_names(drive):
    path, _ = drive
    assert path._repr_html_().count("<tr>") == 12 and "position_1" in path["position"]._repr_html_()
    assert "<td>unknown</td>" in km.filter(LEVEL, [[np.nan, 1], [1, 2]])._repr_html_()
    assert "<td>rejected</td>" in km.filter(LEVEL, [0, 0, 99], gate=0.99).innovations._repr_html_()
    assert "<td>6378137.123 ± 0.050</td>" in Gaussian(Pair(6378137.1234, 0), std=0.05)._repr_html_()
    build = lambda means=km.Real([0.0, 0]): km.Model(Gaussian(means, std=0), None, lambda x: Gaussian(x, std=0.25))
    assert "<td>means[0]</td><td>1.5</td><td>0.25</td>" in km.fit(build, [[1.5, 2]])._repr_html_()
    still = km.orientation([0, 0.01], np.zeros((2, 3)), [[0, 9.81, 0]] * 2)
    assert "roll 90.00°" in repr(still) and "<td>90.00°</td>" in still._repr_html_()


@pytest.mark.parametrize(
    ("noise", "method"),
    [
        (lambda x: Gaussian(x, std=1), None),
        (lambda x: km.StudentT(x, scale=1, df=4), None),
        (lambda x: km.Mixture([Gaussian(x, std=1), Gaussian(x + 3, std=9)], [0.9, 0.1]), km.Particles(200, rng=0)),
    ],
)
def test_a_picture_shows_the_sensor_as_it_was_at_the_run(noise, method):
    gain, y = np.ones(1), np.array([1.0, 2.0, 1.5])
    path = km.filter(km.Model(Gaussian(0.0, std=2), None, lambda x: noise(gain[0] * x)), y, method=method)
    gain *= 2
    y += 1
    close(line(path.plot(), "readings")[:, 1], [1, 2, 1.5])


def test_readings_of_a_large_linear_sensor_are_drawn():
    matrix = np.vstack([np.eye(10)[:1], np.ones((9, 10))])
    path = km.filter(km.Model(Gaussian(np.zeros(10), std=1), None, km.Linear(matrix, std=1)), np.ones((4, 10)))
    assert [len(line(ax, "readings")) for ax in path.plot(0, 1)] == [4, 0]
