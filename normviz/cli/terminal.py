"""Print to the terminal safely: control characters in a model's names cannot act as escape sequences."""

import sys

from normviz.printable import printable

_CLEAR_LINE = "\x1b[K"


def say(text: str, *, error: bool = False) -> None:
    """Print one line, with control characters escaped, and with characters that the encoding lacks replaced."""
    stream = sys.stderr if error else sys.stdout
    encoding = stream.encoding or "utf-8"
    text = printable(text).encode(encoding, "replace").decode(encoding)
    if error:  # so that the two streams keep their order in one file
        sys.stdout.flush()
    print(_CLEAR_LINE + text if stream.isatty() else text, file=stream)


def progress(message: str) -> None:
    if sys.stderr.isatty():
        print(f"\r{_CLEAR_LINE}{printable(message)}…", end="\r", file=sys.stderr, flush=True)
