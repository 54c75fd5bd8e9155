"""Turn the results of measurements into data that is valid JSON."""

import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from normviz.measure.checking.record import CheckedRun, CheckRecord
from normviz.measure.comparing.evidence import Evidence
from normviz.measure.converting.record import ConversionRecord
from normviz.measure.float16.record import TensorRange
from normviz.measure.locating.locator import Origin
from normviz.measure.metrics import Difference
from normviz.measure.timing.speed import Timing

_DERIVED: dict[type, tuple[str, ...]] = {
    Evidence: ("verdict", "passed", "difference", "group_offset"),
    CheckRecord: ("verdict", "passed", "origin"),
    ConversionRecord: ("passed", "error", "headroom"),
    CheckedRun: ("verdict",),
    Origin: ("is_confirmed",),
    Difference: ("relative_error",),
    Timing: ("verdict",),
    TensorRange: ("headroom",),
}


def plain_data(data: Any) -> Any:
    """Turn dataclasses, mappings and tuples into dicts and lists, recursively.

    A number that is not finite becomes None. A dataclass also gives the properties that `_DERIVED` lists for it.
    """
    if is_dataclass(data):
        derived = (name for kind, names in _DERIVED.items() if isinstance(data, kind) for name in names)
        return {
            name: plain_data(getattr(data, name))
            for name in (*derived, *(field.name for field in fields(data) if field.repr))
        }
    if isinstance(data, Mapping):
        return {key: plain_data(value) for key, value in data.items()}
    if isinstance(data, list | tuple | frozenset):
        return [plain_data(value) for value in data]
    return None if isinstance(data, float) and not math.isfinite(data) else data
