"""From a graph to findings. Nothing here changes the graph, or knows what the findings are wanted for."""

from normviz.graph.index import Node, Scope
from normviz.recognize.clip import recognize_clip
from normviz.recognize.finding import Finding
from normviz.recognize.lrn import recognize_lrn
from normviz.recognize.statistics.anchors import walk_from
from normviz.recognize.statistics.reuse import Templates


def recognize(main: Scope) -> list[Finding]:
    """Every chain that is, or is near, a norm: in graph order, and with no node in two of the proofs."""
    findings: list[Finding] = []
    claimed: set[Node] = set()
    templates = Templates()
    for node in main.walk():
        if node in claimed or not node.result.is_data:
            continue
        walk = walk_from(node, claimed)
        finding = templates.search(walk) if walk else recognize_lrn(node) or recognize_clip(node)
        if finding is None:
            continue
        if finding.refusal:
            # A look-alike that works on weights alone is folded away by any runtime, and not worth a word.
            if not node.result.from_weights:
                findings.append(finding)
        elif claimed.isdisjoint(finding.nodes):
            claimed.update(finding.nodes)
            findings.append(finding)
    return findings
