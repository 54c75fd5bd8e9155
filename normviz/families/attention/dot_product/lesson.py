"""The lesson of an attention, which passes three tokens and two heads through it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType

import numpy as np
from markupsafe import Markup

from normviz.families.attention.codes import AttentionCode
from normviz.families.attention.dot_product.finding import ATTENTION, Attention
from normviz.families.attention.dot_product.tiny import Mask, Tiny, by_head, side_by_side, softmax
from normviz.families.attention.dot_product.writing import LIFT
from normviz.files.weights import Array
from normviz.graph.index import Node
from normviz.render.lesson.lesson import Lesson
from normviz.render.lesson.page import Page, by_hand, content, heading, numbers, paragraph, same_values
from normviz.render.lesson.table import Grid, bracketed, number
from normviz.render.pictures.region import Region
from normviz.rewrite.form import Form
from normviz.rewrite.refusal import Code, Refusal

_IDEA = (
    "In attention each token asks with a query, is found by a key, and offers a value. A token's result is an average "
    "of the values, in which a value counts the more, the better its key fits the token's query."
)
_MASKS: dict[Mask, str] = {
    "causal": "The mask is causal: it hides each key from the queries before it. −∞ stands for its very low number.",
    "padding": "A mask can hide keys. This made-up one hides the last, as padding. −∞ stands for a very low number.",
    "bias": "A bias makes some keys count more. This made-up one favours those that are near the query.",
}
_ADVICE: dict[str, str] = {
    AttentionCode.SOFTMAX_AXIS: "Keep the nodes if the model was trained so. Otherwise mend the axis in the source.",
    AttentionCode.HEADS: "Keep the nodes if the model was trained so. Otherwise mend the Transposes in the source.",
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
        tiny, spine, nodes = self._tiny, self.finding.spine, self._nodes
        q, k, v = map(by_head, (tiny.q, tiny.k, tiny.v))
        yield self._input_page()
        sharing = " The one head of keys and values serves both heads of queries." if tiny.shares_keys else ""
        words = f"Each head takes its own channels, and attends by itself. No number changes.{sharing}"
        grids = [_grid(name, each, _HEADS) for name, each in zip("QKV", (q, k, v), strict=True)]
        yield _page("Split heads", "[token, head · channel] → [head, token, channel]", words, grids, nodes["split"])
        words = "The score of a query for a key is their dot product, which is large where they point the same way."
        grids = [_grid("Q", q, _HEADS, _ROW), _grid("K", k, _HEADS, (0, 0)), _result("S", tiny.scores, _SCORES)]
        yield _page("Scores", "S = Q·Kᵀ", words, grids, [spine.first], _dot(q[_ROW], k[0, 0], tiny.scores))
        yield from self._before_softmax()
        row, scores = tiny.biased[_ROW], _grid("S", tiny.biased, _SCORES, _ROW)
        working = f"exp({number(row[0], 4)}) / ({' + '.join(f'exp({number(each, 4)})' for each in row)})"
        words = "The softmax turns each row of scores into weights that add up to 1."
        words += " A hidden key gets the weight 0." if np.isinf(tiny.bias).any() else ""
        grids = [scores, _result("P", tiny.weights, _SCORES)]
        yield _page("Softmax", "P = exp(S) / sum(exp(S))", words, grids, nodes["softmax"], (working, tiny.weights))
        words = "Each query gets the average of the values under its row of weights."
        grids = [_grid("P", tiny.weights, _SCORES, _ROW), _grid("V", v, _HEADS, (0, slice(None), 0))]
        sum_of = _dot(tiny.weights[_ROW], v[0, :, 0], tiny.heads)
        yield _page(
            "Average", "O = P·V", words, [*grids, _result("O", tiny.heads, _HEADS)], [spine.second.node], sum_of
        )
        words = "The heads go back side by side, so that each token has one row again. No number changes."
        words += (
            " The model's nodes for this lie outside the fold." if self.finding.proved and not nodes["merge"] else ""
        )
        grids = [_grid("O", tiny.heads, _HEADS), replace(_grid("y", tiny.y, _TOKENS), sign="→")]
        yield _page("Merge heads", "[head, token, channel] → [token, head · channel]", words, grids, nodes["merge"])

    def form_pages(self, form: Form) -> Iterator[Page]:
        tiny = self._tiny
        grids = [_grid("chain", tiny.y, _TOKENS), replace(_grid(ATTENTION, tiny.by_definition, _TOKENS), sign="=")]
        parts = [
            heading(f"y = softmax({number(tiny.scale, 4)} · Q·Kᵀ{' + M' if tiny.mask else ''}) · V", "in each head"),
            paragraph(f"The form '{form.name}' writes {form.summary}. One kernel then does all of these steps."),
            numbers("The chain and the form", grids),
            same_values(tiny.y, tiny.by_definition),
            *(paragraph(caveat, style="nv-aside") for caveat in self.other_caveats(form)),
        ]
        yield Page(f"As {ATTENTION}", content(parts), form.nodes, is_form=True)

    def evidence(self, refusal: Refusal) -> Iterator[Markup]:
        tiny = self._tiny
        if refusal.code == AttentionCode.SOFTMAX_AXIS:
            words = "With a softmax over the queries, for example, the columns of weights add up to 1 and not the rows."
            other = side_by_side(softmax(tiny.biased, 1) @ by_head(tiny.v))
        elif refusal.code == AttentionCode.HEADS:
            words = "Without the Transpose before the last Reshape, for example, a row gets results of other tokens."
            other = tiny.heads.reshape(tiny.y.shape)
        else:
            yield from super().evidence(refusal)
            return
        yield paragraph(f"{words} The results then differ in the outlined cells.")
        wrong = replace(_grid("example", other, _TOKENS), framed=abs(other - tiny.y) > 0.01, frame="nv-apart", sign="≠")
        yield numbers("Attention and a look-alike", [_grid("attention", tiny.y, _TOKENS), wrong])

    @property
    def _roles(self) -> dict[str, str]:
        """What each tensor that the attention reads is to it. One tensor may be the queries and the keys at once."""
        if (proof := self.finding.proved) is None:
            return {}
        letters = dict(zip("QKV", (view.name for view in proof.operands), strict=True))
        roles = {name: ", ".join(each for each in letters if letters[each] == name) for name in letters.values()}
        return {view.name: "bias" if self._tiny.mask == "bias" else "mask" for view in proof.masks} | roles

    @cached_property
    def _tiny(self) -> Tiny:
        return Tiny.of(self.finding.proved) if self.finding.proved else Tiny()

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
        caption = "Made-up numbers for three tokens, and two heads of two channels. "
        if finding.proved:
            caption += f"In the model: {finding.particulars}."
        else:
            caption += "These nodes only look like attention. The next pages show what attention itself computes."
        grids = [_grid(name, each, _TOKENS) for name, each in zip("QKV", (tiny.q, tiny.k, tiny.v), strict=True)]
        return Page(
            "Input", content([paragraph(_IDEA), numbers("The input", grids), paragraph(caption, style="nv-small")])
        )

    def _before_softmax(self) -> Iterator[Page]:
        tiny, nodes = self._tiny, self._nodes
        if tiny.scale != 1:
            words = (
                "Dot products grow with the size of a head, and a scale keeps the softmax from favouring one key alone."
            )
            if self.finding.proved:
                words += " This is the model's own. It gives the same scores on Q, on K or on their product."
            else:
                words += " This one is made up: it is the usual 1/√2 for heads of two channels."
            grids = [_grid("S", tiny.scores, _SCORES, _CELL), _result("S", tiny.scaled, _SCORES)]
            working = _dot([tiny.scale], tiny.scores[_ROW][:1], tiny.scaled)
            yield _page("Scale", f"S ← {number(tiny.scale, 4)} · S", words, grids, nodes["scale"], working)
        if tiny.mask:
            grids = [_grid("S", tiny.scaled, _SCORES), replace(_grid("M", tiny.bias, _SCORES[1:]), sign="+")]
            grids.append(replace(_grid("S", tiny.biased, _SCORES), sign="→"))
            yield _page("Bias" if tiny.mask == "bias" else "Mask", "S ← S + M", _MASKS[tiny.mask], grids, nodes["mask"])


def _grid(title: str, values: Array, axes: Sequence[str], used: tuple[int | slice, ...] = ()) -> Grid:
    """A grid with a row for each token, coloured by head. The cells at the index `used` are outlined."""
    framed = np.zeros(values.shape, bool)
    framed[used] = bool(used)
    index = np.indices(values.shape)
    heads = index[0] if axes[0] == "head" else index[-1] // 2 if axes == _TOKENS else None
    return Grid(title, values, axes, heads, framed, down=tuple(range(values.ndim - 1)))


def _result(title: str, values: Array, axes: Sequence[str]) -> Grid:
    return replace(_grid(title, values, axes, _CELL), sign="→")


def _dot(first: Iterable[float], second: Iterable[float], result: Array) -> tuple[str, Array]:
    return " + ".join(f"{bracketed(a)} · {bracketed(b)}" for a, b in zip(first, second, strict=True)), result


def _page(
    title: str,
    formula: str,
    words: str,
    grids: Sequence[Grid],
    nodes: Iterable[Node],
    working: tuple[str, Array] | None = None,
) -> Page:
    parts = [heading(formula, ""), paragraph(words), numbers(f"The numbers of {title}", grids)]
    worked = [by_hand("with the outlined cells", working[0], float(working[1][_CELL]))] if working else []
    return Page(title, content([*parts, *worked]), tuple(nodes))
