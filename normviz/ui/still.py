"""The *still*: static HTML that a saved notebook shows in place of the widget, if it has no kernel or is untrusted."""

from markupsafe import Markup

from normviz.render import overview
from normviz.render.markup import styled, tag
from normviz.review.match import Match
from normviz.review.overview import overview_of
from normviz.review.snapshot import Snapshot
from normviz.rewrite.form import Form

# The still is the output after the widget's. A widget that has come alive hides the still that has its key. While there
# is none, this rule hides the error that Jupyter shows for a dead widget.
_WITHOUT_ERROR = Markup(
    ".jp-OutputArea-child:has(+ .jp-OutputArea-child .nv-still):not(:has(.nv-inspector)) { display: none; }"
)
_HINT = "This is a picture of the inspector. Run the cell to use it."


def still(key: str, snapshot: Snapshot | None = None, match: Match | None = None, form: Form | None = None) -> str:
    parts = [tag("h4", snapshot.source.name, tag("span", f" · {' · '.join(snapshot.tally())}"))] if snapshot else []
    if match:
        parts.append(match.with_title(form))
    elif snapshot and not snapshot.plan.by_id:
        parts.append(overview.html(overview_of(snapshot.plan)))
    parts += [tag("style", _WITHOUT_ERROR), tag("p", _HINT, class_="nv-small")]
    return styled(tag("div", *parts, class_=f"nv-still nv-still-{key}"))
