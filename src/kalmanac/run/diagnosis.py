"""Is a filter any good? Under a right model its innovations have the stated size, no bias and no memory."""

from __future__ import annotations

from dataclasses import dataclass
from html import escape

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ..errors import DataError
from ..model.gaussian import chi_square_quantile
from ..model.space import Space
from ..timeline.arrays import floats, in_field_order

SIGNIFICANCE = 1e-3  # that one test alarms on a right model
LAGS = 10
FEWEST = 20  # readings, below which nothing can be said
# With enough data any model is wrong. Advice is given only past these too, where a change would show.
SCALE_MATTERS = 1.2
BIAS_MATTERS = 0.2
CORRELATION_MATTERS = 0.12
OUTLIERS_MATTER = 0.01
OUTLIERS_MISLEAD = 0.25  # a share of wild readings that is more likely the filter's fault than the sensor's


@dataclass(frozen=True)
class Consistency:
    """A mean squared error in standard deviations, per component, which should be 1, and its 99.9% bounds."""

    value: float
    low: float
    high: float

    @staticmethod
    def of(value: float, dof: float) -> Consistency:
        return Consistency(
            float(value),
            float(chi_square_quantile(dof, SIGNIFICANCE / 2) / dof),
            float(chi_square_quantile(dof, 1 - SIGNIFICANCE / 2) / dof),
        )

    @property
    def ok(self) -> bool:
        return self.low <= self.value <= self.high

    @property
    def off(self) -> bool:
        """Whether it is out of bounds, and by enough to matter."""
        return not self.ok and not SCALE_MATTERS**-2 < self.value < SCALE_MATTERS**2

    def __str__(self) -> str:
        return f"{self.value:.3g} (should be {self.low:.3g} to {self.high:.3g})"


@dataclass(frozen=True)
class SensorDiagnosis:
    """`bias` (in standard deviations) and `correlation` (with the last innovation) have a value for each component.

    For a sensor that is not Gaussian, `nis` is by the mean or by the median, whichever is nearer one.
    `whiteness` is the p-value of a Ljung-Box test over ten lags: a small one means that the innovations have memory.
    """

    count: int
    rejected: int
    nis: Consistency | None
    bias: np.ndarray
    correlation: np.ndarray
    whiteness: float
    advice: tuple[str, ...]


@dataclass(frozen=True)
class Diagnosis:
    """What `Trajectory.diagnose` found, by sensor. `advice` is empty, and `ok` true, if nothing needs changing."""

    sensors: dict[str, SensorDiagnosis]
    nees: Consistency | None
    advice: tuple[str, ...]

    @property
    def ok(self) -> bool:
        return not self.advice

    def __repr__(self) -> str:
        lines = []
        for name, found in self.sensors.items():
            lines.append(f"{name}: {found.count} readings used, {found.rejected} rejected")
            if found.nis is None:
                lines.append("  too few to judge")
            else:
                bias, correlation = (x[abs(x).argmax()] for x in (found.bias, found.correlation))
                lines += [f"  NIS {found.nis}", f"  largest bias {bias:+.2f} std"]
                lines.append(f"  largest correlation {correlation:+.2f} (whiteness p = {found.whiteness:.2g})")
        lines += [f"NEES {self.nees}"] if self.nees else []
        return "\n".join([*lines, *(self.advice or ["Nothing here contradicts the model."])])

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"


def _autocorrelation(z: np.ndarray) -> tuple[np.ndarray, float]:
    """The correlations of (S, R) values with those 1 to LAGS before them, skipping gaps, and their p-value."""
    series, count = np.nonzero(np.isfinite(z))[0], np.count_nonzero(np.isfinite(z))
    values = z[np.isfinite(z)]
    if count < FEWEST or not values.std():
        return np.zeros(LAGS), 1.0
    values = (values - values.mean()) / values.std()
    products = [(values[k:] * values[:-k])[series[k:] == series[:-k]] for k in range(1, LAGS + 1)]
    correlations = np.array([each.mean() if len(each) else 0.0 for each in products])
    statistic = sum(len(each) * r * r for each, r in zip(products, correlations, strict=True))
    return correlations, float(special.chdtrc(LAGS, statistic))


def examine(name: str, space: Space, parts: dict[str, np.ndarray], gaussian: bool) -> SensorDiagnosis:
    """One sensor's (S, R, ...) innovations. A sensor that is not `gaussian` is allowed its wild readings."""
    var, nis = np.diagonal(parts["cov"], axis1=-2, axis2=-1), parts["nis"]
    with np.errstate(all="ignore"):
        z = np.where((var > 0) & (var < np.inf), parts["residual"] / np.sqrt(var), np.nan)
    dof, rejected = np.isfinite(z).sum(axis=-1), int(np.count_nonzero(~parts["accepted"] & ~np.isnan(nis)))
    judged = dof > 0
    used, m = judged & parts["accepted"], space.dims
    if judged.sum() < FEWEST or not used.any():
        lost = (
            (f"Every one of the {name} readings was rejected: check its units, and the prior.",)
            if rejected >= FEWEST
            else ()
        )
        return SensorDiagnosis(int(used.sum()), rejected, None, np.zeros(m), np.zeros(m), 1.0, lost)
    # The median is not moved by a few wild readings, nor by a gate.
    medians = chi_square_quantile(np.arange(1, m + 1), 0.5)[dof[judged] - 1]
    typical = Consistency.of(np.median(nis[judged] / medians), dof[judged].sum() / (3 if gaussian else 6))
    is_outlier = nis[judged] > max(typical.value, 1) * chi_square_quantile(np.arange(1, m + 1), 0.999)[dof[judged] - 1]
    has_outliers = (
        is_outlier.mean() > OUTLIERS_MATTER
        and special.bdtrc(is_outlier.sum() - 1, len(is_outlier), 0.002) < SIGNIFICANCE
    )
    mean = Consistency.of(nis[used].sum() / dof[used].sum(), dof[used].sum())
    if gaussian:
        size = typical if has_outliers or rejected else mean
    else:  # the spread that it states may be a typical error, as a Student's t's is, or a mean square, as a count's is
        squares = nis[used] / dof[used]
        count = min(dof[used].sum(), 2 * len(squares) * mean.value**2 / max(squares.var(), 1e-300))
        by_mean = Consistency.of(mean.value, max(count, 1))
        size = mean = min(typical, by_mean, key=lambda each: abs(np.log(each.value + 1e-300)))
    off = size.off and (gaussian or not 0.5 < size.value < 3)

    scale = np.sqrt(max(typical.value, 1e-300))
    clipped = np.clip(z, -5 * scale, 5 * scale).transpose(2, 0, 1)
    correlations, p_values = map(np.array, zip(*map(_autocorrelation, clipped), strict=True))
    if not gaussian and size is not typical and size.ok:  # its large errors are expected, and balance the small ones
        clipped = z.transpose(2, 0, 1)
    elif has_outliers:  # they often fall on one side, as echoes do, which is no bias of the rest
        clipped[:, judged] = np.where(is_outlier, np.nan, clipped[:, judged])
    counts = np.maximum(np.isfinite(clipped).sum(axis=(1, 2)), 1)
    bias, whiteness = np.nansum(clipped, axis=(1, 2)) / counts, min(1.0, m * p_values.min())
    bias_stderr = np.sqrt(np.nansum((clipped - bias[:, None, None]) ** 2, axis=(1, 2))) / counts
    bias_stderr *= np.sqrt(np.maximum(1, 1 + 2 * correlations.sum(axis=1)))
    worst = correlations[p_values.argmin()]
    persistence = worst[:3].sum() if whiteness < SIGNIFICANCE and abs(worst).max() > CORRELATION_MATTERS else None

    advice, labels, ratio = [], space.labels(errors=True), np.sqrt(size.value)
    for i in np.flatnonzero(
        (abs(bias) > BIAS_MATTERS) & (abs(bias) > -special.ndtri(SIGNIFICANCE / (2 * m)) * bias_stderr)
    )[:3]:
        what, side = name if m == 1 else f"{name}'s {labels[i]}", "high" if bias[i] > 0 else "low"
        advice.append(
            f"{what} reads {abs(bias[i]):.2g} std {side}: calibrate it, or give the state its bias or a trend."
        )
    if persistence is not None and persistence > 0 and not (off and ratio < 1):
        also = f", and are {ratio:.2g}x the expected size" if off else ""
        advice.append(
            f"{name} errors persist from one reading to the next{also}: the estimate lags. Raise the motion's noise, "
            "or model the force or the sensor drift that is missing."
        )
    elif persistence is not None and persistence < 0 and not (off and ratio > 1):
        advice.append(f"{name} errors alternate in sign: the estimate chases noise. Lower the motion's noise.")
    elif off and not (advice and ratio > 1 and ratio**2 - np.mean(bias**2) < SCALE_MATTERS**2):
        advice.append(
            f"{name} errors are {ratio:.2g}x the stated std: {'raise' if ratio > 1 else 'lower'} it, or use km.fit."
        )
    if has_outliers and is_outlier.mean() > OUTLIERS_MISLEAD:
        advice.insert(
            0,
            f"{is_outlier.mean():.0%} of {name} readings do not fit. Unless it is that unreliable, the filter has "
            "settled on a wrong state that fits the rest: start it nearer the truth.",
        )
    if has_outliers and gaussian and not rejected:
        advice.append(
            f"{is_outlier.mean():.1%} of {name} readings are wild: pass gate=0.999, or make it a km.StudentT."
        )
    return SensorDiagnosis(int(used.sum()), rejected, mean, bias, correlations[:, 0], whiteness, tuple(advice))


def nees(space: Space, mean: np.ndarray, cov: np.ndarray, truth: ArrayLike, shape: tuple[int, ...]) -> Consistency:
    """Of (S, T, ...) beliefs against a truth of `shape`. Rows that share their errors widen the bounds."""
    truth = floats(in_field_order(truth, space), "truth")
    if truth.shape != shape:
        raise DataError(
            f"truth has shape {truth.shape}: give it the shape of the mean, {shape}, with NaN where it is unknown"
        )
    errors = np.moveaxis(space.minus(np.moveaxis(truth.reshape(mean.shape), -1, 0), np.moveaxis(mean, -1, 0)), 0, -1)
    var = np.diagonal(cov, axis1=-2, axis2=-1)
    known = np.isfinite(errors) & (var > 0) & (var < np.inf)
    if not known.any():
        raise DataError("truth has no value where the estimate has a spread")
    std = np.sqrt(np.where(known, var, 1))
    z = np.where(known, errors / std, 0)
    pairs = known[..., None] & known[..., None, :]
    values, vectors = np.linalg.eigh(np.where(pairs, cov, 0) / std[..., None] / std[..., None, :])
    counted = values > 1e-10
    squares = np.einsum("...ij,...i->...j", vectors, z) ** 2 / np.where(counted, values, np.inf)
    power = np.fft.irfft(abs(np.fft.rfft(z, 2 * z.shape[1], axis=1)) ** 2, axis=1).sum(axis=0)[: z.shape[1]]
    correlations = power[:, power[0] > 0] / power[0, power[0] > 0]
    sharing = 1 + 3 * np.sum(correlations[1:] ** 2, axis=0).max(initial=0)  # rows that count as one
    return Consistency.of(squares.sum() / counted.sum(), max(1.0, counted.sum() / sharing))


def conclude(sensors: dict[str, SensorDiagnosis], against_truth: Consistency | None) -> Diagnosis:
    """The worst sensor's advice comes first, because one wrong sensor makes the others look wrong too."""
    order = sorted(sensors.values(), key=lambda found: -abs(np.log(found.nis.value + 1e-300)) if found.nis else -np.inf)
    advice = [line for found in order for line in found.advice]
    if against_truth and against_truth.off:
        ratio = np.sqrt(against_truth.value)
        verdict = "it is overconfident" if ratio > 1 else "it is more cautious than it need be"
        advice.append(f"The estimate's true errors are {ratio:.2g}x its std: {verdict}.")
    return Diagnosis(sensors, against_truth, tuple(advice))
