"""The forms in which users give data, for annotations. A pandas, Polars or Dask object counts as an array."""

import datetime
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

Values: TypeAlias = "ArrayLike | Sequence[Values | None]"  # None is a missing reading
Instant: TypeAlias = float | datetime.date | datetime.timedelta | np.datetime64 | np.timedelta64
TimesLike: TypeAlias = "ArrayLike | Instant | Sequence[Instant]"
