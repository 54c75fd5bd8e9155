"""Recognize the nodes that change a tensor's number format, and those that compute on quantized values.

The integers of a quantized tensor are called its *codes*.
"""

from normviz.graph.facts import FLOATS
from normviz.graph.index import Node

QUANTIZERS = {
    f"{domain}{op}"
    for domain in ("", "com.microsoft::")
    for op in ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")
}

CLIPPING = ("Relu", "Clip")
"""The ops that a quantizer may drop, since the range of the next QuantizeLinear clips in the same way."""


def is_conversion(node: Node) -> bool:
    """Whether the node's first result is its first operand in another number format."""
    return node.op in QUANTIZERS or (node.op == "Cast" and {node.fact(0).dtype, node.result.dtype} <= FLOATS.keys())


def is_quantizer(node: Node) -> bool:
    """Whether the node turns floats into integer codes, with a scale and a zero point that it is given."""
    return node.proto.op_type == "QuantizeLinear"


def is_dequantizer(node: Node) -> bool:
    return node.proto.op_type == "DequantizeLinear"


def reads_codes(node: Node) -> bool:
    """Whether the node's first three operands are integer codes, their scale and their zero point."""
    op = node.proto.op_type
    return is_dequantizer(node) or op == "QGemm" or (op.startswith("QLinear") and op[7:] not in ("Concat", "Where"))


def rounds_to_codes(node: Node) -> bool:
    """Whether the node quantizes a tensor, or is an integer kernel."""
    return any(mark in node.op for mark in ("Quantize", "QLinear", "Integer", "QAttention", "QGemm"))


def works_on_codes(node: Node) -> bool:
    """Whether the node quantizes or dequantizes a tensor, or is an integer kernel."""
    return rounds_to_codes(node) or "quantize" in node.op


def is_quantized(node: Node) -> bool:
    """Whether the node works on integer codes, or multiplies floats with a weight that is packed into a few bits."""
    return works_on_codes(node) or any(mark in node.op for mark in ("NBits", "Bnb4"))
