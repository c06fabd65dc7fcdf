"""A user's own distributions take the same idioms as the user's functions."""

import math
import pickle
from dataclasses import dataclass

import numpy as np
import pytest

import kalmanac as km

pytestmark = pytest.mark.filterwarnings("error")


class Choice(km.Distribution):
    def __init__(self, logit):
        super().__init__(0.0)
        self.logit = logit

    def log_density(self, x):
        return x[0] * self.logit - np.log(np.exp(np.array([0, self.logit])).sum())


class Prepared(km.Distribution):
    __slots__ = ("chances",)

    def __init__(self, logit):
        super().__init__(0.0)
        self.chances = np.exp(np.array([0, logit])) / (1 + math.exp(logit))

    def log_density(self, x):
        return x[0] * math.log(self.chances[1]) + (1 - x[0]) * math.log(self.chances[0])


class Derived(Choice):
    def __init__(self, logit):
        super().__init__(float(logit))

    def log_density(self, x):
        assert isinstance(self, Choice)
        return super().log_density(x)


@dataclass
class Helped(km.Distribution):
    logit: float

    def __post_init__(self):
        super().__init__(0.0)

    @staticmethod
    def softplus(x):
        return math.log1p(math.exp(x))

    @property
    def normaliser(self):
        return self.softplus(float(self.logit))

    def log_density(self, x):
        return x[0] * self.logit - self.normaliser


def model(sensor):
    return km.Model(km.Gaussian(0.2, std=1), km.RandomWalk(diffusion=0.1), sensor)


@pytest.mark.parametrize("kind", [Choice, Prepared, Derived, Helped])
def test_it_compiles_and_agrees_with_the_built_in_one(kind):
    y = [1, 0, 1, 1, 1, 0, 1]
    found = km.smooth(model(lambda x: kind(x)), y)
    wanted = km.smooth(model(lambda x: km.Binomial(1, 1 / (1 + np.exp(-x)))), y)
    assert np.allclose([found.mean, found.std], [wanted.mean, wanted.std], atol=0.01)


def test_a_live_filter_of_one_can_be_pickled():
    live = km.Live(model(lambda x: Choice(x)))
    live.update(1, t=1)
    twin = pickle.loads(pickle.dumps(live))
    for each in (live, twin):
        each.update(0, t=2)
    assert twin.mean == live.mean
