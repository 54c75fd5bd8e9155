"""How the weights of a region have changed: how many values, where and by how much. Both files are read in a stream."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from onnx import TensorProto

from normviz.align import Changes
from normviz.align.layers import matrix_of
from normviz.align.regions import Change
from normviz.files.derived import rounded
from normviz.files.weights import Array, Weights
from normviz.graph.facts import FLOATS, ROUNDING, type_name
from normviz.graph.index import Node
from normviz.graph.quantization import is_dequantizer, reads_codes

_LEAST_IN_FLOAT16 = 2**-23
"""The magnitude to which converters to float16 move a smaller number, unless they make it zero."""
_HALF_A_STEP = 0.501
"""The largest error of rounding to an integer code, as a share of the scale, with room for float errors."""


@dataclass(frozen=True)
class WeightChange:
    """How one stored tensor differs between two models."""

    name: str
    """The tensor's name in the first model."""
    shapes: tuple[tuple[int, ...], tuple[int, ...]]
    types: tuple[str, str]
    changed: int | None = None
    """How many values differ. It is None if they cannot be compared, as when the shapes differ."""
    rounded: int = 0
    """How many of the changed values are just the old ones, rounded to a coarser type or quantized."""
    clamped: int = 0
    """How many of the changed values were cut off at the ends of the new tensor's range."""
    start: tuple[int, ...] = ()
    """For each axis, the lowest index of a changed value. Values that were only rounded count only if all were."""
    stop: tuple[int, ...] = ()
    """For each axis, the end of the range of changed values that begins at `start`, exclusive."""
    max_abs_change: float = 0
    peak: float = 0
    """The largest finite magnitude among the old values."""

    @property
    def size(self) -> int:
        return math.prod(self.shapes[0])


@dataclass(frozen=True)
class _Codes:
    """The scale and the zero point of a quantized weight, in shapes that broadcast to it."""

    scale: Array
    zero: Array

    def for_rows(self, start: int, count: int) -> "_Codes":
        def rows_of(values: Array) -> Array:
            return values[start : start + count] if values.ndim and len(values) > 1 else values

        return _Codes(rows_of(self.scale), rows_of(self.zero))


def weight_changes(changes: Changes, region: Change) -> Iterator[WeightChange]:
    """Yield a `WeightChange` for each stored tensor that differs between a node of the region and its counterpart."""
    pairing = changes.pairing
    a, b, pairs = pairing.a, pairing.b, {}
    for _, x, y, _, position in (each for each in region.alterations if each.what == "constant"):
        old, new = a.operands[x][position], b.stored_behind(b.operands[y][position])
        if not (old and new) or a.stored[old] == b.stored[new]:  # Such a weight is converted when the model is loaded.
            continue
        if (first := old[0].stored(old[1])) and (second := new[0].stored(new[1])):
            pairs[old[1]] = first, second, x, y
    for x in (node for node in region.before if node in pairing.substitutes):
        first, second = matrix_of(a, x), matrix_of(b, y := pairing.substitutes[x])
        if first and second and a.weights(x)[:1] != b.weights(y)[:1]:
            pairs[first.name or x.input(1)] = first, second, x, y
    for name, (first, second, x, y) in pairs.items():
        yield _change_of(changes, region, name, (first, second), (x, y))


def _change_of(
    changes: Changes, region: Change, name: str, tensors: tuple[TensorProto, TensorProto], nodes: tuple[Node, Node]
) -> WeightChange:
    old, new = tensors
    bare = WeightChange(name, (tuple(old.dims), tuple(new.dims)), (type_name(old.data_type), type_name(new.data_type)))
    is_quantized = old.data_type in FLOATS and new.data_type not in FLOATS
    codes = _codes_of(region, new, nodes[1]) if is_quantized else None
    is_transposed = nodes[0].attribute("transB", 0) != nodes[1].attribute("transB", 0) and len(old.dims) > 1
    is_text = TensorProto.STRING in (old.data_type, new.data_type)
    if old.dims != new.dims or not bare.size or is_transposed or is_text or (is_quantized and not codes):
        return bare
    tally, start = _Tally(bare, old.data_type, new.data_type), 0
    blocks = _rows(changes.first.model.weights, old), _rows(changes.second.model.weights, new)
    for before, after in zip(*blocks, strict=True):
        own_codes = codes and codes.for_rows(start, len(before))
        with np.errstate(all="ignore"):
            tally.add(start, before.astype(np.float64), after.astype(np.float64), own_codes)
        start += len(before)
    return tally.result()


def _rows(weights: Weights, tensor: TensorProto) -> Iterator[Array]:
    return weights.row_blocks(tensor) if tensor.dims else weights.blocks(tensor)


def _codes_of(region: Change, weight: TensorProto, layer: Node) -> _Codes | None:
    """The scale and the zero point with which the second model reads a quantized weight, if they can be found."""
    nodes = [node for swap in region.swaps for node in swap.after] + region.after
    readers = ((node, k) for node in nodes for k, name in enumerate(node.inputs) if node.scope.stored(name) == weight)
    reader, position = next(readers, (layer, 0))
    if reader.op == "Gather":  # The rows are dequantized once they have been looked up.
        reader = next(filter(is_dequantizer, nodes), reader)
    if reads_codes(reader):
        scale, zero = reader.fact(position + 1).numbers, reader.fact(position + 2).numbers
    else:  # An integer kernel leaves the scale to a Mul, which multiplies it with that of the activations.
        factors = (node.fact(1).numbers for node in nodes if node.op == "Mul" and node.fact(0).shape == ())
        scale, zero = next(factors, None), reader.fact(position + 2).numbers
    if scale is None or scale.ndim > 1:
        return None
    is_by_rows = "Conv" in reader.op or reader.attribute("transB", 0)
    axis = reader.attribute("axis", 1) if is_dequantizer(reader) else 0 if is_by_rows else -1
    shape = [1] * len(weight.dims)
    if scale.size > 1:
        shape[axis] = -1
    zeros = np.zeros(1) if zero is None else zero.astype(np.float64)
    return _Codes(scale.astype(np.float64).reshape(shape or [1]), zeros.reshape(shape or [1]))


class _Tally:
    """Sums up how the blocks of one weight differ."""

    def __init__(self, bare: WeightChange, old_type: int, new_type: int) -> None:
        self._found, self._types = replace(bare, changed=0), (old_type, new_type)
        self._boxes: dict[bool, list[Array]] = {False: [], True: []}
        """Each block's lowest and highest index of a changed value. The key True leaves out those that are rounded."""
        self._far_values: set[float] = set()
        self._range = math.inf, -math.inf
        self._have_all_shrunk = True

    def add(self, start: int, old: Array, stored: Array, codes: _Codes | None) -> None:
        new = (stored - codes.zero) * codes.scale if codes else stored
        differs = (old != new) & ~(np.isnan(old) & np.isnan(new))
        gap = np.where(differs, np.nan_to_num(abs(old - new), nan=np.inf, posinf=np.inf), 0)
        far = differs & ~(gap <= _HALF_A_STEP * abs(codes.scale) if codes else self._are_rounded(old, new, gap))
        for is_far, chosen in ((False, differs), (True, far)):
            if len(indices := np.argwhere(chosen)):
                indices[:, 0] += start
                self._boxes[is_far] += [indices.min(axis=0), indices.max(axis=0)]
        self._far_values.update(np.unique(stored[far])[:3].tolist())
        self._range = min(self._range[0], stored.min()), max(self._range[1], stored.max())
        self._have_all_shrunk &= bool((abs(new[far]) < abs(old[far])).all())
        found = self._found
        self._found = replace(
            found,
            changed=(found.changed or 0) + int(differs.sum()),
            rounded=found.rounded + int((differs & ~far).sum()),
            max_abs_change=max(found.max_abs_change, float(gap.max())),
            peak=max(found.peak, float(abs(old).max(where=np.isfinite(old), initial=0))),
        )

    def result(self) -> WeightChange:
        found, corners = self._found, self._boxes[True] or self._boxes[False]
        far = (found.changed or 0) - found.rounded
        is_telling = self._types[0] != self._types[1] or 1 < far < found.size
        if is_telling and self._have_all_shrunk and self._far_values <= set(self._range):
            found = replace(found, clamped=far)
        if not corners or not found.shapes[0]:
            return found
        start, stop = np.min(corners, axis=0), np.max(corners, axis=0) + 1
        return replace(found, start=tuple(start.tolist()), stop=tuple(stop.tolist()))

    def _are_rounded(self, old: Array, new: Array, gap: Array) -> Array:
        """Which new values are the old ones in a coarser float type, whether or not they are stored in that."""
        if not set(self._types) <= FLOATS.keys():
            return np.zeros(old.shape, bool)
        floor = _LEAST_IN_FLOAT16 if self._types[1] == TensorProto.FLOAT16 else 0
        are_near = np.isfinite(new) & (gap <= 2 * ROUNDING[self._types[1]] * abs(old) + floor)
        halves = (rounded(old, each).astype(np.float64) for each in (TensorProto.FLOAT16, TensorProto.BFLOAT16))
        return np.asarray(are_near | (np.isfinite(new) & np.logical_or(*(new == each for each in halves))))
