"""The formula of each basic op, and a sentence that says what the op does."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from normviz.graph.facts import FLOATS, numpy_type, type_name
from normviz.graph.index import Node
from normviz.graph.inference.constant_folding import CASTS
from normviz.graph.layout import reshaped_input
from normviz.render.lesson import roles
from normviz.render.lesson.formula import Call, Expression, axes_text, call, written
from normviz.render.lesson.operands import operand
from normviz.render.lesson.script import Script


class Spelling(NamedTuple):
    """The formula of one node, and a sentence that says what the node does."""

    formula: Expression
    sentence: str


_ELEMENTWISE = {
    **dict.fromkeys(("Add", "Sum"), ("+", "adds {} and {}")),
    "Sub": ("−", "subtracts {1} from {0}"),
    "Mul": ("·", "multiplies {} by {}"),
    "Div": ("/", "divides {} by {}"),
    "Pow": ("power", "raises {} to the power {}"),
    "Max": ("max", "takes the larger of {} and {}"),
    "Min": ("min", "takes the smaller of {} and {}"),
    "Neg": ("negative", "flips the sign of {}"),
    "Abs": ("abs", "drops the sign of {}"),
    "Sqrt": ("sqrt", "takes the square root of {}"),
    "Sigmoid": ("sigmoid", "squashes {0} to between 0 and 1, as 1 / (1 + exp(−{0}))"),
    "Tanh": ("tanh", "squashes {} to between −1 and 1"),
    "Erf": ("erf", "maps {} to between −1 and 1 with the error function"),
    "Exp": ("exp", "takes the exponential of {}"),
    "Log": ("log", "takes the natural logarithm of {}"),
    "Round": ("round", "rounds {} to whole numbers"),
}
_REDUCTIONS = {
    **dict.fromkeys(("ReduceMean", "GlobalAveragePool"), "averages {}"),
    "ReduceSum": "adds up {}",
    "ReduceMax": "takes the largest element of {}",
    "ReduceLogSumExp": "takes the logarithm of the summed exponentials of {}",
    "ReduceSumSquare": "adds up the squares of {}",
    "ReduceL1": "adds up the magnitudes of {}",
    "ReduceL2": "takes the root of the summed squares of {}",
}


def spelling(script: Script, node: Node) -> Spelling:
    """The formula and the sentence for one node.

    An op that has no formula here is written by its name, and the lesson shows no numbers from that step on.
    """
    rule = _reshape if reshaped_input(node) else _RULES.get(node.op.removeprefix("com.microsoft::"))
    if rule and (found := rule(script, node)):
        return Spelling(found.formula, f"{node.proto.op_type} {found.sentence}.")
    formula = call(f"‹{node.proto.op_type}›", *(script.read(name, roles.TENSOR) for name in node.reads))
    return Spelling(formula, f"The lesson has no formula for this {node.proto.op_type}, so its numbers end here.")


def _first(script: Script, node: Node) -> Expression:
    return script.read(node.input(0), roles.TENSOR)


def _elementwise(script: Script, node: Node) -> Spelling:
    function, words = _ELEMENTWISE[node.op]
    first, *rest = operands = [operand(script, node, position) for position in range(len(node.inputs))]
    if not rest and node.op in ("Sum", "Max", "Min"):
        return Spelling(first, "has one input, which it passes on")
    words = words.format(written(first), " and ".join(map(written, rest)))
    return Spelling(call(function, *operands), f"{words}, element by element")


def _reciprocal(script: Script, node: Node) -> Spelling:
    return Spelling(call("/", 1.0, _first(script, node)), "divides 1 by each element")


def _relu(script: Script, node: Node) -> Spelling:
    return Spelling(call("max", _first(script, node), 0.0), "raises each negative element to 0")


def _softplus(script: Script, node: Node) -> Spelling:
    return Spelling(
        call("log", call("+", 1.0, call("exp", _first(script, node)))), "is like Relu, but with a smooth bend at 0"
    )


def _hard_sigmoid(script: Script, node: Node) -> Spelling:
    slope, middle = (float(node.attribute(name, default)) for name, default in (("alpha", 0.2), ("beta", 0.5)))
    line = call("+", call("·", slope, _first(script, node)), middle)
    return Spelling(call("min", call("max", line, 0.0), 1.0), "is a straight line that is cut off at 0 and at 1")


def _silu(script: Script, node: Node) -> Spelling | None:
    x = _first(script, node)
    if node.attribute("alpha", 1 if node.op == "Swish" else None) != 1:
        return None
    return Spelling(call("·", x, call("sigmoid", x)), "multiplies each element by its sigmoid, which is SiLU")


def _clip(script: Script, node: Node) -> Spelling:
    formula, words = _first(script, node), []
    lower = roles.LOW if _has_bound(node, 2, "max") else roles.FLOOR
    for position, function, name, role in ((1, "max", "min", lower), (2, "min", "max", roles.HIGH)):
        if _has_bound(node, position, name):
            given = node.input(position)
            bound = script.read(given, role) if given else script.attribute(node.attribute(name), role)
            formula = call(function, formula, bound)
            words.append(f"at {'least' if function == 'max' else 'most'} {bound.symbol}")
    return Spelling(formula, f"makes each element {' and '.join(words)}" if words else "changes nothing")


def _has_bound(clip: Node, position: int, attribute: str) -> bool:
    number = clip.fact(position).uniform if clip.input(position) else clip.attribute(attribute, np.inf)
    return number is None or abs(number) < float(np.finfo(np.float32).max)


def _where(script: Script, node: Node) -> Spelling | None:
    if (condition := node.fact(0).uniform) is None or node.fact(1 if condition else 2).shape != node.result.shape:
        return None
    chosen = operand(script, node, 1 if condition else 2)
    return Spelling(chosen, f"picks one of two inputs by a condition, and here it provably picks {written(chosen)}")


def _reshape(script: Script, node: Node) -> Spelling:
    x = script.read(reshaped_input(node) or "", roles.TENSOR)
    if node.op == "Identity" or node.op in CASTS:
        return Spelling(x, "passes the numbers on unchanged")
    words = "keeps the numbers and their order, and only changes the shape"
    if node.op == "If":
        words = f"is a node with two branches. It takes the same one each time, which {words}"
    return Spelling(Call("reshape", (x,), shape=node.result.shape), words)


def _transpose(script: Script, node: Node) -> Spelling | None:
    if not (perm := tuple(node.attribute("perm") or range(node.fact(0).rank or 0)[::-1])):
        return None
    formula = Call("transpose", (_first(script, node),), perm)
    return Spelling(formula, f"keeps the numbers, and puts the axes in the order {', '.join(map(str, perm))}")


def _expand(script: Script, node: Node) -> Spelling:
    formula = Call("expand", (_first(script, node),), shape=node.result.shape)
    return Spelling(formula, "repeats each number along the axes of size 1")


def _cast(script: Script, node: Node) -> Spelling | None:
    x, source, to = _first(script, node), node.fact(0).dtype, node.result.dtype
    if not source or not to:
        return None
    if to not in FLOATS:
        is_whole = numpy_type(to).kind in "iu"
        return Spelling(call("trunc", x), f"converts to {type_name(to)}, which drops fractions") if is_whole else None
    if FLOATS[to] > FLOATS.get(source, 0):
        return Spelling(x, f"widens the numbers to {type_name(to)}, which changes none of them")
    return Spelling(call(type_name(to), x), f"rounds the numbers to {type_name(to)}")


def _quantize(script: Script, node: Node) -> Spelling | None:
    dtype = node.result.dtype
    if not dtype or numpy_type(dtype).kind not in "iu" or node.fact(1).uniform is None:
        return None
    limits = np.iinfo(numpy_type(dtype))
    steps = call("round", call("/", _first(script, node), script.read(node.input(1), roles.QUANTUM)))
    shifted = call("+", steps, script.read(node.input(2), roles.ZERO_POINT)) if node.input(2) else steps
    formula = call("min", call("max", shifted, float(limits.min)), float(limits.max))
    return Spelling(formula, f"rounds each number to {type_name(dtype)}, and cuts off what is out of its range")


def _dequantize(script: Script, node: Node) -> Spelling | None:
    if node.fact(1).uniform is None:
        return None
    x = _first(script, node)
    steps = call("−", x, script.read(node.input(2), roles.ZERO_POINT)) if node.input(2) else x
    formula = call("·", steps, script.read(node.input(1), roles.QUANTUM))
    return Spelling(formula, "turns the integers back into floats; what was rounded off stays lost")


def _reduce(script: Script, node: Node) -> Spelling | None:
    if not (axes := _reduced_axes(node)):
        return None
    x = _first(script, node)
    terms = {
        **dict.fromkeys(("ReduceSumSquare", "ReduceL2"), call("power", x, 2.0)),
        "ReduceL1": call("abs", x),
        "ReduceLogSumExp": call("exp", x),
    }
    function = {"ReduceMean": "mean", "GlobalAveragePool": "mean", "ReduceMax": "largest"}.get(node.op, "sum")
    formula = Call(function, (terms.get(node.op, x),), axes)
    words = f"{_REDUCTIONS[node.op].format(written(x))} along {axes_text(axes)}"
    if node.op == "GlobalAveragePool":
        words += ", as it does with every axis after the first two"
    if outer := {"ReduceL2": "sqrt", "ReduceLogSumExp": "log"}.get(node.op):
        formula = call(outer, formula)
    if not node.attribute("keepdims", 1):
        formula, words = Call("reshape", (formula,), shape=node.result.shape), f"{words}, which it drops"
    return Spelling(formula, words)


def _reduced_axes(node: Node) -> tuple[int, ...]:
    rank = node.fact(0).rank or 0
    if node.op == "GlobalAveragePool":
        return tuple(range(2, rank))
    if (given := node.ints("axes", 1)) is None or (rank and not all(-rank <= axis < rank for axis in given)):
        return ()
    if not given:
        return () if node.attribute("noop_with_empty_axes") else tuple(range(rank))
    return tuple(sorted({axis % rank if rank else axis for axis in given}))


def _pad(script: Script, node: Node) -> Spelling | None:
    pads, axes, rank = node.ints("pads", 1), node.ints("axes", 3), node.fact(0).rank
    value = node.fact(2).uniform if node.input(2) else node.attribute("value", 0)
    if not pads or axes is None or not rank or min(pads) < 0 or value != 0:
        return None
    if node.attribute("mode", "constant") != "constant":
        return None
    formula = _padded(_first(script, node), [axis % rank for axis in axes or range(rank)], pads)
    return Spelling(formula, "adds zeros to make room for a window. The formula says how many go before and after")


def _padded(x: Expression, axes: list[int], pads: list[int]) -> Expression:
    for axis, before, after in zip(axes, pads, pads[len(pads) // 2 :], strict=False):
        if before or after:
            x = Call("pad", (x,), (axis,), (before, after))
    return x


def _pool(script: Script, node: Node) -> Spelling | None:
    kernel = node.attribute("kernel_shape", [])
    less, more = [(size - 1) // 2 for size in kernel], [size // 2 for size in kernel]
    automatic = {"SAME_UPPER": less + more, "SAME_LOWER": more + less}
    pads = automatic.get(node.attribute("auto_pad")) or node.attribute("pads", [])
    if {*node.attribute("strides", []), *node.attribute("dilations", [])} - {1}:
        return None
    axes = list(range(2, 2 + len(kernel)))

    def pooled(x: Expression) -> Expression:
        x = _padded(x, axes, pads)
        for axis, size in zip(axes, kernel, strict=True):
            x = Call("window", (x,), (axis,), (size,)) if size > 1 else x
        return x

    x, words = _first(script, node), f"slides a window of {'×'.join(map(str, kernel))}, and averages what is in it"
    if any(pads) and not node.attribute("count_include_pad"):
        return Spelling(call("/", pooled(x), pooled(call("ones", x))), f"{words}, leaving out the zeros at the ends")
    return Spelling(pooled(x), f"{words}; the zeros at the ends count" if any(pads) else words)


_RULES: dict[str, Callable[[Script, Node], Spelling | None]] = {
    **dict.fromkeys(_ELEMENTWISE, _elementwise),
    **dict.fromkeys(_REDUCTIONS, _reduce),
    **dict.fromkeys(CASTS, _cast),
    **dict.fromkeys(("Swish", "QuickGelu"), _silu),
    "AveragePool": _pool,
    "Clip": _clip,
    "DequantizeLinear": _dequantize,
    "Expand": _expand,
    "HardSigmoid": _hard_sigmoid,
    "Pad": _pad,
    "QuantizeLinear": _quantize,
    "Reciprocal": _reciprocal,
    "Relu": _relu,
    "Softplus": _softplus,
    "Transpose": _transpose,
    "Where": _where,
}
