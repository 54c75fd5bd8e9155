"""What every target is: data on where the model is to run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from normviz.graph.index import Node
from normviz.rewrite.finding import Finding, Refusal
from normviz.rewrite.form import Form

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
    reluctance: Callable[[Form], Refusal | None] = lambda form: None
    """Why a preferred form is taken only by name after all."""
    objection_to_opset: Callable[[Node, int], Refusal | None] = lambda node, opset: None
    """Why a node that runs today would not once the model is raised to that opset."""
    has_kernel: Callable[[Node], bool] = lambda node: True
    """Whether a node of a chain or of a form runs there in its type."""
    warnings: Mapping[str, str] = field(default_factory=dict)
    """By the `op` of a form: a known weakness that is no reason to refuse it."""
    considers: Callable[[Finding], bool] = lambda finding: not finding.is_op
    """Which findings may be matches."""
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

    def objection_to(self, form: Form) -> Refusal | None:
        objection = self.objections.get(form.op)
        return objection(form.finding) if objection else None
