"""Refusals for a shape or a size that is not known. Each names the node at which shape inference lost it."""

from collections.abc import Iterable

from normviz.graph import facts
from normviz.graph.index import Node, Scope
from normviz.graph.inference.shapes import has_rank_that_varies
from normviz.graph.sizes import Size, Symbolic, Unknown, sources
from normviz.rewrite.refusal import Code, Refusal

_FOLLOW_SIZES = {"Reshape", "Expand", "Add", "Sub", "Mul", "Div", "Where"}
"""The ops that give an unknown size only if an operand has one, or if two sizes meet that may differ."""


def unknown_shape(node: Node, name: str) -> Refusal:
    """The refusal for a node that needs the shape of the tensor `name`, with advice on how to supply that shape."""
    cause = _where_shape_is_lost(node.scope, name)
    lost = f", because nothing is known of what {cause} gives" if cause else ""
    declared = node.scope.home(name).declarations.get(name)
    if cause and has_rank_that_varies(cause):
        lost = f", because {cause} names no axes, and so drops a dynamic one whenever that is 1"
        hint = _fix_the_inputs(node.scope.main, cause.fact(0).shape or ())
    elif declared and (stored := facts.of_declaration(declared).shape) is not None:
        hint = (
            "The file records one, which may hold for a single input only. "
            f"If it always holds, say so with shapes={{{name!r}: {as_override(stored)}}}."
        )
    else:
        hint = f"Say what it is with shapes={{{name!r}: [...]}}."
    reason = f"The shape of '{name}' cannot be worked out{lost}. {hint}"
    return Refusal(Code.UNKNOWN_SHAPE, cause or node, reason, "shapes")


def unequal_sizes(node: Node, first: Iterable[Size], second: Iterable[Size]) -> Refusal | None:
    """The refusal for two lists of sizes that must agree at `node`, or None unless an earlier node lost one of them."""
    main, suspects = node.scope.main, set(sources(first)) ^ set(sources(second))
    if (cause := _where_size_is_lost(main, suspects)) is None or cause is node:
        return None
    ends = cause.ints("ends", 2) if cause.op == "Slice" else None
    why = f", since it ends at {max(ends, key=abs)} on an axis of any length" if ends else ""
    met = [size for name in cause.reads for size in cause.scope.fact(name).shape or ()]
    reason = f"A size is lost at {cause}{why}, so nothing proves that the chain's {node.proto.op_type} fits."
    return Refusal(Code.UNKNOWN_SHAPE, cause, f"{reason} {_fix_the_inputs(main, met)}", "shapes")


def _fix_the_inputs(main: Scope, sizes: Iterable[Size]) -> str:
    """A sentence that asks the user to fix these sizes. It names the model's inputs that they come from, if known."""
    wanted, shapes = set(sources(sizes)), {name: main.fact(name).shape or () for name in main.inputs}
    entries = [
        f"{name!r}: {as_override('<size>' if wanted.intersection(sources([size])) else size for size in shape)}"
        for name, shape in shapes.items()
        if wanted.intersection(sources(shape))
    ]
    return f"Fix the dynamic sizes of the inputs with shapes={'{' + ', '.join(entries) + '}' if entries else ''}."


def as_override(shape: Iterable[Size | str]) -> str:
    """A shape as the user would write it in `shapes=`, with None for each dynamic size."""
    return f"[{', '.join('None' if isinstance(size, Symbolic) else str(size) for size in shape)}]"


def _where_shape_is_lost(scope: Scope, name: str) -> Node | None:
    node = None
    while producer := scope.home(name).producers.get(name):
        node, scope = producer, producer.scope
        name = next((read for read in node.reads if scope.fact(read).shape is None), "")
    return node


def _where_size_is_lost(main: Scope, suspects: set[Unknown]) -> Node | None:
    node = None
    while lost := suspects & main.size_sources.keys():
        oldest = min(lost)
        node, name = main.size_sources[oldest]
        if node.op not in _FOLLOW_SIZES:
            break
        met = {unknown for read in node.reads for unknown in _unknowns_of(node.scope, read) if unknown < oldest}
        suspects = met - set(_unknowns_of(node.scope, name))
    return node


def _unknowns_of(scope: Scope, name: str) -> list[Unknown]:
    """The unknown sizes in a tensor's shape, and in its value if the tensor holds a shape."""
    fact = scope.fact(name)
    return sources([*(fact.shape or ()), *(entry for entry in fact.entries or () if isinstance(entry, Symbolic))])
