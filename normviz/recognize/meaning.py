"""What a chain computes, as plain mathematics. Nothing here refers to a node."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

import numpy as np

from normviz.files.weights import Array


class Kind(StrEnum):
    """A formula, named after the ONNX op that defines it."""

    GROUP = "GroupNormalization"
    LAYER = "LayerNormalization"
    RMS = "RMSNormalization"
    INSTANCE = "InstanceNormalization"
    LP = "LpNormalization"
    LRN = "LRN"
    CLIP = "Clip"


@dataclass(frozen=True)
class Term:
    """A constant times tensors whose values are not at hand, each with the shape that aligns it."""

    coefficient: Array
    tensors: tuple[tuple[str, tuple[int, ...]], ...] = ()


@dataclass(frozen=True)
class Parameter:
    """A scale, bias or bound: the sum of `terms`, broadcast to `grid` and reshaped to `shape`."""

    terms: tuple[Term, ...]
    grid: tuple[int, ...] = ()
    shape: tuple[int, ...] = ()

    @property
    def tensors(self) -> list[str]:
        """What it reads from the graph."""
        return [name for term in self.terms for name, _ in term.tensors]

    @cached_property
    def array(self) -> Array | None:
        """Its value, unless that is known only at run time."""
        if any(term.tensors for term in self.terms):
            return None
        (total,) = [term.coefficient for term in self.terms] or [np.zeros(())]
        return np.broadcast_to(total, self.grid).reshape(self.shape)


@dataclass(frozen=True)
class Step:
    """A Cast, Reshape or Transpose around the formula."""

    op: str
    argument: tuple[int, ...]
    """The type, the shape as Reshape takes it, or the permutation."""


@dataclass(frozen=True)
class Statistic:
    """A tensor that holds what a LayerNormalization works out on its way."""

    name: str
    is_mean: bool
    """Or else the inverse deviation, 1 / √(variance + ε)."""
    steps: tuple[Step, ...]
    """From the op's own output, which is of float32 and has size 1 on the normalized axes."""


@dataclass(frozen=True, eq=False)
class Meaning:
    """`gain · after(kind(before(x), *parameters))`, with attributes and parameters as ONNX defines them."""

    kind: Kind
    attributes: Mapping[str, int | float] = field(default_factory=dict)
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    before: tuple[Step, ...] = ()
    after: tuple[Step, ...] = ()
    stretch: bool = False
    """Whether the parameters are broadcast to normalized axes whose size is known only at run time."""
    gain: Array | None = None
    """A constant factor that is no parameter of the formula, in a shape that broadcasts to the result."""
    floor: float = 0.0
    """For an L1 or L2 norm, the least that is let through, or what is added to it."""
    floor_is_added: bool = False
    statistics: tuple[Statistic, ...] = ()
    """Further results, which the model reads too."""

    @property
    def tensors(self) -> list[str]:
        """What the parameters read from the graph."""
        return [name for parameter in self.parameters.values() for name in parameter.tensors]
