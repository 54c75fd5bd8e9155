"""A copy of a model in which some tensors have other names."""

from collections.abc import Mapping
from dataclasses import replace

import onnx

from normviz.files.messages import copy_of
from normviz.graph.loaded import LoadedModel
from normviz.graph.patch import Namer


def renamed(loaded: LoadedModel, new_names: Mapping[str, str]) -> LoadedModel:
    """The model with these names for its tensors. A tensor that already has one of the new names is renamed too."""
    displaced = (name for name in new_names.values() if name in loaded.names and name not in new_names)
    proto = copy_of(loaded.model.proto)
    _rename(proto.graph, {**{name: Namer(loaded.names, name)("inner") for name in displaced}, **new_names})
    return LoadedModel(replace(loaded.model, proto=proto))


def _rename(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for value in (*graph.input, *graph.output, *graph.value_info):
        value.name = names.get(value.name, value.name)
    for tensor in (*graph.initializer, *(each.values for each in graph.sparse_initializer)):
        tensor.name = names.get(tensor.name, tensor.name)
    for node in graph.node:
        node.input[:], node.output[:] = ([names.get(name, name) for name in each] for each in (node.input, node.output))
        for attribute in (each for each in node.attribute if each.HasField("g")):
            _rename(attribute.g, names)
