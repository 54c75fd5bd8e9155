"""Extract some nodes of a model's main graph as a model of their own, with their names, weights and functions."""

from collections.abc import Collection, Mapping

import onnx

from normviz.files.messages import copy_of
from normviz.files.weights import Array
from normviz.graph.index import Node, Scope
from normviz.graph.liveness import needed_for


def inputs_of(main: Scope, nodes: Collection[Node]) -> list[str]:
    """The tensors that `nodes` read from other nodes or from the graph's inputs, and that vary from run to run.

    A tensor that is computed from weights alone is not listed, since the nodes that compute it are extracted too.
    """
    varying = set(main.required)
    for node in main.nodes:
        if node.is_random or not varying.isdisjoint(node.reads):
            varying.update(node.outputs)
    own = {name for node in nodes for name in node.outputs}
    return list(dict.fromkeys(name for node in nodes for name in node.reads if name in varying and name not in own))


def cut(
    model: onnx.ModelProto, main: Scope, inputs: Mapping[str, Array], outputs: Mapping[str, Array]
) -> onnx.ModelProto:
    """A model of the nodes that compute `outputs` from `inputs`. Unknown types and ranks are taken from the arrays."""
    nodes = needed_for(main, outputs, inputs.__contains__)
    read = {name for node in nodes for name in node.reads} - inputs.keys()
    written = {name for node in nodes for name in node.outputs} - outputs.keys()
    graph = onnx.helper.make_graph(
        [_without_results(node, inputs) for node in nodes],
        model.graph.name or "extract",
        [main.fact(name).declaration_like(name, array) for name, array in inputs.items()],
        [main.fact(name).declaration_like(name, array) for name, array in outputs.items()],
        [tensor for name, tensor in main.initializers.items() if name in read],
        value_info=[value for value in model.graph.value_info if value.name in written],
        sparse_initializer=[tensor for name, tensor in main.sparse.items() if name in read],
    )
    called = {each.function for node in nodes for each in (node, *node.descendants())}
    functions = [function for key, function in main.functions.items() if key in called]
    return onnx.helper.make_model(
        graph,
        opset_imports=model.opset_import,
        functions=functions,
        ir_version=max(model.ir_version, 4),
        producer_name="normviz",
    )


def _without_results(node: Node, given: Collection[str]) -> onnx.NodeProto:
    """A copy of the node in which the outputs that are named in `given` are renamed, so that nothing reads them.

    A node with several outputs may be needed although one of them is an input of the extracted model.
    """
    copy = copy_of(node.proto)
    copy.output[:] = [f"{name} (not used)" if name in given else name for name in copy.output]
    return copy
