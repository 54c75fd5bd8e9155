"""The nodes that stand aside from the way of the data."""

from normviz.graph.constant_folding import SIZE_READERS
from normviz.graph.index import Node, Scope


def aside(main: Scope) -> set[Node]:
    """Those that work on sizes or on constants alone. The edges tell that even where shape inference gives up."""
    found: set[Node] = set()

    def is_data(scope: Scope, name: str) -> bool:
        home = scope.home(name)
        return name not in home.initializers and name not in home.sparse and home.producers.get(name) not in found

    for node in main.walk():
        if node.op in SIZE_READERS or not (node.inner or any(is_data(node.scope, name) for name in node.reads)):
            found.add(node)
    return found
