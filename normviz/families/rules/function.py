"""Run a rule's function `after`, and read the nodes that it writes with onnx-graphsurgeon into a `RuleGraph`."""

import inspect
import math
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from normviz.families.rules.binding import Binding
from normviz.families.rules.rule import GRAPH, Rule
from normviz.families.rules.syntax import Constant, MistakeError, RuleGraph
from normviz.files.derived import DerivedWeight
from normviz.files.weights import Array, byte_size, is_external
from normviz.files.wire import LARGE
from normviz.graph.facts import FLOATS, MAX_CONSTANT


class Written(NamedTuple):
    """What a rule's function has written at one match."""

    side: RuleGraph
    """The nodes and constants of the replacement. A constant in `derived` has only its type and its shape here."""
    derived: Mapping[str, DerivedWeight]
    """The new weights that are not kept in memory, by name. The function is called again whenever they are needed."""


def written_by(function: Callable[..., Any], rule: Rule, binding: Binding, opset: int) -> Written:
    """Call a rule's function `after` at one match, and return what it writes.

    If it takes weights that are large or were left on disk, the weights that it makes become a `DerivedWeight` each.
    """
    side, sources = _call(function, rule, binding, opset), binding.weights_of(function)
    sources = [each for each in sources if binding.weights.content(each) or math.prod(each.dims) > MAX_CONSTANT]

    def again(name: str, checksum: int) -> Iterator[Array]:
        with rule.blamed("after="):
            constant = _call(function, rule, binding, opset).constants.get(name)
            if constant is None or _checksum(constant.value) != checksum:
                raise MistakeError(
                    f"has made a different weight at {binding.nodes[-1]} than it did when the model was opened. "
                    "It must give the same each time, so seed any random numbers, and load the model again"
                )
        yield constant.value

    constants, derived = dict(side.constants), {}
    for name, (value, _) in side.constants.items():
        if _is_weight(value, sources):
            dtype, blocks = onnx.helper.np_dtype_to_tensor_dtype(value.dtype), partial(again, name, _checksum(value))
            derived[name] = DerivedWeight(dtype, value.shape, blocks, any(map(is_external, sources)))
            constants[name] = Constant(np.broadcast_to(np.zeros((), value.dtype), value.shape), is_typed=True)
    return Written(RuleGraph(side.nodes, constants), derived)


def _is_weight(value: Array, sources: Sequence[onnx.TensorProto]) -> bool:
    """Whether a new constant is large, or has the type and the size of a weight that it may have been made from."""
    described = onnx.TensorProto(data_type=onnx.helper.np_dtype_to_tensor_dtype(value.dtype), dims=value.shape)
    if not sources or not byte_size(described):  # Strings have no raw data.
        return False
    alike = ((each.data_type, math.prod(each.dims)) == (described.data_type, value.size) for each in sources)
    return value.nbytes >= LARGE or (described.data_type in FLOATS and value.size > 1 and any(alike))


def _checksum(value: Array) -> int:
    return zlib.crc32(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data, hash((value.itemsize, value.shape)))


def _call(function: Callable[..., Any], rule: Rule, binding: Binding, opset: int) -> RuleGraph:
    with binding.arguments_for(function) as arguments:
        if GRAPH in inspect.signature(function).parameters:
            arguments[GRAPH] = gs.Graph(opset=opset)
        return _side_of(function, rule, binding, arguments)


def _side_of(function: Callable[..., Any], rule: Rule, binding: Binding, arguments: Mapping[str, Any]) -> RuleGraph:
    reader = _Reader({name: arguments[name] for name in rule.pattern.inputs if name in arguments})
    result = binding.call(function, arguments)
    result = result[0] if isinstance(result, list | tuple) and len(result) == 1 else result
    if isinstance(result, gs.Tensor) and not result.inputs:
        result = gs.Graph().layer(op="Identity", inputs=[result], outputs=["y"])[0]
    if not isinstance(result, gs.Variable) or result is not result.inputs[0].outputs[0]:
        raise MistakeError(f"must return the first output of a node that it has made, not {type(result).__name__}")
    reader.name_of(result)
    return RuleGraph(tuple(reader.nodes), reader.constants)


def _constant(values: Array) -> Constant:
    """A constant that the function has made, in this machine's byte order."""
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    try:
        onnx.helper.np_dtype_to_tensor_dtype(values.dtype)
    except (KeyError, ValueError):
        raise MistakeError(f"makes a constant of {values.dtype}, which ONNX has no type for") from None
    return Constant(values, is_typed=True)


def _value_of_constant_node(tensor: gs.Tensor) -> gs.Constant | None:
    """The value of the Constant node that gives a tensor, if that is large. It is then saved like any other weight."""
    value = next((node.attrs.get("value") for node in tensor.inputs if node.op == "Constant"), None)
    return value if isinstance(value, gs.Constant) and value.values.nbytes >= LARGE else None


class _Reader:
    """Turns the onnx-graphsurgeon nodes that a rule's function has made into NodeProtos and constants.

    It walks back from the result, so the function's own names do not matter, and unused nodes are left out.
    """

    def __init__(self, inputs: Mapping[str, gs.Tensor]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, Constant] = {}
        self._names = {id(tensor): name for name, tensor in inputs.items()}
        self._values = {id(tensor): tensor.values for tensor in inputs.values() if isinstance(tensor, gs.Constant)}

    def name_of(self, tensor: gs.Tensor) -> str:
        if isinstance(tensor, gs.Constant) and tensor.values is not self._values.get(id(tensor)):
            self._names[id(tensor)] = name = f"constant {len(self.constants)}"
            self._values[id(tensor)], self.constants[name] = tensor.values, _constant(tensor.values)
        elif id(tensor) not in self._names and (value := _value_of_constant_node(tensor)):
            self._names[id(tensor)] = self.name_of(value)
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
