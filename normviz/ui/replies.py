"""Cut a reply to the browser into messages that every notebook host passes on."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

PIECE = 512 << 10
"""The most bytes in one message. Colab drops its connection over 1 MB, and may send the bytes as base64."""


def pieces(request: str, reply: dict[str, Any], buffers: Sequence[bytes]) -> Iterator[tuple[dict[str, Any], bytes]]:
    """Yield the messages of one reply, each as its heading and its bytes.

    The bytes of all messages together are the reply as JSON and then its buffers. `sizes` has the length of each.
    """
    parts = [json.dumps(reply).encode(), *buffers]
    whole, sizes = b"".join(parts), list(map(len, parts))
    for offset in range(0, len(whole), PIECE):
        yield {"request": request, "sizes": sizes, "offset": offset}, whole[offset : offset + PIECE]
