"""Copy a model node by node, in some arithmetic. Subclasses add nodes on the way."""

import itertools
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial

import numpy as np
import onnx
from onnx import TensorProto

from normviz.files.weights import Array
from normviz.graph.facts import FLOATS, MAX_FLOAT16, Fact
from normviz.graph.index import Node, Scope
from normviz.graph.liveness import Tensor as Place
from normviz.graph.liveness import needed_for
from normviz.graph.writer import Tensor, Writer
from normviz.measure.running.subject import Subject
from normviz.measure.running.variants.arithmetic import TRUE_ROUNDING, Arithmetic
from normviz.providers.cuda_ops import is_cuda_only, spelt_out
from normviz.providers.definitions import Operand, definition_of

_FIX_THEIR_TYPES = ("Sequence", "Optional", "Constant", "EyeLike", "BitCast", "Window", "MelWeight", "ai.onnx.ml")
"""Parts of the names of ops whose result cannot be widened by widening their inputs."""

_TAKE_SCALES = ("Resize", "Upsample")


class Variant:
    """Each tensor is held in the type in which it was computed, and cast where a reader wants another.

    In `TRUE_ROUNDING`, the float16 `y = Mul(a, b)` becomes `y = Mul(single(half(a)), single(half(b)))`. A node
    whose types are not known is given what the model declares. Function calls are inlined, random ops are seeded,
    and bfloat16 goes in and out as float32, since NumPy has no such type.
    """

    def __init__(self, subject: Subject, arithmetic: Arithmetic) -> None:
        self.subject, self.arithmetic = subject, arithmetic
        self._model = onnx.ModelProto(ir_version=max(subject.model.proto.ir_version, 4))
        self._tensors: dict[Place, Tensor] = {}
        self._settings: list[TensorProto] = []
        self._node_names: set[str] = set()
        self.main = Writer(self._model.graph, subject.main.opset, (f"normviz {k}" for k in itertools.count()))

    def whole(self) -> onnx.ModelProto:
        """With the model's outputs."""
        main = self.subject.main
        self._copy_main(main.nodes)
        for value in self.subject.model.proto.graph.output:
            if value.name in main.producers:
                self.add_output(value.name, self._leaving(value.name))
            else:
                self._model.graph.output.add(name=value.name)
        self.finish()
        return self._model

    def up_to(self, outputs: Mapping[str, Place]) -> onnx.ModelProto:
        """With these tensors as its outputs, and no more nodes than they need. None may lie in a nested graph."""
        self._copy_main(needed_for(self.subject.main, [_seen_from_main(*place) for place in outputs.values()]))
        for name, place in outputs.items():
            self.add_output(name, self.operand(self.main, None, *place, self._width_of(*place)))
        return self._model

    # For subclasses to override

    def on_tensor(self, writer: Writer, place: Place, tensor: Tensor) -> Tensor:
        """Called for each input, weight and result. Its readers get what this returns."""
        return tensor

    def on_node(self, node: Node, written: Iterable[onnx.NodeProto]) -> None:
        """Called with all that was added to its graph for a node."""

    def write_control_flow(
        self, writer: Writer, node: Node, copy: onnx.NodeProto, bodies: Mapping[str, Writer]
    ) -> None:
        """Write a node with bodies. Until then, the copy and the bodies may be changed."""
        writer.graph.node.append(copy)

    def finish(self) -> None:
        """Called once the whole model is written."""

    # For subclasses to use

    def tensor(self, scope: Scope, name: str) -> Tensor:
        return self._tensors[scope.home(name), name]

    def operand(self, writer: Writer, reader: Node | None, scope: Scope, name: str, dtype: int) -> Tensor:
        """A tensor as `reader` gets it: rounded if the arithmetic says so, and then in this type."""
        tensor, fact = self.tensor(scope, name), scope.fact(name)
        rounded = self.arithmetic.rounded
        if self.arithmetic.width and not rounded and reader in self.subject.index_arithmetic:
            rounded = TRUE_ROUNDING.rounded
        if (narrow := rounded.get(fact.dtype)) and not self._escapes_rounding(reader, name, tensor):
            if fact.dtype != narrow and is_stored(tensor.source, fact) and not _fits_float16(fact):
                # Converters clamp a weight, and do not let it overflow.
                tensor = writer.clip(writer.cast(tensor, TensorProto.FLOAT), MAX_FLOAT16)
            tensor = writer.cast(tensor, narrow)
        return writer.cast(tensor, dtype)

    def add_setting(self, name: str, default: Array) -> Tensor:
        """A further input, which a run may leave out. Add it before the model is written."""
        self._settings.append(onnx.numpy_helper.from_array(default, name))
        return Tensor(name, self._settings[-1].data_type)

    def add_output(self, name: str, tensor: Tensor) -> None:
        if tensor.name != name:
            self._model.graph.node.append(onnx.helper.make_node("Identity", [tensor.name], [name]))
        self._model.graph.output.add(name=name)

    def _copy_main(self, nodes: Iterable[Node]) -> None:
        main, original, graph = self.subject.main, self.subject.model.proto, self._model.graph
        graph.name = "variant"
        self._model.functions.extend(original.functions)
        opsets = {domain: version for node in main.walk() for domain, version in node.scope.opsets.items()}
        self._model.opset_import.extend(onnx.helper.make_opsetid(*each) for each in {**opsets, **main.opsets}.items())
        self._copy_weights(self.main, main)
        for value in original.graph.input:
            if value.name not in main.initializers or original.ir_version >= 4:
                graph.input.append(value)
            if value.name not in main.initializers:
                declared = graph.input[-1].type.tensor_type
                if declared.elem_type == TensorProto.BFLOAT16:
                    declared.elem_type = TensorProto.FLOAT
                self._define(self.main, main, value.name, Tensor(value.name, declared.elem_type))
        for setting in self._settings:
            graph.initializer.append(setting)
            graph.input.append(onnx.helper.make_tensor_value_info(setting.name, setting.data_type, ()))
        for node in nodes:
            self._copy_node(self.main, node)

    def _copy_weights(self, writer: Writer, scope: Scope) -> None:
        writer.graph.initializer.extend(scope.initializers.values())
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
        elif is_cuda_only(node) and not self.arithmetic.is_on_cuda:
            self._spell_out(writer, node, spelt_out)
        else:
            self._write(writer, node)
        self.on_node(node, writer.graph.node[start:])

    def _spell_out(
        self, writer: Writer, node: Node, define: Callable[[Writer, Node, Tensor, Operand], list[Tensor]]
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
        copy.name = "" if copy.name in self._node_names else copy.name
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
                self._define(writer, scope, name, Tensor(new, types[name], node))

    def _types(self, node: Node) -> dict[str, int]:
        """In which the node is to read and give each of its tensors."""
        declared = {name: node.scope.fact(name).dtype for name in (*node.inputs, *node.outputs) if name}
        if not _can_be_widened(node):
            return declared
        # A type that no input has comes from an attribute, or from the op's definition.
        free = {declared[name] for name in node.inputs if name} | {node.attribute("to"), node.attribute("dtype")}
        return {name: self.arithmetic.type_for(node.op, t) if t in free else t for name, t in declared.items()}

    def _set_attributes(self, node: Node, copy: onnx.NodeProto, result_type: int) -> None:
        for attribute in copy.attribute:
            if attribute.name in ("to", "dtype") and attribute.i in FLOATS and result_type:
                attribute.i = result_type
        if (seed := self.subject.seeds.get(node)) is not None:
            copy.attribute.append(onnx.helper.make_attribute("seed", seed if node.op == "Dropout" else float(seed)))

    def _inline(self, writer: Writer, call: Node, function: Scope) -> None:
        for name, argument in zip(function.inputs, call.inputs, strict=False):
            if argument:
                self._tensors[function, name] = self.tensor(call.scope, argument)
        for node in function.nodes:
            self._copy_node(writer, node)
        for name, result in zip(call.outputs, function.outputs, strict=False):
            self._tensors[call.scope, name] = self.tensor(function, result)

    def _copy_body(self, body: Scope, graph: onnx.GraphProto) -> Writer:
        """What enters and leaves a body has its declared type."""
        for field in ("node", "initializer", "sparse_initializer", "value_info"):
            graph.ClearField(field)
        writer = Writer(graph, self.main.opset, self.main.names)
        self._copy_weights(writer, body)
        for value in graph.input:
            name, value.name = value.name, next(writer.names)
            self._define(writer, body, name, Tensor(value.name, body.fact(name).dtype, body.owner))
        for node in body.nodes:
            self._copy_node(writer, node)
        for value in graph.output:
            result = self.operand(writer, body.owner, body, value.name, body.fact(value.name).dtype)
            is_own_container = not result.dtype and value.name in body.producers  # which an old Identity refuses
            value.name = result.name if is_own_container else writer.node("Identity", result).name
        return writer

    def _define(self, writer: Writer, scope: Scope, name: str, tensor: Tensor) -> None:
        self._tensors[scope, name] = self.on_tensor(writer, (scope, name), tensor)

    def _name_for(self, scope: Scope, name: str) -> str:
        """An output that is no float is never cast, and so can keep its name."""
        is_final = scope is self.subject.main and name in scope.returned and scope.fact(name).dtype not in FLOATS
        return name if is_final else next(self.main.names)

    def _leaving(self, name: str) -> Tensor:
        main = self.subject.main
        last = self.tensor(main, name).source
        return self.operand(self.main, last, main, name, self._width_of(main, name))

    def _width_of(self, scope: Scope, name: str) -> int:
        """In which to hand out a tensor so that nothing is lost."""
        dtype = self.tensor(scope, name).dtype
        return TensorProto.FLOAT if dtype == TensorProto.BFLOAT16 else dtype

    def _escapes_rounding(self, reader: Node | None, name: str, tensor: Tensor) -> bool:
        if reader and reader.op in _TAKE_SCALES and name in reader.inputs[1:]:
            return True
        kept: Collection[Node] = self.arithmetic.kept
        return reader in kept and (tensor.source is None or tensor.source in kept)


def is_stored(source: Node | None, fact: Fact) -> bool:
    """Whether a tensor's values are written in the file."""
    return fact.constant if source is None else source.op in ("Constant", "ConstantOfShape")


def _fits_float16(fact: Fact) -> bool:
    """Infinity does."""
    values = fact.numbers if fact.numbers is not None else fact.uniform
    if values is None:
        return False
    magnitudes = np.abs(np.asarray(values, np.float64))
    return not (np.isfinite(magnitudes) & (magnitudes > MAX_FLOAT16)).any()


def _can_be_widened(node: Node) -> bool:
    is_typed = all(node.scope.fact(name).dtype for name in (*node.inputs, *node.outputs) if name)
    return is_typed and not node.bodies and not any(part in node.op for part in _FIX_THEIR_TYPES)


def _seen_from_main(scope: Scope, name: str) -> str:
    """For a tensor in a function, an output of the outermost call."""
    return _seen_from_main(scope.owner.scope, next(filter(None, scope.owner.outputs))) if scope.owner else name
