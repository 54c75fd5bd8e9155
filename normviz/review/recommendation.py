"""The record of what `Review.recommend` chose for one match."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from normviz.measure.comparing.evidence import Evidence
from normviz.providers.catalogue import CPU
from normviz.render import forms
from normviz.review.conditions import Conditions
from normviz.rewrite.form import Form


@dataclass(frozen=True, eq=False)
class Recommendation:
    """The form that `Review.recommend` chose for one match, with the measurements behind that choice."""

    provider: str
    conditions: Conditions
    evidence: Mapping[str, Evidence]
    """The measurement of each form, by the form's name."""
    form: str | None
    """The name of the recommended form, or None if the chain is to stay as it is."""
    overlapping: tuple[str, ...] = ()
    """The names of forms that beat the chain, but were passed over because they overlap an accepted form."""
    whole: Evidence | None = None
    """The measurement of the whole model with all the proposed forms, if the target judges forms together."""
    reason: str = ""
    """Why the form was chosen, if that does not follow from `evidence`."""

    @classmethod
    def because(cls, reason: str, form: str | None, conditions: Conditions) -> Self:
        return cls(CPU, conditions, {}, form, reason=reason)

    def of_match(self, offered: Iterable[Form]) -> str:
        """What was chosen among the match's forms, and how each has fared alone."""
        measured = self.provider, self.evidence, self.form, self.overlapping
        alone = forms.recommendation(*measured, is_judged_together=self.whole is not None)
        return self.reason or " ".join([alone, *forms.by_name_only(offered)])
