"""The integers in changed nodes beyond which two models may treat an id or a size differently.

A table may have lost its last rows, a Slice may cut a sequence at 1,024, or a padding id may have become another.
"""

from collections.abc import Collection, Iterator, Sequence

from normviz.align.regions import Change
from normviz.graph.facts import FLOATS
from normviz.graph.index import Node, Scope
from normviz.graph.inference.constant_folding import INEQUALITIES
from normviz.measure.inputs.tables import stored_table
from normviz.measure.inputs.uses import uses
from normviz.measure.inputs.variations import LONG, Variation

_COMPARING = {"Equal", "Min", "Max", "Clip", "Mod", "Trilu", *INEQUALITIES}
_ENDLESS = 1 << 24
"""Exporters write numbers above this for "up to the end"."""
_BATCHES = range(3, 33)
"""The limits that may be limits on the batch size, and that a generated batch can exceed."""
_LONGEST = 4097
"""The longest sequence that is generated in order to exceed a limit."""


class Limits:
    """The limits on ids and sizes that only one of two models has."""

    def __init__(self, regions: Sequence[Change], models: Sequence[Scope]) -> None:
        old = {number: node for change in regions for node in change.before for number in _limits_of(node)}
        new = {number: node for change in regions for node in change.after for number in _limits_of(node)}
        changed = {number: (old | new)[number] for number in sorted(old.keys() ^ new.keys()) if number < _ENDLESS}
        self.ids = [number + step for number in changed for step in (-1, 0)]
        """The ids on both sides of each limit."""
        on_ids = {node for main in models for node in _reading_ids(main)}
        self._of_sizes = {number: node for number, node in changed.items() if node not in on_ids}
        self._length = next((number for number in self._of_sizes if number >= LONG), 0)
        """The lowest limit that the usual long sequences do not exceed, or 0 if there is none."""

    def variations(self) -> Iterator[Variation]:
        if batch := max((number for number in self._of_sizes if number in _BATCHES), default=0):
            yield Variation(f"a batch of {batch + 1}", sizes=({"batch": batch + 1},))
        if self._length:
            lengths = (each for each in (self._length * 3 // 2, self._length + 1) if each <= _LONGEST)
            yield Variation(self._name, sizes=[{"sequence": length} for length in lengths])

    def misses(self, too_large: Collection[str]) -> Iterator[str]:
        """Yield a message if a changed limit on the length went untested, since such sequences are too large.

        `too_large` names the variations that were left out for their size.
        """
        if self._name in too_large:
            yield (
                f"{self._of_sizes[self._length]} has another limit in each model, and sequences longer than "
                f"{self._length:,} are too large to generate. Give inputs as long as your longest"
            )

    @property
    def _name(self) -> str:
        return f"sequences longer than {self._length:,}"


def _reading_ids(main: Scope) -> Iterator[Node]:
    """Yield the nodes that read an input of ids. Positions do not count as ids, since they grow with the sequence."""
    for name in main.required:
        if main.fact(name).dtype not in FLOATS and "position" not in name.lower():
            yield from (node for node, _ in uses(main, name))


def _limits_of(node: Node) -> Iterator[int]:
    if (table := stored_table(node)) and not node.result.is_fixed:
        yield table.dims[0]
    if node.op in _COMPARING or (node.op == "Slice" and _cuts_a_dynamic_axis(node)):
        for fact in map(node.scope.fact, node.inputs if node.op in _COMPARING else node.inputs[1:3]):
            if fact.dtype not in FLOATS and fact.uniform is not None:
                yield abs(int(fact.uniform))


def _cuts_a_dynamic_axis(node: Node) -> bool:
    shape, axes = node.fact(0).shape, node.fact(3).numbers if node.input(3) else [0]
    return not shape or axes is None or any(not isinstance(shape[axis % len(shape)], int) for axis in axes)
