"""Group the parts of one module by the submodule that each belongs to, in the order in which the model calls them."""

from collections import defaultdict
from collections.abc import Container, Sequence

from normviz.graph.index import Node, topological_order
from normviz.graph.outline.part import Part, links
from normviz.graph.outline.paths import Path

Entry = tuple[Path, Part]
"""A node or a match, with its module path below the module that is being outlined."""


def calls_of(entries: Sequence[Entry], hidden: Container[Node]) -> list[list[Entry]]:
    """The entries of each call of a submodule, with a list of its own for each entry that lies in no submodule.

    Each call comes after those that it reads. Exporters write nodes as the source code runs, so beyond that the calls
    keep the order of the file. Where no submodule is named, the entries keep their reading order.
    """
    if not any(path for path, _ in entries):
        return [[entry] for entry in entries]
    calls, reads = _grouped(entries, hidden)

    def first_in_file(call: int) -> int:
        nodes = (entries[place][1].nodes[0] for place in calls[call])
        return min((node in hidden, node.order) for node in nodes)[1]

    as_written = sorted(range(len(calls)), key=first_in_file)
    ordered = topological_order([(reads[call], [call]) for call in as_written])
    return [[entries[place] for place in calls[as_written[position]]] for position in ordered]


def _grouped(entries: Sequence[Entry], hidden: Container[Node]) -> tuple[list[list[int]], dict[int, set[int]]]:
    """The positions of each call's entries, and for each call the others that it reads.

    An entry joins the latest call of its module unless it reads something that was computed from that call, outside
    it. The module has then been called again, and one card for both calls would show a cycle.
    """
    sources: dict[int, set[int]] = defaultdict(set)
    for source, reader, _ in links([part for _, part in entries], hidden):
        if source is not None and source < reader:
            sources[reader].add(source)
    calls: list[list[int]] = []
    reads: dict[int, set[int]] = {}
    readers: dict[int, set[int]] = defaultdict(set)
    latest: dict[str, int] = {}
    call_of: list[int] = []
    for place, (path, _) in enumerate(entries):
        call = latest.get(path[0]) if path else None
        read = {call_of[source] for source in sources[place]}
        if call is None or _leads_to(call, read - reads[call] - {call}, readers):
            call = len(calls)
            calls.append([])
            reads[call] = set()
            latest |= dict.fromkeys(path[:1], call)
        calls[call].append(place)
        call_of.append(call)
        for other in read - {call}:
            reads[call].add(other)
            readers[other].add(call)
    return calls, reads


def _leads_to(start: int, goals: set[int], readers: dict[int, set[int]]) -> bool:
    seen, pending = set[int](), [start] if goals else []
    while pending and goals.isdisjoint(seen):
        found = readers[pending.pop()] - seen
        seen |= found
        pending += found
    return not goals.isdisjoint(seen)
