"""Turn one end of a trace into the meanings that it can have: each kind that fits, with its parameters."""

from collections.abc import Iterator

import numpy as np
from onnx import TensorProto

from normviz.files.weights import Array
from normviz.graph.facts import FLOATS, numpy_type
from normviz.recognize.interpreter.interpreter import Interpreter
from normviz.recognize.interpreter.layout import Layout, flat, reshape_target, shape_of
from normviz.recognize.meaning import Kind, Meaning, Parameter, Step
from normviz.recognize.statistics.arrangements import Arrangement, Preference, arrangements, fit
from normviz.recognize.statistics.trace import End, Trace

_COARSEST_ROUNDING = 2**-8  # bfloat16's
_WIDEN_INSIDE = {Kind.GROUP, Kind.LAYER, Kind.RMS}
"""These take their statistics in float32 at least."""

_Steps = tuple[Step, ...]


def meanings(trace: Trace, end: End, gain: Array | None = None) -> Iterator[tuple[Meaning, Preference]]:
    """`gain` is a scale that has been taken out of what the end reads as."""
    interpreter, dtype, spread = trace.interpreter, end.node.result.dtype, end.normalized.spread
    widest = max(FLOATS[node.result.dtype] for node in interpreter.results if node.order <= end.node.order)
    exactly = widest > FLOATS[dtype]  # a chain that works in a wider type than it gives must lose no weight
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


def _views(trace: Trace, end: End) -> Iterator[tuple[Arrangement, _Steps, _Steps]]:
    """Each arrangement of the axes, with the steps that lead from the input to it and from it to the end."""
    interpreter, dtype = trace.interpreter, end.node.result.dtype
    cast = () if dtype == interpreter.scope.fact(interpreter.x).dtype else (Step("Cast", (dtype,)),)
    statistics = interpreter.statistics if trace.is_regrouped and trace.anchor.op != "BatchNormalization" else None
    for layout, before, after in _frames(interpreter.layout, end.layout):
        for arrangement in arrangements(end.normalized, layout, statistics, interpreter.factors):
            there, back = _transposes(arrangement.perm)
            yield arrangement, (*cast, *before, *there), (*back, *after)


def _frames(first: Layout, last: Layout) -> Iterator[tuple[Layout, _Steps, _Steps]]:
    """Optimizers merge a chain's Reshape with its neighbour, so the norm may see the input's shape or the output's."""
    if first == last:
        yield first, (), ()
    elif flat(first) == flat(last) and (target := reshape_target(shape_of(first), shape_of(last))):
        yield first, (), (Step("Reshape", target),)
        yield last, (Step("Reshape", target),), ()


def _transposes(perm: tuple[int, ...]) -> tuple[_Steps, _Steps]:
    if perm == tuple(sorted(perm)):
        return (), ()
    return (Step("Transpose", perm),), (Step("Transpose", tuple(map(perm.index, range(len(perm))))),)


def _is_precise_enough(kind: Kind, dtype: int, widest: int) -> bool:
    if kind == Kind.INSTANCE and dtype == TensorProto.DOUBLE:
        return False  # It has no stash_type by which to ask for float64, and another kind always says the same.
    return widest <= max(FLOATS[dtype], 32 if kind in _WIDEN_INSIDE else 0)


def _parameters(
    interpreter: Interpreter, end: End, arrangement: Arrangement, *, exactly: bool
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
        if not all(_survives(term.coefficient, dtype, exactly=exactly) for term in parameter.terms):
            return None
        parameters[role] = parameter
    return parameters


def _survives(values: Array, dtype: int, *, exactly: bool) -> bool:
    """Merged constants can overflow or underflow a type that held each of them."""
    with np.errstate(over="ignore"):
        error = abs(values.astype(numpy_type(dtype)).astype(np.float64) - values)
    return bool((error <= (1e-7 * abs(values) if exactly else _COARSEST_ROUNDING * abs(values).max())).all())
