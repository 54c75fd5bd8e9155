"""The setting `precision`: the type that a model is converted to, with the places that were found to break in it."""

import difflib
import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

from normviz.errors import NormvizError
from normviz.families import float16
from normviz.families.float16.remedies import remedies_among
from normviz.graph.passes import Pass
from normviz.measure.converting.place import Place, Problem
from normviz.measure.converting.remedies import passes_with
from normviz.rewrite.family import Family
from normviz.rewrite.form import Form

ORIGINAL, _WITH_INTERFACE = "original", "float16-io"
PRECISIONS = (ORIGINAL, "float16", _WITH_INTERFACE)
"""The values that `precision=` takes."""

_USUAL_NAMES = {"fp16": "float16", "half": "float16", "f16": "float16", "float32": ORIGINAL, "fp32": ORIGINAL}
_MOST_POWER = 64


@dataclass(frozen=True)
class Precision:
    name: str = ORIGINAL
    places: tuple[Place, ...] | None = None
    """The places that would break in float16, or None if they were never looked for. They outlast a change of name."""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or self.name not in PRECISIONS:
            typed = str(self.name).lower()
            near = _USUAL_NAMES.get(typed) or next(iter(difflib.get_close_matches(typed, PRECISIONS, 1, 0.95)), None)
            hint = f"Did you mean '{near}'?" if near else f"Choose among {', '.join(map(repr, PRECISIONS))}."
            raise NormvizError(f"There is no precision {self.name!r}. {hint}")

    @property
    def converts(self) -> bool:
        return self.name != ORIGINAL

    @property
    def converts_interface(self) -> bool:
        """Whether the model's inputs and outputs become float16 too."""
        return self.name == _WITH_INTERFACE

    def named(self, name: str | None) -> Self:
        """This setting with another name, if one is given."""
        return self if name is None or name == self.name else replace(self, name=name)

    @cached_property
    def families(self) -> tuple[Family, ...]:
        """The family whose matches are the places, if the model is converted."""
        return (float16.family_of(self.places or ()),) if self.converts else ()

    def passes(self, accepted: Iterable[Form]) -> tuple[Pass, ...]:
        """The passes that convert a model with the remedies among these forms."""
        remedies = remedies_among(accepted)
        return passes_with(remedies, converts_interface=self.converts_interface) if self.converts else ()

    def places_as_json(self) -> list[dict[str, Any]]:
        """The places for a decisions file. JSON has no infinity, so an infinite error is written as null."""
        return [
            asdict(each) | {"value": each.value if math.isfinite(each.value) else None, "peaks": dict(each.peaks)}
            for each in self.places or ()
        ]


AS_EXPORTED = Precision()


def places_from_json(entries: Any) -> tuple[Place, ...]:
    """The places that `Precision.places_as_json` wrote. Anything else raises a ValueError or the like."""
    places = tuple(
        Place(
            Problem(entry["problem"]),
            str(entry["at"]),
            tuple(map(str, entry["nodes"])),
            math.inf if entry["value"] is None else float(entry["value"]),
            tuple((node, float(peak)) for node, peak in entry["peaks"].items()),
            int(entry["power"]),
            int(entry["output"]),
        )
        for entry in entries
    )
    if any(abs(each.power) > _MOST_POWER or each.output < 0 or not each.nodes for each in places):
        raise ValueError("a place has no nodes, or a number that is out of range")
    return places
