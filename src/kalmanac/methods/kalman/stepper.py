"""The Gaussian methods one call at a time."""

from functools import cache
from operator import itemgetter
from typing import Any

import numpy as np

from ...compiler import jit
from ...compiler.program import Program
from ...model.gaussian import Gaussian
from ...model.model import CLOCK, Model, signature
from ...model.space import Space
from ...tracing.readers import require_gaussian
from ..base import Stepper, call_key
from .programs import plan_for
from .recipe import Recipe
from .report import innovation_shapes, split_innovation
from .single import MOTION, SHOW, failure_of_call, recipe_of_call, shared_couplings, single
from .state import Layout


@cache
def _mean_getter(state_size: int, mean_size: int, scalar: bool) -> jit.Kernel:
    """Copies the mean out of a state in half the time that NumPy takes."""
    if scalar:
        return lambda state: state[0]
    p = Program()
    state, mean = p.array("state", (state_size,)), p.result(mean_size)
    for i in p.loop(mean_size):
        mean[i] = state[i]
    return jit.compile_program(p, release_gil=False)


def _fields_getter(space: Space, state: np.ndarray) -> Any:
    """Copies a named mean out of a state, if it has several fields and they are numbers or arrays."""
    example, size = space.report(state[: space.size]), space.size
    if len(example) < 2 or not all(isinstance(x, float | np.ndarray) for x in example):
        return None
    form, fields = type(example), itemgetter(*(at.start if of.scalar else at for _, of, at, _ in space.fields))
    return lambda state: tuple.__new__(form, fields(state[:size].copy()))


class GaussianStepper(Stepper):
    """Each function is read at once if it takes no inputs, and else when their shapes are first seen."""

    def __init__(self, model: Model, method: Any, gate: float | None) -> None:
        require_gaussian(model.prior, "prior")
        self.model, self.method, self.gate = model, method, gate
        self.layout = Layout.of(model)
        self.recipes: dict[Any, Recipe] = {}
        self.kernels: dict[Any, jit.Kernel] = {}
        functions: dict[Any, Any] = {MOTION: model.motion, **model.sensors}
        for key, function in functions.items():
            if function is not None and set(names := signature(function, "a function").names) <= set(CLOCK):
                self._recipe(key, dict.fromkeys(names, 1.0))
        if model.constraints:
            self._recipe(SHOW, {})
        self.starts_unknown, self.couplings = self.layout.unknown(start := self.start()), None
        if len(self.recipes) == len(model.sensors) + bool(model.motion) and not model.constraints:
            calls = [(recipe, "predict" if recipe.motion else "update") for recipe in self.recipes.values()]
            self.couplings = shared_couplings(calls, self.layout.couplings(start[None]))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"kernels": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for recipe in self.recipes.values():
            recipe.constants = recipe.tracer.constants()  # callbacks have new handles

    def _recipe(self, key: Any, arguments: dict[str, Any]) -> Recipe:
        if (recipe := self.recipes.get(call := call_key(key, arguments))) is None:
            examples = {name: np.asarray(x)[None, None] for name, x in arguments.items()}
            recipe = self.recipes[call] = recipe_of_call(self.model, self.method, self.gate, key, examples)
        return recipe

    def _kernel(self, recipe: Recipe, task: str, unknown: bool) -> jit.Kernel:
        if (kernel := self.kernels.get((recipe, task, unknown))) is None:
            kernel = plan_for(recipe, task, 1, self.couplings).kernel(
                single, unknown, task, release_gil=recipe.space.dims > 30
            )
            self.kernels[recipe, task, unknown] = kernel
        return kernel

    def _call(self, key: Any, task: str, state: np.ndarray, arguments: dict[str, Any], *reading: Any) -> np.ndarray:
        recipe = self._recipe(key, arguments)
        kernel = self._kernel(recipe, task, self.starts_unknown and self.layout.unknown(state))
        outcome = kernel(recipe.constants, state, *reading, *arguments.values())
        if type(outcome) is int:
            raise failure_of_call(recipe, outcome, arguments, "in this call")
        return outcome

    def start(self) -> np.ndarray:
        return self.layout.pack(self.model.prior)

    def predict(self, state: np.ndarray, arguments: dict[str, Any]) -> np.ndarray:
        return self._call(MOTION, "predict", state, arguments)

    def reading_space(self, sensor: str | None, arguments: dict[str, Any]) -> Space:
        return self._recipe(sensor, arguments).sensors[sensor].space

    def update(self, state: np.ndarray, sensor: str | None, reading: Any, arguments: dict[str, Any]) -> np.ndarray:
        return self._call(sensor, "update", state, arguments, reading)

    def innovation(self, state: np.ndarray, sensor: str | None, reading: Any, arguments: dict[str, Any]) -> Any:
        space = self.reading_space(sensor, arguments)
        found = self._call(sensor, "innovation", state, arguments, reading)
        return space, split_innovation(found, innovation_shapes(self.layout.space, space, gain=True))

    def _shown(self, state: np.ndarray) -> np.ndarray:
        return self._call(SHOW, "show", state, {}) if self.model.constraints else state

    def mean(self, state: np.ndarray) -> np.ndarray:
        return self._shown(state)[: self.layout.weights]

    def belief(self, state: np.ndarray) -> Gaussian:
        return self.layout.belief(self._shown(state))

    def modes(self, state: np.ndarray) -> np.ndarray:
        return state[self.layout.chances :].copy()

    def loglik(self, state: np.ndarray) -> float:
        return self.layout.loglik(state)

    def shortcut(self, state: np.ndarray, task: str, sensor: str | None = None, arguments: Any = None) -> Any:
        space = self.layout.space
        if task == "mean":
            if self.model.constraints:
                return None
            if space.form is None:
                return _mean_getter(self.layout.size, space.size, space.scalar) if space.euclidean else None
            return _fields_getter(space, state)
        recipe = self.recipes.get(call_key(MOTION if task == "predict" else sensor, arguments))
        if recipe is None or recipe.opaque or self.layout.unknown(state):
            return None
        if task == "update" and recipe.sensors[sensor].space.size != recipe.sensors[sensor].space.dims:
            return None  # its readings need checking first
        return self._kernel(recipe, task, False), recipe.constants
