"""One model with its findings, and the model that any choice of forms makes of it."""

import copy
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from functools import cache, cached_property, partial

import onnx

from normviz.errors import NormvizError
from normviz.families.norms.recognition import recognize
from normviz.families.rules.opsets import at_opset
from normviz.families.rules.rule import Rule
from normviz.files.damage import blaming
from normviz.files.source import Model
from normviz.graph.assumed_shapes import doubtful_sizes
from normviz.graph.edit import apply_patches, capped, count_nodes
from normviz.graph.index import Node, Scope
from normviz.graph.inference import Shapes, infer, infer_patch
from normviz.graph.liveness import unused_after
from normviz.graph.opset import Conversion, convert, uncalled_functions
from normviz.graph.passes import lowering
from normviz.graph.passes.transposes import without_opposite_transposes
from normviz.graph.patch import Namer, Patch, names_in
from normviz.graph.sizes import Unknown
from normviz.graph.validity import fault_of_patch
from normviz.rewrite.builder import Builder
from normviz.rewrite.finding import Finding, Refusal
from normviz.rewrite.form import Form
from normviz.rewrite.stems import Stems


class Rewriter:
    """It knows no target and no decision, so one serves a review for life. Its only state is caches.

    One with a `ceiling` lowers every model that it builds to that opset.
    """

    def __init__(self, model: Model, shapes: Shapes | None = None, rules: Sequence[Rule] = ()) -> None:
        self.model, self.rules = model, rules
        with blaming(model.proto):
            self.main = infer(model, shapes)
        self.shapes = {name: list(shape) for name, shape in shapes.items()} if shapes else None
        self.ceiling = 0
        self._conversions: dict[int, Conversion] = {}
        self._lowerings: dict[int, Conversion] = {}
        self._uncalled = cache(partial(uncalled_functions, self.main))
        self._patches: dict[tuple[Form, int], Patch] = {}
        self._refusals: dict[tuple[Form, int], Refusal] = {}
        self._specimens: dict[Hashable, Scope] = {}
        self._faults: dict[Hashable, str | None] = {}

    @cached_property
    def findings(self) -> list[Finding]:
        with blaming(self.model.proto):
            return recognize(self.main, self.model.weights, self.rules)

    @property
    def chains(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.is_chain]

    def with_ceiling(self, ceiling: int) -> "Rewriter":
        """A twin that shares its findings and caches."""
        if 0 < ceiling < min(lowering.LOWEST, self.main.opset):
            reason = f"The model has opset {self.main.opset}, and can be lowered as far as {lowering.LOWEST}"
            raise NormvizError(f"{reason}, not to {ceiling}.")
        twin = copy.copy(self)
        twin.findings, twin.ceiling = self.findings, ceiling
        return twin

    def patch(self, form: Form, opset: int = 0) -> Patch:
        """The form's nodes, for a model that other forms may have raised to `opset`."""
        opset = max(opset, form.opset)
        if (form, opset) not in self._patches:
            builder = Builder(form.finding, form.meaning, opset, Namer(self._taken, self._stems.of(form.finding)))
            try:
                form.write(builder)
                patch = builder.finish(form.domains)
                patch = at_opset(self.model, form, patch, opset, self._taken) if form.finding.rule else patch
            except Refusal as refusal:
                patch, self._refusals[form, opset] = Patch(), refusal.with_traceback(None)
            self._patches[form, opset] = patch
        return self._patches[form, opset]

    def refusal_to_write(self, form: Form, opset: int = 0) -> Refusal | None:
        """Why the form has no nodes at that opset. Its patch is empty then, and no model is built with it."""
        self.patch(form, opset)
        return self._refusals.get((form, max(opset, form.opset)))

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

    def skeleton(self, forms: Collection[Form] = (), *, keeps_outputs: bool = False) -> onnx.ModelProto:
        """A new model with these forms, which must not overlap. Its large weights are still on disk.

        With `keeps_outputs` no Transposes cancel, so that the outputs of every form are there to be looked at.
        """
        opset = raised_opset(forms)
        if obstacles := self.obstacles(forms):
            node, why = next(iter(obstacles.items()))
            raise NormvizError(f"{node} cannot be lowered to opset {self.ceiling}: {why}.")
        with blaming(self.model.proto):
            for form in forms:  # Each was checked at its own opset, and another may have raised that.
                if form.finding.rule and (refusal := self.refusal_to_write(form, opset)):
                    raise NormvizError(refusal.reason)
                if fault := self.fault_of(form, opset):
                    raise NormvizError(f"The form '{form.name}' of {form.finding.anchor} is not valid here: {fault}.")
            model = apply_patches(
                self.model.proto,
                self.main,
                self._converted(forms) if keeps_outputs else self._all_patches(forms),
                opset,
                ceiling=self.ceiling,
                uncalled=self._uncalled() if opset or self.ceiling else [],
                shapes=self.shapes,
            )
        if 0 < self.ceiling < self.main.opset:
            lowering.require_no_new_fault(self.model.proto, model, self.ceiling)
        return model

    def opset_with(self, forms: Collection[Form]) -> int:
        return capped(max(self.main.opset, raised_opset(forms)), self.ceiling)

    def survivors(self, nodes: Iterable[Node], forms: Collection[Form]) -> list[Node]:
        """Those of the nodes that these forms do not remove."""
        removed = _removed_by(self._patches_of(forms)) if (nodes := list(nodes)) else set()
        return [node for node in nodes if not node.lies_within(removed)]

    def obstacles(self, forms: Collection[Form]) -> dict[Node, str]:
        """The nodes that would stay and cannot be lowered, and why."""
        found = self._lowering.obstacles
        return {node: found[node] for node in self.survivors(found, forms)}

    def cannot_stay(self, finding: Finding) -> bool:
        """Whether a model that is lowered needs some form of it."""
        return bool(self.ceiling) and (finding.is_vendor_op or finding.anchor in self._lowering.obstacles)

    def node_count(self, forms: Collection[Form]) -> int:
        return count_nodes(self.main, self._all_patches(forms))

    @cached_property
    def original_node_count(self) -> int:
        return count_nodes(self.main, {})

    @cached_property
    def ops(self) -> set[str]:
        return {node.op for node in self.main.walk()}

    @cached_property
    def doubtful_sizes(self) -> dict[Unknown, str]:
        return doubtful_sizes(self.model.proto, self.main)

    def conversion(self, opset: int) -> Conversion:
        if opset not in self._conversions:
            self._conversions[opset] = convert(self.model, self.main, self._uncalled(), opset, self._taken)
        return self._conversions[opset]

    @property
    def _lowering(self) -> Conversion:
        if not (ceiling := self.ceiling):
            return Conversion()
        if ceiling not in self._lowerings:
            with blaming(self.model.proto):
                self._lowerings[ceiling] = lowering.lower(self.model, self.main, self._uncalled(), ceiling, self._taken)
        return self._lowerings[ceiling]

    def _all_patches(self, forms: Collection[Form]) -> dict[Node, Patch]:
        patches, transposing = self._converted(forms), {form.replaced[-1] for form in forms if form.changes_layout}
        return without_opposite_transposes(patches, transposing) if transposing else patches

    def _converted(self, forms: Collection[Form]) -> dict[Node, Patch]:
        """Those of the forms, and those that convert the remaining nodes to the opset that the model is to have."""
        patches, opset = self._patches_of(forms), raised_opset(forms)
        if converted := (self.conversion(opset).patches if opset else {}) | self._lowering.patches:
            removed = _removed_by(patches)
            patches |= {node: patch for node, patch in converted.items() if not node.lies_within(removed)}
        return patches

    def _patches_of(self, forms: Collection[Form]) -> dict[Node, Patch]:
        opset = raised_opset(forms)
        patches: dict[Node, Patch] = {}
        for form in forms:
            *earlier, last = form.replaced
            patches |= {node: Patch() for node in earlier} | {last: self.patch(form, opset)}
        return patches

    @cached_property
    def _taken(self) -> set[str]:
        return names_in(self.main)

    @cached_property
    def _stems(self) -> Stems:
        return Stems(self.findings, self._taken)


def _removed_by(patches: Mapping[Node, Patch]) -> set[Node]:
    return unused_after({node: patch.reads for node, patch in patches.items()}).nodes


def _loose_end(form: Form, patch: Patch) -> str | None:
    if missing := set(form.outputs) - patch.writes:
        return f"it does not write {sorted(missing)}, which the model reads"
    if node := form.source_among_replaced(patch.reads):
        return f"it reads a result of {node}, which it replaces"
    return None


def raised_opset(forms: Collection[Form]) -> int:
    """0 if the model's own will do."""
    return max((form.raised_opset for form in forms), default=0)
