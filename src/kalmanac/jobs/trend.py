"""The Kalman filter of one number and its rate: constant velocity, with a random walk of the level on top.

It is plain arithmetic, so it serves symbols in a kernel and NumPy arrays alike.
"""

from typing import NamedTuple

from ..compiler.graph import Value, select


class TrendBelief(NamedTuple):
    """`var` is the level's, and `cross` its covariance with the rate."""

    level: Value
    rate: Value
    var: Value
    cross: Value
    rate_var: Value

    def moved(self, dt: Value, walk: Value, push: Value) -> "TrendBelief":
        """`walk` and `push` are the variances that the level and the rate gain in a unit of time."""
        cross = self.cross + dt * (self.rate_var + push * (0.5 * dt))
        var = self.var + dt * (2 * self.cross + walk + dt * (self.rate_var + push * (dt / 3)))
        return TrendBelief(self.level + dt * self.rate, self.rate, var, cross, self.rate_var + dt * push)

    def jolted(self, variance: Value, per_time: Value) -> "TrendBelief":
        """After a sudden change of rate, 1 / `per_time` ago, that has added `variance` to the level."""
        return self._replace(
            var=self.var + variance,
            cross=self.cross + variance * per_time,
            rate_var=self.rate_var + variance * per_time * per_time,
        )

    def corrected(self, reading: Value, variance: Value) -> "TrendBelief":
        precision = 1 / (self.var + variance)
        pull, left = (reading - self.level) * precision, variance * precision
        return TrendBelief(
            self.level + self.var * pull,
            self.rate + self.cross * pull,
            self.var * left,
            self.cross * left,
            self.rate_var - self.cross * self.cross * precision,
        )

    def smoothed(self, dt: Value, predicted: "TrendBelief", later: "TrendBelief") -> "TrendBelief":
        """Rauch, Tung and Striebel's step back from the next row's prediction and its smoothed belief."""
        change = TrendBelief(*(new - old for new, old in zip(later, predicted, strict=True)))
        rate_var = select(predicted.rate_var > 0, predicted.rate_var, 1.0)  # any will do for an axis with no rate
        determinant = predicted.var * rate_var - predicted.cross * predicted.cross
        inverse = select(determinant > 0, 1 / determinant, 0.0)

        def gain(with_level: Value, with_rate: Value) -> tuple[Value, Value]:
            return (
                (with_level * rate_var - with_rate * predicted.cross) * inverse,
                (with_rate * predicted.var - with_level * predicted.cross) * inverse,
            )

        def spread(u: tuple[Value, Value], v: tuple[Value, Value]) -> Value:
            mixed = (u[0] * v[1] + u[1] * v[0]) * change.cross
            return u[0] * v[0] * change.var + mixed + u[1] * v[1] * change.rate_var

        of_level = gain(self.var + dt * self.cross, self.cross)
        of_rate = gain(self.cross + dt * self.rate_var, self.rate_var)
        return TrendBelief(
            self.level + of_level[0] * change.level + of_level[1] * change.rate,
            self.rate + of_rate[0] * change.level + of_rate[1] * change.rate,
            self.var + spread(of_level, of_level),
            self.cross + spread(of_level, of_rate),
            self.rate_var + spread(of_rate, of_rate),
        )

    def mixed(self, other: "TrendBelief", share: Value) -> "TrendBelief":
        """The moments of a mixture in which the other has this share."""
        level, rate, kept = other.level - self.level, other.rate - self.rate, 1 - share
        return TrendBelief(
            self.level + share * level,
            self.rate + share * rate,
            kept * self.var + share * (other.var + kept * level * level),
            kept * self.cross + share * (other.cross + kept * level * rate),
            kept * self.rate_var + share * (other.rate_var + kept * rate * rate),
        )
