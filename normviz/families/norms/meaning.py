"""What a chain computes, as plain mathematics. Nothing here refers to a node."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

import numpy as np

from normviz.files.weights import Array
from normviz.render.numbers import counted

DEFAULT_EPSILON = float(np.float32(1e-5))
"""The epsilon of ONNX's norm ops, as an attribute would hold it."""


class Kind(StrEnum):
    """A formula, named after the ONNX op that defines it."""

    GROUP = "GroupNormalization"
    LAYER = "LayerNormalization"
    RMS = "RMSNormalization"
    INSTANCE = "InstanceNormalization"
    LP = "LpNormalization"


@dataclass(frozen=True)
class Term:
    """One term of a parameter: a constant times tensors whose values are not known, each with a shape to view it in."""

    coefficient: Array
    tensors: tuple[tuple[str, tuple[int, ...]], ...] = ()


@dataclass(frozen=True)
class Parameter:
    """A scale or bias: the sum of `terms`, broadcast to `grid` and reshaped to `shape`."""

    terms: tuple[Term, ...]
    grid: tuple[int, ...] = ()
    shape: tuple[int, ...] = ()
    name: str = ""
    """The name of a norm op's own operand, if the parameter is that tensor unchanged.

    There are no `terms` then, and `shape` is empty unless it is known.
    """

    @property
    def tensors(self) -> list[str]:
        """The names of the tensors that the parameter reads from the graph."""
        return [self.name] if self.name else [name for term in self.terms for name, _ in term.tensors]

    @cached_property
    def array(self) -> Array | None:
        """The value of the parameter, or None if it reads tensors from the graph."""
        if self.tensors:
            return None
        (total,) = [term.coefficient for term in self.terms] or [np.zeros(())]
        return np.broadcast_to(total, self.grid).reshape(self.shape)


@dataclass(frozen=True)
class OuterOp:
    """A Cast, Reshape or Transpose around the formula."""

    op: str
    argument: tuple[int, ...]
    """The type for a Cast, the target shape for a Reshape, or the permutation for a Transpose."""

    def undone(self) -> "OuterOp":
        """The Transpose that undoes this one. It must not be called on a Cast or a Reshape."""
        return OuterOp(self.op, tuple(map(self.argument.index, range(len(self.argument)))))


CHANNELS_LAST = OuterOp("Transpose", (0, 2, 3, 1))
CHANNELS_FIRST = CHANNELS_LAST.undone()


def merged(*steps: OuterOp) -> tuple[OuterOp, ...]:
    """The steps with each run of Transposes merged into one, which is dropped if it leaves the axes in their order."""
    result: list[OuterOp] = []
    for step in steps:
        if step.op == "Transpose" and result and result[-1].op == "Transpose":
            earlier = result.pop().argument
            step = OuterOp("Transpose", tuple(earlier[axis] for axis in step.argument))
        if step.op != "Transpose" or step.argument != tuple(sorted(step.argument)):
            result.append(step)
    return tuple(result)


@dataclass(frozen=True)
class Addend:
    """A tensor that a vendor's op adds to its input, with the steps after which it broadcasts as usual."""

    name: str
    steps: tuple[OuterOp, ...] = ()


@dataclass(frozen=True)
class Statistic:
    """A tensor of the model that holds the mean or the inverse standard deviation that a norm computes."""

    name: str
    is_mean: bool
    """Whether the tensor is the mean. If not, it is the inverse standard deviation, 1 / √(variance + ε)."""
    steps: tuple[OuterOp, ...]
    """The steps to the tensor from the op's own output, which is float32 and has size 1 on the normalized axes."""


@dataclass(frozen=True, eq=False)
class Meaning:
    """The function that a norm computes: `gain · after(kind(before(x), *parameters))`.

    The attributes and parameters are as ONNX defines them for the op `kind`. A vendor's op may first add to x, and
    apply SiLU to the result of the formula.
    """

    kind: Kind
    attributes: Mapping[str, int | float] = field(default_factory=dict)
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    before: tuple[OuterOp, ...] = ()
    after: tuple[OuterOp, ...] = ()
    stretch: bool = False
    """Whether the parameters are broadcast to normalized axes whose size is known only at run time."""
    gain: Array | None = None
    """A constant factor that is not a parameter of the op, in a shape that broadcasts to the result."""
    floor: float = 0.0
    """The chain's lower bound on an L1 or L2 norm or, if `floor_is_added`, the number that it adds to that norm."""
    floor_is_added: bool = False
    statistics: tuple[Statistic, ...] = ()
    """The means and inverse deviations that the model reads besides the norm's result."""
    addends: tuple[Addend, ...] = ()
    total: str = ""
    """The name of the sum of x and its addends, if the model reads that sum."""
    silu: bool = False

    @property
    def tensors(self) -> list[str]:
        """The names of the tensors that the parameters read from the graph."""
        return [name for parameter in self.parameters.values() for name in parameter.tensors]

    @property
    def particulars(self) -> str:
        """A few words that tell the norm from others of its kind, such as "32 groups"."""
        attributes = self.attributes
        if self.kind == Kind.GROUP:
            return counted(int(attributes["num_groups"]), "group")
        if self.kind == Kind.LP:
            return f"L{attributes['p']}, axis {attributes['axis']}"
        if self.stretch or not (shape := self.parameters["scale"].shape):
            return "dynamic size"
        return f"{'×'.join(map(str, shape))} {'channels' if self.kind == Kind.INSTANCE else 'features'}"

    @property
    def deviation(self) -> str | None:
        """A sentence on where the op of this kind differs from the chain. Only an L1 or L2 norm has one."""
        if self.kind != Kind.LP or not self.attributes:
            return None
        norm = f"L{self.attributes['p']} norm"
        if self.floor_is_added:
            return (
                f"The chain adds {self.floor:.3g} to the {norm} and LpNormalization does not, "
                f"so the relative difference is {self.floor:.3g} ÷ norm."
            )
        if self.floor:
            return f"LpNormalization has no floor, so results differ wherever the {norm} is below {self.floor:.3g}."
        return "For a vector of zeros the chain gives NaN, and LpNormalization gives zeros."
