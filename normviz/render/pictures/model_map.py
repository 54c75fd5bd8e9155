"""The map of a whole model: its modules in rows, of which the open ones hold rows of their own."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from markupsafe import Markup

from normviz.graph.facts import type_name
from normviz.graph.index import Node
from normviz.graph.liveness import ScopedName
from normviz.graph.outline import Outline
from normviz.graph.outline.part import Part, links
from normviz.render.markup import join, tag
from normviz.render.numbers import clipped, shape_text, text_width
from normviz.render.pictures import rows
from normviz.render.pictures.cards import FONT, LINE, Card
from normviz.render.pictures.diagram import Edge
from normviz.render.pictures.layout import Box
from normviz.render.pictures.map_cards import INDENT, MapCards, ModuleCard
from normviz.render.pictures.picture import Picture, paint_card, paint_edges

_HEADER, _FOOT, _SHRINK, _NARROWEST = 24, 6, 50, 280
_MAX_NAME, _MAX_TIPS = 22, 8
_COMMON = 5
"""The number of readers from which a tensor's edges are drawn faintly, so that the main data path stands out."""


class _Port(NamedTuple):
    """Tensors that enter a module for the same readers, or that leave the model from the same part."""

    tensors: tuple[ScopedName, ...]
    node: Node
    """The node whose details describe these tensors: a reader, or the producer of an output."""
    is_output: bool = False


@dataclass(frozen=True)
class _Frame:
    """An open module."""

    card: ModuleCard
    inside: Picture
    caption: str = ""

    @property
    def width(self) -> float:
        return max(
            self.inside.width,
            text_width(f"▾ {self.card.title}", FONT + 1.5) + text_width(self.card.lines[0], FONT) + 4 * INDENT,
        )

    @property
    def height(self) -> float:
        return _HEADER + self.inside.height + _FOOT


def model_map(cards: MapCards, opened: Container[str], width: float) -> Picture:
    """Draw the map of a model.

    `opened` has the keys of the open modules. The contents of closed modules are not laid out.
    """

    def inside(module: Part, width: float) -> Picture:
        items, edges = _contents(cards.outline, module)
        placed = [item_for(item, width) for item in items]
        layout = rows.lay_out(placed, edges, width)

        def paint() -> Markup:
            return join([*paint_edges(edges, layout), *map(_paint, placed, layout.boxes)])

        return Picture(paint, layout.width, layout.height)

    def item_for(item: Part | _Port, width: float) -> Card | ModuleCard | _Frame:
        if isinstance(item, _Port):
            return _port_card(cards, item)
        if not item.children:
            return cards.leaf(item)
        card = cards.module(item)
        return _Frame(card, inside(item, max(width - _SHRINK, _NARROWEST))) if card.key in opened else card

    root = cards.outline.root
    return inside(root, width) if root.children else Picture(Markup, 0, 0)


@lru_cache(maxsize=256)
def _contents(outline: Outline, module: Part) -> tuple[list[Part | _Port], list[Edge]]:
    """The items inside a module and the edges between them.

    Each part follows the ports that it is the first to read.
    """
    parts, readers = module.children, defaultdict(list)
    passing: dict[tuple[Part | _Port, Part | _Port], list[ScopedName]] = defaultdict(list)
    for source, reader, tensor in links(parts, _hidden_in(outline, module)):
        if source is None:
            readers[tensor].append(reader)
        else:
            passing[parts[source], parts[reader]].append(tensor)
    alike: dict[tuple[int, ...], list[ScopedName]] = defaultdict(list)
    for tensor, places in readers.items():
        alike[tuple(places)].append(tensor)
    before: dict[int, list[_Port]] = defaultdict(list)
    for together, tensors in alike.items():
        before[together[0]].append(
            port := _Port(tuple(tensors), parts[together[0]].reads(_hidden_in(outline, module))[tensors[0]])
        )
        passing |= {(port, parts[place]): tensors for place in together}
    items: list[Part | _Port] = []
    for place, part in enumerate(parts):
        items += [*before[place], part]
    for part, port in _outputs(outline) if module is outline.root else ():
        items.append(port)
        passing[part, port] = list(port.tensors)
    positions = {item: position for position, item in enumerate(items)}
    uses = Counter(tensor for tensors in passing.values() for tensor in tensors)
    return items, [
        Edge(positions[a], positions[b], _tip(tensors), True, is_faint=min(map(uses.__getitem__, tensors)) >= _COMMON)
        for (a, b), tensors in passing.items()
    ]


def _hidden_in(outline: Outline, module: Part) -> Container[Node]:
    """The nodes whose edges are left out inside a module.

    In a part that only computes sizes nothing is left out, since those edges are all there is to see.
    """
    is_of_sizes = any(each.sort == "sizes" for each in (*outline.ancestors(module), module))
    return () if is_of_sizes else outline.hidden


def _outputs(outline: Outline) -> Iterator[tuple[Part, _Port]]:
    by_part: dict[Part, list[Node]] = defaultdict(list)
    names: dict[Part, list[ScopedName]] = defaultdict(list)
    for name in outline.main.outputs:
        if node := outline.main.producers.get(name):
            innermost = outline.part_of(node)
            by_part[part := [*outline.ancestors(innermost), innermost][0]].append(node)
            names[part].append((outline.main, name))
    return ((part, _Port(tuple(names[part]), nodes[0], is_output=True)) for part, nodes in by_part.items())


def _port_card(cards: MapCards, port: _Port) -> Card:
    (scope, name), *others = port.tensors
    source = None if port.is_output else scope.producers.get(name)
    title = clipped(_seen_from(cards.outline, source, port.node) if source else name, _MAX_NAME)
    key = cards.key_of([source or port.node])
    return Card(f"{title} +{len(others):,}" if others else title, _tip(port.tensors), "neighbour", key=key)


def _seen_from(outline: Outline, source: Node, reader: Node) -> str:
    """The name of the outermost part that holds `source` but not `reader`."""
    own, near = outline.part_of(source), outline.ancestors(outline.part_of(reader))
    part = next(each for each in (*outline.ancestors(own), own) if each not in near or each is own)
    return part.title.rpartition(" / ")[2] or source.proto.op_type


def _tip(tensors: Sequence[ScopedName]) -> str:
    facts = ((name, scope.fact(name)) for scope, name in tensors[:_MAX_TIPS])
    lines = [f"{name}: {type_name(fact.dtype)} {shape_text(fact.shape)}" for name, fact in facts]
    return "\n".join([*lines, *(["…"] if tensors[_MAX_TIPS:] else [])])


def _paint(item: Card | ModuleCard | _Frame, box: Box) -> Markup:
    if isinstance(item, Card):
        return paint_card(item, box)
    place = f"translate({box.x:.1f} {box.y:.1f})"
    if isinstance(item, ModuleCard):
        lines = (
            tag("text", line, x=INDENT, y=32 + (LINE + 1) * k, class_="nv-faint") for k, line in enumerate(item.lines)
        )
        return tag("g", _handle(item, box.width, box.height, join(lines), is_open=False), transform=place)
    summary = tag("text", item.card.lines[0], x=box.width - INDENT, y=16, text_anchor="end", class_="nv-faint")
    return tag(
        "g",
        tag("rect", width=box.width, height=box.height, rx=8, class_="nv-frame-of-module"),
        _handle(item.card, box.width, _HEADER, summary, is_open=True),
        tag("g", item.inside.paint(), transform=f"translate(0 {_HEADER})"),
        transform=place,
    )


def _handle(card: ModuleCard, width: float, height: float, texts: Markup, *, is_open: bool) -> Markup:
    """Draw the area on which a click opens or closes a module: all of a closed one, or the header of an open one."""
    size = {"width": width, "height": height, "rx": 8}
    return tag(
        "g",
        tag("title", card.tip),
        tag("rect", class_="nv-body", **size),
        tag("text", f"{'▾' if is_open else '▸'} {card.title}", x=INDENT, y=16, class_="nv-module-name"),
        texts,
        tag("rect", class_="nv-outline", **size),
        class_=f"nv-node nv-module{' nv-sizes' if card.has_no_name else ''}",
        data_key=card.key,
        data_shade=None if is_open else card.shade,
        aria_label=f"Module {card.tip}",
        aria_expanded=str(is_open).lower(),
    )
