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
_LARGEST_ACTIVATION = 2.0**16
"""What an activation of unknown size is taken to reach, beside others of size 1. It is the range of float16."""
_LARGEST_OFFSET = {16: 8.0, 32: 300.0, 64: 1e9}
"""By the bits of a type, the largest ratio of a subtracted mean to the result at which rounding stays tolerable."""


class _Result(NamedTuple):
    """How large the result of a scaling is in each channel, which only a BatchNormalization among its nodes tells."""

    spread: Array
    level: Array
    """The spread plus the size of the mean."""


def require_in_range(merge: Merge, anchor: Node) -> None:
    """Read the weight once, and raise a refusal if a new number overflows, or a channel that matters underflows."""
    layer, dtype = merge.layer, merge.layer.stored.data_type
    for what, side in (("input", merge.before), ("output", merge.after)):
        if not np.isfinite([side.scale, side.shift]).all():
            reason = f"The scale or the shift of some {what} channel of {layer.node} is infinite or NaN at {anchor}."
            raise Refusal(Code.PRECISION, anchor, f"{reason} Look for a negative variance, or a division by 0.")
    inputs, outputs = _peaks(merge)
    for what, values in (("weight", np.append(inputs, outputs)), ("bias", merge.bias)):
        if values is not None and not np.isfinite(rounded(values, dtype)).all():
            reason = f"With {anchor} in it, the {what} of {layer.node} would reach {abs(values).max():.3g}"
            raise Refusal(Code.PRECISION, anchor, f"{reason}, which {type_name(dtype)} cannot hold.")
    least = _SMALLEST_NORMAL[dtype]
    for what, side, peaks in (("input", merge.before, inputs), ("output", merge.after, outputs)):
        for channel in np.flatnonzero((peaks > 0) & (peaks < least) & _matter(side, peaks, dtype))[:1]:
            reason = (
                f"With {anchor} in them, the weights of {what} channel {channel} of {layer.node} would be at most "
                f"{peaks[channel]:.3g}. Below {least:.3g}, {type_name(dtype)} loses their digits."
            )
            raise Refusal(Code.PRECISION, anchor, reason)


def cancellation(merge: Merge, anchor: Node) -> Refusal | None:
    """A refusal if a large mean is taken off. The layer's result would then be the difference of large numbers."""
    layer, dtype = merge.layer, merge.layer.stored.data_type
    offsets = [0.0]
    if merge.before.scales:  # Without a BatchNormalization to tell, the input of a layer is taken to be of size 1.
        result = _result_of(merge.before)
        offsets.append(_ratio(merge.before.shift, result.level if result else np.ones(1)))
    if (result := _result_of(merge.after)) and merge.bias is not None:
        offsets.append(_ratio(merge.bias, result.level))
    if max(offsets) <= _LARGEST_OFFSET[FLOATS[dtype]]:
        return None
    reason = (
        f"{anchor} takes off a mean that is {max(offsets):.3g} times its result. With that in its weights, "
        f"{layer.node} would subtract large numbers from each other, and lose digits in {type_name(dtype)}."
    )
    return Refusal(Code.LARGE_MEAN, anchor, reason)


def _peaks(merge: Merge) -> tuple[Array, Array]:
    """The new weight's largest magnitude in each input and each output channel. A side without a scale gets 0."""
    layer = merge.layer
    of_rows, of_columns = (merge.after, merge.before) if layer.rows_are_outputs else (merge.before, merge.after)
    row_factors, column_factors = abs(of_rows.scale), abs(of_columns.scale)
    by_row, by_column = np.zeros(of_rows.size), np.zeros(of_columns.size)
    with np.errstate(all="ignore"):
        for values, rows, columns in layer.blocks():
            # A channel's own factor is applied to its peak alone, which saves a product for each stored number.
            sizes = abs(values)
            if of_rows.scales:
                scaled = sizes * column_factors[columns, None] if of_columns.scales else sizes
                by_row[rows] = scaled.reshape(len(scaled), -1).max(1)
            if of_columns.scales:
                scaled = sizes * row_factors[rows, None, None] if of_rows.scales else sizes
                by_column[columns] = np.maximum(by_column[columns], scaled.max(0).max(1))
        by_row, by_column = by_row * row_factors, by_column * column_factors
    return (by_column, by_row) if layer.rows_are_outputs else (by_row, by_column)


def _matter(side: Scaling, peaks: Array, dtype: int) -> Array:
    """For each channel, whether it adds more than a rounding error. Trained models have many that are all but dead."""
    if result := _result_of(side):
        return np.asarray(result.spread >= ROUNDING[dtype] * result.spread.max())
    return np.asarray(peaks * _LARGEST_ACTIVATION >= ROUNDING[dtype] * peaks.max())


def _result_of(side: Scaling) -> _Result | None:
    """The size of a scaling's result in each channel, or None if it has no BatchNormalization to tell that.

    That op gives each channel the deviation γ and the mean β, and later operations act on those.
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
