"""A review as a table in a notebook, and as one offline page."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from markupsafe import Markup

from normviz.measure.evidence import Evidence
from normviz.render import evidence
from normviz.render.markup import join, stylesheet, table, tag
from normviz.render.numbers import short
from normviz.render.words import NOTHING_FOUND, SIGNS

_MAX_ROWS = 60
_MAX_PICTURES = 500
_PAGE_STYLE = """
body { max-width: 1000px; margin: 24px auto; padding: 0 16px; background: var(--jp-layout-color0, #fff); }
h1 { font-size: 20px; overflow-wrap: anywhere; }
h2 { margin-top: 28px; font-size: 16px; }
details { padding: 8px 0; border-top: 1px solid var(--nv-rule); }
summary { cursor: pointer; overflow-wrap: anywhere; }
details[open] summary { margin-bottom: 10px; }
@media (prefers-color-scheme: dark) {
  :root {
    color-scheme: dark; --jp-layout-color0: #111; --jp-ui-font-color1: #e6e6e6; --jp-ui-font-color2: #a5a5a5;
    --jp-border-color1: #616161; --jp-border-color2: #383838;
  }
}
"""


@dataclass(frozen=True)
class Entry:
    """One match."""

    id: str
    status: str
    summary: str
    form: str
    """The name of the form that is shown; empty if there is none."""
    reason: str
    details: Callable[[bool], Markup]
    """Its remarks and conditions, with its picture or without."""
    evidence: Evidence | None = None


def overview(name: str, headline: str, entries: Sequence[Entry]) -> Markup:
    rows = [(_status(entry), entry.id, entry.summary, entry.form, entry.reason) for entry in entries[:_MAX_ROWS]]
    parts = [tag("h4", name, tag("span", f" {headline}"))]
    parts.append(table(("Status", "Match", "What", "Form", "Why not"), rows) if rows else tag("p", NOTHING_FOUND))
    if len(entries) > _MAX_ROWS:
        parts.append(tag("p", f"And {len(entries) - _MAX_ROWS:,} more in review.matches.", class_="nv-small"))
    return join(parts)


def report(name: str, headline: str, entries: Sequence[Entry], whole: Evidence | None) -> str:
    body = [tag("h1", name), tag("p", headline)]
    if whole:
        body += [tag("h2", "The whole model"), evidence.everything(whole)]
    body.append(tag("h2", "Matches"))
    body += [_section(entry, position) for position, entry in enumerate(entries)] or [tag("p", NOTHING_FOUND)]
    return page(name, body)


def page(name: str, body: Sequence[Markup]) -> str:
    """One that needs no network."""
    head = Markup(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
    ) + join([tag("title", f"{name} · normviz"), tag("style", stylesheet("text"), Markup(_PAGE_STYLE))])
    html = tag("html", tag("head", head), tag("body", tag("div", *body, class_="nv-text")), lang="en")
    return f"<!doctype html>\n{html}\n"


def _status(entry: Entry) -> str:
    return f"{SIGNS[entry.status]}\N{NO-BREAK SPACE}{entry.status}"


def _section(entry: Entry, position: int) -> Markup:
    facts, parts = [entry.summary], [entry.details(position < _MAX_PICTURES)]
    if entry.form:
        facts.append(f"form {entry.form}")
    if measured := entry.evidence:
        facts.append(f"Δ {short(measured.difference)}")
        if measured.timing:
            facts.append(measured.timing.verdict)
        parts.append(evidence.details(measured))
    summary = tag("summary", f"{_status(entry)} ", tag("strong", entry.id), f" · {' · '.join(facts)}")
    return tag("details", summary, *parts, open="" if position == 0 else None)
