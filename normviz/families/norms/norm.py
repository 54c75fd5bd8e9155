"""The finding of a statistical norm: a GroupNorm, LayerNorm, InstanceNorm, RMSNorm, or an L1 or L2 norm."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import ClassVar, Self

from normviz.families.norms.meaning import Kind, Meaning
from normviz.graph.index import Node
from normviz.graph.liveness import removed_with
from normviz.graph.sizes import Shape, Unknown
from normviz.rewrite.finding import Finding
from normviz.rewrite.refusal import Refusal


@dataclass(frozen=True, eq=False, kw_only=True)
class Norm(Finding):
    """A proof that the nodes from `x` to `end` compute `meaning`. The anchor is the node where recognition began.

    A look-alike has no proof, and its meaning holds only the kind that the nodes resemble.
    """

    meaning: Meaning
    per_channel: Meaning | None = None
    """The same function as an InstanceNormalization, if each group is one channel of one sample."""
    template: "Norm | None" = None
    """The proof from which this one was filled in, and which differs from it in names and weights alone."""
    large_mean: str = ""
    """A sentence on how a mean that is large beside the spread can reach the norm. It is empty if none can."""
    empty_sizes: frozenset[Unknown] = frozenset()
    """The dynamic sizes within the shape of `x` that may be 0 in a run of the original model that succeeds."""

    @classmethod
    def proved(cls, anchor: Node, x: str, end: Node, meaning: Meaning, per_channel: Meaning | None = None) -> Self:
        inputs = (x, *meaning.tensors)
        nodes = removed_with(_last_nodes(end, meaning), inputs)
        return cls(anchor=anchor, inputs=inputs, end=end, nodes=nodes, meaning=meaning, per_channel=per_channel)

    @classmethod
    def look_alike(cls, kind: Kind, anchor: Node, x: str, nodes: Iterable[Node], refusal: Refusal) -> Self:
        return cls.refused(anchor, x, nodes, refusal, meaning=Meaning(kind))

    @property
    def kind(self) -> Kind:
        return self.meaning.kind

    @property
    def kinds(self) -> Collection[str]:
        return [meaning.kind for meaning in (self.meaning, self.per_channel) if meaning]

    @property
    def particulars(self) -> str:
        return self.meaning.particulars

    @property
    def deviation(self) -> str | None:
        return self.meaning.deviation

    @property
    def last_nodes(self) -> list[Node]:
        return _last_nodes(self.end, self.meaning)

    @property
    def norm_nodes(self) -> tuple[Node, ...]:
        return self.nodes

    @property
    def formula_type(self) -> int:
        """The type in which the formula takes its operands. It is that of the result, unless an op mixes types."""
        casts = [step.argument[0] for step in self.meaning.before if step.op == "Cast"]
        return casts[-1] if casts else self.scope.fact(self.x).dtype or self.dtype

    @property
    def formula_rank(self) -> int | None:
        """The rank of the tensor that the formula takes. It may be unknown for a single op, but not for a chain."""
        ranks = [len(step.argument) for step in self.meaning.before if step.op != "Cast"]
        return ranks[-1] if ranks else self.scope.fact(self.x).rank

    @property
    def formula_shape(self) -> Shape | None:
        """The shape of the tensor that the formula takes, if that is known."""
        shape = self.scope.fact(self.x).shape
        for step in self.meaning.before:
            if step.op == "Reshape":  # A Reshape before the formula always leads to the shape of the result.
                shape = self.end.result.shape
            elif step.op == "Transpose" and shape and len(shape) == len(step.argument):
                shape = tuple(shape[axis] for axis in step.argument)
        return shape


class NormOp(Norm):
    """A norm that is one node already, ONNX's own or a vendor's. Its meaning is read off its attributes."""

    is_op: ClassVar[bool] = True

    @classmethod
    def of(cls, node: Node, meaning: Meaning) -> Self:
        inputs = (node.input(0), *(addend.name for addend in meaning.addends), *meaning.tensors)
        return cls(anchor=node, inputs=inputs, end=node, nodes=(node,), meaning=meaning)


def _last_nodes(end: Node, meaning: Meaning) -> list[Node]:
    return [end, *(end.scope.producers[statistic.name] for statistic in meaning.statistics)]
