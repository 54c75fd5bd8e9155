"""All that an audit found, as data."""

import math
from dataclasses import dataclass

from normviz.forms.form import Form
from normviz.graph.facts import MAX_FLOAT16
from normviz.measure.float16.faults import Problem

BEARABLE = 5e-2
"""With no node at fault, the error that rounding may add up to in a deep model."""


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


@dataclass(frozen=True, repr=False)
class AuditRecord:
    subject: str
    is_converted: bool
    """Whether the model is not of float16 yet, and was run as if all of it were."""
    breaks: tuple[Break, ...]
    error: float
    """Of the outputs in float16 against those in float32."""
    mismatch: str | None
    """If the error is infinite for another reason than a value: what is wrong with an output."""
    error_after: float | None
    """With the forms that fix a finding; None if there are none."""
    error_kept: float | None
    """With `keep_in_float32` left in float32 instead; None if that is empty."""
    keep_in_float32: list[str]
    tensors: tuple[TensorRange, ...]
    """Those that are computed and held in float16, in graph order."""
    tensors_after: tuple[TensorRange, ...]
    unchecked: tuple[str, ...]
    """Nodes whose type is not known, so that they could not be rounded."""
    inputs: dict[str, str]
    samples: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def is_fixed_by_folds(self) -> bool:
        return self.error_after is not None and self.error_after <= BEARABLE

    @property
    def passed(self) -> bool:
        return not self.breaks and not self.unchecked and self.error <= BEARABLE
