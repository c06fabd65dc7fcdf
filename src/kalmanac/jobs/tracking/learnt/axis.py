"""The smoother along one axis."""

from ....compiler.cache import kernel
from ....compiler.program import Program
from ...trend import TrendBelief


@kernel
def smoother() -> Program:
    """Smooths tracks that lie end to end. A track's first row has a `dt` of 0, and a gap a NaN `reading`."""
    p, size = Program(), len(TrendBelief._fields)
    beliefs, predictions = (p.array(name, ("rows", size), writable=True) for name in ("beliefs", "predictions"))
    names = "dt", "reading", "error", "walk", "push", "speed", "jolt"
    dt, reading, error, walk, push, speed, jolt = (p.array(name, ("rows",)) for name in names)
    for k in p.loop(p.size("rows")):
        with p.when(dt[k] == 0):
            beliefs[k] = [reading[k], 0.0, error[k], 0.0, speed[k]]
        with p.when(dt[k] > 0):
            belief = TrendBelief(*beliefs[k - 1].read()).moved(dt[k], walk[k], push[k])
            belief = belief.jolted(jolt[k], 1 / dt[k])
            predictions[k] = beliefs[k] = list(belief)
            with p.when(reading[k] == reading[k]):
                beliefs[k] = list(belief.corrected(reading[k], error[k]))
    for back in p.loop(1, p.size("rows")):
        k = p.size("rows") - back
        with p.when(dt[k] > 0):
            earlier, predicted, later = (TrendBelief(*x.read()) for x in (beliefs[k - 1], predictions[k], beliefs[k]))
            beliefs[k - 1] = list(earlier.smoothed(dt[k], predicted, later))
    return p
