"""Choose the cards and edges to show: one side of a region between its neighbours, or any neighbourhood."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from onnx import TensorProto

from normviz.graph.facts import UNKNOWN, Fact, type_name
from normviz.graph.index import Node
from normviz.graph.inference.constant_folding import RESHAPES
from normviz.render.numbers import clipped, counted, shape_text
from normviz.render.pictures.cards import Card, CardLine, CardRole, category_of, entries_of
from normviz.render.pictures.region import Region

MAX_NODES = 300
"""The most nodes in a neighbourhood. Graphviz takes a few tenths of a second for so many, and minutes for thousands."""

_MAX_NAME, _MAX_CAPTION = 22, 56
_MOVES = {"Transpose", "Expand", *RESHAPES}

KeyOf = Callable[[Sequence[Node]], str | None]


@dataclass(frozen=True)
class Edge:
    source: int
    target: int
    tip: str
    carries_data: bool
    """Whether the edge carries data, rather than sizes."""
    is_faint: bool = False
    """Whether the edge is one of many that carry the same tensor, such as a mask."""


@dataclass(frozen=True)
class Diagram:
    cards: list[Card]
    edges: list[Edge]


class _Item(NamedTuple):
    """What one card stands for: nodes, or else a tensor that enters or leaves the graph."""

    nodes: tuple[Node, ...]
    role: CardRole
    reads: tuple[str, ...]
    writes: tuple[str, ...]


def drawn(nodes: Iterable[Node]) -> list[Node]:
    """The nodes that get a card. One whose result is constant gets none, since its readers' cards show that value."""
    return [node for node in nodes if not node.result.constant]


def for_sizes(nodes: Iterable[Node]) -> list[Node]:
    return [node for node in drawn(nodes) if not node.result.is_data]


def chain(region: Region, nodes: Sequence[Node], role: CardRole, key_of: KeyOf, *, joins: bool = False) -> Diagram:
    """The diagram of one side of a region, between its neighbours.

    The cards are in reading order: first one card for all the nodes that compute sizes, and then the data path. With
    `joins`, each run of nodes that only move elements is one card too.
    """
    fault = region.fault if role == "chain" else None
    if role == "chain" and region.staying:
        nodes = sorted([*nodes, *region.staying], key=lambda node: node.order)
    sizes = [node for node in for_sizes(nodes) if node is not fault]
    steps = [node for node in drawn(nodes) if node not in sizes]
    if region.is_of_two_models and not steps:
        sizes, steps = [], list(nodes)
    if fault and fault not in steps:
        steps = sorted([*steps, fault], key=lambda node: node.order)
    items = [*([_item(sizes, role)] if sizes else []), *_way_of_the_data(region, nodes, steps, role)]
    items = _with_moves_joined(items) if joins else items
    facts = _facts(items)
    cards = _without_repeats([_card(item, region, facts, key_of) for item in items], is_after=role == "native")
    edges = [edge for edge in _edges(items, facts) if _is_of_chain(edge, items, has_sizes=bool(sizes))]
    return _with_stray_fault(Diagram(cards, edges))


def neighbourhood(region: Region, roles: Mapping[Node, CardRole], key_of: KeyOf) -> Diagram:
    """A diagram with a card for each node, and for each input and output of the model that one of them touches."""
    items = [_item([node], role) for node, role in roles.items()]
    written = {name for item in items for name in item.writes}
    for node in (node for node, role in roles.items() if role != "neighbour"):
        for name in node.reads:
            if name not in written and node.scope.fact(name).is_data and not _source(node, name).nodes:
                items.append(_source(node, name))
                written.add(name)
        items += [_Item((), "neighbour", (name,), ()) for name in node.outputs if name in node.scope.returned]
    facts = _facts(items)
    cards = [_with_caption_inside(_card(item, region, facts, key_of)) for item in items]
    return Diagram(cards, list(_edges(items, facts)))


def around(nodes: Collection[Node], radius: int) -> list[Node]:
    """These nodes, and the nodes within `radius` edges of them, up to `MAX_NODES` in all."""
    found, front = dict.fromkeys(nodes), list(nodes)
    for _ in range(radius):
        touching = [
            other
            for node in front
            for other in (
                *(node.scope.producers.get(name) for name in node.reads if not node.scope.fact(name).constant),
                *(reader for name in node.outputs for reader in node.scope.readers.get(name, ())),
            )
            if other and other not in found
        ]
        front = drawn(dict.fromkeys(touching))[: max(MAX_NODES - len(found), 0)]
        found |= dict.fromkeys(front)
    return list(found)


def _way_of_the_data(region: Region, nodes: Sequence[Node], steps: Sequence[Node], role: CardRole) -> list[_Item]:
    """The items of the data path in reading order: the steps, and the neighbours that feed or read them.

    Each neighbour stands beside its step, unless that would separate two steps that follow each other.
    """
    items: list[_Item] = []
    last: list[_Item] = []
    known, inside = {name for node in (*nodes, *steps) for name in node.outputs}, {*region.before, *steps}
    for node, following in zip(steps, [*steps[1:], None], strict=False):
        is_own = node in nodes  # A node at fault may lie far away, and then its neighbours are of no interest.
        for name in node.reads if is_own else ():
            if name not in known and node.scope.fact(name).is_data:
                items.append(_source(node, name))
                known.add(name)
        is_at_fault = node is region.fault and role == "chain"
        items.append(_item([node], "fault" if is_at_fault else "plain" if node in region.staying else role))
        leads_on = following is not None and not set(node.outputs).isdisjoint(following.reads)
        (last if leads_on else items).extend(_destinations(node, region, inside) if is_own else ())
    return [*items, *last]


def _with_moves_joined(items: Sequence[_Item]) -> list[_Item]:
    """The items, with each node that only moves elements joined to the one before it, if that does so too."""
    joined: list[_Item] = []
    runs: dict[str, int] = {}
    for item in items:
        node = item.nodes[0] if len(item.nodes) == 1 and item.role in ("chain", "native") else None
        if node is None or not node.result.is_data or node.op not in _MOVES:
            joined.append(item)
            continue
        is_only_reader = (
            sum(node.input(0) in each.reads for each in items if each.nodes[:1] and each.nodes[0].result.is_data) == 1
        )
        if is_only_reader and (place := runs.get(node.input(0))) is not None:
            joined[place] = _item([*joined[place].nodes, node], item.role)
        else:
            place = len(joined)
            joined.append(item)
        runs[node.output] = place
    return joined


def _without_repeats(cards: Sequence[Card], *, is_after: bool) -> list[Card]:
    """Drop the caption of each neighbour that repeats an earlier caption, and of all neighbours on the side "after"."""
    told, result = set(), []
    for card in cards:
        is_repeat = card.role == "neighbour" and (is_after or card.caption in told)
        result.append(replace(card, caption="") if is_repeat else card)
        told.add(card.caption)
    return result


def _item(nodes: Sequence[Node], role: CardRole) -> _Item:
    reads = dict.fromkeys(name for node in nodes for name in node.reads)
    return _Item(tuple(nodes), role, tuple(reads), tuple(name for node in nodes for name in node.outputs if name))


def _source(reader: Node, name: str) -> _Item:
    producer = reader.scope.home(name).producers.get(name)
    return _Item((producer,) if producer else (), "neighbour", (), (name,))


def _destinations(node: Node, region: Region, seen: Collection[Node]) -> Iterator[_Item]:
    """Yield an item for each of a node's outputs that leaves the region. The item stands for all outside readers."""
    scope = node.scope if region.is_of_two_models else region.before[0].scope
    for name in filter(None, node.outputs):
        readers = [reader for reader in scope.readers.get(name, ()) if reader not in seen]
        readers = [reader for reader in readers if reader.result.is_data or not node.result.is_data]
        if readers or name in scope.returned:
            yield _Item(tuple(readers), "neighbour", (name,), ())


def _facts(items: Sequence[_Item]) -> dict[str, Fact]:
    nodes = (node for item in items for node in item.nodes)
    return {name: node.scope.fact(name) for node in nodes for name in (*node.reads, *node.outputs)}


def _edges(items: Sequence[_Item], facts: Mapping[str, Fact]) -> Iterator[Edge]:
    sources = {name: position for position, item in enumerate(items) for name in item.writes}
    for target, item in enumerate(items):
        by_source = {sources[name]: name for name in item.reads if sources.get(name, target) != target}
        for source, name in by_source.items():
            fact = facts[name]
            yield Edge(source, target, f"{name}: {type_name(fact.dtype)} {shape_text(fact.shape)}", fact.is_data)


def _is_of_chain(edge: Edge, items: Sequence[_Item], *, has_sizes: bool) -> bool:
    """Whether to draw an edge in a chain's diagram.

    The card for sizes may read any tensor, but of the edges into it only the one from the input is worth the room.
    """
    return not (has_sizes and edge.target == 0) or (edge.source == 1 and items[1].role == "neighbour")


def _with_stray_fault(diagram: Diagram) -> Diagram:
    linked = {end for edge in diagram.edges for end in (edge.source, edge.target)}
    cards = [
        replace(card, entries=(CardLine("", "elsewhere in the model"),), caption="")
        if card.role == "fault" and position not in linked
        else card
        for position, card in enumerate(diagram.cards)
    ]
    return Diagram(cards, diagram.edges)


def _card(item: _Item, region: Region, facts: Mapping[str, Fact], key_of: KeyOf) -> Card:
    caption = _caption(item, facts)
    role = region.roles.get(item.writes[0]) if item.role == "neighbour" and item.writes else None
    if not item.nodes:
        name = (*item.reads, *item.writes)[0]
        return Card(role or clipped(name, _MAX_NAME), name, item.role, caption=caption)
    first, *others = item.nodes
    title, tip, key = clipped(first.proto.op_type, 32), "\n".join(map(str, item.nodes)), key_of(item.nodes)
    if item.role == "neighbour":
        return Card(role or (f"{title}, …" if others else title), tip, item.role, "other", (), caption, key)
    if others and first.result.is_data:
        return Card(f"{title} + {len(others)}", tip, item.role, category_of(first), (), "", key)
    if others:
        return Card("Sizes", tip, item.role, "sizes", (CardLine("", counted(len(item.nodes), "node")),), "", key)
    category = category_of(first) if first.result.is_data else "sizes"
    notes = (CardLine("", note) for note in region.notes_on(first, item.role == "native"))
    entries = (*entries_of(first, region.symbol_of, region.shape), *notes)
    return Card(title, tip, item.role, category, entries, caption, key)


def _caption(item: _Item, facts: Mapping[str, Fact]) -> str:
    """The type and shape of an item's result, where they differ from those of its inputs.

    An item without inputs leaves its type out if that is float32.
    """
    if not item.writes or not (result := facts[item.writes[0]]).is_data:
        return ""
    inputs = [fact for name in item.reads if (fact := facts.get(name, UNKNOWN)).is_data]
    is_new_type = result.dtype and result.dtype != (inputs[0].dtype if inputs else TensorProto.FLOAT)
    is_new_shape = all(fact.shape != result.shape for fact in inputs)
    parts = [type_name(result.dtype) if is_new_type else "", shape_text(result.shape) if is_new_shape else ""]
    return clipped(" ".join(parts).strip(), _MAX_CAPTION)


def _with_caption_inside(card: Card) -> Card:
    entries = (
        (*card.entries, CardLine("→", card.caption)) if card.caption and card.role != "neighbour" else card.entries
    )
    return replace(card, entries=entries, caption="")
