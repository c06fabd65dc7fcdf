"""Points on a road, a floor or in the air, in metres and seconds."""

import numpy as np

from ...model.gaussian import Gaussian
from ...model.kinematic import ConstantVelocity
from ...model.model import Model
from ...model.sensors import Position
from .evidence import Policy

POLICY = Policy(neutral=0.8, confirm=4.0, ceiling=8.0, coast=0.0, patience=1.5)


def point_model(dims: int, std: float, speed: float, acceleration: float) -> Model:
    motion, zero = ConstantVelocity(dims, diffusion=acceleration**2), np.zeros(dims)
    prior = Gaussian(motion.State(zero, zero), std=np.repeat([np.inf, speed], dims))
    return Model(prior, motion, Position(std=std))
