"""The receptive field of a model's convolutions and pools on an input, which decides how long that input must be."""

from dataclasses import dataclass

from normviz.graph.index import Node, Scope
from normviz.graph.inference.constant_folding import SIZE_READERS

_WINDOWED = {"Conv", "ConvInteger", "QLinearConv", "AveragePool", "MaxPool", "LpPool", "com.microsoft::FusedConv"}


@dataclass(frozen=True)
class Reach:
    """The stride and the receptive field of a tensor along one axis, in elements of an input of the model."""

    stride: float = 1
    """The distance in the input between two neighbouring elements of the tensor."""
    least: float = 1
    """The number of input elements that it takes to compute one element of the tensor."""

    def join(self, other: "Reach") -> "Reach":
        return Reach(max(self.stride, other.stride), max(self.least, other.least))


def reach_into(main: Scope, name: str) -> Reach:
    """The largest stride and receptive field of any tensor that is computed from the input `name`.

    Each window is measured along its last spatial axis.
    """
    found, most = {name: Reach()}, Reach()
    for node in main.nodes:
        operands = [found[each] for each in node.reads if each in found]
        if operands and node.op not in SIZE_READERS:
            reach = _after(node, max(operands, key=lambda each: each.stride))
            found |= dict.fromkeys(node.outputs, reach)
            most = most.join(reach)
    return most


def _after(node: Node, reach: Reach) -> Reach:
    """The reach of a node's result, given that of its operand.

    Two Convs of width 10 and stride 5 need 10 + 9·5 elements, and have a stride of 25.
    """
    stride = node.attribute("strides", [1])[-1]
    if node.op == "ConvTranspose":
        return Reach(reach.stride / stride, reach.least)
    if node.op in ("Resize", "Upsample", "DepthToSpace"):
        return Reach(reach.stride / 2, reach.least)
    if node.op == "STFT":
        stride, window = node.fact(1).uniform or 1, node.fact(3).uniform or (node.fact(2).shape or [1])[0]
    elif node.op in _WINDOWED:
        window = (node.attribute("kernel_shape") or node.fact(3 if node.op == "QLinearConv" else 1).shape or [1])[-1]
    else:
        return reach
    if not isinstance(window, int | float) or "SAME" in node.attribute("auto_pad", ""):
        window = 1
    pads = node.attribute("pads", [0, 0])
    extra = (window - 1) * node.attribute("dilations", [1])[-1] - pads[len(pads) // 2 - 1] - pads[-1]
    return Reach(reach.stride * stride, reach.least + max(extra, 0) * reach.stride)
