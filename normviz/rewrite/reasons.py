"""The refusals that several families give: for a computed operand, an empty input, and a chain that would stay."""

from normviz.graph.index import Node
from normviz.graph.inference.constant_folding import SIZE_READERS
from normviz.graph.layout import origin
from normviz.graph.liveness import needed_for
from normviz.rewrite.finding import Finding
from normviz.rewrite.refusal import Code, Refusal, Setting

FOLD_THE_FLOAT_MODEL = (
    "Fold first, then quantize. Or open the float model with this one as changes=, and fold it there."
)


def not_constant(node: Node, name: str, role: str) -> Refusal:
    """The refusal for a node that needs the tensor `name` to be constant. `role` is a noun such as "exponent"."""
    source = origin(node.scope, name)
    home = node.scope.home(source)
    why = "is computed at run time."
    setting: Setting | None = None
    if source in home.initializers and source in home.inputs:
        why = "is also an input of the model, so a caller can override it. Export without keep_initializers_as_inputs."
    elif source in home.initializers and source in home.used_in_training:
        why = "is updated by the model's training graph."
    elif home.fact(source).value is not None and not home.fact(source).constant:
        why, setting = "depends on dynamic sizes. Fix them with shapes=.", "shapes"
    elif home.fact(source).numbers is not None:
        why = "is not one finite number."
    elif home.fact(source).is_fixed:
        why = "cannot be read: it is quantized, too large or in a missing file, or too costly to compute."
    return Refusal(Code.NOT_CONSTANT, node, f"{node} needs a constant {role}, but '{source}' {why}", setting)


def of_empty_input(finding: Finding) -> Refusal:
    reason = f"'{finding.x}' may be empty. ONNX Runtime runs the chain then, but not this form."
    return Refusal(Code.RUNTIME, finding.anchor, reason)


def require_removable(finding: Finding) -> None:
    """Raise a refusal if the finding's anchor would stay in the model. Such a fold would only add work."""
    scope, removed = finding.scope, set(finding.nodes)
    if finding.anchor in removed:
        return
    pending = [finding.anchor]
    inside = needed_for(scope, [finding.end.output], lambda name: scope.producers[name].order < finding.anchor.order)
    for node in pending:  # The list grows, since a node may stay only because a later one does.
        for name in node.outputs:
            survivors = [reader for reader in scope.readers.get(name, ()) if reader not in removed]
            outsiders = (reader for reader in survivors if reader not in inside)
            outsider = min(outsiders, key=lambda reader: reader.op in SIZE_READERS, default=None)
            if outsider or name in scope.returned or name in finding.inputs:
                use = f"read by {outsider}" if outsider else "an output" if name in scope.returned else "an operand"
                reason = (
                    f"'{name}', inside the chain, is also {use}, so the chain would have to stay beside the new op."
                )
                raise Refusal(Code.SHARED_TENSOR, outsider or node, reason)
            pending += [reader for reader in survivors if reader not in pending]
