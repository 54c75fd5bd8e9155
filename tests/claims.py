"""Hold what inference claims of a model against one run of it."""

import numpy as np
import onnx
from graphs import run

from normviz.files.source import open_model
from normviz.graph.facts import numpy_type
from normviz.graph.inference import infer
from normviz.graph.sizes import bind, sources


def all_tensors(proto, feeds):
    """The inputs and every node's outputs in one run, by name and in graph order."""
    tapped, names = onnx.ModelProto(), [name for node in proto.graph.node for name in node.output if name]
    tapped.CopyFrom(proto)
    tapped.graph.ClearField("output")
    tapped.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return feeds | dict(zip(names, run(tapped, feeds), strict=True))


def false_claims(proto, tensors):
    """A sentence for each type, rank, size or value that is not as in `tensors`."""
    main, sizes = infer(open_model(proto)), {}
    for name, array in tensors.items():
        fact = main.fact(name)
        if not isinstance(array, np.ndarray) or not array.size:
            continue
        if 0 < fact.dtype < onnx.TensorProto.BFLOAT16 and numpy_type(fact.dtype) != array.dtype:
            yield f"'{name}' is of {array.dtype}, not {numpy_type(fact.dtype)}"
        if fact.rank is None:
            continue
        if fact.rank != array.ndim or not all(map(_holds, fact.shape, array.shape, [sizes] * array.ndim)):
            yield f"'{name}' is {array.shape}, not {list(map(str, fact.shape))}"
        elif fact.value is not None and not all(map(_holds, fact.value.flat, array.flat, [sizes] * array.size)):
            yield f"'{name}' holds {array}, not {fact.value}"


def _holds(claimed, actual, sizes):
    """An unknown takes its value where it first appears, which is alone."""
    if claimed is None or np.isscalar(claimed):
        return claimed is None or np.isclose(float(claimed), float(actual), rtol=2e-3, equal_nan=True)
    for unknown in sources([claimed]):
        sizes.setdefault(unknown, actual)
    return bind(claimed, sizes) == actual
