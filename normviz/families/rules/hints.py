"""Hints for error messages, on what the writer of a faulty rule may have meant."""

import difflib
import re
from collections.abc import Iterable

from normviz.graph.inference.vendor_shapes import VENDOR_RULES

_IN_PYTORCH = {"silu": "Swish", "linear": "Gemm", "clamp": "Clip", "permute": "Transpose"}
_SLIPS = {
    r"\([^()]*,\s*\w+\s*=[^()]*\)": "Attributes stand in angle brackets, as in Softmax<axis = -1>(x)",
    r"'": "Text stands in double quotes",
    r"\([^()=]*\(": "Calls do not nest. Give each result a name",
    r"\)\s*[;,]": "Only spaces or line breaks stand between nodes",
    r"\bto\s*=\s*[A-Za-z]": "A type is its number in onnx.TensorProto, as in Cast<to = 1>(x)",
    r"[(,]\s*-inf\b": "Write infinity as 1e999",
}
"""Advice for each habit from Python that the parser reports unhelpfully, by a regular expression that spots it."""


def slip_in(text: str) -> str:
    """Advice on the likely slip in a rule's text that does not parse. It is empty if no known slip is found."""
    code = re.sub(r'"[^"]*"|#.*', "", text)
    return next((advice for pattern, advice in _SLIPS.items() if re.search(pattern, code)), "")


def nearest_op(name: str, standard: Iterable[str]) -> str | None:
    """The known op whose name is closest to `name`, if any. Case is ignored, and a standard op beats a vendor's."""
    vendors = {op.partition("::")[2].casefold(): op.replace("::", ".") for op in VENDOR_RULES}
    known = _IN_PYTORCH | vendors | {op.casefold(): op for op in standard}
    return next(map(known.get, difflib.get_close_matches(name.casefold(), known, 1)), None)
