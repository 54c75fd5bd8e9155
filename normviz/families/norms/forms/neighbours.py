"""The nodes beside a chain that a fused kernel can take in."""

from collections.abc import Callable
from typing import NamedTuple

from normviz.families.norms.norm import Norm
from normviz.graph.index import Node, Scope
from normviz.graph.sizes import Shape


class Residual(NamedTuple):
    """The Add that gives a norm its input."""

    nodes: tuple[Node, ...]
    """The Add, and a division by 1 after it if there is one, as in diffusers' blocks."""
    x: str
    """The operand that has the shape of the sum."""
    skip: str


def residual_before(finding: Norm, may_differ: Callable[[Shape, Shape], bool] = lambda *_: False) -> Residual | None:
    """The Add that gives a norm its input, if a fused kernel can absorb it.

    `may_differ(shape, shape of the sum)` allows a skip of another shape and the same rank.

    The norm's weights must not be computed from data. The kernel gives the sum only once it has them, so they could
    otherwise be waiting for that sum, or for the one of another such kernel.
    """
    scope = finding.scope
    nodes, total = _sum_behind(scope, finding.x), scope.fact(finding.x).shape
    if not nodes or total is None:
        return None
    add = nodes[0]
    has_late_weights = any(
        not scope.fact(name).is_fixed and name in scope.producers for name in finding.meaning.tensors
    )
    if has_late_weights or any(scope.fact(name).is_fixed for name in add.inputs):
        return None
    for x, skip in (add.inputs, add.inputs[::-1]):
        shape = scope.fact(skip).shape or ()
        if scope.fact(x).shape == total and len(shape) == len(total) and (shape == total or may_differ(shape, total)):
            return Residual(nodes, x, skip)
    return None


def _sum_behind(scope: Scope, name: str) -> tuple[Node, ...]:
    if (last := scope.producers.get(name)) is None or len(last.inputs) != 2:
        return ()
    if last.op == "Add":
        return (last,)
    is_idle = last.op in ("Mul", "Div") and last.fact(1).uniform == 1 and last.fact(0).shape == last.result.shape
    is_alone = scope.only_users(last.input(0)) == [last]
    add = scope.producers.get(last.input(0))
    return (add, last) if is_idle and is_alone and add and add.op == "Add" and len(add.inputs) == 2 else ()


def silu_after(finding: Norm) -> tuple[Node, ...]:
    """The nodes of y · sigmoid(y), if nothing else needs the chain's result y or that sigmoid."""
    scope, y = finding.scope, finding.end.output
    readers = scope.only_users(y)
    match sorted(readers, key=lambda node: node.order):
        case [only] if only.op == "Swish" and only.attribute("alpha", 1) == 1:
            return (only,)
        case [only] if only.op == "com.microsoft::QuickGelu" and only.attribute("alpha") == 1:
            return (only,)
        case [gate, product] if (gate.op, product.op) == ("Sigmoid", "Mul") and gate.output not in scope.returned:
            is_silu = sorted(product.inputs) == sorted([y, gate.output]) and scope.readers[gate.output] == [product]
            return (gate, product) if is_silu else ()
    return ()
