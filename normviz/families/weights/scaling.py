"""A run of nodes that only scales and shifts each channel: BatchNormalization, or arithmetic with constants."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from normviz.families.weights.codes import WeightsCode
from normviz.families.weights.constants import is_weight, values_of
from normviz.files.weights import Array, Weights
from normviz.graph.index import Node
from normviz.graph.sizes import describe, static
from normviz.rewrite.lost_shapes import unknown_shape
from normviz.rewrite.refusal import Code, Refusal

BATCH_NORM = "BatchNormalization"

_ARITHMETIC = {"Mul": ("·", "γ"), "Div": ("/", "σ"), "Add": ("+", "β"), "Sub": ("−", "μ")}
"""For each op, its sign and the letter that its constant has in a BatchNorm."""
_FUNCTIONS = {"·": np.multiply, "/": np.divide, "+": np.add, "−": np.subtract}


class Channels(NamedTuple):
    """Where the channels of a layer lie in one tensor."""

    axis: int
    """The axis of the channels. It is counted from the end, as broadcasting does, and so is negative."""
    size: int
    rank: int | None


class Operation(NamedTuple):
    """One step of arithmetic with one number for each channel. A BatchNormalization takes four."""

    node: Node
    position: int
    """The position of the operation's constant among the node's inputs."""
    sign: str
    letter: str
    values: Array

    @property
    def scales(self) -> bool:
        return self.sign in "·/"

    def on(self, x: Array) -> Array:
        """The operation applied to values whose channels lie along their last axis."""
        with np.errstate(all="ignore"):
            return np.asarray(_FUNCTIONS[self.sign](x, self.values))


@dataclass(frozen=True, eq=False)
class Scaling:
    """Nodes in a row that compute scale · x + shift for each channel. Transposes and Identities may lie among them."""

    size: int
    """The number of channels."""
    nodes: tuple[Node, ...] = ()
    operations: tuple[Operation, ...] = ()

    @cached_property
    def scale(self) -> Array:
        return _through(np.ones(self.size), (each for each in self.operations if each.scales))

    @cached_property
    def shift(self) -> Array:
        return _through(np.zeros(self.size), self.operations)

    @property
    def scales(self) -> bool:
        return any(each.scales for each in self.operations)

    @property
    def transposes(self) -> list[Node]:
        return [node for node in self.nodes if node.op == "Transpose"]

    def on(self, x: Array, channels: Channels) -> Array:
        """The nodes applied to `x`, one after the other. `channels` says where the channels lie in `x`."""
        for node in self.nodes:
            x = x.transpose(node.attribute("perm")) if node.op == "Transpose" else x
            channels = across(node, channels, backwards=False)
            own = (each for each in self.operations if each.node is node)
            x = np.moveaxis(_through(np.moveaxis(x, channels.axis, -1), own), -1, channels.axis)
        return x


def data_of(node: Node) -> str | None:
    """The tensor that a node only scales, shifts or moves. It is None if the node does anything else."""
    if node.op in (BATCH_NORM, "Transpose", "Identity"):
        return node.input(0)
    if node.op not in _ARITHMETIC or len(node.inputs) != 2:
        return None
    first, second = (is_weight(node.scope, name) for name in node.inputs)
    if second and not first:
        return node.input(0)
    return node.input(1) if first and not second and node.op in ("Mul", "Add") else None


def is_per_channel(node: Node) -> bool:
    """Whether a node is a BatchNormalization, or does arithmetic with a constant that varies along just one axis."""
    if node.op not in _ARITHMETIC or data_of(node) is None:
        return node.op == BATCH_NORM
    return sum(size != 1 for size in static(node.fact(_constant_position(node)).shape) or ()) == 1


def operations_of(node: Node, channels: Channels, weights: Weights) -> list[Operation]:
    """What a node does to each channel. Raises a refusal if it treats the elements of one channel differently."""
    if node.op == BATCH_NORM:
        return list(_of_batch_norm(node, channels, weights))
    if node.op not in _ARITHMETIC:
        return []
    position = _constant_position(node)
    values = values_of(node, position, "operand", weights)
    _require_along_channels(node, values.shape, channels)
    return [Operation(node, position, *_ARITHMETIC[node.op], np.broadcast_to(values.ravel(), channels.size))]


def epsilon_of(batch_norm: Node) -> float:
    return float(np.float32(batch_norm.attribute("epsilon", 1e-5)))


def across(node: Node, channels: Channels, *, backwards: bool) -> Channels:
    """Where the channels lie on the other side of a node. Only a Transpose moves them."""
    if node.op != "Transpose":
        return channels
    perm = list(node.attribute("perm") or range(channels.rank or 0)[::-1])
    if len(perm) < -channels.axis or sorted(perm) != list(range(channels.rank or len(perm))):
        raise unknown_shape(node, node.input(0))
    axis = channels.axis + len(perm)
    return Channels((perm[axis] if backwards else perm.index(axis)) - len(perm), channels.size, len(perm))


def _through(x: Array, operations: Iterable[Operation]) -> Array:
    for operation in operations:
        x = operation.on(x)
    return x


def _constant_position(node: Node) -> int:
    return 1 if node.input(0) == data_of(node) else 0


def _of_batch_norm(node: Node, channels: Channels, weights: Weights) -> Iterator[Operation]:
    if node.attribute("training_mode") or any(node.outputs[1:]):
        reason = f"{node} is in training mode, and takes its mean and its variance from each batch."
        raise Refusal(WeightsCode.TRAINING, node, f"{reason} Export the model in evaluation mode.")
    if (rank := channels.rank or node.fact(0).rank) is None:
        raise unknown_shape(node, node.input(0))
    if channels.axis + rank != 1:
        raise _on_another_axis(node, 1, channels._replace(rank=rank))
    roles = enumerate(("scale", "bias", "mean", "variance"), 1)
    gamma, beta, mean, variance = vectors = [values_of(node, position, role, weights) for position, role in roles]
    if any(each.shape != (channels.size,) for each in vectors):
        reason = f"The constants of {node} do not hold one number for each of the layer's {channels.size} channels."
        raise Refusal(WeightsCode.CHANNEL_AXIS, node, reason)
    with np.errstate(invalid="ignore"):
        deviation = np.sqrt(variance + epsilon_of(node))
    yield Operation(node, 3, "−", "μ", mean)
    yield Operation(node, 1, "·", "γ", gamma)
    yield Operation(node, 4, "/", "σ", deviation)
    yield Operation(node, 2, "+", "β", beta)


def _require_along_channels(node: Node, shape: tuple[int, ...], channels: Channels) -> None:
    """Raise a refusal unless a constant varies along the channels alone, and leaves the data's shape as it is."""
    if not shape:
        return
    data = data_of(node) or ""
    if (known := node.scope.fact(data).shape) is None:
        raise unknown_shape(node, data)
    operand, tensor = f"The operand {describe(shape)} of {node}", f"'{data}' {describe(known)}"
    if len(shape) > len(known):
        raise Refusal(Code.BROADCAST, node, f"{operand} adds axes to {tensor}, which a weight cannot do.")
    for axis in (axis for axis in range(-len(shape), 0) if shape[axis] != 1):
        if axis != channels.axis:
            raise _on_another_axis(node, axis + len(known), channels._replace(rank=len(known)))
        if not shape[axis] == known[axis] == channels.size:
            raise Refusal(
                Code.BROADCAST, node, f"{operand} may repeat one channel of {tensor}, which a weight cannot do."
            )


def _on_another_axis(node: Node, axis: int, channels: Channels) -> Refusal:
    own = channels.axis + (channels.rank or 0)
    reason = (
        f"{node} has a number for each index of axis {axis}, but the layer's channels lie along axis {own} there. "
        f"The layer uses the same weights all along axis {axis}, so they cannot take those numbers in."
    )
    return Refusal(WeightsCode.CHANNEL_AXIS, node, reason)
