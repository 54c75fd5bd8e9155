"""What each op does to a layout and a polynomial."""

from collections.abc import Callable, Iterable
from functools import reduce

import numpy as np

from normviz.families.norms import refusals
from normviz.families.norms.codes import NormCode
from normviz.families.norms.interpreter import algebra
from normviz.families.norms.interpreter.algebra import Moment
from normviz.families.norms.interpreter.interpreter import Interpreter, NodeInput, OpRule, Value
from normviz.families.norms.meaning import DEFAULT_EPSILON
from normviz.graph.facts import FLOATS, ROUNDING, type_name
from normviz.graph.index import Node
from normviz.graph.inference.constant_folding import CASTS
from normviz.graph.inference.shapes import is_aten_norm
from normviz.graph.layout import Layout, flat, reshaped, reshaped_input, shape_of, size_of, transposed
from normviz.graph.polynomial import Polynomial, constant, of_size
from normviz.graph.sizes import describe, quotient
from normviz.rewrite.reasons import not_constant
from normviz.rewrite.refusal import Code, Refusal

REDUCTIONS = {"ReduceMean", "ReduceSum", "ReduceSumSquare", "ReduceL1", "ReduceL2", "GlobalAveragePool"}
ARITHMETIC = {
    *("Add", "Sum", "Sub", "Mul", "Div", "Neg", "Abs", "Pow", "Sqrt", "Reciprocal", "Max", "Clip", "Relu", "Where")
}
_MAX_ROUNDINGS = 4
"""How many rounding errors the constants that stand for 1/n may add up to in one chain."""


def rule_for(node: Node) -> OpRule | None:
    if is_aten_norm(node):
        return _aten
    return _reshape if reshaped_input(node) else _RULES.get(node.op)


def _reshape(interpreter: Interpreter, node: Node) -> Value:
    value, shape = interpreter.data(node, reshaped_input(node)), node.result.shape
    if shape is None or (layout := reshaped(value.layout, shape)) is None:
        raise refusals.lost_in_reshape(node, interpreter.x, shape_of(value.layout))
    return Value(layout, value.polynomial)


def _transpose(interpreter: Interpreter, node: Node) -> Value:
    value = interpreter.data(node)
    if (layout := transposed(value.layout, node)) is None:
        raise refusals.foreign(node)
    return Value(layout, value.polynomial)


def _expand(interpreter: Interpreter, node: Node) -> Value:
    value = interpreter.data(node)
    return Value(interpreter.align(node, value.layout, NodeInput(node.output))[0], value.polynomial)


def _cast(interpreter: Interpreter, node: Node) -> Value:
    original, to = interpreter.scope.fact(interpreter.x).dtype, node.result.dtype
    if to != original and FLOATS.get(to, 0) <= FLOATS[original]:
        reason = f"{node} rounds {type_name(original)} values to {type_name(to)} inside the chain; the op would not."
        raise Refusal(Code.PRECISION, node, reason)
    return interpreter.data(node)


def _elementwise(compute: Callable[[Node, list[Polynomial]], Polynomial]) -> OpRule:
    def rule(interpreter: Interpreter, node: Node) -> Value:
        layout, operands = interpreter.combine(node, *(NodeInput(name) for name in node.inputs if name))
        return Value(layout, compute(node, operands))

    return rule


def _multiply(interpreter: Interpreter, node: Node) -> Value:
    layout, (a, b) = interpreter.combine(node, *map(NodeInput, node.inputs))
    result = a * (b if node.op == "Mul" else algebra.power(b, -1, node))
    if b.scalar is not None or (a.scalar is not None and node.op == "Mul"):
        result = _as_mean(interpreter, a if b.scalar is not None else b, result, ROUNDING.get(node.result.dtype, 0))
    return Value(layout, result)


def _as_mean(interpreter: Interpreter, total: Polynomial, scaled: Polynomial, rounding: float) -> Polynomial:
    """The product `scaled` of a sum and a constant, corrected to an exact mean where the constant is 1/n rounded.

    A sum times 1/n is a mean, although no float holds 1/n exactly. Any other factor keeps its exact value.
    """
    terms = dict(scaled.terms)
    for atoms, coefficient in scaled.terms.items():
        is_sum = atoms and all(isinstance(atom, Moment) for atom, _ in atoms) and abs(total.terms[atoms]).min() >= 2
        error = float(abs(abs(coefficient) - 1).max())
        if is_sum and error <= rounding and interpreter.rounding_of_counts + error <= _MAX_ROUNDINGS * rounding:
            interpreter.rounding_of_counts += error
            terms[atoms] = np.sign(coefficient)
    return Polynomial(terms)


def _power(node: Node, operands: list[Polynomial]) -> Polynomial:
    if (exponent := operands[1].scalar) is None:
        raise not_constant(node, node.input(1), "exponent")
    return algebra.power(operands[0], exponent, node)


def _floor(node: Node, operands: list[Polynomial]) -> Polynomial:
    """Interpret a Max, a Relu, or a Clip without an upper bound, as a floor under a spread."""
    if node.op == "Clip":
        ceiling = node.fact(2).uniform if node.input(2) else node.attribute("max", np.inf)
        if ceiling is None or not ceiling >= np.finfo(np.float32).max:
            raise refusals.foreign(node)
        operands = operands[:2] if node.input(1) else [operands[0], constant(node.attribute("min", -1))]
    elif node.op == "Relu":
        operands = [*operands, constant(0)]
    floors = [floor for operand in operands if (floor := operand.scalar) is not None]
    if len(floors) != len(operands) - 1 or not floors:
        raise Refusal(Code.NOT_CONSTANT, node, f"The lower bound of {node} is not one constant number.")
    return algebra.at_least(next(operand for operand in operands if operand.scalar is None), max(floors), node)


def _where(node: Node, operands: list[Polynomial]) -> Polynomial:
    if (condition := operands[0].scalar) is None:
        raise not_constant(node, node.input(0), "condition")
    return operands[1 if condition else 2]


def _reduce(interpreter: Interpreter, node: Node) -> Value:
    value = interpreter.data(node)
    rank, terms = len(value.layout), value.polynomial
    if node.op == "GlobalAveragePool":
        axes: Iterable[int] = range(2, rank)
    elif (given := node.ints("axes", 1)) is None:
        raise not_constant(node, node.input(1), "list of axes")
    else:
        axes = given or range(0 if node.attribute("noop_with_empty_axes") else rank)
    reduced = _axes(node, axes, rank)
    group = frozenset(flat(value.layout[axis] for axis in reduced))
    if node.op == "ReduceL1":
        terms = algebra.magnitude(terms, node)
    elif node.op in ("ReduceSumSquare", "ReduceL2"):
        terms = terms * terms
    terms = algebra.mean(terms, group, interpreter.factors, node)
    if node.op not in ("ReduceMean", "GlobalAveragePool"):
        terms = terms * of_size(size_of(group))
    interpreter.statistics = interpreter.statistics or value.layout
    kept = (axis for axis in range(rank) if node.attribute("keepdims", 1) or axis not in reduced)
    layout = tuple(() if axis in reduced else value.layout[axis] for axis in kept)
    return Value(layout, algebra.power(terms, 0.5, node) if node.op == "ReduceL2" else terms)


def _axes(node: Node, axes: Iterable[int], rank: int) -> set[int]:
    if not all(-rank <= axis < rank for axis in axes):
        raise Refusal(NormCode.LAYOUT, node, f"{node} names an axis that its input of rank {rank} does not have.")
    return {axis % rank for axis in axes}


def _standardize(
    interpreter: Interpreter, node: Node, layout: Layout, axes: Iterable[int], epsilon: float
) -> Polynomial:
    """The node's first input, seen in `layout`, minus its mean over `axes` and divided by its standard deviation."""
    x = interpreter.data(node).polynomial
    group = frozenset(flat(layout[axis] for axis in _axes(node, axes, len(layout))))
    interpreter.statistics = interpreter.statistics or layout
    centred = x - algebra.mean(x, group, interpreter.factors, node)
    variance = algebra.mean(centred * centred, group, interpreter.factors, node)
    return centred * algebra.power(variance + constant(epsilon), -0.5, node)


def _affine(
    interpreter: Interpreter, node: Node, core: Polynomial, scale: str, bias: str, by_channel: Layout | None = None
) -> Value:
    """Multiply `core` by the tensor `scale` and add the tensor `bias`. An empty name stands for none.

    The weights broadcast as usual, or run along axis 1 of the layout `by_channel`.
    """
    layout = by_channel or interpreter.data(node).layout
    for name, apply in ((scale, Polynomial.__mul__), (bias, Polynomial.__add__)):
        if name:
            operand = _on_channels(name, layout) if by_channel else NodeInput(name)
            layout, (weight,) = interpreter.combine(node, operand, base=layout)
            core = apply(core, weight)
    return Value(layout, core)


def _on_channels(name: str, layout: Layout) -> NodeInput:
    """The vector `name` as an operand that runs along axis 1 of the layout.

    An op that takes one number per channel fails on any other length, so the vector's own shape need not be known.
    """
    return NodeInput(name, (size_of(flat(layout[1:2])), *[1] * (len(layout) - 2)))


def _instance_norm(interpreter: Interpreter, node: Node) -> Value:
    layout = interpreter.data(node).layout
    core = _standardize(interpreter, node, layout, range(2, len(layout)), node.attribute("epsilon", DEFAULT_EPSILON))
    return _affine(interpreter, node, core, node.input(1), node.input(2), layout)


def _layer_norm(interpreter: Interpreter, node: Node) -> Value:
    layout = interpreter.data(node).layout
    (axis,) = _axes(node, [node.attribute("axis", -1)], len(layout))
    core = _standardize(interpreter, node, layout, range(axis, len(layout)), node.attribute("epsilon", DEFAULT_EPSILON))
    return _affine(interpreter, node, core, node.input(1), node.input(2))


def _mean_variance_norm(interpreter: Interpreter, node: Node) -> Value:
    layout = interpreter.data(node).layout
    if "across_channels" in node.attributes or "normalize_variance" in node.attributes:
        raise refusals.foreign(node)
    if (outside := node.attribute("epsilon", 0)) > 1e-8:
        reason = f"{node} adds {outside:.3g} to the deviation; the native op adds epsilon to the variance."
        raise Refusal(NormCode.EPSILON, node, reason)
    return Value(
        layout, _standardize(interpreter, node, layout, node.attribute("axes", [0, 2, 3]) or range(len(layout)), 0)
    )


def _batch_norm(interpreter: Interpreter, node: Node) -> Value:
    """Interpret a BatchNormalization in inference mode, to which Keras 2 hands a mean and a variance it computes."""
    value = interpreter.data(node)
    if node.attribute("training_mode") or any(node.outputs[1:]) or not node.attribute("spatial", 1):
        raise refusals.foreign(node)
    statistics = (_on_channels(node.input(k), value.layout) for k in (3, 4))
    _, (mean, variance) = interpreter.combine(node, *statistics, base=value.layout)
    root = algebra.power(variance + constant(node.attribute("epsilon", DEFAULT_EPSILON)), -0.5, node)
    return _affine(interpreter, node, (value.polynomial - mean) * root, node.input(1), node.input(2), value.layout)


def aten_arguments(node: Node) -> tuple[list[int], float, str, str]:
    """The arguments of an ATen norm: the number of groups or the normalized shape, epsilon, scale and bias.

    The node may hold the first two as attributes or as inputs.
    """
    extent = node.attribute("num_groups") or node.attribute("normalized_shape")
    if extent:
        listed, given = extent if isinstance(extent, list) else [extent], node.attribute("eps", DEFAULT_EPSILON)
        if not isinstance(given, int | float) or not all(isinstance(size, int) for size in listed):
            raise Refusal(Code.NOT_CONSTANT, node, f"The epsilon or the sizes of {node} are not numbers.")
        return listed, given, node.input(1), node.input(2)
    if not (sizes := node.fact(1).ints):
        raise not_constant(node, node.input(1), "second argument")
    if (epsilon := node.fact(4).uniform) is None:
        raise not_constant(node, node.input(4), "epsilon")
    return sizes, epsilon, node.input(2), node.input(3)


def _aten(interpreter: Interpreter, node: Node) -> Value:
    layout = interpreter.data(node).layout
    sizes, epsilon, scale, bias = aten_arguments(node)
    if node.attribute("operator") == "layer_norm":
        core = _standardize(interpreter, node, layout, range(-len(sizes), 0), epsilon)
        return _affine(interpreter, node, core, scale, bias)
    grouped = _grouped(interpreter, node, sizes[0])
    core = _standardize(interpreter, node, grouped, range(2, len(grouped)), epsilon)
    return _affine(interpreter, node, core, scale, bias, layout)


def _group_norm(interpreter: Interpreter, node: Node) -> Value:
    grouped = _grouped(interpreter, node, node.attribute("num_groups", 0))
    core = _standardize(interpreter, node, grouped, range(2, len(grouped)), node.attribute("epsilon", DEFAULT_EPSILON))
    is_per_group = node.scope.opset < 21 and node.fact(1).shape == (size_of(grouped[1]),)
    layout = interpreter.data(node).layout
    scaled = _affine(interpreter, node, core, node.input(1), node.input(2), grouped if is_per_group else layout)
    return Value(layout, scaled.polynomial)


def _grouped(interpreter: Interpreter, node: Node, groups: int) -> Layout:
    """The layout of the first input with its channels split into groups."""
    layout = interpreter.data(node).layout
    shape = shape_of(layout)
    per_group = quotient(shape[1], groups) if len(shape) > 1 else None
    if not per_group or not (grouped := reshaped(layout, (shape[0], groups, per_group, *shape[2:]))):
        reason = f"Nothing proves that the {groups} groups of {node} divide the channels of {describe(shape)}."
        raise Refusal(Code.UNKNOWN_SHAPE, node, f"{reason} Give the shape of '{interpreter.x}' with shapes=.", "shapes")
    return grouped


_RULES: dict[str, OpRule] = {
    **dict.fromkeys(REDUCTIONS, _reduce),
    **dict.fromkeys(CASTS, _cast),
    **dict.fromkeys(("Add", "Sum"), _elementwise(lambda node, operands: reduce(Polynomial.__add__, operands))),
    **dict.fromkeys(("Mul", "Div"), _multiply),
    **dict.fromkeys(("Max", "Clip", "Relu"), _elementwise(_floor)),
    "Sub": _elementwise(lambda node, operands: operands[0] - operands[1]),
    "Neg": _elementwise(lambda node, operands: -operands[0]),
    "Abs": _elementwise(lambda node, operands: algebra.magnitude(operands[0], node)),
    "Sqrt": _elementwise(lambda node, operands: algebra.power(operands[0], 0.5, node)),
    "Reciprocal": _elementwise(lambda node, operands: algebra.power(operands[0], -1, node)),
    "Pow": _elementwise(_power),
    "Where": _elementwise(_where),
    "Expand": _expand,
    "Transpose": _transpose,
    "BatchNormalization": _batch_norm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _instance_norm,
    "LayerNormalization": _layer_norm,
    "MeanVarianceNormalization": _mean_variance_norm,
}
