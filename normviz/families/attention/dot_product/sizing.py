"""Follow a layout through nodes at which dynamic sizes meet that are not provably equal.

A mask of another batch size is broadcast against the scores, or the scores against it. So each tensor's factors carry
that tensor's own sizes, and a fold broadcasts at run time wherever nothing rules that out.
"""

from collections.abc import Container
from dataclasses import replace

from normviz.graph.index import Node
from normviz.graph.layout import Axis, Factor, Layout, reshaped, reshaped_input, size_of, transposed
from normviz.graph.sizes import Shape, Size, covered_by, product, quotient


def sized(axis: Axis, size: Size) -> Axis | None:
    """The factors of an axis in a tensor that has this size there, or None if that size does not fit them."""
    if size == 1 or size == size_of(axis):
        return () if size == 1 else axis
    if not axis or (first := quotient(size, size_of(axis[1:]))) in (None, 1):
        return None
    assert first is not None
    is_other_number = isinstance(first, int) and isinstance(axis[0].size, int)
    return None if is_other_number else (replace(axis[0], size=first), *axis[1:])


def broadcast_against(layout: Layout, shape: Shape) -> Layout | None:
    """The layout of a tensor of this shape whose axes meet those of `layout`, counted from the end."""
    axes = (*[()] * (len(shape) - len(layout)), *layout)
    own = [sized(axis, size) for axis, size in zip(axes[len(axes) - len(shape) :], shape, strict=True)]
    return None if None in own else tuple(axis or () for axis in own)


def only_rearranges(node: Node) -> bool:
    """Whether the node only transposes or reshapes its first input, or hands it on unchanged."""
    return node.op == "Transpose" or (not node.inner and reshaped_input(node) is not None)


def after_move(layout: Layout, node: Node, whole: Container[Factor]) -> Layout | None:
    """The layout of the result of a node that only moves elements, or None if they cannot be followed."""
    if node.op == "Transpose":
        return transposed(layout, node)
    if node.op not in ("Reshape", "Flatten", "Squeeze", "Unsqueeze"):
        return layout
    if (shape := _shape_as_read(node)) is None:
        return None
    return reshaped(layout, shape, whole) or reshaped(_unbroadcast(layout, shape), shape, whole)


def _shape_as_read(node: Node) -> Shape | None:
    """The shape of the node's result. If a MatMul reads it, a dynamic last size is taken from that MatMul's weight."""
    shape, scope = node.result.shape, node.scope
    for reader in scope.readers.get(node.output, ()) if shape and not isinstance(shape[-1], int) else ():
        is_layer = reader.op == "MatMul" and reader.input(0) == node.output and reader not in scope.dead
        if shape and is_layer and len(weight := reader.fact(1).shape or ()) > 1 and isinstance(weight[-2], int):
            return (*shape[:-1], weight[-2])
    return shape


def _unbroadcast(layout: Layout, shape: Shape) -> Layout:
    """The layout with each size that results from broadcasting replaced by one of its sources that `shape` has.

    Broadcasting only makes sizes larger. So if a Reshape to `shape` then keeps the number of elements, none has grown.
    """

    def smaller(factor: Factor) -> Factor:
        fitting = (size for size in covered_by(factor.size) if quotient(product(shape), size))
        return replace(factor, size=min(fitting, key=repr, default=factor.size))

    return tuple(tuple(map(smaller, axis)) for axis in layout)
