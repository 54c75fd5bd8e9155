"""The refusals that the recognizers of norms and of LRN share."""

import math
from collections.abc import Mapping

import numpy as np
from onnx import TensorProto

from normviz.families.norms.codes import NormCode
from normviz.graph.facts import ROUNDING
from normviz.graph.index import Node
from normviz.graph.quantization import QUANTIZERS
from normviz.graph.sizes import Shape, Symbolic, describe, quotient, static
from normviz.rewrite.finding import Finding
from normviz.rewrite.lost_shapes import as_override, unequal_sizes, unknown_shape
from normviz.rewrite.reasons import FOLD_THE_FLOAT_MODEL, not_constant
from normviz.rewrite.refusal import Code, Refusal


def foreign(node: Node) -> Refusal:
    if node.op in QUANTIZERS:
        reason = f"{node} quantizes a tensor inside the chain, which the native op would not. {FOLD_THE_FLOAT_MODEL}"
        return Refusal(Code.QUANTIZED, node, reason)
    return Refusal(NormCode.FOREIGN_OP, node, f"{node} lies inside the chain and is no part of a normalization.")


def lost_in_reshape(node: Node, x: str, before: Shape) -> Refusal:
    """The refusal for a Reshape through which the elements of `x` cannot be followed. `before` is its input's shape."""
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
    return Refusal(NormCode.LAYOUT, node, f"{change}, which cuts across the axes of '{x}' {describe(whole)}.")


def _lost_in_grouping(node: Node, x: str, shape: Shape, grouped: Shape, change: str) -> Refusal | None:
    """The refusal for a Reshape from [N, C, …] to [N, groups, …] that has one of the usual flaws, or else None."""
    if shape and isinstance(shape[0], Symbolic) and grouped[:1] == (1,):
        hint = f"If the batch is always 1, say so with shapes={{{x!r}: {as_override((1, *shape[1:]))}}}."
        return Refusal(
            NormCode.BATCH_POOLED, node, f"{change}, so statistics are pooled over the batch. {hint}", "shapes"
        )
    if len(shape) < 2 or len(grouped) < 2 or grouped[0] != shape[0] or not isinstance(grouped[1], int):
        return None
    if isinstance(shape[1], Symbolic):
        hint = f"Give it with shapes={{{x!r}: {as_override((shape[0], '<channels>', *shape[2:]))}}}."
        lost = unequal_sizes(node, shape[1:2], ())
        since = f" since {lost.node}" if lost else ""
        reason = f"{change}, but the number of channels is not known{since}. {hint}"
        return Refusal(Code.UNKNOWN_SHAPE, lost.node if lost else node, reason, "shapes")
    if quotient(shape[1], grouped[1]) is None:
        return Refusal(NormCode.LAYOUT, node, f"{change}: {grouped[1]} groups do not divide {shape[1]} channels.")
    return None


def require_storable(finding: Finding, attributes: Mapping[str, int | float]) -> None:
    """Raise a `Refusal` if a float attribute would lose its value in float32.

    ONNX stores an op's float attributes in float32, whatever the type of its data.
    """
    for name, value in attributes.items():
        with np.errstate(over="ignore", under="ignore"):
            stored = float(np.float32(value))
        if isinstance(value, float) and not math.isclose(stored, value, rel_tol=2 * ROUNDING[TensorProto.FLOAT]):
            reason = (
                f"The {name} at {finding.anchor} comes to {value:.3g}, "
                f"and {finding.kind} would store it in float32, as {stored:.3g}."
            )
            raise Refusal(NormCode.EPSILON if name == "epsilon" else Code.PRECISION, finding.anchor, reason)
