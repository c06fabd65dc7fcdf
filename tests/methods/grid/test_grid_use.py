"""The grid's beliefs, its place among the verbs, and its refusals."""

import pickle
from typing import NamedTuple

import numpy as np
import pytest
from scipy import stats

import kalmanac as km

G = km.Gaussian
LINE = np.linspace(-10, 10, 201)
GRID = km.Grid(LINE)


class Spot(NamedTuple):
    east: float
    north: float


def walk(noise=0.3):
    return km.Model(G(0.0, std=1), lambda x, dt: G(x, var=noise * dt), lambda x: G(x, std=1))


def test_a_belief_is_a_distribution():
    model = km.Model(G(Spot(1, -2), cov=[[1, 0.5], [0.5, 2]]), None, lambda p: G(p.east, std=1))
    exact, belief = km.filter(model, [2])[0], km.filter(model, [2], method=km.Grid(LINE, LINE[:-20]))[0]
    assert belief.density.shape == (201, 181) and belief.density.sum() * 0.01 == pytest.approx(1)
    np.testing.assert_array_equal(belief.axes[1], LINE[:-20])
    assert belief.mean.north == pytest.approx(exact.mean.north)
    assert belief.mode.east == pytest.approx(1.5)
    np.testing.assert_allclose(belief.cov, exact.cov, atol=1e-6)
    np.testing.assert_allclose(belief.interval(0.9), exact.interval(0.9), atol=3e-3)
    points = [[1, -2], [2, 0], [1, np.nan], [50, 0]]
    np.testing.assert_allclose(belief.pdf(points), exact.pdf(points), atol=1e-6)
    np.testing.assert_allclose(belief["north"].density, exact["north"].pdf(LINE[:-20]), atol=1e-6)
    np.testing.assert_allclose(np.cov(belief.sample(50_000, rng=0).T), exact.cov, atol=0.04)
    assert type(belief.sample(rng=0)).__name__ == "Spot" and "201 × 181" in repr(belief)


def test_a_belief_can_be_the_next_prior():
    whole, first = (km.filter(walk(), y, method=GRID) for y in ([1, 2, 3], [1, 2]))
    rest = km.filter(km.Model(first[-1], walk().motion, walk().sensor), [np.nan, 3], method=GRID)
    np.testing.assert_allclose(rest[-1].density, whole[-1].density, atol=1e-9)


def test_live_agrees_with_batch_through_a_pickle_and_a_late_reading():
    live = km.Live(walk(), method=GRID, rewind=5)
    live.update(1.0)
    live.update(3.0, t=2.5)
    live = pickle.loads(pickle.dumps(live))
    live.update(2.0, t=1.0)
    path = km.filter(walk(), [1, 2, 3], [0, 1, 2.5], method=GRID)
    np.testing.assert_allclose(live.belief.density, path[-1].density, rtol=1e-12)
    assert live.loglik == pytest.approx(path.loglik)


def test_streams_inputs_and_queries_match_kalman():
    sensors = {"a": lambda x, accuracy: G(x, std=accuracy), "b": lambda x: G([x, 2 * x], std=1)}
    model = km.Model(G(0.0, std=1), lambda x, dt, speed: G(x + speed * dt, var=0.2 * dt), sensors)
    y = {"a": km.Stream([0, 1.3, 4], [0, 1, 2], accuracy=[1, 0.5, 2]), "b": km.Stream([1.3, 2], [[1, np.nan], [1, 3]])}
    given = {"inputs": {"speed": km.Stream([0, 0.7, 3], [0.5, 1, -0.3])}}
    exact, found = km.smooth(model, y, **given), km.smooth(model, y, method=GRID, **given)
    for a, b in [(exact, found), (exact.at([0.5, 6]), found.at([0.5, 6])), (exact.predicted, found.predicted)]:
        np.testing.assert_allclose([a.mean, a.std], [b.mean, b.std], atol=1e-4)
    np.testing.assert_allclose(found.innovations["a"].residual, exact.innovations["a"].residual, atol=0.06)


def test_many_series_are_each_their_own():
    y = np.array([[1.0, 2, 3], [0, -1, np.nan]])
    np.testing.assert_allclose(km.smooth(walk(), y, method=GRID).mean, km.smooth(walk(), y).mean, atol=1e-6)


def test_a_long_series_does_not_drift():
    model = km.Model(G(0.0, std=1), lambda x: G(0.99 * x + 0.003, std=0.05), lambda x: G(x, std=1))
    y = km.simulate(model, np.arange(2000), rng=2)[1]
    exact, found = km.smooth(model, y), km.smooth(model, y, method=km.Grid(LINE / 2))
    np.testing.assert_allclose([found.mean, found.std], [exact.mean, exact.std], atol=1e-3)


def test_fit_finds_what_the_kalman_filter_does():
    y = km.simulate(walk(0.1), np.arange(60), rng=3)[1]

    def build(noise=km.Positive(0.5)):
        return walk(noise)

    exact, found = km.fit(build, y), km.fit(build, y, method=GRID)
    assert found.converged and found.params["noise"] == pytest.approx(exact.params["noise"], rel=0.01)
    assert found.stderr["noise"] == pytest.approx(exact.stderr["noise"], rel=0.02)


@pytest.mark.parametrize("axis", [np.linspace(0.01, 9.99, 500), np.linspace(-4.99, 9.99, 750)])
def test_a_constraint_is_a_wall_and_not_a_leak(axis):
    model = km.Model(
        G(0.5, std=1), lambda x: G(-1.0, std=2), walk().sensor, constraints=[km.Constraint(lambda x: x, lower=0)]
    )
    path = km.filter(model, [np.nan] * 2, method=km.Grid(axis))
    wanted = [stats.truncnorm.mean(-0.5, np.inf, 0.5, 1), stats.truncnorm.mean(0.5, np.inf, -1, 2)]
    np.testing.assert_allclose(path.mean, wanted, atol=1e-3)


def test_a_state_that_stays_on_the_centres_stays_exact():
    ring = km.Model(
        G(2.0, std=0), lambda x: km.Mixture([G((x + 1) % 5, std=0), G(x, std=0)], [0.8, 0.2]), walk().sensor
    )
    density = km.filter(ring, [np.nan] * 4, method=km.Grid(np.arange(5)))[-1].density
    np.testing.assert_allclose(density, [0.512, 0, 0.008, 0.096, 0.384], atol=1e-12)


def test_a_function_may_break_down_only_where_the_state_cannot_be():
    root = lambda x: G(np.sqrt(x), std=0.1)
    assert km.filter(km.Model(km.Uniform(3, 5), root, root), [2, 1.4], method=GRID).mean[1] == pytest.approx(
        2, abs=0.05
    )
    for name, parts in [("motion", (root, walk().sensor)), ("sensor", (None, root))]:
        with pytest.raises(km.ModelError, match=f"{name}.*non-finite.*row"):
            km.filter(km.Model(G(0, std=1), *parts), [1, 1], method=GRID)


def test_a_function_that_cannot_be_compiled_gives_the_same():
    with pytest.warns(km.SlowModelWarning):
        slow = km.Model(walk().prior, lambda x: G(stats.norm.ppf(0.5, x), var=0.3), walk().sensor)
        found = km.smooth(slow, [1, 2], method=GRID)
    np.testing.assert_allclose(found.mean, km.smooth(walk(), [1, 2]).mean, atol=1e-6)


@pytest.mark.parametrize("uneven", [False, True])
@pytest.mark.parametrize(
    ("prior", "step", "y", "message"),
    [
        (G(Spot(0, 9), std=2), 0, [0], r"prior.*axis 1 \(north\) above 10"),
        (G(Spot(-500, 0), std=1), 0, [0], r"prior.*axis 0 \(east\) below -10"),
        (G(Spot(-500, 0), std=0), 0, [0], r"prior.*axis 0 \(east\) below -10"),
        (km.Uniform(Spot(-12, 0), Spot(0, 1)), 0, [0], r"prior.*axis 0 \(east\) below"),
        (G(Spot(0, 0), std=1), 0.1, [np.nan] * 200, r"motion at row \d+.*north\) above"),
        (G(Spot(0, 0), std=1), -1e9, [0, 0], r"motion at row 1.*north\) below"),
        (G(Spot(0, 0), std=2), 0, [14], r"reading at row 0.*north\) above"),
        (G(Spot(0, 0), std=2), 0, [np.nan, -14], r"reading at row 1.*north\) below"),
    ],
)
def test_leaving_the_grid_names_the_axis_and_the_side(prior, step, y, message, uneven):
    model = km.Model(prior, lambda p: G(Spot(p.east, p.north + step), std=0.2), lambda p: G(p.north, std=0.5))
    axis = np.delete(LINE[::4], 20) if uneven else LINE[::4]
    with pytest.raises(km.ModelError, match=message):
        km.filter(model, y, method=km.Grid(axis, axis))


def test_heavy_tails_may_brush_the_ends_for_ever():
    model = km.Model(G(0, std=1), lambda x: km.StudentT(x, scale=0.5, df=2), walk().sensor)
    np.testing.assert_allclose(km.filter(model, np.zeros(100), method=GRID).mean, 0, atol=1e-9)


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ((), "1 to 3"),
        ((LINE,) * 4, "Particles"),
        ((100,), "linspace"),
        (([LINE, LINE],), "its own 1-D array"),
        ((LINE[::-1],), "increasing"),
        (([0, np.nan],), "finite"),
        ((np.arange(1e5),) * 3, r"100,000 × 100,000 × 100,000 cells would need [\d,.]+ GB"),
        ((LINE, LINE), "one for each"),
    ],
)
def test_bad_axes_are_refused(axes, message):
    with pytest.raises(km.ModelError, match=message):
        km.filter(walk(), [1], method=km.Grid(*axes))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (km.Model(G(0, std=np.inf), None, walk().sensor), "Uniform"),
        (km.Model(G(0, std=1), None, lambda x: G(x, std=0)), "no noise"),
        (km.Model(G(km.Angle(0), std=1), None, walk().sensor), "radians"),
        (km.Model(km.Uniform(0, 1), None, lambda x: km.Uniform(x - 1, x + 1)), "row 0 is impossible"),
        (km.Model(G(0, std=0.1), None, walk().sensor, constraints=[km.Constraint(abs, upper=-1)]), "constraints"),
    ],
)
def test_a_model_that_a_grid_cannot_take_names_the_remedy(model, message):
    with pytest.raises(km.ModelError, match=message):
        km.filter(model, [5], method=GRID)
