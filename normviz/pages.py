"""A review written out: as a table, as an offline report, and as a script."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from markupsafe import Markup

from normviz.examples import FOLDER
from normviz.match import SIGNS, Match
from normviz.measure import display
from normviz.measure.comparison import Comparison
from normviz.plan import Plan
from normviz.render import lesson
from normviz.render import match as drawing
from normviz.render.markup import join, stylesheet, table, tag
from normviz.render.numbers import short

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


def overview(plan: Plan, matches: Sequence[Match], headline: str) -> Markup:
    rows = [(_status(match), match.id, match.summary, match.reason or "") for match in matches[:_MAX_ROWS]]
    parts = [tag("h4", plan.model.name, tag("span", f" {headline}"))]
    parts.append(table(("Status", "Match", "What", "Why not"), rows) if rows else tag("p", NOTHING_FOUND))
    if len(matches) > _MAX_ROWS:
        parts.append(tag("p", f"And {len(matches) - _MAX_ROWS:,} more in review.matches.", class_="nv-small"))
    return join(parts)


NOTHING_FOUND = "No chain to fold: the model has no normalization, or has them as native ops already."


def report(
    plan: Plan, matches: Sequence[Match], headline: str, folds: Mapping[str, Comparison], whole: Comparison | None
) -> str:
    body = [tag("h1", plan.model.name), tag("p", headline)]
    if whole:
        body += [tag("h2", "The whole model"), display.everything(whole)]
    body += [tag("h2", "Matches"), *([] if matches else [tag("p", NOTHING_FOUND)])]
    body += [_section(plan, match, folds.get(match.id), position) for position, match in enumerate(matches)]
    head = Markup(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
    ) + join([tag("title", f"{plan.model.name} · normviz"), tag("style", stylesheet("text"), Markup(_PAGE_STYLE))])
    page = tag("html", tag("head", head), tag("body", tag("div", *body, class_="nv-text")), lang="en")
    return f"<!doctype html>\n{page}\n"


def script(plan: Plan, matches: Sequence[Match]) -> str:
    """Every name from the model goes through repr, so it stays a string."""
    settings = {"target": plan.target != "standard" and plan.target, "max_opset": plan.max_opset, "shapes": plan.shapes}
    path = plan.model.path
    source = (
        "model" if path is None else f"normviz.example({path.stem!r})" if path.parent == FOLDER else repr(str(path))
    )
    arguments = [source, *(f"{name}={value!r}" for name, value in settings.items() if value)]
    lines = ["import normviz", "", f"review = normviz.load({', '.join(arguments)})"]
    for verb in ("accept", "reject"):
        if ids := [match.id for match in matches if match.status == f"{verb}ed"]:
            lines += [f"review.{verb}(", *(f"    {key!r}," for key in ids), ")"]
    return "\n".join([*lines, f"review.save({default_name(plan, '.folded.onnx')!r})", ""])


def default_name(plan: Plan, ending: str) -> str:
    return f"{Path(plan.model.name).stem if plan.model.path else 'model'}{ending}"


def _status(match: Match) -> str:
    return f"{SIGNS[match.status]}\N{NO-BREAK SPACE}{match.status}"


def _section(plan: Plan, match: Match, comparison: Comparison | None, position: int) -> Markup:
    facts = [match.summary, *([f"Δ {short(comparison.difference)}"] if comparison else [])]
    facts += [comparison.timing.verdict] if comparison and comparison.timing else []
    parts = [tag("summary", f"{_status(match)} ", tag("strong", match.id), f" · {' · '.join(facts)}")]
    if position < _MAX_PICTURES:
        parts.append(drawing.as_html(plan, match._offer))
    parts += [lesson.conditions(match._offer)] * (match.foldable or position >= _MAX_PICTURES)
    if comparison:
        parts += [display.details(comparison)]
    return tag("details", *parts, open="" if position == 0 else None)
