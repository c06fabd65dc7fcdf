"""The log-likelihood, summed from the innovations:  -2 loglik = Σ e² / s + log 2π s."""

import math

import numpy as np

from ...compiler.elementary import split
from ...compiler.graph import Value, both, call, divide, either, minimum, negate, select, total
from ...compiler.program import Program, View
from ...linalg.workspace import Vector, Workspace

CERTAIN = 1e-300  # a reading with less variance was known already


class LikelihoodSum:
    """-2 loglik is `deviance` + log `mantissa`: the variances are multiplied up, so that no row needs a logarithm."""

    def __init__(self, program: Program, ws: Workspace, deviance: Value, mantissa: Value) -> None:
        self.program, self.ws = program, ws
        self.deviance, self.mantissa = program.variable(deviance), program.variable(mantissa)

    @property
    def value(self) -> Value:
        return -0.5 * (self.deviance.value + call("log", self.mantissa.value))

    def clear(self) -> None:
        self.deviance.value, self.mantissa.value = 0.0, 1.0

    def is_nan(self) -> Value:
        return self.deviance.value != self.deviance.value

    def add_deviance(self, deviance: Value) -> None:
        self.deviance.value += deviance

    def add(self, innovations: Vector, variances: Vector, reading: np.ndarray, share: Value = 1.0) -> None:
        """Add one reading, with only a `share` of its squares."""
        ws, count, before = self.ws, len(variances), (self.mantissa.value, self.deviance.value)
        product, squares, least = ws.cell(before[0]), ws.cell(0.0), ws.cell(before[0])
        for i in ws.span(count):
            error, variance = innovations[i], variances[i]
            product.value *= variance
            squares.value += error * divide(error, variance)
            least.value = minimum(least.value, product.value)
        self.mantissa.value = product.value
        self.deviance.value += share * squares.value + count * math.log(2 * math.pi)
        with self.program.when(negate(both(least.value > 1e-100, product.value < 1e100))):
            self.mantissa.value, self.deviance.value = before
            self._add_with_care(innovations, variances, reading, share)

    def _add_with_care(self, innovations: Vector, variances: Vector, reading: np.ndarray, share: Value) -> None:
        """A reading that only pins down something unknown adds nothing, and nor does one that was certain."""
        rounding = 1e-8 * total(select(x == x, abs(x), 0.0) for x in reading)
        for i in self.ws.span(len(variances)):
            error, variance = innovations[i], variances[i]
            certain = variance < CERTAIN
            void = either(certain, self.ws.unknown and variance == math.inf)
            factors = self.mantissa.value, select(void, 1.0, variance)
            (a, twos), (b, more_twos) = (split(self.program.graph.operand(x)) for x in factors)
            impossible = select(both(certain, abs(error) > rounding), math.inf, 0.0)
            usual = share * error * divide(error, variance) + math.log(2 * math.pi)
            self.mantissa.value = a * b
            self.deviance.value += select(void, impossible, usual) + (twos + more_twos) * math.log(2)

    def store(self, deviance: View, mantissa: View) -> None:
        deviance.write(self.deviance.value)
        mantissa.write(self.mantissa.value)


class NoLikelihood(LikelihoodSum):
    """For exported C, which keeps none."""

    def __init__(self, program: Program, ws: Workspace, deviance: Value, mantissa: Value) -> None:
        pass

    def is_nan(self) -> Value:
        return False

    def add_deviance(self, deviance: Value) -> None:
        pass

    def add(self, innovations: Vector, variances: Vector, reading: np.ndarray, share: Value = 1.0) -> None:
        pass

    def store(self, deviance: View, mantissa: View) -> None:
        pass
