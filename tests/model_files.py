"""Models with weights in the several ways that a file can hold them."""

from pathlib import Path

import onnx
from graphs import group_norm, weight
from onnx import numpy_helper


def with_conv():
    """The Conv's weight is large enough to be left on disk."""
    edits = ("split =", "z = Conv(x, kernel) split ="), ("(x, split)", "(z, split)"), ("Shape(x)", "Shape(z)")
    return group_norm(*edits, shape="N, 64, H, W", kernel=weight(8, 64, 1, 1) - 1.25)


def save_external(path, **options):
    onnx.save(with_conv(), path, save_as_external_data=True, size_threshold=0, **options)
    return Path(path)


def as_float_data(model):
    for tensor in model.graph.initializer:
        tensor.float_data.extend(numpy_helper.to_array(tensor).ravel())
        tensor.ClearField("raw_data")
