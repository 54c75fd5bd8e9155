"""Distinguish the weights of a node from its data, and read them or say why they cannot be changed."""

import numpy as np

from normviz.families.constants import constant_values
from normviz.files.weights import Array, Weights
from normviz.graph.facts import FLOATS
from normviz.graph.index import Node, Scope
from normviz.graph.inference.constant_folding import CASTS
from normviz.graph.layout import origin
from normviz.graph.liveness import needed_for
from normviz.graph.quantization import QUANTIZERS
from normviz.rewrite.reasons import FOLD_THE_FLOAT_MODEL, not_constant
from normviz.rewrite.refusal import Code, Refusal


def is_weight(scope: Scope, name: str) -> bool:
    """Whether a tensor is meant as a weight, even if a caller can override it or its values cannot be read."""
    source = origin(scope, name)
    if (node := scope.producers.get(source)) and node.op == "Transpose":
        source = origin(scope, node.input(0))
    return scope.fact(name).is_fixed or source in scope.home(source).initializers


def values_of(node: Node, position: int, role: str, weights: Weights) -> Array:
    """The values of a node's operand in float64. Raises a refusal unless they are the same in every run."""
    if (values := constant_values(node.scope, node.input(position), weights)) is None:
        raise unchangeable(node, node.input(position), role)
    return values.astype(np.float64)


def unchangeable(node: Node, name: str, role: str) -> Refusal:
    """The refusal for an operand that is not a stored weight with changeable values. `role` is a noun for it."""
    home = node.scope.home(name)
    makers = needed_for(home, [name]) if home.fact(name).is_fixed else []
    if quantizer := next(filter(_dequantizes, makers), None):
        reason = f"The {role} of {node} is quantized: it comes from {quantizer}, and would have to be quantized anew."
        return Refusal(Code.QUANTIZED, node, f"{reason} {FOLD_THE_FLOAT_MODEL}")
    if makers and makers[-1].op != "Constant":
        reason = f"The {role} of {node} is not stored, but computed by {makers[-1]}."
        return Refusal(Code.NOT_CONSTANT, node, f"{reason} Fold the model's constants first, as onnxslim does.")
    if home.owner and home.owner.callee and name in home.inputs:
        reason = f"The {role} of {node} is an argument of its function, to which each call may give other values."
        return Refusal(Code.NOT_CONSTANT, node, f"{reason} Inline the function first, as onnx.inliner does.")
    if home.stored(name) and home.fact(name).constant:
        reason = f"The {role} '{name}' of {node} lies in a weights file that is missing."
        return Refusal(Code.NOT_CONSTANT, node, f"{reason} Put that beside the model, and open the model by its path.")
    return not_constant(node, name, role)


def _dequantizes(node: Node) -> bool:
    return node.op in QUANTIZERS or (
        node.op in CASTS and node.result.dtype in FLOATS and node.fact(0).dtype not in FLOATS
    )
