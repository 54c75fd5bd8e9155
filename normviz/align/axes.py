"""Whether two tensors of two models have their axes in the same order."""

from collections.abc import Container

from normviz.align.pairing import Pairing
from normviz.align.side import Side
from normviz.graph.index import Node
from normviz.graph.liveness import ScopedName
from normviz.graph.quantization import QUANTIZERS
from normviz.graph.sizes import are_permuted, cannot_be_equal

_ELEMENTWISE = {
    *("Abs", "Add", "Cast", "Clip", "Div", "Elu", "Erf", "Exp", "Gelu", "HardSigmoid", "HardSwish", "Identity"),
    *("LeakyRelu", "Log", "Max", "Min", "Mul", "Neg", "Pow", "Reciprocal", "Relu", "Sigmoid", "Softplus", "Sqrt"),
    *("Sub", "Sum", "Tanh", "Where", *QUANTIZERS),
}
_BLOCKED = (-1,)
"""Stands for the order of a tensor whose channels ONNX Runtime's optimizer has packed into blocks."""


def have_other_shapes(first: ScopedName, second: ScopedName) -> bool:
    """Whether two tensors are known to differ in rank, in a size, or in the order of their sizes."""
    old, new = (scope.fact(name).shape for scope, name in (first, second))
    return cannot_be_equal(old, new) or are_permuted(old, new)


class AxisOrders:
    """Follows the Transposes that a tool has added, removed or changed, which shapes do not show if sizes are equal.

    Their permutation passes through elementwise and changed nodes. Any other node that both models have would compute
    something else on permuted axes, so its result is taken to have the same order in both.
    """

    def __init__(self, pairing: Pairing, altered: Container[Node]) -> None:
        self._orders: dict[ScopedName, tuple[int, ...]] = {}
        for side, nodes in zip((pairing.a, pairing.b), pairing.nodes(), strict=True):
            for node in (node for node in nodes if node not in side.aside):
                is_changed = node not in pairing.partners or node in altered or pairing.partners[node] in altered
                if order := self._after(side, node, is_changed=is_changed):
                    self._orders[node.scope, node.output] = order

    def of(self, tensor: ScopedName) -> tuple[int, ...]:
        """The permutation that changed Transposes have applied to a tensor. It is empty if they have applied none."""
        return self._orders.get(tensor, ())

    def _after(self, side: Side, node: Node, *, is_changed: bool) -> tuple[int, ...]:
        before = next(filter(None, (self.of(each) for each in side.operands[node] if each)), ())
        if node.proto.domain == "com.microsoft.nchwc":
            return () if node.proto.op_type == "ReorderOutput" else _BLOCKED
        if node.op == "Transpose" and is_changed:
            perm = node.attribute("perm") or range(node.fact(0).rank or 2)[::-1]
            is_valid = sorted(perm) == list(range(len(before)))
            order = tuple(before[axis] for axis in perm) if is_valid else tuple(perm)
            return () if order == tuple(sorted(order)) else order
        op = node.proto.op_type
        keeps_axes = not any(part in op for part in ("MatMul", "Gemm", "Reshape", "Attention", "Einsum"))
        is_passed_on = node.op in _ELEMENTWISE or (before == _BLOCKED and op == "Concat") or (is_changed and keeps_axes)
        return before if is_passed_on else ()
