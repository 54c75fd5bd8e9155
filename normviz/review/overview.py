"""The public `Overview`, which sums up a whole model."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

from normviz.families.norms.census import census
from normviz.files.weights import tensors
from normviz.graph.facts import Fact, type_name
from normviz.graph.index import Node, Scope
from normviz.graph.sizes import Size, sources
from normviz.printable import printable
from normviz.render import overview
from normviz.render.markup import join, styled, tag
from normviz.render.overview import InputOrOutput, ListedNorm, OverviewData
from normviz.review.plain_data import plain_data
from normviz.review.plan import Plan
from normviz.rewrite.finding import Finding

_MADE_UP = re.compile(r"^(.*_dim_\d+|unk__\d+)$")
"""The names that exporters give to sizes which they could not follow."""


@dataclass(frozen=True, repr=False)
class Overview(OverviewData):
    """The inputs, outputs, ops, weights and norms of a model as it was exported. Get one from `Review.overview`."""

    def to_dict(self) -> dict[str, Any]:
        return dict(plain_data(self))

    def __repr__(self) -> str:
        return printable(self.name, *(f"  {line}" for line in overview.lines(self)))

    def _repr_html_(self) -> str:
        return styled(join([tag("h3", self.name), overview.html(self)]))


def overview_of(plan: Plan) -> Overview:
    rewriter, main, proto = plan.rewriter, plan.rewriter.main, plan.rewriter.model.proto
    nodes = [node for node in main.walk() if not node.callee]
    stored = list(tensors(proto))
    return Overview(
        rewriter.model.name,
        f"{proto.producer_name} {proto.producer_version}".strip(),
        main.opsets_of(nodes),
        [_input(name, main.fact(name)) for name in main.required],
        [_output(main, name) for name in main.outputs],
        dict(Counter(node.op for node in nodes).most_common()),
        sum(math.prod(tensor.dims) for tensor in stored),
        rewriter.loaded.weight_bytes,
        [
            ListedNorm(kind, sort, [node.name for node in own], _id_of(plan, finding, own))
            for kind, sort, own, finding in census(rewriter.loaded)
        ],
    )


def _id_of(plan: Plan, finding: Finding | None, nodes: Sequence[Node]) -> str | None:
    """The id of a norm's match. A norm that is no finding of its own, such as a BatchNorm, may lie in another's."""
    choices = plan.by_finding.get(finding) if finding else plan.containing(nodes[0])
    return choices.id if choices else None


def _output(main: Scope, name: str) -> InputOrOutput:
    """The type and shape of a model output. A size is the declared one unless it follows from the inputs."""
    inferred, dims = main.fact(name), main.declarations[name].type.tensor_type.shape.dim
    declared: list[int | str] = [dim.dim_value or _MADE_UP.sub("", dim.dim_param) or "?" for dim in dims]
    if inferred.shape is None:
        return InputOrOutput(name, type_name(inferred.dtype), declared or None)
    shape = [
        _plain(size) if main.size_sources.keys().isdisjoint(sources([size])) else fallback
        for size, fallback in zip(inferred.shape, chain(declared, repeat("?")), strict=False)
    ]
    return InputOrOutput(name, type_name(inferred.dtype), shape)


def _input(name: str, fact: Fact) -> InputOrOutput:
    return InputOrOutput(name, type_name(fact.dtype), None if fact.shape is None else list(map(_plain, fact.shape)))


def _plain(size: Size) -> int | str:
    return size if isinstance(size, int) else str(size)
