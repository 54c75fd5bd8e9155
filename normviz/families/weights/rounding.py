"""Whether the new weight and the new bias survive being rounded to the layer's type."""

from itertools import groupby
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from normviz.families.weights.merge import Merge
from normviz.families.weights.scaling import BATCH_NORM, Scaling, epsilon_of
from normviz.files.derived import rounded
from normviz.files.weights import Array
from normviz.graph.facts import FLOATS, ROUNDING, type_name
from normviz.graph.index import Node
from normviz.rewrite.refusal import Code, Refusal

_SMALLEST_NORMAL: dict[int, float] = {
    TensorProto.FLOAT16: 2.0**-14,
    TensorProto.BFLOAT16: 2.0**-126,
    TensorProto.FLOAT: 2.0**-126,
    TensorProto.DOUBLE: 2.0**-1022,
}
_LARGEST_GAIN = 2.0**16
"""The largest factor by which later layers are assumed to amplify one channel over others. It is float16's range."""
_LARGEST_OFFSET = {16: 8.0, 32: 300.0, 64: 1e9}
"""For each width of a type in bits, the largest ratio of a subtracted mean to the result that loses few digits."""


class _Result(NamedTuple):
    """The magnitude of a scaling's result in each channel. It is known only if the scaling has a BatchNormalization."""

    spread: Array
    """The standard deviation."""
    level: Array
    """The standard deviation plus the magnitude of the mean."""


def require_in_range(merge: Merge, anchor: Node) -> None:
    """Read the weight once, and raise a refusal if its type cannot hold a number of the new weight or bias."""
    layer, dtype = merge.layer, merge.layer.stored.data_type
    for what, side in (("input", merge.before), ("output", merge.after)):
        if not np.isfinite([side.scale, side.shift]).all():
            reason = f"The scale or the shift of some {what} channel of {layer.node} is infinite or NaN at {anchor}."
            raise Refusal(Code.PRECISION, anchor, f"{reason} Look for a negative variance, or a division by 0.")
    for what, values in (("weight", np.append(*merge.peaks)), ("bias", merge.bias)):
        if values is not None and not np.isfinite(rounded(values, dtype)).all():
            reason = f"With {anchor} in it, the {what} of {layer.node} would reach {abs(values).max():.3g}"
            raise Refusal(Code.PRECISION, anchor, f"{reason}, which {type_name(dtype)} cannot hold.")


def underflow(merge: Merge, anchor: Node) -> Refusal | None:
    """A refusal if all the new weights of some channel would be subnormal, unless no result can depend on them."""
    layer, dtype = merge.layer, merge.layer.stored.data_type
    least = _SMALLEST_NORMAL[dtype]
    for what, side, peaks in zip(("input", "output"), (merge.before, merge.after), merge.peaks, strict=True):
        for channel in np.flatnonzero((peaks > 0) & (peaks < least) & _matter(side, peaks, dtype))[:1]:
            reason = (
                f"With {anchor} in them, the weights of {what} channel {channel} of {layer.node} would be at most "
                f"{peaks[channel]:.3g}. Below {least:.3g}, {type_name(dtype)} loses their digits."
            )
            return Refusal(Code.PRECISION, anchor, reason)
    return None


def cancellation(merge: Merge, anchor: Node) -> Refusal | None:
    """A refusal if a scaling subtracts a large mean, since the merged layer would then lose digits to cancellation."""
    layer, dtype = merge.layer, merge.layer.stored.data_type
    for side, shift in ((merge.before, merge.before.shift), (merge.after, merge.bias)):
        if shift is None or not (side.scales and merge.shifts(side)):
            continue
        result = _result_of(side)  # Without a BatchNormalization, the result is assumed to have a magnitude of 1.
        if (offset := _ratio(shift, result.level if result else np.ones(1))) > _LARGEST_OFFSET[FLOATS[dtype]]:
            how = f"takes off a mean that is {offset:,.0f} times its result"
            how = how if result else f"shifts a channel by {offset:,.0f}, which may take off a large mean"
            reason = (
                f"The scaling at {anchor} {how}. With that in its weights, {layer.node} would subtract large numbers "
                f"from each other, and lose digits in {type_name(dtype)}."
            )
            return Refusal(Code.LARGE_MEAN, anchor, reason)
    return None


def _matter(side: Scaling, peaks: Array, dtype: int) -> Array:
    """For each channel, whether its weights can show in any result. Trained models have many channels that are dead.

    They cannot if the channel is too faint for any later weight to bring it up to the rounding error of the others, or
    if it varies by less than the rounding of its own value.
    """
    result = _result_of(side)
    sizes = result.spread if result else peaks
    can_be_raised = sizes * _LARGEST_GAIN >= ROUNDING[dtype] * sizes.max()
    return np.asarray(can_be_raised & (result.spread >= ROUNDING[dtype] * result.level) if result else can_be_raised)


def _result_of(side: Scaling) -> _Result | None:
    """The magnitude of a scaling's result in each channel, or None if it has no BatchNormalization.

    That op gives each channel the standard deviation γ and the mean β, and later operations act on those.
    """
    result = None
    for node, grouped in groupby(side.operations, key=lambda each: each.node):
        operations = {each.letter: each for each in grouped}
        if node.op == BATCH_NORM:
            gamma, beta, deviation = (operations[letter].values for letter in "γβσ")
            # A channel whose variance is small beside ε does not come out at the full γ.
            spread = abs(gamma) * np.sqrt(np.maximum(1 - epsilon_of(node) / deviation**2, 0))
            result = _Result(spread, spread + abs(beta))
        elif result:
            (operation,) = operations.values()
            if operation.scales:
                result = _Result(abs(operation.on(result.spread)), abs(operation.on(result.level)))
            else:
                result = _Result(result.spread, result.level + abs(operation.values))
    return result


def _ratio(shift: Array, level: Array) -> float:
    return float(abs(shift).max() / level.max()) if level.any() else 0.0
