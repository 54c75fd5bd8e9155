"""Fill a decoder's cache with what the model itself writes there.

On a cache of random numbers a language model magnifies rounding a hundred times more than it does in use.
"""

from collections.abc import Container, Iterable, Iterator, Mapping

import numpy as np

from normviz.files.weights import Array
from normviz.graph.facts import FLOATS
from normviz.graph.index import Node, Scope
from normviz.graph.layout import origin
from normviz.measure.running.runtime import Feeds


def cache_of(main: Scope, inputs: Iterable[str]) -> dict[str, str]:
    """For each of these inputs that is a decoder's cache, the output that holds the cache for the next step."""
    floats = [name for name in inputs if main.fact(name).dtype in FLOATS]
    pasts = [name for name in floats if "past" in name.lower()]
    presents = [name for name in main.outputs if "present" in name.lower()]
    if pasts and len(pasts) == len(presents):
        return dict(zip(pasts, presents, strict=True))
    joins = {name: main.producers.get(origin(main, name)) for name in main.outputs}
    return {node.input(0): name for name, node in joins.items() if node and _extends_a_cache(node, floats)}


def _extends_a_cache(node: Node, inputs: Container[str]) -> bool:
    """Whether the node appends to one of these inputs, along a dynamic axis of a tensor that has heads."""
    if node.op != "Concat" or node.input(0) not in inputs or node.fact(0).rank != 4:
        return False
    return not isinstance((node.fact(0).shape or ())[node.attribute("axis")], int)


def continued(feeds: Feeds, cache: Mapping[str, str], outputs: Feeds) -> Iterator[tuple[str, Array]]:
    """Yield a value for each cache input: the output that continues it, cut short or repeated to the input's shape."""
    for name, output in cache.items():
        like, present = feeds[name], outputs.get(output)
        if present is not None and present.ndim == like.ndim and present.size and np.isfinite(present).all():
            indices = [np.arange(wanted) % size for wanted, size in zip(like.shape, present.shape, strict=True)]
            yield name, np.asarray(present[np.ix_(*indices)], like.dtype)
