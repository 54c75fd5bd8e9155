"""Whether a form that fits its finding is allowed: the target and the opset permit it, and the model stays valid."""

from collections.abc import Iterable
from functools import cached_property

import onnx

from normviz.graph.facts import type_name
from normviz.graph.index import Node
from normviz.graph.inference.einsum import is_misinferred
from normviz.graph.passes import opset_after
from normviz.graph.passes.raising import Raising
from normviz.graph.sizes import sources
from normviz.rewrite.form import Form
from normviz.rewrite.refusal import Code, Refusal
from normviz.rewrite.rewriter import Rewriter
from normviz.targets.target import Target


class Legality:
    """Finds the reason, if there is one, why a form may not be used in one model under one target and max_opset."""

    def __init__(self, rewriter: Rewriter, target: Target, max_opset: int | None) -> None:
        self.rewriter, self.target, self.max_opset = rewriter, target, max_opset
        self._obstacles: dict[int, dict[Node, Refusal]] = {}

    def refusal_of(self, form: Form) -> Refusal | None:
        present, known = form.finding.scope.opset, onnx.defs.onnx_opset_version()
        if present > known:
            reason = f"The model has opset {present}, and the installed onnx knows what ops mean only up to {known}."
            return Refusal(Code.OPSET_CONVERSION, form.finding.anchor, f"{reason} Upgrade onnx.")
        if not form.finding.is_local:  # It writes no nodes.
            return None
        return (
            self._refusal_of_vendor_ops(form)
            or self.target.objection_to(form)
            or self._refusal_of_any_change
            or _refusal_of_cycle(form)
            or _refusal_of_domains(form)
            or self._refusal_of_ceiling(form)
            or (self._refusal_of_opset(form) if form.raised_opset else None)
            or self.rewriter.refusal_to_write(form)
            or self._refusal_of_nodes(form)
        )

    def _refusal_of_vendor_ops(self, form: Form) -> Refusal | None:
        if not self.target.lowers or not form.domains:
            return None
        reason = f"The target '{self.target.name}' writes standard ONNX alone, and this form writes {form.summary}."
        return Refusal(Code.RUNTIME, form.finding.anchor, reason)

    def _refusal_of_nodes(self, form: Form) -> Refusal | None:
        """A refusal if ONNX Runtime can run the old nodes, but not those that the form writes."""
        anchor = form.finding.anchor
        new = self.rewriter.specimen(form).nodes
        lacking = next((node for node in new if not self.target.has_kernel(node)), None)
        if lacking and all(map(self.target.has_kernel, form.nodes)):
            reason = (
                f"ONNX Runtime runs this chain on the CPU, but no {lacking.op} in {type_name(lacking.result.dtype)}."
            )
            return Refusal(Code.RUNTIME, anchor, reason)
        is_first_to_ask = any(node.op == "Shape" for node in new) and not any(node.op == "Shape" for node in form.nodes)
        is_own_idea = form.finding.is_measured_alone  # The nodes of a second model have run with their Shapes.
        return self._refusal_of_shape_node(form) if is_first_to_ask and is_own_idea else None

    def _refusal_of_shape_node(self, form: Form) -> Refusal | None:
        finding = form.finding
        for unknown in sources(finding.scope.fact(finding.x).shape or ()):
            if tensor := self.rewriter.loaded.doubtful_sizes.get(unknown):
                reason = (
                    f"The form '{form.name}' asks for the shape of '{finding.x}' at run time. "
                    f"ONNX Runtime would answer with what it infers or finds stored for '{tensor}', without proof. "
                    "If the file stores that shape, remove it."
                )
                return Refusal(Code.RUNTIME, finding.anchor, reason)
        return None

    @cached_property
    def _refusal_of_any_change(self) -> Refusal | None:
        """A refusal of every fold, if the model has an Einsum for which ONNX Runtime infers a wrong shape.

        The runtime shares buffers between tensors that it takes to be of one shape, so such a model runs by luck.
        """
        if (einsum := next(filter(is_misinferred, self.rewriter.main.walk()), None)) is None:
            return None
        reason = (
            f"{einsum} broadcasts its first operand, so ONNX Runtime infers a wrong shape for it, "
            "and any fold may make the model fail. Put the larger operand first, or expand the smaller."
        )
        return Refusal(Code.RUNTIME, einsum, reason)

    def _refusal_of_ceiling(self, form: Form) -> Refusal | None:
        needed, limit = form.lowest_opset, self.max_opset
        highest = opset_after(form.passes, needed)
        if limit and not self.target.lowers:  # Such a target always allows the model's own opset.
            highest = max(limit, self.rewriter.main.opset)
        if needed <= highest:
            return None
        bound = f"max_opset is {limit}. Raise" if limit else f"the target keeps the model's {highest}. Set"
        reason = f"This fold needs opset {needed}, and {bound} max_opset to {needed}."
        return Refusal(Code.MAX_OPSET, form.finding.anchor, reason, "max_opset")

    def _refusal_of_opset(self, form: Form) -> Refusal | None:
        needed = form.lowest_opset
        if self.rewriter.model.proto.training_info:
            reason = f"This fold needs opset {needed}, but the model's training graphs cannot be converted."
            return Refusal(Code.OPSET_CONVERSION, form.finding.anchor, f"{reason} Remove its training_info.")
        obstacles = self._obstacles_to(form.raised_opset)
        return next((refusal for node, refusal in obstacles.items() if not node.lies_within(form.nodes)), None)

    def _obstacles_to(self, opset: int) -> dict[Node, Refusal]:
        if opset not in self._obstacles:
            obstacles = {}
            for node, why in Raising(opset).obstacles(self.rewriter.loaded).items():
                reason = f"This fold needs opset {opset}, but {node} cannot be converted: {why}."
                obstacles[node] = Refusal(Code.OPSET_CONVERSION, node, f"{reason} Export the model at that opset.")
            for node in self.rewriter.main.walk():
                if refusal := self.target.objection_to_opset(node, opset):
                    obstacles[node] = refusal
            self._obstacles[opset] = obstacles
        return self._obstacles[opset]


def _refusal_of_cycle(form: Form) -> Refusal | None:
    if not form.neighbours or (node := form.source_among_replaced(form.inputs)) is None:
        return None
    reason = f"The form '{form.name}' would replace {node}, but one of its own inputs is computed from that."
    return Refusal(Code.SHARED_TENSOR, node, reason)


def _refusal_of_domains(form: Form) -> Refusal | None:
    """A refusal if the model has another version of a domain than the form needs.

    Only the standard domain can be converted from one version to another.
    """
    for domain, needed in form.domains.items():
        if (present := form.finding.scope.opsets.get(domain, needed)) != needed:
            reason = (
                f"The form '{form.name}' needs version {needed} of '{domain}', and the model has version {present}."
            )
            return Refusal(Code.OPSET_CONVERSION, form.finding.anchor, reason)
    return None


def opset_for_activations(first_choices: Iterable[Form]) -> int:
    """The highest opset to which the proved folds of activations raise the model, or 0 if none raises it.

    Folds that read only weights do not count, since they are not worth raising the opset for.
    """
    return max((form.raised_opset for form in first_choices if form.is_proved and not _is_of_a_weight(form)), default=0)


def refusal_to_prefer(form: Form, raised_anyway: int) -> Refusal | None:
    """A refusal to take a form by default, if it reads only weights and would raise the opset past `raised_anyway`.

    If the form is legal, the user can still choose it by name.
    """
    if form.raised_opset <= raised_anyway or not _is_of_a_weight(form):
        return None
    reason = (
        f"'{form.finding.x}' comes from weights alone, so a runtime runs these nodes once, when it loads the model. "
        f"That is no reason to raise the opset to {form.raised_opset}."
    )
    return Refusal(Code.CONSTANT_INPUT, form.finding.anchor, reason)


def _is_of_a_weight(form: Form) -> bool:
    return all(form.finding.scope.fact(name).is_fixed for name in form.finding.inputs)
