"""New nodes that take the place of one node."""

from collections.abc import Container
from dataclasses import dataclass, field

import onnx

from normviz.graph.index import Scope


@dataclass
class Patch:
    """Writes the same outputs as the node that it replaces."""

    nodes: list[onnx.NodeProto] = field(default_factory=list)
    constants: list[onnx.TensorProto] = field(default_factory=list)

    @property
    def reads(self) -> set[str]:
        """The tensors that it needs from the graph around it."""
        own = {name for node in self.nodes for name in node.output} | {tensor.name for tensor in self.constants}
        return {name for node in self.nodes for name in node.input if name} - own


class Namer:
    """Gives one patch names that the model does not use.

    Every name begins with a stem of its own, so patches never clash, whichever of them are applied.
    """

    def __init__(self, taken: Container[str], stem: str) -> None:
        self._taken, self._stem = taken, stem
        self._given: set[str] = set()

    def __call__(self, part: str) -> str:
        name, count = f"{self._stem}/{part}", 1
        while name in self._taken or name in self._given:
            count += 1
            name = f"{self._stem}/{part}_{count}"
        self._given.add(name)
        return name


def names_in(main: Scope) -> set[str]:
    """The names of all nodes and tensors, in every scope."""
    nodes = list(main.walk())
    scopes = {main, *(node.scope for node in nodes)}
    return {node.proto.name for node in nodes}.union(*(scope.defined for scope in scopes))
