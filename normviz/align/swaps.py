"""Find the linked tensors that two models compute differently, and the nodes with which each model does so."""

from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from itertools import zip_longest

from normviz.align.links import Link, Links
from normviz.align.pairing import Pairing
from normviz.align.side import Side, results
from normviz.graph.index import Node, topological_order
from normviz.graph.inference.constant_folding import SIZE_READERS
from normviz.graph.liveness import ScopedName


@dataclass(frozen=True, eq=False)
class Swap:
    """A node of the first model whose results the second model computes in another way, from linked tensors."""

    node: Node
    gives: list[Link]
    """The links of the node's results."""
    before: list[Node]
    """The nodes of the first model between linked tensors and those results, the last of which is `node`."""
    after: list[Node]
    """The nodes with which the second model computes those results. There are none if it needs no node for them."""
    reads: list[Link]
    """The links of the tensors that the nodes of the second model read."""


class Swaps:
    """Finds the swaps between two models. `altered` has the nodes of the first that differ from their partners."""

    def __init__(self, pairing: Pairing, links: Links, altered: Container[Node]) -> None:
        self._pairing, self._links, self._altered = pairing, links, altered
        self._owners = {first[0].owner for first, _ in links.stray_outputs}

    def in_order(self) -> list[Swap]:
        """The swaps, each after those whose results it reads in either model.

        Where the two models compute linked tensors in opposite orders, some choice of swaps would make a cycle. Such
        tensors do not mean the same after all, so their links are removed.
        """
        nodes = list(self._pairing.a.main.walk())
        while True:
            swaps = {node: swap for node in nodes if node.scope in self._pairing.scopes and (swap := self._swap(node))}
            order = topological_order([self._step(node, swaps.get(node)) for node in nodes])
            stuck = (swaps.get(nodes[k]) for k in sorted(set(range(len(nodes))).difference(order)))
            given = (link for swap in stuck if swap for link in swap.gives)
            doubtful = [link for link in given if link.first[1] not in link.first[0].returned]
            if not doubtful:
                places = {nodes[k]: place for place, k in enumerate(order)}
                return sorted(swaps.values(), key=lambda swap: places.get(swap.node, len(nodes)))
            self._links.remove(doubtful[0])

    def _step(self, node: Node, swap: Swap | None) -> tuple[list[ScopedName], list[ScopedName]]:
        reads = [(node.scope.home(name), name) for name in node.reads]
        return [*reads, *(link.first for link in (swap.reads if swap else ()))], list(results(node))

    def _swap(self, node: Node) -> Swap | None:
        links, a, b = self._links, self._pairing.a, self._pairing.b
        gives = [links.of_first[tensor] for tensor in results(node) if tensor in links.of_first]
        if not gives or self._is_unchanged(node, gives):
            return None
        own = [link.second for link in gives if links.of_second.get(link.second, link) == link]
        after = _sources(b, filter(None, map(b.producer, own)), links.supplying)
        reads = [links.supplying(tensor, each) for each in after for tensor in b.reads(each)]
        reads += [links.of_second[link.second] for link in gives if link.second not in own]
        before = _sources(a, [node], lambda tensor, reader: links.of_first.get(tensor))
        return Swap(node, gives, before, after, [link for link in dict.fromkeys(reads) if link and link not in gives])

    def _is_unchanged(self, x: Node, gives: list[Link]) -> bool:
        pairing, links = self._pairing, self._links
        if (y := pairing.partners.get(x)) is None or x in self._altered or x in self._owners:
            return False
        are_own = (links.of_second.get(link.second) == link and not link.decoder for link in gives)
        if not all(are_own) or any(pairing.counterpart(link.first) != link.second for link in gives):
            return False
        operands = list(zip_longest(pairing.a.operands[x], pairing.b.operands[y]))
        return all(links.are_alike(*pair, y) for pair in operands) and not is_retyped(x, y)


def is_retyped(x: Node, y: Node) -> bool:
    """Whether two paired nodes compute in different types. A loop or a call does not count, but its own nodes do."""
    names = zip((*x.inputs, *x.outputs[:1]), (*y.inputs, *y.outputs[:1]), strict=False)
    types = ({x.scope.fact(old).dtype, y.scope.fact(new).dtype} for old, new in names)
    is_comparable = not x.inner and x.op not in SIZE_READERS and len(x.inputs) == len(y.inputs)
    return is_comparable and any(len(pair) > 1 and all(pair) for pair in types)


def _sources(side: Side, last: Iterable[Node], is_linked: Callable[[ScopedName, Node], object]) -> list[Node]:
    """The nodes `last` and all from which they are computed, as far back as the linked tensors, in graph order."""

    def unlinked_sources(node: Node) -> Iterator[Node]:
        return filter(None, (side.producer(each) for each in side.reads(node) if not is_linked(each, node)))

    found = dict.fromkeys(last)
    pending = list(found)
    while pending:
        further = dict.fromkeys(node for node in unlinked_sources(pending.pop()) if node not in found)
        found |= further
        pending += further
    return sorted(found, key=lambda node: (node.scope.depth, node.order))
