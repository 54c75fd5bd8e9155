"""Lay a rule's pattern over the nodes that lead to one node, from the last backwards, with backtracking.

An attempt may go on past a few faults, which is how near misses are found: another op, constant, attribute or operand,
a node too many, or one too few.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import permutations
from typing import Any, NamedTuple

from normviz.graph.index import Node, Scope
from normviz.recognize.rules.agreement import (
    COMMUTATIVE,
    fault_of_constant,
    fault_of_outputs,
    faults_of_attributes,
    operands,
)
from normviz.recognize.rules.syntax import Side, op_of

_MAX_SWAPPED = 4


class Fault(NamedTuple):
    node: Node
    reason: str


@dataclass(frozen=True)
class Attempt:
    tensors: Mapping[str, str] = field(default_factory=dict)
    """The model's name for each of the pattern's."""
    attributes: Mapping[str, Any] = field(default_factory=dict)
    """The value of each @name."""
    nodes: Mapping[int, Node] = field(default_factory=dict)
    """By their place in the pattern, those that have its op."""
    faults: tuple[Fault, ...] = ()
    repeats: int = 0
    """How often a name that the pattern uses again was the same tensor again."""


class Matcher:
    """It gives the attempts that end with at most `allowed` faults."""

    def __init__(self, pattern: Side, allowed: int = 0) -> None:
        self._pattern, self._allowed = pattern, allowed
        self._ops = [op_of(node) for node in pattern.nodes]

    def ending_at(self, end: Node) -> Iterator[Attempt]:
        start = Attempt({self._pattern.output: end.output})
        last = len(self._ops) - 1
        if end.op == self._ops[last] or self._allowed:
            yield from self._node(last, end, start)
        if self._allowed:
            yield from self._without(last, end, start)

    def _node(self, place: int, node: Node, attempt: Attempt) -> Iterator[Attempt]:
        written = self._pattern.nodes[place]
        names, positions = list(written.input), operands(node, written)
        while names and not names[-1]:
            names.pop()
        if len(names) != len(positions):
            reason = f"{node} has {len(positions)} inputs, where the rule's {written.op_type} has {len(names)}."
            if node.op == self._ops[place]:
                yield from self._despite(replace(attempt, nodes={**attempt.nodes, place: node}), node, reason)
            return
        if node.op == self._ops[place]:
            bound = dict(attempt.attributes)
            fault = fault_of_outputs(written, node) or " ".join(faults_of_attributes(written, node, bound))
            attempt = replace(attempt, nodes={**attempt.nodes, place: node}, attributes=bound)
        else:
            fault = f"{node} stands where the rule has {written.op_type}."
        may_swap = node.op in COMMUTATIVE and len(positions) <= _MAX_SWAPPED
        for start in self._despite(attempt, node, fault):
            for order in permutations(positions) if may_swap else [tuple(positions)]:
                yield from self._operands(list(zip(names, order, strict=True)), node, start)

    def _operands(self, pairs: Sequence[tuple[str, int]], node: Node, attempt: Attempt) -> Iterator[Attempt]:
        if not pairs:
            yield attempt
            return
        for further in self._operand(*pairs[0], node, attempt):
            yield from self._operands(pairs[1:], node, further)

    def _operand(self, name: str, position: int, reader: Node, attempt: Attempt) -> Iterator[Attempt]:
        pattern, tensor = self._pattern, reader.input(position)
        if not name or not tensor:
            fault = None if name == tensor else f"{reader} and the rule do not leave out the same inputs."
            yield from self._despite(attempt, reader, fault)
        elif name in pattern.constants:
            fault = fault_of_constant(pattern.constants[name].value, reader, position)
            yield from self._despite(attempt, reader, fault)
        else:
            yield from self._tensor(name, tensor, reader, attempt)

    def _tensor(self, name: str, tensor: str, reader: Node, attempt: Attempt) -> Iterator[Attempt]:
        place = self._pattern.producers.get(name)
        if place is None or self._ops[place] != "Identity":
            tensor = behind_identities(reader.scope, tensor)
        if attempt.tensors.get(name) == tensor:
            yield replace(attempt, repeats=attempt.repeats + 1)
        elif name in attempt.tensors:
            reason = f"{reader} reads '{tensor}', where the rule has {name} again, which is '{attempt.tensors[name]}'."
            yield from self._despite(attempt, reader, reason)
        elif place is None:
            yield replace(attempt, tensors={**attempt.tensors, name: tensor})
        else:
            yield from self._result(name, tensor, reader, attempt)

    def _result(self, name: str, tensor: str, reader: Node, attempt: Attempt) -> Iterator[Attempt]:
        place, node = self._pattern.producers[name], reader.scope.producers.get(tensor)
        written, bound = self._pattern.nodes[place], replace(attempt, tensors={**attempt.tensors, name: tensor})
        is_same_output = node and node.outputs.index(tensor) == list(written.output).index(name)
        if node and is_same_output and attempt.nodes.get(place, node) is node:
            yield from [bound] if place in attempt.nodes else self._node(place, node, bound)
        if len(attempt.faults) == self._allowed:
            return
        if node and node.input(0):
            for start in self._despite(attempt, node, f"{node} is one node more than the rule has."):
                yield from self._tensor(name, node.input(0), node, start)
        reason = f"{reader} reads '{tensor}', where the rule has a result of {written.op_type} in the same graph."
        yield from self._despite(bound, reader, reason)

    def _without(self, last: int, end: Node, attempt: Attempt) -> Iterator[Attempt]:
        """The model has all but the pattern's last node."""
        written = self._pattern.nodes[last]
        for name in written.input:
            place = self._pattern.producers.get(name)
            if place is not None and self._ops[place] == end.op:
                reason = f"The rule has a {written.op_type} after {end}, and the model has none that fits."
                for start in self._despite(replace(attempt, tensors={name: end.output}), end, reason):
                    yield from self._node(place, end, start)

    def _despite(self, attempt: Attempt, node: Node, fault: str | None) -> Iterator[Attempt]:
        """The attempt with this fault, unless that makes too many."""
        if not fault:
            yield attempt
        elif len(attempt.faults) < self._allowed:
            yield replace(attempt, faults=(*attempt.faults, Fault(node, fault)))


def behind_identities(scope: Scope, name: str) -> str:
    while (node := scope.home(name).producers.get(name)) and node.op == "Identity":
        scope, name = node.scope, node.input(0)
    return name
