"""A model that is to be run, and what must be done to it first."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

from onnx import TensorProto

from normviz.files.damage import blaming
from normviz.files.source import Model
from normviz.graph.facts import FLOATS, Fact
from normviz.graph.index import Node, Scope
from normviz.graph.inference import infer, taken_branch
from normviz.graph.inference.constant_folding import RESHAPES
from normviz.providers.catalogue import has_kernels_of
from normviz.providers.definitions import needs_stand_in
from normviz.providers.own_ops import owner_of

_MAX_SCALES = 5


class Subject:
    """A model that is to be run, with what a measurement needs to know about its nodes.

    If the model was made by changing another, `original` is the subject of that one.
    """

    def __init__(self, model: Model, main: Scope | None = None, original: Subject | None = None) -> None:
        self.model, self._original = model, original
        with blaming(model.proto):
            self.main = main or infer(model)

    @cached_property
    def random_nodes(self) -> list[Node]:
        own = (node for node in self.main.walk() if node.is_random)
        return _in_order_of(self._original.random_nodes if self._original else [], own)

    @cached_property
    def forks(self) -> list[Node]:
        """The If nodes that may take either branch, and whose branches do more than pick a shape."""
        return _in_order_of(self._original.forks if self._original else [], filter(_is_fork, self.main.walk()))

    @cached_property
    def seeds(self) -> dict[Node, int]:
        """A seed for each random op that has none of its own."""
        return {node: seed for seed, node in enumerate(self.random_nodes, 1) if "seed" not in node.attributes}

    @cached_property
    def stand_ins(self) -> Collection[Node]:
        """The nodes that the runtime cannot run, and whose definitions in plain ops run in their place.

        A changed model gets stand-ins only for the nodes that the original has too, so that a new node without a kernel
        makes the run fail.
        """
        nodes = dict.fromkeys(filter(needs_stand_in, self.main.walk()))
        if self._original is None:
            return nodes
        inherited = {(node.op, node.output) for node in self._original.stand_ins}
        return dict.fromkeys(node for node in nodes if (node.op, node.output) in inherited)

    @cached_property
    def owners(self) -> dict[Node, str]:
        """The nodes that only one provider runs, each with that provider. Elsewhere plain ops run in their place."""
        return {node: owner for node in self.main.walk() if (owner := owner_of(node))}

    def lacks_kernels_on(self, provider: str) -> bool:
        return not all(has_kernels_of(provider, owner) for owner in self.owners.values())

    def has_default_session_on(self, provider: str) -> bool:
        """Whether a default session takes the model without stand-ins, so that it runs as it would for users."""
        return not self.stand_ins and not self.lacks_kernels_on(provider)

    @cached_property
    def has_16_bits(self) -> bool:
        """Whether any live node other than a Constant gives a 16-bit float."""
        live = (node for node in self.main.walk() if node not in node.scope.dead)
        return any(FLOATS.get(node.result.dtype) == 16 and node.op != "Constant" for node in live)

    @cached_property
    def index_arithmetic(self) -> set[Node]:
        """The nodes that compute integers from integers by way of floats, as for T5's buckets of positions.

        The constants of a 16-bit model rely on its own rounding: without that, 8·log(2)/log(16) falls just short of 2.
        """
        nodes: set[Node] = set()
        for node in self.main.walk():
            floats = (name for name in node.reads if node.scope.fact(name).dtype in FLOATS)
            if all(
                _is_number_or_few(node.scope.fact(name)) or node.scope.producers.get(name) in nodes for name in floats
            ):
                nodes.add(node)
        for node in reversed(list(self.main.walk())):
            readers = node.scope.readers.get(node.output, ())
            if node.result.dtype in FLOATS and not (readers and nodes.issuperset(readers)):
                nodes.discard(node)
        return nodes

    @property
    def runs_as_it_is(self) -> bool:
        """Whether the model can be measured unchanged: it needs no seeds or stand-ins, and no bfloat16 in or out."""
        main = self.main
        has_bfloat16 = any(main.fact(name).dtype == TensorProto.BFLOAT16 for name in (*main.inputs, *main.outputs))
        return not (self.seeds or self.stand_ins or has_bfloat16)


def _in_order_of(originals: Sequence[Node], nodes: Iterable[Node]) -> list[Node]:
    """Sort the nodes like the originals that have the same outputs. Unless they all pair up, keep their order."""
    nodes, order = list(nodes), [node.output for node in originals]
    if len(set(order)) == len(nodes) and set(order) == {node.output for node in nodes}:
        nodes.sort(key=lambda node: order.index(node.output))
    return nodes


def _is_number_or_few(fact: Fact) -> bool:
    """Whether a tensor is one repeated number or a few known ones, such as a scale for each axis, and not a weight."""
    return fact.uniform is not None or (fact.numbers is not None and fact.numbers.size <= _MAX_SCALES)


def _is_fork(node: Node) -> bool:
    if node.op != "If" or taken_branch(node):
        return False
    return any(each.result.is_data and each.op not in RESHAPES for each in node.descendants())
