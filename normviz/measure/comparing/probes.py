"""The kinds of input on which one form is compared with its chain."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from normviz.files.weights import Array
from normviz.graph.facts import FLOATS
from normviz.measure.comparing.excerpt import Excerpt
from normviz.measure.inputs.boundaries import LARGE, boundaries, drawn_from
from normviz.measure.running.runtime import Feeds, RunError

MEANS = (1, 10, 100, 1000)
"""The means of the inputs with which a form is tried far from zero. Their standard deviation is 1."""
TELLING_MEAN = 100
"""A mean that is far enough from zero to expose a one-pass variance, and that real activations can reach."""

_TINY = 1e-3
"""A standard deviation that is small enough for an epsilon to matter."""


class Case(NamedTuple):
    """One set of inputs on which a form is compared with its chain. If it `decides`, the verdict depends on it."""

    name: str
    feeds: Feeds
    decides: bool
    mean: int | None = None
    is_real: bool = False
    is_optional: bool = False
    """Whether the case is left out if the original fails on it."""
    may_refute: bool = False
    """Whether the case decides the verdict after all if the original is accurate on it and the form is far off."""


def cases(part: Excerpt, real: Sequence[Feeds], seed: int, *, like_real: bool, extreme: bool) -> Iterator[Case]:
    """Yield the inputs on which to compare a form with its chain: random ones, and the real activations in `real`.

    `like_real` takes the sizes from the real activations. `extreme` adds the inputs that only give warnings.
    """
    rng = np.random.default_rng(seed)
    is_unproved = part.form.trust == "measured"
    # Nothing is known of the nodes of an unproved form: they may take indices, or sizes that must agree.
    keeps_real = bool(real) and (is_unproved or part.form.finding.has_related_inputs)
    single = real[0] if real and (like_real or keeps_real) else part.random_inputs(rng, batch=1)
    double = single if keeps_real else part.random_inputs(rng, batch=2)
    noise, is_float = rng.standard_normal(single[part.data].shape), single[part.data].dtype.kind not in "iu"
    if is_float or not keeps_real:
        yield Case("ordinary", _having(part, single, noise if is_float else abs(noise) * 30), decides=True, mean=0)
    for number, feeds in enumerate(real, 1):
        yield Case(f"real activations {number}" if real[1:] else "real activations", feeds, decides=True, is_real=True)
    if keeps_real:
        yield from _at_other_sizes(part, single, rng)
    if not is_float:
        return
    yield Case("tiny", _scaled(part, double, _TINY), decides=True)
    if is_unproved:
        yield from _refuting(part, single, rng)
    elif extreme:
        yield Case("large", _scaled(part, double, LARGE), decides=False)
    if extreme:
        yield from _far_from_zero(part, single, noise)


def _having(part: Excerpt, feeds: Feeds, values: Array) -> Feeds:
    """The feeds with `values` in the place of the excerpt's data input."""
    return {**feeds, part.data: np.asarray(values).astype(feeds[part.data].dtype)}


def _far_from_zero(part: Excerpt, feeds: Feeds, noise: Array) -> Iterator[Case]:
    for mean in MEANS:
        yield Case(f"mean {mean}", _having(part, feeds, noise + mean), decides=False, mean=mean)
    yield Case("constant", _having(part, feeds, noise * 0 + 0.7), decides=False)


def _at_other_sizes(part: Excerpt, real: Feeds, rng: np.random.Generator) -> Iterator[Case]:
    """Yield a case with a batch of 3, if its shapes differ from those of the real activations.

    An unproved form may hold only for a batch of 1, which is what the real activations often have.
    """
    with suppress(RunError):
        feeds = part.random_inputs(rng, batch=3)
        if any(array.shape != real[name].shape for name, array in feeds.items()):
            yield Case("resized", feeds, decides=True, is_optional=True)


def _refuting(part: Excerpt, feeds: Feeds, rng: np.random.Generator) -> Iterator[Case]:
    """Yield cases of large values and of boundary values, on which a form that is not proved may turn out wrong."""
    facts = part.free.items()
    varied = [name for name, fact in facts if fact.is_data and not fact.from_weights and fact.dtype in FLOATS]
    large, boundary = dict(feeds), dict(feeds)
    numbers = boundaries([*part.before.main.nodes, *part.after.main.nodes])
    for name in varied:
        shape, dtype = feeds[name].shape, feeds[name].dtype
        large[name] = np.asarray(LARGE * rng.standard_normal(shape)).astype(dtype)
        boundary[name] = drawn_from(numbers, shape, dtype, rng)
    yield Case("large", large, decides=False, is_optional=True, may_refute=True)
    yield Case("boundary", boundary, decides=False, is_optional=True, may_refute=True)


def _scaled(part: Excerpt, feeds: Feeds, factor: float) -> Feeds:
    """The feeds with the data multiplied by `factor`. Inputs that are added to the data are scaled with it."""
    names = [name for name in part.form.data_inputs if name in feeds]
    return {
        **feeds,
        **{name: np.asarray(feeds[name].astype(np.float64) * factor).astype(feeds[name].dtype) for name in names},
    }
