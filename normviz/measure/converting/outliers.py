"""Ignore the rare positions of generated inputs at which the original itself is unstable.

Random tokens are unlike real text. Among some hundreds of them, there are one or two at which a change as small as a
rounding step moves a language model's output a hundred times as far as elsewhere. Only float32 throughout would mend
that, and it says nothing about real text. An overflow or a wrong position encoding is never ignored, since the original
does not move there when it is nudged.
"""

import numpy as np

from normviz.files.weights import Array
from normviz.measure.comparing.judging import NUDGES
from normviz.measure.comparing.rounding import Rounding
from normviz.measure.inputs.samples import Sample

_LEAST_POSITIONS, _MOST_SHARE = 32, 0.03
"""The fewest positions that an output must have for any to be ignored, and the largest share that may be."""
_MARGIN = 10
"""Instability explains an error of up to this many times what a nudge causes at the same position."""
_UNSTABLE = 3
"""A position is unstable if a nudge moves it this many times further than it moves the median position."""


class Outliers:
    """Finds the unstable positions in outputs. `rounding` makes the nudged runs of the original."""

    def __init__(self, rounding: Rounding, tolerance: float) -> None:
        self._rounding, self._tolerance = rounding, tolerance
        self.errors: dict[tuple[Sample, str, int], float] = {}
        """The largest error at each position that has been set aside, by its sample, its output and its index."""

    def without(self, sample: Sample, name: str, expected: Array, actual: Array | None) -> Array | None:
        """The output `actual`, with the expected values at the positions that are past the tolerance and unstable.

        If many positions are past the tolerance, or any of them is stable, `actual` is returned as it is. A position is
        one vector along the last axis, such as the logits of one token.
        """
        if actual is None or actual.shape != expected.shape or expected.dtype.kind != "f" or expected.ndim != 3:
            return actual
        count, peak = expected[..., :1].size, float(abs(expected).max(initial=0))
        if count < _LEAST_POSITIONS or not 0 < peak < np.inf:
            return actual
        errors = _by_position(expected, actual) / peak
        far = np.flatnonzero(~(errors <= self._tolerance))
        if not 0 < far.size <= max(1, _MOST_SHARE * count) or not self._are_unstable(sample, name, far, errors * peak):
            return actual
        self.errors |= {(sample, name, k): max(errors[k], self.errors.get((sample, name, k), 0)) for k in far.tolist()}
        mended = actual.reshape(count, -1).astype(expected.dtype)
        mended[far] = expected.reshape(count, -1)[far]
        return mended.reshape(expected.shape)

    def _are_unstable(self, sample: Sample, name: str, positions: Array, gaps: Array) -> bool:
        movement = np.zeros_like(gaps)
        for unmoved, moved in self._rounding.nudged(sample, name, NUDGES["float16"]):
            if unmoved is not None and moved is not None and unmoved.shape == moved.shape:
                movement = np.maximum(movement, _by_position(unmoved, moved))
                least = np.maximum(gaps[positions] / _MARGIN, _UNSTABLE * np.median(movement))
                if (movement[positions] >= least).all():
                    return True
        return False


def _by_position(expected: Array, actual: Array) -> Array:
    return np.asarray(abs(expected - actual).max(axis=-1), np.float64).ravel()
