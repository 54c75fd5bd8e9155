"""The keys by which the browser knows nodes, and the search for one."""

import heapq
from collections.abc import Sequence
from functools import lru_cache

from normviz.errors import NormvizError
from normviz.graph.index import Node, Scope

_MAX_HITS = 30
_NEW = "new"


class Nodes:
    """A node of the model goes by its place in a walk over all of it, and one of a form by its place in that form."""

    def __init__(self, main: Scope) -> None:
        self._nodes = list(main.walk())
        self._places = {node: place for place, node in enumerate(self._nodes)}

    def key_of(self, nodes: Sequence[Node]) -> str:
        return " ".join(str(self._places.get(node, f"{_NEW}{node.order}")) for node in nodes)

    def named(self, key: str, new: Sequence[Node] = ()) -> list[Node]:
        """`new` are the nodes of the form in view."""
        try:
            return [
                new[int(part.removeprefix(_NEW))] if part.startswith(_NEW) else self._nodes[int(part)]
                for part in key.split()
            ]
        except (IndexError, ValueError):
            raise NormvizError("That node is no longer in view.") from None

    def search(self, text: str) -> list[tuple[Node, str]]:
        """Nodes by name or op, and tensors by name, through the node that writes or first reads them."""
        wanted = text.casefold()
        hits = (
            (min((_distance(name, text), name) for name in names), place)
            for place, node in enumerate(self._nodes)
            if (names := [name for name in _names_of(node) if wanted in name.casefold()])
        )
        best = heapq.nsmallest(_MAX_HITS, hits, key=lambda hit: (hit[0][0], hit[1]))
        return [_hit(self._nodes[place], name) for (_, name), place in best]


@lru_cache(maxsize=2)
def nodes_of(main: Scope) -> Nodes:
    return Nodes(main)


def _hit(node: Node, name: str) -> tuple[Node, str]:
    name = node.name if name == node.op else name
    if node.result.constant:  # It has no card, so show the node that it is written on.
        node = next(iter(node.scope.readers.get(node.output, ())), node)
    return node, name


def _names_of(node: Node) -> tuple[str, ...]:
    sourceless = (name for name in node.inputs if name not in node.scope.producers)
    return node.name, node.op, *node.outputs, *sourceless


def _distance(name: str, text: str) -> int:
    """The exact name comes first, then one in another case, then one that ends so."""
    folded, wanted = name.casefold(), text.casefold()
    return [name == text, folded == wanted, folded.endswith(wanted), True].index(True)
