"""Where in a model a NaN or an infinity comes from."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from normviz.graph.facts import OVERFLOWS_FLOAT16
from normviz.measure.running.runtime import Feeds, RunError, Runtime
from normviz.measure.running.session import Session, arithmetic_on
from normviz.measure.running.starting import CPU
from normviz.measure.running.subject import Subject
from normviz.measure.running.variants.arithmetic import Arithmetic
from normviz.measure.running.variants.watched import TABLE, Range, Watched


def watch(runtime: Runtime, subject: Subject, arithmetic: Arithmetic, samples: Iterable[Feeds]) -> list[Range]:
    """The range of each tensor over all samples, in graph order."""
    variant = Watched(subject, arithmetic)
    with Session.of_variant(runtime, subject, variant.whole()) as session:
        tables = [session.run(feeds)[TABLE] for feeds in samples]
    return list(variant.ranges(tables).values())


def is_spoilt(outputs: Feeds) -> bool:
    """Whether any has a NaN or is all infinite. Some infinities may be a mask."""
    floats = [array for array in outputs.values() if array.dtype.kind == "f" and array.size]
    return any(np.isnan(array).any() or np.isinf(array).all() for array in floats)


def describe(runtime: Runtime, subject: Subject, feeds: Feeds) -> str | None:
    """Such as "NaN at Div 'y'". None if it does not come about on the CPU."""
    try:
        ranges = watch(runtime, subject, arithmetic_on(CPU, subject), [feeds])
    except RunError:
        return None
    limit = OVERFLOWS_FLOAT16 if subject.has_16_bits else math.inf
    nan, infinity = origin_of_nan(ranges), origin_of_infinity(ranges, limit)
    if (origin := nan or infinity) is None:
        return None
    return f"{'NaN' if nan else 'infinity'} at {origin.node or repr(origin.place[1])}"


def origin_of_nan(ranges: Sequence[Range]) -> Range | None:
    return _origin(ranges, lambda each: each.has_nan)


def origin_of_infinity(ranges: Sequence[Range], limit: float) -> Range | None:
    """`limit` is the magnitude from which rounding gives infinity."""
    return _origin(ranges, lambda each: each.peak >= limit)


def _origin(ranges: Sequence[Range], has_it: Callable[[Range], bool]) -> Range | None:
    """The first tensor that has it, and from which it reaches an output. One that is masked on the way is harmless."""
    reaching = {each for each in ranges if each.is_output and has_it(each)}
    for each in reversed(ranges):
        if each in reaching:
            reaching.update(filter(has_it, each.operands))
    return next((each for each in ranges if each in reaching), None)
