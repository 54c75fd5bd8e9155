"""Count the positions that the window of a convolution or a pooling can take along an axis."""

from collections.abc import Sequence

from normviz.graph.index import Node
from normviz.graph.sizes import Size, as_axis, total


def places_of_window(node: Node, axis: int, size: Size, kernel: Sequence[int]) -> Size | None:
    """How many positions the window takes at a stride of 1 on an axis of this size, or None if that is not known.

    The result is `size` plus a constant. `axis` is an index among the spatial axes.
    """
    rank, padding = len(kernel), node.attribute("auto_pad") or "NOTSET"
    pads, dilation = node.attribute("pads", [0] * 2 * rank), node.attribute("dilations", [1] * rank)[axis]
    if padding == "NOTSET":
        return as_axis(total(size, pads[axis], pads[rank + axis], dilation * (1 - kernel[axis])))
    return as_axis(total(size, 0 if "SAME" in padding else 1 - kernel[axis])) if dilation == 1 else None
