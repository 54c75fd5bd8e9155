"""What `recommend` made of one match, and on what grounds."""

from collections.abc import Mapping
from dataclasses import dataclass

from normviz.measure.comparing.evidence import Evidence
from normviz.review.conditions import Conditions


@dataclass(frozen=True, eq=False)
class Recommendation:
    provider: str
    conditions: Conditions
    evidence: Mapping[str, Evidence]
    """By the name of each form that was measured."""
    form: str | None
    """None if the chain stays."""
    overlapping: tuple[str, ...] = ()
    """Sound forms that were passed over, since an accepted form is in their way."""
    whole: Evidence | None = None
    """Of the model with all the forms that were put forward, if the target is judged so."""
