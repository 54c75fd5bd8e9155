"""The last page of a match that does not fold: why, whether the results would part, and what to do."""

from collections.abc import Iterator
from dataclasses import replace

from markupsafe import Markup

from normviz.families.norms.lesson.parting import APART, OTHER_FUNCTIONS, parting
from normviz.families.norms.meaning import Kind
from normviz.graph.sizes import quotient
from normviz.render.lesson.example import Example
from normviz.render.lesson.grids import grid, side_by_side
from normviz.render.lesson.page import Page, content, numbers, paragraph
from normviz.render.markup import tag
from normviz.render.words import short_name
from normviz.rewrite.finding import Code, Finding, Refusal

_FIT_THRICE = 27  # numbers; a larger input is left out, since the first page has it
_KEEP = "Keep the chain, since the model was trained with it."
_ADVICE = {
    Code.UNKNOWN_SHAPE: "Give the shape with shapes=, or export the model with fixed sizes.",
    Code.NOT_CONSTANT: "Export the model with that value as a constant.",
    Code.BATCH_POOLED: "If the batch is always 1, say so with shapes=. If not, keep the chain.",
    Code.LAYOUT: f"{_KEEP} If it was meant as a norm, check its Reshapes and Transposes in the source.",
    Code.BROADCAST: "Keep the chain. If the shapes meet by accident, mend that in the source and export again.",
    Code.AXES_DIFFER: f"{_KEEP} If that is a slip, give both statistics the same axes and train again.",
    Code.STATISTIC: f"{_KEEP} No native op takes this statistic.",
    Code.NUMERATOR: f"{_KEEP} If that is a slip, mend it in the source and train again.",
    Code.EPSILON: f"{_KEEP} Or put one constant epsilon under the root in the source, and check the accuracy.",
    Code.FLOOR: f"{_KEEP} Or use the framework's own layer in the source, and check the accuracy.",
    Code.PRECISION: "Keep the chain, or export the model with all of it in one floating-point type.",
    Code.QUANTIZED: "Fold the model as it was before quantization, and quantize the result.",
    Code.FOREIGN_OP: f"{_KEEP} No native op has a place for that node.",
    Code.SHARED_TENSOR: "If nothing needs that tensor, remove its reader or the output, and load the model again.",
    Code.WINDOW: f"{_KEEP} LRN places its window differently. With an odd size, PyTorch's is the same.",
    Code.BOUNDS: "Keep the chain, or give it one lower bound and one higher upper bound, each a number.",
    Code.RUNTIME: "Keep the chain, unless the reason names a way around the runtime's limit.",
    Code.LARGE_MEAN: "Keep the chain. If your inputs give this norm no large mean, name the form, and verify on them.",
    Code.SLOWER: 'Keep the chain for this runtime. For a smaller graph all the same, use target="standard".',
    Code.MAX_OPSET: "Raise max_opset, or choose a form that needs less.",
    Code.OPSET_CONVERSION: "Do as the reason says, or choose a form that needs no higher opset.",
    Code.OVERLAP: "Only one of the two can fold. If you accepted the other, reopen it to take this one.",
    Code.CONSTANT_INPUT: "Leave it. To fold it all the same, choose its form.",
    Code.INVALID: "Keep the chain, and report this: it is a fault in the form.",
    Code.AT_ITS_BEST: "Nothing. To write it in another way all the same, choose a form.",
}


def refused(finding: Finding, refusal: Refusal, example: Example | None) -> Page:
    reason = paragraph(f"✕ {refusal.reason}", style="nv-aside nv-bad")
    if not refusal.is_fault:
        reason = paragraph(refusal.reason, style="nv-aside")
    advice = paragraph(tag("b", "What to do: "), _ADVICE[refusal.code])
    nodes = (refusal.node,) if refusal.is_fault else finding.nodes
    title = "Why not" if refusal.is_fault else "As it is"
    return Page(title, content([reason, *_evidence(finding, refusal, example), advice]), nodes)


def _evidence(finding: Finding, refusal: Refusal, example: Example | None) -> Iterator[Markup]:
    if refusal.code == Code.LAYOUT and _cuts_channels(finding):
        yield paragraph(f"There is no result to compare with: {Kind.GROUP} takes only groups of whole channels.")
        if example:
            yield numbers("Groups that cut through channels", [grid(example, example.chain.input)])
    elif finding.refusal and example and (found := parting(example, refusal)):
        x, of_chain, of_op = side_by_side(found.example, found.other, short_name(finding.kind), APART)
        grids = [*([x] if found.remark or x.values.size <= _FIT_THRICE else []), of_chain]
        how = "Even the shapes differ." if of_op.framed is None else "They part in the outlined cells."
        yield paragraph(f"The tempting op is {found.op}. {found.remark} {how}")
        yield numbers("The chain and the op", [*grids, replace(of_op, groups=found.groups)])
    elif refusal.is_fault:
        yield paragraph(_without_numbers(finding, refusal))


def _without_numbers(finding: Finding, refusal: Refusal) -> str:
    if not finding.refusal:
        return f"The numbers would not part: these steps are proved to be {finding.kind}. The obstacle is elsewhere."
    if refusal.code in (Code.SHARED_TENSOR, Code.OVERLAP):
        return "The numbers need not part. The obstacle is that the fold could not remove these nodes."
    if refusal.code not in OTHER_FUNCTIONS:
        return f"The numbers need not part. This may well be {finding.kind}, but the file does not prove it."
    return f"The lesson has no small example on which the chain and {finding.kind} part, though there may be one."


def _cuts_channels(finding: Finding) -> bool:
    shape, rows = finding.scope.fact(finding.x).shape or (), finding.anchor.fact(0).shape or ()
    is_grouped = finding.anchor.op == Kind.INSTANCE and len(shape) > 1 and len(rows) > 1
    return is_grouped and quotient(shape[1], rows[1]) is None
