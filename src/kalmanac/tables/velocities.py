"""A receiver's velocities, but for those that its own positions contradict."""

import numpy as np
import pymap3d

from .columns.errors import counted, quoted
from .columns.numerals import holds_numbers, numbers
from .dialects.known import DialectTable, measured
from .speeds import in_metres_a_second, named

_MOTION = {
    "ve": r"v ?e|(vel|velocity) (e|east)",
    "vn": r"v ?n|(vel|velocity) (n|north)",
    "vd": r"v ?d|(vel|velocity) (d|down)",
    "vu": r"v ?u|(vel|velocity) (u|up)",
    "sdv": r"sdv|speed accuracy",
    "speed": r"((gps|gnss|ground) ?)?speed|sog",
    "course": r"((gps|gnss) )?(course|cog|bearing)( deg| degrees)?",  # a heading is the body's, which may differ
}
_BASELINE = 5.0  # s, over which the fixes show the velocity despite their noise
_MOVING = 1.0  # m/s
_DISAGREEMENT = 0.2  # of the speed. Any other unit, or a reversed axis, is further off
_ASTRAY = 10.0  # m, by which two fixes seldom disagree


def read_velocities(
    known: DialectTable, rows: np.ndarray, t: np.ndarray, lat: np.ndarray, lon: np.ndarray
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """East, north and up, (N, 3); their deviation; and notes."""
    velocity, deviation, sources = _velocities(known, rows)
    if not sources:
        return velocity, deviation, []
    read = np.flatnonzero(~np.isnan(velocity[:, 0]))
    track = velocity[read, :2] @ [1, 1j], t[read], lat[read], lon[read]
    if _contradicts(*track):
        note = f"Left out {quoted(*sources)}, which the positions contradict: name the unit in the header."
        return np.full(velocity.shape, np.nan), deviation, [note]
    notes = [f"Took their velocity from {quoted(*sources)}."]
    if len(stuck := read[_are_stuck(*track)]):
        velocity[stuck] = np.nan
        notes.append(f"Left it out in {counted(len(stuck), 'row')}, where it stuck and the positions went elsewhere.")
    if not np.nansum(abs(velocity[:, 2])):  # a logger's placeholder
        velocity[:, 2] = np.nan
    return velocity, deviation, notes


def _velocities(known: DialectTable, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """From components, or else from speed and course; its deviation; and the columns that gave it."""
    frame, decimal = known.frame, known.decimal
    terms = {role: own[0] for role, _, own in known.terms() if role in _MOTION}
    found = {role: np.full(len(rows), np.nan) for role in _MOTION}
    names = {}
    for role, pattern in _MOTION.items():
        if role in terms:
            names[role] = terms[role].header
            found[role] = measured(terms[role], numbers(frame[names[role]], decimal))[rows]
        elif len(matches := named(pattern, frame.columns)) == 1 and holds_numbers(column := frame[matches[0]]):
            names[role] = column.name
            values = numbers(column, decimal) if role == "course" else in_metres_a_second(column, decimal)[0]
            found[role] = values[rows]
    roles = ["ve", "vn"]
    east, north = found["ve"], found["vn"]
    if np.isnan(east + north).all():
        roles = ["speed", "course"]
        speed, course = (np.where(found[role] >= 0, found[role], np.nan) for role in roles)
        east, north = speed * np.sin(np.radians(course)), speed * np.cos(np.radians(course))
    velocity = np.column_stack([east, north, np.where(np.isnan(found["vd"]), found["vu"], -found["vd"])])
    velocity[np.isnan(east + north)] = np.nan
    sources = [names[role] for role in (*roles, "vd", "vu", "sdv") if role in names]
    return velocity, found["sdv"], [] if np.isnan(velocity).all() else sources


def _travel(
    velocity: np.ndarray, t: np.ndarray, lat: np.ndarray, lon: np.ndarray, first: np.ndarray, last: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Between pairs of rows, by the fixes and by the velocity. All are complex numbers, with north imaginary."""
    east, north, _ = pymap3d.geodetic2enu(lat[last], lon[last], 0.0, lat[first], lon[first], 0.0)
    claimed = np.cumsum(np.r_[0.0, (velocity[1:] + velocity[:-1]) / 2 * np.diff(t)])
    return east + 1j * north, claimed[last] - claimed[first]


def _contradicts(velocity: np.ndarray, t: np.ndarray, lat: np.ndarray, lon: np.ndarray) -> bool:
    """Whether the velocity, summed over a few seconds, usually leads elsewhere than the fixes went."""
    marks = np.unique(np.searchsorted(t, t[0] + _BASELINE * np.unique((t - t[0]) // _BASELINE)).clip(0, len(t) - 1))
    (moved, claimed), spans = _travel(velocity, t, lat, lon, marks[:-1], marks[1:]), np.diff(t[marks])
    telling = (np.maximum(abs(moved), abs(claimed)) > _MOVING * spans) & (spans < 3 * _BASELINE) & (moved != 0)
    if not velocity.any():  # a logger's placeholder
        return bool(telling.any())
    telling &= abs(claimed) > _MOVING * spans / 10
    if telling.sum() < 3:
        return False
    ratios = claimed[telling] / moved[telling]  # as complex numbers, a scale and a turn
    return bool(abs(complex(np.median(ratios.real), np.median(ratios.imag)) - 1) > _DISAGREEMENT)


def _are_stuck(velocity: np.ndarray, t: np.ndarray, lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """The spells of one course, as of a speed or a bearing of 0 for "unknown", in which the fixes went elsewhere.

    A velocity that changes is believed, since where the two disagree it is more often the position that has jumped.
    """
    rows = np.arange(len(t))
    is_new = ~(abs(np.diff(np.angle(velocity + 0j), prepend=np.nan)) < 1e-9) | (np.diff(t, prepend=t[0]) > _BASELINE)
    first = np.maximum.accumulate(rows * is_new)
    moved, claimed = _travel(velocity, t, lat, lon, first, rows)
    is_astray = abs(moved - claimed) > np.maximum(_DISAGREEMENT * abs(moved), _ASTRAY)
    return np.isin(first, first[is_astray])
