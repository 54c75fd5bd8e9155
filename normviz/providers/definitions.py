"""Norm ops spelt out by their definitions, from a node's own inputs and attributes.

These definitions stand in where ONNX Runtime cannot run a node, or cannot run it in float64. They use nothing from the
proof of a fold, so they can check that proof.
"""

from collections.abc import Callable, Sequence

import numpy as np
from onnx import TensorProto

from normviz.graph.index import Node
from normviz.graph.inference.shapes import is_aten_norm
from normviz.graph.sizes import split, static
from normviz.graph.writer import Tensor, Writer

InputAt = Callable[[int], Tensor | None]
"""A function that gives the node's input at a position, or None if the node has no such input."""

Definition = Callable[[Writer, Node, Tensor, InputAt], Tensor]


def definition_of(node: Node) -> Definition | None:
    """The function that spells out a norm op in plain ops, or None if there is none for this node."""
    if len(node.outputs) != 1 or not node.fact(0).dtype or not node.fact(0).rank:
        return None
    if is_aten_norm(node):
        return _aten if _aten_sizes(node) else None
    if node.op == "LRN" and not static((node.fact(0).shape or ())[1:2]):  # The channels must be known.
        return None
    return _DEFINITIONS.get(node.op)


def needs_stand_in(node: Node) -> bool:
    """Whether the node is one that ONNX Runtime cannot run, and that has a definition here to stand in for it."""
    if node.op == "LRN":
        is_unfit = node.fact(0).rank != 4 or node.attribute("size", 1) % 2 == 0
    else:
        is_unfit = is_aten_norm(node) or (node.op == "GroupNormalization" and node.scope.opset < 21)
    return is_unfit and definition_of(node) is not None


def _instance(writer: Writer, node: Node, x: Tensor, operand: InputAt) -> Tensor:
    core = standardized(writer, x, range(2, node.fact(0).rank or 0), _epsilon(writer, node, x))
    return affine(writer, core, operand(1), operand(2), _per_channel(node))


def _group(writer: Writer, node: Node, x: Tensor, operand: InputAt) -> Tensor:
    groups = node.attribute("num_groups")
    rows = standardized(writer, writer.reshape(x, (0, groups, -1)), [2], _epsilon(writer, node, x))
    if node.scope.opset < 21 and node.fact(1).shape == (groups,):
        return writer.reshape_like(affine(writer, rows, operand(1), operand(2), (-1, 1)), x)
    return affine(writer, writer.reshape_like(rows, x), operand(1), operand(2), _per_channel(node))


def _last_axes(writer: Writer, node: Node, x: Tensor, operand: InputAt) -> Tensor:
    rank = node.fact(0).rank or 0
    axes = range(node.attribute("axis", -1) % rank, rank)
    core = standardized(writer, x, axes, _epsilon(writer, node, x), centred=node.op == "LayerNormalization")
    return affine(writer, core, operand(1), operand(2))


def _mean_variance(writer: Writer, node: Node, x: Tensor, operand: InputAt) -> Tensor:
    return standardized(writer, x, node.attribute("axes", [0, 2, 3]), writer.constant(0, x.dtype))


def _lrn(writer: Writer, node: Node, x: Tensor, operand: InputAt) -> Tensor:
    """Spell out an LRN. The sums over its channel windows are computed as a product with a band matrix."""
    size, channels = node.attribute("size"), np.arange(split((node.fact(0).shape or ())[1])[0])
    offsets = channels[None] - channels[:, None]
    band = ((offsets >= -((size - 1) // 2)) & (offsets <= size // 2)) * node.attribute("alpha", 1e-4) / size
    squares = writer.reshape(writer.node("Mul", x, x), (0, 0, -1))
    sums = writer.reshape_like(writer.node("MatMul", writer.constant(band, x.dtype), squares), x)
    base = writer.node("Add", sums, writer.constant(node.attribute("bias", 1.0), x.dtype))
    return writer.node("Div", x, writer.node("Pow", base, writer.constant(node.attribute("beta", 0.75), x.dtype)))


def _aten(writer: Writer, node: Node, x: Tensor, operand: InputAt) -> Tensor:
    """Spell out an ATen layer_norm or group_norm.

    Its inputs are (x, sizes, weight, bias, eps), or else (x, weight, bias) with the rest as attributes.
    """
    sizes, rank = _aten_sizes(node), node.fact(0).rank or 0
    if node.fact(1).dtype == TensorProto.INT64 and (given := operand(4)):
        scale, bias, epsilon = operand(2), operand(3), writer.cast(given, x.dtype)
    else:
        scale, bias, epsilon = operand(1), operand(2), _epsilon(writer, node, x, "eps")
    if node.attribute("operator") == "layer_norm":
        return affine(writer, standardized(writer, x, range(rank - len(sizes), rank), epsilon), scale, bias)
    rows = standardized(writer, writer.reshape(x, (0, sizes[0], -1)), [2], epsilon)
    return affine(writer, writer.reshape_like(rows, x), scale, bias, _per_channel(node))


def _aten_sizes(node: Node) -> list[int]:
    """The number of groups of an ATen group_norm, as a list of one, or the normalized shape of a layer_norm."""
    sizes = node.attribute("num_groups") or node.attribute("normalized_shape") or node.fact(1).ints or []
    return sizes if isinstance(sizes, list) else [sizes]


def _epsilon(writer: Writer, node: Node, x: Tensor, attribute: str = "epsilon") -> Tensor:
    return writer.constant(node.attribute(attribute, 1e-5), x.dtype)


def _per_channel(node: Node) -> tuple[int, ...]:
    return (-1, *[1] * ((node.fact(0).rank or 0) - 2))


def standardized(writer: Writer, x: Tensor, axes: Sequence[int], epsilon: Tensor, *, centred: bool = True) -> Tensor:
    """Write (x − mean) / √(variance + ε) over these axes. Unless `centred`, the mean is taken to be 0."""
    if centred:
        x = writer.node("Sub", x, writer.reduce("ReduceMean", x, list(axes)))
    variance = writer.reduce("ReduceMean", writer.node("Mul", x, x), list(axes))
    return writer.node("Div", x, writer.node("Sqrt", writer.node("Add", variance, epsilon)))


def affine(writer: Writer, x: Tensor, scale: Tensor | None, bias: Tensor | None, shape: Sequence[int] = ()) -> Tensor:
    """Write x · scale + bias, leaving out either that is None. Both are first reshaped to `shape`, if it is given."""
    for op, weight in (("Mul", scale), ("Add", bias)):
        if weight:
            weight = writer.cast(weight, x.dtype)
            x = writer.node(op, x, writer.reshape(weight, shape) if shape else weight)
    return x


_DEFINITIONS: dict[str, Definition] = {
    "GroupNormalization": _group,
    "InstanceNormalization": _instance,
    "LayerNormalization": _last_axes,
    "LRN": _lrn,
    "MeanVarianceNormalization": _mean_variance,
    "RMSNormalization": _last_axes,
}
