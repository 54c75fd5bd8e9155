"""A variant in which each node's name tells which node of the model it stands for."""

from collections.abc import Iterable

import onnx

from normviz.graph.index import Node
from normviz.measure.running.run import Run
from normviz.measure.running.subject import Subject
from normviz.measure.running.variants.variant import Variant


class Named(Variant):
    """A variant whose nodes have unique names, which `origins` maps to the nodes of the model."""

    def __init__(self, subject: Subject, run: Run) -> None:
        super().__init__(subject, run)
        self.origins: dict[str, Node] = {}

    def on_node(self, node: Node, written: Iterable[onnx.NodeProto]) -> None:
        for copy in (copy for copy in written if copy.name not in self.origins):
            copy.name = f"{node.name} #{len(self.origins)}"
            self.origins[copy.name] = node
