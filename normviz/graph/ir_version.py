"""Lower a model's IR version, the version of the file format, as far as its opset and its contents allow."""

from collections.abc import Iterator

import onnx
from onnx import TensorProto

from normviz.graph.index import function_key, is_standard

_FOR_FUNCTIONS = _FOR_OPTIONALS = 8
_FOR_DEFAULTS = 9
_FIRST_TYPE_OF = {13: 25, 12: 24, 11: 23, 10: 21, 9: 17}
"""For each IR version, the number of the first element type that it introduced."""

_Body = onnx.GraphProto | onnx.FunctionProto


def lower_ir_version(model: onnx.ModelProto) -> None:
    if not model.training_info:
        _drop_unused_imports(model)
    needed = max(onnx.helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True), *_needs(model), 4)
    if needed < model.ir_version:
        _name_overloads(model)
        for function in model.functions:
            _pass_defaults(model, function)
        has_defaults = any(function.attribute_proto for function in model.functions)
        model.ir_version = min(model.ir_version, max(needed, _FOR_DEFAULTS if has_defaults else 0))


def _drop_unused_imports(model: onnx.ModelProto) -> None:
    """Remove the imports of domains that nothing uses, since an old reader refuses any domain that it does not know."""
    used = {node.domain for node in _all_nodes(model)} | {function.domain for function in model.functions}
    for imports in (model.opset_import, *(function.opset_import for function in model.functions)):
        for unused in [each for each in imports if not is_standard(each) and each.domain not in used]:
            imports.remove(unused)


def _needs(model: onnx.ModelProto) -> Iterator[int]:
    """Yield the IR versions that the model's functions and types need."""
    yield _FOR_FUNCTIONS if model.functions else 0
    for graph in _graphs(model.graph):
        values = [value.type for value in (*graph.input, *graph.output, *graph.value_info)]
        types = [tensor.data_type for tensor in graph.initializer] + [each.tensor_type.elem_type for each in values]
        newest = max(types, default=TensorProto.UNDEFINED)
        if newest > _FIRST_TYPE_OF[13] + 1:  # of a later version than we know
            yield model.ir_version
        yield next((version for version, first in _FIRST_TYPE_OF.items() if newest >= first), 0)
        if any(each.WhichOneof("value") in ("optional_type", "sparse_tensor_type") for each in values):
            yield _FOR_OPTIONALS


def _name_overloads(model: onnx.ModelProto) -> None:
    """Give each overloaded function a name of its own, since IR versions before 10 have no overloads."""
    taken = {(function.domain, function.name) for function in model.functions}
    for function in (each for each in model.functions if each.overload):
        name = f"{function.name}_{function.overload}"
        while (function.domain, name) in taken:
            name += "_"
        taken.add((function.domain, name))
        for call in _calls(model, function):
            call.op_type = name
            call.ClearField("overload")
        function.name = name
        function.ClearField("overload")


def _pass_defaults(model: onnx.ModelProto, function: onnx.FunctionProto) -> None:
    """Move the defaults of a function's attributes into its calls, since IR versions before 9 have no such defaults.

    An attribute that some call only forwards from its own caller may be absent there, so it keeps its default.
    """
    calls = _calls(model, function) if function.attribute_proto else []
    handed_on = {each.name for call in calls for each in call.attribute if each.ref_attr_name}
    for default in [each for each in function.attribute_proto if each.name not in handed_on]:
        for call in calls:
            if all(each.name != default.name for each in call.attribute):
                call.attribute.append(default)
        function.attribute.append(default.name)
        function.attribute_proto.remove(default)


def _calls(model: onnx.ModelProto, function: onnx.FunctionProto) -> list[onnx.NodeProto]:
    return [node for node in _all_nodes(model) if (node.domain, node.op_type, node.overload) == function_key(function)]


def _all_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    return [*_nodes(model.graph), *(node for function in model.functions for node in _nodes(function))]


def _nodes(body: _Body) -> Iterator[onnx.NodeProto]:
    for node in body.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g) if attribute.HasField("g") else ()


def _graphs(graph: onnx.GraphProto) -> list[onnx.GraphProto]:
    return [graph, *(each.g for node in _nodes(graph) for each in node.attribute if each.HasField("g"))]
