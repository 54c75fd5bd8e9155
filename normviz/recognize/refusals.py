"""Refusals that several recognizers share."""

from normviz.graph.index import Node, Scope
from normviz.graph.liveness import needed_for
from normviz.graph.sizes import Shape, Symbolic, describe, quotient, split, static
from normviz.recognize.finding import Code, Norm, Refusal
from normviz.recognize.interpreter.layout import origin

QUANTIZERS = {
    f"{domain}{op}"
    for domain in ("", "com.microsoft::")
    for op in ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")
}


def unknown_shape(node: Node, name: str) -> Refusal:
    cause = _where_shape_is_lost(node.scope, name)
    lost = f", because nothing is known of what {cause} gives" if cause and cause.output != name else ""
    hint = f"Say what it is with shapes={{{name!r}: [...]}}."
    return Refusal(Code.UNKNOWN_SHAPE, cause or node, f"The shape of '{name}' cannot be worked out{lost}. {hint}")


def not_constant(node: Node, name: str, role: str) -> Refusal:
    source = origin(node.scope, name)
    home = node.scope.home(source)
    why = "is computed at run time."
    if source in home.initializers and source in home.inputs:
        why = "is also an input of the model, so a caller can override it. Export without keep_initializers_as_inputs."
    elif home.fact(source).value is not None and not home.fact(source).constant:
        why = "depends on dynamic sizes. Fix them with shapes=."
    elif home.fact(source).numbers is not None:
        why = "is not one finite number."
    elif home.fact(source).constant or home.fact(source).from_weights:
        why = "is not at hand: it is quantized, too large or in a missing file, or takes too much to work out."
    return Refusal(Code.NOT_CONSTANT, node, f"{node} needs a constant {role}, but '{source}' {why}")


def foreign(node: Node) -> Refusal:
    if node.op in QUANTIZERS:
        reason = (
            f"{node} quantizes a tensor inside the chain, which the native op would not. Fold first, then quantize."
        )
        return Refusal(Code.QUANTIZED, node, reason)
    return Refusal(Code.FOREIGN_OP, node, f"{node} lies inside the chain and is no part of a normalization.")


def lost_in_reshape(node: Node, x: str, before: Shape) -> Refusal:
    """Why the elements of `x` cannot be followed through a Reshape."""
    after, whole = node.result.shape, node.scope.fact(x).shape or ()
    if node.op == "Reshape" and node.fact(1).value is None and not (after and static(after)):
        return not_constant(node, node.input(1), "target shape")
    if after is None:
        return unknown_shape(node, node.output)
    change = f"{node} turns {describe(before)} into {describe(after)}"
    sizes = {unknown for size in whole for unknown in split(size)[1]}
    if before == whole and whole and isinstance(whole[0], Symbolic) and after[:1] == (1,):
        hint = f"If the batch is always 1, say so with shapes={{{x!r}: {_template((1, *whole[1:]))}}}."
        return Refusal(Code.BATCH_POOLED, node, f"{change}, so statistics are pooled over the batch. {hint}")
    if before == whole and len(whole) > 1 and len(after) > 1 and after[0] == whole[0] and isinstance(after[1], int):
        if isinstance(whole[1], Symbolic):
            hint = f"Give it with shapes={{{x!r}: {_template(whole).replace(', None', ', <channels>', 1)}}}."
            return Refusal(Code.UNKNOWN_SHAPE, node, f"{change}, but the number of channels is not known. {hint}")
        if quotient(whole[1], after[1]) is None:
            return Refusal(Code.LAYOUT, node, f"{change}: {after[1]} groups do not divide {whole[1]} channels.")
    if sizes or static(after) is None:
        reason = (
            f"{change}, and nothing proves that these sizes agree for every input. Fix the dynamic ones with shapes=."
        )
        return Refusal(Code.UNKNOWN_SHAPE, node, reason)
    return Refusal(Code.LAYOUT, node, f"{change}, which cuts across the axes of '{x}' {describe(whole)}.")


def require_removable(norm: Norm) -> None:
    """A fold that leaves the heart of its chain running would only add work."""
    scope, removed = norm.end.scope, set(norm.nodes)
    if norm.anchor in removed:
        return
    pending = [norm.anchor]
    inside = needed_for(scope, [norm.end.output], lambda name: scope.producers[name].order < norm.anchor.order)
    for node in pending:  # grows: a node may survive only because a later one does
        for name in node.outputs:
            survivors = [reader for reader in scope.readers.get(name, ()) if reader not in removed]
            outsider = next((reader for reader in survivors if reader not in inside), None)
            if outsider or name in scope.returned or name in norm.reads:
                use = f"read by {outsider}" if outsider else "an output" if name in scope.returned else "the scale"
                reason = (
                    f"'{name}', inside the chain, is also {use}, so the chain would have to stay beside the new op."
                )
                raise Refusal(Code.SHARED_TENSOR, outsider or node, reason)
            pending += [reader for reader in survivors if reader not in pending]


def _where_shape_is_lost(scope: Scope, name: str) -> Node | None:
    node = None
    while producer := scope.home(name).producers.get(name):
        node, scope = producer, producer.scope
        name = next((read for read in node.reads if scope.fact(read).shape is None), "")
    return node


def _template(shape: Shape) -> str:
    return str([size if isinstance(size, int) else None for size in shape])
