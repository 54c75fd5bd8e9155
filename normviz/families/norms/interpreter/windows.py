"""What Pad and AveragePool do to a polynomial: the mean of x² over a window that slides along the channels.

That mean is a `Moment` whose group is one `Window`, so the algebra of the other norms applies to it unchanged.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from normviz.families.norms import refusals
from normviz.families.norms.codes import NormCode
from normviz.families.norms.interpreter import algebra, ops
from normviz.families.norms.interpreter.algebra import MAGNITUDE, SQUARE, Moment, X
from normviz.families.norms.interpreter.interpreter import Interpreter, NodeInput, OpRule, Value
from normviz.graph.index import Node
from normviz.graph.layout import Factor, Layout
from normviz.graph.polynomial import Polynomial, atom, constant, monomial, uniform
from normviz.graph.sizes import describe
from normviz.rewrite.reasons import not_constant
from normviz.rewrite.refusal import Refusal


@dataclass(frozen=True, order=True)
class Window(Factor):
    """A window of `width` neighbouring channels, padded as LRN pads them. It equals no factor of X."""

    width: int


@dataclass(frozen=True)
class _PaddedSquares:
    """An atom for x² padded with zeros, which the layout does not show.

    `pads` holds the number of zeros before each axis, and then the number after each.
    """

    pads: tuple[int, ...]


def rule_for(node: Node) -> OpRule | None:
    """The rule that interprets a node of an LRN chain: one of this module's, or else the one from `ops`."""
    if node.op == "Unsqueeze" and _is_padded(node):
        return _unsqueeze
    return {"Pad": _pad, "AveragePool": _pool, "Pow": _power}.get(node.op) or ops.rule_for(node)


def _power(interpreter: Interpreter, node: Node) -> Value:
    """Interpret a Pow without multiplying it out, since (k + α·mean)² must stay whole to be divided by."""
    layout, (base, given) = interpreter.combine(node, *map(NodeInput, node.inputs))
    if (exponent := given.scalar) is None:
        raise not_constant(node, node.input(1), "exponent")
    if len(base.terms) > 1 and any(isinstance(name, Moment) for atoms in base.terms for name, _ in atoms):
        base, exponent = algebra.power(base, -1, node), -exponent
    return Value(layout, algebra.power(base, exponent, node))


def _squares(value: Value, node: Node) -> tuple[Polynomial, tuple[int, ...]]:
    """The factor and the padding of a value that is a multiple of x². Raises a `Refusal` for any other value."""
    for atoms, coefficient in value.polynomial.terms.items():
        padded = next((name for name, _ in atoms if isinstance(name, _PaddedSquares)), None)
        is_alone = len(value.polynomial.terms) == 1 and (
            padded or atoms in (monomial((X, 2)), monomial((MAGNITUDE, 2)))
        )
        if is_alone and (factor := uniform(coefficient)) is not None:
            return constant(factor), padded.pads if padded else (0,) * 2 * len(value.layout)
    raise Refusal(NormCode.STATISTIC, node, f"What {node} reads is not the square of the input.")


def _is_padded(node: Node) -> bool:
    source = node.scope.producers.get(node.input(0))
    return source is not None and source.op == "Pad"


def _pad(interpreter: Interpreter, node: Node) -> Value:
    value = interpreter.data(node)
    factor, earlier = _squares(value, node)
    pads = map(sum, zip(earlier, _zero_padding(node, len(value.layout)), strict=True))
    return _padded(node, value.layout, factor, pads)


def _unsqueeze(interpreter: Interpreter, node: Node) -> Value:
    value, axes = interpreter.data(node), node.ints("axes", 1)
    factor, pads = _squares(value, node)
    if not axes:
        raise not_constant(node, node.input(1), "list of axes")
    rank = len(value.layout)
    layout, before, after = list(value.layout), list(pads[:rank]), list(pads[rank:])
    for axis in sorted(axis % (rank + len(axes)) for axis in axes):
        layout.insert(axis, ())
        before.insert(axis, 0)
        after.insert(axis, 0)
    return _padded(node, tuple(layout), factor, before + after)


def _padded(node: Node, layout: Layout, factor: Polynomial, pads: Iterable[int]) -> Value:
    for reader in node.scope.readers.get(node.output, ()):
        if reader.result.is_data and rule_for(reader) not in (_pad, _unsqueeze, _pool):
            raise refusals.foreign(reader)  # Only these three rules keep track of the padding.
    return Value(layout, factor * atom(_PaddedSquares(tuple(pads))))


def _pool(interpreter: Interpreter, pool: Node) -> Value:
    value, original = interpreter.data(pool), interpreter.layout
    factor, earlier = _squares(value, pool)
    rank, kernel = len(value.layout), [1, 1, *pool.attribute("kernel_shape", [])]
    wide = [axis for axis, size in enumerate(kernel) if size > 1]
    if len(kernel) != rank or len(wide) != 1 or len(original) < 2 or value.layout[wide[0]] != original[1]:
        reason = f"The window {describe(kernel[2:])} of {pool} does not run along the channels alone."
        raise Refusal(NormCode.WINDOW, pool, reason)
    if {*pool.attribute("strides", []), *pool.attribute("dilations", [])} - {1}:
        raise Refusal(NormCode.WINDOW, pool, f"{pool} has a stride or a dilation, and LRN has neither.")
    axis, size = wide[0], kernel[wide[0]]
    own = _own_padding(pool, kernel[2:])
    if any(own) and not pool.attribute("count_include_pad"):
        reason = f"{pool} leaves its padding out of the average, whereas LRN always divides by {size}."
        raise Refusal(NormCode.WINDOW, pool, reason)
    pads = list(map(sum, zip(own, earlier, strict=True)))
    before, after = pads[axis], pads[rank + axis]
    if (before, after) != ((size - 1) // 2, size // 2) or sum(map(abs, pads)) != size - 1:
        padder = pool.scope.producers[pool.input(0)] if any(earlier) else pool
        reason = f"The window of {size} is padded by {before} before and {after} after"
        wanted = f"LRN pads the channels alone, by {(size - 1) // 2} and {size // 2}"
        raise Refusal(NormCode.WINDOW, padder, f"{reason} in {padder}; {wanted}, which is another function.")
    return Value(
        value.layout, factor * atom(Moment(SQUARE, frozenset({Window(axis=1, part=0, size=size, width=size)})))
    )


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
        raise not_constant(pad, pad.input(1 if pads is None else 3), "padding")
    value = pad.fact(2).uniform if pad.input(2) else pad.attribute("value", 0)
    if pad.attribute("mode", "constant") != "constant" or value != 0 or min(pads, default=0) < 0:
        raise Refusal(NormCode.WINDOW, pad, f"{pad} does not pad with zeros, as LRN does.")
    for axis, before, after in zip(axes or range(rank), pads, pads[len(pads) // 2 :], strict=False):
        result[axis % rank], result[rank + axis % rank] = before, after
    return result
