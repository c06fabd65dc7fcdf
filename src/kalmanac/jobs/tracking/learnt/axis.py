"""The filter along one axis: constant velocity, with a random walk of the place on top.

The functions are plain arithmetic, so they serve symbols in a kernel and NumPy arrays alike.
"""

from typing import NamedTuple

from ....compiler.cache import kernel
from ....compiler.graph import Value, select
from ....compiler.program import Program


class AxisBelief(NamedTuple):
    place: Value
    rate: Value
    place_var: Value
    cross: Value
    rate_var: Value

    def moved(self, dt: Value, walk: Value, push: Value) -> "AxisBelief":
        """`walk` and `push` are the variances that the place and the rate gain in a unit of time."""
        cross = self.cross + dt * (self.rate_var + push * (0.5 * dt))
        place_var = self.place_var + dt * (2 * self.cross + walk + dt * (self.rate_var + push * (dt / 3)))
        return AxisBelief(self.place + dt * self.rate, self.rate, place_var, cross, self.rate_var + dt * push)

    def jolted(self, variance: Value, per_time: Value) -> "AxisBelief":
        """After a sudden change of rate, 1 / `per_time` ago, that has added `variance` to the place."""
        return self._replace(
            place_var=self.place_var + variance,
            cross=self.cross + variance * per_time,
            rate_var=self.rate_var + variance * per_time * per_time,
        )

    def corrected(self, reading: Value, variance: Value) -> "AxisBelief":
        precision = 1 / (self.place_var + variance)
        pull, left = (reading - self.place) * precision, variance * precision
        return AxisBelief(
            self.place + self.place_var * pull,
            self.rate + self.cross * pull,
            self.place_var * left,
            self.cross * left,
            self.rate_var - self.cross * self.cross * precision,
        )

    def smoothed(self, dt: Value, predicted: "AxisBelief", later: "AxisBelief") -> "AxisBelief":
        """Rauch, Tung and Striebel's step back from the next row's prediction and its smoothed belief."""
        change = AxisBelief(*(new - old for new, old in zip(later, predicted, strict=True)))
        rate_var = select(predicted.rate_var > 0, predicted.rate_var, 1.0)  # any will do for an axis with no rate
        determinant = predicted.place_var * rate_var - predicted.cross * predicted.cross
        inverse = select(determinant > 0, 1 / determinant, 0.0)

        def gain(with_place: Value, with_rate: Value) -> tuple[Value, Value]:
            return (
                (with_place * rate_var - with_rate * predicted.cross) * inverse,
                (with_rate * predicted.place_var - with_place * predicted.cross) * inverse,
            )

        def spread(u: tuple[Value, Value], v: tuple[Value, Value]) -> Value:
            mixed = (u[0] * v[1] + u[1] * v[0]) * change.cross
            return u[0] * v[0] * change.place_var + mixed + u[1] * v[1] * change.rate_var

        of_place = gain(self.place_var + dt * self.cross, self.cross)
        of_rate = gain(self.cross + dt * self.rate_var, self.rate_var)
        return AxisBelief(
            self.place + of_place[0] * change.place + of_place[1] * change.rate,
            self.rate + of_rate[0] * change.place + of_rate[1] * change.rate,
            self.place_var + spread(of_place, of_place),
            self.cross + spread(of_place, of_rate),
            self.rate_var + spread(of_rate, of_rate),
        )


@kernel
def smoother() -> Program:
    """Smooths tracks that lie end to end. A track's first row has a `dt` of 0, and a gap a NaN `reading`."""
    p, size = Program(), len(AxisBelief._fields)
    beliefs, predictions = (p.array(name, ("rows", size), writable=True) for name in ("beliefs", "predictions"))
    names = "dt", "reading", "error", "walk", "push", "speed", "jolt"
    dt, reading, error, walk, push, speed, jolt = (p.array(name, ("rows",)) for name in names)
    for k in p.loop(p.size("rows")):
        with p.when(dt[k] == 0):
            beliefs[k] = [reading[k], 0.0, error[k], 0.0, speed[k]]
        with p.when(dt[k] > 0):
            belief = AxisBelief(*beliefs[k - 1].read()).moved(dt[k], walk[k], push[k])
            belief = belief.jolted(jolt[k], 1 / dt[k])
            predictions[k] = beliefs[k] = list(belief)
            with p.when(reading[k] == reading[k]):
                beliefs[k] = list(belief.corrected(reading[k], error[k]))
    for back in p.loop(1, p.size("rows")):
        k = p.size("rows") - back
        with p.when(dt[k] > 0):
            earlier, predicted, later = (AxisBelief(*x.read()) for x in (beliefs[k - 1], predictions[k], beliefs[k]))
            beliefs[k - 1] = list(earlier.smoothed(dt[k], predicted, later))
    return p
