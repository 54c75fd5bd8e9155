"""The lesson of a rotary embedding, which turns the channels of one head for three tokens."""

from collections.abc import Iterator
from dataclasses import replace
from types import MappingProxyType

import numpy as np

from normviz.families.attention.codes import AttentionCode
from normviz.families.attention.rotary.finding import ROTARY_EMBEDDING, Rotary
from normviz.files.weights import Array
from normviz.graph.index import Node
from normviz.render.lesson.lesson import Lesson
from normviz.render.lesson.page import Page, by_hand, content, heading, numbers, paragraph, same_values
from normviz.render.lesson.table import Grid, bracketed
from normviz.render.pictures.region import Region
from normviz.rewrite.form import Form
from normviz.rewrite.refusal import Code

_IDEA = (
    "A rotary embedding reads a head's channels in pairs, as points in a plane, and turns each by an angle that grows "
    "with the token's position. The dot product of a query and a key then depends on how far apart their tokens are."
)
_ADVICE: dict[str, str] = {
    AttentionCode.ROTATION: "Keep the nodes if the model was trained so. Otherwise mend the sign in the source.",
    AttentionCode.TABLE: "Give the model a table with one column for each pair, and repeat that inside the model.",
    Code.BROADCAST: "Keep the nodes.",
}
_X = np.array([[1.0, 2, 3, 4], [2, 1, -1, 3], [3, -2, 1, 2]])
_DEGREES = np.outer([0, 1, 2], [30.0, 10])


class RotaryLesson(Lesson):
    finding: Rotary
    advice = MappingProxyType(_ADVICE)

    def checks(self) -> Iterator[str]:
        yield f"Each of {self.finding.turned // 2} pairs (a, b) becomes (a·cos − b·sin, b·cos + a·sin)."
        yield "Both channels of a pair meet the same cosine and the same sine, in every head."

    def picture(self, plain: Region) -> Region:
        def notes_on(node: Node, is_after: bool) -> list[str]:
            return [self.finding.particulars] if is_after and node.op.endswith(ROTARY_EMBEDDING) else []

        return replace(plain, notes_on=notes_on)

    def chain_pages(self) -> Iterator[Page]:
        caption = "Made-up numbers for three tokens and one head of four channels. Each colour is one pair. "
        if not self.finding.proved:
            caption += "These nodes only look like a rotary embedding. The next pages show what that computes."
        elif rest := self.finding.head_size - self.finding.turned:
            caption += f"The model turns {self.finding.turned} channels, and hands on the other {rest} unchanged."
        parts = [paragraph(_IDEA), numbers("The input", [self._grid("x", _X)]), paragraph(caption, style="nv-small")]
        yield Page("Input", content(parts))
        cos, sin = np.cos(np.radians(_DEGREES)), np.sin(np.radians(_DEGREES))
        tables = [
            Grid(name, each, ["token", "pair"], np.indices(each.shape)[1], sign=sign, down=(0,))
            for name, each, sign in (("degrees", _DEGREES, ""), ("cos", cos, "→"), ("sin", sin, ""))
        ]
        words = "Each pair turns at its own speed. These angles are made up, and the model's own come from two tables."
        yield Page(
            "Angles",
            content([heading("angle = position · speed", ""), paragraph(words), numbers("The angles", tables)]),
        )
        (a, b), y = (_X[1, channels[0]] for channels in self._channels), self._turned
        parts = [
            heading("(a, b) → (a·cos − b·sin, b·cos + a·sin)", ""),
            paragraph("The nodes bring each channel's partner to its place, multiply by the two tables, and add."),
            numbers("The turn", [self._grid("x", _X), replace(self._grid("y", y), sign="→")]),
            by_hand(
                "the first number of token 1",
                f"{bracketed(a)} · {bracketed(cos[1, 0])} − {bracketed(b)} · {bracketed(sin[1, 0])}",
                y[1, 0],
            ),
        ]
        yield Page("Turn", content(parts), self.finding.nodes)

    def form_pages(self, form: Form) -> Iterator[Page]:
        first, second = self._channels
        points, result = (_X[:, first] + 1j * _X[:, second]) * np.exp(1j * np.radians(_DEGREES)), np.empty_like(_X)
        result[:, first], result[:, second] = points.real, points.imag
        grids = [self._grid("chain", self._turned), replace(self._grid(ROTARY_EMBEDDING, result), sign="=")]
        parts = [
            paragraph(f"The form '{form.name}' writes {form.summary}, which turns every pair in one pass."),
            numbers("The chain and the form", grids),
            same_values(self._turned, result),
            *(paragraph(caveat, style="nv-aside") for caveat in form.caveats),
        ]
        yield Page(f"As {ROTARY_EMBEDDING}", content(parts), form.nodes, is_form=True)

    @property
    def _channels(self) -> tuple[list[int], list[int]]:
        """The first and the second channel of each pair."""
        return ([0, 2], [1, 3]) if self.finding.proved and self.finding.turn.is_interleaved else ([0, 1], [2, 3])

    @property
    def _turned(self) -> Array:
        (first, second), angles = self._channels, np.radians(_DEGREES)[:, self._pairs]
        partners = np.empty_like(_X)
        partners[:, first], partners[:, second] = -_X[:, second], _X[:, first]
        return np.asarray(_X * np.cos(angles) + partners * np.sin(angles))

    @property
    def _pairs(self) -> Array:
        """The pair that each channel belongs to."""
        return np.argsort(np.concatenate(self._channels)) % 2

    def _grid(self, title: str, values: Array) -> Grid:
        return Grid(title, values, ["token", "channel"], np.broadcast_to(self._pairs, values.shape), down=(0,))
