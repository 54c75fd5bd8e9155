"""Find the layers of two models that hold the same learnt matrix, although it was rounded, quantized or transposed.

A quantizer changes a layer's op and every bit of its weight, but hardly any of the weight's signs.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from normviz.align.side import Side
from normviz.files.weights import Array, Weights
from normviz.graph.index import Node, Scope

_CORNER = 32
"""How many rows and columns of a matrix are compared."""
_ALIKE = 0.5
"""The least correlation of the signs of two matrices that count as one."""
_MARGIN = 0.1
"""By how much the correlation of two matrices must exceed that of any rival pair of layers at the same depth."""
_MOST_COMPARED = 2000
"""If a model has more layers of one size than this, only those at the same depth are compared, to save time."""


class _Layer(NamedTuple):
    """A node that applies a learnt matrix, with the number of such layers on the longest path up to it."""

    node: Node
    matrix: TensorProto
    depth: int


def matrix_of(side: Side, node: Node) -> TensorProto | None:
    """The stored matrix, kernel or table that a node applies to data, if it is such a layer."""
    op = node.proto.op_type
    if node in side.aside or not (op == "Gather" or any(part in op for part in ("MatMul", "Gemm", "Conv"))):
        return None
    stored = (side.stored_behind(tensor) for tensor in side.operands[node])
    tensors = (each[0].stored(each[1]) for each in stored if each)
    return next((each for each in tensors if each and len(each.dims) > 1 and math.prod(each.dims) > 1), None)


def alike_layers(a: Side, firsts: Iterable[Node], b: Side, seconds: Iterable[Node]) -> Iterator[tuple[Node, Node]]:
    """Yield the pairs of nodes, one from each model, whose matrices resemble each other and no other matrix.

    Layers that share their weights, as those of ALBERT do, are told apart by their depth in the model.
    """
    depths_in = cache(_depths)
    layers = [
        [_Layer(node, matrix, depths_in(side, node.scope)[node]) for node in nodes if (matrix := matrix_of(side, node))]
        for side, nodes in ((a, firsts), (b, seconds))
    ]
    for of_one_size in _grouped(layers, lambda layer: tuple(sorted(layer.matrix.dims))):
        are_many = max(map(len, of_one_size)) > _MOST_COMPARED
        for old, new in _grouped(of_one_size, lambda layer: layer.depth) if are_many else [of_one_size]:
            yield from _alike_among(a, old, b, new)


def _grouped(sides: Sequence[list[_Layer]], key: Callable[[_Layer], Hashable]) -> Iterator[Sequence[list[_Layer]]]:
    """For each key that occurs in both models, the layers of each model that have it."""
    groups: dict[Hashable, tuple[list[_Layer], list[_Layer]]] = defaultdict(lambda: ([], []))
    for k, layers in enumerate(sides):
        for layer in layers:
            groups[key(layer)][k].append(layer)
    return filter(all, groups.values())


def _alike_among(a: Side, old: list[_Layer], b: Side, new: list[_Layer]) -> Iterator[tuple[Node, Node]]:
    signs = ([_signs(side.model.weights, each.matrix) for each in layers] for side, layers in ((a, old), (b, new)))
    likeness = _correlations(*signs)
    scores = likeness + 2 * _MARGIN * np.equal.outer([each.depth for each in old], [each.depth for each in new])
    for row, column in enumerate(scores.argmax(axis=1)):
        near = scores[row, column] - _MARGIN
        if likeness[row, column] >= _ALIKE and (scores[row] > near).sum() + (scores[:, column] > near).sum() == 2:
            yield old[row].node, new[column].node


def _depths(side: Side, scope: Scope) -> dict[Node, int]:
    """For each node of a graph, the most layers on any path from the graph's inputs through that node."""
    depths: dict[Node, int] = {}
    for node in side.nodes[scope]:
        depths[node] = max((depths.get(each, 0) for each in node.sources), default=0) + bool(matrix_of(side, node))
    return depths


def _signs(weights: Weights, matrix: TensorProto) -> Array:
    """The signs of a matrix's top left corner after its median is subtracted, as a zero-padded square of norm 1."""
    rows, width = matrix.dims[0], math.prod(matrix.dims[1:])
    wanted = np.arange(min(rows, _CORNER))[:, None] * width + np.arange(min(width, _CORNER))
    corner, start = np.zeros(wanted.shape), 0
    for block in weights.blocks(matrix):
        here = (start <= wanted) & (wanted < start + block.size)
        corner[here] = np.nan_to_num(block[wanted[here] - start].astype(np.float64))
        if (start := start + block.size) > wanted.max():
            break
    square = np.zeros((_CORNER, _CORNER), np.float32)
    square[: min(rows, _CORNER), : min(width, _CORNER)] = np.sign(corner - np.median(corner))
    return square / (np.linalg.norm(square) or 1)


def _correlations(firsts: list[Array], seconds: list[Array]) -> Array:
    """The correlation of each of the first squares with each of the second, as it is or transposed."""
    left, right = np.reshape(firsts, (len(firsts), -1)), np.array(seconds)
    return np.asarray(np.maximum(*(left @ each.reshape(len(right), -1).T for each in (right, right.swapaxes(1, 2)))))
