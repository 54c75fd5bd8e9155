"""The keys by which the browser refers to nodes, and the search for a node by text."""

import heapq
from collections.abc import Sequence
from functools import lru_cache

from normviz.errors import NormvizError
from normviz.graph.index import Node, Scope

_MAX_HITS = 30
_NEW = "new"


class Nodes:
    """Turns the nodes of one model into the keys that the browser uses, and back.

    The key of a node of the model is its place in a walk over the whole model. That of a node which a form writes is
    its place in that form, after the prefix "new".
    """

    def __init__(self, main: Scope) -> None:
        self._nodes = list(main.walk())
        self._places = {node: place for place, node in enumerate(self._nodes)}

    def key_of(self, nodes: Sequence[Node]) -> str:
        return " ".join(str(self._places.get(node, f"{_NEW}{node.order}")) for node in nodes)

    def named(self, key: str, new: Sequence[Node] = ()) -> list[Node]:
        """The nodes that a key stands for. `new` are the nodes that the form in view writes."""
        try:
            return [
                new[int(part.removeprefix(_NEW))] if part.startswith(_NEW) else self._nodes[int(part)]
                for part in key.split()
            ]
        except (IndexError, ValueError):
            raise NormvizError("That node is no longer in view.") from None

    def search(self, text: str) -> list[tuple[Node, str]]:
        """The best hits for a text among node names, ops and tensor names, each as a node and the name to show.

        A tensor is found through the node that writes it or first reads it.
        """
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
    if node.result.constant:  # A constant has no card in the picture, so show the node that reads it.
        node = next(iter(node.scope.readers.get(node.output, ())), node)
    return node, name


def _names_of(node: Node) -> tuple[str, ...]:
    sourceless = (name for name in node.inputs if name not in node.scope.producers)
    return node.name, node.op, *node.outputs, *sourceless


def _distance(name: str, text: str) -> int:
    """The rank of a search hit: 0 for the exact name, 1 in another case, 2 if it ends with the text, and else 3."""
    folded, wanted = name.casefold(), text.casefold()
    return [name == text, folded == wanted, folded.endswith(wanted), True].index(True)
