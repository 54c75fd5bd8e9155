"""The public results of comparing outputs and times, which can display themselves and be turned into plain data."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from normviz.measure.comparing.evidence import Evidence
from normviz.measure.comparing.ranking import rank_forms
from normviz.printable import printable
from normviz.providers.catalogue import CUDA
from normviz.render import evidence
from normviz.render.evidence_text import lines
from normviz.render.forms import FormTable
from normviz.render.markup import join, styled, tag
from normviz.review.plain_data import plain_data
from normviz.rewrite.form import Form


@dataclass(frozen=True, repr=False)
class Comparison(Evidence):
    """How outputs and timings differ before and after a change, for one form or for a whole model."""

    @classmethod
    def of(cls, found: Evidence) -> Self:
        return replace(cls(**vars(found)), folds=tuple(map(cls.of, found.folds)))

    @property
    def lacks_cuda(self) -> bool:
        """Whether the change is written for CUDA's kernels, but was measured without running them."""
        return self.written_for == CUDA and self.lacks_kernels

    def to_dict(self) -> dict[str, Any]:
        """The comparison as plain data that is valid JSON. A number that is not finite becomes None."""
        return {
            **plain_data(self),
            "lacks_cuda": self.lacks_cuda,
            "folds": [Comparison.of(fold).to_dict() for fold in self.folds],
        }

    def __repr__(self) -> str:
        return printable(*lines(self))

    def _repr_html_(self) -> str:
        return styled(evidence.everything(self))


class FormComparison(Mapping[str, Comparison]):
    """A mapping from the name of each form of one match to the `Comparison` of that form with the original chain."""

    def __init__(self, subject: str, comparisons: Mapping[Form, Comparison]) -> None:
        self._subject = subject
        self._by_name = {form.name: comparison for form, comparison in comparisons.items()}
        first = next(iter(comparisons.values()))
        eligible = {form.name: comparison for form, comparison in comparisons.items() if form.is_recommendable}
        self.best = {run.provider: next(iter(rank_forms(eligible, run.provider)), None) for run in first.completed}
        """For each provider that started, the name of the best form, or None if the chain is best."""
        self._table = FormTable(comparisons, self.best)

    def to_dict(self) -> dict[str, Any]:
        return {"match": self._subject, "best": self.best, "forms": {name: self[name].to_dict() for name in self}}

    def __getitem__(self, name: str) -> Comparison:
        return self._by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)

    def __repr__(self) -> str:
        return printable(self._subject, *self._table.lines())

    def _repr_html_(self) -> str:
        return styled(join([tag("h3", self._subject), self._table.html()]))
