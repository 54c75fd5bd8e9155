"""The float tensors whose values are written in a model's file, and copies of them in another type or scale."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import TensorProto

from normviz.files.derived import DerivedWeight, rounded
from normviz.files.weights import Array, Weights, is_external
from normviz.graph.facts import FLOATS, numpy_type
from normviz.graph.index import Node, Scope
from normviz.graph.liveness import ScopedName


def stored_floats(main: Scope) -> Iterator[tuple[ScopedName, TensorProto]]:
    """Yield each float initializer that no caller can override, and the value of each Constant and ConstantOfShape."""
    for scope in main.scopes():
        own = [(name, tensor) for name, tensor in scope.initializers.items() if scope.fact(name).constant]
        own += [(node.output, value) for node in scope.nodes if (value := value_of(node)) is not None]
        yield from (((scope, name), tensor) for name, tensor in own if tensor.data_type in FLOATS)


def value_of(node: Node) -> TensorProto | None:
    """The tensor in a Constant or a ConstantOfShape, however it is written, or None for any other node."""
    if node.op not in ("Constant", "ConstantOfShape"):
        return None
    if "value" in node.attributes:
        return node.attributes["value"].t
    values = np.zeros(1, np.float32) if node.op == "ConstantOfShape" else node.result.numbers
    return None if values is None else onnx.numpy_helper.from_array(values)


def converted(
    weights: Weights, tensor: TensorProto, name: str, dtype: int, *, power: int = 0, limit: float = 0
) -> TensorProto:
    """A copy of a stored tensor in this type, times 2 to the `power`. A large one becomes a `DerivedWeight`.

    With a `limit`, a finite value that is too large for the type gets that magnitude. Without one, it is an error.
    """
    content = weights.content(tensor)
    recipe = _Recipe(weights, tensor, content, dtype, power, limit)
    weight = DerivedWeight(dtype, tuple(tensor.dims), recipe, is_external(tensor))
    if content or weights.is_missing(tensor):
        copy = weights.derive(name, weight)
    else:
        copy = TensorProto(name=name, data_type=dtype, dims=tensor.dims, raw_data=b"".join(weight.chunks()))
    if tensor.doc_string:
        copy.doc_string = tensor.doc_string
    copy.metadata_props.extend(tensor.metadata_props)
    return copy


@dataclass(frozen=True)
class _Recipe:
    """Yields the blocks of a converted weight. Equal recipes compare equal, so that a measurement derives each once."""

    weights: Weights
    tensor: TensorProto = field(compare=False)
    content: Hashable
    dtype: int
    power: int
    limit: float

    def __call__(self) -> Iterator[Array]:
        for block in self.weights.blocks(self.tensor):
            exact = block.astype(np.float64) * 2.0**self.power if self.power else block
            yield self._limited(exact) if self.limit else exact

    def _limited(self, exact: Array) -> Array:
        values = rounded(exact, self.dtype)
        if (lost := np.isinf(values)).any():
            values = np.where(lost & np.isfinite(exact), np.copysign(self.limit, exact), values)
        return values.astype(numpy_type(self.dtype), copy=False)
