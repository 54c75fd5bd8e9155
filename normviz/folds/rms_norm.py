"""RMSNormalization: y = γ · x / √(mean(x²) + ε).

The mean is taken over the trailing axes, in float32 at least, and γ has the shape of those axes. There is
no bias. Opset 23.
"""

from normviz.folds.builder import Fold
from normviz.folds.layer_norm import summary

FOLD = Fold(lambda norm: 23, summary)
