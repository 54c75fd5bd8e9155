"""Dead-code elimination: which nodes and weights are left without a reader when some nodes are replaced."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from normviz.graph.index import Node, Scope

ScopedName = tuple[Scope, str]


@dataclass
class Unused:
    """The nodes and initializers that can be removed once some nodes are replaced."""

    nodes: set[Node] = field(default_factory=set)
    """The replaced nodes, and those that only they kept alive."""
    weights: set[ScopedName] = field(default_factory=set)


def needed_for(scope: Scope, names: Collection[str], is_given: Callable[[str], bool] = lambda _: False) -> list[Node]:
    """The nodes of a scope that compute the tensors `names`, in order. The search stops at tensors that are given."""
    needed: set[Node] = set()
    pending = list(names)
    while pending:
        name = pending.pop()
        if (node := scope.producers.get(name)) and node not in needed and not is_given(name):
            needed.add(node)
            pending += node.reads
    return sorted(needed, key=lambda node: node.order)


def unused_after(replacements: Mapping[Node, Collection[str]]) -> Unused:
    """The nodes and weights that are left unused once some nodes are replaced.

    `replacements` gives, for each replaced node, the tensors that its replacement reads. A node that was dead in the
    original is the user's business and stays, unless it reads a result that is removed.
    """
    elimination = _Elimination(replacements)
    pending = [(node, name) for node in replacements for name in node.reads]
    while pending:
        pending += elimination.drop_read(*pending.pop())
    return elimination.unused


def removed_with(replaced: Sequence[Node], reads: Collection[str]) -> tuple[Node, ...]:
    """The nodes of one graph that are removed if a patch that reads `reads` replaces the nodes `replaced`, in order."""
    unused, scope = unused_after(dict.fromkeys(replaced, reads)).nodes, replaced[0].scope
    return tuple(sorted((node for node in unused if node.scope is scope), key=lambda node: node.order))


class _Elimination:
    """The state of one dead-code elimination.

    It counts the readers that each tensor has lost, so the work grows with what is removed and not with the model.
    """

    def __init__(self, replacements: Mapping[Node, Collection[str]]) -> None:
        self.unused = Unused(set(replacements))
        self._kept = {(node.scope.home(name), name) for node, names in replacements.items() for name in names}
        self._departed: dict[ScopedName, set[Node]] = defaultdict(set)
        self._revived = {node for scope, name in self._kept if scope.dead for node in self._dead_sources(scope, name)}
        """The nodes that were dead in the original, but on which a replacement depends."""

    def drop_read(self, reader: Node, name: str) -> list[tuple[Node, str]]:
        """Record that `reader` has stopped reading a tensor. Returns the further reads that end as a result."""
        scope = reader.scope
        self._departed[scope, name].add(reader)
        if self._is_read(scope, name):
            return []
        if name in scope.initializers:
            self.unused.weights.add((scope, name))
        elif producer := scope.producers.get(name):
            if producer not in self.unused.nodes and not any(self._is_read(scope, each) for each in producer.outputs):
                return self._remove(producer)
        elif name not in scope.defined and scope.owner and not self._is_read_by(scope.owner, name):
            return [(scope.owner, name)]
        return []

    def _remove(self, first: Node) -> list[tuple[Node, str]]:
        """Mark a node as unused, with the dead nodes that depend on it. Returns the reads of all those nodes."""
        scope, removed = first.scope, [first]
        self.unused.nodes.add(first)
        for node in removed if scope.dead else ():
            for name in node.outputs:
                readers = set(scope.readers.get(name, ())) - self.unused.nodes - self._departed[scope, name]
                self.unused.nodes |= readers
                removed += readers
        return [(node, read) for node in removed for read in node.reads]

    def _dead_sources(self, scope: Scope, name: str) -> list[Node]:
        def stays_anyway(name: str) -> bool:
            return scope.producers[name] not in scope.dead or scope.producers[name] in self.unused.nodes

        return needed_for(scope, [name], stays_anyway)

    def _is_read(self, scope: Scope, name: str) -> bool:
        if not name:
            return False
        readers, departed = scope.readers.get(name, ()), self._departed[scope, name]
        has_readers = len(departed) < len(readers)
        if has_readers and scope.dead and name in scope.producers and scope.producers[name].op != "Constant":
            has_readers = any(r not in departed and (r not in scope.dead or r in self._revived) for r in readers)
        return has_readers or (scope, name) in self._kept or name in scope.returned

    def _is_read_by(self, owner: Node, name: str) -> bool:
        capturing = (body for body in owner.bodies.values() if name not in body.defined)
        return name in owner.inputs or any(self._is_read(body, name) for body in capturing)
