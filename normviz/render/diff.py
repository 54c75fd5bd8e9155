"""A diff as lines for a terminal, and as HTML for a notebook or an offline page."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from markupsafe import Markup

from normviz.align import Changes
from normviz.graph.index import Node
from normviz.measure.comparing.evidence import Evidence
from normviz.measure.mixing.ranking import Ranking
from normviz.render import changes, plots
from normviz.render.change_details import details
from normviz.render.changes import ChangeGroup
from normviz.render.evidence import cards
from normviz.render.evidence_text import lines as evidence_lines
from normviz.render.markup import join, table, tag
from normviz.render.numbers import counted, short
from normviz.render.pictures import before_after
from normviz.render.pictures.region import Region
from normviz.render.statement import Tone

NO_CHANGE = "No change, names and order aside."

MOST_DRAWN = 60
"""The most nodes that are drawn on one side of a region."""
_MAX_LINES, _MAX_PICTURES, _MAX_ROWS, _MAX_DETAILS, _MAX_RANKED = 40, 100, 200, 3, 6


@dataclass(frozen=True)
class DiffView:
    """Renders the diff of two models, with their comparison if there is one. A `place` is the index of a region."""

    found: Changes
    evidence: Evidence | None = None
    _details: dict[int, list[str]] = field(default_factory=dict)

    @property
    def names(self) -> tuple[str, str]:
        return self.found.first.model.name, self.found.second.model.name

    @cached_property
    def groups(self) -> list[ChangeGroup]:
        """The groups of regions that are alike: the most harmful first, or in graph order if none is ranked."""
        return sorted(changes.groups(self.found.regions), key=lambda group: self._rank(self.shown_first(group)))

    @property
    def title(self) -> str:
        return " → ".join(self.names)

    @property
    def declared(self) -> list[str]:
        return list(map(changes.declared, self.found.declared))

    @property
    def headline(self) -> str:
        if not self.found.regions:
            return "No node has changed." if self.found.declared else NO_CHANGE
        kinds = f" of {counted(len(self.groups), 'kind')}" if self.found.regions[1:] else ""
        nodes = " → ".join(f"{count:,}" for count in dict.fromkeys(self.found.nodes))
        unit = "node" if self.found.nodes[1] == 1 else "nodes"
        return f"{counted(len(self.found.regions), 'changed region')}{kinds} · {nodes} {unit} without Constants"

    @property
    def ranking(self) -> Ranking:
        return self.evidence.divergence.ranking if self.evidence and self.evidence.divergence else Ranking()

    @property
    def origin(self) -> int | None:
        return self.evidence.divergence.origin if self.evidence and self.evidence.divergence else None

    def error(self, place: int) -> float | None:
        """The error between the two models after a region, or None if it was not measured."""
        return self.evidence.divergence.errors.get(place) if self.evidence and self.evidence.divergence else None

    def details(self, place: int) -> list[str]:
        if place not in self._details:
            self._details[place] = details(self.found, self.found.regions[place])
        return self._details[place]

    def figure(self, place: int) -> tuple[str, Tone]:
        """The text and tone for a region's own error. The text is "" if that was not measured."""
        own = self.ranking.own_errors.get(place)
        text = "" if own is None else f"Δ {short(own)} alone"
        if place in self.ranking.failures:
            text = "does not load"
        elif place in self.ranking.made_up_for:
            text += ", which other regions make up for"
        if place == self.origin:
            return " · ".join(filter(None, ["✕ does the most harm", text])), "bad"
        return text, "plain"

    def shown_first(self, group: ChangeGroup) -> int:
        return min(group.members, key=self._rank)

    def region(self, place: int) -> Region:
        """The picture of a region. It has the unchanged nodes that a swap takes along too, so the wiring shows."""
        before, after = self._drawn(place)
        name = f"Region {place + 1}: {changes.summary(self.found.regions[place])}"
        return Region(name, before[:MOST_DRAWN], after[:MOST_DRAWN], is_of_two_models=True)

    def caption(self, place: int) -> list[str]:
        """The lines of the caption for a region that is shown by itself."""
        return [f"{self.region(place).name}, {self._whereabouts(place)}", *self._remarks(place)]

    def lines(self) -> Iterator[str]:
        yield self.title
        yield from (f"  {sentence}" for sentence in self.declared)
        for group in self.groups[:_MAX_LINES]:
            place = self.shown_first(group)
            yield f"  {group}"
            yield f"      {'for example ' if group.members[1:] else ''}region {place + 1}, {self._whereabouts(place)}"
            yield from (f"        {sentence}" for sentence in self.details(place)[:_MAX_DETAILS])
        if rest := self.groups[_MAX_LINES:]:
            yield f"  And {counted(len(rest), 'further kind')}, which JSON and the page list."
        if worst := self._worst():
            yield "The most harmful regions, by their own error, which is Δ of the outputs with that change alone:"
            yield from (f"  region {place + 1}, {self._whereabouts(place)}" for place in worst)
        yield self.headline
        yield from evidence_lines(self.evidence)[1:] if self.evidence else ()

    def html(self) -> Markup:
        parts = [tag("h3", self.title), tag("p", self.headline), self.summary()]
        return join([*parts, *(self._section(group, k) for k, group in enumerate(self.groups))])

    def summary(self, names: Sequence[object] = ()) -> Markup:
        """HTML that lists the changed declarations, such as inputs and opsets, and the results of measuring.

        `names` has what to call each region in the table of the worst, if not by its node.
        """
        parts = [tag("ul", *(tag("li", sentence) for sentence in self.declared))] if self.declared else []
        if not self.evidence:
            return join(parts)
        parts.append(cards(self.evidence))
        if own := self.ranking.own_errors:
            ticks, series = [str(place + 1) for place in sorted(own)], {"after": [own[place] for place in sorted(own)]}
            title = "Error of the outputs with each region alone"
            limit = self.evidence.usual_tolerance or self.evidence.tolerance  # as for a mix of these regions
            plot = plots.lines(title, "region", ticks, series, limit, is_joined=False)
            names = names or [changes.where(region) for region in self.found.regions]
            rows = [(place + 1, names[place], self.figure(place)[0]) for place in self._worst()]
            listed = table(("Region", "At", "Own error"), rows) if rows else ""
            parts.append(tag("div", tag("div", plot, class_="nv-figure"), listed, class_="nv-beside"))
        return join([*parts, *(tag("p", line, class_="nv-small") for line in evidence_lines(self.evidence)[1:-1])])

    @cached_property
    def _ranks(self) -> dict[int, int]:
        harmful = (place for place in self.ranking.worst_first if self.ranking.own_errors[place])
        return {place: rank for rank, place in enumerate(harmful)}

    def _rank(self, place: int) -> int:
        return -1 if place == self.origin else self._ranks.get(place, len(self._ranks))

    def _worst(self) -> list[int]:
        return list(self._ranks)[:_MAX_RANKED] if len(self._ranks) > 1 and self.origin is not None else []

    def _drawn(self, place: int) -> tuple[list[Node], list[Node]]:
        region = self.found.regions[place]
        before = {*region.before, *(node for swap in region.swaps for node in swap.before)}
        after = {*region.after, *(node for swap in region.swaps for node in swap.after)}
        return _in_order(before), _in_order(after)

    def _remarks(self, place: int) -> list[str]:
        counts = [len(nodes) for nodes in self._drawn(place)]
        cut = f"Of {counts[0]:,} and {counts[1]:,} nodes, the first {MOST_DRAWN} are drawn."
        return [*self.details(place)[:_MAX_ROWS], *([cut] if max(counts) > MOST_DRAWN else [])]

    def _whereabouts(self, place: int) -> str:
        return " · ".join(filter(None, [f"at {changes.where(self.found.regions[place])}", self.figure(place)[0]]))

    def _section(self, group: ChangeGroup, position: int) -> Markup:
        place = self.shown_first(group)
        text, tone = self.figure(place)
        heading = tag("summary", str(group), tag("span", f" · {text}", data_tone=tone) if text else "")
        picture = Markup()
        if position < _MAX_PICTURES:
            which = [f"This is region {place + 1}."] if group.members[1:] else []
            picture = before_after.as_html(self.region(place), [*which, *self._remarks(place)])
        regions = [(k, self.found.regions[k]) for k in sorted(group.members, key=self._rank)[:_MAX_ROWS]]
        rows = [(k + 1, changes.where(change), changes.summary(change), self.figure(k)[0]) for k, change in regions]
        listed = table(("Region", "At", "What", "Own error" if self.evidence else ""), rows)
        rest = tag("p", f"And {len(group.members) - len(rows):,} more.") if group.members[_MAX_ROWS:] else ""
        return tag("details", heading, picture, listed, rest, class_="nv-change", open=None if position else "")


def _in_order(nodes: set[Node]) -> list[Node]:
    return sorted(nodes, key=lambda node: (node.scope.depth, node.order, node.name))
