"""The lesson of a local response normalization that was lowered to pooling."""

from collections.abc import Iterator

from normviz.graph.index import Node
from normviz.recognize.finding import Finding
from normviz.recognize.interpreter.ops import ARITHMETIC
from normviz.recognize.lrn import is_square, nodes_around
from normviz.render.lesson.notes import Explanation, Note

_STEPS = {
    "Mul": ("Scaled by a constant.", "α · {}"),
    "Div": ("A division with a constant.", "({} ÷ c)"),
    **dict.fromkeys(("Add", "Sum"), ("With a constant added, which keeps the divisor from zero.", "(k + {})")),
    "Pow": ("Raised to a constant power.", "{}^p"),
    "Sqrt": ("Its square root.", "√{}"),
    "Reciprocal": ("Its reciprocal.", "1 / {}"),
}
_SYMBOLS = {"Mul": "α", "Add": "k", "Sum": "k", "Pow": "p"}


def explain(finding: Finding) -> Explanation:
    if finding.is_native:
        return Explanation()
    pool = finding.anchor
    _, head, tail = nodes_around(pool)
    size = min(max(pool.attribute("kernel_shape", [1])), 7)
    window = [[[0 if 1 <= channel <= size else -1] * 4 for channel in range(size + 2)]]
    notes, formula = {}, "x"
    for node in head:
        meaning, pattern = ("Each element squared.", "{}²") if is_square(node) else _step(node)
        formula = pattern.format(formula)
        notes[node.output] = Note(meaning, formula)
    formula = f"mean({formula})"
    notes[pool.output] = Note("The mean square in a window that slides along the channels.", formula, window)
    for node in tail[:-1]:
        meaning, pattern = _step(node)
        formula = pattern.format(formula)
        notes[node.output] = Note(meaning, formula)
    end = f"x {'/' if tail[-1].op == 'Div' else '·'} {formula}"
    notes[tail[-1].output] = Note("Each element, damped by the energy of its neighbouring channels.", end)
    return Explanation(notes, () if finding.refusal else tuple(_conditions(finding)))


def symbols(finding: Finding) -> dict[str, str]:
    *_, tail = nodes_around(finding.anchor)
    return {name: _SYMBOLS[node.op] for node in tail[:-1] if node.op in _SYMBOLS for name in node.inputs}


def _step(node: Node) -> tuple[str, str]:
    if node.op in _STEPS or node.op not in ARITHMETIC:
        return _STEPS.get(node.op, ("The same numbers, rearranged or padded.", "{}"))
    return "A partial result.", f"{node.op.lower()}({{}})"


def _conditions(finding: Finding) -> Iterator[str]:
    size, bias, alpha, beta = (finding.meaning.attributes[name] for name in ("size", "bias", "alpha", "beta"))
    yield f"The window runs along the channels alone, and spans {size} of them."
    yield f"It is padded with zeros as LRN's is, by {(size - 1) // 2} before and {size // 2} after, and they count."
    yield f"The rest is (k + α · mean)^p with constants: k = {bias:.4g}, α = {alpha:.4g}, p = {beta:.4g}."
