"""A finding explained node by node, for people who want to follow the proof."""

from normviz.recognize.finding import Finding
from normviz.recognize.meaning import Kind
from normviz.render.lesson import clip, lrn, statistics
from normviz.render.lesson.notes import Explanation, Note

_EXPLAIN = {Kind.CLIP: clip.explain, Kind.LRN: lrn.explain}
_SYMBOLS = {Kind.CLIP: clip.symbols, Kind.LRN: lrn.symbols}


def explain(finding: Finding) -> Explanation:
    if finding.is_op:
        condition = f"It is one {finding.anchor.proto.op_type} node, so its attributes say what it computes."
        return Explanation({finding.end.output: Note("The whole layer, in one op.")}, (condition,))
    return _EXPLAIN.get(finding.kind, statistics.explain)(finding)


def symbols(finding: Finding) -> dict[str, str]:
    """The symbol that each constant has in the formula, such as γ."""
    return {} if finding.refusal or finding.is_op else _SYMBOLS.get(finding.kind, statistics.symbols)(finding)
