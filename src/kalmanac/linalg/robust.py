"""The weight of a reading whose noise is Student's t, which every method that needs Gaussian noise shares.

Student's t is Gaussian noise divided by a weight that has a gamma distribution. Variational Bayes alternates

    weight = (df + m) / (df + E|residual / scale|²),    belief = update(prior, noise / weight)
"""

import math
from collections.abc import Callable

from ..compiler.graph import Value, call, select
from ..compiler.interpreter import Executor

REWEIGHTINGS = 4  # a fixed number keeps the likelihood smooth for `fit`


def student_weight(
    executor: Executor, df: Value, count: Value, misfit: Value, update: Callable[[Value], tuple[Value, Value]]
) -> tuple[Value, Value]:
    """The weight of a reading of `count` components, and what it adds to -2 loglik, less `log_gamma_ratio` twice.

    `misfit` is E|residual / scale|² under the prior. `update(weight)` tries the Gaussian update with that weight, and
    returns its -2 loglik, up to a constant, and the same expectation after it.

    Either the reading or the prediction may be the one that is far out, so the search starts from believing each, and
    keeps the likelier end. The likelihood is a bound, which is exact when the state is known.
    """

    def penalty(weight: Value) -> Value:
        return df * (weight - 1 - call("log", weight))

    doubting = (df + count) / (df + misfit)
    best, least = executor.variable(doubting), executor.variable(math.inf)
    for start in executor.loop(2):
        weight = executor.variable(select(start == 0, 1.0, doubting))
        tried, deviance = executor.variable(1.0), executor.variable(0.0)
        for _ in executor.loop(REWEIGHTINGS + 1):
            tried.value = weight.value
            deviance.value, misfit = update(tried.value)
            weight.value = (df + count) / (df + misfit)
        cost = deviance.value + penalty(tried.value)
        best.value = select(cost < least.value, tried.value, best.value)
        least.value = select(cost < least.value, cost, least.value)
    shape = (df + count) / 2
    constant = df * (call("log", df / 2) - 1) + 2 * shape * (1 - call("log", shape))
    return best.value, penalty(best.value) - constant
