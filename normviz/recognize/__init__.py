"""From a graph to norms and look-alikes. Nothing here changes the graph."""

from normviz.graph.index import Node, Scope
from normviz.recognize.clip import recognize_clip
from normviz.recognize.finding import LookAlike, Norm
from normviz.recognize.lrn import recognize_lrn
from normviz.recognize.statistics import recognize_statistics


def recognize(main: Scope) -> list[Norm | LookAlike]:
    """Every chain that is, or is near, a norm: in graph order, and with no node in two of the norms."""
    found: list[Norm | LookAlike] = []
    claimed: set[Node] = set()
    for node in main.walk():
        if node in claimed or not node.result.is_data:
            continue
        finding = recognize_statistics(node, claimed) or recognize_lrn(node) or recognize_clip(node)
        if isinstance(finding, Norm):
            if not claimed.isdisjoint(finding.nodes):
                continue
            claimed.update(finding.nodes)
        # A look-alike that works on weights alone is folded away by any runtime, and not worth a word.
        if isinstance(finding, Norm) or (finding and not node.result.from_weights):
            found.append(finding)
    return found
