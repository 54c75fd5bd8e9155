"""The pictures that front ends show: a region before and after, and the neighbourhood of a node."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from markupsafe import Markup

from normviz.graph.index import Node
from normviz.render.markup import join, tag
from normviz.render.numbers import counted
from normviz.render.pictures import diagram, graphviz, rows
from normviz.render.pictures.cards import HEAD, CardRole
from normviz.render.pictures.diagram import Diagram, KeyOf
from normviz.render.pictures.picture import Picture, drawing, stacked
from normviz.render.pictures.region import Region

_PAGE_WIDTH = 860
"""The width in pixels of a picture that stands alone, as in a notebook's output or a report."""

_ENLARGEMENTS = (1.35, 1.2, 1.1)
_EMPTY = Picture(Markup, 0, 0)


def fitted(region: Region, width: float, height: float, key_of: KeyOf) -> tuple[Picture, float]:
    """Draw a region, before above after, to fill this width and height. Return the picture and its scale.

    The scale is at least 1, so that the text stays legible.
    """
    chains = _chains(region, key_of)
    plain = _in_rows(chains, width)
    for scale in _ENLARGEMENTS:
        sides = _in_rows(chains, width / scale)
        whole = stacked(sides)
        needs_no_further_row = whole.height < stacked(plain).height + HEAD
        if needs_no_further_row and whole.width * scale <= width and whole.height * scale <= height:
            return stacked(sides, width / scale, height / scale), scale
    # Seeing the whole region matters more than the captions, since each edge has its shape as a tooltip.
    options = itertools.chain([plain], (_in_rows(each, width) for each in _ever_terser(region, chains, key_of)))
    return stacked(next((each for each in options if stacked(each).height <= height), plain), width, height), 1


def strips(region: Region, key_of: KeyOf) -> list[Picture]:
    """Draw each side of a region as one low row of cards, however long that row is."""
    return list(_in_rows(_terse(_chains(region, key_of)), math.inf).values())


def among_neighbours(region: Region, radius: int, key_of: KeyOf) -> Picture:
    """Draw each side of a region together with every node within `radius` edges of the region."""
    nearby = diagram.around(diagram.drawn(region.before), radius)
    neighbours: dict[Node, CardRole] = {node: "neighbour" for node in nearby if node not in region.before}
    pictures = {}
    for heading, (nodes, role) in _sides(region).items():
        roles = neighbours | dict.fromkeys(diagram.drawn(nodes), role)
        if region.fault and role == "chain":
            roles[region.fault] = "fault"
        pictures[heading] = _neighbourhood(region, roles, key_of)
    return stacked(pictures)


def around(heading: str, centre: Node, radius: int, key_of: KeyOf) -> Picture:
    roles: dict[Node, CardRole] = dict.fromkeys(diagram.around([centre], radius), "plain")
    return stacked({heading: _neighbourhood(Region(heading, [centre]), roles | {centre: "chain"}, key_of)})


def as_svg(region: Region) -> Markup:
    return stacked(_in_rows(_chains(region, lambda nodes: None), _PAGE_WIDTH)).svg(region.name)


def as_html(region: Region, remarks: Iterable[str]) -> Markup:
    asides = [tag("p", remark, class_="nv-aside") for remark in remarks]
    return join([tag("div", as_svg(region), class_="nv-figure"), *asides])


def _chains(region: Region, key_of: KeyOf, *, joins: bool = False) -> dict[str, Diagram]:
    sides = _sides(region).items()
    return {heading: diagram.chain(region, nodes, role, key_of, joins=joins) for heading, (nodes, role) in sides}


def _ever_terser(region: Region, chains: dict[str, Diagram], key_of: KeyOf) -> Iterator[dict[str, Diagram]]:
    """Yield the diagrams without captions, then with runs of moves joined, and then with fewer constants too."""
    yield _terse(chains)
    yield (joined := _terse(_chains(region, key_of, joins=True)))
    yield {
        heading: replace(
            chain,
            cards=[
                card if card.category in ("layer", "norm", "sizes") else replace(card, entries=())
                for card in chain.cards
            ],
        )
        for heading, chain in joined.items()
    }


def _terse(chains: dict[str, Diagram]) -> dict[str, Diagram]:
    """The same diagrams with lower cards and no captions, to save height."""
    return {
        heading: replace(chain, cards=[replace(card, caption="", preferred_lines=2) for card in chain.cards])
        for heading, chain in chains.items()
    }


def _in_rows(chains: dict[str, Diagram], width: float) -> dict[str, Picture]:
    return {
        heading: drawing(chain, rows.lay_out(chain.cards, chain.edges, width)) if chain.cards else _EMPTY
        for heading, chain in chains.items()
    }


def _sides(region: Region) -> dict[str, tuple[Sequence[Node], CardRole]]:
    """The nodes and the card role of each side of a region, keyed by the side's heading."""
    if region.headings:
        before, after = region.headings
        return {before: (region.before, "chain"), **({after: (region.after, "native")} if region.after else {})}
    if region.after is None:
        return {f"{region.heading} · {_census(region.before)}": (region.before, "chain")}
    staying = f", beside {len(region.staying):,} shared" if region.staying else ""
    return {
        f"Before · {_census(region.before)}{staying}": (region.before, "chain"),
        f"After · {_census(region.after)}": (region.after, "native"),
    }


def _census(nodes: Sequence[Node]) -> str:
    """Count nodes for a heading, as in "12 nodes (3 for sizes, 1 not drawn)". Those on constants are not drawn."""
    nodes = [node for node in nodes if node.op != "Constant"]
    if not diagram.drawn(nodes):  # If all the nodes are on constants, a diff draws them all.
        return counted(len(nodes), "node")
    counts = {"for sizes": len(diagram.for_sizes(nodes)), "not drawn": len(nodes) - len(diagram.drawn(nodes))}
    among = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    return f"{counted(len(nodes), 'node')}{f' ({among})' if among else ''}"


def _neighbourhood(region: Region, roles: dict[Node, CardRole], key_of: KeyOf) -> Picture:
    graph = diagram.neighbourhood(region, roles, key_of)
    return drawing(graph, graphviz.lay_out(graph)) if graph.cards else _EMPTY
