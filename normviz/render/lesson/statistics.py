"""The lesson of a norm that divides by a statistic: the interpreter's results in words, formulas and cells."""

import math
from collections.abc import Hashable, Iterator
from contextlib import suppress
from itertools import product

from normviz.graph.index import Node
from normviz.graph.sizes import Unknown, describe
from normviz.recognize.finding import Finding, Refusal
from normviz.recognize.interpreter import algebra
from normviz.recognize.interpreter.algebra import MAGNITUDE, SQUARE, Moment, Normalized, Spread, Weight, X
from normviz.recognize.interpreter.interpreter import Interpreter, Value
from normviz.recognize.interpreter.layout import Axis, Factor, Group, Layout, flat, reshaped_input, size_of
from normviz.recognize.interpreter.polynomial import ONE, Monomial, Polynomial, atom, of_size, uniform
from normviz.recognize.meaning import Kind, Meaning
from normviz.recognize.statistics.trace import trace_from
from normviz.render.lesson.notes import Cells, Explanation, Note

_MAX_CELLS = 96
_POWERS = {1: "{}", 2: "{}²", 3: "{}³", 4: "{}⁴", 0.5: "√{}", -0.5: "1/√{}", -1: "1/{}"}


def explain(finding: Finding) -> Explanation:
    try:
        interpreter = trace_from(finding.x, finding.anchor).interpreter
    except Refusal:
        return Explanation()
    atoms = [a for value in interpreter.results.values() for atoms in value.polynomial.terms for a, _ in atoms]
    spread = next((a for a in atoms if isinstance(a, Spread)), None)
    group = spread.group if spread else next((a.group for a in atoms if isinstance(a, Moment)), None)
    conditions = _conditions(finding.meaning, spread) if spread and not finding.refusal else ()
    return Explanation(_notes(interpreter, group), tuple(conditions))


def symbols(finding: Finding) -> dict[str, str]:
    interpreter, found = trace_from(finding.x, finding.anchor).interpreter, {}
    for name, node in interpreter.operands.items():
        if node in interpreter.results and node.op in ("Add", "Sub", "Mul"):
            atoms = [a for atoms in interpreter.results[node].polynomial.terms for a, _ in atoms]
            if any(isinstance(a, Spread) for a in atoms) and finding.kind != Kind.LP:
                found[name] = "γ" if node.op == "Mul" else "β"
            elif node.op == "Add" and X not in atoms:
                found[name] = "ε"
    return found


def _notes(interpreter: Interpreter, group: Group | None) -> dict[str, Note]:
    sizes = _miniature(interpreter.factors, group or frozenset())
    shared = "Elements with the same letter will share their statistics." if group else ""
    notes = {interpreter.x: Note(f"The tensor that goes in. {shared}", "x", _cells(interpreter.layout, sizes, group))}
    for node, value in interpreter.results.items():
        notes[node.output] = Note(*_words(interpreter, node, value, group), _cells(value.layout, sizes, group))
    return notes


def _words(interpreter: Interpreter, node: Node, value: Value, group: Group | None) -> tuple[str, str]:
    meaning, formula = _recognized(value.polynomial, group, node)
    if node.op in ("Cast", "CastLike", "Identity"):
        return "The same numbers, handed on.", formula
    if node.op in ("Transpose", "Expand") or reshaped_input(node):
        back = value.layout == interpreter.layout
        return f"The same numbers, {'back in the shape of the input' if back else 'in another shape'}.", formula
    return meaning, formula


def _recognized(polynomial: Polynomial, group: Group | None, node: Node) -> tuple[str, str]:
    with suppress(Refusal):
        if normalized := algebra.normalized(polynomial, node):
            return _as_norm(normalized)
    if group is not None:
        x, mean, square, n = atom(X), atom(Moment(X, group)), atom(Moment(SQUARE, group)), of_size(size_of(group))
        for known, meaning, formula in (
            (mean, "The mean of each group.", "μ = mean(x)"),
            (n * mean, "The sum of each group.", "Σx"),
            (x - mean, "Each element less the mean of its group.", "x − μ"),
            ((x - mean) * (x - mean), "Each element's distance from its group's mean, squared.", "(x − μ)²"),
            (square - mean * mean, "The variance of each group.", "σ² = mean((x − μ)²)"),
            (n * (square - mean * mean), "The sum of the squared distances in each group.", "Σ(x − μ)²"),
            (x * x, "Each element squared.", "x²"),
            (square, "The mean square of each group.", "mean(x²)"),
            (n * square, "The sum of the squares in each group.", "Σx²"),
        ):
            if polynomial.equals(known):
                return meaning, formula
    return _meaning_of_spread(polynomial) or "A partial result.", _spelt_out(polynomial, group)


def _meaning_of_spread(polynomial: Polynomial) -> str | None:
    pairs = [pair for atoms in polynomial.terms for pair in atoms]
    if any(name == X for name, _ in pairs):
        return None
    if ONE in polynomial.terms and pairs:
        return "With a constant added, so that nothing is divided by zero."
    powers = [power for name, power in pairs if isinstance(name, Spread)]
    if len(polynomial.terms) != 1 or not powers or any(isinstance(name, Moment) for name, _ in pairs):
        return None
    return "The factor for each group." if powers[0] < 0 else "How widely each group is spread."


def _as_norm(normalized: Normalized) -> tuple[str, str]:
    if length := normalized.length:
        return f"Each vector, scaled to length {length:.4g}.", "x / ‖x‖" if length == 1 else f"{length:.4g} · x / ‖x‖"
    spread, done = normalized.spread, []
    formula = f"{'(x − μ)' if spread.centred else 'x'} / {_POWERS[spread.degree].format(_atom(spread))}"
    if normalized.scale.scalar != 1:
        formula = f"γ · {formula}"
        done.append("scaled by γ")
    if normalized.bias.terms:
        formula = f"{formula} + β"
        done.append("shifted by β")
    if done:
        return f"Normalized, then {' and '.join(done)}.", formula
    result = "mean 0 and variance" if spread.centred else "a mean square of"
    return f"Normalized: each group now has {result} 1.", formula


def _spelt_out(polynomial: Polynomial, group: Group | None) -> str:
    terms, text = dict(polynomial.terms), ""
    if group is not None:
        variance = atom(Moment(SQUARE, group)) - atom(Moment(X, group), 2)
        if all(atoms in terms and uniform(terms[atoms]) == uniform(c) for atoms, c in variance.terms.items()):
            terms, text = {a: c for a, c in terms.items() if a not in variance.terms}, "σ²"
    for atoms, coefficient in terms.items():
        number = uniform(coefficient)
        if number is not None and number < 0:
            text += " − " if text else "−"
        elif text:
            text += " + "
        text += _product(atoms, number)
    return text or "0"


def _product(atoms: Monomial, number: float | None) -> str:
    """Without its sign. A coefficient that is not one number is written w."""
    parts = sorted(_POWERS.get(p, f"{{}}^{p:g}").format(_atom(a)) for a, p in atoms)
    if number is None:
        parts.insert(0, "w")
    elif abs(number) != 1 or not parts:
        parts.insert(0, f"{abs(number):.3g}")
    return " · ".join(parts)


def _atom(name: Hashable) -> str:
    if isinstance(name, Moment):
        return "μ" if name.of == X else f"mean({name.of})"
    if isinstance(name, Spread):
        inner = "σ²" if name.centred else f"mean({MAGNITUDE if name.absolute else SQUARE})"
        return f"({inner} + ε)" if name.epsilon else inner
    return "w" if isinstance(name, Weight) else "n" if isinstance(name, Unknown) else str(name)


def _conditions(meaning: Meaning, spread: Spread) -> Iterator[str]:
    numbers = sorted({factor.axis for factor in spread.group})
    axes = f"{'axis' if len(numbers) == 1 else 'axes'} {', '.join(map(str, numbers))}"
    taken = "The mean and the variance are" if spread.centred else "The statistic is"
    count = f"{size} elements" if isinstance(size := size_of(spread.group), int) else "elements"
    yield f"{taken} taken over one and the same group of {count}, along the input's {axes}."
    if meaning.kind == Kind.GROUP:
        groups, (channels,) = int(meaning.attributes["num_groups"]), meaning.parameters["scale"].shape
        yield f"The {channels} channels fall into {groups} groups of {channels // groups} neighbours, for each sample."
    if meaning.kind != Kind.LP:
        yield f"Epsilon is one constant under the root: {spread.epsilon:.3g}."
        shape = describe(meaning.parameters["scale"].shape)
        yield f"The scale and bias change only along axes that the op scales, and fit its shape {shape}."
    yield "Every element ends where it began, for all the sizes that the model allows."
    yield "Nothing outside needs a tensor that the fold removes."


def _miniature(factors: Axis, group: Group) -> dict[Factor, int]:
    """A small size for each factor that keeps the structure visible."""

    def cap(factor: Factor) -> int:
        is_lone = factor in group and len(group) == 1
        return 6 if is_lone else 3 if factor.axis and factor not in group else 2

    sizes = {f: min(f.size, cap(f)) if isinstance(f.size, int) else cap(f) for f in factors}
    for factor in reversed(factors):
        if math.prod(sizes.values()) > _MAX_CELLS:
            sizes[factor] = 1
    return sizes


def _cells(layout: Layout, sizes: dict[Factor, int], group: Group | None) -> Cells:
    padded = ((),) * (3 - len(layout)) + layout
    blocks, rows, columns = (
        [dict(zip(axis, index, strict=True)) for index in product(*(range(sizes[f]) for f in axis))]
        for axis in (padded[0], padded[1], flat(padded[2:]))
    )

    def number(index: dict[Factor, int]) -> int:
        count = 0
        for factor in (factor for factor in sizes if factor not in (group or ())):
            count = count * sizes[factor] + index.get(factor, 0)
        return -1 if group is None else count

    return [[[number(block | row | column) for column in columns] for row in rows] for block in blocks]
