"""GroupNormalization: y = γ · (x − mean) / √(variance + ε) + β.

The statistics are taken per sample over each group of neighbouring channels with all later axes, and γ and β
hold one number per channel. Opset 21; version 18, whose γ is per group, is deprecated.
"""

import onnx_graphsurgeon as gs
from onnx import TensorProto

from normviz.folds.builder import Builder, Fold
from normviz.recognize.finding import Norm


def _build(builder: Builder, x: gs.Tensor) -> gs.Variable:
    if builder.norm.dtype == TensorProto.DOUBLE:
        return builder.native(x, stash_type=int(TensorProto.DOUBLE))  # The default would round x to float32.
    return builder.native(x)


def _summary(norm: Norm) -> str:
    groups = norm.attributes["num_groups"]
    return f"{groups} group{'s' * (groups != 1)}"


FOLD = Fold(lambda norm: 21, _summary, _build)
