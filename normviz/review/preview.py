"""Find the first matches of a large model from its first nodes alone, to show while the rest is read.

A later node can still rule a form out, so nothing is decided or measured on a preview.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import onnx

from normviz.errors import NormvizError
from normviz.files.source import Model
from normviz.graph.index import expanded_sizes, mentioned
from normviz.graph.inference import ShapeOverrides
from normviz.graph.loaded import LoadedModel
from normviz.review.plan import Plan
from normviz.rewrite.family import Family, findings_of
from normviz.rewrite.finding import Finding
from normviz.targets.target import Target

QUICK = 1500
"""The number of nodes that can be read in a moment. A model with no more needs no preview."""

_FIRST, _GROWTH = 400, 8
_NEAR_THE_CUT = 100
"""A preview lists no chain that ends within this many nodes of its cut, since the chain may go on behind that."""


def is_quick(model: Model) -> bool:
    return _nodes_within(model, QUICK) == len(model.proto.graph.node)


def previews(
    model: Model, families: Sequence[Family], target: Target, max_opset: int | None, shapes: ShapeOverrides | None
) -> Iterator[Plan]:
    """Yield the plans of ever longer beginnings of the model, which together take a fraction of the whole's time.

    There is always at least one plan. It is empty if the first nodes are no valid model by themselves, as when they are
    out of order. Only the default families are looked for, since others may have to read weights.
    """
    budget, total = _FIRST, len(model.proto.graph.node)
    while 3 * (count := _nodes_within(model, budget)) < total or budget == _FIRST:
        early = [_up_to(family, count - _NEAR_THE_CUT) for family in families if family.is_default]
        try:
            plan = Plan(LoadedModel(_beginning(model, count), shapes), early, target, max_opset)
        except NormvizError:
            if budget == _FIRST:
                yield Plan(LoadedModel(_beginning(model, 0)), (), target, max_opset)
            return
        yield plan
        budget *= _GROWTH


def _up_to(family: Family, last: int) -> Family:
    """The family without its findings in the main graph that end at this node or later."""

    def find(loaded: LoadedModel) -> list[Finding]:
        return [each for each in findings_of(loaded, family) if each.scope is not loaded.main or each.end.index < last]

    return replace(family, find=find)


def _nodes_within(model: Model, budget: int) -> int:
    """How many of the main graph's first nodes fit in a budget of nodes, counting their bodies and called functions."""
    with suppress(NormvizError):  # Opening the model will say what is wrong.
        for count, size in enumerate(expanded_sizes(model.proto)):
            if (budget := budget - size) < 0:
                return count
    return len(model.proto.graph.node)


def _beginning(model: Model, count: int) -> Model:
    """A model of the first `count` nodes. Its outputs are their tensors that later nodes read or the model returns."""
    whole, first = model.proto.graph, model.proto.graph.node[:count]
    needed = set(mentioned(first))
    later = {*mentioned(islice(whole.node, count, None)), *(value.name for value in whole.output)}
    written = [name for node in first for name in node.output]
    weights = {tensor.name for tensor in whole.initializer}
    graph = onnx.GraphProto(
        name=whole.name,
        node=first,
        input=[value for value in whole.input if value.name in needed or value.name not in weights],
        output=[onnx.ValueInfoProto(name=name) for name in written if name and name in later],
        initializer=[tensor for tensor in whole.initializer if tensor.name in needed],
        sparse_initializer=whole.sparse_initializer,
        value_info=[value for value in whole.value_info if value.name in needed],
    )
    proto = model.proto
    part = onnx.ModelProto(
        ir_version=proto.ir_version, opset_import=proto.opset_import, functions=proto.functions, graph=graph
    )
    return Model(part, model.weights, model.path)
