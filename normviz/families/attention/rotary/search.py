"""Prove that the nodes around a sum of two products are a rotary embedding, or say why they are not."""

from collections.abc import Container, Iterator, Sequence
from contextlib import suppress

from onnx import TensorProto

from normviz.families.attention.codes import AttentionCode
from normviz.families.attention.rotary.elements import Elements, TailIndex, UnfollowableError, is_sum_of_products
from normviz.families.attention.rotary.finding import Rotary, Table, Turn
from normviz.families.attention.rotary.rotation import Entry, Rotation, rotation_of
from normviz.families.attention.rotary.tables import Columns
from normviz.files.weights import Array
from normviz.graph.facts import FLOATS
from normviz.graph.index import Node, Scope
from normviz.graph.inference.constant_folding import CASTS, RESHAPES, SIZE_READERS
from normviz.graph.sizes import Shape, broadcast, describe
from normviz.rewrite.reasons import require_removable
from normviz.rewrite.refusal import Code, Refusal

_MAX_STEPS = 6


def recognize_rotary(node: Node, columns: Columns, taken: Container[Node]) -> Rotary | None:
    """The rotary embedding around this Add or Sub, or its look-alike. It extends as far as it can outside `taken`."""
    if not is_sum_of_products(node) or node.result.dtype not in FLOATS:
        return None
    look_alike = None
    for end in reversed(list(_ends(node, taken))):
        if (read := _rotation_at(end)) is None:
            continue
        x, rotation = read
        try:
            turn = _turn(end, x, rotation, columns)
            finding = Rotary.found(end, dict.fromkeys([x, turn.cos.name, turn.sin.name]), anchor=node, proved=turn)
            require_removable(finding)
        except Refusal as refusal:
            nodes = [each for each in Rotary.found(end, [x]).nodes_between if x in _upstream(each, x)]
            look_alike = Rotary.refused(node, x, nodes, refusal)
        else:
            return finding
    return look_alike


def _upstream(node: Node, x: str) -> set[str]:
    """The tensors from which a node's values are computed, back to the node that gives `x`."""
    start, names = node.scope.producers[x].order if x in node.scope.producers else -1, list(node.reads)
    for name in names:
        if (source := node.scope.producers.get(name)) and source.order > start and source.op not in SIZE_READERS:
            names += [each for each in source.reads if each not in names]
    return set(names)


def _ends(node: Node, taken: Container[Node]) -> Iterator[Node]:
    """Yield the nodes at which a rotary embedding may end: its sum, and later ones that may reorder its channels."""
    for _ in range(_MAX_STEPS):
        yield node
        readers = [each for each in node.scope.readers.get(node.output, ()) if each.op not in SIZE_READERS]
        if len(readers) != 1 or readers[0] in taken or readers[0].op not in ("Concat", *RESHAPES, *CASTS):
            return
        node = readers[0]


def _rotation_at(end: Node) -> tuple[str, Rotation] | None:
    """The earliest tensor of which the node's result is a rotation, with that rotation."""
    scope, elements = end.scope, Elements(end.scope)
    with suppress(UnfollowableError):
        y = elements.of(end.output, 1, computes=True)
        for name in sorted(elements.vectors, key=lambda name: _lateness(scope, name, elements.vectors[name])):
            if scope.fact(name).rank == end.result.rank and (
                found := rotation_of(list(elements.vectors[name]), list(y))
            ):
                return name, found
    return None


def _lateness(scope: Scope, name: str, vector: Array) -> tuple[bool, int]:
    """A sort key that puts the earliest tensor first, and tensors with negated channels last.

    The result is also a rotation of `rotate_half(x)`, which has such channels, but the fold should begin at x.
    """
    producer = scope.producers.get(name)
    return any(element.terms[0].sign < 0 for element in vector), producer.order if producer else -1


def _turn(end: Node, x: str, rotation: Rotation, columns: Columns) -> Turn:
    scope = end.scope
    if end.result.dtype == TensorProto.DOUBLE:
        raise Refusal(Code.PRECISION, end, f"{end} computes in float64, which RotaryEmbedding does not take.")
    repeats: dict[TailIndex, TailIndex] = {}
    for pair in rotation.pairs:
        for what, entry, other in (("cosine", pair.cos, pair.other_cos), ("sine", pair.sin, pair.other_sin)):
            if columns.number_of(scope, entry.place) != columns.number_of(scope, other.place):
                reason = (
                    f"Nothing proves that both channels of a pair use the same {what} in '{entry.place.name}'. "
                    "RotaryEmbedding takes one for each pair."
                )
                raise Refusal(AttentionCode.TABLE, end, reason)
            if entry.sign != other.sign:
                reason = f"{end} mixes the channels of each pair, but one {what} has the wrong sign for a rotation."
                raise Refusal(AttentionCode.ROTATION, end, reason)
            repeats |= {_unwrapped(scope, other.place): _unwrapped(scope, entry.place)} if other != entry else {}
    entries = [pair.cos for pair in rotation.pairs], [pair.sin for pair in rotation.pairs]
    leads = [_lead_of(scope, each[0], end) for each in entries]
    head_axis = _head_axis(end, x, leads)
    cos, sin = (_table(end, each, lead, head_axis) for each, lead in zip(entries, leads, strict=True))
    return Turn(cos, sin, rotation.is_interleaved, head_axis, repeats)


def _lead_of(scope: Scope, entry: Entry, end: Node) -> Shape:
    """The sizes that a table has on the result's axes before the last."""
    lead = (scope.fact(entry.place.name).shape or ())[: -entry.place.rank or None]
    return broadcast(lead, (1,) * ((end.result.rank or 0) - 1)) or ()


def _head_axis(end: Node, x: str, leads: Sequence[Shape]) -> int | None:
    shape, result = end.scope.fact(x).shape or (), end.result.shape or ()
    is_explained = broadcast(shape[:-1], *leads) == result[:-1]
    if is_explained and len(shape) == 3:
        return None
    for axis in (1, 2) if is_explained and len(shape) == 4 else ():
        if all(lead[axis] == 1 for lead in leads) and isinstance(shape[axis], int):
            return axis
    reason = (
        f"'{x}' has the shape {describe(shape)}. RotaryEmbedding takes a batch, tokens and a fixed number of heads, "
        "and rotates every head by the same angles."
    )
    raise Refusal(Code.BROADCAST, end, reason)


def _table(end: Node, entries: Sequence[Entry], lead: Shape, head_axis: int | None) -> Table:
    sign, (name, rank, _) = entries[0]
    if any((each.sign, *each.place[:2]) != (sign, name, rank) for each in entries):
        raise Refusal(AttentionCode.TABLE, end, f"The cosines or the sines of {end} come from several tensors.")
    batch, tokens = (size for axis, size in enumerate(lead) if axis != head_axis)
    columns = tuple(each.place.column for each in entries)
    return Table(_unwrapped(end.scope, entries[0].place).name, rank, columns, sign < 0, batch, tokens)


def _unwrapped(scope: Scope, place: TailIndex) -> TailIndex:
    """The same column in the table as it was before it got an axis for the heads."""
    node = scope.producers.get(place.name)
    if node is None or node.op != "Unsqueeze" or not place.rank:
        return place
    keeps_columns = (node.fact(0).shape or ())[-place.rank :] == (node.result.shape or ())[-place.rank :]
    return _unwrapped(scope, place._replace(name=node.input(0))) if keeps_columns else place
