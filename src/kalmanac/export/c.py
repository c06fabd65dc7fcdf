"""`export_c`: one header and one source file."""

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..compiler.c import is_too_large_for_float
from ..engine.method import Gate
from ..errors import DataError, ModelError, SlowModelWarning
from ..methods.gaussian import GaussianMethod
from ..methods.kalman.filter import KalmanFilter
from ..model.model import CLOCK, Model, require_model, title
from ..model.switching import Switching
from ..run.verbs import settings
from ..tracing.function import TracedModel
from . import programs
from .files import CFiles, fields
from .inputs import examples
from .names import distinct, prefix
from .programs import Form
from .unrolling import unrolled


def export_c(
    model: Model,
    name: str,
    directory: Any,
    *,
    method: Any = None,
    gate: Any = None,
    dtype: Any = float,
    inputs: Any = None,
) -> tuple[Path, Path]:
    """Write the filter as `name.h` and `name.c`: C99 with no heap, no globals and no library but math.

    Returns both paths. `dtype` is `float` for C's double, or `np.float32` for C's float. `inputs` has an example value
    of any input that is an array, by name; one left out is taken to be a number if the function allows that.
    The C is the textbook filter, as with `iterations=1`: it has no solver.

    >>> from tempfile import TemporaryDirectory
    >>> model = km.Model(km.Gaussian(0, var=1), km.RandomWalk(diffusion=1), lambda x: km.Gaussian(x, var=1))
    >>> with TemporaryDirectory() as folder:
    ...     [path.name for path in km.export_c(model, "level", folder)]
    ['level.h', 'level.c']
    """
    name, given = prefix(name), dict(inputs or {})
    method, gate = settings(method, gate)
    single = _is_single(dtype)
    _require_exportable(model, method)
    signatures = [model.motion_signature, *model.sensor_signatures.values()]
    names = distinct({key for asked in signatures for key in asked.names if key not in CLOCK}, "input")
    if unused := given.keys() - names.keys():
        raise DataError(f"inputs has {unused.pop()!r}, which no function asks for")
    motion, sensors = _filters(model, method, gate, given)
    needs_double = _why_double(method, motion, sensors)
    if single and needs_double:
        raise ModelError(needs_double)

    predict, update = (partial(write, names=names) for write in (programs.predict, programs.update))
    form = Form(motion.layout, single, motion.layout.is_diffuse(motion.prior))
    form = unrolled(form, motion.prior, [(motion, predict), *((kalman, update) for kalman in sensors.values())])
    source = CFiles(name, form, motion.prior)
    about = "Start from a mean and a covariance (row by row), and keep the time."
    source.add("set", about, motion, programs.restart, unrolls=False)
    about = "Make one step of the motion, whatever dt is, unless it is zero." if model.stepwise else "Move on by dt."
    source.add("predict", about, motion, predict)
    words = distinct(filter(None, sensors), "sensor")
    for key, kalman in sensors.items():
        about = f"Take in a reading, in which NAN marks a missing component:\n{fields(kalman.sensors[key].space)}"
        source.add("update" if key is None else f"update_{words[key]}", about, kalman, update)
    size, dims = motion.space.size, motion.space.dims
    source.add("mean", f"Write the {size} numbers of the mean.", motion, programs.mean, writes=False, unrolls=False)
    source.add("cov", f"Write the {dims} x {dims} covariance, row by row.", motion, programs.cov, writes=False)

    gated = "" if not gate else ", with gates" if isinstance(gate, dict) else f", gated at {gate}"
    header, code = source.header(f"{type(method).__name__} Kalman filter{gated}"), source.code(needs_double)
    Path(directory).mkdir(parents=True, exist_ok=True)
    paths = Path(directory, f"{name}.h"), Path(directory, f"{name}.c")
    for path, text in zip(paths, (header, code), strict=True):
        path.write_text(text, "ascii")
    return paths


def _filters(
    model: Model, method: Any, gate: Gate, given: dict[str, Any]
) -> tuple[KalmanFilter, dict[str | None, KalmanFilter]]:
    """The motion's, and each sensor's. A function that would run as Python is refused."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", SlowModelWarning)
        try:
            traced = TracedModel(model)
            moves = model.motion and examples(model, model.motion, "motion", model.motion_signature, given)
            asked = {
                key: examples(model, function, title(key), model.sensor_signatures[key], given)
                for key, function in model.sensors.items()
            }
            KalmanFilter(traced, method, gate, None, asked)  # with every sensor in view, this settles the layout
            motion = KalmanFilter(traced, method, gate, moves, {})
            sensors = {key: KalmanFilter(traced, method, gate, None, {key: own}) for key, own in asked.items()}
        except SlowModelWarning as warning:
            raise ModelError(str(warning).replace("runs as Python, which is far slower,", "cannot become C,")) from None
    return motion, sensors


def _is_single(dtype: Any) -> bool:
    if not any(dtype == each for each in (float, np.float64, np.float32, "double", "float64", "float", "float32")):
        raise ModelError(f"dtype must be float, for C's double, or np.float32, for C's float, not {dtype!r}")
    return dtype in ("float", "float32") if isinstance(dtype, str) else dtype == np.float32


def _require_exportable(model: Any, method: Any) -> None:
    require_model(model)
    if not isinstance(method, GaussianMethod):
        raise ModelError("only km.Extended() and km.Unscented() can be exported")
    if model.constraints or isinstance(model.motion, Switching):
        raise ModelError("constraints and Switching cannot be exported: export the model without them")


def _why_double(method: GaussianMethod, motion: KalmanFilter, sensors: dict[str | None, KalmanFilter]) -> str | None:
    """Why the filter would be wrong in 32 bits, and the remedy."""
    if any(each.flows for each in motion.motions):
        return "a Continuous motion needs 64 bits for its error control: use double, or write the step itself"
    if getattr(method, "alpha", 1) < 0.1:
        return "sigma points that close together are lost in a float's rounding: use alpha=0.1 or more"
    numbers = np.concatenate([motion.prior, *(kalman.constants for kalman in (motion, *sensors.values()))])
    if large := [abs(x) for x in numbers.tolist() if is_too_large_for_float(x)]:
        return f"the model has the number {max(large):.3g}, which is too large for a float: change its units"
    return None
