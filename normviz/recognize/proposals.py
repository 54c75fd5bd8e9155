"""Turn one tensor that reads as a norm into the folds that could end there, and rank them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from onnx import TensorProto

from normviz.files.weights import Array
from normviz.graph.facts import FLOATS, numpy_type
from normviz.graph.index import Node
from normviz.graph.shapes import is_aten_norm
from normviz.graph.sizes import describe
from normviz.recognize.explain import explain_reading
from normviz.recognize.finding import Kind, Norm, Parameter, Step
from normviz.recognize.forms import Form, Preference, fit, forms
from normviz.recognize.interpreter.algebra import Normalized, Spread, X
from normviz.recognize.interpreter.interpreter import Reading, Value
from normviz.recognize.interpreter.layout import Layout, flat, origin, reshape_target, shape_of
from normviz.recognize.starts import only_moves, stands_alone

_COARSEST_ROUNDING = 2**-8  # bfloat16's
_WIDEN_INSIDE = {Kind.GROUP, Kind.LAYER, Kind.RMS}
"""These take their statistics in float32 at least."""


@dataclass(frozen=True)
class Proposal:
    norm: Norm
    reading: Reading
    form: Form
    centred: bool

    @property
    def is_constant(self) -> bool:
        return all(parameter.array is not None for parameter in self.norm.parameters.values())

    @property
    def merit(self) -> tuple[int, ...]:
        """Most of the mathematics, then the op that the chain was written as, then the fewest nodes."""
        read = self.reading.nodes
        removed = [node for node in self.norm.nodes if node in read]
        return (
            sum(not only_moves(node) for node in removed) - (self.norm.gain is not None),
            self.centred,
            self.form.preference == Preference.SPLIT_CHANNELS,
            -len(self.norm.before) - len(self.norm.after) - (self.norm.gain is not None),
            len(removed),
            -self.form.preference,
            -sum(sum(parameter.shape) for parameter in self.norm.parameters.values()),
        )


def propose(
    reading: Reading, anchor: Node, end: Node, value: Value, normalized: Normalized, gain: Array | None = None
) -> Iterator[Proposal]:
    """`gain` is a scale that has been taken out of `normalized`."""
    dtype = end.result.dtype
    widest = max(FLOATS[node.result.dtype] for node in reading.nodes if node.order <= end.order)
    cast = () if dtype == reading.scope.fact(reading.x).dtype else (Step("Cast", (dtype,)),)
    # A Reshape that changes nothing still tells a GroupNorm with one channel per group from an InstanceNorm.
    is_regrouped = reading.statistics != reading.layout or reshapes_between(reading, None, anchor)
    statistics = reading.statistics if is_regrouped and anchor.op != "BatchNormalization" else None
    for layout, before, after in _frames(reading.layout, value.layout):
        for form in forms(normalized, layout, statistics, reading.factors):
            if widest > max(FLOATS[dtype], 32 if form.kind in _WIDEN_INSIDE else 0):
                continue
            if form.kind == Kind.INSTANCE and dtype == TensorProto.DOUBLE:
                continue  # ONNX Runtime has no such kernel; GroupNormalization does the same.
            parameters = _parameters(reading, normalized, form, dtype, exactly=widest > FLOATS[dtype])
            if parameters is None:
                continue
            there, back = _transposes(form.perm)
            steps = (*cast, *before, *there), (*back, *after)
            length = normalized.length if form.kind == Kind.LP else 1
            factor = gain if length == 1 else np.asarray(length)
            if factor is not None and not _survives(factor, dtype, exactly=widest > FLOATS[dtype]):
                continue
            stretch = form.preference == Preference.STRETCHED
            norm = Norm(form.kind, anchor, reading.x, end, form.attributes, parameters, *steps, stretch, factor)
            yield Proposal(norm, reading, form, normalized.spread.centred)


def reshapes_between(reading: Reading, first: Node | None, last: Node) -> bool:
    return any(
        node.op == "Reshape" and (first.order if first else -1) < node.order <= last.order for node in reading.nodes
    )


def annotated(proposal: Proposal, spread: Spread) -> Norm:
    """The chosen fold, with what the user should know about it."""
    norm, caveats = proposal.norm, []
    if any(step.op == "Transpose" for step in norm.before):
        caveats.append(f"{norm.kind} wants the axes in another order, so it stands between two Transposes.")
    if norm.anchor.op == "MeanVarianceNormalization":
        caveats.append(
            "MeanVarianceNormalization counts as epsilon 0, as ONNX Runtime runs it. The ONNX definition adds "
            "1e-9 to the deviation, which matters only where a whole group is constant."
        )
    if is_aten_norm(norm.anchor):
        caveats.append("No runtime executes the ATen node, so this fold is what makes it runnable.")
    if not proposal.is_constant:
        caveats.append("The scale or bias is passed on as a tensor; some runtimes want a constant there.")
    if norm.gain is not None:
        caveats.append(f"The scale does not fit {norm.kind}, so a Mul after it applies that.")
    caveats += _left_outside(norm)
    deviation = _deviation(spread) if norm.kind == Kind.LP else None
    roles, explain = _roles(proposal.reading, norm), partial(explain_reading, proposal.reading, norm)
    return replace(norm, caveats=tuple(caveats), deviation=deviation, roles=roles, explain=explain)


def _frames(first: Layout, last: Layout) -> Iterator[tuple[Layout, tuple[Step, ...], tuple[Step, ...]]]:
    """Optimizers merge a chain's Reshape with its neighbour, so the op may see the input's shape or the output's."""
    if first == last:
        yield first, (), ()
    elif flat(first) == flat(last) and (target := reshape_target(shape_of(first), shape_of(last))):
        yield first, (), (Step("Reshape", target),)
        yield last, (Step("Reshape", target),), ()


def _transposes(perm: tuple[int, ...]) -> tuple[tuple[Step, ...], tuple[Step, ...]]:
    if perm == tuple(sorted(perm)):
        return (), ()
    return (Step("Transpose", perm),), (Step("Transpose", tuple(map(perm.index, range(len(perm))))),)


def _parameters(
    reading: Reading, normalized: Normalized, form: Form, dtype: int, *, exactly: bool
) -> dict[str, Parameter] | None:
    """`exactly` is for a chain that works in a wider type than the op: its weights must lose nothing."""
    if form.kind == Kind.LP:
        return {}
    wanted = {"scale": normalized.scale}
    if normalized.bias.terms or form.kind in (Kind.GROUP, Kind.INSTANCE):
        if form.kind == Kind.RMS:
            return None
        wanted["bias"] = normalized.bias
    parameters = {}
    for role, polynomial in wanted.items():
        parameter = fit(polynomial, form.parameter_axes, reading.factors)
        if parameter is None or any(reading.scope.fact(name).dtype != dtype for name in parameter.tensors):
            return None
        if not all(_survives(term.coefficient, dtype, exactly=exactly) for term in parameter.terms):
            return None
        parameters[role] = replace(parameter, stored=_stored_twin(reading, parameter, dtype))
    return parameters


def _survives(values: Array, dtype: int, *, exactly: bool) -> bool:
    """Merged constants can overflow or underflow a type that held each of them."""
    with np.errstate(over="ignore"):
        error = abs(values.astype(numpy_type(dtype)).astype(np.float64) - values)
    return bool((error <= (1e-7 * abs(values) if exactly else _COARSEST_ROUNDING * abs(values).max())).all())


def _stored_twin(reading: Reading, parameter: Parameter, dtype: int) -> str | None:
    """Reusing the model's own weight keeps its name, and its place in the data file."""
    if (array := parameter.array) is None:
        return None
    for name in (origin(reading.scope, operand) for operand in reading.operands):
        fact = reading.scope.fact(name)
        is_stored = name in reading.scope.home(name).initializers and (fact.dtype, fact.shape) == (dtype, array.shape)
        if is_stored and fact.numbers is not None and (fact.numbers.astype(np.float64) == array).all():
            return name
    return None


def _left_outside(norm: Norm) -> list[str]:
    readers = norm.end.scope.readers.get(norm.end.output, [])
    if norm.end.output in norm.end.scope.returned or stands_alone(norm.anchor):
        return []
    if len(readers) != 1 or (role := {"Mul": "scale", "Add": "bias"}.get(readers[0].op)) is None:
        return []
    operand = next((name for name in readers[0].inputs if name != norm.end.output), None)
    shape = norm.end.scope.fact(operand).shape if operand else None
    if not operand or shape is None or (shape == norm.end.result.shape and norm.end.scope.fact(operand).is_data):
        return []
    taken = norm.parameters.get(role)
    if taken and (taken.array is None or np.ptp(taken.array) > 0):
        return []
    return [f"{readers[0]} stays outside: its operand {describe(shape)} does not fit {norm.kind} as a {role}."]


def _deviation(spread: Spread) -> str:
    norm = "L1 norm" if spread.absolute else "L2 norm"
    if spread.floor_is_added:
        return (
            f"The chain adds {spread.floor:.3g} to the {norm} and LpNormalization does not, "
            f"so results differ by the share {spread.floor:.3g} ÷ norm."
        )
    if spread.floor:
        return f"LpNormalization has no floor, so results differ wherever the {norm} is below {spread.floor:.3g}."
    return "For a vector of zeros the chain gives NaN, and LpNormalization gives zeros."


def _roles(reading: Reading, norm: Norm) -> dict[str, str]:
    roles, read = {}, reading.nodes
    for name, node in reading.operands.items():
        if node in read and node.op in ("Add", "Sub", "Mul"):
            atoms = [atom for atoms in read[node].polynomial.terms for atom, _ in atoms]
            if any(isinstance(atom, Spread) for atom in atoms) and norm.kind != Kind.LP:
                roles[name] = "γ" if node.op == "Mul" else "β"
            elif node.op == "Add" and X not in atoms:
                roles[name] = "ε"
    return roles
