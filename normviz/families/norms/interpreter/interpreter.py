"""Interpret the tensors that follow one tensor X as layouts with polynomials."""

import math
from collections.abc import Callable, Container
from dataclasses import dataclass

import numpy as np

from normviz.families.norms import refusals
from normviz.families.norms.interpreter.algebra import Weight, X
from normviz.files.weights import Array
from normviz.graph.facts import FLOATS, MAX_CONSTANT
from normviz.graph.index import Node, Scope
from normviz.graph.inference.constant_folding import CASTS
from normviz.graph.layout import Axis, Layout, broadcast, flat, origin, shape_of, size_of
from normviz.graph.polynomial import Polynomial, atom, constant, of_size
from normviz.graph.sizes import Shape, Symbolic, describe, is_positive, product, static
from normviz.rewrite.lost_shapes import unequal_sizes, unknown_shape
from normviz.rewrite.refusal import Code, Refusal

_MAX_NODES = 120
"""The most nodes that are interpreted from one tensor. The longest chain that exporters write has about 30."""
_MAX_TERMS = 24


@dataclass(frozen=True)
class Value:
    """A tensor as a function of X."""

    layout: Layout
    polynomial: Polynomial


@dataclass(frozen=True)
class NodeInput:
    """An input of a node, and the shape in which it broadcasts if that is not its own."""

    name: str
    shape: Shape | None = None


OpRule = Callable[["Interpreter", Node], Value]


class Interpreter:
    """Works out the tensors of a graph as functions of one tensor X, on demand.

    Each tensor is a `Value`, or is refused, or has nothing to do with X.
    """

    def __init__(
        self, scope: Scope, x: str, layout: Layout, rule_for: Callable[[Node], OpRule | None], opaque: Container[str]
    ) -> None:
        """Start from the tensor `x` in `layout`. The constants named in `opaque` count as weights of any value."""
        self.scope, self.x, self.layout, self.factors = scope, x, layout, flat(layout)
        self.statistics: Layout | None = None
        """The layout in which the first statistic was taken."""
        self.results: dict[Node, Value] = {}
        """The value of each node that has been interpreted so far."""
        self.rounding_of_counts = 0.0
        """The sum of the relative errors of the rounded constants that were taken to be exactly 1/n."""
        self._rule_for, self._opaque = rule_for, opaque
        self._start = scope.producers[x].order if x in scope.producers else -1
        self._values: dict[str, Value | Refusal | None] = {x: Value(layout, atom(X))}

    def value(self, name: str) -> Value | None:
        """The value of a tensor, or None if it does not come from X. Raises the first `Refusal` on the way to it."""
        if name not in self._values:
            self._values[name] = None  # The tensor counts towards _MAX_NODES while its sources are interpreted.
            try:
                self._values[name] = self._interpret(name)
            except Refusal as refusal:
                self._values[name] = refusal
        if isinstance(value := self._values[name], Refusal):
            raise value
        return value

    def data(self, node: Node, name: str | None = None) -> Value:
        """The value of the node's first input, or of the tensor `name`. Raises a `Refusal` unless it comes from X."""
        if (value := self.value(name or node.input(0))) is None:
            raise refusals.foreign(node)
        return value

    def combine(self, node: Node, *operands: NodeInput, base: Layout = ()) -> tuple[Layout, list[Polynomial]]:
        """Broadcast the operands of an elementwise step against each other and against `base`."""
        values = [self.value(operand.name) for operand in operands]
        layout = base
        for operand, value in zip(operands, values, strict=True):
            if value:
                own = value.layout if operand.shape is None else value.layout + ((),) * (len(operand.shape) - 1)
                if (merged := broadcast(layout, own)) is None:
                    shapes = f"{describe(shape_of(layout))} against {describe(shape_of(own))}"
                    reason = f"{node} broadcasts {shapes} so that different axes of '{self.x}' meet."
                    raise Refusal(Code.BROADCAST, node, reason)
                layout = merged
        polynomials = []
        for operand, value in zip(operands, values, strict=True):
            if value is None:
                layout, factors = self.align(node, layout, operand)
            polynomials.append(value.polynomial if value else self._outsider(node, operand.name, factors))
        return layout, polynomials

    def align(self, node: Node, layout: Layout, operand: NodeInput) -> tuple[Layout, Axis]:
        """The layout after broadcasting with an operand that does not come from X, and the factors it runs along."""
        own = self.scope.fact(operand.name).shape
        if (shape := operand.shape or own) is None:
            raise unknown_shape(node, operand.name)
        if static(own) and static(shape) and product(own or ()) != product(shape):
            reason = f"{node} needs {product(shape)} numbers in '{operand.name}', which is {describe(own or ())}."
            raise Refusal(Code.BROADCAST, node, reason)
        axes = [*[()] * (len(shape) - len(layout)), *layout]
        varying = [back for back in range(-len(shape), 0) if shape[back] != 1]
        for back in varying:
            options = [axes[back]] if axes[back] else self._reduced_axes(back, flat(axes))
            if not (fitting := [axis for axis in options if size_of(axis) == shape[back]]):
                shapes = f"'{operand.name}' {describe(shape)} against {describe(shape_of(layout))}"
                lost = unequal_sizes(node, [shape[back]], map(size_of, options))
                raise lost or Refusal(Code.BROADCAST, node, f"{node} broadcasts {shapes}, which may change the shape.")
            axes[back] = fitting[0]
        return tuple(axes), flat(axes[back] for back in varying)

    def _reduced_axes(self, back: int, present: Axis) -> list[Axis]:
        """The factors that a reduced axis, at position `back` from the end, may regain by broadcasting.

        A statistic is the same all along a reduced axis, so that axis may take back factors that are not in `present`.
        """
        earlier = (layout[back] for layout in (self.statistics or (), self.layout) if len(layout) >= -back)
        return [axis for axis in earlier if set(axis).isdisjoint(present)]

    def _interpret(self, name: str) -> Value | None:
        node = self.scope.producers.get(name)
        if not node or node.order <= self._start or not self.scope.fact(name).is_data or len(self._values) > _MAX_NODES:
            return None
        reads = node.inputs[:1] if node.op in CASTS else node.reads  # CastLike reads only its second input's type.
        if not any(self.value(read) for read in reads if self.scope.fact(read).is_data):
            return None
        if name != node.output or (rule := self._rule_for(node)) is None:
            raise refusals.foreign(node)
        try:
            with np.errstate(over="raise", under="raise"):
                value = rule(self, node)
        except FloatingPointError:
            reason = f"The constants up to {node} are too large or too small to be merged into one."
            raise Refusal(Code.PRECISION, node, reason) from None
        if len(value.polynomial.terms) > _MAX_TERMS or node.result.dtype not in FLOATS:
            raise refusals.foreign(node)
        self.results[node] = value
        return value

    def _outsider(self, node: Node, name: str, factors: Axis) -> Polynomial:
        """The polynomial for an operand that does not come from X: a size, a constant, or else an unknown weight."""
        if name in self._opaque:
            return atom(Weight(origin(self.scope, name), factors))
        fact = self.scope.fact(name)
        count = fact.value.flat[0] if fact.value is not None and fact.value.size == 1 else fact.fill
        if isinstance(count, Symbolic) and is_positive(count, shape_of(self.layout)):
            return of_size(count)
        if (number := fact.uniform) is not None and math.isfinite(number):
            return constant(number)
        if fact.numbers is not None and np.isfinite(numbers := fact.numbers.astype(np.float64)).all():
            return constant(self._over_factors(node, numbers, factors))
        return atom(Weight(origin(self.scope, name), factors))

    def _over_factors(self, node: Node, numbers: Array, factors: Axis) -> Array:
        """Rearrange a constant to have one dimension for each factor of X."""
        if (sizes := static(factor.size for factor in factors)) is None or numbers.size > MAX_CONSTANT:
            raise refusals.foreign(node)
        ordered = numbers.reshape(sizes).transpose(sorted(range(len(factors)), key=factors.__getitem__))
        return np.expand_dims(ordered, [dim for dim, factor in enumerate(self.factors) if factor not in factors])
