"""What every target is: data on where the model is to run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from normviz.forms.form import Form
from normviz.graph.index import Node
from normviz.recognize.finding import Finding, Refusal

Objection = Callable[[Finding], Refusal | None]
"""Why an op cannot, or should not, compute a finding. None if it may."""


@dataclass(frozen=True)
class Target:
    name: str
    label: str
    preferred: tuple[type[Form], ...]
    """The forms that are taken unless one is named, best first. A finding that none of them fits is no match."""
    on_request: tuple[type[Form], ...] = ()
    """Further forms, which are taken only by name."""
    objections: Mapping[str, Objection] = field(default_factory=dict)
    """By the `op` of a form."""
    objection_to_opset: Callable[[Node, int], Refusal | None] = lambda node, opset: None
    """Why a node that runs today would not once the model is raised to that opset."""
    has_kernel: Callable[[Node], bool] = lambda node: True
    """Whether a node of a chain or of a form runs there in its type."""
    warnings: Mapping[str, str] = field(default_factory=dict)
    """By the `op` of a form: a known weakness that is no reason to refuse it."""

    def objection_to(self, form: Form) -> Refusal | None:
        objection = self.objections.get(form.op)
        return objection(form.finding) if objection else None
