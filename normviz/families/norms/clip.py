"""Recognize a lower and an upper bound in a row as Clip, which computes min(max(x, low), high).

The upper bound is a Min. The lower is a Max, or a Relu, whose bound is 0.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from normviz.families.norms.codes import NormCode
from normviz.files.weights import Array
from normviz.graph.index import Node
from normviz.graph.sizes import describe
from normviz.rewrite.finding import Finding
from normviz.rewrite.lost_shapes import unknown_shape
from normviz.rewrite.reasons import not_constant, require_removable
from normviz.rewrite.refusal import Code, Refusal

_PARTNERS = {"Max": ("Min",), "Relu": ("Min",), "Min": ("Max", "Relu")}


@dataclass(frozen=True, eq=False, kw_only=True)
class Clip(Finding):
    """Two nodes that hold x between two constant numbers. The anchor is the first of them."""

    bounds: Mapping[str, Array] = field(default_factory=dict)
    """The two bounds, under the names "min" and "max" that the op Clip gives them. A look-alike has none."""

    kind: ClassVar[str] = "Clip"

    @property
    def particulars(self) -> str:
        return " to ".join(f"{float(bound):.4g}" for bound in self.bounds.values())

    @property
    def has_relu(self) -> bool:
        return "Relu" in (self.anchor.op, self.end.op)

    def reference(self, feeds: Mapping[str, Array]) -> Array:
        x, low, high = (each.astype(np.float64) for each in (feeds[self.x], *self.bounds.values()))
        return np.asarray(np.minimum(np.maximum(x, low), high))


def recognize_clip(first: Node) -> Clip | None:
    if (second := _partner(first)) is None:
        return None
    if first.op == "Relu" and (third := _partner(second)) and third.op == "Max":
        return None  # In Relu, Min, Max it is the last two that make the Clip.
    facts = {name: first.scope.fact(name) for name in first.inputs}
    x = max(facts, key=lambda name: (facts[name].is_data, set(facts[name].shape or ()) != {1}))
    try:
        return _prove(x, first, second)
    except Refusal as refusal:
        return Clip.refused(first, x, [first, second], refusal)


def _partner(first: Node) -> Node | None:
    if first.op not in _PARTNERS or not _has_bound(first):
        return None
    readers = first.scope.readers.get(first.output, ())
    partners = [reader for op in _PARTNERS[first.op] for reader in readers if reader.op == op and _has_bound(reader)]
    return min(partners, key=lambda node: node in node.scope.dead, default=None)


def _has_bound(node: Node) -> bool:
    """Whether a Max, Min or Relu clamps its input to a bound.

    A Max or Min with no constant and no single number among its operands only compares two tensors elementwise.
    """
    facts = [node.scope.fact(name) for name in node.inputs]
    if node.op == "Relu":
        return len(facts) == 1
    return len(facts) > 1 and any(f.constant or (f.shape is not None and set(f.shape) <= {1}) for f in facts)


def _prove(x: str, first: Node, second: Node) -> Clip:
    bounds = _bound(first, x, x), _bound(second, first.output, x)
    low, high = bounds[::-1] if first.op == "Min" else bounds
    if first.op == "Min" and low > high:
        reason = f"The bounds are crossed: {second} gives {low} everywhere, where Clip would give {high}."
        raise Refusal(NormCode.BOUNDS, second, reason)
    if not second.result.dtype:
        raise unknown_shape(first, x)
    finding = Clip.found(second, [x], anchor=first, bounds={"min": low, "max": high})
    require_removable(finding)
    return finding


def _bound(node: Node, operand: str, x: str) -> Array:
    """The bound that a Max, Min or Relu applies to `operand`. Raises a `Refusal` if Clip cannot take that bound."""
    if node.op == "Relu":
        return np.zeros((), np.int8)
    if len(node.inputs) != 2:
        raise Refusal(
            NormCode.BOUNDS, node, f"{node} has {len(node.inputs)} inputs, and Clip takes one bound on each side."
        )
    name = node.input(1 if node.input(0) == operand else 0)
    bound, rank = node.scope.fact(name), node.scope.fact(x).rank
    if bound.numbers is None:
        refusal = not_constant(node, name, "bound")
        reason = f"{refusal.reason} A NaN bound spreads through {node.op}, but not through Clip."
        raise Refusal(refusal.code, node, reason, refusal.setting)
    if bound.numbers.size != 1:
        reason = f"The bound '{name}' of {node} has the shape {describe(bound.numbers.shape)}; Clip takes one number."
        raise Refusal(NormCode.BOUNDS, node, reason)
    if math.isnan(bound.numbers.flat[0]):
        raise Refusal(
            NormCode.BOUNDS, node, f"The bound '{name}' is NaN, which spreads through {node} but not through Clip."
        )
    if bound.rank and rank is None:
        refusal = unknown_shape(node, x)
        reason = f"The bound '{name}' of {node} is not 0-D, so it may add dimensions, which Clip would not."
        raise Refusal(refusal.code, node, f"{reason} {refusal.reason}", refusal.setting)
    if bound.numbers.ndim > (rank or 0):
        reason = f"The bound '{name}' raises the rank of '{x}' from {rank} to {bound.rank} in {node}; Clip would not."
        raise Refusal(Code.BROADCAST, node, reason)
    return bound.numbers.reshape(())
