"""The form `rule`: what a user's rule puts in the place of its pattern."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from normviz.families.rules.binding import Binding
from normviz.families.rules.finding import Occurrence
from normviz.families.rules.function import Written, written_by
from normviz.families.rules.opsets import at_opset
from normviz.families.rules.rule import Rule
from normviz.families.rules.syntax import MistakeError, RuleGraph, first_opset
from normviz.families.rules.types import NumberTypes, as_defined
from normviz.families.users_form import UsersForm, vendor_op_caveats
from normviz.graph.index import op_name
from normviz.graph.loaded import LoadedModel
from normviz.graph.opset import OLDEST
from normviz.graph.patch import Namer, Patch
from normviz.rewrite.builder import Builder
from normviz.rewrite.refusal import Code, Refusal


class ByRule(UsersForm):
    """The replacement that a user's rule writes for one match of its pattern.

    Nothing proves it, so its trust is `measured`. It needs the rule's opset, or else the first that has its ops.
    """

    finding: Occurrence
    name = "rule"

    @property
    def title(self) -> str:
        return f"What the rule '{self._rule.name}' writes"

    @property
    def op(self) -> str:
        return op_name(self._side.nodes[-1])

    @property
    def summary(self) -> str:
        return ", ".join(node.op_type for node in self._side.nodes)

    @property
    def own_opset(self) -> int:
        return self._rule.opset or max(OLDEST, *map(first_opset, self._side.nodes))

    @property
    def written_for(self) -> int:
        """The opset in which `after` is read, and from which its nodes are converted to the model's."""
        return self._rule.opset or max(self.own_opset, self.finding.scope.opset)

    @property
    def domains(self) -> Mapping[str, int]:
        foreign = (node.domain for node in self._side.nodes if "::" in op_name(node))
        return {domain: self.finding.scope.opsets.get(domain, 1) for domain in foreign}

    @property
    def caveats(self) -> list[str]:
        sentences = [f"Nothing proves the rule '{self._rule.name}'. A measurement speaks only for the inputs it tried."]
        sentences += vendor_op_caveats(op for op in map(op_name, self._side.nodes) if "::" in op)
        if self.opset < self.written_for:
            sentences.append(f"Its nodes are lowered from opset {self.written_for} to {self.opset}.")
        return [*sentences, *self._staying(), *super().caveats]

    def write(self, builder: Builder) -> None:
        """Add the nodes of the replacement. Raises a `Refusal` if a number cannot have the type that it needs."""
        side, made = self._side, dict[str, gs.Tensor]()
        for place, node in enumerate(side.nodes):
            inputs = [made.get(name) or self._operand(builder, place, k) for k, name in enumerate(node.input)]
            attributes = {each.name: value for each in node.attribute if (value := self._value(node, each)) is not None}
            results = builder.node_with_outputs(list(map(bool, node.output)), op_name(node), *inputs, **attributes)
            made |= zip(filter(None, node.output), results, strict=True)
        builder.output(made[side.output])

    def patch(self, loaded: LoadedModel, opset: int, name: Namer) -> Patch:
        patch = super().patch(loaded, opset, name)
        return at_opset(loaded, self._rule, self._binding, patch, (self.written_for, opset))

    @property
    def _rule(self) -> Rule:
        return self.finding.rule

    @property
    def _binding(self) -> Binding:
        assert self.finding.binding
        return self.finding.binding

    @property
    def _side(self) -> RuleGraph:
        return self._written.side

    @cached_property
    def _written(self) -> Written:
        if not callable(after := self._rule.after):
            assert self._rule.replacement
            return Written(self._rule.replacement, {})
        with self._rule.blamed("after="):
            return written_by(after, self._rule, self._binding, self._rule.opset or self.finding.scope.opset)

    @cached_property
    def _types(self) -> NumberTypes:
        return NumberTypes(self._rule.pattern, self._side, self._binding, self.written_for)

    def _operand(self, builder: Builder, place: int, position: int) -> gs.Tensor:
        if not (name := self._side.nodes[place].input[position]):
            return gs.Variable.empty()
        if (constant := self._side.constants.get(name)) is None:
            return builder.outer(self._binding.tensors[name])
        if weight := self._written.derived.get(name):
            return builder.derived("constant", weight)
        try:
            with np.errstate(over="ignore"):
                return builder.constant("constant", constant.value, self._types.of(place, position))
        except MistakeError as mistake:
            raise Refusal(Code.INVALID, self.finding.end, self._rule.message_for("after=", mistake)) from None

    def _value(self, node: onnx.NodeProto, attribute: onnx.AttributeProto) -> Any:
        """The value of an attribute of the replacement, with any @name resolved, as onnx-graphsurgeon takes it."""
        name = attribute.ref_attr_name
        value = self._binding.attributes[name] if name else onnx.helper.get_attribute_value(attribute)
        value = onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
        if isinstance(value, np.ndarray):
            return gs.Constant("", value)
        return as_defined(node, attribute.name, value, self.written_for)

    def _staying(self) -> Iterator[str]:
        for node in dict.fromkeys(self._binding.nodes):
            if node not in self.nodes:
                yield f"{node} stays, since the model needs its result elsewhere too."
