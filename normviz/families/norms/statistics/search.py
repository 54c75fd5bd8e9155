"""Try each input and each end around an anchor, and keep the best proof or the most helpful refusal."""

from collections.abc import Container, Set

from normviz.families.norms import refusals
from normviz.families.norms.codes import NormCode
from normviz.families.norms.meaning import Kind, Meaning
from normviz.families.norms.norm import Norm
from normviz.families.norms.statistics.anchors import NATIVE, Walk
from normviz.families.norms.statistics.arrangements import Preference, without_scale
from normviz.families.norms.statistics.diagnosis import diagnose
from normviz.families.norms.statistics.meanings import meanings
from normviz.families.norms.statistics.ranking import Rank, rank
from normviz.families.norms.statistics.side_outputs import with_side_outputs
from normviz.families.norms.statistics.trace import ChainEnd, Trace, trace_from
from normviz.files.weights import Array
from normviz.graph.index import Node
from normviz.rewrite.reasons import require_removable
from normviz.rewrite.refusal import Refusal

_LARGEST_FLOOR = 1e-3
"""The largest floor of an L1 or L2 norm that counts as a guard against zero, and not as part of the function."""


def search(walk: Walk, opaque: Container[str] = (), taken: Set[Node] = frozenset()) -> Norm | None:
    """The best proof around the walk's anchor, or else a look-alike, or None if the nodes are not meant as a norm.

    The proof holds for any values of the constants in `opaque`, and leaves the nodes in `taken` alone.
    """
    proofs: dict[Norm, Rank] = {}
    flaws: list[tuple[str, Refusal]] = []
    for position, dominator in enumerate(walk.dominators):
        if dominator.rescaled and proofs:
            break
        try:
            proofs |= _prove(walk, trace_from(dominator.name, walk.anchor, opaque))
        except Refusal as refusal:
            if _is_meant_as_input(walk, position):
                flaws.append((dominator.name, refusal))
                # For a flawed LayerNorm, the refusal is of more use than an approximate L2 norm of its centred input.
                proofs = {finding: place for finding, place in proofs.items() if finding.kind != Kind.LP}
    if free := [finding for finding in proofs if taken.isdisjoint(finding.nodes)]:
        return min(free, key=proofs.__getitem__)
    return _look_alike(walk, flaws)


def _is_meant_as_input(walk: Walk, position: int) -> bool:
    """Whether a chain without a flaw would begin at this dominator, which is before its centring or first Reshape."""
    dominator = walk.dominators[position]
    if walk.anchor.op in NATIVE:
        return dominator.reshaped
    return position == 0 or (dominator.centred and not any(nearer.rescaled for nearer in walk.dominators[:position]))


def _look_alike(walk: Walk, flaws: list[tuple[str, Refusal]]) -> Norm | None:
    anchor = walk.anchor
    if not flaws or anchor.op in (Kind.LAYER, Kind.GROUP) or not walk.divides_its_input:
        return None
    x, refusal = flaws[0] if anchor.op in NATIVE else flaws[-1]
    source = anchor.scope.producers.get(x)
    nodes = [node for node in (*walk.behind, *walk.onward) if source is None or node.order > source.order]
    return Norm.look_alike(walk.likely_kind, anchor, x, nodes, refusal)


def _prove(walk: Walk, trace: Trace) -> dict[Norm, Rank]:
    """Every proof that starts at the trace's input, with its rank.

    If there is none, this raises the `Refusal` that says why, unless the nodes were never meant as one norm.
    """
    prover = _Prover(trace)
    for end in trace.ends:
        prover.consider(end)
    # A scale that does not fit the op usually stays outside the fold. One before the division must move behind the op.
    if trace.ends and not prover.proofs:
        first = trace.ends[0]
        if bare := without_scale(first.normalized, first.layout, trace.interpreter.factors):
            prover.consider(ChainEnd(first.node, first.layout, bare[0]), gain=bare[1])
    if not prover.proofs and (refusal := prover.refusal or diagnose(walk, trace)):
        raise refusal
    return prover.proofs


class _Prover:
    """Collects the proofs of one trace, end by end."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.proofs: dict[Norm, Rank] = {}
        self.refusal: Refusal | None = None
        """The first refusal that any of the ends met with."""
        self._has_constant_scale = False

    def consider(self, end: ChainEnd, gain: Array | None = None) -> None:
        options = list(meanings(self.trace, end, gain))
        if self._has_constant_scale:  # Do not include one more Mul or Add if that makes a constant scale computed.
            options = [(meaning, preference) for meaning, preference in options if not meaning.tensors]
        per_channel = next((meaning for meaning, _ in options if meaning.kind == Kind.INSTANCE), None)
        for meaning, preference in options:
            if not self._is_more_than_its_anchor(meaning, preference, end):
                continue
            other = None if meaning.kind == Kind.INSTANCE else per_channel
            finding = Norm.proved(self.trace.anchor, self.trace.interpreter.x, end.node, meaning, other)
            finding = with_side_outputs(finding, self.trace, end)
            try:
                _require_small_floor(finding)
                refusals.require_storable(finding, meaning.attributes)
                require_removable(finding)
            except Refusal as refusal:
                self.refusal = self.refusal or refusal
            else:
                self.proofs[finding] = rank(finding, preference, self.trace, end)
                self._has_constant_scale |= not meaning.tensors and end.normalized.scale.scalar is None

    def _is_more_than_its_anchor(self, meaning: Meaning, preference: Preference, end: ChainEnd) -> bool:
        """Whether the meaning is worth a finding, given what the anchor computes by itself.

        A native op is part of a norm of another kind only together with Reshapes on both sides.
        """
        trace, anchor = self.trace, self.trace.anchor
        if anchor.op not in NATIVE:
            return anchor.op != Kind.GROUP or meaning.kind == Kind.GROUP
        is_between_reshapes = trace.reshapes_between(None, anchor) and trace.reshapes_between(anchor, end.node)
        if meaning.kind == anchor.op or not is_between_reshapes:
            return False
        is_split, is_bare = preference == Preference.SPLIT_CHANNELS, not (meaning.before or meaning.after)
        return (is_split and is_bare) if anchor.op == Kind.LAYER else (is_split or is_bare)


def _require_small_floor(finding: Norm) -> None:
    if (floor := finding.meaning.floor) > _LARGEST_FLOOR:
        reason = f"The norm that {finding.end} divides by is kept above {floor:.3g}, and LpNormalization has no floor."
        raise Refusal(NormCode.FLOOR, finding.end, f"{reason} Ordinary inputs would give other results.")
