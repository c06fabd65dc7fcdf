"""A particle filter's state: one flat vector, which compiled code and Python read by the same names."""

from __future__ import annotations

import math
from enum import IntEnum
from functools import lru_cache

import numpy as np

from ...compiler.graph import BOOL, FLOAT, INT, Value, convert
from ...compiler.random import mix
from ...engine.fields import Fields
from ...model.manifold import Circle
from ...model.space import Space
from ..sampling.chunks import chunk_count
from ..sampling.cloud import Cloud
from ..sampling.fragment import Array, part

WIDTH = 8  # particles in a SIMD block, on every processor. Where that takes two instructions, they overlap
HEADER = 24  # places for single numbers
EXACT = (1 << 52) - 1  # a mask for whole numbers that a float holds exactly


class Purpose(IntEnum):
    """What random numbers are drawn for. Each has its own stream at each turn."""

    RESAMPLING = 0
    MOVING = 1
    JITTERING = 2
    PROPOSING = 3
    PAIRING = 4


class Layout:
    """Arrays are padded to whole SIMD blocks, with particles of no weight."""

    def __init__(self, space: Space, count: int) -> None:
        self.space, self.count = space, count
        self.blocks = -(-count // WIDTH)
        self.chunks = chunk_count(count)
        errors = range(space.dims)
        n = space.dims
        padded = self.blocks * WIDTH
        self.angles = [i for each in space.fields if isinstance(each.manifold, Circle) for i in errors[each.errors]]
        self.sums = Fields(mass=(), first=(n,), second=(n, n), sines=(len(self.angles),), cosines=(len(self.angles),))
        self.fields = Fields(
            header=(HEADER,),
            draws=(padded,),  # the particles that resampling chose, as the bits of integers
            points=(2, padded, space.size),  # before and after a move: `side` says which holds the present ones
            logs=(padded,),  # of the weights, up to a constant
            weights=(padded,),  # each beside the heaviest of its chunk
            totals=(self.chunks, 3),  # of a chunk's weights and of their squares, and its largest log
            shares=(self.chunks, 2),  # what brings a chunk's weights to shares of one, and the share up to its end
            sums=(self.chunks, self.sums.size),  # for the moments
            mean=(space.size,),
            cov=(n, n),
            noise=(n, n),  # the covariance that the motion gives to copies of one particle
            parting=(n,),  # and the squared errors that one move gave to a few of them
            whitening=(n, n),  # this and the rest are the smoother's
            slopes=(n, n),
            spreads=(n,),
        )
        self.size = self.fields.size
        self.record_size = self.fields.spans["points"].stop

    def __reduce__(self) -> tuple[object, ...]:
        return layout_of, (self.space, self.count)


@lru_cache(64)
def layout_of(space: Space, count: int) -> Layout:
    return Layout(space, count)


class _Scalar:
    """One number of the header."""

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def __set_name__(self, owner: type, name: str) -> None:
        self.place = [key for key, x in vars(owner).items() if isinstance(x, _Scalar)].index(name)
        assert self.place < HEADER

    def __get__(self, state: ParticleState | None, owner: type) -> Value:
        return self if state is None else convert(state.vector[self.place], self.kind)

    def __set__(self, state: ParticleState, value: Value) -> None:
        state.vector[self.place] = value


class ParticleState:
    """The smoother's record of a row is the start of the vector, up to the points.

    The smoother's own state has the same form. Its points are equally likely paths, and its `draws` are the particles
    that they descend from.
    """

    seed = _Scalar(INT)
    turn = _Scalar(INT)  # how many times random numbers have been drawn from the seed
    side = _Scalar(INT)
    loglik = _Scalar(FLOAT)
    log_total = _Scalar(FLOAT)  # of the weights
    ess = _Scalar(FLOAT)
    least_ess = _Scalar(FLOAT)  # below which to resample
    is_even = _Scalar(BOOL)  # whether the weights are equal, and then their arrays are not kept up
    is_resampled = _Scalar(BOOL)  # whether the last move began with resampling
    is_jittered = _Scalar(BOOL)  # and whether it then left from jittered copies, which replaced the earlier points
    separates_copies = _Scalar(BOOL)  # whether the motion was found to, in every direction, and is as noisy still
    is_noisy = _Scalar(BOOL)  # whether `noise` is large beside `cov` in every direction
    wants_draws = _Scalar(BOOL)
    is_broken = _Scalar(BOOL)
    is_settled = _Scalar(BOOL)  # whether `mean` and `cov` are those of the present belief

    is_smoothing = _Scalar(BOOL)
    has_stepped = _Scalar(BOOL)  # whether the paths of the row before are ready, on the other side
    is_displaced = _Scalar(BOOL)  # whether some path lies off its particle
    is_regressing = _Scalar(BOOL)
    shortfall = _Scalar(FLOAT)  # of paths that found another parent in the last step back
    rounds = _Scalar(INT)  # of the search for neighbours
    reach = _Scalar(FLOAT)  # the squared distance within which a path takes its neighbour's parent

    def __init__(self, layout: Layout, vector: Array) -> None:
        self.layout, self.vector = layout, vector

    def __getitem__(self, name: str) -> Value:
        """One of the layout's fields."""
        fields = self.layout.fields
        return part(self.vector, fields.spans[name].start, *fields.shapes[name])

    def stream(self, purpose: Purpose) -> Value:
        return mix(self.seed, self.turn * len(Purpose) + int(purpose))

    def change_sides(self) -> None:
        self.side = 1 - self.side
        self.is_settled = False

    def even_out(self) -> None:
        self.is_even = True
        self.ess = float(self.layout.count)
        self.log_total = math.log(self.layout.count)

    def cloud(self) -> Cloud:
        """The belief, as a copy."""
        layout, space = self.layout, self.layout.space
        points = np.array(space.canonical(self["points"][self.side, : layout.count].T).T)
        if self.is_even:
            return Cloud(space, points)
        logs = self["logs"][: layout.count]
        return Cloud(space, points, np.exp(logs - logs.max()))
