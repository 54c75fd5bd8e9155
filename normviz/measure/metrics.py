"""How far apart two tensors are."""

import math
from dataclasses import dataclass, replace

import numpy as np

from normviz.files.weights import Array

DECADES = range(-10, 1)

_OUTLIER = 100
"""An element of more than this many typical magnitudes is an outlier, such as a masked logit."""

_SAMPLE = 1 << 16


@dataclass(frozen=True)
class Difference:
    """How far one tensor is from what it should be."""

    name: str
    error: float
    """What is held against the tolerance.

    For floats it is the relative error, but an outlier is judged by its own magnitude and the rest by their peak.
    For other types it is the share of the elements that differ.
    """
    max_abs_error: float
    """Infinite if the shapes differ, or if only one side is NaN or infinite somewhere."""
    mean: float
    index: tuple[int, ...]
    """Of the element with the max absolute error."""
    peak: float
    """The largest finite magnitude among the expected values."""
    nans_before: int = 0
    nans_after: int = 0
    histogram: tuple[int, ...] = ()
    """How many elements are equal, then how many differ by up to each power of ten of the peak in `DECADES`."""
    mismatch: str | None = None
    is_discrete: bool = False
    """Whether it holds integers, booleans or strings."""

    @property
    def relative_error(self) -> float:
        """The max absolute error as a share of the peak."""
        if self.peak:
            return self.max_abs_error / self.peak
        return math.inf if self.max_abs_error else 0.0

    @property
    def size(self) -> int:
        return sum(self.histogram)

    # The names under which these were released.

    @property
    def share(self) -> float:
        return self.relative_error

    @property
    def largest(self) -> float:
        return self.max_abs_error

    @property
    def place(self) -> tuple[int, ...]:
        return self.index


def mismatched(name: str, how: str) -> Difference:
    return Difference(name, math.inf, math.inf, math.inf, (), 0, mismatch=f"'{name}' {how}")


def difference(name: str, expected: Array | None, actual: Array | None) -> Difference:
    """A part of a sequence or an optional is None where it is absent."""
    if expected is None or actual is None:
        return mismatched(name, "is missing" if actual is None else "is there only after the change")
    if expected.shape != actual.shape:
        return mismatched(name, f"has the shape {list(actual.shape)}, not {list(expected.shape)}")
    if not expected.size:
        return Difference(name, 0, 0, 0, (), 0)
    if {expected.dtype.kind, actual.dtype.kind} <= set("biuU"):
        return _of_discrete(name, expected, actual)
    if "U" in (expected.dtype.kind, actual.dtype.kind):
        return mismatched(name, "is text on one side only")
    return _of_floats(name, expected.astype(np.float64), actual.astype(np.float64))


def _of_discrete(name: str, expected: Array, actual: Array) -> Difference:
    differs = np.asarray(expected != actual)
    if "U" in (expected.dtype.kind, actual.dtype.kind):
        expected, actual = np.ones(differs.shape), ~differs
    a = expected.astype(np.float64)
    gap = np.maximum(abs(a - actual), differs)  # Float64 cannot tell all large integers apart.
    return replace(_summary(name, gap, float(abs(a).max())), error=float(differs.mean()), is_discrete=True)


def _of_floats(name: str, a: Array, b: Array) -> Difference:
    with np.errstate(invalid="ignore", over="ignore"):
        gap, magnitude = np.asarray(abs(a - b)), np.asarray(abs(a))
    nans = 0, 0
    if not np.isfinite(gap).all():
        are_equal = (a == b) | (np.isnan(a) & np.isnan(b))
        gap = np.where(are_equal, 0, np.nan_to_num(gap, nan=np.inf, posinf=np.inf))
        magnitude, nans = np.where(np.isfinite(a), magnitude, 0), (int(np.isnan(a).sum()), int(np.isnan(b).sum()))
    found = _summary(name, gap, float(magnitude.max()))
    error = found.relative_error
    if 0 < (limit := _OUTLIER * _typical(magnitude)) < found.peak:
        error = float((gap / np.maximum(magnitude, magnitude[magnitude <= limit].max())).max())
    return replace(found, error=error, nans_before=nans[0], nans_after=nans[1])


def _typical(magnitude: Array) -> float:
    """The lower quartile of the distinct magnitudes but 0, so that a mask's value counts once however many have it."""
    distinct = np.unique(magnitude.ravel()[:: magnitude.size // _SAMPLE | 1])
    distinct = distinct[distinct > 0]
    return float(distinct[len(distinct) // 4]) if distinct.size else 0.0


def _summary(name: str, gap: Array, peak: float) -> Difference:
    edges = [0, *(peak * 10.0**decade for decade in DECADES[:-1])]
    counts = np.bincount(np.searchsorted(edges, gap.ravel()), minlength=len(edges) + 1)
    index = tuple(int(k) for k in np.unravel_index(gap.argmax(), gap.shape))
    return Difference(name, 0, float(gap.max()), float(gap.mean()), index, peak, histogram=tuple(counts.tolist()))
