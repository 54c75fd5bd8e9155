"""Group a long row of parts into blocks, by cutting it where the fewest tensors pass."""

import math
from collections import Counter
from collections.abc import Container, Sequence
from itertools import accumulate, pairwise

from normviz.graph.index import Node
from normviz.graph.outline.part import Part, links

MOST = 24
"""The most parts that may stand side by side before they are grouped into blocks."""

_USUAL, _LEAST_REPEATED, _LOOKAHEAD = 12, 4, 8


def in_blocks(parts: list[Part], hidden: Container[Node], stem: str = "block ") -> list[Part]:
    while len(parts) > MOST:
        passing = _passing(parts, hidden)
        cuts = [0, *(_at_repeats(parts, passing) or _evenly(passing)), len(parts)]
        runs = [parts[start:end] for start, end in pairwise(cuts) if start < end]
        parts = [_block(run, stem, number, hidden) if run[1:] else run[0] for number, run in enumerate(runs, 1)]
    return parts


def _block(run: list[Part], stem: str, number: int, hidden: Container[Node]) -> Part:
    named = [part.title for part in run if part.sort in ("module", "block", "range")]
    if 2 * len(named) > len(run):
        return Part.around(
            "range", f"{named[0].split(' … ')[0]} … {named[-1].split(' … ')[-1]}", in_blocks(run, hidden)
        )
    return Part.around("block", f"{stem}{number}", in_blocks(run, hidden, f"{stem}{number}."))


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
