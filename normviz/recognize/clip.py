"""Recognize Max and Min in a row as Clip, which computes min(max(x, low), high)."""

import math

import numpy as np

from normviz.graph.index import Node
from normviz.graph.sizes import describe
from normviz.recognize import refusals
from normviz.recognize.finding import Code, Finding, Refusal
from normviz.recognize.meaning import Kind, Meaning, Parameter, Term

_PARTNER = {"Max": "Min", "Min": "Max"}


def recognize_clip(first: Node) -> Finding | None:
    if first.op not in _PARTNER or not _has_bound(first):
        return None
    readers = first.scope.readers.get(first.output, ())
    second = next((reader for reader in readers if reader.op == _PARTNER[first.op] and _has_bound(reader)), None)
    if second is None:
        return None
    facts = {name: first.scope.fact(name) for name in first.inputs}
    x = max(facts, key=lambda name: (facts[name].is_data, set(facts[name].shape or ()) != {1}))
    try:
        return _prove(x, first, second)
    except Refusal as refusal:
        return Finding.refused(Kind.CLIP, first, x, [first, second], refusal)


def _has_bound(node: Node) -> bool:
    """Without a constant or a single number, it is an elementwise maximum of two tensors and no clamp."""
    facts = [node.scope.fact(name) for name in node.inputs]
    return len(facts) > 1 and any(f.constant or (f.shape is not None and set(f.shape) <= {1}) for f in facts)


def _prove(x: str, first: Node, second: Node) -> Finding:
    scope = first.scope
    names = {first.op: _bound(first, x, x), second.op: _bound(second, first.output, x)}
    low, high = (np.asarray(scope.fact(names[op]).numbers).reshape(()) for op in ("Max", "Min"))
    if first.op == "Min" and low > high:
        reason = f"The bounds are crossed: {second} gives {low} everywhere, where Clip would give {high}."
        raise Refusal(Code.BOUNDS, second, reason)
    parameters = {"min": Parameter((Term(low),)), "max": Parameter((Term(high),))}
    finding = Finding.proved(first, x, second, Meaning(Kind.CLIP, parameters=parameters))
    refusals.require_removable(finding)
    return finding


def _bound(node: Node, operand: str, x: str) -> str:
    """The other input of a Max or Min, once it is known to fit Clip."""
    if len(node.inputs) != 2:
        raise Refusal(
            Code.BOUNDS, node, f"{node} has {len(node.inputs)} inputs, and Clip takes one bound on each side."
        )
    name = node.input(1 if node.input(0) == operand else 0)
    bound, rank = node.scope.fact(name), node.scope.fact(x).rank
    if bound.numbers is None:
        refusal = refusals.not_constant(node, name, "bound")
        reason = f"{refusal.reason} A NaN bound spreads through {node.op}, but not through Clip."
        raise Refusal(refusal.code, node, reason, refusal.setting)
    if bound.numbers.size != 1:
        reason = f"The bound '{name}' of {node} has the shape {describe(bound.numbers.shape)}; Clip takes one number."
        raise Refusal(Code.BOUNDS, node, reason)
    if math.isnan(bound.numbers.flat[0]):
        raise Refusal(
            Code.BOUNDS, node, f"The bound '{name}' is NaN, which spreads through {node} but not through Clip."
        )
    if bound.rank and rank is None:
        refusal = refusals.unknown_shape(node, x)
        reason = f"The bound '{name}' of {node} is not 0-D, so it may add dimensions, which Clip would not."
        raise Refusal(refusal.code, node, f"{reason} {refusal.reason}", refusal.setting)
    if bound.numbers.ndim > (rank or 0):
        reason = f"The bound '{name}' raises the rank of '{x}' from {rank} to {bound.rank} in {node}; Clip would not."
        raise Refusal(Code.BROADCAST, node, reason)
    return name
