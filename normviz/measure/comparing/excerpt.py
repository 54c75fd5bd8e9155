"""One chain and one form of it as two small models with the same inputs, and random values for those."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import onnx

from normviz.files.source import Model
from normviz.files.weights import Array, Weights
from normviz.graph.facts import Fact, numpy_type
from normviz.graph.index import Node, Scope
from normviz.graph.liveness import needed_for
from normviz.graph.opset import ir_version_for
from normviz.graph.patch import Patch
from normviz.graph.sizes import Shape, Size, Symbolic, Unknown, bind, covered_by, sources, split
from normviz.measure.running.run import IN_FLOAT64
from normviz.measure.running.runtime import Feeds, RunError, Runtime
from normviz.measure.running.session import Session
from normviz.measure.running.subject import Subject
from normviz.rewrite.finding import Finding
from normviz.rewrite.form import Form
from normviz.rewrite.rewriter import Rewriter

_DYNAMIC_SIZES = (64, 32, 16, 8, 4)
_LEAST = _DYNAMIC_SIZES[-1]
_MAX_ELEMENTS = 1 << 20


@dataclass(frozen=True)
class Excerpt:
    """A chain and one form of it, cut out as two small models with the same inputs."""

    form: Form
    before: Subject
    after: Subject
    free: dict[str, Fact]
    """The inputs of both models: the data, and any weights and sizes that come from elsewhere at run time."""
    constants: dict[str, Array]
    stored: dict[str, onnx.TensorProto]
    """The weights that are too large to read into memory. Both models read them from the original's files."""

    @property
    def data(self) -> str:
        return self.form.inputs[0]

    def truth(self, runtime: Runtime, feeds: Feeds) -> Feeds | None:
        """The correct outputs: the form's reference if it has one, and otherwise those of the old nodes in float64."""
        weights = self.before.model.weights
        large = {name: array for name, each in self.stored.items() if (array := weights.array(each)) is not None}
        return self.form.reference({**self.constants, **large, **feeds}) or self.in_float64(runtime, feeds)

    def in_float64(self, runtime: Runtime, feeds: Feeds) -> Feeds | None:
        """The outputs of the old nodes, in float64 as far as the runtime has kernels, or None if that run fails."""
        with suppress(RunError), Session(runtime, self.before, IN_FLOAT64) as session:
            return session.run(feeds)
        return None

    def as_declared(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        with np.errstate(over="ignore"):
            return {name: array.astype(numpy_type(self.free[name].dtype)) for name, array in feeds.items()}

    def random_inputs(self, rng: np.random.Generator, batch: int) -> dict[str, Array]:
        """Generate inputs with this batch size, if that is dynamic, and other sizes as large as a quick run allows."""
        shape = self.free[self.data].shape or ()
        options = [_with_batch(shape, batch, size) for size in _DYNAMIC_SIZES]
        # An axis such as T − 399 needs more than the usual sizes.
        options = [each for each in options if all(bind(axis, each) > 0 for axis in shape)] or [_least_for(shape)]
        small = (each for each in options if math.prod(bind(axis, each) for axis in shape) <= _MAX_ELEMENTS)
        sizes = _equalized(next(small, options[-1]), self.form.finding.equal_sizes)
        return {name: _random(self.form.finding, name, fact, sizes, rng) for name, fact in self.free.items()}


def excerpt(rewriter: Rewriter, form: Form) -> Excerpt:
    scope, chain, patch, source = form.finding.scope, _computation(form), rewriter.patch(form), rewriter.model
    outside = _outside(form, chain, patch)
    stored = _stored(outside, scope, source.weights)
    free = {name: fact for name, fact in outside.items() if fact.numbers is None and name not in stored}
    constants = {name: numbers for name, fact in outside.items() if (numbers := fact.numbers) is not None}
    is_self_contained = not stored and not any(map(source.weights.content, patch.constants))

    def model(body: Patch, opset: int) -> Model:
        inputs, outputs = ([scope.fact(name).declaration(name) for name in names] for names in (free, form.outputs))
        small = [onnx.numpy_helper.from_array(array, name) for name, array in constants.items()]
        graph = onnx.helper.make_graph(body.nodes, "fold", inputs, outputs, [*body.constants, *small])
        for name in stored.keys() & body.reads:
            graph.initializer.append(stored[name])
            graph.initializer[-1].name = name
        opsets = [onnx.helper.make_opsetid(*entry) for entry in {**body.domains, "": opset}.items()]
        proto = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=ir_version_for(opset))
        return Model(proto, Weights(proto, None) if is_self_contained else source.weights, None)

    before = Subject(model(Patch([node.resolved() for node in chain], domains=scope.opsets), scope.opset))
    return Excerpt(form, before, Subject(model(patch, form.opset), original=before), free, constants, stored)


def free_inputs(rewriter: Rewriter, form: Form) -> list[str]:
    """The names of the inputs that the form's excerpt has."""
    outside = _outside(form, _computation(form), rewriter.patch(form))
    stored = _stored(outside, form.finding.scope, rewriter.model.weights)
    return [name for name, fact in outside.items() if fact.numbers is None and name not in stored]


def _stored(outside: Mapping[str, Fact], scope: Scope, weights: Weights) -> dict[str, onnx.TensorProto]:
    """The large constants among these tensors. While a weights file is missing, random inputs stand in for them."""
    large = (name for name, fact in outside.items() if fact.constant and fact.numbers is None and not weights.missing)
    return {name: tensor for name in large if (tensor := scope.stored(name))}


def _outside(form: Form, chain: list[Node], patch: Patch) -> dict[str, Fact]:
    """The tensors that the chain or the form reads from the model around it."""
    written = {name for node in chain for name in node.outputs}
    read = [*form.inputs, *(name for node in chain for name in node.reads), *sorted(patch.reads)]
    return {name: form.finding.scope.fact(name) for name in read if name not in written}


def _computation(form: Form) -> list[Node]:
    """The nodes that compute the form's outputs from its inputs, whether or not the form removes them."""
    scope, reached = form.finding.scope, set(form.inputs)
    nodes = []
    for node in needed_for(scope, form.outputs, lambda name: name in reached or scope.fact(name).numbers is not None):
        if node.result.from_weights or not reached.isdisjoint(node.reads):
            nodes.append(node)
            reached.update(node.outputs)
    return nodes


def _with_batch(shape: Shape, batch: int, other_sizes: int) -> dict[Unknown, int]:
    """Choose the unknown sizes: `batch` for those of the first axis, and `other_sizes` for the rest.

    If the batch size is the result of broadcasting, the sizes that were broadcast are set to `batch` too.
    """
    own = sources(shape[:1]) if len(shape) > 1 else []
    covered = sources(size for unknown in own for size in unknown.covers)
    return defaultdict(lambda: other_sizes, dict.fromkeys([*own, *covered], batch))


def _least_for(shape: Shape) -> dict[Unknown, int]:
    """Choose small unknown sizes at which no axis of the shape is too short.

    They are powers of two, doubled one at a time for as long as that lengthens an axis which is still too short.
    """
    sizes: dict[Unknown, int] = defaultdict(lambda: 1)
    for axis in shape:
        for unknown in sources([axis]):
            while bind(axis, sizes) < min(_LEAST, bind(axis, sizes | {unknown: 2 * sizes[unknown]})):
                sizes[unknown] *= 2
    return sizes


def _equalized(sizes: dict[Unknown, int], pairs: Iterable[tuple[Size, Size]]) -> dict[Unknown, int]:
    """The sizes, changed so that the second of each pair equals the first, where setting one unknown does that."""
    for first, second in pairs:
        wanted = bind(first, sizes)
        for number, unknowns in map(split, (second, *covered_by(second))):
            if len(unknowns) == 1 and not unknowns[0].terms and unknowns[0] not in sources([first]):
                sizes[unknowns[0]] = wanted // number
    return sizes


def _random(finding: Finding, name: str, fact: Fact, sizes: Mapping[Unknown, int], rng: np.random.Generator) -> Array:
    def number(entry: object) -> object:
        return bind(entry, sizes) if isinstance(entry, Symbolic) else entry

    entries = None if fact.value is None else fact.value.ravel().tolist()
    if not fact.dtype or None in (entries or ()):
        raise RunError(f"The chain reads '{name}', which cannot be generated. Compare the whole model instead.")
    shape = [bind(size, sizes) for size in (fact.shape if fact.shape is not None else (1024,))]
    if entries is not None:
        return np.array(list(map(number, entries))).reshape(shape).astype(numpy_type(fact.dtype))
    values = finding.made_up(name, shape, rng) if fact.fill is None else np.full(shape, number(fact.fill))
    return np.asarray(rng.standard_normal(shape) if values is None else values).astype(numpy_type(fact.dtype))
