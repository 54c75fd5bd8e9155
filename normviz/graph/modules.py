"""Find the nodes of a PyTorch module by its path, as PyTorch or the exporter spells it."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from normviz.graph.index import Node, Scope
from normviz.graph.outline.paths import module_paths

_Words = tuple[str, ...]


class Modules:
    """The nodes of the main graph, by the path of the module that they were exported from.

    In a path, dots and slashes mean the same, and the outermost modules may be left out.
    """

    def __init__(self, main: Scope) -> None:
        self._nodes: dict[_Words, list[Node]] = defaultdict(list)
        for node, path in module_paths(main, ()).items():
            words = _words(_without_repeats(path))
            for length in range(1, len(words) + 1):
                self._nodes[words[:length]].append(node)

    @property
    def paths(self) -> list[str]:
        return [".".join(words) for words in self._nodes]

    def ending_in(self, path: str) -> list[str]:
        """The full paths of the outermost modules whose path ends in `path`."""
        wanted = _words([path])
        found = [words for words in self._nodes if wanted and words[-len(wanted) :] == wanted]
        return [".".join(words) for words in found if len(words) == min(map(len, found))]

    def nodes_of(self, path: str, *, with_further_calls: bool = False) -> list[Node]:
        """The nodes of the module at `path`, in order. The list is empty unless the path names exactly one module.

        `with_further_calls` adds the module's later calls: PyTorch's older exporter names the second call of "relu"
        "relu_1".
        """
        if len(found := self.ending_in(path)) != 1:
            return []
        calls = re.compile(re.escape(found[0]) + (r"(_\d+)?" if with_further_calls else ""))
        nodes = (node for words, own in self._nodes.items() if calls.fullmatch(".".join(words)) for node in own)
        return sorted(nodes, key=lambda node: node.order)


def results_of(scope: Scope, nodes: Collection[Node]) -> list[str]:
    """The tensors of these nodes that another node reads, or that leave the graph."""
    own = set(nodes)
    names = (name for node in nodes for name in node.outputs if name)
    return [name for name in names if name in scope.returned or not own.issuperset(scope.readers.get(name, ()))]


def _without_repeats(path: Iterable[str]) -> list[str]:
    """The path without the parts that the next part repeats.

    PyTorch's older exporter spells the first block of "layer1" as "layer1/layer1.0".
    """
    parts: list[str] = []
    for part in path:
        parts[-1:] = [part] if parts and part.startswith(f"{parts[-1]}.") else [*parts[-1:], part]
    return parts


def _words(parts: Iterable[str]) -> _Words:
    return tuple(word for part in parts for word in re.split(r"[./]", part.strip()) if word)
