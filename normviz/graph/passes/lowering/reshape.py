"""Lower a Reshape with allowzero to the opsets before 14, which lack that attribute.

With allowzero a 0 in the target is a size, and without it a copy of the input's size on that axis. The two differ only
on an empty tensor, so the spelling depends on which sizes may be 0. The cheapest exact one is taken.
"""

from onnx import TensorProto

from normviz.graph.emptiness import possibly_zero
from normviz.graph.facts import ShapeElement
from normviz.graph.index import Node
from normviz.graph.passes.draft import Draft
from normviz.graph.passes.raising.adapters import ones_and_zeros


def without_allowzero(draft: Draft) -> None:
    node, target = draft.node, draft.inputs[1]
    if not draft.take("allowzero"):
        return
    entries = _entries_of(node)
    if entries is not None and (sizes := _fixed_target(node, entries)) is not None:
        # From a computed target, ONNX Runtime infers not even a rank before opset 14.
        if sizes != node.fact(1).entries or target not in node.scope.home(target).initializers:
            draft.inputs[1] = draft.constant("shape", sizes)
        return
    written = node.fact(1).entries or [None, None]
    if len(written) > 1 and (None in written or -1 in written):
        if not any(_may_be_zero(node, entry) for entry in written):
            return
        draft.inputs[1] = _with_rest_worked_out(draft, target)
    elif all(_is_copied(node, axis, entry) or not _may_be_zero(node, entry) for axis, entry in enumerate(written)):
        return
    elif sum(_may_be_zero(node, entry) for entry in written) == 1:  # The other sizes are not 0, so they decide a -1.
        is_zero = draft.before("Equal", target, draft.constant("zero", 0))
        draft.inputs[1] = draft.before("Where", is_zero, draft.constant("rest", -1), target)
        return
    flat = draft.before("Reshape", draft.inputs[0], draft.constant("flat", [-1]))
    draft.inputs[0] = draft.before("Expand", flat, ones_and_zeros(draft, target))


def _entries_of(reshape: Node) -> list[ShapeElement] | None:
    """The Reshape's target shape, with a number in place of a -1 that always stands for that number."""
    entries, shape = reshape.fact(1).entries, reshape.result.shape
    if entries is None or shape is None or len(entries) != len(shape):
        return entries
    return [
        size if entry == -1 and isinstance(size, int) else entry for entry, size in zip(entries, shape, strict=True)
    ]


def _with_rest_worked_out(draft: Draft, target: str) -> str:
    """Add nodes that replace the -1 of a Reshape's target with its size if the target has a 0, and return their output.

    ONNX forbids a -1 beside a 0, but PyTorch exports that. ONNX Runtime then works the -1 out from the sizes that are
    not 0.
    """
    op, zero = draft.before, draft.constant("zero", 0)

    def zeros_in(sizes: str) -> str:
        return op("Cast", op("Equal", sizes, zero), to=TensorProto.INT32)

    def product_without_zeros(sizes: str) -> str:
        """The product of the sizes that are not 0. It is taken in int32, since the oldest runtimes reduce no int64."""
        return op("ReduceProd", op("Add", op("Cast", sizes, to=TensorProto.INT32), zeros_in(sizes)))

    # This is the target if that has a 0, and otherwise all zeros, which leave a -1 as it is.
    if_empty = op("Mul", target, op("Cast", op("ReduceMax", zeros_in(target)), to=TensorProto.INT64))
    divisor = product_without_zeros(if_empty)
    quotient = op("Cast", op("Div", product_without_zeros(op("Shape", draft.inputs[0])), divisor), to=TensorProto.INT64)
    is_open = op("Equal", if_empty, draft.constant("open", -1))
    return op("Where", is_open, op("Sub", zero, quotient), target)  # The -1 has made the quotient negative.


def _fixed_target(reshape: Node, entries: list[ShapeElement]) -> list[int] | None:
    """A constant target for a Reshape without allowzero, made of sizes, 0s and at most one -1, or None if none fits.

    For an input of [N, 2, T, 4], the target [N, 2, 1, T, 4] can be written [0, 2, 1, -1, 4]. That fails if N may be 0,
    since the -1 then cannot be worked out.
    """
    if None in entries:
        return None
    sizes = [
        entry if isinstance(entry, int) and entry else 0 if _is_copied(reshape, axis, entry) else -1
        for axis, entry in enumerate(entries)
    ]
    if -1 in sizes and any(
        _may_be_zero(reshape, entry) for entry, size in zip(entries, sizes, strict=True) if not size
    ):
        return None
    return sizes if sizes.count(-1) <= 1 else None


def _is_copied(reshape: Node, axis: int, entry: ShapeElement) -> bool:
    return (reshape.fact(0).shape or ())[axis : axis + 1] == (entry,)


def _may_be_zero(reshape: Node, entry: ShapeElement) -> bool:
    return entry in (None, 0) or bool(entry is not None and possibly_zero(reshape.scope, [entry]))
