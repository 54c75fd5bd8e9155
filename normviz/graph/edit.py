"""The only code that edits a model: it patches new nodes into a copy of the original."""

from collections.abc import Mapping, MutableSequence, Sequence
from numbers import Integral
from typing import Any

import onnx

from normviz.graph.index import FunctionKey, Node, Scope, function_key, is_standard
from normviz.graph.inference import Shapes
from normviz.graph.liveness import unused_after
from normviz.graph.opset import ir_version_for
from normviz.graph.patch import Patch


def rewrite(
    original: onnx.ModelProto,
    main: Scope,
    patches: Mapping[Node, Patch],
    opset: int,
    *,
    uncalled: Sequence[Scope] = (),
    shapes: Shapes | None = None,
) -> onnx.ModelProto:
    """A copy with the patches in place and without what only the replaced nodes needed.

    Graphs and functions below `opset` are raised to it, so the patches must include their conversion.
    """
    model = onnx.ModelProto()
    model.CopyFrom(original)
    if not patches:
        return model
    rewriter = _Rewriter(main, patches, opset, weights_are_not_inputs=original.ir_version < 4)
    rewriter.graph(main, model.graph)
    for scope in uncalled:
        rewriter.function(scope)
    functions = [variant for f in original.functions for variant in rewriter.variants.get(function_key(f), [f])]
    del model.functions[:]
    model.functions.extend(functions)
    _raise_opset(model, opset)
    if opset > main.opset or original.ir_version < 4:
        model.ir_version = max(model.ir_version, ir_version_for(opset))
    _fix_input_shapes(model.graph, shapes or {})
    return model


def count_nodes(main: Scope, patches: Mapping[Node, Patch]) -> int:
    """How many nodes would be left, with a function's counted once for each call."""
    unused = unused_after({node: patch.reads for node, patch in patches.items()}).nodes

    def count(scope: Scope) -> int:
        kept = [node for node in scope.nodes if node not in unused]
        added = sum(len(patches[node].nodes) for node in scope.nodes if node in patches)
        return len(kept) + added + sum(count(inner) for node in kept for inner in node.inner)

    return count(main)


class _Rewriter:
    def __init__(self, main: Scope, patches: Mapping[Node, Patch], opset: int, *, weights_are_not_inputs: bool) -> None:
        self.patches, self.opset = patches, opset
        self.unused = unused_after({node: patch.reads for node, patch in patches.items()})
        self.weights_are_not_inputs = weights_are_not_inputs
        """Raising the IR version past 3 would let callers override every weight that stayed an input."""
        self.variants: dict[FunctionKey, list[onnx.FunctionProto]] = {}
        """The bodies that the calls of each function have ended up with."""
        self._function_names = {(domain, name) for domain, name, _ in main.functions}

    def graph(self, scope: Scope, graph: onnx.GraphProto) -> None:
        """Edit `graph`, a copy of the scope's own."""
        constants = self._nodes(scope, graph)
        # An input's default can be overridden, so it is never unused.
        fixed_inputs = scope.initializers.keys() if self.weights_are_not_inputs else set()
        dropped = {name for name in scope.initializers if (scope, name) in self.unused.weights}
        dropped -= set(scope.inputs) - fixed_inputs
        _remove(graph.initializer, dropped)
        _remove(graph.value_info, dropped)
        _remove(graph.input, set(fixed_inputs))
        graph.initializer.extend(constants)

    def function(self, scope: Scope) -> str:
        """The name of a function with the body that this call needs. Calls with equal bodies share one."""
        assert isinstance(scope.proto, onnx.FunctionProto)
        body = onnx.FunctionProto()
        body.CopyFrom(scope.proto)
        self._nodes(scope, body)
        _raise_opset(body, self.opset)
        variants = self.variants.setdefault(function_key(scope.proto), [])
        for variant in variants:
            body.name = variant.name
            if body == variant:
                return body.name
        number = 1
        while variants and (body.domain, body.name) in self._function_names:
            number += 1
            body.name = f"{scope.proto.name}_{number}"
        self._function_names.add((body.domain, body.name))
        variants.append(body)
        return body.name

    def _nodes(self, scope: Scope, proto: onnx.GraphProto | onnx.FunctionProto) -> list[onnx.TensorProto]:
        """Put the new nodes into `proto`, in order. Returns the constants that are still to be stored."""
        nodes: list[onnx.NodeProto] = []
        constants: list[onnx.TensorProto] = []
        for node in scope.nodes:
            if patch := self.patches.get(node):
                if scope.arguments is None:
                    constants += patch.constants
                else:  # a function has no initializers
                    nodes += [onnx.helper.make_node("Constant", [], [t.name], value=t) for t in patch.constants]
                nodes += patch.nodes
            elif node not in self.unused.nodes:
                nodes.append(self._with_inner_scopes(node, proto.node[node.index]))
        written = {name for node in nodes for name in node.output}
        _remove(proto.value_info, scope.producers.keys() - written)
        proto.ClearField("node")
        proto.node.extend(nodes)
        return constants

    def _with_inner_scopes(self, node: Node, copy: onnx.NodeProto) -> onnx.NodeProto:
        for attribute in copy.attribute if node.bodies else ():
            if attribute.HasField("g"):
                self.graph(node.bodies[attribute.name], attribute.g)
        if node.callee:
            copy.op_type = self.function(node.callee)
        return copy


def _remove(entries: MutableSequence[Any], names: set[str]) -> None:
    for position in reversed([k for k, entry in enumerate(entries) if entry.name in names]):
        del entries[position]


def _raise_opset(proto: onnx.ModelProto | onnx.FunctionProto, opset: int) -> None:
    for entry in filter(is_standard, proto.opset_import):
        entry.version = max(entry.version, opset)


def _fix_input_shapes(graph: onnx.GraphProto, shapes: Shapes) -> None:
    """The folds were proved for the promised sizes, so the saved model must accept no others."""
    for value in graph.input:
        if (promise := shapes.get(value.name)) is not None:
            dims = value.type.tensor_type.shape.dim
            dims.extend(onnx.TensorShapeProto.Dimension() for _ in promise[len(dims) :])
            for dim, size in zip(dims, promise, strict=True):
                if isinstance(size, Integral):
                    dim.dim_value = int(size)
