"""The only code that edits a model: it applies patches to a copy of the original."""

from collections.abc import Iterable, Mapping, MutableSequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from typing import Any

import onnx

from normviz.errors import NormvizError
from normviz.files.messages import copy_of
from normviz.graph import facts
from normviz.graph.assumed_shapes import fixed_without_proof
from normviz.graph.index import FunctionKey, Node, Scope, function_key, is_standard, topological_order
from normviz.graph.inference import ShapeOverrides
from normviz.graph.inference.shapes import has_rank_that_varies
from normviz.graph.ir_version import lower_ir_version
from normviz.graph.liveness import Unused, unused_after
from normviz.graph.loaded import LoadedModel
from normviz.graph.opset import OpsetRange, ir_version_for
from normviz.graph.patch import Patch
from normviz.graph.retyping import Retyping
from normviz.graph.validity import contradict


@dataclass(frozen=True)
class Edit:
    """All that is to change in a model. The patches must include the conversion of the nodes to the new opsets."""

    patches: Mapping[Node, Patch]
    opsets: OpsetRange = field(default_factory=OpsetRange)
    retyping: Retyping | None = None
    """New types for the tensors of the nodes that have no patch."""

    @cached_property
    def unused(self) -> Unused:
        """The replaced nodes, and the nodes and weights that only those needed."""
        return unused_after({node: patch.reads for node, patch in self.patches.items()})

    def node_count(self, scope: Scope) -> int:
        """How many nodes the scope would be left with. Those of a function count once for each call."""
        kept = [node for node in scope.nodes if node not in self.unused.nodes]
        added = sum(len(self.patches[node].nodes) for node in scope.nodes if node in self.patches)
        return len(kept) + added + sum(self.node_count(inner) for node in kept for inner in node.inner)

    def lost_tensors(self) -> list[str]:
        """The results of replaced nodes that are still needed, although no patch writes them."""
        written = {(node.scope, name) for node, patch in self.patches.items() for name in patch.writes}
        read = {(node.scope.home(name), name) for node, patch in self.patches.items() for name in patch.reads}

        def is_needed(scope: Scope, name: str) -> bool:
            readers = (each for each in scope.readers.get(name, ()) if not each.inner)
            return name in scope.returned or (scope, name) in read or not self.unused.nodes.issuperset(readers)

        replaced = ((node.scope, name) for node in self.patches for name in node.outputs if name)
        return [name for scope, name in replaced if (scope, name) not in written and is_needed(scope, name)]


def edited(loaded: LoadedModel, edit: Edit) -> onnx.ModelProto:
    """A copy of the model with the patches in place, and without what only the replaced nodes needed."""
    original, main, opsets = loaded.model.proto, loaded.main, edit.opsets
    model = copy_of(original)
    if not edit.patches and not opsets.ceiling and not edit.retyping:
        return model
    editor = _Editor(main, edit, weights_are_not_inputs=original.ir_version < 4)
    for function in original.functions if original.training_info else ():
        editor.reserve(function)  # A training graph may call it, with other arguments.
    editor.graph(main, model.graph)
    for scope in loaded.uncalled_functions if any(opsets) else ():
        editor.function(scope)
    functions = [variant for function in original.functions for variant in editor.variants_of(function)]
    del model.functions[:]
    model.functions.extend(functions)
    _import_opsets(model, opsets, edit.patches.values())
    if opsets.floor > main.opset or original.ir_version < 4:
        model.ir_version = max(model.ir_version, ir_version_for(opsets.floor))
    if opsets.ceiling:
        lower_ir_version(model)
    _fix_input_shapes(model.graph, loaded.shapes or {})
    return model


class _Editor:
    """Applies an `Edit` to the graphs and functions of a copy of the model, in place."""

    def __init__(self, main: Scope, edit: Edit, *, weights_are_not_inputs: bool) -> None:
        self.patches, self.opsets, self.unused = edit.patches, edit.opsets, edit.unused
        self.retyping = edit.retyping or Retyping()
        self.weights_are_not_inputs = weights_are_not_inputs
        """Whether to remove the initializers from the graph's inputs, where IR version 3 had to list them.

        Raising the IR version past 3 would let callers override every weight that stayed an input.
        """
        self._variants: dict[FunctionKey, dict[bytes, onnx.FunctionProto]] = {}
        """For each function, the distinct edited bodies that its calls need, keyed by their serialized content."""
        self._function_names = {(domain, name) for domain, name, _ in main.functions}

    def reserve(self, function: onnx.FunctionProto) -> None:
        """Keep the function unchanged under its own name, so that any edited version of it gets another name."""
        self._variants[function_key(function)] = {function.SerializeToString(): function}

    def variants_of(self, function: onnx.FunctionProto) -> list[onnx.FunctionProto]:
        """The versions of a function that the edited model must contain.

        A function that has lost its last call was not converted, so it is kept only if its opset is still allowed.
        """
        versions = (entry.version for entry in function.opset_import if is_standard(entry))
        fits = all(version == self.opsets.nearest(version) for version in versions)
        return list(self._variants.get(function_key(function), {}).values()) or ([function] if fits else [])

    def graph(self, scope: Scope, graph: onnx.GraphProto) -> None:
        """Apply the edit to `graph`, which is a copy of the scope's GraphProto."""
        constants = self._nodes(scope, graph)
        # An input's default can be overridden, so it is never unused.
        fixed_inputs = scope.initializers.keys() if self.weights_are_not_inputs else set()
        dropped = {name for name in scope.initializers if (scope, name) in self.unused.weights}
        dropped -= set(scope.inputs) - fixed_inputs
        annotations = graph.quantization_annotation
        dropped -= {each.tensor_name for each in annotations}
        dropped -= {entry.value for each in annotations for entry in each.quant_parameter_tensor_names}
        _remove(graph.initializer, dropped)
        _remove(graph.value_info, dropped)
        _remove(graph.input, set(fixed_inputs))
        graph.initializer.extend(constants)
        for value in graph.value_info:
            if _is_false(scope, value):  # ONNX Runtime reuses buffers by declared shapes, and a fold may expose it.
                value.type.tensor_type.ClearField("shape")
        if scope.owner and scope.owner.op == "Scan" and 0 < self.opsets.ceiling < scope.opset:
            _declare_ranks(scope, graph.output)

    def function(self, scope: Scope) -> str:
        """Edit the function body for one call, and return the name to call it by. Equal bodies share one name."""
        assert isinstance(scope.proto, onnx.FunctionProto)
        body = copy_of(scope.proto)
        self._nodes(scope, body)
        _import_opsets(body, self.opsets, (self.patches[node] for node in scope.walk() if node in self.patches))
        variants, content = self._variants.setdefault(function_key(scope.proto), {}), body.SerializeToString()
        if content not in variants:
            if variants:
                body.name = self._new_name(scope.proto, len(variants) + 1)
            variants[content] = body
        return variants[content].name

    def _new_name(self, function: onnx.FunctionProto, number: int) -> str:
        name = f"{function.name}_{number}"
        while (function.domain, name) in self._function_names:
            name += f"_{number}"
        self._function_names.add((function.domain, name))
        return name

    def _nodes(self, scope: Scope, proto: onnx.GraphProto | onnx.FunctionProto) -> list[onnx.TensorProto]:
        """Put the new nodes into `proto`, in order. Returns the constants that are still to be stored."""
        nodes = list(self.retyping.casts.get(scope, ()))
        constants: list[onnx.TensorProto] = []
        for node in self._survivors(scope):
            if (patch := self.patches.get(node)) is None:
                nodes += self.retyping.nodes_for(node, self._with_inner_scopes(node, proto.node[node.index]))
                continue
            if scope.arguments is None:
                constants += patch.constants
            else:  # a function has no initializers
                nodes += [onnx.helper.make_node("Constant", [], [t.name], value=t) for t in patch.constants]
            nodes += patch.nodes
        written = {name for node in nodes for name in node.output}
        _remove(proto.value_info, scope.producers.keys() - written)
        proto.ClearField("node")
        proto.node.extend(nodes)
        self.retyping.declare(scope, proto)
        return constants

    def _survivors(self, scope: Scope) -> list[Node]:
        """The nodes that stay or get a patch, in topological order.

        They are sorted again because a patch with several outputs may have to move before the readers of those.
        """
        nodes = [node for node in scope.nodes if node in self.patches or node not in self.unused.nodes]
        order = topological_order([
            (patch.reads, patch.writes) if (patch := self.patches.get(node)) else (node.reads, node.outputs)
            for node in nodes
        ])  # fmt: skip
        if len(order) < len(nodes):
            stuck = nodes[min(set(range(len(nodes))).difference(order))]
            raise NormvizError(f"Two accepted forms need each other's outputs, at {stuck}. Reopen one of them.")
        return [nodes[position] for position in order]

    def _with_inner_scopes(self, node: Node, copy: onnx.NodeProto) -> onnx.NodeProto:
        for attribute in copy.attribute if node.bodies else ():
            if attribute.HasField("g"):
                self.graph(node.bodies[attribute.name], attribute.g)
        if node.callee:
            copy.op_type = self.function(node.callee)
        return copy


def _is_false(scope: Scope, value: onnx.ValueInfoProto) -> bool:
    """Whether a declared shape is untrue of some runs, as when it fixes a size or rank that depends on the inputs."""
    is_open = any(unknown not in scope.main.size_sources for unknown in fixed_without_proof(scope, value))
    source = scope.producers.get(value.name)
    has_open_rank = source is not None and has_rank_that_varies(source)
    return is_open or has_open_rank or contradict(facts.of_declaration(value), scope.fact(value.name))


def _declare_ranks(scope: Scope, values: Iterable[onnx.ValueInfoProto]) -> None:
    """Declare the rank of each of these outputs of a Scan's body, where it is known and not declared yet.

    ONNX Runtime needs those ranks, and infers fewer of them at older opsets.
    """
    for value in values:
        fact = scope.fact(value.name)
        if fact.dtype and fact.rank is not None and not value.type.tensor_type.HasField("shape"):
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(fact.dtype, [None] * fact.rank))


def _remove(entries: MutableSequence[Any], names: set[str]) -> None:
    for position in reversed([k for k, entry in enumerate(entries) if entry.name in names]):
        del entries[position]


def _import_opsets(proto: onnx.ModelProto | onnx.FunctionProto, opsets: OpsetRange, patches: Iterable[Patch]) -> None:
    """Bring the imported standard opset into the range `opsets`, and import the other domains that the patches use."""
    domains = {domain: version for patch in patches for domain, version in patch.domains.items()}
    if opsets.floor and not any(map(is_standard, proto.opset_import)):
        domains[""] = opsets.floor
    for entry in proto.opset_import:
        domains.pop(entry.domain, None)
        if is_standard(entry):
            entry.version = opsets.nearest(entry.version)
    proto.opset_import.extend(onnx.helper.make_opsetid(*domain) for domain in domains.items())


def _fix_input_shapes(graph: onnx.GraphProto, shapes: ShapeOverrides) -> None:
    """Write the user's shape overrides into the declarations of the graph's inputs.

    The folds were proved for the overridden sizes, so the saved model must accept no others.
    """
    for value in graph.input:
        if (override := shapes.get(value.name)) is not None:
            dims = value.type.tensor_type.shape.dim
            dims.extend(onnx.TensorShapeProto.Dimension() for _ in override[len(dims) :])
            for dim, size in zip(dims, override, strict=True):
                if isinstance(size, Integral):
                    dim.dim_value = int(size)
