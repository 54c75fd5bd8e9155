"""What a family finds in a model: nodes that can be replaced, or nodes that only look so."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from normviz.files.weights import Array
from normviz.graph.index import Node, Scope
from normviz.graph.liveness import needed_for, removed_with
from normviz.graph.naming import module_path
from normviz.graph.sizes import Size
from normviz.rewrite.refusal import Refusal


@dataclass(frozen=True, eq=False, kw_only=True)
class Finding(ABC):
    """Nodes of one graph that compute the result of `end` from `inputs`, or a look-alike with its refusal.

    A family subclasses it, gives `kind`, and adds as fields whatever its forms need to know.
    """

    anchor: Node
    """The node after which the match is named, and by which it is placed in the list."""
    inputs: tuple[str, ...]
    """The tensors that a form reads from the model. The first is the data, which is also called `x`."""
    end: Node
    """The last node. A form must write its result."""
    nodes: tuple[Node, ...]
    """The nodes in graph order. Unless the finding is refused, they are those that a fold removes."""
    refusal: Refusal | None = None
    """Why the nodes do not fold, if they are a look-alike."""

    is_proved: ClassVar[bool] = True
    """Whether the family has proved what the nodes compute. If not, only a measurement can speak for a form."""
    is_op: ClassVar[bool] = False
    """Whether the finding is a single op already. It is then a match only under a target that rewrites such ops."""
    is_local: ClassVar[bool] = True
    """Whether a form replaces the nodes with a patch. If not, the form only configures a pass over the whole model."""
    is_measured_alone: ClassVar[bool] = True
    """Whether the nodes and a form are cut out and compared. If not, a form is judged by the whole model's outputs."""
    has_related_inputs: ClassVar[bool] = False
    """Whether the inputs must fit each other, as a mask does. A measurement then prefers the model's own tensors."""

    @classmethod
    def found(cls, end: Node, inputs: Iterable[str], *, anchor: Node | None = None, **fields: Any) -> Self:
        """The finding of all the nodes between these inputs and `end`. `fields` are those of the subclass."""
        inputs = tuple(inputs)
        return cls(anchor=anchor or end, inputs=inputs, end=end, nodes=removed_with([end], inputs), **fields)

    @classmethod
    def refused(cls, anchor: Node, x: str, nodes: Iterable[Node], refusal: Refusal, **fields: Any) -> Self:
        """A look-alike: nodes that read the tensor `x`, and that do not fold for this reason."""
        ordered = tuple(sorted(set(nodes), key=lambda node: node.order))
        refusal = refusal.with_traceback(None)
        return cls(anchor=anchor, inputs=(x,), end=ordered[-1], nodes=ordered, refusal=refusal, **fields)

    @property
    @abstractmethod
    def kind(self) -> str:
        """What the nodes compute, or look like. It is the name of the ONNX op that does so, if there is one."""

    @property
    def kinds(self) -> Collection[str]:
        """Every kind under which a target may list the finding."""
        return (self.kind,)

    @property
    def path(self) -> list[str]:
        """The parts of the match's id: the module that the anchor came from."""
        return module_path(self.anchor)

    @property
    def particulars(self) -> str:
        """A few words that tell the finding from others of its kind, such as "32 groups"."""
        return ""

    @property
    def deviation(self) -> str | None:
        """A sentence on where the forms differ from the nodes, if the fold is only approximate."""
        return None

    @property
    def figures(self) -> Mapping[str, str]:
        """For a finding that is not measured alone, what the table of forms shows for its nodes, by column."""
        return {}

    def reference(self, feeds: Mapping[str, Array]) -> Array | None:
        """The result of `end` in float64 NumPy, from `feeds`, which holds each of `inputs` by name.

        The nodes and every form are measured against it. If it is None, the nodes are run in float64 in its place.
        """
        return None

    @property
    def equal_sizes(self) -> Iterable[tuple[Size, Size]]:
        """Pairs of sizes that generated inputs must make equal, although nothing proves that they are."""
        return ()

    def made_up(self, name: str, shape: list[int], rng: np.random.Generator) -> Array | None:
        """Values for a tensor that the nodes read, if the proof rests on what it holds. Any other gets noise."""
        return None

    @property
    def last_nodes(self) -> list[Node]:
        """The nodes whose results a form must write: `end`, and those of any further outputs."""
        return [self.end]

    @property
    def norm_nodes(self) -> tuple[Node, ...]:
        """The nodes whose time counts as that of normalization in a profile."""
        return ()

    # The members below are derived from those above, and a family rarely needs to override them.

    @property
    def x(self) -> str:
        return self.inputs[0]

    @property
    def scope(self) -> Scope:
        return self.anchor.scope

    @property
    def dtype(self) -> int:
        """The type of the result."""
        return self.end.result.dtype

    @property
    def is_chain(self) -> bool:
        """Whether the finding is a chain of several nodes, proved or refused, and not one op or an unproved match."""
        return self.is_proved and not self.is_op

    @property
    def is_native(self) -> bool:
        """Whether the anchor is the very op that the kind names."""
        return self.anchor.op == self.kind

    @property
    def is_vendor_op(self) -> bool:
        return self.is_op and not self.is_native

    @property
    def nodes_between(self) -> list[Node]:
        """Every node on a path from the inputs to `end`, including those that `nodes` leaves out.

        A fold leaves out the nodes that stay for another reader, and a look-alike may leave out some in its middle.
        """
        producers = self.scope.producers
        start = producers[self.x].order if self.x in producers else -1
        return needed_for(
            self.scope, [self.end.output], lambda name: name in self.inputs or producers[name].order <= start
        )

    def live_among(self, nodes: Iterable[Node]) -> list[Node]:
        """Those of the nodes that an output of the model depends on, or all of them if the finding itself is dead.

        A dead node is removed with any finding whose tensors it reads, so it belongs to none of them.
        """
        dead = self.scope.dead
        return [node for node in nodes if node not in dead or self.end in dead]
