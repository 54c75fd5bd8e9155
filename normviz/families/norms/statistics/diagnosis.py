"""Word the refusal for a trace in which no tensor is the result of a norm."""

from normviz.families.norms.codes import NormCode
from normviz.families.norms.meaning import Kind
from normviz.families.norms.statistics.anchors import NATIVE, Walk
from normviz.families.norms.statistics.trace import ChainEnd, Trace
from normviz.graph.layout import Group, Layout, flat, shape_of, size_of
from normviz.graph.sizes import Unknown, describe
from normviz.rewrite.refusal import Code, Refusal


def diagnose(walk: Walk, trace: Trace) -> Refusal | None:
    """The refusal that best explains why a trace gave no proof, or None if the nodes were never meant as one norm."""
    anchor, last = walk.anchor, walk.onward[-1] if walk.onward else walk.anchor
    on_the_way = [refusal for refusal in trace.refusals if refusal.node.order <= last.order]
    if on_the_way and (not trace.ends or anchor.op in NATIVE):
        return on_the_way[0]
    if not trace.ends:
        reason = f"{last} divides another tensor than '{trace.interpreter.x}', whose statistics were taken."
        return Refusal(NormCode.NUMERATOR, last, reason)
    end = next((end for end in trace.ends if end.node is last), trace.ends[0])
    if flat(end.layout) != trace.interpreter.factors:
        return Refusal(
            NormCode.LAYOUT, end.node, f"{end.node} gives the elements in another order: {_shapes(trace, end)}."
        )
    if anchor.op in NATIVE and anchor.result.rank != 3:
        return None  # This is a real InstanceNorm that happens to stand between Reshapes.
    return _flaw_of_group(trace, end) or _flaw_of_weights(trace.interpreter.x, end)


def _flaw_of_group(trace: Trace, end: ChainEnd) -> Refusal | None:
    anchor, x, layout, spread = trace.anchor, trace.interpreter.x, trace.interpreter.layout, end.normalized.spread
    axes = sorted({factor.axis for factor in spread.group})
    if not axes:
        return Refusal(NormCode.LAYOUT, anchor, f"{anchor} takes its statistics over one element only.")
    if 0 in axes:
        reason = f"{anchor} takes its statistics over the axes {axes} of '{x}', so they are pooled over the batch."
        return Refusal(NormCode.BATCH_POOLED, anchor, reason)
    if spread.is_lp and spread.group not in map(frozenset, layout):
        reason = f"the norm of {anchor} covers several axes of '{x}', or part of one"
        return Refusal(NormCode.LAYOUT, anchor, f"{Kind.LP} takes one whole axis, but {reason}.")
    if end.layout != layout:
        reason = f"No native op has these groups and gives what {end.node} does: {_shapes(trace, end)}."
        return Refusal(NormCode.LAYOUT, end.node, reason)
    if anchor.op in NATIVE:
        reason = f"Each group of {anchor} holds {_extent(spread.group, layout)} of '{x}' {describe(shape_of(layout))}."
        return Refusal(NormCode.LAYOUT, anchor, f"{reason} No native op has such groups.")
    return None


def _extent(group: Group, layout: Layout) -> str:
    """The extent of a group in words, such as "2 of the 4 indices of axis 2 and all of axis 3"."""
    shares = ((axis, size_of(group.intersection(factors)), size_of(factors)) for axis, factors in enumerate(layout))
    return " and ".join(
        f"all of axis {axis}" if held == whole else f"{held} of the {whole} indices of axis {axis}"
        for axis, held, whole in shares
        if held != 1
    )


def _flaw_of_weights(x: str, end: ChainEnd) -> Refusal:
    node = end.node
    has_size = any(isinstance(atom, Unknown) for atoms in end.normalized.scale.terms for atom, _ in atoms)
    if has_size and not end.normalized.spread.is_lp:
        reason = f"The scale of {node} changes with a dynamic size of '{x}'. If that is fixed, give it with shapes=."
        return Refusal(Code.UNKNOWN_SHAPE, node, reason, "shapes")
    reason = f"The scale or bias of {node} does not fit the native op, and no tensor before it is the bare norm."
    return Refusal(Code.BROADCAST, node, f"{reason} Apply them after the division.")


def _shapes(trace: Trace, end: ChainEnd) -> str:
    x, given, result = trace.interpreter.x, shape_of(trace.interpreter.layout), shape_of(end.layout)
    if result == given:
        return f"axes of '{x}' {describe(given)} have changed places, although the shape is the same"
    return f"{describe(result)} where '{x}' is {describe(given)}"
