"""A Reshape with allowzero, for the opsets before 14.

With allowzero a 0 in the target is a size, and without it a copy of the input's size on that axis. The two differ only
on an empty tensor, so the spelling depends on which sizes may be 0. The cheapest exact one is taken.
"""

from normviz.graph.adapters import ones_and_zeros
from normviz.graph.draft import Draft
from normviz.graph.emptiness import possibly_zero
from normviz.graph.facts import Entry
from normviz.graph.index import Node


def without_allowzero(draft: Draft) -> None:
    node, target = draft.node, draft.inputs[1]
    if not draft.take("allowzero"):
        return
    entries = node.fact(1).entries
    if entries is not None and (sizes := _fixed_target(node, entries)) is not None:
        # From a computed target, ONNX Runtime infers not even a rank before opset 14.
        if sizes != entries or target not in node.scope.home(target).initializers:
            draft.inputs[1] = draft.constant("shape", sizes)
        return
    if entries is not None and _has_no_zero_to_misread(node, entries):
        return
    if entries is not None and sum(_may_be_zero(node, entry) for entry in entries) == 1:
        # The other sizes are not 0, so they decide a -1.
        is_zero = draft.before("Equal", target, draft.constant("zero", 0))
        draft.inputs[1] = draft.before("Where", is_zero, draft.constant("rest", -1), target)
    else:
        flat = draft.before("Reshape", draft.inputs[0], draft.constant("flat", [-1]))
        draft.inputs[0] = draft.before("Expand", flat, ones_and_zeros(draft, target))


def _fixed_target(reshape: Node, entries: list[Entry]) -> list[int] | None:
    """The target in numbers, 0s and at most one -1, if it can be had so.

    From [N, 2, T, 4], the target [N, 2, 1, T, 4] is [0, 2, 1, -1, 4], unless N may be 0: then nothing decides the -1.
    """
    if None in entries:
        return None
    sizes = [
        entry if isinstance(entry, int) and entry else 0 if _is_copied(reshape, axis, entry) else -1
        for axis, entry in enumerate(entries)
    ]
    if -1 in sizes and -1 not in entries:
        copied = (entry for entry, size in zip(entries, sizes, strict=True) if size == 0)
        if any(_may_be_zero(reshape, entry) for entry in copied):
            return None
    return sizes if sizes.count(-1) <= 1 else None


def _has_no_zero_to_misread(reshape: Node, entries: list[Entry]) -> bool:
    """allowzero forbids a 0 beside a -1."""
    return -1 in entries or all(
        _is_copied(reshape, axis, entry) or not _may_be_zero(reshape, entry) for axis, entry in enumerate(entries)
    )


def _is_copied(reshape: Node, axis: int, entry: Entry) -> bool:
    return (reshape.fact(0).shape or ())[axis : axis + 1] == (entry,)


def _may_be_zero(reshape: Node, entry: Entry) -> bool:
    return entry in (None, 0) or bool(entry is not None and possibly_zero(reshape.scope, [entry]))
