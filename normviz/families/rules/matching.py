"""Match a rule's pattern to the nodes that lead to one node, from the last backwards, with backtracking.

An attempt may go on past a few mismatches, which is how near misses are found: another op, constant, attribute or
operand, a node too many, or one too few.

Each commutative op doubles the ways to match a pattern, so two things keep the search from trying them all. First, a
part of the pattern is matched to a node once, and the attempts are cached for whichever way leads there next. Second,
of the attempts that nothing later can tell apart, only the first goes on, or a later one that covers more nodes or
has fewer mismatches.
"""

from collections.abc import Collection, Hashable, Iterable, Iterator
from copy import copy
from itertools import chain, permutations, tee

from normviz.families.rules.agreement import (
    COMMUTATIVE,
    Mismatch,
    mismatch_of_constant,
    mismatch_of_inputs,
    mismatch_of_outputs,
)
from normviz.families.rules.attempt import Attempt
from normviz.families.rules.attributes import mismatch_of_attributes, operands
from normviz.families.rules.sharing import Rest, Sharing
from normviz.families.rules.syntax import MistakeError, RuleGraph
from normviz.graph.index import Node, Scope, op_name

_MAX_SWAPPED = 4
_MAX_WAYS, _MAX_NEAR_WAYS = 4096, 64
"""The most distinct attempts that are kept at one node, in the search for matches and in that for near misses.

Attempts that differ in names which are used again cannot be merged. No search is quick for every such pattern.
"""


class Matcher:
    """Finds the ways in which one pattern matches the nodes that lead to a given node.

    Each attempt that it gives has at most `allowed` mismatches, and counts none of the nodes in `matched` as its own.
    With `any_attributes`, a mismatch in attributes is recorded but does not count towards `allowed`.
    """

    def __init__(
        self,
        pattern: RuleGraph,
        sharing: Sharing,
        allowed: int = 0,
        matched: Collection[Node] = (),
        *,
        any_attributes: bool = False,
    ) -> None:
        self._any_attributes = any_attributes
        self._pattern, self._sharing, self._allowed, self._matched = pattern, sharing, allowed, matched
        self._ops = [op_name(node) for node in pattern.nodes]
        self._avoided, self._watched = set[Node](), frozenset[Node]()
        self._laid: dict[Hashable, Iterator[Attempt]] = {}
        self._last_readers: dict[tuple[Node, int], int] = {}

    def avoid(self, nodes: Iterable[Node]) -> None:
        """Keep all later attempts away from these nodes."""
        self._avoided.update(nodes)
        self._laid.clear()

    def watch(self, nodes: Iterable[Node]) -> None:
        """Tell later attempts apart by how they use these nodes, and drop those in which one of the nodes is tangled.

        A node is *tangled* if it is matched to the pattern and also gives one of the pattern's inputs.
        """
        self._watched = self._watched.union(nodes)
        self._laid.clear()

    def ending_at(self, end: Node) -> Iterator[Attempt]:
        start = Attempt(self._allowed, {self._pattern.output: end.output})
        last = len(self._ops) - 1
        yield from self._part(last, end, start)
        if self._allowed:
            yield from self._without(last, end, start)

    def _part(self, place: int, node: Node, attempt: Attempt) -> Iterator[Attempt]:
        """Match the pattern's node at `place`, and all that it is computed from, to a node of the model."""
        if node in self._avoided or (node in self._matched if node.op == self._ops[place] else not attempt.spare):
            return iter(())
        inherited = self._sharing.inherited[place]
        key = place, node, attempt.spare, attempt.bindings(inherited)
        if key not in self._laid:
            ways = chain.from_iterable(self._orders(place, node, attempt.narrowed_to(inherited)))
            # Each copy of a tee starts at the first attempt, and a further one is worked out only when it is asked for.
            (self._laid[key],) = tee(self._distinct(ways, self._sharing.rests[place][-1], node), 1)
        return map(attempt.continued_by, copy(self._laid[key]))

    def _orders(self, place: int, node: Node, attempt: Attempt) -> Iterator[Iterable[Attempt]]:
        """The attempts for each order of the node's operands."""
        written = self._pattern.nodes[place]
        names, positions, *_ = operands(node, written)
        if len(names) != len(positions):
            if node.op == self._ops[place]:
                mismatch = mismatch_of_inputs(node, len(positions), len(names))
                yield _despite(attempt._replace(nodes={**attempt.nodes, place: node}), mismatch)
            return
        starts = self._node(place, node, attempt)
        may_swap = node.op in COMMUTATIVE and len(positions) <= _MAX_SWAPPED
        for order in permutations(positions) if may_swap else [tuple(positions)]:
            attempts: Iterable[Attempt] = starts
            for done, (name, position) in enumerate(zip(names, order, strict=True), 1):
                further = self._operand(name, position, node, attempts)
                rest = self._sharing.rests[place][done]
                attempts = further if done == len(names) else self._distinct(further, rest, node)
            yield attempts

    def _node(self, place: int, node: Node, attempt: Attempt) -> list[Attempt]:
        written, bound = self._pattern.nodes[place], dict(attempt.attributes)
        if node.op != self._ops[place]:
            return _despite(attempt, Mismatch(node, f"{node} stands where the rule has {written.op_type}."))
        mismatch = mismatch_of_outputs(written, node) or mismatch_of_attributes(written, node, bound)
        attempt = attempt._replace(nodes={**attempt.nodes, place: node}, attributes=bound)
        if self._any_attributes and mismatch and mismatch.is_in_attributes and not mismatch.is_slight:
            return [attempt._replace(mismatches=(*attempt.mismatches, mismatch))]
        return _despite(attempt, mismatch)

    def _distinct(self, attempts: Iterable[Attempt], rest: Rest, node: Node) -> Iterator[Attempt]:
        best: dict[Hashable, tuple[int, int]] = {}
        for each in attempts:
            if self._watched and self._watched & each.tangled:
                continue
            exposed = self._watched and self._exposed(each, node, rest.reach)
            key = each.bindings(rest.parts), each.spare, bool(each.slight), each.has_repeat, each.has_data, exposed
            if (score := (len(each.nodes), -len(each.mismatches))) > best.get(key, (-1, 0)):
                best[key] = score
                yield each
            if (self._allowed or self._any_attributes) and len(best) > _MAX_NEAR_WAYS:
                return
            if len(best) > _MAX_WAYS:
                raise MistakeError(
                    f"can match the nodes up to {node} in more than {_MAX_WAYS:,} ways. "
                    "Use fewer of its names twice or in where=, or split the rule"
                )

    def _exposed(self, attempt: Attempt, node: Node, reach: int) -> Hashable:
        """The watched nodes that the attempt reads from and that it matches, as far as the rest may still meet them.

        `reach` is the largest number of steps by which the rest of the pattern leads back.
        """
        return tuple(
            frozenset(
                each for each in self._watched.intersection(nodes) if self._last_reader(each, reach) >= node.order
            )
            for nodes in (attempt.sources, attempt.nodes.values())
        )

    def _last_reader(self, node: Node, steps: int) -> int:
        """The position in the graph of the last node at most `steps` steps after this one. An Identity is no step."""
        if (node, steps) not in self._last_readers:
            readers = (reader for name in node.outputs if steps for reader in node.scope.readers.get(name, ()))
            orders = [self._last_reader(reader, steps - (reader.op != "Identity")) for reader in readers]
            self._last_readers[node, steps] = max(orders, default=node.order)
        return self._last_readers[node, steps]

    def _operand(self, name: str, position: int, reader: Node, attempts: Iterable[Attempt]) -> Iterator[Attempt]:
        tensor, constant = reader.input(position), self._pattern.constants.get(name)
        for attempt in attempts:
            if not name or not tensor:
                reason = f"{reader} and the rule do not leave out the same inputs."
                yield from _despite(attempt, None if name == tensor else Mismatch(reader, reason))
            elif constant:
                yield from _despite(attempt, mismatch_of_constant(constant.value, reader, position))
            else:
                yield from self._tensor(name, tensor, reader, attempt)

    def _tensor(self, name: str, tensor: str, reader: Node, attempt: Attempt) -> Iterable[Attempt]:
        place, scope = self._pattern.producers.get(name), reader.scope
        if place is None or self._ops[place] != "Identity":
            tensor = behind_identities(scope, tensor)
        if attempt.tensors.get(name) == tensor:
            return [attempt._replace(has_repeat=True)]
        if name in attempt.tensors:
            reason = f"{reader} reads '{tensor}', where the rule has {name} again, which is '{attempt.tensors[name]}'."
            return _despite(attempt, Mismatch(reader, reason))
        if place is not None:
            return self._result(name, tensor, reader, attempt)
        sources = frozenset(filter(None, [scope.producers.get(tensor)]))
        bound = Attempt(attempt.spare, {name: tensor}, sources=sources, has_data=scope.fact(tensor).is_data)
        return [attempt.continued_by(bound)]

    def _result(self, name: str, tensor: str, reader: Node, attempt: Attempt) -> Iterator[Attempt]:
        place, node = self._pattern.producers[name], reader.scope.producers.get(tensor)
        written, bound = self._pattern.nodes[place], attempt._replace(tensors={**attempt.tensors, name: tensor})
        is_same_output = node and node.outputs.index(tensor) == list(written.output).index(name)
        if node and is_same_output and attempt.nodes.get(place, node) is node:
            yield from [bound] if place in attempt.nodes else self._part(place, node, bound)
        if not attempt.spare:
            return
        if node and node.input(0) and node not in self._avoided:
            for start in _despite(attempt, Mismatch(node, f"{node} is one node more than the rule has.")):
                yield from self._tensor(name, node.input(0), node, start)
        reason = f"{reader} reads '{tensor}', where the rule has a result of {written.op_type} in the same graph."
        yield from _despite(bound, Mismatch(reader, reason))

    def _without(self, last: int, end: Node, attempt: Attempt) -> Iterator[Attempt]:
        """The attempts in which the model has all but the pattern's last node, which counts as one mismatch."""
        written = self._pattern.nodes[last]
        for name in written.input:
            place = self._pattern.producers.get(name)
            if place is not None and self._ops[place] == end.op:
                reason = f"The rule has a {written.op_type} after {end}, and the model has none that fits."
                for start in _despite(attempt._replace(tensors={name: end.output}), Mismatch(end, reason)):
                    yield from self._part(place, end, start)


def behind_identities(scope: Scope, name: str) -> str:
    while (node := scope.home(name).producers.get(name)) and node.op == "Identity":
        scope, name = node.scope, node.input(0)
    return name


def _despite(attempt: Attempt, mismatch: Mismatch | None) -> list[Attempt]:
    """A list of the attempt with the mismatch added, if there is one. It is empty if that makes too many mismatches."""
    if mismatch is None:
        return [attempt]
    if mismatch.is_slight:
        return [attempt._replace(slight=(*attempt.slight, mismatch))]
    return (
        [attempt._replace(spare=attempt.spare - 1, mismatches=(*attempt.mismatches, mismatch))] if attempt.spare else []
    )
