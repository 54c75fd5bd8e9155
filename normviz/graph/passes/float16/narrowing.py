"""The pass that gives a model its float16 types, with a Cast wherever a tensor is read in another type than its own."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import onnx

from normviz.errors import NormvizError
from normviz.files.messages import copy_of
from normviz.graph.edit import Edit
from normviz.graph.facts import MAX_FLOAT16, type_name
from normviz.graph.index import Node, Scope
from normviz.graph.liveness import ScopedName
from normviz.graph.loaded import LoadedModel
from normviz.graph.masks import MASK_IN_FLOAT16
from normviz.graph.passes import Pass
from normviz.graph.passes.float16.assignment import ANY, Assignment, is_alias, is_written_for_each_type
from normviz.graph.passes.float16.constraints import HALF, SINGLE, convertible_among
from normviz.graph.patch import Namer
from normviz.graph.retyping import Retyping
from normviz.graph.stored import converted, value_of


@dataclass(frozen=True)
class Narrowing(Pass):
    """Makes every node compute in float16 that can, except those that come from the original's nodes in `kept`."""

    kept: frozenset[Node] = frozenset()
    """The nodes of the original model that compute in float32."""
    converts_interface: bool = False
    """Whether the model's float32 inputs and outputs become float16 too."""

    @property
    def action(self) -> str:
        return "converted to float16"

    def apply(self, loaded: LoadedModel, edit: Edit) -> Edit:
        if loaded.model.proto.training_info:
            raise NormvizError("A model with training graphs cannot be converted to float16. Remove its training_info.")
        kept = {node for node in loaded.main.walk() if loaded.origin_of(node) in self.kept}
        assignment = Assignment(loaded.main, kept, loaded.auxiliary, interface=self.converts_interface)
        return replace(edit, retyping=_Writer(loaded, assignment).retyping)


class _Writer:
    """Turns an assignment of types into a `Retyping`. A tensor has one *version* for each type that it is needed in."""

    def __init__(self, loaded: LoadedModel, assignment: Assignment) -> None:
        self._loaded, self._assignment = loaded, assignment
        self._retyping = Retyping()
        self._names: dict[tuple[ScopedName, int], str] = {}

    @cached_property
    def retyping(self) -> Retyping:
        for scope in self._loaded.main.scopes():
            for name in convertible_among(scope, dict.fromkeys([*scope.inputs, *scope.initializers, *scope.sparse])):
                if (scope, name) in self._assignment.written:
                    self._cast(scope, scope, name)
                else:
                    self._weight(scope, name)
            for node in scope.nodes:
                self._node(node)
        return self._retyping

    def _node(self, node: Node) -> None:
        if is_alias(node):
            self._retyping.replaced[node] = self._alias(node)
        elif is_written_for_each_type(node):
            self._retyping.replaced[node] = [
                self._in_type(node, each) for each in self._declared(node.scope, node.output)
            ]
        else:
            scope, types, written = node.scope, self._assignment.operands[node], self._assignment.written
            inputs = [
                self._version(scope, name, types[k]) if k in types else name for k, name in enumerate(node.proto.input)
            ]
            outputs = [self._version(scope, name, ANY) if (scope, name) in written else name for name in node.outputs]
            self._retyping.rewired[node] = inputs, outputs
            for name in convertible_among(scope, node.outputs):
                self._cast(node, scope, name)

    def _version(self, scope: Scope, name: str, dtype: int) -> str:
        """The name of a tensor's version in this type. For ANY, it is that of the version which needs no Cast."""
        home = scope.home(name)
        if (node := home.producers.get(name)) and is_alias(node):
            return self._version(home, node.input(0), dtype)
        first = self._assignment.types_of(home, name)[0]
        if (dtype := dtype or self._assignment.written.get((home, name), first)) == first:
            return name
        if ((home, name), dtype) not in self._names:
            self._names[(home, name), dtype] = self._new_name(name, type_name(dtype))
        return self._names[(home, name), dtype]

    def _declared(self, scope: Scope, name: str) -> list[int]:
        """Record the new type of a tensor's name, and return the types of all its versions."""
        types = self._assignment.types_of(scope, name)
        self._retyping.types[scope][name] = types[0]
        return types

    def _cast(self, after: Node | Scope, scope: Scope, name: str) -> None:
        """Write a Cast if a tensor is also read in another type. It follows the node, or begins the scope, `after`."""
        own, casts = self._assignment.written[scope, name], self._retyping.casts[after]
        for dtype in (each for each in self._declared(scope, name) if each != own):
            source, result = self._version(scope, name, own), self._version(scope, name, dtype)
            if dtype == HALF and (scope, name) in self._loaded.masks.too_low:
                casts += self._raised_mask(name, source)
                source = casts[-1].output[0]
            casts.append(onnx.helper.make_node("Cast", [source], [result], self._new_name(name, "Cast"), to=dtype))

    def _raised_mask(self, name: str, source: str) -> list[onnx.NodeProto]:
        """The nodes that raise a float32 mask's lowest number to one that a Cast does not turn into −∞."""
        bound, result = self._new_name(name, "lowest"), self._new_name(name, "raised")
        value = onnx.numpy_helper.from_array(np.array(MASK_IN_FLOAT16, np.float32))
        return [
            onnx.helper.make_node("Constant", [], [bound], value=value),
            onnx.helper.make_node("Max", [source, bound], [result], self._new_name(name, "Max")),
        ]

    def _weight(self, scope: Scope, name: str) -> None:
        self._retyping.weights[scope][name] = [
            self._constant((scope, name), scope.initializers[name], self._version(scope, name, dtype), dtype)
            for dtype in self._declared(scope, name)
        ]

    def _constant(self, place: ScopedName, tensor: onnx.TensorProto, name: str, dtype: int) -> onnx.TensorProto:
        """A copy of a stored tensor in this type, in which values that are too large for float16 are clamped.

        Unless the tensor is a mask, that happens only if the user has rejected the remedy that keeps it in float32.
        """
        if dtype == tensor.data_type:
            copy = copy_of(tensor)
            copy.name = name
            return copy
        limit = -MASK_IN_FLOAT16 if place in self._loaded.masks.too_low else MAX_FLOAT16
        return converted(self._loaded.model.weights, tensor, name, dtype, limit=0 if dtype == SINGLE else limit)

    def _in_type(self, node: Node, dtype: int) -> onnx.NodeProto:
        """A copy of a Constant, ConstantOfShape or Cast node that gives its result in this type."""
        copy, result = node.resolved(), self._version(node.scope, node.output, dtype)
        if result != node.output:
            copy.name, copy.output[0] = self._new_name(node.output, copy.op_type), result
        if (value := value_of(node)) is None:
            copy.op_type, attribute = "Cast", onnx.helper.make_attribute("to", dtype)
            del copy.input[1:]
        else:
            tensor = self._constant((node.scope, node.output), value, value.name, dtype)
            attribute = onnx.helper.make_attribute("value", tensor)
        del copy.attribute[:]
        copy.attribute.append(attribute)
        return copy

    def _alias(self, node: Node) -> list[onnx.NodeProto]:
        """The nodes that replace a Cast between float16 and float32.

        There are none, since its readers read its input directly. But a result that leaves its graph must keep its
        name, and so gets an Identity.
        """
        scope = node.scope
        if (dtype := self._assignment.returned.get((scope, node.output))) is None:
            return []
        self._retyping.types[scope][node.output] = dtype
        source = self._version(scope, node.input(0), dtype)
        return [onnx.helper.make_node("Identity", [source], [node.output], node.proto.name)]

    def _new_name(self, stem: str, part: str) -> str:
        return Namer(self._loaded.names, stem)(part)
