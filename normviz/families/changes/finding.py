"""The finding of the family `changes`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

from normviz.align import Changes
from normviz.align.axes import have_other_shapes
from normviz.align.mixing import removed_by, weight_bytes
from normviz.align.regions import Change
from normviz.graph.facts import FLOATS, type_name
from normviz.graph.index import Node
from normviz.graph.sizes import describe
from normviz.render import changes as wording
from normviz.render.change_details import details
from normviz.render.numbers import in_bytes
from normviz.rewrite.finding import Finding
from normviz.rewrite.lost_shapes import as_override
from normviz.rewrite.refusal import Refusal

KINDS = tuple(kind.value for kind in wording.ChangeKind)

NO_EFFECT, INTERFACE = "no-effect", "interface"
"""The codes of the refusals of a region on which no output depends, and of one that needs other inputs or outputs."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ChangedRegion(Finding):
    """Nodes of the first model in whose place the second has others. Nothing proves that those compute the same."""

    changes: Changes
    place: int
    """The region's index in the diff."""

    is_proved: ClassVar[bool] = False
    is_measured_alone: ClassVar[bool] = False

    @classmethod
    def at(cls, changes: Changes, place: int) -> Self:
        region, a = changes.regions[place], changes.pairing.a
        ends = [swap.node for swap in region.swaps] or region.before or changes.first.main.nodes[-1:]
        named = wording.main_node(region)
        anchor = named if named and named.scope is ends[-1].scope else ends[-1]
        reads = [link.first for swap in region.swaps for link in swap.reads]
        inputs = tuple(dict.fromkeys(name for _, name in sorted(reads, key=lambda each: not a.is_data(each))))
        removed = removed_by(region.swaps).nodes if region.swaps else region.before
        nodes = tuple(sorted(removed, key=lambda node: (node.scope.depth, node.order)))
        refusal = _refusal(changes, region, anchor)
        return cls(
            anchor=anchor,
            inputs=inputs or ("",),
            end=ends[-1],
            nodes=nodes,
            refusal=refusal,
            changes=changes,
            place=place,
        )

    @property
    def region(self) -> Change:
        return self.changes.regions[self.place]

    @cached_property
    def kind(self) -> str:
        return wording.kind_of(self.region).value

    @cached_property
    def particulars(self) -> str:
        return wording.gist(self.region)

    @cached_property
    def details(self) -> list[str]:
        return [f"{wording.summary(self.region)}.", *details(self.changes, self.region)]

    @cached_property
    def weight_bytes(self) -> tuple[int, int]:
        """The bytes of the weights that are removed if the region is taken alone, and of those that are added."""
        return weight_bytes(self.changes, self.region.swaps)

    @property
    def figures(self) -> Mapping[str, str]:
        return {"Opset": str(self.scope.opset), "Weights that differ": in_bytes(self.weight_bytes[0])}

    @property
    def last_nodes(self) -> list[Node]:
        return [swap.node for swap in self.region.swaps]

    @property
    def nodes_between(self) -> list[Node]:
        return list(self.nodes)


def _refusal(changes: Changes, region: Change, anchor: Node) -> Refusal | None:
    if not region.swaps and region.shared:
        reason = f"No node computes the output '{region.shared[0][0][1]}' in the first model, so none can be swapped."
        return Refusal(INTERFACE, anchor, reason)
    if not region.swaps:
        reason = "No output of the first model depends on this change, so there is nothing to take."
        return Refusal(NO_EFFECT, anchor, reason)
    for link in (link for swap in region.swaps for link in swap.gives if not link.decoder):
        types = set(link.types)
        has_other_type = len(types) > 1 and all(types) and not types <= FLOATS.keys()
        if has_other_type or have_other_shapes(link.first, link.second):
            facts = [scope.fact(name) for scope, name in (link.first, link.second)]
            old, new = (f"{type_name(each.dtype)} {describe(each.shape or ())}" for each in facts)
            reason = f"The output '{link.first[1]}' would change from {old} to {new}, and a mix keeps the interface."
            return Refusal(INTERFACE, anchor, reason)
    return _refusal_of_fixed_sizes(changes, anchor)


def _refusal_of_fixed_sizes(changes: Changes, anchor: Node) -> Refusal | None:
    """A refusal if the second model fixes a size that the first leaves open, since its nodes may rely on that size."""
    for own, other in changes.ends.inputs:
        old, new = changes.first.main.fact(own).shape or (), changes.second.main.fact(other).shape or ()
        if any(isinstance(b, int) and not isinstance(a, int) for a, b in zip(old, new, strict=False)):
            reason = (
                f"The second model takes '{own}' only as {describe(new)}, so its nodes may be wrong on other sizes. "
                f"Fix that size in the first model too, with shapes={{{own!r}: {as_override(new)}}}."
            )
            return Refusal(INTERFACE, anchor, reason, "shapes")
    return None
