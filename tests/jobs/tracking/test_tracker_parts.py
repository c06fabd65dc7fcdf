"""Gating, assignment and the fleet, each against a slower route."""

from typing import NamedTuple

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

import kalmanac as km
from kalmanac.jobs.tracking import gating
from kalmanac.jobs.tracking.assignment import assign
from kalmanac.jobs.tracking.existence.review import Review
from kalmanac.jobs.tracking.ledger import ENTRY
from kalmanac.methods.fleet import Fleet


class Polar(NamedTuple):
    bearing: km.Angle
    range: float


@pytest.mark.parametrize("count", [1, 30, 401, 1500])
@pytest.mark.parametrize("mean", [0.0, np.zeros(3), Polar(0.0, 0.0), km.Angle(0.0)], ids=str)
def test_gating_finds_exactly_the_pairs_that_trying_all_would(mean, count):
    rng, space = np.random.default_rng(count), km.Gaussian(mean, std=1).space
    expected, readings = (rng.uniform(-3.1, 3.1, (size, space.size)).round(1) for size in (200, count))
    std = rng.uniform(0.01, 0.4, expected.shape)
    found = gating.nearby(space, expected, 2 * std, readings)
    errors = readings - expected[:, None]
    if not space.euclidean:
        errors[..., 0] = (errors[..., 0] + np.pi) % (2 * np.pi) - np.pi
    assert sorted(np.transpose(found).tolist()) == np.argwhere((abs(errors) <= 2 * std[:, None]).all(axis=2)).tolist()


@pytest.mark.parametrize(("size", "links"), [(6, 3), (40, 2), (40, 20), (1500, 1), (1500, 2), (1500, 8)])
@pytest.mark.parametrize("ties", [False, True])
def test_assignment_is_optimal(size, links, ties):
    for seed in range(1 + 300 // size):
        rng = np.random.default_rng(seed)
        pairs = np.array(np.divmod(np.unique(rng.integers(size * size, size=size * links)), size))
        gains = rng.normal(3, 2, pairs.shape[1]).round(0 if ties else 9)
        taken, matrix = assign(*pairs, gains, size, size), np.zeros((size, size))
        matrix[tuple(pairs)] = gains.clip(0)
        assert len(set(pairs[0, taken])) == len(set(pairs[1, taken])) == len(taken) and (gains[taken] > 0).all()
        assert gains[taken].sum() == pytest.approx(matrix[linear_sum_assignment(matrix, maximize=True)].sum(), rel=1e-5)


def _models():
    calm, agile = km.ConstantVelocity(2, diffusion=0.1), km.ConstantVelocity(2, diffusion=9)
    prior, radar = km.Gaussian(calm.State([9.0, 9.0], [0.0, 0.0]), std=2), km.RangeBearing(std=[0.3, 0.05])
    slow = km.Constraint(lambda s: s.velocity, upper=0.1)
    big = km.ConstantAcceleration(3, diffusion=1)
    return {
        "linear": (km.Model(prior, calm, km.Position(std=1)), km.Extended()),
        "radar": (km.Model(prior, calm, radar), km.Extended()),
        "unscented": (km.Model(prior, calm, radar), km.Unscented()),
        "heavy": (km.Model(prior, calm, lambda s: km.StudentT(s.position, scale=1, df=4)), km.Extended()),
        "constrained": (km.Model(prior, calm, km.Position(std=1), constraints=[slow]), km.Extended()),
        "switching": (km.Model(prior, km.Switching([calm, agile], [[0.9, 0.1], [0.2, 0.8]]), radar), km.Extended()),
        "looped": (
            km.Model(km.Gaussian(big.State(*np.ones((3, 3))), cov=np.eye(9) + 1), big, km.Position(std=1)),
            km.Extended(),
        ),
    }


@pytest.mark.parametrize("name", _models())
def test_a_fleet_agrees_with_the_filter(name):
    (model, method), t = _models()[name], np.array([0, 0.3, 0.4, 1.5])
    y = np.random.default_rng(0).normal(size=(3, len(t), 3 if name == "looped" else 2)) * 0.3
    y += [12.7, 0.8] if name in ("radar", "unscented", "switching") else 9
    path, fleet = km.filter(model, y, t, method=method.textbook()), Fleet(model, method)
    states, pairs, loglik = np.tile(fleet.prior, (3, 1)), (np.arange(3), np.arange(3)), 0
    for k in range(len(t)):
        if k:
            fleet.predict(states, {"dt": np.diff(t)[k - 1 : k]})
        expected, cov = fleet.expect(states, None, {})
        loglik += fleet.logliks(states, pairs, y[:, k], None, {})
        fleet.update(states, pairs, y[:, k], None, {})
    for ours, theirs in zip(fleet.moments(states), (path.mean, path.cov), strict=True):
        np.testing.assert_allclose(ours, theirs[:, -1], atol=1e-9)
    np.testing.assert_allclose(loglik, path.loglik)
    np.testing.assert_allclose(cov, path.innovations.cov[:, -1], atol=1e-9)
    np.testing.assert_allclose(y[:, -1] - expected, path.innovations.residual[:, -1], atol=1e-9)


@pytest.mark.parametrize("spread", [1e3, np.inf])
@pytest.mark.parametrize("centre", [[0.0, 0.0], [40.0, -3.0]])
def test_a_track_starts_at_its_range_and_bearing_from_a_wide_prior(centre, spread):
    motion = km.ConstantVelocity(2, diffusion=1)
    prior = km.Gaussian(motion.State(centre, [0.0, 0.0]), std=[spread, spread, 10, 10])
    fleet = Fleet(km.Model(prior, motion, km.RangeBearing(std=[0.3, 0.02])), km.Extended())
    distance, bearing = (x.ravel() for x in np.meshgrid([0.5, 30, 200], np.linspace(-np.pi, np.pi, 25)))
    mean, cov = fleet.moments(fleet.start(np.arange(75), np.c_[distance, bearing], None, {}))
    np.testing.assert_allclose(mean[:, 0] + 1j * mean[:, 1], distance * np.exp(1j * bearing), atol=0.01)
    np.testing.assert_allclose(cov[:, 0, 0] + cov[:, 1, 1], 0.3**2 + (0.02 * distance) ** 2, rtol=0.01)


@pytest.mark.parametrize(
    ("leads", "length", "kept"), [([0, -0.3], 15, {1, 2}), ([4, 4, -0.3], 15, {1, 2}), ([4, 4, -0.9], 60, {1, 2, 3})]
)
def test_hindsight_takes_back_only_a_brief_track_that_is_far_weaker_than_most(leads, length, kept):
    count = len(leads)
    review = Review(ENTRY, count * length)
    tracks = np.array([ENTRY.row(key=k + 1, detection=k, lead=lead, is_shown=1) for k, lead in enumerate(leads)])
    for rows in np.arange(count * length).reshape(length, count):
        review.note(tracks, rows)
    rows, _ = review.believed(np.arange(length).repeat(count), lasted=np.array([3]), vanished=np.array([300]))
    assert set(review["key"][rows]) == kept and len(rows) == length * len(kept)
