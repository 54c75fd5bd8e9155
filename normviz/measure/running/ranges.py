"""Measure the range of each tensor in a run, and find from the ranges where a NaN begins and which nodes never ran."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from normviz.graph.facts import FLOATS, OVERFLOWS_FLOAT16
from normviz.graph.index import Node, Scope
from normviz.graph.inference import taken_branch
from normviz.graph.inference.constant_folding import CASTS, RESHAPES
from normviz.measure.running.model_run import ModelRun
from normviz.measure.running.runtime import Feeds, RunError
from normviz.measure.running.session import Session
from normviz.measure.running.subject import Subject
from normviz.measure.running.variants.watched import TABLE, Range, Watched

_MOVING = {*RESHAPES, *CASTS, "Concat", "Expand", "Gather", "Slice", "Split", "Transpose"}


def watch(model: ModelRun, samples: Iterable[Feeds]) -> list[Range]:
    """Run the model, and return the range of each float tensor over all samples, in graph order."""
    variant = Watched(model.subject, model.run)
    with Session(model.runtime, model.subject, model.run, variant.whole()) as session:
        tables = [session.run(feeds)[TABLE] for feeds in samples]
    return list(variant.ranges(tables).values())


def unreached(subject: Subject, ranges: Sequence[Range]) -> Iterator[Node]:
    """The nodes that could compute floats and did not: in a branch that was not taken, or on an empty tensor."""
    reached = {each.node for each in ranges}
    for node in _live(subject.main):
        computes = node.result.dtype in FLOATS and node.result.is_data and node.op not in _MOVING and not node.inner
        if computes and node not in reached:
            yield node


def _live(scope: Scope) -> Iterator[Node]:
    for node in (node for node in scope.nodes if node not in scope.dead):
        yield node
        taken = taken_branch(node)
        for inner in [taken] if taken else node.inner:
            yield from _live(inner)


def is_spoilt(outputs: Feeds) -> bool:
    """Whether any output has a NaN or is wholly infinite. An output with only some infinities may be a mask."""
    floats = [array for array in outputs.values() if array.dtype.kind == "f" and array.size]
    return any(np.isnan(array).any() or np.isinf(array).all() for array in floats)


def first_not_finite(model: ModelRun, feeds: Feeds) -> str | None:
    """Say where the NaN or infinity in the outputs begins, as in "NaN at Div 'y'", or return None if there is none."""
    try:
        ranges = watch(model, [feeds])
    except RunError:
        return None
    limit = OVERFLOWS_FLOAT16 if model.subject.has_16_bits else math.inf
    nan, infinity = origin_of_nan(ranges), origin_of_infinity(ranges, limit)
    if (origin := nan or infinity) is None:
        return None
    return f"{'NaN' if nan else 'infinity'} at {origin.node or repr(origin.place[1])}"


def origin_of_nan(ranges: Sequence[Range]) -> Range | None:
    return _origin(ranges, lambda each: each.has_nan)


def origin_of_infinity(ranges: Sequence[Range], limit: float) -> Range | None:
    """The first tensor from which an overflow reaches an output. A magnitude of `limit` or more rounds to infinity."""
    return _origin(ranges, lambda each: each.peak >= limit)


def _origin(ranges: Sequence[Range], has_it: Callable[[Range], bool]) -> Range | None:
    """The first tensor for which `has_it` holds, and from which that property spreads to an output.

    A NaN or infinity that is masked on the way is harmless.
    """
    reaching = {each for each in ranges if each.is_output and has_it(each)}
    for each in reversed(ranges):
        if each in reaching:
            reaching.update(filter(has_it, each.operands))
    return next((each for each in ranges if each in reaching), None)
