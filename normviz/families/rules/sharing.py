"""Work out which names the parts of a pattern share. The search of one part needs to know nothing else of another."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

from normviz.families.rules.syntax import RuleGraph

Parts = tuple[str | int, ...]
"""What several nodes of a pattern may share: tensor names, @names, and the indices of nodes with several results."""


class Rest(NamedTuple):
    """What is left of a pattern, once a node and some of its operands are matched."""

    parts: Parts
    """The parts that the node and its ancestors in the pattern use, and that the rest of the pattern uses too."""
    reach: int
    """The largest number of steps by which the rest of the pattern leads back from the node or from a later one."""


class Sharing:
    """Which names each part of a pattern shares with the rest, so that the matcher can cache and merge attempts.

    A node's *cone* is that node and all in the pattern that it is computed from. `observed` are the names that the
    caller looks at, which count as if a further node used them.
    """

    def __init__(self, pattern: RuleGraph, observed: Collection[str] = ()) -> None:
        self._pattern = pattern
        self._observed = [*observed, *(f"@{name}" for name in observed)]
        self._cones: list[set[int]] = []
        self._heights: dict[str, int] = {}
        for place, node in enumerate(pattern.nodes):
            self._cones.append({place} | self._cones_of(node.input))
            self._heights |= dict.fromkeys(node.output, self._reach_of(node.input))
        uses = Counter(part for place in range(len(pattern.nodes)) for part in self._used_at(place))
        self._shared = {part for part, count in uses.items() if count > 1}.union(self._observed)
        self.inherited = [tuple(self._shared & self._used_in(cone)) for cone in self._cones]
        """For each node of the pattern, the parts that its cone uses and may find bound already."""
        self.rests = [
            [self._rest(place, done) for done in range(len(node.input) + 1)] for place, node in enumerate(pattern.nodes)
        ]
        """The `Rest` for each node of the pattern, and for each number of its operands that are matched."""

    def _rest(self, place: int, done: int) -> Rest:
        nodes, producers = self._pattern.nodes, self._pattern.producers
        waiting = nodes[place].input[done:]
        elsewhere = (set(range(len(nodes))) - self._cones[place]) | self._cones_of(waiting)
        needed = self._used_in(elsewhere).union(self._observed, *map(self._parts_of, waiting))
        above = {other for other, cone in enumerate(self._cones) if place in cone}
        branches = [
            name for other in above - {place} for name in nodes[other].input if producers.get(name) not in above
        ]
        return Rest(
            tuple(part for part in self.inherited[place] if part in needed), self._reach_of([*waiting, *branches])
        )

    def _reach_of(self, names: Iterable[str]) -> int:
        return 1 + max((self._heights.get(name, 0) for name in names), default=-1)

    def _cones_of(self, names: Iterable[str]) -> set[int]:
        producers = self._pattern.producers
        return set[int]().union(*(self._cones[producers[name]] for name in names if name in producers))

    def _used_in(self, places: Iterable[int]) -> set[str | int]:
        return {part for place in places for part in self._used_at(place)}

    def _used_at(self, place: int) -> list[str | int]:
        node = self._pattern.nodes[place]
        references = [f"@{each.ref_attr_name}" for each in node.attribute if each.ref_attr_name]
        return [*references, *(part for name in node.input for part in self._parts_of(name))]

    def _parts_of(self, name: str) -> Parts:
        if not name or name in self._pattern.constants:
            return ()
        place = self._pattern.producers.get(name)
        return (name,) if place is None or len(self._pattern.nodes[place].output) == 1 else (name, place)
