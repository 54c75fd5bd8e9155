"""Digests of constants: short values that are equal for equal constants, however a file stores them."""

from hashlib import sha256
from typing import NamedTuple

import onnx

from normviz.files.weights import Array, Weights, inline_bytes


class Digest(NamedTuple):
    """The type and shape of a constant, with a hash of its elements."""

    dtype: int
    shape: tuple[int, ...]
    content: bytes


def of_tensor(tensor: onnx.TensorProto, weights: Weights) -> Digest:
    """The digest of a tensor. Data on disk is hashed a chunk at a time."""
    content = sha256()
    if source := weights.content(tensor):
        for chunk in weights.chunks(source):
            content.update(chunk)
    elif tensor.data_type == tensor.STRING:
        content.update(repr(list(tensor.string_data)).encode())
    else:
        content.update(inline_bytes(tensor))
    return Digest(tensor.data_type, tuple(tensor.dims), content.digest())


def of_sparse(tensor: onnx.SparseTensorProto, weights: Weights) -> Digest:
    parts = (of_tensor(part, weights).content for part in (tensor.values, tensor.indices))
    return Digest(tensor.values.data_type, tuple(tensor.dims), b"".join(parts))


def of_array(array: Array, weights: Weights) -> Digest:
    return of_tensor(onnx.numpy_helper.from_array(array), weights)


def of_attribute(attribute: onnx.AttributeProto, weights: Weights) -> object:
    if attribute.HasField("t"):
        return of_tensor(attribute.t, weights)
    if attribute.HasField("sparse_tensor"):
        return of_sparse(attribute.sparse_tensor, weights)
    if attribute.tensors:
        return tuple(of_tensor(tensor, weights) for tensor in attribute.tensors)
    return repr(onnx.helper.get_attribute_value(attribute))  # so that NaN equals NaN
