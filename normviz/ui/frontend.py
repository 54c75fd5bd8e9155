"""The widget's JavaScript and CSS. anywidget takes one module, so ours travel inside a small loader."""

import json
from pathlib import Path

from normviz.render.markup import static_file, stylesheet

_STATIC = Path(__file__).with_name("static")


def script() -> str:
    """The widget's JavaScript as one module: the loader with every source inside."""
    sources = {path.name: path.read_text(encoding="utf-8") for path in sorted(_STATIC.glob("*.js"))}
    sources["stepper.js"] = static_file("stepper.js")
    loader = sources.pop("loader.js")
    return f"const SOURCES = {json.dumps(sources)};\n{loader}"


def styles() -> str:
    own = (path.read_text(encoding="utf-8") for path in sorted(_STATIC.glob("*.css")))
    return "\n".join([str(stylesheet("text")), str(stylesheet("lesson")), *own])
