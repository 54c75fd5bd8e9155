"""InstanceNormalization: y = γ · (x − mean) / √(variance + ε) + β.

The statistics are taken per sample and channel over all later axes, of which there must be one at least,
and γ and β hold one number per channel. Every opset has it.
"""

from normviz.folds.builder import Fold
from normviz.graph.opset import OLDEST

FOLD = Fold(lambda norm: OLDEST, lambda norm: f"{norm.parameters['scale'].shape[0]} channels")
