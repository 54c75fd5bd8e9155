"""Undo the pairs that are a coincidence: two nodes with the same op at the edge of a larger change are part of it."""

from normviz.align.pairing import Pairing
from normviz.graph.index import Node


def unpair_doubtful(pairing: Pairing) -> None:
    """Unpair the nodes whose pairing is probably a coincidence.

    Undoing one pair may cast doubt on its neighbours, so the nodes are visited backwards and then forwards.
    """
    nodes = [node for node in pairing.a.labels if node in pairing.partners and not node.inner]
    for x in (*reversed(nodes), *nodes):
        if x in pairing.partners and _is_doubtful(pairing, x, pairing.partners[x]):
            pairing.unpair(x)


def _is_doubtful(pairing: Pairing, x: Node, y: Node) -> bool:
    """Whether two paired nodes have unpaired nodes before and after them. If they differ, one side is enough."""
    a, b = pairing.a, pairing.b
    if a.weights(x) and b.weights(y):
        return False
    operands = [edge for edge in zip(a.operands[x], b.operands[y], strict=False) if a.is_data(edge[0])]
    sources = (pairing.lone_sources(*pairing.past_conversions(*edge)) for edge in operands)
    is_cut_off = bool(operands) and all(any(node not in pairing.substitutes for node in each) for each in sources)
    leads_nowhere = any(
        bool(readers) and all(pairing.is_lone(node) and node not in pairing.substitutes for node in readers)
        for readers in pairing.readers_past_conversions((x.scope, x.output), (y.scope, y.output))
    )
    return is_cut_off and leads_nowhere if a.labels[x] == b.labels[y] else is_cut_off or leads_nowhere
