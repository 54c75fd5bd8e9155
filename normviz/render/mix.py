"""The mix of two models that Recommend has found, as text and as HTML."""

from collections.abc import Sequence

from markupsafe import Markup

from normviz.measure.comparing.evidence import Evidence
from normviz.measure.mixing.search import MixPoint
from normviz.render import plots
from normviz.render.evidence import cards
from normviz.render.markup import join, table, tag
from normviz.render.numbers import counted, in_bytes, short
from normviz.render.pictures.shading import percent

_NOTABLE = 0.02
"""The share by which the sizes of the mixes must differ for the plot to go by size."""
_CHOSEN_HERE = "The mix was chosen on these inputs, so others may give a larger Δ. Give several that differ."
_METHOD = (
    "Changes are added in the order of what they save for their own error. Errors are measured with optimizations "
    f"off, and times are estimated from a profile. {_CHOSEN_HERE}"
)


def lines(points: Sequence[MixPoint]) -> list[str]:
    return [*(f"with {_described(each)}: Δ {short(each.error)}" for each in points), _CHOSEN_HERE]


def tradeoffs(points: Sequence[MixPoint], tolerance: float, recommended: int) -> Markup:
    """The plot of the error against what is gained, beside a table from which the user can take another mix."""
    gains = [1 - each.size / points[0].size for each in points]
    if max(gains) > _NOTABLE:
        titles = "Error against the size saved", "share of the size that is saved"
    else:
        titles = "Error against the changes taken", "share of the open changes that are taken"
        gains = [each.changes / (points[-1].changes or 1) for each in points]
    marks = [(max(gain, 0), each.error, _described(each)) for gain, each in zip(gains, points, strict=True)]
    plot = tag("div", plots.tradeoff(*titles, marks, tolerance), class_="nv-figure")
    rows = [_row(each, tolerance, is_recommended=each.changes == recommended) for each in points]
    listed = table(("Changes", "Size", "Time saved", "Error", ""), rows)
    return join([tag("div", plot, listed, class_="nv-beside"), tag("p", _METHOD, class_="nv-small")])


def accepted(count: str, compared: Evidence | None) -> list[Markup]:
    """The heading and the verdict of the mix that is accepted now."""
    unchecked = tag("p", "⚠ This mix has not been compared with the first model.", data_tone="warn")
    return [tag("h4", "Your mix", tag("span", f" · {count}")), cards(compared) if compared else unchecked]


def exclusions(names: Sequence[str]) -> Markup:
    """The nodes that the quantizer is to leave in float, as Python, or nothing if there are none."""
    if not names:
        return Markup()
    about = f"For ONNX Runtime's quantizer: the {counted(len(names), 'node')} of the changes that are not accepted"
    return tag("details", tag("summary", about), tag("pre", f"nodes_to_exclude={list(names)!r}", class_="nv-code"))


def _described(point: MixPoint) -> str:
    return f"{counted(point.changes, 'change')} and {in_bytes(point.size)}"


def _row(point: MixPoint, tolerance: float, *, is_recommended: bool) -> tuple[object, ...]:
    count = tag("span", point.changes, data_changes=point.changes)
    time = f"about {percent(point.time_saved)}" if point.time_saved else "–"
    error = f"{'✕ ' if point.error > tolerance else ''}{short(point.error)}"
    badge = tag("span", "recommended", class_="nv-badge") if is_recommended else ""
    return count, in_bytes(point.size), time, error, badge
