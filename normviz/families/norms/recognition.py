"""From a graph to findings. Nothing here changes the graph, or knows what the findings are wanted for."""

import heapq
from collections.abc import Iterable
from dataclasses import replace

from normviz.families.norms.clip import recognize_clip
from normviz.families.norms.convs import recognize_convs
from normviz.families.norms.hazards import Hazards
from normviz.families.norms.lrn import recognize_lrn
from normviz.families.norms.meaning import Kind
from normviz.families.norms.norm_ops import recognize_norm_op
from normviz.families.norms.statistics.anchors import Walk, walk_from
from normviz.families.norms.statistics.reuse import Templates
from normviz.families.norms.statistics.search import search
from normviz.families.rules.rule import Rule
from normviz.families.rules.search import recognize_rule
from normviz.files.weights import Weights
from normviz.graph.index import Node, Scope
from normviz.rewrite.finding import Code, Finding, Refusal


def recognize(main: Scope, weights: Weights, rules: Iterable[Rule] = ()) -> list[Finding]:
    """The chains, the norm ops that are part of none, the Convs beside either, and what rules find, in graph order."""
    chains = _chains(main)
    claimed = {node for finding in chains if not finding.refusal for node in finding.nodes}
    norms = list(filter(None, (recognize_norm_op(node) for node in main.walk() if node not in claimed)))
    hazards = Hazards(main, [*chains, *norms])
    chains, norms = list(map(hazards.noted_on, chains)), list(map(hazards.noted_on, norms))
    convs = [conv for conv in recognize_convs(main, [*chains, *norms]) if conv.anchor not in claimed]
    by_rules = [finding for rule in rules for finding in recognize_rule(main, weights, rule)]
    places = {node: place for place, node in enumerate(main.walk())}

    def place(finding: Finding) -> int:
        return places[finding.anchor]

    return list(heapq.merge(chains, sorted([*norms, *convs, *by_rules], key=place), key=place))


def _chains(main: Scope) -> list[Finding]:
    """Every chain that is, or is near, a norm: in graph order, and with no live node in two of the proofs."""
    findings: list[Finding] = []
    claimed: dict[Node, Finding] = {}
    templates = Templates()
    for node in main.walk():
        if not node.result.is_data or (node in claimed and claimed[node].kind != Kind.CLIP):
            continue
        walk = walk_from(node, claimed)
        finding = templates.search(walk) if walk else recognize_lrn(node) or recognize_clip(node)
        if finding and not claimed.keys().isdisjoint(finding.nodes) and (node in claimed or not finding.refusal):
            finding = replace(_clear_of(claimed, finding, walk), is_numbered_last=True)
        # A look-alike that works on weights alone is folded away by any runtime, and not worth a word.
        if finding is None or (finding.refusal and node.result.from_weights):
            continue
        findings.append(finding)
        if not finding.refusal:
            claimed |= dict.fromkeys(_own_nodes(finding), finding)
    return [finding for finding in findings if not _is_covered(finding, claimed)]


def _own_nodes(finding: Finding) -> list[Node]:
    """A dead reader goes with any chain that it reads, so several may list it."""
    dead = finding.scope.dead
    return [node for node in finding.nodes if node not in dead or finding.end in dead]


def _clear_of(claimed: dict[Node, Finding], finding: Finding, walk: Walk | None) -> Finding:
    """For a finding that shares a node with an earlier one: a shorter proof, or else a refusal."""
    if walk and (shorter := search(walk, taken=claimed.keys())) and not shorter.refusal:
        return shorter
    shared = next(node for node in finding.nodes if node in claimed)
    other = claimed[shared]
    reason = f"{shared} is also part of the {other.kind} around {other.anchor}, and only one of them can replace it."
    return Finding.refused(
        finding.kind, finding.anchor, finding.x, finding.nodes, Refusal(Code.OVERLAP, shared, reason)
    )


def _is_covered(finding: Finding, claimed: dict[Node, Finding]) -> bool:
    """In Max, Min, Max, Min the middle two are a Clip too, but the outer pairs leave nothing of it."""
    is_overlap = finding.refusal is not None and finding.refusal.code == Code.OVERLAP
    return is_overlap and finding.anchor in claimed and finding.end in claimed
