"""Which match a node lies in, in a model that may have some forms accepted."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from normviz.graph.addresses import address_in, address_of
from normviz.graph.index import Node, Scope
from normviz.rewrite.finding import Finding
from normviz.rewrite.form import Form
from normviz.rewrite.rewriter import Rewriter, raised_opset


class Foldable(NamedTuple):
    """The finding of a match, with the forms in which it can be written."""

    finding: Finding
    forms: Sequence[Form]
    """The forms that could be accepted in the present state of the review, the target's first choice first."""


Offers = Mapping[str, Foldable]
"""The matches that can be folded, by their id."""


class Matches:
    """Maps the nodes of a folded model to the matches that they belong to.

    `main` is the model with the accepted forms.
    """

    def __init__(self, rewriter: Rewriter, main: Scope, accepted: Mapping[str, Form], offers: Offers) -> None:
        self.accepted, self.offers = accepted, offers
        opset = raised_opset(accepted.values())
        ids = {
            address_of(node): key
            for key, offer in offers.items()
            if key not in accepted
            for node in offer.finding.nodes
        }
        for key, form in accepted.items():
            ids |= {address_in(form.finding.scope, node.output): key for node in rewriter.patch(form, opset).nodes}
        self._ids = {node: ids[at] for node in main.walk() if (at := address_of(node)) in ids}
        self.nodes: dict[str, list[Node]] = defaultdict(list)
        for node, key in self._ids.items():
            self.nodes[key].append(node)

    def id_of(self, *nodes: Node) -> str | None:
        """The id of the match that has the most of these nodes, or None if they lie in no match."""
        counts = Counter(self._ids[node] for node in nodes if node in self._ids)
        return max(counts, key=counts.__getitem__, default=None)

    def offered_among(self, nodes: Iterable[Node]) -> set[str]:
        """The ids of the offered matches that have any of these nodes."""
        return {self._ids[node] for node in nodes if node in self._ids} & self.offers.keys()

    def like(self, keys: Iterable[str], *, accepted_too: bool = False) -> list[str]:
        """The ids of the offered matches of the same kind and type as any of `keys`, in graph order.

        Those that are accepted already are left out, unless `accepted_too` is set.
        """
        sorts = {_sort_of(self.offers[key].finding) for key in keys}
        alike = (key for key, each in self.offers.items() if _sort_of(each.finding) in sorts)
        return [key for key in alike if accepted_too or key not in self.accepted]


def _sort_of(finding: Finding) -> tuple[str, int]:
    return finding.kind, finding.dtype
