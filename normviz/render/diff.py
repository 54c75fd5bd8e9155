"""A diff as lines for a terminal, and as HTML for a notebook or an offline page."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from markupsafe import Markup

from normviz.align import Changes
from normviz.measure.comparing.evidence import Evidence
from normviz.render import changes, plots
from normviz.render.changes import ChangeGroup
from normviz.render.evidence import cards
from normviz.render.evidence_text import lines as evidence_lines
from normviz.render.markup import join, table, tag
from normviz.render.numbers import counted, short
from normviz.render.pictures import before_after
from normviz.render.pictures.region import Region
from normviz.render.statement import Tone

NO_CHANGE = "No change, names and order aside."

_MAX_DRAWN = 60
"""The most nodes that are drawn on one side of a region."""
_MAX_LINES, _MAX_PICTURES, _MAX_ROWS = 40, 100, 200


@dataclass(frozen=True)
class DiffView:
    """Renders the diff of two models, with their comparison if there is one. A `place` is the index of a region."""

    names: tuple[str, str]
    found: Changes
    evidence: Evidence | None = None

    @cached_property
    def groups(self) -> list[ChangeGroup]:
        return changes.groups(self.found.regions)

    @property
    def title(self) -> str:
        return " → ".join(self.names)

    @property
    def declared(self) -> list[str]:
        return list(map(changes.declared, self.found.declared))

    @property
    def headline(self) -> str:
        if not self.found.regions:
            return self._of_equal_nodes() if self.found.declared else NO_CHANGE
        kinds = f" of {counted(len(self.groups), 'kind')}" if self.found.regions[1:] else ""
        nodes = " → ".join(f"{count:,}" for count in dict.fromkeys(self.found.nodes))
        unit = "node" if self.found.nodes[1] == 1 else "nodes"
        return f"{counted(len(self.found.regions), 'changed region')}{kinds} · {nodes} {unit}, constants aside"

    def _of_equal_nodes(self) -> str:
        has_other_opset = any(change.what == "opset" for change in self.found.declared)
        return f"No node has changed{', but another opset may define an op differently' if has_other_opset else ''}."

    def error(self, place: int) -> float | None:
        """The error between the two models after a region, or None if it was not measured."""
        return self.evidence.divergence.errors.get(place) if self.evidence and self.evidence.divergence else None

    def figure(self, places: Sequence[int]) -> tuple[str, Tone]:
        """The text and tone for the largest error after any of these regions. The text is "" if none was measured."""
        errors = [error for place in places if (error := self.error(place)) is not None]
        if not errors or not self.evidence or not self.evidence.divergence:
            return "", "plain"
        text = f"{'up to ' if errors[1:] else ''}Δ {short(max(errors))}"
        if self.origin not in places:
            return text, "plain"
        return f"✕ outputs part here{'' if self.evidence.divergence.is_sure else ' or before'} · {text}", "bad"

    @property
    def origin(self) -> int | None:
        return self.evidence.divergence.origin if self.evidence and self.evidence.divergence else None

    def shown_first(self, group: ChangeGroup) -> int:
        return self.origin if self.origin is not None and self.origin in group.members else group.members[0]

    def region(self, place: int) -> Region:
        change = self.found.regions[place]
        name = f"Region {place + 1}: {changes.summary(change)}"
        return Region(name, change.before[:_MAX_DRAWN], change.after[:_MAX_DRAWN], is_of_two_models=True)

    def remark(self, place: int) -> str:
        """A sentence that says that a region's picture leaves nodes out, or "" if it shows them all."""
        change = self.found.regions[place]
        if max(len(change.before), len(change.after)) <= _MAX_DRAWN:
            return ""
        return f"Of {len(change.before):,} and {len(change.after):,} nodes, the first {_MAX_DRAWN} are drawn."

    def caption(self, place: int) -> list[str]:
        """The lines of the caption for a region that is shown by itself."""
        title = f"{self.region(place).name}, {self._whereabouts(place, [place])}"
        return list(filter(None, [title, self.remark(place)]))

    def _whereabouts(self, place: int, measured: Sequence[int]) -> str:
        return " · ".join(filter(None, [f"at {changes.where(self.found.regions[place])}", self.figure(measured)[0]]))

    def lines(self) -> Iterator[str]:
        yield self.title
        yield from (f"  {sentence}" for sentence in self.declared)
        for group in self.groups[:_MAX_LINES]:
            place = self.shown_first(group)
            at = f"region {place + 1}, {self._whereabouts(place, group.members)}"
            yield f"  {group}"
            yield f"      as in {at}" if group.members[1:] else f"      {at}"
        if rest := self.groups[_MAX_LINES:]:
            yield f"  And {counted(len(rest), 'further kind')}, which JSON and the page list."
        yield self.headline
        yield from evidence_lines(self.evidence)[1:] if self.evidence else ()

    def html(self) -> Markup:
        parts = [tag("h3", self.title), tag("p", self.headline), self.summary()]
        opened = next((group for group in self.groups if self.origin in group.members), next(iter(self.groups), None))
        parts += [self._section(group, k, is_open=group is opened) for k, group in enumerate(self.groups)]
        return join(parts)

    def summary(self) -> Markup:
        """HTML that lists the changed declarations, such as inputs and opsets, and the results of measuring."""
        parts = [tag("ul", *(tag("li", sentence) for sentence in self.declared))] if self.declared else []
        if not self.evidence:
            return join(parts)
        parts.append(cards(self.evidence))
        if self.evidence.divergence and (errors := self.evidence.divergence.errors):
            ticks, series = [str(place + 1) for place in errors], {"after": list(errors.values())}
            plot = plots.lines("Error after each region", "region", ticks, series, self.evidence.tolerance)
            parts.append(tag("div", plot, class_="nv-figure"))
        return join([*parts, *(tag("p", line, class_="nv-small") for line in evidence_lines(self.evidence)[1:-1])])

    def _section(self, group: ChangeGroup, position: int, *, is_open: bool) -> Markup:
        text, tone = self.figure(group.members)
        heading = tag("summary", str(group), tag("span", f" · {text}", data_tone=tone) if text else "")
        place = self.shown_first(group)
        remarks = filter(None, [f"This is region {place + 1}." if group.members[1:] else "", self.remark(place)])
        picture = before_after.as_html(self.region(place), remarks) if position < _MAX_PICTURES else ""
        regions = [(each, self.found.regions[each]) for each in group.members[:_MAX_ROWS]]
        rows = [(k + 1, changes.where(change), changes.summary(change), self.figure([k])[0]) for k, change in regions]
        listed = table(("Region", "At", "What", "Error after it" if self.evidence else ""), rows)
        rest = tag("p", f"And {len(group.members) - len(rows):,} more.") if group.members[_MAX_ROWS:] else ""
        return tag("details", heading, picture, listed, rest, class_="nv-change", open="" if is_open else None)
