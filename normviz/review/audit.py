"""The public result of a float16 audit, which links each finding to its match and can display itself."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

from normviz.measure.float16.faults import FaultKind
from normviz.measure.float16.record import AuditRecord
from normviz.printable import printable
from normviz.render import audit
from normviz.render.markup import styled
from normviz.review.match import Match
from normviz.review.plain_data import plain_data
from normviz.rewrite.form import Form


@dataclass(frozen=True, repr=False)
class AuditFinding:
    """One place where float16 goes wrong. Get them from `Audit.findings`."""

    node: str
    problem: FaultKind
    summary: str
    """A sentence on what goes wrong at the node."""
    match: Match | None
    form: Form | None
    """The form that fixes the problem, or None if no form does."""

    def to_dict(self) -> dict[str, Any]:
        named = {"match": self.match.id if self.match else None, "form": self.form.name if self.form else None}
        return vars(self) | named

    def __repr__(self) -> str:
        return printable(f"<AuditFinding {self.problem}: {self.summary}>")


@dataclass(frozen=True, repr=False)
class Audit(AuditRecord):
    """A report on what breaks when a model runs in float16, and on what fixes it. Get one from `Review.audit`."""

    findings: list[AuditFinding] = field(default_factory=list)
    """The places where float16 goes wrong, in graph order."""

    @classmethod
    def of(cls, record: AuditRecord, match_with: Callable[[str], Match]) -> Self:
        findings = [
            AuditFinding(
                each.node,
                each.problem,
                audit.sentence(each),
                match_with(each.match_id) if each.match_id else None,
                each.form,
            )
            for each in record.breaks
        ]
        return cls(**vars(record), findings=findings)

    def to_dict(self) -> dict[str, Any]:
        """The audit as plain data that is valid JSON. A number that is not finite becomes None."""
        left_out = ("breaks", "findings", "fixes", "tensors_after")
        data = {name: plain_data(value) for name, value in vars(self).items() if name not in left_out}
        findings, fixes = (
            [each.to_dict() for each in self.findings],
            {key: form.name for key, form in self.fixes.items()},
        )
        return {"passed": self.passed, "findings": findings, "fixes": fixes, **data}

    def __repr__(self) -> str:
        return printable(*audit.lines(self))

    def _repr_html_(self) -> str:
        return styled(audit.everything(self))
