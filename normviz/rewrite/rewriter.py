"""One model with its findings, and the model that any choice of forms makes of it."""

import copy
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from functools import cached_property, reduce
from typing import Self

import onnx

from normviz.errors import NormvizError
from normviz.files.damage import blaming
from normviz.graph.edit import Edit
from normviz.graph.index import Node, Scope
from normviz.graph.inference import infer_patch
from normviz.graph.loaded import LoadedModel
from normviz.graph.passes import Built, Pass, apply_passes, build, opset_after
from normviz.graph.passes.raising import Raising
from normviz.graph.passes.transposes import CancellingTransposes
from normviz.graph.patch import Namer, Patch
from normviz.rewrite.family import Family, chains_of, findings_of
from normviz.rewrite.finding import Finding
from normviz.rewrite.form import Form
from normviz.rewrite.prefixes import Prefixes
from normviz.rewrite.refusal import Code, Refusal


class Rewriter:
    """Builds the model for any choice of forms. It knows no decision, and its only state is caches.

    `passes` are those that the target runs over every model, whichever forms are accepted.
    """

    def __init__(self, loaded: LoadedModel, families: Sequence[Family], passes: tuple[Pass, ...] = ()) -> None:
        self.loaded, self.families, self.passes = loaded, tuple(families), passes
        self.final: tuple[Pass, ...] = ()
        """The passes that must see the new nodes too. Each runs on the model as built so far, indexed afresh."""
        self.model, self.main, self.shapes = loaded.model, loaded.main, loaded.shapes
        self._patches: dict[tuple[Form, int], Patch] = {}
        self._refusals: dict[tuple[Form, int], Refusal] = {}
        self._specimens: dict[Hashable, Scope] = {}
        self._faults: dict[Hashable, str | None] = {}

    @cached_property
    def family_of(self) -> dict[Finding, Family]:
        """The family of each finding, in the order in which the families gave them."""
        return {finding: family for family in self.families for finding in findings_of(self.loaded, family)}

    @cached_property
    def findings(self) -> list[Finding]:
        """The findings of all the families, in graph order."""
        places = {node: place for place, node in enumerate(self.main.walk())}
        return sorted(self.family_of, key=lambda finding: places[finding.anchor])

    @property
    def chains(self) -> list[Finding]:
        return chains_of(self.loaded, self.families)

    def patch(self, form: Form, opset: int = 0) -> Patch:
        """The form's nodes, for a model that other forms may have raised to `opset`.

        The patch is empty if the form refuses to be written there. No model is built with such a patch.
        """
        opset = max(opset, form.opset)
        if (form, opset) not in self._patches:
            try:
                patch = form.patch(self.loaded, opset, Namer(self.loaded.names, self._prefixes.of(form.finding)))
            except Refusal as refusal:
                patch, self._refusals[form, opset] = Patch(), refusal.with_traceback(None)
            self._patches[form, opset] = patch
        return self._patches[form, opset]

    def written(self, form: Form, opset: int = 0) -> Scope:
        """The form's new nodes, with the inferred types and shapes of their tensors."""
        return infer_patch(self.model, form.replaced[-1], self.patch(form, opset), max(opset, form.opset))

    def specimen(self, form: Form, opset: int = 0) -> Scope:
        """The result of `written` for the first form that had the same `likeness`. It is cached for all such forms."""
        key = form.likeness, max(opset, form.opset)
        if key not in self._specimens:
            self._specimens[key] = self.written(form, opset)
        return self._specimens[key]

    def refusal_to_write(self, form: Form, opset: int = 0) -> Refusal | None:
        """Why the form cannot be written at this opset. The check keeps a mistake in a form from reaching a model."""
        opset = max(opset, form.opset)
        if (key := (form.likeness, opset)) not in self._faults:
            patch = self.patch(form, opset)
            if refusal := self._refusals.get((form, opset)):
                return refusal
            self._faults[key] = form.fault_in(patch, lambda: self.specimen(form, opset))
        if fault := self._faults[key]:
            return Refusal(Code.INVALID, form.finding.anchor, f"{form.title} would not be valid here: {fault}.")
        return None

    def skeleton(self, forms: Collection[Form] = (), *, keeps_outputs: bool = False) -> onnx.ModelProto:
        """A new model with these forms, which must not overlap. Its large weights are still on disk.

        With `keeps_outputs` no Transposes cancel, so that the outputs of every form are there to be looked at.
        """
        with blaming(self.model.proto):
            return reduce(Built.then, self.final, self.built(forms, keeps_outputs=keeps_outputs)).skeleton

    def finishing_with(self, final: tuple[Pass, ...]) -> Self:
        """A rewriter that shares this one's caches, and runs these passes on every model that it has built."""
        other = copy.copy(self)
        other.final = final
        return other

    def built(self, forms: Collection[Form], *, keeps_outputs: bool = False) -> Built:
        """The model with these forms, after the target's passes and before the `final` passes."""
        opset = raised_opset(forms)
        with blaming(self.model.proto):
            edit = self._edit_of(forms)
            for form in forms:  # Each was checked at its own opset, and another may have raised that.
                if refusal := self._refusals.get((form, max(opset, form.opset))) or self.refusal_to_write(form, opset):
                    raise NormvizError(f"{form.finding.anchor} cannot be folded with the others. {refusal.reason}")
            return build(self.loaded, self._passes_after(forms, keeps_outputs=keeps_outputs), edit)

    def opset_with(self, forms: Collection[Form]) -> int:
        return opset_after(self.passes, max(self.main.opset, raised_opset(forms)))

    def survivors(self, nodes: Iterable[Node], forms: Collection[Form]) -> list[Node]:
        """The given nodes that would stay in the model with these forms."""
        removed = self._edit_of(forms).unused.nodes if (nodes := list(nodes)) else set()
        return [node for node in nodes if not node.lies_within(removed)]

    def obstacles(self, forms: Collection[Form]) -> dict[Node, str]:
        """The nodes that would stay although one of the target's passes cannot handle them, each with the reason."""
        return {node: self._obstacles[node] for node in self.survivors(self._obstacles, forms)}

    def cannot_stay(self, finding: Finding) -> bool:
        """Whether the finding must be folded in some form, since the target's passes cannot keep its nodes."""
        return bool(self.passes) and (finding.is_vendor_op or finding.anchor in self._obstacles)

    def node_count(self, forms: Collection[Form]) -> int:
        return apply_passes(self.loaded, self._passes_after(forms), self._edit_of(forms)).node_count(self.main)

    @cached_property
    def original_node_count(self) -> int:
        return Edit({}).node_count(self.main)

    def _passes_after(self, forms: Collection[Form], *, keeps_outputs: bool = False) -> list[Pass]:
        opset = raised_opset(forms)
        transposing = tuple(form.replaced[-1] for form in forms if form.changes_layout and not keeps_outputs)
        return [*([Raising(opset)] if opset else []), *self.passes, CancellingTransposes(transposing)]

    def _edit_of(self, forms: Collection[Form]) -> Edit:
        opset = raised_opset(forms)
        patches: dict[Node, Patch] = {}
        joint = defaultdict(list)
        for form in forms:
            if write_together := self.family_of[form.finding].patches:
                joint[write_together].append(form)
                continue
            *earlier, last = form.replaced
            patches |= {node: Patch() for node in earlier} | {last: self.patch(form, opset)}
        for write_together, own in joint.items():
            patches |= write_together(own, self.opset_with(forms))
        return Edit(patches)

    @cached_property
    def _obstacles(self) -> dict[Node, str]:
        return {node: why for each in self.passes for node, why in each.obstacles(self.loaded).items()}

    @cached_property
    def _prefixes(self) -> Prefixes:
        return Prefixes(self.findings, self.loaded.names)


def raised_opset(forms: Collection[Form]) -> int:
    """The opset to which these forms raise the model, or 0 if the model's own will do."""
    return max((form.raised_opset for form in forms), default=0)
