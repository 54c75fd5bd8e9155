"""What recognition hands on: a `Finding`, which holds a proof or a refusal."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, Self

from normviz.graph.index import Node, Scope
from normviz.graph.liveness import removed_with
from normviz.recognize.meaning import Kind, Meaning

Setting = Literal["shapes", "max_opset"]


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
    OVERLAP = "overlap"


class Refusal(Exception):  # noqa: N818 (an answer, not an error)
    """A stable code, a sentence in the model's own names, and the node at fault."""

    def __init__(self, code: Code, node: Node, reason: str, setting: Setting | None = None) -> None:
        super().__init__(reason)
        self.code, self.node, self.reason = code, node, reason
        self.setting = setting
        """The setting that the reason asks for."""


@dataclass(frozen=True, eq=False)
class Finding:
    """A proof that the nodes from the tensor `x` to `end` compute `meaning`.

    With a refusal nothing is proved, and the meaning holds only the kind that the nodes look like.
    """

    anchor: Node
    """The node at the heart of the chain, where recognition began."""
    x: str
    end: Node
    nodes: tuple[Node, ...]
    """In order. With a proof, they are those that nothing needs once `end` is computed in another way."""
    meaning: Meaning
    per_channel: Meaning | None = None
    """The same function as an InstanceNormalization, if each group is one channel of one sample."""
    refusal: Refusal | None = None

    @classmethod
    def proved(cls, anchor: Node, x: str, end: Node, meaning: Meaning, per_channel: Meaning | None = None) -> Self:
        return cls(anchor, x, end, removed_with([end], [x, *meaning.tensors]), meaning, per_channel)

    @classmethod
    def refused(cls, kind: Kind, anchor: Node, x: str, nodes: Iterable[Node], refusal: Refusal) -> Self:
        ordered = tuple(sorted(set(nodes), key=lambda node: node.order))
        return cls(anchor, x, ordered[-1], ordered, Meaning(kind), refusal=refusal.with_traceback(None))

    @property
    def kind(self) -> Kind:
        return self.meaning.kind

    @property
    def scope(self) -> Scope:
        return self.anchor.scope

    @property
    def dtype(self) -> int:
        return self.end.result.dtype

    @property
    def inputs(self) -> list[str]:
        return [self.x, *self.meaning.tensors]

    @property
    def is_native(self) -> bool:
        """Whether the model already has the op of its kind here."""
        return self.anchor.op == self.kind
