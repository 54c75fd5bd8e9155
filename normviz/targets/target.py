"""What every target is: data on where the model is to run."""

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
"""Says why an op cannot, or should not, compute a finding, or gives None. It takes the finding of that op's forms."""


@dataclass(frozen=True)
class Target:
    name: str
    label: str
    preferred: tuple[type[Form], ...]
    """The forms that are taken unless one is named, best first. A family's own forms come after them."""
    on_request: tuple[type[Form], ...] = ()
    """Further forms, which are taken only by name."""
    objections: Mapping[str, Objection] = field(default_factory=dict)
    """What speaks against the forms that this target lists, by the `op` of the form."""
    demotion: Callable[[Form], Refusal | None] = lambda form: None
    """Says why one of the preferred forms is taken only by name after all, or gives None."""
    objection_to_opset: Callable[[Node, int], Refusal | None] = lambda node, opset: None
    """Why a node that runs today would not once the model is raised to that opset."""
    has_kernel: Callable[[Node], bool] = lambda node: True
    """Whether a node of a chain or of a form runs there in its type."""
    warnings: Mapping[str, str] = field(default_factory=dict)
    """By the `op` of a form: a known weakness that is no reason to refuse it."""
    rewrites_op: Callable[[Finding], bool] = lambda finding: False
    """Says whether a finding that is one op already is a match all the same."""
    lowers: bool = False
    """Whether the whole model comes down to `max_opset`. A norm is then a match even if it has its best form."""
    provider: str = "cpu"
    """Where forms are recommended, and verified beside the CPU, unless the user says otherwise."""
    judges_whole_model: bool = False
    """Whether its forms pay off only together, so that their own times cannot choose between them."""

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
