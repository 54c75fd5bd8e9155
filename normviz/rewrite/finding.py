"""What recognition hands on: a `Finding`, which holds a proof or a refusal."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, Self

from normviz.families.norms.meaning import Kind, Meaning
from normviz.families.rules.binding import Binding
from normviz.families.rules.rule import Rule
from normviz.graph.index import Node, Scope
from normviz.graph.liveness import removed_with
from normviz.graph.sizes import Shape, Unknown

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
    LARGE_MEAN = "large-mean"
    SLOWER = "slower"
    MAX_OPSET = "max-opset"
    OPSET_CONVERSION = "opset-conversion"
    OVERLAP = "overlap"
    CONSTANT_INPUT = "constant-input"
    INVALID = "invalid"
    AT_ITS_BEST = "at-its-best"
    NEAR_MISS = "near-miss"


class Refusal(Exception):  # noqa: N818 (an answer, not an error)
    """A stable code, a sentence in the model's own names, and the node at fault."""

    def __init__(self, code: Code, node: Node, reason: str, setting: Setting | None = None) -> None:
        super().__init__(reason)
        self.code, self.node, self.reason = code, node, reason
        self.setting = setting
        """The setting that the reason asks for."""

    @property
    def is_fault(self) -> bool:
        """False for a norm that is just as the target wants it."""
        return self.code != Code.AT_ITS_BEST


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
    template: "Finding | None" = None
    """The proof that it was filled in from, which differs from it in names and weights alone."""
    is_numbered_last: bool = False
    """Decisions files hold ids such as "block#2" that were given without counting findings of this sort."""
    is_op: bool = False
    """Whether it is one node that was taken at its word: a norm op or a Conv. Not every target considers those."""
    beside: tuple["Finding", ...] = ()
    """For a Conv, the GroupNorms whose layout bears on its own."""
    rule: Rule | None = None
    """The user's rule that found it. Then nothing is proved, and it may share nodes with other findings."""
    binding: Binding | None = None
    large_mean: str = ""
    """A sentence on how a mean that is large beside the spread can reach the norm. It is empty if none can."""
    empty_sizes: frozenset[Unknown] = frozenset()
    """The factors of the sizes of `x` that may be 0 in a run of the original model that succeeds."""

    @classmethod
    def proved(cls, anchor: Node, x: str, end: Node, meaning: Meaning, per_channel: Meaning | None = None) -> Self:
        nodes = removed_with(_last_nodes(end, meaning), [x, *meaning.tensors])
        return cls(anchor, x, end, nodes, meaning, per_channel)

    @classmethod
    def of_op(cls, node: Node, meaning: Meaning, beside: tuple["Finding", ...] = ()) -> Self:
        return cls(node, node.input(0), node, (node,), meaning, is_op=True, beside=beside)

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
    def formula_type(self) -> int:
        """In which the formula takes its operands. Only an op that mixes types makes it another than the result's."""
        casts = [step.argument[0] for step in self.meaning.before if step.op == "Cast"]
        return casts[-1] if casts else self.scope.fact(self.x).dtype or self.dtype

    @property
    def formula_rank(self) -> int | None:
        """Of the tensor that the formula takes. Only for an op may it be unknown."""
        ranks = [len(step.argument) for step in self.meaning.before if step.op != "Cast"]
        return ranks[-1] if ranks else self.scope.fact(self.x).rank

    @property
    def formula_shape(self) -> Shape | None:
        """The shape of the tensor that the formula takes, if that is known."""
        shape = self.scope.fact(self.x).shape
        for step in self.meaning.before:
            if step.op == "Reshape":  # Only a chain that ends in another shape has one, and it leads to that.
                shape = self.end.result.shape
            elif step.op == "Transpose" and shape and len(shape) == len(step.argument):
                shape = tuple(shape[axis] for axis in step.argument)
        return shape

    @property
    def last_nodes(self) -> list[Node]:
        """Those whose results must be computed in another way: the end, and any statistics that are read."""
        return _last_nodes(self.end, self.meaning)

    @property
    def inputs(self) -> list[str]:
        if self.rule and self.binding:
            return [self.binding.tensors[name] for name in self.rule.pattern.inputs]
        return [self.x, *(addend.name for addend in self.meaning.addends), *self.meaning.tensors]

    @property
    def is_chain(self) -> bool:
        """Or a look-alike: neither one op nor what a rule found."""
        return not self.is_op and self.rule is None

    @property
    def is_native(self) -> bool:
        """Whether the model already has the op of its kind here."""
        return self.anchor.op == self.kind

    @property
    def is_vendor_op(self) -> bool:
        return self.is_op and not self.is_native


def _last_nodes(end: Node, meaning: Meaning) -> list[Node]:
    return [end, *(end.scope.producers[statistic.name] for statistic in meaning.statistics)]
