"""Gather the nodes that are not alike in two models into regions.

A node without a counterpart is *lone*. Lone nodes of the two models are *tied* if they give the same result, which
shows in its name or its readers, or if they hold the same weight. Any other lone node goes with a node that reads it.
Two regions that each have a tie of the same kind are not merged, so adjacent changes stay separate.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Literal

from normviz.align.alterations import Alteration, alterations, status_of
from normviz.align.keys import paired_by
from normviz.align.pairing import Pairing
from normviz.align.side import results
from normviz.graph.index import Node
from normviz.graph.inference.constant_folding import SIZE_READERS
from normviz.graph.liveness import ScopedName

_Tie = Literal["result", "weight"]

_ACTIVATIONS = ("Relu", "LeakyRelu", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Gelu", "Clip", "Mul")


@dataclass(eq=False)
class Change:
    """One region in which two models differ: its nodes before and after. Either list may be empty."""

    before: list[Node] = field(default_factory=list)
    after: list[Node] = field(default_factory=list)
    aside: set[Node] = field(default_factory=set)
    """The nodes of the region that compute only on shapes or on constants."""
    alterations: list[Alteration] = field(default_factory=list)
    shared: list[tuple[ScopedName, ScopedName]] = field(default_factory=list)
    """The region's results, each as a pair of the tensor in the first model and that in the second."""
    entering: list[tuple[ScopedName, ScopedName]] = field(default_factory=list)
    """The data tensors that the region reads from unchanged parts of the main graph, as (first model, second)."""


class _Sets:
    """A union-find over nodes, which knows how each set is tied."""

    def __init__(self) -> None:
        self.parents: dict[Node, Node] = {}
        self._ties: dict[Node, set[_Tie]] = defaultdict(set)

    def root(self, node: Node) -> Node:
        while (parent := self.parents.setdefault(node, node)) is not node:
            self.parents[node] = self.parents[parent]
            node = parent
        return node

    def ties(self, node: Node) -> set[_Tie]:
        return self._ties[self.root(node)]

    def join(self, x: Node, y: Node, tie: _Tie | None = None) -> None:
        self.ties(y).update(self.ties(x), [tie] if tie else [])
        self.parents[self.root(x)] = self.root(y)


class Regions:
    """Groups the unpaired and the altered nodes of a `Pairing` into regions, which `in_order` returns."""

    def __init__(self, pairing: Pairing) -> None:
        self._pairing, self._sets = pairing, _Sets()
        self._alterations: list[Alteration] = []
        self._shared: dict[tuple[ScopedName, ScopedName], Node] = {}
        self._bare: list[Change] = []
        """The changes that involve no node: a graph's output has become another input or constant."""
        self._first_readers: dict[object, Node] = {}
        """For each constant that has changed, the first node that reads it."""
        self._aside = pairing.a.aside | pairing.b.aside
        self._placed: set[Node] = set()
        """The nodes that compute on shapes or constants and have been given a region already.

        Many regions may read one size. Its node goes with the first, and does not merge them.
        """
        lone = [[node for node in nodes if node not in pairing.partners] for nodes in pairing.nodes()]
        self._tie_by_name(lone[0])
        for node in filter(pairing.partners.__contains__, pairing.nodes()[0]):
            self._compare(node)
        for first, second in pairing.outputs:
            self._compare_output(first, second)
        self._tie_by_weight(*lone)
        for node in (*lone[0], *lone[1]):
            self._take_in_activation(node)
        for node in reversed((*lone[0], *lone[1])):
            self._go_with_readers(node)

    def in_order(self) -> list[Change]:
        changes: dict[Node, Change] = defaultdict(Change)
        root, is_changed = self._sets.root, self._sets.parents.__contains__
        for node in filter(is_changed, self._pairing.a.main.walk()):
            changes[root(node)].before.append(node)
        for node in filter(is_changed, self._pairing.b.main.walk()):
            changes[root(node)].after.append(node)
        for node in filter(is_changed, self._aside):
            changes[root(node)].aside.add(node)
        for alteration in self._alterations:
            changes[root(alteration.before)].alterations.append(alteration)
        for tensors, node in self._shared.items():
            changes[root(node)].shared.append(tensors)
        for change in changes.values():
            change.entering = list(self._entering(change))
        places = _places(self._pairing)
        return [*sorted(changes.values(), key=lambda each: places[(each.before or each.after)[-1]]), *self._bare]

    def _entering(self, change: Change) -> Iterator[tuple[ScopedName, ScopedName]]:
        side = self._pairing.a
        for tensor in dict.fromkeys(tensor for node in change.before for tensor in side.operands.get(node, ())):
            is_unchanged = side.is_data(tensor) and side.producer(tensor) not in self._sets.parents
            if tensor and tensor[0] is side.main and is_unchanged and (other := self._pairing.counterpart(tensor)):
                yield tensor, other

    def _tie_by_name(self, firsts: list[Node]) -> None:
        pairing = self._pairing
        for x in firsts if pairing.are_names_kept else ():
            for first in filter(pairing.a.is_data, results(x)):
                second = pairing.scopes[x.scope], first[1]
                if len(pairing.lone_sources(first, second)) == 2:
                    self._tie_sources(first, second)

    def _compare(self, x: Node) -> None:
        pairing, y = self._pairing, self._pairing.partners[x]
        if found := list(alterations(pairing, x)):
            self._sets.join(x, y, "result")
            self._alterations += found
            self._shared |= dict.fromkeys(zip(results(x), results(y), strict=False), x)
        for first, second in zip_longest(pairing.a.operands[x], pairing.b.operands[y]):
            status = status_of(pairing, first, second)
            if status == "replaced" and first and second:
                self._tie_sources(first, second)
            elif status == "constant":  # One that several nodes read has changed once.
                self._sets.join(x, self._first_readers.setdefault((first, second), x))
            elif status == "operand":
                for source in pairing.lone_sources(first, second):
                    self._attach(source, x)

    def _compare_output(self, first: ScopedName, second: ScopedName) -> None:
        pairing = self._pairing
        if status_of(pairing, first, second) == "same":
            return
        x, y = pairing.a.producer(first), pairing.b.producer(second)
        if pairing.lone_sources(first, second):
            self._tie_sources(first, second)
        elif node := x or y:
            self._sets.join(node, y or node, "result")
            self._alterations.append(Alteration("source", node, y or node))
            self._shared[first, second] = node
        else:
            self._bare.append(Change(shared=[(first, second)]))

    def _tie_sources(self, first: ScopedName, second: ScopedName) -> None:
        """Put the lone producers of two corresponding tensors into one region. At least one producer must be lone."""
        sources = self._pairing.lone_sources(first, second)
        if self._placed.isdisjoint(sources):
            self._sets.join(sources[0], sources[-1], "result" if sources[1:] else None)
        self._placed.update(self._aside.intersection(sources))
        self._shared[first, second] = sources[0]

    def _tie_by_weight(self, firsts: list[Node], seconds: list[Node]) -> None:
        def held(nodes: list[Node]) -> Iterator[tuple[Node, bytes]]:
            for node in (node for node in nodes if node not in self._aside):
                yield from ((node, weight.content) for weight in self._pairing.side_of(node.scope).weights(node))

        for (x, _), (y, _) in paired_by(held(firsts), held(seconds), lambda entry: entry[1]):
            self._sets.join(x, y, "weight")

    def _take_in_activation(self, node: Node) -> None:
        """If the node is an activation, add it to its input's region, provided that only a weight ties that region.

        A fused op includes the activation after it, not the one before it. A tie by result settles where the region
        ends, but a tie by weight leaves that open.
        """
        side, sets = self._pairing.side_of(node.scope), self._sets
        sources = [side.producer(tensor) for tensor in side.operands[node] if side.is_data(tensor)]
        roots = {sets.root(source) if source and source in sets.parents else None for source in sources}
        root = roots.pop() if len(roots) == 1 else None
        if node.op in _ACTIVATIONS and root and sets.ties(root) == {"weight"} and not sets.ties(node):
            sets.join(node, root)

    def _go_with_readers(self, node: Node) -> None:
        self._sets.root(node)
        readers = self._pairing.readers_of(node)
        for reader in filter(self._pairing.is_lone, readers):
            only_asks_for_sizes = reader.op in SIZE_READERS and reader not in reader.scope.dead and readers[1:]
            if not only_asks_for_sizes and not self._sets.ties(node) & self._sets.ties(reader):
                self._attach(node, reader)

    def _attach(self, source: Node, reader: Node) -> None:
        if source not in self._placed:
            self._sets.join(source, reader)
        if source in self._aside and reader not in reader.scope.dead:
            self._placed.add(source)


def _places(pairing: Pairing) -> dict[Node, tuple[int, int]]:
    """A sort key for each node of both models, which follows the order of the first model.

    A lone node of the second model comes after the last node that it is computed from.
    """
    places = {node: (place, 0) for place, node in enumerate(pairing.a.main.walk())}
    for node in filter(pairing.b.operands.__contains__, pairing.b.main.walk()):
        sources = filter(None, (*map(pairing.b.producer, pairing.b.operands[node]), node.scope.owner))
        after_sources = max((places[source][0] for source in sources), default=-1), 1
        places[node] = places[pairing.partners[node]] if node in pairing.partners else after_sources
    return places
