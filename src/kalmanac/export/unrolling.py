"""The choice between straight-line code, which is quicker, and loops, which take less flash."""

import numpy as np

from ..compiler.graph import TooLarge
from ..methods.kalman.carry import Coupled
from ..methods.kalman.filter import KalmanFilter
from ..methods.kalman.kernels import UNROLL_BUDGET, groups_of
from .files import Writer
from .programs import CFunction, Form

LARGEST_IN_FLOAT, LARGEST_IN_DOUBLE = 4, 7  # coupled states. A float is taken to mean a small processor


def unrolled(form: Form, start: np.ndarray, steps: list[tuple[KalmanFilter, Writer]]) -> Form:
    """The form with the groups of states that these steps keep apart, if those are small enough to write out."""
    n, largest = form.layout.space.dims, LARGEST_IN_FLOAT if form.single else LARGEST_IN_DOUBLE
    if any(kalman.is_large for kalman, _ in steps):
        return form
    groups = list(groups_of(n, form.layout.couplings(start[None])))
    if form.single and form.layout.may_doubt:  # too much code to write both for groups and for a coupled belief
        groups = [0] * n
    candidate = form._replace(groups=groups)
    while _work(groups) <= _work([0] * largest):
        try:
            for kalman, write in steps:
                function = CFunction(kalman, candidate, unrolled=True)
                own = sum(len(each.graph.table) for each in kalman.pool.functions)
                function.program.graph.limit = UNROLL_BUDGET + 3 * own
                write(function)
        except Coupled:  # the groups have merged
            continue
        except TooLarge:
            break
        return candidate
    return form


def _work(groups: list[int]) -> int:
    """A step is cubic in each group, and the covariance that is read out is square in them all."""
    return sum(groups.count(group) ** 3 for group in set(groups)) + len(groups) ** 2
