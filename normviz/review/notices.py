"""What the user should know of the model that a snapshot would save, as sentences."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from normviz.files.schemas import schema_at
from normviz.graph.index import Node
from normviz.recognize.meaning import Kind
from normviz.render.numbers import counted
from normviz.review.plan import Plan
from normviz.targets.support import Support, support_at, support_for

if TYPE_CHECKING:
    from normviz.review.snapshot import Snapshot

_MAX_NAMED = 3


def of_settings(plan: Plan) -> list[str]:
    present = plan.rewriter.main.opset
    if plan.target.lowers or plan.max_opset is None or plan.max_opset >= present:
        return []
    return [
        f"The model has opset {present}, and the target '{plan.target.name}' keeps that although max_opset is "
        f"{plan.max_opset}. The target 'portable' lowers it."
    ]


def of_vendor_ops(snapshot: Snapshot) -> list[str]:
    """Those that stay, under a target that is to leave none."""
    if not snapshot.target.lowers:
        return []
    foreign = filter(_is_foreign, snapshot.rewriter.main.walk())
    counts = Counter(node.op for node in snapshot.rewriter.survivors(foreign, snapshot.accepted.values()))
    listed = ", ".join(f"{op} ({count:,})" for op, count in sorted(counts.items()))
    return [f"{counted(counts.total(), 'node')} outside standard ONNX will stay: {listed}."] if counts else []


def of_obstacles(snapshot: Snapshot) -> list[str]:
    """Why the model cannot be lowered, with these decisions. A fault that several nodes share is told once."""
    alike: dict[tuple[str, str], list[Node]] = {}
    for node, why in snapshot.rewriter.obstacles(snapshot.accepted.values()).items():
        alike.setdefault((node.op, f"{why}.{_way_out(snapshot, node)}"), []).append(node)
    sentences = [
        f"{first}{f' and {len(others):,} more like it' if others else ''} cannot be lowered to opset "
        f"{snapshot.rewriter.ceiling}: {why}"
        for (_, why), (first, *others) in alike.items()
    ]
    rest = sum(map(len, list(alike.values())[_MAX_NAMED:]))
    return sentences[:_MAX_NAMED] + ([f"Nor can {counted(rest, 'further node')}."] if rest else [])


def runtime_needs(snapshot: Snapshot) -> list[Support]:
    """Of the ops that the accepted forms write, and of the opset that they bring."""
    rewriter, forms = snapshot.rewriter, snapshot.accepted.values()
    specimens = {form.likeness: form for form in forms}.values()
    needs = [need for form in specimens for need in support_for(rewriter.specimen(form).nodes)]
    if (opset := rewriter.opset_with(forms)) > rewriter.main.opset:
        needs += support_at(opset, rewriter.main.opset, rewriter.ops)
    return list(dict.fromkeys(needs))


def _is_foreign(node: Node) -> bool:
    return node.function not in node.scope.functions and schema_at(node.op, node.scope.opset) is None


def _way_out(snapshot: Snapshot, node: Node) -> str:
    if (choices := snapshot.plan.containing(node)) is None:
        is_norm = node.op in (Kind.GROUP, Kind.LAYER, Kind.RMS)
        return " To spell it out, normviz needs the type and shape of its input: give shapes=." if is_norm else ""
    if refusal := snapshot.refusal(choices):
        return f" Its match does not fold. {refusal.reason}"
    return " Accept its match."
