"""Estimate hidden state from noisy sensors. A model is a prior plus plain functions that return distributions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .collector import collector_paused

with collector_paused(is_lasting=True):
    from .api import Likelihood, filter, fit, smooth
    from .errors import (
        AmbiguityWarning,
        CollapseWarning,
        DataError,
        GapWarning,
        MisfitWarning,
        ModelError,
        SlowModelWarning,
    )
    from .fitting.parameters import Between, Covariance, Positive, Real
    from .methods.extended import Extended
    from .model.constraint import Constraint
    from .model.counts import Binomial, Poisson
    from .model.distribution import Distribution
    from .model.gaussian import Gaussian
    from .model.linear import Linear
    from .model.manifold import Angle
    from .model.mixture import Mixture
    from .model.model import Model
    from .model.rotation import Rotation
    from .model.student import StudentT
    from .model.switching import Switching
    from .model.uniform import Uniform
    from .run.trajectory import Trajectory
    from .timeline.timeline import Stream

if TYPE_CHECKING:
    from .export.c import export_c
    from .fitting.fit import Fit
    from .jobs.navigation.frames import navigate
    from .jobs.orientation import orientation
    from .jobs.table import smooth_table
    from .jobs.tracking import Tracker, Tracks, track_all
    from .methods.ensemble import Ensemble, Localization
    from .methods.grid import Grid
    from .methods.particles.method import Particles
    from .methods.unscented import Unscented
    from .model.additive import additive
    from .model.arima import ARIMA
    from .model.continuous import Continuous
    from .model.inertial import Inertial
    from .model.kinematic import ConstantAcceleration, ConstantVelocity, RandomWalk
    from .model.parts import Level, Regression, Seasonal, Trend
    from .model.planar import ConstantTurn, Odometry
    from .model.sensors import Position, Radar, Range, RangeBearing
    from .run.live import Live
    from .run.simulate import simulate
    from .tables.read import read

# These load when first used, so that a program pays only for what it calls.
_LAZY = {
    "export_c": "export.c",
    "Fit": "fitting.fit",
    "navigate": "jobs.navigation.frames",
    "orientation": "jobs.orientation",
    "smooth_table": "jobs.table",
    "Tracker": "jobs.tracking",
    "Tracks": "jobs.tracking",
    "track_all": "jobs.tracking",
    "Ensemble": "methods.ensemble",
    "Localization": "methods.ensemble",
    "Grid": "methods.grid",
    "Particles": "methods.particles.method",
    "Unscented": "methods.unscented",
    "additive": "model.additive",
    "ARIMA": "model.arima",
    "Continuous": "model.continuous",
    "Inertial": "model.inertial",
    "ConstantAcceleration": "model.kinematic",
    "ConstantVelocity": "model.kinematic",
    "RandomWalk": "model.kinematic",
    "Level": "model.parts",
    "Regression": "model.parts",
    "Seasonal": "model.parts",
    "Trend": "model.parts",
    "ConstantTurn": "model.planar",
    "Odometry": "model.planar",
    "Position": "model.sensors",
    "Radar": "model.sensors",
    "Range": "model.sensors",
    "RangeBearing": "model.sensors",
    "Live": "run.live",
    "simulate": "run.simulate",
    "read": "tables.read",
}

__all__ = [
    "ARIMA",
    "AmbiguityWarning",
    "Angle",
    "Between",
    "Binomial",
    "CollapseWarning",
    "ConstantAcceleration",
    "ConstantTurn",
    "ConstantVelocity",
    "Constraint",
    "Continuous",
    "Covariance",
    "DataError",
    "Distribution",
    "Ensemble",
    "Extended",
    "Fit",
    "GapWarning",
    "Gaussian",
    "Grid",
    "Inertial",
    "Level",
    "Likelihood",
    "Linear",
    "Live",
    "Localization",
    "MisfitWarning",
    "Mixture",
    "Model",
    "ModelError",
    "Odometry",
    "Particles",
    "Poisson",
    "Position",
    "Positive",
    "Radar",
    "RandomWalk",
    "Range",
    "RangeBearing",
    "Real",
    "Regression",
    "Rotation",
    "Seasonal",
    "SlowModelWarning",
    "Stream",
    "StudentT",
    "Switching",
    "Tracker",
    "Tracks",
    "Trajectory",
    "Trend",
    "Uniform",
    "Unscented",
    "additive",
    "export_c",
    "filter",
    "fit",
    "navigate",
    "orientation",
    "read",
    "simulate",
    "smooth",
    "smooth_table",
    "track_all",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'kalmanac' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
