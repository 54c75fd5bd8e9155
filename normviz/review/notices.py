"""Sentences that tell the user what to know about the model that a snapshot would save."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from normviz.families.changes.form import Theirs
from normviz.files.schemas import schema_at
from normviz.graph.index import Node
from normviz.graph.quantization import is_quantized
from normviz.measure.comparing.evidence import Evidence
from normviz.providers.own_ops import owner_of
from normviz.render.diff import DiffView
from normviz.render.numbers import counted
from normviz.render.verdicts import verdict
from normviz.review.conditions import Conditions
from normviz.review.plan import Plan
from normviz.rewrite.rewriter import raised_opset
from normviz.targets.support import Support, support_at, support_for

if TYPE_CHECKING:
    from normviz.review.snapshot import Snapshot

_MAX_NAMED = 3
_KEPT = "They apply again if you go back to the earlier settings."


def of_settings(plan: Plan) -> list[str]:
    return [*_of_max_opset(plan), *_of_swapped_models(plan)]


def of_changes(plan: Plan) -> list[str]:
    """Sentences on how a second model differs in what is no match: its interface and its opsets, or not at all."""
    if plan.changes is None:
        return []
    view = DiffView(plan.changes)
    return [*([] if plan.changes.regions else [view.headline]), *(f"{sentence}." for sentence in view.declared)]


def of_new_settings(earlier: Snapshot, later: Snapshot) -> list[str]:
    """A sentence on the accepted folds that a change of settings has given another form or left unfolded, if any."""
    names = {form.finding.end.output: form.name for form in later.accepted.values()}
    has_other_changes = later.plan.changes is not earlier.plan.changes
    folds = (each for each in earlier.accepted.values() if not (has_other_changes and isinstance(each, Theirs)))
    fates = [(form.name, names.get(form.finding.end.output)) for form in folds]
    counts = Counter(new for old, new in fates if new != old)
    parts = [f"{count:,} now as {name}" if name else f"{count:,} left unfolded" for name, count in counts.items()]
    return [f"Of your {counted(len(fates), 'accepted fold')}: {', '.join(parts)}. {_KEPT}"] if parts else []


def of_result(snapshot: Snapshot) -> list[str]:
    return [*_of_vendor_ops(snapshot), *_of_families(snapshot)]


def of_outlook(snapshot: Snapshot) -> list[str]:
    """Sentences on what would block saving or stay unconverted, even with the open folds that lowering needs."""
    open_forms = (
        form
        for key, form in snapshot.forms.items()
        if form and snapshot.statuses[key] == "open" and form.finding.is_local
    )
    needed = [form.finding for form in open_forms if snapshot.rewriter.cannot_stay(form.finding)]
    choices = snapshot.plan.by_finding
    later = snapshot.changed({finding: choices[finding].decision("accepted") for finding in needed})
    pending = f"To reach opset {snapshot.plan.lowered_to}, {counted(len(needed), 'open fold')} must be accepted."
    return [*of_obstacles(later), *([pending] if needed else []), *_of_vendor_ops(later)]


def of_other_families(plan: Plan) -> list[str]:
    """One sentence on the folds that the families which were not chosen would take, if there are any."""
    matches = plan.of_other_families.by_id.values()
    counts = Counter(each.family.name for each in matches if (form := each.named(None)) and form.is_proved)
    listed = ", ".join(f"{name}: {count:,}" for name, count in counts.items())
    return [f"--families all would make {counted(counts.total(), 'more fold')} ({listed})."] if counts else []


def of_obstacles(snapshot: Snapshot) -> list[str]:
    """Sentences on why the model cannot be lowered with these decisions. Nodes with the same fault share one."""
    alike: dict[tuple[str, str], list[Node]] = {}
    for node, why in snapshot.rewriter.obstacles(snapshot.accepted.values()).items():
        alike.setdefault((node.op, f"{why}.{_way_out(snapshot, node)}"), []).append(node)
    sentences = [
        f"{first}{f' and {len(others):,} more like it' if others else ''} cannot be lowered to opset "
        f"{snapshot.plan.lowered_to}: {why}"
        for (_, why), (first, *others) in alike.items()
    ]
    rest = sum(map(len, list(alike.values())[_MAX_NAMED:]))
    return sentences[:_MAX_NAMED] + ([f"Nor can {counted(rest, 'further node')}."] if rest else [])


def of_failed(measured: tuple[Evidence, Conditions] | None) -> list[str]:
    """A warning for a model that is saved although this comparison did not pass. For None the list is empty."""
    if measured is None:
        return []
    found, conditions = measured
    return [f"{found.subject} did not pass on {conditions}. {verdict(found)}."]


def runtime_needs(snapshot: Snapshot) -> list[Support]:
    """What runtimes need in order to run the ops that the accepted forms write, and the opset that they bring."""
    rewriter, forms = snapshot.rewriter, snapshot.accepted.values()
    specimens = {form.likeness: form for form in forms}.values()
    raised = raised_opset(forms)
    needs = [need for form in specimens for need in support_for(form, rewriter.specimen(form, raised))]
    if (opset := rewriter.opset_with(forms)) > rewriter.main.opset:
        needs += support_at(opset, rewriter.main.opset, rewriter.loaded.ops)
    is_bound = any(form.provider for form in forms)  # Only ONNX Runtime has the ops that such a form writes.
    return [need for need in dict.fromkeys(needs) if need.runtime == "ONNX Runtime" or not is_bound]


def _of_vendor_ops(snapshot: Snapshot) -> Iterator[str]:
    """A sentence on the non-standard ops that stay although the target should leave none, or cannot run them."""
    target, rewriter = snapshot.target, snapshot.rewriter
    if target.provider == "cuda":
        return
    unwanted = filter(_is_foreign if target.lowers else owner_of, rewriter.main.walk())
    counts = Counter(node.op for node in rewriter.survivors(unwanted, snapshot.accepted.values()))
    nodes, listed = counted(counts.total(), "node"), ", ".join(f"{op} ({n:,})" for op, n in sorted(counts.items()))
    if counts and target.lowers:
        yield f"{nodes} outside standard ONNX will stay: {listed}."
    elif counts:
        yield f"The model has {nodes} that only CUDA runs: {listed}. The target 'portable' makes standard ops of those."


def _of_families(snapshot: Snapshot) -> Iterator[str]:
    rewriter, accepted = snapshot.rewriter, snapshot.accepted.values()
    for family in rewriter.families:
        yield from family.remarks([form for form in accepted if rewriter.family_of[form.finding] is family])


def _is_foreign(node: Node) -> bool:
    is_standard = node.proto.domain == "ai.onnx.ml" or schema_at(node.op, node.scope.opset) is not None
    return not is_standard and node.function not in node.scope.functions


def _way_out(snapshot: Snapshot, node: Node) -> str:
    if node.scope.main is not snapshot.rewriter.main:
        return " It lies in a function that nothing calls: remove that."
    if (choices := snapshot.plan.containing(node)) is None:
        if other := snapshot.plan.of_other_families.containing(node):
            return f" The family '{other.family.name}' rewrites such nodes: add it to families=, or --families."
        is_norm = node.op in ("GroupNormalization", "LayerNormalization", "RMSNormalization")
        return " To spell it out, normviz needs the type and shape of its input: give shapes=." if is_norm else ""
    if refusal := snapshot.refusal(choices):
        return f" Its match does not fold. {refusal.reason}"
    return " Accept the match of each such node."


def _of_max_opset(plan: Plan) -> Iterator[str]:
    present = plan.rewriter.main.opset
    if not plan.target.lowers and plan.max_opset is not None and plan.max_opset < present:
        yield (
            f"The model has opset {present}, and the target '{plan.target.name}' keeps that although max_opset is "
            f"{plan.max_opset}. The target 'portable' lowers it."
        )


def _of_swapped_models(plan: Plan) -> Iterator[str]:
    if changes := plan.changes:
        first, second = (any(map(is_quantized, each.main.walk())) for each in (changes.first, changes.second))
        if first and not second:
            yield (
                f"{changes.first.model.name} is quantized and {changes.second.model.name} is not, so errors are "
                "measured against the quantized model. To choose what to quantize, give the two the other way round."
            )
