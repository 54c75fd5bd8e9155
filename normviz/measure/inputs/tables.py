"""The rows of an embedding table that random ids would miss: special tokens, extreme rows, and rows that changed."""

from collections.abc import Iterator

import numpy as np
import onnx

from normviz.files.weights import Array, Weights
from normviz.graph.facts import FLOATS
from normviz.graph.index import Node, Scope
from normviz.measure.inputs.uses import table_length, uses

_FIRST, _LAST, _OF_BERT = 8, 4, range(100, 104)
"""How many rows at the start and at the end of a table may hold special tokens, and the ids of BERT's."""
_ROWS = 8
"""How many rows are taken for each way of being extreme."""


def lookups(main: Scope) -> Iterator[tuple[str, Node, int]]:
    """Yield each input that holds ids, with a node that looks them up in a table, and the length of that table."""
    for name in (name for name in main.required if main.fact(name).dtype not in FLOATS):
        yield from ((name, node, length) for node, at in uses(main, name) if (length := table_length(node, at)))


def telling_ids(main: Scope, weights: Weights) -> dict[str, list[int]]:
    """For each input that holds ids, the ids most likely to show a fault: extreme rows and special tokens."""
    found: dict[str, list[int]] = {}
    for name, node, length in lookups(main):
        special = [*range(_FIRST), *_OF_BERT, *range(length - _LAST, length)]
        ids = [*found.get(name, ()), *_extreme_rows(node, weights), *special]
        found[name] = list(dict.fromkeys(each for each in ids if 0 <= each < length))
    return found


def stored_table(node: Node) -> onnx.TensorProto | None:
    """The weight from which a Gather or a Slice takes rows, or None if the node does no such thing."""
    takes_rows = node.op == "Slice" or (node.op == "Gather" and not node.attribute("axis", 0))
    table = node.scope.stored(node.input(0)) if takes_rows else None
    return table if table and table.dims and all(table.dims) and table.data_type != onnx.TensorProto.STRING else None


def gaps_by_row(first: Iterator[Array], second: Iterator[Array]) -> Array:
    """The largest difference in each row of two tables, as a share of the first table's peak. Both come in blocks."""
    gaps, peak = [], 0.0
    for a, b in zip(first, second, strict=True):
        wide = a.astype(np.float32).reshape(len(a), -1)
        with np.errstate(invalid="ignore", over="ignore"):
            gap = np.where((a == b).reshape(wide.shape), 0, abs(wide - b.astype(np.float32).reshape(wide.shape)))
        gaps.append(np.nan_to_num(gap, nan=np.inf, posinf=np.inf).max(axis=1))
        peak = max(peak, float(abs(wide).max(where=np.isfinite(wide), initial=0)))
    return np.asarray(np.concatenate(gaps) / (peak or 1))


def _extreme_rows(node: Node, weights: Weights) -> list[int]:
    """The ids of the rows with the largest element, the largest norm or the least deviation, most extreme first."""
    if (table := stored_table(node)) is None or weights.missing:
        return []
    rows = (block.astype(np.float32).reshape(len(block), -1) for block in weights.row_blocks(table))
    with np.errstate(all="ignore"):
        scores = [[-abs(each).max(axis=1), -np.square(each).sum(axis=1), each.std(axis=1)] for each in rows]
    return list(np.concatenate(scores, axis=1).argsort(axis=1, kind="stable")[:, :_ROWS].T.ravel().tolist())
