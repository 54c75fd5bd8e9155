"""Choose the nodes and edges to show: a chain or its replacement among its neighbours, or any neighbourhood."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field

from normviz.graph.index import Node, Scope
from normviz.graph.inference import infer_patch
from normviz.plan import Offer, Plan
from normviz.recognize.finding import Norm
from normviz.render.cards import Card, Role, card
from normviz.render.numbers import ShapeWriter, clipped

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


def hidden(offer: Offer, radius: int) -> list[Node]:
    """The nodes that only work out sizes, if they would bury the arithmetic. A wider neighbourhood shows them."""
    fault = offer.refusal.node if offer.refusal else None
    sizes = [node for node in drawn(offer.finding.nodes) if not node.result.is_data and node is not fault]
    return sizes if radius == 1 and len(sizes) > _MAX_FOR_SIZES else []


def before(offer: Offer, radius: int = 1, key_of: KeyOf = lambda _: None) -> Diagram:
    finding = offer.finding
    roles: dict[Node, Role] = dict.fromkeys(_neighbours(offer, radius), "neighbour")
    roles |= dict.fromkeys(_shown(offer, radius), "chain")
    if offer.refusal:
        roles[offer.refusal.node] = "fault"
    symbols = finding.roles if isinstance(finding, Norm) else {}
    return _connect(roles, key_of, symbols, shape_writer(offer), compact=radius == 1)


def after(plan: Plan, offer: Offer, norm: Norm, radius: int = 1, key_of: KeyOf = lambda _: None) -> Diagram:
    roles: dict[Node, Role] = dict.fromkeys(_neighbours(offer, radius), "neighbour")
    roles |= dict.fromkeys(new_nodes(plan, offer, norm).nodes, "native")
    return _connect(roles, key_of, {}, shape_writer(offer), compact=radius == 1)


def around(centre: Node, radius: int, key_of: KeyOf) -> Diagram:
    roles: dict[Node, Role] = dict.fromkeys(_grow([centre], radius), "plain")
    return _connect(roles | {centre: "chain"}, key_of, {}, ShapeWriter(centre.result.shape))


def new_nodes(plan: Plan, offer: Offer, norm: Norm) -> Scope:
    return infer_patch(plan.model, norm.end, plan.replacement(norm, offer.opset))


def shape_writer(offer: Offer) -> ShapeWriter:
    return ShapeWriter(offer.finding.anchor.scope.fact(offer.finding.x).shape)


def _shown(offer: Offer, radius: int) -> list[Node]:
    left_out = hidden(offer, radius)
    return [node for node in drawn(offer.finding.nodes) if node not in left_out]


def _neighbours(offer: Offer, radius: int) -> list[Node]:
    return [node for node in _grow(_shown(offer, radius), radius) if node not in offer.finding.nodes]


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
            is_from_outside = name not in node.scope.home(name).producers or roles[node] in ("chain", "native")
            is_shown = is_from_outside and roles[node] != "neighbour" and not node.scope.fact(name).constant
            if is_shown and name not in sources:
                sources[name] = terminal(name, is_data=node.scope.fact(name).is_data)
            if name in sources and not (compact and diagram.cards[sources[name]].role == roles[node] == "neighbour"):
                edge(sources[name], position, node.scope, name)
        home = node.scope.outer if roles[node] == "native" and node.scope.outer else node.scope
        for name in node.outputs:
            if name in home.returned and roles[node] != "neighbour":
                edge(position, terminal(name), node.scope, name)
    return diagram
