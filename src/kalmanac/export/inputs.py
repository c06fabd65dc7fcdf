"""The shapes of a function's inputs, which an export has no data to learn from."""

import itertools
from typing import Any

import numpy as np

from ..errors import ModelError
from ..model.linear import Linear
from ..model.model import CLOCK, Model, ModelFunction, Signature
from ..timeline.arrays import floats
from ..tracing.expression import Examples

_GUESSES = [(), (2,), (3,), (4,), (6,)]


def examples(model: Model, function: ModelFunction, who: str, asked: Signature, given: dict[str, Any]) -> Examples:
    """An input that is not `given` is one number, or else the shortest array on which the function runs."""
    known = {name: floats(given[name], f"inputs[{name!r}]") for name in asked.names if name in given}
    known |= {name: np.array(0.1) for name in asked.names if name in CLOCK}
    if isinstance(function, Linear) and function.control is not None:
        known.setdefault("u", np.ones(function.control.shape[1]))
    open_names, space = [name for name in asked.required if name not in known], model.prior.space
    guesses = itertools.product(_GUESSES if len(open_names) <= 5 else [()], repeat=len(open_names))
    for shapes in sorted(guesses, key=lambda shapes: sum(map(sum, shapes))):
        trial = known | {name: np.full(shape, 0.7) for name, shape in zip(open_names, shapes, strict=True)}
        try:
            with np.errstate(all="ignore"):
                if open_names:
                    function(space.present(space.beside(model.prior.typical())), **{k: x[()] for k, x in trial.items()})
        except Exception:
            continue
        return {name: trial[name][None, None] for name in asked.names if name in trial}
    wanted = ", ".join(f"{name!r}: ..." for name in open_names)
    raise ModelError(
        f"the shapes of the {who}'s inputs cannot be told: pass an example of each, as inputs={{{wanted}}}"
    )
