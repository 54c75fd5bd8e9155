"""LRN: y = x / (bias + α · mean of x² over `size` neighbouring channels)^β, with zeros beyond the ends.

ONNX Runtime runs it on four dimensions, odd sizes and float32 or float16 only. Every opset has it.
"""

from onnx import TensorProto

from normviz.folds.builder import Fold
from normviz.graph.facts import type_name
from normviz.graph.opset import OLDEST
from normviz.recognize.finding import Code, Norm, Refusal


def _lowest_opset(norm: Norm) -> int:
    if (size := norm.attributes["size"]) % 2 == 0:
        reason = f"The window of {norm.anchor} spans {size} channels, and ONNX Runtime runs LRN with odd sizes only."
        raise Refusal(Code.RUNTIME, norm.anchor, reason)
    if norm.dtype not in (TensorProto.FLOAT, TensorProto.FLOAT16):
        raise Refusal(Code.RUNTIME, norm.anchor, f"ONNX Runtime has no LRN for {type_name(norm.dtype)}.")
    return OLDEST


FOLD = Fold(_lowest_opset, lambda norm: f"window of {norm.attributes['size']}")
