"""Search a model for norms, LRNs and Clips, and for the Convs beside its GroupNorms."""

from normviz.families.norms.clip import Clip, recognize_clip
from normviz.families.norms.convs import recognize_convs
from normviz.families.norms.hazards import with_hazards
from normviz.families.norms.lrn import recognize_lrn
from normviz.families.norms.norm import Norm
from normviz.families.norms.norm_ops import recognize_norm_op
from normviz.families.norms.statistics.anchors import Walk, walk_from
from normviz.families.norms.statistics.reuse import Templates
from normviz.families.norms.statistics.search import search
from normviz.graph.index import Node, Scope
from normviz.graph.loaded import LoadedModel
from normviz.rewrite.finding import Finding
from normviz.rewrite.refusal import Code, Refusal


def recognize(loaded: LoadedModel) -> list[Finding]:
    """All findings of the family: first the chains, then the norm ops outside any proved chain, and the Convs."""
    main = loaded.main
    chains = _chains(main)
    claimed = {node for finding in chains if not finding.refusal for node in finding.nodes}
    ops = list(filter(None, (recognize_norm_op(node) for node in main.walk() if node not in claimed)))
    noted = with_hazards(main, [each for each in (*chains, *ops) if isinstance(each, Norm)])
    convs = [conv for conv in recognize_convs(main, list(noted.values())) if conv.anchor not in claimed]
    single = {each.anchor: each for each in (*ops, *convs)}
    found = [*chains, *filter(None, map(single.get, main.walk() if single else ()))]
    return [noted.get(each, each) for each in found]


def _chains(main: Scope) -> list[Finding]:
    """Find every chain that is or resembles a norm, an LRN or a Clip. No live node lies in two proved chains.

    The ids in stored decisions, such as "block#2", count neither the chains that overlap an earlier one nor the Clips
    with a Relu. So those come last in the list.
    """
    first, last = list[Finding](), list[Finding]()
    claimed: dict[Node, Finding] = {}
    templates = Templates()
    for node in main.walk():
        if not node.result.is_data or (node in claimed and not isinstance(claimed[node], Clip)):
            continue
        walk = walk_from(node, claimed)
        if (found := templates.search(walk) if walk else recognize_lrn(node) or recognize_clip(node)) is None:
            continue
        gives_way = not claimed.keys().isdisjoint(found.nodes) and (node in claimed or not found.refusal)
        finding = _clear_of(claimed, found, walk) if gives_way else found
        # A look-alike that works on weights alone is constant-folded by any runtime, so it is not listed.
        if finding.refusal and node.result.from_weights:
            continue
        (last if gives_way or (isinstance(finding, Clip) and finding.has_relu) else first).append(finding)
        if not finding.refusal:
            claimed |= dict.fromkeys(finding.live_among(finding.nodes), finding)
    return [finding for finding in (*first, *last) if not _is_covered(finding, claimed)]


def _clear_of(claimed: dict[Node, Finding], finding: Finding, walk: Walk | None) -> Finding:
    """What remains of a finding that shares a node with an earlier one: a shorter proof, or else a refusal."""
    if walk and (shorter := search(walk, taken=claimed.keys())) and not shorter.refusal:
        return shorter
    shared = next(node for node in finding.nodes if node in claimed)
    other = claimed[shared]
    reason = f"{shared} is also part of the {other.kind} around {other.anchor}, and only one of them can replace it."
    refusal = Refusal(Code.OVERLAP, shared, reason)
    if isinstance(finding, Norm):
        return Norm.look_alike(finding.kind, finding.anchor, finding.x, finding.nodes, refusal)
    return finding.refused(finding.anchor, finding.x, finding.nodes, refusal)


def _is_covered(finding: Finding, claimed: dict[Node, Finding]) -> bool:
    """Whether a finding that was refused for an overlap begins and ends inside proved findings, and so is dropped.

    In Max, Min, Max, Min the middle two are a Clip too, but the outer pairs leave nothing of it.
    """
    is_overlap = finding.refusal is not None and finding.refusal.code == Code.OVERLAP
    return is_overlap and finding.anchor in claimed and finding.end in claimed
