"""The places at which activations are too large or too small for float16, and the power of two that moves each."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from normviz.graph.auxiliary import is_layer
from normviz.graph.facts import LEAST_NORMAL_FLOAT16, MAX_FLOAT16, OVERFLOWS_FLOAT16
from normviz.graph.index import Node
from normviz.graph.naming import recorded_path
from normviz.graph.passes.float16.rescaling import counterpart
from normviz.graph.passes.float16.streams import SeesTheScaleError, Stream, stream_through
from normviz.measure.converting.place import Place, Problem
from normviz.measure.converting.ranged import RangedModel
from normviz.measure.float16 import cautions
from normviz.measure.float16.margin import MARGIN, role_of
from normviz.measure.inputs.tables import stored_table
from normviz.measure.inputs.uses import MOVING
from normviz.measure.running.variants.watched import Range

_LEAST_PEAK = 32 * LEAST_NORMAL_FLOAT16
"""The least peak at which a tensor's ordinary values, which lie well below that peak, still have all their digits."""
_SLACK = 4
"""By how many powers of two a rescaled tensor may stay below `_LEAST_PEAK`. A measurement shows if that does harm."""
_MOST_POWER = 24
"""The largest exponent, up or down, of the power of two by which a stream is rescaled."""
GROWING_FAST = ("Exp", "Sinh", "Cosh")
"""The ops whose result grows exponentially, so that a slightly larger input may overflow it."""
_AS_LARGE = {"Add", "Sub", "Sum", "ReduceSum", "ReduceMean", "CumSum", *MOVING}
"""The ops whose result may be as large as an operand, and so overflows if an exponential that they read does."""


def overflows(model: RangedModel, kept: Collection[Node]) -> list[Place]:
    """The places at which a tensor would overflow on inputs that make it `MARGIN` times as large as these did.

    The same tensors of the model's other layers count as just as large. `kept` has nodes that stay in float32 anyway.
    """
    sums = dict(cautions.long_sums(model.ranges, set(model.ranges)))
    reach = {each: _reach(model, each) for each in model.ranges if not each.is_fixed and not model.saturates(each)}
    reach |= {each: math.inf for each in _exponentials(model) if each in reach}
    large = {each: peak for each, peak in reach.items() if peak * MARGIN >= OVERFLOWS_FLOAT16}
    large = _with_like_layers(model, large, reach) | {each: sums[each.node] for each in reach if each.node in sums}
    return list(_places(model, Problem.OVERFLOW, large, kept))


def underflows(model: RangedModel, kept: Collection[Node]) -> list[Place]:
    """The places at which a whole tensor is so small that it loses digits. Only a run can tell if that does harm."""
    peaks = {each: model.peak(each) for each in model.ranges if not each.is_fixed}
    small = {each: peak for each, peak in peaks.items() if 0 < peak < _LEAST_PEAK / 2}
    return list(_places(model, Problem.UNDERFLOW, small, kept))


def _reach(model: RangedModel, each: Range) -> float:
    """The magnitude by which a tensor's risk of overflow is judged. That is its measured peak, with two exceptions.

    Rows of a stored table cannot grow, so they count only if they overflow already. A sum over a dynamic axis can grow
    without limit, so it counts as infinite.
    """
    peak = model.peak(each)
    if each.node and stored_table(each.node):
        return peak if peak >= OVERFLOWS_FLOAT16 else 0
    return math.inf if each.node and cautions.sums_a_dynamic_axis(each.node) else peak


def _exponentials(model: RangedModel) -> set[Range]:
    """The results of each Exp that would overflow if its operand grew by the margin, and the sums of those."""
    found: set[Range] = set()
    for each in (each for each in model.ranges if each.node and not each.is_fixed):
        assert each.node
        is_steep = each.node.op in GROWING_FAST and model.peak(each) > MAX_FLOAT16 ** (1 / MARGIN)
        if is_steep or (each.node.op in _AS_LARGE and not found.isdisjoint(each.operands)):
            found.add(each)
    return found


def _with_like_layers(model: RangedModel, large: Mapping[Range, float], among: Collection[Range]) -> dict[Range, float]:
    """The tensors `large` and their counterparts in the other layers, each with the largest magnitude of its group."""
    seen: Counter[Hashable] = Counter()
    alike: dict[Hashable, list[Range]] = defaultdict(list)
    for each in (each for each in model.ranges if each.node and each.is_computed and not each.is_fixed):
        assert each.node
        origin = model.folded.origin_of(each.node)
        seen[module := (each.node.op, *recorded_path(origin))] += 1
        if (role := role_of(origin)) and each in among:
            alike[role, each.node.op, seen[module]].append(each)
    found = dict(large)
    for group in alike.values():
        if peak := max(large.get(each, 0) for each in group):
            found |= dict.fromkeys(group, peak)
    return found


def _places(
    model: RangedModel, problem: Problem, outside: Mapping[Range, float], kept: Collection[Node]
) -> Iterator[Place]:
    """Group the tensors `outside` float16's range into places, the worst first.

    One place holds the tensors that rescaling one stream brings into range, or else those that share nodes.
    """
    left = {each: None for each in model.ranges if each in outside}
    left = {each: None for each in left if not set(model.origins(model.around(each))) <= set(kept)}
    sign = -1 if problem is Problem.OVERFLOW else 1
    for first in sorted(left, key=lambda each: (sign * outside[each], sign * model.peak(each))):
        if first not in left:
            continue
        at, output = _in_the_original(model, first)
        members, power = _rescaled(model, at, output, {each: outside[each] for each in left})
        if first not in members:
            members, power = _connected(model, first, left), 0
        nodes = model.origins(node for each in members for node in model.around(each))
        yield replace(model.place(problem, at, nodes, model.peak(first)), power=power, output=output)
        left = {each: None for each in left if each not in members}


def _in_the_original(model: RangedModel, each: Range) -> tuple[Node, int]:
    """The node of the original that gives a tensor, or that first reads it, and the position of that output."""
    name, origin = each.place[1], model.folded.origin_of(each.node or model.readers(each)[0])
    node = origin.scope.producers.get(name, origin)
    return node, node.outputs.index(name) if name in node.outputs else 0


def _connected(model: RangedModel, first: Range, among: Collection[Range]) -> list[Range]:
    found, nodes = [first], model.around(first)
    while more := [each for each in among if each not in found and not nodes.isdisjoint(model.around(each))]:
        found += more
        nodes.update(node for each in more for node in model.around(each))
    return found


def _rescaled(model: RangedModel, at: Node, output: int, outside: Mapping[Range, float]) -> tuple[list[Range], int]:
    """The tensors among `outside` that lie in the stream through an output of `at`, and the power that rescales it.

    The list is empty and the power 0 if there is no such stream, or if no power brings it into range.
    """
    with suppress(SeesTheScaleError):
        stream = counterpart(model.folded, stream_through(at, at.outputs[output]))
        own = [each for name in stream.tensors if (each := model.by_place.get((stream.scope, name)))]
        if power := _power(model, stream, [outside.get(each, model.peak(each)) for each in own]):
            return [each for each in own if each in outside], power
    return [], 0


def _power(model: RangedModel, stream: Stream, peaks: Collection[float]) -> int:
    """The exponent of the power of two that centres a stream in float16's range, or 0 if none brings it into range.

    The largest tensor must stay `MARGIN` times below the limit, and the smallest tensor or matrix must keep its digits.
    A layer that reads the stream gets the inverse factor, so its weight limits the power from the other side.
    """
    if not 0 < max(peaks, default=0) < math.inf:
        return 0
    magnitudes = [(peak, 1) for peak in peaks]
    for (node, position), degree in stream.operands.items():
        weight = model.by_place.get((node.scope.home(node.input(position)), node.input(position)))
        if weight and weight.is_fixed and is_layer(node) and position < 2:
            magnitudes.append((model.peak(weight), degree))
    bounds = [
        sorted(math.log2(end / peak) / degree for end in (_LEAST_PEAK, MAX_FLOAT16))
        for peak, degree in magnitudes
        if peak
    ]
    lowest, highest = max(low for low, _ in bounds), min(high for _, high in bounds)
    safe = math.floor(math.log2(MAX_FLOAT16 / MARGIN / max(peaks)))
    power = min(round((lowest + highest) / 2), safe)
    return power if lowest - _SLACK <= power <= highest and abs(power) <= _MOST_POWER else 0
