"""Check what a verb was given, and lay it on a timeline."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..errors import DataError, ModelError
from ..model.linear import Linear
from ..model.model import CLOCK, Model, require_model, signature, title
from ..model.space import Space, flatten
from ..tracing.cache import keep, recall
from ..tracing.fingerprint import fingerprint
from ..tracing.function import TracedModel
from ..tracing.untraced import PythonFunction
from .arrays import first_where, floats, held_or_per_row, in_field_order, input_label, label_of, per_row, place
from .calendar import frequency, require_no_absent_rows
from .clock import Clock, even_step, require_order
from .labels import is_time, named_inputs, on_own_clocks, refuse_stacked_series, refuse_text_times, require_same_rows
from .plain import plain_timeline
from .streams import check_coverage, held_input, merged_times, reading_bounds, times_of
from .timeline import Feed, Stream, Timeline


def build_timeline(
    model: Model, y: object, t: object, inputs: object, t0: object, traced: TracedModel | None = None, warn: bool = True
) -> Timeline:
    """`y` may be None for a timeline with no readings, if `t` is given. `traced` is the reading that a run will use.

    `warn` is false for a part of data that were checked as a whole.
    """
    if traced and type(y) is np.ndarray and inputs is None and t0 is None and (plainly := plain_timeline(traced, y, t)):
        return plainly
    require_model(model)
    given = {} if y is None else by_sensor(model, y)
    clock = Clock()
    asked = {name for each in (model.motion_signature, *model.sensor_signatures.values()) for name in each.names}
    inputs = named_inputs(inputs, asked.difference(CLOCK))
    if t is None and len(given) > 1:
        given = on_own_clocks(given)
    require_same_rows(
        {label_of(name): x for name, x in given.items()} | {"t": t} | {input_label(n): x for n, x in inputs.items()}
    )
    _check_names(model, given, inputs)
    plain = {name: x for name, x in inputs.items() if not isinstance(x, Stream)}
    plain_inputs = {name: floats(x, input_label(name)) for name, x in plain.items()}
    feeds, many = _feeds(model, given, inputs | plain_inputs, t)
    constants = {name: x for name, x in plain_inputs.items() if not x.ndim}
    for key in constants:  # which need no times
        del inputs[key], plain[key], plain_inputs[key]
    series = max((len(feed.values) for feed in feeds.values()), default=1)

    tabled = {name: x for name, x in given.items() if not isinstance(x, Stream)}
    index = next((x.index for x in tabled.values() if hasattr(x, "iloc")), None) if not many else None
    streams = len(tabled) < len(given) or len(plain) < len(inputs)
    if not streams and _is_calendar(t, model, many) and (index is None or index.equals(t)):
        index, t = t, None  # a calendar, such as business days, counts the same wherever it is given
    by_index = t is None and index is not None and is_time(index)
    if t is None and index is not None and model.motion is not None:
        refuse_stacked_series(index)
        if not model.stepwise:
            refuse_text_times(index)
    times = None
    if tabled or plain or not streams or t is not None:
        rows = next((feeds[name].values.shape[1] for name in tabled), None)
        times = _times(index if by_index else t, rows, clock, streams)
        if not given:
            many = times.ndim == 2
            series = len(np.atleast_2d(times))
        if times.ndim == 2 and (not many or len(times) not in (1, series)):
            raise DataError(f"t has shape {times.shape}: give (T,)" + f" or ({series}, T)" * many)
        times = np.atleast_2d(times)
        require_order(times, "t")
        for name in tabled:
            if feeds[name].values.shape[1] != times.shape[1]:
                raise DataError(
                    f"{label_of(name)} has {feeds[name].values.shape[1]} rows, but there are {times.shape[1]} times"
                )
        plain_inputs = {n: per_row(x, input_label(n), times.shape[1], series, many) for n, x in plain_inputs.items()}
    if streams:
        read_at = {name: times_of(data, label_of(name), times, clock) for name, data in given.items()}
        set_at = {name: times_of(data, input_label(name), times, clock) for name, data in inputs.items()}
        shared = np.empty(0) if times is None else times[0]
        times = merged_times(model, [*read_at.values(), *set_at.values(), shared])
        for name, feed in feeds.items():
            feed.bounds = reading_bounds(feed, label_of(name), read_at[name], times[0])
            if name in tabled:
                feed.inputs = plain_inputs  # rows that share a time keep their own inputs
        plain_inputs = {
            name: held_input(plain_inputs.get(name, x), input_label(name), set_at[name], times[0], series, many)
            for name, x in inputs.items()
        }
    assert times is not None
    if not times.size:
        raise DataError("there are no rows: give at least one reading or time")
    plain_inputs = plain_inputs | {name: np.full((1, times.shape[1]), x) for name, x in constants.items()}

    timeline = Timeline(
        times, _start(t0, times, clock), plain_inputs, feeds, series, many, clock, None if streams or many else index
    )
    timeline.calendar = index.copy(deep=True) if many and index is not None else timeline.index
    if streams:
        # An array beside an array of readings is on their clock, whatever gaps that has.
        apart = {name: at for name, at in set_at.items() if name not in plain or (given and not tabled)}
        check_coverage(model, timeline, apart, read_at or dict.fromkeys(model.sensors, shared), warn)
    if model.stepwise and by_index:
        require_no_absent_rows(index, skips_holidays=getattr(model.motion, "skips_holidays", True))
    elif model.stepwise:
        timeline.step = 1.0 if t is None and t0 is None and not streams else even_step(times, timeline.start)
    return timeline


def _is_calendar(t: Any, model: Model, many: bool) -> bool:
    """Whether `t` is a pandas index that is best taken as that of the readings."""
    if not (hasattr(t, "freq") and hasattr(t, "nlevels")):
        return False
    if model.stepwise:
        return bool(t.freq or (len(t) > 2 and frequency(t)))
    return bool(t.freq) and not many


def by_sensor(model: Model, y: Any) -> dict[str | None, Any]:
    if None in model.sensors:
        if isinstance(y, Mapping):
            raise DataError(
                "y is a dict, but the model has one unnamed sensor: give an array, or the model a dict of sensors"
            )
        return {None: y}
    if hasattr(y, "iloc") and y.ndim == 2 and any(name in model.sensors for name in y):
        y = dict(y.items())
    if not isinstance(y, Mapping) or not y:
        raise DataError(f"y must be a dict of readings by sensor name: {', '.join(map(repr, model.sensors))}")
    for name in y:
        require_sensor(model, name)
    return dict(y)


def require_sensor(model: Model, name: object) -> None:
    if name not in model.sensors:
        known = (
            "its one sensor has no name" if None in model.sensors else f"it has {', '.join(map(repr, model.sensors))}"
        )
        raise DataError(f"the model has no sensor {name!r}: {known}" if name else f"name the sensor: {known}")


def _check_names(model: Model, given: dict[str | None, Any], inputs: dict[str, Any]) -> None:
    users: list[Any] = [("motion", model.motion, {}, CLOCK)] if model.motion is not None else []
    for name, function in model.sensors.items():
        if name in given or not given:
            users.append((title(name), function, getattr(given.get(name), "inputs", {}), ("t",)))
    used: set[str] = set()
    for who, function, own, clock in users:
        asked = signature(function, who)
        used.update(name for name in asked.names if name not in own)
        for name in own:
            if name not in asked.names or name in CLOCK:
                raise DataError(f"the stream of the {who} has an input {name!r}, which that sensor does not ask for")
        for name in asked.required:
            if name == "dt" and name not in clock:
                raise ModelError(
                    f"the {who} asks for dt, which only a motion has: ask for t, or for an input of another name"
                )
            if name not in inputs and name not in own and name not in clock:
                raise DataError(f"the {who} asks for {name!r}: pass it as inputs={{{name!r}: ...}}")
    for name, value in inputs.items():
        if name in CLOCK:
            raise DataError(f"inputs has {name!r}, which comes from the times: pass those as t")
        if name not in used:
            wanted = ", ".join(map(repr, sorted(used - set(CLOCK)))) or "none"
            raise DataError(f"inputs has {name!r}, which no function asks for (they ask for {wanted})")
        if getattr(value, "inputs", None):
            raise DataError(f"the stream of input {name!r} has inputs of its own, which only a sensor's stream can")


def _feeds(
    model: Model, given: dict[str | None, Any], inputs: dict[str, Any], t: object
) -> tuple[dict[str | None, Feed], bool]:
    feeds = {}
    layouts = set()
    for name, data in given.items():
        label = label_of(name)
        stream = isinstance(data, Stream)
        values = floats(table := data.values if stream else data, label)
        own = {key: floats(x, f"{key} of {label}") for key, x in data.inputs.items()} if stream else {}
        if not 1 <= values.ndim <= 3:
            raise DataError(f"{label} has shape {values.shape}: give (T,), (T, m), or (S, T, m) for many series")
        unsure = (values.ndim == 2 and values.shape[1] != 1) or (values.ndim == 1 and not len(values))
        times: Any = data.t if stream else t
        has_rows = unsure and (hasattr(table, "iloc") or np.shape(times) == values.shape[:1] != values.shape[1:])
        space = returned_space(model, name, inputs | own, values.shape, has_rows) if unsure else None
        size = space.size if space else None
        if space and hasattr(table, "iloc"):
            values = floats(in_field_order(table, space), label)
        many = values.ndim == 3 or (values.ndim == 2 and size == 1)
        if values.ndim == 1:
            values = values.reshape(1, len(values), size or 1)
        elif values.ndim == 2:
            if many and hasattr(data, "iloc"):
                raise DataError(
                    f"{label} is a table of {values.shape[1]} columns, but the {title(name)} returns one number: "
                    "pick a column, or pass `y.to_numpy().T` with `t=y.index` to treat each as a series"
                )
            values = values[:, :, None] if many else values[None]
        if not len(values):
            raise DataError(f"{label} has no series")
        if bad := first_where(np.isinf, values):
            raise DataError(f"{label} is infinite at {place(bad[1], bad[0], many)}: mark a missing reading with NaN")
        series, rows = values.shape[:2]
        own = {key: held_or_per_row(x, f"{key} of {label}", rows, series, many) for key, x in own.items()}
        feeds[name] = Feed(values, None, own)
        layouts.add((many, len(values)))
    if len(layouts) > 1:
        raise DataError("the sensors in y have different numbers of series")
    return feeds, any(many for many, _ in layouts)


def returned_space(
    model: Model, name: str | None, inputs: dict[str, Any], shape: tuple[int, ...], has_rows: bool = False
) -> Space | None:
    """What a sensor returns. Whether inputs have an axis of series is not yet known, so both are tried.

    If both suit the readings' `shape`, it is of many series, unless its first axis is known to be that of the rows.
    """
    sensor = model.sensors[name]
    space = model.prior.space
    if isinstance(sensor, Linear):
        return flatten(np.zeros(len(sensor.matrix)))[0]
    mark = None if inputs else fingerprint(sensor, space)
    if mark and (known := recall(("space", mark, space))):
        return known
    python = PythonFunction(sensor, title(name), space)
    state = space.beside(model.prior.typical())
    spaces = []
    names = [n for n in model.sensor_signatures[name].names if n in inputs or n == "t"]
    arrays = {n: floats(getattr(inputs[n], "values", inputs[n]), input_label(n)) for n in names if n != "t"}
    for first in [(0,), (0, 0)][: 1 + bool(arrays)]:
        try:
            with np.errstate(all="ignore"):
                arguments: dict[str, Any] = {
                    n: 0.0 if n == "t" else np.nan_to_num(arrays[n][first if arrays[n].ndim else ()], nan=1.0)
                    for n in names
                }
                spaces.append(python(state, arguments).space)
        except Exception:  # tracing will say what is wrong
            continue
    if mark and spaces:
        keep(("space", mark, space), spaces[0])
    is_by_series = all(x.shape[1:2] == shape[1:] for x in arrays.values() if x.ndim)
    is_one_series = has_rows and spaces and (spaces[0].size,) == shape[1:]
    if len(spaces) == 2 and spaces[1].size == 1 and is_by_series and not is_one_series:
        return spaces[1]
    return spaces[0] if spaces else None


def _times(t: object, rows: int | None, clock: Clock, streams: bool) -> np.ndarray:
    if t is None:
        if streams or rows is None:
            raise DataError("t is needed for the arrays that are not streams: pass t, or make each a km.Stream")
        clock.started = True
        return np.arange(rows, dtype=float)
    times = clock.seconds(t, "t")
    if times.ndim not in (1, 2) or (streams and times.ndim == 2):
        raise DataError(f"t has shape {times.shape}: give one time for each row")
    return times


def _start(t0: object, times: np.ndarray, clock: Clock) -> np.ndarray:
    if t0 is None:
        return times[:, 0]
    start = np.atleast_1d(clock.seconds(t0, "t0"))
    if start.shape not in ((1,), times.shape[:1]):
        raise DataError(f"t0 has shape {start.shape}: give one time, or one for each row of t")
    if (start > times[:, 0]).any():
        raise DataError("t0 is after the first row: the prior must hold at or before it")
    return start
