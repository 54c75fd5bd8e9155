"""Describe one of two compared models without its names: what each node is, is computed from, and is used for.

A constant does not count as a node here, but as a value that its reader holds. It may be an initializer, a Constant, or
an Identity of either.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence

from onnx import TensorProto

from normviz.align import digests
from normviz.align.digests import Digest
from normviz.files.source import Model
from normviz.graph.aside import aside
from normviz.graph.defaults import default_of
from normviz.graph.index import Node, Scope
from normviz.graph.liveness import ScopedName
from normviz.graph.quantization import is_conversion

_WEIGHT = 8
"""The fewest elements for which a constant counts as a learnt weight. An int64 one holds sizes, and never does."""


class Numbers:
    """Numbers hashable values so that equal values get the same number. The two compared models share one instance."""

    def __init__(self) -> None:
        self._known: dict[Hashable, int] = {}

    def of(self, *parts: Hashable) -> int:
        return self._known.setdefault(parts, len(self._known))


class Side:
    """One of two compared models, with numbers that identify its nodes and tensors regardless of their names."""

    def __init__(self, model: Model, main: Scope, numbers: Numbers) -> None:
        model.weights.require_all()
        self.model, self.main, self._numbers = model, main, numbers
        self.stored: dict[ScopedName, Digest] = {}
        self.by_digest: dict[Digest, list[ScopedName]] = defaultdict(list)
        self._holders: dict[ScopedName, ScopedName] = {}
        """For each Identity of a constant, that constant."""
        self.nodes: dict[Scope, list[Node]] = {}
        self.operands: dict[Node, list[ScopedName | None]] = {}
        self.readers: dict[ScopedName, list[tuple[Node, int]]] = defaultdict(list)
        self.aside = aside(main)
        self.labels: dict[Node, int] = {}
        """A number for each node, which is equal for nodes with the same op, attributes and constants."""
        self.values: dict[ScopedName, int] = {}
        """A number for each tensor, which is equal for tensors that are computed alike from the inputs."""
        self.uses: dict[Node | ScopedName, int] = {}
        """A number for each node and input, which is equal for those from which the outputs are computed alike."""
        self._read(main)

    def tensor(self, scope: Scope, name: str) -> ScopedName:
        place = scope.home(name), name
        return self._holders.get(place, place)

    def producer(self, tensor: ScopedName | None) -> Node | None:
        return None if tensor is None or tensor in self.stored else tensor[0].producers.get(tensor[1])

    def constant(self, tensor: ScopedName) -> Digest | None:
        """The digest of a tensor that is stored or can be constant-folded, and None for any other."""
        scope, name = tensor
        if tensor in self.stored or (numbers := scope.fact(name).numbers) is None:
            return self.stored.get(tensor)
        return digests.of_array(numbers, self.model.weights)

    def attributes(self, node: Node) -> dict[str, object]:
        """The node's attributes that are not at their default, as comparable values.

        A function call has none, since its attributes show in the nodes of the function.
        """
        weights, found = self.model.weights, {}
        for name in () if node.callee else sorted(node.attributes.keys() - node.bodies.keys()):
            value, default = digests.of_attribute(node.attributes[name], weights), default_of(node, name)
            if default is None or value != digests.of_attribute(default, weights):
                found[name] = value
        return found

    def weights(self, node: Node) -> list[Digest]:
        stored = (self.stored[tensor] for tensor in map(self.stored_behind, self.operands[node]) if tensor)
        return [each for each in stored if math.prod(each.shape) >= _WEIGHT and each.dtype != TensorProto.INT64]

    def stored_behind(self, tensor: ScopedName | None) -> ScopedName | None:
        """The stored tensor that this one is, or that it is dequantized or cast from."""
        while (node := self.producer(tensor)) and is_conversion(node):
            tensor = self.operands[node][0]
        return tensor if tensor in self.stored else None

    def reads(self, node: Node) -> list[ScopedName]:
        """The node's operands, and the tensors that its bodies read from outside."""
        return [self.tensor(node.scope, name) for name in node.reads]

    def is_unary(self, node: Node) -> bool:
        """Whether the node computes on one data tensor, without weights or bodies."""
        return len(set(filter(self.is_data, self.operands[node]))) == 1 and not self.weights(node) and not node.inner

    def data_of(self, node: Node) -> ScopedName | None:
        return next(filter(self.is_data, self.operands[node]), None)

    def is_data(self, tensor: ScopedName | None) -> bool:
        return tensor is not None and tensor not in self.stored and self.producer(tensor) not in self.aside

    def neighbourhood(self, node: Node) -> Hashable:
        """A key made of the labels of a node, of its operands' producers and of its readers."""
        sources = (self.producer(tensor) for tensor in self.operands[node])
        readers = (self.labels[reader] for reader in self.readers_of(node))
        return self.labels[node], tuple(source and self.labels[source] for source in sources), tuple(sorted(readers))

    def readers_of(self, node: Node) -> list[Node]:
        return [reader for tensor in results(node) for reader, _ in self.readers.get(tensor, ())]

    def number_values(self, scope: Scope, inputs: Mapping[str, Hashable]) -> None:
        """Fill in `values` for a scope and those nested in it. `inputs` has a key for each input of the scope."""
        for name, key in inputs.items():
            self.values[scope, name] = self._numbers.of("input", scope.depth, key)
        for node in self.nodes[scope]:
            is_like_no_other = node.inner or node.is_random
            operands = (tensor and self.values[tensor] for tensor in self.operands[node])
            number = self._numbers.of(node) if is_like_no_other else self._numbers.of(self.labels[node], *operands)
            for position, name in enumerate(node.outputs):
                self.values[scope, name] = self._numbers.of("result", number, position)
            for inner in node.inner:
                self.number_values(inner, {name: k for k, name in enumerate(inner.inputs)})

    def number_uses(self, scope: Scope, outputs: Sequence[tuple[str, Hashable]]) -> None:
        """Fill in `uses` for a scope and those nested in it. `outputs` has a key for each output of the scope."""
        leaving = defaultdict(list)
        for name, key in outputs:
            leaving[self.tensor(scope, name)].append(self._numbers.of("output", key))

        def use_of(tensor: ScopedName) -> tuple[tuple[int, int], ...]:
            by_readers = ((self.uses[reader], position) for reader, position in self.readers.get(tensor, ()))
            return tuple(sorted([*by_readers, *((number, -1) for number in leaving.get(tensor, ()))]))

        for node in reversed(self.nodes[scope]):
            self.uses[node] = use = self._numbers.of("use", self.labels[node], *map(use_of, results(node)))
            for role, inner in inner_scopes(node).items():
                self.number_uses(inner, [(name, (use, role, k)) for k, name in enumerate(inner.outputs)])
        for name in scope.inputs:
            self.uses[scope, name] = self._numbers.of("use", use_of((scope, name)))

    def _read(self, scope: Scope) -> None:
        weights = self.model.weights
        for name, tensor in scope.initializers.items():
            self._store((scope, name), digests.of_tensor(tensor, weights))
        for name, sparse in scope.sparse.items():
            self._store((scope, name), digests.of_sparse(sparse, weights))
        self.nodes[scope] = []
        for node in scope.nodes:
            if node.op == "Constant" and (digest := self._held_by(node)):
                self._store((scope, node.output), digest)
            elif node.op == "Identity" and (source := self.tensor(scope, node.input(0))) in self.stored:
                self._holders[scope, node.output] = source
            else:
                self._add(node)

    def _store(self, tensor: ScopedName, digest: Digest) -> None:
        self.stored[tensor], self.values[tensor] = digest, self._numbers.of(digest)
        self.by_digest[digest].append(tensor)

    def _held_by(self, constant: Node) -> Digest | None:
        if tensor := constant.scope.stored(constant.output):
            return digests.of_tensor(tensor, self.model.weights)
        return self.constant((constant.scope, constant.output))

    def _add(self, node: Node) -> None:
        operands = [self.tensor(node.scope, name) if name else None for name in node.inputs]
        while operands and operands[-1] is None:
            operands.pop()
        self.nodes[node.scope].append(node)
        self.operands[node] = operands
        for position, tensor in enumerate(operands):
            if tensor:
                self.readers[tensor].append((node, position))
        for inner in node.inner:
            self._read(inner)
        constants = (tensor and (self.constant(tensor) or "data") for tensor in operands)
        inside = tuple(sorted(self.labels[each] for inner in node.inner for each in self.nodes[inner]))
        own = op_of(node), *self.attributes(node).items(), len(list(results(node)))
        self.labels[node] = self._numbers.of(own, tuple(constants), inside)


def op_of(node: Node) -> Hashable:
    """A key for the node's op that does not depend on the names of local functions.

    Every call of an expanded function has the same key. A function that is not expanded is identified by its whole
    serialized definition.
    """
    if node.callee:
        return "a call"
    closed = node.scope.functions.get(node.function)
    return closed.SerializeToString() if closed else node.op


def results(node: Node) -> Iterator[ScopedName]:
    return ((node.scope, name) for name in node.outputs if name)


def inner_scopes(node: Node) -> dict[str, Scope]:
    return {"": node.callee} if node.callee else node.bodies
