"""Replace a random op's result with noise from a fixed table, since a seed gives other numbers on each provider."""

from dataclasses import replace

import numpy as np
from onnx import TensorProto

from normviz.graph.index import Node
from normviz.graph.writer import Tensor, Writer

_OPS = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
_LENGTH = 65_521
"""The length of the table of noise. It is prime, so that the rows of a tensor do not repeat."""
_FIRST_OPSET = 11
"""The first opset that has Range, with which the table is indexed."""


def takes_a_table(node: Node) -> bool:
    return node.op in _OPS and node.scope.main.opset >= _FIRST_OPSET and bool(node.result.dtype)


def from_a_table(writer: Writer, node: Node, drawn: Tensor, seed: int) -> Tensor:
    """Write noise of the same shape and distribution as `drawn`, the result of the random op `node`.

    If the op or the opset does not allow that, `drawn` itself is returned. The random op stays, and its result is
    multiplied by 0 and added, so that a provider partitions the graph as it would for users.
    """
    if not takes_a_table(node):
        return drawn
    whole = TensorProto.INT64
    zero, one, length = (writer.constant(number, whole) for number in (0, 1, _LENGTH))
    shape = writer.node("Shape", drawn, dtype=whole)
    places = writer.node("Mod", writer.node("Range", zero, writer.node("ReduceProd", shape, keepdims=0), one), length)
    flat = writer.node("Gather", writer.constant(_table(node, seed), TensorProto.FLOAT), places)
    empty_too = {"allowzero": 1} if writer.opset >= 14 else {}
    noise = writer.node("Reshape", flat, shape, **empty_too)
    # The runtime would not infer its shape, and some providers need that.
    writer.graph.value_info.append(replace(node.result, dtype=noise.dtype).declaration(noise.name))
    zeros = writer.node("Mul", writer.cast(drawn, TensorProto.FLOAT), writer.constant(0, TensorProto.FLOAT))
    return writer.cast(writer.node("Add", zeros, noise), drawn.dtype)._replace(source=node)


def _table(node: Node, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    if "Normal" in node.op:
        return rng.normal(node.attribute("mean", 0.0), abs(node.attribute("scale", 1.0)), _LENGTH)
    return rng.uniform(node.attribute("low", 0.0), node.attribute("high", 1.0), _LENGTH)
