"""Find the sizes that a runtime assumes without proof, from onnx's inference and the file's declarations.

ONNX Runtime replaces a Shape node with the sizes that it assumes, so a form that adds a Shape node inherits any wrong
assumption.
"""

from collections.abc import Iterator

import onnx

from normviz.graph import facts
from normviz.graph.index import Scope
from normviz.graph.sizes import Unknown, sources


def doubtful_sizes(model: onnx.ModelProto, main: Scope) -> dict[Unknown, str]:
    """The unknown sizes that a runtime assumes to be fixed, each with the name of a tensor where it assumes so."""
    try:
        graph = onnx.shape_inference.infer_shapes(model).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        graph = model.graph
    return dict(reversed(list(_doubts(graph, main))))


def fixed_without_proof(scope: Scope, value: onnx.ValueInfoProto) -> list[Unknown]:
    """The sizes of a tensor that inference leaves unknown, although its declaration `value` gives them as numbers."""
    pairs = zip(facts.of_declaration(value).shape or (), scope.fact(value.name).shape or (), strict=False)
    return sources(size for said, size in pairs if isinstance(said, int))


def _doubts(graph: onnx.GraphProto, scope: Scope) -> Iterator[tuple[Unknown, str]]:
    for value in (*graph.value_info, *graph.output):
        yield from ((unknown, value.name) for unknown in fixed_without_proof(scope, value))
    for node in scope.nodes:
        for attribute in graph.node[node.index].attribute if node.bodies else ():
            if attribute.name in node.bodies:
                yield from _doubts(attribute.g, node.bodies[attribute.name])
