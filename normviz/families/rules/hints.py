"""What the writer of a rule may have meant."""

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
"""Habits from Python, on which the parser's own words do not help."""


def slip_in(text: str) -> str:
    """For text that does not parse. Empty if none is known."""
    code = re.sub(r'"[^"]*"|#.*', "", text)
    return next((advice for pattern, advice in _SLIPS.items() if re.search(pattern, code)), "")


def nearest_op(name: str, standard: Iterable[str]) -> str | None:
    """Case does not count, and a standard op goes before a vendor's."""
    vendors = {op.partition("::")[2].casefold(): op.replace("::", ".") for op in VENDOR_RULES}
    known = _IN_PYTORCH | vendors | {op.casefold(): op for op in standard}
    return next(map(known.get, difflib.get_close_matches(name.casefold(), known, 1)), None)
