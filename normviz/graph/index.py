"""An index over a model: nodes in order, who writes and reads each tensor, and nested scopes."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import onnx

from normviz.errors import NormvizError
from normviz.files.messages import copy_of
from normviz.graph.facts import UNKNOWN, Fact
from normviz.graph.sizes import Unknown, sources

MAX_NESTING = 24
"""How deep graphs and function calls may be nested."""
MAX_EXPANDED = 1_000_000
"""How many nodes a model may have once each call of a function is expanded."""
_STANDARD_DOMAINS = ("", "ai.onnx")
_RANDOM = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli")

FunctionKey = tuple[str, str, str]


class Node:
    """A node of the indexed model. A node in a function has one `Node` for each call, with that call's attributes."""

    def __init__(self, proto: onnx.NodeProto, scope: Scope, index: int) -> None:
        self.proto, self.scope = proto, scope
        self.index = index
        """The node's position in its graph or function, as the file lists the nodes."""
        self.order = index
        """The node's position in `scope.nodes`, which is sorted topologically."""
        self.op = op_name(proto)
        self.inputs, self.outputs = tuple(proto.input), tuple(proto.output)
        if scope.omitted:
            self.inputs = tuple("" if name in scope.omitted else name for name in self.inputs)
        self.attributes = _resolved_attributes(proto, scope.arguments)
        # Protobuf returns a name that is not UTF-8 as bytes. Joining fails here, where it is reported as damage.
        "".join((proto.name, proto.op_type, *self.inputs, *self.outputs, *self.attributes))
        self.bodies = {a.name: scope.nested(a.g, self) for a in self.attributes.values() if a.HasField("g")}
        self.function: FunctionKey = proto.domain, proto.op_type, proto.overload
        called = scope.functions.get(self.function)
        self.callee = function_scope(called, scope, self) if called and not self.bodies else None
        """The scope of the local function that the node calls, or None.

        A call that passes a graph as an attribute is not expanded, and stays opaque like a vendor's op.
        """
        captured = [name for body in self.bodies.values() for name in body.captured]
        self.reads = tuple(dict.fromkeys(name for name in (*self.inputs, *captured) if name))
        """The names of the node's inputs, and of the outer tensors that its bodies use."""

    def __str__(self) -> str:
        return f"{self.proto.op_type} '{self.name}'"

    @property
    def name(self) -> str:
        """The node's name, or the name of its first output if it has none."""
        return self.proto.name or self.output

    @property
    def domain(self) -> str:
        """The domain of the node's op. It is "" for the standard domain, however the file spells that."""
        return self.proto.domain if "::" in self.op else ""

    @property
    def output(self) -> str:
        return self.outputs[0] if self.outputs else ""

    @property
    def inner(self) -> list[Scope]:
        """The scopes nested in the node: its bodies, or the function that it calls."""
        return [self.callee] if self.callee else list(self.bodies.values())

    @property
    def sources(self) -> list[Node]:
        """The nodes of the same scope that produce the tensors which this node reads."""
        return list(filter(None, map(self.scope.producers.get, self.reads)))

    @property
    def outermost(self) -> Node:
        """The node of the main graph that contains this node, or this node itself if it is in the main graph."""
        return self.scope.owner.outermost if self.scope.owner else self

    @property
    def result(self) -> Fact:
        return self.scope.fact(self.output)

    @property
    def is_random(self) -> bool:
        may_train = self.op == "Dropout" and bool(self.input(2)) and self.fact(2).uniform != 0
        return self.op in _RANDOM or may_train

    def descendants(self) -> Iterator[Node]:
        """Every node in this node's bodies or in the function that it calls, at any depth."""
        return (node for scope in self.inner for node in scope.walk())

    def lies_within(self, nodes: Collection[Node]) -> bool:
        """Whether this node is one of `nodes`, or is nested in a body or a called function of one."""
        return self in nodes or (self.scope.owner is not None and self.scope.owner.lies_within(nodes))

    def resolved(self) -> onnx.NodeProto:
        """A copy of the NodeProto that is valid outside its function, with the call's attributes filled in."""
        copy = copy_of(self.proto)
        copy.input[:] = self.inputs
        copy.ClearField("attribute")
        copy.attribute.extend(self.attributes.values())
        return copy

    def input(self, position: int) -> str:
        """The name of the input at this position, or the empty string if that input is left out."""
        return self.inputs[position] if position < len(self.inputs) else ""

    def fact(self, position: int) -> Fact:
        return self.scope.fact(self.input(position))

    def attribute(self, name: str, default: Any = None) -> Any:
        if name not in self.attributes:
            return default
        value = onnx.helper.get_attribute_value(self.attributes[name])
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def ints(self, name: str, position: int) -> list[int] | None:
        """The integers that old opsets give as the attribute `name`, and new ones as the input at `position`.

        The result is [] if the node has neither, and None if the input is computed at run time.
        """
        if name in self.attributes:
            return list(self.attributes[name].ints)
        return self.fact(position).ints if self.input(position) else []


class Scope:
    """The main graph, the body of an If, Loop or Scan, or one call of a local function."""

    def __init__(
        self,
        proto: onnx.GraphProto | onnx.FunctionProto,
        functions: Mapping[FunctionKey, onnx.FunctionProto],
        opsets: Mapping[str, int],
        owner: Node | None = None,
        arguments: Mapping[str, onnx.AttributeProto] | None = None,
    ) -> None:
        self.proto, self.functions, self.opsets, self.owner = proto, functions, opsets, owner
        self.arguments = arguments
        """The attributes of the enclosing function call; None outside functions."""
        self.depth: int = owner.scope.depth + 1 if owner else 0
        _require_shallow(self.depth)
        self.outer: Scope | None = None
        """The scope whose tensors this one can see."""
        self.omitted: set[str] = set()
        """The optional inputs of the enclosing function that its call leaves out."""
        self.initializers: dict[str, onnx.TensorProto] = {}
        self.sparse: dict[str, onnx.SparseTensorProto] = {}
        if isinstance(proto, onnx.GraphProto):
            self.outer = owner.scope if owner else None
            self.inputs, self.outputs = [v.name for v in proto.input], [v.name for v in proto.output]
            self.omitted = self.outer.omitted if self.outer else set()
            self.initializers = {tensor.name: tensor for tensor in proto.initializer}
            self.sparse = {tensor.values.name: tensor for tensor in proto.sparse_initializer}
        else:
            self.inputs, self.outputs = list(proto.input), list(proto.output)
            self.omitted = {name for k, name in enumerate(self.inputs) if owner and not owner.input(k)}
        self.used_in_training: set[str] = set()
        """The tensors that the model's training graphs read or update."""
        self.facts: dict[str, Fact] = {}
        self.nodes = [Node(node, self, index) for index, node in enumerate(proto.node)]
        self._link()
        self._sort()

    @property
    def opset(self) -> int:
        return self.opsets.get("", 0)

    @property
    def main(self) -> Scope:
        return self.owner.scope.main if self.owner else self

    @property
    def required(self) -> list[str]:
        """The inputs that have no default."""
        return [name for name in self.inputs if name not in self.initializers]

    @cached_property
    def returned(self) -> frozenset[str]:
        """The names of the scope's outputs, and of the tensors that the model's training graphs use."""
        return frozenset((*self.outputs, *self.used_in_training))

    @cached_property
    def declarations(self) -> dict[str, onnx.ValueInfoProto]:
        """The file's declarations of the tensors that nodes produce, from `value_info` and the outputs, by name."""
        outputs = self.proto.output if isinstance(self.proto, onnx.GraphProto) else ()
        return {value.name: value for value in (*self.proto.value_info, *outputs)}

    @cached_property
    def dead(self) -> frozenset[Node]:
        """The nodes on which no output depends."""
        needed, dead = set(self.returned), set()
        for node in reversed(self.nodes):
            if node.outputs and needed.isdisjoint(node.outputs):
                dead.add(node)
            else:
                needed.update(node.reads)
        return frozenset(dead)

    @cached_property
    def size_sources(self) -> dict[Unknown, tuple[Node, str]]:
        """For each unknown size that does not come from an input, the first node and tensor that have it.

        The result is cached, so it must not be read before shape inference has run.
        """
        given = {unknown for name in self.inputs for unknown in sources(self.fact(name).shape or ())}
        found: dict[Unknown, tuple[Node, str]] = {}
        for node in self.walk():
            for name in node.outputs:
                for unknown in set(sources(node.scope.fact(name).shape or ())) - given:
                    found.setdefault(unknown, (node, name))
        return found

    def home(self, name: str) -> Scope:
        """The scope that defines a tensor which this one can see."""
        return self if name in self.defined or self.outer is None else self.outer.home(name)

    def fact(self, name: str) -> Fact:
        return self.home(name).facts.get(name, UNKNOWN)

    def stored(self, name: str) -> onnx.TensorProto | None:
        """The initializer of this name, or the tensor in the Constant that gives it."""
        home = self.home(name)
        if (node := home.producers.get(name)) and node.op == "Constant" and "value" in node.attributes:
            return node.attributes["value"].t
        return home.initializers.get(name)

    def only_users(self, name: str) -> list[Node]:
        """The nodes that read a tensor, if nothing else uses it. For a tensor that the graph returns there are none."""
        return [] if name in self.returned else self.readers.get(name, [])

    def is_read(self, name: str) -> bool:
        """Whether a node reads a tensor that this scope defines, or it leaves the scope."""
        return bool(name) and (bool(self.readers.get(name)) or name in self.returned)

    def walk(self) -> Iterator[Node]:
        """Every node in order, each followed by those of its bodies and of the function that it calls."""
        for node in self.nodes:
            yield node
            for inner in node.inner:
                yield from inner.walk()

    def scopes(self) -> list[Scope]:
        """This scope and all that are nested in it, at any depth."""
        return [self, *(inner for node in self.walk() for inner in node.inner)]

    def opsets_of(self, nodes: Iterable[Node]) -> dict[str, int]:
        """The versions of the standard domain, and of the other domains that these nodes use.

        The other imports are left out because ONNX Runtime saves a model with every domain that it knows.
        """
        used = {"", *(node.domain for node in nodes if not node.callee)}
        return {domain: version for domain, version in sorted(self.opsets.items()) if domain in used}

    def nested(self, graph: onnx.GraphProto, owner: Node) -> Scope:
        return Scope(graph, self.functions, self.opsets, owner, self.arguments)

    def _link(self) -> None:
        self.producers: dict[str, Node] = {}
        self.readers: dict[str, list[Node]] = defaultdict(list)
        self.defined = {*self.inputs, *self.initializers, *self.sparse}
        for node in self.nodes:
            for name in filter(None, node.outputs):
                if name in self.defined:
                    raise NormvizError(f"The model is not valid: {node} writes '{name}', which has another source too.")
                self.defined.add(name)
                self.producers[name] = node
            for name in node.reads:
                self.readers[name].append(node)
        self.captured: list[str] = [name for name in (*self.readers, *self.outputs) if name not in self.defined]
        if self.captured and self.outer is None:
            name = self.captured[0]
            user = self.readers[name][0] if self.readers[name] else "an output"
            raise NormvizError(f"The model is not valid: {user} needs '{name}', which no node, input or weight gives.")

    def _sort(self) -> None:
        ordered = [self.nodes[k] for k in topological_order([(node.reads, node.outputs) for node in self.nodes])]
        if len(ordered) < len(self.nodes):
            stuck = min(set(self.nodes).difference(ordered), key=lambda node: node.index)
            raise NormvizError(f"The model is not valid: its graph has a cycle, on which {stuck} depends.")
        self.nodes = ordered
        for order, node in enumerate(ordered):
            node.order = order


def op_name(node: onnx.NodeProto) -> str:
    """The node's op type, with "domain::" in front if its domain is not the standard one."""
    return node.op_type if node.domain in _STANDARD_DOMAINS else f"{node.domain}::{node.op_type}"


def topological_order(steps: Sequence[tuple[Collection[Hashable], Collection[Hashable]]]) -> list[int]:
    """The positions of `steps` in an order in which each step follows those that write what it reads.

    A step is a pair of the names that it reads and the names that it writes. The given order is kept as far as
    possible. Steps that depend on a cycle are left out.
    """
    writers = {name: position for position, (_, writes) in enumerate(steps) for name in writes}
    followers: list[list[int]] = [[] for _ in steps]
    waiting = [0] * len(steps)
    for position, (reads, _) in enumerate(steps):
        for name in reads:
            if name in writers:
                followers[writers[name]].append(position)
                waiting[position] += 1
    ready = [position for position, count in enumerate(waiting) if not count]
    ordered = []
    while ready:
        ordered.append(heapq.heappop(ready))
        for follower in followers[ordered[-1]]:
            waiting[follower] -= 1
            if not waiting[follower]:
                heapq.heappush(ready, follower)
    return ordered


def index(model: onnx.ModelProto) -> Scope:
    functions = {function_key(f): f for f in model.functions}
    # Each call gets a copy of its function, so a few functions that call each other can make billions of nodes.
    if functions and (total := sum(expanded_sizes(model))) > MAX_EXPANDED:
        raise NormvizError(f"The model's functions expand to {total:,} nodes, and the limit is {MAX_EXPANDED:,}.")
    main = Scope(model.graph, functions, _opsets(model))
    for training in model.training_info:
        main.used_in_training.update(main.defined.intersection(_mentioned_in(training.algorithm)))
        main.used_in_training.update(main.defined.intersection(_bound_names(training)))
    return main


def mentioned(nodes: Iterable[onnx.NodeProto]) -> Iterator[str]:
    """Every tensor name that the nodes, or the graphs nested in them, read."""
    for node in nodes:
        yield from node.input
        for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
            yield from _mentioned_in(body)


def _mentioned_in(graph: onnx.GraphProto) -> Iterator[str]:
    yield from (value.name for value in graph.output)
    yield from mentioned(graph.node)


def _bound_names(training: onnx.TrainingInfoProto) -> Iterator[str]:
    for binding in (*training.initialization_binding, *training.update_binding):
        yield from (binding.key, binding.value)


def expanded_sizes(model: onnx.ModelProto) -> Iterator[int]:
    """For each node of the main graph, how many nodes it makes with its bodies and the functions that it calls."""
    functions = {function_key(function): function for function in model.functions}
    known: dict[FunctionKey, int] = {}

    def sizes(body: onnx.GraphProto | onnx.FunctionProto, depth: int) -> Iterator[int]:
        _require_shallow(depth)
        for node in body.node:
            key = node.domain, node.op_type, node.overload
            if key in functions and key not in known:
                known[key] = sum(sizes(functions[key], depth + 1))
            yield 1 + known.get(key, 0) + sum(sum(sizes(a.g, depth + 1)) for a in node.attribute if a.HasField("g"))

    return sizes(model.graph, 0)


def _require_shallow(depth: int) -> None:
    if depth > MAX_NESTING:
        raise NormvizError(f"Graphs and functions nest more than {MAX_NESTING} deep, or a function calls itself.")


def function_scope(function: onnx.FunctionProto, caller: Scope, call: Node | None) -> Scope:
    arguments = {default.name: default for default in function.attribute_proto} | (call.attributes if call else {})
    return Scope(function, caller.functions, {**caller.opsets, **_opsets(function)}, call, arguments)


def function_key(function: onnx.FunctionProto) -> FunctionKey:
    return function.domain, function.name, function.overload


def is_standard(opset: onnx.OperatorSetIdProto) -> bool:
    return opset.domain in _STANDARD_DOMAINS


def _opsets(proto: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {"" if is_standard(opset) else opset.domain: opset.version for opset in proto.opset_import}


def _resolved_attributes(
    proto: onnx.NodeProto, arguments: Mapping[str, onnx.AttributeProto] | None
) -> dict[str, onnx.AttributeProto]:
    resolved = {}
    for attribute in proto.attribute:
        if not attribute.ref_attr_name:
            resolved[attribute.name] = attribute
        elif arguments and attribute.ref_attr_name in arguments:
            resolved[attribute.name] = given = copy_of(arguments[attribute.ref_attr_name])
            given.name = attribute.name
    return resolved
