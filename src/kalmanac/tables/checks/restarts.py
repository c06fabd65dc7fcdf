"""Whether times that fall back, in the order logged, are one clock that starts again."""

import numpy as np

_REACH = 200  # rows back, in which an object's last place is looked for
_JUDGED = 20  # rows on each side of a fall


def goes_on(places: np.ndarray, row: int, is_crowd: bool = False) -> bool:
    """Whether the objects at this row of `places` (T, axes) are where the rows above it left them."""
    reach, judged = (_REACH, 5) if is_crowd else (1, 1)

    def nearest(k: int, end: int) -> float:
        return float(np.linalg.norm(places[max(end - reach, 0) : end] - places[k], axis=1).min())

    before = [nearest(k, k) for k in range(max(row - _JUDGED, 1), row)]
    after = [nearest(k, row) for k in range(row, min(row + judged, len(places)))]
    return bool(before and after and np.median(after) <= 5 * np.quantile(before, 0.75))
