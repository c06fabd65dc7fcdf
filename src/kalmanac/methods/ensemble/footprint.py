"""Find where in a large state each output of a function looks, from a few calls and with no Jacobian."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...model.space import Space
from .members import between, moved

PROBES = 8


class Footprints(NamedTuple):
    centres: np.ndarray  # (outputs, axes); NaN for an output that did not respond
    widths: np.ndarray  # (outputs,), the root mean square distance from the centre


def footprints(respond: Callable[[np.ndarray], np.ndarray], places: np.ndarray) -> Footprints:
    """`respond` maps steps of the states, (PROBES, n), to changes in the outputs. `places` is (n, axes).

    A random step is taken twice, once scaled by each state's place. An output that reads one state changes in exactly
    that ratio; for any other, the least-squares ratio estimates its centre, and the misfit its width.
    """
    steps = np.random.default_rng(0).choice([-1.0, 1.0], (PROBES, len(places))) * ~np.isnan(places[:, 0])
    middle = np.nanmean(places, axis=0)
    offsets = np.nan_to_num(places - middle)
    extent = abs(offsets).max() or 1.0
    plain = np.nan_to_num(respond(steps))
    centres, misfit = [], 0.0
    power = np.sum(plain**2, axis=0)
    with np.errstate(all="ignore"):
        for axis in offsets.T:
            weighted = extent * np.nan_to_num(respond(steps * (axis / extent)))
            centres.append(np.sum(weighted * plain, axis=0) / power)
            misfit += np.sum((weighted - centres[-1] * plain) ** 2, axis=0) / power
    return Footprints(np.transpose(centres) + middle, np.sqrt(misfit))


def responder(
    function: Callable[[np.ndarray], np.ndarray], domain: Space, space: Space, members: np.ndarray, scale: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """The `respond` of a function from `domain` to `space`: central differences about some members."""
    points = members[np.arange(PROBES) % len(members)]
    at = lambda steps: function(moved(domain, points, 1e-4 * scale * steps))
    return lambda steps: between(space, at(steps), at(-1.0 * steps))


def scales(space: Space, members: np.ndarray) -> np.ndarray:
    """For each error component, its spread, or something that rounding leaves visible if it has none."""
    spread = between(space, members, members[0]).std(axis=0)
    size = abs(members[0]) if space.size == space.dims else np.ones(space.dims)
    found = np.maximum(spread, 1e-5 * size)
    return np.where(found > 0, found, 1e-5)
