"""What every family of folds is: one value that says how its findings are found, written and explained."""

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
    """Every kind that one of its findings can have."""
    find: Callable[[LoadedModel], Iterable[Finding]]
    """Searches a model, and never changes it. Findings in one module get their ids in the order in which they come."""
    forms: tuple[type[Form], ...] = ()
    """The forms that every target offers for its findings, best first. A target's own forms come before them."""
    lesson: Callable[..., Lesson] | None = None
    """Makes a lesson from a finding, a refusal and a form. Without it, a finding gets the plain walk with numbers."""
    remarks: Callable[[Collection[Form]], Iterable[str]] = lambda accepted: ()
    """Gives the sentences that the user should read on saving, given the family's accepted forms."""
    patches: Callable[[Sequence[Form], int], Mapping[Node, Patch]] | None = None
    """Writes its accepted forms together for an opset, if they share nodes. Without it, each has its own patch."""
    is_default: bool = False
    """Whether `load` and `fold` look for it unless they are told otherwise."""
    digest: str | None = None
    """For a family that the user can edit, a value that changes with each edit. Acceptances are stored with it."""

    @property
    def id_suffix(self) -> str:
        """The end of the ids of its matches. It keeps the choice of one family from renumbering those of another."""
        return "" if self.is_default else f"@{self.name}"

    def why_outdated(self, kind: str) -> str:
        """A sentence on why acceptances that were stored with another `digest` no longer hold."""
        return f"The rule '{kind}' has been edited since you accepted its matches, so they are open again."

    def owns_id(self, match_id: str) -> bool:
        """Whether an id shows that its match is of this family. The ids of a default family show nothing."""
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
