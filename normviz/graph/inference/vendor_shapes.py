"""The types and shapes of the outputs of ONNX Runtime's common `com.microsoft` ops, which onnx does not know.

Each rule gives facts for the first few outputs. Caches and other optional outputs are mostly left unknown.
"""

from collections.abc import Callable

from onnx import TensorProto

from normviz.graph.facts import UNKNOWN, Fact
from normviz.graph.index import Node
from normviz.graph.inference.sliding import places_of_window
from normviz.graph.sizes import Shape, Size, broadcast, fresh, matrix_product, product, quotient, static


def _like_input(node: Node) -> list[Fact]:
    return [node.fact(0).without_value()]


def _with_skip(node: Node) -> list[Fact]:
    """The facts of a Skip norm's outputs: the result, two statistics (not in SkipGroupNorm) and the residual sum."""
    (x,) = _like_input(node)
    return [x, x] if node.op.endswith("GroupNorm") else [x, UNKNOWN, UNKNOWN, x]


def _with_last_axis(x: Fact, size: Size | None, dtype: int = 0) -> list[Fact]:
    return [Fact(dtype or x.dtype, (*x.shape[:-1], size or fresh()) if x.shape else None)]


def _last_size(fact: Fact) -> Size | None:
    return fact.shape[-1] if fact.shape else None


def _split_gelu(node: Node) -> list[Fact]:
    width = _last_size(node.fact(1))
    return _with_last_axis(node.fact(0), width and quotient(width, 2))


def _embed(node: Node) -> list[Fact]:
    ids, words = node.fact(0).shape or (fresh(), fresh()), node.fact(2)
    y = Fact(words.dtype, (*ids, _last_size(words) or fresh()))
    return [y, Fact(TensorProto.INT32, ids[:1]), y]


def _attention(node: Node) -> list[Fact]:
    """The fact of the result of Attention or QAttention, whose weights hold the Q, K and V projections side by side."""
    sizes, width = node.attribute("qkv_hidden_sizes"), _last_size(node.fact(2)) or _last_size(node.fact(1))
    return _with_last_axis(node.fact(0), sizes[2] if sizes else width and quotient(width, 3), node.fact(2).dtype)


def _multi_head_attention(node: Node) -> list[Fact]:
    """The fact of the result of a MultiHeadAttention.

    Operands of rank 3 are [batch, tokens, width]. In those of a higher rank the heads have an axis of their own.
    """
    query, values = node.fact(0), next(node.fact(k) for k in (2, 1, 0) if node.input(k))
    width = None
    if values.shape:
        width = values.shape[-1] if values.rank == 3 else product([node.attribute("num_heads"), values.shape[-1]])
    return [Fact(query.dtype, (*(query.shape or (fresh(), fresh()))[:2], width or fresh()))]


def _group_query_attention(node: Node) -> list[Fact]:
    """The fact of the result of a GroupQueryAttention. Without a key input, the query holds Q, K and V packed."""
    query, heads, width = node.fact(0), node.attribute("num_heads"), _last_size(node.fact(0))
    if width and not node.input(1):
        head = quotient(width, heads + 2 * node.attribute("kv_num_heads"))
        width = head and product([heads, head])
    return _with_last_axis(query, width)


def _fused_matmul(node: Node) -> list[Fact]:
    def operand(position: int, letter: str) -> Shape | None:
        shape = node.fact(position).shape
        if shape and node.attribute(f"transBatch{letter}"):
            shape = (*shape[1:-1], shape[0], shape[-1])
        return (*shape[:-2], *shape[-2:][::-1]) if shape and node.attribute(f"trans{letter}") else shape

    return [Fact(node.fact(0).dtype, matrix_product(operand(0, "A"), operand(1, "B")))]


def _quantized_matmul(node: Node) -> list[Fact]:
    """The fact of the result of a quantized matrix product, which has the type of the scale."""
    return [Fact(node.fact(2).dtype, matrix_product(node.fact(0).shape, node.fact(1).shape))]


def _packed_matmul(node: Node) -> list[Fact]:
    return _with_last_axis(node.fact(0), node.attribute("N") if node.attribute("transB", 1) else node.attribute("K"))


def _conv(node: Node) -> list[Fact]:
    x, weight = node.fact(0), node.fact(1).shape
    if not weight:
        return [Fact(x.dtype)]
    shape, is_last = x.shape or tuple(fresh() for _ in weight), "Nhwc" in node.op
    axes = slice(1, -1) if is_last else slice(2, None)
    spatial = [_convolved(node, axis, size, weight[axes]) for axis, size in enumerate(shape[axes])]
    return [Fact(x.dtype, (shape[0], *spatial, weight[0]) if is_last else (shape[0], weight[0], *spatial))]


def _convolved(node: Node, axis: int, size: Size, kernel: Shape) -> Size:
    if not (widths := static(kernel)) or (places := places_of_window(node, axis, size, widths)) is None:
        return fresh()
    stride = node.attribute("strides", [1] * len(kernel))[axis]
    return (places - 1) // stride + 1 if isinstance(places, int) else places if stride == 1 else fresh()


def _gather_quantized(node: Node) -> list[Fact]:
    """The fact of the result of a GatherBlockQuantized. In uint8 data, a byte may pack several last-axis elements."""
    data, indices, dtype = node.fact(0), node.fact(1).shape, node.fact(2).dtype
    if not data.shape or indices is None:
        return [Fact(dtype)]
    packed = 8 // node.attribute("bits", 4) if data.dtype == TensorProto.UINT8 else 1
    shape = (*data.shape[:-1], product([data.shape[-1], packed]))
    axis = node.attribute("gather_axis", 0) % len(shape)
    return [Fact(dtype, (*shape[:axis], *indices, *shape[axis + 1 :]))]


_RULES: dict[str, Callable[[Node], list[Fact]]] = {
    **dict.fromkeys(("Gelu", "FastGelu", "BiasGelu", "QuickGelu", "BiasAdd", "BiasSoftmax"), _like_input),
    **dict.fromkeys(("GroupNorm", "RotaryEmbedding", "MoE", "QMoE"), _like_input),
    **dict.fromkeys(("QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax"), _like_input),
    **dict.fromkeys(("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", "SkipGroupNorm"), _with_skip),
    **dict.fromkeys(("Attention", "QAttention"), _attention),
    **dict.fromkeys(("FusedMatMul", "FusedGemm", "GemmFastGelu"), _fused_matmul),
    **dict.fromkeys(("DynamicQuantizeMatMul", "MatMulIntegerToFloat"), _quantized_matmul),
    **dict.fromkeys(("MatMulNBits", "MatMulBnb4"), _packed_matmul),
    **dict.fromkeys(("FusedConv", "NhwcConv"), _conv),
    **dict.fromkeys(
        ("QLinearAdd", "QLinearMul"),
        lambda node: [Fact(node.fact(0).dtype, broadcast(node.fact(0).shape, node.fact(3).shape))],
    ),
    "BiasSplitGelu": _split_gelu,
    "DequantizeLinear": lambda node: [Fact(node.fact(1).dtype, node.fact(0).shape)],
    "EmbedLayerNormalization": _embed,
    "GatherBlockQuantized": _gather_quantized,
    "GroupQueryAttention": _group_query_attention,
    "MultiHeadAttention": _multi_head_attention,
    "QuantizeLinear": lambda node: [
        Fact(node.fact(2).dtype if node.input(2) else TensorProto.UINT8, node.fact(0).shape)
    ],
}
VENDOR_RULES = {f"com.microsoft::{op}": rule for op, rule in _RULES.items()}
