"""Infer the types that a rule leaves open: those of bare numbers, and of float attributes written as integers."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from normviz.families.rules.binding import Binding
from normviz.families.rules.numbers import holds_floats, spelt
from normviz.families.rules.syntax import MistakeError, RuleGraph
from normviz.files.schemas import schema_at, type_string
from normviz.files.weights import Array
from normviz.graph.facts import FLOATS, numpy_type, type_name
from normviz.graph.index import op_name

_BY_STRING = {type_string(dtype): dtype for dtype in onnx.helper.get_all_tensor_dtypes()}
_OF_RESULT = ("to", "dtype", "output_dtype", "output_datatype")
"""The attributes that name the type of a node's result."""
_FLOAT_ATTRIBUTES = (onnx.defs.OpSchema.AttrType.FLOAT, onnx.defs.OpSchema.AttrType.FLOATS)
_FALLBACKS = (TensorProto.INT64, TensorProto.FLOAT, TensorProto.INT32, TensorProto.UINT8, TensorProto.INT8)

MICROSOFT_FLOATS = {
    *("activation_alpha", "activation_beta", "activation_gamma", "activation_params", "alpha", "beta", "clip"),
    *("epsilon", "extrapolation_value", "filter_value", "gate_div", "gate_lower_bound", "gate_mul"),
    *("head_weight_scale", "k_norm_epsilon", "limit", "mask_filter_value", "presence_penalty", "q_norm_epsilon"),
    *("qk_norm_epsilon", "reduction_scale", "routed_scaling_factor", "router_sentinel", "routing_epsilon", "scale"),
    *("silu_alpha", "softcap", "swiglu_limit", "temperature", "time_step_min", "top_p"),
}
"""The attributes that hold floats in every op of the domain com.microsoft that has them."""


class _TypeGroups:
    """Groups of tensors that the schemas give one type, and what is known of that type."""

    def __init__(self) -> None:
        self._parents: dict[Hashable, Hashable] = {}
        self._allowed: list[tuple[Hashable, set[int]]] = []
        self._known: list[tuple[Hashable, int]] = []

    def tie(self, first: Hashable, second: Hashable) -> None:
        if (a := self.group(first)) != (b := self.group(second)):
            self._parents[a] = b

    def know(self, tensor: Hashable, dtype: int) -> None:
        """Record the type of a tensor, unless `dtype` is 0.

        Of two types that disagree the first counts, and the form's postconditions then name the node at fault.
        """
        if dtype:
            self._known.append((tensor, dtype))

    def constrain(self, schema: onnx.defs.OpSchema, inputs: Sequence[Hashable], outputs: Sequence[Hashable]) -> None:
        by_letter = defaultdict(list)
        for tensors, formals in ((inputs, schema.inputs), (outputs, schema.outputs)):
            for position, tensor in enumerate(tensors if formals else ()):
                formal = formals[min(position, len(formals) - 1)]
                if tensor and formal.is_homogeneous:
                    by_letter[formal.type_str].append(tensor)
                    self._allowed.append((tensor, {_BY_STRING[each] for each in formal.types if each in _BY_STRING}))
        for first, *others in by_letter.values():
            for other in others:
                self.tie(first, other)

    def group(self, tensor: Hashable) -> Hashable:
        while tensor in self._parents:
            tensor = self._parents[tensor]
        return tensor

    def allowed(self, tensor: Hashable) -> set[int]:
        sets = (each for other, each in self._allowed if self.group(other) == self.group(tensor))
        return set(_BY_STRING.values()).intersection(*sets)

    def type_of(self, tensor: Hashable) -> int:
        """The type of the tensor's group, or 0 if that is still open."""
        known = next((dtype for other, dtype in self._known if self.group(other) == self.group(tensor)), 0)
        return known or (allowed.pop() if len(allowed := self.allowed(tensor)) == 1 else 0)


class NumberTypes:
    """The type of each constant of `after`, at one match.

    A bare number has the type of the tensors that the op schemas tie it to. Where they leave a choice, as for an
    exponent, it gets the type of another tensor of its node, if that type can hold it.
    """

    def __init__(self, pattern: RuleGraph, after: RuleGraph, binding: Binding, opset: int) -> None:
        self._pattern, self._after, self._groups = pattern, after, _TypeGroups()
        end = binding.nodes[-1]
        self._outer = {name: ("model", binding.tensors[name]) for name in pattern.inputs}
        for node in binding.nodes:  # The matched nodes may reveal a type that was lost at an earlier vendor's op.
            for name in filter(None, (*node.inputs, *node.outputs)):
                self._groups.know(("model", name), node.scope.fact(name).dtype)
            if schema := schema_at(node.op, node.scope.opset):
                inputs, outputs = (
                    [each and ("model", each) for each in names] for names in (node.inputs, node.outputs)
                )
                self._groups.constrain(schema, inputs, outputs)
        for tensor in self._outer.values():
            self._groups.know(tensor, end.scope.fact(tensor[1]).dtype)
        for place in range(len(after.nodes)):
            self._learn_from(place, binding.attributes, opset)
        self._groups.know(after.output, self._groups.type_of(("model", end.output)))
        for place, position, value in self._bare_numbers():
            if not self._groups.type_of((place, position)):
                self._groups.know((place, position), self._chosen(place, position, value))

    def of(self, place: int, position: int) -> int:
        """The type of the constant at input `position` of the replacement's node at index `place`.

        Raises `MistakeError` if that type cannot hold the number.
        """
        node = self._after.nodes[place]
        value, is_typed = self._after.constants[node.input[position]]
        dtype = self._groups.type_of((place, position))
        # A number that is also in the pattern has matched its rounded value there, even if that is 0 or infinite.
        is_matched = any(np.array_equal(value, each.value) for each in self._pattern.constants.values())
        if is_typed or _can_hold(dtype, value) or (is_matched and dtype in FLOATS):
            return dtype
        raise MistakeError(f"gives {node.op_type} the number {spelt(value)}, which {type_name(dtype)} cannot hold")

    def _tensors_at(self, place: int) -> tuple[list[Hashable], list[Hashable]]:
        """The keys by which `_TypeGroups` knows the inputs and the outputs of the replacement's node at `place`.

        Each use of a constant is a tensor of its own, since a bare number may have another type at each.
        """
        node, constants = self._after.nodes[place], self._after.constants
        own = self._after.producers
        inputs = [
            (place, k) if name in constants else name if name in own else self._outer.get(name, "")
            for k, name in enumerate(node.input)
        ]
        return list(inputs), list(node.output)

    def _learn_from(self, place: int, references: Mapping[str, Any], opset: int) -> None:
        node, (inputs, outputs) = self._after.nodes[place], self._tensors_at(place)
        for name, tensor in zip(node.input, inputs, strict=True):
            if (constant := self._after.constants.get(name)) and constant.is_typed:
                self._groups.know(tensor, onnx.helper.np_dtype_to_tensor_dtype(constant.value.dtype))
        if schema := schema_at(op_name(node), opset):
            self._groups.constrain(schema, inputs, outputs)
            self._groups.know(outputs[0], _named_type(node, references))

    def _bare_numbers(self) -> Iterator[tuple[int, int, Array]]:
        for place, node in enumerate(self._after.nodes):
            for position, name in enumerate(node.input):
                if (constant := self._after.constants.get(name)) and not constant.is_typed:
                    yield place, position, constant.value

    def _chosen(self, place: int, position: int, value: Array) -> int:
        group, allowed = self._groups.group((place, position)), self._groups.allowed((place, position))
        if any(self._groups.group(tensor) == group for tensor in (*self._outer.values(), self._after.output)):
            raise MistakeError(
                f"has the number {spelt(value)} beside a tensor whose type is not known. "
                "Give the number a type, as in Constant<value = float {0.5}>()"
            )
        values = [each for *key, each in self._bare_numbers() if self._groups.group(tuple(key)) == group]
        inputs, outputs = self._tensors_at(place)
        beside = [
            *self._types((*inputs, *outputs)),
            *(each for each in self._types(self._outer.values()) if each in FLOATS),
        ]
        candidates = [each for each in (*beside, *_FALLBACKS) if each in allowed]
        fitting = (each for each in candidates if all(_can_hold(each, number) for number in values))
        return next(fitting, candidates[0] if candidates else TensorProto.FLOAT)

    def _types(self, tensors: Iterable[Hashable]) -> list[int]:
        """The known types of the tensors, except bool, since a condition says nothing of the numbers beside it."""
        return [each for each in map(self._groups.type_of, filter(None, tensors)) if each not in (0, TensorProto.BOOL)]


def as_defined(node: onnx.NodeProto, attribute: str, value: Any, opset: int) -> Any:
    """An attribute's value, with whole numbers turned into floats if the op defines the attribute as float.

    A runtime may ignore an attribute of the wrong type.
    """
    if schema := schema_at(node.op_type, opset, node.domain):
        is_float = attribute in schema.attributes and schema.attributes[attribute].type in _FLOAT_ATTRIBUTES
    else:
        is_float = node.domain == "com.microsoft" and attribute in MICROSOFT_FLOATS
    return np.array(value, float).tolist() if is_float and np.asarray(value).dtype.kind == "i" else value


def _named_type(node: onnx.NodeProto, references: Mapping[str, Any]) -> int:
    """The type of the node's result if an attribute decides it, and otherwise 0."""
    for each in node.attribute:
        value = references[each.ref_attr_name] if each.ref_attr_name else onnx.helper.get_attribute_value(each)
        if each.name in _OF_RESULT and isinstance(value, int):
            return value if value in _BY_STRING.values() else 0
        if node.op_type == "ConstantOfShape" and isinstance(value, TensorProto):
            return value.data_type
    return TensorProto.FLOAT if node.op_type == "ConstantOfShape" and not node.attribute else 0


def _can_hold(dtype: int, value: Array) -> bool:
    """Whether the type can hold the numbers.

    A float type may round them, but not to 0 or to infinity. Any other type must hold them as they are.
    """
    with np.errstate(all="ignore"):
        held = value.astype(numpy_type(dtype))
    if not holds_floats(held):
        return dtype != TensorProto.STRING and bool((held == value).all())
    wide = held.astype(np.float64)
    return bool(((np.isfinite(wide) == np.isfinite(value)) & ((wide == 0) == (value == 0))).all())
