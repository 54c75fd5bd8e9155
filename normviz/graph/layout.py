"""Follow the elements of one tensor through reshapes, transposes and broadcasts.

A *factor* is an indivisible piece of one axis of that tensor, and a *layout* lists the factors in each
axis of a later one. `[N][C][H][W]` reshaped to `(0, 32, -1)` is `[N][g][c H W]`. An axis of size 1 holds
no factor, and a tensor whose layout lacks a factor does not vary along it.
"""

from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import TypeVar

from normviz.graph.index import Node, Scope
from normviz.graph.inference import taken_branch
from normviz.graph.inference.constant_folding import CASTS, RESHAPES
from normviz.graph.sizes import Shape, Size, product, quotient

T = TypeVar("T")


@dataclass(frozen=True, order=True)
class Factor:
    """An indivisible piece of one axis of the tensor that is followed. `part` is its position within that axis."""

    axis: int
    part: int
    size: Size = field(compare=False)


Axis = tuple[Factor, ...]
Layout = tuple[Axis, ...]
Group = frozenset[Factor]


class _TooCoarseError(Exception):
    """Raised when a Reshape cuts a factor in two, so that `with_factors` starts again with finer factors."""

    def __init__(self, factor: Factor, outer: Size, inner: Size) -> None:
        self.factor, self.parts = factor, [outer, inner]


def with_factors(shape: Shape, follow: Callable[[Layout], T]) -> T:
    """Call `follow` with the layout of `shape`, and again with finer factors whenever a Reshape cuts one."""
    cuts = [[] if size == 1 else [size] for size in shape]
    while True:
        try:
            return follow(tuple(tuple(Factor(a, p, s) for p, s in enumerate(sizes)) for a, sizes in enumerate(cuts)))
        except _TooCoarseError as cut:
            cuts[cut.factor.axis][cut.factor.part : cut.factor.part + 1] = cut.parts


def flat(layout: Iterable[Axis]) -> Axis:
    return tuple(factor for axis in layout for factor in axis)


def size_of(factors: Iterable[Factor]) -> Size:
    return product(factor.size for factor in factors)


def shape_of(layout: Layout) -> Shape:
    return tuple(map(size_of, layout))


def reshaped(layout: Layout, shape: Shape, whole: Container[Factor] = ()) -> Layout | None:
    """The layout after a reshape to `shape`.

    It is None unless each new axis provably consists of whole factors, or of an exact part of one. The factors
    in `whole` may not be cut.
    """
    waiting = list(flat(layout))
    result = []
    for size in shape:
        axis = []
        while size != 1:
            if not waiting:
                return None
            factor = waiting.pop(0)
            if (rest := quotient(size, factor.size)) is None:
                if factor not in whole and (inner := quotient(factor.size, size)):
                    raise _TooCoarseError(factor, size, inner)
                return None
            axis.append(factor)
            size = rest
        result.append(tuple(axis))
    return None if waiting else tuple(result)


def transposed(layout: Layout, node: Node) -> Layout | None:
    perm = node.attribute("perm") or range(len(layout))[::-1]
    return tuple(layout[axis] for axis in perm) if sorted(perm) == list(range(len(layout))) else None


def broadcast(a: Layout, b: Layout) -> Layout | None:
    """The layout that results from broadcasting two layouts together.

    It is None unless the axes that meet hold the same factors: equal sizes are not enough.
    """
    pairs = list(zip_longest(a[::-1], b[::-1], fillvalue=()))[::-1]
    result = tuple(m or n for m, n in pairs)
    clash = any(m and n and m != n for m, n in pairs)
    return None if clash or len(set(flat(result))) < len(flat(result)) else result


def reshaped_input(node: Node) -> str | None:
    """The input whose elements the node passes on unchanged and in order, or None if the node does anything else."""
    if node.op in RESHAPES or (node.op in CASTS and node.result.dtype and node.result.dtype == node.fact(0).dtype):
        return node.input(0)
    if (branch := taken_branch(node)) and len(branch.outputs) == 1:
        name = origin(branch, branch.outputs[0])
        return None if name in branch.defined else name
    return None


def origin(scope: Scope, name: str) -> str:
    """The earliest tensor of this scope that has the same elements in the same order."""
    while (node := scope.producers.get(name)) and (earlier := reshaped_input(node)):
        name = earlier
    return name


def reshape_target(source: Shape, target: Shape) -> tuple[int, ...] | None:
    """A constant `shape` input with which Reshape turns `source` into `target`, or None if there is none."""
    entries = tuple(
        size if isinstance(size, int) else 0 if source[axis : axis + 1] == (size,) else -1
        for axis, size in enumerate(target)
    )
    return entries if entries.count(-1) <= 1 else None
