"""The order in which to read the nodes of one graph, and the module that each belongs to."""

from collections.abc import Container, Sequence
from itertools import takewhile

from normviz.graph.index import Node, Scope
from normviz.graph.naming import recorded_path

Path = tuple[str, ...]

_BOOKKEEPING = "_empty_nn_module_stack_from_metadata_hook"
"""What PyTorch's default exporter records as the module of a node that it has added itself."""


def reading_order(scope: Scope, hidden: Container[Node]) -> list[Node]:
    """The scope's nodes in the order in which a person would read them.

    The order is depth first from the outputs, so that a side branch stands just before its reader, however the file
    orders the nodes.
    """
    last = [*filter(None, map(scope.producers.get, scope.outputs)), *scope.nodes]
    pending, seen, ordered = [(node, False) for node in reversed(last)], set(), []
    while pending:
        node, is_ready = pending.pop()
        if is_ready:
            ordered.append(node)
        elif node not in seen:
            seen.add(node)
            sources = sorted(node.sources, key=lambda each: (each not in hidden, -each.order))
            pending += [(node, True), *((source, False) for source in sources)]
    return ordered


def module_paths(scope: Scope, hidden: Container[Node]) -> dict[Node, Path]:
    """The module path of each node of the scope.

    A node without a recorded path, such as one that an optimizer added, lies in the module that the nodes before and
    after it share.
    """
    recorded = {node: tuple(name for name in recorded_path(node) if name != _BOOKKEEPING) for node in scope.nodes}
    before: dict[Node, Path] = {}
    after: dict[Node, Path] = {}
    for node in scope.nodes:
        before[node] = recorded[node] or next((before[each] for each in node.sources if each not in hidden), ())
    for node in reversed(scope.nodes):
        readers = (reader for name in node.outputs for reader in scope.readers.get(name, ()))
        after[node] = recorded[node] or next(map(after.__getitem__, readers), ())
    return {node: after[node] if node in hidden else common_start([before[node], after[node]]) for node in scope.nodes}


def common_start(paths: Sequence[Path]) -> Path:
    """The path of the innermost module that holds all these paths."""
    columns = takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))
    return tuple(names[0] for names in columns)
