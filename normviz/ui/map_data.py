"""The data behind the inspector's Model view: the model's outline, and the search for its modules and norms."""

import math
from collections import defaultdict
from functools import cached_property, lru_cache

from normviz.families.norms.census import census
from normviz.files.weights import byte_size
from normviz.graph.index import Node
from normviz.graph.outline import Outline
from normviz.graph.outline.part import Part
from normviz.render.overview import norm_label
from normviz.review.overview import Overview, overview_of
from normviz.review.plan import Plan

_MAX_MODULES, _MAX_NORMS, _MAX_RANK = 10, 500, 6


class MapData:
    """The data of the Model view that no decision changes, such as the outline and the sizes of the weights."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        proofs_first = sorted(
            (each for each in plan.by_id.values() if each.finding.is_local),
            key=lambda each: (bool(each.finding.refusal), not each.finding.is_proved),
        )
        self.outline = Outline(plan.rewriter.main, {each.id: each.finding.nodes for each in proofs_first})

    @cached_property
    def overview(self) -> Overview:
        return overview_of(self._plan)

    @cached_property
    def weight_bytes(self) -> dict[Node, int]:
        """The bytes of the weights that each node reads.

        A weight that several nodes read counts for the first. Tensors as small as a shape or a scalar do not count.
        """
        sizes, seen = dict[Node, int](), set()
        for node in self.outline.main.walk():
            for name in (name for name in node.inputs if name and (node.scope.home(name), name) not in seen):
                seen.add((node.scope.home(name), name))
                if (tensor := node.scope.stored(name)) and math.prod(tensor.dims) > _MAX_RANK:
                    sizes[node] = sizes.get(node, 0) + byte_size(tensor)
        return sizes

    def modules_like(self, text: str) -> list[Part]:
        """The modules whose paths match the text at their end, outermost first. The text may use dots or slashes."""
        wanted = _dotted(text)
        found = [(path, part) for part, path in self._paths.items() if _ends_in(path, wanted, part)]
        found.sort(key=lambda each: (not each[0].endswith(wanted), each[1].sort in ("repeat", "range"), len(each[0])))
        return [part for _, part in found[:_MAX_MODULES]]

    def norms_called(self, label: str) -> list[Node]:
        """The last node of each norm that the model's overview counts under this label."""
        return [max(nodes, key=lambda node: node.order) for nodes in self._norms.get(label, [])[:_MAX_NORMS]]

    @cached_property
    def _norms(self) -> dict[str, list[tuple[Node, ...]]]:
        by_label = defaultdict(list)
        for norm in census(self._plan.rewriter.loaded):
            by_label[norm_label(norm.kind, norm.sort)].append(norm.nodes)
        return by_label

    @cached_property
    def _paths(self) -> dict[Part, str]:
        return {part: _dotted(part.path) for part in self.outline.parts if part.is_named}


@lru_cache(maxsize=2)
def map_data_of(plan: Plan) -> MapData:
    return MapData(plan)


def _dotted(path: str) -> str:
    return ".".join(filter(None, (word.strip() for word in path.casefold().split("/"))))


def _ends_in(path: str, wanted: str, part: Part) -> bool:
    """Whether the text occurs in the path and reaches into its last module."""
    start = path.rfind(wanted)
    return bool(wanted) and start >= 0 and start + len(wanted) > len(path) - len(_dotted(part.title))
