"""Search a model for attentions and rotary embeddings."""

from collections.abc import Callable, Iterator
from functools import partial

from normviz.families import norms, weights
from normviz.families.attention.dot_product.mask_values import MaskReader
from normviz.families.attention.dot_product.search import recognize_attention
from normviz.families.attention.rotary.search import recognize_rotary
from normviz.families.attention.rotary.tables import Columns
from normviz.families.attention.vendor_ops import recognize_vendor_op
from normviz.graph.index import Node
from normviz.graph.loaded import LoadedModel
from normviz.rewrite.family import chains_of
from normviz.rewrite.finding import Finding


def search(loaded: LoadedModel) -> Iterator[Finding]:
    """Yield the rotary embeddings, the attentions and ONNX Runtime's own ops for them, in that order.

    A norm or a scaled layer may end in a Mul or a Transpose that an attention could include too. Such a node is left to
    the other family.
    """
    others = chains_of(loaded, [norms.FAMILY, weights.FAMILY])
    taken = {node for finding in others if not finding.refusal for node in finding.nodes}
    recognizers: list[Callable[[Node], Finding | None]] = [
        partial(recognize_rotary, columns=Columns(loaded.model.weights), taken=taken),
        partial(recognize_attention, masks=MaskReader(loaded.model.weights), taken=taken),
        recognize_vendor_op,
    ]
    seen: set[Node] = set()
    for recognize in recognizers:
        for node in loaded.main.walk():
            is_live = node not in seen and node not in node.scope.dead and not node.result.is_fixed
            if is_live and (finding := recognize(node)) and finding.anchor not in seen:
                seen.update([finding.anchor, *(each for each in finding.nodes if each.op in ("Add", "Sub"))])
                taken.update(() if finding.refusal else finding.nodes)
                yield finding
