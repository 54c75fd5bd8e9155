"""Ask onnx for the types and shapes of one node's outputs.

The question is put without the model's names, so a layer that is repeated is inferred once.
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
    dtype: int
    dims: tuple[int | str, ...] | None
    container: bytes | None
    """A serialized TypeProto."""
    content: bytes | None
    """A serialized TensorProto."""


class _InferenceKey(NamedTuple):
    domain: str
    op_type: str
    opsets: tuple[tuple[str, int], ...]
    attributes: tuple[bytes, ...]
    inputs: tuple[_Input | None, ...]
    """None for one that is left out."""
    outputs: tuple[bool, ...]
    """Whether each is asked for."""


def ask_onnx(node: Node) -> list[Fact]:
    """Nothing if onnx does not know the op, or the type of an input, or finds fault with the node."""
    names: dict[Size, str] = {}
    question = _question(node, node.scope.opset, names)
    if question is None or isinstance(answer := _ask(question), str):
        return []
    # The names inside a sequence's type were given in another question, and stand for other sizes.
    has_container = any(each and each.container for each in question.inputs)
    sizes = {} if has_container else {name: size for size, name in names.items()}
    return [facts.of_type(each, lambda name, _: sizes.get(name) or fresh()) if each else UNKNOWN for each in answer]


def complaint_about(node: Node, opset: int) -> str | None:
    """What onnx says against the types and shapes of the node's inputs, were the model of that opset."""
    question = _question(node, opset, {})
    return answer if question and isinstance(answer := _ask(question), str) else None


def _question(node: Node, opset: int, names: dict[Size, str]) -> _InferenceKey | None:
    domain, opsets = node.proto.domain if "::" in node.op else "", {**node.scope.opsets, "": opset}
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
    """Adds a name for each dynamic size that has none yet."""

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
    """The types of the outputs, or a complaint."""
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
