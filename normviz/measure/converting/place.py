"""A place where a model would break in float16, as plain data that a decisions file can hold."""

from dataclasses import dataclass
from enum import StrEnum

RESCALE, FLOAT32 = "rescale", "float32"
"""The names of the two remedies."""


class Problem(StrEnum):
    """What goes wrong at a place. It is the kind of the place's match."""

    STATISTICS = "Statistics"
    """A norm that is spelt out squares its input, and a square leaves float16's range long before the input does."""
    OVERFLOW = "Overflow"
    UNDERFLOW = "Underflow"
    CONSTANT = "Constant"
    """A constant that is no mask is too large or too small for float16."""
    POSITIONS = "Positions"
    """Floats hold positions, sizes or the angles made from those. Float16 counts only up to 2,048."""
    SUM = "Sum"
    """A loop adds to a running sum, in which the rounding errors of all its steps pile up."""
    MASK = "Mask"
    """In a fully masked row, adding the mask value rounds every score away in float32, but not in float16."""
    UNREACHED = "Unreached"
    """No input reached the nodes, so their ranges are not known."""
    ROUNDING = "Rounding"
    """The model magnifies the rounding errors of the nodes."""


@dataclass(frozen=True)
class Place:
    """Nodes of the original model, by their addresses, that need a remedy in float16."""

    problem: Problem
    at: str
    """The node at which the problem is greatest."""
    nodes: tuple[str, ...]
    """The nodes that the remedy `float32` keeps in that type, in graph order."""
    value: float = 0
    """The magnitude that does not fit. For rounding, it is the error that these nodes add to the outputs."""
    peaks: tuple[tuple[str, float], ...] = ()
    """The largest magnitude that was measured at the result of each of some nodes."""
    power: int = 0
    """The power of two by which the remedy `rescale` multiplies the stream through `at`, or 0 if there is none."""
    output: int = 0
    """The position among the outputs of `at` of the tensor that the stream goes through."""

    @property
    def key(self) -> tuple[Problem, str]:
        """The problem and the node that identify the place. They are likely to stay the same on other inputs."""
        return self.problem, self.at

    @property
    def remedies(self) -> tuple[str, ...]:
        """The names of the remedies, the cheapest first."""
        return (RESCALE, FLOAT32) if self.power else (FLOAT32,)
