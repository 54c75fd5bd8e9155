"""The types in which a variant computes, and to which it rounds between nodes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from onnx import TensorProto

from normviz.graph.index import Node
from normviz.graph.inference.constant_folding import CASTS, REARRANGING

_HALF, _BRAIN, _SINGLE = TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT

# The ops for which every supported ONNX Runtime has a float64 kernel on the CPU, at every opset.
_TAKE_FLOAT64 = {
    *("Abs", "Add", "Div", "Exp", "Gemm", "MatMul", "Mul", "Neg", "Pow", "Reciprocal", "Relu", "Sqrt", "Sub", "Sum"),
    *("ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum", "ReduceSumSquare", "Sigmoid", "Sin", "Softmax", "Tanh"),
    *("Where", *CASTS, *REARRANGING),
}


@dataclass(frozen=True)
class Arithmetic:
    """The types in which a variant computes, and those to which it rounds the tensors between its nodes."""

    rounded: Mapping[int, int] = field(default_factory=dict)
    """For each declared type, the type to which a tensor of it is rounded before a node reads it."""
    width: int = 0
    """The type in which the ops on narrower floats compute. With 0, each op computes in its declared type."""
    kept: Collection[Node] = frozenset()
    """Nodes between which nothing is rounded, as if a converter had left them in float32."""
    rounds_results: bool = True
    """Whether the results of nodes are rounded too. If not, only weights and constants are."""

    def type_for(self, op: str, declared: int) -> int:
        """The type in which `op` reads and writes a tensor of the declared type."""
        if not self.width or declared not in (_HALF, _BRAIN, _SINGLE):
            return declared
        return self.width if op in _TAKE_FLOAT64 else _SINGLE

    def type_at(self, node: Node, declared: int) -> int:
        """The type in which one node reads and writes a tensor of the declared type.

        An Attention whose tensors are rounded to float16 runs in that type, since its kernel rounds the scores too.
        """
        rounds_inside = node.op == "Attention" and self.rounded.get(declared) == _HALF and node not in self.kept
        return _HALF if rounds_inside else self.type_for(node.op, declared)


AS_DECLARED = Arithmetic()
"""The arithmetic of the model's own types. The CPU provider computes float16 in float32 then, without rounding."""

TRUE_ROUNDING = Arithmetic({_HALF: _HALF, _BRAIN: _BRAIN}, _SINGLE)
"""The arithmetic of a 16-bit device: each op computes in float32, and its result is rounded, and may overflow."""

CONVERTED = Arithmetic(dict.fromkeys((_HALF, _BRAIN, _SINGLE), _HALF), _SINGLE)
"""The arithmetic of a float32 model on a 16-bit device, as if a converter had made all of it float16."""

CONVERTED_ON_CPU = replace(CONVERTED, rounds_results=False)
"""The arithmetic of a model converted to float16 on the CPU provider: only weights and constants are rounded."""

FLOAT32 = Arithmetic(width=_SINGLE)

FLOAT64 = Arithmetic(width=TensorProto.DOUBLE)
"""The arithmetic of a reference: float64, except in ops for which the runtime has no such kernel, such as Conv."""
