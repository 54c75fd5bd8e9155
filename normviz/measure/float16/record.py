"""All that an audit found, as data."""

import math
from dataclasses import dataclass

from normviz.graph.facts import MAX_FLOAT16
from normviz.measure.float16.faults import Problem
from normviz.measure.locating.locator import Origin
from normviz.measure.options import TOLERANCES
from normviz.rewrite.form import Form

TOLERANCE = TOLERANCES["float16"]

THIN = 4
"""A headroom below this is thin: a square then overflows if its operand doubles."""


@dataclass(frozen=True)
class TensorRange:
    """The values that one tensor takes in float32."""

    name: str
    node: str
    low: float
    high: float
    peak: float
    """The largest magnitude, a mask's aside."""

    @property
    def headroom(self) -> float:
        """By what factor it could grow before it overflows. Below 1, it does."""
        return MAX_FLOAT16 / self.peak if self.peak else math.inf


@dataclass(frozen=True)
class Break:
    """One place where float16 goes wrong."""

    node: str
    op: str
    problem: Problem
    value: float
    """The magnitude there in float32. It is NaN if that run gives NaN there too."""
    match_id: str | None
    form: Form | None


@dataclass(frozen=True)
class AsRun:
    """The file in a default session on the CPU."""

    error: float = 0
    """Against float32. For a float32 model it is that of the converted one, and 0 unless floats decide on integers."""
    failure: str | None = None
    """Why it does not load or run."""
    origin: Origin | None = None

    @property
    def passed(self) -> bool:
        return not self.failure and self.error <= TOLERANCE


@dataclass(frozen=True, repr=False)
class AuditRecord:
    subject: str
    is_converted: bool
    """Whether the model is not of float16 yet, and was run as if all of it were."""
    breaks: tuple[Break, ...]
    fixes: dict[str, Form]
    """By id, a form for each match that breaks, and for each that is like one."""
    error: float
    """Of the outputs in float16 against those in float32."""
    mismatch: str | None
    """If the error is infinite for another reason than a value: what is wrong with an output."""
    error_after: float | None
    """With those forms; None if there are none."""
    error_kept: float | None
    """With `keep_in_float32` left in float32 instead; None if that is empty."""
    as_run: AsRun | None
    """None if the model has ops that the CPU lacks on purpose."""
    as_run_after: AsRun | None
    """The model with the fixes in a default session on the CPU, if there are any fixes."""
    keep_in_float32: list[str]
    tensors: tuple[TensorRange, ...]
    """Those that are computed and held in float16, in graph order."""
    tensors_after: tuple[TensorRange, ...]
    long_sums: tuple[str, ...]
    """The nodes whose result fits float16 although the sum on the way to it does not."""
    is_barely_safe: bool
    """Whether a tensor whose overflow would do harm has a thin headroom."""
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
