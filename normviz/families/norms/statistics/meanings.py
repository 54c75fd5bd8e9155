"""Turn one end of a trace into the meanings that it can have: each kind that fits, with its parameters."""

from collections.abc import Iterator

import numpy as np
from onnx import TensorProto

from normviz.families.norms.interpreter.interpreter import Interpreter
from normviz.families.norms.meaning import Kind, Meaning, OuterOp, Parameter, Term, merged
from normviz.families.norms.statistics.anchors import only_moves
from normviz.families.norms.statistics.arrangements import Arrangement, Preference, arrangements, fit
from normviz.families.norms.statistics.trace import ChainEnd, Trace
from normviz.files.weights import Array
from normviz.graph.facts import FLOATS, ROUNDING, numpy_type
from normviz.graph.layout import Layout, flat, reshape_target, shape_of

_WIDEN_INSIDE = {Kind.GROUP, Kind.LAYER, Kind.RMS}
"""The kinds whose ops take their statistics in float32 at least, whatever the type of the input."""

_Steps = tuple[OuterOp, ...]


def meanings(trace: Trace, end: ChainEnd, gain: Array | None = None) -> Iterator[tuple[Meaning, Preference]]:
    """Yield each meaning that the chain up to `end` can have, with the preference for it.

    `gain` is a constant scale that has been taken out of `end.normalized`, and that a Mul after the op must apply.
    """
    interpreter, dtype, spread = trace.interpreter, end.node.result.dtype, end.normalized.spread
    if dtype == TensorProto.BFLOAT16 and not _computes_in(interpreter, end):
        return  # Many runtimes can cast bfloat16 but not compute in it, so the norm stays between its Casts.
    widest = max(FLOATS[node.result.dtype] for node in interpreter.results if node.order <= end.node.order)
    exactly = widest > FLOATS[dtype]  # If the chain computes in a wider type, no weight may be rounded.
    for arrangement, before, after in _views(trace, end):
        kind = arrangement.kind
        if not _is_precise_enough(kind, dtype, widest):
            continue
        if (parameters := _parameters(interpreter, end, arrangement, exactly=exactly)) is None:
            continue
        length = end.normalized.length if kind == Kind.LP else 1
        factor = gain if length == 1 else np.asarray(length)
        if factor is not None and not _survives(factor, dtype, exactly=exactly):
            continue
        meaning = Meaning(
            kind,
            arrangement.attributes,
            parameters,
            before,
            after,
            stretch=arrangement.preference == Preference.STRETCHED,
            gain=factor,
            floor=spread.floor,
            floor_is_added=spread.floor_is_added,
        )
        yield meaning, arrangement.preference


def _views(trace: Trace, end: ChainEnd) -> Iterator[tuple[Arrangement, _Steps, _Steps]]:
    """Each arrangement of the axes, with the steps that lead from the input to it and from it to the end."""
    interpreter, dtype = trace.interpreter, end.node.result.dtype
    cast = () if dtype == interpreter.scope.fact(interpreter.x).dtype else (OuterOp("Cast", (dtype,)),)
    statistics = interpreter.statistics if trace.is_regrouped and trace.anchor.op != "BatchNormalization" else None
    for layout, before, after in _frames(interpreter.layout, end.layout):
        for arrangement in arrangements(end.normalized, layout, statistics, interpreter.factors):
            there = OuterOp("Transpose", arrangement.perm)
            yield arrangement, merged(*cast, *before, there), merged(there.undone(), *after)


def _frames(first: Layout, last: Layout) -> Iterator[tuple[Layout, _Steps, _Steps]]:
    """Yield each layout in which the op may see the data, with the Reshape that it then needs before or after it.

    Optimizers merge a chain's Reshape with its neighbour, so the norm may see the input's shape or the output's.
    """
    if first == last:
        yield first, (), ()
    elif flat(first) == flat(last) and (target := reshape_target(shape_of(first), shape_of(last))):
        yield first, (), (OuterOp("Reshape", target),)
        yield last, (OuterOp("Reshape", target),), ()


def _is_precise_enough(kind: Kind, dtype: int, widest: int) -> bool:
    if kind == Kind.INSTANCE and dtype == TensorProto.DOUBLE:
        return False  # That op has no stash_type for float64, and another kind can always write the same norm.
    return widest <= max(FLOATS[dtype], 32 if kind in _WIDEN_INSIDE else 0)


def _parameters(
    interpreter: Interpreter, end: ChainEnd, arrangement: Arrangement, *, exactly: bool
) -> dict[str, Parameter] | None:
    kind, dtype, normalized = arrangement.kind, end.node.result.dtype, end.normalized
    if kind == Kind.LP:
        return {}
    wanted = {"scale": normalized.scale}
    if normalized.bias.terms or kind in (Kind.GROUP, Kind.INSTANCE):
        if kind == Kind.RMS:
            return None
        wanted["bias"] = normalized.bias
    parameters = {}
    for role, polynomial in wanted.items():
        parameter = fit(polynomial, arrangement.parameter_axes, interpreter.factors)
        if parameter is None or any(interpreter.scope.fact(name).dtype != dtype for name in parameter.tensors):
            return None
        if not all(_can_be_merged(term, role, dtype, exactly=exactly) for term in parameter.terms):
            return None
        parameters[role] = parameter
    return parameters


def _can_be_merged(term: Term, role: str, dtype: int, *, exactly: bool) -> bool:
    if term.tensors and dtype == TensorProto.FLOAT16:  # A product of unknown values may leave the range of float16.
        return len(term.tensors) == 1 and bool((abs(term.coefficient) == 1).all())
    return _survives(term.coefficient, dtype, exactly=exactly, is_added=role == "bias" and not term.tensors)


def _survives(values: Array, dtype: int, *, exactly: bool, is_added: bool = False) -> bool:
    """Whether merged constants keep their values when they are stored in `dtype`.

    They can overflow or underflow a type that held each of them. Each factor must keep its digits. Of numbers that are
    added, one may vanish beside the others, unless `exactly` asks for every digit of float32.
    """
    with np.errstate(over="ignore", under="ignore"):
        error = abs(values.astype(numpy_type(dtype)).astype(np.float64) - values)
    magnitude = abs(values).max() if is_added and not exactly else abs(values)
    return bool((error <= (1e-7 if exactly else 2 * ROUNDING[dtype]) * magnitude).all())


def _computes_in(interpreter: Interpreter, end: ChainEnd) -> bool:
    """Whether the chain does any arithmetic in the type of its result."""
    dtypes = (
        node.result.dtype for node in interpreter.results if node.order <= end.node.order and not only_moves(node)
    )
    return end.node.result.dtype in dtypes
