"""One map over points serves the grid, the particles and the ensemble, alone or inside a scan."""

import numpy as np
import pytest

import kalmanac as km
from kalmanac.compiler.callback import Callback
from kalmanac.methods.ensemble.filter import EnsembleFilter
from kalmanac.methods.sampling.feasible import inequalities, satisfy
from kalmanac.methods.sampling.mapped import MappedModel
from kalmanac.tracing.constants import ConstantPool
from kalmanac.tracing.function import TracedModel
from kalmanac.tracing.readers import Density

PRIOR = km.Gaussian(np.zeros(2), std=1)


@pytest.mark.parametrize("count", [1, 3, 4, 1023, 1025, 60_001])
def test_every_point_is_mapped_whatever_is_left_of_a_block_or_a_chunk(count):
    disc = km.Constraint(lambda x: x @ x, upper=1.0)
    model = km.Model(PRIOR, None, lambda x, gain: km.Gaussian(gain @ x, std=1), constraints=[disc])
    rng = np.random.default_rng(count)
    points, readings, gain = rng.normal(size=(count, 2)), rng.normal(size=(count, 2)), rng.normal(size=(2, 2))
    density = MappedModel(traced := TracedModel(model)).sensor(None, {"gain": gain}, Density())
    for given in (readings, readings[0]):
        expected = -0.5 * ((given - points @ gain.T) ** 2).sum(axis=1) - np.log(2 * np.pi)
        np.testing.assert_allclose(density(points, {"gain": gain}, given)[:, 0], expected, rtol=1e-12)
    assert (satisfy(points, inequalities(traced)) == ((points**2).sum(axis=1) <= 1)).all()


def test_members_draw_the_same_noise_in_a_scan_and_alone(monkeypatch):
    model = km.Model(PRIOR, km.RandomWalk(diffusion=1), lambda x: km.Gaussian(np.sin(x[0]) + x[1], std=1))
    run = lambda: km.filter(model, [1.0, 0.5, 2.0], method=km.Ensemble(2051, rng=0)).mean
    in_scan = run()
    monkeypatch.setattr(EnsembleFilter, "_needs_no_numpy", lambda self: False)
    np.testing.assert_allclose(run(), in_scan, rtol=1e-10)


def test_pools_that_differ_only_in_a_callback_share_their_code():
    pools = ConstantPool(), ConstantPool()
    for pool, function in zip(pools, (np.sin, np.cos), strict=True):
        pool.table(Callback(function))
    assert pools[0].key == pools[1].key != ConstantPool().key
    assert pools[0].constants() != pools[1].constants()
