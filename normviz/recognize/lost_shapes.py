"""Refusals for a shape or a size that is not known. Each names the node where it was lost."""

from collections.abc import Iterable

from normviz.graph import facts
from normviz.graph.index import Node, Scope
from normviz.graph.sizes import Size, Symbolic, Unknown, sources
from normviz.recognize.finding import Code, Refusal

_FOLLOW_SIZES = {"Reshape", "Expand", "Add", "Sub", "Mul", "Div", "Where"}
"""These lose a size only if they meet one that was lost before, or two that may differ."""


def unknown_shape(node: Node, name: str) -> Refusal:
    cause = _where_shape_is_lost(node.scope, name)
    lost = f", because nothing is known of what {cause} gives" if cause and cause.output != name else ""
    declared = node.scope.home(name).declarations.get(name)
    if declared and (stored := facts.of_declaration(declared).shape) is not None:
        hint = (
            "The file records one, which may hold for a single input only. "
            f"If it always holds, say so with shapes={{{name!r}: {as_override(stored)}}}."
        )
    else:
        hint = f"Say what it is with shapes={{{name!r}: [...]}}."
    reason = f"The shape of '{name}' cannot be worked out{lost}. {hint}"
    return Refusal(Code.UNKNOWN_SHAPE, cause or node, reason, "shapes")


def unequal_sizes(node: Node, first: Iterable[Size], second: Iterable[Size], clash: str) -> Refusal | None:
    """For sizes that must agree at `node`, as `clash` says. None unless an earlier node lost one of them."""
    suspects = set(sources(first)) ^ set(sources(second))
    if (found := _where_size_is_lost(node.scope.main, suspects)) is None or found[0] is node:
        return None
    cause, name = found
    ends = cause.ints("ends", 2) if cause.op == "Slice" else None
    why = f", since the axis may be longer or shorter than its end, {max(ends, key=abs)}" if ends else ""
    reason = (
        f"{cause} gives '{name}' a size that cannot be worked out{why}. "
        f"So nothing proves that the sizes agree where {clash}. Fix the dynamic sizes of the inputs with shapes=."
    )
    return Refusal(Code.UNKNOWN_SHAPE, cause, reason, "shapes")


def as_override(shape: Iterable[Size | str]) -> str:
    """As the user would write it in shapes=."""
    return f"[{', '.join('None' if isinstance(size, Symbolic) else str(size) for size in shape)}]"


def _where_shape_is_lost(scope: Scope, name: str) -> Node | None:
    node = None
    while producer := scope.home(name).producers.get(name):
        node, scope = producer, producer.scope
        name = next((read for read in node.reads if scope.fact(read).shape is None), "")
    return node


def _where_size_is_lost(main: Scope, suspects: set[Unknown]) -> tuple[Node, str] | None:
    found = None
    while lost := suspects & main.size_sources.keys():
        oldest = min(lost)
        node, name = found = main.size_sources[oldest]
        if node.op not in _FOLLOW_SIZES:
            break
        met = {unknown for read in node.reads for unknown in _unknowns_of(node.scope, read) if unknown < oldest}
        suspects = met - set(_unknowns_of(node.scope, name))
    return found


def _unknowns_of(scope: Scope, name: str) -> list[Unknown]:
    """In its shape, and in its value if that is a shape."""
    fact = scope.fact(name)
    return sources([*(fact.shape or ()), *(entry for entry in fact.entries or () if isinstance(entry, Symbolic))])
