"""Find which run-time sizes may be 0 in a model that still runs.

Some ops fail on an empty tensor: a Conv on an image without rows, or a Reshape whose -1 cannot be worked out. A size on
which such a node depends is never 0 in a run that succeeds, so a fold need not handle that case.
"""

from collections.abc import Iterable, Iterator
from weakref import WeakKeyDictionary

from normviz.graph.index import Node, Scope
from normviz.graph.inference.shapes import LAST_AXES_NORMS
from normviz.graph.sizes import Size, Unknown, covered_by, split

_POOLS = {"AveragePool", "MaxPool", "LpPool"}
_CONVS = {"Conv", "ConvInteger", "QLinearConv", "com.microsoft::FusedConv"}
_GROUP_NORMS = {"GroupNormalization", "com.microsoft::GroupNorm", "com.microsoft::SkipGroupNorm"}
_REQUIRED = WeakKeyDictionary[Scope, set[Unknown]]()


def possibly_zero(scope: Scope, sizes: Iterable[Size]) -> frozenset[Unknown]:
    """The factors of these sizes that may be 0 while the graph, and each graph around it, still runs."""
    return frozenset(unknown for unknown in _factors(sizes) if _may_be_zero(scope, unknown))


def _may_be_zero(scope: Scope, unknown: Unknown) -> bool:
    if _is_required(scope, unknown):
        return False
    if unknown.covers:
        return bool(possibly_zero(scope, unknown.covers))
    if unknown.terms and unknown.is_positive and all(term.coefficient > 0 for term in unknown.terms):
        return all(any(_may_be_zero(scope, each) for each in term.unknowns) for term in unknown.terms)
    return True


def _is_required(scope: Scope, unknown: Unknown) -> bool:
    return unknown in _required_in(scope) or (scope.owner is not None and _is_required(scope.owner.scope, unknown))


def _required_in(scope: Scope) -> set[Unknown]:
    """The unknown sizes that must not be 0 if the scope's nodes are to run.

    The nodes of a called function count, since they always run. Those in the body of an If or a Loop may not run, so
    they do not count.
    """
    if scope not in _REQUIRED:
        live = [node for node in scope.nodes if node not in scope.dead]
        own = set(_factors(each for node in live for size in _required_by(node) for each in (size, *covered_by(size))))
        _REQUIRED[scope] = required = own.union(*(_required_in(node.callee) for node in live if node.callee))
        for node in live:  # A Reshape keeps the number of elements, whatever sizes it makes of them.
            if (
                node.op == "Reshape"
                and (shape := node.fact(0).shape)
                and 0 not in shape
                and not possibly_zero(scope, shape)
            ):
                required.update(_factors(node.result.shape or ()))
    return _REQUIRED[scope]


def _factors(sizes: Iterable[Size]) -> Iterator[Unknown]:
    return (unknown for size in sizes for unknown in split(size)[1])


def _required_by(node: Node) -> tuple[Size, ...]:
    """The sizes that must not be 0 if ONNX Runtime is to run this node."""
    operand, result = node.fact(0).shape or (), node.result.shape or ()
    target = (node.fact(1).entries or []) if node.op == "Reshape" and not node.attribute("allowzero") else []
    if -1 in target and len(target) == len(result):
        return tuple(size for size, entry in zip(result, target, strict=True) if entry != -1)
    if node.op in _POOLS:
        return operand[1:]
    if node.op in _CONVS:
        return (*result[2:], *(() if _may_slide_over_padding_alone(node) else operand[2:]))
    if node.op in LAST_AXES_NORMS:
        return operand[node.attribute("axis", -1) :]
    return operand if node.op in _GROUP_NORMS else ()


def _may_slide_over_padding_alone(conv: Node) -> bool:
    """Whether a Conv's padding may be as wide as its kernel, so that it has a result even on an empty image."""
    pads = conv.attribute("pads", [])
    kernel = (conv.fact(3 if conv.op == "QLinearConv" else 1).shape or ())[2:]
    totals = [first + last for first, last in zip(pads, pads[len(pads) // 2 :], strict=False)]
    if len(kernel) != len(totals):
        return any(pads)
    return any(not isinstance(size, int) or total >= size for size, total in zip(kernel, totals, strict=True))
