"""Undo the pairs that are a coincidence: two nodes with the same op at the edge of a larger change are part of it."""

from normviz.align.pairing import Pairing
from normviz.graph.index import Node
from normviz.graph.liveness import ScopedName


def unpair_doubtful(pairing: Pairing) -> None:
    """Unpair the nodes whose pairing is probably a coincidence.

    Undoing one pair may cast doubt on its neighbours, so the nodes are visited backwards and then forwards.
    """
    nodes = [node for node in pairing.a.labels if node in pairing.partners and not node.inner]
    for x in (*reversed(nodes), *nodes):
        if x in pairing.partners and _is_doubtful(pairing, x, pairing.partners[x]):
            pairing.unpair(x)


def _is_doubtful(pairing: Pairing, x: Node, y: Node) -> bool:
    a, b = pairing.a, pairing.b
    operands = [edge for edge in zip(a.operands[x], b.operands[y], strict=False) if a.is_data(edge[0])]
    is_cut_off = bool(operands) and all(_is_broken(pairing, *edge) for edge in operands)
    keeps_name = pairing.are_names_kept and x.output == y.output
    leads_nowhere = not keeps_name and any(_has_lone_readers_only(pairing, node) for node in (x, y))
    if a.labels[x] == b.labels[y]:
        return is_cut_off and leads_nowhere and not a.weights(x)
    if a.weights(x) and b.weights(y):  # Only a changed output name shows that the node absorbed those after it.
        return leads_nowhere and pairing.are_names_kept
    return is_cut_off or leads_nowhere


def _is_broken(pairing: Pairing, first: ScopedName | None, second: ScopedName | None) -> bool:
    keeps_name = pairing.are_names_kept and first and second and first[1] == second[1]
    return not keeps_name and bool(pairing.lone_sources(first, second))


def _has_lone_readers_only(pairing: Pairing, node: Node) -> bool:
    readers = pairing.readers_of(node)
    return bool(readers) and all(map(pairing.is_lone, readers))
