"""The ops that only ONNX Runtime's CUDA provider runs, spelt out in standard ones for every other provider.

As in `definitions.py`, everything comes from the node and nothing from the proof of a fold. The variance is taken in
two passes, unlike the kernel's.
"""

from onnx import TensorProto

from normviz.graph.facts import widened
from normviz.graph.index import Node
from normviz.graph.writer import Tensor, Writer
from normviz.providers.catalogue import CUDA
from normviz.providers.definitions import InputAt, affine, standardized

NHWC_CONV = "com.microsoft::NhwcConv"

_GROUP_NORMS = ("com.microsoft::GroupNorm", "com.microsoft::SkipGroupNorm")


def owner_of(node: Node) -> str | None:
    """The only provider that runs the node, if the node can be spelt out for other providers, and otherwise None."""
    is_known = node.fact(1).rank if node.op == NHWC_CONV else node.op in _GROUP_NORMS and "groups" in node.attributes
    return CUDA if is_known and node.fact(0).dtype and node.input(1) else None


def spelt_out(writer: Writer, node: Node, x: Tensor, operand: InputAt) -> list[Tensor]:
    """Write standard nodes that compute a CUDA-only node, and return a tensor for each of its outputs."""
    return [_conv(writer, node, x, operand)] if node.op == NHWC_CONV else _group_norm(writer, node, x, operand)


def _conv(writer: Writer, node: Node, x: Tensor, operand: InputAt) -> Tensor:
    last, weight, bias = (node.fact(1).rank or 0) - 1, operand(1), operand(2)
    assert weight
    dtype = TensorProto.FLOAT if x.dtype == TensorProto.DOUBLE else x.dtype  # The runtime has no other Conv.
    images = [
        writer.node("Transpose", writer.cast(each, dtype), perm=[0, last, *range(1, last)]) for each in (x, weight)
    ]
    attributes = {name: node.attribute(name) for name in node.attributes}
    y = writer.node("Conv", *images, *([writer.cast(bias, dtype)] if bias else []), **attributes)
    return writer.node("Transpose", y, perm=[0, *range(2, last + 1), 1])


def _group_norm(writer: Writer, node: Node, x: Tensor, operand: InputAt) -> list[Tensor]:
    """Spell out a GroupNorm or SkipGroupNorm, and return its result and the sum that it normalizes.

    As in the kernel, the additions are in the input's type, and a 16-bit sum is normalized in float32.
    """
    is_last = node.attribute("channels_last", 1)
    per_channel = (-1,) if is_last else (-1, 1, 1)
    if skip := operand(3):
        per_sample = (0, 1, 1, -1) if is_last else (0, -1, 1, 1)
        x = writer.node("Add", x, writer.reshape(skip, per_sample) if node.fact(3).rank == 2 else skip)
    if bias := operand(4):
        x = writer.node("Add", x, writer.reshape(bias, per_channel))
    wide = writer.cast(x, widened(x.dtype))
    planes = writer.node("Transpose", wide, perm=[0, 3, 1, 2]) if is_last else wide
    rows = writer.reshape(planes, (0, node.attribute("groups"), -1))
    epsilon = writer.constant(node.attribute("epsilon", 1e-5), wide.dtype)
    core = writer.reshape_like(standardized(writer, rows, [2], epsilon), planes)
    y = affine(writer, core, operand(1), operand(2), (-1, 1, 1))
    if node.attribute("activation"):
        y = writer.node("Mul", y, writer.node("Sigmoid", y))
    return [writer.cast(writer.node("Transpose", y, perm=[0, 2, 3, 1]) if is_last else y, x.dtype), x]
