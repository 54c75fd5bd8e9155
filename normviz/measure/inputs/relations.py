"""What the graph and the names of its axes say about the sizes of inputs, such as mask = past + new.

None of it is proved. It only has to find sizes at which the model runs.
"""

import ast
import operator
from collections.abc import Callable, Iterator, Mapping
from itertools import permutations
from typing import NamedTuple

from normviz.graph.index import Node, Scope
from normviz.graph.sizes import Shape, Size, Unknown, bind, sources, split

_BROADCASTING = {"Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Where", "And", "Or", "Equal", "Less", "Greater"}
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: lambda a, b: a // max(b, 1),
}
_LONGEST_NAME = 200


class Relation(NamedTuple):
    """A formula for the size of one axis in terms of the sizes of others. Axes are identified by name."""

    axis: str
    others: tuple[str, ...]
    size: Callable[[Mapping[str, int]], int]


def from_graph(main: Scope, axes: Mapping[Unknown, str]) -> list[Relation]:
    """Find a relation for each place where an input's axis must match a size that follows from other input axes."""
    found: dict[tuple[str, Size], Relation] = {}
    for node in main.walk():
        for one, other in (pair for column in _meeting(node) for pair in permutations(set(column) - {1}, 2)):
            number, unknowns = split(one)
            axis = axes.get(unknowns[0]) if (number, len(unknowns)) == (1, 1) else None
            others = [axes.get(unknown) for unknown in sources([other])]
            if axis and axis not in others and None not in others:
                found[axis, other] = _equal_to(axis, other, axes)
    return list(found.values())


def from_name(axis: str) -> Relation | None:
    """The relation that an axis name such as "past + 1" or "2*frames" spells out, or None if it is no formula."""
    try:
        tree = ast.parse(axis[:_LONGEST_NAME].strip(), mode="eval").body
        others = tuple(dict.fromkeys(node.id for node in ast.walk(tree) if isinstance(node, ast.Name)))
        _evaluate(tree, dict.fromkeys(others, 1))
    except (SyntaxError, ValueError):
        return None
    return None if isinstance(tree, ast.Name) else Relation(axis, others, lambda sizes: _evaluate(tree, sizes))


def _equal_to(axis: str, size: Size, axes: Mapping[Unknown, str]) -> Relation:
    own = {unknown: axes[unknown] for unknown in sources([size])}

    def of(sizes: Mapping[str, int]) -> int:
        return bind(size, {unknown: sizes[name] for unknown, name in own.items()})

    return Relation(axis, tuple(dict.fromkeys(own.values())), of)


def _meeting(node: Node) -> Iterator[tuple[Size, ...]]:
    """Yield the groups of sizes among a node's operands that must be equal, or else 1."""
    shapes = [shape for name in node.inputs if (shape := node.scope.fact(name).shape)]
    if node.op in _BROADCASTING:
        for back in range(1, max(map(len, shapes), default=0) + 1):
            yield tuple(shape[-back] for shape in shapes if len(shape) >= back)
    elif node.op == "Concat" and shapes:
        joined = node.attribute("axis", 0) % len(shapes[0])
        yield from (column for axis, column in enumerate(zip(*shapes, strict=False)) if axis != joined)
    elif len(shapes) > 1 and all(node.fact(position).shape for position in (0, 1)):
        yield from _meeting_a_weight(node, *shapes[:2])


def _meeting_a_weight(node: Node, x: Shape, weight: Shape) -> Iterator[tuple[Size, ...]]:
    if node.op in ("LayerNormalization", "RMSNormalization"):
        yield x[-1], weight[-1]
    elif len(x) < 2:
        return
    elif node.op in ("BatchNormalization", "InstanceNormalization"):
        yield x[1], weight[0]
    elif len(weight) < 2:
        return
    elif node.op in ("Gemm", "MatMul"):
        yield x[-2 if node.attribute("transA") else -1], weight[-1 if node.attribute("transB") else -2]
    elif node.op == "Conv" and isinstance(weight[1], int):
        yield x[1], weight[1] * node.attribute("group", 1)


def _evaluate(tree: ast.expr, sizes: Mapping[str, int]) -> int:
    match tree:
        case ast.Name(name):
            return sizes[name]
        case ast.Constant(int(number)):
            return number
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_evaluate(left, sizes), _evaluate(right, sizes))
    raise ValueError("not arithmetic on sizes")
