"""Make generated inputs reach what differs between two models, and say what they have missed.

Two models can agree on random inputs although one has another row in its embedding table, clips at another bound,
computes something else in a branch, or takes fewer sizes.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from normviz.align.regions import Change
from normviz.files.weights import Array
from normviz.graph.index import Node
from normviz.measure.comparing import interface
from normviz.measure.comparing.hidden import hidden_changes
from normviz.measure.comparing.limits import Limits
from normviz.measure.comparing.pair import Pair
from normviz.measure.inputs import variations
from normviz.measure.inputs.boundaries import boundaries
from normviz.measure.inputs.tables import gaps_by_row, lookups, stored_table
from normviz.measure.inputs.variations import Variation
from normviz.measure.locating.links import Links
from normviz.measure.locating.substitution import Substitution
from normviz.measure.options import TOLERANCES
from normviz.measure.precision import coarsest, precisions
from normviz.measure.running import ranges
from normviz.measure.running.runtime import RunError
from normviz.providers.catalogue import CPU

_MAX_ROWS = 32
"""How many changed rows of an embedding table the generated inputs are made to read."""


class _ChangedTable(NamedTuple):
    """An embedding table that differs between two models, with the node that reads it in each."""

    before: Node
    after: Node
    rows: list[int]
    """The rows that differ by more than the tolerance, the furthest first."""
    gap: float
    """The largest difference of any row, as a share of the table's peak."""


class Coverage:
    """Adds inputs that reach the changed regions of two models, and reports the changes that no input reached.

    `links` has the tensors that enter and leave the regions.
    """

    def __init__(self, pair: Pair, regions: Sequence[Change], links: Links) -> None:
        self._pair, self._regions, self._links = pair, regions, links
        self._tolerance = pair.options.tolerance_for(pair.precision)
        self._limits = Limits(regions, [pair.before.main, pair.after.main])
        own, other = (coarsest(["float32", *precisions(side.main).values()]) for side in (pair.before, pair.after))
        self._keeps_range = TOLERANCES[other] <= TOLERANCES[own]
        """Whether the second model should take extreme values. A converted or quantized one is not meant to."""

    def variations(self) -> list[Variation]:
        if self._pair.sampler.is_given or not self._regions:
            return []
        rows = {table.before: table.rows for table in self._tables}
        near_limits = self._limits.ids[:_MAX_ROWS]
        ids = {name: [*rows.get(node, ()), *near_limits] for name, node, _ in lookups(self._pair.before.main)}
        numbers = boundaries(node for change in self._regions for node in (*change.before, *change.after))
        return [
            *variations.OTHER_SIZES,
            *self._limits.variations(),
            *self._pair.sampler.holding("ids of changed embedding rows, or near a limit", ids),
            *(variations.extremes(numbers) if self._keeps_range else []),
        ]

    def notes(self) -> list[str]:
        return [
            f"Only that size was tried: {sentence}." for name, sentence in self._narrowed() if self._is_chosen(name)
        ]

    def misses(self) -> Iterator[str]:
        """Yield a message for each change that the inputs may have missed, in two models whose outputs agree.

        If the user has given all inputs, only those matter, so no search is made for what others would show.
        """
        for name, sentence in self._narrowed():
            if not self._is_chosen(name):
                yield f"{sentence}. If that size is all that you need, give it with dims= or --dim, or give inputs"
        if self._pair.sampler.is_given:
            return
        yield from self._limits.misses(self._pair.sampler.too_large)
        self._pair.runtime.job.progress("Checking that the inputs reach each change")
        try:
            yield from (*self._unread_rows(), *self._unreached_branches(), *islice(self._hidden(), 1))
        except RunError as error:
            yield f"whether the inputs reach each change could not be checked ({error}). Give real inputs"

    def _narrowed(self) -> Iterator[tuple[str, str]]:
        for name, old, new in interface.narrowed_inputs(self._pair.before.main, self._pair.after.main):
            yield name, f"the second model takes '{name}' only as {new}, and the first as {old}"

    def _is_chosen(self, name: str) -> bool:
        return self._pair.sampler.has_chosen_sizes_of(name)

    @cached_property
    def _tables(self) -> list[_ChangedTable]:
        found, weights = [], [side.model.weights for side in (self._pair.before, self._pair.after)]
        for each in (each for change in self._regions for each in change.alterations):
            old, new = stored_table(each.before), stored_table(each.after)
            if (each.what, each.position) == ("constant", 0) and old and new and old.dims == new.dims:
                gaps = gaps_by_row(weights[0].row_blocks(old), weights[1].row_blocks(new))
                if rows := [int(row) for row in np.argsort(-gaps)[:_MAX_ROWS] if gaps[row] > self._tolerance]:
                    found.append(_ChangedTable(each.before, each.after, rows, float(gaps[rows[0]])))
        return found

    def _unread_rows(self) -> Iterator[str]:
        """Yield a message for each changed table whose most changed row no sample reads.

        That row counts as read if what is taken from the table differs about as much as the row does.
        """
        sides = self._pair.sides_on(CPU)
        for table in (table for table in self._tables if table.before.scope is sides[0].main):
            taken = (
                [
                    side.tensors([node.output], sample.feeds)[node.output]
                    for side, node in zip(sides, (table.before, table.after), strict=True)
                ]
                for sample in reversed(self._pair.samples)
            )
            if not any(_share(*each) >= table.gap / 2 for each in taken):
                row = f"row {table.rows[0]:,} of '{table.before.input(0)}'"
                yield f"{row} differs, and no generated input reads it. Give inputs that do"

    def _unreached_branches(self) -> Iterator[str]:
        pair = self._pair
        changed = {node for change in self._regions for node in (*change.before, *change.after)}
        for side in (side for side in pair.sides_on(CPU) if side.subject.forks):
            samples = [sample.feeds for sample in (*pair.samples, *pair.forced)]
            for node in ranges.unreached(side.subject, ranges.watch(side, samples)):
                if node in changed and (owner := node.scope.owner):
                    yield f"{node} has changed, in a branch of {owner} that never ran. Give inputs that take it"
                    return

    def _hidden(self) -> Iterator[str]:
        pair = self._pair
        if self._keeps_range:
            sides, outputs = pair.sides_on(CPU), pair.after.main.outputs
            runs = Substitution(*sides, self._links, pair.lightest.feeds, outputs, pair.precision)
            yield from hidden_changes(runs, self._regions, self._tolerance)


def _share(old: Array, new: Array) -> float:
    gap = abs(old.astype(np.float64) - new).max(initial=0)
    return float(gap / (abs(old.astype(np.float64)).max(initial=0) or 1))
