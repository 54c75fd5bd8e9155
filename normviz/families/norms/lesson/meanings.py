"""What each result of a chain means, as the abstract interpreter reads it: a letter and a sentence."""

from collections.abc import Iterator
from contextlib import suppress

from normviz.families.norms.interpreter import algebra
from normviz.families.norms.interpreter.algebra import MAGNITUDE, SQUARE, Moment, Normalized, Spread, Weight, X
from normviz.families.norms.interpreter.interpreter import Interpreter
from normviz.families.norms.norm import Norm
from normviz.families.norms.statistics.trace import trace_from
from normviz.graph.index import Node
from normviz.graph.layout import Group, flat, size_of
from normviz.graph.polynomial import Polynomial, atom, of_size, uniform
from normviz.render.lesson.chain import Reading
from normviz.render.lesson.formula import axes_text
from normviz.rewrite.refusal import Refusal

CENTRED = "Subtracting its mean centres each group on 0."
VARIANCE = "σ² (sigma squared) is each group's variance: the mean of the squared distances from its mean."

_ONE_PASS = (
    "σ² (sigma squared) is each group's variance, taken in one pass: the mean of the squares minus the square of the "
    "mean. Far from zero the two nearly cancel, and digits are lost."
)
_GUARD = "A variance is never negative, so this changes nothing here. It is a guard against rounding."


def interpreter_of(finding: Norm) -> Interpreter | None:
    """The interpreter after it has run over the chain, or None for a single op or an input that it refuses."""
    if not finding.is_op:
        with suppress(Refusal):
            return trace_from(finding.x, finding.anchor).interpreter
    return None


def spread_of(interpreter: Interpreter) -> Spread | None:
    values = interpreter.results.values()
    return next((a for value in values for a, _ in _atoms(value.polynomial) if isinstance(a, Spread)), None)


def readings(finding: Norm) -> dict[Node, Reading]:
    if (interpreter := interpreter_of(finding)) is None:
        return {}
    spread = spread_of(interpreter)
    atoms = (a for value in interpreter.results.values() for a, _ in _atoms(value.polynomial))
    groups = [a.group for a in atoms if isinstance(a, Moment)]
    group = spread.group if spread else max(groups, key=len, default=frozenset())
    found = {node: _reading(interpreter, node, group) for node in interpreter.results}
    return {node: reading for node, reading in found.items() if reading}


def _atoms(polynomial: Polynomial) -> list[tuple[object, float]]:
    return [pair for atoms in polynomial.terms for pair in atoms]


def _reading(interpreter: Interpreter, node: Node, group: Group) -> Reading | None:
    polynomial = interpreter.results[node].polynomial
    before = [interpreter.results[each].polynomial for each in node.sources if each in interpreter.results]
    before += [atom(X)] if interpreter.x in node.reads else []
    if len(before) == 1 and polynomial.equals(before[0]) and not _is_affine(node, polynomial):
        return Reading("", _GUARD if node.op in ("Max", "Relu", "Clip") else _of_move(interpreter, node, group))
    if not polynomial.terms:
        return Reading("t", "That is 0 apart from rounding, since the mean has been subtracted already.")
    with suppress(Refusal):
        if normalized := algebra.normalized(polynomial, node):
            return _as_norm(normalized)
    for known, reading in _statistics(group):
        if polynomial.equals(known):
            return _difference(before) if reading.letter == "σ²" and len(before) == 2 else reading
    return _of_spread(polynomial) or _of_part(polynomial, node, group)


def _of_move(interpreter: Interpreter, node: Node, group: Group) -> str:
    layout = interpreter.results[node].layout
    if node.op not in ("Reshape", "Transpose") or node.fact(0).shape == node.result.shape:
        return ""
    if layout == interpreter.layout:
        return "Each number is back where it was in the input."
    axes = tuple(axis for axis, factors in enumerate(layout) if group.intersection(factors))
    is_whole = axes and group == set(flat(layout[axis] for axis in axes))
    return f"Now each group is all that lies along {axes_text(axes)}." if is_whole else ""


def _difference(operands: list[Polynomial]) -> Reading:
    is_one_pass = all(operand.terms for operand in operands)
    return Reading("σ²", _ONE_PASS if is_one_pass else "This is still the variance, since what is subtracted is 0.")


def _is_affine(node: Node, polynomial: Polynomial) -> bool:
    """Whether the node scales or shifts a value that is divided by a spread. A γ of ones is still a γ."""
    return node.op in ("Mul", "Add") and any(isinstance(a, Spread) and power < 0 for a, power in _atoms(polynomial))


def _statistics(group: Group) -> Iterator[tuple[Polynomial, Reading]]:
    x, mean, square, n = atom(X), atom(Moment(X, group)), atom(Moment(SQUARE, group)), of_size(size_of(group))
    variance = square - mean * mean
    for polynomial, letter, sentence in (
        (mean, "μ", "μ (mu) is the mean of each group."),
        (-mean, "t", "That is the negative mean, ready to be added."),
        (n * mean, "S", "That is the sum of each group."),
        (x - mean, "d", CENTRED),
        (mean - x, "d", "That is how far each element lies below its group's mean."),
        ((x - mean) * (x - mean), "q", "That is each element's squared distance from its group's mean."),
        (variance, "σ²", VARIANCE),
        (n * variance, "S", "That is the sum of the squared distances in each group."),
        (x * x, "q", "That is the square of each element."),
        (mean * mean, "q", "That is the square of each group's mean."),
        (square, "m", "That is the mean of the squares in each group."),
        (n * square, "S", "That is the sum of the squares in each group."),
        (n * atom(Moment(MAGNITUDE, group)), "s", "That is the L1 length of each group."),
    ):
        yield polynomial, Reading(letter, sentence)


def _as_norm(normalized: Normalized) -> Reading:
    spread = normalized.spread
    if length := normalized.length:
        return Reading("z", f"Each group, seen as a vector, keeps its direction and now has length {length:.4g}.")
    if normalized.bias.terms:
        scaled = ", scaled" if normalized.scale.scalar != 1 else ""
        return Reading("y", f"Each group is now normalized{scaled} and shifted.")
    if normalized.scale.scalar != 1 or spread.is_lp:
        return Reading("y", "Each group is now normalized and scaled.")
    has = "mean 0 and variance 1" if spread.centred else "a mean square of 1"
    return Reading("z", f"Each group now has {has}{', apart from the effect of ε' if spread.epsilon else ''}.")


def _of_spread(polynomial: Polynomial) -> Reading | None:
    atoms = _atoms(polynomial)
    spread, power = next(((a, p) for a, p in atoms if isinstance(a, Spread)), (None, 0))
    if spread is None:
        return None
    if power == -spread.degree:
        return _of_factor(polynomial, spread)
    if power != spread.degree or len(polynomial.terms) > 1:
        return None
    if spread.floor:
        return Reading("s", "That is the length of each group, kept away from zero.")
    if polynomial.equals(atom(spread, power) * of_size(size_of(spread.group), power)):
        return Reading(
            "s", f"That is the length of each {'centred ' if spread.centred else ''}group, seen as a vector."
        )
    name = "standard deviation" if spread.centred else "root mean square"
    if spread.absolute or not polynomial.equals(atom(spread, power)):
        return Reading("s", "That measures how widely each group is spread.")
    return Reading("s", f"That is the {name} of each group{', with ε under the root' if spread.epsilon else ''}.")


def _of_factor(polynomial: Polynomial, spread: Spread) -> Reading | None:
    """The reading of a value that holds the inverse of a spread and is not yet the norm's result.

    Keras writes γ · (x − μ) / s + β as x · a + b, with a = γ / s and b = β − μ · a.
    """
    names = {name for name, _ in _atoms(polynomial)}
    has_mean = Moment(X, spread.group) in names
    if X in names:
        is_early = spread.centred and not has_mean and len(polynomial.terms) == 1
        return Reading("t", "That scales the input before its mean has been subtracted.") if is_early else None
    if has_mean and len(polynomial.terms) > 1:
        return Reading("b", "Adding this to the scaled input will subtract the scaled mean and add β in one step.")
    if has_mean:
        return Reading("t", "The mean gets the same factor as the input, so that it can be subtracted afterwards.")
    if len(polynomial.terms) > 1 or any(isinstance(name, Moment) for name in names):
        return None
    if any(isinstance(name, Weight) for name in names) or uniform(*polynomial.terms.values()) is None:
        return Reading("a", "That merges the division by the spread and the learnt scale into one factor.")
    divisor = "length" if spread.is_lp else "spread"
    return Reading("r", f"Multiplying a group by this factor divides it by its {divisor}.")


def _of_part(polynomial: Polynomial, node: Node, group: Group) -> Reading | None:
    if node.op == "ReduceMean" and any(isinstance(a, Moment) and a.group < group for a, _ in _atoms(polynomial)):
        return Reading("m", "That is a mean over only a part of each group.")
    return None
