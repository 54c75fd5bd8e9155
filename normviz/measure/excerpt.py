"""One chain and its replacement as two small models with the same inputs, and made-up values for those."""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import onnx

from normviz.errors import NormvizError
from normviz.files.weights import Array
from normviz.graph.facts import Fact, numpy_type
from normviz.graph.index import Node, Scope
from normviz.graph.liveness import needed_for
from normviz.graph.opset import ir_version_for
from normviz.graph.patch import Patch
from normviz.graph.sizes import Symbolic, Unknown, bind, split
from normviz.recognize.finding import Norm

_LARGEST_SIZE = 64
_MAX_ELEMENTS = 1 << 20


@dataclass(frozen=True)
class Excerpt:
    norm: Norm
    before: onnx.ModelProto
    after: onnx.ModelProto
    free: dict[str, Fact]
    """The inputs: the normalized tensor, and any weights and sizes that come from elsewhere at run time."""
    constants: dict[str, Array]

    def made_up(self, rng: np.random.Generator) -> dict[str, Array]:
        """With a batch of 1, and other dynamic sizes as large as keeps a measurement quick."""
        shape = self.free[self.norm.x].shape or ()
        sizes: dict[Unknown, int] = {}
        for size in (_LARGEST_SIZE >> halvings for halvings in range(5)):
            sizes = defaultdict(size.__int__, dict.fromkeys(split(shape[0])[1] if len(shape) > 1 else (), 1))
            if math.prod(bind(axis, sizes) for axis in shape) <= _MAX_ELEMENTS:
                break
        return {name: _made_up(name, fact, sizes, rng) for name, fact in self.free.items()}


def excerpt(norm: Norm, replacement: Patch, opset: int) -> Excerpt:
    scope, nodes = norm.end.scope, _computation(norm)
    written = {name for node in nodes for name in node.outputs}
    outside = {name: scope.fact(name) for name in (*norm.reads, *(n for node in nodes for n in node.reads))}
    outside = {name: fact for name, fact in outside.items() if name not in written}
    free = {name: fact for name, fact in outside.items() if fact.numbers is None}
    constants = {name: numbers for name, fact in outside.items() if (numbers := fact.numbers) is not None}

    def model(patch: Patch, version: int) -> onnx.ModelProto:
        inputs = [declare(scope, name) for name in free]
        graph = onnx.helper.make_graph(patch.nodes, "fold", inputs, [declare(scope, norm.end.output)])
        graph.initializer.extend(
            [*patch.constants, *(onnx.numpy_helper.from_array(a, n) for n, a in constants.items())]
        )
        opsets = [onnx.helper.make_opsetid("", version)]
        return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=ir_version_for(version))

    chain = Patch([node.resolved() for node in nodes])
    return Excerpt(norm, model(chain, scope.opset), model(replacement, max(opset, scope.opset)), free, constants)


def declare(scope: Scope, name: str) -> onnx.ValueInfoProto:
    fact = scope.fact(name)
    dims = None if fact.shape is None else [size if isinstance(size, int) else None for size in fact.shape]
    return onnx.helper.make_tensor_value_info(name, fact.dtype, dims)


def _computation(norm: Norm) -> list[Node]:
    """The nodes that compute the result from the op's inputs, whether or not the fold removes them."""
    scope, reached = norm.end.scope, set(norm.reads)
    nodes = []
    for node in needed_for(
        scope, [norm.end.output], lambda name: name in reached or scope.fact(name).numbers is not None
    ):
        if not reached.isdisjoint(node.reads):
            nodes.append(node)
            reached.update(node.outputs)
    return nodes


def _made_up(name: str, fact: Fact, sizes: dict[Unknown, int], rng: np.random.Generator) -> Array:
    def number(entry: object) -> object:
        return bind(entry, sizes) if isinstance(entry, Symbolic) else entry

    entries = None if fact.value is None else fact.value.ravel().tolist()
    if not fact.dtype or None in (entries or ()):
        raise NormvizError(f"The chain reads '{name}', which cannot be made up. Compare the whole model instead.")
    shape = [bind(size, sizes) for size in (fact.shape if fact.shape is not None else (1024,))]
    if entries is not None:
        return np.array(list(map(number, entries))).reshape(shape).astype(numpy_type(fact.dtype))
    values = rng.standard_normal(shape) if fact.fill is None else np.full(shape, number(fact.fill))
    return np.asarray(values).astype(numpy_type(fact.dtype))
