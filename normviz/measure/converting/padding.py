"""Find out whether an ordinary padded batch masks whole rows of an attention.

In such a row, adding the mask value rounds every score away in float32, but not in float16. So the outputs would
differ.
"""

from collections.abc import Iterable

import numpy as np

from normviz.graph.index import Node
from normviz.graph.masks import LEAST_MASK, Masks, takes_a_mask
from normviz.measure.inputs.cache import cache_of
from normviz.measure.inputs.samples import Sample
from normviz.measure.inputs.variations import Style
from normviz.measure.running.model_run import ModelRun

_MOST_SHAPES = 3
"""How many masks of different shapes are computed. Layers share their masks, so an encoder-decoder has three."""


def masks_whole_rows(model: ModelRun, masks: Masks, samples: Iterable[Sample]) -> bool:
    """Whether any of the samples that are padded on one side masks a whole row of an attention.

    That is assumed for an attention in a nested graph, whose mask cannot be fetched. It is also assumed for a decoder
    with a cache, since only its first step has such rows, and the samples may not include one.
    """
    padded = [each for each in samples if each.style in (Style.PADDED, Style.LEFT_PADDED)]
    if not any(each.style is Style.LEFT_PADDED for each in padded):  # No input is a mask.
        return False
    ends = [(node, name) for node in model.main.walk() for name in node.inputs if _ends_a_mask(masks, node, name)]
    if cache_of(model.main, model.main.required) or any(node.scope is not model.main for node, _ in ends):
        return True
    by_shape = {str(model.main.fact(name).shape): name for _, name in reversed(ends)}
    names = [name for name in dict.fromkeys(name for _, name in ends) if name in by_shape.values()][:_MOST_SHAPES]
    tensors = (array for each in padded for array in model.tensors(names, each.feeds).values())
    highest = (np.atleast_1d(array).max(axis=-1, initial=-np.inf) for array in tensors)
    return any((np.isfinite(rows) & (rows <= -LEAST_MASK)).any() for rows in highest)


def _ends_a_mask(masks: Masks, node: Node, name: str) -> bool:
    is_carrier = (node.scope, name) in masks.carriers and node.scope.fact(name).is_data
    return is_carrier and (takes_a_mask(node, name) or node.op == "ReduceMax")
