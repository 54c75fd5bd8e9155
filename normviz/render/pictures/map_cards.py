"""What is written on the card of one part of a model's map."""

from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from normviz.graph.facts import FLOATS
from normviz.graph.index import Node
from normviz.graph.outline import Outline
from normviz.graph.outline.part import Part
from normviz.render.numbers import clipped, counted, shape_text, text_width
from normviz.render.pictures.cards import FONT, LINE, Card, CardLine, category_of
from normviz.render.pictures.diagram import KeyOf
from normviz.render.pictures.shading import Shade, Shading
from normviz.render.words import STATUS_SIGNS, short_name

MODULE, MATCH = "module ", "match "
"""The prefixes of the keys of a module's card and of a match's card."""

INDENT = 9
_MAX_TITLE, _MAX_MARKS, _MAX_OPS = 30, 10, 2


class Mark(NamedTuple):
    """The kind and the status of a match, as the map shows them."""

    kind: str
    status: str


@dataclass(frozen=True)
class ModuleCard:
    title: str
    tip: str
    lines: tuple[str, ...]
    key: str
    shade: str | None
    has_no_name: bool
    """Whether the card is for a group that normviz has made, which is drawn dashed to tell it from a module."""
    caption: str = ""

    @property
    def width(self) -> float:
        return (
            max(text_width(f"▸ {self.title}", FONT + 1.5), *(text_width(line, FONT) for line in self.lines))
            + 2 * INDENT
        )

    @property
    def height(self) -> float:
        return 26 + (LINE + 1) * len(self.lines)


@dataclass(frozen=True)
class MapCards:
    """Makes the card for each part of a model's outline."""

    outline: Outline
    marks: Mapping[str, Mark]
    """The kind and status of each match, by its id."""
    shading: Shading | None
    key_of: KeyOf

    def key(self, part: Part) -> str:
        if part.children:
            return f"{MODULE}{self.outline.numbers[part]}"
        return f"{MATCH}{part.match}" if part.match else self.key_of(part.nodes[:1]) or ""

    def module(self, part: Part) -> ModuleCard:
        shade = self._shade(part)
        size = " · ".join(filter(None, [counted(len(part.nodes), "node"), shade and shade.text]))
        marks = self._marks(part)
        tells_ops = part.sort == "block" or (part.sort == "module" and not marks)
        lines = [size, _main_ops(part, self.outline.hidden) if tells_ops else "", marks]
        title = f"{_shortened(part.title)} × {part.copies}" if part.sort == "repeat" else _shortened(part.title)
        has_no_name = part.sort in ("block", "sizes")
        return ModuleCard(
            title, part.path, tuple(filter(None, lines)), self.key(part), shade.name if shade else None, has_no_name
        )

    def leaf(self, part: Part) -> Card:
        node, shade = part.nodes[0], self._shade(part)
        if part.match:
            kind, status = self.marks[part.match]
            title, category, tip = (
                f"{STATUS_SIGNS[status]} {_shortened(part.title or short_name(kind))}",
                "norm",
                f"{part.match}: {status}",
            )
            texts = [short_name(kind) if part.title else counted(len(part.nodes), "node")]
        else:
            title, tip = clipped(node.proto.op_type, _MAX_TITLE), str(node)
            category = "sizes" if node in self.outline.hidden else category_of(node)
            texts = [_shortened(part.title) or _weight(part)]
        entries = tuple(CardLine("", text) for text in (*texts, shade and shade.text) if text)
        return Card(title, tip, "plain", category, entries, key=self.key(part), shade=shade.name if shade else None)

    def _shade(self, part: Part) -> Shade | None:
        return self.shading.of(part) if self.shading else None

    def _marks(self, part: Part) -> str:
        statuses = [self.marks[each.match].status for each in part.walk() if each.match]
        if len(statuses) <= _MAX_MARKS:
            return "".join(STATUS_SIGNS[status] for status in statuses)
        counts = Counter(statuses)
        return "  ".join(f"{sign} {counts[status]:,}" for status, sign in STATUS_SIGNS.items() if counts[status])


def _shortened(title: str) -> str:
    """Shorten a long title from the left, since it is the end of a path that tells it from its neighbours."""
    return title if len(title) <= _MAX_TITLE else f"…{title[1 - _MAX_TITLE :]}"


def _weight(part: Part) -> str:
    node = part.nodes[0]
    facts = (node.fact(position) for position in range(len(node.inputs)))
    weights = (fact for fact in facts if fact.is_fixed and fact.dtype in FLOATS and fact.rank)
    return next((f"⟨{shape_text(fact.shape)}⟩" for fact in weights), "")


def _main_ops(part: Part, hidden: Container[Node]) -> str:
    """Name a part's main ops: all of them if it has few nodes, and otherwise the most frequent, with counts.

    If the part has layers or activations, only those are counted.
    """
    nodes = [node for node in part.nodes if node not in hidden] or part.nodes
    if len(nodes) <= _MAX_OPS + 1:
        return clipped(", ".join(node.proto.op_type for node in nodes), _MAX_TITLE)
    working = [node for category in ("layer", "activation") for node in nodes if category_of(node) == category]
    counts = Counter(clipped(node.proto.op_type, _MAX_TITLE) for node in working or nodes)
    return ", ".join(f"{count:,} {op}" for op, count in counts.most_common(_MAX_OPS))
