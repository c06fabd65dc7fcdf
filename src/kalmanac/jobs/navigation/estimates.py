"""The estimate under a rig: over every heading that is still possible, and with the wheels where they hold."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import compress

import numpy as np

from .journey import SLIDE, Journey, Surprises
from .rig import Rig
from .scores import CHANGE, RULED_OUT, logliks_of, recent_scores, run_loglik, run_logliks, standings
from .solution import NavigationSolution, lasting, likeliest, slide_chance

UNSEEN_SHIFT = 2.3  # log-odds against a gradual slide, which the readings can never do more to rule out
MOST_SLIDING = 0.05  # of the time. A vehicle that slides for more does not roll


def _whole(journey: Journey, rig: Rig) -> NavigationSolution:
    """Smoothed, with any wait before the start."""
    path = journey.smooth(rig, math.inf)
    found = NavigationSolution.of(path, rig)
    start = path[0]
    del path
    if journey.start - journey.earliest < 1e-2:
        return found
    return found.after(NavigationSolution.of(journey.smooth_wait(rig, start), rig))


def _shifting(journey: Journey, rig: Rig, end: float) -> tuple[Rig, Surprises, np.ndarray]:
    """The rig that is always in a gradual slide, this one's slips, and the log-likelihoods of this one and that."""
    shifting = replace(rig, shifts=tuple(journey.steps(rig.clock_offset, end).t))
    runs = [journey.surprises(each, end) for each in (rig, shifting)]
    return shifting, runs[0]["wheels"], np.array([logliks_of(x["fix"]) + logliks_of(x["wheels"]) for x in runs])


def smoothed(journey: Journey, rig: Rig) -> tuple[Rig, NavigationSolution]:
    """The wheels are distrusted where the vehicle seems to slide if the fixes agree, and wholly if that is often."""
    turns = np.array([0.0, *rig.rivals])
    rigs = [rig.free().turned(turn) for turn in turns]
    standing = standings(np.array([run_logliks(journey, each, math.inf) for each in rigs] if rig.rivals else [[0.0]]))
    is_possible = standing.deficits[:, -1] < RULED_OUT
    solutions = [_whole(journey, each) for each in compress(rigs, is_possible)]
    free = likeliest(solutions, turns[is_possible], standing.final(len(solutions[0].t), is_possible))
    if not rig.slip:
        return rig, free
    shifting, _, logliks = _shifting(journey, rig, math.inf)
    rig = replace(rig, shifts=tuple(compress(shifting.shifts, recent_scores(logliks, CHANGE, False).argmax(axis=0))))
    found = _whole(journey, rig)
    slides = found.t[found.slides(free, rig, bool(journey.wheel), journey.route.in_outage(free.t, causal=False))]
    wary = replace(rig, slides=tuple(slides))
    if (
        len(slides)
        and not journey.known.rolls
        and run_loglik(journey, wary, math.inf) >= run_loglik(journey, rig, math.inf)
    ):
        if len(slides) > MOST_SLIDING * len(found.t):
            return rig.free(), free
        rig = wary
        found = _whole(journey, wary)
    return rig, found.with_mounting_error(free, rig, causal=False)


def filtered(journey: Journey, rig: Rig, end: float) -> NavigationSolution:
    """Where the vehicle has lately seemed to slide, or has often done so, it does without the wheels.

    Elsewhere its spread covers that solution by the chance of a sudden slide, and one whose course may creep round
    by the chance of a gradual one.
    """
    turns = np.array([0.0, *rig.rivals])
    rigs = [rig.free().turned(turn) for turn in turns]
    solutions = [NavigationSolution.of(journey.filter(each, end), each) for each in rigs]
    free = solutions[0]
    if rig.rivals:
        logliks = np.array([logliks_of(journey.surprises(each, end, is_sparse=False)["fix"]) for each in rigs])
        free = likeliest(solutions, turns, standings(logliks))
    if not rig.slip:
        return free
    found = NavigationSolution.of(journey.filter(rig, end), rig)
    if journey.known.rolls:
        return found.with_mounting_error(free, rig, causal=True)
    in_outage = journey.route.in_outage(free.t, causal=True)
    shifting, slips, logliks = _shifting(journey, rig, end)
    steady, shifted = recent_scores(logliks, UNSEEN_SHIFT, causal=True)
    chance = lasting(free.t, -np.logaddexp(0.0, steady - shifted), in_outage)
    is_sliding = found.slides(free, rig, bool(journey.wheel), in_outage)
    found = found.covering(NavigationSolution.of(journey.filter(shifting, end), rig), chance)
    found = found.with_mounting_error(free, rig, causal=True)
    chance = lasting(free.t, slide_chance(free.t, slips), in_outage)
    last_slide = np.maximum.accumulate(np.where(is_sliding, found.t, -np.inf))
    is_often = np.cumsum(is_sliding) > MOST_SLIDING * np.arange(1, len(found.t) + 1)
    return found.covering(free, chance).unless(is_often | (chance > 0.5) | (found.t < last_slide + 2 * SLIDE), free)
