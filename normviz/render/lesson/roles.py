"""What the operands of a formula are for. A family may add roles of its own."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Role:
    """What an operand from outside the chain is for."""

    letter: str
    words: str
    """The words that introduce the operand below a formula."""
    usual: float | None = None
    """The number that stands in for the operand if the model's own is not at hand."""
    result: str = ""
    """The letter for the result of a step that has this operand."""
    remark: str = ""
    """A sentence on what such a step does."""


COUNT = Role("n", "how many numbers were added up")
FLOOR = Role("f", "the floor, below which the divisor may not fall", 1e-12, "v")
LOW = Role("low", "the lower bound", -1.0, "t", "What lies below the lower bound is raised to it.")
HIGH = Role("high", "the upper bound", 1.0, "t", "What lies above the upper bound is lowered to it.")
EXPONENT = Role("p", "the exponent", 2.0)
QUANTUM = Role("δ", "the step between two quantized values")
ZERO_POINT = Role("o", "the integer that stands for 0")
CONSTANT = Role("c", "a constant")
TENSOR = Role("u", "another tensor of the model")
