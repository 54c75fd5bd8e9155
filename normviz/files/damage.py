"""Tell whether an unexpected error is due to a damaged model, and not to a bug in normviz.

The model is searched for damage only after an error. Checking every field beforehand would cost more than all the rest
of opening it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import onnx
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from normviz.errors import NormvizError
from normviz.files.schemas import schema_at


@contextmanager
def blaming(model: onnx.ModelProto) -> Iterator[None]:
    """A context that turns an unexpected error into a NormvizError if the model is damaged, and else lets it pass."""
    try:
        yield
    except NormvizError:
        raise
    except Exception:
        opset = next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 0)
        if fault := next(_faults(model, opset), None):
            raise NormvizError(f"The model is damaged: {fault}. Export or download it again.") from None
        raise


def _faults(message: Message, opset: int) -> Iterator[str]:
    for field, content in message.ListFields():
        if field.type in (FieldDescriptor.TYPE_STRING, FieldDescriptor.TYPE_MESSAGE):
            for value in [content] if isinstance(content, Message | str | bytes) else content:
                if isinstance(value, bytes):
                    yield f"the {field.name} {value[:60]!r} is not valid UTF-8"
                elif isinstance(value, Message):
                    yield from _faults(value, opset)
    yield from _own_faults(message, opset)


def _own_faults(message: Message, opset: int) -> Iterator[str]:
    if isinstance(message, onnx.TensorProto):
        if min(message.dims, default=0) < 0 or message.data_type not in onnx.helper.get_all_tensor_dtypes():
            yield f"the tensor '{message.name}' has a negative size or an unknown type"
    elif isinstance(message, onnx.TypeProto.Tensor):
        if message.elem_type and message.elem_type not in onnx.helper.get_all_tensor_dtypes():
            yield f"a tensor is declared with the unknown type {message.elem_type}"
    elif isinstance(message, onnx.NodeProto) and not message.domain:
        yield from _node_faults(message, schema_at(message.op_type, opset))


def _node_faults(node: onnx.NodeProto, schema: onnx.defs.OpSchema | None) -> Iterator[str]:
    subject, given = f"{node.op_type} '{node.name}'", {attribute.name: attribute for attribute in node.attribute}
    if schema is None:
        return
    if not schema.min_input <= len(node.input) <= schema.max_input or len(node.output) < schema.min_output:
        yield f"{subject} has the wrong number of inputs or outputs"
    for name in sorted({*given, *schema.attributes}):
        formal = schema.attributes.get(name)
        if formal is None or (given[name].type != cast(int, formal.type) if name in given else formal.required):
            yield f"the attribute '{name}' of {subject} is missing, unknown or of the wrong type"
