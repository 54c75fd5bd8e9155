"""A review as a table in a notebook, and as one offline page."""

from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Generic, TypeVar

from markupsafe import Markup

from normviz.measure.comparing.evidence import Evidence
from normviz.measure.converting.record import ConversionRecord
from normviz.measure.float16.record import AuditRecord
from normviz.render import audit, conversion, evidence, overview
from normviz.render.markup import join, stylesheet, table, tag
from normviz.render.numbers import short
from normviz.render.overview import OverviewData
from normviz.render.remarks import not_measured, warnings
from normviz.render.verdicts import verdict
from normviz.render.words import NOTHING_FOUND, STATUS_SIGNS

_MAX_ROWS = 60
_MAX_PICTURES = 500
_PAGE_STYLE = """
body { max-width: 1000px; margin: 24px auto; padding: 0 16px; background: var(--jp-layout-color0, #fff); }
h1 { font-size: 20px; overflow-wrap: anywhere; }
h2 { margin-top: 28px; font-size: 16px; }
details { padding: 8px 0; border-top: 1px solid var(--nv-rule); }
summary { cursor: pointer; overflow-wrap: anywhere; }
details[open] summary { margin-bottom: 10px; }
:root { color-scheme: light dark; }
"""


T = TypeVar("T", covariant=True)


@dataclass(frozen=True)
class ReportedResult(Generic[T]):
    """A measured result in a report, with the conditions under which it was measured."""

    result: T
    conditions: str
    """The inputs and tolerance of the measurement, in a few words."""
    is_current: bool
    """Whether the result was measured under the report's own conditions."""


@dataclass(frozen=True)
class Summary:
    """What a report says of the model as a whole."""

    facts: OverviewData
    headline: str
    provenance: str
    """When and where the report was made."""
    comparison: ReportedResult[Evidence] | None
    audit: ReportedResult[AuditRecord] | None
    conversion: ReportedResult[ConversionRecord] | None
    needs: Sequence[tuple[str, str, str]]
    """What runtimes need in order to run the model, as rows of a runtime, an op and the requirement."""
    changes: Markup | None
    """What is known of the second model's changes, if there is such a model."""


@dataclass(frozen=True)
class ReportedMatch:
    """What a report says of one match."""

    id: str
    status: str
    summary: str
    form: str
    """The name of the form that is shown; empty if there is none."""
    reason: str
    details: Callable[[bool], Markup]
    """Returns the match's remarks and conditions as HTML, with its picture if the argument is True."""
    measured: ReportedResult[Evidence] | None = None
    is_measurable: bool = True
    """Whether its form can be measured alone."""


def matches(facts: OverviewData, headline: str, entries: Sequence[ReportedMatch]) -> Markup:
    rows = [(_status(entry), entry.id, entry.summary, entry.form, entry.reason) for entry in entries[:_MAX_ROWS]]
    parts = [tag("h4", facts.name, tag("span", f" {headline}"))]
    parts.append(table(("Status", "Match", "What", "Form", "Why not"), rows) if rows else _without_matches(facts))
    if len(entries) > _MAX_ROWS:
        parts.append(tag("p", f"And {len(entries) - _MAX_ROWS:,} more in review.matches.", class_="nv-small"))
    return join(parts)


def report(summary: Summary, entries: Sequence[ReportedMatch]) -> str:
    body = [tag("h1", summary.facts.name), tag("p", summary.headline), tag("p", summary.provenance, class_="nv-small")]
    body += [tag("h2", "As exported"), overview.html(summary.facts)]
    body += [tag("h2", "The whole model"), _whole(summary.comparison, evidence.everything)]
    if summary.conversion:
        body += [tag("h2", "The conversion"), _whole(summary.conversion, conversion.everything)]
    if summary.changes:
        body += [tag("h2", "The changes"), summary.changes]
    if summary.audit:
        body += [tag("h2", "Float16"), _whole(summary.audit, audit.everything)]
    if summary.needs:
        body += [tag("h2", "What runtimes need"), table(("Runtime", "Op", "Needs"), summary.needs)]
    body.append(tag("h2", "Matches"))
    body += [_section(entry, position) for position, entry in enumerate(entries)] or [tag("p", NOTHING_FOUND)]
    return page(summary.facts.name, body)


def page(name: str, body: Sequence[Markup], script: str = "") -> str:
    """A complete HTML page with this body, which needs no network. The browser runs no script in it but `script`."""
    policy = "default-src 'none'; style-src 'unsafe-inline'"
    if script:
        policy += f"; script-src 'sha256-{b64encode(sha256(script.encode()).digest()).decode()}'"
        body = [*body, tag("script", Markup(script), type="module")]
    head = Markup(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
    ) + join([tag("title", f"{name} · normviz"), tag("style", stylesheet("text"), Markup(_PAGE_STYLE))])
    html = tag(
        "html", tag("head", head), tag("body", tag("div", *body, class_="nv-text")), lang="en", data_own_theme=""
    )
    return f"<!doctype html>\n{html}\n"


def _without_matches(facts: OverviewData) -> Markup:
    return join([tag("p", NOTHING_FOUND), overview.html(facts)])


def _status(entry: ReportedMatch) -> str:
    return f"{STATUS_SIGNS[entry.status]}\N{NO-BREAK SPACE}{entry.status}"


def _whole(measured: ReportedResult[T] | None, write: Callable[[T], Markup]) -> Markup:
    if measured is None:
        return tag("p", "⚠ Not measured with these folds.", data_tone="warn")
    if measured.is_current:
        return join([write(measured.result), tag("p", f"Settings: {measured.conditions}.", class_="nv-small")])
    return tag("details", tag("summary", _out_of_date(measured.conditions)), write(measured.result))


def _out_of_date(conditions: str) -> Markup:
    return tag("span", f"⚠ Measured only with other settings: {conditions}", data_tone="warn")


def _section(entry: ReportedMatch, position: int) -> Markup:
    findings = _findings(entry.measured) if entry.is_measurable else ()
    facts: list[str] = [entry.summary, *([f"form {entry.form}", *findings] if entry.form else [])]
    line = join(part for fact in facts for part in (" · ", fact))
    summary = tag("summary", f"{_status(entry)} ", tag("strong", entry.id), line)
    figures = evidence.details(entry.measured.result) if entry.measured else ""
    return tag("details", summary, entry.details(position < _MAX_PICTURES), figures, open=None if position else "")


def _findings(measured: ReportedResult[Evidence] | None) -> Iterator[str]:
    """Yield short notes on a match's measurement, for the line that shows while its section is collapsed.

    That line must hide no bad news. A result that was measured under other conditions gets no tick.
    """
    if measured is None:
        yield tag("span", "not measured", data_tone="warn")
        return
    found = measured.result
    if not measured.is_current:
        yield _out_of_date(measured.conditions)
    elif (statement := verdict(found)).tone == "good":
        yield f"alone: {statement.heading}, Δ {short(found.difference)}"
    yield from (tag("span", each.heading, data_tone=each.tone) for each in warnings(found))
    if measured.is_current and found.timing and not found.timing.may_be_slower:
        yield found.timing.verdict
    yield from (each.title for each in not_measured(found))
    if not found.timing:
        yield "not timed"
