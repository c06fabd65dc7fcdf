"""The smoother of a `Switching` motion: first the chance of each mode given all the readings, then an ordinary
smoother whose motion is the modes blended by those chances.

Smoothers that go back through each mode's own belief (Kim's, Barber's) hand a calm mode errors that it never forgets.
On a manoeuvring target they came out no better than the filter.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ...compiler import jit
from ...compiler.cache import kernel
from ...compiler.graph import select, total
from ...compiler.program import Program
from ...engine.estimate import Estimate
from ...engine.run import Run, Task
from ...model.model import Model
from ...model.switching import CHANCES, Blend
from ...timeline.timeline import Timeline
from ...tracing.function import TracedModel
from .estimate import GaussianEstimate
from .filter import KalmanFilter
from .run import KalmanRun


@kernel
def _hindsight(count: int) -> Program:
    """Filtered chances to smoothed ones, in place, by Kim's recursion."""
    p = Program()
    chances, t = p.array("chances", ("series", "rows", count), writable=True), p.array("t", ("series", "rows"))
    transition = p.array("transition", (count, count)).read()
    for s in p.loop(p.size("series")):
        for k in p.loop(p.size("rows") - 2, -1, -1):
            joint, later = chances[s, k].read()[:, None] * transition, chances[s, k + 1].read()
            ratios = [
                select(total(column) > 0, x / total(column), 0.0) for x, column in zip(later, joint.T, strict=True)
            ]
            chances[s, k] = [
                select(t[s, k + 1] > t[s, k], *x) for x in zip(joint @ np.array(ratios), later, strict=True)
            ]
    return p


class SwitchingRun(KalmanRun):
    """`blended` makes the run of the model whose motion is the blend."""

    def __init__(
        self, filter: KalmanFilter, timeline: Timeline, blended: Callable[[TracedModel, Timeline], Run]
    ) -> None:
        super().__init__(filter, timeline)
        model, self.transition = filter.model, filter.model.motion.transition
        blend = Model(model.prior, Blend(model.motion), model.sensor, constraints=model.constraints)
        even = np.full((1, 1, len(self.transition)), 1 / len(self.transition))
        self.blended = blended(TracedModel(blend), replace(timeline, inputs=timeline.inputs | {CHANCES: even}))

    def _told_the_modes(
        self, timeline: Timeline, after: Estimate | None = None
    ) -> tuple[Timeline, np.ndarray, Any, Any]:
        """The timeline with each move's chances as an input; each row's chances; the filter's loglik and end."""
        filtered = super().estimate(timeline, "filter", after)
        chances = filtered.extras["modes"].copy()
        jit.checked(_hindsight(len(self.transition))(chances, timeline.t, self.transition))
        arriving = np.concatenate([chances[:, 1:], chances[:, -1:]], axis=1)
        return replace(timeline, inputs=timeline.inputs | {CHANCES: arriving}), chances, filtered.loglik, filtered.final

    def estimate(self, timeline: Timeline, task: Task, after: Estimate | None = None) -> Estimate:
        if task != "smooth":
            return super().estimate(timeline, task, after)
        told, chances, loglik, final = self._told_the_modes(timeline, after)
        start = after and Estimate(
            after.space, after.mean, None, final=after.final[..., : self.blended.filter.state_size]
        )
        found = self.blended.estimate(told, "smooth", start)
        return GaussianEstimate(found.space, found.mean, found.cov, loglik, final, modes=chances)

    def sample(self, timeline: Timeline, count: int, rng: Any) -> np.ndarray:
        return self.blended.sample(self._told_the_modes(timeline)[0], count, rng)
