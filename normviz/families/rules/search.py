"""Find the matches of one rule in a model, and list them with its near misses."""

import inspect
from collections.abc import Iterator

from normviz.families.rules.attempt import Attempt
from normviz.families.rules.binding import Binding
from normviz.families.rules.finding import NEAR_MISS, Occurrence
from normviz.families.rules.matching import Matcher
from normviz.families.rules.near_misses import near_misses, refusal_of
from normviz.families.rules.rule import Rule
from normviz.families.rules.sharing import Sharing
from normviz.files.weights import Weights
from normviz.graph.index import Node, op_name
from normviz.graph.loaded import LoadedModel
from normviz.rewrite.refusal import Code, Refusal


def recognize_rule(rule: Rule, loaded: LoadedModel) -> list[Occurrence]:
    main, weights = loaded.main, loaded.model.weights
    ends = [node for node in main.walk() if node.output and not node.result.constant]
    last = op_name(rule.pattern.nodes[-1])
    sharing = Sharing(rule.pattern, inspect.signature(rule.where).parameters if rule.where else ())
    exact = Matcher(rule.pattern, sharing)
    with rule.blamed("before="):
        found = (_finding(rule, weights, _untangled(exact, end)) for end in ends if end.op == last)
        findings = list(filter(None, found))
    matched = {node for finding in findings if finding.binding for node in finding.binding.nodes}
    places = {end: place for place, end in enumerate(ends)}
    near = near_misses(rule, main, [end for end in ends if end not in matched], matched)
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
        if (refusal := refusal_of(attempt) if attempt.slight else _refusal(rule, binding)) is None:
            return Occurrence.found(end, dict.fromkeys([x, *inputs]), rule=rule, binding=binding)
        refused = refused or Occurrence.refused(end, x, nodes, refusal, rule=rule, binding=binding)
    return refused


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
    said = "returns None" if answer is None else "returns false"
    return Refusal(NEAR_MISS, end, f"The nodes up to {end} match, but where= {said}.")
