"""The family `activations`: functions of one tensor that exporters spell out although ONNX has an op for them.

GELU, SiLU, HardSwish and Mish all multiply x by a *gate*, a function of x that rises from 0 to 1. `algebra.py` works
out what some nodes compute, and `gates.py` tells which gate that is. A Softmax and an L2 norm have a file each.
"""

from normviz.families.activations.finding import KINDS
from normviz.families.activations.forms import NativeActivation, NativeRmsNorm, NativeSoftmax
from normviz.families.activations.lesson import ActivationLesson
from normviz.families.activations.search import search
from normviz.rewrite.family import Family

FAMILY = Family(
    name="activations",
    kinds=KINDS,
    find=search,
    forms=(NativeActivation, NativeSoftmax, NativeRmsNorm),
    lesson=ActivationLesson,
)
