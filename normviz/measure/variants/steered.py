"""A variant in which each If can be sent down either branch, whatever its condition."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from normviz.files.weights import Array
from normviz.graph.constant_folding import RESHAPES
from normviz.graph.facts import FLOATS
from normviz.graph.index import Node, Scope
from normviz.graph.inference import taken_branch
from normviz.measure.runtime import Feeds
from normviz.measure.subject import Subject
from normviz.measure.variants.arithmetic import Arithmetic
from normviz.measure.variants.variant import Variant
from normviz.measure.variants.writer import Writer

_THEN = "then_branch"


def forks(main: Scope) -> list[Node]:
    """The Ifs that may go either way, and that do more than pick a shape."""

    def computes(node: Node) -> bool:
        inner = (each for body in node.inner for each in body.walk())
        return any(each.result.dtype in FLOATS and each.op not in RESHAPES for each in inner)

    return [node for node in main.walk() if node.op == "If" and not taken_branch(node) and computes(node)]


def settings(ifs: Sequence[Node], branch: Scope) -> Feeds:
    """The further inputs that lead into one branch. They go by position, so suit another model with as many Ifs."""
    way = {}
    while branch.owner:
        way[branch.owner] = branch is branch.owner.bodies.get(_THEN)
        branch = branch.owner.scope
    feeds: dict[str, Array] = {}
    for position, node in enumerate(ifs):
        allow, force = _switches(position)
        feeds |= {allow: np.array(node not in way), force: np.array(way.get(node, False))}
    return feeds


class Steered(Variant):
    """Each condition becomes (condition and allow) or force. Without `settings`, that is the condition."""

    def __init__(self, subject: Subject, arithmetic: Arithmetic) -> None:
        super().__init__(subject, arithmetic)
        self._switches = {}
        for position, node in enumerate(forks(subject.main)):
            allow, force = _switches(position)
            self._switches[node] = self.add_setting(allow, np.array(True)), self.add_setting(force, np.array(False))

    def write_control_flow(
        self, writer: Writer, node: Node, copy: onnx.NodeProto, bodies: Mapping[str, Writer]
    ) -> None:
        if node in self._switches:
            (allow, force), condition = self._switches[node], self.tensor(node.scope, node.input(0))
            copy.input[0] = writer.node("Or", writer.node("And", condition, allow), force).name
        super().write_control_flow(writer, node, copy, bodies)


def _switches(position: int) -> tuple[str, str]:
    return f"normviz allow {position}", f"normviz force {position}"
