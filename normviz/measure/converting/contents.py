"""What a converted model holds: the types of its weights, its Casts and its masks."""

import math
from collections import Counter

import onnx

from normviz.files.weights import tensors
from normviz.graph.index import Scope
from normviz.graph.loaded import LoadedModel
from normviz.graph.passes.float16.assignment import is_alias
from normviz.graph.passes.float16.constraints import HALF, SINGLE
from normviz.graph.stored import stored_floats


def share_in_float32(skeleton: onnx.ModelProto) -> float:
    """The share of the model's stored float32 and float16 numbers that are float32."""
    counts: Counter[int] = Counter()
    for tensor in tensors(skeleton):
        counts[tensor.data_type] += math.prod(tensor.dims)
    return counts[SINGLE] / (counts[SINGLE] + counts[HALF] or 1)


def casts_in(main: Scope) -> int:
    """How many Casts between float16 and float32 a model has."""
    return sum(map(is_alias, main.walk()))


def masks_in(folded: LoadedModel) -> int:
    """How many stored tensors hold a mask value that is too low for float16."""
    return sum(place in folded.masks.too_low for place, _ in stored_floats(folded.main))
