"""Refusals that several recognizers share."""

import math

import numpy as np
from onnx import TensorProto

from normviz.graph.facts import ROUNDING
from normviz.graph.index import Node
from normviz.graph.layout import origin
from normviz.graph.liveness import needed_for
from normviz.graph.sizes import Shape, Symbolic, describe, quotient, static
from normviz.rewrite.finding import Code, Finding, Refusal, Setting
from normviz.rewrite.lost_shapes import as_override, unequal_sizes, unknown_shape

QUANTIZERS = {
    f"{domain}{op}"
    for domain in ("", "com.microsoft::")
    for op in ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")
}


def not_constant(node: Node, name: str, role: str) -> Refusal:
    source = origin(node.scope, name)
    home = node.scope.home(source)
    why = "is computed at run time."
    setting: Setting | None = None
    if source in home.initializers and source in home.inputs:
        why = "is also an input of the model, so a caller can override it. Export without keep_initializers_as_inputs."
    elif source in home.initializers and source in home.used_in_training:
        why = "is updated by the model's training graph."
    elif home.fact(source).value is not None and not home.fact(source).constant:
        why, setting = "depends on dynamic sizes. Fix them with shapes=.", "shapes"
    elif home.fact(source).numbers is not None:
        why = "is not one finite number."
    elif home.fact(source).is_fixed:
        why = "is not at hand: it is quantized, too large or in a missing file, or takes too much to work out."
    return Refusal(Code.NOT_CONSTANT, node, f"{node} needs a constant {role}, but '{source}' {why}", setting)


def foreign(node: Node) -> Refusal:
    if node.op in QUANTIZERS:
        reason = (
            f"{node} quantizes a tensor inside the chain, which the native op would not. Fold first, then quantize."
        )
        return Refusal(Code.QUANTIZED, node, reason)
    return Refusal(Code.FOREIGN_OP, node, f"{node} lies inside the chain and is no part of a normalization.")


def lost_in_reshape(node: Node, x: str, before: Shape) -> Refusal:
    """Why the elements of `x` cannot be followed through a Reshape."""
    after, whole = node.result.shape, node.scope.fact(x).shape or ()
    if node.op == "Reshape" and node.fact(1).value is None and not (after and static(after)):
        return not_constant(node, node.input(1), "target shape")
    if after is None:
        return unknown_shape(node, node.output)
    change = f"{node} turns {describe(before)} into {describe(after)}"
    in_grouping = _lost_in_grouping(node, x, whole, after, change) if before == whole else None
    if refusal := in_grouping or unequal_sizes(node, before, after):
        return refusal
    if static(whole) is None or static(after) is None:
        reason = f"{change}, and nothing proves that these sizes agree for every input."
        return Refusal(Code.UNKNOWN_SHAPE, node, f"{reason} Fix the dynamic ones with shapes=.", "shapes")
    return Refusal(Code.LAYOUT, node, f"{change}, which cuts across the axes of '{x}' {describe(whole)}.")


def _lost_in_grouping(node: Node, x: str, shape: Shape, grouped: Shape, change: str) -> Refusal | None:
    """The usual flaws of the Reshape that turns [N, C, …] into [N, groups, …]."""
    if shape and isinstance(shape[0], Symbolic) and grouped[:1] == (1,):
        hint = f"If the batch is always 1, say so with shapes={{{x!r}: {as_override((1, *shape[1:]))}}}."
        return Refusal(Code.BATCH_POOLED, node, f"{change}, so statistics are pooled over the batch. {hint}", "shapes")
    if len(shape) < 2 or len(grouped) < 2 or grouped[0] != shape[0] or not isinstance(grouped[1], int):
        return None
    if isinstance(shape[1], Symbolic):
        hint = f"Give it with shapes={{{x!r}: {as_override((shape[0], '<channels>', *shape[2:]))}}}."
        lost = unequal_sizes(node, shape[1:2], ())
        since = f" since {lost.node}" if lost else ""
        reason = f"{change}, but the number of channels is not known{since}. {hint}"
        return Refusal(Code.UNKNOWN_SHAPE, lost.node if lost else node, reason, "shapes")
    if quotient(shape[1], grouped[1]) is None:
        return Refusal(Code.LAYOUT, node, f"{change}: {grouped[1]} groups do not divide {shape[1]} channels.")
    return None


def require_removable(finding: Finding) -> None:
    """A fold that leaves the heart of its chain running would only add work."""
    scope, removed = finding.scope, set(finding.nodes)
    if finding.anchor in removed:
        return
    pending = [finding.anchor]
    inside = needed_for(scope, [finding.end.output], lambda name: scope.producers[name].order < finding.anchor.order)
    for node in pending:  # grows: a node may survive only because a later one does
        for name in node.outputs:
            survivors = [reader for reader in scope.readers.get(name, ()) if reader not in removed]
            outsider = next((reader for reader in survivors if reader not in inside), None)
            if outsider or name in scope.returned or name in finding.inputs:
                use = f"read by {outsider}" if outsider else "an output" if name in scope.returned else "the scale"
                reason = (
                    f"'{name}', inside the chain, is also {use}, so the chain would have to stay beside the new op."
                )
                raise Refusal(Code.SHARED_TENSOR, outsider or node, reason)
            pending += [reader for reader in survivors if reader not in pending]


def require_storable(finding: Finding) -> None:
    """An op's attributes are float32, whatever the type of its data."""
    for name, value in finding.meaning.attributes.items():
        with np.errstate(over="ignore", under="ignore"):
            stored = float(np.float32(value))
        if isinstance(value, float) and not math.isclose(stored, value, rel_tol=2 * ROUNDING[TensorProto.FLOAT]):
            reason = (
                f"The {name} at {finding.anchor} comes to {value:.3g}, "
                f"and {finding.kind} would store it in float32, as {stored:.3g}."
            )
            raise Refusal(Code.EPSILON if name == "epsilon" else Code.PRECISION, finding.anchor, reason)
