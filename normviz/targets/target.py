"""The class `Target`, which describes as data where a model is to run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from normviz.errors import NormvizError
from normviz.graph.index import Node
from normviz.graph.passes import Pass
from normviz.graph.passes.lowering import LOWEST, Lowering
from normviz.rewrite.finding import Finding
from normviz.rewrite.form import Form
from normviz.rewrite.refusal import Refusal

Objection = Callable[[Any], Refusal | None]
"""A function that says why an op cannot, or should not, compute a finding, or gives None.

Its argument is a finding of the class that the forms of that op take.
"""


@dataclass(frozen=True)
class Target:
    """Where a model is to run: which forms to prefer there, which to refuse, and which opsets are safe."""

    name: str
    label: str
    preferred: tuple[type[Form], ...]
    """The forms that are taken unless one is named, best first. A family's own forms come after them."""
    on_request: tuple[type[Form], ...] = ()
    """Further forms, which are taken only if the user names them."""
    objections: Mapping[str, Objection] = field(default_factory=dict)
    """The checks that may refuse a form which this target lists, keyed by the `op` of the form."""
    demotion: Callable[[Form], Refusal | None] = lambda form: None
    """A function that says why a preferred form is taken only if the user names it, or gives None."""
    objection_to_opset: Callable[[Node, int], Refusal | None] = lambda node, opset: None
    """A function that says why a node would stop running if the model were raised to an opset, or gives None."""
    has_kernel: Callable[[Node], bool] = lambda node: True
    """A function that says whether the target runs a node, of a chain or of a form, in the node's type."""
    warnings: Mapping[str, str] = field(default_factory=dict)
    """Known weaknesses that are no reason to refuse a form, keyed by the `op` of the form."""
    rewrites_op: Callable[[Finding], bool] = lambda finding: False
    """A function that says whether a finding that is a single op already should still be offered as a match."""
    lowers: bool = False
    """Whether the whole model is lowered to `max_opset`. A norm is then listed even if it needs no change."""
    provider: str = "cpu"
    """The default provider on which `recommend` measures forms. A saved model is verified on it and on the CPU."""
    judges_whole_model: bool = False
    """Whether the target's forms pay off only together, so that their own times cannot choose between them."""

    @property
    def verified_on(self) -> list[str]:
        return list(dict.fromkeys(["cpu", self.provider]))

    def has_form(self, name: str) -> bool:
        return any(each.name == name for each in (*self.preferred, *self.on_request))

    def considers(self, finding: Finding) -> bool:
        return not finding.is_op or self.rewrites_op(finding)

    def objection_to(self, form: Form) -> Refusal | None:
        objection = self.objections.get(form.op) if type(form) in (*self.preferred, *self.on_request) else None
        return objection(form.finding) if objection else None

    def demotion_of(self, form: Form) -> Refusal | None:
        return self.demotion(form) if type(form) in self.preferred else None

    def passes(self, opset: int, max_opset: int | None) -> tuple[Pass, ...]:
        """The passes that every model for this target goes through. `opset` is the one that the model has."""
        if not self.lowers:
            return ()
        if max_opset and max_opset < min(LOWEST, opset):
            reason = f"The model has opset {opset}, and can be lowered as far as {LOWEST}"
            raise NormvizError(f"{reason}, not to {max_opset}.")
        return (Lowering(max_opset or opset),)
