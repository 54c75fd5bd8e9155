"""RotaryEmbedding as plain nodes.

ONNX's own definition fails on an empty batch, and has a Split into an empty part, which old runtimes refuse.
"""

from normviz.graph.passes.draft import Draft
from normviz.graph.passes.lowering.adapters import TO_THE_END, known_rank
from normviz.graph.passes.lowering.lengths import Length, Lengths
from normviz.graph.patch import Patch

_X, _COS, _SIN, _POSITIONS = range(4)


def rotary_embedding(draft: Draft) -> Patch:
    node, op, lengths = draft.node, draft.before, Lengths(draft)
    x, is_packed = node.input(_X), known_rank(draft) == 3
    size = lengths.quotient(lengths.of(_X, 2), draft.get("num_heads")) if is_packed else lengths.of(_X, 3)
    if is_packed:
        x = op("Reshape", x, lengths.vector(0, 0, draft.get("num_heads"), size))
    tables = [node.input(_COS), node.input(_SIN)]
    if node.input(_POSITIONS):
        tables = [op("Gather", table, node.input(_POSITIONS)) for table in tables]
    cos, sin = (op("Unsqueeze", table, lengths.vector(2 if is_packed else 1)) for table in tables)

    def part(start: Length, end: Length, step: int = 1) -> str:
        return op("Slice", x, *map(lengths.vector, (start, end, 3, step)))

    width = draft.get("rotary_embedding_dim") or size
    half, is_interleaved = lengths.quotient(width, 2), draft.get("interleaved")
    a, b = (part(0, width, 2), part(1, width, 2)) if is_interleaved else (part(0, half), part(half, width))
    parts = [op("Sub", op("Mul", a, cos), op("Mul", b, sin)), op("Add", op("Mul", a, sin), op("Mul", b, cos))]
    if is_interleaved:
        pairs = op("Concat", *(op("Unsqueeze", each, lengths.vector(4)) for each in parts), axis=4)
        parts = [op("Reshape", pairs, lengths.vector(0, 0, 0, width))]
    if width != size:
        parts.append(part(width, TO_THE_END))
    y = op("Concat", *parts, axis=3) if len(parts) > 1 else parts[0]
    return draft.replaced_by(op("Reshape", y, lengths.vector(0, 0, lengths.of(_X, 2))) if is_packed else y)
