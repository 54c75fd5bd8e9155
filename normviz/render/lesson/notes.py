"""What there is to say about the tensors of a chain."""

from collections.abc import Mapping
from dataclasses import dataclass, field

Cells = list[list[list[int]]]
"""A small stand-in for a tensor, as blocks of rows. Elements that share statistics hold the same number; -1 is none."""


@dataclass(frozen=True)
class Note:
    meaning: str
    formula: str = ""
    cells: Cells | None = None


@dataclass(frozen=True)
class Explanation:
    notes: Mapping[str, Note] = field(default_factory=dict)
    """By tensor, for the chain's input and each result that could be read."""
    conditions: tuple[str, ...] = ()
    """What was checked and holds, with the values."""
