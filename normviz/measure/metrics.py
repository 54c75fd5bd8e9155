"""How far apart two tensors are."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from normviz.files.weights import Array

DECADES = range(-10, 1)
"""The powers of ten, as shares of a tensor's peak, by which `Difference.histogram` sorts the errors."""
MAX_RANK_OF_LOGITS = 3

_OUTLIER = 100
"""An element of more than this many typical magnitudes is an outlier, such as a masked logit."""

_APART = 30
"""A row or column whose peak is this many times below the tensor's is judged on a scale of its own.

The scores beside the boxes in a detector's output are an example.
"""

_LAST_PLACE = {"float32": 2**-22, "float16": 2**-10, "bfloat16": 2**-7}
"""For each precision, the relative error that the type's own rounding explains."""
_LEAST_SLICE = 32
"""The fewest elements that a row or column must have to be judged on a scale of its own."""
_SAMPLE = 1 << 16
"""About how many elements are looked at to find the outliers of a tensor."""
_MASK, _MASK_IN_FLOAT16 = -1e8, -4.9e4
"""Two values count as the same mask if one is below the first number, and the other below the second.

A conversion to float16 may replace a mask value with −49,152.
"""


@dataclass(frozen=True)
class Difference:
    """How far one tensor is from what it should be."""

    name: str
    error: float
    """The figure that is compared with the tolerance.

    For floats it is the relative error, but huge values do not set the scale: see `_scales` and `_by_spread`. For other
    types it is the share of the elements that differ.
    """
    max_abs_error: float
    """The largest absolute error. It is infinite if the shapes differ, or if only one side has a NaN or infinity."""
    mean: float
    index: tuple[int, ...]
    """The position of the element with the largest absolute error."""
    peak: float
    """The largest finite magnitude among the expected values."""
    nans_before: int = 0
    nans_after: int = 0
    histogram: tuple[int, ...] = ()
    """How many elements are equal, then how many differ by up to each power of ten of the peak in `DECADES`."""
    mismatch: str | None = None
    """What is wrong with the tensor, if it cannot be compared at all, as when its shape differs."""
    is_discrete: bool = False
    """Whether the tensor holds integers, booleans or strings."""
    is_by_spread: bool = False
    """Whether `error` is a share of a row's spread and not of the peak, since the row's values lie far from zero."""

    def is_within(self, tolerance: float) -> bool:
        """Whether the error is within the tolerance. Integers must also be off by no more than one."""
        return self.error <= tolerance and not (self.is_discrete and self.max_abs_error > 1)

    @property
    def relative_error(self) -> float:
        """The max absolute error as a share of the peak."""
        if self.peak:
            return self.max_abs_error / self.peak
        return math.inf if self.max_abs_error else 0.0

    @property
    def size(self) -> int:
        return sum(self.histogram)


def mismatched(name: str, how: str) -> Difference:
    return Difference(name, math.inf, math.inf, math.inf, (), 0, mismatch=f"'{name}' {how}")


def difference(name: str, expected: Array | None, actual: Array | None, precision: str = "float32") -> Difference:
    """Measure how far `actual` is from `expected`.

    An absent part of a sequence or of an optional is given as None. `precision` is that of the coarser side.
    """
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
    return _of_floats(name, expected.astype(np.float64), actual.astype(np.float64), precision)


def with_masks_of(expected: Array, actual: Array) -> Array:
    """The actual values, with the expected ones wherever both are mask values, so that a clamped mask is no error."""
    is_comparable = expected.shape == actual.shape and expected.dtype.kind == actual.dtype.kind == "f"
    if not is_comparable or not min(float(expected.min(initial=0)), float(actual.min(initial=0))) <= _MASK:
        return actual
    a, b = expected.astype(np.float64), actual.astype(np.float64)
    return np.where((np.minimum(a, b) <= _MASK) & (np.maximum(a, b) <= _MASK_IN_FLOAT16), a, b)


def _of_discrete(name: str, expected: Array, actual: Array) -> Difference:
    differs = np.asarray(expected != actual)
    if "U" in (expected.dtype.kind, actual.dtype.kind):
        expected, actual = np.ones(differs.shape), ~differs
    a = expected.astype(np.float64)
    gap = np.maximum(abs(a - actual), differs)  # Float64 cannot tell all large integers apart.
    return replace(_summary(name, gap, float(abs(a).max())), error=float(differs.mean()), is_discrete=True)


def _of_floats(name: str, a: Array, b: Array, precision: str) -> Difference:
    is_coarse = precision not in ("exact", "float32")
    b = with_masks_of(a, b) if is_coarse else b
    with np.errstate(invalid="ignore", over="ignore"):
        gap, magnitude = np.asarray(abs(a - b)), np.asarray(abs(a))
    nans = 0, 0
    if not np.isfinite(gap).all():
        are_equal = (a == b) | (np.isnan(a) & np.isnan(b))
        gap = np.where(are_equal, 0, np.nan_to_num(gap, nan=np.inf, posinf=np.inf))
        magnitude, nans = np.where(np.isfinite(a), magnitude, 0), (int(np.isnan(a).sum()), int(np.isnan(b).sum()))
    found = _summary(name, gap, float(magnitude.max()))
    error = found.relative_error
    if not found.peak and 0 < found.max_abs_error < math.inf:
        error = 1  # Zeros have no scale, so the error is relative to the other side's peak.
    elif 0 < error < math.inf:
        # The scale has a floor, since small probabilities are only as exact as their type is near 1.
        finest = min(found.peak, 1) * (1 if is_coarse else 1e-2)
        bulk = _peak_of_bulk(magnitude, finest)
        error = max(float((gap / np.maximum(scale, finest)).max()) for scale in _scales(magnitude, found.peak, bulk))
        if (by_spread := _by_spread(a, b, min(bulk, found.peak), precision)) > error:
            error, found = by_spread, replace(found, is_by_spread=True)
    return replace(found, error=error, nans_before=nans[0], nans_after=nans[1])


def _scales(magnitude: Array, peak: float, bulk: float) -> Iterator[Array]:
    """Yield the magnitudes by which the absolute errors are divided. For most tensors that is the peak alone.

    In [0.5, 2, −1e9], the outlier is judged by its own magnitude, and the others by 2.
    """
    yield np.maximum(magnitude, bulk) if bulk < peak else np.array(peak)
    for axis, length in enumerate(magnitude.shape):
        if length > 1 and magnitude.size >= _LEAST_SLICE * length:
            peaks = magnitude.max(axis=tuple(set(range(magnitude.ndim)) - {axis}), keepdims=True)
            if (are_apart := (peaks > 0) & (_APART * peaks < peak)).any():
                yield np.where(are_apart, peaks, peak)


def _by_spread(a: Array, b: Array, bulk: float, precision: str) -> float:
    """How far the values within a row move relative to each other, as a share of the row's spread.

    Only rows that lie wholly on one side of zero count, such as logits near −100: their peak says nothing about which
    of them is the largest. Outliers are left out, and so is what the type's own rounding at that magnitude explains.
    """
    if not 0 < a.ndim <= MAX_RANK_OF_LOGITS or bulk <= 1:
        return 0
    kept = abs(a) <= bulk
    high, low = a.max(axis=-1, where=kept, initial=-np.inf), a.min(axis=-1, where=kept, initial=np.inf)
    if not (are_offset := (high > low) & ((low > 0) | (high < 0))).any():
        return 0
    with np.errstate(invalid="ignore"):
        moved = a - b
    shift = moved.max(axis=-1, where=kept, initial=-np.inf) - moved.min(axis=-1, where=kept, initial=np.inf)
    spreads = (high - low)[are_offset]
    excess = shift[are_offset] / 2 - _LAST_PLACE.get(precision, _LAST_PLACE["float32"]) * bulk
    return float((excess / np.maximum(spreads, max(np.median(spreads), 1))).max())


def _peak_of_bulk(magnitude: Array, finest: float) -> float:
    """The largest magnitude that is not an outlier.

    Outliers lie far above the lower quartile, or above a wide gap. Each distinct value counts once, so a mask value
    that fills most of the tensor is still an outlier.
    """
    distinct = np.unique(magnitude.ravel()[:: magnitude.size // _SAMPLE | 1])
    if not (distinct := np.maximum(distinct[distinct > 0], finest)).size:
        return math.inf
    below_gaps = distinct[:-1][distinct[1:] > _OUTLIER * distinct[:-1]]
    limit = _OUTLIER * min([distinct[len(distinct) // 4], *below_gaps[:1]])
    return float(magnitude.max(where=magnitude <= limit, initial=0))


def _summary(name: str, gap: Array, peak: float) -> Difference:
    edges = [0, *(peak * 10.0**decade for decade in DECADES[:-1])]
    counts = np.bincount(np.searchsorted(edges, gap.ravel()), minlength=len(edges) + 1)
    index = tuple(int(k) for k in np.unravel_index(gap.argmax(), gap.shape))
    return Difference(name, 0, float(gap.max()), float(gap.mean()), index, peak, histogram=tuple(counts.tolist()))
