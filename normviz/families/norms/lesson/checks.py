"""What was checked of a finding and holds, with the values. No numbers pass through anything here."""

from collections.abc import Iterator

from normviz.families.norms.interpreter.algebra import Spread
from normviz.families.norms.lesson.meanings import interpreter_of, spread_of
from normviz.families.norms.meaning import Kind, Meaning
from normviz.graph.layout import Layout, size_of
from normviz.graph.sizes import describe
from normviz.render.lesson.formula import axes_text
from normviz.render.numbers import counted, short
from normviz.rewrite.finding import Finding


def checks(finding: Finding) -> Iterator[str]:
    if finding.refusal:
        return
    if finding.rule:
        yield f"The ops, constants and attributes are those of the rule '{finding.rule.name}'."
    elif finding.is_op or (finding.kind == Kind.LRN and finding.is_native):
        yield f"It is one {finding.anchor.proto.op_type} node, so its attributes say what it computes."
    elif finding.kind == Kind.CLIP:
        yield from _of_clip(finding)
    elif finding.kind == Kind.LRN:
        yield from _of_lrn(finding.meaning)
    elif (interpreter := interpreter_of(finding)) and (spread := spread_of(interpreter)):
        yield from _of_statistics(finding.meaning, spread, interpreter.layout)


def _of_clip(finding: Finding) -> Iterator[str]:
    low, high = (bound.terms[0].coefficient for bound in finding.meaning.parameters.values())
    yield f"Each bound is one constant number, and neither is NaN: {low:g} and {high:g}."
    yield "Neither bound has more dimensions than the input, so the shape stays."
    if finding.anchor.op == "Min":
        yield "The bounds do not cross, so their order is no matter."
    else:
        yield f"{finding.anchor.op} comes first, as the lower bound does in Clip."


def _of_lrn(meaning: Meaning) -> Iterator[str]:
    size, bias, alpha, beta = (meaning.attributes[name] for name in ("size", "bias", "alpha", "beta"))
    yield f"The window runs along the channels alone, and spans {size} of them."
    yield f"It is padded with zeros as LRN's is, by {(size - 1) // 2} before and {size // 2} after, and they count."
    yield f"The rest is (k + α · mean)^p with constants: k = {bias:.4g}, α = {alpha:.4g}, p = {beta:.4g}."


def _of_statistics(meaning: Meaning, spread: Spread, layout: Layout) -> Iterator[str]:
    touched = sorted({factor.axis for factor in spread.group})
    whole = tuple(axis for axis in touched if spread.group.issuperset(layout[axis]))
    parts = [f"a part of axis {axis}" for axis in touched if axis not in whole]
    axes = " and ".join([axes_text(whole), *parts] if whole else parts)
    taken = "The mean and the variance are" if spread.centred else "The statistic is"
    count = counted(size, "element") if isinstance(size := size_of(spread.group), int) else "elements"
    yield f"{taken} taken over one and the same group of {count}, along {axes} of the input."
    if meaning.kind == Kind.GROUP:
        yield _of_channels(int(meaning.attributes["num_groups"]), *meaning.parameters["scale"].shape)
    if meaning.kind != Kind.LP:
        yield f"Epsilon is one constant under the root: {short(spread.epsilon, 3)}."
        shape = describe(meaning.parameters["scale"].shape)
        yield f"The scale and bias change only along axes that the op scales, and fit its shape {shape}."
    yield "Every element ends where it began, for all the sizes that the model allows."
    yield "Nothing outside needs a tensor that the fold removes."


def _of_channels(groups: int, channels: int) -> str:
    if groups == channels:
        return "Each channel is a group of its own, for each sample."
    if groups == 1:
        return f"All {channels} channels are one group, for each sample."
    return f"The {channels} channels fall into {groups} groups of {channels // groups} neighbours, for each sample."
