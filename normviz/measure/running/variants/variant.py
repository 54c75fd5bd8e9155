"""Write a *variant*, a copy of a model that is made only to be measured. Subclasses add nodes to it."""

import itertools
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto

from normviz.files.weights import Array
from normviz.graph.facts import FLOATS, MAX_FLOAT16, Fact
from normviz.graph.index import Node, Scope
from normviz.graph.liveness import ScopedName, needed_for
from normviz.graph.writer import Tensor, Writer
from normviz.measure.running.run import Run
from normviz.measure.running.subject import Subject
from normviz.measure.running.variants.arithmetic import TRUE_ROUNDING
from normviz.measure.running.variants.noise import from_a_table
from normviz.providers.catalogue import has_kernels_of
from normviz.providers.definitions import InputAt, definition_of
from normviz.providers.own_ops import spelt_out

_FIX_THEIR_TYPES = ("Sequence", "Optional", "Constant", "EyeLike", "BitCast", "Window", "MelWeight", "ai.onnx.ml")
"""Parts of the names of ops whose result cannot be widened by widening their inputs."""

_TAKE_SCALES = ("Resize", "Upsample")


class Submodel(NamedTuple):
    """The part of a model that lies between some tensors and others."""

    model: onnx.ModelProto
    inputs: list[str]
    """The names of the given tensors that the submodel reads."""
    outputs: list[str]
    """The submodel's name for each tensor that was asked for."""


class Variant:
    """Writes a copy of a model that computes in the arithmetic of a `Run`.

    Each tensor is held in the type in which it was computed, and cast where a reader wants another. In `TRUE_ROUNDING`,
    the float16 `y = Mul(a, b)` becomes `y = Mul(single(half(a)), single(half(b)))`. A node whose types are not known is
    given what the model declares. Function calls are inlined, random ops are seeded, and bfloat16 goes in and out as
    float32, since NumPy has no such type.
    """

    def __init__(self, subject: Subject, run: Run) -> None:
        self.subject, self.arithmetic, self._provider = subject, run.arithmetic, run.provider
        self._model = onnx.ModelProto(ir_version=max(subject.model.proto.ir_version, 4))
        self.tensors: dict[ScopedName, Tensor] = {}
        self._settings: list[TensorProto] = []
        self._node_names: set[str] = set()
        self._given: set[str] = set()
        self.main = Writer(self._model.graph, subject.main.opset, (f"normviz {k}" for k in itertools.count()))

    def whole(self) -> onnx.ModelProto:
        """Write the variant of the whole model, with the model's own outputs."""
        main = self.subject.main
        self._begin(main.nodes, main.initializers)
        for value in self.subject.model.proto.graph.input:
            self._copy_input(value)
        self._copy_nodes(main.nodes)
        for value in self.subject.model.proto.graph.output:
            if value.name in main.producers:
                self.add_output(value.name, self._leaving(value.name))
            else:
                self._model.graph.output.add(name=value.name)
        self.finish()
        return self._model

    def submodel(self, wanted: Collection[ScopedName], given: Mapping[str, Array]) -> Submodel:
        """Write a variant with only the nodes that the wanted tensors need. No wanted tensor may lie in a nested graph.

        Each given tensor of the main graph becomes an input, in the place of whatever computes it in the model.
        """
        main, ends = self.subject.main, [_seen_from_main(*place) for place in wanted]
        nodes = needed_for(main, ends, given.__contains__)
        read = dict.fromkeys([*(name for node in nodes for name in node.reads), *ends])
        inputs = [name for name in read if name in given]
        self._begin(nodes, [name for name in read if name not in given])
        self._given = set(inputs)
        for name in (name for name in inputs if name not in main.required):
            self._add_given(name, given[name])
        for value in self.subject.model.proto.graph.input:
            if value.name in read and (value.name in main.required or value.name not in given):
                self._copy_input(value)
        self._copy_nodes(nodes)
        self.finish()
        outputs = [self._handed_out(*place).name for place in wanted]
        self._model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(outputs))
        return Submodel(self._model, inputs, outputs)

    # For subclasses to override

    def on_tensor(self, writer: Writer, place: ScopedName, tensor: Tensor) -> Tensor:
        """A hook that is called for each input, weight and result. The tensor's readers get what it returns."""
        return tensor

    def on_node(self, node: Node, written: Iterable[onnx.NodeProto]) -> None:
        """A hook that is called after each node of the model, with the nodes that were written for it."""

    def write_control_flow(
        self, writer: Writer, node: Node, copy: onnx.NodeProto, bodies: Mapping[str, Writer]
    ) -> None:
        """Write the copy of a node that has bodies. An override may change the copy and the bodies first."""
        writer.graph.node.append(copy)

    def finish(self) -> None:
        """A hook that is called once all nodes are written."""

    # For subclasses to use

    def tensor(self, scope: Scope, name: str) -> Tensor:
        return self.tensors[scope.home(name), name]

    def operand(self, writer: Writer, reader: Node | None, scope: Scope, name: str, dtype: int) -> Tensor:
        """A tensor in the type `dtype`, as `reader` is to read it. It is first rounded if the arithmetic says so."""
        tensor, fact = self.tensor(scope, name), scope.fact(name)
        rounded = self.arithmetic.rounded
        if self.arithmetic.width and not rounded and reader in self.subject.index_arithmetic:
            rounded = TRUE_ROUNDING.rounded
        if (narrow := rounded.get(fact.dtype)) and not self._escapes_rounding(reader, name, tensor, fact):
            if fact.dtype != narrow and is_stored(tensor.source, fact) and not _fits_float16(fact):
                # Converters clamp a weight, and do not let it overflow.
                tensor = writer.clip(writer.cast(tensor, TensorProto.FLOAT), MAX_FLOAT16)
            tensor = writer.cast(tensor, narrow)
        return writer.cast(tensor, dtype)

    def add_setting(self, name: str, default: Array) -> Tensor:
        """Add an optional input with a default value. Call this before the model is written."""
        self._settings.append(onnx.numpy_helper.from_array(default, name))
        return Tensor(name, self._settings[-1].data_type)

    def add_output(self, name: str, tensor: Tensor) -> None:
        if tensor.name != name:
            self._model.graph.node.append(onnx.helper.make_node("Identity", [tensor.name], [name]))
        self._model.graph.output.add(name=name)

    def _begin(self, nodes: Iterable[Node], weights: Iterable[str]) -> None:
        """Write everything but the nodes and inputs. Of the main graph's initializers, only `weights` are copied."""
        main, graph = self.subject.main, self._model.graph
        graph.name = "variant"
        self._model.functions.extend(self.subject.model.proto.functions)
        inner = (each for node in nodes for each in node.descendants())
        opsets = {domain: version for node in inner for domain, version in node.scope.opsets.items()}
        self._model.opset_import.extend(onnx.helper.make_opsetid(*each) for each in {**opsets, **main.opsets}.items())
        self._copy_weights(self.main, main, weights)
        for setting in self._settings:
            graph.initializer.append(setting)
            graph.input.append(onnx.helper.make_tensor_value_info(setting.name, setting.data_type, setting.dims))

    def _copy_input(self, value: onnx.ValueInfoProto) -> None:
        main, inputs = self.subject.main, self._model.graph.input
        if value.name not in main.initializers or self.subject.model.proto.ir_version >= 4:
            inputs.append(value)
        if value.name not in main.initializers:
            declared = inputs[-1].type.tensor_type
            if declared.elem_type == TensorProto.BFLOAT16:
                declared.elem_type = TensorProto.FLOAT
            self._define(self.main, main, value.name, Tensor(value.name, declared.elem_type))

    def _add_given(self, name: str, array: Array) -> None:
        main, fact = self.subject.main, self.subject.main.fact(name)
        is_widened = fact.dtype == TensorProto.BFLOAT16 or (self.arithmetic.width and FLOATS.get(fact.dtype) == 16)
        self._model.graph.input.append(
            replace(fact, dtype=TensorProto.FLOAT if is_widened else fact.dtype).declaration_like(name, array)
        )
        dtype = self._model.graph.input[-1].type.tensor_type.elem_type
        self._define(self.main, main, name, Tensor(name, dtype, main.producers.get(name)))

    def _copy_nodes(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            self._copy_node(self.main, node)

    def _copy_weights(self, writer: Writer, scope: Scope, names: Iterable[str]) -> None:
        stored = [scope.initializers[name] for name in names if name in scope.initializers]
        writer.graph.initializer.extend(stored)
        writer.graph.sparse_initializer.extend(scope.sparse.values())
        for weight in (*writer.graph.initializer, *(each.values for each in writer.graph.sparse_initializer)):
            name = weight.name
            if scope.owner:
                weight.name = next(writer.names)
            self._define(writer, scope, name, Tensor(weight.name, weight.data_type))

    def _copy_node(self, writer: Writer, node: Node) -> None:
        start = len(writer.graph.node)
        if node.callee:
            self._inline(writer, node, node.callee)
        elif (define := definition_of(node)) and self._spells_out(node):
            self._spell_out(writer, node, lambda *arguments: [define(*arguments)])
        elif (owner := self.subject.owners.get(node)) and not has_kernels_of(self._provider, owner):
            self._spell_out(writer, node, spelt_out)
        else:
            self._write(writer, node)
        self.on_node(node, writer.graph.node[start:])

    def _spell_out(
        self, writer: Writer, node: Node, define: Callable[[Writer, Node, Tensor, InputAt], list[Tensor]]
    ) -> None:
        operand = partial(self._input_of_definition, writer, node)
        x = operand(0)
        assert x
        for name, result in zip(node.outputs, define(writer, node, x, operand), strict=False):
            if name:
                self._define(writer, node.scope, name, result._replace(source=node))

    def _spells_out(self, node: Node) -> bool:
        return node in self.subject.stand_ins or self.arithmetic.width == TensorProto.DOUBLE

    def _input_of_definition(self, writer: Writer, node: Node, position: int) -> Tensor | None:
        if not (name := node.input(position)):
            return None
        return self.operand(writer, node, node.scope, name, self.arithmetic.type_for("Mul", node.fact(position).dtype))

    def _write(self, writer: Writer, node: Node) -> None:
        scope, copy, types = node.scope, node.resolved(), self._types(node)
        copy.name = "" if node.name in self._node_names else node.name
        self._node_names.add(copy.name)
        copy.input[:] = [name and self.operand(writer, node, scope, name, types[name]).name for name in node.inputs]
        copy.output[:] = [name and self._name_for(scope, name) for name in node.outputs]
        self._set_attributes(node, copy, types.get(node.output, 0))
        if node.bodies:
            graphs = {attribute.name: attribute.g for attribute in copy.attribute if attribute.name in node.bodies}
            bodies = {name: self._copy_body(body, graphs[name]) for name, body in node.bodies.items()}
            self.write_control_flow(writer, node, copy, bodies)
        else:
            writer.graph.node.append(copy)
        for name, new in zip(node.outputs, copy.output, strict=False):
            if name:
                result, seed = Tensor(new, types[name], node), self.subject.seeds.get(node)
                self._define(writer, scope, name, from_a_table(writer, node, result, seed) if seed else result)

    def _types(self, node: Node) -> dict[str, int]:
        """The type in which the node is to read or write each of its tensors, by name."""
        declared = {name: node.scope.fact(name).dtype for name in (*node.inputs, *node.outputs) if name}
        if not _can_be_widened(node):
            return declared
        # A type that no input has comes from an attribute, or from the op's definition.
        free = {declared[name] for name in node.inputs if name} | {node.attribute("to"), node.attribute("dtype")}
        return {name: self.arithmetic.type_at(node, t) if t in free else t for name, t in declared.items()}

    def _set_attributes(self, node: Node, copy: onnx.NodeProto, result_type: int) -> None:
        for attribute in copy.attribute:
            if attribute.name in ("to", "dtype") and attribute.i in FLOATS and result_type:
                attribute.i = result_type
        if (seed := self.subject.seeds.get(node)) is not None:
            copy.attribute.append(onnx.helper.make_attribute("seed", seed if node.op == "Dropout" else float(seed)))

    def _inline(self, writer: Writer, call: Node, function: Scope) -> None:
        for name, argument in zip(function.inputs, call.inputs, strict=False):
            if argument:
                self.tensors[function, name] = self.tensor(call.scope, argument)
        for node in function.nodes:
            self._copy_node(writer, node)
        for name, result in zip(call.outputs, function.outputs, strict=False):
            self.tensors.setdefault((call.scope, name), self.tensor(function, result))

    def _copy_body(self, body: Scope, graph: onnx.GraphProto) -> Writer:
        """Copy a nested graph into `graph`. Its inputs and outputs keep their declared types."""
        for field in ("node", "initializer", "sparse_initializer", "value_info"):
            graph.ClearField(field)
        writer = Writer(graph, self.main.opset, self.main.names)
        self._copy_weights(writer, body, body.initializers)
        for value in graph.input:
            name, value.name = value.name, next(writer.names)
            self._define(writer, body, name, Tensor(value.name, body.fact(name).dtype, body.owner))
        for node in body.nodes:
            self._copy_node(writer, node)
        for value in graph.output:
            result = self.operand(writer, body.owner, body, value.name, body.fact(value.name).dtype)
            is_own_container = not result.dtype and value.name in body.producers  # An old Identity takes no sequence.
            value.name = result.name if is_own_container else writer.node("Identity", result).name
        return writer

    def _define(self, writer: Writer, scope: Scope, name: str, tensor: Tensor) -> None:
        if (scope, name) not in self.tensors:  # A node with several results may run although one of them is given.
            self.tensors[scope, name] = self.on_tensor(writer, (scope, name), tensor)

    def _name_for(self, scope: Scope, name: str) -> str:
        """The name of a node's result in the variant.

        A tensor of the main graph keeps its name, unless that is needed for a given input, or for a float output that
        is cast before it leaves.
        """
        is_taken = name in self._given or (name in scope.returned and scope.fact(name).dtype in FLOATS)
        return name if scope is self.subject.main and not is_taken else next(self.main.names)

    def _leaving(self, name: str) -> Tensor:
        """An output of the model, rounded as the arithmetic says, in a type that the runtime can return."""
        main = self.subject.main
        last = self.tensor(main, name).source
        return self.operand(self.main, last, main, name, self._width_of(main, name))

    def _handed_out(self, scope: Scope, name: str) -> Tensor:
        """A tensor that a submodel returns. It is rounded as for its readers, unless all those are kept in float32."""
        source, readers = self.tensor(scope, name).source, scope.readers.get(name, ())
        reader = source if all(each in self.arithmetic.kept for each in readers) else None
        tensor = self.operand(self.main, reader, scope, name, self._width_of(scope, name))
        return tensor if source else self.main.node("Identity", tensor)

    def _width_of(self, scope: Scope, name: str) -> int:
        """The type in which a tensor can be returned without loss."""
        dtype = self.tensor(scope, name).dtype
        return TensorProto.FLOAT if dtype == TensorProto.BFLOAT16 else dtype

    def _escapes_rounding(self, reader: Node | None, name: str, tensor: Tensor, fact: Fact) -> bool:
        if not self.arithmetic.rounds_results and not is_stored(tensor.source, fact):
            return True
        if reader and reader.op in _TAKE_SCALES and name in reader.inputs[1:]:
            return True
        kept: Collection[Node] = self.arithmetic.kept
        return reader in kept and (tensor.source is None or tensor.source in kept)


def is_stored(source: Node | None, fact: Fact) -> bool:
    """Whether a tensor's values are written in the file."""
    return fact.constant if source is None else source.op in ("Constant", "ConstantOfShape")


def _fits_float16(fact: Fact) -> bool:
    """Whether a tensor's values are known, and all within the range of float16. Infinity counts as within it."""
    values = fact.numbers if fact.numbers is not None else fact.uniform
    if values is None:
        return False
    magnitudes = np.abs(np.asarray(values, np.float64))
    return not (np.isfinite(magnitudes) & (magnitudes > MAX_FLOAT16)).any()


def _can_be_widened(node: Node) -> bool:
    is_typed = all(node.scope.fact(name).dtype for name in (*node.inputs, *node.outputs) if name)
    return is_typed and not node.bodies and not any(part in node.op for part in _FIX_THEIR_TYPES)


def _seen_from_main(scope: Scope, name: str) -> str:
    """The name of the main graph's tensor that stands for this one: inside a function, the outermost call's output."""
    return _seen_from_main(scope.owner.scope, next(filter(None, scope.owner.outputs))) if scope.owner else name
