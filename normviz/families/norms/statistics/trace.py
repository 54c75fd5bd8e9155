"""Run the interpreter from one input past an anchor, and note each tensor that reads as a norm."""

from collections.abc import Container
from dataclasses import dataclass, field
from typing import NamedTuple

from normviz.families.norms.codes import NormCode
from normviz.families.norms.interpreter import algebra
from normviz.families.norms.interpreter.algebra import Normalized
from normviz.families.norms.interpreter.interpreter import Interpreter
from normviz.families.norms.interpreter.ops import REDUCTIONS, rule_for
from normviz.families.norms.statistics.anchors import continuations
from normviz.graph.facts import FLOATS, type_name
from normviz.graph.index import Node
from normviz.graph.layout import Layout, with_factors
from normviz.rewrite.lost_shapes import unknown_shape
from normviz.rewrite.refusal import Code, Refusal

MAX_AHEAD = 32
"""The most nodes that a trace interprets from the anchor on."""

_MAX_RANK = 16


class ChainEnd(NamedTuple):
    """A node whose result is the normalized input."""

    node: Node
    layout: Layout
    normalized: Normalized


@dataclass
class Trace:
    """What the interpreter found from one input past an anchor: the nodes at which a norm may end, and refusals."""

    anchor: Node
    interpreter: Interpreter
    ends: list[ChainEnd] = field(default_factory=list)
    """The nodes whose results are the normalized input, in graph order."""
    refusals: list[Refusal] = field(default_factory=list)
    """The reasons why other nodes on the way do not give the normalized input."""

    @property
    def is_regrouped(self) -> bool:
        """Whether the chain rearranges its input before it takes the statistics.

        A Reshape that changes nothing counts, as it tells a GroupNorm with one channel per group from an InstanceNorm.
        """
        return self.interpreter.statistics != self.interpreter.layout or self.reshapes_between(None, self.anchor)

    def reshapes_between(self, first: Node | None, last: Node) -> bool:
        start = first.order if first else -1
        return any(node.op == "Reshape" and start < node.order <= last.order for node in self.interpreter.results)


def trace_from(x: str, anchor: Node, opaque: Container[str] = ()) -> Trace:
    """Interpret the nodes from `x` past the anchor. Raises a `Refusal` if the shape or type of `x` rules that out."""
    fact = anchor.scope.fact(x)
    if fact.shape is None:
        raise unknown_shape(anchor, x)
    if len(fact.shape) > _MAX_RANK:
        raise Refusal(NormCode.LAYOUT, anchor, f"'{x}' has more than {_MAX_RANK} dimensions.")
    if not fact.dtype:
        reason = f"The type of '{x}' is not known. Name it in shapes=, and it takes that of the chain's constants."
        raise Refusal(Code.UNKNOWN_SHAPE, anchor, reason, "shapes")
    if fact.dtype not in FLOATS:
        reason = f"'{x}' is of {type_name(fact.dtype)}, and the native ops take floating point only."
        raise Refusal(Code.PRECISION, anchor, reason)
    return with_factors(
        fact.shape, lambda layout: _follow(anchor, Interpreter(anchor.scope, x, layout, rule_for, opaque))
    )


def _follow(anchor: Node, interpreter: Interpreter) -> Trace:
    """Interpret the anchor and the nodes that may continue its norm, and collect the ends.

    `Structure` must cover every node that this visits.
    """
    trace = Trace(anchor, interpreter)
    queue = [(anchor, False)]
    for node, is_past_an_end in queue:
        value = normalized = None
        try:
            value = interpreter.value(node.output)
            normalized = algebra.normalized(value.polynomial, node) if value else None
        except Refusal as refusal:
            trace.refusals.append(refusal)
        if value and normalized:
            trace.ends.append(ChainEnd(node, value.layout, normalized))
        # A value that is not a norm may still become one, since Keras subtracts the mean after it has divided.
        if value and (normalized or not is_past_an_end):
            seen = {queued for queued, _ in queue}
            readers = [reader for reader in continuations(node, anchor) if reader not in seen]
            readers = [reader for reader in readers if not (normalized and _centres(reader, node))]
            queue += [(reader, bool(normalized)) for reader in readers[: MAX_AHEAD - len(queue)]]
    trace.ends.sort(key=lambda end: end.node.order)
    return trace


def _centres(reader: Node, node: Node) -> bool:
    """Whether `reader` subtracts the mean of the node's result.

    Right after a norm, such a node may change nothing. It still belongs to the next norm, and not to this one.
    """
    return any(source.op in REDUCTIONS and source.input(0) == node.output for source in reader.sources)
