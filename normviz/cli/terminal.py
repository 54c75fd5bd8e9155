"""Print to the terminal safely: control characters in a model's names cannot act as escape sequences."""

import sys

from normviz.printable import printable
from normviz.review.progress import CLEAR_LINE


def say(text: str, *, error: bool = False) -> None:
    """Print one line, with control characters escaped, and with characters that the encoding lacks replaced."""
    stream = sys.stderr if error else sys.stdout
    encoding = stream.encoding or "utf-8"
    text = printable(text).encode(encoding, "replace").decode(encoding)
    if error:  # so that the two streams keep their order in one file
        sys.stdout.flush()
    print(CLEAR_LINE + text if stream.isatty() else text, file=stream)
