"""How two nodes that correspond differ."""

from collections.abc import Iterator, Mapping
from itertools import zip_longest
from typing import Literal, NamedTuple

from normviz.align import digests
from normviz.align.pairing import Pairing
from normviz.align.side import Side, inner_scopes, results
from normviz.graph.defaults import default_of
from normviz.graph.index import Node
from normviz.graph.liveness import ScopedName
from normviz.graph.patch import Patch

_MAX_STEPS = 200
"""How many tensors `_comes_from` looks at before it gives up."""

OperandStatus = Literal["same", "replaced", "constant", "operand"]
"""How an operand of two paired nodes compares.

It is the "same", or is "replaced" because it comes from nodes that changed, or is another "constant", or is another
tensor altogether ("operand").
"""


class Alteration(NamedTuple):
    """One difference between a node of the first model and the corresponding node of the second."""

    what: Literal["attribute", "constant", "operand", "outputs", "type", "opset", "source"]
    """What differs. With "source" the two nodes are not paired, but produce the same output of their graphs."""
    before: Node
    after: Node
    attribute: str = ""
    position: int = 0


def alterations(pairing: Pairing, x: Node, raised: Mapping[Node, Patch]) -> list[Alteration]:
    """How a paired node differs from its partner.

    `raised` has the patches that convert the nodes of the model with the lower opset to the opset of the other.
    """
    y = pairing.partners[x]
    older, newer = (x, y) if x.scope.opset < y.scope.opset else (y, x)
    if found := list(_as_written(pairing, x, y)):
        return found
    is_redefined = x.scope.opset != y.scope.opset and older in raised and not _amounts_to(pairing, raised[older], newer)
    return [Alteration("opset", x, y)] if is_redefined else []


def _amounts_to(pairing: Pairing, patch: Patch, node: Node) -> bool:
    """Whether a patch is a single node with the same inputs and attributes as `node`, once defaults are filled in."""
    (proto, *others), side = patch.nodes, pairing.side_of(node.scope)
    attributes = ((each.name, digests.of_attribute(each, side.model.weights)) for each in proto.attribute)
    has_same_inputs = list(map(bool, proto.input)) == list(map(bool, node.inputs))
    return not others and has_same_inputs and all(value == _effective(side, node, name) for name, value in attributes)


def _as_written(pairing: Pairing, x: Node, y: Node) -> Iterator[Alteration]:
    """Yield the differences between two paired nodes in their attributes, operands and number of outputs."""
    not_default = {*pairing.a.attributes(x), *pairing.b.attributes(y)}
    for name in () if x.callee else sorted({*x.attributes, *y.attributes} - {*x.bodies, *y.bodies}):
        old, new = _effective(pairing.a, x, name), _effective(pairing.b, y, name)
        if old != new and (name in not_default or (old and new)):  # An opset may add one, or change its default.
            yield Alteration("attribute", x, y, name)
    for position, (first, second) in enumerate(zip_longest(pairing.a.operands[x], pairing.b.operands[y])):
        if (status := status_of(pairing, first, second)) == "constant" or status == "operand":
            yield Alteration(status, x, y, position=position)
    if _ends(x) != _ends(y):
        yield Alteration("outputs", x, y)


def status_of(pairing: Pairing, first: ScopedName | None, second: ScopedName | None) -> OperandStatus:
    a, b = pairing.a, pairing.b
    if first is None or second is None:
        return "same" if first == second else "operand"
    if pairing.counterpart(first) == second:
        return "same"
    lone = pairing.lone_sources(first, second)
    is_equal_constant = bool(lone) and a.constant(first) is not None and a.constant(first) == b.constant(second)
    if is_equal_constant or _are_twins(pairing, first, second):
        return "replaced" if lone else "same"
    if first in a.stored and lone and b.stored_behind(second):
        return "constant"
    if len(lone) == 2 or _comes_from(pairing, first, second) or _comes_from(pairing, second, first):
        return "replaced"
    return "constant" if first in a.stored and second in b.stored else "operand"


def _are_twins(pairing: Pairing, first: ScopedName, second: ScopedName) -> bool:
    """Whether two tensors are computed alike, as when an optimizer keeps one of several equal nodes."""
    a, b = pairing.a.values, pairing.b.values
    if first not in a or second not in b:
        return False
    in_a, in_b = pairing.counterpart(second), pairing.counterpart(first)
    return a[first] == b[second] or bool(in_a and a.get(in_a) == a[first]) or bool(in_b and b.get(in_b) == b[second])


def _comes_from(pairing: Pairing, tensor: ScopedName, other: ScopedName) -> bool:
    """Whether unpaired nodes compute `tensor` from the counterpart of `other`, as an added Cast does."""
    side, source, pending = pairing.side_of(tensor[0]), pairing.counterpart(other), [tensor]
    stored = pairing.side_of(other[0]).stored.get(other)
    for each in pending:
        if (node := side.producer(each)) and node not in pairing.partners and len(pending) < _MAX_STEPS:
            pending += filter(None, side.operands[node])
    return any(each == source or (stored and side.stored.get(each) == stored) for each in pending[1:])


def _effective(side: Side, node: Node, name: str) -> object:
    """The digest of a node's attribute, or of its default if the node leaves it out."""
    attribute = node.attributes.get(name) or default_of(node, name)
    return attribute and digests.of_attribute(attribute, side.model.weights)


def _ends(node: Node) -> object:
    """The number of a node's results, and the numbers of inputs and outputs of its bodies."""
    inner = {role: (len(scope.inputs), len(scope.outputs)) for role, scope in inner_scopes(node).items()}
    return len(list(results(node))), inner
