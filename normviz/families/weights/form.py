"""The form `merged`: the layer alone, with a new weight and a new bias."""

from collections.abc import Iterable, Iterator
from functools import cached_property

import onnx_graphsurgeon as gs

from normviz.families.weights.finding import ScaledLayer
from normviz.families.weights.merge import Merge
from normviz.families.weights.rounding import cancellation, underflow
from normviz.files.derived import DerivedWeight
from normviz.files.weights import Array, byte_size, is_external
from normviz.graph.index import Node
from normviz.graph.layout import origin
from normviz.graph.liveness import unused_after
from normviz.render.numbers import in_bytes
from normviz.rewrite.builder import Builder
from normviz.rewrite.form import Form
from normviz.rewrite.refusal import Refusal

_NO_SPEED = "Expect a smaller graph rather than a faster model: ONNX Runtime does some of these folds itself."


class Merged(Form):
    """The layer with the scalings in its weight and bias. It keeps its name, and a MatMul gets an Add for the bias."""

    finding: ScaledLayer
    name = "merged"

    @property
    def op(self) -> str:
        return self._merge.layer.node.op

    @property
    def summary(self) -> str:
        return f"{self.op} with a new weight{'' if self._merge.bias is None else ' and bias'}"

    @cached_property
    def hazard(self) -> Refusal | None:
        return underflow(self._merge, self.finding.anchor) or cancellation(self._merge, self.finding.anchor)

    @property
    def needs_given_inputs(self) -> bool:
        return self.hazard is not None

    @property
    def caveats(self) -> list[str]:
        return [*super().caveats, *self._of_shared_weight(), _NO_SPEED]

    def write(self, builder: Builder) -> None:
        merge, layer = self._merge, self._merge.layer
        x = _through(builder, builder.outer(self.finding.x), merge.before.transposes)
        stored, is_outside = layer.stored, is_external(layer.stored)
        new = DerivedWeight(stored.data_type, tuple(stored.dims), merge.weight_blocks, is_outside)
        weight = builder.derived("weight", new)
        for _ in layer.transposes:  # The Transposes are written anew, since the old ones may stay for another reader.
            weight = builder.node("Transpose", weight, perm=[1, 0])
        operands = (x, weight) if layer.position else (weight, x)
        if merge.bias is None:
            y = builder.keep(layer.node, *operands)
        elif self.op == "MatMul":
            y, bias = builder.keep(layer.node, *operands), self._bias(builder, merge.bias)
            add = next((node for node in merge.after.nodes if node.op == "Add"), None)
            y = builder.keep(add, y, bias) if add else builder.node("Add", y, bias)
        else:  # The beta of a Gemm is part of the new bias.
            changes = {"beta": 1.0} if "beta" in layer.node.attributes else {}
            y = builder.keep(layer.node, *operands, self._bias(builder, merge.bias), **changes)
        builder.output(_through(builder, y, merge.after.transposes))

    @property
    def _merge(self) -> Merge:
        assert self.finding.merge
        return self.finding.merge

    def _bias(self, builder: Builder, values: Array) -> gs.Variable:
        """The new bias, which is external if the old one was or, without an old one, if a scaling's constant was."""
        layer, scope = self._merge.layer, self.finding.scope
        constants = [each.node.input(each.position) for each in self._merge.operations]
        names = constants if layer.bias is None else [layer.node.input(2)]
        sources = (scope.stored(origin(scope, name)) for name in names)
        is_outside = any(map(is_external, filter(None, sources)))
        return builder.derived(
            "bias", DerivedWeight(layer.stored.data_type, values.shape, lambda: [values], is_outside)
        )

    def _of_shared_weight(self) -> Iterator[str]:
        layer, scope = self._merge.layer, self.finding.scope
        name, home = layer.weight_name, scope.home(layer.weight_name)
        gone = unused_after({self.finding.end: self.finding.inputs})
        if (home, name) not in gone.weights and home.producers.get(name) not in gone.nodes:
            size = in_bytes(byte_size(layer.stored))
            yield f"Another node reads '{name}' too. The weight stays for that, so the model grows by {size}."


def _through(builder: Builder, x: gs.Tensor, transposes: Iterable[Node]) -> gs.Tensor:
    for transpose in transposes:
        x = builder.keep(transpose, x)
    return x
