"""Which nodes and weights are left without a reader when some nodes are replaced."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from normviz.graph.index import Node, Scope

Tensor = tuple[Scope, str]


@dataclass
class Unused:
    nodes: set[Node] = field(default_factory=set)
    """The replaced nodes, and those that only they kept alive."""
    weights: set[Tensor] = field(default_factory=set)


def needed_for(scope: Scope, names: Collection[str], is_given: Callable[[str], bool] = lambda _: False) -> list[Node]:
    """The nodes of this scope on which the tensors depend, in order."""
    needed: set[Node] = set()
    pending = list(names)
    while pending:
        name = pending.pop()
        if (node := scope.producers.get(name)) and node not in needed and not is_given(name):
            needed.add(node)
            pending += node.reads
    return sorted(needed, key=lambda node: node.order)


def unused_after(replacements: Mapping[Node, Collection[str]]) -> Unused:
    """`replacements` gives, for each replaced node, the tensors that its successor reads.

    What nothing read before is the user's business, and stays.
    """
    unused = Unused(set(replacements))
    kept = {(node.scope.home(name), name) for node, names in replacements.items() for name in names}
    departed: dict[Tensor, set[Node]] = defaultdict(set)

    def is_read(scope: Scope, name: str) -> bool:
        if not name:
            return False
        readers = scope.readers.get(name, ())
        return (scope, name) in kept or name in scope.returned or len(departed[scope, name]) < len(readers)

    pending = [(node, name) for node in replacements for name in node.reads]
    while pending:
        reader, name = pending.pop()
        scope = reader.scope
        departed[scope, name].add(reader)
        if is_read(scope, name):
            continue
        if name in scope.initializers:
            unused.weights.add((scope, name))
        elif producer := scope.producers.get(name):
            if producer not in unused.nodes and not any(is_read(scope, output) for output in producer.outputs):
                unused.nodes.add(producer)
                pending += [(producer, read) for read in producer.reads]
        elif name not in scope.defined and (owner := scope.owner):
            still_captured = any(is_read(body, name) for body in owner.bodies.values() if name not in body.defined)
            if not still_captured and name not in owner.inputs:
                pending.append((owner, name))
    return unused
