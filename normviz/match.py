"""One chain as the user sees it."""

from collections.abc import Callable
from typing import Any, Literal

from normviz.folds.support import Support
from normviz.plan import Offer, Plan
from normviz.render import match as drawing
from normviz.render.markup import join, styled, tag

Status = Literal["open", "accepted", "rejected", "refused"]
SIGNS: dict[Status, str] = {"open": "○", "accepted": "✓", "rejected": "✕", "refused": "⊘"}

_FIELDS = ("id", "kind", "summary", "nodes", "foldable", "exact", "reason", "code", "fault", "caveats", "status")


class Match:
    """A chain that folds into a native op, or a look-alike that does not. Get them from `Review.matches`."""

    def __init__(self, plan: Plan, offer: Offer, status_of: Callable[[Offer], Status]) -> None:
        self._plan, self._offer, self._status_of = plan, offer, status_of

    @property
    def id(self) -> str:
        """The layer's module path where the exporter kept it, so the same in a new export."""
        return self._offer.id

    @property
    def kind(self) -> str:
        """The native op, such as "GroupNormalization"."""
        return self._offer.finding.kind.value

    @property
    def summary(self) -> str:
        return drawing.summary(self._plan, self._offer)

    @property
    def nodes(self) -> list[str]:
        """The names of the chain's nodes, in order. A node without a name goes by its output."""
        return [node.name for node in self._offer.finding.nodes]

    @property
    def foldable(self) -> bool:
        return self._offer.norm is not None

    @property
    def exact(self) -> bool:
        """Whether it folds into the same function. An approximate fold is accepted only by its id."""
        return self._offer.norm is not None and self._offer.norm.deviation is None

    @property
    def reason(self) -> str | None:
        """Why it does not fold, or where an approximate fold differs."""
        refusal, norm = self._offer.refusal, self._offer.norm
        return refusal.reason if refusal else norm.deviation if norm else None

    @property
    def code(self) -> str | None:
        """The stable name of the refusal."""
        return self._offer.refusal.code.value if self._offer.refusal else None

    @property
    def fault(self) -> str | None:
        """The name of the node that stops the fold."""
        return self._offer.refusal.node.name if self._offer.refusal else None

    @property
    def caveats(self) -> list[str]:
        return list(drawing.caveats(self._plan, self._offer))

    @property
    def support(self) -> tuple[Support, ...]:
        """What the new op needs of common runtimes: entries with `op`, `runtime`, `needs` and `source`."""
        return drawing.support(self._plan, self._offer)

    @property
    def status(self) -> Status:
        return self._status_of(self._offer)

    def svg(self) -> str:
        """The chain beside its replacement, as the text of an SVG file."""
        return str(drawing.as_svg(self._plan, self._offer))

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _FIELDS} | {"support": list(map(vars, self.support))}

    def __repr__(self) -> str:
        return f"<Match {self.id!r}: {self.summary}, {self.status}>"

    def _repr_html_(self) -> str:
        heading = tag("h4", self.id, tag("span", f" {self.summary} · {SIGNS[self.status]} {self.status}"))
        return styled(join([heading, drawing.as_html(self._plan, self._offer)]))
