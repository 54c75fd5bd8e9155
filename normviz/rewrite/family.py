"""The class `Family`, which says how the findings of one sort of rewrite are found, written and explained."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from normviz.files.damage import blaming
from normviz.graph.index import Node
from normviz.graph.loaded import LoadedModel
from normviz.graph.patch import Patch
from normviz.rewrite.finding import Finding
from normviz.rewrite.form import Form

if TYPE_CHECKING:
    from normviz.render.lesson.lesson import Lesson


@dataclass(frozen=True, eq=False, kw_only=True)
class Family:
    """One sort of rewrite. Plans, decisions, measurements, pictures and the widget know a family only through this."""

    name: str
    """The name that `families=` and `--families` take."""
    kinds: tuple[str, ...]
    """Every kind that a finding of the family can have."""
    find: Callable[[LoadedModel], Iterable[Finding]]
    """The function that searches a model. Findings in one module are numbered in the order in which it gives them."""
    forms: tuple[type[Form], ...] = ()
    """The forms that every target offers for its findings, best first. A target's own forms come before them."""
    lesson: Callable[..., Lesson] | None = None
    """The function that makes a lesson from a finding, a refusal and a form. The default is the plain `Lesson`."""
    remarks: Callable[[Collection[Form]], Iterable[str]] = lambda accepted: ()
    """The function that, given the family's accepted forms, gives the sentences that the user is shown on saving."""
    patches: Callable[[Sequence[Form], int], Mapping[Node, Patch]] | None = None
    """For forms that share nodes, the function that writes the patches of all accepted forms at once, for an opset."""
    is_default: bool = False
    """Whether `load` and `fold` search for the family unless they are told otherwise."""
    digest: str | None = None
    """For a family that the user can edit, a value that changes with each edit. Acceptances are stored with it."""

    @property
    def id_suffix(self) -> str:
        """The suffix of the family's match ids, which keeps one family from renumbering the matches of another."""
        return "" if self.is_default else f"@{self.name}"

    def why_outdated(self, kind: str) -> str:
        """A sentence on why acceptances that were stored with another `digest` no longer hold."""
        return f"The rule '{kind}' has been edited since you accepted its matches, so they are open again."

    def owns_id(self, match_id: str) -> bool:
        """Whether a match id has this family's suffix. It is always false for a default family, which has none."""
        return not self.is_default and self.id_suffix in match_id


_findings: WeakKeyDictionary[LoadedModel, dict[Family, list[Finding]]] = WeakKeyDictionary()


def findings_of(loaded: LoadedModel, family: Family) -> list[Finding]:
    """What a family finds in a model. The model is searched only once."""
    known = _findings.setdefault(loaded, {})
    if family not in known:
        with blaming(loaded.model.proto):
            known[family] = list(family.find(loaded))
    return known[family]


def chains_of(loaded: LoadedModel, families: Iterable[Family]) -> list[Finding]:
    return [finding for family in families for finding in findings_of(loaded, family) if finding.is_chain]
