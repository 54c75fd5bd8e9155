"""The nodes that a rule's function writes with onnx-graphsurgeon, as if they had been given as text."""

from collections.abc import Callable, Mapping
from typing import Any

import onnx
import onnx_graphsurgeon as gs

from normviz.families.rules.binding import Binding
from normviz.families.rules.rule import GRAPH, Rule
from normviz.families.rules.syntax import Constant, MistakeError, Side


def written_by(function: Callable[..., Any], rule: Rule, binding: Binding, opset: int) -> Side:
    arguments = binding.arguments(function, **{GRAPH: gs.Graph(opset=opset)})
    reader = _Reader({name: arguments[name] for name in rule.pattern.inputs if name in arguments})
    result = binding.call(function, arguments)
    result = result[0] if isinstance(result, list | tuple) and len(result) == 1 else result
    if isinstance(result, gs.Tensor) and not result.inputs:
        result = gs.Graph().layer(op="Identity", inputs=[result], outputs=["y"])[0]
    if not isinstance(result, gs.Variable) or result is not result.inputs[0].outputs[0]:
        raise MistakeError(f"must return the first output of a node that it has made, not {type(result).__name__}")
    reader.name_of(result)
    return Side(tuple(reader.nodes), reader.constants)


class _Reader:
    """It walks back from the result, so the function's own names do not matter, and unused nodes are left out."""

    def __init__(self, inputs: Mapping[str, gs.Tensor]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, Constant] = {}
        self._names = {id(tensor): name for name, tensor in inputs.items()}
        self._values = {id(tensor): tensor.values for tensor in inputs.values() if isinstance(tensor, gs.Constant)}

    def name_of(self, tensor: gs.Tensor) -> str:
        if isinstance(tensor, gs.Constant) and tensor.values is not self._values.get(id(tensor)):
            self._names[id(tensor)] = name = f"constant {len(self.constants)}"
            self._values[id(tensor)], self.constants[name] = tensor.values, Constant(tensor.values, is_typed=True)
        elif id(tensor) not in self._names and tensor.inputs:
            self._add(tensor.inputs[0])
        elif id(tensor) not in self._names and tensor.name:
            raise MistakeError(f"reads '{tensor.name}', which is neither an input of before= nor made by the function")
        return self._names.get(id(tensor), "")

    def _add(self, node: gs.Node) -> None:
        inputs = list(map(self.name_of, node.inputs))
        outputs = [self._names.setdefault(id(tensor), f"result {len(self._names)}") for tensor in node.outputs]
        attributes: dict[str, Any] = {
            name: onnx.numpy_helper.from_array(value.values) if isinstance(value, gs.Constant) else value
            for name, value in node.attrs.items()
        }
        try:
            self.nodes.append(onnx.helper.make_node(node.op, inputs, outputs, domain=node.domain, **attributes))
        except (TypeError, ValueError) as error:
            raise MistakeError(f"gives {node.op} an attribute that ONNX cannot hold ({error})") from None
