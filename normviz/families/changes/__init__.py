"""The family `changes`: each region in which a second model differs from the first, with its nodes as the form.

`align/` finds the regions and writes their patches, and `measure/mixing/` ranks them.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from normviz.align import Changes, changes_between
from normviz.align.mixing import patches_for
from normviz.families.changes.finding import KINDS, ChangedRegion
from normviz.families.changes.form import Theirs
from normviz.families.changes.lesson import ChangeLesson
from normviz.families.registry import default_families
from normviz.graph.index import Node
from normviz.graph.loaded import LoadedModel
from normviz.graph.patch import Patch
from normviz.graph.quantization import is_quantizer
from normviz.rewrite.family import Family, chains_of
from normviz.rewrite.form import Form

__all__ = ["KINDS", "NAME", "align", "changes_among", "family_of"]

NAME = "changes"


def align(first: LoadedModel, second: LoadedModel) -> Changes:
    """The changes between two models. A quantized norm is one region, so that it can be folded in its place."""
    has_quantizers = any(map(is_quantizer, second.main.walk()))
    chains = chains_of(first, default_families()) if has_quantizers else ()
    return changes_between(first, second, [each.nodes for each in chains if not each.refusal])


@dataclass(eq=False)
class SecondModel:
    """The model whose changes are reviewed. Its alignment with the first is cached until that is loaded anew."""

    loaded: LoadedModel
    _latest: Changes | None = None

    def against(self, first: LoadedModel) -> Changes:
        if self._latest is None or self._latest.first is not first:
            self._latest = align(first, self.loaded)
        return self._latest

    def find(self, first: LoadedModel) -> Iterator[ChangedRegion]:
        first.model.weights.depend_on(self.loaded.model.weights)
        changes = self.against(first)
        return (ChangedRegion.at(changes, place) for place in range(len(changes.regions)) if first.main.nodes)


@dataclass(frozen=True, eq=False, kw_only=True)
class ChangesFamily(Family):
    second: SecondModel

    def why_outdated(self, kind: str) -> str:
        return f"{self.second.loaded.model.name} is not the file whose changes you accepted, so they are open again."


def family_of(second: LoadedModel, known: Changes | None = None) -> ChangesFamily:
    """The family of a second model's changes. `known` is an alignment with it that was already worked out."""
    model = SecondModel(second, known)
    return ChangesFamily(
        name=NAME,
        kinds=KINDS,
        find=model.find,
        forms=(Theirs,),
        lesson=ChangeLesson,
        patches=_patches,
        digest=second.model.digest[:16],
        second=model,
    )


def changes_among(families: Iterable[Family]) -> ChangesFamily | None:
    return next((family for family in families if isinstance(family, ChangesFamily)), None)


def _patches(forms: Sequence[Form], opset: int) -> Mapping[Node, Patch]:
    regions = [form.finding for form in forms if isinstance(form, Theirs)]
    return patches_for(regions[0].changes, [swap for each in regions for swap in each.region.swaps], opset)
