"""The output columns of a track and of a plain column, in a plan's order, and what the summary says of them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ...tables import geodesy
from ...tables.checks.track import SmoothedFixes, require_metres, require_possible
from ...tables.columns.errors import TableError, counted, quoted
from ...tables.dialects.absent import only_fixes
from ...tables.dialects.positions import Measure, Positions
from .batch import Settings, one_clock, total
from .gps.relief import hidden_relief
from .gps.rounding import cell_of_degrees, rounding_of_degrees, rounding_of_heights
from .gps.track import Track, TrackFixes, smooth_fixes
from .plan import MIN_READINGS, RowOrder
from .series import smooth_series

_ROWS_CHECKED = 200_000  # a misreading shows in any stretch of a log
_COARSER = 10.0  # times the stated error of the best tenth of the fixes


@dataclass(frozen=True)
class Estimates:
    """Columns in a plan's order; for some, the input's values, which rows with no time keep; and summary lines."""

    columns: dict[str, np.ndarray]
    given: dict[str, np.ndarray]
    notes: list[str]


def track_estimates(positions: Positions, plan: RowOrder, settings: Settings, extends: bool) -> Estimates:
    """Smooth a latitude and longitude. A track goes on past its last fix only if it `extends`."""
    names = list(dict.fromkeys(positions.names))
    given = {"lat": positions.lat, "lon": positions.lon}
    lat, lon = only_fixes(plan.of(positions.lat), plan.of(positions.lon))
    has_fix = ~np.isnan(lat)
    _require_readings(has_fix, plan, *names)
    blank = np.full(len(lat), np.nan)
    reports, radius = positions.accuracy()
    dilutions = positions.named("hdop")[:1]
    accuracy = plan.of(radius)
    hdop = plan.of(positions.measures[dilutions[0]].values) if dilutions else blank
    used = reports if (accuracy > 0).any() else dilutions if (hdop > 0).any() else []
    in_doubt = next((name for name in reports if not positions.measures[name].has_unit), None)

    found = {"lat": lat.copy(), "lon": lon.copy()} | {key: blank.copy() for key in ("position_std", "speed", "course")}
    found["outlier"] = np.zeros(len(lat), bool)
    counts_eastwards = bool((lon > 180).any())
    receivers, repeats, jumps = [], 0, 0
    for rows, share in _shared(plan.batches(has_fix, True, not (extends or settings.causal)), len(lat), settings):
        t = one_clock(plan.t[rows], plan.track[rows])
        points = geodesy.to_metres(lat[rows], lon[rows])
        rounding = rounding_of_degrees(lat[rows], lon[rows], plan.track[rows], settings.causal)
        cell = cell_of_degrees(lat[rows], lon[rows], plan.track[rows], settings.causal)
        fixes = TrackFixes(t, plan.track[rows], points, accuracy[rows], hdop[rows], rounding, cell)
        track = smooth_fixes(fixes, share)
        if settings.noise is None:  # a stated noise says what the fixes are worth
            _require_plausible(fixes, track, accuracy[rows], in_doubt)
        for key, values in _on_the_globe(track, counts_eastwards).items():
            found[key][rows] = values
        receivers.append(track.receiver)
        repeats += track.repeats
        jumps += track.jumps

    notes = []
    estimated = ~np.isnan(found["position_std"])
    if receivers:
        noise, drift, agility = np.median(receivers, axis=0)
        motion = "" if settings.causal else f", speed changes of {agility:.3g} m/s in a second"
        notes.append(f"Smoothed {quoted(*names)} as a track: noise {noise:.3g} m, drift {drift:.3g} m{motion}.")
        if used:
            notes.append(f"Weighed each fix by {quoted(*used)}.")
        outliers = counted(found["outlier"].sum(), "outlier")
        std = np.nanmedian(found["position_std"])
        notes.append(f"Flagged {outliers}. The median position_std is {std:.3g} m.")
    empty = ~has_fix & (plan.source >= 0)
    is_short = total(has_fix, plan.track) < MIN_READINGS
    for count, noun, sentence in (
        ((empty & estimated).sum(), "row", "Filled in {} with no fix."),
        (jumps, "jump", "Kept {} where the fixes moved at once and stayed."),
        ((empty & ~estimated & ~is_short).sum(), "row", "Left {} before the first fix or after the last empty."),
        (repeats, "row", "Filled in {} that only repeated the last fix, or ran straight on."),
        (len(np.unique(plan.track[is_short])), "track", f"Left {{}} of fewer than {MIN_READINGS} fixes unchanged."),
    ):
        if count:
            notes.append(sentence.format(counted(count, noun)))
    return Estimates(found, given, notes)


def _require_plausible(fixes: TrackFixes, track: Track, accuracy: np.ndarray, unitless_accuracy: str | None) -> None:
    rows = np.flatnonzero(~np.isnan(fixes.points[0]))[:_ROWS_CHECKED]
    if len(stated := accuracy[rows][accuracy[rows] > 0]):  # fixes from masts leap about, and say that they do
        rows = rows[~(accuracy[rows] > _COARSER * np.quantile(stated, 1 / _COARSER))]
    given = fixes.points[:, rows]
    speed = np.nan_to_num(np.linalg.norm(track.velocity[:, rows], axis=0))
    noise = np.fmax(np.hypot(track.receiver.noise, track.std[rows]), accuracy[rows])
    require_possible(SmoothedFixes(fixes.t[rows], fixes.track[rows], given, track.position[:, rows], speed, noise))
    if unitless_accuracy and len(rows) > 2:
        # The model takes a coarse accuracy at its word, so the fixes themselves must say how they scatter.
        scatter = float(np.median(np.linalg.norm(np.diff(given, 2), axis=0))) / 6**0.5
        require_metres(unitless_accuracy, accuracy[rows], given, min(scatter, track.receiver.noise))


def _on_the_globe(track: Track, counts_eastwards: bool) -> dict[str, np.ndarray]:
    """A track's output columns. Longitudes run from 0 to 360 if the input `counts_eastwards`."""
    lat, lon = geodesy.to_degrees(track.position)
    east, north = geodesy.east_north(track.velocity, lat, lon)
    return {
        "lat": lat.round(9),
        "lon": (lon % 360 if counts_eastwards else lon).round(9),
        "position_std": track.std.round(3),
        "speed": np.hypot(east, north).round(3),
        "course": (np.degrees(np.arctan2(east, north)).round(2) % 360).round(2),
        "outlier": track.outlier,
    }


def elevation_estimates(
    name: str, measure: Measure, speed: np.ndarray, plan: RowOrder, settings: Settings, extends: bool
) -> Estimates:
    """Smooth a track's height, whose error drifts as that of its position does. The result keeps the table's unit."""
    values = plan.of(measure.values)
    mean = values.copy()
    outliers = 0
    std, rate, blank = np.full((3, len(values)), np.nan)
    batches = plan.batches(~np.isnan(values), True, not (extends or settings.causal))
    for rows, share in _shared(batches, len(values), settings):
        t = one_clock(plan.t[rows], plan.track[rows])
        rounding = rounding_of_heights(values[rows], plan.track[rows], settings.causal)
        fixes = TrackFixes(t, plan.track[rows], values[None, rows], blank[rows], blank[rows], rounding, blank[rows])
        height = smooth_fixes(fixes, share)
        hidden = hidden_relief(t, plan.track[rows], values[rows], speed[rows], settings.causal)
        doubt = np.hypot(height.std, hidden)
        mean[rows], std[rows], rate[rows] = np.round([height.position[0], doubt, height.velocity[0]], 3) + 0.0
        outliers += int(height.outlier.sum())
    note = f"Smoothed {quoted(name)} as its elevation, with {counted(outliers, 'outlier')}."
    note = f"Left {quoted(name)} unchanged: it has too few readings." if np.isnan(std).all() else note
    given = measure.values
    if (unit := measure.scale) != 1:
        mean, std, rate, given = (np.round(x, 3) for x in (mean / unit, std / abs(unit), rate / unit, given / unit))
        note += f" It stays in its unit of {unit:g} m."
    return Estimates({name: mean, f"{name}_std": std, f"{name}_rate": rate}, {name: given}, [note])


def series_estimates(name: str, given: np.ndarray, plan: RowOrder, settings: Settings) -> Estimates:
    """Smooth one column."""
    values = plan.of(given)
    present = ~np.isnan(values)
    _require_readings(present, plan, name)
    mean = values.copy()
    outlier = np.zeros(len(values), bool)
    std, rate = np.full((2, len(values)), np.nan)
    # A given diffusion is for each real second, and a causal run cannot know that later rows keep to the calendar.
    t = plan.calendar.even(plan.t) if plan.calendar and settings.diffusion is None and not settings.causal else plan.t
    kinds = set()
    noises = []
    counts: Counter[str] = Counter()
    for rows, share in _shared(plan.batches(present, settings.causal, False), len(values), settings):
        track = plan.track[rows]
        series = smooth_series(name, one_clock(t[rows], track), track, values[rows], plan.is_dated, share)
        mean[rows], std[rows], rate[rows], outlier[rows] = series.mean, series.std, series.rate, series.outlier
        kinds.add(series.kind)
        noises.append(np.median(series.noise))
        counts.update({"outlier": series.outlier.sum(), "recurring peak": series.peaks, "step": series.steps})
        counts["held reading"] += series.held
    counts["empty cell"] = (~present & (plan.source >= 0)).sum()
    seen = "".join(f", {counted(count, noun)}" for noun, count in counts.items() if count)
    note = f"Left {quoted(name)} unchanged: no track has {MIN_READINGS} readings of it."
    if kinds:
        note = f"Smoothed {quoted(name)} as {', or '.join(sorted(kinds))}: noise {np.median(noises):.3g}{seen}."
    columns = {name: mean, f"{name}_std": std, f"{name}_rate": rate, f"{name}_outlier": outlier}
    return Estimates(columns, {name: given}, [note])


def _shared(batches: Iterable[np.ndarray], count: int, settings: Settings) -> Iterator[tuple[np.ndarray, Settings]]:
    done = 0
    for rows in batches:
        yield rows, settings.for_part(done / count, len(rows) / count)
        done += len(rows)


def _require_readings(present: np.ndarray, plan: RowOrder, *names: str) -> None:
    if present.sum() < MIN_READINGS and not plan.is_grouped:
        cause = f"found {counted(present.sum(), 'reading')} with a time in {quoted(*names)}"
        raise TableError(f"{cause}; smoothing needs at least {MIN_READINGS}")
