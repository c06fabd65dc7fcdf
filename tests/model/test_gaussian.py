"""The Gaussian as a value: its spreads, densities and algebra."""

import pickle
from typing import NamedTuple

import numpy as np
import pytest
from oracle import jacobian, random_covariance
from scipy import stats
from specimens import Pose, close, wrap

from kalmanac import Gaussian

MEAN, COV = np.array([1.0, -2.0, 0.5]), random_covariance(np.random.default_rng(0), 3)
OTHER = random_covariance(np.random.default_rng(1), 3)


class Body(NamedTuple):
    mass: float
    position: np.ndarray


@pytest.mark.parametrize(
    "spread",
    [{"std": [2, 3]}, {"var": [4, 9]}, {"cov": [[4, 0], [0, 9]]}, {"factor": [[0, 2, 0], [3, 0, 0]]}],
    ids=lambda spread: next(iter(spread)),
)
def test_every_spread_describes_the_same_gaussian(spread):
    g = Gaussian([1, 2], **spread)
    close([g.mean, g.std, g.var], [[1, 2], [2, 3], [4, 9]])
    close(g.cov, np.diag([4, 9]))


def test_one_spread_serves_every_component():
    close(Gaussian(np.zeros(3), std=2).cov, 4 * np.eye(3))


def test_a_number_stays_a_number():
    g = Gaussian(3, var=4)
    assert [np.shape(value) for value in (g.mean, g.std, g.var, g.pdf(1.0))] == [()] * 4


@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e30])
def test_a_singular_covariance_is_accepted_in_any_units(scale):
    cov = random_covariance(np.random.default_rng(2), 4, rank=2)
    close(Gaussian(np.zeros(4), cov=scale * cov).cov / scale, cov)


def test_a_covariance_that_is_asymmetric_by_rounding_is_accepted():
    close(Gaussian(MEAN, cov=COV + np.triu(np.spacing(COV), 1)).cov, COV)


def test_an_unknown_component_is_reported():
    close(Gaussian([0, 0], std=[np.inf, 2]).cov, [[np.inf, 0], [0, 4]])


def test_a_gaussian_keeps_its_own_copy():
    mean, cov = MEAN.copy(), COV.copy()
    g = Gaussian(mean, cov=cov)
    mean[:], cov[:] = 0, 0
    close(g.mean, MEAN)
    close(g.cov, COV)


def test_one_dimension_matches_scipy():
    g, reference, points = Gaussian(1.5, std=2), stats.norm(1.5, 2), np.array([-60, -1.0, 1.5, 7.0])
    for name in ("pdf", "logpdf", "cdf"):
        np.testing.assert_allclose(getattr(g, name)(points), getattr(reference, name)(points), rtol=1e-9)
    close(g.interval(0.9), reference.interval(0.9))


def test_many_dimensions_match_scipy():
    g, reference = Gaussian(MEAN, cov=COV), stats.multivariate_normal(MEAN, COV)
    points = np.random.default_rng(0).normal(size=(5, 3))
    close(g.logpdf(points), reference.logpdf(points))
    close(g.pdf(points[0]), reference.pdf(points[0]))
    close(g.interval(0.5), stats.norm(MEAN, np.sqrt(np.diag(COV))).interval(0.5))


def test_samples_have_the_moments_and_follow_the_seed():
    g = Gaussian(MEAN, cov=COV)
    draws = g.sample(50_000, rng=0)
    close(draws.mean(axis=0), MEAN, 0.03)
    close(np.cov(draws.T), COV, 0.03)
    np.testing.assert_array_equal(draws, g.sample(50_000, rng=np.random.default_rng(0)))


def test_samples_of_a_singular_gaussian_stay_in_its_subspace():
    draws = Gaussian([0, 1], cov=[[1, 2], [2, 4]]).sample(100, rng=0)
    close(draws[:, 1], 1 + 2 * draws[:, 0])


def test_a_field_is_its_marginal():
    g = Gaussian(Body(1.0, np.array([-2.0, 0.5])), cov=COV)
    close([g["mass"].mean, g["mass"].var], [1, COV[0, 0]])
    close(g["position"].mean, MEAN[1:])
    close(g["position"].cov, COV[1:, 1:])


A = np.array([[1.0, 2, 0], [0, -1, 3]])


@pytest.mark.parametrize(
    ("operation", "mean", "cov"),
    [
        pytest.param(lambda g: g + Gaussian(np.ones(3), cov=OTHER), MEAN + 1, COV + OTHER, id="g + h"),
        pytest.param(lambda g: g - Gaussian(np.ones(3), cov=OTHER), MEAN - 1, COV + OTHER, id="g - h"),
        pytest.param(lambda g: g + 3, MEAN + 3, COV, id="g + 3"),
        pytest.param(lambda g: 3 - g, 3 - MEAN, COV, id="3 - g"),
        pytest.param(lambda g: MEAN + g, 2 * MEAN, COV, id="array + g"),
        pytest.param(lambda g: -2 * g, -2 * MEAN, 4 * COV, id="-2 * g"),
        pytest.param(lambda g: np.float64(2) * g, 2 * MEAN, 4 * COV, id="float64 * g"),
        pytest.param(lambda g: g / 2, MEAN / 2, COV / 4, id="g / 2"),
        pytest.param(lambda g: -g, -MEAN, COV, id="-g"),
        pytest.param(lambda g: A @ g, A @ MEAN, A @ COV @ A.T, id="A @ g"),
        pytest.param(lambda g: pickle.loads(pickle.dumps(g)), MEAN, COV, id="pickle"),
    ],
)
def test_affine_algebra(operation, mean, cov):
    result = operation(Gaussian(MEAN, cov=COV))
    close(result.mean, mean)
    close(result.cov, cov)


def test_fusing_adds_information():
    fused = Gaussian(MEAN, cov=COV).fuse(Gaussian(np.ones(3), cov=OTHER))
    cov = np.linalg.inv(np.linalg.inv(COV) + np.linalg.inv(OTHER))
    close(fused.cov, cov)
    close(fused.mean, cov @ (np.linalg.solve(COV, MEAN) + np.linalg.solve(OTHER, np.ones(3))))


@pytest.mark.parametrize(("std", "expected"), [(0, [7, 0]), (np.inf, [1, 2])], ids=["certain", "unknown"])
def test_fusing_at_the_extremes_in_either_order(std, expected):
    a, b = Gaussian(1, std=2), Gaussian(7, std=std)
    for fused in (a.fuse(b), b.fuse(a)):
        close([fused.mean, fused.std], expected)


def test_map_is_first_order():
    f = lambda x: np.array([x[0] * np.cos(x[1]), np.exp(x[2]) * x[0]])
    mapped, slope = Gaussian(MEAN, cov=COV).map(f), jacobian(f, MEAN)
    close(mapped.mean, f(MEAN))
    close(mapped.cov, slope @ COV @ slope.T)


def test_angles_are_fused_and_scored_the_short_way_round():
    a, b = Gaussian(Pose(0, 0, np.pi - 0.1), std=1), Gaussian(Pose(0, 0, 0.3 - np.pi), std=1)
    close(a.fuse(b)["heading"].mean, wrap(np.pi + 0.1))
    close(a.logpdf(Pose(0, 0, 0.1 - np.pi)), stats.norm.logpdf([0, 0, 0.2]).sum())
