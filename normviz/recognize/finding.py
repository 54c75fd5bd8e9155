"""What recognition hands to the folds: a `Norm`, or a `LookAlike` with its `Refusal`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

import numpy as np

from normviz.files.weights import Array
from normviz.graph.index import Node
from normviz.graph.liveness import unused_after


class Kind(StrEnum):
    """The native op that a chain stands for."""

    GROUP = "GroupNormalization"
    LAYER = "LayerNormalization"
    RMS = "RMSNormalization"
    INSTANCE = "InstanceNormalization"
    LP = "LpNormalization"
    LRN = "LRN"
    CLIP = "Clip"


class Code(StrEnum):
    """Why a chain does not fold. The values are stable; docs/folds.md explains each."""

    UNKNOWN_SHAPE = "unknown-shape"
    NOT_CONSTANT = "not-constant"
    BATCH_POOLED = "batch-pooled"
    LAYOUT = "layout"
    BROADCAST = "broadcast"
    AXES_DIFFER = "axes-differ"
    STATISTIC = "statistic"
    NUMERATOR = "numerator"
    EPSILON = "epsilon"
    FLOOR = "floor"
    PRECISION = "precision"
    QUANTIZED = "quantized"
    FOREIGN_OP = "foreign-op"
    SHARED_TENSOR = "shared-tensor"
    WINDOW = "window"
    BOUNDS = "bounds"
    RUNTIME = "runtime"
    SLOWER = "slower"
    MAX_OPSET = "max-opset"
    OPSET_CONVERSION = "opset-conversion"


class Refusal(Exception):  # noqa: N818 (an answer, not an error)
    """A stable code, a sentence in the model's own names, and the node at fault."""

    def __init__(self, code: Code, node: Node, reason: str) -> None:
        super().__init__(reason)
        self.code, self.node, self.reason = code, node, reason


@dataclass(frozen=True)
class Term:
    """A constant times tensors whose values are not at hand, each with the shape that aligns it."""

    coefficient: Array
    tensors: tuple[tuple[str, tuple[int, ...]], ...] = ()


@dataclass(frozen=True)
class Parameter:
    """An input of the native op: the sum of `terms`, broadcast to `grid` and reshaped to `shape`."""

    terms: tuple[Term, ...]
    grid: tuple[int, ...] = ()
    shape: tuple[int, ...] = ()
    stored: str | None = None
    """A weight of the model that already holds exactly this."""

    @property
    def tensors(self) -> list[str]:
        """What it reads from the graph."""
        return [self.stored] if self.stored else [name for term in self.terms for name, _ in term.tensors]

    @cached_property
    def array(self) -> Array | None:
        """Its value, unless that is known only at run time."""
        if any(term.tensors for term in self.terms):
            return None
        (total,) = [term.coefficient for term in self.terms] or [np.zeros(())]
        return np.broadcast_to(total, self.grid).reshape(self.shape)


@dataclass(frozen=True)
class Step:
    """A Cast, Reshape or Transpose around the native op. A Reshape without an argument restores the input's shape."""

    op: str
    argument: tuple[int, ...] | None


Cells = list[list[list[int]]]
"""A small stand-in for a tensor, as blocks of rows. Elements that share statistics hold the same number; -1 is none."""


@dataclass(frozen=True)
class Note:
    """What the recognizer made of one node's result."""

    meaning: str
    formula: str = ""
    cells: Cells | None = None


@dataclass(frozen=True)
class Explanation:
    notes: Mapping[str, Note] = field(default_factory=dict)
    """By tensor, for the chain's input and each result that could be read."""
    conditions: tuple[str, ...] = ()
    """What was checked and holds, with the values."""


@dataclass(frozen=True, eq=False)
class Norm:
    """A proof that `end` computes `gain · after(op(before(x), *parameters))`."""

    kind: Kind
    anchor: Node
    """The node at the heart of the chain, after which the match is named."""
    x: str
    end: Node
    attributes: Mapping[str, int | float] = field(default_factory=dict)
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    before: tuple[Step, ...] = ()
    after: tuple[Step, ...] = ()
    stretch: bool = False
    """Whether the parameters must be expanded to the normalized axes at run time."""
    gain: Array | None = None
    """A constant factor that the op cannot take, in a shape that broadcasts to the result."""
    deviation: str | None = None
    """For an approximate fold, where it differs."""
    caveats: tuple[str, ...] = ()
    roles: Mapping[str, str] = field(default_factory=dict)
    """The symbol of each operand in the formula, such as γ."""
    explain: Callable[[], Explanation] = Explanation
    fallback: "Norm | None" = None
    """The same chain as an op that every opset has."""

    @property
    def dtype(self) -> int:
        return self.end.result.dtype

    @property
    def reads(self) -> list[str]:
        return [self.x, *(name for parameter in self.parameters.values() for name in parameter.tensors)]

    @cached_property
    def nodes(self) -> list[Node]:
        """What this fold alone removes from its own graph, in order."""
        unused = unused_after({self.end: self.reads}).nodes
        return sorted((node for node in unused if node.scope is self.end.scope), key=lambda node: node.order)


@dataclass(frozen=True, eq=False)
class LookAlike:
    """A chain that is near a norm and does not fold."""

    kind: Kind
    anchor: Node
    x: str
    nodes: list[Node]
    refusal: Refusal
    explain: Callable[[], Explanation] = Explanation
