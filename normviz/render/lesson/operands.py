"""What each input of an arithmetic node is called: an earlier step, a plain number, or a constant with a role."""

import math

from normviz.graph.facts import ROUNDING, Fact
from normviz.graph.index import Node
from normviz.graph.sizes import Size, Symbolic, product, quotient
from normviz.render.lesson import roles
from normviz.render.lesson.formula import Count, Expression, Step, call
from normviz.render.lesson.script import Script

_PLAIN_EXPONENTS = (1, 2, 3, 4, 0.5, -0.5, -1)


def operand(script: Script, node: Node, position: int) -> Expression:
    name, fact = node.input(position), node.fact(position)
    if step := script.by_tensor.get(name):
        return step
    if node.op == "Pow" and position == 1:
        is_plain = fact.uniform in _PLAIN_EXPONENTS and _is_one_number(fact)
        return float(fact.uniform or 0) if is_plain else script.read(name, roles.EXPONENT)
    if count := _count(script, node, position):
        return call("/", 1.0, count) if count.is_reciprocal else count
    role = script.lesson.role_of(script, node, fact)
    is_plain = role in (roles.CONSTANT, roles.FLOOR) and fact.uniform in (0, 1) and _is_one_number(fact)
    return float(fact.uniform or 0) if is_plain else script.read(name, role)


def size_in(fact: Fact) -> Symbolic | None:
    """The size that all elements of a tensor hold, if that is known only at run time."""
    entry = fact.value.flat[0] if fact.value is not None and fact.value.size == 1 else fact.fill
    return entry if isinstance(entry, Symbolic) else None


def _is_one_number(fact: Fact) -> bool:
    return fact.shape is not None and product(fact.shape) == 1


def _count(script: Script, node: Node, position: int) -> Count | None:
    """The operand at this position as a `Count` if it turns a sum into a mean, and otherwise None."""
    if (node.op, position) not in (("Div", 1), ("Mul", 0), ("Mul", 1)):
        return None
    total, fact = script.by_tensor.get(node.input(1 - position)), node.fact(position)
    if not total or not (terms := _terms_of(total)) or terms.shape is None or total.shape is None:
        return None
    count = quotient(product(terms.shape), product(total.shape))
    if count in (None, 1) or not _holds(fact, count, is_reciprocal=node.op == "Mul"):
        return None
    symbol = script.symbol(roles.COUNT, count)
    return Count(symbol, roles.COUNT, fact, node.input(position), terms, total, is_reciprocal=node.op == "Mul")


def _terms_of(total: Step) -> Step | None:
    """The step whose elements were added up, if `total` is a sum that has only been reshaped or transposed since."""
    terms = None
    for step in total.lineage():
        functions = {made.function for made in step.calls}
        if "sum" in functions and "sqrt" not in functions:
            terms = step.sources[0]
        elif not functions <= {"reshape", "transpose"}:
            break
    return terms


def _holds(fact: Fact, count: Size | None, *, is_reciprocal: bool) -> bool:
    if not isinstance(count, int):
        return not is_reciprocal and size_in(fact) == count
    wanted = 1 / count if is_reciprocal else count
    return math.isclose(fact.uniform or 0, wanted, rel_tol=ROUNDING.get(fact.dtype, 0))
