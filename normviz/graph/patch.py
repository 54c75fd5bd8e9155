"""New nodes that take the place of one node."""

from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import onnx

from normviz.graph.index import mentioned


@dataclass
class Patch:
    """New nodes and constants that replace one node, and write that node's outputs.

    Where one patch replaces several nodes, the last of them gets the patch and the others get an empty one.
    """

    nodes: list[onnx.NodeProto] = field(default_factory=list)
    constants: list[onnx.TensorProto] = field(default_factory=list)
    domains: Mapping[str, int] = field(default_factory=dict)
    """The version of each domain, other than the standard one, that the patch's nodes use."""

    @cached_property
    def writes(self) -> set[str]:
        return {name for node in self.nodes for name in node.output} | {tensor.name for tensor in self.constants}

    @cached_property
    def reads(self) -> set[str]:
        """The tensors that the patch reads from the graph around it."""
        return set(filter(None, mentioned(self.nodes))) - self.writes - set(_defined_in_bodies(self.nodes))

    def trimmed_to(self, outputs: Collection[str]) -> "Patch":
        """A copy of the patch without the nodes and constants that `outputs` do not depend on."""
        needed, nodes = set(outputs) - {""}, []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.output):
                nodes.append(node)
                needed.update(filter(None, node.input))
        return Patch(nodes[::-1], [tensor for tensor in self.constants if tensor.name in needed], self.domains)


def _defined_in_bodies(nodes: Iterable[onnx.NodeProto]) -> Iterator[str]:
    for body in (attribute.g for node in nodes for attribute in node.attribute if attribute.HasField("g")):
        yield from (*(value.name for value in body.input), *(tensor.name for tensor in body.initializer))
        yield from (name for node in body.node for name in node.output)
        yield from _defined_in_bodies(body.node)


class Namer:
    """Makes names for one patch's nodes and tensors that the model does not use.

    Every name begins with `stem`, a prefix that is the patch's own, so patches never clash, whichever of them are
    applied.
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
