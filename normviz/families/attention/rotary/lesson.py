"""The lesson of a rotary embedding, which turns the channels of one head for three tokens."""

from collections.abc import Iterator
from dataclasses import replace
from types import MappingProxyType

import numpy as np

from normviz.families.attention.codes import AttentionCode
from normviz.families.attention.rotary.finding import ROTARY_EMBEDDING, Rotary
from normviz.files.weights import Array
from normviz.graph.index import Node
from normviz.render.lesson.by_hand import by_hand
from normviz.render.lesson.comparison import beside, same_values
from normviz.render.lesson.formula import call
from normviz.render.lesson.lesson import Lesson
from normviz.render.lesson.page import Page, content, heading, numbers, paragraph, tiny_input
from normviz.render.lesson.table import Grid
from normviz.render.pictures.region import Region
from normviz.rewrite.form import Form
from normviz.rewrite.refusal import Code

_IDEA = (
    "A rotary embedding reads a head's channels in pairs, as points in a plane, and turns each by an angle that grows "
    "with the token's position. The dot product of a query and a key then depends on how far apart their tokens are."
)
_ADVICE: dict[str, str] = {
    AttentionCode.ROTATION: "Keep the nodes if the model was trained with them. Otherwise fix the sign in the source.",
    AttentionCode.TABLE: "Give the model a table with one column for each pair, and repeat that inside the model.",
    Code.BROADCAST: "Keep the nodes as they are.",
}
_TURN = "(a, b) → (a·cos − b·sin, b·cos + a·sin)"
_X = np.array([[1.0, 2, 3, 4], [2, 1, -1, 3], [3, -2, 1, 2]])
_DEGREES = np.outer([0, 1, 2], [30.0, 10])
_COS, _SIN = np.cos(np.radians(_DEGREES)), np.sin(np.radians(_DEGREES))


class RotaryLesson(Lesson):
    finding: Rotary
    advice = MappingProxyType(_ADVICE)

    def checks(self) -> Iterator[str]:
        yield f"Each of {self.finding.turned // 2} pairs is turned: {_TURN}."
        yield "Both channels of a pair meet the same cosine and the same sine, in every head."

    def picture(self, plain: Region) -> Region:
        def notes_on(node: Node, is_after: bool) -> list[str]:
            return [self.finding.particulars] if is_after and node.op.endswith(ROTARY_EMBEDDING) else []

        return replace(plain, notes_on=notes_on)

    def chain_pages(self) -> Iterator[Page]:
        x, partner = self._grid("x", _X), self._channels[1][0]
        in_the_example = (
            f"There are 3 tokens and one head of 4 channels, in which channel 0 is paired with channel {partner}. The "
            "numbers are made up, and each pair has a colour and a letter."
        )
        yield Page("Input", content([paragraph(_IDEA), tiny_input([x], self._in_the_model, in_the_example)]))
        degrees, cos, sin = (
            Grid(name, each, ["token", "pair"], np.indices(each.shape)[1], down=(0,))
            for name, each in (("degrees", _DEGREES), ("cos", _COS), ("sin", _SIN))
        )
        words = "Each pair turns at its own speed. These angles are made up, and the model's own come from two tables."
        figure = numbers("The angles", [degrees, cos.after("→"), sin])
        yield Page("Angles", content([heading("angle = position · speed"), paragraph(words), figure]))
        y = self._grid("y", self._turned).using(1, 0).after("→")
        parts = [
            heading(_TURN),
            paragraph("The nodes bring each channel's partner to its place, multiply by the two tables, and add."),
            numbers("The turn", [x.using(1, slice(0, partner + 1, partner)), cos.using(1, 0), sin.using(1, 0), y]),
            by_hand(call("−", call("·", _X[1, 0], _COS[1, 0]), call("·", _X[1, partner], _SIN[1, 0]))),
        ]
        yield Page("Turn", content(parts), self.finding.nodes)

    def form_pages(self, form: Form) -> Iterator[Page]:
        first, second = self._channels
        points, result = (_X[:, first] + 1j * _X[:, second]) * np.exp(1j * np.radians(_DEGREES)), np.empty_like(_X)
        result[:, first], result[:, second] = points.real, points.imag
        parts = [
            heading(_TURN, "for each pair"),
            paragraph(f"{self.what_is_written(form)} That turns every pair in one pass."),
            numbers("The chain and the form", beside(self._grid("chain", self._turned), ROTARY_EMBEDDING, result)),
            same_values(self._turned, result),
        ]
        yield self.form_page(form, ROTARY_EMBEDDING, parts)

    @property
    def _in_the_model(self) -> str:
        finding = self.finding
        if not finding.proved:
            return "These nodes only look like a rotary embedding. The next pages show what one computes."
        partner = 1 if finding.turn.is_interleaved else finding.turned // 2
        rest = f" Only the first {finding.turned} are turned." if finding.turned < finding.head_size else ""
        return f"A head has {finding.head_size} channels, and channel 0 is paired with channel {partner}.{rest}"

    @property
    def _channels(self) -> tuple[list[int], list[int]]:
        """The first and the second channel of each pair."""
        return ([0, 2], [1, 3]) if self.finding.proved and self.finding.turn.is_interleaved else ([0, 1], [2, 3])

    @property
    def _turned(self) -> Array:
        (first, second), partners = self._channels, np.empty_like(_X)
        partners[:, first], partners[:, second] = -_X[:, second], _X[:, first]
        return np.asarray(_X * _COS[:, self._pairs] + partners * _SIN[:, self._pairs])

    @property
    def _pairs(self) -> Array:
        """The pair that each channel belongs to."""
        return np.argsort(np.concatenate(self._channels)) % 2

    def _grid(self, title: str, values: Array) -> Grid:
        return Grid(title, values, ["token", "channel"], np.broadcast_to(self._pairs, values.shape), down=(0,))
