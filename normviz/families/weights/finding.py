"""The finding of the family `weights`."""

from collections.abc import Mapping
from dataclasses import dataclass

from normviz.families.weights.merge import Merge
from normviz.families.weights.scaling import BATCH_NORM, is_per_channel
from normviz.files.weights import Array
from normviz.graph.index import Node
from normviz.rewrite.finding import Finding

CHANNEL_SCALE = "ChannelScale"
"""The kind of a scale for each channel without a shift, such as a vision transformer's LayerScale."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ScaledLayer(Finding):
    """A layer beside a BatchNorm, or beside another scale for each channel. The anchor is the node that scales."""

    merge: Merge | None = None
    """The layer and its scalings. A look-alike has none."""

    @property
    def kind(self) -> str:
        """The kind BatchNormalization or ChannelScale. A scale with a shift counts as a frozen BatchNorm."""
        own = [node for node in self._own_side if is_per_channel(node)]
        shifts = any(node.op == "Sub" or (node.op == "Add" and node.order > self.anchor.order) for node in own)
        return BATCH_NORM if self.anchor.op == BATCH_NORM or shifts else CHANNEL_SCALE

    @property
    def particulars(self) -> str:
        if self.merge is None:
            return ""
        before, after = self.merge.before.scales, self.merge.after.scales
        place = "around" if before and after else "after" if after else "before"
        return f"{place} {self.merge.layer.node.op}"

    @property
    def norm_nodes(self) -> tuple[Node, ...]:
        return tuple(filter(is_per_channel, self._own_side)) if self.kind == BATCH_NORM else ()

    def reference(self, feeds: Mapping[str, Array]) -> Array | None:
        return self.merge.on(feeds[self.x]) if self.merge else None

    @property
    def _own_side(self) -> tuple[Node, ...]:
        """The nodes on the anchor's side of the layer."""
        if self.merge is None:
            return self.nodes
        return self.merge.after.nodes if self.anchor in self.merge.after.nodes else self.merge.before.nodes
