"""Find the nodes of a model that are nearly a rule's pattern, and say what differs.

A near miss has most of the pattern's ops and few faults. An exporter sets an attribute such as `allowzero` on every
node of an op, so attributes may differ at any number of nodes where the ops leave no doubt about the pattern.
"""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

from normviz.families.rules.attempt import Attempt
from normviz.families.rules.attributes import mismatch_of_attributes
from normviz.families.rules.finding import NEAR_MISS, Occurrence
from normviz.families.rules.matching import Matcher
from normviz.families.rules.rule import Rule
from normviz.families.rules.sharing import Sharing
from normviz.families.rules.syntax import RuleGraph
from normviz.graph.index import Node, Scope, op_name
from normviz.rewrite.refusal import Refusal

_LONG = 4
"""A pattern of at least this many nodes may have two mismatches in a near miss. A shorter one may have one."""
_TELLING = 3
"""How many of a pattern's ops a near miss must have if both attributes and one further node differ."""
_REORDERED = "The model may multiply or add in another order, which takes a rule of its own."


class _NearMiss(NamedTuple):
    rank: tuple[int, ...]
    """The sort key among near misses. The one that is nearest to the pattern has the lowest."""
    end: Node
    attempt: Attempt

    @property
    def nodes(self) -> set[Node]:
        return {self.end, *self.attempt.nodes.values(), *(each.node for each in self.attempt.mismatches)}


class _Search:
    """Finds the attempt that is nearest to a pattern among those that end at a given node."""

    def __init__(self, pattern: RuleGraph, main: Scope, matched: set[Node]) -> None:
        self._size, sharing = len(pattern.nodes), Sharing(pattern)
        self._counting = Matcher(pattern, sharing, 2 if self._size >= _LONG else 1, matched)
        # A single node with another attribute and a further fault has only its op in common with the pattern.
        further = range(min(self._size, 2)) if _may_differ_in_attributes(pattern, main) else ()
        self._lenient = [Matcher(pattern, sharing, allowed, matched, any_attributes=True) for allowed in further]

    def avoid(self, nodes: set[Node]) -> None:
        for matcher in (self._counting, *self._lenient):
            matcher.avoid(nodes)

    def nearest(self, end: Node) -> Attempt | None:
        attempts = list[Attempt]()
        for matcher in self._lenient:
            if attempts := [each for each in matcher.ending_at(end) if self._has_its_ops(each)]:
                break
        attempts += (each for each in self._counting.ending_at(end) if self._has_most_ops(each))
        return min((each for each in attempts if each.mismatches), key=_distance, default=None)

    def _has_its_ops(self, attempt: Attempt) -> bool:
        """Whether an attempt with at most one fault outside its attributes reads data and has the pattern's ops.

        If it lacks one op, or has another in between, the rest must be enough to recognize the pattern.
        """
        own = attempt.nodes.values()
        if not attempt.has_data and not any(node.result.is_data for node in own):
            return False
        is_whole = len(own) == self._size and all(each.node in own for each in attempt.mismatches)
        return is_whole or len(own) >= max(self._size - 1, _TELLING)

    def _has_most_ops(self, attempt: Attempt) -> bool:
        """Whether an attempt has most of the pattern's ops, or half of them that share a tensor as in the pattern."""
        found = 2 * len(attempt.nodes)
        return found > self._size or (found == self._size and attempt.has_repeat)


def near_misses(rule: Rule, main: Scope, ends: list[Node], matched: set[Node]) -> Iterator[Occurrence]:
    """Yield the near misses of a rule. Of several that share a node only the nearest counts, and none is in a match."""
    search, ops = _Search(rule.pattern, main, matched), {op_name(node) for node in rule.pattern.nodes}
    queue, taken = list[_NearMiss](), set[Node]()

    def offer(serial: int, end: Node) -> None:
        if best := search.nearest(end):
            heapq.heappush(queue, _NearMiss((*_distance(best), -end.order, serial), end, best))

    for serial, end in enumerate(ends):
        if end.op in ops or any(source.op in ops for source in end.sources):
            offer(serial, end)
    while queue:
        near = heapq.heappop(queue)
        if not taken.isdisjoint(near.nodes):  # Another attempt that ends there may do without those nodes.
            offer(near.rank[-1], near.end)
            continue
        taken |= near.nodes
        search.avoid(near.nodes)
        refusal = refusal_of(near.attempt, *([_REORDERED] if _may_be_reordered(rule, near.attempt) else []))
        x = min(near.nodes, key=lambda node: node.order).input(0)
        yield Occurrence.refused(near.end, x, near.nodes, refusal, rule=rule)


def refusal_of(attempt: Attempt, *preface: str) -> Refusal:
    """The refusal that lists each mismatch of an attempt, after the sentences of `preface`."""
    mismatches = attempt.mismatches + attempt.slight
    hints = [each.hint for each in mismatches if each.hint]
    return Refusal(
        NEAR_MISS, mismatches[0].node, " ".join([*preface, *(each.reason for each in mismatches), *hints[:1]])
    )


def _may_differ_in_attributes(pattern: RuleGraph, main: Scope) -> bool:
    """Whether any node differs in its attributes from a node of the pattern with the same op, or could by an @name."""
    ops = [(op_name(written), written) for written in pattern.nodes]
    pairs = ((written, node) for node in main.walk() for op, written in ops if op == node.op)
    return bool(pattern.references) or any(mismatch_of_attributes(written, node, {}) for written, node in pairs)


def _distance(attempt: Attempt) -> tuple[int, int, int]:
    others = sum(not each.is_in_attributes for each in attempt.mismatches)
    return -len(attempt.nodes), others, len(attempt.mismatches)


def _may_be_reordered(rule: Rule, attempt: Attempt) -> bool:
    """Whether the pattern and the model both end in two Muls or two Adds, although the last of them did not match."""
    last, end = rule.pattern.nodes[-1], attempt.mismatches[0].node
    lacks_last = len(rule.pattern.nodes) - 1 not in attempt.nodes and end.op == op_name(last)
    return lacks_last and end.op in ("Mul", "Add") and any(source.op == end.op for source in end.sources)
