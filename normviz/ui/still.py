"""The *still*: static HTML that a saved notebook shows in place of the widget, if it has no kernel or is untrusted."""

from markupsafe import Markup

from normviz.render import overview
from normviz.render.markup import join, styled, tag
from normviz.review.match import Match
from normviz.review.overview import overview_of
from normviz.review.snapshot import Snapshot
from normviz.rewrite.form import Form

# The still is the output after the widget's. Of the two, JupyterLab is to show the widget if that has come alive,
# and else the still, without the error that stands for a dead widget.
_EITHER = Markup("""
.jp-OutputArea-child:has(.nv-inspector) + .jp-OutputArea-child:has(.nv-still) { display: none; }
.jp-OutputArea-child:has(+ .jp-OutputArea-child .nv-still):not(:has(.nv-inspector)) { display: none; }
""")
_HINT = "This is a picture of the inspector. Run the cell to use it."


def still(snapshot: Snapshot | None = None, match: Match | None = None, form: Form | None = None) -> str:
    parts = [tag("h4", snapshot.source.name, tag("span", f" · {' · '.join(snapshot.tally())}"))] if snapshot else []
    if match:
        parts.append(match.with_title(form))
    elif snapshot and not snapshot.plan.by_id:
        parts.append(overview.html(overview_of(snapshot.plan)))
    return styled(join([tag("style", _EITHER), *parts, tag("p", _HINT, class_="nv-small nv-still")]))
