"""A variant in which each If can be sent down the branch that its condition would not take."""

from collections.abc import Collection, Mapping

import numpy as np
import onnx

from normviz.graph.index import Node
from normviz.graph.writer import Writer
from normviz.measure.running.run import Run
from normviz.measure.running.runtime import Feeds
from normviz.measure.running.subject import Subject
from normviz.measure.running.variants.variant import Variant


class Steered(Variant):
    """A variant in which each If's condition becomes (condition xor switch).

    The switches are optional inputs, which are off unless the feeds from `flipping` are given.
    """

    def __init__(self, subject: Subject, run: Run) -> None:
        super().__init__(subject, run)
        self._switches = {node: self.add_setting(_switch(k), np.array(False)) for k, node in enumerate(subject.forks)}

    @staticmethod
    def flipping(subject: Subject, flipped: Collection[Node]) -> Feeds:
        """The extra inputs that send the Ifs in `flipped` down their other branch.

        The switches are named by position, so the same inputs suit a changed model that has as many Ifs.
        """
        return {_switch(position): np.array(node in flipped) for position, node in enumerate(subject.forks)}

    def write_control_flow(
        self, writer: Writer, node: Node, copy: onnx.NodeProto, bodies: Mapping[str, Writer]
    ) -> None:
        if node in self._switches:
            copy.input[0] = writer.node("Xor", self.tensor(node.scope, node.input(0)), self._switches[node]).name
        super().write_control_flow(writer, node, copy, bodies)


def _switch(position: int) -> str:
    return f"normviz switch {position}"
