"""Recognize local response normalization that was lowered to pooling.

y = x / (bias + alpha · mean of x² over a window of channels)^beta
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile

from normviz.graph.index import Node
from normviz.graph.sizes import describe
from normviz.recognize import refusals
from normviz.recognize.finding import Code, Finding, Refusal
from normviz.recognize.interpreter.layout import Layout, reshaped, reshaped_input, shape_of, transposed, with_factors
from normviz.recognize.meaning import Kind, Meaning

_TAIL = {"Mul", "Div", "Add", "Pow", "Sqrt", "Reciprocal"}
_MAX_STEPS = 16
_DEFAULTS = {"size": 0, "alpha": 1e-4, "beta": 0.75, "bias": 1.0}


@dataclass(frozen=True)
class _Tail:
    """(bias + alpha · pooled)^power"""

    alpha: float = 1.0
    bias: float = 0.0
    power: float = 1.0


def recognize_lrn(pool: Node) -> Finding | None:
    if pool.op == Kind.LRN and (pool.result.rank or 0) >= 2 and "size" in pool.attributes:
        attributes = {name: pool.attribute(name, default) for name, default in _DEFAULTS.items()}
        return Finding.proved(pool, pool.input(0), pool, Meaning(Kind.LRN, attributes))
    head, tail = nodes_around(pool)
    if not tail:
        return None
    x = head[0].input(0)
    try:
        if (shape := pool.scope.fact(x).shape) is None:
            raise refusals.unknown_shape(pool, x)
        return with_factors(shape, partial(_prove, x, head, pool, tail))
    except Refusal as refusal:
        return Finding.refused(Kind.LRN, pool, x, [*head, pool, *tail], refusal)


def nodes_around(pool: Node) -> tuple[list[Node], list[Node]]:
    """From the square up to the pooling, and from there on to the division. The second is empty if there is none."""
    head = _back_to_square(pool) if pool.op == "AveragePool" else []
    return head, _on_to_division(pool, head[0].input(0)) if head else []


def _moves(node: Node) -> bool:
    return node.op == "Transpose" or node.op in refusals.QUANTIZERS or reshaped_input(node) is not None


def _back_to_square(pool: Node) -> list[Node]:
    nodes = [pool]
    while len(nodes) < _MAX_STEPS and (node := pool.scope.producers.get(reshaped_input(nodes[0]) or nodes[0].input(0))):
        nodes.insert(0, node)
        if (node.op == "Mul" and node.input(0) == node.input(1)) or (node.op == "Pow" and node.fact(1).uniform == 2):
            return nodes[:-1]
        if node.op != "Pad" and not _moves(node):
            break
    return []


def _on_to_division(node: Node, x: str, depth: int = 0) -> list[Node]:
    for reader in node.scope.readers.get(node.output, ()) if depth < _MAX_STEPS else ():
        if reader.op in ("Mul", "Div") and x in reader.inputs:
            return [reader]
        if (reader.op in _TAIL or _moves(reader)) and (rest := _on_to_division(reader, x, depth + 1)):
            return [reader, *rest]
    return []


def _prove(x: str, head: list[Node], pool: Node, tail: list[Node], original: Layout) -> Finding:
    layout, end = original, tail[-1]
    if head[0].op == "Pow" and not _is_number(head[0], head[0].input(1)):
        raise Refusal(Code.BROADCAST, head[0], f"The exponent of {head[0]} may change the shape.")
    pads = list(takewhile(lambda node: node.op == "Pad", reversed(head)))
    for node in head[1 : len(head) - len(pads)]:
        layout = _follow(node, layout, x)
    size = _window(pool, pads, layout, original)
    terms = _Tail()
    for previous, node in zip([pool, *tail], tail[:-1], strict=False):
        if node.op in _TAIL:
            terms = _extend(terms, node, previous.output)
        else:
            layout = _follow(node, layout, x)
    if layout != original:
        raise Refusal(Code.LAYOUT, end, f"{end} meets '{x}' with pooled squares whose axes are not its own.")
    beta = -terms.power if end.op == "Mul" else terms.power if end.input(0) == x else 0
    if not (terms.alpha > 0 and beta > 0):
        reason = f"{end} does not divide '{x}' by a positive power of a growing sum of squares, as LRN does."
        raise Refusal(Code.STATISTIC, end, reason)
    attributes = {"size": size, "alpha": terms.alpha, "beta": beta, "bias": terms.bias}
    finding = Finding.proved(pool, x, end, Meaning(Kind.LRN, attributes))
    refusals.require_removable(finding)
    return finding


def _follow(node: Node, layout: Layout, x: str) -> Layout:
    if node.op == "Transpose" and (moved := transposed(layout, node)):
        return moved
    if not reshaped_input(node):
        raise refusals.foreign(node)
    if node.result.shape is None or (moved := reshaped(layout, node.result.shape)) is None:
        raise refusals.lost_in_reshape(node, x, shape_of(layout))
    return moved


def _window(pool: Node, pad_nodes: list[Node], layout: Layout, original: Layout) -> int:
    """The number of channels in the window, once it is known to slide as LRN's does."""
    rank, kernel = len(layout), [1, 1, *pool.attribute("kernel_shape", [])]
    wide = [axis for axis, size in enumerate(kernel) if size > 1]
    if len(kernel) != rank or len(wide) != 1 or len(original) < 2 or layout[wide[0]] != original[1]:
        reason = f"The window {describe(kernel[2:])} of {pool} does not run along the channels alone."
        raise Refusal(Code.WINDOW, pool, reason)
    if {*pool.attribute("strides", []), *pool.attribute("dilations", [])} - {1}:
        raise Refusal(Code.WINDOW, pool, f"{pool} has a stride or a dilation, and LRN has neither.")
    axis, size = wide[0], kernel[wide[0]]
    own = _own_padding(pool, kernel[2:])
    if any(own) and not pool.attribute("count_include_pad"):
        reason = f"{pool} leaves its padding out of the average, whereas LRN always divides by {size}."
        raise Refusal(Code.WINDOW, pool, reason)
    pads = list(map(sum, zip(own, *(_zero_padding(pad, rank) for pad in pad_nodes), strict=True)))
    padder = pad_nodes[-1] if pad_nodes else pool
    before, after = pads[axis], pads[rank + axis]
    if (before, after) != ((size - 1) // 2, size // 2) or sum(map(abs, pads)) != size - 1:
        reason = f"The window of {size} is padded by {before} before and {after} after"
        wanted = f"LRN pads the channels alone, by {(size - 1) // 2} and {size // 2}"
        raise Refusal(Code.WINDOW, padder, f"{reason} in {padder}; {wanted}, which is another function.")
    return size


def _own_padding(pool: Node, kernel: list[int]) -> list[int]:
    mode, count = pool.attribute("auto_pad", "NOTSET"), len(kernel)
    less, more = [(size - 1) // 2 for size in kernel], [size // 2 for size in kernel]
    automatic = {"SAME_UPPER": less + more, "SAME_LOWER": more + less, "VALID": [0] * 2 * count}
    pads = automatic.get(mode) or [*pool.attribute("pads", []), *[0] * 2 * count]
    return [0, 0, *pads[:count], 0, 0, *pads[count : 2 * count]]


def _zero_padding(pad: Node, rank: int) -> list[int]:
    result = [0] * 2 * rank
    pads, axes = pad.ints("pads", 1), pad.ints("axes", 3)
    if pads is None or axes is None:
        raise refusals.not_constant(pad, pad.input(1 if pads is None else 3), "padding")
    value = pad.fact(2).uniform if pad.input(2) else pad.attribute("value", 0)
    if pad.attribute("mode", "constant") != "constant" or value != 0 or min(pads, default=0) < 0:
        raise Refusal(Code.WINDOW, pad, f"{pad} does not pad with zeros, as LRN does.")
    for axis, before, after in zip(axes or range(rank), pads, pads[len(pads) // 2 :], strict=False):
        result[axis % rank], result[rank + axis % rank] = before, after
    return result


def _extend(terms: _Tail, node: Node, operand: str) -> _Tail:
    if node.op in ("Sqrt", "Reciprocal"):
        return replace(terms, power=terms.power * (0.5 if node.op == "Sqrt" else -1))
    is_first = node.input(0) == operand
    name = node.input(1 if is_first else 0)
    if (number := node.scope.fact(name).uniform) is None:
        raise refusals.not_constant(node, name, "operand")
    if not _is_number(node, name):
        raise Refusal(Code.BROADCAST, node, f"The operand '{name}' of {node} may change the shape.")
    if node.op == "Pow" and is_first and terms.bias >= 0:
        return replace(terms, power=terms.power * number)
    if node.op == "Div" and not is_first and number == 1:
        return replace(terms, power=-terms.power)
    if node.op == "Add" and terms.power == 1:
        return replace(terms, bias=terms.bias + number)
    if terms.power == 1 and number and (node.op == "Mul" or (node.op == "Div" and is_first)):
        factor = number if node.op == "Mul" else 1 / number
        return _Tail(terms.alpha * factor, terms.bias * factor)
    raise refusals.foreign(node)


def _is_number(node: Node, name: str) -> bool:
    """Whether broadcasting the operand leaves the shape of the other as it is."""
    shape = node.scope.fact(name).shape
    others = [node.scope.fact(other).rank or 0 for other in node.inputs if other != name]
    return shape is not None and set(shape) <= {1} and len(shape) <= max(others, default=0)
