"""Follow the scores from the first product to the second, and prove that the nodes between them make an attention."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from normviz.families.activations.softmax import shift_axes
from normviz.families.attention.codes import AttentionCode
from normviz.families.attention.dot_product.bias import BiasStep, is_below_every_score
from normviz.families.attention.dot_product.sizing import after_move, broadcast_against, only_rearranges, sized
from normviz.families.attention.dot_product.spine import Labels, Link, Spine
from normviz.families.attention.moves import View
from normviz.graph.facts import FLOATS, type_name
from normviz.graph.index import Node
from normviz.graph.inference.constant_folding import CASTS
from normviz.graph.layout import Axis, Layout, flat, origin, shape_of, size_of, with_factors
from normviz.graph.liveness import needed_for
from normviz.graph.quantization import QUANTIZERS
from normviz.graph.sizes import absorbs, broadcast, describe
from normviz.rewrite.lost_shapes import unequal_sizes, unknown_shape
from normviz.rewrite.reasons import FOLD_THE_FLOAT_MODEL, not_constant
from normviz.rewrite.refusal import Code, Refusal

T = TypeVar("T")


@dataclass(frozen=True)
class Core:
    """What the nodes of a spine compute: softmax(scale · Q·Kᵀ + bias) · V, on the operands of its two products."""

    query: View
    key: View
    value: View
    result: Layout
    leading: Axis
    """The factors of the batch and of the heads, in the order that they have in the scores."""
    queries: Axis
    keys: Axis
    width: Axis
    """The factor that the product of the queries and the keys sums over, which is the size of a head."""
    value_width: Axis
    scale: float
    bias: tuple[BiasStep, ...]
    has_guard: bool
    """Whether probabilities that are NaN are replaced by 0."""

    @property
    def whole(self) -> Axis:
        """The factors that no Reshape inside a fold may split."""
        return (*self.queries, *self.keys, *self.width, *self.value_width)


def with_core(spine: Spine, first: Labels, second: Labels, use: Callable[[Core], T]) -> T:
    """Work out the `Core` of a spine and call `use` with it. Both are repeated whenever a Reshape splits a factor."""
    sizes = [dict(zip(labels, spine.first.fact(k).shape or (), strict=True)) for k, labels in enumerate(first.operands)]
    shape = broadcast(*(tuple(each.get(label, 1) for label in first.result) for each in sizes)) or ()
    product, position = spine.second
    values = dict(zip(second.operands[1 - position], product.fact(1 - position).shape or (), strict=True))
    free = [size for label, size in values.items() if label not in second.operands[position] and size != 1]
    if len(free) > 1:
        raise Refusal(
            Code.BROADCAST, product, f"{product} applies each row of probabilities to several sets of values."
        )
    widths = broadcast(*((each[first.summed[0]],) for each in sizes)) or ()
    factored = (*shape, *widths, free[0] if free else 1)
    return with_factors(factored, lambda axes: use(_Following(spine, first, second, axes).core()))


@dataclass
class _Following:
    """Follows the scores from the first product to the second, and gathers their layout, scale and bias.

    `axes` has the factors of each axis of the first product's result, and then those of the two widths.
    """

    spine: Spine
    first: Labels
    second: Labels
    axes: Layout
    layout: Layout = ()
    scale: float = 1.0
    bias: list[BiasStep] = field(default_factory=list)
    shifts: list[tuple[Node, Axis]] = field(default_factory=list)
    """The nodes that subtract a maximum from the scores, each with the factors that the maximum runs over."""
    has_guard: bool = False

    def core(self) -> Core:
        *scores, width, value_width = self.axes
        self.layout = tuple(scores)
        for link in self.spine.to_softmax:
            self._before_softmax(link)
        keys = flat(self.layout[axis] for axis in self.spine.softmax.axes(len(self.layout)))
        for link in self.spine.to_second:
            self._after_softmax(link)
        key_position, queries = self._roles(keys)
        value, result = self._weighted_sum(value_width, queries)
        by_label = dict(zip(self.first.result, scores, strict=True)) | {self.first.summed[0]: width}
        query, key = (
            self._operand(self.spine.first, k, self.first, by_label) for k in (1 - key_position, key_position)
        )
        leading = tuple(factor for factor in flat(scores) if factor not in (*queries, *keys))
        bias = tuple(self.bias)
        return Core(
            query, key, value, result, leading, queries, keys, width, value_width, self.scale, bias, self.has_guard
        )

    def _before_softmax(self, link: Link) -> None:
        node, position = link
        other, is_of_two = 1 - position, len(set(node.inputs)) == len(node.inputs) == 2
        if self._hands_on(link):
            return
        if node.op in ("Mul", "Div") and (node.op, position) != ("Div", 1):
            self._scale(node, other)
        elif position == 0 and (axes := shift_axes(node)) is not None:
            self.shifts.append((node, flat(self.layout[axis] for axis in axes)))
        elif node.op in ("Add", "Sum", "Sub") and is_of_two and (node.op, position) != ("Sub", 1):
            self.bias.append(BiasStep(node, "Sub" if node.op == "Sub" else "Add", self._term(node, other)))
        elif node.op == "Where" and position:
            fill = self._number(node, 3 - position, "number for the hidden scores")
            self.bias.append(BiasStep(node, "Where", self._term(node, 0), fill, hides_if=position == 2))
        elif node.op == "Max" and is_of_two:
            self.bias.append(BiasStep(node, "Max", number=self._number(node, other, "lower bound")))
        else:
            raise _foreign(node, "scores")

    def _after_softmax(self, link: Link) -> None:
        node, position = link
        test = node.scope.producers.get(node.input(0))
        if node.op == "Where" and position == 2 and test and (test.op, test.input(0)) == ("IsNaN", node.input(2)):
            if self._number(node, 1, "number in the place of NaN") != 0:
                raise _foreign(node, "probabilities")
            self.has_guard = True
        elif node.op == "Where" and position and self._repeats_the_mask(link):
            # This Where changes only a row that is hidden whole, to zeros. So do a mask of −∞ and a NaN guard.
            self.bias, self.has_guard = [self.bias[0]._replace(number=-math.inf)], True
        elif not self._hands_on(link):
            raise _foreign(node, "probabilities")

    def _repeats_the_mask(self, link: Link) -> bool:
        """Whether a Where after the softmax zeroes exactly the keys that the only mask has already hidden."""
        (node, position), scope = link, link.node.scope
        if len(self.bias) != 1 or (step := self.bias[0]).op != "Where" or node.fact(3 - position).uniform != 0:
            return False
        if not is_below_every_score(step.number, step.node) or step.hides_if != (position == 2):
            return False
        self._number(node, 3 - position, "number for the hidden probabilities")
        assert step.view
        view = self._term(node, 0)
        return (origin(scope, view.name), view.layout) == (origin(scope, step.view.name), step.view.layout)

    def _hands_on(self, link: Link) -> bool:
        """Whether the node only moves or casts the elements. If it does, `layout` is updated to that of its result."""
        node = link.node
        if link.position == 0 and only_rearranges(node):
            if (layout := after_move(self.layout, node, self._uncut)) is None:
                raise _lost(node, self.layout)
            self.layout = layout
            return True
        if node.op in CASTS and not self._is_wide_enough(node.result.dtype):
            reason = f"{node} rounds to {type_name(node.result.dtype)}, and a fused kernel does not."
            raise Refusal(Code.PRECISION, node, reason)
        return link.position == 0 and node.op in ("Dropout", *CASTS) and not node.is_random

    def _is_wide_enough(self, dtype: int) -> bool:
        operands = self.spine.first.result.dtype, self.spine.second.node.result.dtype
        return dtype in operands or FLOATS.get(dtype, 0) > min(FLOATS[each] for each in operands)

    @property
    def _uncut(self) -> Axis:
        """The factors of the axes that only one operand of the first product has, such as the tokens."""
        left, right = self.first.operands
        by_label = dict(zip(self.first.result, self.axes, strict=False))
        own = (
            [label for label in by_label if label in one and label not in two]
            for one, two in ((left, right), (right, left))
        )
        return flat(by_label[labels[-1]] for labels in own if labels)

    def _scale(self, node: Node, position: int) -> None:
        number = self._number(node, position, "scale")
        if not 0 < number < float("inf"):
            reason = f"{node} scales the scores by {number:g}, and a fused kernel takes only a positive scale."
            raise Refusal(AttentionCode.FOREIGN_OP, node, reason)
        factor = number if node.op == "Mul" else 1 / number
        self.scale *= factor
        if self.bias and factor != 1:
            self.bias.append(BiasStep(node, "Mul", number=factor))

    def _number(self, node: Node, position: int, role: str) -> float:
        fact = node.fact(position)
        if fact.uniform is None or fact.shape is None:
            raise not_constant(node, node.input(position), role)
        pairs = zip(reversed(shape_of(self.layout)), reversed(fact.shape), strict=False)
        if not all(absorbs(own, other) for own, other in pairs) or broadcast_against(self.layout, fact.shape) is None:
            raise _grows(node, node.input(position), self.layout)
        self.layout = (*[()] * (len(fact.shape) - len(self.layout)), *self.layout)
        return fact.uniform

    def _term(self, node: Node, position: int) -> View:
        """The mask or the bias that the node reads. It also broadcasts `layout` against that tensor."""
        name = self._unexpanded(node.input(position))
        if (shape := node.scope.fact(name).shape) is None or "axis" in node.attributes:
            raise unknown_shape(node, name)
        own = broadcast_against(self.layout, shape)
        both = broadcast_against(self.layout, broadcast(shape_of(self.layout), shape) or ())
        if own is None or both is None:
            raise _grows(node, name, self.layout)
        self.layout = both
        return View(name, own)

    def _unexpanded(self, name: str) -> str:
        """The source of a mask that is expanded to the shape of the scores, or else `name`. A fold has no scores."""
        scope, first, source = self.spine.first.scope, self.spine.first, name
        while (node := scope.producers.get(source)) and node.op in CASTS and only_rearranges(node):
            source = node.input(0)
        if node is None or node.op != "Expand" or node.fact(1).entries != list(shape_of(self.layout)):
            return name
        is_of_scores = first in needed_for(
            scope, [node.input(1)], lambda each: scope.producers[each].order < first.order
        )
        return node.input(0) if is_of_scores else name

    def _roles(self, keys: Axis) -> tuple[int, Axis]:
        """Which operand of the first product holds the keys, and the factors of the queries."""
        product, position = self.spine.second
        summed = self.layout[self.second.operands[position].index(self.second.summed[0])]
        softmax, by_label = self.spine.softmax.end, dict(zip(self.first.result, self.axes, strict=False))
        label = next((label for label, axis in by_label.items() if axis == summed), None)
        owners = [k for k, labels in enumerate(self.first.operands) if label in labels]
        if not summed or len(owners) != 1:
            reason = f"{product} does not sum over the keys of {self.spine.first}, so it is no weighted sum of values."
            raise Refusal(AttentionCode.HEADS, product, reason)
        own = [each for each in self.first.result if each not in self.first.operands[owners[0]]]
        queries = by_label[own[-1]] if own else ()
        if keys != summed:
            over = "the queries" if keys and keys == queries else "another axis"
            reason = f"{softmax} runs over {over}, whereas attention makes the weights of the keys add up to 1."
            raise Refusal(AttentionCode.SOFTMAX_AXIS, softmax, reason)
        if shift := next((node for node, factors in self.shifts if not set(keys) <= set(factors)), None):
            raise _foreign(shift, "scores")
        return owners[0], queries

    def _weighted_sum(self, value_width: Axis, queries: Axis) -> tuple[View, Layout]:
        """The values, and the layout of the second product's result."""
        product, position = self.spine.second
        by_label = dict(zip(self.second.operands[position], self.layout, strict=True))
        sizes = dict(zip(self.second.operands[1 - position], product.fact(1 - position).shape or (), strict=True))
        by_label |= {label: () if size == 1 else value_width for label, size in sizes.items() if label not in by_label}
        value = self._operand(product, 1 - position, self.second, by_label)
        summed = self.second.summed[0]
        may_broadcast = product.op == "Einsum" and sizes[summed] != size_of(by_label[summed])
        if value.own(queries) or may_broadcast or not value.own(by_label[summed]):
            raise _grows(product, value.name, self.layout)
        layout = tuple(by_label[label] for label in self.second.result)
        shape = broadcast(shape_of(layout), tuple(sizes.get(label, 1) for label in self.second.result)) or ()
        if (result := broadcast_against(layout, shape)) is None:
            raise _grows(product, value.name, self.layout)
        return value, result

    def _operand(self, product: Node, position: int, labels: Labels, by_label: dict[str, Axis]) -> View:
        name, shape = product.input(position), product.fact(position).shape or ()
        layout = [sized(by_label[label], size) for label, size in zip(labels.operands[position], shape, strict=True)]
        if None in layout:
            raise _grows(product, name, self.layout)
        return View(name, tuple(axis or () for axis in layout))


def _foreign(node: Node, what: str) -> Refusal:
    if node.op in QUANTIZERS:
        return Refusal(Code.QUANTIZED, node, f"{node} quantizes the {what}. {FOLD_THE_FLOAT_MODEL}")
    return Refusal(AttentionCode.FOREIGN_OP, node, f"{node} changes the {what} in a way that a fused kernel cannot.")


def _grows(node: Node, name: str, scores: Layout) -> Refusal:
    shape = node.scope.fact(name).shape or ()
    reason = (
        f"{node} combines '{name}', of shape {describe(shape)}, with scores of shape {describe(shape_of(scores))}. "
        "Nothing proves that each of its axes is 1 or runs along the same batch, heads, queries or keys."
    )
    return unequal_sizes(node, shape, shape_of(scores)) or Refusal(Code.BROADCAST, node, reason)


def _lost(node: Node, layout: Layout) -> Refusal:
    if (shape := node.result.shape) is None:
        return unknown_shape(node, node.output)
    reason = (
        f"{node} turns the scores from {describe(shape_of(layout))} into {describe(shape)}. "
        "Nothing proves that this keeps the queries and the keys on axes of their own."
    )
    return unequal_sizes(node, shape, shape_of(layout)) or Refusal(AttentionCode.HEADS, node, reason)
