"""Fill a decoder's cache with what the model itself writes there.

On a cache of random numbers a language model magnifies rounding a hundred times more than it does in use.
"""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from normviz.files.weights import Array
from normviz.graph.facts import FLOATS
from normviz.graph.index import Scope
from normviz.measure.running.runtime import Feeds


def cache_of(main: Scope, inputs: Iterable[str]) -> dict[str, str]:
    """For each of these inputs that is a cache, the output that continues it."""
    pasts = [name for name in inputs if "past" in name.lower() and main.fact(name).dtype in FLOATS]
    presents = [name for name in main.outputs if "present" in name.lower()]
    return dict(zip(pasts, presents, strict=True)) if len(pasts) == len(presents) else {}


def continued(feeds: Feeds, cache: Mapping[str, str], outputs: Feeds) -> Iterator[tuple[str, Array]]:
    """Yield a value for each cache input: the output that continues it, cut short or repeated to the input's shape."""
    for name, output in cache.items():
        like, present = feeds[name], outputs.get(output)
        if present is not None and present.ndim == like.ndim and present.size and np.isfinite(present).all():
            indices = [np.arange(wanted) % size for wanted, size in zip(like.shape, present.shape, strict=True)]
            yield name, np.asarray(present[np.ix_(*indices)], like.dtype)
