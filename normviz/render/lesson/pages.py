"""A chain one node at a time, as HTML."""

from collections.abc import Iterable
from dataclasses import dataclass

from markupsafe import Markup

from normviz.graph.index import Node
from normviz.recognize.finding import Finding, Refusal
from normviz.render import diagram
from normviz.render.lesson import explain
from normviz.render.lesson.notes import Cells, Note
from normviz.render.markup import join, svg, tag
from normviz.render.numbers import ShapeWriter

_CELL, _GAP = 20, 16
_COLOURS = 8


@dataclass(frozen=True)
class Page:
    title: str
    content: Markup


def pages(finding: Finding, refusal: Refusal | None) -> list[Page]:
    """`refusal` is the finding's own, or why a proved one does not fold."""
    notes, scope = explain(finding).notes, finding.scope
    write = ShapeWriter(scope.fact(finding.x).shape)
    fault = refusal.node if refusal and refusal.is_fault else None

    def page(title: str, node: Node | None, tensor: str, note: Note) -> Page:
        shape = write(scope.fact(tensor).shape)
        parts = [tag("h4", title, tag("span", f" → {shape}" if node else f" {shape}")), tag("p", note.meaning)]
        if note.formula:
            parts.append(tag("p", note.formula, class_="nv-formula"))
        if note.cells:
            caption = (
                "A smaller tensor of the same build, with fewer groups: blocks run along axis 0, rows along axis 1."
            )
            parts += [tag("div", cells(note.cells), class_="nv-figure"), tag("p", caption, class_="nv-small")]
        if refusal and node is fault:
            parts.append(tag("p", f"✕ {refusal.reason}", class_="nv-aside nv-bad"))
        return Page(title, join(parts))

    result = [page("Input", None, finding.x, notes.get(finding.x, Note("The tensor that goes in.", "x")))]
    for node in diagram.drawn(finding.nodes):
        unread = "Here the chain stops being a norm." if node is fault else "The recognizer could not read this result."
        note = notes.get(node.output, Note(unread))
        if node in scope.dead and finding.end not in scope.dead:
            note = Note("No output of the model depends on this result, so it goes with the chain.", note.formula)
        if node.result.is_data or node is fault:
            result.append(page(node.proto.op_type, node, node.output, note))
    return result


def conditions(finding: Finding, refusal: Refusal | None, of_form: Iterable[str] = ()) -> Markup:
    items = [tag("li", f"✓ {text}") for text in (*explain(finding).conditions, *of_form)]
    if refusal:
        items.append(
            tag("li", f"✕ {refusal.reason}", class_="nv-bad") if refusal.is_fault else tag("li", refusal.reason)
        )
    return tag("ul", *items, class_="nv-conditions")


def cells(blocks: Cells) -> Markup:
    """Each group has a colour and a letter."""
    width, height = len(blocks[0][0]) * _CELL, len(blocks[0]) * _CELL
    parts = []
    for b, block in enumerate(blocks):
        for r, row in enumerate(block):
            for c, group in enumerate(row):
                x, y = b * (width + _GAP) + c * _CELL, r * _CELL
                colour = f"nv-cell nv-group-{group % _COLOURS if group >= 0 else 'none'}"
                parts.append(tag("rect", x=x + 1, y=y + 1, width=_CELL - 2, height=_CELL - 2, rx=3, class_=colour))
                if group >= 0:
                    parts.append(tag("text", chr(ord("A") + group % 26), x=x + _CELL / 2, y=y + 14, class_="nv-letter"))
    return svg("Elements by group", len(blocks) * (width + _GAP) - _GAP, height, *parts, kind="cells")
