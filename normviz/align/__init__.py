"""Find what differs between two models, by their structure and weights. Only inputs and outputs are paired by name."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from normviz.align.alterations import alterations
from normviz.align.doubts import unpair_doubtful
from normviz.align.interface import Ends, InterfaceChange, declared_changes, paired_ends
from normviz.align.links import Links
from normviz.align.pairing import Pairing
from normviz.align.regions import Change, Regions
from normviz.align.side import Numbers, Side
from normviz.align.swaps import Swap
from normviz.files.damage import blaming
from normviz.graph.index import Node
from normviz.graph.loaded import LoadedModel
from normviz.graph.passes.raising import Raising


@dataclass(frozen=True, eq=False)
class Changes:
    """Everything that differs between two models."""

    first: LoadedModel
    second: LoadedModel
    declared: list[InterfaceChange]
    """The changes in the declared inputs, outputs and opsets."""
    regions: list[Change]
    """The regions of nodes that differ, in graph order."""
    positions: dict[Swap, int]
    """The position of each swap in an order in which it follows the swaps whose results it reads."""
    ends: Ends
    pairing: Pairing
    links: Links

    @property
    def nodes(self) -> tuple[int, int]:
        """How many nodes each model has, not counting those that only hold a constant."""
        return len(self.pairing.a.labels), len(self.pairing.b.labels)


def changes_between(first: LoadedModel, second: LoadedModel, together: Iterable[Collection[Node]] = ()) -> Changes:
    """Find the changes between two models. Each group in `together` holds nodes of the first that share one region."""
    with blaming(first.model.proto), blaming(second.model.proto):
        numbers = Numbers()
        a, b = Side(first.model, first.main, numbers), Side(second.model, second.main, numbers)
        ends = paired_ends(a, b)
        pairing = Pairing(a, b, ends)
        unpair_doubtful(pairing)
        paired = filter(pairing.partners.__contains__, pairing.nodes()[0])
        older, newer = sorted((first, second), key=lambda each: each.main.opset)
        raised = Raising(newer.main.opset).conversion_of(older).patches
        altered = {node: found for node in paired if (found := alterations(pairing, node, raised))}
        links = Links(pairing, altered)
        regions = Regions(pairing, links, altered, together)
        declared = list(declared_changes(a, b, ends))
        positions = {swap: position for position, swap in enumerate(regions.swaps)}
        return Changes(first, second, declared, regions.in_order(), positions, ends, pairing, links)
