"""Escape control characters, so that the names in a model cannot steer a terminal.

Everything that normviz prints or raises passes through here.
"""

import re

# The C0 and C1 controls, the separators of lines, and the marks that reorder text.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(*lines: str) -> str:
    """The lines as one text, with each control character within a line written out as Python would write it."""
    return "\n".join(_CONTROLS.sub(lambda found: repr(found[0])[1:-1], line) for line in lines)
