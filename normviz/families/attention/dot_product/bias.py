"""The bias of an attention, which is all that the nodes before its softmax do to the scores, apart from scaling them.

A kernel adds one tensor to the scores. That tensor is what those nodes would give if all the scores were 0.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from onnx import TensorProto

from normviz.families.attention.codes import AttentionCode
from normviz.families.attention.dot_product.mask_values import MaskValues, Spans, chosen, combined, everywhere
from normviz.families.attention.moves import View
from normviz.graph.facts import MAX_FLOAT16
from normviz.graph.index import Node
from normviz.graph.masks import LEAST_MASK
from normviz.rewrite.refusal import Refusal

ABSORBING = -1e30
"""A number so low that adding any real score to it makes no difference in float32."""

_BELOW_EVERY_SCORE = -1e9
"""A number that no real score reaches. Float32 numbers of this size are 64 apart, which is too coarse for a softmax."""


class BiasStep(NamedTuple):
    """What one node does to the scores: an Add or a Sub of a tensor, a Mul or a Max with a number, or a Where."""

    node: Node
    op: str
    view: View | None = None
    """The tensor that is added or subtracted, or the condition of a Where."""
    number: float = 0.0
    hides_if: bool = True
    """The value of the condition for which a Where puts `number` in the place of the score."""


@dataclass(frozen=True)
class Bias:
    """The steps that give the bias, and the values that it can have."""

    steps: tuple[BiasStep, ...]
    values: MaskValues
    deviation: str | None = None
    """A sentence on when a score that is replaced by a number differs from one to which that number is added."""
    differs_on_hidden_rows: bool = False
    """Whether the deviation concerns a query from which every key is hidden, and not one with very large scores."""

    @property
    def views(self) -> list[View]:
        return [step.view for step in self.steps if step.view]

    @property
    def is_zero(self) -> bool:
        return self.values.all == {(0, 0)} and not self.values.is_assumed

    @property
    def is_causal(self) -> bool:
        """Whether every key is hidden from the queries before it."""
        is_hidden = _highest(self.values.ahead) <= -LEAST_MASK < _highest(self.values.seen)
        return is_hidden and self.values.diagonal is not None and self.values.diagonal.is_causal

    @property
    def is_only_causal(self) -> bool:
        """Whether the bias hides the later keys however large their scores are, and does nothing else."""
        is_final = is_below_every_score(_highest(self.values.ahead), self.steps[-1].node)
        is_exact = self.values.diagonal is not None and self.values.diagonal.offset == 0 and not self.values.is_assumed
        return self.values.seen == {(0, 0)} and is_final and is_exact

    @property
    def may_hide_a_row(self) -> bool:
        return _lowest(self.values.seen) <= -LEAST_MASK

    @property
    def may_give_nan(self) -> bool:
        """Whether a whole row of the bias can be −∞, for which Softmax gives NaN."""
        return _lowest(self.values.seen) == -math.inf

    @property
    def may_reach_lowest(self) -> bool:
        """Whether the largest number in a row can be finite, and yet near the lowest float32.

        If all the keys up to the diagonal are hidden by −∞, that number is one of those beyond the diagonal.
        """
        spans = self.values.all if self.may_give_nan else self.values.seen
        return any(low < -1e38 and high > -math.inf for low, high in spans)

    @property
    def only_hides(self) -> bool:
        """Whether each value is 0, or so low that it still hides a key after the form has scaled it down."""
        return all(span == (0, 0) or span[1] < 16 * ABSORBING for span in self.values.all)

    @property
    def needs_float32(self) -> bool:
        """Whether the bias has a number that is out of float16's range, or is made from a float32 tensor."""
        is_wide = any(step.op in ("Add", "Sub") and step.node.result.dtype == TensorProto.FLOAT for step in self.steps)
        return is_wide or any(MAX_FLOAT16 < abs(step.number) < math.inf for step in self.steps)


def bias_of(steps: Sequence[BiasStep], values: Mapping[str, MaskValues]) -> Bias:
    """The bias that these steps give. `values` has the possible values of each tensor that they read.

    A Where replaces a score with a number, whereas a kernel adds that number to the score. The two agree if the sum
    rounds to the number again, or if the key gets no weight either way. Where they might not agree, the bias uses
    `ABSORBING` in the place of that number.
    """
    bias = Bias(tuple(steps), _values_after(steps, values))
    replacing = {step: step.number * _later_scale(steps, step) for step in steps if step.op in ("Where", "Max")}
    weak = {step: number for step, number in replacing.items() if not number <= ABSORBING}
    for step, number in weak.items():
        if (step.op == "Max" and not is_below_every_score(number, step.node)) or not number <= -LEAST_MASK:
            reason = f"{step.node} sets scores to {step.number:g}, which is too near to real scores to hide a key."
            raise Refusal(AttentionCode.MASK, step.node, f"{reason} A fused kernel can only add to a score.")
    if not weak:
        return bias
    first, others = next(iter(weak)), _values_after([step for step in steps if step not in weak], values)
    is_alone = len(set(weak.values())) == 1 and first.op == "Where" and _lowest(others.all) > -LEAST_MASK
    is_rivalled = bias.may_hide_a_row and not is_alone
    deviation = _deviation(first, weak[first], is_rivalled=is_rivalled)
    if bias.may_hide_a_row and is_alone:
        steps = [step._replace(number=ABSORBING * step.number / weak[step]) if step in weak else step for step in steps]
    return Bias(tuple(steps), bias.values, deviation, is_rivalled)


def _deviation(step: BiasStep, number: float, *, is_rivalled: bool) -> str | None:
    start = f"{step.node} sets hidden scores to {step.number:g}, and a fused kernel can only add to a score"
    if is_rivalled:
        return f"{start}, so results differ for a query from which the masks together hide every key."
    if not is_below_every_score(number, step.node):
        return f"{start}, so results differ where real scores are as large as that."
    return None


def is_below_every_score(number: float, node: Node) -> bool:
    return number <= (-MAX_FLOAT16 if node.result.dtype == TensorProto.FLOAT16 else _BELOW_EVERY_SCORE)


def _later_scale(steps: Sequence[BiasStep], step: BiasStep) -> float:
    return math.prod(later.number for later in steps[steps.index(step) + 1 :] if later.op == "Mul")


def _values_after(steps: Sequence[BiasStep], values: Mapping[str, MaskValues]) -> MaskValues:
    result = everywhere(0)
    for step in steps:
        operand = values[step.view.name] if step.view else everywhere(step.number)
        if step.op == "Where":
            fill = everywhere(step.number)
            result = chosen(operand, fill, result) if step.hides_if else chosen(operand, result, fill)
        else:
            result = combined(step.op, result, operand, step.node.result.dtype)
    return result


def _lowest(spans: Spans) -> float:
    return min(low for low, _ in spans)


def _highest(spans: Spans) -> float:
    return max(high for _, high in spans)
