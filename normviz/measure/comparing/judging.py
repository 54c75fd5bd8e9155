"""Whether an output of the changed model is the same, better or different, or shows nothing."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from normviz.files.weights import Array
from normviz.measure.comparing.evidence import WORSE, Outcome, Output
from normviz.measure.comparing.rounding import Rounding
from normviz.measure.inputs.samples import Sample
from normviz.measure.metrics import Difference, difference
from normviz.measure.options import Options

NUDGES = {"float32": 2**-21, "float16": 2**-10, "bfloat16": 2**-7, "quantized": 2**-13}
"""The relative size of a nudge, a perturbation like that of rounding, for each precision.

It is a few units in the last place. For quantized values it is enough to push some into the next step.
"""

_MARGIN, _MARGIN_IN_STEPS = 10, 3
"""Rounding explains an error of up to this many times what a nudge causes. The second is for integers and codes."""

_MINOR, _MINOR_BY_PEAK = 10, 2
"""How many times the tolerance an error may be to count as minor: by `error`, and by `relative_error`."""
_GARBAGE = 0.5
"""The error from which an output has nothing in common with its result in float64."""
_STILL_USEFUL = 0.1
"""The largest error against float64 that a form may have and still pass for being about as accurate as its chain."""


class ComparisonKind(Enum):
    """What the two runs are, which decides what may excuse a difference."""

    FOLDS = auto()
    """A model and its folded version. Each fold is checked alone too."""
    FILES = auto()
    RUNS = auto()
    """Two runs of one model. They must agree, so neither gets credit for being nearer to float64."""


@dataclass(frozen=True)
class Judge:
    """Decides the outcome for one output of a whole model, on one sample."""

    name: str
    sample: Sample
    rounding: Rounding
    precision: str
    options: Options
    is_data: bool
    """Whether the output depends on the inputs' values. One that does not, such as a mask, may be all infinite."""
    is_selected: bool
    """Whether values decide the output's size, as they do for a detector's boxes."""
    kind: ComparisonKind

    def __call__(self, before: Array | None, after: Array | None) -> Output:
        found = output_of(self.difference(before, after), self.sample.name, self.precision, self.options)
        if before is None or after is None:
            return found
        if not before.size and not found.mismatch:
            return replace(found, outcome=Outcome.NONE_SELECTED if self.is_selected else Outcome.EMPTY)
        is_within = found.is_within(self.tolerance)
        if self.kind is not ComparisonKind.RUNS and (not is_within or self.precision in ("float16", "bfloat16")):
            found = self._against_float64(found, before, after)
        if is_within:
            return replace(found, outcome=self._of_alike(found, before))
        if self._is_better(found):
            return replace(found, outcome=Outcome.BETTER)
        return found if self.options.is_strict(self.precision) else self._under_a_nudge(found, before)

    def difference(self, expected: Array | None, actual: Array | None) -> Difference:
        return difference(self.name, expected, actual, self.precision)

    @property
    def tolerance(self) -> float:
        return self.options.tolerance_for(self.precision)

    def _against_float64(self, found: Output, before: Array, after: Array) -> Output:
        if self.precision == "exact" or (truth := self.rounding.in_float64(self.sample, self.name)) is None:
            return found
        error_before, error_after = (self.difference(truth, side).error for side in (before, after))
        return replace(found, error_before=error_before, error_after=error_after)

    def _of_alike(self, found: Output, before: Array) -> Outcome:
        """The outcome for an output that is within the tolerance. It is SAME unless both sides are useless."""
        if before.dtype.kind == "f" and self.is_data and not np.isfinite(before).any():
            return Outcome.NOT_FINITE
        far = found.error_after or 0
        if far >= _GARBAGE and far > _MARGIN * self._movement(found, far / _MARGIN):
            return Outcome.BROKEN
        return Outcome.SAME

    def _is_better(self, found: Output) -> bool:
        """Whether the changed output is nearer to the result in float64 than the original's, and near enough.

        It must be within the tolerance of that result. If each fold is also checked alone, it is enough for it to be
        much nearer than the original's.
        """
        if found.error_before is None or found.error_after is None or found.error_after >= found.error_before:
            return False
        is_much_nearer = WORSE * found.error_after <= found.error_before and found.error_after < _GARBAGE
        return found.error_after <= self.tolerance or (self._trusts_folds and is_much_nearer)

    @property
    def _trusts_folds(self) -> bool:
        return self.kind is ComparisonKind.FOLDS and not self.options.is_strict(self.precision)

    def _under_a_nudge(self, found: Output, before: Array) -> Output:
        """Judge an output that is past the tolerance by how far a nudge moves the original's output."""
        margin = _MARGIN_IN_STEPS if found.is_discrete or self.precision == "quantized" else _MARGIN
        movement = self._movement(found, found.error / margin)
        if found.error > margin * movement:
            is_garbage = self._trusts_folds and (found.error_before or 0) >= _GARBAGE  # No form can agree with it.
            return replace(found, nudged=movement, outcome=Outcome.BROKEN if is_garbage else Outcome.DIFFERENT)
        outcome = Outcome.SAME if self._is_minor(found, before) else Outcome.MAGNIFIED
        return replace(found, nudged=movement, outcome=outcome)

    def _movement(self, found: Difference, enough: float) -> float:
        """The largest error that a few nudges cause in the original's output, or the first that reaches `enough`."""
        size, most = max(NUDGES[self.precision], NUDGES["quantized"] if found.is_discrete else 0), 0.0
        for unmoved, moved in self.rounding.nudged(self.sample, self.name, size):
            if (most := max(most, self.difference(unmoved, moved).error)) >= enough:
                break
        return most

    def _is_minor(self, found: Difference, before: Array) -> bool:
        """Whether a difference that rounding explains is too small to cast doubt on the output as a whole."""
        is_slight = found.error <= _MINOR * self.tolerance
        by_peak = found.relative_error <= _MINOR_BY_PEAK * self.tolerance
        if found.is_discrete:
            return is_slight or (by_peak and found.max_abs_error <= 1)
        # A wrong factor puts every value past the tolerance, and rounding only a few.
        magnitudes = np.abs(before[np.isfinite(before)], dtype=np.float64)
        return (
            is_slight
            and by_peak
            and not found.is_by_spread
            and found.mean * magnitudes.size <= self.tolerance * magnitudes.sum()
        )


def output_of(found: Difference, sample: str, precision: str, options: Options) -> Output:
    """Make an `Output` of a difference. Its outcome is DIFFERENT until the caller finds otherwise."""
    tolerance = options.tolerance_for(precision)
    return Output(**vars(found), outcome=Outcome.DIFFERENT, precision=precision, tolerance=tolerance, sample=sample)


def outcome_of_probe(found: Output, error_before: float, error_after: float, *, is_strict: bool) -> Outcome:
    """The outcome for a form that differs from its chain by more than the tolerance.

    `error_before` and `error_after` are the errors of the chain and the form against the reference result in float64.
    """
    if error_after < error_before and error_after <= (found.tolerance if is_strict else _STILL_USEFUL):
        return Outcome.BETTER
    if not is_strict and error_after <= WORSE * error_before <= _STILL_USEFUL:
        return Outcome.SAME  # Each is off by its own rounding.
    return Outcome.BROKEN if min(error_before, error_after) >= _GARBAGE else Outcome.DIFFERENT


def worst(outputs: Iterable[Output]) -> Output:
    return min(outputs, key=lambda output: (output.outcome.rank, -output.error))
