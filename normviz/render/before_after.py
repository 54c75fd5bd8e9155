"""A region as two pictures, for every front end."""

from collections.abc import Iterable

from markupsafe import Markup

from normviz.render import diagram
from normviz.render.diagram import KeyOf
from normviz.render.markup import join, tag
from normviz.render.numbers import counted
from normviz.render.picture import Picture, picture, side_by_side
from normviz.render.region import Region


def pictures(region: Region, radius: int = 1, key_of: KeyOf = lambda _: None) -> dict[str, Picture]:
    """By heading. `radius` is how many steps of neighbours to show."""
    count = counted(len(diagram.drawn(region.before)), "node")
    if hidden := diagram.hidden(region, radius):
        count += f", {len(hidden)} for sizes not drawn"
    before = picture(diagram.before(region, radius, key_of))
    if region.after is None:
        return {f"{'Refused' if region.fault else 'As it stays'} · {count}": before}
    after = picture(diagram.after(region, radius, key_of))
    return {f"Before · {count}": before, f"After · {counted(len(region.after), 'node')}": after}


def as_svg(region: Region, radius: int = 1) -> Markup:
    return side_by_side(region.name, pictures(region, radius))


def as_html(region: Region, remarks: Iterable[str]) -> Markup:
    asides = [tag("p", remark, class_="nv-aside") for remark in remarks]
    return join([tag("div", as_svg(region), class_="nv-figure"), *asides])
