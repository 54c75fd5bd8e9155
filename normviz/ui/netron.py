"""Hand Netron's viewer, and a model without weights, to the browser through the widget's own connection.

`netron.serve` would need a forwarded port, and contacts analytics hosts.
"""

import importlib.util
from pathlib import Path

import onnx

from normviz.errors import NormvizError
from normviz.files.weights import INLINE_FIELDS, point_at, tensors
from normviz.files.wire import LARGE, Span, inline_span

_MODULES = (
    *("base", "grapher", "view", "browser", "dagre", "zip", "tar", "text"),
    *("protobuf", "onnx", "onnx-proto", "json", "message", "flatbuffers"),
)
FILES = ("index.html", "grapher.css", "onnx-metadata.json", *(f"{module}.js" for module in _MODULES))


def viewer_files() -> list[bytes]:
    """The contents of `FILES`, from the installed package."""
    spec = importlib.util.find_spec("netron")
    if spec is None or spec.origin is None:
        raise NormvizError("Netron is not installed. Run 'pip install netron' and restart the kernel.")
    try:
        return [Path(spec.origin).with_name(name).read_bytes() for name in FILES]
    except OSError as error:
        raise NormvizError(f"This version of Netron lacks {error.filename}, so it cannot be embedded.") from None


def without_weights(skeleton: onnx.ModelProto) -> bytes:
    for tensor in tensors(skeleton):
        if inline_span(tensor) or tensor.ByteSize() > 4 * LARGE:
            for field in INLINE_FIELDS:
                tensor.ClearField(field)
            point_at(tensor, "weights stay in the kernel", Span(0, 0))
    return bytes(skeleton.SerializeToString())
