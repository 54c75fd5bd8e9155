"""All that was measured of one conversion to float16, as data."""

import math
from dataclasses import dataclass

from normviz.graph.facts import MAX_FLOAT16


@dataclass(frozen=True)
class RunResult:
    """How far the converted model is from the original in one way of running it."""

    name: str
    error: float
    """The largest error of any output on any sample. It is infinite for a NaN, or if the model does not run."""
    output: str = ""
    sample: str = ""
    failure: str | None = None
    """What is wrong, if the error is infinite for another reason than the outputs' values."""


@dataclass(frozen=True)
class Tradeoff:
    """The error of the model with some of its regions kept in float32."""

    regions: int
    """How many regions are kept, starting with the one that adds the largest error."""
    share_in_float32: float
    error: float


@dataclass(frozen=True, repr=False)
class ConversionRecord:
    """What a float16 model holds, how near it is to the original, and on which inputs that was measured."""

    subject: str
    tolerance: float
    runs: tuple[RunResult, ...]
    size_before: int
    """The size of the original in bytes, with its weights."""
    size: int
    share_in_float32: float
    """The share of the float weights that stay in float32, by their number."""
    casts: int
    """How many Casts there are between float16 and float32."""
    masks: int
    """How many constants held a mask value that is too low for float16, and got another that serves as well."""
    peak: float
    """The largest magnitude of any float16 activation, masks aside."""
    peak_node: str
    remedies: dict[str, int]
    """How many places have each remedy, by its name."""
    tradeoffs: tuple[Tradeoff, ...]
    """The errors with more and more regions in float32, if the model magnifies rounding."""
    unstable: tuple[float, ...]
    """The error at each generated token that does not count, since the original itself is unstable there."""
    doubts: tuple[str, ...]
    """What could not be checked, each with what to do about it."""
    is_given: bool
    """Whether all inputs were the user's."""
    inputs: dict[str, str]
    samples: tuple[str, ...]
    notes: tuple[str, ...]
    converts_interface: bool
    fragile_integers: str
    """The name of a node of the original that already computes an integer by way of float16, or "" if there is none."""

    @property
    def worst(self) -> RunResult:
        return max(self.runs, key=lambda run: run.error)

    @property
    def error(self) -> float:
        return self.worst.error

    @property
    def headroom(self) -> float:
        """The factor by which the largest float16 activation could grow before it overflows."""
        return MAX_FLOAT16 / self.peak if self.peak else math.inf

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance and not self.doubts
