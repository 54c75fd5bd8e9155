"""A norm that is one node already: ONNX's op, or one of ONNX Runtime's own.

There is nothing to prove. Its meaning is read off its attributes, and its weights stay the tensors that they are.
"""

from collections.abc import Callable
from dataclasses import replace

from onnx import TensorProto

from normviz.families.norms.meaning import (
    CHANNELS_FIRST,
    CHANNELS_LAST,
    DEFAULT_EPSILON,
    Addend,
    Kind,
    Meaning,
    OuterOp,
    Parameter,
    Statistic,
)
from normviz.families.norms.norm import Norm, NormOp
from normviz.graph.facts import FLOATS
from normviz.graph.index import Node
from normviz.graph.sizes import static

_EPSILON_WITH_SKIP = 1e-12


def recognize_norm_op(node: Node) -> Norm | None:
    """The finding of a node that is a whole norm, or None for any other node.

    The result is also None if the node is malformed, or a type or a rank that its meaning depends on is not known.
    """
    if (read := _READERS.get(node.op)) is None or not node.output or (meaning := read(node)) is None:
        return None
    types = {node.scope.fact(name).dtype for name in (node.input(0), *meaning.tensors, node.output)}
    if not types <= FLOATS.keys():
        return None
    if len(types) > 1:  # The formula has one type, and none of its operands may lose digits to it.
        wide = TensorProto.DOUBLE if TensorProto.DOUBLE in types else TensorProto.FLOAT
        before = meaning.before if node.fact(0).dtype == wide else (OuterOp("Cast", (wide,)), *meaning.before)
        after = meaning.after if node.result.dtype == wide else (*meaning.after, OuterOp("Cast", (node.result.dtype,)))
        meaning = replace(meaning, before=before, after=after)
    return NormOp.of(node, meaning)


def _instance(node: Node) -> Meaning | None:
    if not node.fact(0).rank:
        return None
    return Meaning(Kind.INSTANCE, {"epsilon": node.attribute("epsilon", DEFAULT_EPSILON)}, weights_at(node, 1, 2))


def _group(node: Node) -> Meaning | None:
    """The meaning of a GroupNormalization of opset 21 or later.

    Before opset 21 the weights were per group, and widening them takes the number of channels.
    """
    if node.scope.opset < 21 or node.attribute("num_groups", 0) < 1:
        return None
    attributes = {"num_groups": node.attribute("num_groups"), "epsilon": node.attribute("epsilon", DEFAULT_EPSILON)}
    return Meaning(Kind.GROUP, attributes, weights_at(node, 1, 2))


def _last_axes(node: Node) -> Meaning | None:
    kind = Kind.LAYER if node.op == Kind.LAYER else Kind.RMS
    axis, rank = node.attribute("axis", -1), node.fact(0).rank
    if axis >= 0 and (rank is None or axis >= rank):
        return None
    attributes = {
        "axis": axis if axis < 0 else axis - (rank or 0),
        "epsilon": node.attribute("epsilon", DEFAULT_EPSILON),
    }
    stash = node.attribute("stash_type", TensorProto.FLOAT)
    steps = () if stash == TensorProto.FLOAT else (OuterOp("Cast", (stash,)),)
    statistics = _statistics(node, {1: True, 2: False} if kind == Kind.LAYER else {1: False}, steps)
    return Meaning(kind, attributes, weights_at(node, 1, 2), statistics=statistics)


def _skip_last_axis(node: Node) -> Meaning | None:
    """The meaning of a SkipLayerNormalization or a SkipSimplifiedLayerNormalization.

    Its inputs are x, the skip, γ, β unless it is an RMSNorm, and a bias that is added with the skip.
    """
    is_centred = "Simplified" not in node.op
    statistics = _statistics(node, {1: True, 2: False})
    if not is_centred and any(each.is_mean for each in statistics):
        return None  # The op does not define a mean output for an RMSNorm.
    return Meaning(
        Kind.LAYER if is_centred else Kind.RMS,
        {"axis": -1, "epsilon": node.attribute("epsilon", _EPSILON_WITH_SKIP)},
        weights_at(node, 2, 3) if is_centred else weights_at(node, 2),
        statistics=statistics,
        addends=tuple(Addend(name) for name in (node.input(1), node.input(4 if is_centred else 3)) if name),
        total=_output_if_read(node, 3),
    )


def _vendor_group(node: Node) -> Meaning | None:
    """The meaning of ONNX Runtime's GroupNorm or SkipGroupNorm.

    Its inputs are x, γ and β, and for SkipGroupNorm the skip, which may be [N, C], and a bias for each channel.
    """
    skip, bias, is_last = node.input(3), node.input(4), node.attribute("channels_last", 1)
    if node.attribute("groups", 0) < 1 or node.fact(0).rank not in (None, 4) or (skip and not node.fact(3).rank):
        return None
    per_sample = (OuterOp("Reshape", (0, 1, 1, -1) if is_last else (0, -1, 1, 1)),) if node.fact(3).rank == 2 else ()
    addends = Addend(skip, per_sample), Addend(bias, () if is_last else (OuterOp("Reshape", (-1, 1, 1)),))
    return Meaning(
        Kind.GROUP,
        {"num_groups": node.attribute("groups"), "epsilon": node.attribute("epsilon", DEFAULT_EPSILON)},
        weights_at(node, 1, 2),
        before=(CHANNELS_FIRST,) if is_last else (),
        after=(CHANNELS_LAST,) if is_last else (),
        addends=tuple(addend for addend in addends if addend.name),
        total=_output_if_read(node, 1),
        silu=bool(node.attribute("activation")),
    )


def weights_at(node: Node, *positions: int) -> dict[str, Parameter]:
    """The node's scale, and its bias if it has one, from the inputs at these positions."""
    return {
        role: Parameter((), shape=static(node.fact(position).shape) or (), name=node.input(position))
        for role, position in zip(("scale", "bias"), positions, strict=False)
        if role == "scale" or node.input(position)
    }


def _statistics(node: Node, are_means: dict[int, bool], steps: tuple[OuterOp, ...] = ()) -> tuple[Statistic, ...]:
    """The node's optional outputs that the model reads, as statistics.

    `are_means` maps the position of each such output to whether it is the mean.
    """
    names = {position: _output_if_read(node, position) for position in are_means}
    return tuple(Statistic(name, are_means[position], steps) for position, name in names.items() if name)


def _output_if_read(node: Node, position: int) -> str:
    return next(filter(node.scope.is_read, node.outputs[position : position + 1]), "")


_READERS: dict[str, Callable[[Node], Meaning | None]] = {
    "GroupNormalization": _group,
    "InstanceNormalization": _instance,
    **dict.fromkeys(("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"), _last_axes),
    "com.microsoft::GroupNorm": _vendor_group,
    "com.microsoft::SkipGroupNorm": _vendor_group,
    "com.microsoft::SkipLayerNormalization": _skip_last_axis,
    "com.microsoft::SkipSimplifiedLayerNormalization": _skip_last_axis,
}
