"""Search a model for activations that are spelt out."""

import heapq
from collections.abc import Iterator
from dataclasses import replace

from normviz.families.activations.algebra import X, is_elementwise, result_of, terms_of
from normviz.families.activations.finding import NEAR, Activation
from normviz.families.activations.gates import gated
from normviz.families.activations.l2_norm import scaled_l2_norms
from normviz.families.activations.softmax import recognize_softmax
from normviz.graph.facts import FLOATS
from normviz.graph.index import Node
from normviz.graph.loaded import LoadedModel
from normviz.graph.polynomial import Polynomial, atom
from normviz.rewrite.finding import Finding
from normviz.rewrite.reasons import require_removable
from normviz.rewrite.refusal import Refusal

OTHER_CONSTANT = "other-constant"

_CURVES = {"Erf", "Tanh", "Sigmoid", "HardSigmoid", "Clip", "Min", "Exp"}
"""Every spelling of a gate has one of these ops."""

_MAX_NODES = 24


def search(loaded: LoadedModel) -> Iterator[Finding]:
    claimed: set[Node] = set()
    for node in loaded.main.walk():
        is_live = node.result.is_data and not node.result.is_fixed and node not in node.scope.dead
        if node.op not in _CURVES or node in claimed or not is_live or node.result.dtype not in FLOATS:
            continue
        if (found := _activation(node) or recognize_softmax(node)) and claimed.isdisjoint(found.nodes):
            claimed.update(each for each in found.nodes if each.result.is_data)
            yield found
    yield from scaled_l2_norms(loaded)


def _activation(curve: Node) -> Activation | None:
    """The activation whose gate contains the node `curve`, or its look-alike, or None if there is neither."""
    readings = [each for x in _sources(curve) for each in _readings(curve, x)]
    if not readings:
        return None
    best = min(readings, key=lambda each: (_is_far(each), each.gain != 1, bool(each.furthest_off), each.end.order))
    try:
        if _is_far(best):
            raise Refusal(OTHER_CONSTANT, curve, f"The nodes around {curve} are another function. {best.difference}")
        require_removable(best)
    except Refusal as refusal:
        return Activation.refused(curve, best.x, best.nodes_between, refusal, gated=best.gated)
    # Of two overlapping matches the one with the earlier anchor is accepted, so this one must precede an inner Clip.
    return replace(best, anchor=next(node for node in best.nodes if node.result.is_data))


def _is_far(reading: Activation) -> bool:
    return any(number.error > NEAR for number in reading.gated.numbers)


def _sources(curve: Node) -> list[str]:
    """The tensors from which elementwise nodes lead to this node, the nearest first."""
    scope, names = curve.scope, [curve.output]
    for name in names:
        if (node := scope.producers.get(name)) and is_elementwise(node) and len(names) < _MAX_NODES:
            names += [each for each in node.reads if scope.fact(each).is_data and each not in names]
    return names[1:]


def _readings(curve: Node, x: str) -> Iterator[Activation]:
    """Yield a finding for `curve` and for each later node whose result resembles an activation of `x`."""
    scope, known, behind = curve.scope, {x: atom(X)}, {curve.output}
    for node in _computed(curve, known):
        if node is curve or not behind.isdisjoint(node.inputs):
            behind.add(node.output)
            if node not in scope.dead and (function := gated(terms_of(known[node.output]))):
                yield Activation.found(node, [x], anchor=curve, gated=function)


def _computed(curve: Node, known: dict[str, Polynomial]) -> Iterator[Node]:
    """Yield in order the nodes that compute a function of the known tensor alone, and add each result to `known`."""
    scope = curve.scope
    waiting = sorted(reader.order for name in known for reader in scope.readers.get(name, ()))
    while waiting and len(known) < _MAX_NODES:
        node = scope.nodes[heapq.heappop(waiting)]
        if node.output not in known and is_elementwise(node) and (value := result_of(node, known)):
            known[node.output] = value
            for reader in scope.readers.get(node.output, ()):
                heapq.heappush(waiting, reader.order)
            yield node
