"""The lesson of a lower and an upper bound in a row."""

from normviz.recognize.finding import Finding
from normviz.render.lesson.notes import Explanation, Note


def explain(finding: Finding) -> Explanation:
    notes, formula = {}, "x"
    for node in (finding.anchor, finding.end):
        bound, side = ("low", "Raises what is below") if node.op != "Min" else ("high", "Lowers what is above")
        formula = f"max({formula}, 0)" if node.op == "Relu" else f"{node.op.lower()}({formula}, {bound})"
        notes[node.output] = Note(f"{side} the {bound} bound to that bound, one element at a time.", formula)
    if finding.refusal:
        return Explanation(notes)
    low, high = (bound.terms[0].coefficient for bound in finding.meaning.parameters.values())
    is_max_first = finding.anchor.op != "Min"
    conditions = (
        f"Each bound is one constant number, and neither is NaN: {low:g} and {high:g}.",
        "Neither bound has more dimensions than the input, so the shape stays.",
        f"{finding.anchor.op} comes first, as the lower bound does in Clip."
        if is_max_first
        else "The bounds do not cross, so their order is no matter.",
    )
    return Explanation(notes, conditions)


def symbols(finding: Finding) -> dict[str, str]:
    nodes = finding.anchor, finding.end
    return {name: "max" if node.op == "Min" else "min" for node in nodes for name in node.inputs}
