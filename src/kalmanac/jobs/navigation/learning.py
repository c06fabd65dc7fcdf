"""Find the rig that predicts the fixes best, from the log up to some time."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from .journey import SLIPS, Journey
from .reception import UNSEEN_DRIFT, with_drift
from .rig import Rig
from .scores import WORTH_A_CHANGE, run_logliks
from .start import first_guess, refined

WORTH_TRUSTING = 5.0  # in log-likelihood besides, to trust the IMU more, as an outage rests on it
FEWEST_STRIDES = 10  # from which more than the start is learnt
SURE_STRIDES = 40  # from which a settled start stays so
MOST_STRIDES = 1280  # after which there is little more to learn
MOST_SCALE = 16.0  # times the noise that a sensor shows or states


def tune(journey: Journey, rig: Rig, end: float) -> Rig:
    """Take the best change of the switches, and then of the scales, for as long as one pays."""
    scores: dict[tuple[float, ...], float] = {}

    def improve(rivals: list[Rig], margin: float = WORTH_A_CHANGE) -> bool:
        """A wheel's speed shows the IMU's noise better than the fixes do, but only to rigs that read it."""
        nonlocal rig
        others = ["wheels"] if journey.wheel and all(each.slip == rig.slip > 0 for each in rivals) else []

        def score_of(each: Rig) -> float:
            if (key := (*each.tuning, each.multipath is None, len(others))) not in scores:
                scores[key] = run_logliks(journey, each, end, *others).sum()
            return scores[key] - WORTH_TRUSTING * (each.imu_scale < rig.imu_scale)

        rival = max(rivals, key=score_of, default=None)
        if rival is None or score_of(rival) <= score_of(rig) + margin:
            return False
        rig = rival
        return True

    def choose_slip() -> None:
        rolls = journey.known.rolls
        others = [
            replace(rig, slip=x) for x in {True: [*SLIPS], False: [], None: [0.0, *SLIPS]}[rolls] if x != rig.slip
        ]
        improve(others, 0.0 if rig.slip else -math.inf if rolls else WORTH_A_CHANGE)

    rig = with_drift(journey, rig, end)
    choose_slip()
    if journey.steps(rig.clock_offset, end).stillness.is_still.any():
        improve([replace(rig, stops=not rig.stops)], WORTH_A_CHANGE if rig.stops else -WORTH_A_CHANGE)
    else:
        rig = replace(rig, stops=True)
    switched = rig
    while improve(_rescaled(journey, rig)):
        pass
    if rig is not switched:  # under the wrong noise, the drift and the wheels may have been misjudged
        rig = with_drift(journey, rig, end)
        choose_slip()
    return rig


def _rescaled(journey: Journey, rig: Rig) -> list[Rig]:
    """With one scale doubled or halved. No error is put below what the sensor itself shows or states."""
    known, route = journey.known, journey.route
    floors = {"imu_scale": 1.0} if known.gyro_noise is None or known.accel_noise is None else {}
    floors["size"] = 1.0
    if known.fix_noise is None:
        floors["fix_scale"] = 1.0 if route.states_error else 1 / MOST_SCALE
    if route.has_height and not route.states_error:
        floors["height_scale"] = 1 / MOST_SCALE
    if np.isfinite(route.readings[:, 3:]).any():
        floors["velocity_scale"] = 1.0
    scales = [(name, getattr(rig, name) * factor) for name in floors for factor in (2.0, 0.5)]
    rivals = [replace(rig, **{name: scale}) for name, scale in scales if floors[name] <= scale <= MOST_SCALE]
    if max(rig.drift_scales) > UNSEEN_DRIFT or rig.multipath_share:  # these may bear the blame for plain noise
        cleared = tuple(min(scale, UNSEEN_DRIFT) for scale in rig.drift_scales)
        noisier = [x for x in rivals if x.imu_scale > rig.imu_scale or x.fix_scale > rig.fix_scale]
        rivals += [replace(x, drift_scales=cleared, multipath=None) for x in noisier]
    return rivals


def learn(journey: Journey, rig: Rig, end: float) -> Rig:
    end = min([end, *journey.route.strides[MOST_STRIDES:][:1]])
    rig = refined(journey, rig, end)
    strides = np.searchsorted(journey.route.strides, end, "right")
    if strides < FEWEST_STRIDES:
        if end < math.inf:
            return rig
        return with_drift(journey, replace(rig, stops=not len(journey.route.strides)), end)
    tuned = tune(journey, rig, end)
    is_noisier = tuned.imu_scale > rig.imu_scale or tuned.fix_scale > rig.fix_scale
    if is_noisier and strides < SURE_STRIDES:  # the start was found by trusting the sensors too much
        noise = {name: getattr(tuned, name) for name in ("imu_scale", "fix_scale", "drift_scales", "multipath")}
        return tune(journey, refined(journey, replace(first_guess(journey), **noise), end), end)
    return tuned
