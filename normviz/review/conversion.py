"""The public result of a conversion to float16, which can display itself."""

from dataclasses import dataclass
from typing import Any

from normviz.measure.converting.record import ConversionRecord
from normviz.printable import printable
from normviz.render import conversion
from normviz.render.markup import styled
from normviz.review.plain_data import plain_data


@dataclass(frozen=True, repr=False)
class Conversion(ConversionRecord):
    """What a float16 model holds, and how near it is to the original. Get one from `Review.conversion`."""

    def to_dict(self) -> dict[str, Any]:
        """The result as plain data that is valid JSON. A number that is not finite becomes None."""
        return dict(plain_data(self))

    def __repr__(self) -> str:
        return printable(*conversion.lines(self))

    def _repr_html_(self) -> str:
        return styled(conversion.everything(self))
