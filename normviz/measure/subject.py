"""A model that is to be run, and what must be done to it first."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property

from onnx import TensorProto

from normviz.files.damage import blaming
from normviz.files.source import Model
from normviz.graph.facts import FLOATS
from normviz.graph.index import Node, Scope
from normviz.graph.inference import infer
from normviz.measure.variants.definitions import needs_stand_in

_RANDOM = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli")


class Subject:
    """`original` is the subject that this one is a change of."""

    def __init__(self, model: Model, main: Scope | None = None, original: Subject | None = None) -> None:
        self.model, self._original = model, original
        with blaming(model.proto):
            self.main = main or infer(model)

    @cached_property
    def random_nodes(self) -> list[Node]:
        """If the original has nodes with the same outputs, they come in its order."""
        nodes = list(filter(_is_random, self.main.walk()))
        order = [node.output for node in self._original.random_nodes] if self._original else []
        if len(set(order)) == len(nodes) and set(order) == {node.output for node in nodes}:
            nodes.sort(key=lambda node: order.index(node.output))
        return nodes

    @cached_property
    def seeds(self) -> dict[Node, int]:
        """For the random ops that have none."""
        return {node: seed for seed, node in enumerate(self.random_nodes, 1) if "seed" not in node.attributes}

    @cached_property
    def stand_ins(self) -> Collection[Node]:
        """Nodes that the runtime cannot run, and whose definitions run in their place. A change may add none."""
        nodes = dict.fromkeys(filter(needs_stand_in, self.main.walk()))
        if self._original is None:
            return nodes
        inherited = {(node.op, node.output) for node in self._original.stand_ins}
        return dict.fromkeys(node for node in nodes if (node.op, node.output) in inherited)

    @cached_property
    def has_16_bits(self) -> bool:
        """Whether any node that matters gives a 16-bit float."""
        live = (node for node in self.main.walk() if node not in node.scope.dead)
        return any(FLOATS.get(node.result.dtype) == 16 and node.op != "Constant" for node in live)

    @cached_property
    def index_arithmetic(self) -> set[Node]:
        """The nodes that make integers of integers by way of floats, as for T5's buckets of positions.

        A 16-bit model's constants suit its own rounding: without that, 8·log(2)/log(16) falls just short of 2.
        """
        nodes: set[Node] = set()
        for node in self.main.walk():
            floats = (name for name in node.reads if node.scope.fact(name).dtype in FLOATS)
            if all(
                node.scope.fact(name).uniform is not None or node.scope.producers.get(name) in nodes for name in floats
            ):
                nodes.add(node)
        for node in reversed(list(self.main.walk())):
            readers = node.scope.readers.get(node.output, ())
            if node.result.dtype in FLOATS and not (readers and nodes.issuperset(readers)):
                nodes.discard(node)
        return nodes

    @property
    def runs_as_it_is(self) -> bool:
        main = self.main
        has_bfloat16 = any(main.fact(name).dtype == TensorProto.BFLOAT16 for name in (*main.inputs, *main.outputs))
        return not (self.seeds or self.stand_ins or has_bfloat16)


def _is_random(node: Node) -> bool:
    may_train = node.op == "Dropout" and bool(node.input(2)) and node.fact(2).uniform != 0
    return node.op in _RANDOM or may_train
