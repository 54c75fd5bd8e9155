"""One part of a model's outline, and the tensors that pass between the parts of one module."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from normviz.graph.index import Node
from normviz.graph.liveness import ScopedName

PartSort = Literal["node", "match", "module", "repeat", "range", "block", "sizes"]
"""The kinds of part. The last four are groups that normviz makes.

A repeat is like layers in a row, and a range is any other run of many modules. A block holds nodes that lie in no
module, and "sizes" gathers a module's computations on shapes.
"""


@dataclass(eq=False)
class Part:
    """One entry of a model's outline: a node, a match, or a group of other parts."""

    sort: PartSort
    title: str
    """The part's name. For a single node or match, it is the name of the module that holds nothing else, if any."""
    nodes: list[Node]
    """All nodes in the part, including those that compute on constants. A part for one node lists that node first."""
    children: list[Part] = field(default_factory=list)
    match: str = ""
    """The id of the match that the part stands for, or the empty string."""
    copies: int = 1
    """How many like layers a repeat holds."""
    within: tuple[str, ...] = ()
    """The path of the module in which the part lies, as the exporter has recorded it."""

    @property
    def is_named(self) -> bool:
        """Whether the title comes from the exporter."""
        return bool(self.title) and self.sort not in ("block", "sizes")

    @property
    def path(self) -> str:
        return " / ".join(filter(None, (*self.within, self.title)))

    @classmethod
    def around(cls, sort: PartSort, title: str, children: Sequence[Part]) -> Part:
        return cls(sort, title, [node for child in children for node in child.nodes], list(children))

    def walk(self) -> Iterator[Part]:
        yield self
        for child in self.children:
            yield from child.walk()

    def reads(self, hidden: Container[Node]) -> dict[ScopedName, Node]:
        """The data tensors that the part reads from outside itself, each with its first reader.

        Initializers are left out, and so is whatever a node in `hidden` reads or writes.
        """
        own, found = set(self.nodes), dict[ScopedName, Node]()
        for node in (node for node in self.nodes if node not in hidden):
            for name in node.reads:
                home = node.scope.home(name)
                source = home.producers.get(name) or home.owner
                if source not in own and source not in hidden and name not in home.initializers:
                    found.setdefault((home, name), node)
        return found


def links(parts: Sequence[Part], hidden: Container[Node]) -> Iterator[tuple[int | None, int, ScopedName]]:
    """For each data tensor that a part reads from outside: its producer's position, its reader's, and the tensor.

    The positions are indices into `parts`. The producer's is None if none of the parts produces the tensor.
    """
    places = {node: place for place, part in enumerate(parts) for node in part.nodes}
    for place, part in enumerate(parts):
        for scope, name in part.reads(hidden):
            source = scope.producers.get(name)
            yield places.get(source) if source else None, place, (scope, name)
