"""LpNormalization: y = x / ‖x‖, with the L1 or L2 norm along one axis.

It has no floor under the norm, so the fold is approximate. Every opset has it.
"""

from normviz.folds.builder import Fold
from normviz.graph.opset import OLDEST

FOLD = Fold(lambda norm: OLDEST, lambda norm: f"L{norm.attributes['p']}, axis {norm.attributes['axis']}")
