"""The lesson of an attention, which passes three tokens and two heads through it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType

import numpy as np
from markupsafe import Markup

from normviz.families.attention.codes import AttentionCode
from normviz.families.attention.dot_product.finding import ATTENTION, Attention
from normviz.families.attention.dot_product.tiny import (
    HIDDEN_ROW,
    LOW_SCORES,
    Mask,
    TinyAttention,
    by_head,
    merged_heads,
    softmax,
)
from normviz.families.attention.dot_product.writing import LIFT
from normviz.files.weights import Array
from normviz.graph.index import Node
from normviz.render.lesson.by_hand import by_hand, dot
from normviz.render.lesson.comparison import OUTLINED, VISIBLE, beside, same_values
from normviz.render.lesson.digits import number
from normviz.render.lesson.formula import Call, call
from normviz.render.lesson.lesson import Lesson
from normviz.render.lesson.page import Page, content, heading, numbers, paragraph, tiny_input
from normviz.render.lesson.table import Grid
from normviz.render.numbers import counted
from normviz.render.pictures.region import Region
from normviz.rewrite.form import Form
from normviz.rewrite.refusal import Code, Refusal

_IDEA = (
    "In attention each token asks with a query, is found by a key, and offers a value. A token's result is an average "
    "of the values, and a value counts more in it if its key fits the token's query better."
)
_MASKS: dict[Mask, str] = {
    "causal": "The model's mask is causal: it hides each key from earlier queries. −∞ stands for a very low number.",
    "padding": "The model's mask can hide keys. This made-up one hides the last. −∞ stands for a very low number.",
    "bias": "The model's bias makes some keys count more. This made-up one favours those that are near the query.",
}
_KEEP = "Keep the nodes if the model was trained with them."
_ADVICE: dict[str, str] = {
    AttentionCode.SOFTMAX_AXIS: f"{_KEEP} Otherwise fix the axis in the source.",
    AttentionCode.HEADS: f"{_KEEP} Otherwise fix the Transposes in the source.",
    AttentionCode.FOREIGN_OP: "Keep the nodes. normviz folds only a scale and a bias into the op.",
    AttentionCode.MASK: "Keep the nodes, or hide the keys in the source with −∞ or the type's lowest number.",
    Code.SHARED_TENSOR: "Export the model without the attention weights among its outputs, unless it needs them.",
    Code.BROADCAST: "Keep the nodes. If the sizes are equal in every run, fix them with shapes=.",
}
_TOKENS, _HEADS, _SCORES = ("token", "channel"), ("head", "token", "channel"), ("head", "query", "key")
_ROW, _CELL = (0, 1), (0, 1, 0)
"""The query and the result that are worked out by hand. Under a causal mask the first query would have one key."""


class AttentionLesson(Lesson):
    finding: Attention
    advice = MappingProxyType(_ADVICE)

    def checks(self) -> Iterator[str]:
        proof = self.finding.proof
        yield "The softmax runs over the keys, and the second product sums over those same keys."
        yield "Each head's queries, keys and values stay together through every Reshape and Transpose."
        yield f"All constant factors on the scores come to {proof.scale:.4g}."
        if proof.is_only_causal:
            yield "The mask hides the later keys and does nothing else, so the kernel needs no tensor for it."
        elif proof.masks and proof.bias is None:
            yield "The mask adds 0 to every score, so the kernel needs none."
        elif proof.bias and proof.bias.may_hide_a_row and not self.finding.deviation:
            yield "A query from which the mask hides every key gets what it got from the chain."
        yield "Nothing else needs the scores or the probabilities."

    def picture(self, plain: Region) -> Region:
        def notes_on(node: Node, is_after: bool) -> list[str]:
            if is_after and node.op == "Mul" and node.fact(1).uniform in (LIFT, 0):
                return ["for hidden rows"]
            if not is_after or not (node.op.endswith(ATTENTION) or node.op == "If"):
                return []
            return [f"then {ATTENTION}:"] * (node.op == "If") + [self.finding.particulars]

        return replace(plain, notes_on=notes_on, roles=self._roles)

    def chain_pages(self) -> Iterator[Page]:
        yield self._input_page()
        yield from self._up_to_the_softmax()
        yield from self._from_the_softmax()

    def form_pages(self, form: Form) -> Iterator[Page]:
        tiny = self._tiny
        parts = [
            heading(f"y = softmax({number(tiny.scale, 4)} · Q·Kᵀ{' + M' if tiny.mask else ''}) · V", "in each head"),
            paragraph(f"{self.what_is_written(form)} One kernel then does all of these steps."),
            numbers("The chain and the form", beside(_grid("chain", tiny.y, _TOKENS), ATTENTION, tiny.by_definition)),
            same_values(tiny.y, tiny.by_definition),
        ]
        yield self.form_page(form, ATTENTION, parts)

    def where_they_differ(self, form: Form) -> Iterator[Markup]:
        bias = self.finding.proof.bias
        is_hidden_row = bias is not None and bias.differs_on_hidden_rows
        mask = HIDDEN_ROW if is_hidden_row else LOW_SCORES
        why = "every key is hidden" if is_hidden_row else f"the visible scores are below {number(mask.low)}"
        yield paragraph(
            f"In this made-up example the chain replaces each hidden score by {number(mask.low)}, and the kernel adds "
            f"to it instead. Query 0 gets the same weights P either way. For query 1 {why}. {OUTLINED}"
        )
        inputs = [_grid("S", mask.scores, _SCORES[1:]), _grid("1 if hidden", mask.hidden, _SCORES[1:])]
        weights = beside(_grid("chain's P", mask.replacing, _SCORES[1:]).after("→"), "kernel's P", mask.adding, VISIBLE)
        yield numbers("Where they differ", [*inputs, *weights])

    def evidence(self, refusal: Refusal) -> Iterator[Markup]:
        tiny = self._tiny
        if refusal.code == AttentionCode.SOFTMAX_AXIS:
            fault = "a softmax over the queries, so that the columns of weights add up to 1 and not the rows"
            other = merged_heads(softmax(tiny.biased, 1) @ by_head(tiny.v))
        elif refusal.code == AttentionCode.HEADS:
            fault = "no Transpose before the last Reshape, so that a row gets the results of other tokens"
            other = tiny.heads.reshape(tiny.y.shape)
        else:
            yield from super().evidence(refusal)
            return
        yield paragraph(f"This made-up example shows one fault of that sort: {fault}. {OUTLINED}")
        grids = beside(_grid("attention", tiny.y, _TOKENS), "with the fault", other, VISIBLE)
        yield numbers("Attention and a look-alike", grids)

    @property
    def _roles(self) -> dict[str, str]:
        """What each tensor that the attention reads is to it. One tensor may be the queries and the keys at once."""
        if (proof := self.finding.proved) is None:
            return {}
        letters = dict(zip("QKV", (view.name for view in proof.operands), strict=True))
        roles = {name: ", ".join(each for each in letters if letters[each] == name) for name in letters.values()}
        return {view.name: "bias" if self._tiny.mask == "bias" else "mask" for view in proof.masks} | roles

    @cached_property
    def _tiny(self) -> TinyAttention:
        return TinyAttention.of(self.finding.proved) if self.finding.proved else TinyAttention()

    @cached_property
    def _nodes(self) -> dict[str, list[Node]]:
        """The nodes of the model that do each step."""
        spine, proof = self.finding.spine, self.finding.proved
        reaches = (proof.arrangement.query, proof.arrangement.key, proof.arrangement.value) if proof else ()
        before, between = [node for each in reaches for node in each.nodes], [link.node for link in spine.to_softmax]
        return {
            "split": [node for node in before if node.op not in ("Mul", "Div")],
            "scale": [node for node in (*before, *between) if node.op in ("Mul", "Div")],
            "mask": [node for node in between if node.op in ("Add", "Sum", "Sub", "Where", "Max")],
            "softmax": [spine.softmax.end, *(link.node for link in spine.to_second)],
            "merge": list(proof.arrangement.end.nodes) if proof else [],
        }

    def _input_page(self) -> Page:
        tiny, finding = self._tiny, self.finding
        if proof := finding.proved:
            sizes = map(proof.count, (proof.axes.heads, proof.axes.width, proof.axes.key_heads))
            in_the_model = f"Attention has {_heads(*sizes)}."
        else:
            in_the_model = "These nodes only look like attention. The next pages show what attention itself computes."
        in_the_example = (
            f"It has 3 tokens and {_heads(2, 2, 1 if tiny.shares_keys else 2)}. The numbers are made up, and each head "
            "has a colour and a letter."
        )
        grids = [_grid(name, each, _TOKENS) for name, each in zip("QKV", (tiny.q, tiny.k, tiny.v), strict=True)]
        return Page("Input", content([paragraph(_IDEA), tiny_input(grids, in_the_model, in_the_example)]))

    def _up_to_the_softmax(self) -> Iterator[Page]:
        tiny, nodes = self._tiny, self._nodes
        q, k, v = (_grid(name, by_head(x), _HEADS) for name, x in zip("QKV", (tiny.q, tiny.k, tiny.v), strict=True))
        words = "Each head takes its own channels, and attends by itself. No number changes."
        words += " The one head of keys and values is repeated for both heads of queries." if tiny.shares_keys else ""
        yield _page("Split heads", "[token, head · channel] → [head, token, channel]", words, [q, k, v], nodes["split"])
        words = "The score of a query for a key is their dot product, which is large where they point the same way."
        grids = [q.using(*_ROW), k.using(0, 0), _result("S", tiny.scores, _SCORES)]
        working = dot(q.values[_ROW], k.values[0, 0])
        yield _page("Scores", "S = Q·Kᵀ", words, grids, [self.finding.spine.first], working)
        if tiny.scale != 1:
            words = "Dot products grow with the size of a head. A scale keeps the softmax from favouring one key alone."
            if self.finding.proved:
                words += " This is the model's own scale, which gives the same scores on Q, on K or on their product."
            else:
                words += " This one is made up: it is the usual 1/√2 for heads of size 2."
            grids = [_grid("S", tiny.scores, _SCORES).using(*_CELL), _result("S", tiny.scaled, _SCORES)]
            working = call("·", float(tiny.scale), tiny.scores[_CELL])
            yield _page("Scale", f"S ← {number(tiny.scale, 4)} · S", words, grids, nodes["scale"], working)
        if tiny.mask:
            grids = [_grid("S", tiny.scaled, _SCORES), _grid("M", tiny.bias, _SCORES[1:]).after("+")]
            grids.append(_grid("S", tiny.biased, _SCORES).after("→"))
            yield _page("Bias" if tiny.mask == "bias" else "Mask", "S ← S + M", _MASKS[tiny.mask], grids, nodes["mask"])

    def _from_the_softmax(self) -> Iterator[Page]:
        tiny, nodes, v = self._tiny, self._nodes, by_head(self._tiny.v)
        words = "The softmax turns each row of scores into weights that add up to 1."
        words += " A hidden key gets the weight 0, since exp(−∞) is 0." if np.isinf(tiny.bias).any() else ""
        grids = [_grid("S", tiny.biased, _SCORES).using(*_ROW), _result("P", tiny.weights, _SCORES)]
        exponentials = [call("exp", score) for score in tiny.biased[_ROW]]
        working = call("/", exponentials[0], call("+", *exponentials))
        yield _page("Softmax", "P = exp(S) / sum(exp(S))", words, grids, nodes["softmax"], working)
        words = "Each query gets the average of the values under its row of weights."
        grids = [_grid("P", tiny.weights, _SCORES).using(*_ROW), _grid("V", v, _HEADS).using(0, slice(None), 0)]
        grids.append(_result("O", tiny.heads, _HEADS))
        working = dot(tiny.weights[_ROW], v[0, :, 0])
        yield _page("Average", "O = P·V", words, grids, [self.finding.spine.second.node], working)
        words = "The heads go back side by side, so that each token has one row again. No number changes."
        if self.finding.proved and not nodes["merge"]:
            words += " The model's nodes for this lie outside the fold."
        grids = [_grid("O", tiny.heads, _HEADS), _grid("y", tiny.y, _TOKENS).after("→")]
        yield _page("Merge heads", "[head, token, channel] → [token, head · channel]", words, grids, nodes["merge"])


def _heads(count: int, size: int, key_heads: int) -> str:
    sharing = f", which share {counted(key_heads, 'head')} of keys and values" if key_heads != count else ""
    return f"{counted(count, 'head')} of size {size}{sharing}"


def _grid(title: str, values: Array, axes: Sequence[str]) -> Grid:
    """A grid with a row for each token, coloured by head."""
    index = np.indices(values.shape)
    heads = index[0] if axes[0] == "head" else index[-1] // 2 if axes == _TOKENS else None
    return Grid(title, values, axes, heads, down=tuple(range(values.ndim - 1)))


def _result(title: str, values: Array, axes: Sequence[str]) -> Grid:
    return _grid(title, values, axes).using(*_CELL).after("→")


def _page(
    title: str, formula: str, words: str, grids: Sequence[Grid], nodes: Iterable[Node], working: Call | None = None
) -> Page:
    parts = [heading(formula), paragraph(words), numbers(f"The numbers of {title}", grids)]
    return Page(title, content([*parts, by_hand(working)] if working else parts), tuple(nodes))
