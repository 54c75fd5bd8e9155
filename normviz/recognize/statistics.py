"""Recognize the norms that divide by a statistic: group, layer, RMS, instance and Lp."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, field, replace
from functools import partial

from normviz.graph.facts import FLOATS, type_name
from normviz.graph.index import Node
from normviz.graph.sizes import Unknown, describe
from normviz.recognize import refusals
from normviz.recognize.explain import explain_reading
from normviz.recognize.finding import Code, Explanation, Kind, LookAlike, Norm, Refusal
from normviz.recognize.forms import Preference, without_scale
from normviz.recognize.interpreter import algebra
from normviz.recognize.interpreter.algebra import Normalized
from normviz.recognize.interpreter.interpreter import Reading, Value
from normviz.recognize.interpreter.layout import Layout, flat, shape_of, with_factors
from normviz.recognize.interpreter.ops import ARITHMETIC, rule_for
from normviz.recognize.proposals import Proposal, annotated, propose, reshapes_between
from normviz.recognize.starts import NATIVE, Start, only_moves, stands_alone, start_at

LARGEST_FLOOR = 1e-3
"""Above this, the floor of an L1 or L2 norm is part of the function and not a guard against zero."""

_MAX_ENDS = 32
_MAX_RANK = 16


@dataclass
class _Attempt:
    """The result of reading the chain from one candidate input."""

    proposals: list[tuple[Proposal, Normalized]] = field(default_factory=list)
    refusal: Refusal | None = None
    reading: Reading | None = None

    def consider(self, proposals: Iterable[Proposal], normalized: Normalized) -> None:
        settled = any(p.is_constant and n.scale.scalar is None for p, n in self.proposals)
        for proposal in proposals:
            # Constant weights are worth more than one further Mul or Add that would make them computed.
            if (settled and not proposal.is_constant) or not _is_progress(proposal):
                continue
            try:
                _require_small_floor(normalized, proposal.norm.end)
                refusals.require_removable(proposal.norm)
            except Refusal as refusal:
                self.refusal = self.refusal or refusal
            else:
                self.proposals.append((proposal, normalized))


def recognize_statistics(anchor: Node, claimed: Container[Node]) -> Norm | LookAlike | None:
    if (start := start_at(anchor, claimed)) is None:
        return None
    proposals: list[tuple[Proposal, Normalized]] = []
    explained: tuple[str, Refusal, Reading | None] | None = None
    near = True
    for position, candidate in enumerate(start.candidates):
        if candidate.rescaled and proposals:
            break
        attempt = _attempt(start, candidate.name)
        proposals += attempt.proposals
        # The telling refusal is that of the chain as it was meant: with its centring, or with its first Reshape.
        near &= not candidate.rescaled
        meant = candidate.reshaped if anchor.op in NATIVE else not position or (near and candidate.centred)
        if attempt.refusal and meant and not (anchor.op in NATIVE and explained):
            explained = candidate.name, attempt.refusal, attempt.reading
            if position:  # a LayerNorm with a flaw is not helped by an approximate L2 norm of its centred input
                proposals = [pair for pair in proposals if pair[0].norm.kind != Kind.LP]
    if proposals:
        return _best(proposals)
    if explained is None or anchor.op in (Kind.LAYER, Kind.GROUP) or not start.divides_its_input:
        return None
    x, refusal, reading = explained
    first = anchor.scope.producers[x].order if x in anchor.scope.producers else -1
    nodes = {node for node in (*start.walked, *start.onward) if node.order > first}
    explain = partial(explain_reading, reading, None) if reading else Explanation
    return LookAlike(start.likely_kind, anchor, x, sorted(nodes, key=lambda node: node.order), refusal, explain)


def _best(proposals: list[tuple[Proposal, Normalized]]) -> Norm:
    best, normalized = max(proposals, key=lambda pair: pair[0].merit)
    norm = annotated(best, normalized.spread)
    twins = (p for p, _ in proposals if (p.norm.kind, p.norm.x, p.norm.end) == (Kind.INSTANCE, norm.x, norm.end))
    twin = next(twins, None) if norm.kind != Kind.INSTANCE else None
    return replace(norm, fallback=annotated(twin, normalized.spread)) if twin else norm


def _attempt(start: Start, x: str) -> _Attempt:
    fact = start.anchor.scope.fact(x)
    if fact.shape is None:
        return _Attempt(refusal=refusals.unknown_shape(start.anchor, x))
    if len(fact.shape) > _MAX_RANK:
        return _Attempt(refusal=Refusal(Code.LAYOUT, start.anchor, f"'{x}' has more than {_MAX_RANK} dimensions."))
    if not fact.dtype:
        reason = f"The type of '{x}' is not known. Name it in shapes=, and it takes that of the chain's constants."
        return _Attempt(refusal=Refusal(Code.UNKNOWN_SHAPE, start.anchor, reason))
    if fact.dtype not in FLOATS:
        reason = f"'{x}' is of {type_name(fact.dtype)}, and the native ops take floating point only."
        return _Attempt(refusal=Refusal(Code.PRECISION, start.anchor, reason))
    return with_factors(fact.shape, partial(_read, start, x))


def _read(start: Start, x: str, layout: Layout) -> _Attempt:
    anchor = start.anchor
    reading = Reading(anchor.scope, x, layout, rule_for)
    ends, refusals = _find_ends(reading, anchor)
    attempt = _Attempt(reading=reading)
    for end, value, normalized in ends:
        attempt.consider(propose(reading, anchor, end, value, normalized), normalized)
    # A scale that does not fit usually stays where it is. One that comes before the division must move behind the op.
    if ends and not attempt.proposals:
        end, value, normalized = ends[0]
        if bare := without_scale(normalized, value.layout, reading.factors):
            attempt.consider(propose(reading, anchor, end, value, *bare), normalized)
    if not attempt.proposals and not attempt.refusal:
        attempt.refusal = _explain(start, reading, ends, refusals)
    return attempt


def _find_ends(reading: Reading, anchor: Node) -> tuple[list[tuple[Node, Value, Normalized]], list[Refusal]]:
    """Follow the anchor's result forward, and collect the tensors that read as a norm."""
    ends: list[tuple[Node, Value, Normalized]] = []
    refusals = []
    queue = [(anchor, False)]
    for node, past_a_norm in queue:
        try:
            value = reading.value(node.output)
        except Refusal as refusal:
            refusals.append(refusal)
            continue
        try:
            normalized = value and algebra.normalized(value.polynomial, node)
        except Refusal as refusal:
            refusals.append(refusal)  # not yet the end: Keras takes the mean off after it has divided
            normalized = None
        if value and normalized:
            ends.append((node, value, normalized))
        if value and (normalized or not past_a_norm) and not stands_alone(node):
            seen = {queued for queued, _ in queue}
            readers = [r for r in node.scope.readers.get(node.output, ()) if _may_continue(r, anchor)]
            queue += [(reader, bool(normalized)) for reader in readers if reader not in seen][: _MAX_ENDS - len(queue)]
    return sorted(ends, key=lambda end: end[0].order), refusals


def _may_continue(node: Node, anchor: Node) -> bool:
    # The target ort-cpu writes γ and β as a BatchNormalization; one after any other chain is a layer of its own.
    return node.op in ARITHMETIC or only_moves(node) or (node.op, anchor.op) == ("BatchNormalization", Kind.LAYER)


def _is_progress(proposal: Proposal) -> bool:
    """A native op is replaced only by another, and only together with the Reshapes around it."""
    norm = proposal.norm
    if norm.anchor.op not in NATIVE:
        return norm.anchor.op != Kind.GROUP or norm.kind == Kind.GROUP
    if norm.kind == norm.anchor.op or not all(
        reshapes_between(proposal.reading, *stretch) for stretch in ((None, norm.anchor), (norm.anchor, norm.end))
    ):
        return False
    is_split = proposal.form.preference == Preference.SPLIT_CHANNELS
    if norm.anchor.op == "LayerNormalization":
        return is_split and not norm.before and not norm.after
    return is_split or not (norm.before or norm.after)


def _require_small_floor(normalized: Normalized, end: Node) -> None:
    if (floor := normalized.spread.floor) > LARGEST_FLOOR:
        reason = f"The norm that {end} divides by is kept above {floor:.3g}, and LpNormalization has no floor."
        raise Refusal(Code.FLOOR, end, f"{reason} Ordinary inputs would give other results.")


def _explain(
    start: Start, reading: Reading, ends: list[tuple[Node, Value, Normalized]], refusals: list[Refusal]
) -> Refusal | None:
    """Why no tensor after the anchor can be the output of a native op."""
    anchor, x = start.anchor, reading.x
    last = start.onward[-1] if start.onward else anchor
    if (not ends or anchor.op in NATIVE) and (on_the_way := [r for r in refusals if r.node.order <= last.order]):
        return on_the_way[0]
    if not ends:
        reason = f"{last} divides another tensor than '{x}', whose statistics were taken."
        return Refusal(Code.NUMERATOR, last, reason)
    end, value, normalized = next((e for e in ends if e[0] is last), ends[0])
    shapes = f"{describe(shape_of(value.layout))} where '{x}' is {describe(shape_of(reading.layout))}"
    if flat(value.layout) != flat(reading.layout):
        return Refusal(Code.LAYOUT, end, f"{end} gives the elements in another order: {shapes}.")
    if anchor.op in NATIVE and len(anchor.result.shape or ()) != 3:
        return None  # an InstanceNorm that happens to stand between Reshapes
    axes = sorted({factor.axis for factor in normalized.spread.group})
    if not axes:
        return Refusal(Code.LAYOUT, anchor, f"{anchor} takes its statistics over one element only.")
    if 0 in axes:
        reason = f"{anchor} takes its statistics over the axes {axes} of '{x}', so they are pooled over the batch."
        return Refusal(Code.BATCH_POOLED, anchor, reason)
    is_lp = normalized.spread.is_lp
    if is_lp and normalized.spread.group not in map(frozenset, reading.layout):
        reason = (
            f"{Kind.LP} takes one whole axis, but the norm of {anchor} covers several axes of '{x}', or part of one."
        )
        return Refusal(Code.LAYOUT, anchor, reason)
    if anchor.op in NATIVE or value.layout != reading.layout:
        return Refusal(Code.LAYOUT, end, f"No native op has these groups and gives what {end} does: {shapes}.")
    if any(isinstance(atom, Unknown) for atoms in normalized.scale.terms for atom, _ in atoms) and not is_lp:
        reason = f"The scale of {end} changes with a dynamic size of '{x}'. If that is fixed, give it with shapes=."
        return Refusal(Code.UNKNOWN_SHAPE, end, reason)
    reason = f"The scale or bias of {end} does not fit the native op, and no tensor before it is the bare norm."
    return Refusal(Code.BROADCAST, end, f"{reason} Apply them after the division.")
