"""Constant folding: compute the values of nodes whose inputs are constants or vectors of sizes.

Ops that only move elements work on symbolic sizes unchanged, since NumPy moves objects as it does numbers.
"""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from normviz.files.weights import Array, is_external
from normviz.graph.facts import MAX_CONSTANT, Fact, ShapeElement, numpy_type, of_array
from normviz.graph.index import Node
from normviz.graph.sizes import Shape, Size, Symbolic, is_positive, product, quotient, static, total

RESHAPES = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"}
"""The ops that keep every element, in the same order."""

REARRANGING = {*RESHAPES, "Concat", "Expand", "Gather", "Slice", "Split", "Tile", "Transpose"}
"""The ops whose every output element is a copy of an input element."""
CASTS = {"Cast", "CastLike"}
INEQUALITIES = {"Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
SIZE_READERS = {"Shape", "Size"}
"""The ops that read only the shape of their input, and none of its values."""

NO_END = 2**31 - 1
"""Exporters write this number, or a larger one, as the end of a Slice that runs to the end of its axis."""

_HOLD_SIZES = {TensorProto.INT32, TensorProto.INT64, TensorProto.FLOAT, TensorProto.DOUBLE}
"""The types that are wide enough for a symbolic size to be cast to them."""
_PLAIN_TYPES = set(range(TensorProto.FLOAT, TensorProto.UINT64 + 1)) - {TensorProto.STRING} | {TensorProto.BFLOAT16}


def evaluate(node: Node, result: Fact) -> Fact:
    """The fact `result` of the node's output, with its value or its fill added where the inputs determine them."""
    if result.dtype not in _PLAIN_TYPES or (compute := _RULES.get(node.op)) is None:
        return result
    if node.op != "ConstantOfShape" and node.fact(0).is_data:  # as for most nodes
        return result
    used = node.inputs[:1] if node.op in RESHAPES | CASTS | {"Expand"} else node.inputs
    facts = [node.scope.fact(name) for name in used if name]
    shape = static(result.shape)
    try:
        with np.errstate(all="ignore"):
            small = shape is not None and math.prod(shape) <= MAX_CONSTANT
            if small and all(fact.value is not None for fact in facts):
                value = np.asarray(compute(node, result, *(fact.value for fact in facts))).reshape(shape or ())
                return of_array(
                    value if value.dtype == object else value.astype(numpy_type(result.dtype)), result.dtype
                )
            return Fact(result.dtype, result.shape, fill=_fill(node, result, facts))
    except (ArithmeticError, IndexError, KeyError, TypeError, ValueError):
        return result  # symbolic entries that this op cannot work on, or a node that would fail at run time


def _fill(node: Node, result: Fact, facts: list[Fact]) -> float | Symbolic | None:
    """The one value that all elements of the node's result have, if that follows from its inputs, or None."""
    if node.op == "ConstantOfShape":
        return float(_filler(node))
    if node.op == "ReduceSum":
        return _count(node)
    if node.op == "Equal" and isinstance(facts[0].fill, Symbolic) and facts[1].uniform == 0:
        return 0.0
    if node.op not in _KEEP_UNIFORM or any(fact.fill is None and not fact.constant for fact in facts):
        return None
    if node.op != "Expand" and all(fact.fill is None for fact in facts):
        return None
    fills = [fact.uniform for fact in facts]
    if not fills or None in fills:
        return None
    scalars = [np.array(fill, numpy_type(fact.dtype)) for fill, fact in zip(fills, facts, strict=True)]
    value = scalars[0] if len(scalars) == 1 else _RULES[node.op](node, result, *scalars)
    return float(np.asarray(value).astype(numpy_type(result.dtype)))


def _count(node: Node) -> float | Symbolic | None:
    """The value of a ReduceSum over a tensor of ones, which is how Keras counts the elements of a group, or None."""
    mask, axes = node.fact(0), node.ints("axes", 1)
    if mask.fill != 1 or mask.shape is None or not axes:
        return None
    count = product(mask.shape[axis] for axis in axes)
    return float(count) if isinstance(count, int) else count


def _sum(node: Node, _: Fact, value: Array, *__: Array) -> Array:
    axes = node.ints("axes", 1)
    if value.dtype == object or not axes:
        raise TypeError("not a plain sum")
    return np.asarray(value.sum(tuple(axes)))


def _filler(node: Node) -> Any:
    given = node.attribute("value")
    if given is not None and is_external(given):
        raise ValueError("the value is in another file")
    return 0 if given is None else numpy_helper.to_array(given).flat[0]


def _cast(_: Node, result: Fact, value: Array) -> Array:
    if value.dtype == object and result.dtype not in _HOLD_SIZES:
        raise TypeError("the type may be too narrow for a size")
    if value.dtype == object:
        convert = numpy_type(result.dtype).type
        return np.array([convert(e).item() if isinstance(e, int | float) else e for e in value.flat], dtype=object)
    return value


def _slice(node: Node, _: Fact, value: Array, *__: Array) -> Array:
    if (taken := slices(node, value.shape)) is None:
        raise TypeError("symbolic bounds")
    return value[tuple(taken)]


def slices(node: Node, shape: Shape) -> list[slice] | None:
    """What a Slice takes from each axis, or None if that is computed at run time or depends on the runtime."""
    starts, ends, axes, steps = (node.ints(name, k) for k, name in enumerate(("starts", "ends", "axes", "steps"), 1))
    if starts is None or ends is None or axes is None or steps is None:
        return None
    rank = len(shape)
    taken = [slice(None)] * rank
    for axis, start, end, step in zip(axes or range(rank), starts, ends, steps or [1] * rank, strict=False):
        if step < 0 and end >= NO_END:
            return None  # empty by the definition, but ONNX Runtime runs on to the first element
        size = shape[axis]
        # With a negative step and a start before the first element, ONNX takes that element, and Python takes none.
        taken[axis] = slice(max(start, -size) if step < 0 and isinstance(size, int) else start, end, step)
    return taken


def _reduce_product(node: Node, _: Fact, value: Array, *__: Array) -> Array:
    if value.ndim != 1 or node.attribute("noop_with_empty_axes"):
        raise ValueError("not a vector of sizes")
    return np.array(reduce(_multiply, value.tolist(), 1), dtype=object)


def _is_size(entry: object) -> bool:
    return isinstance(entry, Symbolic) or (isinstance(entry, int) and entry > 0)


def _is_positive(entry: object) -> bool:
    return isinstance(entry, Size) and is_positive(entry)


def _whole(entry: Any) -> Any:
    """A float that is a whole number as an int, and any other entry as it is.

    Sizes that were cast to float are combined with float constants, and symbolic arithmetic takes only ints.
    """
    return int(entry) if isinstance(entry, float) and entry.is_integer() else entry


def _add(a: Any, b: Any) -> ShapeElement:
    return total(a, b) if isinstance(a, Size) and isinstance(b, Size) else None


def _subtract(a: Any, b: Any) -> ShapeElement:
    return total(a, less=b) if isinstance(a, Size) and isinstance(b, Size) else None


def _multiply(a: Any, b: Any) -> Any:
    if isinstance(a, int | float) and isinstance(b, int | float):
        return a * b
    return product((a, b)) if _is_size(a) and _is_size(b) else None


def _equal(a: Any, b: Any) -> bool | None:
    if a is None or b is None:
        return None
    # Whether a size equals 0 stays unknown, since inputs that are not empty may still lead to an empty tensor.
    is_negative, is_size = any(isinstance(n, int) and n < 0 for n in (a, b)), any(map(_is_positive, (a, b)))
    return True if a == b else False if is_negative and is_size else None


def _divide(a: Array, b: Array) -> Array:
    if a.dtype.kind not in "iu":
        return np.asarray(a / b)
    if not b.all():
        raise ZeroDivisionError
    return np.asarray(np.sign(a) * np.sign(b) * (np.abs(a) // np.abs(b)))  # ONNX rounds toward zero


def _binary(plain: Callable[..., Any], symbolic: Callable[[Any, Any], Any] = lambda a, b: None) -> Callable[..., Any]:
    def compute(node: Node, _: Fact, a: Array, b: Array) -> Any:
        if a.dtype != object and b.dtype != object:
            return plain(a, b)
        dtype = numpy_type(node.fact(0).dtype)

        def entry(m: Any, n: Any) -> Any:
            if isinstance(m, int | float) and isinstance(n, int | float):
                return np.asarray(plain(np.array(m, dtype), np.array(n, dtype))).item()
            return symbolic(_whole(m), _whole(n))

        return np.array(np.frompyfunc(entry, 2, 1)(a, b), dtype=object)

    return compute


def _numeric(function: Callable[..., Any]) -> Callable[..., Any]:
    def compute(_: Node, __: Fact, *values: Array) -> Any:
        if any(value.dtype == object for value in values):
            raise TypeError("symbolic entries")
        return function(*values)

    return compute


def _where(_: Node, __: Fact, condition: Array, a: Array, b: Array) -> Array:
    if condition.dtype == object:
        pick = np.frompyfunc(lambda c, m, n: None if c is None else m if c else n, 3, 1)
        return np.array(pick(condition, a, b), dtype=object)
    return np.where(condition, a, b)


_RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(RESHAPES, lambda node, result, x: x),
    **dict.fromkeys(CASTS, _cast),
    "Concat": lambda node, result, *xs: np.concatenate(xs, node.attribute("axis")),
    "ConstantOfShape": lambda node, result, shape: np.full(result.shape, _filler(node)),
    "Expand": lambda node, result, x: np.broadcast_to(x, result.shape),
    "Gather": lambda node, result, x, indices: np.take(x, indices, node.attribute("axis", 0)),
    "ReduceProd": _reduce_product,
    "ReduceSum": _sum,
    "Slice": _slice,
    "Tile": lambda node, result, x, repeats: np.tile(x, repeats),
    "Transpose": lambda node, result, x: np.transpose(x, node.attribute("perm")),
    "Where": _where,
    "Add": _binary(operator.add, _add),
    "Sub": _binary(operator.sub, _subtract),
    "Mul": _binary(operator.mul, _multiply),
    "Div": _binary(_divide, lambda a, b: quotient(a, b) if _is_size(a) and _is_size(b) else None),
    "Equal": _binary(operator.eq, _equal),
    "Greater": _binary(operator.gt),
    "Less": _binary(operator.lt),
    "Mod": lambda node, result, a, b: _binary(np.fmod if node.attribute("fmod") else np.mod)(node, result, a, b),
    "Abs": _numeric(np.abs),
    "And": _numeric(np.logical_and),
    "Ceil": _numeric(np.ceil),
    "Floor": _numeric(np.floor),
    "Max": _numeric(lambda *xs: reduce(np.maximum, xs)),
    "Min": _numeric(lambda *xs: reduce(np.minimum, xs)),
    "Neg": _numeric(np.negative),
    "Not": _numeric(np.logical_not),
    "Or": _numeric(np.logical_or),
    "Pow": _numeric(np.power),
    "Range": _numeric(np.arange),
    "Reciprocal": _numeric(np.reciprocal),
    "Sqrt": _numeric(np.sqrt),
    "Exp": _numeric(np.exp),
}
_KEEP_UNIFORM = RESHAPES | CASTS | {"Expand", "Transpose", "Add", "Sub", "Mul"}
"""The ops whose result has one value throughout if each of their inputs has."""
