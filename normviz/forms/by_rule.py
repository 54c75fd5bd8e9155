"""The form `rule`: what a user's rule puts in the place of its pattern."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from normviz.files.schemas import schema_at, type_string
from normviz.forms.builder import Builder
from normviz.forms.form import Form, Trust
from normviz.graph.facts import FLOATS, numpy_type
from normviz.graph.opset import OLDEST
from normviz.recognize.rules.binding import Binding
from normviz.recognize.rules.function import written_by
from normviz.recognize.rules.rule import Rule
from normviz.recognize.rules.syntax import Constant, Side, first_opset, op_of


class ByRule(Form):
    """Nothing proves it, so its trust is `measured`. It needs the rule's opset, or the first that has its ops."""

    name = "rule"

    def fits(self) -> bool:
        return True

    @property
    def op(self) -> str:
        return op_of(self._side.nodes[-1])

    @property
    def summary(self) -> str:
        return ", ".join(node.op_type for node in self._side.nodes)

    @property
    def trust(self) -> Trust:
        return "measured"

    @property
    def lowest_opset(self) -> int:
        return self._rule.opset or max(OLDEST, *map(first_opset, self._side.nodes))

    @property
    def written_for(self) -> int:
        return max(self.lowest_opset, 0 if self._rule.opset else self.finding.scope.opset)

    @property
    def domains(self) -> Mapping[str, int]:
        foreign = (node.domain for node in self._side.nodes if "::" in op_of(node))
        return {domain: self.finding.scope.opsets.get(domain, 1) for domain in foreign}

    @property
    def may_overlap(self) -> bool:
        return True

    @property
    def caveats(self) -> list[str]:
        sentences = [f"Nothing proves the rule '{self._rule.name}'. A measurement speaks only for the inputs it tried."]
        if foreign := dict.fromkeys(op_of(node) for node in self._side.nodes if "::" in op_of(node)):
            sentences.append(f"It writes {', '.join(foreign)}, outside standard ONNX, which the runtime must have.")
        return [*sentences, *self._staying(), *super().caveats]

    def write(self, builder: Builder) -> None:
        side, made = self._side, dict[str, gs.Tensor]()
        for node in side.nodes:
            inputs = [made.get(name) or self._operand(builder, node, k) for k, name in enumerate(node.input)]
            attributes = {each.name: value for each in node.attribute if (value := self._value(each)) is not None}
            results = builder.node_with_outputs(list(map(bool, node.output)), op_of(node), *inputs, **attributes)
            made |= zip(filter(None, node.output), results, strict=True)
        builder.output(made[side.output])

    @property
    def _rule(self) -> Rule:
        assert self.finding.rule
        return self.finding.rule

    @property
    def _binding(self) -> Binding:
        assert self.finding.binding
        return self.finding.binding

    @cached_property
    def _side(self) -> Side:
        if not callable(after := self._rule.after):
            assert self._rule.replacement
            return self._rule.replacement
        with self._rule.blamed("after="):
            return written_by(after, self._rule, self._binding, self._rule.opset or self.finding.scope.opset)

    def _operand(self, builder: Builder, node: onnx.NodeProto, position: int) -> gs.Tensor:
        if not (name := node.input[position]):
            return gs.Variable.empty()
        if (constant := self._side.constants.get(name)) is None:
            return builder.outer(self._binding.tensors[name])
        return builder.constant("constant", constant.value, self._type_of(constant, node, position))

    def _type_of(self, constant: Constant, reader: onnx.NodeProto, position: int) -> int:
        """A bare number takes the type of the data, if the op allows that there and the type can hold it."""
        own = onnx.helper.np_dtype_to_tensor_dtype(constant.value.dtype)
        data = self.finding.scope.fact(self.finding.x).dtype
        if constant.is_typed or not data:
            return own
        schema = schema_at(op_of(reader), self.written_for)
        allowed = schema.inputs[min(position, len(schema.inputs) - 1)].types if schema else None
        if (allowed is None or type_string(data) in allowed) and _can_hold(data, constant):
            return data
        return onnx.TensorProto.FLOAT if constant.value.dtype.kind == "f" else own

    def _value(self, attribute: onnx.AttributeProto) -> Any:
        """As onnx-graphsurgeon takes it."""
        name = attribute.ref_attr_name
        value = self._binding.attributes[name] if name else onnx.helper.get_attribute_value(attribute)
        value = onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
        return gs.Constant("", value) if isinstance(value, np.ndarray) else value

    def _staying(self) -> Iterator[str]:
        for node in dict.fromkeys(self._binding.nodes):
            if node not in self.nodes:
                yield f"{node} stays, since the model needs its result elsewhere too."


def _can_hold(dtype: int, constant: Constant) -> bool:
    """As an integer, 0.5 would be 0."""
    return dtype in FLOATS or bool((constant.value.astype(numpy_type(dtype)) == constant.value).all())
