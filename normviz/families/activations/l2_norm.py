"""Recognize x / ‖x‖ · √C · γ, which is how video VAEs write an RMSNorm over C channels.

The family `norms` proves the L2 norm. It cannot offer RMSNormalization for it, since that op has no floor on the norm.
"""

import math
from collections.abc import Iterator

import numpy as np

from normviz.families import norms
from normviz.families.activations.finding import NEAR, ScaledL2Norm
from normviz.families.norms.meaning import Kind
from normviz.families.norms.norm import Norm
from normviz.files.weights import Array
from normviz.graph.index import Node
from normviz.graph.loaded import LoadedModel
from normviz.rewrite.family import findings_of


def scaled_l2_norms(loaded: LoadedModel) -> Iterator[ScaledL2Norm]:
    if loaded.ops.isdisjoint(("ReduceL2", "ReduceSum", "ReduceSumSquare")):
        return
    for norm in findings_of(loaded, norms.FAMILY):
        if isinstance(norm, Norm) and norm.kind == Kind.LP and not norm.refusal and norm.is_chain:
            yield from _with_scale(norm)


def _with_scale(norm: Norm) -> Iterator[ScaledL2Norm]:
    meaning, shape = norm.meaning, norm.end.result.shape or ()
    axis = int(meaning.attributes["axis"]) % len(shape) - len(shape)
    channels, end = shape[axis], norm.end
    if meaning.attributes["p"] != 2 or meaning.before or meaning.after or not isinstance(channels, int):
        return
    factor = np.asarray(1.0 if meaning.gain is None else meaning.gain, np.float64)
    has_root = _is_root_of(factor, channels)
    while (step := _scaling_after(end)) and _lies_along(step[1], axis, channels):
        end, factor = step[0], factor * step[1]
        has_root = has_root or _is_root_of(step[1], channels)
    if _lies_along(factor, axis, channels) and (has_root or factor.size > 1):
        scale = np.broadcast_to(factor.ravel(), channels) / math.sqrt(channels)
        yield ScaledL2Norm.found(end, [norm.x], anchor=norm.anchor, axis=axis, scale=scale, floor=meaning.floor)


def _scaling_after(node: Node) -> tuple[Node, Array] | None:
    """The Mul by a constant that is the only reader of the node's result, with that constant."""
    readers = node.scope.only_users(node.output)
    if len(readers) != 1 or readers[0].op != "Mul" or readers[0].result.shape != node.result.shape:
        return None
    numbers = readers[0].fact(1 - readers[0].inputs.index(node.output)).numbers
    return None if numbers is None else (readers[0], numbers.astype(np.float64))


def _lies_along(factor: Array, axis: int, channels: int) -> bool:
    return factor.size == 1 or (factor.ndim >= -axis and factor.size == factor.shape[axis] == channels)


def _is_root_of(factor: Array, channels: int) -> bool:
    return factor.size == 1 and math.isclose(factor.item(), math.sqrt(channels), rel_tol=NEAR)
