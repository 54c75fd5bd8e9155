"""The public result of a check, which can display itself and be turned into plain data."""

from dataclasses import dataclass
from typing import Any

from normviz.measure.checking.record import CheckRecord
from normviz.printable import printable
from normviz.render import check
from normviz.render.markup import styled
from normviz.review.plain_data import plain_data


@dataclass(frozen=True, repr=False)
class Check(CheckRecord):
    """The result of running one model on several providers, with optimizations on and off, and comparing the runs.

    Get one from `normviz.check` or `Review.check`.
    """

    def to_dict(self) -> dict[str, Any]:
        """The check as plain data that is valid JSON. A number that is not finite becomes None."""
        return dict(plain_data(self))

    def __repr__(self) -> str:
        return printable(*check.lines(self))

    def _repr_html_(self) -> str:
        return styled(check.everything(self))
