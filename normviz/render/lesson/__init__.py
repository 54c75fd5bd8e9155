"""A finding explained step by step, with a tiny tensor that passes through it. docs/lesson.md gives the tour."""

from normviz.render.lesson.chain import chain_of
from normviz.render.lesson.formula import Count
from normviz.rewrite.finding import Finding


def symbols(finding: Finding) -> dict[str, str]:
    """The symbol that each constant has in the lesson's formulas, such as γ."""
    if finding.rule:
        return {tensor: name for name, tensor in finding.binding.tensors.items()} if finding.binding else {}
    found: dict[str, str] = {}
    for operand in chain_of(finding, None, {}).operands:
        if operand.tensor:
            is_reciprocal = isinstance(operand, Count) and operand.is_reciprocal
            found.setdefault(operand.tensor, f"1/{operand.symbol}" if is_reciprocal else operand.symbol)
    return found
