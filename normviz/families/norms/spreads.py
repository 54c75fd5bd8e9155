"""Estimate how little the values of each tensor may vary, which decides whether a mean counts as large for them."""

from typing import NamedTuple

import numpy as np

from normviz.families.norms.meaning import Kind
from normviz.families.norms.norm import Norm
from normviz.files.weights import Array
from normviz.graph.convolution import is_padded
from normviz.graph.index import Node, Scope

LAYERS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}

_USUAL_ROW = 0.3
"""The least L2 norm of a channel's weights at which a layer is taken to keep the magnitude of its input."""


class DataSpread(NamedTuple):
    """An estimate of how little the values of one tensor may vary."""

    may_be_flat: bool = True
    """Whether a flat input of the model gives each channel one value everywhere.

    That is false after a padded Conv, since the border then differs from the rest.
    """
    gain: float = 1.0
    """The magnitude of the values, as a fraction of that of usual activations. Small weights make it smaller."""


class Spreads:
    """The `DataSpread` of each tensor of a model, worked out node by node in graph order."""

    def __init__(self) -> None:
        self._known: dict[tuple[Scope, str], DataSpread] = {}

    def of(self, scope: Scope, name: str) -> DataSpread:
        return self._known.get((scope.home(name), name), DataSpread())

    def follow(self, node: Node, norm: Norm | None) -> None:
        """Work out the spread of a node's outputs. `norm` is the norm that ends at the node, if any does."""
        names = [norm.x] if norm else [name for name in node.inputs if name and node.scope.fact(name).is_data]
        operands = [self.of(node.scope, name) for name in names]
        if not operands or node.inner:
            return
        combined = any if node.op == "Concat" else all
        stays_flat = combined(each.may_be_flat for each in operands) and not _pads(node)
        is_flat = (stays_flat or node.op.startswith("Global")) and not (norm and _leaves_zeros(norm))
        gain = _peak_of(norm, "scale") if norm else max(each.gain for each in operands) * _factor(node)
        self._known.update({(node.scope, name): DataSpread(is_flat, min(gain, 1.0)) for name in node.outputs})


def weights_by_channel(layer: Node, position: int) -> Array | None:
    """The layer's weight with one row for each channel of its result, or None if the weight is too large to read."""
    if (weight := layer.fact(position).numbers) is None or weight.ndim < 2 or not weight.size:
        return None
    if layer.op in ("Conv", "ConvTranspose"):
        channel_axis = 0 if layer.op == "Conv" else 1
    else:
        is_transposed = layer.attribute("transB" if position else "transA", 0)
        channel_axis = -1 if bool(position) != bool(is_transposed) else -2
    by_channel = np.moveaxis(weight.astype(np.float64), channel_axis, 0)
    return by_channel.reshape(len(by_channel), -1)


def _pads(node: Node) -> bool:
    return node.op == "Conv" and is_padded(node, (node.fact(1).shape or ())[2:])


def _leaves_zeros(norm: Norm) -> bool:
    """Whether the norm turns a flat input into all zeros, which have no large mean."""
    return norm.kind == Kind.INSTANCE and _peak_of(norm, "bias") == 0


def _peak_of(norm: Norm, role: str) -> float:
    """The largest magnitude of a norm's scale or bias, or 1 if that is not a constant."""
    if (parameter := norm.meaning.parameters.get(role)) is None:
        return 1.0
    values = norm.scope.fact(parameter.name).numbers if parameter.name else parameter.array
    return 1.0 if values is None else float(abs(values.astype(np.float64)).max(initial=0))


def _factor(node: Node) -> float:
    """The factor by which a node's constant operand scales the magnitude of its data."""
    for position in (1, 0):
        if node.op in LAYERS and (rows := weights_by_channel(node, position)) is not None:
            return float(np.median(np.linalg.norm(rows, axis=1))) / _USUAL_ROW
        if node.op == "Mul" and (values := node.fact(position).numbers) is not None:
            return float(abs(values.astype(np.float64)).max(initial=0))
    divisors = node.fact(1).numbers if node.op == "Div" else None
    return 1.0 if divisors is None else float(1 / abs(divisors.astype(np.float64)).min(initial=np.inf))
