"""The scores of an attention op, which are no tensor of the model, although a kernel may hold them in float16."""

from collections.abc import Callable

from onnx import TensorProto

from normviz.graph.index import Node
from normviz.graph.writer import Tensor, Writer

_LAYOUTS = {
    "Attention": ("q_num_heads", "kv_num_heads", 4),
    "com.microsoft::MultiHeadAttention": ("num_heads", "num_heads", 6),
}
"""For each op, its attributes for the heads of the queries and of the keys, and the position of its cache of keys."""


def scores_of(writer: Writer, node: Node, operand: Callable[[int], Tensor]) -> Tensor | None:
    """The scaled products of the queries and the keys in some order, or None if the node is no attention op.

    `operand` gives an input of the node in float32.
    """
    if node.op not in _LAYOUTS or not node.input(1) or not {node.fact(0).rank, node.fact(1).rank} <= {3, 4}:
        return None
    *attributes, cache = _LAYOUTS[node.op]
    q, k = (_by_head(writer, node, operand, position, name) for position, name in enumerate(attributes))
    if node.input(cache):
        k = writer.node("Concat", operand(cache), k, axis=2)
    sizes = writer.node("Shape", k, dtype=TensorProto.INT64)
    # The heads that share their keys become further queries of one head.
    grouped = writer.node("Add", writer.node("Mul", sizes, _vector(writer, 0, 1, 0, 1)), _vector(writer, 0, 0, -1, 0))
    products = writer.node("MatMul", writer.node("Reshape", q, grouped), writer.node("Transpose", k, perm=[0, 1, 3, 2]))
    if scale := node.attribute("scale"):
        return writer.node("Mul", products, writer.constant(scale, products.dtype))
    width = writer.cast(writer.node("Gather", sizes, _vector(writer, 3)), products.dtype)
    return writer.node("Div", products, writer.node("Sqrt", width))


def _by_head(writer: Writer, node: Node, operand: Callable[[int], Tensor], position: int, heads: str) -> Tensor:
    """An input as [batch, heads, tokens, size of a head]."""
    if node.fact(position).rank == 4:
        return operand(position)
    split = writer.reshape(operand(position), (0, 0, node.attribute(heads), -1))
    return writer.node("Transpose", split, perm=[0, 2, 1, 3])


def _vector(writer: Writer, *sizes: int) -> Tensor:
    return writer.constant(sizes, TensorProto.INT64)
