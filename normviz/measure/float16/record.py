"""All that an audit found, as data."""

import math
from dataclasses import dataclass

from normviz.graph.facts import MAX_FLOAT16
from normviz.measure.float16.faults import FaultKind
from normviz.measure.locating.locator import Origin
from normviz.measure.options import TOLERANCES
from normviz.rewrite.form import Form

TOLERANCE = TOLERANCES["float16"]

THIN = 4
"""A tensor is near overflow if it cannot grow by this factor, as a square does when its operand doubles."""


@dataclass(frozen=True)
class TensorRange:
    """The values that one tensor takes in float32."""

    name: str
    node: str
    low: float
    high: float
    peak: float
    """The largest magnitude, not counting the values of a mask."""

    @property
    def headroom(self) -> float:
        """The factor by which the tensor could grow before it overflows float16. Below 1, it overflows already."""
        return MAX_FLOAT16 / self.peak if self.peak else math.inf


@dataclass(frozen=True)
class Break:
    """One place where float16 goes wrong."""

    node: str
    op: str
    problem: FaultKind
    value: float
    """The magnitude at the node in the float32 run, or NaN if that run gives NaN too or no magnitude is to blame."""
    match_id: str | None
    form: Form | None


@dataclass(frozen=True)
class AsRun:
    """How the model fares in a default session on the CPU."""

    error: float = 0
    """The error of the outputs against the float32 run.

    For a float32 model it is the error that it would have once converted. That is measured only if the model computes
    integers by way of floats, and is 0 otherwise.
    """
    failure: str | None = None
    """Why the model does not load or run."""
    origin: Origin | None = None

    @property
    def passed(self) -> bool:
        return not self.failure and self.error <= TOLERANCE


@dataclass(frozen=True, repr=False)
class AuditRecord:
    """The results of a float16 audit: what breaks, what fixes it, and the range of each tensor."""

    subject: str
    is_simulated: bool
    """Whether the audit simulated a conversion: the model is not float16 yet, and was run as if all of it were."""
    breaks: tuple[Break, ...]
    fixes: dict[str, Form]
    """A form for each match that breaks, and for each match like one that does, by the id of the match."""
    error: float
    """The error of the outputs in float16 against those in float32."""
    mismatch: str | None
    """What is wrong with an output, if the error is infinite for another reason than its values."""
    error_after: float | None
    """The error with the forms in `fixes`, or None if there are none."""
    error_kept: float | None
    """The error without the fixes but with `keep_in_float32` left in float32, or None if that list is empty."""
    as_run: AsRun | None
    """How the model fares in a default session on the CPU, or None if it has ops that only another provider runs."""
    as_run_after: AsRun | None
    """The model with the fixes in a default session on the CPU, if there are any fixes."""
    keep_in_float32: list[str]
    tensors: tuple[TensorRange, ...]
    """The ranges of the tensors that are computed and held in float16, in graph order."""
    tensors_after: tuple[TensorRange, ...]
    long_sums: tuple[str, ...]
    """The nodes whose result fits float16 although the sum on the way to it does not."""
    is_barely_safe: bool
    """Whether a tensor whose overflow would do harm is within a factor of `THIN` of overflowing."""
    doubts: tuple[str, ...]
    """What was not audited, each with what to do about it."""
    inputs: dict[str, str]
    samples: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def is_fixed_by_folds(self) -> bool:
        return self.error_after is not None and self.error_after <= TOLERANCE

    @property
    def runs_as_it_is(self) -> bool:
        return self.as_run is None or self.as_run.passed

    @property
    def passed(self) -> bool:
        return not self.breaks and not self.doubts and self.runs_as_it_is and self.error <= TOLERANCE
