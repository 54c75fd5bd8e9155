"""Recognize a Softmax that is spelt out: exponentials over their sum, or the exponential of a log-softmax."""

from collections.abc import Iterator

from normviz.families.activations.finding import SpeltSoftmax
from normviz.graph.index import Node, Scope
from normviz.graph.layout import origin
from normviz.graph.sizes import broadcast
from normviz.rewrite.reasons import require_removable
from normviz.rewrite.refusal import Refusal

SOFTMAX_AXIS = "softmax-axis"
DENOMINATOR = "denominator"

ONE_AXIS_OPSET = 13
"""The first opset in which Softmax runs over one axis. Before it, the op runs over its axis and all later ones."""


def recognize_softmax(exp: Node) -> SpeltSoftmax | None:
    """The spelt-out Softmax whose Exp is this node, or its look-alike, or None if there is neither."""
    if exp.op != "Exp" or (parts := _of_quotient(exp) or _of_logarithm(exp)) is None:
        return None
    x, total, divisor, end = parts
    try:
        axis = _axis_of_sum(total, divisor)
        finding = SpeltSoftmax.found(end, [_unshifted(exp.scope, x, axis)], anchor=exp, axis=axis)
        require_removable(finding)
    except Refusal as refusal:
        return SpeltSoftmax.refused(exp, x, SpeltSoftmax.found(end, [x]).nodes_between, refusal)
    return finding


def shift_axes(node: Node) -> tuple[int, ...] | None:
    """The axes of the maximum, counted from the end, if the node computes x − max(x). Otherwise None."""
    if node.op != "Sub" or "axis" in node.attributes:
        return None
    maximum = node.scope.producers.get(origin(node.scope, node.input(1)))
    if maximum and maximum.op == "Max" and len(maximum.inputs) == 2:  # JAX starts its maximum from −∞.
        others = [name for name in maximum.inputs if node.scope.fact(name).uniform != float("-inf")]
        maximum = node.scope.producers.get(origin(node.scope, others[0])) if len(others) == 1 else None
    if maximum is None or maximum.op != "ReduceMax" or maximum.input(0) != node.input(0):
        return None
    return _axes_kept_in_place(maximum, node.input(1))


def _of_quotient(exp: Node) -> tuple[str, Node, str, Node] | None:
    """If the node is the Exp of exp(x) / sum(exp(x)), return x, the ReduceSum, the divisor and the last node."""
    scope = exp.scope
    for end, divisor in _divisions_of(exp):
        source = scope.producers.get(origin(scope, divisor))
        terms = [scope.producers.get(origin(scope, name)) for name in source.inputs] if source else []
        for total in (source, *(terms if source and source.op in ("Add", "Max", "Clip") else ())):
            if total and total.op == "ReduceSum" and total.input(0) == exp.output:
                return exp.input(0), total, divisor, end
    return None


def _divisions_of(exp: Node) -> Iterator[tuple[Node, str]]:
    scope = exp.scope
    for reader in scope.readers.get(exp.output, ()):
        others = [name for name in reader.inputs if name != exp.output]
        if reader.op == "Div" and others == [reader.input(1)]:
            yield reader, others[0]
        elif reader.op == "Mul" and others and (inverse := scope.producers.get(others[0])):
            is_one_over = inverse.op == "Div" and inverse.fact(0).uniform == 1 and inverse.fact(0).shape in ((), (1,))
            if inverse.op == "Reciprocal" or is_one_over:
                yield reader, inverse.inputs[-1]


def _of_logarithm(exp: Node) -> tuple[str, Node, str, Node] | None:
    """If the node is the Exp of exp(x − logsumexp(x)), return x, the reduction, what is subtracted, and the Exp."""
    scope, difference = exp.scope, exp.scope.producers.get(exp.input(0))
    if difference is None or difference.op != "Sub":
        return None
    total = scope.producers.get(origin(scope, difference.input(1)))
    if total is None or total.op != "ReduceLogSumExp" or total.input(0) != difference.input(0):
        return None
    return difference.input(0), total, difference.input(1), exp


def _axis_of_sum(total: Node, divisor: str) -> int:
    scope = total.scope
    if (source := scope.producers[origin(scope, divisor)]) is not total:
        raise Refusal(DENOMINATOR, source, f"{source} changes the sum before it divides, and Softmax does not.")
    if (axes := _axes_kept_in_place(total, divisor)) is None:
        reason = f"Nothing proves that each sum of {total} divides the very elements that it has added up."
        raise Refusal(SOFTMAX_AXIS, total, reason)
    if len(axes) != 1:
        raise Refusal(SOFTMAX_AXIS, total, f"{total} sums over {len(axes)} axes, and Softmax takes one.")
    return axes[0]


def _axes_kept_in_place(reduction: Node, result: str) -> tuple[int, ...] | None:
    """The axes of a reduction, counted from the end, or None unless `result` has the shape that keepdims=1 gives."""
    scope, shape, axes = reduction.scope, reduction.fact(0).shape, reduction.ints("axes", 1)
    if not shape or axes is None or (not axes and reduction.attribute("noop_with_empty_axes")):
        return None
    reduced = sorted({axis % len(shape) for axis in axes or range(len(shape))})
    kept = tuple(1 if axis in reduced else size for axis, size in enumerate(shape))
    is_in_place = broadcast(scope.fact(result).shape, (1,) * len(shape)) == kept
    return tuple(axis - len(shape) for axis in reduced) if is_in_place else None


def _unshifted(scope: Scope, x: str, axis: int) -> str:
    """The tensor z if `x` is z − max(z) along the axis, which has the same Softmax. Otherwise `x` itself."""
    node = scope.producers.get(x)
    return node.input(0) if node and axis in (shift_axes(node) or ()) else x
