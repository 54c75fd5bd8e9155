"""Recognize Max and Min in a row as Clip, which computes min(max(x, low), high)."""

import math
from functools import partial

import numpy as np

from normviz.graph.index import Node
from normviz.graph.sizes import describe
from normviz.recognize import refusals
from normviz.recognize.finding import Code, Explanation, Kind, LookAlike, Norm, Note, Parameter, Refusal, Term

_PARTNER = {"Max": "Min", "Min": "Max"}


def recognize_clip(first: Node) -> Norm | LookAlike | None:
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
        return LookAlike(Kind.CLIP, first, x, [first, second], refusal, partial(Explanation, _notes(first, second)))


def _notes(first: Node, second: Node) -> dict[str, Note]:
    notes, formula = {}, "x"
    for node in (first, second):
        bound, side = ("low", "Raises what is below") if node.op == "Max" else ("high", "Lowers what is above")
        formula = f"{node.op.lower()}({formula}, {bound})"
        notes[node.output] = Note(f"{side} the {bound} bound to that bound, one element at a time.", formula)
    return notes


def _has_bound(node: Node) -> bool:
    """Without a constant or a single number, it is an elementwise maximum of two tensors and no clamp."""
    facts = [node.scope.fact(name) for name in node.inputs]
    return len(facts) > 1 and any(f.constant or (f.shape is not None and set(f.shape) <= {1}) for f in facts)


def _prove(x: str, first: Node, second: Node) -> Norm:
    scope = first.scope
    names = {first.op: _bound(first, x, x), second.op: _bound(second, first.output, x)}
    low, high = (np.asarray(scope.fact(names[op]).numbers).reshape(()) for op in ("Max", "Min"))
    if first.op == "Min" and low > high:
        reason = f"The bounds are crossed: {second} gives {low} everywhere, where Clip would give {high}."
        raise Refusal(Code.BOUNDS, second, reason)
    parameters = {"min": Parameter((Term(low),)), "max": Parameter((Term(high),))}
    conditions = (
        f"Each bound is one constant number, and neither is NaN: {low:g} and {high:g}.",
        "Neither bound has more dimensions than the input, so the shape stays.",
        "Max comes first, as in Clip."
        if first.op == "Max"
        else "The bounds do not cross, so their order is no matter.",
    )
    roles = {names["Max"]: "min", names["Min"]: "max"}
    explain = partial(Explanation, _notes(first, second), conditions)
    norm = Norm(Kind.CLIP, first, x, second, parameters=parameters, roles=roles, explain=explain)
    refusals.require_removable(norm)
    return norm


def _bound(node: Node, operand: str, x: str) -> str:
    """The other input of a Max or Min, once it is known to fit Clip."""
    if len(node.inputs) != 2:
        raise Refusal(
            Code.BOUNDS, node, f"{node} has {len(node.inputs)} inputs, and Clip takes one bound on each side."
        )
    name = node.inputs[node.inputs[0] == operand]
    bound, rank = node.scope.fact(name), node.scope.fact(x).rank
    if bound.numbers is None:
        refusal = refusals.not_constant(node, name, "bound")
        raise Refusal(
            refusal.code, node, f"{refusal.reason} A NaN bound spreads through {node.op}, but not through Clip."
        )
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
        raise Refusal(refusal.code, node, f"{reason} {refusal.reason}")
    if bound.numbers.ndim > (rank or 0):
        reason = f"The bound '{name}' raises the rank of '{x}' from {rank} to {bound.rank} in {node}; Clip would not."
        raise Refusal(Code.BROADCAST, node, reason)
    return name
