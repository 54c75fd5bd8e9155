"""Gather the swaps between two models into regions, each of which can be taken without any other.

Swaps are one region if they have a node in common, or a weight that has changed. But a shared node that only converts a
tensor, or computes sizes or constants, does not join them. It is listed with the first region that needs it, and any
other gets a copy. So the Q, K and V projections of an attention stay apart, although one DynamicQuantizeLinear feeds
them all.
"""

from collections import defaultdict
from collections.abc import Collection, Container, Hashable, Iterable, Mapping
from dataclasses import dataclass, field

from normviz.align.alterations import Alteration
from normviz.align.links import Link, Links
from normviz.align.pairing import Pairing
from normviz.align.side import results
from normviz.align.swaps import Swap, Swaps, is_retyped
from normviz.graph.index import Node
from normviz.graph.liveness import ScopedName
from normviz.graph.quantization import is_conversion


@dataclass(eq=False)
class Change:
    """One region in which two models differ: its changed nodes before and after. Either list may be empty."""

    before: list[Node] = field(default_factory=list)
    after: list[Node] = field(default_factory=list)
    aside: set[Node] = field(default_factory=set)
    """The nodes of the region that compute only on shapes or on constants."""
    alterations: list[Alteration] = field(default_factory=list)
    swaps: list[Swap] = field(default_factory=list)
    """The swaps that take the region. There are none if no output of the first model depends on it."""
    shared: list[tuple[ScopedName, ScopedName]] = field(default_factory=list)
    """The region's results, each as a pair of the tensor in the first model and that in the second."""
    entering: list[tuple[ScopedName, ScopedName]] = field(default_factory=list)
    """The data tensors that the region reads, each as a pair of the first model's tensor and the second's."""


class _Sets:
    """A union-find over any hashable items."""

    def __init__(self) -> None:
        self.parents: dict[Hashable, Hashable] = {}

    def root(self, item: Hashable) -> Hashable:
        while (parent := self.parents.setdefault(item, item)) != item:
            self.parents[item] = self.parents[parent]
            item = parent
        return item

    def join(self, first: Hashable, *others: Hashable) -> None:
        root = self.root(first)
        for other in others:
            self.parents[self.root(other)] = root


class Regions:
    """Groups the differences between two paired models into regions, which `in_order` returns.

    The nodes of each group in `together` lie in one region, as far as they have changed at all.
    """

    def __init__(
        self,
        pairing: Pairing,
        links: Links,
        alterations: Mapping[Node, list[Alteration]],
        together: Iterable[Collection[Node]],
    ) -> None:
        self._pairing, self._links, self._sets = pairing, links, _Sets()
        self._alterations = dict(alterations)
        self._aside = pairing.a.aside | pairing.b.aside
        self._changed = {node for nodes in pairing.nodes() for node in nodes if node not in pairing.partners}
        self._changed |= {node for x in alterations for node in (x, pairing.partners[x])}
        self._altered_aside = {node for node in self._changed & self._aside if node in pairing.partners}
        self.swaps = Swaps(pairing, links, alterations).in_order()
        for swap in self.swaps:
            self._gather(swap)
        self._join_alterations()
        self._join_nested()
        for node in (node for nodes in pairing.nodes() for node in nodes if node in self._changed):
            self._place_unused(node)
        for nodes in together:
            self._sets.join(tuple(nodes), *filter(self._sets.parents.__contains__, nodes))
        self._join_unexplained()

    def in_order(self) -> list[Change]:
        changes: dict[Hashable, Change] = defaultdict(Change)
        root, pairing = self._sets.root, self._pairing
        for node in filter(self._changed.__contains__, pairing.a.main.walk()):
            changes[root(node)].before.append(node)
            changes[root(node)].alterations += self._alterations.get(node, ())
        for node in filter(self._changed.__contains__, pairing.b.main.walk()):
            changes[root(node)].after.append(node)
        for swap in self.swaps:
            changes[root(swap)].swaps.append(swap)
        for change in changes.values():
            change.aside = self._aside.intersection((*change.before, *change.after))
            change.shared = [self._as_floats(link) for swap in change.swaps for link in swap.gives]
            entering = (link for swap in change.swaps for link in swap.reads if pairing.a.is_data(link.first))
            change.entering = [self._as_floats(link) for link in dict.fromkeys(entering)]
        places = _places(pairing)

        def place_of(change: Change) -> tuple[int, int]:
            return max(places[node] for node in [swap.node for swap in change.swaps] or change.before or change.after)

        strays = [Change(shared=[pair]) for pair in self._links.stray_outputs if pair[0][0].owner is None]
        return [*sorted(changes.values(), key=place_of), *strays]

    def _gather(self, swap: Swap) -> None:
        b, sets = self._pairing.b, self._sets
        readers = (node for link in swap.gives for node, _ in b.readers.get(link.second, ()))
        decoders = [node for node in readers if self._links.decoded_by(node)]
        sets.join(swap, swap.node)
        for node in (*swap.before, *swap.after, *decoders):
            if node not in self._aside and not is_conversion(node):
                sets.join(swap, node)
            elif node not in sets.parents:
                sets.join(swap, node, *([self._pairing.partners[node]] if node in self._altered_aside else []))

    def _join_alterations(self) -> None:
        """Join each altered node with its partner, and with the other readers of a constant that has changed."""
        a, b = self._pairing.a, self._pairing.b
        for x, alterations in self._alterations.items():
            y = self._pairing.partners[x]
            self._sets.join(x, y)
            for position in (each.position for each in alterations if each.what == "constant"):
                if (new := b.operands[y][position]) in b.stored:
                    self._sets.join(x, (a.operands[x][position], new))

    def _join_nested(self) -> None:
        """Join all that lies inside a loop, a branch or a call with that node's region, if it is swapped as a whole."""
        whole = {node for swap in self.swaps for node in swap.before if node.inner}
        for owner in whole:
            owners = filter(None, (owner, self._pairing.partners.get(owner)))
            inner = (node for each in owners for node in each.descendants())
            self._sets.join(owner, *(node for node in inner if node in self._changed or node in self._sets.parents))
        owned = ((swap, swap.node.scope.owner) for swap in self.swaps)
        self.swaps = [swap for swap, owner in owned if not (owner and owner.lies_within(whole))]

    def _place_unused(self, node: Node) -> None:
        """Give a changed node that no swap needs, such as a dead one, to the regions of its changed sources."""
        if node in self._sets.parents:
            return
        side = self._pairing.side_of(node.scope)
        sources = [each for each in map(side.producer, side.reads(node)) if each in self._changed]
        self._sets.join(node, *sources[:1])

    def _join_unexplained(self) -> None:
        """Join each swap that has no changed node of its own with the region that makes it differ.

        That is the region of a changed node which the swap shares. If the swap's last nodes are partners, so that only
        their types or shapes differ, it is the nearest region before them. If there is neither, those last nodes count
        as altered.
        """
        explained = set(map(self._sets.root, self._changed))
        for swap in (each for each in self.swaps if self._sets.root(each) not in explained):
            x, y = swap.node, (swap.after or [swap.node])[-1]
            are_partners = self._pairing.partners.get(x) is y
            cause = next((node for node in (*swap.after, *swap.before) if node in self._changed), None)
            if cause := cause or (self._nearest_before(x, explained) if are_partners else None):
                self._sets.join(cause, swap)
            else:
                self._alterations[x] = [Alteration("type" if are_partners and is_retyped(x, y) else "source", x, y)]
                self._changed |= {x, y}
                self._sets.join(swap, y)
            explained.add(self._sets.root(swap))

    def _nearest_before(self, last: Node, regions: Container[Hashable]) -> Node | None:
        """The nearest node from which the data of `last` is computed and that lies in one of these regions, or None."""
        pending, seen = [last], {last}
        for node in pending:
            if node in self._sets.parents and self._sets.root(node) in regions:
                return node
            sources = [each for each in node.sources if each not in seen and each not in self._aside]
            pending += sources
            seen.update(sources)
        return None

    def _as_floats(self, link: Link) -> tuple[ScopedName, ScopedName]:
        """The tensors of a link, with integer codes replaced by the floats that the second model makes of them."""
        readers = (node for node, _ in self._pairing.b.readers.get(link.second, ()) if link.decoder)
        decoder = next(filter(self._links.decoded_by, readers), None)
        return link.first, next(results(decoder)) if decoder else link.second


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
