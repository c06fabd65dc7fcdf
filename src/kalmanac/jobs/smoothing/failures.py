"""A sensor's own code for a failed read, such as 0 or 85. Spikes as frequent as those can be would pass for noise."""

import numpy as np
import polars as pl

from .batch import known_sum, places, starts, within
from .measured import LONGEST_SPIKE
from .robust import OUTLIER

_FEWEST = 5  # leaps to the very same value
_RARE = 0.03  # of the rows. Fewer are ordinary spikes, which may yet prove to come with the calendar
_REGULAR = 0.6  # of the waits, that repeat one of the last three, as those between closed days do
_RECENT = 200  # changes, which show the noise


def are_failures(track: np.ndarray, values: np.ndarray, causal: bool) -> np.ndarray:
    """Which readings (T,) have a value to which the column often leaps, briefly and at random."""
    is_new = starts(track) | (values != np.roll(values, 1))
    firsts = np.flatnonzero(is_new)
    own, y = track[firsts], values[firsts]
    changes = np.where(starts(own), np.nan, abs(np.diff(y, prepend=0.0)))
    # The lower quartile, as each failure makes two changes.
    recent = lambda x: x.rolling_quantile(0.25, window_size=_RECENT, min_samples=_FEWEST)
    is_leap = changes > 3 * OUTLIER * within(own, changes, recent if causal else lambda x: x.quantile(0.25))
    leapt_to, counts = np.unique(y[is_leap], return_counts=True)
    is_code = np.isin(y, leapt_to[counts >= _FEWEST])
    if not is_code.any():
        return np.zeros(len(values), bool)
    lengths = np.diff(firsts, append=len(values))
    runs = {"track": own, "value": y, "row": firsts, "length": lengths, "is_leap": is_leap}
    runs["readings"] = known_sum(track >= 0, track, causal)[firsts]
    is_code[is_code] = pl.DataFrame(runs).filter(is_code).select(_is_code(causal)).to_series().to_numpy()
    run = np.cumsum(is_new) - 1
    return np.asarray(is_code[run] & ((places(run) + 1 if causal else lengths[run]) <= 2 * LONGEST_SPIKE))


def _is_code(causal: bool) -> pl.Expr:
    """Of each run of one value, from all the runs of that value."""

    def known(x: pl.Expr) -> pl.Expr:
        return x.cum_sum() if causal else x.sum()

    leaps, visits, wait = known(pl.col("is_leap")), known(pl.col("row") >= 0), pl.col("row").diff()
    is_frequent = (leaps >= _FEWEST) & (2 * leaps > visits) & (leaps > _RARE * pl.col("readings"))
    is_brief = known(pl.col("length").shift(int(causal), fill_value=1)) < 2 * visits
    regular = known(pl.any_horizontal(wait == wait.shift(k) for k in (1, 2, 3)).fill_null(False))
    return (is_frequent & is_brief & (regular < _REGULAR * visits)).over("track", "value")
