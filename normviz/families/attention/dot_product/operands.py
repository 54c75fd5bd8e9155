"""Follow Q, K and V back from the products, and the result onward, through the nodes that split and merge the heads."""

import math
from collections.abc import Container, Iterator
from typing import NamedTuple

from normviz.families.attention.dot_product.scores import Core
from normviz.families.attention.dot_product.sizing import after_move, only_rearranges
from normviz.families.attention.moves import View, cost_of
from normviz.graph.index import Node, Scope
from normviz.graph.inference.constant_folding import CASTS, SIZE_READERS
from normviz.graph.layout import Factor, Layout, flat, reshaped, size_of
from normviz.graph.sizes import static

_MAX_STEPS = 16


class Reach(NamedTuple):
    """A tensor at which a fold may begin or end, with the nodes between that tensor and its product."""

    view: View
    nodes: tuple[Node, ...] = ()
    scale: float = 1.0
    """The number by which those nodes multiply the elements."""

    @property
    def saving(self) -> int:
        return cost_of(node.op for node in self.nodes)


def sources(scope: Scope, view: View, core: Core, taken: Container[Node], whole: Container[Factor]) -> list[Reach]:
    """The tensors from which an operand is made by moving and scaling its elements, the nearest first.

    The nodes in `taken` belong to other findings, and the factors in `whole` may not be cut.
    """
    reaches = [Reach(view)]
    while (node := scope.producers.get(reaches[-1].view.name)) and node not in taken and len(reaches) < _MAX_STEPS:
        (_, layout), nodes, scale = reaches[-1]
        if view is not core.value and (scaling := _scaling(node)):
            reaches.append(Reach(View(scaling[0], layout), (*nodes, node), scale * scaling[1]))
        elif (earlier := _before_move(node, layout, core, whole)) is not None:
            reaches.append(Reach(View(node.input(0), earlier), (*nodes, node), scale))
        else:
            break
    return reaches


def ends(product: Node, core: Core, taken: Container[Node], whole: Container[Factor]) -> list[Reach]:
    """The result of the second product, and the tensors that are made of it by moving its elements, in order."""
    reaches = [Reach(View(product.output, core.result))]
    while (node := next_move(product.scope, reaches[-1].view.name)) and node not in taken and len(reaches) < _MAX_STEPS:
        if (layout := after_move(reaches[-1].view.layout, node, whole)) is None:
            break
        reaches.append(Reach(View(node.output, layout), (*reaches[-1].nodes, node)))
    return reaches


def next_move(scope: Scope, name: str) -> Node | None:
    """The node that reshapes or transposes a tensor, or None unless that is the only one to read its values."""
    readers = [node for node in scope.readers.get(name, ()) if node.op not in SIZE_READERS and node not in scope.dead]
    is_alone = len(readers) == 1 and name not in scope.returned
    return readers[0] if is_alone and only_rearranges(readers[0]) and readers[0].input(0) == name else None


def _scaling(node: Node) -> tuple[str, float] | None:
    """The other operand and the factor, if the node multiplies or divides a tensor by a positive number."""
    for position in {"Mul": (0, 1), "Div": (0,)}.get(node.op, ()):
        number = node.fact(1 - position).uniform
        if number and 0 < number < math.inf and node.fact(position).shape == node.result.shape:
            return node.input(position), number if node.op == "Mul" else 1 / number
    return None


def _before_move(node: Node, layout: Layout, core: Core, whole: Container[Factor]) -> Layout | None:
    """The layout of the node's input, if the node only moves or repeats elements and they can be followed."""
    if (shape := node.fact(0).shape) is None or not (only_rearranges(node) or node.op == "Expand"):
        return None
    if node.op == "Transpose":
        perm = list(node.attribute("perm") or range(len(layout))[::-1])
        return tuple(layout[perm.index(axis)] for axis in range(len(layout))) if len(perm) == len(layout) else None
    if node.op in ("Identity", *CASTS):
        return layout
    if node.op == "Expand":
        kept = [axis if size != 1 else () for axis, size in zip(layout[len(layout) - len(shape) :], shape, strict=True)]
        dropped = set(flat(layout)).difference(flat(kept))
        repeats_heads = dropped <= set(core.leading) and static(factor.size for factor in dropped) is not None
        return tuple(kept) if repeats_heads and tuple(map(size_of, kept)) == shape else None
    return None if any(_merged_widths(layout, core)) else reshaped(layout, shape, whole)


def _merged_widths(layout: Layout, core: Core) -> Iterator[bool]:
    """For each axis, whether the heads lie side by side in it. The nodes before such a tensor are not followed."""
    return (len(axis) > 1 and not {*core.width, *core.value_width}.isdisjoint(axis) for axis in layout)
