"""What a model does with the values of an input, which tells what they stand for."""

from collections.abc import Container, Iterator

from onnx import TensorProto

from normviz.graph.index import Node, Scope
from normviz.graph.inference.constant_folding import CASTS, INEQUALITIES, REARRANGING, SIZE_READERS

MOVING = {*REARRANGING, *CASTS, "Pad"}
"""The ops that hand values on without computing with them."""

_MOVED: dict[str, Container[int]] = {"Concat": range(1 << 16), "Where": (1, 2), "Clip": (0,)}
"""The positions of the inputs that an op hands on, where those are not just the first input of an op in `MOVING`."""


def uses(main: Scope, name: str) -> Iterator[tuple[Node, int]]:
    """The nodes that compute with the input's values, each with the position at which it reads them."""
    places = {(main, name): None}
    pending = list(places)
    for scope, current in pending:
        for reader in scope.readers.get(current, ()):
            following = [(body, current) for body in reader.bodies.values()]
            for position in (k for k, each in enumerate(reader.inputs) if each == current):
                if reader.callee:
                    following.append((reader.callee, reader.callee.inputs[position]))
                elif position in _MOVED.get(reader.op, (0,) if reader.op in MOVING else ()):
                    following += [(scope, output) for output in reader.outputs]
                elif reader.op not in SIZE_READERS:
                    yield reader, position
            pending += [place for place in following if place not in places]
            places |= dict.fromkeys(following)


def masks(node: Node, position: int) -> bool:
    """Whether the node uses its input at `position` as a mask: as booleans, or as `1 − mask`."""
    is_inverted = (node.op, position) == ("Sub", 1) and node.fact(0).uniform == 1
    return is_inverted or node.fact(position).dtype == TensorProto.BOOL


def hides(node: Node, position: int) -> bool:
    """Whether true means "masked" in the node's input at `position`, as in PyTorch's `masked_fill(mask, −∞)`."""
    return node.op == "Where" and position == 0 and (node.fact(1).uniform or 0) <= -1e3


def needs_positive(node: Node, position: int) -> bool:
    return (node.op, position) in (("Log", 0), ("Sqrt", 0))


def table_length(node: Node, position: int) -> int | None:
    """The length of the table that the node indexes with its input at `position`, or None if it indexes none."""
    if node.op == "com.microsoft::EmbedLayerNormalization" and position < 2:
        table, axis = node.fact(2 + 2 * position).shape, 0
    elif node.op in ("Gather", "GatherElements") and position == 1:
        table, axis = node.fact(0).shape, node.attribute("axis", 0)
    else:
        return None
    length = table[axis % len(table)] if table else None
    return length if isinstance(length, int) else None


def bounds_a_range(node: Node, position: int) -> bool:
    """Whether the node uses its input at `position` as lengths, as in `Range(0, T) < lengths` or in a recurrent op."""
    if node.op in ("LSTM", "GRU", "RNN", "ReverseSequence"):
        return True
    other = node.scope.producers.get(node.input(1 - position)) if node.op in INEQUALITIES else None
    while other and other.op in MOVING:
        other = node.scope.producers.get(other.input(0))
    return other is not None and other.op == "Range"
