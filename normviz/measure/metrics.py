"""How far apart two tensors are, and two run times."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np

from normviz.files.weights import Array

NOISE = 0.05
"""Two sessions of one model can differ in speed by a few per cent, however long they are timed."""

_CONFIDENCE = 0.99
_NOISY = 1.3  # the width of the interval, from which the machine was most likely busy
DECADES = range(-10, 1)


@dataclass(frozen=True)
class Difference:
    """How far one tensor is from what it should be."""

    name: str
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

    @property
    def relative_error(self) -> float:
        """The max absolute error as a share of the peak, and so the smallest tolerance that would pass."""
        if self.peak:
            return self.max_abs_error / self.peak
        return math.inf if self.max_abs_error else 0.0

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


def difference(name: str, expected: Array, actual: Array | None) -> Difference:
    if actual is None or expected.shape != actual.shape:
        found = "is missing" if actual is None else f"has the shape {list(actual.shape)}, not {list(expected.shape)}"
        return Difference(name, math.inf, math.inf, (), 0, mismatch=f"'{name}' {found}")
    if not expected.size:
        return Difference(name, 0, 0, (), 0)
    if "U" in (expected.dtype.kind, actual.dtype.kind):
        expected, actual = np.ones(expected.shape), expected == actual
    a, b = expected.astype(np.float64), actual.astype(np.float64)
    with np.errstate(invalid="ignore"):
        gap = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.nan_to_num(abs(a - b), nan=np.inf, posinf=np.inf))
    extent = float(abs(a[np.isfinite(a)]).max(initial=0))
    edges = [0, *(extent * 10.0**decade for decade in DECADES[:-1])]
    counts = np.bincount(np.searchsorted(edges, gap.ravel()), minlength=len(edges) + 1)
    place = tuple(int(k) for k in np.unravel_index(gap.argmax(), gap.shape))
    nans = int(np.isnan(a).sum()), int(np.isnan(b).sum())
    return Difference(name, float(gap.max()), float(gap.mean()), place, extent, *nans, tuple(counts.tolist()))


@dataclass(frozen=True)
class Timing:
    """Median seconds per run, and the median ratio of paired runs with its 99% interval."""

    before: float
    after: float
    ratio: float
    low: float
    high: float
    pairs: int

    @property
    def is_slower(self) -> bool:
        return self.low > 1 + NOISE

    @property
    def is_faster(self) -> bool:
        return self.high < 1 / (1 + NOISE)

    @property
    def is_noisy(self) -> bool:
        return self.high > _NOISY * self.low

    @property
    def may_be_slower(self) -> bool:
        """A noisy timing gets no benefit of the doubt."""
        return self.is_slower or (self.is_noisy and self.ratio > 1 + NOISE)

    @property
    def verdict(self) -> str:
        if self.is_slower or self.is_faster:
            return f"{self.ratio:.2g}× slower" if self.is_slower else f"{1 / self.ratio:.2g}× faster"
        return "no measurable difference"


def timing(before: Sequence[float], after: Sequence[float]) -> Timing:
    """The interval is the sign test's, which assumes nothing about how run times are distributed."""
    ratios, count = sorted(b / a for a, b in zip(before, after, strict=True)), len(before)
    tails = np.cumsum([math.comb(count, k) / 2**count for k in range(count)])
    skip = max(int((2 * tails <= 1 - _CONFIDENCE).sum()) - 1, 0)
    return Timing(median(before), median(after), median(ratios), ratios[skip], ratios[-1 - skip], count)
