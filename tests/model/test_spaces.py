"""The laws that every state space obeys, and rotations against SciPy's."""

from itertools import product
from typing import NamedTuple

import numpy as np
import oracle
import pytest
from scipy.spatial.transform import Rotation as SciPy
from specimens import (
    TILTED,
    Body,
    both_tiers,
    both_verbs,
    close,
    each_route,
    may_be_slow,
    opaque,
    robot,
    same_moments,
    tumbler,
    use_tier,
    wrap,
)

import kalmanac as km
from kalmanac import Gaussian, Rotation
from kalmanac.model.space import flatten


class Mixed(NamedTuple):
    place: np.ndarray
    attitude: km.Rotation
    heading: km.Angle
    mass: float


class Joints(NamedTuple):
    angles: km.Angle


POINTS = {
    "number": 1.5,
    "array": np.array([1.0, -2.0]),
    "angle": km.Angle(3.1),
    "angles": Joints(np.array([3.1, -3.1])),
    "rotation": TILTED,
    "mixed": Mixed(np.array([1.0, 2.0]), TILTED, -3.1, 4.0),
}
each_space = pytest.mark.parametrize("point", POINTS.values(), ids=POINTS)
METHODS = {"extended": km.Extended(), "iterated": km.Extended(iterations=3), "sigma": km.Unscented()}
each_method = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)


def scipy_of(quaternion):
    return SciPy.from_quat(np.asarray(quaternion), scalar_first=True)


@each_space
@pytest.mark.parametrize("size", [0, 1e-9, 1e-4, 1e-3, 0.1, 1.7])
def test_plus_and_minus_undo_each_other(point, size):
    space, x = flatten(point)
    for step in size * np.random.default_rng(0).uniform(-1, 1, (20, space.dims)):
        moved = space.canonical(space.plus(x, step))
        close(space.minus(moved, x), step, 1e-13)
        close(space.minus(x, moved), -step, 1e-13)
        close(space.canonical(moved), moved, 1e-15)
        close(space.plus(space.plus(x, step / 2), step / 2), space.plus(x, step), 1e-13)


@each_space
def test_a_point_survives_its_own_form(point):
    space, x = flatten(point)
    again, y = flatten(space.report(x))
    assert again.key == space.key and (len(space.labels()), len(space.labels(True))) == (space.size, space.dims)
    close(y, x)


@each_space
def test_samples_have_the_density_of_their_errors(point):
    (space, x), belief = flatten(point), Gaussian(point, std=0.2)
    samples = np.reshape(belief.sample(2000, rng=0), (2000, -1))
    errors = np.array([space.minus(sample, x) for sample in samples])
    close(errors.std(axis=0), 0.2, 0.02)
    expected = -0.5 * (errors[0] ** 2 / 0.04 + np.log(2 * np.pi * 0.04)).sum()
    close(belief.logpdf(space.report(samples[0])), expected)


@pytest.mark.parametrize(
    ("name", "method"),
    [*((name, "extended") for name in POINTS), *product(["angle", "mixed"], ["iterated", "sigma"])],
)
def test_readings_along_a_geodesic_are_filtered_as_numbers(name, method):
    """The geodesic crosses ±π, and the sign change of the quaternion. The mixed state has each kind of field."""
    point, method = POINTS[name], METHODS[method]
    (space, x), y = flatten(point), np.array([0.1, 0.5, np.nan, -0.3, 0.8])
    direction = np.linspace(1, -0.5, space.dims)
    along = lambda distances: np.array([space.canonical(space.plus(x, d * direction)) for d in distances])
    stay, read = (
        lambda s: Gaussian(s, var=0.1),
        lambda s: Gaussian(km.Angle(s) if point is POINTS["angle"] else s, var=0.3),
    )
    model = lambda start: km.Model(Gaussian(start, var=0.2), stay, read)
    readings = np.where(np.isnan(y)[:, None], np.nan, along(np.nan_to_num(y)))
    path, plain = km.smooth(model(point), readings, method=method), km.smooth(model(0.0), y)
    tolerance = 1e-9 if space.size == space.dims else 0.02  # rotations about other axes do not commute
    for found, expected in zip(path.mean.reshape(5, -1), along(plain.mean), strict=True):
        close(space.minus(found, expected), 0, tolerance)
        close(space.canonical(found), found)
    close(path.var.reshape(5, -1) - plain.var[:, None], 0, tolerance)


@pytest.mark.parametrize("angle", [0, 1e-10, 1e-4, 1e-3, 1, np.pi - 1e-9, 4, 20])
def test_rotations_are_scipy_s(angle):
    for axis, other, vector in np.random.default_rng(0).normal(size=(20, 3, 3)):
        turn = angle * axis / np.linalg.norm(axis)
        ours, theirs = Rotation.from_rotvec(turn), SciPy.from_rotvec(turn)
        close(ours.as_matrix(), theirs.as_matrix(), 1e-13)
        close(ours.as_rotvec(), theirs.as_rotvec(), 1e-13)
        close(ours.inv() @ vector, theirs.inv().apply(vector), 1e-13)
        close((ours @ Rotation.from_rotvec(other)).as_matrix(), (theirs * SciPy.from_rotvec(other)).as_matrix(), 1e-13)
        close(Rotation.from_matrix(theirs.as_matrix()).as_matrix(), theirs.as_matrix(), 1e-13)
        close(Rotation(-3 * theirs.as_quat(scalar_first=True)).as_matrix(), theirs.as_matrix(), 1e-13)


@both_tiers
def test_a_tumbling_body_is_the_multiplicative_filter(tier, monkeypatch):
    use_tier(monkeypatch, tier)
    t = np.arange(15) * 0.3
    y = km.simulate(tumbler(), t, rng=0)[1]
    path = km.filter(tumbler(), y, t, method=km.Extended(iterations=1))
    q, spin, P = scipy_of(TILTED), np.array([1.0, -0.5, 2.0]), 0.01 * np.eye(6)
    for k, row in enumerate(y):
        if k:
            moved = lambda e, q=q, spin=spin: q * SciPy.from_rotvec(e[:3]) * SciPy.from_rotvec((spin + e[3:]) * 0.3)
            q = moved(np.zeros(6))
            F = oracle.jacobian(lambda e, q=q, f=moved: np.r_[(q.inv() * f(e)).as_rotvec(), e[3:]], np.zeros(6))
            P = F @ P @ F.T + 3e-4 * np.eye(6)
        see = lambda e, q=q: (q * SciPy.from_rotvec(e[:3])).inv().apply([0, 0.6, 0.8])
        H = oracle.jacobian(see, np.zeros(6))
        gain = P @ H.T @ np.linalg.inv(H @ P @ H.T + 0.0025 * np.eye(3))
        shift, P = gain @ (row - see(np.zeros(6))), P - gain @ H @ P
        q, spin = q * SciPy.from_rotvec(shift[:3]), spin + shift[3:]
        close(np.r_[(q.inv() * scipy_of(path.mean[k, :4])).as_rotvec(), path.mean[k, 4:] - spin], 0, 1e-8)
        close(path.cov[k], P, 1e-8)


@pytest.fixture(scope="module")
def tumbles():
    t = np.arange(10) * 0.3
    return np.array([km.simulate(tumbler(), t, rng=seed)[1] for seed in range(3)]), t


def followed(y, t, method):
    live = km.Live(tumbler(), method, rewind=5)
    for time, reading in zip(t, y, strict=True):
        live.update(reading, t=time)
    return live


@may_be_slow
def test_every_route_agrees_on_a_rotation_under_sigma_points(tumbles):
    (y, t), method = tumbles, km.Unscented().textbook()
    path = km.smooth(tumbler(), y[1], t, method=method)
    same_moments(km.smooth(tumbler(), y, t, method=method), path, rows=1)
    same_moments(km.smooth(tumbler(opaque), y[1], t, method=method), path, 1e-6)
    same_moments(path, followed(y[1], t, method).at(t[3]), rows=3)


def test_every_route_agrees_on_a_rotation_under_the_solver(tumbles):
    y, t = tumbles
    path, live = km.smooth(tumbler(), y[1], t), followed(y[1], t, km.Extended())
    same_moments(km.smooth(tumbler(), y, t), path, rows=1)
    lagged = np.r_[live.at(0).mean.attitude.quaternion, live.at(0).mean.spin]  # from where nothing is yet linearised
    assert (abs(path.space.minus(path.mean[0], lagged)) < 0.1 * path.std[0]).all()
    errors = (scipy_of(path.mean[3, :4]).inv() * scipy_of(path.sample(4000, rng=0)[:, 3, :4])).as_rotvec()
    close(errors.std(axis=0) / path["attitude"].std[3], 1, 0.03)
    close(np.linalg.norm(path.at([0.1, 9]).mean[:, :4], axis=1), 1)
    assert path.forecast([9]).cov.shape == (1, 3, 3) and path.innovations.gain.shape == (10, 6, 3)


@may_be_slow
@each_route
@pytest.mark.parametrize("std", [1.5, 2.0, 3.6])
def test_sigma_points_past_half_a_turn_do_not_fold_a_wide_rotation(std, through, tier, monkeypatch):
    use_tier(monkeypatch, tier)
    turn, spread = Rotation.from_rotvec([0.3, 0.2, -0.5]), np.array([0.1, 0.2, std])
    motion = lambda q: Gaussian(Rotation([through(x) for x in q.quaternion]) @ turn, var=0)
    model = km.Model(Gaussian(TILTED, std=spread), motion, lambda q: Gaussian(q, std=0.1))
    y = [[np.nan] * 4, (TILTED @ turn @ Rotation.from_rotvec([0, 0, 1])).quaternion]
    same_moments(km.filter(model, y, method=km.Unscented()), km.filter(model, y), 1e-6)


@each_method
@both_verbs
def test_turning_the_world_turns_the_answer(verb, method):
    t, turn = np.arange(20) * 0.5, {"turn": np.full(20, 0.1)}
    y = km.simulate(robot(-0.5), t, inputs=turn, rng=0)[1]
    opposite = np.c_[-y[:, :2], wrap(y[:, 2] + np.pi)]
    path = verb(robot(-0.5), y, t, inputs=turn, method=method)
    turned = verb(robot(np.pi - 0.5), opposite, t, inputs=turn, method=method)
    close(np.c_[-turned.mean[:, :2], wrap(turned.mean[:, 2] + np.pi)], path.mean)
    close(np.r_[turned.var.ravel(), turned.loglik], np.r_[path.var.ravel(), path.loglik])


@each_method
def test_an_unknown_rotation_is_its_first_reading(method):
    model = km.Model(Gaussian(Rotation(), std=np.inf), None, lambda q: Gaussian(q, std=0.1))
    path = km.filter(model, [TILTED, -2 * TILTED.quaternion], method=method)
    close(abs(path.mean @ TILTED.quaternion), 1)
    close(path.var, [[0.01] * 3, [0.005] * 3], 1e-6)


def test_a_zero_quaternion_is_named_and_changes_nothing():
    model = km.Model(Gaussian(TILTED, std=1), None, {"star": lambda q: Gaussian(q, std=0.1)})
    with pytest.raises(km.DataError, match=r"star.*row 1.*zero quaternion"):
        km.filter(model, {"star": [[1, 0, 0, 0], [0, 0, 0, 0]]})
    live = km.Live(model)
    live.update(np.array([1.0, 0, 0, 0]), "star")
    before = live.belief
    with pytest.raises(km.DataError, match=r"star.*zero quaternion"):
        live.update(np.zeros(4), "star")
    close(np.r_[live.mean.quaternion, live.belief.var], np.r_[before.mean.quaternion, before.var], 0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Rotation(0, 0, 0, 0), "zero quaternion"),
        (lambda: Rotation([1, 0, 0]), "shape"),
        (lambda: Rotation("wxyz"), "real numbers"),
        (lambda: Rotation.from_matrix(np.diag([1, 1, -1])), "determinant"),
        (lambda: Rotation() @ [1, 2], "3 numbers"),
        (lambda: Gaussian(Body(np.zeros(4), np.zeros(3)), std=1), "attitude.*zero quaternion"),
        (lambda: Gaussian(Rotation(), std=np.ones(4)), "3"),
    ],
)
def test_bad_rotations(make, message):
    with pytest.raises(km.ModelError, match=message):
        make()


@pytest.mark.parametrize("method", [km.Extended(), km.Unscented()])
def test_a_reading_that_turns_with_the_heading_is_an_angle_undeclared(method):
    class Boat(NamedTuple):
        x: float
        heading: km.Angle

    prior = km.Gaussian(Boat(0.0, 3.0), var=1)
    bare = km.Model(prior, None, lambda b: km.Gaussian(b.heading, var=1))
    mixed = km.Model(prior, None, lambda b: km.Gaussian([b.x, b.heading + 0.1], var=1))
    np.testing.assert_allclose(km.filter(bare, [3.2 - 2 * np.pi], method=method).mean, [[0, 3.1]], atol=1e-12)
    np.testing.assert_allclose(km.filter(mixed, [[10, 3.3 - 2 * np.pi]], method=method).mean, [[5, 3.1]])
