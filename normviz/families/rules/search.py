"""Find the matches of one rule in a model, and the near misses."""

import heapq
import inspect
from collections.abc import Iterator
from typing import NamedTuple

from normviz.families.rules.attempt import Attempt
from normviz.families.rules.binding import Binding
from normviz.families.rules.finding import NEAR_MISS, Occurrence
from normviz.families.rules.matching import Matcher
from normviz.families.rules.rule import Rule
from normviz.families.rules.sharing import Sharing
from normviz.families.rules.syntax import op_of
from normviz.files.weights import Weights
from normviz.graph.index import Node
from normviz.graph.loaded import LoadedModel
from normviz.rewrite.refusal import Code, Refusal

_LONG = 4
"""The number of nodes from which a pattern is still recognizable with two mismatches, and not only with one."""
_REORDERED = "The model may multiply or add in another order, which takes a rule of its own."


class _NearMiss(NamedTuple):
    rank: tuple[int, int, int, int]
    """The sort key among near misses. The one that is nearest to the pattern has the lowest."""
    end: Node
    attempt: Attempt

    @property
    def nodes(self) -> set[Node]:
        return {self.end, *self.attempt.nodes.values(), *(each.node for each in self.attempt.mismatches)}


def recognize_rule(rule: Rule, loaded: LoadedModel) -> list[Occurrence]:
    main, weights = loaded.main, loaded.model.weights
    ends = [node for node in main.walk() if node.output and not node.result.constant]
    last = op_of(rule.pattern.nodes[-1])
    sharing = Sharing(rule.pattern, inspect.signature(rule.where).parameters if rule.where else ())
    exact = Matcher(rule.pattern, sharing)
    with rule.blamed("before="):
        found = (_finding(rule, weights, _untangled(exact, end)) for end in ends if end.op == last)
        findings = list(filter(None, found))
    matched = {node for finding in findings if finding.binding for node in finding.binding.nodes}
    places = {end: place for place, end in enumerate(ends)}
    near = _near_misses(rule, [end for end in ends if end not in matched], matched)
    return sorted([*findings, *near], key=lambda finding: places[finding.anchor])


def _untangled(matcher: Matcher, end: Node) -> Iterator[Attempt]:
    """The attempts in which no input of the pattern is a result of its own nodes.

    An attempt that fails this may have been merged with others that pass, so the search starts over and keeps them
    apart.
    """
    attempts = matcher.ending_at(end)
    while attempt := next(attempts, None):
        if tangled := attempt.tangled:
            matcher.watch(tangled)
            attempts = matcher.ending_at(end)
        else:
            yield attempt


def _finding(rule: Rule, weights: Weights, attempts: Iterator[Attempt]) -> Occurrence | None:
    """The finding for the first attempt whose numbers agree with the rule's and that passes `where`.

    If every attempt is refused, the result is the first refusal as a finding. It is None if no attempt reads data.
    """
    refused = None
    for attempt in (each for each in attempts if each.has_data):
        nodes = tuple(attempt.nodes[place] for place in range(len(rule.pattern.nodes)))
        attributes = {name.removeprefix("@"): origin.value for name, origin in attempt.attributes.items()}
        binding, end = Binding(attempt.tensors, attributes, nodes, weights), nodes[-1]
        inputs = [attempt.tensors[name] for name in rule.pattern.inputs]
        x = next(name for name in inputs if end.scope.fact(name).is_data)
        if (refusal := _near_miss(attempt) if attempt.slight else _refusal(rule, binding)) is None:
            return Occurrence.found(end, dict.fromkeys([x, *inputs]), rule=rule, binding=binding)
        refused = refused or Occurrence.refused(end, x, nodes, refusal, rule=rule, binding=binding)
    return refused


def _near_miss(attempt: Attempt, *preface: str) -> Refusal:
    mismatches = attempt.mismatches + attempt.slight
    return Refusal(NEAR_MISS, mismatches[0].node, " ".join([*preface, *(each.reason for each in mismatches)]))


def _refusal(rule: Rule, binding: Binding) -> Refusal | None:
    end = binding.nodes[-1]
    if name := next(filter(end.scope.is_read, end.outputs[1:]), None):
        return Refusal(Code.SHARED_TENSOR, end, f"The model also reads '{name}' of {end}, and a rule has one output.")
    if (where := rule.where) is None:
        return None
    with rule.blamed("where="), binding.arguments_for(where) as arguments:
        answer = binding.call(where, arguments)
        if binding.call(lambda: bool(answer), {}):
            return None
    said = "returns None" if answer is None else "says no"
    return Refusal(NEAR_MISS, end, f"The nodes up to {end} match, but where= {said}.")


def _near_misses(rule: Rule, ends: list[Node], matched: set[Node]) -> Iterator[Occurrence]:
    """Yield the near misses of a rule. Of several that share a node only the nearest counts, and none is in a match."""
    size, ops = len(rule.pattern.nodes), {op_of(node) for node in rule.pattern.nodes}
    matcher = Matcher(rule.pattern, Sharing(rule.pattern), 2 if size >= _LONG else 1, matched)
    queue, taken = list[_NearMiss](), set[Node]()

    def offer(serial: int, end: Node) -> None:
        attempts = (each for each in matcher.ending_at(end) if each.mismatches and _is_near(each, size))
        if best := min(attempts, key=_distance, default=None):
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
        matcher.avoid(near.nodes)
        refusal = _near_miss(near.attempt, *([_REORDERED] if _may_be_reordered(rule, near.attempt) else []))
        x = min(near.nodes, key=lambda node: node.order).input(0)
        yield Occurrence.refused(near.end, x, near.nodes, refusal, rule=rule)


def _distance(attempt: Attempt) -> tuple[int, int]:
    return -len(attempt.nodes), len(attempt.mismatches)


def _may_be_reordered(rule: Rule, attempt: Attempt) -> bool:
    """Whether the pattern ends in two Muls or two Adds, and so does the model, which yet seems to lack the last."""
    last, end = rule.pattern.nodes[-1], attempt.mismatches[0].node
    lacks_last = len(rule.pattern.nodes) - 1 not in attempt.nodes and end.op == op_of(last)
    return lacks_last and end.op in ("Mul", "Add") and any(source.op == end.op for source in end.sources)


def _is_near(attempt: Attempt, size: int) -> bool:
    """Whether an attempt matches enough of a pattern of `size` nodes to be reported as a near miss.

    Most of the pattern's ops must be there. Half will do if they also share a tensor as the pattern's do.
    """
    found = 2 * len(attempt.nodes)
    return found > size or (found == size and attempt.has_repeat)
