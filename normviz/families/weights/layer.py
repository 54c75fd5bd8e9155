"""A Conv, ConvTranspose, Gemm or MatMul with a stored weight, and which channel each number of that belongs to."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx

from normviz.families.weights.codes import WeightsCode
from normviz.families.weights.constants import is_weight, unchangeable, values_of
from normviz.families.weights.scaling import Channels
from normviz.files.weights import Array, Weights
from normviz.graph.convolution import convolve, convolve_transposed, is_padded
from normviz.graph.facts import FLOATS, type_name
from normviz.graph.index import Node
from normviz.graph.sizes import describe
from normviz.rewrite.lost_shapes import unknown_shape
from normviz.rewrite.refusal import Code, Refusal

CONVS = ("Conv", "ConvTranspose")
_DENSE = ("Gemm", "MatMul")


class Block(NamedTuple):
    """Some rows of a stored weight, all within one group."""

    values: Array
    """The numbers, with three axes: the rows, the columns, and the positions within a Conv's kernel."""
    rows: slice
    """The channels that the rows belong to."""
    columns: slice
    """The channels that the columns belong to, which are those of the layer's other side."""


@dataclass(frozen=True, eq=False)
class Layer:
    """A node that is linear in its data. The first axis of its stored weight runs over the channels of one side."""

    node: Node
    position: int
    """The place of the weight among the node's inputs. It is 0 in W·x, and otherwise 1."""
    weight_name: str
    stored: onnx.TensorProto
    """The weight as the file holds it, under `weight_name`."""
    transposes: tuple[Node, ...]
    """The Transposes on the way from the stored weight to the node, in order."""
    rows_are_outputs: bool
    """Whether the first axis of the stored weight runs over the output channels, and not over the input channels."""
    inputs: Channels
    outputs: Channels
    bias: Array | None
    """The node's own bias in float64. That of a Gemm has been multiplied by its attribute beta."""
    weights: Weights

    @property
    def data(self) -> str:
        return self.node.input(1 - self.position)

    @property
    def gain(self) -> float:
        """The factor by which a Gemm multiplies its product. It is 1 for the other ops."""
        return float(self.node.attribute("alpha", 1.0))

    @property
    def pads(self) -> bool:
        """Whether some output is summed over zeros that are not part of the data, or over fewer inputs than another."""
        return self.node.op == "ConvTranspose" or is_padded(self.node, self.stored.dims[2:])

    def beside_bias(self, vector: Array) -> Array:
        """A vector with one number for each output channel, in the shape that the node's bias would have."""
        return vector if self.node.op in CONVS else vector.reshape(-1, *[1] * (-self.outputs.axis - 1))

    def blocks(self) -> Iterator[Block]:
        """The stored weight in order and in its own type, a few rows at a time."""
        rows, width = self.stored.dims[:2]
        per_group, start = rows // self.node.attribute("group", 1), 0
        for block in self.weights.row_blocks(self.stored):
            cuts = range(-start % per_group or per_group, len(block), per_group)
            for part in np.split(block.reshape(len(block), width, -1), cuts):
                first = start // per_group * width
                yield Block(part, slice(start, start := start + len(part)), slice(first, first + width))

    def scaled(self, block: Block, inputs: Array | None, outputs: Array | None) -> Array:
        """The block in float64, with each number multiplied by the factors of its input and its output channel."""
        by_row, by_column = (outputs, inputs) if self.rows_are_outputs else (inputs, outputs)
        values = block.values.astype(np.float64)
        with np.errstate(all="ignore"):
            if by_row is not None:
                values *= by_row[block.rows, None, None]
            if by_column is not None:
                values *= by_column[block.columns, None]
        return values

    def on(self, x: Array) -> Array | None:
        """The node's result on `x` in float64, or None if its definition is ambiguous for its attributes."""
        node, blocks = self.node, [block.values for block in self.blocks()]
        weight = np.concatenate(blocks).astype(np.float64).reshape(self.stored.dims)
        if node.op in CONVS:
            return (convolve if node.op == "Conv" else convolve_transposed)(node, x, weight, self.bias)
        x = x.T if node.attribute("transA" if self.position else "transB") else x
        matrix = weight if self.rows_are_outputs else weight.T
        y = x @ matrix.T if self.position else matrix @ x
        return np.asarray(self.gain * y + (0 if self.bias is None else self.bias))


def data_of_layer(node: Node) -> str | None:
    """The data of a Conv or of a dense layer. It is None for any other node, such as a MatMul of two activations."""
    if node.op in CONVS:
        return node.input(0)
    sides = [is_weight(node.scope, name) for name in node.inputs[:2]] if node.op in _DENSE else []
    return node.input(sides.index(False)) if sorted(sides) == [False, True] else None


def layer_of(node: Node, weights: Weights) -> Layer:
    """The layer of a node that `data_of_layer` knows. Raises a refusal if its weight or its bias cannot be changed."""
    position = 1 if node.input(0) == data_of_layer(node) else 0
    name, transposes = _stored_source(node, position)
    stored = node.scope.stored(name)
    if stored is None or not node.scope.fact(name).constant or weights.is_missing(stored):
        raise unchangeable(node, name, "weight")
    if stored.data_type not in FLOATS:
        reason = f"The weight of {node} is of {type_name(stored.data_type)}, which cannot hold a scaled value."
        raise Refusal(Code.QUANTIZED, node, reason)
    dims, groups = tuple(stored.dims), node.attribute("group", 1)
    if (len(dims) < 3 if node.op in CONVS else len(dims) != 2) or 0 in dims or groups < 1 or dims[0] % groups:
        reason = (
            f"The weight of {node} has the shape {describe(dims)}, which does not split into input and output channels."
        )
        raise Refusal(WeightsCode.CHANNEL_AXIS, node, reason)
    rows_are_outputs = _rows_are_outputs(node, position) != (len(transposes) % 2 == 1)
    inputs, outputs = (dims[1] * groups, dims[0]) if rows_are_outputs else (dims[0], dims[1] * groups)
    sides = _channels(node, position, len(dims), inputs, outputs)
    bias = values_of(node, 2, "bias", weights) * node.attribute("beta", 1.0) if node.input(2) else None
    return Layer(node, position, name, stored, transposes, rows_are_outputs, *sides, bias, weights)


def _stored_source(node: Node, position: int) -> tuple[str, tuple[Node, ...]]:
    """The name of the stored tensor behind a node's weight, and the Transposes between them. Identities are skipped."""
    name, transposes = node.input(position), list[Node]()
    while source := node.scope.producers.get(name):
        if source.op == "Transpose" and node.op in _DENSE and source.attribute("perm", [1, 0]) == [1, 0]:
            transposes.insert(0, source)
        elif source.op != "Identity":
            break
        name = source.input(0)
    return name, tuple(transposes)


def _rows_are_outputs(node: Node, position: int) -> bool:
    """Whether the first axis of the weight, as the node reads it, runs over the output channels."""
    if node.op in CONVS:
        return node.op == "Conv"
    return bool(node.attribute("transB")) if position else not node.attribute("transA")


def _channels(node: Node, position: int, weight_rank: int, inputs: int, outputs: int) -> tuple[Channels, Channels]:
    """Where the channels lie in the node's data and in its result."""
    if node.op in CONVS:
        return Channels(1 - weight_rank, inputs, weight_rank), Channels(1 - weight_rank, outputs, weight_rank)
    rank = 2 if node.op == "Gemm" else node.fact(1 - position).rank
    if rank is None and not position:
        raise unknown_shape(node, node.input(1))
    axis = -1 if position or rank == 1 else -2
    is_turned = node.attribute("transA" if position else "transB")
    return Channels(-3 - axis if is_turned else axis, inputs, rank), Channels(axis, outputs, rank)
