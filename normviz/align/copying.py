"""Copy nodes of the second model of a diff, with their weights, bodies and functions, for use in the first."""

from collections.abc import Callable, Mapping

import onnx

from normviz.align import Changes
from normviz.align.digests import Digest
from normviz.files.messages import copy_of
from normviz.files.weights import attribute_tensors
from normviz.graph.index import Node, Scope
from normviz.graph.liveness import ScopedName
from normviz.graph.passes.conversion import OpsetConversion
from normviz.graph.patch import Patch


class UncopyableError(Exception):
    """Raised when a node of the second model has no place in the first. The message is a sentence for the user."""


class Names:
    """Gives out the second model's own names where they are free, and numbers them where they are not."""

    def __init__(self, is_taken: Callable[[str], bool]) -> None:
        self._is_taken = is_taken
        self._given: set[str] = set()

    def like(self, wanted: str) -> str:
        name, count = wanted, 1
        while name and (name in self._given or self._is_taken(name)):
            count += 1
            name = f"{wanted}#{count}"
        self._given.add(name)
        return name


class Copier:
    """Copies nodes of the second model into one graph of the first, and remembers the names of their results there.

    `conversion` takes the second model's nodes to the opset of the copies. `linked` gives the first model's name for a
    tensor that a node of the second reads, or None if the tensor is not linked. It may add nodes to the patch for that.
    """

    def __init__(
        self,
        changes: Changes,
        scope: Scope,
        conversion: OpsetConversion,
        names: tuple[Names, Names],
        linked: Callable[[Patch, ScopedName, Node], str | None],
    ) -> None:
        self._changes, self._scope, self._conversion, self._linked = changes, scope, conversion, linked
        self.tensor_names, self.node_names = names
        self.available: dict[ScopedName, str] = {}
        """The name in the first model of each tensor of the second that has been copied."""
        self.domains: dict[str, int] = {}

    def copy(self, patch: Patch, node: Node, results: Mapping[ScopedName, str]) -> None:
        """Add the node to the patch, unless it was copied before. `results` prescribes the names of some outputs."""
        if (node.scope, node.output) in self.available:
            return
        if why := self._conversion.obstacles.get(node):
            raise UncopyableError(f"{node} of the second model cannot be converted to this opset: {why}.")
        if node.callee:
            self._inline(patch, node, node.callee, results)
            return
        if node.function in node.scope.functions:
            raise UncopyableError(f"{node} of the second model passes a graph to a function, and cannot be copied.")
        names = {name: self.operand(patch, node, name) for name in node.reads}
        for name in filter(None, node.outputs):
            tensor = node.scope, name
            names[name] = self.available[tensor] = results.get(tensor) or self.tensor_names.like(name)
        self._write(patch, node, names)

    def operand(self, patch: Patch, reader: Node, name: str, scope: Scope | None = None) -> str:
        """The name in the first model of a tensor that a node of the second reads, or that a graph of it returns."""
        tensor = self._changes.pairing.b.tensor(scope or reader.scope, name)
        if known := self.available.get(tensor) or self._linked(patch, tensor, reader):
            return known
        if (digest := self._changes.pairing.b.stored.get(tensor)) is None:
            raise UncopyableError(f"{reader} reads the input '{name}', which the first model does not have.")
        self.available[tensor] = self._equal_constant(tensor[1], digest) or self._constant(patch, *tensor)
        return self.available[tensor]

    def _write(self, patch: Patch, node: Node, names: dict[str, str]) -> None:
        """Add the node, or what it becomes at the new opset. `names` has the new names of all its tensors."""
        converted = self._conversion.patches.get(node) or Patch([node.resolved()])
        names |= {name: self.tensor_names.like(name) for name in sorted(converted.writes - names.keys())}
        patch.constants += [self._borrowed(tensor, names[tensor.name]) for tensor in converted.constants]
        for original in converted.nodes:
            proto = copy_of(original)
            proto.name = self.node_names.like(proto.name)
            for tensors in (proto.input, proto.output):
                tensors[:] = [name and names[name] for name in tensors]
            for tensor in attribute_tensors(each for each in proto.attribute if not each.HasField("g")):
                tensor.CopyFrom(self._borrowed(tensor, tensor.name))
            for attribute in (each for each in proto.attribute if each.HasField("g")):
                self._copy_body(node, node.bodies[attribute.name], attribute.g)
            patch.nodes.append(proto)
        if "::" in node.op:
            self.domains[node.proto.domain] = node.scope.opsets.get(node.proto.domain, 1)

    def _copy_body(self, owner: Node, body: Scope, graph: onnx.GraphProto) -> None:
        """Copy a body into `graph`. What it reads from outside was copied with the operands of its owner."""
        outside, inner = dict(self.available), Patch()
        for value in graph.input:
            self.available[body, value.name] = value.name = self.tensor_names.like(value.name)
        for node in self._changes.pairing.b.nodes[body]:
            self.copy(inner, node, {})
        for value in graph.output:
            source = self.operand(inner, owner, value.name, body)
            value.name = self._returned(inner, source, self.tensor_names.like(value.name))
        for field in ("node", "initializer", "sparse_initializer", "value_info"):
            graph.ClearField(field)
        graph.node.extend(inner.nodes)
        graph.initializer.extend(inner.constants)
        self.available = outside

    def _inline(self, patch: Patch, call: Node, function: Scope, results: Mapping[ScopedName, str]) -> None:
        """Add the nodes of a function in the place of its call, so that the two models' functions never clash."""
        for name, argument in zip(function.inputs, call.inputs, strict=False):
            if argument:
                self.available[function, name] = self.operand(patch, call, argument)
        pairs = zip(function.outputs, call.outputs, strict=False)
        ends = [(name, (call.scope, outer)) for name, outer in pairs if outer]
        wanted = {(function, name): results[outer] for name, outer in ends if outer in results}
        for node in self._changes.pairing.b.nodes[function]:
            self.copy(patch, node, wanted)
        for name, outer in ends:
            own = self.operand(patch, call, name, function)
            required = results.get(outer, own)
            self.available[outer] = own if required == own else self._returned(patch, own, required)

    def _returned(self, patch: Patch, source: str, name: str) -> str:
        patch.nodes.append(onnx.helper.make_node("Identity", [source], [name]))
        return name

    def _equal_constant(self, name: str, digest: Digest) -> str | None:
        """A stored tensor with the same content that this graph of the first model can read, if there is one."""
        a, scope = self._changes.pairing.a, self._scope
        if a.stored.get((scope.home(name), name)) == digest:
            return name
        equal = a.by_digest.get(digest, ())
        return next((each for home, each in equal if scope.home(each) is home and each not in home.inputs), None)

    def _constant(self, patch: Patch, scope: Scope, name: str) -> str:
        new = self.tensor_names.like(name)
        if tensor := scope.stored(name):
            patch.constants.append(self._borrowed(tensor, new))
        elif holder := scope.producers.get(name):
            self._write(patch, holder, {name: new})
        else:
            patch.nodes.append(onnx.helper.make_node("Constant", [], [new], sparse_value=scope.sparse[name]))
            for tensor in attribute_tensors(patch.nodes[-1].attribute):
                tensor.CopyFrom(self._borrowed(tensor, tensor.name))
        return new

    def _borrowed(self, tensor: onnx.TensorProto, name: str) -> onnx.TensorProto:
        return self._changes.first.model.weights.borrow(self._changes.second.model.weights, tensor, name)
