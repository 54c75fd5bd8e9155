"""LayerNormalization: y = γ · (x − mean) / √(variance + ε) + β.

The statistics are taken over the trailing axes, γ and β have the shape of those axes, and β may be
left out. Opset 17.
"""

from normviz.folds.builder import Fold
from normviz.recognize.finding import Norm


def summary(norm: Norm) -> str:
    return "dynamic size" if norm.stretch else f"{'×'.join(map(str, norm.parameters['scale'].shape))} features"


FOLD = Fold(lambda norm: 17, summary)
