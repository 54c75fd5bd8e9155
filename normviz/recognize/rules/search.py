"""Find the matches of one rule in a model, and the near misses."""

from collections.abc import Iterator
from dataclasses import replace

from normviz.files.weights import Weights
from normviz.graph.index import Node, Scope
from normviz.graph.liveness import removed_with
from normviz.recognize.finding import Code, Finding, Refusal
from normviz.recognize.meaning import Kind, Meaning
from normviz.recognize.rules.binding import Binding
from normviz.recognize.rules.matching import Attempt, Matcher
from normviz.recognize.rules.rule import Rule
from normviz.recognize.rules.syntax import op_of

_LONG = 4
"""A pattern of this many nodes is still recognizable with two faults."""
_REORDERED = "The model may multiply or add in another order, which takes a rule of its own."


def recognize_rule(main: Scope, weights: Weights, rule: Rule) -> list[Finding]:
    ends = [node for node in main.walk() if node.output and not node.result.constant]
    exact = Matcher(rule.pattern)
    findings = list(filter(None, (_finding(rule, weights, exact.ending_at(end)) for end in ends)))
    matched = {node for finding in findings if finding.binding for node in finding.binding.nodes}
    return [*findings, *_near_misses(rule, [end for end in ends if end not in matched], matched)]


def _finding(rule: Rule, weights: Weights, attempts: Iterator[Attempt]) -> Finding | None:
    """Of the ways in which the pattern lies over the nodes, the first that passes `where`."""
    refused = None
    for attempt in attempts:
        nodes = tuple(attempt.nodes[place] for place in range(len(rule.pattern.nodes)))
        binding, end = Binding(attempt.tensors, attempt.attributes, nodes, weights), nodes[-1]
        inputs = [attempt.tensors[name] for name in rule.pattern.inputs]
        data = [name for name in inputs if end.scope.fact(name).is_data]
        if not data or any(end.scope.producers.get(name) in nodes for name in inputs):
            continue
        if (refusal := _refusal(rule, binding)) is None:
            return Finding(
                end, data[0], end, removed_with([end], inputs), Meaning(Kind.RULE), rule=rule, binding=binding
            )
        refused = refused or replace(
            Finding.refused(Kind.RULE, end, data[0], nodes, refusal), rule=rule, binding=binding
        )
    return refused


def _refusal(rule: Rule, binding: Binding) -> Refusal | None:
    end = binding.nodes[-1]
    if name := next(filter(end.scope.is_read, end.outputs[1:]), None):
        return Refusal(Code.SHARED_TENSOR, end, f"The model also reads '{name}' of {end}, and a rule has one output.")
    if (where := rule.where) is None:
        return None
    with rule.blamed("where="):
        answer = binding.call(where, binding.arguments(where))
        if binding.call(lambda: bool(answer), {}):
            return None
    said = "returns None" if answer is None else "says no"
    return Refusal(Code.NEAR_MISS, end, f"The nodes up to {end} match, but where= {said}.")


def _near_misses(rule: Rule, ends: list[Node], matched: set[Node]) -> Iterator[Finding]:
    """Of those that share a node, the nearest. None lies within a match."""
    size, ops = len(rule.pattern.nodes), {op_of(node) for node in rule.pattern.nodes}
    matcher, taken = Matcher(rule.pattern, 2 if size >= _LONG else 1), set[Node]()
    near = [
        (attempt, end)
        for end in ends
        if end.op in ops or any(source.op in ops for source in end.sources)
        for attempt in matcher.ending_at(end)
        if attempt.faults and _is_near(attempt, size) and matched.isdisjoint(attempt.nodes.values())
    ]
    for attempt, end in sorted(near, key=lambda each: (-len(each[0].nodes), len(each[0].faults), -each[1].order)):
        nodes = {end, *attempt.nodes.values(), *(fault.node for fault in attempt.faults)}
        if taken.isdisjoint(nodes):
            taken |= nodes
            reason = " ".join(fault.reason for fault in attempt.faults)
            if _may_be_reordered(rule, attempt):
                reason = f"{_REORDERED} {reason}"
            refusal = Refusal(Code.NEAR_MISS, attempt.faults[0].node, reason)
            x = min(nodes, key=lambda node: node.order).input(0)
            yield replace(Finding.refused(Kind.RULE, end, x, nodes, refusal), rule=rule)


def _may_be_reordered(rule: Rule, attempt: Attempt) -> bool:
    """Whether the pattern ends in two Muls or two Adds, and so does the model, which yet seems to lack the last."""
    last, end = rule.pattern.nodes[-1], attempt.faults[0].node
    lacks_last = len(rule.pattern.nodes) - 1 not in attempt.nodes and end.op == op_of(last)
    return lacks_last and end.op in ("Mul", "Add") and any(source.op == end.op for source in end.sources)


def _is_near(attempt: Attempt, size: int) -> bool:
    """Most of the pattern's ops must be there. Half will do if they also share a tensor as the pattern's do."""
    found = 2 * len(attempt.nodes)
    return found > size or (found == size and attempt.repeats > 0)
