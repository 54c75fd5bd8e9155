"""Build HTML and SVG. Every plain string is escaped, and only `Markup` is taken as markup."""

import re
from base64 import b64encode
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.resources import files

from markupsafe import Markup, escape

# XML has no way to write these characters, and a browser would refuse a whole SVG file over one.
_UNWRITABLE = dict.fromkeys([*range(9), 11, 12, *range(14, 32), 0xFFFE, 0xFFFF], "\N{REPLACEMENT CHARACTER}")

# A regular expression is enough, since `tag` escapes angle brackets and quotation marks in all text and attributes.
_INLINE_SVG = re.compile(r'<svg [^>]*aria-label="(?P<label>[^"]*)".*?</svg>', re.DOTALL)

_VOID = ("br", "img", "wbr")
_UNBROKEN = 10  # characters; a cell such as "1.9e-7" or "✓ passes" stays on one line


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """Build one HTML or SVG element.

    `class_` becomes `class` and `data_id` becomes `data-id`. Attributes that are None are left out, and floats
    are rounded to one decimal. Every plain string is escaped.
    """
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_text(round(value, 1) if isinstance(value, float) else value)}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{name}{written}>" if name in _VOID else f"<{name}{written}>{join(children)}</{name}>")


def join(parts: Iterable[object]) -> Markup:
    return Markup("".join(map(_text, parts)))


def table(head: Sequence[object], rows: Iterable[Sequence[object]]) -> Markup:
    def cell(content: object) -> Markup:
        return tag("td", content, class_="nv-number" if len(str(content)) <= _UNBROKEN else None)

    header = tag("thead", tag("tr", *(tag("th", title, scope="col") for title in head)))
    body = tag("tbody", *(tag("tr", *map(cell, row)) for row in rows))
    return tag("div", tag("table", header, body), class_="nv-table")


def collapsed(title: str, *content: object) -> Markup:
    return tag("details", tag("summary", title), *content, class_="nv-more")


def svg(label: str, width: float, height: float, *children: object, kind: str) -> Markup:
    """An SVG element with its style sheet inside, so that it looks the same in a file of its own."""
    width, height = round(width), round(height)
    parts = tag("style", stylesheet("pictures")), tag("rect", width=width, height=height, class_="nv-paper"), *children
    size = {"width": width, "height": height, "viewBox": f"0 0 {width} {height}"}
    namespace = "http://www.w3.org/2000/svg"
    return tag("svg", *parts, xmlns=namespace, role="group", aria_label=label, class_=f"nv-svg nv-{kind}", **size)


def styled(content: Markup) -> str:
    """HTML that stands alone in a notebook's output.

    A notebook that is not trusted loses its style sheets and inline SVG. So each picture comes as an image too, and
    only the style sheet swaps that for the inline one, which follows the theme and has tooltips.
    """
    doubled = Markup(_INLINE_SVG.sub(_with_image, content))
    return str(tag("div", tag("style", stylesheet("text")), doubled, class_="nv-text"))


def _with_image(found: re.Match[str]) -> str:
    source = f"data:image/svg+xml;base64,{b64encode(found[0].encode()).decode()}"
    image = tag("img", src=source, alt=Markup(found["label"]), class_="nv-untrusted")
    return join([image, tag("span", Markup(found[0]), class_="nv-trusted", style="display: none")])


def stylesheet(name: str) -> Markup:
    return Markup(static_file(f"{name}.css"))


@cache
def static_file(name: str) -> str:
    return (files(__package__) / "static" / name).read_text(encoding="utf-8")


def _text(value: object) -> str:
    return str(value) if isinstance(value, Markup) else str(escape(value)).translate(_UNWRITABLE)
