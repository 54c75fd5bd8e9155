"""The finding of a user's rule."""

from dataclasses import dataclass
from typing import ClassVar

from normviz.families.rules.binding import Binding
from normviz.families.rules.rule import Rule
from normviz.rewrite.finding import Finding

NEAR_MISS = "near-miss"
"""The code of the refusal for nodes that are nearly a rule's pattern."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Occurrence(Finding):
    """A place where a rule's pattern matches the model, or nearly does. Nothing proves the rule."""

    rule: Rule
    binding: Binding | None = None
    """What the rule's names stand for here. A near miss that lacks some of the pattern's nodes has none."""

    is_proved: ClassVar[bool] = False

    @property
    def kind(self) -> str:
        return self.rule.name
