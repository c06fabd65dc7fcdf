"""How well runs predicted their readings, and which of them leads."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...errors import ModelError
from .journey import Journey, Surprises
from .model import FIX_TAILS
from .rig import Rig

WORTH_A_CHANGE = 2.0  # in log-likelihood
RULED_OUT = 8.0  # likewise, for a heading
CHANGE = 7.0  # likewise, the price of what happens about once in a thousand seconds
LUCK = 3.0  # deviations of a difference of log-likelihoods
BROKEN = -1e6  # the log-likelihood of each step of a filter that broke down


def logliks_of(innovations: Surprises, parts: slice = slice(None)) -> np.ndarray:
    """How well those parts of each row's fix were predicted. A constraint earns nothing here for its own zeros."""
    logliks = np.zeros(len(innovations.residual))
    rows = np.flatnonzero(np.isfinite(innovations.residual[:, parts]).any(axis=1))
    residual = innovations.residual[rows, parts]
    is_read = np.isfinite(residual)
    residual = np.where(is_read, residual, 0.0)
    cov = np.where(
        is_read[:, :, None] & is_read[:, None], innovations.cov[rows, parts, parts], np.eye(is_read.shape[1])
    )
    nis = np.sum(residual * np.linalg.solve(cov, residual[..., None])[..., 0], axis=1)
    logliks[rows] = -0.5 * (np.linalg.slogdet(cov)[1] + (FIX_TAILS + is_read.sum(axis=1)) * np.log1p(nis / FIX_TAILS))
    return logliks


def run_logliks(journey: Journey, rig: Rig, end: float, *others: str) -> np.ndarray:
    """By step, on one fix a second, between which the IMU and the wheels have something to do."""
    try:
        surprises = journey.surprises(rig, end)
        return np.sum([logliks_of(surprises[name]) for name in ("fix", *others)], axis=0)
    except ModelError:
        return np.full(len(journey.steps(rig.clock_offset, end).t), BROKEN)


def run_loglik(journey: Journey, rig: Rig, end: float) -> float:
    return float(run_logliks(journey, rig, end).sum())


class Standings(NamedTuple):
    """Of rival runs at each step: the likeliest so far, and by how much each surely trails it, (runs, N)."""

    leaders: np.ndarray
    deficits: np.ndarray

    def final(self, steps: int, runs: np.ndarray) -> Standings:
        """Those of some runs at the last step, for so many steps."""
        leader = np.count_nonzero(runs[: self.leaders[-1]])
        return Standings(np.full(steps, leader), np.repeat(self.deficits[runs, -1:], steps, axis=1))


def standings(logliks: np.ndarray) -> Standings:
    """From each run's log-likelihood at each step. No model is exact, so what luck could give is taken off (Vuong)."""
    totals = np.cumsum(logliks, axis=1)
    steps = np.arange(logliks.shape[1])
    leaders = totals.argmax(axis=0)
    counts = np.maximum(np.cumsum(logliks.any(axis=0)), 1)
    leads = totals[leaders, steps] - totals
    squares = np.zeros(logliks.shape)
    for leader in np.unique(leaders):
        squares[:, leaders == leader] = np.cumsum((logliks - logliks[leader]) ** 2, axis=1)[:, leaders == leader]
    return Standings(leaders, np.maximum(leads - LUCK * np.sqrt(abs(squares - leads**2 / counts)), 0.0))


def recent_scores(logliks: np.ndarray, price: float, causal: bool) -> np.ndarray:
    """Of rival runs, (runs, N), that of the likeliest sequence of runs through each, if a change has a price (Viterbi).

    The first run starts ahead.
    """

    def before(logliks: np.ndarray, handicap: float) -> np.ndarray:
        scores = [[0.0] + [-handicap] * (len(logliks) - 1)]
        for row in logliks.T[:-1].tolist():
            totals = [score + loglik for score, loglik in zip(scores[-1], row, strict=True)]
            best = max(totals)
            scores.append([max(total - best, -price) for total in totals])
        return np.array(scores).T

    scores = before(logliks, price / 2) + logliks
    return scores if causal else scores + before(logliks[:, ::-1], 0.0)[:, ::-1]
