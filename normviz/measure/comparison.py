"""The result of a comparison, which displays itself."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from onnx import TensorProto

from normviz.measure import display
from normviz.measure.evidence import Evidence
from normviz.measure.verdicts import verdicts
from normviz.render.markup import styled

TOLERANCES = {"float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2, "quantized": 4e-2}
"""As a share of an output's largest magnitude."""


@dataclass(frozen=True, repr=False)
class Comparison(Evidence):
    """Outputs and timings of one fold, or of a whole model, before and after."""

    def to_dict(self) -> dict[str, Any]:
        """Plain data that is valid JSON: a number that is not finite becomes None."""
        data = asdict(self)
        for run, fields in zip(self.runs, data["runs"], strict=True):
            for output, entry in zip(run.outputs, fields["outputs"], strict=True):
                entry["share"] = output.share
            if run.timing:
                fields["timing"]["verdict"] = run.timing.verdict
        return {"passed": self.passed, **_finite(data)}

    def __repr__(self) -> str:
        return "\n".join([self.subject, *(f"  {verdict}" for verdict in verdicts(self)), *self.notes])

    def _repr_html_(self) -> str:
        return styled(display.everything(self))


def precision_of(dtypes: set[int]) -> str:
    return "bfloat16" if TensorProto.BFLOAT16 in dtypes else "float16" if TensorProto.FLOAT16 in dtypes else "float32"


def tolerance_for(precision: str, given: float | None) -> float:
    return TOLERANCES[precision] if given is None else given


def _finite(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _finite(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_finite(value) for value in data]
    return None if isinstance(data, float) and not math.isfinite(data) else data
