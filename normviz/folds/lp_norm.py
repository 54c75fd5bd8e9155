"""LpNormalization: y = c · x / ‖x‖, with the L1 or L2 norm along one axis.

It has no floor under the norm, so the fold is approximate. Every opset has it.
"""

import onnx_graphsurgeon as gs

from normviz.folds.builder import Builder, Fold
from normviz.model.opset import OLDEST


def _build(builder: Builder, x: gs.Tensor) -> gs.Variable:
    unit, gain = builder.native(x), builder.norm.gain
    return unit if gain == 1 else builder.node("Mul", unit, builder.constant("gain", gain))


FOLD = Fold(lambda norm: OLDEST, lambda norm: f"L{norm.attributes['p']}, axis {norm.attributes['axis']}", _build)
