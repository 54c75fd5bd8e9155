"""Find the nodes that are off the data path: those that compute only on shapes or on constants."""

from normviz.graph.facts import Fact
from normviz.graph.index import Node, Scope
from normviz.graph.inference.constant_folding import SIZE_READERS
from normviz.graph.sizes import static


def aside(main: Scope) -> set[Node]:
    """The nodes, in every scope, that compute only on shapes or on constants.

    They are found by following the edges, which works even where shape inference gives up.
    """
    found: set[Node] = set()

    def is_data(scope: Scope, name: str) -> bool:
        home = scope.home(name)
        return name not in home.initializers and name not in home.sparse and home.producers.get(name) not in found

    for node in main.walk():
        gives_data = node.inner or _grows_with_the_input(node.result) or any(is_data(node.scope, n) for n in node.reads)
        if node.op in SIZE_READERS or not gives_data:
            found.add(node)
    return found


def _grows_with_the_input(result: Fact) -> bool:
    """Whether a tensor has two or more axes and a dynamic size, as position embeddings and masks do.

    Such a tensor may be computed from shapes alone, but a person who reads the graph sees it as data.
    """
    return (result.rank or 0) > 1 and static(result.shape) is None
