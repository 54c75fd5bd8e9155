"""One part of a model's outline, and the tensors that pass between the parts of one module."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from normviz.graph.index import Node
from normviz.graph.liveness import ScopedName

PartSort = Literal["node", "match", "module", "block", "range", "sizes"]
"""No exporter has named the last three. A block is what the structure suggests, a range many modules in a row."""


@dataclass(eq=False)
class Part:
    sort: PartSort
    title: str
    """For a node, that of the module which it has to itself."""
    nodes: list[Node]
    """All that are in it, those on constants too. A node's own comes first."""
    children: list[Part] = field(default_factory=list)
    match: str = ""
    """The id of the match that it stands for."""

    @classmethod
    def around(cls, sort: PartSort, title: str, children: Sequence[Part]) -> Part:
        return cls(sort, title, [node for child in children for node in child.nodes], list(children))

    def walk(self) -> Iterator[Part]:
        yield self
        for child in self.children:
            yield from child.walk()

    def reads(self, hidden: Container[Node]) -> dict[ScopedName, Node]:
        """The data that come from outside it, each with its first reader. Hidden nodes neither give nor take any."""
        own, found = set(self.nodes), dict[ScopedName, Node]()
        for node in (node for node in self.nodes if node not in hidden):
            for name in node.reads:
                home = node.scope.home(name)
                source = home.producers.get(name) or home.owner
                if source not in own and source not in hidden and name not in home.initializers:
                    found.setdefault((home, name), node)
        return found


def links(parts: Sequence[Part], hidden: Container[Node]) -> Iterator[tuple[int | None, int, ScopedName]]:
    """For each tensor that one of them reads: the place of its source, if that is among them, and of the reader."""
    places = {node: place for place, part in enumerate(parts) for node in part.nodes}
    for place, part in enumerate(parts):
        for scope, name in part.reads(hidden):
            source = scope.producers.get(name)
            yield places.get(source) if source else None, place, (scope, name)
