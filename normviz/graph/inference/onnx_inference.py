"""Ask onnx for the types and shapes of one node's outputs.

The query contains none of the model's names, so it can be cached, and a layer that is repeated is inferred once.
"""

from functools import lru_cache
from typing import NamedTuple

import onnx

from normviz.files.schemas import schema_at
from normviz.graph import facts
from normviz.graph.facts import UNKNOWN, Fact
from normviz.graph.index import Node
from normviz.graph.sizes import Size, fresh, static

_SMALL = 64  # onnx's inference reads only short inputs: axes, scales, pads


class _Input(NamedTuple):
    """What onnx's inference is told about one input of a node, in a hashable form."""

    dtype: int
    dims: tuple[int | str, ...] | None
    container: bytes | None
    """The serialized TypeProto of an input that is a sequence, a map or an optional."""
    content: bytes | None
    """The serialized TensorProto of an input that is a short constant."""


class _InferenceKey(NamedTuple):
    """A query to onnx's inference: one node without any names, which also serves as the key of the cache."""

    domain: str
    op_type: str
    opsets: tuple[tuple[str, int], ...]
    attributes: tuple[bytes, ...]
    inputs: tuple[_Input | None, ...]
    """A description of each input, or None for an input that is left out."""
    outputs: tuple[bool, ...]
    """For each output, whether the node asks for it."""


def ask_onnx(node: Node) -> list[Fact]:
    """The facts that onnx infers for the node's outputs.

    The list is empty if onnx does not know the op, the type of an input is unknown, or onnx rejects the node.
    """
    names: dict[Size, str] = {}
    question = _question(node, node.scope.opset, names)
    if question is None or isinstance(answer := _ask(question), str):
        return []
    # The names inside a sequence's type come from an earlier query, and stand for other sizes.
    has_container = any(each and each.container for each in question.inputs)
    sizes = {} if has_container else {name: size for size, name in names.items()}
    return [facts.of_type(each, lambda name, _: sizes.get(name) or fresh()) if each else UNKNOWN for each in answer]


def complaint_about(node: Node, opset: int) -> str | None:
    """The error that onnx's inference gives for the node and its inputs at `opset`, or None."""
    question = _question(node, opset, {})
    return answer if question and isinstance(answer := _ask(question), str) else None


def _question(node: Node, opset: int, names: dict[Size, str]) -> _InferenceKey | None:
    domain, opsets = node.domain, {**node.scope.opsets, "": opset}
    given = [node.scope.fact(name) if name else None for name in node.inputs]
    if schema_at(node.proto.op_type, opsets.get(domain, 0), domain) is None:
        return None
    if any(fact and not fact.dtype and not fact.container for fact in given):
        return None
    return _InferenceKey(
        domain,
        node.proto.op_type,
        tuple(opsets.items()),
        tuple(attribute.SerializeToString() for attribute in node.attributes.values()),
        tuple(_describe(fact, names) if fact else None for fact in given),
        tuple(map(bool, node.outputs)),
    )


def _describe(fact: Fact, names: dict[Size, str]) -> _Input:
    """Describe a tensor as an input for onnx's inference. Each dynamic size that `names` lacks is added to it."""

    def dim(size: Size) -> int | str:
        return size if isinstance(size, int) else names.setdefault(size, f"size{len(names)}")

    shape = static(fact.shape) or ()
    numbers = fact.numbers if len(shape) <= 1 and sum(shape) <= _SMALL else None
    return _Input(
        fact.dtype,
        None if fact.shape is None else tuple(map(dim, fact.shape)),
        fact.container.SerializeToString() if fact.container else None,
        None if numbers is None else onnx.numpy_helper.from_array(numbers).SerializeToString(),
    )


@lru_cache(maxsize=512)
def _ask(question: _InferenceKey) -> tuple[onnx.TypeProto | None, ...] | str:
    """The types that onnx infers for the outputs, or its error message."""
    inputs = {f"input{k}": each for k, each in enumerate(question.inputs)}
    node = onnx.NodeProto(
        domain=question.domain,
        op_type=question.op_type,
        input=[name if each else "" for name, each in inputs.items()],
        output=[f"output{k}" if is_wanted else "" for k, is_wanted in enumerate(question.outputs)],
        attribute=map(onnx.AttributeProto.FromString, question.attributes),
    )
    types = {name: _type_proto(each) for name, each in inputs.items() if each}
    data = {name: onnx.TensorProto.FromString(each.content) for name, each in inputs.items() if each and each.content}
    schema = onnx.defs.get_schema(question.op_type, dict(question.opsets)[question.domain], question.domain)
    opsets = [onnx.helper.make_opsetid(*opset) for opset in question.opsets]
    try:
        inferred = onnx.shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=opsets)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError, ValueError) as error:
        return str(error)
    return tuple(map(inferred.get, node.output))


def _type_proto(described: _Input) -> onnx.TypeProto:
    if described.container:
        return onnx.TypeProto.FromString(described.container)
    return onnx.helper.make_tensor_type_proto(described.dtype, described.dims)
