"""One model with its findings, and the model that any choice of forms makes of it."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Hashable
from functools import cached_property

import onnx

from normviz.errors import NormvizError
from normviz.files.damage import blaming
from normviz.files.source import Model
from normviz.forms.builder import Builder
from normviz.forms.form import Form
from normviz.graph.beliefs import doubtful_sizes
from normviz.graph.edit import apply_patches, count_nodes
from normviz.graph.index import Node, Scope
from normviz.graph.inference import Shapes, infer, infer_patch
from normviz.graph.liveness import unused_after
from normviz.graph.opset import Conversion, convert
from normviz.graph.patch import Namer, Patch, names_in
from normviz.graph.sizes import Unknown
from normviz.graph.validity import fault_of_patch
from normviz.recognize import recognize
from normviz.recognize.finding import Finding


class Rewriter:
    """It knows no target and no decision, so one serves a review for life. Its only state is caches."""

    def __init__(self, model: Model, shapes: Shapes | None = None) -> None:
        self.model = model
        with blaming(model.proto):
            self.main = infer(model, shapes)
        self.shapes = {name: list(shape) for name, shape in shapes.items()} if shapes else None
        self._conversions: dict[int, Conversion] = {}
        self._patches: dict[tuple[Form, int], Patch] = {}
        self._specimens: dict[Hashable, Scope] = {}
        self._faults: dict[Hashable, str | None] = {}

    @cached_property
    def findings(self) -> list[Finding]:
        with blaming(self.model.proto):
            return recognize(self.main)

    def patch(self, form: Form, opset: int = 0) -> Patch:
        """The form's nodes, for a model that other forms may have raised to `opset`."""
        opset = max(opset, form.opset)
        if (form, opset) not in self._patches:
            builder = Builder(form.finding, form.meaning, opset, Namer(self._taken, self._stem(form.finding)))
            form.write(builder)
            self._patches[form, opset] = builder.finish(form.domains)
        return self._patches[form, opset]

    def written(self, form: Form, opset: int = 0) -> Scope:
        """The form's nodes with their facts."""
        return infer_patch(self.model, form.replaced[-1], self.patch(form, opset), max(opset, form.opset))

    def specimen(self, form: Form, opset: int = 0) -> Scope:
        """What `written` gives for the first form of its likeness, which stands for all of them."""
        key = form.likeness, max(opset, form.opset)
        if key not in self._specimens:
            self._specimens[key] = self.written(form, opset)
        return self._specimens[key]

    def fault_of(self, form: Form, opset: int = 0) -> str | None:
        """The postcondition of every form: a mistake in one must not reach a model."""
        key = form.likeness, max(opset, form.opset)
        if key not in self._faults:
            loose_end = _loose_end(form, self.patch(form, opset))
            self._faults[key] = loose_end or fault_of_patch(self.specimen(form, opset))
        return self._faults[key]

    def skeleton(self, forms: Collection[Form] = ()) -> onnx.ModelProto:
        """A new model with these forms, which must not overlap. Its large weights are still on disk."""
        opset = raised_opset(forms)
        uncalled = self.conversion(opset).uncalled if opset else []
        with blaming(self.model.proto):
            for form in forms:  # Each was checked at its own opset, and another may have raised that.
                if fault := self.fault_of(form, opset):
                    raise NormvizError(f"The form '{form.name}' of {form.finding.anchor} is not valid here: {fault}.")
            patches = self._all_patches(forms)
            return apply_patches(self.model.proto, self.main, patches, opset, uncalled=uncalled, shapes=self.shapes)

    def node_count(self, forms: Collection[Form]) -> int:
        return count_nodes(self.main, self._all_patches(forms))

    @cached_property
    def original_node_count(self) -> int:
        return self.node_count([])

    @cached_property
    def doubtful_sizes(self) -> dict[Unknown, str]:
        return doubtful_sizes(self.model.proto, self.main)

    def conversion(self, opset: int) -> Conversion:
        if opset not in self._conversions:
            self._conversions[opset] = convert(self.model, self.main, opset, self._taken)
        return self._conversions[opset]

    def _all_patches(self, forms: Collection[Form]) -> dict[Node, Patch]:
        """Those of the forms, and those that convert the remaining nodes to the opset that the forms need."""
        opset = raised_opset(forms)
        patches: dict[Node, Patch] = {}
        for form in forms:
            *earlier, last = form.replaced
            patches |= {node: Patch() for node in earlier} | {last: self.patch(form, opset)}
        if not opset:
            return patches
        removed = unused_after({node: patch.reads for node, patch in patches.items()}).nodes
        converted = self.conversion(opset).patches
        return patches | {node: patch for node, patch in converted.items() if not node.lies_within(removed)}

    @cached_property
    def _taken(self) -> set[str]:
        return names_in(self.main)

    @cached_property
    def _ends_by_module(self) -> dict[str, set[str]]:
        ends = defaultdict(set)
        for finding in self.findings:
            if not finding.refusal:
                ends[posixpath.dirname(finding.anchor.name)].add(finding.end.output)
        return ends

    def _stem(self, finding: Finding) -> str:
        """New nodes are named after the chain's module if it has that to itself, or else after its output."""
        module = posixpath.dirname(finding.anchor.name)
        is_free = module.strip("/") and module not in self._taken and len(self._ends_by_module[module]) == 1
        return module if is_free else finding.end.output


def _loose_end(form: Form, patch: Patch) -> str | None:
    if missing := set(form.outputs) - patch.writes:
        return f"it does not write {sorted(missing)}, which the model reads"
    if node := form.source_among_replaced(patch.reads):
        return f"it reads a result of {node}, which it replaces"
    return None


def raised_opset(forms: Collection[Form]) -> int:
    """0 if the model's own will do."""
    return max((form.raised_opset for form in forms), default=0)
