"""What the ops Conv and ConvTranspose compute: whether they pad, and their results in float64 NumPy."""

from collections.abc import Iterable

import numpy as np

from normviz.files.weights import Array
from normviz.graph.index import Node


def is_padded(conv: Node, kernel: Iterable[object]) -> bool:
    """Whether a Conv whose kernel has these sizes puts zeros around its input."""
    pads_by_itself = "SAME" in conv.attribute("auto_pad", "") and any(size != 1 for size in kernel)
    return pads_by_itself or any(conv.attribute("pads", ()))


def convolve(node: Node, x: Array, weight: Array, bias: Array | None = None) -> Array:
    """The result of a Conv with the channels first. It takes one matrix product for each place in the kernel."""
    batch, groups, kernel = len(x), node.attribute("group", 1), weight.shape[2:]
    strides, dilations = (np.array(node.attribute(name, [1] * len(kernel))) for name in ("strides", "dilations"))
    spans = dilations * (np.array(kernel) - 1) + 1
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *_pads(node, np.array(x.shape[2:]), spans, strides)])
    sizes = (padded.shape[2:] - spans) // strides + 1
    y = np.zeros((batch, groups, len(weight) // groups, sizes.prod()))
    by_place = np.moveaxis(weight.astype(np.float64).reshape(*weight.shape[:2], -1), -1, 0)
    for place, matrix in zip(np.ndindex(kernel), by_place, strict=True):
        starts = dilations * place
        window = padded[:, :, *map(slice, starts, starts + (sizes - 1) * strides + 1, strides)]
        y += matrix.reshape(groups, -1, weight.shape[1]) @ window.reshape(batch, groups, weight.shape[1], -1)
    y = y.reshape(batch, len(weight), *sizes)
    return y if bias is None else np.asarray(y + bias.reshape(-1, *[1] * len(kernel)))


def convolve_transposed(node: Node, x: Array, weight: Array, bias: Array | None = None) -> Array | None:
    """The result of a ConvTranspose. It is None if the node works out its own padding, on which opsets disagree."""
    if node.attribute("output_shape") or node.attribute("auto_pad", "").startswith("SAME"):
        return None
    batch, groups, kernel, sizes = len(x), node.attribute("group", 1), weight.shape[2:], np.array(x.shape[2:])
    strides, dilations = (np.array(node.attribute(name, [1] * len(kernel))) for name in ("strides", "dilations"))
    whole = strides * (sizes - 1) + dilations * (np.array(kernel) - 1) + 1 + node.attribute("output_padding", 0)
    y = np.zeros((batch, groups * weight.shape[1], *whole))
    grouped = x.astype(np.float64).reshape(batch, groups, len(weight) // groups, sizes.prod())
    for place in np.ndindex(kernel):
        matrix = weight[:, :, *place].astype(np.float64).reshape(groups, -1, weight.shape[1]).transpose(0, 2, 1)
        starts = dilations * place
        window = map(slice, starts, starts + (sizes - 1) * strides + 1, strides)
        y[:, :, *window] += (matrix @ grouped).reshape(*y.shape[:2], *sizes)
    pads = np.reshape(node.attribute("pads", [0] * 2 * len(kernel)), (2, -1))
    y = y[:, :, *map(slice, pads[0], whole - pads[1])]
    return y if bias is None else np.asarray(y + bias.reshape(-1, *[1] * len(kernel)))


def _pads(node: Node, sizes: Array, spans: Array, strides: Array) -> list[tuple[int, int]]:
    if (mode := node.attribute("auto_pad", "")).startswith("SAME"):
        totals = np.maximum((-(-sizes // strides) - 1) * strides + spans - sizes, 0)
        firsts = totals // 2 if mode == "SAME_UPPER" else totals - totals // 2
        return list(zip(firsts, totals - firsts, strict=True))
    pads = node.attribute("pads", [0] * 2 * len(sizes))
    return list(zip(pads[: len(sizes)], pads[len(sizes) :], strict=True))
