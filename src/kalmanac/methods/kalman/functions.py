"""A model's functions inside one program, each with its own numbers."""

import math
from itertools import accumulate

import numpy as np

from ...compiler.graph import Node, Value, total
from ...compiler.program import View
from ...engine.step import Arguments, SensorCall, loaded
from ...model.model import CLOCK
from ...tracing.constants import ConstantPool, Constants
from ...tracing.density import DensityFunction
from ...tracing.evaluator import Evaluator
from ...tracing.expression import Expression, Table
from ...tracing.laplace import is_density
from ...tracing.linearization import GaussianFunction
from .carry import Tier
from .model import GaussianModel


class BoundModel:
    """`numbers` holds the model's constants, for one series or for one in each lane."""

    def __init__(self, tier: Tier, model: GaussianModel, numbers: View) -> None:
        self.tier, self.model, self.numbers = tier, model, numbers
        self.constants = Constants(model.pool, numbers)

    def table(self, table: Table | None) -> View:
        assert table is not None
        return self.constants[table]

    def function(self, expression: Expression, arguments: Arguments, own: Constants | None = None) -> GaussianFunction:
        evaluator = Evaluator(self.tier.program, own or self.constants, expression)
        kind = DensityFunction if is_density(expression) else GaussianFunction
        return kind(self.tier.ws, evaluator, loaded(arguments))

    def sensor(self, call: SensorCall) -> GaussianFunction:
        function = self._sensor(call)
        if isinstance(function, DensityFunction):
            function.bound.extras = call.values.read()
        return function

    def _sensor(self, call: SensorCall) -> GaussianFunction:
        """Where sensors share their code, the numbers of the one that is read are looked up as the program runs."""
        model = self.model
        expression = model.sensors[call.sensor]
        if type(call.number) is not Node or len(model.sensors) == 1:
            return self.function(expression, call.arguments)
        sizes = [len(_pool_of(each).constants()) for each in model.pool.functions]
        starts = dict(zip(model.pool.functions, accumulate(sizes, initial=0), strict=False))
        table = np.array([starts[model.sensors[name]] if name in model.sensors else 0 for name in model.model.sensors])
        pool = _pool_of(expression)
        numbers = self.numbers.part(self.tier.program.table(table)[call.number], len(pool.constants()))
        return self.function(expression, call.arguments, Constants(pool, numbers))


def _pool_of(expression: Expression) -> ConstantPool:
    pool = ConstantPool()
    pool.add(expression)
    return pool


def has_nonfinite_input(function: GaussianFunction) -> Value:
    """An `if` in the function could hide one."""
    inputs = [np.atleast_2d(np.asarray(x, object)) for name, x in function.arguments.items() if name not in CLOCK]
    sums = np.array([total(row.flat) for x in inputs for row in x], object)
    return len(sums) > 0 and ~(abs(total(function.ws.computed(sums))) < math.inf)
