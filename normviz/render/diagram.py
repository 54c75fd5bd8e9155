"""Choose the nodes and edges to show: one side of a region among its neighbours, or any neighbourhood."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field

from normviz.graph.index import Node, Scope
from normviz.render.cards import Card, Role, card
from normviz.render.numbers import ShapeWriter, clipped
from normviz.render.region import Region

MAX_NODES = 300
"""Graphviz takes a few tenths of a second for this many, and minutes for thousands."""

_MAX_FOR_SIZES = 3

KeyOf = Callable[[Node], str | None]


@dataclass(frozen=True)
class Edge:
    source: int
    target: int
    tensor: str
    label: str
    """The shape; empty for an edge that carries sizes and no data."""


@dataclass
class Diagram:
    cards: list[Card] = field(default_factory=list)
    edges: list[Edge] = field(default_factory=list)


def drawn(nodes: Iterable[Node]) -> list[Node]:
    """Constants are written on the cards of their readers, and get none of their own."""
    return [node for node in nodes if not node.result.constant]


def hidden(region: Region, radius: int) -> list[Node]:
    """The nodes that only work out sizes, if they would bury the arithmetic. A wider neighbourhood shows them."""
    sizes = [node for node in drawn(region.before) if not node.result.is_data and node is not region.fault]
    return sizes if radius == 1 and len(sizes) > _MAX_FOR_SIZES else []


def before(region: Region, radius: int, key_of: KeyOf) -> Diagram:
    roles: dict[Node, Role] = dict.fromkeys(_neighbours(region, radius), "neighbour")
    roles |= dict.fromkeys(_shown(region, radius), "chain")
    if region.fault:
        roles[region.fault] = "fault"
    return _connect(roles, key_of, region.symbols, ShapeWriter(region.shape), compact=radius == 1)


def after(region: Region, radius: int, key_of: KeyOf) -> Diagram:
    roles: dict[Node, Role] = dict.fromkeys(_neighbours(region, radius), "neighbour")
    roles |= dict.fromkeys(region.after or (), "native")
    return _connect(roles, key_of, {}, ShapeWriter(region.shape), compact=radius == 1)


def around(centre: Node, radius: int, key_of: KeyOf) -> Diagram:
    roles: dict[Node, Role] = dict.fromkeys(_grow([centre], radius), "plain")
    return _connect(roles | {centre: "chain"}, key_of, {}, ShapeWriter(centre.result.shape))


def _shown(region: Region, radius: int) -> list[Node]:
    left_out = hidden(region, radius)
    return [node for node in drawn(region.before) if node not in left_out]


def _neighbours(region: Region, radius: int) -> list[Node]:
    return [node for node in _grow(_shown(region, radius), radius) if node not in region.before]


def _grow(nodes: Collection[Node], radius: int) -> list[Node]:
    found, front = dict.fromkeys(nodes), list(nodes)
    for _ in range(radius):
        touching = [
            other
            for node in front
            for other in (
                *(node.scope.producers.get(name) for name in node.reads),
                *(reader for name in node.outputs for reader in node.scope.readers.get(name, ())),
            )
            if other and other not in found
        ]
        front = drawn(dict.fromkeys(touching))[: max(MAX_NODES - len(found), 0)]
        found |= dict.fromkeys(front)
    return list(found)


def _connect(
    roles: Mapping[Node, Role], key_of: KeyOf, symbols: Mapping[str, str], write: ShapeWriter, *, compact: bool = False
) -> Diagram:
    """`compact` leaves out the edges between two neighbours, which would cost a row of the picture."""
    nodes = sorted(roles, key=lambda node: node.order)
    diagram = Diagram([card(node, roles[node], key_of(node), symbols, write) for node in nodes])
    sources = {name: position for position, node in enumerate(nodes) for name in node.outputs}

    def terminal(name: str, *, is_data: bool = True) -> int:
        diagram.cards.append(Card(clipped(name, 26) if is_data else "sizes", name, "neighbour"))
        return len(diagram.cards) - 1

    def edge(source: int, target: int, scope: Scope, name: str) -> None:
        fact = scope.fact(name)
        diagram.edges.append(Edge(source, target, name, write(fact.shape) if fact.is_data else ""))

    for position, node in enumerate(nodes):
        for name in node.reads:
            if name not in sources and _needs_source(node, roles[node], name):
                sources[name] = terminal(name, is_data=node.scope.fact(name).is_data)
            if name in sources and not (compact and diagram.cards[sources[name]].role == roles[node] == "neighbour"):
                edge(sources[name], position, node.scope, name)
        for name in _returned(node, roles[node]):
            edge(position, terminal(name), node.scope, name)
    return diagram


def _needs_source(node: Node, role: Role, name: str) -> bool:
    """Whether a tensor that no card gives gets a card of its own."""
    if role == "neighbour" or node.scope.fact(name).constant:
        return False
    return role in ("chain", "native") or name not in node.scope.home(name).producers


def _returned(node: Node, role: Role) -> list[str]:
    home = node.scope.outer if role == "native" and node.scope.outer else node.scope
    return [] if role == "neighbour" else [name for name in node.outputs if name in home.returned]
