"""Shorten a long row of parts by grouping them. A part that the exporter has named is never hidden in a block."""

import math
from collections import Counter
from collections.abc import Container, Sequence
from itertools import accumulate, groupby, pairwise

from normviz.graph.index import Node
from normviz.graph.outline.part import Part, links

MOST = 24
"""The most parts that may stand side by side before those without a name are grouped."""
MOST_NAMED = 2 * MOST
"""The most parts that may stand side by side before named ones are grouped too."""

_USUAL, _LEAST_REPEATED, _LOOKAHEAD = 12, 4, 8
_SHORT_RUN, _LONG_RUN = 3, 8
"""The fewest unnamed parts that are grouped in a long row, and in any other row that has submodules."""


def shortened(parts: list[Part], hidden: Container[Node]) -> list[Part]:
    """The row of parts, with fewer cards where that helps to see its modules.

    Beside named modules, a run of other parts is one group. A long row without names is cut into numbered groups.
    """
    is_long = len(parts) > MOST
    if not any(part.is_named and (is_long or part.children) for part in parts):
        return _in_blocks(parts, hidden)
    row: list[Part] = []
    for is_named, members in groupby(parts, lambda part: part.is_named):
        run = list(members)
        if is_named or len(run) < (_SHORT_RUN if is_long else _LONG_RUN):
            row += run
        else:
            row.append(Part.around("block", "other nodes", _in_blocks(run, hidden)))
    return in_ranges(row)


def in_ranges(parts: list[Part]) -> list[Part]:
    """The row of parts, cut into ranges if it is very long. A range is titled by its first and last name."""
    while len(parts) > MOST_NAMED:
        runs = (parts[start : start + _USUAL] for start in range(0, len(parts), _USUAL))
        parts = [_range(run) if run[1:] else run[0] for run in runs]
    return parts


def _range(run: list[Part]) -> Part:
    titles = [part.title for part in run if part.is_named] or list(map(_op, run))
    return Part.around("range", f"{titles[0].split(' … ')[0]} … {titles[-1].split(' … ')[-1]}", run)


def _op(part: Part) -> str:
    return part.nodes[0].proto.op_type


def _in_blocks(parts: list[Part], hidden: Container[Node], stem: str = "group ") -> list[Part]:
    """The row of parts, cut where the fewest tensors pass if it is long."""
    while len(parts) > MOST:
        passing = _passing(parts, hidden)
        cuts = [0, *(_at_repeats(parts, passing) or _evenly(passing)), len(parts)]
        runs = [parts[start:end] for start, end in pairwise(cuts) if start < end]
        parts = [
            Part.around("block", f"{stem}{number}", _in_blocks(run, hidden, f"{stem}{number}.")) if run[1:] else run[0]
            for number, run in enumerate(runs, 1)
        ]
    return parts


def _passing(parts: Sequence[Part], hidden: Container[Node]) -> list[int]:
    """For each position in the row, how many earlier parts have a result that is read there or later."""
    last_readers = {source: reader for source, reader, _ in links(parts, hidden) if source is not None}
    steps = [0] * (len(parts) + 1)
    for source, reader in last_readers.items():
        steps[min(source, reader) + 1] += 1
        steps[max(source, reader) + 1] -= 1
    return list(accumulate(steps))[:-1]


def _at_repeats(parts: Sequence[Part], passing: Sequence[int]) -> list[int]:
    """The positions at which one sequence of ops starts again and again, as at the start of each layer.

    Of several such sequences, the one before which the fewest tensors pass is chosen.
    """
    ops = [part.nodes[0].op if part.sort in ("node", "match") else None for part in parts]
    starts = [(passing[place], *ops[place : place + _LOOKAHEAD]) for place in range(len(parts) - _LEAST_REPEATED + 1)]
    counts = Counter(start for start in starts if None not in start)
    repeated = [start for start, count in counts.items() if 2 <= count <= len(parts) / _LEAST_REPEATED]
    best = min(repeated, key=lambda start: (start[0], -counts[start]), default=())
    return [place for place, start in enumerate(starts) if start == best[: len(start)]]  # The last may be cut short.


def _evenly(passing: Sequence[int]) -> list[int]:
    count = min(math.ceil(len(passing) / _USUAL), _USUAL)
    size = len(passing) / count

    def narrowest(ideal: int) -> int:
        nearby = range(ideal - int(size / 3), ideal + int(size / 3) + 1)
        return min(nearby, key=lambda place: (passing[place], abs(place - ideal)))

    return [narrowest(round(size * k)) for k in range(1, count)]
