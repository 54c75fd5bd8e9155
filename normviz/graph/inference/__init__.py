"""Infer the type, shape and value of each tensor, from the inputs forward, and store them in its scope.

Only the model's inputs and the user's `shapes=` are taken on trust. A shape in `value_info` is not: no runtime enforces
it, and it often holds for one example input only. Runtimes do enforce a declared type, so that is used where none can
be inferred.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from numbers import Integral

import numpy as np
import onnx
from onnx import TensorProto

from normviz.errors import NormvizError
from normviz.files.source import Model
from normviz.graph import facts
from normviz.graph.facts import FLOATS, UNKNOWN, Fact
from normviz.graph.index import Node, Scope, index
from normviz.graph.inference.constant_folding import RESHAPES, evaluate
from normviz.graph.inference.shapes import output_facts
from normviz.graph.patch import Patch
from normviz.graph.sizes import Size, describe, fresh

ShapeOverrides = Mapping[str, Sequence[int | str | None]]
"""Shape overrides, by tensor: a number for each fixed axis, a name or None for each dynamic one."""

MAX_COMPUTED = 1 << 24
"""The most elements that constant folding computes in one model. Later constants count as computed at run time."""

_MAX_REVISITS = 50_000
"""How many nodes of loop bodies may be inferred again before the shapes of loop-carried tensors are left unknown.

Each level of nested loops can double that work.
"""
_SAME_TYPE = {"Add", "Sub", "Mul", "Div", "Max", "Min", "InstanceNormalization"}
_CONSTANT_TYPES = {"value_float": TensorProto.FLOAT, "value_int": TensorProto.INT64}


def infer(model: Model, shapes: ShapeOverrides | None = None) -> Scope:
    """The indexed main graph, with facts for it and for every scope inside it."""
    main = index(model.proto)
    _Inference(model, main, shapes or {}).run()
    return main


def infer_patch(model: Model, replaced: Node, patch: Patch, opset: int, outputs: Iterable[str] = ()) -> Scope:
    """Infer facts for a patch's nodes, and return them as a scope that sees the tensors around the replaced node."""
    graph = onnx.helper.make_graph(
        patch.nodes, "patch", [], [onnx.ValueInfoProto(name=n) for n in outputs], patch.constants
    )
    scope = Scope(graph, {}, {"": opset, **patch.domains}, replaced)
    _Inference(model, scope, {}).scope(scope, {})
    for name in scope.producers.keys() & replaced.scope.producers.keys():
        if scope.fact(name).shape is None:  # The op is not known to us, but its output is what it was.
            scope.facts[name] = Fact(scope.fact(name).dtype, replaced.scope.fact(name).shape)
    return scope


def taken_branch(node: Node) -> Scope | None:
    """The branch that an If always takes, or None if the node is no If or its condition is not provable."""
    if node.op != "If" or (condition := node.fact(0).uniform) is None:
        return None
    return node.bodies.get("then_branch" if condition else "else_branch")


class _Inference:
    """One pass of type, shape and constant inference over a scope and the scopes nested in it."""

    def __init__(self, model: Model, main: Scope, shapes: ShapeOverrides) -> None:
        self.model, self.main, self.shapes = model, main, shapes
        self.computed = self.revisits = 0

    def run(self) -> None:
        self._check_overrides()
        given = {}
        for value in self.model.proto.graph.input:
            # Before IR version 4 every weight had to be an input. Since then such a weight can be overridden.
            if value.name not in self.main.initializers or self.model.proto.ir_version >= 4:
                given[value.name] = self._overridden(self.main, value.name, facts.of_declaration(value))
        for training in self.model.proto.training_info:  # A weight that is trained is no constant.
            for binding in (*training.initialization_binding, *training.update_binding):
                if weight := self.main.initializers.get(binding.key):
                    given.setdefault(weight.name, Fact(weight.data_type, tuple(weight.dims)))
        self.scope(self.main, given)

    def _check_overrides(self) -> None:
        if not isinstance(self.shapes, Mapping):
            raise NormvizError("shapes= takes a dict from tensor names to shapes, such as {'x': [1, 3, None, None]}.")
        scopes = self.main.scopes() if self.shapes else []
        for name, shape in self.shapes.items():
            if not any(name in scope.producers or name in scope.inputs for scope in scopes):
                inputs = ", ".join(f"'{name}'" for name in self.main.required)
                raise NormvizError(f"shapes= names '{name}', but the model has no such tensor. Its inputs: {inputs}.")
            if not isinstance(shape, list | tuple) or not all(map(_is_valid_size, shape)):
                raise NormvizError(
                    f"The shape of '{name}' must list positive 64-bit numbers, names or None, not {shape!r}."
                )

    def _overridden(self, scope: Scope, name: str, fact: Fact) -> Fact:
        # A function may use a name of the main graph for a tensor of its own, which the user did not mean.
        if (override := self.shapes.get(name)) is None or (scope is not self.main and name in self.main.defined):
            return fact
        if not fact.dtype:
            fact = replace(fact, dtype=self._type_from_readers(scope, name))
        known = fact.shape or tuple(
            fresh(str(size or f"{name}.shape[{k}]"), least=1) for k, size in enumerate(override)
        )
        shape = tuple(int(p) if isinstance(p, Integral) else size for p, size in zip(override, known, strict=False))
        changed = any(isinstance(size, int) and size != new for size, new in zip(known, shape, strict=False))
        if changed or fact.rank not in (None, len(override)):
            raise NormvizError(f"shapes= gives '{name}' the shape {list(override)}, but it is {describe(known)}.")
        return replace(fact, shape=shape)

    def scope(self, scope: Scope, given: Mapping[str, Fact]) -> list[Fact]:
        scope.facts = {name: facts.of_tensor(t, self.model.weights) for name, t in scope.initializers.items()}
        scope.facts |= {name: Fact(t.values.data_type, tuple(t.dims)) for name, t in scope.sparse.items()}
        scope.facts |= given
        for name in self.shapes.keys() & scope.inputs:
            scope.facts[name] = self._overridden(scope, name, scope.facts.get(name, UNKNOWN))
        for node in scope.nodes:
            inferred = self._node(node)
            for position, name in enumerate(node.outputs):
                fact = inferred[position] if position < len(inferred) else UNKNOWN
                if not fact.dtype and name in scope.declarations:
                    fact = replace(fact, dtype=scope.declarations[name].type.tensor_type.elem_type)
                if name:
                    scope.facts[name] = self._overridden(scope, name, fact)
        return [scope.fact(name) for name in scope.outputs]

    def _type_from_readers(self, scope: Scope, name: str) -> int:
        """The type of a tensor, as deduced from the nodes that read it, or UNDEFINED.

        A vendor's op hides the type along with the shape, but a constant that the tensor is combined with later has the
        same type.
        """
        names = [name]
        for current in islice(names, 32):
            for reader in scope.readers.get(current, ()):
                for other in reader.inputs if reader.op in _SAME_TYPE else ():
                    source = scope.producers.get(other)
                    fact = self._constant(source) if source and source.op == "Constant" else scope.fact(other)
                    if fact.dtype:
                        return fact.dtype
                keeps_type = reader.op in _SAME_TYPE | RESHAPES | {"Transpose", "Pow"} or reader.op.startswith("Reduce")
                if keeps_type and reader.input(0) == current:
                    names.append(reader.output)
        return TensorProto.UNDEFINED

    def _node(self, node: Node) -> list[Fact]:
        if node.callee:
            return self._call(node, node.callee)
        if node.op == "Constant":
            return [self._constant(node)]
        if node.op == "If" and node.bodies.keys() == {"then_branch", "else_branch"}:
            results = {body: self.scope(body, {}) for body in node.bodies.values()}
            taken = taken_branch(node)
            return results[taken] if taken else list(map(facts.either, *results.values()))
        if node.op in ("Loop", "Scan") and "body" in node.bodies and node.scope.opset >= 9:
            return self._repeat(node, node.bodies["body"])
        for body in node.bodies.values():
            self.scope(body, {})
        return [] if node.bodies else self._plain_node(node)

    def _plain_node(self, node: Node) -> list[Fact]:
        inferred = output_facts(node)
        if len(inferred) == 1 and self.computed <= MAX_COMPUTED:
            inferred = [evaluate(node, inferred[0])]
            self.computed += 0 if (value := inferred[0].value) is None else value.size
        is_fixed = node.reads and all(node.scope.fact(name).is_fixed for name in node.reads)
        if is_fixed:
            return [fact if fact.constant else replace(fact, from_weights=True) for fact in inferred]
        return inferred

    def _constant(self, node: Node) -> Fact:
        for name, attribute in node.attributes.items():
            if name == "value":
                return facts.of_tensor(attribute.t, self.model.weights)
            if name == "sparse_value":
                return Fact(attribute.sparse_tensor.values.data_type, tuple(attribute.sparse_tensor.dims))
            if dtype := _CONSTANT_TYPES.get(name.removesuffix("s")):
                return facts.of_array(np.array(node.attribute(name), facts.numpy_type(dtype)), dtype)
        return UNKNOWN

    def _call(self, call: Node, function: Scope) -> list[Fact]:
        given = {}
        for name, argument in zip(function.inputs, call.inputs, strict=False):
            fact = call.scope.fact(argument)
            # Learnt weights stay arguments, so that a fold in the body does not copy them into it.
            is_learnt = fact.constant and fact.dtype in FLOATS and fact.uniform is None
            given[name] = fact.without_value() if is_learnt else fact
        return self.scope(function, given)

    def _repeat(self, node: Node, body: Scope) -> list[Fact]:
        """The facts of the outputs of a Loop or a Scan.

        A loop-carried tensor keeps a size only if the body provably preserves that size.
        """
        arguments = [node.scope.fact(name) for name in node.inputs]
        if node.op == "Loop":
            before, carried, after = [Fact(TensorProto.INT64), Fact(TensorProto.BOOL)], arguments[2:], []
        else:
            count = node.attribute("num_scan_inputs", 1)
            axes = node.attribute("scan_input_axes", [0] * count)
            before, carried, after = [], arguments[:-count], list(map(_without_axis, arguments[-count:], axes))
        carried = [Fact(fact.dtype, fact.shape if self.revisits <= _MAX_REVISITS else None) for fact in carried]
        widened: set[Size] = set()
        while True:
            given = dict(zip(body.inputs, [*before, *carried, *after], strict=False))
            results = self.scope(body, given)[1 if before else 0 :]
            wider = [_widen(old, new, widened) for old, new in zip(carried, results, strict=False)]
            if all(old.shape == new.shape for old, new in zip(carried, wider, strict=False)):
                break
            carried = wider
            self.revisits += sum(1 for _ in body.walk())
        stacked = results[len(carried) :]
        axes = node.attribute("scan_output_axes", [0] * len(stacked))
        # Inside the body a widened size stands for that of one iteration; the last is another number.
        final = [Fact(f.dtype, f.shape and tuple(fresh() if s in widened else s for s in f.shape)) for f in carried]
        return final + list(map(_with_new_axis, stacked, axes))


def _widen(old: Fact, new: Fact, widened: set[Size]) -> Fact:
    """A fact for a loop-carried tensor that holds both before an iteration (`old`) and after it (`new`).

    Each size that the iteration changes becomes a new unknown, which is added to `widened`.
    """
    if old.shape is None or new.shape is None or len(old.shape) != len(new.shape):
        return Fact(old.dtype)
    shape = []
    for size, next_size in zip(old.shape, new.shape, strict=True):
        if size != next_size and size not in widened:
            size = fresh()
            widened.add(size)
        shape.append(size)
    return Fact(old.dtype, tuple(shape))


def _without_axis(fact: Fact, axis: int) -> Fact:
    shape = fact.shape
    return Fact(fact.dtype, tuple(s for k, s in enumerate(shape) if k != axis % len(shape)) if shape else None)


def _with_new_axis(fact: Fact, axis: int) -> Fact:
    if fact.shape is None:
        return Fact(fact.dtype)
    shape = [size if isinstance(size, int) else fresh() for size in fact.shape]
    shape.insert(axis % (len(shape) + 1), fresh())
    return Fact(fact.dtype, tuple(shape))


def _is_valid_size(size: object) -> bool:
    return size is None or isinstance(size, str) or (isinstance(size, Integral) and 0 < int(size) < 2**63)
